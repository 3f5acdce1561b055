"""Notes all that a rehearsal asks of its card, so that it can stand for the other cards that would answer the same.

Any read of the target counts, wherever it is made. Code that says what it wants to know, through `decided`, keeps
more cards alike than code that reads a field.
"""

import mmap
import operator
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields
from typing import Any, TypeVar

from diagnose.memory.device.target import Target
from diagnose.records import plain
from diagnose.records.likeness import Likeness, Question
from diagnose.rehearsal.core.bus import Events
from diagnose.rehearsal.core.code import JobCode
from diagnose.rehearsal.events import JobEnds

T = TypeVar("T")

_FACTS = frozenset(each.name for each in fields(Target))


class Watch:
    def __init__(self, card: Target, others: Sequence[Target]) -> None:
        self.card, self.others = card, others
        self.likeness = Likeness(list(range(len(others))))
        self.target: Target = object.__new__(_Watched)
        object.__getattribute__(self.target, "__dict__").update(vars(card), _watch=self)
        self.differing = {name for name in _FACTS for each in others if getattr(each, name) != getattr(card, name)}
        self._pid = os.getpid()
        self._asked_in_fork = mmap.mmap(-1, 1)  # Forks share it, while their notes are lost.

    def listen(self, events: Events) -> None:
        def count_forks(_: JobEnds) -> None:
            if self._asked_in_fork[0]:
                self.likeness.alike = []

        events.on(JobEnds, count_forks)

    def decide(self, question: Callable[[Target], T]) -> T:
        answer = question(self.card)
        self._note_fork()
        self.likeness.alike = [each for each in self.likeness.alike if question(self.others[each]) == answer]
        return answer

    def tell_job(self, name: str, code: JobCode, question: Callable[[Target], T]) -> T:
        asked = Question(name, code.site(), question(self.card), list(map(question, self.others)))
        self._note_fork()
        if asked not in self.likeness.questions:
            self.likeness.questions.append(asked)
        return question(self.card)

    def _note_fork(self) -> None:
        if os.getpid() != self._pid:
            self._asked_in_fork[0] = 1


class _Watched(Target):
    def __getattribute__(self, name: str) -> Any:
        watch: Watch = object.__getattribute__(self, "_watch")
        if name == "__class__":  # So that `replace` makes a plain one.
            return Target
        if name in ("__dict__", "__reduce_ex__"):  # A copy would answer unseen.
            return getattr(watch.decide(lambda card: card), name)
        if name not in watch.differing or sys._getframe(1).f_globals is vars(plain):  # Saving the reply asks nothing.
            return object.__getattribute__(self, name)
        return _Capability(watch) if name == "capability" else watch.decide(operator.attrgetter(name))


def _compared(relation: Callable[[Any, Any], bool]) -> Callable[["_Capability", Any], bool]:
    return lambda self, other: self.ask(lambda capability: relation(capability, other))


class _Capability:
    """Most readers only ask whether the card is of some generation or a later one."""

    def __init__(self, watch: Watch) -> None:
        self._watch = watch

    def ask(self, question: Callable[[tuple[int, int]], T]) -> T:
        return self._watch.decide(lambda card: question(card.capability))

    __lt__, __le__, __gt__, __ge__ = map(_compared, (operator.lt, operator.le, operator.gt, operator.ge))

    def __eq__(self, other: object) -> bool:
        return self.ask(lambda capability: capability == other)

    def __getitem__(self, index: Any) -> Any:
        return self.ask(operator.itemgetter(index))

    def __iter__(self) -> Iterator[int]:
        return iter(self.ask(tuple))

    def __hash__(self) -> int:
        return hash(self.ask(tuple))

    def __repr__(self) -> str:
        return self.ask(repr)


def _watch_of(target: Target) -> Watch | None:
    return getattr(target, "_watch", None)


def decided(target: Target, question: Callable[[Target], T]) -> T:
    """The card's answer. The question is put to the other cards too, so it must change nothing."""
    watch = _watch_of(target)
    return watch.decide(question) if watch else question(target)


def told(target: Target, name: str, code: JobCode, question: Callable[[Target], T]) -> T:
    """Likewise, for a function or attribute of this name that the job's own code may be asking."""
    watch = _watch_of(target)
    return watch.tell_job(name, code, question) if watch and code.called_by_user() else decided(target, question)


def sized(target: Target, allocate: Callable[[int], int], size: Callable[[Target], int]) -> None:
    """Makes an allocation whose size depends on the card, and on which nothing else depends."""
    watch = _watch_of(target)
    number = allocate(size(watch.card if watch else target))
    if watch:
        watch.likeness.sizes[number] = list(map(size, watch.others))
