"""Renders the summary of a recording for people."""

import signal
from collections.abc import Iterable, Iterator

from diagnose.profiling.growth import FEWEST_STEPS
from diagnose.profiling.marks import PHASE_NAMES
from diagnose.profiling.recording import ALLOCATED, HOST, RESERVED, Recording
from diagnose.profiling.summary import Growth, Series, Summary
from diagnose.records.sizes import KIB, MIB, format_size
from diagnose.system.console import printable, terminal_width, wrapped

_NEARLY_FULL = 0.8
_PHASES = {"data": "data loading"}
_MOMENTS = {
    "forward": "a forward pass",
    "backward": "a backward pass",
    "optimizer": "the optimizer",
    "other": "other code",
}
_ADVICE = {
    HOST: "Look for a list or cache that gains something each step, such as `loss` where `loss.item()` would do. "
    "`--memray` records the line of each allocation.",
    ALLOCATED: "Look for tensors that outlive their step, such as `total += loss` where `loss.item()` would do.",
    RESERVED: "Metal keeps something for each new shape. Pad batches to a few fixed lengths.",
}


def as_text(summary: Summary) -> str:
    recording = summary.recording
    blocks = [_wrapped(f"{printable(recording.job)}: {_outcome(recording)}.", indent=0)]
    if summary.series:
        blocks.append("\n".join(_table(summary)))
        blocks.append("\n".join(_wrapped(_peak(recording, each)) for each in summary.series))
    blocks += map(_wrapped, [*_verdicts(summary), *_remarks(summary)])
    return "\n\n".join(blocks)


def sentences(summary: Summary) -> tuple[str, list[str]]:
    """The outcome, and all else that `as_text` says below its table."""
    peaks = (_peak(summary.recording, each) for each in summary.series)
    return _outcome(summary.recording), [*_verdicts(summary), *peaks, *_remarks(summary)]


def phase_name(phase: str) -> str:
    return _PHASES.get(phase, printable(phase))


def in_order(phases: Iterable[str]) -> list[str]:
    """Those that a later release may add come last."""
    names = set(phases)
    return [name for name in PHASE_NAMES if name in names] + sorted(names.difference(PHASE_NAMES))


def _outcome(recording: Recording) -> str:
    if not recording.rows:
        return "the recording holds no readings"
    last, status = recording.rows[-1], recording.exit_status
    extent = f"after {_count(last.steps, 'step')} and {_duration(last.seconds)}"
    if not recording.ended:
        return f"last seen in {_moment(last.phase)}, {extent}"
    if status is None:
        return f"stopped in {_moment(last.phase)}, {extent}"
    if status == 0:
        return f"finished {extent}"
    if status > 0:
        return f"failed with status {status} in {_moment(last.phase)}, {extent}"
    name = next((each.name for each in signal.Signals if each == -status), f"signal {-status}")
    return f"{'interrupted' if name == 'SIGINT' else f'killed by {name}'} in {_moment(last.phase)}, {extent}"


def _table(summary: Summary) -> Iterator[str]:
    rows = [["highest measured", *(series_name(summary.recording, each) for each in summary.series)]]
    for phase in in_order(phase for each in summary.series for phase in each.by_phase):
        sizes = (format_size(each.by_phase[phase]) if phase in each.by_phase else "-" for each in summary.series)
        rows.append([phase_name(phase), *sizes])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for label, *cells in rows:
        yield "  ".join(["", label.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])


def series_name(recording: Recording, series: Series) -> str:
    if series.name == HOST:
        return "RAM"
    kind = "driver" if series.name == RESERVED and recording.device == "mps" else series.name
    return f"{printable(recording.device or 'device').upper()} {kind}"


def _peak(recording: Recording, series: Series) -> str:
    limit = series.limit_bytes
    share = f", {series.peak_bytes / limit:.0%} of {format_size(limit)}," if limit else ""
    when = f" after {_count(series.peak_after_steps, 'step')}" if series.peak_after_steps else ""
    where = _moment(series.peak_phase)
    return f"{series_name(recording, series)} peaked at {format_size(series.peak_bytes)}{share} in {where}{when}."


def _verdicts(summary: Summary) -> Iterator[str]:
    recording = summary.recording
    growing = {each.name for each in summary.series if each.growth}
    for each in summary.series:
        if each.growth and not (each.name == RESERVED and ALLOCATED in growing):  # Reserved includes it.
            name = series_name(recording, each)
            yield f"warning: {name} {_growth(each.growth, each.limit_bytes)} {_ADVICE[each.name]}"
    if summary.judged and not growing:
        yield "No steady growth."
    elif not summary.judged and any(row.rest for row in recording.rows):
        yield f"Growth was not judged, which takes {FEWEST_STEPS} steps."
    elif not summary.judged:
        yield "Growth was not judged: no PyTorch training step finished in the job's main process."


def _rate(size: float) -> str:
    """With a decimal where `format_size` would round too much away."""
    if size < 10 * KIB:
        return f"{size / KIB:.1f} KiB"
    return f"{size / MIB:.1f} MiB" if MIB <= size < 10 * MIB else format_size(size)


def _growth(growth: Growth, limit: int) -> str:
    trend, left = growth.trend, growth.steps_left
    text = (
        f"grows steadily, by {_rate(trend.bytes_per_step)} a step from step {trend.first_step:,} to "
        f"{trend.last_step:,} (measured)."
    )
    if left is None:
        return text
    if not left:
        return f"{text} It has reached the limit of {format_size(limit)}."
    return (
        f"{text} At that rate it reaches the limit of {format_size(limit)} near step {trend.last_step + left:,}, "
        f"{_duration(left * growth.seconds_per_step)} later (extrapolated)."
    )


def _remarks(summary: Summary) -> Iterator[str]:
    recording = summary.recording
    if recording.exit_status == -signal.SIGKILL:
        full = any(each.name == HOST and each.peak_bytes >= each.limit_bytes * _NEARLY_FULL for each in summary.series)
        cause = "It probably ran out of RAM." if full else "The job was not seen near the limit of RAM."
        yield f"{cause} To see whether the kernel killed it: `journalctl -k | diagnose explain`"
    if not recording.ended:
        yield "The recording has no end: the job is still running, or the recorder was killed."
    if recording.damaged_lines:
        yield f"Left out {_count(recording.damaged_lines, 'damaged line')} of the recording."


def _moment(phase: str) -> str:
    return _MOMENTS.get(phase) or phase_name(phase)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _duration(seconds: float) -> str:
    for name, unit in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * unit:
            return f"{seconds / unit:,.0f} {name}"
    return f"{seconds:.{0 if seconds >= 10 else 1}f} s"


def _wrapped(text: str, indent: int = 2) -> str:
    return "\n".join(wrapped(text, terminal_width(), indent, hanging=2 - indent))
