"""Predicted RAM against real runs on a CPU, for jobs whose model takes most of it."""

import shutil

import pytest

from diagnose.engine.check import Checker, Options
from diagnose.engine.selection import Selection
from diagnose.jobs.job import load_job
from diagnose.records.sizes import MIB

from ..timing import SHARED_CASES
from .model_jobs import HELD_OUT, TUNED_ON
from .test_host_memory import watch

CASE = "healthy-sft-lora-fractional-eval"


@pytest.mark.parametrize("name", [CASE, *TUNED_ON, *HELD_OUT])
def test_the_predicted_peak_against_a_real_run(name, probes, rehearser, tmp_path):
    if name != CASE:
        (tmp_path / "train.py").write_text((TUNED_ON | HELD_OUT)[name])
    elif (SHARED_CASES / CASE).is_dir():
        shutil.copytree(SHARED_CASES / CASE, tmp_path, dirs_exist_ok=True)
        tmp_path.chmod(0o700)
    else:
        pytest.skip("the cases are not beside the checkout")
    options = Options(Selection(select=["host_memory"]))

    predicted = Checker(probes, rehearser, options).check(load_job("train.py", cwd=tmp_path)).memory.host.peak_bytes
    measured, _, status = watch(["train.py"], tmp_path)
    shutil.rmtree(tmp_path)  # Its checkpoints take gigabytes.

    print(f"\n{name}: {predicted // MIB} MiB against {measured // MIB}, {predicted / measured - 1:+.1%}", end="")
    assert status == 0
    assert predicted == pytest.approx(measured, rel=0.15)
