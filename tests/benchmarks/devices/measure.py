"""Runs reference jobs for real on this machine's accelerator or CPU, and prints what its allocator reports.

usage: python measure.py [--parallel N] [NAME ...] > measured.json
"""

import argparse
import itertools
import json
import os
import runpy
import subprocess
import sys
import tempfile
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).resolve().parent


def write_job(spec, folder):
    """A spec file and a model folder without weights. Returns the spec file."""
    model = folder / f"model-{zlib.crc32(json.dumps([spec['config'], spec.get('task')]).encode())}"
    model.mkdir(exist_ok=True)
    (model / "config.json").write_text(json.dumps(spec["config"]))
    path = folder / f"spec-{zlib.crc32(json.dumps(spec).encode())}.json"
    path.write_text(json.dumps(spec | {"folder": str(model)}))
    return path


def save_weights(path):
    import torch
    import transformers

    spec = json.loads(Path(path).read_text())
    auto = getattr(transformers, f"AutoModelFor{spec.get('task', 'CausalLM')}")
    with torch.device(torch.accelerator.current_accelerator() or "cpu"):
        model = auto.from_config(transformers.AutoConfig.from_pretrained(spec["folder"]), dtype=torch.bfloat16)
    model.save_pretrained(spec["folder"])


def _run(path):
    sys.argv = ["job.py", path]
    runpy.run_path(str(HERE / "job.py"), run_name="__main__")


def _on_cuda(path):
    import torch

    _run(path)
    return {
        "device": torch.cuda.get_device_name(),
        "allocated": torch.cuda.max_memory_allocated(),
        "reserved": torch.cuda.max_memory_reserved(),
        "retries": torch.cuda.memory_stats()["num_alloc_retries"],  # Above 0, a neighbour disturbed it.
    }


def _on_mps(path):
    """MPS keeps no peaks, so its figures are sampled after each module."""
    import torch

    figures = {"device": "mps", "allocated": 0, "reserved": 0}

    def sample(*_):
        figures["allocated"] = max(figures["allocated"], torch.mps.current_allocated_memory())
        figures["reserved"] = max(figures["reserved"], torch.mps.driver_allocated_memory())

    torch.nn.modules.module.register_module_forward_hook(sample)
    _run(path)
    return figures


def profile(path):
    """Runs a job under torch's profiler, which records the CPU allocator's own events. No dispatch mode is involved."""
    import torch
    import transformers

    profiler = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True)
    load = transformers.PreTrainedModel.from_pretrained.__func__

    def copy_weights(model):
        for tensor in (*model.parameters(), *model.buffers()):
            tensor.data = tensor.data.clone()

    def load_and_start(*args, **kwargs):
        model = load(*args, **kwargs)
        copy_weights(model)  # Off the checkpoint's mapping, whose release would count as a free.
        if profiler.profiler is None:  # Starting again for a reference model would lose the first one's weights.
            profiler.start()
            copy_weights(model)  # The profiler sees only what is allocated while it runs.
        return model

    transformers.PreTrainedModel.from_pretrained = classmethod(load_and_start)
    _run(path)
    profiler.stop()
    return profiler


def _on_cpu(path):
    events = [each for each in profile(path).profiler.kineto_results.events() if each.name() == "[memory]"]
    changes = (each.nbytes() for each in sorted(events, key=lambda each: each.start_ns()))
    return {"device": "cpu", "allocated": max(itertools.accumulate(changes))}


def run_job(path):
    import torch
    import transformers

    if torch.cuda.is_available():
        figures = _on_cuda(path)
    else:
        figures = _on_mps(path) if torch.backends.mps.is_available() else _on_cpu(path)
    print(json.dumps(figures | {"torch": torch.__version__, "transformers": transformers.__version__}))


def _in_new_process(function, *arguments, environment=None):
    code = f"import runpy, sys; runpy.run_path({__file__!r})[{function!r}](*sys.argv[1:])"
    command = [sys.executable, "-c", code, *map(str, arguments)]
    folder = Path(arguments[0]).parent
    environment = os.environ | {"USE_HUB_KERNELS": "0"} | (environment or {})  # As a trace assumes.
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def measure(specs, parallel=1):
    def run(name):
        done = _in_new_process("run_job", paths[name], environment=specs[name].get("environment"))
        return {"error": done.stderr[-600:]} if done.returncode else json.loads(done.stdout.splitlines()[-1])

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(parallel) as pool:
        paths = {name: write_job(spec, Path(folder)) for name, spec in specs.items()}
        one_for_each_model = {json.loads(path.read_text())["folder"]: path for path in paths.values()}
        list(pool.map(lambda path: _in_new_process("save_weights", path), one_for_each_model.values()))
        return dict(zip(specs, pool.map(run, specs), strict=True))


if __name__ == "__main__":
    from specs import ACCELERATED

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--parallel", type=int, default=1, help="each process has an allocator of its own")
    options = parser.parse_args()
    chosen = {name: spec for name, spec in ACCELERATED.items() if name in (options.names or [name])}
    print(json.dumps(measure(chosen, options.parallel), indent=1))
