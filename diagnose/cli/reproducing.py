"""What `diagnose reproduce` does: takes each probe's example from its failure to its fix."""

import textwrap
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from diagnose.cli import report_options
from diagnose.engine.check import Checker, Options
from diagnose.engine.html_file import require_writable
from diagnose.engine.registry import load_probes, load_reporter
from diagnose.jobs.job import Job, load_job
from diagnose.jobs.program import Program
from diagnose.memory.device.choice import choose_target, presets
from diagnose.memory.host.reading import ram_limit
from diagnose.memory.host.record import Sampling
from diagnose.privacy import Disclosure
from diagnose.probe import Case, Placing, Probe, Tracing
from diagnose.records.errors import ExitCode, UsageError
from diagnose.records.evidence import Evidence
from diagnose.records.result import Result
from diagnose.records.sizes import MIB, format_size
from diagnose.rehearsal.modes import ModeName
from diagnose.runner.client import Rehearser
from diagnose.system.scratch import Scratch


def show_examples(probe: str | None, html: Path | None, disclosure: Disclosure) -> ExitCode:
    probes = load_probes()
    chosen = [each for each in probes if probe in (None, each.name)]
    if not chosen:
        raise UsageError(f"No probe is called {probe!r}. Choose one of: {', '.join(each.name for each in probes)}.")
    if html:
        require_writable(html)
    results: list[Result] = []
    with Rehearser(allows_unguarded=True) as rehearser:  # The examples are ours, and touch nothing of the user's.
        outcomes = [show_example(each, probes, rehearser, results.append) for each in chosen]
    print(f"\n{sum(outcomes)} of {len(outcomes)} examples failed, were found and were fixed as they should.")
    if html:
        report_options.save_html(list(map(disclosure.applied_to, results)), html)
    return ExitCode.CLEAN if all(outcomes) else ExitCode.FINDINGS


def _require_libraries(evidence: Evidence) -> None:
    if evidence.stop and evidence.stop.kind == "unavailable":
        raise UsageError(f"The examples need torch, transformers and accelerate: {evidence.stop.message}.")


def _show(text: str) -> None:
    print(textwrap.indent(text, "    "), flush=True)


def _passes_trace(job: Job, rehearser: Rehearser, tracing: Tracing, options: Options) -> bool:
    trace = rehearser.rehearse_together(job, [ModeName.TRACE], target=options.target)[0].trace
    assert trace
    _require_libraries(trace.evidence)
    failure = tracing.failure(trace)
    _show(textwrap.fill(failure or "No request is refused.", 106))
    return trace.evidence.finished and failure is None


def _passes_sizing(job: Job, rehearser: Rehearser, placing: Placing, options: Options) -> bool:
    reply = rehearser.rehearse_together(job, [ModeName.OUTLINE], target=options.target)[0]
    assert reply.outline
    _require_libraries(replace(reply.evidence, stop=next(iter(reply.outline.unsized), reply.evidence.stop)))
    memory = placing.ipus(Case(Program(job), reply.evidence, outline=reply.outline))
    if memory is None or memory.train is None:
        return False
    for ipu, size in enumerate(memory.train.per_ipu_bytes):
        verdict = "out of memory" if ipu in memory.train.overflowing else "fits"
        _show(f"IPU {ipu}: {size / MIB:>5,.0f} of {format_size(memory.limit_bytes)}, {verdict}")
    return not memory.train.overflowing


def _passes_run(job: Job, rehearser: Rehearser, ram_cap: int | None) -> bool:
    evidence = rehearser.rehearse(job, ModeName.UNCHANGED, ram_cap=ram_cap)
    _require_libraries(evidence)
    printed = [line for line in evidence.output.splitlines() if line and not line.startswith("[transformers]")]
    _show("\n".join([*printed[-2:], *([evidence.stop.headline] if evidence.stop else [])]))
    return evidence.finished and "FAILED" not in evidence.output


def imports_bytes(folder: Path, rehearser: Rehearser) -> int:
    """They differ by hundreds of megabytes between builds of torch."""
    (folder / "empty.py").write_text("pass", encoding="utf-8")
    run = rehearser.rehearse_together(load_job("empty.py", cwd=folder), [Sampling(ram_limit())])[0].sampled
    return -(-run.stretches[0].start // MIB) * MIB if run and run.stretches else 0


def show_example(
    probe: Probe, probes: Sequence[Probe], rehearser: Rehearser, keep: Callable[[Result], None] = lambda _: None
) -> bool:
    with Scratch() as folder:
        name = f"{probe.name}_example.py"
        (folder / name).write_text(probe.example(), encoding="utf-8")
        options, flags, how = Options(fix=True, unsafe_fixes=True), "", "run in full"
        if probe.tracing:
            options = replace(options, target=(target := presets()[probe.tracing.example_device]))
            flags, how = f" --device {probe.tracing.example_device}", f"traced, on a simulation of {target.name}"
        elif probe.placing:
            options, how = replace(options, target=choose_target("ipu", None, None)), "estimated for IPUs"
        elif probe.sampled:
            probe.sampled.write_example_data(folder)
            ram = imports_bytes(folder, rehearser) + probe.sampled.example_room
            options = replace(options, ram=ram)
            flags, how = f" --ram {ram // MIB}MiB", f"run in full, with {format_size(ram)} of RAM"

        def is_healthy() -> bool:
            job = load_job(name, cwd=folder)
            if probe.tracing:
                return _passes_trace(job, rehearser, probe.tracing, options)
            if probe.placing:
                return _passes_sizing(job, rehearser, probe.placing, options)
            return _passes_run(job, rehearser, options.ram if probe.sampled else None)

        print(f"\n== {probe.name} ==\n\n1. The job, {how}:\n", flush=True)
        failed = not is_healthy()
        print(f"\n2. diagnose check {name}{flags} --fix --unsafe-fixes\n", flush=True)
        with closing(load_reporter("text")) as reporter:
            result = Checker(probes, rehearser, options, reporter.progress).check(load_job(name, cwd=folder))
            reporter.report(result)
        keep(result)
        fixed = any(finding.probe == probe.name and finding.fix and finding.fix.applied for finding in result.findings)
        print(f"\n3. The fixed job, {how}:\n", flush=True)
        return is_healthy() and failed and fixed
