"""The line from a confined rehearsal to its keeper in the server. The job's forked workers share it.

Each request is one byte with descriptors. The first of those is a new socket, over which the rest is said.
"""

import pickle
import socket
from typing import Any

JUDGE, LOOK_UP, CONNECT, BEGIN = b"j", b"l", b"c", b"b"
RECALL, KEEP, FORGET = b"r", b"k", b"f"


def say(channel: socket.socket, message: Any) -> None:
    channel.sendall(pickle.dumps(message))
    channel.shutdown(socket.SHUT_WR)


def hear(channel: socket.socket) -> Any:
    if not (text := b"".join(iter(lambda: channel.recv(4096), b""))):
        raise ConnectionAbortedError("the other end of the guard's line is gone")
    return pickle.loads(text)


def _pair() -> tuple[socket.socket, socket.socket]:
    pair = socket.socketpair()
    for end in pair:
        end.settimeout(None)  # The job may have set a default.
    return pair


class Line:
    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)

    def _ask(self, request: bytes, question: Any, *descriptors: int) -> Any:
        ours, theirs = _pair()
        with ours, theirs:  # macOS may destroy a socket that is closed while it is on its way.
            socket.send_fds(self._socket, [request], [theirs.fileno(), *descriptors])
            say(ours, question)
            answer = hear(ours)
        if isinstance(answer, Exception):
            raise answer
        return answer

    def reach_judge(self) -> socket.socket:
        ours, theirs = _pair()
        with theirs:
            socket.send_fds(self._socket, [JUDGE], [theirs.fileno()])
        return ours

    def begin(self) -> None:
        """What the judge refused so far was the self-test."""
        self._ask(BEGIN, None)

    def look_up(self, function: str, *args: Any, **kwargs: Any) -> Any:
        """The keeper calls that function of `socket`."""
        return self._ask(LOOK_UP, (function, args, kwargs))

    def connect(self, connection: socket.socket, address: Any) -> None:
        """The keeper connects this very socket, which the job can then use."""
        self._ask(CONNECT, (address, connection.gettimeout()), connection.fileno())

    def recall(self, key: str, descriptor: int) -> float | None:
        """This and the next two are those of the server's `HubCache`."""
        age: float | None = self._ask(RECALL, key, descriptor)
        return age

    def keep(self, key: str, descriptor: int, lasts: bool) -> None:
        self._ask(KEEP, (key, lasts), descriptor)

    def forget(self, key: str) -> None:
        self._ask(FORGET, key)
