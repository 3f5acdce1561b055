"""What `diagnose profile` does: records a run, or summarises a recording."""

import os
import shlex
import sys
from importlib.util import find_spec
from pathlib import Path

from diagnose.cli import report_options
from diagnose.jobs.job import load_job
from diagnose.profiling.recording import SUFFIX, Writer, load_recording, numbered
from diagnose.profiling.summary import Summary, summarise
from diagnose.profiling.text import as_text
from diagnose.records.errors import ExitCode, UsageError
from diagnose.records.sizes import parse_size
from diagnose.system.console import printable

_KILLED_BY_SIGNAL = 128  # Plus the signal's number, as in a shell.


def run_or_show(
    script: str | None,
    arguments: list[str],
    output: Path | None,
    memray: bool,
    ram: str | None,
    show: Path | None,
    html: Path | None,
) -> int:
    limit = parse_size(ram) if ram else None
    if limit == 0:
        raise UsageError("--ram must be above 0, such as 16GiB.")
    if html:
        from diagnose.engine.html_file import require_writable  # Its imports would delay every profiled job.

        require_writable(html)
    if show is not None:
        if script or output or memray or arguments:
            raise UsageError("--show runs nothing, so it goes only with --ram and --html.")
        return _show(show, limit, html)
    if script is None:
        raise UsageError("Give the script or notebook to run, or a saved recording with --show FILE.")
    if script.endswith(SUFFIX):
        raise UsageError(f"{printable(script)} is a recording. To summarise it: {_show_command(script)}")
    return _run(script, arguments, output, memray, limit, html)


def _save_html(summary: Summary, html: Path | None) -> None:
    if html:
        from diagnose.profiling.result import as_result

        report_options.save_html([as_result(summary)], html)


def _show(path: Path, limit: int | None, html: Path | None) -> ExitCode:
    summary = summarise(load_recording(path), limit)
    print(as_text(summary))
    _save_html(summary, html)
    return ExitCode.FINDINGS if summary.grows else ExitCode.CLEAN if summary.judged else ExitCode.INCONCLUSIVE


def _run(
    script: str, arguments: list[str], output: Path | None, memray: bool, limit: int | None, html: Path | None
) -> int:
    # Imported here, so that the other commands start without psutil.
    from diagnose.memory.host.reading import ram_limit
    from diagnose.profiling.launch import record

    job = load_job(script, arguments)
    if memray and find_spec("memray") is None:
        raise UsageError("--memray needs memray, which is not installed. Run `pip install memray`, or leave it out.")
    writer = _create(output or _unused(Path(Path(script).stem + SUFFIX)), script, limit or ram_limit())
    capture = _unused(writer.path.with_suffix(".memray")) if memray else None
    # Standard output is the job's.
    print(
        f"diagnose: really running {printable(script)}, unguarded: it can write, download and upload as usual.\n"
        f"diagnose: recording its memory in {printable(str(writer.path))}",
        file=sys.stderr,
        flush=True,
    )
    status, recording = record(job, writer, capture)
    summary = summarise(recording)
    lines = ["", as_text(summary), ""]
    if writer.path.exists():
        lines.append(f"To see this again: {_show_command(str(writer.path))}")
    else:
        lines.append("The recording was removed during the run. Next time, put it elsewhere with --output.")
    if capture:
        lines.append(f"To see the lines that allocate: memray flamegraph {printable(shlex.quote(str(capture)))}")
    print("\n".join(lines), file=sys.stderr)
    _save_html(summary, html)
    return status if status >= 0 else _KILLED_BY_SIGNAL - status


def _unused(wanted: Path) -> Path:
    return next(path for path in numbered(wanted) if not os.path.lexists(path))


def _create(path: Path, script: str, limit: int) -> Writer:
    try:
        return Writer(path, Path(script).name, limit)
    except OSError as error:
        problem = "already exists" if isinstance(error, FileExistsError) else f"cannot be written ({error.strerror})"
        raise UsageError(f"{printable(str(path))} {problem}. Name another file with --output.") from None


def _show_command(path: str) -> str:
    return f"diagnose profile --show {printable(shlex.quote(path))}"
