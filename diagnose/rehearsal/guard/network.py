"""Lets through only reads of small Hub files. Anything else is dropped or refused before it is sent."""

import functools
import io
import os
import socket
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from diagnose.records.evidence import Evidence
from diagnose.rehearsal.core import Hooks, Refused, Shadow
from diagnose.rehearsal.guard.hub_answers import MAX_DOWNLOAD, Answers
from diagnose.rehearsal.guard.line import Line

WEIGHT_SUFFIXES = (".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".gguf", ".h5", ".msgpack", ".onnx", ".ot")
_HUB_SECONDS = {"connect": 4, "read": 10, "write": 10, "pool": 10}  # An unreachable Hub must not use up the time.
_OUTBOUND = {"socket.connect", "socket.sendto", "socket.sendmsg", "socket.getaddrinfo", "socket.gethostbyname"}

_thread = threading.local()


def _is_reading_hub() -> bool:
    return getattr(_thread, "reading_hub", False)


def _is_hub_read(client: Any, request: Any) -> bool:
    hub = sys.modules.get("huggingface_hub")
    path = urlsplit(str(request.url)).path
    reads = request.method in ("GET", "HEAD") or "/paths-info/" in path
    return bool(hub and reads and client is hub.get_session() and "/api/telemetry" not in path)


def install(hooks: Hooks, shadow: Shadow, evidence: Evidence, line: Line) -> None:
    def guard_client(owner: Any, empty_response: Callable[[Any], Any], answers: Answers | None = None) -> None:
        @hooks.wrap(owner, "send")
        def send(original: Any, client: Any, request: Any, **kwargs: Any) -> Any:
            url = urlsplit(str(request.url))
            if not _is_hub_read(client, request):
                if request.method in ("GET", "HEAD"):
                    raise _refusal(url.hostname)
                evidence.withhold(f"a {request.method} request to {url.hostname}")
                evidence.faked_output = True
                return empty_response(request)
            if request.method == "GET" and url.path.endswith(WEIGHT_SUFFIXES) and "range" not in request.headers:
                raise Refused("the job downloads weights itself, and a rehearsal fetches none")
            if hasattr(request, "extensions"):
                request.extensions["timeout"] = _HUB_SECONDS
            before, _thread.reading_hub = _is_reading_hub(), True
            try:
                send_on = functools.partial(original, client, request, **kwargs)
                return answers.answer(client, request, kwargs, send_on) if answers else send_on()
            finally:
                _thread.reading_hub = before

    def guard_httpx(httpx: Any) -> None:
        answers = Answers(Path(shadow.scratch, "hub-state"), httpx, evidence, line)
        guard_client(httpx.Client, lambda sent: httpx.Response(200, json={}, request=sent), answers)
        _connect_late(hooks, httpx)

    for name in ("httpx", "httpx2"):
        hooks.when_imported(name, guard_httpx)
    hooks.when_imported(
        "requests", lambda requests: guard_client(requests.Session, functools.partial(_empty_response, requests))
    )
    hooks.when_imported("huggingface_hub.file_download", functools.partial(_cap_downloads, hooks))
    hooks.when_imported("huggingface_hub.utils._http", functools.partial(_retry_once, hooks))
    _connect_through_keeper(hooks, shadow, line)
    sys.addaudithook(_refuse_sockets)


def _connect_through_keeper(hooks: Hooks, shadow: Shadow, line: Line) -> None:
    """The kernel cannot tell a read of the Hub from any other connection, so it lets this process make none."""

    @hooks.wrap(socket, "getaddrinfo", "gethostbyname", "gethostbyaddr")
    def look_up(original: Any, host: Any, *args: Any, **kwargs: Any) -> Any:
        if _is_reading_hub() or host in (None, "localhost", socket.gethostname()):
            return line.look_up(original.__name__, host, *args, **kwargs)
        return original(host, *args, **kwargs)

    @hooks.wrap(socket.socket, "connect")
    def connect(original: Any, connection: socket.socket, address: Any) -> None:
        if _is_reading_hub():
            return line.connect(connection, address)
        try:
            return original(connection, address)  # type: ignore[no-any-return]
        except PermissionError:  # A fixed filter cannot even tell a connection between the job's own workers.
            if not (isinstance(address, str) and shadow.is_ours(os.path.realpath(address))):
                raise
        return line.connect(connection, os.path.realpath(address))


def _empty_response(requests: Any, request: Any) -> Any:
    response = requests.Response()
    response.status_code, response.raw, response.request, response.url = 200, io.BytesIO(b"{}"), request, request.url
    return response


def _cap_downloads(hooks: Hooks, file_download: Any) -> None:
    @hooks.wrap(file_download, "http_get")
    def http_get(original: Any, *args: Any, **kwargs: Any) -> Any:
        if (kwargs.get("expected_size") or 0) > MAX_DOWNLOAD:
            raise Refused(f"the job downloads a file of over {MAX_DOWNLOAD >> 20} MiB, and a rehearsal does not")
        return original(*args, **kwargs)


def _retry_once(hooks: Hooks, http: Any) -> None:
    @hooks.wrap(http, "http_backoff", "http_stream_backoff", optional=True)  # They only save time.
    def backoff(original: Any, *args: Any, **kwargs: Any) -> Any:
        return original(*args, **kwargs | {"max_retries": min(kwargs.get("max_retries", 1), 1)})


def _connect_late(hooks: Hooks, httpx: Any) -> None:
    """Loading the certificates takes a twentieth of a rehearsal, and most get all of their answers from the cache."""

    @hooks.wrap(httpx.Client, "_init_transport", optional=True)
    def init_transport(original: Any, client: Any, *args: Any, **kwargs: Any) -> Any:
        if args or kwargs.get("transport") is not None:
            return original(client, *args, **kwargs)
        transport, late = functools.cache(lambda: original(client, **kwargs)), httpx.BaseTransport()
        late.handle_request = lambda request: transport().handle_request(request)
        return late


def _refusal(host: object) -> Refused:
    return Refused(f"the job contacts {host}, and a rehearsal only reads from the Hub. Give it a local copy instead")


def _refuse_sockets(event: str, args: tuple[Any, ...]) -> None:
    if event not in _OUTBOUND or _is_reading_hub():
        return
    address = args[1] if isinstance(args[0], socket.socket) else args[0]
    host = address[0] if isinstance(address, tuple) else address
    is_between_workers = isinstance(address, str) and "pymp-" in address
    if host is not None and not is_between_workers:
        raise _refusal(host)
