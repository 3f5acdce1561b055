"""A patched or saved copy of a job mostly needs the rehearsals that the job needed. So they all start side by side."""

from collections.abc import Mapping, Sequence

from diagnose.jobs.job import Job
from diagnose.memory.device.target import Target
from diagnose.memory.host.record import Sampling
from diagnose.rehearsal.modes import ModeName
from diagnose.rehearsal.protocol import Reply
from diagnose.runner.client import Rehearser, Wanted

_OUTGROWN = ("timeout", "memory")


class Lookahead:
    def __init__(self, rehearser: Rehearser) -> None:
        self._rehearser = rehearser
        self._job: Job | None = None
        self._followed: list[Wanted] = []  # What the latest job needed after its first round.
        self._ready: list[tuple[Wanted, Reply]] = []

    def rehearse_together(
        self,
        job: Job,
        modes: Sequence[ModeName | Sampling],
        timeout: float,
        substitutes: Mapping[str, str],
        target: Target | None,
    ) -> list[Reply]:
        def run(wanted: Sequence[Wanted]) -> list[Reply]:
            return self._rehearser.rehearse_together(job, wanted, timeout, substitutes, target)

        if job is self._job:
            later: list[Wanted] = [target if each is ModeName.TRACE and target else each for each in modes]
            self._followed += later
            ready = [reply for each, reply in self._ready if [each] == later]
            self._ready = [pair for pair in self._ready if [pair[0]] != later]
            return ready or run(modes)
        if len(modes) == 1 or isinstance(modes[0], Sampling):
            return run(modes)
        ahead = self._worth_starting() if self._job and self._job.entry.path == job.entry.path else []
        self._job, self._followed, self._ready = job, [], []
        replies = run([*modes, *ahead])
        if ahead and any(each.evidence.stop and each.evidence.stop.kind in _OUTGROWN for each in replies):
            return run(modes)  # They may have taken each other's time or memory.
        self._ready = list(zip(ahead, replies[len(modes) :], strict=True))
        return replies[: len(modes)]

    def _worth_starting(self) -> list[Wanted]:
        """A job that took several samples may not fit. Its fix then needs other samples, and each needs its time."""
        traces: list[Wanted] = [each for each in self._followed if isinstance(each, Target)]
        samples = [each for each in self._followed if isinstance(each, Sampling)]
        return [*traces[:1], *samples] if len(samples) == 1 else traces[:1]
