"""Counts the evaluation rows that are training rows too."""

from collections import Counter
from typing import Any

import numpy as np

from diagnose.records.data import Comparison
from diagnose.rehearsal.recorders.data.rows import LABELS, Row, Rows, class_of, real_tokens, take

_MOST_SOURCE_BYTES = 48 * 2**20
# Rows with less in them may be equal by chance, or be common phrases.
_FEWEST_CHARACTERS, _FEWEST_TOKENS, _FEWEST_NUMBERS = 12, 5, 8


def _content(row: Row) -> list[Any] | None:
    """What the model reads, however it is padded. None if a part of it cannot be compared."""
    parts = []
    for name in sorted(row):
        value = row[name]
        if name in LABELS or name.endswith(("mask", "type_ids")) or isinstance(value, int | None):
            continue
        if (tokens := real_tokens(row, name)) is not None:
            filled = tokens.nonzero()[0]
            value = tokens[: filled[-1] + 1 if len(filled) else 0].astype(np.int64)
        elif isinstance(value, list | dict) or (isinstance(value, np.ndarray) and value.dtype == object):
            value = repr(value.tolist() if isinstance(value, np.ndarray) else value)
        elif not isinstance(value, str | float | np.ndarray):
            return None
        parts.append(value)
    return parts


def _key(row: Row) -> int | None:
    parts = _content(row)
    return (
        hash((class_of(row), *(each.tobytes() if isinstance(each, np.ndarray) else each for each in parts)))
        if parts
        else None
    )


def _is_distinctive(row: Row) -> bool:
    def is_enough(part: Any) -> bool:
        if not isinstance(part, np.ndarray):
            return isinstance(part, str) and len(part) >= _FEWEST_CHARACTERS
        return len(np.unique(part)) >= (_FEWEST_NUMBERS if part.dtype.kind == "f" else _FEWEST_TOKENS)

    return any(map(is_enough, _content(row) or ()))


def keys_of(rows: Rows) -> list[int | None]:
    return list(map(_key, rows.rows))


def compare_rows(found: Comparison, training: list[int | None], evaluation: Rows) -> None:
    keys, trained = keys_of(evaluation), set(training) - {None}
    if not trained or not any(key is not None for key in keys):
        found.not_compared = "they cannot be read again"
        return
    examples = {key: row for key, row in zip(keys, evaluation.rows, strict=True) if key in trained}
    shared, counts = {key for key, row in examples.items() if _is_distinctive(row)}, Counter(keys)
    found.rows, found.training_rows = len(keys), len(training)
    found.shared_rows, found.shared_distinct = sum(counts[key] for key in shared), len(shared)
    found.distinct, found.covers_training = len(trained | counts.keys()), trained <= counts.keys()
    found.is_same_set = trained == counts.keys()


def compare_sources(found: Comparison, training: Any, evaluation: Any) -> bool:
    """By all the columns of text that they share, in Arrow. False if they have none."""
    import pyarrow as pa
    import pyarrow.compute as pc

    def texts_of(dataset: Any) -> set[str]:
        return {each.name for each in dataset.data.schema if each.type in (pa.string(), pa.large_string())}

    def joined(dataset: Any) -> Any:
        size = max(dataset.data.table.select(names).nbytes, 1)
        table = take(dataset, max(_MOST_SOURCE_BYTES * len(dataset.data) // size, 1), names)
        columns = [column.cast(pa.string()) for column in table.columns]
        return pc.binary_join_element_wise(*columns, "\n", null_handling="replace")

    names = sorted(texts_of(training) & texts_of(evaluation))
    others = (each for each in training.data.schema if each.name not in (*names, *LABELS))
    if not names or any(pa.types.is_nested(each.type) or pa.types.is_binary(each.type) for each in others):
        return False  # The text may only be the caption of what differs.
    trained, held = joined(training), joined(evaluation)
    distinct, distinct_held = pc.unique(trained), pc.unique(held)
    common = distinct.filter(pc.is_in(distinct, distinct_held))
    telling = common.filter(pc.greater_equal(pc.utf8_length(common), _FEWEST_CHARACTERS))
    found.rows, found.training_rows, found.by_source = len(held), len(trained), True
    found.shared_rows, found.shared_distinct = len(held.filter(pc.is_in(held, telling))), len(telling)
    found.distinct = len(distinct) + len(distinct_held) - len(common)
    found.covers_training = len(common) == len(distinct)
    found.is_same_set = found.covers_training and len(common) == len(distinct_held)
    return True
