"""The entry point: lists the commands, and turns exceptions into messages and exit codes."""

import gc
import io
import os
import signal
import sys
import traceback
from contextlib import redirect_stderr
from importlib import import_module
from typing import Any, TextIO, cast

import typer

from diagnose.cli.words import own_and_theirs
from diagnose.records.errors import ExitCode, UsageError
from diagnose.secrets import redact, remember_arguments

# Each a function in the module of its name. `--help` imports them all, so they import their work only when run.
_COMMANDS = ("check", "explain", "init", "plan", "profile", "report", "reproduce", "rule")
_OBJECTS_BETWEEN_COLLECTIONS = 100_000  # Nearly all are made by imports and by parsing, and stay.


def _app(words: list[str]) -> typer.Typer:
    """Imports only the command that is asked for, since its start is added to a profiled job's time."""
    app = typer.Typer(
        help="Rehearse a training job on a CPU, find what will go wrong, and get a verified fix.",
        callback=lambda: None,  # Or typer would make a lone command the whole program.
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for name in words[:1] if words and words[0] in _COMMANDS else _COMMANDS:
        app.command()(getattr(import_module(f"diagnose.cli.{name}"), name))
    return app


class _Masking:
    """Standard error is a CI log too, and typer prints there what it could not parse."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        return self._stream.write(redact(text))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def run(words: list[str]) -> int:
    remember_arguments(words)
    with redirect_stderr(cast(TextIO, _Masking(sys.stderr))):
        return _run(words)


def _run(words: list[str]) -> int:
    own, theirs = own_and_theirs(words)
    try:
        _app(own)(own, prog_name="diagnose", obj=theirs)
    except SystemExit as stop:
        if stop.code == ExitCode.INTERRUPTED:
            print("Interrupted.", file=sys.stderr)
        return int(stop.code or 0)
    except UsageError as error:
        print(f"diagnose: {error}", file=sys.stderr)
        return ExitCode.USAGE
    except Exception:
        print(traceback.format_exc(), file=sys.stderr)
        print("diagnose: this is a bug in diagnose, not in your job. Please report it.", file=sys.stderr)
        return ExitCode.INTERNAL
    return ExitCode.CLEAN


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):  # The job's text may not fit the locale's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    # `python -m diagnose` puts the user's folder first, where their modules would shadow ours.
    sys.path[:] = [entry for entry in sys.path if entry not in ("", os.getcwd())]
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    status = run(sys.argv[1:])
    gc.freeze()  # The collection at exit would only take time.
    sys.exit(status)
