"""Repeats the Hub's answers to later rehearsals and checks, which all ask the same questions, and notes its silence."""

import json
import re
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

from diagnose.records.evidence import Evidence
from diagnose.rehearsal.core.errors import RATE_LIMITED
from diagnose.rehearsal.guard import hub_questions
from diagnose.rehearsal.guard.hub_questions import Question, Version
from diagnose.rehearsal.guard.line import Line

MAX_DOWNLOAD = 128 * 2**20
_SILENT_SECONDS = 60
_FAILURES_IN_A_ROW = 2
_CHUNK_BYTES = 2**16
_MODEL_FILE = re.compile(r"/(?P<name>[^/]+(?:/[^/]+)?)/resolve/(?P<revision>[^/]+)/(?P<file>.+)")
_FROM_EARLIER = "the Hub, whose answers to an earlier check were used"


def _is_younger(file: Path, seconds: float) -> bool:
    with suppress(OSError):
        return time.time() - file.stat().st_mtime < seconds
    return False


class Answers:
    """Keeps and replays httpx's responses. Each travels to the server in an unnamed file: JSON, then the body."""

    def __init__(self, folder: Path, httpx: Any, evidence: Evidence, line: Line) -> None:
        self._folder, self._httpx, self._evidence, self._line = folder, httpx, evidence, line
        self._failures = 0
        self._versions: dict[str, Version | None] = {}
        folder.mkdir(exist_ok=True)

    def answer(self, client: Any, request: Any, options: dict[str, Any], send: Callable[..., Any]) -> Any:
        # A job that is offline must find its files in the user's cache. An `auth` is a credential that we cannot see.
        has_auth = client.auth or options.get("auth") not in (None, self._httpx.USE_CLIENT_DEFAULT)
        if sys.modules["huggingface_hub"].constants.HF_HUB_OFFLINE or has_auth:
            return self._ask(request, send)
        follows = options.get("follow_redirects")
        follows = follows if isinstance(follows, bool) else client.follow_redirects
        question = hub_questions.question_of(request, follows, self._versions.get(str(request.url)))
        response = self._best_answer(question, request, partial(self._fetch, question, send, options.get("stream")))
        if not options.get("stream"):
            response.read()
        if request.method == "HEAD":
            for address in (request.url, request.url.join(response.headers.get("location", ""))):
                self._versions[str(address)] = hub_questions.version_in(response)
        return response

    def _best_answer(self, question: Question, request: Any, fetch: Callable[[], Any]) -> Any:
        """An answer that no longer holds serves only while the Hub gives none."""
        earlier, age = self._recall(question, request)
        if earlier is None:
            return self._ask(request, fetch)
        if question.holds(earlier.status_code, age):
            return earlier
        unanswered = len(self._evidence.unanswered)
        with suppress(self._httpx.TransportError, sys.modules["huggingface_hub.errors"].OfflineModeIsEnabled):
            response = self._ask(request, fetch)
            if not response.is_server_error:
                earlier.close()
                return response
            response.close()
        del self._evidence.unanswered[unanswered:]
        self._evidence.withhold(_FROM_EARLIER)
        return earlier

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
            response.close()
            limit.touch()
            raise self._limited(request)
        return response

    def _limited(self, request: Any) -> Exception:
        """A library takes an optional file that it cannot fetch for absent, and would rehearse another job."""
        hub = sys.modules["huggingface_hub"]
        if (asked := _MODEL_FILE.fullmatch(unquote(request.url.path))) and "safetensors" not in asked["file"]:
            cached = hub.try_to_load_from_cache(asked["name"], asked["file"], revision=asked["revision"])
            if cached is None:
                self._evidence.unanswered.append(asked["file"])
        error: Exception = hub.errors.OfflineModeIsEnabled(RATE_LIMITED)
        return error

    def _fetch(self, question: Question, send: Callable[..., Any], is_streamed: bool | None) -> Any:
        response = send(stream=True)
        try:
            hub_questions.leave_out_signature(response)
            if hub_questions.is_refusal(response):
                self._line.forget(question.key)
            elif hub_questions.may_keep(question, response):
                head = json.dumps([response.status_code, hub_questions.kept_headers(response)]).encode() + b"\n"
                response.stream = self._stream(self._keeping(question, head, response.stream), response.stream.close)
            if not is_streamed:
                response.read()
        except BaseException:
            response.close()
            raise
        return response

    def _keeping(self, question: Question, head: bytes, body: Any) -> Iterator[bytes]:
        """Passes the body on, and has it kept once all of it has come. A full disk is no reason to stop."""
        copy = self._new_file()
        try:
            is_whole = copy is not None and _append(copy, head)
            for chunk in body:
                is_whole = copy is not None and is_whole and _append(copy, chunk)
                yield chunk
            if copy and is_whole:
                self._line.keep(question.key, copy.fileno(), question.lasts)
        finally:
            with suppress(OSError):
                if copy:
                    copy.close()

    def _recall(self, question: Question, request: Any) -> tuple[Any, float]:
        if (copy := self._new_file()) is None:
            return None, 0
        with suppress(OSError):
            if (age := self._line.recall(question.key, copy.fileno())) is not None:
                copy.seek(0)
                status, headers = json.loads(copy.readline())
                body = self._stream(iter(partial(copy.read, _CHUNK_BYTES), b""), copy.close)
                return self._httpx.Response(status, headers=headers, stream=body, request=request), age
        copy.close()
        return None, 0

    def _new_file(self) -> IO[bytes] | None:
        with suppress(OSError):
            return tempfile.TemporaryFile(dir=self._folder)
        return None

    def _stream(self, chunks: Iterator[bytes], close: Callable[[], None]) -> Any:
        methods = {"__iter__": lambda _: chunks, "close": lambda _: close()}
        return type("Body", (self._httpx.SyncByteStream,), methods)()


def _append(file: IO[bytes], data: bytes) -> bool:
    with suppress(OSError):
        if file.tell() + len(data) <= MAX_DOWNLOAD:
            file.write(data)
            file.flush()
            return True
    return False
