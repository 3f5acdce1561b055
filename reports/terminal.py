"""The report that people read."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rich.console import Console
from rich.text import Text

from diagnose.privacy import without_secrets
from diagnose.records.errors import ExitCode
from diagnose.records.result import Finding, Fix, IpuMemory, ProbeResult, Result
from diagnose.secrets import redact

from . import host_memory, ipu_memory, timing
from .device_memory import BAR_WIDTH, breakdown_rows, remarks, suggested
from .diff_rows import diff_rows
from .needs import Need, needs_by_probe, unexplained
from .versions import When, foremost, memory_at
from .words import (
    behind_fix,
    count,
    figure,
    fix_commands,
    fix_order,
    fix_owners,
    fixed_findings,
    grade,
    label,
    location,
    sentence,
    visible,
)

if TYPE_CHECKING:
    from rich.status import Status

_SEVERITY_STYLES = {"error": "bold red", "warning": "bold yellow", "note": "bold cyan"}
_STATUS_STYLES = {"passed": "green", "failed": "red", "inconclusive": "yellow"}
_DIFF_STYLES = {"+": "green", "-": "red"}
_MAX_WIDTH = 110


def _text(*parts: str | tuple[str, str]) -> Text:
    """Users' text stays text: no markup is read, and no control character reaches the terminal."""
    styled = [(part, "") if isinstance(part, str) else part for part in parts]
    return Text.assemble(*((visible(text), style) for text, style in styled))


def _label(name: str) -> tuple[str, str]:
    return f"{label(name)}: ", "dim"


class TerminalReporter:
    def __init__(self, console: Console | None = None, errors: Console | None = None) -> None:
        self._console = console or Console(highlight=False)
        self._errors = errors or Console(stderr=True, highlight=False)
        self._status: Status | None = None

    def progress(self, message: str) -> None:
        if not self._errors.is_terminal:
            return
        if self._status is None:
            self._status = self._errors.status("")
            self._status.start()
        self._status.update(_text(redact(message)))

    def finish(self) -> None:
        """Each result was shown as it came."""

    def close(self) -> None:
        if self._status:
            self._status.stop()
            self._status = None

    def preview(self, findings: Sequence[Finding]) -> None:
        if findings:
            self._line(("Found so far:", "bold"))
            for finding in findings:
                self._wrapped(redact(f"{location(finding)}  "), redact(finding.message), indent=2, hanging=2)
            self._line()

    def report(self, result: Result) -> None:
        self.close()
        result = without_secrets(result)
        if result.error:
            self._errors.print(_text("diagnose: ", result.error), soft_wrap=True)
            return
        self._findings(result.findings, result)
        self._figures(result)
        self._time(result)
        self._line((result.input, "bold"))
        width = max((len(probe.name) for probe in result.probes), default=0)
        said: set[str | None] = set()
        for probe in result.probes:
            self._probe(probe, width, repeated=probe.status == "inconclusive" and probe.reason in said)
            said.add(probe.reason)
        if result.rehearsal:
            self._wrapped((f"Rehearsed {'; '.join(result.rehearsal)}.", "dim"), indent=2)
        self._wrapped(*_summary(result), indent=0)

    def report_probe(self, result: Result, probe: str) -> None:
        """One probe's findings, with the figures behind them."""
        if findings := [finding for finding in result.findings if finding.probe == probe]:
            self._findings(findings, result)
            self._figures(result, probe)

    def _findings(self, findings: list[Finding], result: Result) -> None:
        for finding, owner in zip(findings, fix_owners(findings), strict=True):
            self._finding(finding, owner.code, fix_order(finding.fix, result.findings) if finding.fix else "")

    def _figures(self, result: Result, probe: str | None = None) -> None:
        """The file as it is in full, and its other versions in a line each."""
        needs = {name: shown for name, shown in needs_by_probe(result).items() if probe in (None, name)}
        for name in filter(needs.__contains__, ("host_memory", "device_memory", "placement")):
            when, need = foremost(result, needs[name])
            memory = memory_at(result, when)
            others = [(heading, each) for heading, each in needs[name] if heading is not when]
            if name == "device_memory" and (device := memory.device):
                self._memory(when, need, breakdown_rows(device), (*remarks(device), *suggested(memory.ranks)))
            elif name == "placement" and memory.ipu:
                self._ipus(memory.ipu, when)
            elif memory.host and (host_memory.is_worth_showing(memory.host) or others):
                self._memory(when, need, host_memory.rows(memory.host), host_memory.remarks(memory.host))
            else:
                continue
            for heading, each in others:
                self._wrapped((f"{heading}: ", "bold"), f"{each.margin}. It needs {each.figures}.", indent=2)
            self._line()

    def _time(self, result: Result) -> None:
        if result.time:
            self._wrapped((timing.headline(result.time), "bold"), indent=0)
            for name, text in timing.remarks(result.time):
                self._wrapped((f"{name:<14}", "dim"), text, indent=2, hanging=14)
        elif result.no_time:
            self._wrapped((timing.absence(result.no_time), "dim"), indent=0)
        if result.time or result.no_time:
            self._line()

    def _line(self, *parts: str | tuple[str, str]) -> None:
        self._console.print(_text(*parts), soft_wrap=True)

    def _wrapped(self, *parts: str | tuple[str, str], indent: int, hanging: int = 0) -> None:
        """The first `hanging` characters stand to the left of the wrapped rest."""
        width = min(self._console.width, _MAX_WIDTH) if self._console.is_terminal else _MAX_WIDTH
        text = _text(*parts)
        for number, line in enumerate(text[hanging:].wrap(self._console, max(width - indent - hanging, 20))):
            line = Text(" " * indent) + (Text(" " * hanging) if number else text[:hanging]) + line
            line.rstrip()
            self._console.print(line, soft_wrap=True)

    def _finding(self, finding: Finding, fix_shown_with: str, order: str) -> None:
        style = _SEVERITY_STYLES[finding.severity]
        fixed = (" (now fixed)" * bool(finding.fix and finding.fix.applied), "green")
        self._line((finding.severity, style), (f"[{finding.code}] ", "bold"), location(finding), fixed)
        self._wrapped(finding.message, indent=2)
        if finding.behind_fix:
            self._wrapped((behind_fix(finding), "dim"), indent=2)
        self._line()
        for line in finding.excerpt:
            here = line.line == finding.line
            gutter = (f"  {'>' if here else ' '} {line.line:>4} | ", style if here else "dim")
            self._line(gutter, (line.text, "" if here else "dim"))
        if finding.excerpt:
            self._line()
        for name, value in finding.evidence.items():
            self._wrapped(_label(name), figure(name, value), indent=2, hanging=2)
        if finding.fix and fix_shown_with != finding.code:
            self._wrapped(("Fix: ", "bold"), f"that of {fix_shown_with} cures this too.", indent=2)
        elif finding.fix and finding.fix.status != "failed":
            self._fix(finding.fix, finding.file)
            if order:
                self._wrapped((order, "dim"), indent=2)
        elif finding.advice:
            self._wrapped(("Advice: ", "bold"), finding.advice, indent=2)
        self._line()

    def _fix(self, fix: Fix, file: str) -> None:
        state = "applied" if fix.applied else fix.status
        colour = "green" if fix.status == "verified" else "yellow"
        self._wrapped(("Fix", "bold"), " (", (state, colour), f", {grade(fix)}): ", fix.summary, indent=2)
        self._diff(fix.diff, file)
        for name, after in fix.after.items():
            if after != fix.before.get(name):
                was = f"{figure(name, fix.before[name])} -> " if name in fix.before else ""
                change = was + figure(name, after)
                self._wrapped(_label(name), change, indent=2, hanging=2)
        if fix.reason:
            self._wrapped((f"{sentence(fix.reason.rstrip('.'))}.", "yellow"), indent=2)

    def _diff(self, diff: str, file: str) -> None:
        """Only the changed lines, and the names of files unless it is only the finding's own."""
        rows = list(diff_rows(diff))
        names_files = [row.text for row in rows if row.style == "file"] != [file]
        previous = ""
        for row in rows:
            if row.style == "file" and names_files:
                self._line((f"    {row.text}", "dim"))
            elif row.sign in _DIFF_STYLES:
                number = "" if row.sign == "+" and previous in _DIFF_STYLES else row.position
                self._line((f"    {number:>4} ", "dim"), (f"{row.sign} {row.text}", _DIFF_STYLES[row.sign]))
            previous = row.sign

    def _memory(
        self, when: When, need: Need, rows: Iterable[tuple[str, str, str, str]], notes: Iterable[tuple[str, str]]
    ) -> None:
        title = sentence(when.titled(f"{need.place}, {need.margin}."))
        self._wrapped((title, "bold"), f" It needs {need.figures}.", indent=0)
        for name, size, bar, remark in rows:
            self._wrapped(
                f"{name:<14}{size:>9}  ",
                (f"{bar:<{BAR_WIDTH}}", "cyan"),
                (f"  {remark}", "dim"),
                indent=2,
                hanging=BAR_WIDTH + 27,
            )
        for name, text in notes:
            self._wrapped((f"{name:<14}", "dim"), text, indent=2, hanging=14)

    def _ipus(self, memory: IpuMemory, when: When) -> None:
        self._wrapped((when.titled(ipu_memory.headline(memory)), "bold"), indent=0)
        for heading, program in ipu_memory.programs(memory):
            self._wrapped(heading, indent=2)
            for name, bar, verdict, remark in ipu_memory.bars(program, memory):
                style = {"overflows": "red", "marginal": "yellow"}.get(verdict, "cyan")
                self._line(f"    {name}", (f"{bar} {verdict:<9}", style), (f" {remark}", "dim"))
        for name, text in ipu_memory.remarks(memory, band_key=" (. and =)"):
            self._wrapped((f"{name:<12}", "dim"), text, indent=2, hanging=12)

    def _probe(self, probe: ProbeResult, width: int, repeated: bool) -> None:
        status = (f"{probe.status.replace('_', ' '):<15}", _STATUS_STYLES.get(probe.status, "dim"))
        text = "; ".join(filter(None, ["for the same reason" if repeated else probe.reason, *probe.details]))
        self._wrapped(f"{probe.name:<{width}}  ", status, text, indent=2, hanging=width + 17)


def _summary(result: Result) -> list[str | tuple[str, str]]:
    remaining = [finding for finding in result.findings if finding.remains]
    applied = fixed_findings(result)
    parts: list[str | tuple[str, str]] = [(f"Fixed {count(applied, 'finding')}. ", "bold green")] if applied else []
    if result.exit_code is ExitCode.INCONCLUSIVE:
        return [*parts, ("Not fully checked, so this is not a pass.", "bold yellow")]
    if not remaining and (doubt := unexplained(result)):
        return [*parts, (f"{doubt}.", "bold yellow")]
    if not remaining:
        checked = ", ".join(probe.name for probe in result.probes if probe.status == "passed") or "nothing"
        return [*parts, (f"No problems {'remain' if applied else 'found'} in what was checked: {checked}.", "green")]
    counts = Counter(finding.severity for finding in remaining)
    parts.append((", ".join(count(number, name) for name, number in sorted(counts.items())) + ".", "bold"))
    return [*parts, *(f" {options} applies {fixes}." for options, fixes in fix_commands(result))]
