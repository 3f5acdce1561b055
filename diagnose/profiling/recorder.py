"""Merges a job's marks with samples of its host memory, and writes them as rows."""

from diagnose.profiling.marks import PHASE_NAMES, Accelerator, Mark, Phase
from diagnose.profiling.recording import ALLOCATED, HOST, RESERVED, Recording, Writer

SAMPLE_SECONDS = 0.1

# A row spans at most this share of the steps or time so far, so the file grows with their logarithm.
_ROW_SHARE = 1 / 500
_ROW_SECONDS = (1.0, 30.0)
# A new record is written at once, since a kill may be near.
_RECORD_RATIO = 1.02


class Recorder:
    def __init__(self, writer: Writer, started_ns: int, first_step: int = 0) -> None:
        self._writer = writer
        self._started_ns = started_ns
        self._first_step = self._steps = self._written_steps = first_step
        self._seconds = self._written_seconds = 0.0
        self._phase: int = Phase.SETUP
        self._device = (int(Accelerator.NONE), 0)
        self._own = self._workers = 0
        self._stretch: dict[str, int] = {}  # Peaks since the last mark, whose phase the next one settles.
        self._peak: dict[str, dict[str, int]] = {}
        self._rest: dict[str, int] = {}
        self._records: dict[str, int] = {}

    def mark(self, mark: Mark) -> None:
        self._advance(mark.clock_ns)
        now = {HOST: (mark.host or self._own) + self._workers}
        self._note(HOST, now[HOST])
        if mark.accelerator:
            self._describe_device(mark)
            now[ALLOCATED], now[RESERVED] = mark.allocated, mark.reserved
            self._note(ALLOCATED, mark.allocated_peak)
            self._note(RESERVED, mark.reserved_peak)
        self._settle(mark.ended)
        self._phase = mark.begins
        if mark.steps > self._steps:
            self._steps = mark.steps
            self._rest = {series: min(size, self._rest.get(series, size)) for series, size in now.items()}
            if self._steps - self._written_steps >= int((self._steps - self._first_step) * _ROW_SHARE):
                self._write_row()
        self._stretch = now

    def sample(self, clock_ns: int, own: int, workers: int) -> None:
        self._advance(clock_ns)
        self._own, self._workers = own, workers
        self._note(HOST, own + workers)
        shortest, longest = _ROW_SECONDS
        due = self._written_seconds + min(max(self._seconds * _ROW_SHARE, shortest), longest)
        if self._seconds >= due or self._has_new_record():
            self._settle(self._phase)
            self._write_row()

    def finish(self, clock_ns: int, exit_status: int | None) -> Recording:
        self._advance(clock_ns)
        self._settle(self._phase)
        self._write_row()
        self._writer.write(exit_status=exit_status)
        return self._writer.close()

    def _advance(self, clock_ns: int) -> None:
        self._seconds = max(self._seconds, (clock_ns - self._started_ns) / 1e9)

    def _describe_device(self, mark: Mark) -> None:
        if (mark.accelerator, mark.device_limit) != self._device:
            self._device = (mark.accelerator, mark.device_limit)
            self._writer.write(device=Accelerator(mark.accelerator).name.lower(), limit_bytes=mark.device_limit)

    def _note(self, series: str, size: int) -> None:
        if size > self._stretch.get(series, 0):
            self._stretch[series] = size

    def _settle(self, phase: int) -> None:
        name = PHASE_NAMES[phase]
        for series, size in self._stretch.items():
            phases = self._peak.setdefault(series, {})
            phases[name] = max(size, phases.get(name, 0))
        self._stretch = {}

    def _has_new_record(self) -> bool:
        unwritten = [*self._stretch.items(), *((series, max(each.values())) for series, each in self._peak.items())]
        return any(size > self._records.get(series, 0) * _RECORD_RATIO for series, size in unwritten)

    def _write_row(self) -> None:
        for series, phases in self._peak.items():
            self._records[series] = max(self._records.get(series, 0), *phases.values())
        rest = {"rest": self._rest} if self._rest else {}
        self._writer.write(
            seconds=round(self._seconds, 3), steps=self._steps, phase=PHASE_NAMES[self._phase], peak=self._peak, **rest
        )
        self._peak, self._rest = {}, {}
        self._written_steps, self._written_seconds = self._steps, self._seconds
