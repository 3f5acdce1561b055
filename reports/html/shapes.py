"""What the templates draw. Positions are percentages from the left and from the bottom."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import ClassVar, NamedTuple

from diagnose.records.sizes import format_size

from ..words import category_name
from .axes import Axis, percent

_COLOURS = {
    "weights": "blue",
    "weight_copies": "sky",
    "gradients": "teal",
    "optimizer": "violet",
    "overhead": "grey",
    "workspace": "grey",
    "activations": "orange",
    "temporaries": "orange",
    "stash": "yellow",
    "cache": "yellow",
    "engine": "yellow",
    "logits": "rose",
    "predictions": "brown",
    "kept": "lime",
}


class Key(NamedTuple):
    """An entry of a legend."""

    name: str
    style: str


def category_key(category: str) -> Key:
    return Key(category_name(category), _COLOURS.get(category, "grey"))


def stacked(categories: Iterable[str]) -> list[str]:
    """What lasts lies below what comes and goes."""
    names = set(categories)
    return [name for name in _COLOURS if name in names] + sorted(names - _COLOURS.keys())


def tip(heading: str, rows: Iterable[tuple[str, str]] = ()) -> str:
    """The page's script reads lines, and a tab before each value."""
    return "\n".join([heading, *(f"{name}\t{value}" for name, value in rows)])


class Path(NamedTuple):
    style: str
    points: str

    @classmethod
    def through(cls, style: str, points: Iterable[tuple[float, float]]) -> "Path":
        return cls(style, "M" + " ".join(f"{x:g},{100 - y:.2f}" for x, y in points))


class Block(NamedTuple):
    """A stretch of the x axis, up to a height."""

    style: str
    left: float
    width: float
    tip: str = ""
    label: str = ""
    height: float = 100
    line: str = ""  # Follows the label, and is shown whole or not at all.
    source: str = ""  # Follows that, and is the first to be cut.


def category_blocks(owner: str, sizes: dict[str, int], whole: float) -> list[Block]:
    blocks, start = [], 0
    for category in stacked(name for name, size in sizes.items() if size > 0):
        key, left = category_key(category), percent(start, whole)
        start += sizes[category]
        text = tip(owner, [(key.name, format_size(sizes[category]))])
        blocks.append(Block(key.style, left, round(percent(start, whole) - left, 2), text))
    return blocks


class Dot(NamedTuple):
    style: str
    x: float
    y: float
    tip: str = ""
    label: str = ""


class Rule(NamedTuple):
    at: float
    label: str


@dataclass
class Plot:
    kind: ClassVar[str] = "plot"
    description: str
    x: Axis
    y: Axis | None
    paths: list[Path] = field(default_factory=list)
    spans: list[Block] = field(default_factory=list)
    columns: list[Block] = field(default_factory=list)
    dots: list[Dot] = field(default_factory=list)
    limit: Rule | None = None
    note: str = ""
    lanes: dict[str, list[Block]] = field(default_factory=dict)  # Named stretches of the x axis, which may overlap.

    def draw_limit(self, name: str, limit: int | None) -> None:
        if self.y and limit is not None:
            if limit <= self.y.high:
                self.limit = Rule(self.y.at(limit), f"{name}: {format_size(limit)}")
            else:
                self.note = f"{name}: {format_size(limit)}, above the picture"


def hover_columns(positions: Sequence[float], tips: Iterable[str]) -> list[Block]:
    """Each answers for the stretch that is nearest to its position."""
    edges = [0, *((left + right) / 2 for left, right in pairwise(positions)), 100]
    return [
        Block("", round(left, 2), round(right - left, 2), text, height=0)
        for left, right, text in zip(edges, edges[1:], tips, strict=False)
    ]


@dataclass
class Bar:
    label: str
    value: str
    blocks: list[Block]
    remark: str = ""
    tone: str = ""
    children: list["Bar"] = field(default_factory=list)


@dataclass
class Bars:
    kind: ClassVar[str] = "bars"
    description: str
    x: Axis
    bars: list[Bar]
    limit: Rule | None = None
    marginal_from: float | None = None


@dataclass
class Tree:
    kind: ClassVar[str] = "tree"
    bars: list[Bar]


@dataclass
class Flame:
    kind: ClassVar[str] = "flame"
    description: str
    x: Axis
    levels: list[list[Block]]


class Chip(NamedTuple):
    """A token, or a run of like ones."""

    style: str
    text: str
    tip: str = ""
    repeats: int = 1
    target: str = ""
    position: str = ""


@dataclass
class Tokens:
    kind: ClassVar[str] = "tokens"
    rows: list[tuple[str, list[Chip]]]
    remarks: list[tuple[str, str]]  # Each with its tone.


@dataclass
class Table:
    kind: ClassVar[str] = "table"
    head: list[str]
    rows: list[list[str]]


class Part(NamedTuple):
    name: str
    style: str
    size: str
    share: str

    @classmethod
    def of(cls, key: Key, size: int, whole: int) -> "Part":
        return cls(*key, format_size(size), share_of(size, whole))


def share_of(size: int, whole: int) -> str:
    share = percent(size, whole)
    return f"{share:.0f}%" if share >= 1 else "<1%"


def category_parts(sizes: dict[str, int]) -> list[Part]:
    """The largest first."""
    ranked = sorted(sizes.items(), key=lambda each: -each[1])
    return [Part.of(category_key(name), size, sum(sizes.values())) for name, size in ranked if size > 0]


class Panel(NamedTuple):
    heading: str
    drawing: Plot | Bars | Tree | Flame | Tokens | Table
    parts_heading: str = ""
    parts: Sequence[Part] = ()  # Its figures in writing, which a phone and a printout show too.


@dataclass
class Figure:
    name: str
    probe: str
    title: str
    caption: str
    panels: list[Panel]
    legend: list[Key] = field(default_factory=list)
    notes: list[tuple[str, str]] = field(default_factory=list)
    side_by_side: bool = True
    notes_heading: str = ""  # The version that the notes describe, where several are drawn.
