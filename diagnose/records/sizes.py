"""Memory sizes as people write and read them."""

import re

from diagnose.records.errors import UsageError

KIB, MIB, GIB, TIB = 2**10, 2**20, 2**30, 2**40

_SIZE = re.compile(r"\s*(\d+(?:\.\d*)?|\.\d+)\s*(?:([kmgt])i?b?|b|bytes?)\s*", re.IGNORECASE)
_UNITS = {"": 1, "k": KIB, "m": MIB, "g": GIB, "t": TIB}


def parse_size(text: str) -> int:
    """GB means GiB, as it does on a memory chip and in torch's messages."""
    found = _SIZE.fullmatch(text)
    if found is None:
        raise UsageError(f"{text!r} is not a size. Write a number and a unit, such as 24GiB or 512MB.")
    return round(float(found[1]) * _UNITS[(found[2] or "").lower()])


def format_size(size: float) -> str:
    for name, unit in (("TiB", TIB), ("GiB", GIB), ("MiB", MIB), ("KiB", KIB)):
        if abs(size) >= unit:
            value = size / unit
            digits = 0 if abs(value) >= 100 or unit < GIB else 1
            return f"{value:.{digits}f}".removesuffix(".0") + f" {name}"
    return f"{size:.0f} bytes"
