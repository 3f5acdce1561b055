import os

import pytest
from hypothesis import settings

from diagnose.engine.registry import load_probes
from diagnose.jobs.job import load_job

os.environ["DIAGNOSE_CACHE"] = "off"  # No test may write to the real one.
settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def no_gpu(request, monkeypatch):
    """So that the tests mean the same on a machine that has one."""
    if "benchmarks" not in request.path.parts:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


@pytest.fixture(scope="session")
def probes():
    return load_probes()


@pytest.fixture
def make_job(tmp_path):
    def make(code, *arguments, name="train.py", **modules):
        for module, text in modules.items():
            (tmp_path / f"{module}.py").write_text(text)
        (tmp_path / name).write_bytes(code if isinstance(code, bytes) else code.encode())
        return load_job(name, arguments, tmp_path)

    return make
