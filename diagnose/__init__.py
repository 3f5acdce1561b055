"""Rehearse a training job on a CPU and report what will go wrong. The names here and `callback` are public."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from diagnose.api import Diagnose, PlanReport, Report, check, plan
    from diagnose.records.errors import UsageError

__all__ = ["Diagnose", "PlanReport", "Report", "UsageError", "check", "plan"]


def __getattr__(name: str) -> Any:
    """Every run of pytest imports this package, so nothing is loaded until it is asked for."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from diagnose import api

    return getattr(api, name)
