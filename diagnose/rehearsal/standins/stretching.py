"""Knows a data set whose many rows only repeat a sample, of which a long read can end early."""

from typing import Any

from diagnose.records.evidence import Evidence
from diagnose.rehearsal.core.tables import is_table

ROWS_READ = 10_000
_MANY_ROWS = 50_000


def is_stretched(data: Any, evidence: Evidence) -> bool:
    return evidence.sampled and is_table(data) and len(data) > max(_MANY_ROWS, 2 * len(data.data))


def note_cut(evidence: Evidence) -> None:
    evidence.shortened = evidence.lengths_estimated = evidence.lengths_unknown = True
