"""Lengths of time as people read them."""

_UNITS = (("days", 86400, 3), ("h", 3600, 1.5), ("min", 60, 1.5), ("s", 1, 1))  # Each is used from that many on.


def format_duration(seconds: float) -> str:
    """With about two digits, since estimates have no more."""
    name, unit = next(((name, unit) for name, unit, least in _UNITS if seconds >= least * unit), ("ms", 1e-3))
    value = seconds / unit
    return f"{value:,.{0 if value >= 10 else 1}f}".removesuffix(".0") + f" {name}"
