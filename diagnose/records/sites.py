"""A place in the user's code."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Site:
    """A line of the user's code. In a notebook, lines count through all code cells."""

    file: str
    line: int
