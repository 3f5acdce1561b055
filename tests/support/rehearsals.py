"""One warm rehearsal server for all tests. Its Hub is a mock on loopback, and its Hub home is empty."""

import shutil

import pytest

from diagnose.cli.reproducing import imports_bytes
from diagnose.engine.check import Checker, Options
from diagnose.memory.device.choice import choose_target
from diagnose.runner.client import Rehearser
from diagnose.runner.lookahead import Lookahead
from support.files import write_models, write_safetensors_header
from support.host_jobs import CORPUS_BYTES, ROOM, write_corpus
from support.hub import MockHub


@pytest.fixture(scope="session")
def hub_home(tmp_path_factory):
    return tmp_path_factory.mktemp("hub-home")


@pytest.fixture(scope="session", autouse=True)
def hub(hub_home):
    with MockHub() as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_ENDPOINT", server.url)
        patch.setenv("HF_HOME", str(hub_home))
        for name in ("HF_HUB_OFFLINE", "HF_HUB_CACHE", "HF_TOKEN"):
            patch.delenv(name, raising=False)
        yield server
        server.shutdown()


@pytest.fixture(scope="session")
def rehearser(hub):
    with Rehearser() as shared:
        yield shared


@pytest.fixture(autouse=True)
def models(tmp_path):
    write_models(tmp_path)
    shutil.copytree(tmp_path / "encoder", tmp_path / "tuned")
    write_safetensors_header(tmp_path / "tuned/model.safetensors", {"classifier.weight": [9, 192]})


@pytest.fixture
def tight_ram(rehearser, tmp_path_factory):
    """Measured for each test, since the warm process keeps what earlier jobs had it import."""
    return imports_bytes(tmp_path_factory.mktemp("empty"), rehearser) + ROOM


@pytest.fixture(scope="session")
def shared_corpus(tmp_path_factory):
    path = tmp_path_factory.mktemp("corpus") / "corpus.txt"
    write_corpus(path, CORPUS_BYTES)
    return path


@pytest.fixture
def corpus(shared_corpus, tmp_path):
    (tmp_path / "corpus.txt").hardlink_to(shared_corpus)


@pytest.fixture
def check(probes, rehearser):
    def run(job, device=None, torch_version=None, **options):
        target = choose_target(*device[:2], torch_version, *device[2:]) if device else None
        return Checker(probes, Lookahead(rehearser), Options(target=target, **options)).check(job)

    return run
