"""`diagnose explain`."""

import io
import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Annotated, BinaryIO

import typer

from diagnose.records.errors import ExitCode, UsageError
from diagnose.system.console import printable, terminal_width


def explain(
    log: Annotated[str, typer.Argument(metavar="LOG", help="A log file, or - for standard input.")] = "-",
    output_format: Annotated[str, typer.Option("--format", metavar="text|json")] = "text",
) -> None:
    """Explain an out-of-memory error in a log."""
    # Imported here, so that the other commands start without them.
    from diagnose.explain.causes import judge
    from diagnose.explain.records import Explanation, LogReport
    from diagnose.explain.scan import find_errors
    from diagnose.explain.text import as_json, as_text

    if output_format not in ("text", "json"):
        raise UsageError(f"There is no format {printable(output_format)}. Choose one of: json, text.")
    name = "<stdin>" if log == "-" else printable(log)
    try:
        with _open(log) as stream:
            errors, omitted = find_errors(stream)
    except (OSError, UsageError) as error:
        message = _why_unreadable(name, error)
        if output_format == "json":
            print(as_json(LogReport(name, unreadable=message)))
        raise UsageError(message) from error
    report = LogReport(name, [Explanation(error, judge(error)) for error in errors], omitted)
    print(as_json(report) if output_format == "json" else as_text(report, terminal_width()))
    raise typer.Exit(ExitCode.CLEAN if errors else ExitCode.INCONCLUSIVE)


def _open(log: str) -> AbstractContextManager[BinaryIO]:
    if log != "-":
        return open(log, "rb")
    if sys.stdin is None:
        raise UsageError("Standard input is closed. Give the path of a log file.")
    if not sys.stdin.isatty():
        return nullcontext(sys.stdin.buffer)
    print("Paste the error, then press Ctrl-D on an empty line. Or run: diagnose explain LOG", file=sys.stderr)
    # A terminal ends its input once for each Ctrl-D, so it is read in one call.
    return io.BytesIO(sys.stdin.buffer.read())


def _why_unreadable(name: str, error: OSError | UsageError) -> str:
    if isinstance(error, UsageError):
        return f"{name}: {error}"
    if isinstance(error, IsADirectoryError):
        return f"{name} is a folder. Give one log file, or pipe several in with `cat`."
    problem = "does not exist" if isinstance(error, FileNotFoundError) else f"cannot be read ({error.strerror})"
    return f"{name} {problem}. Give the path of a readable log file, or pipe the error's text in."
