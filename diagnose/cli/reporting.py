"""What `diagnose report` does: reads saved results and recordings, and renders them."""

import sys
from contextlib import closing
from pathlib import Path

from diagnose.cli import report_options
from diagnose.engine.html_file import require_writable
from diagnose.engine.registry import load_reporter
from diagnose.privacy import Disclosure
from diagnose.profiling.recording import FORMAT, load_recording
from diagnose.profiling.result import as_result
from diagnose.profiling.summary import summarise
from diagnose.records import saved
from diagnose.records.errors import UsageError
from diagnose.records.result import Result
from diagnose.records.sizes import MIB

_MAX_BYTES = 256 * MIB
_FORMAT_WITHIN = 64


def render_saved(files: list[str], html: Path | None, output_format: str | None, disclosure: Disclosure) -> None:
    if html:
        require_writable(html)
    results = [disclosure.applied_to(result) for name in files for result in _read(name)]
    if disclosure.include_data and (bare := next((each for each in results if each.data == "left_out"), None)):
        print(f"The result of {bare.input!r} holds no data. For that, check it with --include-data.", file=sys.stderr)
    if output_format or not html:
        if profiled := next((result.input for result in results if result.profile), None):
            raise UsageError(
                f"The recording of {profiled!r} goes only with --html FILE. For text: diagnose profile --show FILE"
            )
        with closing(load_reporter(output_format or "text")) as reporter:
            for result in results:
                reporter.report(result)
            reporter.finish()
    if html:
        report_options.save_html(results, html)


def _read(name: str) -> list[Result]:
    try:
        with open(sys.stdin.fileno() if name == "-" else name, "rb", closefd=name != "-") as stream:
            content = stream.read(_MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"{name} cannot be read: {error.strerror}. Give a file from --format json.") from None
    if len(content) > _MAX_BYTES:
        raise UsageError(f"{name} is over {_MAX_BYTES // MIB} MiB, which no result is. Give a file from --format json.")
    if name != "-" and f'"{FORMAT}"'.encode() in content[:_FORMAT_WITHIN]:
        return [as_result(summarise(load_recording(Path(name))))]
    return saved.loads(content, "standard input" if name == "-" else name)
