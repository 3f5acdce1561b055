"""Finds probes and reporters through entry points, the built-in ones included."""

from collections.abc import Sequence
from importlib.metadata import entry_points
from typing import Any, Literal, Protocol

from diagnose.probe import Probe
from diagnose.records.device_plan import DevicePlan
from diagnose.records.errors import UsageError
from diagnose.records.result import Finding, Result

_PROBE_ORDER = (
    "setup",
    "labels",
    "eval",
    "host_memory",
    "device_memory",
    "placement",
    "checkpoint",
    "data",
    "optimization",
)


class Reporter(Protocol):
    def progress(self, message: str) -> None:
        """Say what the check is doing now."""

    def preview(self, findings: Sequence[Finding]) -> None:
        """Show what is known so far, while the job is rehearsed or its fixes are verified."""

    def report(self, result: Result) -> None:
        """Show the outcome for one input."""

    def finish(self) -> None:
        """Every input has been reported."""

    def close(self) -> None:
        """Give the terminal back."""


def load_probes() -> list[Probe]:
    probes: dict[str, Probe] = {entry.name: entry.load() for entry in entry_points(group="diagnose.probes")}
    if not probes:
        raise UsageError("No probes are registered. Install the package with pip instead of running it from a folder.")
    names = [name for name in _PROBE_ORDER if name in probes] + sorted(probes.keys() - set(_PROBE_ORDER))
    return [probes[name] for name in names]


def load_reporter(name: str) -> Reporter:
    entries = entry_points(group="diagnose.reporters")
    if name not in entries.names:
        raise UsageError(f"Unknown format {name!r}. Choose one of: {', '.join(sorted(entries.names))}.")
    reporter: Reporter = entries[name].load()()
    return reporter


def _renderer(name: str) -> Any:
    entries = entry_points(group="diagnose.renderers")
    if name not in entries.names:
        raise UsageError("The reports are not registered. Install the package again with pip.")
    return entries[name].load()


def render(kind: Literal["html", "text"], results: Sequence[Result]) -> str:
    return str(_renderer(kind)(results))


def render_plan(kind: Literal["html", "text", "terminal"], plan: DevicePlan) -> str:
    return str(_renderer(f"plan-{kind}")(plan))


def render_findings(result: Result, probe: str) -> str:
    """As the terminal shows them."""
    return str(_renderer("findings")(result, probe))
