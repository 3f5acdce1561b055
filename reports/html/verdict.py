"""The top of a report: does it fit, by how much, and what is wrong."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from diagnose.records.errors import ExitCode
from diagnose.records.pictures import Profile, ProfileSeries
from diagnose.records.result import DeviceMemory, Result
from diagnose.records.sizes import format_size

from ..host_memory import is_worth_showing, whose_limit
from ..needs import Need, needs_by_probe, shortfalls, unexplained
from ..versions import DEVICE_PROBES, HOST_PROBES, When, foremost, memory_at
from ..words import count, fix_commands, fixed_findings, sentence
from .axes import percent
from .shapes import category_parts


class Other(NamedTuple):
    """A version of the job that is not the gauge's own."""

    when: When
    need: Need
    tone: str


@dataclass
class Gauge:
    need: Need
    tone: str
    when: When = When.NO_FIXES
    others: list[Other] = field(default_factory=list)
    remark: str = ""
    reading: str = ""  # What a real run held, in the place of what the job needs.
    is_cut_short: bool = False
    facts: list[tuple[str, str, str]] = field(default_factory=list)  # Each a name, a figure and a remark.

    @property
    def margin(self) -> str:
        """A run that was killed may have taken more than was last seen."""
        return (
            self.need.margin.replace("to spare", "left at the highest reading")
            if self.is_cut_short
            else self.need.margin
        )

    def share(self, size: int | None) -> float:
        return percent(size or 0, max(self.need.peak, self.need.room or 0, *(each.need.peak for each in self.others)))


@dataclass
class Verdict:
    tone: str  # Only what was checked and passed is "good".
    headline: str
    sentences: list[str]
    gauges: list[Gauge]
    gist: str = ""  # What tells it from the other jobs of an index.


def _gauge(result: Result, shown: list[tuple[When, Need]], status: str | None) -> Gauge:
    when, need = foremost(result, shown)
    gauge = Gauge(need, "plain", when)
    if status == "inconclusive":
        gauge.tone, gauge.remark = "warn", "Not fully checked."
    elif need.is_over:
        gauge.tone = "bad"
    elif need.is_tight:
        gauge.tone, gauge.remark = "warn", "That is within our error of the limit."
    elif status == "failed":
        gauge.tone, gauge.remark = "warn", "But see the findings."
    elif status == "passed" and need.room is not None:
        gauge.tone = "good"
    for heading, other in (each for each in shown if each[0] is not when):
        # What has been fixed is history, and must not shout below the headline.
        is_plain = heading in (When.BEFORE, When.UNBLOCKED) or status == "inconclusive"
        tone = "plain" if is_plain else "bad" if other.is_over else "warn" if other.is_tight else "good"
        gauge.others.append(Other(heading, other, tone))
    return gauge


def _device_facts(device: DeviceMemory) -> Iterator[tuple[str, str, str]]:
    for phase in device.phases:
        if phase.largest_batch is not None:
            now = f"; now {phase.batches.worst_shape[0]:,}" if phase.batches and phase.batches.worst_shape else ""
            rows = count(phase.largest_batch, "row") if phase.largest_batch else "Not even one row"
            yield f"Largest {phase.phase} batch that fits", rows, f"extrapolated{now}"
    for part in category_parts(device.breakdown)[:1]:
        yield "Largest part of the peak", f"{sentence(part.name)}, {part.size}", f"{part.share} of the tensors"


def _gauges(result: Result) -> Iterator[Gauge]:
    statuses = {probe.name: probe.status for probe in result.probes}
    is_failing = any(each.remains for each in result.findings)
    for probe, shown in needs_by_probe(result).items():
        gauge = _gauge(result, shown, statuses.get(probe))
        memory = memory_at(result, gauge.when)
        if probe == "device_memory" and memory.device:
            gauge.facts = list(_device_facts(memory.device))
        if probe == "host_memory" and (host := memory.host):
            if is_failing and statuses.get(probe) == "passed" and not is_worth_showing(host):
                continue
            gauge.remark += " Without the model." * (host.limit_source is None)
            if (memory.device or memory.ipu) and (whose := whose_limit(host)):
                gauge.tone, gauge.remark = "plain" if gauge.tone == "good" else gauge.tone, f"{gauge.remark} {whose}"
        yield gauge


def _gist(result: Result, gauges: list[Gauge]) -> str:
    states = {
        "remains": [each.code for each in result.findings if each.remains],
        "fixed": [each.code for each in result.findings if each.fix and each.fix.applied],
        "not fully checked": [each.name for each in result.probes if each.status == "inconclusive"],
    }
    parts = [f"{state}: {', '.join(dict.fromkeys(names))}" for state, names in states.items() if names]
    parts = parts or [each.details[0] for each in result.probes if each.name in ("labels", "eval") and each.details]
    parts += [f"needs {format_size(each.need.peak)} {each.need.place}" for each in gauges[:1]]
    return "; ".join(parts)


def _beyond(headline: str, remark: str) -> str:
    """What the remark adds to the headline."""
    if not remark.startswith(headline):
        return remark
    return sentence(remark.removeprefix(headline).lstrip(".,: ").replace("which takes", "judging growth takes"))


def _measured(series: ProfileSeries, profile: Profile) -> Gauge:
    need = Need(f"in {series.name} (measured)", series.peak_bytes, series.limit_bytes, "measured")
    gauge = Gauge(need, "bad" if need.is_over else "plain", is_cut_short=not profile.finished)
    gauge.reading = next((each for each in profile.remarks if each.startswith(f"{series.name} peaked at")), "")
    return gauge


def _of_profile(profile: Profile) -> Verdict:
    if profile.grows:
        tone, headline = "bad", "Memory grows steadily"
    elif not profile.finished:
        tone, headline = "warn", "The run did not finish"
    else:
        tone, headline = ("warn", "Growth was not judged") if profile.grows is None else ("good", "No steady growth")
    gauges = [_measured(each, profile) for each in profile.series]
    said = [each.reading for each in gauges]
    remarks = [_beyond(headline, each.removeprefix("warning: ")) for each in profile.remarks if each not in said]
    return Verdict(tone, headline, [f"{sentence(profile.outcome)}.", *filter(None, remarks)], gauges, profile.outcome)


def verdict_of(result: Result) -> Verdict:
    if result.error:
        return Verdict("warn", "The input cannot be read, so nothing was checked", [result.error], [])
    if result.profile:
        return _of_profile(result.profile)
    gauges = list(_gauges(result))
    severities = Counter(finding.severity for finding in result.findings if finding.remains)
    applied = fixed_findings(result)
    sentences = [f"Fixed {count(applied, 'finding')}."] if applied else []
    unchecked = [each for each in result.probes if each.status == "inconclusive"]
    if severities:
        found = " and ".join(count(number, name) for name, number in sorted(severities.items()))
        short = next(shortfalls(result), None)
        has_cause = any(each.remains and each.probe in (*DEVICE_PROBES, *HOST_PROBES) for each in result.findings)
        tone, headline = "bad" if severities["error"] else "warn", f"Found {found}"
        if short and has_cause and (short.is_over or not severities["error"]):
            headline = f"Does not fit: {short.margin} {short.place}" if short.is_over else f"May not fit {short.place}"
        sentences += [f"Found {found}."] * (headline != f"Found {found}")
        sentences += [f"`{options}` applies {fixes}." for options, fixes in fix_commands(result)]
        sentences += [f"Not fully checked: {', '.join(each.name for each in unchecked)}."] * bool(unchecked)
    elif result.exit_code is ExitCode.INCONCLUSIVE:
        tone, headline = "warn", "Not fully checked, so this is not a pass"
        sentences += [f"{sentence(each)}." for each in dict.fromkeys(p.reason for p in unchecked) if each]
    elif doubt := unexplained(result):
        tone, headline = "warn", doubt
    elif passed := [probe.name for probe in result.probes if probe.status == "passed"]:
        tone, headline = "good", f"No problems {'remain' if applied else 'found'} in what was checked"
        sentences.append(f"Checked: {', '.join(passed)}.")
    else:
        tone, headline = "plain", "Nothing was checked"
    if not (result.memory.device or result.memory.ipu):
        sentences.append("No device was sized.")
    return Verdict(tone, headline, sentences, gauges, _gist(result, gauges))
