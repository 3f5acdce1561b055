"""Carries events from adapters to recorders."""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Generator
from types import GeneratorType
from typing import Any, Generic, TypeVar

from diagnose.records.evidence import Gap
from diagnose.rehearsal.core.hooks import note_unseen
from diagnose.rehearsal.events import Event

E = TypeVar("E", bound=Event)


class _Open(threading.local):
    def __init__(self) -> None:
        self.events: dict[type, list[Any]] = defaultdict(list)


class Events:
    def __init__(self, gaps: list[Gap]) -> None:
        self._gaps = gaps
        self._listeners: dict[type, list[Callable[[Any], object]]] = defaultdict(list)
        self._counts: Counter[type] = Counter()
        self._open = _Open()

    def on(self, kind: type[E], listener: Callable[[E], object]) -> None:
        """A listener that yields goes on when the event ends. Its errors are gaps, and never reach the job."""
        self._listeners[kind].append(listener)

    def during(self, event: E) -> "_Lasting[E]":
        return _Lasting(self, event)

    def announce(self, event: E) -> E:
        with self.during(event):
            return event

    def ask(self, question: E) -> E:
        """These listeners act for the job, which gets their errors."""
        for listener in self._listeners[type(question)]:
            listener(question)
        return question

    def is_heard(self, kind: type[Event]) -> bool:
        return bool(self._listeners[kind])

    def count(self, kind: type[Event]) -> int:
        """How many have begun."""
        return self._counts[kind]

    def current(self, kind: type[E]) -> E | None:
        """The innermost that is going on in this thread."""
        lasting = self._open.events[kind]
        return lasting[-1] if lasting else None


class _Lasting(Generic[E]):
    """A class, since each layer's call comes here and `contextmanager` takes three times as long."""

    def __init__(self, events: Events, event: E) -> None:
        self._events, self._event = events, event
        self._waiting: list[Generator[Any, None, None]] = []

    def __enter__(self) -> E:
        events, event, kind = self._events, self._event, type(self._event)
        events._counts[kind] += 1
        events._open.events[kind].append(event)
        for listener in events._listeners[kind]:
            try:
                if isinstance(rest := listener(event), GeneratorType):
                    next(rest, None)
                    self._waiting.append(rest)
            except Exception as error:
                note_unseen(events._gaps, kind.__name__, error)
        return event

    def __exit__(self, raised: type | None, *_: object) -> None:
        events, kind = self._events, type(self._event)
        self._event.failed = raised is not None
        while self._waiting:
            try:
                next(self._waiting.pop(), None)
            except Exception as error:
                note_unseen(events._gaps, kind.__name__, error)
        events._open.events[kind].pop()
