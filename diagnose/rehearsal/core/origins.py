"""Remembers what a module would hold in the real run, although here all weights are random."""

from typing import Any

from diagnose.records.evidence import Built, Origin

_MARK, _ADAPTER = "_diagnose_origin", "_diagnose_adapter"
SAVED_TIE = "saved_tie_word_embeddings"  # Of a config: what its checkpoint says, where the library overrides that.


def mark(module: Any, origin: Origin) -> None:
    vars(module)[_MARK] = origin


def mark_all(model: Any, origin: Origin) -> None:
    for module in model.modules():
        mark(module, origin)


def origin_of(module: Any) -> Origin | None:
    origin: Origin | None = vars(module).get(_MARK)
    return origin


def mark_adapter(model: Any, built: Built, is_loaded: bool) -> None:
    vars(model)[_ADAPTER] = built, is_loaded


def adapter_of(model: Any) -> tuple[Built | None, bool]:
    """Where its PEFT adapter was made, and whether that was loaded from a checkpoint."""
    return next((vars(each)[_ADAPTER] for each in model.modules() if _ADAPTER in vars(each)), (None, False))


class NoWeights(dict[str, Any]):
    """Stands for pretrained weights that were not downloaded. Loading it only marks the model."""
