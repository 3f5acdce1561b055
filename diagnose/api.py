"""The Python API. `diagnose` exports its public names."""

import html
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, TypedDict, Unpack

from diagnose.engine.html_file import write_html
from diagnose.engine.live import check_trainer, is_trainer
from diagnose.engine.registry import render
from diagnose.engine.session import Choices, Plan, Session
from diagnose.privacy import Disclosure, made_private, shareable
from diagnose.records.errors import ExitCode, UsageError
from diagnose.records.result import Result
from diagnose.secrets import remember_arguments

listeners: list[Callable[[Result], None]] = []  # The pytest plugin's, while a test runs.

_CHANGES_WITH_EACH_TEST = "PYTEST_CURRENT_TEST"


class CheckOptions(TypedDict, total=False):
    """As the options of `diagnose check`."""

    device: str
    memory: str
    devices: int
    launcher: str | os.PathLike[str]
    python: str | os.PathLike[str]
    ram: str
    disk: str
    torch_version: str
    static: bool
    select: Sequence[str]
    ignore: Sequence[str]
    timeout: float
    substitute: Mapping[str, str | os.PathLike[str]]
    model: str
    task: str
    batch_size: int
    seq_len: int
    target_len: int
    mode: str
    trust_remote_code: bool
    allow_unguarded: bool
    include_data: bool


class Report(Result):
    """The outcome of a check, with the fields of `--format json`. It is true only if it passed."""

    @property
    def passed(self) -> bool:
        """No error or warning was found, and every probe that applies could finish."""
        return self.exit_code is ExitCode.CLEAN

    def assert_passed(self) -> None:
        """Raise an AssertionError that holds the findings and their fixes."""
        __tracebackhide__ = True
        if not self.passed:
            raise AssertionError(f"{self.input} did not pass.\n\n{self}")

    def save_html(self, path: str | os.PathLike[str], *, private: bool = False) -> None:
        write_html([made_private(self) if private else self], Path(path))

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        return render("text", [self])

    def __repr__(self) -> str:
        said = [each.code for each in self.findings if each.remains]
        said += [f"{each.name} inconclusive" for each in self.probes if each.status == "inconclusive"]
        return f"<Report of {self.input!r}: {', '.join(said) or 'passed'}>"

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        """A frame keeps the report's styles and the notebook's apart."""
        frame = (
            '<iframe title="The report of diagnose" sandbox="allow-scripts" '
            'style="width:100%;height:42rem;border:0;resize:vertical" '
            f'srcdoc="{html.escape(render("html", [self]))}"></iframe>'
        )
        return {"text/plain": str(self), "text/html": frame}


class Diagnose:
    """Its checks share one import of the training libraries, in a process that lasts until `close()`."""

    def __init__(self) -> None:
        self._session = Session()
        self._environment: dict[str, str] = {}

    def check(self, job: object, arguments: Sequence[str] = (), **options: Unpack[CheckOptions]) -> Report:
        """See `diagnose.check`."""
        __tracebackhide__ = True  # Or pytest would print the arguments, which may hold a secret.
        if isinstance(arguments, str):
            raise TypeError(f"arguments must be a list of words, such as {arguments.split()!r}.")
        remember_arguments(map(str, arguments))
        values = _checked(options)
        disclosure = Disclosure(include_data=values.pop("include_data", False))
        plan = Plan(Choices(**values), Path.cwd())
        if isinstance(job, str | os.PathLike):
            result = self._current().check(plan, os.fspath(job), list(map(str, arguments)))
        elif isinstance(job, list | tuple):
            command = list(map(str, [*job, *arguments]))
            remember_arguments(command)
            result = self._current().check(plan, None, command)
        elif is_trainer(job):
            if plan.choices.python:
                raise UsageError("A live Trainer is checked in the interpreter that made it. Leave out `python`.")
            result = check_trainer(self._current(), plan, job, arguments)
        else:
            raise TypeError(
                f"check() takes a path or a transformers Trainer, or a command as a list, and got {type(job).__name__}."
            )
        if result.error:
            raise UsageError(result.error)
        for listener in listeners:
            listener(result)
        return Report(**vars(shareable(disclosure.applied_to(result))))

    def _current(self) -> Session:
        """A job gets the environment of the process that rehearses it, so that must be today's."""
        environment = {name: value for name, value in os.environ.items() if name != _CHANGES_WITH_EACH_TEST}
        if environment != self._environment:
            self._session.close()
            self._environment = environment
        return self._session

    def close(self) -> None:
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def check(job: object, arguments: Sequence[str] = (), **options: Unpack[CheckOptions]) -> Report:
    """Rehearse a job in another process, and change nothing.

    `job` is the path of a script, notebook, config or shell script, a command as a list of words, or a live
    `transformers.Trainer`. `arguments` are the script's own, and the options are those of `diagnose check`.
    Raises `UsageError` for bad options or unreadable input.
    """
    __tracebackhide__ = True
    with Diagnose() as diagnose:
        return diagnose.check(job, arguments, **options)


def _checked(options: CheckOptions) -> dict[str, Any]:
    known = CheckOptions.__annotations__
    if unknown := sorted(options.keys() - known.keys()):
        raise TypeError(f"check() has no option {unknown[0]!r}. It has: {', '.join(known)}.")
    values: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    for name, value in values.items():
        if known[name] in (int, float):
            if not (isinstance(value, int | known[name]) and value > 0):
                raise UsageError(f"{name} must be a {'whole ' * (known[name] is int)}number above 0, and is {value!r}.")
        elif name == "substitute":
            values[name] = [f"{hub_name}={os.fspath(path)}" for hub_name, path in value.items()]
        elif name in ("select", "ignore"):
            values[name] = [value] if isinstance(value, str) else value
        elif known[name] is bool:
            if not isinstance(value, bool):
                raise UsageError(f"{name} must be True or False, and is {value!r}.")
        else:
            values[name] = str(value)
    return values
