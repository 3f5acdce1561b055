"""Follows a `datasets.Dataset` back through the calls that made it, and measures what each of them lost."""

from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from diagnose.records.data import Cut
from diagnose.records.evidence import Site
from diagnose.rehearsal.core import Events, JobCode
from diagnose.rehearsal.core.tables import is_table
from diagnose.rehearsal.events import Aside, Derived
from diagnose.rehearsal.recorders.data.rows import evenly, stored_rows, take

_MOST_STEPS = 64
_MOST_INDEXED = 1_000_000  # Rows of a data set whose positions are all looked at.
_ROWS = 1000


class Step(NamedTuple):
    call: Derived
    site: Site | None


def _addresses(dataset: Any) -> set[int]:
    """Selecting rows, and renaming or removing columns, leave the buffers where they are."""
    chunks = (
        column.chunk(end)
        for column in dataset.data.table.columns
        for end in {0, column.num_chunks - 1}
        if column.num_chunks
    )
    return {buffer.address for chunk in chunks for buffer in chunk.buffers()[-1:] if buffer and buffer.size}


def _is_part_of(dataset: Any, call: Derived) -> bool:
    whole = call.result
    if dataset is whole:
        return True
    if len(dataset.data) != len(whole.data) or len(dataset) > len(whole):
        return False
    if _addresses(dataset).isdisjoint(_addresses(whole)):
        return False
    if len(whole) > _MOST_INDEXED:
        return call.method == "map"
    some = stored_rows(dataset, evenly(len(dataset), _ROWS))
    return bool(np.isin(some, stored_rows(whole, np.arange(len(whole)))).all())


class Lineage:
    def __init__(self, code: JobCode, events: Events) -> None:
        self._code, self._events = code, events
        self._steps: deque[Step] = deque(maxlen=_MOST_STEPS)
        events.on(Derived, self._derived)

    def _derived(self, call: Derived) -> None:
        if is_table(call.result) and len(call.result) and not self._events.current(Aside):
            self._steps.append(Step(call, self._code.site()))

    def of(self, dataset: Any) -> list[Step]:
        """The latest first."""
        found = []
        for step in reversed(self._steps) if is_table(dataset) and len(dataset) else ():
            if _is_part_of(dataset, step.call):
                found.append(step)
                dataset = step.call.source
        return found

    def real_rows(self, *datasets: Any) -> list[Any] | None:
        """The same rows at their earliest. None if some may only repeat a sample even there."""
        sources = list(map(self._earliest, datasets))
        if any(source is None for source in sources):
            return None
        seen: set[int] = set()
        for call, _ in self._steps:
            seen |= _addresses(call.source)
            if call.is_sampled:  # Tables that are all newer than this may be copies of its result.
                return None if all(seen.isdisjoint(_addresses(source)) for source in sources) else sources
        return sources

    def _earliest(self, dataset: Any) -> Any:
        for step in self.of(dataset):
            if not len(dataset) == len(step.call.result) == len(step.call.source):
                break
            dataset = step.call.source
        return None if not is_table(dataset) or self._repeats_sample(dataset) else dataset

    def _repeats_sample(self, dataset: Any) -> bool:
        """By its buffers, which also follow it through a concatenation."""
        tainted: set[int] = set()
        for call, _ in self._steps:
            if call.is_sampled or not tainted.isdisjoint(_addresses(call.source)):
                tainted |= _addresses(call.result)
        return not tainted.isdisjoint(_addresses(dataset))


def _lengths(dataset: Any, column: str) -> Any:
    """In items or characters, of an even selection of rows. None for other kinds of column."""
    import pyarrow as pa
    import pyarrow.compute as pc

    kind = dataset.data.schema.field(column).type if column in dataset.column_names else pa.null()
    is_text = pa.types.is_string(kind) or pa.types.is_large_string(kind)
    if not is_text and not pa.types.is_integer(getattr(kind, "value_type", pa.null())):
        return None
    values = take(dataset, _ROWS, [column]).column(0)
    return (pc.utf8_length(values) if is_text else pc.list_value_length(values)).fill_null(0).to_numpy()


def _filter_cut(step: Step) -> Cut:
    source, result = step.call.source, step.call.result
    cut = Cut("filter", step.site, len(source), len(result), min(len(source), _ROWS), by_length=False)
    lengths = {column: (_lengths(source, column), _lengths(result, column)) for column in source.column_names}
    short = {column: given <= kept.max() for column, (given, kept) in lengths.items() if given is not None}
    # Rows of up to the longest kept lengths make up the kept share, and no more.
    if short and np.logical_and.reduce(list(short.values())).mean() <= 1.25 * len(result) / len(source):
        given, kept = lengths[min(short, key=lambda column: (not column.endswith("_ids"), short[column].mean()))]
        cut.by_length, cut.limit, cut.longest = True, int(kept.max()), int(given.max())
    return cut


def cuts_of(steps: list[Step]) -> Iterator[Cut]:
    for step in steps:
        source, result = step.call.source, step.call.result
        if step.call.method == "filter" and len(result) < len(source):
            yield _filter_cut(step)
        elif step.call.method == "map" and "input_ids" in source.column_names:
            given, kept = _lengths(source, "input_ids"), _lengths(result, "input_ids")
            if given is None or kept is None or _is_padded(source):
                continue
            before, after = int(given.mean() * len(source)), int(kept.mean() * len(result))
            if after < 0.95 * before:
                yield Cut("map", step.site, before, after, len(given), int(kept.max()), int(given.max()))


def _is_padded(dataset: Any) -> bool:
    import pyarrow.compute as pc

    if "attention_mask" not in dataset.column_names:
        return False
    return bool(pc.min(pc.list_flatten(take(dataset, _ROWS, ["attention_mask"]).column(0))).as_py() == 0)
