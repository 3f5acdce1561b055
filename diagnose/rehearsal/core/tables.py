"""Recognises the data sets of `datasets` without importing it."""

import sys
from typing import Any


def is_table(data: Any) -> bool:
    return isinstance(data, getattr(sys.modules.get("datasets"), "Dataset", ()))


def is_table_stream(data: Any) -> bool:
    return isinstance(data, getattr(sys.modules.get("datasets"), "IterableDataset", ()))
