"""The pictures of RAM."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from diagnose.records.pictures import Frame, HostStack
from diagnose.records.result import HostMemory, Result
from diagnose.records.sizes import format_size

from ..host_memory import is_worth_showing, remarks
from ..needs import in_ram, is_ram_judged
from ..versions import HOST_PROBES, When, foremost, memory_at, once_applied, versions
from ..words import line_suffix
from . import axes
from .axes import Axis, percent
from .shapes import Block, Dot, Figure, Flame, Key, Panel, Part, Path, Plot, tip

_FAR = 8  # Beyond this many times the largest sample, a linear axis would crowd the samples together.
_LISTED = 8
_CURVE_POINTS = 32  # A straight line bends on a logarithmic axis.
_COLOURS = {"data": "orange", "workers": "violet", "kept results": "teal"}
_IN_A_SAMPLE = (*_COLOURS, "shuffled order", "imports", "the rest")  # All other parts are the model's.


def _curve(x: Axis, y: Axis, start: tuple[int, int], end: tuple[int, int]) -> Iterator[tuple[float, float]]:
    first, last = max(start[0], 1), max(end[0], 1)
    for number in range(_CURVE_POINTS + 1):
        size = first * (last / first) ** (number / _CURVE_POINTS)
        yield x.at(size), y.at(start[1] + (end[1] - start[1]) * ((size - first) / (last - first or 1)))


def _colour(when: When) -> str:
    return "orange" if when.is_as_given else "violet" if when is When.SOME_APPLIED else "teal"


def _model_bytes(host: HostMemory) -> int:
    return sum(part.bytes for part in host.parts if part.what not in _IN_A_SAMPLE)


def _draw_growth(plot: Plot, y: Axis, heading: When, host: HostMemory) -> None:
    x, colour = plot.x, _colour(heading)
    points = sorted((each.data_bytes, each.peak_bytes) for each in host.samples)
    for start, end in pairwise(points):
        plot.paths.append(Path.through(f"line {colour}", _curve(x, y, start, end)))

    def dot(style: str, size: int, rows: list[tuple[str, str]], peak: int, label: str = "") -> None:
        text = tip(heading.titled(style).capitalize(), [("data", format_size(size)), *rows])
        plot.dots.append(Dot(f"{style} {colour}", x.at(size), y.at(peak), text, label))

    for size, peak in points:
        dot("measured", size, [("RAM", format_size(peak))], peak)
    if host.basis == "extrapolated" and host.data_bytes and host.data_bytes >= points[-1][0]:
        model, (least, most) = _model_bytes(host), host.peak_range_bytes
        # Where there is a model, the range is mostly its own.
        ends = [max(host.peak_bytes - model, points[-1][1])] * 3 if model else [least, most, host.peak_bytes]
        low, high, middle = (list(_curve(x, y, points[-1], (host.data_bytes, each))) for each in ends)
        plot.paths += [Path.through(f"band {colour}", low + high[::-1]), Path.through(f"line dashed {colour}", middle)]
        if model:
            plot.paths.append(Path.through("line blue", [middle[-1], (middle[-1][0], y.at(host.peak_bytes))]))
        rows = [("RAM", format_size(host.peak_bytes)), ("range", " to ".join(map(format_size, host.peak_range_bytes)))]
        dot("extrapolated", host.data_bytes, rows, host.peak_bytes, format_size(host.peak_bytes))


def _against_data(result: Result) -> Iterator[Figure]:
    shown = versions(
        result, "host", HOST_PROBES, lambda memory, _: memory.host if memory.host and memory.host.samples else None
    )
    if not shown:
        return
    when, host = foremost(result, shown)
    samples = [sample for _, each in shown for sample in each.samples]
    sizes = [*(each.data_bytes for each in samples), *(each.data_bytes for _, each in shown if each.data_bytes)]
    peaks = [*(each.peak_bytes for each in samples), *(max(e.peak_bytes, *e.peak_range_bytes) for _, e in shown)]
    limit = host.limit_bytes if is_ram_judged(result) else None
    y = axes.memory("peak RAM", max(peaks), limit)
    is_far = max(sizes) > _FAR * max(each.data_bytes for each in samples)
    x = axes.log_sizes("data", min(sizes), max(sizes)) if is_far else axes.sizes("data", max(sizes) * 1.04)
    plot = Plot(f"RAM peaks at {format_size(host.peak_bytes)}", x, y)
    for heading, each in shown:
        _draw_growth(plot, y, heading, each)
    plot.draw_limit(f"limit {in_ram(host).place}", limit)
    legend = [Key(heading.lower(), _colour(heading)) for heading, _ in shown if heading]
    legend += [Key("the model, which does not grow with the data", "blue")] * any(_model_bytes(e) for _, e in shown)
    yield Figure(
        "host",
        "host_memory",
        "RAM against the size of the data",
        "The job was measured on growing samples, and extrapolated to all of its data."
        + " On this axis, steady growth is a curve." * is_far,
        [Panel("", plot)],
        [*legend, Key("measured", "measured"), Key("extrapolated", "extrapolated")],
        list(remarks(host)),
        notes_heading=when if len(shown) > 1 else "",
    )


class _Name(NamedTuple):
    label: str
    line: str = ""
    source: str = ""

    @classmethod
    def of(cls, frame: Frame) -> "_Name":
        return cls(frame.file, line_suffix(frame.line, frame.cell), frame.source)


def _largest_parts(stacks: Sequence[HostStack], peak: int) -> list[Part]:
    """Each with its innermost line, for which a narrow frame has no room."""
    sizes: Counter[Key] = Counter()
    for stack in stacks:
        place = "".join(f", {name.label}{name.line}" for name in map(_Name.of, stack.frames[-1:]))
        sizes[Key(stack.what + place, _COLOURS.get(stack.what, "grey"))] += stack.bytes
    return [Part.of(key, size, max(peak, sizes.total())) for key, size in sizes.most_common(_LISTED)]


def _flame(stacks: Sequence[HostStack], peak: int) -> Flame:
    whole = max(peak, sum(stack.bytes for stack in stacks))
    levels = [[Block("grey", 0, 100, tip("The peak", [("RAM", format_size(peak))]), f"peak {format_size(peak)}")]]

    def add(chains: list[tuple[list[_Name], HostStack]], depth: int, start: int) -> None:
        groups: dict[_Name, list[tuple[list[_Name], HostStack]]] = {}
        for names, stack in chains:
            if len(names) > depth:
                groups.setdefault(names[depth], []).append((names, stack))
        for name, group in groups.items():
            size = sum(stack.bytes for _, stack in group)
            heading = f"{name.label}{name.line}  {name.source}".rstrip()
            text = tip(heading, [("RAM", format_size(size)), ("of the peak", f"{percent(size, whole):.0f}%")])
            levels.extend([] for _ in range(depth + 2 - len(levels)))
            label = name.label if depth else f"{name.label} {format_size(size)}"
            colour = _COLOURS.get(group[0][1].what, "grey")
            left, width = percent(start, whole), percent(size, whole)
            levels[depth + 1].append(Block(colour, left, width, text, label, line=name.line, source=name.source))
            add(group, depth + 1, start)
            start += size

    add([([_Name(stack.what), *map(_Name.of, stack.frames[-64:])], stack) for stack in stacks], 0, 0)
    return Flame("The peak of RAM by line", axes.sizes("RAM", whole), levels)


def _by_line(result: Result) -> Iterator[Figure]:
    fixers = once_applied(result, HOST_PROBES)
    for heading, stacks in versions(result, "host_stacks", fixers, lambda _, drawn: drawn.host_stacks):
        host = memory_at(result, heading).host
        if host and is_worth_showing(host) and any(stack.frames for stack in stacks):
            yield Figure(
                "flame",
                "host_memory",
                "The lines that hold the RAM",
                f"Each line lies below the one that called it, and is as wide as its share of the peak ({host.basis}). "
                "Choose one to zoom in.",
                [
                    Panel(
                        heading, _flame(stacks, host.peak_bytes), "The largest", _largest_parts(stacks, host.peak_bytes)
                    )
                ],
                notes=[] if host.samples else list(remarks(host)),
            )


def figures(result: Result) -> Iterator[Figure]:
    yield from _against_data(result)
    yield from _by_line(result)
