"""Says which requests ask the Hub the same, which answers may be kept, and for how long they hold."""

import hashlib
import re
from http import HTTPStatus
from typing import Any, NamedTuple

_MOVING_SECONDS, _FIXED_SECONDS = 600, 7 * 86400
_REVISION = r"/(?:resolve|revision|tree|paths-info|commits)/"
_COPY = r"/api/resolve-cache/\w+/[^/]+(?:/[^/]+)?/"
# Files and listings. Any other answer, such as one about the account, may hold a token.
_OF_A_REPOSITORY = re.compile(rf"{_REVISION}|{_COPY}|/api/(?:models|datasets)/[^/]+(?:/[^/]+)?(?:/refs)?$")
_AT_A_COMMIT = re.compile(rf"(?:{_REVISION}|{_COPY})[0-9a-f]{{40}}(?:/|$)")
# Every other header of a request may be a credential, and so is part of the question.
_INCIDENTAL = ("user-agent", "x-amzn-trace-id", "x-request-id", "x-hf-download-counter")
_KEPT_HEADERS = (
    *("accept-ranges", "content-encoding", "content-length", "content-range", "content-type", "etag", "link"),
    *("location", "x-error-code", "x-error-message", "x-linked-etag", "x-linked-size", "x-repo-commit"),
)
_KEPT_STATUSES = (200, 206, 301, 302, 307, 308, 404)
_REFUSALS = ("RepoNotFound", "RevisionNotFound", "GatedRepo")  # A login or a push mends these at once.


class Version(NamedTuple):
    """Of a file, as the answer to a HEAD request gives it."""

    tag: str
    size: str | None


class Question(NamedTuple):
    key: str  # A digest, from which no credential can be read back.
    lasts: bool  # Later checks may have its answer.
    is_fixed: bool  # It names a commit, or the version of a file.
    version: Version | None

    def holds(self, status: int, age: float) -> bool:
        return age < (_FIXED_SECONDS if self.is_fixed and status != HTTPStatus.NOT_FOUND else _MOVING_SECONDS)


def question_of(request: Any, follows: bool, version: Version | None) -> Question:
    """`version` is what the Hub last said of this address."""
    path = _path(request.url)
    is_of_rows = request.url.host.startswith("datasets-server.") and path in ("/info", "/parquet")
    is_at_commit = bool(_AT_A_COMMIT.search(path))
    version = version if request.method == "GET" and "range" not in request.headers else None
    headers = sorted(each for each in request.headers.multi_items() if each[0] not in _INCIDENTAL)
    tag = version.tag if version and not is_at_commit else None
    parts = [request.method, str(request.url), follows, headers, request.read(), tag]
    key = hashlib.sha256(repr(parts).encode()).hexdigest()
    return Question(key, is_of_rows or bool(_OF_A_REPOSITORY.search(path)), is_at_commit or bool(tag), version)


def version_in(response: Any) -> Version | None:
    headers = response.headers
    tag = (headers.get("x-linked-etag") or headers.get("etag") or "").removeprefix("W/").strip('"')
    is_plain = response.is_success and "content-encoding" not in headers
    size = headers.get("x-linked-size") or (headers.get("content-length") if is_plain else None)
    return Version(tag, size) if tag and not response.is_error else None


def is_refusal(response: Any) -> bool:
    return response.status_code == HTTPStatus.UNAUTHORIZED or response.headers.get("x-error-code") in _REFUSALS


def leave_out_signature(response: Any) -> None:
    """A large file lies at a signed address, which is a credential and expires. Its own address leads there too."""
    if response.request.method == "HEAD" and "x-linked-etag" in response.headers and _is_signed(response):
        response.headers["location"] = str(response.url)


def may_keep(question: Question, response: Any) -> bool:
    """Before the body has come."""
    headers = response.headers
    has_known_end = response.request.method == "HEAD" or "content-length" in headers or "transfer-encoding" in headers
    return (
        "network_stream" in response.extensions  # Otherwise the job has put a mock in the place of the Hub.
        and response.status_code in _KEPT_STATUSES
        and has_known_end
        and not is_refusal(response)
        and not _is_signed(response)
        and not (response.is_success and "text/html" in headers.get("content-type", ""))  # A proxy's own page.
        and _is_as_announced(question.version, response)
    )


def kept_headers(response: Any) -> dict[str, str]:
    return {name: response.headers[name] for name in _KEPT_HEADERS if name in response.headers}


def _path(url: Any) -> str:
    return str(url.raw_path.decode().partition("?")[0])


def _is_signed(response: Any) -> bool:
    if "location" not in response.headers:
        return False
    target = response.url.join(response.headers["location"])
    return bool(target.userinfo or (target.query and not re.search(_COPY, _path(target))))


def _is_as_announced(announced: Version | None, response: Any) -> bool:
    """It is not if the branch has moved between the two requests, or if a proxy has cut the file short."""
    if announced is None:
        return True
    tags = [each.tag for each in map(version_in, [*response.history, response]) if each]
    size = None if "content-encoding" in response.headers else response.headers.get("content-length")
    return (not tags or announced.tag in tags) and (None in (size, announced.size) or size == announced.size)
