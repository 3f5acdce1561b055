"""A server that has the spy on its hooks, and the manual's adapter and recorder, installed beside it."""

import os
from pathlib import Path

import pytest

from diagnose.runner.client import Rehearser
from support import packages
from support.files import write_models


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    spy = Path(packages.__file__).with_name("hook_spy.py").read_text()
    packages.install(folder, "hook_spy", spy, {"diagnose.recorders": {"spy": "hook_spy:RECORDER"}})
    for heading in ("Write an adapter", "Write a recorder"):
        packages.install_example(folder, heading)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
        patch.setenv("HF_HOME", str(tmp_path_factory.mktemp("hub-home")))
        patch.setenv("HF_HUB_OFFLINE", "1")
        yield folder


@pytest.fixture(scope="session")
def rehearser(site):
    with Rehearser() as shared:
        yield shared


@pytest.fixture(autouse=True)
def models(tmp_path):
    write_models(tmp_path)
