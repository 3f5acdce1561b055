"""Every hook resolves in the installed libraries, and one that a release takes away never ends in a pass."""

import os

import pytest

from diagnose.engine.check import Checker, Options
from diagnose.memory.device.choice import choose_target
from diagnose.memory.host.record import Sampling
from diagnose.records.errors import ExitCode
from diagnose.records.sizes import GIB
from diagnose.rehearsal.protocol import Fidelity
from diagnose.runner.client import Rehearser
from support.jobs import CLASSIFIER

# Some hooks wait for their module.
IMPORTS = """\
import contextlib, importlib
for name in (
    "evaluate", "httpx", "huggingface_hub.hub_mixin", "peft.tuners.tuners_utils", "pyarrow.dataset", "requests",
    "safetensors.torch", "sqlite3", "transformers.integrations.sdpa_attention", "transformers.pipelines.base",
    "trl.trainer.sft_trainer",
):
    with contextlib.suppress(ImportError):
        importlib.import_module(name)
"""
RENAMING = """\
from importlib.machinery import SourceFileLoader

read = SourceFileLoader.get_code


def get_code(self, name):
    if name != "transformers.trainer":
        return read(self, name)
    return compile(self.get_source(name).replace("evaluation_loop", "scoring_loop"), self.path, "exec")


SourceFileLoader.get_code = get_code
"""


@pytest.mark.parametrize(
    ("kind", "device"),
    [
        (Fidelity.TWIN, ("cpu", None, None)),
        (Fidelity.TRACE, ("t4", None, None, 2)),
        (Fidelity.TRACE, ("mac-24", None, None)),
        (Fidelity.OUTLINE, ("ipu", None, None)),
        (Sampling(8 * GIB), ("t4", None, None)),
    ],
    ids=["training", "ranks", "a Mac", "IPUs", "samples"],
)
def test_every_hook_resolves(kind, device, rehearser, make_job):
    (reply,) = rehearser.rehearse_together(make_job(IMPORTS), [kind], target=choose_target(*device))

    assert (reply.evidence.gaps, reply.evidence.stop) == ([], None)


def test_a_method_that_a_release_renames_is_named_and_passes_nothing(probes, make_job, tmp_path_factory, monkeypatch):
    startup = tmp_path_factory.mktemp("startup")
    (startup / "sitecustomize.py").write_text(RENAMING)
    monkeypatch.setenv("PYTHONPATH", str(startup), prepend=os.pathsep)

    with Rehearser() as renamed:
        result = Checker(probes, renamed, Options(target=choose_target("t4", None, None))).check(make_job(CLASSIFIER))

    assert (result.findings, result.exit_code) == ([], ExitCode.INCONCLUSIVE)
    for probe in result.probes:
        assert probe.status == "inconclusive"
        assert "cannot follow transformers " in probe.reason
        assert "`Trainer.evaluation_loop` is not found" in probe.reason


def test_an_error_of_ours_is_not_the_jobs_crash(check, make_job):
    script = CLASSIFIER.replace("trainer.train()", "del trainer.compute_loss_func\ntrainer.train()")

    result = check(make_job(script))

    assert (result.findings, result.exit_code) == ([], ExitCode.INCONCLUSIVE)
    assert "compute_loss_func" in result.probes[1].reason
