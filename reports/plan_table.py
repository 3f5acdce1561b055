"""A plan as the table that people read, in 80 columns."""

import io
import sys
from collections.abc import Iterator

from rich.console import Console, RenderableType
from rich.table import Column, Table
from rich.text import Text

from diagnose.records.device_plan import DevicePlan, Verdict

from . import plan_words
from .words import visible

_WIDTH, _MAX_WIDTH = 80, 110
_LONGEST_WORDS = len("checkpointing,")
_STYLES: dict[Verdict, str] = {
    "fits": "green",
    "may_not_fit": "yellow",
    "does_not_fit": "red",
    "refused": "red",
    "unknown": "yellow",
}


def _text(text: str, style: str = "") -> Text:
    return Text(visible(text), style)


def _in_lines(label: str, width: int) -> Text:
    """Broken only at its commas."""
    lines: list[str] = []
    for part in label.replace(", ", ",\n").split("\n"):
        if lines and len(lines[-1]) + 1 + len(part) <= width:
            lines[-1] += f" {part}"
        else:
            lines.append(part)
    return Text("\n").join(map(_text, lines))


def _table(plan: DevicePlan, width: int) -> Table:
    """Only the words of a change wrap. A column that would be empty is left out."""
    rows = list(plan_words.cells(plan))
    has_changes = any(cells.change for _, cells in rows)
    columns = {
        "device": Column("Device"),
        "verdict": Column("As it\nstands"),
        "memory": Column("Peak/room\nGiB", justify="right"),
        "batch": Column("Max\nbatch", justify="right"),
        "change": Column("Smallest change\nthat fits") if has_changes else None,
        "time": Column("Time", justify="right"),
        "cost": Column("Cost", justify="right") if any(row.cost for row in plan.devices) else None,
    }
    shown = {name: column for name, column in columns.items() if column}
    for name, column in shown.items():
        texts = [*str(column.header).split("\n"), *(getattr(cells, name) for _, cells in rows)]
        column.width, column.overflow = max(map(len, texts)), "fold"
    marks = max(len(cells.letter) for _, cells in rows)
    room = 0
    if change := shown.get("change"):
        others = sum((each.width or 0) + 2 for each in shown.values() if each is not change)
        change.width = max(min((change.width or 0) + marks + 1, width - others), marks + 1 + _LONGEST_WORDS)
        room = change.width - marks - 1
    table = Table(*shown.values(), box=None, pad_edge=False, header_style="bold")
    for row, cells in rows:
        drawn: dict[str, RenderableType] = {name: _text(value) for name, value in cells._asdict().items()}
        drawn["verdict"] = _text(cells.verdict, _STYLES[row.verdict])
        if cells.letter:
            drawn["change"] = _hanging([(cells.letter, _in_lines(cells.change, room))], marks)
        table.add_row(*(drawn[name] for name in shown))
    return table


def _hanging(items: list[tuple[str, Text]], width: int) -> Table:
    grid = Table.grid(Column(width=width + 1), Column(overflow="fold"))
    for mark, text in items:
        grid.add_row(_text(mark, "yellow" if plan_words.ALTERS_LEARNING in mark else "bold"), text)
    return grid


def _parts(plan: DevicePlan, width: int) -> Iterator[RenderableType]:
    yield Text.assemble(_text(f"{plan.input}: ", "bold"), _text(plan_words.headline(plan)))
    yield _table(plan, width)
    if changes := [(each.mark, _text(text)) for each, text in plan_words.changes(plan)]:
        if any(plan_words.ALTERS_LEARNING in mark for mark, _ in changes):
            changes.append((plan_words.ALTERS_LEARNING, _text("This changes what the model learns.")))
        yield _hanging(changes, max(len(mark) for mark, _ in changes))
    if notes := list(plan_words.notes(plan)):
        yield _hanging([("-", _text(note)) for note in notes], 1)
    if best := list(plan_words.best(plan)):
        yield Text("\n").join(map(_text, best))
    yield _text(plan_words.basis(plan), "dim")


def _rendered(plan: DevicePlan, console: Console) -> str:
    with console.capture() as capture:
        for part in _parts(plan, console.width):
            console.print(part, "", sep="\n")
    return "\n".join(line.rstrip() for line in capture.get().rstrip().split("\n"))


def render(plan: DevicePlan) -> str:
    console = Console(file=io.StringIO(), width=_WIDTH, force_terminal=False, force_jupyter=False, color_system=None)
    return _rendered(plan, console)


def render_for_terminal(plan: DevicePlan) -> str:
    """In the colours and the width of standard output."""
    console = Console(file=sys.stdout, highlight=False)
    console.width = min(max(console.width, _WIDTH), _MAX_WIDTH) if console.is_terminal else _WIDTH
    return _rendered(plan, console)
