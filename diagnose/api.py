"""The Python API. `diagnose` exports its public names."""

import html
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, TypedDict, Unpack

from diagnose.engine.html_file import write_html, write_page
from diagnose.engine.live import check_trainer, is_trainer
from diagnose.engine.planning.devices import split_names
from diagnose.engine.planning.planner import Planner
from diagnose.engine.registry import render, render_plan
from diagnose.engine.session import Choices, Plan, Session
from diagnose.privacy import Disclosure, made_private, shareable
from diagnose.records.device_plan import DevicePlan
from diagnose.records.errors import ExitCode, UsageError
from diagnose.records.result import Result
from diagnose.secrets import remember_arguments

listeners: list[Callable[[Result], None]] = []  # The pytest plugin's, while a test runs.

_CHANGES_WITH_EACH_TEST = "PYTEST_CURRENT_TEST"


class _JobOptions(TypedDict, total=False):
    devices: int
    launcher: str | os.PathLike[str]
    python: str | os.PathLike[str]
    ram: str
    torch_version: str
    timeout: float
    substitute: Mapping[str, str | os.PathLike[str]]
    model: str
    task: str
    batch_size: int
    seq_len: int
    target_len: int
    trust_remote_code: bool
    allow_unguarded: bool
    include_data: bool


class CheckOptions(_JobOptions, total=False):
    """As the options of `diagnose check`."""

    device: str
    memory: str
    disk: str
    static: bool
    select: Sequence[str]
    ignore: Sequence[str]
    mode: str


class PlanOptions(_JobOptions, total=False):
    """As the options of `diagnose plan`."""

    device: str | Sequence[str]
    price: Mapping[str, float]
    private: bool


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
        return {"text/plain": str(self), "text/html": _framed(render("html", [self]))}


class PlanReport(DevicePlan):
    """The outcome of a plan, with the fields of `--format json`."""

    def save_html(self, path: str | os.PathLike[str]) -> None:
        write_page(render_plan("html", self), Path(path))

    def __str__(self) -> str:
        return render_plan("text", self)

    def __repr__(self) -> str:
        return f"<Plan of {self.input!r}: {', '.join(f'{row.device} {row.verdict}' for row in self.devices)}>"

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        return {"text/plain": str(self), "text/html": _framed(render_plan("html", self))}


def _framed(page: str) -> str:
    """A frame keeps the report's styles and the notebook's apart."""
    return (
        '<iframe title="The report of diagnose" sandbox="allow-scripts" '
        'style="width:100%;height:42rem;border:0;resize:vertical" '
        f'srcdoc="{html.escape(page)}"></iframe>'
    )


class Diagnose:
    """Its checks share one import of the training libraries, in a process that lasts until `close()`."""

    def __init__(self) -> None:
        self._session = Session()
        self._environment: dict[str, str] = {}

    def check(self, job: object, arguments: Sequence[str] = (), **options: Unpack[CheckOptions]) -> Report:
        """See `diagnose.check`."""
        __tracebackhide__ = True  # Or pytest would print the arguments, which may hold a secret.
        source = _source_of("check", job, arguments, options)
        values = _checked("check", CheckOptions.__annotations__, options)
        disclosure = Disclosure(include_data=values.pop("include_data", False))
        plan = Plan(Choices(**values), Path.cwd())
        session = self._current()
        result = session.check(plan, *source) if source else check_trainer(session, plan, job, arguments)
        if result.error:
            raise UsageError(result.error)
        for listener in listeners:
            listener(result)
        return Report(**vars(shareable(disclosure.applied_to(result))))

    def plan(self, job: object, arguments: Sequence[str] = (), **options: Unpack[PlanOptions]) -> PlanReport:
        """See `diagnose.plan`."""
        __tracebackhide__ = True
        source = _source_of("plan", job, arguments, options)
        values = _checked("plan", PlanOptions.__annotations__, options)
        disclosure = Disclosure(values.pop("private", False), values.pop("include_data", False))
        names, prices = split_names(values.pop("device", [])), values.pop("price", [])
        planner = Planner(Choices(**values), names, prices, Path.cwd(), disclosure)
        if source is None and arguments:
            raise UsageError("A live Trainer has no command line, so leave out arguments.")
        session = self._current()
        planned = planner.plan_input(session, *source) if source else planner.plan_trainer(session, job)
        return PlanReport(**vars(planned))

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


def plan(job: object, arguments: Sequence[str] = (), **options: Unpack[PlanOptions]) -> PlanReport:
    """Compare devices for a job: whether it fits, the smallest change that makes it fit, the time and the cost.

    `job` and `arguments` are as for `check`, and the options are those of `diagnose plan`: `device` is a list of
    names, and `price` maps some of them to what one GPU costs an hour.
    Raises `UsageError` for bad options or unreadable input.
    """
    __tracebackhide__ = True
    with Diagnose() as diagnose:
        return diagnose.plan(job, arguments, **options)


def _source_of(
    function: str, job: object, arguments: Sequence[str], options: _JobOptions
) -> tuple[str | None, list[str]] | None:
    """The job's file and its arguments, or no file and its command. None for a live Trainer."""
    __tracebackhide__ = True
    if isinstance(arguments, str):
        raise TypeError(f"arguments must be a list of words, such as {arguments.split()!r}.")
    words = list(map(str, [*job, *arguments] if isinstance(job, list | tuple) else arguments))
    remember_arguments(words)
    if isinstance(job, str | os.PathLike):
        return os.fspath(job), words
    if isinstance(job, list | tuple):
        return None, words
    if not is_trainer(job):
        kind = type(job).__name__
        raise TypeError(f"{function}() takes a path or a transformers Trainer, or a command as a list, and got {kind}.")
    if options.get("python"):
        raise UsageError("A live Trainer is checked in the interpreter that made it. Leave out `python`.")
    return None


def _checked(function: str, known: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
    if unknown := sorted(options.keys() - known.keys()):
        raise TypeError(f"{function}() has no option {unknown[0]!r}. It has: {', '.join(known)}.")
    values: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    for name, value in values.items():
        if known[name] in (int, float):
            if not (isinstance(value, int | known[name]) and value > 0):
                raise UsageError(f"{name} must be a {'whole ' * (known[name] is int)}number above 0, and is {value!r}.")
        elif name == "substitute":
            values[name] = [f"{hub_name}={os.fspath(path)}" for hub_name, path in value.items()]
        elif name == "price":
            if not isinstance(value, Mapping):
                raise UsageError(f"price must map devices to prices, such as {{'a100': 1.5}}, and is {value!r}.")
            values[name] = [(str(device), price) for device, price in value.items()]
        elif known[name] in (Sequence[str], str | Sequence[str]):
            values[name] = list(
                map(str, value if isinstance(value, Iterable) and not isinstance(value, str) else [value])
            )
        elif known[name] is bool:
            if not isinstance(value, bool):
                raise UsageError(f"{name} must be True or False, and is {value!r}.")
        else:
            values[name] = str(value)
    return values
