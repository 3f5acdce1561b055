"""Runs `map` and `filter` on a sample of a big data set, while the job still sees its true length."""

import inspect
import uuid
from typing import Any

import datasets
import numpy as np

from diagnose.records.evidence import Evidence
from diagnose.rehearsal.core import Events, Hooks, Mode
from diagnose.rehearsal.events import Derived
from diagnose.rehearsal.standins.representatives import representatives
from diagnose.rehearsal.standins.row_maps import redirect, spread, stretch

_MEDIA_SHARE = 10  # Decoding images and audio is slow, so such data gets a smaller sample.


def install(hooks: Hooks, mode: Mode, evidence: Evidence, events: Events) -> None:
    nested = False

    def sampled(dataset: Any) -> tuple[Any, Any] | None:
        media = any(isinstance(kind, datasets.Image | datasets.Audio) for kind in dataset.features.values())
        limit = mode.sample_rows // (_MEDIA_SHARE if media else 1)
        if nested or len(dataset) <= 2 * limit:
            return None
        evidence.sampled = True
        return representatives(dataset, limit, by_length=mode.finds_worst_batch)

    def in_process(kwargs: dict[str, Any]) -> dict[str, Any]:
        return kwargs | {"num_proc": None, "cache_file_name": None, "new_fingerprint": uuid.uuid4().hex}

    def derived(method: str, source: Any, result: Any, is_sampled: bool = False) -> Any:
        return result if nested else events.announce(Derived(method, source, result, is_sampled)).result

    @hooks.wrap(datasets.Dataset, "remove_columns")
    def remove_columns(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
        return derived("remove_columns", self, original(self, *args, **kwargs))

    @hooks.wrap(datasets.Dataset, "shuffle", "train_test_split")
    def note_seed(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
        options = inspect.signature(original).bind(self, *args, **kwargs).arguments
        has_seed = any(options.get(name) is not None for name in ("seed", "generator"))
        evidence.order_unseeded |= options.get("shuffle", True) and not has_seed
        return original(self, *args, **kwargs)

    @hooks.wrap(datasets.Dataset, "map")
    def map_sample(original: Any, self: Any, function: Any = None, *args: Any, **kwargs: Any) -> Any:
        if nested or (found := sampled(self)) is None:
            return derived("map", self, original(self, function, *args, **in_process(kwargs)))
        positions, places = found
        if kwargs.get("with_indices") or args[:1] == (True,):
            function = _with_true_indices(function, positions, bool(kwargs.get("with_rank")))
        result = original(spread(self, positions), function, *args, **in_process(kwargs))
        if len(result) == len(positions):
            return derived("map", self, redirect(self, result, places.__getitem__), is_sampled=True)
        evidence.lengths_estimated = True
        return derived("map", self, stretch(result, len(result) * len(self) // len(positions)), is_sampled=True)

    @hooks.wrap(datasets.Dataset, "filter")
    def filter_sample(original: Any, self: Any, function: Any = None, *args: Any, **kwargs: Any) -> Any:
        found = sampled(self)
        return derived("filter", self, filtered(original, self, found, function, args, kwargs), found is not None)

    def filtered(original: Any, self: Any, found: Any, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        nonlocal nested
        before, nested = nested, True  # `filter` calls `map`.
        try:
            if found is None:
                return original(self, function, *args, **in_process(kwargs))
            positions, places = found
            if kwargs.get("with_indices") or args[:1] == (True,):
                function = _with_true_indices(function, positions, bool(kwargs.get("with_rank")))
            sample = spread(self, positions)
            kept = original(sample, function, *args, **in_process(kwargs))
        finally:
            nested = before
        passed = np.isin(sample._indices.column(0).to_numpy(), kept._indices.column(0).to_numpy() if len(kept) else [])
        evidence.lengths_estimated |= not passed.all()
        return redirect(self, sample, lambda rows: places[rows][passed[places[rows]]])


def _with_true_indices(function: Any, positions: Any, with_rank: bool) -> Any:
    def translated(*args: Any, **kwargs: Any) -> Any:
        at = len(args) - 1 - with_rank
        return function(*args[:at], positions[args[at]].tolist(), *args[at + 1 :], **kwargs)

    return translated
