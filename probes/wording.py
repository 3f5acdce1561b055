"""Puts lists and counts into the words of a message."""

from collections.abc import Iterable


def listed(names: list[str], most: int = 3) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def listed_as_code(names: Iterable[str], most: int = 3) -> str:
    return listed([f"`{name}`" for name in names], most)


def counted(number: int, noun: str) -> str:
    """Such as "1 step" and "1,000 steps"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
