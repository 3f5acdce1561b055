"""The cache of the Hub's answers, between the real huggingface_hub and the mock Hub. Each `fetch` is a new check."""

import errno
import hashlib
import os
import shutil
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import pytest
from huggingface_hub.utils import _http

from diagnose.records.evidence import Evidence
from diagnose.rehearsal.guard.hub_answers import Answers
from diagnose.runner import hub_cache as storing
from diagnose.runner.caches import hub_cache
from diagnose.runner.hub_cache import HubCache
from support.hub import MockHub

httpx = sys.modules[_http.default_client_factory().__class__.__module__.partition(".")[0]]
TOKEN, SIGNATURE = "hf_" + "s3cret" * 6, "Signature=opens-the-file"
HOUR, MONTH = 3600, 30 * 86400


@pytest.fixture
def hub():
    """Its one file is served as a large one is: from a signed address. What `hub` holds says how."""
    with MockHub() as server:

        class Handler(server.RequestHandlerClass):
            def do_GET(self):
                if server.hangs_up or not self.path.startswith(("/acme/own/", "/store/")):
                    return self._answer()
                server.requests.append((self.command, self.path, ""))
                tag = hashlib.sha256(server.content).hexdigest()
                if server.status:
                    return self._send(server.status, b"{}")
                if self.path.startswith("/store/"):
                    size = {"Content-Length": len(server.content)} if server.breaks_off else {}
                    return self._send(200, server.content[: 2 if server.is_cut else None], size)
                if server.wants and self.headers.get("Authorization") != f"Bearer {server.wants}":
                    return self._send(403, b"{}", {"X-Error-Code": "GatedRepo"})
                headers = {"X-Linked-Etag": f'"{tag}"', "X-Linked-Size": len(server.content), "X-Repo-Commit": tag[:40]}
                return self._send(302, b"", headers | {"Location": f"/store/{tag}?{SIGNATURE}"})

            do_HEAD = do_GET

        server.RequestHandlerClass = Handler
        vars(server).update(content=b"first", wants=None, status=None, is_cut=False, breaks_off=False)
        yield server
        server.shutdown()


@pytest.fixture
def kept(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def new_check(hub, kept, tmp_path, monkeypatch):
    monkeypatch.setattr(_http.time, "sleep", lambda _: None)
    addresses = {
        "ENDPOINT": hub.url,
        "HUGGINGFACE_CO_URL_TEMPLATE": hub.url + "/{repo_id}/resolve/{revision}/{filename}",
    }
    for name, value in (addresses | {"HF_HUB_OFFLINE": False, "HF_HUB_DISABLE_TELEMETRY": True}).items():
        monkeypatch.setattr(huggingface_hub.constants, name, value)

    def start(**options):
        scratch, evidence = Path(tempfile.mkdtemp(dir=tmp_path)), Evidence()
        answers = Answers(scratch, httpx, evidence, HubCache(kept, scratch / "passing"))

        class Client(httpx.Client):
            def send(self, request, **kwargs):
                assert str(request.url).startswith(hub.url)
                return answers.answer(self, request, kwargs, partial(super().send, request, **kwargs))

        hooks = {"request": [_http.hf_request_event_hook]}
        huggingface_hub.set_client_factory(partial(Client, follow_redirects=True, event_hooks=hooks, **options))
        hub.requests.clear()
        return SimpleNamespace(scratch=scratch, evidence=evidence, client=huggingface_hub.get_session())

    yield start
    huggingface_hub.set_client_factory(_http.default_client_factory)


@pytest.fixture
def fetch(new_check, hub):
    def run(token=False, check=None, revision=None):
        folder = (check or new_check()).scratch / "hub"
        options = {"cache_dir": folder, "endpoint": hub.url, "token": token, "revision": revision}
        return Path(huggingface_hub.hf_hub_download("acme/own", "tokenizer.json", **options)).read_bytes()

    return run


def let_pass(seconds, folder):
    for file in folder.iterdir():
        os.utime(file, (file.stat().st_atime - seconds, file.stat().st_mtime - seconds))


def methods(hub):
    return [method for method, *_ in hub.requests]


def test_a_second_check_asks_nothing_and_the_folder_is_private_and_holds_no_credential(fetch, hub, kept):
    assert fetch(TOKEN) == b"first" and hub.requests
    assert fetch(TOKEN) == b"first" and not hub.requests

    held = b"".join(file.name.encode() + file.read_bytes() for file in kept.iterdir())
    assert b"first" in held and TOKEN.encode() not in held and SIGNATURE.encode() not in held
    assert {each.stat().st_mode & 0o077 for each in (kept, *kept.iterdir())} == {0}


@pytest.mark.parametrize("other", [False, "hf_other"])
def test_a_gated_file_is_not_served_without_its_credential_even_with_no_network(other, fetch, hub):
    hub.wants = TOKEN
    fetch(TOKEN)

    with pytest.raises(huggingface_hub.errors.GatedRepoError):
        fetch(other)
    hub.hangs_up = True
    with pytest.raises(huggingface_hub.errors.LocalEntryNotFoundError):
        fetch(other)


def test_a_refusal_is_not_kept_and_ends_the_answer_from_before_it(fetch, hub, kept):
    fetch(TOKEN)
    let_pass(HOUR, kept)
    hub.wants = "hf_other"
    with pytest.raises(huggingface_hub.errors.GatedRepoError):
        fetch(TOKEN)
    hub.hangs_up = True
    with pytest.raises(huggingface_hub.errors.LocalEntryNotFoundError):
        fetch(TOKEN)

    hub.wants, hub.hangs_up = TOKEN, False
    assert fetch(TOKEN) == b"first"


def test_a_branch_is_asked_about_again_and_only_a_changed_file_is_fetched_again(fetch, hub, kept):
    fetch()
    let_pass(HOUR, kept)
    assert fetch() == b"first" and methods(hub) == ["HEAD"]

    let_pass(HOUR, kept)
    hub.content = b"second"
    assert fetch() == b"second"


def test_a_commit_is_not_asked_about_again_for_days(fetch, hub, kept):
    fetch(revision="b" * 40)
    let_pass(24 * HOUR, kept)
    assert fetch(revision="b" * 40) == b"first" and not hub.requests
    let_pass(MONTH, kept)
    assert fetch(revision="b" * 40) == b"first" and hub.requests


def test_a_file_is_not_kept_as_the_version_that_it_has_just_replaced(fetch, hub, kept):
    fetch()
    next(file for file in kept.iterdir() if file.read_bytes().endswith(b"first")).unlink()
    hub.content = b"later"
    assert fetch() == b"later"

    hub.content = b"first"
    assert fetch() == b"first"


@pytest.mark.parametrize("trouble", [{"hangs_up": True}, {"status": 503}, {"status": 429}])
def test_old_answers_serve_while_the_hub_gives_none_and_the_report_says_so(trouble, fetch, new_check, hub, kept):
    fetch()
    let_pass(MONTH, kept)
    vars(hub).update(trouble)
    check = new_check()

    assert fetch(check=check) == b"first"
    assert "earlier check" in check.evidence.withheld[0] and check.evidence.unanswered == []


def test_a_job_that_is_told_to_be_offline_gets_only_the_users_cache(fetch, monkeypatch):
    fetch()
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)

    with pytest.raises(huggingface_hub.errors.LocalEntryNotFoundError):
        fetch()


@pytest.mark.parametrize("trouble", [{"status": 500}, {"is_cut": True}, {"is_cut": True, "breaks_off": True}])
def test_a_failed_or_partial_reply_is_not_kept(trouble, fetch, hub):
    vars(hub).update(trouble)
    with pytest.raises((OSError, httpx.TransportError)):
        fetch()

    vars(hub).update(status=None, is_cut=False)
    assert fetch() == b"first"


def test_what_a_jobs_own_mock_answers_is_not_kept(new_check, hub):
    address = f"{hub.url}/acme/encoder/resolve/main/config.json"
    mock = httpx.MockTransport(lambda _: httpx.Response(200, content=iter([b"made up"])))

    assert new_check(transport=mock).client.get(address).content == b"made up"
    assert new_check().client.get(address).json()["model_type"] == "bert"


def test_an_answer_that_is_no_file_or_listing_ends_with_the_server(new_check, hub, kept):
    client = new_check().client
    for _ in range(2):
        assert client.get(f"{hub.url}/api/models/acme/encoder/xet-read-token/main").is_success

    assert len(hub.requests) == 1 and not kept.exists()


def keep(cache, key, content):
    with tempfile.TemporaryFile() as file:
        file.write(content)
        file.flush()
        cache.keep(key, file.fileno(), True)


def recall(cache, key):
    with tempfile.TemporaryFile() as file:
        age = cache.recall(key, file.fileno())
        file.seek(0)
        return None if age is None else file.read()


def test_what_was_not_used_for_the_longest_goes_first_and_no_file_of_the_users(kept, tmp_path):
    cache = HubCache(kept, tmp_path / "passing", most_bytes=2**20)
    for key in "abc":
        keep(cache, key, key.encode() * 300_000)
        let_pass(HOUR, kept)
    recall(cache, "a")
    (kept / "notes.txt").write_bytes(bytes(2**21))
    (kept / f"{'0' * 64}.12-34").write_bytes(b"left by a kill")
    let_pass(2 * HOUR, kept)

    keep(cache, "d", b"d" * 300_000)
    keep(cache, "e", bytes(2**20))

    assert [key for key in "abcde" if recall(cache, key)] == ["a", "c", "d"]
    assert [file.name for file in kept.iterdir() if "." in file.name] == ["notes.txt"]


@pytest.mark.parametrize("damage", [lambda _: b"", lambda whole: whole[:-1], lambda whole: whole[:-1] + b"?"])
def test_a_damaged_file_is_fetched_again(damage, fetch, hub, kept):
    fetch()
    for file in kept.iterdir():
        file.write_bytes(damage(file.read_bytes()))

    assert fetch() == b"first" and hub.requests
    assert fetch() == b"first" and not hub.requests


def test_checks_at_once_see_only_whole_answers(kept, tmp_path):
    contents = [bytes([number]) * 200_000 for number in range(4)]

    def check(content):
        cache = HubCache(kept, tmp_path / f"passing-{content[0]}")
        return {keep(cache, "same", content) or recall(cache, "same") for _ in range(20)}

    with ThreadPoolExecutor(4) as checks:
        assert set().union(*checks.map(check, contents)) <= set(contents)
    assert len(list(kept.iterdir())) == 1


@pytest.mark.parametrize("trouble", ["nearly full", "fills up", "read-only", "a file", "open to others", "a link"])
def test_a_folder_that_cannot_be_used_stays_as_it_is_and_the_server_still_remembers(
    trouble, kept, tmp_path, monkeypatch
):
    def fail_in_kept(owner, name, number):
        real = getattr(owner, name)

        def failing(*args, **kwargs):
            if any(str(kept) in str(each) for each in args):
                raise OSError(number, os.strerror(number))
            return real(*args, **kwargs)

        monkeypatch.setattr(owner, name, failing)

    (tmp_path / "other").mkdir(0o700)
    {
        "nearly full": lambda: monkeypatch.setattr(
            shutil, "disk_usage", lambda folder: SimpleNamespace(free=2**20 if folder == kept else 2**40)
        ),
        "fills up": lambda: fail_in_kept(storing, "_copy", errno.ENOSPC),
        "read-only": lambda: fail_in_kept(os, "open", errno.EROFS),
        "a file": kept.touch,
        "open to others": lambda: (kept.mkdir(), kept.chmod(0o777)),
        "a link": lambda: kept.symlink_to(tmp_path / "other"),
    }[trouble]()
    cache = HubCache(kept, tmp_path / "passing")

    keep(cache, "key", b"answer")

    assert recall(cache, "key") == b"answer"
    assert list(kept.glob("*")) == []


def test_an_answer_from_the_future_is_not_fresh(fetch, hub, kept):
    fetch()
    for file in kept.iterdir():
        os.utime(file, (0, time.time() + MONTH))
    hub.content = b"second"

    assert fetch() == b"second"


@pytest.mark.parametrize(
    ("variables", "place"),
    [
        ({}, "home/.cache/diagnose"),
        ({"XDG_CACHE_HOME": "{}/xdg"}, "xdg/diagnose"),
        ({"XDG_CACHE_HOME": "relative"}, "home/.cache/diagnose"),
        ({"DIAGNOSE_CACHE": "~/mine"}, "home/mine"),
        ({"DIAGNOSE_CACHE": "off"}, "scratch"),
        ({"DIAGNOSE_CACHE": "0"}, "scratch"),
    ],
)
def test_one_variable_places_it_or_switches_it_off(variables, place, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, value in ({"HOME": "{}/home", "XDG_CACHE_HOME": "", "DIAGNOSE_CACHE": ""} | variables).items():
        monkeypatch.setenv(name, value.format(tmp_path))
    cache = hub_cache(tmp_path / "scratch")
    assert list(tmp_path.iterdir()) == []

    keep(cache, "key", b"answer")

    assert [each.parent for each in tmp_path.rglob("*") if each.is_file()] == [tmp_path / place / "hub-answers"]
