"""`diagnose reproduce`."""

import tempfile
import textwrap
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from diagnose.devices.choice import presets
from diagnose.engine.check import Checker, Options
from diagnose.errors import ExitCode, UsageError
from diagnose.evidence import Evidence
from diagnose.jobs.job import load_job
from diagnose.probe import Probe
from diagnose.registry import load_probes, load_reporter
from diagnose.rehearsal.client import Rehearser
from diagnose.rehearsal.protocol import Fidelity


def reproduce(probe: Annotated[str | None, typer.Argument(help="Leave it out to run every example.")] = None) -> None:
    """Run a built-in faulty job: the real failure, the finding, the fix and the healthy run. Works offline."""
    probes = load_probes()
    chosen = [each for each in probes if probe in (None, each.name)]
    if not chosen:
        raise UsageError(f"No probe is called {probe!r}. Choose one of: {', '.join(each.name for each in probes)}.")
    with Rehearser() as rehearser:
        outcomes = [show_example(each, probes, rehearser) for each in chosen]
    print(f"\n{sum(outcomes)} of {len(outcomes)} examples failed, were found and were fixed as they should.")
    raise typer.Exit(ExitCode.CLEAN if all(outcomes) else ExitCode.FINDINGS)


def _require_libraries(evidence: Evidence) -> None:
    if evidence.stop and evidence.stop.kind == "unavailable":
        raise UsageError(f"The examples need torch, transformers and accelerate: {evidence.stop.message}.")


def show_example(probe: Probe, probes: Sequence[Probe], rehearser: Rehearser) -> bool:
    with tempfile.TemporaryDirectory(prefix="diagnose-example-") as folder:
        name = f"{probe.name}_example.py"
        Path(folder, name).write_text(probe.example(), encoding="utf-8")

        target = presets()[probe.tracing.example_device] if probe.tracing else None
        how = f"traced, on a simulation of {target.name}" if target else "run in full"

        def is_healthy() -> bool:
            if probe.tracing:
                trace = rehearser.rehearse_together(load_job(name, cwd=Path(folder)), [Fidelity.TRACE], target=target)[
                    0
                ].trace
                assert trace
                _require_libraries(trace.evidence)
                failure = probe.tracing.failure(trace)
                print(textwrap.indent(textwrap.fill(failure or "No request is refused.", 106), "    "), flush=True)
                return trace.evidence.finished and failure is None
            evidence = rehearser.rehearse(load_job(name, cwd=Path(folder)), Fidelity.REAL)
            _require_libraries(evidence)
            printed = [line for line in evidence.output.splitlines() if line and not line.startswith("[transformers]")]
            lines = [*printed[-2:], *([evidence.stop.headline] if evidence.stop else [])]
            print(textwrap.indent("\n".join(lines), "    "), flush=True)
            return evidence.finished and "FAILED" not in evidence.output

        print(f"\n== {probe.name} ==\n\n1. The job, {how}:\n", flush=True)
        failed = not is_healthy()
        device = f" --device {probe.tracing.example_device}" if probe.tracing else ""
        print(f"\n2. diagnose check {name}{device} --fix --unsafe-fixes\n", flush=True)
        with closing(load_reporter("text")) as reporter:
            checker = Checker(probes, rehearser, Options(fix=True, unsafe_fixes=True, target=target), reporter.progress)
            result = checker.check(load_job(name, cwd=Path(folder)))
            reporter.report(result)
        fixed = any(finding.probe == probe.name and finding.fix and finding.fix.applied for finding in result.findings)
        print(f"\n3. The fixed job, {how}:\n", flush=True)
        return is_healthy() and failed and fixed
