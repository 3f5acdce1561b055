"""Reads the lengths of text and lists from Arrow's offsets, one chunk at a time."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_COPIES_OF_TOKENS = ("attention_mask", "token_type_ids", "special_tokens_mask", "offset_mapping")


def stored_rows(dataset: Any) -> Any:
    """For each row of a `datasets` data set, its place in the table behind it."""
    return np.arange(len(dataset)) if dataset._indices is None else dataset._indices.column(0).to_numpy()


def array_lengths(array: Any) -> Any:
    """Bytes of text, or items of lists. Nested ones are summed. None for values that have no length."""
    kind = array.type
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        return pc.binary_length(array).fill_null(0).to_numpy().astype(np.int32)
    if pa.types.is_struct(kind):
        parts = [lengths for field in array.flatten() if (lengths := array_lengths(field)) is not None]
        return sum(parts) if parts else None
    if not (pa.types.is_list(kind) or pa.types.is_large_list(kind)):
        return None
    inner = array_lengths(array.flatten())
    if inner is None:
        return pc.list_value_length(array).fill_null(0).to_numpy().astype(np.int32)
    return np.bincount(pc.list_parent_indices(array).to_numpy(), inner, len(array)).astype(np.int32)


def table_lengths(table: Any) -> dict[str, Any]:
    lengths = {}
    for name in table.column_names:
        chunks = [] if name in _COPIES_OF_TOKENS else list(map(array_lengths, table.column(name).chunks))
        if chunks and chunks[0] is not None:
            lengths[name] = np.concatenate(chunks)
    return lengths
