"""The line from a confined rehearsal to its keeper in the server. The job's forked workers share it.

Each request is one byte with descriptors. The first of those is a new socket, over which the rest is said.
"""

import pickle
import socket
from typing import Any

JUDGE, LOOK_UP, CONNECT, BEGIN = b"j", b"l", b"c", b"b"


def say(channel: socket.socket, message: Any) -> None:
    channel.sendall(pickle.dumps(message))
    channel.shutdown(socket.SHUT_WR)


def hear(channel: socket.socket) -> Any:
    if not (text := b"".join(iter(lambda: channel.recv(4096), b""))):
        raise ConnectionAbortedError("the other end of the guard's line is gone")
    return pickle.loads(text)


class Line:
    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)

    def _open(self, request: bytes, *descriptors: int) -> socket.socket:
        ours, theirs = socket.socketpair()
        ours.settimeout(None)  # The job may have set a default.
        with theirs:
            theirs.settimeout(None)
            socket.send_fds(self._socket, [request], [theirs.fileno(), *descriptors])
        return ours

    def _ask(self, request: bytes, question: Any, *descriptors: int) -> Any:
        with self._open(request, *descriptors) as channel:
            say(channel, question)
            answer = hear(channel)
        if isinstance(answer, Exception):
            raise answer
        return answer

    def reach_judge(self) -> socket.socket:
        return self._open(JUDGE)

    def begin(self) -> None:
        """What the judge refused so far was the self-test."""
        self._ask(BEGIN, None)

    def look_up(self, function: str, *args: Any, **kwargs: Any) -> Any:
        """The keeper calls that function of `socket`."""
        return self._ask(LOOK_UP, (function, args, kwargs))

    def connect(self, connection: socket.socket, address: Any) -> None:
        """The keeper connects this very socket, which the job can then use."""
        self._ask(CONNECT, (address, connection.gettimeout()), connection.fileno())
