"""Repeats the Hub's small answers, or its silence, to later rehearsals, which all ask the same questions."""

import base64
import hashlib
import json
import re
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from diagnose.rehearsal.core.errors import RATE_LIMITED
from diagnose.system.whole_files import written_aside

_FRESH_SECONDS, _SILENT_SECONDS = 600, 60
_FAILURES_IN_A_ROW = 2
_MAX_BYTES = 2**20
_LASTING = (200, 206, 302, 307, 308, 404)  # A refusal may be mended by a login, and a failure by waiting.
_MODEL_FILE = re.compile(r"/(?P<name>[^/]+(?:/[^/]+)?)/resolve/(?P<revision>[^/]+)/(?P<file>.+)")
_IDENTIFYING = ("authorization", "range", "accept", "accept-encoding")


def _is_younger(file: Path, seconds: float) -> bool:
    with suppress(OSError):
        return time.time() - file.stat().st_mtime < seconds
    return False


class Answers:
    """Of httpx, as files."""

    def __init__(self, folder: Path, httpx: Any, unanswered: list[str]) -> None:
        self._folder, self._httpx, self._unanswered = folder, httpx, unanswered
        self._failures = 0
        folder.mkdir(exist_ok=True)

    def answer(self, client: Any, request: Any, options: dict[str, Any], send: Callable[[], Any]) -> Any:
        if request.method not in ("GET", "HEAD") or options.get("stream"):
            return send()
        follows = options.get("follow_redirects")
        follows = follows if isinstance(follows, bool) else client.follow_redirects
        if (response := self._recall(request, follows)) is None:
            response = self._ask(request, send)
            self._keep(request, follows, response)
        return response

    def _ask(self, request: Any, send: Callable[[], Any]) -> Any:
        silence, limit = (self._folder / f"{state}-{request.url.host}" for state in ("silent", "limited"))
        if _is_younger(limit, _SILENT_SECONDS):
            raise self._limited(request)
        if _is_younger(silence, _SILENT_SECONDS):  # Libraries answer this error from their caches, and do not retry.
            raise sys.modules["huggingface_hub.errors"].OfflineModeIsEnabled(f"{request.url.host} does not answer")
        try:
            response = send()
        except self._httpx.TransportError:
            self._failures += 1
            if self._failures >= _FAILURES_IN_A_ROW:
                silence.touch()
            raise
        self._failures = 0
        if response.status_code == HTTPStatus.TOO_MANY_REQUESTS:  # The library would sleep until the limit ends.
            limit.touch()
            raise self._limited(request)
        return response

    def _limited(self, request: Any) -> Exception:
        """A library takes an optional file that it cannot fetch for absent, and would rehearse another job."""
        hub = sys.modules["huggingface_hub"]
        if (asked := _MODEL_FILE.fullmatch(unquote(request.url.path))) and "safetensors" not in asked["file"]:
            cached = hub.try_to_load_from_cache(asked["name"], asked["file"], revision=asked["revision"])
            self._unanswered += [asked["file"]] * (cached is None)
        error: Exception = hub.errors.OfflineModeIsEnabled(RATE_LIMITED)
        return error

    def _file(self, request: Any, follows: bool) -> Path:
        question = [request.method, str(request.url), follows, *map(request.headers.get, _IDENTIFYING)]
        return self._folder / hashlib.sha256(repr(question).encode()).hexdigest()

    def _recall(self, request: Any, follows: bool) -> Any:
        file = self._file(request, follows)
        with suppress(OSError, ValueError):
            if _is_younger(file, _FRESH_SECONDS):
                status, url, headers, content = json.loads(file.read_bytes())
                answered = self._httpx.Request(request.method, url, headers=request.headers)
                response = self._httpx.Response(status, content=base64.b64decode(content), request=answered)
                response.headers = self._httpx.Headers(headers)  # Later, or the content would be decoded twice.
                return response
        return None

    def _keep(self, request: Any, follows: bool, response: Any) -> None:
        if response.status_code not in _LASTING or len(response.content) > _MAX_BYTES:
            return
        content = base64.b64encode(response.content).decode()
        with suppress(OSError), written_aside(self._file(request, follows)) as partial:
            partial.write_text(json.dumps([response.status_code, str(response.url), dict(response.headers), content]))
