"""`fit` copies its loaders' rows into a data set for a trainer, so those loaders must give every row as it is."""

from collections.abc import Iterator
from typing import Any

from torch.utils.data import DataLoader, IterableDataset

from diagnose.rehearsal.core import Hooks


class _EveryRow:
    """A view of a loader that no rehearsal trims, and that gives no worst batch."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[list[Any]]:
        return ([self._loader.dataset[index] for index in batch] for batch in self._loader.batch_sampler)


def _whole(loader: Any) -> Any:
    is_plain = type(loader) is DataLoader and loader.batch_sampler is not None
    return _EveryRow(loader) if is_plain and not isinstance(loader.dataset, IterableDataset) else loader


def install(hooks: Hooks) -> None:
    from sentence_transformers import CrossEncoder, SentenceTransformer

    @hooks.wrap(SentenceTransformer, "fit")
    def fit(original: Any, self: Any, train_objectives: Any, *args: Any, **kwargs: Any) -> Any:
        return original(self, [(_whole(loader), loss) for loader, loss in train_objectives], *args, **kwargs)

    @hooks.wrap(CrossEncoder, "fit")
    def fit_pairs(original: Any, self: Any, train_dataloader: Any, *args: Any, **kwargs: Any) -> Any:
        return original(self, _whole(train_dataloader), *args, **kwargs)
