"""Remembers which modules would hold trained weights in the real run, although here all are random."""

from typing import Any

from diagnose.records.evidence import Origin

_MARK = "_diagnose_origin"


def mark(module: Any, origin: Origin) -> None:
    vars(module)[_MARK] = origin


def mark_all(model: Any, origin: Origin) -> None:
    for module in model.modules():
        mark(module, origin)


def origin_of(module: Any) -> Origin | None:
    origin: Origin | None = vars(module).get(_MARK)
    return origin
