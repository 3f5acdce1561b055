"""Rehearses a job once for all the cards that it cannot tell apart."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from diagnose.jobs.consequences import steers_alike
from diagnose.jobs.job import Job
from diagnose.jobs.program import Program
from diagnose.jobs.source import Generated
from diagnose.memory.device.target import Target
from diagnose.memory.host.record import Sampling
from diagnose.rehearsal.modes import ModeName
from diagnose.rehearsal.protocol import Reply
from diagnose.runner.client import Rehearser


def _identity(job: Job) -> Hashable:
    """All that a rehearsal gets of a job. Our own command line, which names the card, is no part of that."""
    is_ours = isinstance(job.command, Generated)
    texts = [(file, each.text) for file, each in job.sources.items() if not (is_ours and each is job.command)]
    return *texts, tuple(job.arguments), tuple(job.launcher), repr(job.start)


def _as_given(answer: Any) -> Any:
    """JSON has no tuples."""
    return tuple(answer) if isinstance(answer, list) else answer


class _Rehearsed:
    def __init__(self, job: Job, card: Target, others: Sequence[Target], reply: Reply) -> None:
        self._job, self._card, self._others, self._reply = job, card, others, reply

    @cached_property
    def _program(self) -> Program:
        return Program(self._job)

    def on(self, card: Target) -> Reply | None:
        """The reply that a rehearsal on this card would give, if that is known."""
        reply, likeness = self._reply, self._reply.likeness
        if card == self._card:
            return reply
        if likeness is None or card not in self._others or (place := self._others.index(card)) not in likeness.alike:
            return None
        for asked in likeness.questions:
            answers = map(_as_given, (asked.answer, asked.other_answers[place]))
            if not steers_alike(self._program, asked.name, asked.site, *answers):
                return None
        if reply.trace is None:
            return reply
        sizes = list(reply.trace.allocations.size)
        for number, on_each in likeness.sizes.items():
            sizes[number] = on_each[place]
        allocations = replace(reply.trace.allocations, size=sizes)
        return replace(reply, trace=replace(reply.trace, target=card, allocations=allocations))


class SharedRehearsals:
    """Takes a Rehearser's place in the checks of one job, and of its patched copies, on several cards."""

    def __init__(self, rehearser: Rehearser, cards: Sequence[Target]) -> None:
        self._rehearser, self._cards = rehearser, cards
        self._made: dict[Hashable, list[_Rehearsed]] = {}
        self.traces = 0

    def rehearse_together(
        self,
        job: Job,
        modes: Sequence[ModeName | Sampling],
        timeout: float,
        substitutes: Mapping[str, str],
        target: Target | None,
    ) -> list[Reply]:
        assert target
        made = [self._made.setdefault((_identity(job), repr(mode)), []) for mode in modes]
        known = [next(filter(None, (each.on(target) for each in earlier)), None) for earlier in made]
        missing = [mode for mode, reply in zip(modes, known, strict=True) if reply is None]
        others = [replace(card, count=target.count) for card in self._cards if card.kind == target.kind]
        fresh = (
            self._rehearser.rehearse_together(job, missing, timeout, substitutes, target, None, others)
            if missing
            else []
        )
        self.traces += ModeName.TRACE in missing
        replies = [reply or fresh.pop(0) for reply in known]
        for earlier, was_known, reply in zip(made, known, replies, strict=True):
            if not was_known:
                earlier.append(_Rehearsed(job, target, others, reply))
        return replies
