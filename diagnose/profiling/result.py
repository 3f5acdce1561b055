"""A recording as a Result, for the HTML report."""

from diagnose.profiling import text
from diagnose.profiling.recording import Recording
from diagnose.profiling.summary import Series, Summary, phases_by_row
from diagnose.records.pictures import Profile, ProfileSeries, Reading, Stage
from diagnose.records.result import Result

_STRETCHES = 300
_STAGES = {
    "setup": {"setup"},
    "training": {"data", "forward", "backward", "optimizer"},
    "evaluation": {"evaluation"},
    "saving": {"saving"},
}


def _readings(recording: Recording, series: Series) -> list[Reading]:
    """The highest of each equal stretch of time, so no peak is lost."""
    end = max((row.seconds for row in recording.rows), default=0) or 1
    highest: dict[int, Reading] = {}
    for row in recording.rows:
        stretch = int(max(row.seconds / end, 0) * _STRETCHES)
        for phase, size in row.peak.get(series.name, {}).items():
            if stretch not in highest or size > highest[stretch].bytes:
                highest[stretch] = Reading(round(row.seconds, 3), row.steps, text.phase_name(phase), size)
    return [highest[stretch] for stretch in sorted(highest)]


def _stages(recording: Recording) -> list[Stage]:
    """Gaps that are too short to see are closed, so their number is bounded."""
    shortest_gap = max((row.seconds for row in recording.rows), default=0) / _STRETCHES
    stages: dict[str, list[Stage]] = {name: [] for name in _STAGES}
    start = 0.0
    for row, phases in zip(recording.rows, phases_by_row(recording), strict=True):
        end = max(round(row.seconds, 3), start)
        for name in (name for name, own in _STAGES.items() if own & phases):
            if stages[name] and start - stages[name][-1].end_seconds <= shortest_gap:
                stages[name][-1].end_seconds = end
            else:
                stages[name].append(Stage(name, start, end))
        start = end
    return [stage for times in stages.values() for stage in times]


def as_result(summary: Summary) -> Result:
    recording = summary.recording
    series = [
        ProfileSeries(
            text.series_name(recording, each),
            each.limit_bytes or None,
            each.peak_bytes,
            {text.phase_name(phase): each.by_phase[phase] for phase in text.in_order(each.by_phase)},
            _readings(recording, each),
        )
        for each in summary.series
    ]
    outcome, remarks = text.sentences(summary)
    grows = summary.grows if summary.judged else None
    profile = Profile(outcome, recording.exit_status == 0, grows, remarks, series, _stages(recording))
    return Result(recording.job, profile=profile)
