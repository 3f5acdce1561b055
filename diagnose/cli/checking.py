"""What `diagnose check` does: checks its inputs and reports them, once or at every save."""

import sys
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from diagnose.cli import report_options
from diagnose.engine.html_file import require_writable
from diagnose.engine.registry import load_reporter
from diagnose.engine.session import Choices, Plan, Session
from diagnose.engine.settings import settings_file
from diagnose.engine.watch import Watched, wait_for_saves
from diagnose.inputs.launches import is_command
from diagnose.inputs.preparation import split_inputs
from diagnose.jobs.job import Job
from diagnose.privacy import Disclosure
from diagnose.records.errors import ExitCode, UsageError
from diagnose.records.result import Result, overall_exit_code
from diagnose.runner.client import Rehearser
from diagnose.runner.connection import Connection

_WHOLE_DOCUMENTS = ("sarif", "junit")


@dataclass(frozen=True)
class Output:
    format: str | None
    html: Path | None
    disclosure: Disclosure


class Checking:
    def __init__(
        self,
        choices: Choices,
        inputs: Sequence[str],
        arguments: Sequence[str],
        output: Output,
        server: Connection | None = None,
    ) -> None:
        self._plan = Plan(choices, Path.cwd())
        if not (inputs or choices.model or arguments):
            raise UsageError(
                "Give the script, notebook or config to check, or a --model: diagnose check INPUT. "
                "Or give its command: diagnose check -- python train.py"
            )
        has_command = not inputs or is_command(arguments, Path.cwd())
        self._names, self._overlays = split_inputs(inputs, Path.cwd(), bool(choices.model), choices.fix, has_command)
        if output.disclosure.private and choices.diff:
            raise UsageError("--diff prints source, which --private leaves out. Give only one of them.")
        if output.html:
            require_writable(output.html)
        self._arguments, self._output = arguments, output
        self._format = output.format or self._plan.settings.format
        self._reporter = load_reporter("diff" if choices.diff and self._format == "text" else self._format)
        preview = (lambda _: None) if output.disclosure.private else self._reporter.preview
        self._session = Session(self._reporter.progress, preview, Rehearser(started=server) if server else None)

    def once(self) -> ExitCode:
        with closing(self._reporter), self._session:
            results = [self._check(name) for name in self._names]
            self._reporter.finish()
        self._save_html(results)
        return overall_exit_code(results)

    def at_every_save(self) -> NoReturn:
        if self._plan.choices.fix:
            raise UsageError("--watch does not go with --fix, which would rewrite the file that you are editing.")
        if self._format in _WHOLE_DOCUMENTS:
            raise UsageError(f"--watch never ends, and a {self._format} document must. Use --format text or json.")
        cwd = self._plan.cwd
        shared = [*self._overlays.values(), self._plan.choices.launcher, settings_file(cwd) or "pyproject.toml"]
        watched = {name: Watched(cwd / each for each in (name, *shared) if each) for name in self._names}
        results: dict[str | None, Result] = {}
        with closing(self._reporter), self._session:
            while True:
                for name in (changed := wait_for_saves(watched)):
                    watched[name].settle()
                if results:
                    print(f"\n{time.strftime('%X')} Checking again.\n", file=sys.stderr)
                try:
                    self._plan = Plan(self._plan.choices, cwd)
                    results |= {name: self._check(name, watched[name].add) for name in changed}
                    self._save_html(list(results.values()))
                except UsageError as error:
                    self._reporter.close()
                    print(f"diagnose: {error}", file=sys.stderr)
                print("Watching for a save. Ctrl-C stops.", file=sys.stderr, flush=True)

    def _check(self, name: str | None, on_read: Callable[[Job], None] = lambda _: None) -> Result:
        result = self._session.check(self._plan, name, self._arguments, self._overlays, on_read)
        result = self._output.disclosure.applied_to(result)
        self._reporter.report(result)
        return result

    def _save_html(self, results: Sequence[Result]) -> None:
        if self._output.html:
            report_options.save_html(results, self._output.html)
