"""Lets through only reads of small Hub files. Anything else is dropped or refused before it is sent."""

import functools
import io
import os
import socket
import sys
import threading
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from diagnose.rehearsal.guard.line import Line
from diagnose.rehearsal.stage import Stage
from diagnose.rehearsal.stops import Refused

WEIGHT_SUFFIXES = (".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".gguf", ".h5", ".msgpack", ".onnx", ".ot")
_MAX_DOWNLOAD = 128 * 2**20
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


def install(stage: Stage, line: Line) -> None:
    def guard_client(owner: Any, empty_response: Callable[[Any], Any]) -> None:
        @stage.patches.wrap(owner, "send")
        def send(original: Any, client: Any, request: Any, **kwargs: Any) -> Any:
            url = urlsplit(str(request.url))
            if not _is_hub_read(client, request):
                if request.method in ("GET", "HEAD"):
                    raise _refusal(url.hostname)
                stage.withhold(f"a {request.method} request to {url.hostname}")
                stage.evidence.faked_output = True
                return empty_response(request)
            if request.method == "GET" and url.path.endswith(WEIGHT_SUFFIXES) and "range" not in request.headers:
                raise Refused("the job downloads weights itself, and a rehearsal fetches none")
            if hasattr(request, "extensions"):
                request.extensions["timeout"] = _HUB_SECONDS
            before, _thread.reading_hub = _is_reading_hub(), True
            try:
                return original(client, request, **kwargs)
            finally:
                _thread.reading_hub = before

    for name in ("httpx", "httpx2"):
        stage.patches.when_imported(
            name, lambda httpx: guard_client(httpx.Client, lambda sent: httpx.Response(200, json={}, request=sent))
        )
    stage.patches.when_imported(
        "requests", lambda requests: guard_client(requests.Session, functools.partial(_empty_response, requests))
    )
    stage.patches.when_imported("huggingface_hub.file_download", functools.partial(_cap_downloads, stage))
    stage.patches.when_imported("huggingface_hub.utils._http", functools.partial(_retry_once, stage))
    _connect_through_keeper(stage, line)
    sys.addaudithook(_refuse_sockets)


def _connect_through_keeper(stage: Stage, line: Line) -> None:
    """The kernel cannot tell a read of the Hub from any other connection, so it lets this process make none."""

    @stage.patches.wrap(socket, "getaddrinfo", "gethostbyname", "gethostbyaddr")
    def look_up(original: Any, host: Any, *args: Any, **kwargs: Any) -> Any:
        if _is_reading_hub() or host in (None, "localhost", socket.gethostname()):
            return line.look_up(original.__name__, host, *args, **kwargs)
        return original(host, *args, **kwargs)

    @stage.patches.wrap(socket.socket, "connect")
    def connect(original: Any, connection: socket.socket, address: Any) -> None:
        if _is_reading_hub():
            return line.connect(connection, address)
        try:
            return original(connection, address)  # type: ignore[no-any-return]
        except PermissionError:  # A fixed filter cannot even tell a connection between the job's own workers.
            if not (isinstance(address, str) and stage.shadow.is_ours(os.path.realpath(address))):
                raise
        return line.connect(connection, os.path.realpath(address))


def _empty_response(requests: Any, request: Any) -> Any:
    response = requests.Response()
    response.status_code, response.raw, response.request, response.url = 200, io.BytesIO(b"{}"), request, request.url
    return response


def _cap_downloads(stage: Stage, file_download: Any) -> None:
    @stage.patches.wrap(file_download, "http_get")
    def http_get(original: Any, *args: Any, **kwargs: Any) -> Any:
        if (kwargs.get("expected_size") or 0) > _MAX_DOWNLOAD:
            raise Refused(f"the job downloads a file of over {_MAX_DOWNLOAD >> 20} MiB, and a rehearsal does not")
        return original(*args, **kwargs)


def _retry_once(stage: Stage, http: Any) -> None:
    @stage.patches.wrap(http, "http_backoff", "http_stream_backoff", optional=True)  # They only save time.
    def backoff(original: Any, *args: Any, **kwargs: Any) -> Any:
        return original(*args, **kwargs | {"max_retries": min(kwargs.get("max_retries", 1), 1)})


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
