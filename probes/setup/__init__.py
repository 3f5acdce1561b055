"""Arguments, attributes and imports that the installed libraries do not have."""

from diagnose.probe import Case, Coverage, Probe

from ..shared import example_of, why_unfinished
from . import ignored_attribute, misplaced_argument, missing_name, unknown_argument


def _coverage(case: Case) -> Coverage:
    return Coverage(
        "passed", "only the source was read for the part that was not rehearsed" if why_unfinished(case) else None
    )


PROBE = Probe(
    "setup",
    [unknown_argument.RULE, misplaced_argument.RULE, ignored_attribute.RULE, missing_name.RULE],
    _coverage,
    example_of(__name__),
    static=True,
)
