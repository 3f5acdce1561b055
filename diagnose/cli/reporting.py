"""What `diagnose report` does: reads saved results, plans and recordings, and renders them."""

import sys
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from diagnose.cli import report_options
from diagnose.engine.html_file import require_writable, write_page
from diagnose.engine.registry import load_reporter, render_plan
from diagnose.privacy import Disclosure
from diagnose.profiling.recording import FORMAT, load_recording
from diagnose.profiling.result import as_result
from diagnose.profiling.summary import summarise
from diagnose.records import saved
from diagnose.records.device_plan import DevicePlan, is_plan, load_plan
from diagnose.records.errors import UsageError
from diagnose.records.result import Result
from diagnose.records.sizes import MIB

_MAX_BYTES = 256 * MIB
_FORMAT_WITHIN = 64  # A recording names its format within so many bytes.


def render_saved(files: list[str], html: Path | None, output_format: str | None, disclosure: Disclosure) -> None:
    if html:
        require_writable(html)
    records = [each for name in files for each in _read(name)]
    if plan := next((each for each in records if isinstance(each, DevicePlan)), None):
        if len(records) > 1:
            raise UsageError(f"The plan of {plan.input!r} needs a report of its own. Give its file alone.")
        _render_plan(plan, html, output_format, disclosure)
    else:
        results = [disclosure.applied_to(each) for each in records if isinstance(each, Result)]
        _render_results(results, html, output_format, disclosure)


def _render_plan(plan: DevicePlan, html: Path | None, output_format: str | None, disclosure: Disclosure) -> None:
    """A plan does not say which of its texts quote the job, so it can only be shown as it was saved."""
    if output_format not in (None, "text", "json"):
        raise UsageError(f"A plan has no format {output_format!r}. Choose one of: text, json.")
    if disclosure.private and not plan.private:
        raise UsageError("A saved plan cannot be made private. Make it again with: diagnose plan INPUT --private")
    if plan.includes_data and not disclosure.include_data:
        raise UsageError("This plan was saved with the job's data. Give --include-data, or make it again without.")
    if output_format or not html:
        print(plan.to_json() if output_format == "json" else render_plan("terminal", plan), flush=True)
    if html:
        write_page(render_plan("html", plan), html)
        print(f"The report is in {html}", file=sys.stderr)


def _render_results(
    results: list[Result], html: Path | None, output_format: str | None, disclosure: Disclosure
) -> None:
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


def _read(name: str) -> Sequence[Result | DevicePlan]:
    try:
        with open(sys.stdin.fileno() if name == "-" else name, "rb", closefd=name != "-") as stream:
            content = stream.read(_MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"{name} cannot be read: {error.strerror}. Give a file from --format json.") from None
    if len(content) > _MAX_BYTES:
        raise UsageError(f"{name} is over {_MAX_BYTES // MIB} MiB, which no result is. Give a file from --format json.")
    if name != "-" and f'"{FORMAT}"'.encode() in content[:_FORMAT_WITHIN]:
        return [as_result(summarise(load_recording(Path(name))))]
    origin = "standard input" if name == "-" else name
    return [load_plan(content, origin)] if is_plan(content) else saved.loads(content, origin)
