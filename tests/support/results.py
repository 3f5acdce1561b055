"""A hand-built Result for each failure mode. `text` goes wherever a job's own words can."""

from dataclasses import replace

from diagnose.profiling.recording import Recording, Row
from diagnose.profiling.result import as_result
from diagnose.profiling.summary import summarise
from diagnose.records import pictures as drawn
from diagnose.records import result as parts
from diagnose.records.sizes import GIB, MIB

PROBES = ("setup", "labels", "eval", "host_memory", "device_memory", "placement")
PROBES += ("checkpoint", "data", "optimization")


def healthy(name="train.py", **statuses):
    probes = [parts.ProbeResult(probe, statuses.get(probe, "passed")) for probe in PROBES]
    for probe in probes:
        probe.reason = f"{probe.name} had its reasons" if probe.status not in ("passed", "failed") else None
    return parts.Result(name, probes)


def _faulty(probe, text, before, after):
    diff = f"--- train.py\n+++ train.py\n@@ -7,2 +7,2 @@\n rows = {text}\n-batch = 8\n+batch = 1\n"
    fix = parts.Fix(f"Change {text}.", True, diff, "verified", before={"seen": text}, after={"seen": "nothing"})
    finding = parts.Finding(
        f"{probe.removesuffix('_memory')}-fault", probe, "error", f"`{text}` is wrong.", "train.py", 8
    )
    finding.excerpt = [parts.ExcerptLine(7, f"rows = {text}"), parts.ExcerptLine(8, "batch = 8")]
    finding.fix, finding.title, finding.advice = fix, "A fault.", f"Mend {text}."
    finding.evidence = {"row": text, "peak_bytes": 3 * GIB}
    result = healthy(**{probe: "failed"})
    return replace(result, findings=[finding], memory=before[0], pictures=before[1], fixed=parts.Fixed(*after))


def _device(activations):
    breakdown = {"activations": activations, "weights": 2 * GIB}
    peak = sum(breakdown.values())
    phase = parts.PhaseMemory("training", peak, "traced", parts.Batches([8, 512], 7, 3, 9, 72, 72, None, None), 4)
    memory = parts.DeviceMemory(
        *("cuda", "T4", "simulated", 16 * GIB, peak, peak, breakdown, {"layers.*.mlp": activations}),
        *(0, 16 * GIB - peak, None, [phase], [], []),
    )
    categories = {"weights": [2 * GIB] * 3, "activations": [0, activations, GIB]}
    step = drawn.Step(
        "training", [0, GIB, 2 * GIB], categories, [drawn.Span("forward", 0), drawn.Span("backward", GIB)]
    )
    modules = [
        drawn.ModuleShare("model.layers.*.mlp", "activations", activations),
        drawn.ModuleShare("model.layers.*.attention", "weights", GIB),
        drawn.ModuleShare("model.embeddings", "weights", GIB),
    ]
    return parts.Memory(memory), drawn.Pictures(step, modules, [drawn.Histogram("inputs", 128, [70, 1, 0, 1])])


def _host(peak, text):
    samples = [parts.HostSample(size * MIB, GIB + (peak - GIB) * size // 1024, True) for size in (1, 16)]
    shares = [parts.HostPart("data", peak - GIB, "train.py", 8), parts.HostPart("imports", GIB)]
    memory = parts.HostMemory("extrapolated", 8 * GIB, peak, [peak, peak], GIB, ["corpus.txt"], samples, shares, [])
    frames = [drawn.Frame("train.py", 20, None, "main()"), drawn.Frame("train.py", 8, None, f"rows = {text}")]
    stacks = [drawn.HostStack("data", frames, peak - GIB), drawn.HostStack("imports", [], GIB)]
    return parts.Memory(host=memory), drawn.Pictures(host_stacks=stacks)


def _ipus(*sizes):
    breakdowns = [{"weights": (size - 200) * MIB, "overhead": 200 * MIB} for size in sizes]
    over = [number for number, size in enumerate(sizes) if size > 900]
    program = parts.IpuProgram(
        [size * MIB for size in sizes], over, [], breakdowns, [4] * len(sizes), [1, 128], False, 1
    )
    ipu = parts.IpuMemory(program, None, 900 * MIB, 750 * MIB, "T5", 10**8, "generic", None, [])
    return parts.Memory(ipu=ipu), drawn.Pictures()


def _ranks(activations):
    memory, _ = _device(activations)
    ranks = parts.RankMemory(64, "ZeRO-1", "extrapolated", memory.device.peak_allocated_bytes, 0, None)
    return replace(memory, ranks=ranks), drawn.Pictures()


def _schedule(*steps):
    return parts.Memory(), drawn.Pictures(schedules=[drawn.EvaluationSchedule(100, len(steps), list(steps), False)])


def _example(is_supervised, text):
    tokens = [drawn.Token(text, False), drawn.Token("is", True, text), drawn.Token("yes", is_supervised)]
    return parts.Memory(), drawn.Pictures(example=[drawn.TokenRow("input", tokens)])


def failures(text="quoted_from_the_job"):
    return {
        "device": _faulty("device_memory", text, _device(20 * GIB), _device(4 * GIB)),
        "host": _faulty("host_memory", text, _host(21 * GIB, text), _host(2 * GIB, text)),
        "ipu": _faulty("placement", text, _ipus(1500, 300), _ipus(700, 700)),
        "ranks": _faulty("placement", text, _ranks(20 * GIB), _ranks(4 * GIB)),
        "eval": _faulty("eval", text, _schedule(), _schedule(50, 100)),
        "labels": _faulty("labels", text, _example(False, text), _example(True, text)),
    }


def profiled(steps, spike_at, leak=0):
    """Every step has a row of its own, which is more than a recorder keeps."""
    rows = [
        Row(step / 10, step, "other", {"host": {"forward": GIB + leak * step}}, {"host": GIB + leak * step})
        for step in range(1, steps + 1)
    ]
    rows[spike_at - 1].peak["host"]["evaluation"] = 7 * GIB
    return as_result(summarise(Recording("train.py", 8 * GIB, rows=rows, ended=True, exit_status=0)))
