"""The pictures of a GPU's or a Mac's memory."""

from collections.abc import Iterator

from diagnose.records.pictures import Histogram, Pictures, Step
from diagnose.records.result import DeviceMemory, Memory, Result
from diagnose.records.sizes import format_size

from ..device_memory import remarks, suggested
from ..needs import basis_of, on_device
from ..versions import DEVICE_PROBES, foremost, memory_at, versions
from ..words import count
from . import axes, modules
from .axes import Axis
from .shapes import (
    Block,
    Dot,
    Figure,
    Panel,
    Path,
    Plot,
    category_key,
    category_parts,
    hover_columns,
    stacked,
    tip,
)


def _step_plot(step: Step, device: DeviceMemory, y: Axis) -> Plot:
    x = axes.sizes("allocated and freed so far", step.moved_bytes[-1])
    places, levels, paths = list(map(x.at, step.moved_bytes)), [0] * len(step.moved_bytes), []
    names = stacked(step.categories)
    for name in names:
        levels = [level + size for level, size in zip(levels, step.categories[name], strict=True)]
        outline = [(0, 0), (0, y.at(levels[0])), *zip(places, map(y.at, levels), strict=True), (100, y.at(levels[-1]))]
        paths.append(Path.through(f"area {category_key(name).style}", [*outline, (100, 0)]))
    top = levels.index(max(levels))
    plot = Plot(f"Tensors in {step.phase} peak at {format_size(levels[top])}", x, y, paths[::-1])
    starts = [*(x.at(span.start_bytes) for span in step.spans), 100]
    for span, left, right in zip(step.spans, starts, starts[1:], strict=False):
        plot.spans.append(Block("", left, round(right - left, 2), label=span.name))

    def describe(point: int) -> str:
        stage = next(
            (span.name for span in reversed(step.spans) if span.start_bytes <= step.moved_bytes[point]), step.phase
        )
        sizes = ((category_key(name).name, step.categories[name][point]) for name in reversed(names))
        return tip(
            f"{format_size(levels[point])}, {stage}", ((name, format_size(size)) for name, size in sizes if size)
        )

    plot.columns = hover_columns(places, map(describe, range(len(places))))
    plot.dots = [Dot("peak", places[top], y.at(levels[top]), label=f"peak {format_size(levels[top])}")]
    plot.draw_limit("room", on_device(device).room)
    return plot


def _traced(memory: Memory, drawn: Pictures) -> tuple[Step, DeviceMemory] | None:
    return (drawn.step, memory.device) if drawn.step and memory.device else None


def _through_a_step(result: Result) -> Iterator[Figure]:
    shown = versions(result, "step", DEVICE_PROBES, _traced)
    if not shown:
        return
    when, (_, device) = foremost(result, shown)
    y = axes.memory("tensors", max(each.peak_allocated_bytes for _, (_, each) in shown), on_device(device).room)
    yield Figure(
        "step",
        "device_memory",
        "Memory through a step",
        f"Tensors on {device.name}, through the pass that needs the most ({basis_of(device)}). "
        + "The allocator's blocks around them must fit into the room too."
        + " Beyond it, a Mac swaps or refuses." * (device.kind == "mps"),
        [
            Panel(heading.titled(step.phase), _step_plot(step, own, y), "At the peak", category_parts(own.breakdown))
            for heading, (step, own) in shown
        ],
        list(map(category_key, stacked(name for _, (step, _) in shown for name in step.categories))),
        [*remarks(device), *suggested(memory_at(result, when).ranks)],
        notes_heading=when if len(shown) > 1 else "",
    )


def _histogram(lengths: Histogram, longest: int, most: int) -> Plot:
    x, y = axes.counts("length (tokens)", longest), axes.log_counts("rows", most)
    plot = Plot(f"The lengths of {count(sum(lengths.rows), 'row')}", x, y)
    for number, rows in enumerate(lengths.rows):
        if rows:
            first, last = number * lengths.width, (number + 1) * lengths.width - 1
            span = f"{first:,} to {last:,} tokens" if last > first else count(first, "token")
            text = tip(span, [("rows", f"{rows:,}")])
            plot.columns.append(Block("blue", x.at(first), x.at(lengths.width), text, height=y.at(rows)))
    return plot


def _lengths(result: Result) -> Iterator[Figure]:
    shown = versions(result, "lengths", DEVICE_PROBES, lambda _, drawn: drawn.lengths)
    every = [(heading.titled(each.name), each) for heading, lengths in shown for each in lengths]
    if any(sum(map(bool, each.rows)) > 1 for _, each in every):  # One length needs no picture.
        longest = max(each.width * len(each.rows) for _, each in every)
        most = max(max(each.rows) for _, each in every)
        yield Figure(
            "lengths",
            "device_memory",
            "Sequence lengths",
            "The rows that were tokenized in the rehearsal. A batch is as long as its longest row.",
            [Panel(heading, _histogram(each, longest, most)) for heading, each in every],
        )


def figures(result: Result) -> Iterator[Figure]:
    yield from _through_a_step(result)
    yield from modules.figures(result)
    yield from _lengths(result)
