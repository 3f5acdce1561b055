"""Finds which number each class has in a data set, and in which order its classes come."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from diagnose.records.data import Comparison, Order
from diagnose.records.evidence import Site
from diagnose.rehearsal.core.tables import is_table
from diagnose.rehearsal.recorders.data.lineage import Step
from diagnose.rehearsal.recorders.data.rows import LABELS, Rows, class_of, take

_ROWS = 1000
_MOST_CLASSES = 1000


class Numbering(NamedTuple):
    source: str  # The column or attribute that holds the names.
    numbers: dict[str, int]
    site: Site | None = None


def _paired(source: str, names: Sequence[Any], numbers: Sequence[Any], site: Site | None) -> Iterator[Numbering]:
    """If the names and the numbers stand for each other."""
    if all(isinstance(name, str) for name in names) and all(isinstance(number, int) for number in numbers):
        pairs = set(zip(names, numbers, strict=True))
        if len(pairs) == len(set(names)) == len(set(numbers)):
            yield Numbering(source, dict(pairs), site)


def _of_step(step: Step) -> Iterator[Numbering]:
    import pyarrow as pa

    source, result = step.call.source, step.call.result
    label = next((name for name in LABELS if name in result.column_names), None)
    if label is None or len(source) != len(result) or not pa.types.is_integer(result.data.schema.field(label).type):
        return
    numbers = take(result, _ROWS, [label]).column(0).to_pylist()
    for column in source.data.schema:
        if column.type in (pa.string(), pa.large_string()):
            names = take(source, _ROWS, [column.name]).column(0)
            if len(names) == len(numbers) and len(names.unique()) == len(set(numbers)):
                is_made_here = label not in source.column_names or column.name == label
                yield from _paired(column.name, names.to_pylist(), numbers, step.site if is_made_here else None)


def _of_attributes(dataset: Any) -> Iterator[Numbering]:
    """Such as an ImageFolder's `class_to_idx`, or a label encoder's `classes_`."""
    for name, value in getattr(dataset, "__dict__", {}).items():
        if hasattr(type(value), "inverse_transform") and hasattr(value, "classes_"):
            value = {str(each): number for number, each in enumerate(value.classes_)}
        is_table_of_names = type(value) is dict and 0 < len(value) <= _MOST_CLASSES
        if is_table_of_names and any(word in name.lower() for word in ("label", "class", "tag", "encoder")):
            found = _paired(name, list(value), list(value.values()), None)
            yield from (each for each in found if set(each.numbers.values()) == set(range(len(value))))


def numberings(dataset: Any, rows: Rows, steps: list[Step]) -> list[Numbering]:
    found = [each for step in steps for each in _of_step(step)]
    if is_table(dataset):
        named = (getattr(dataset.features.get(label), "names", None) for label in LABELS)
        found += [Numbering("features", {name: n for n, name in enumerate(names)}) for names in named if names]
    else:
        found += _of_attributes(dataset)
    some = rows.rows[:: len(rows.rows) // _ROWS + 1]
    for name in some[0] if some else ():
        found += _paired(name, [row.get(name) for row in some], list(map(class_of, some)), None)
    return found


def compare_numberings(found: Comparison, training: list[Numbering], evaluation: list[Numbering]) -> None:
    """The latest that both have, since a later step may have mended an earlier one."""
    for held in evaluation:
        trained = next((each for each in training if each.source == held.source and len(each.numbers) > 1), None)
        if trained and (common := trained.numbers.keys() & held.numbers.keys()):
            found.classes_compared = len(common)
            found.classes_renumbered = sum(trained.numbers[name] != held.numbers[name] for name in common)
            found.numbered_at = next((each.site for each in evaluation if each.site), None)
            return


def order_of(rows: Rows, batch_size: int) -> Order | None:
    labels = list(map(class_of, rows.rows))
    if not labels or None in labels or rows.total is None:
        return None
    counts = Counter(labels)
    changes = sum(one != other for one, other in itertools.pairwise(labels))
    by_chance = len(labels) - sum(count**2 for count in counts.values()) / len(labels)
    return Order(len(labels), len(counts), changes, by_chance, -(-rows.total // batch_size))
