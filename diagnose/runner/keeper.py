"""The server's side of one rehearsal's guard: it judges native calls, connects to the Hub and keeps its answers."""

import os
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from diagnose.rehearsal.guard import line
from diagnose.runner.hub_cache import HubCache
from diagnose.runner.referee import Referee
from diagnose.system import confinement

_CLOSING_SECONDS = 5


class Keeper:
    def __init__(self, connection: socket.socket, referee: Referee, cache: HubCache) -> None:
        self.referee = referee
        self._line, self._cache = connection, cache
        self._confinement = confinement()
        self._closed, self._closing = socket.socketpair()
        self._threads: list[threading.Thread] = []

    def start(self) -> None:
        """Apart from construction, so that all rehearsals are forked before any thread runs."""
        self._threads.append(_in_thread(self._listen))

    def close(self) -> None:
        """Call once the rehearsal's processes have ended. A slow look-up is left to end by itself."""
        for each in (self._line, self._closing):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)  # Closing would not do: later forks hold copies.
        for thread in self._threads:
            thread.join(_CLOSING_SECONDS)
        for each in (self._line, self._closed, self._closing):
            each.close()
        self.referee.remove_shared_memory()

    def _listen(self) -> None:
        with suppress(OSError):
            while (message := socket.recv_fds(self._line, 1, 2))[0]:
                thread = _in_thread(self._serve, message[0], *message[1])
                if message[0] == line.JUDGE:
                    self._threads.append(thread)

    def _serve(self, request: bytes, descriptor: int, *others: int) -> None:
        with suppress(OSError, ValueError), socket.socket(fileno=descriptor) as channel:
            if request == line.JUDGE:
                self._confinement.serve(channel, self.referee.judge, self._closed.fileno())
                return
            try:
                answer = self._result(request, line.hear(channel), *others)
            except Exception as error:  # The job gets it, as if it had made the call.
                answer = error
            finally:
                for each in others:
                    os.close(each)
            line.say(channel, answer)

    def _result(self, request: bytes, question: Any, *descriptors: int) -> Any:
        if request == line.LOOK_UP:
            function, args, kwargs = question
            return getattr(socket, function)(*args, **kwargs)
        if request == line.CONNECT:
            address, timeout = question
            with socket.socket(fileno=os.dup(descriptors[0])) as connection:
                connection.settimeout(timeout)
                return connection.connect(address)
        if request == line.RECALL:
            return self._cache.recall(question, descriptors[0])
        if request == line.KEEP:
            key, lasts = question
            return self._cache.keep(key, descriptors[0], lasts)
        if request == line.FORGET:
            return self._cache.forget(question)
        return self.referee.refusals.clear()


def _in_thread(work: Callable[..., None], *args: Any) -> threading.Thread:
    thread = threading.Thread(target=work, args=args, daemon=True)
    thread.start()
    return thread
