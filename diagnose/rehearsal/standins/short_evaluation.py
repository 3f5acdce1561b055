"""Ends a Trainer's evaluation after a few batches, where the model's results have no values to score."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from torch.utils._pytree import tree_map_only

from diagnose.records.sizes import MIB

_MAX_PREDICTIONS = 256 * MIB
_SCORE = 0.5


class _AnyScores(dict[str, Any]):
    """Metrics are not computed, and the job may read any of them."""

    def __missing__(self, _: str) -> float:
        return _SCORE


class FirstBatches:
    def __init__(self, loader: Any, count: int) -> None:
        self._loader, self._count = loader, count

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Any]:
        for count, batch in enumerate(self._loader, 1):
            yield batch
            if count == self._count:
                getattr(self._loader, "end", lambda: None)()
                return


@contextmanager
def without_metrics(trainer: Any) -> Iterator[None]:
    """The Trainer still gathers predictions for them."""
    compute_metrics = trainer.compute_metrics
    if compute_metrics:
        wanted = (trainer.args.metric_for_best_model or "loss").removeprefix("eval_")
        trainer.compute_metrics = lambda *_, **__: {wanted: _SCORE}
    try:
        yield
    finally:
        trainer.compute_metrics = compute_metrics


def stand_in_output(output: Any, rows: int | None, repeat: Callable[[Any, int], Any]) -> Any:
    """The job will line the predictions up with its rows."""

    def stretched(array: Any) -> Any:
        fits = rows and array.ndim and len(array) and array[:1].nbytes * rows <= _MAX_PREDICTIONS
        return repeat(array[:1], rows) if rows and fits else array

    arrays = {name: getattr(output, name) for name in ("predictions", "label_ids")}
    return output._replace(metrics=_AnyScores(output.metrics), **tree_map_only(np.ndarray, stretched, arrays))
