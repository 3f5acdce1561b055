"""The size of a batch."""

from typing import NamedTuple


class Shape(NamedTuple):
    """Of a batch. As powers, it says how an allocation grows with the batch."""

    rows: int
    length: int = 0  # 0 where rows are no sequences.
    target: int = 0  # The length of labels that are a sequence of their own.

    def __str__(self) -> str:
        sizes = ((self.length, "tokens"), (self.target, "target tokens"))
        lengths = " and ".join(f"{size:,} {unit}" for size, unit in sizes if size)
        return f"{self.rows:,} row{'s' * (self.rows != 1)}" + f" of {lengths}" * bool(lengths)


CONSTANT = Shape(0)
