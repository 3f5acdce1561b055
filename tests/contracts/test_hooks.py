"""Every hook resolves in the installed libraries, and one that a release takes away never ends in a pass."""

import copy
import os
from dataclasses import replace
from importlib.metadata import version

import pytest

from diagnose.engine.check import Checker, Options
from diagnose.memory.device.choice import choose_target
from diagnose.memory.host.record import Sampling
from diagnose.records.errors import ExitCode
from diagnose.records.sizes import GIB
from diagnose.rehearsal import guard
from diagnose.rehearsal.modes import ModeName
from diagnose.runner.client import Rehearser
from support.jobs import CLASSIFIER

# Some hooks wait for their module.
IMPORTS = """\
import contextlib, importlib
for name in (
    "evaluate", "httpx", "huggingface_hub.hub_mixin", "peft.tuners.tuners_utils", "pyarrow.dataset", "requests",
    "safetensors.torch", "sqlite3", "transformers.integrations.sdpa_attention", "transformers.pipelines.base",
    "trl.trainer.sft_trainer", "trl.trainer.dpo_trainer", "trl.trainer.grpo_trainer", "sentence_transformers",
    "lightning", "pytorch_lightning", "diffusers", "timm",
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


MODES = {
    "training": (ModeName.TWIN, ("t4", None, None), ("setup", "labels", "eval")),
    "ranks": (ModeName.TRACE, ("t4", None, None, 2), ("device_memory", "placement")),
    "a Mac": (ModeName.TRACE, ("mac-24", None, None), ("device_memory",)),
    "IPUs": (ModeName.OUTLINE, ("ipu", None, None), ("placement",)),
    "samples": (ModeName.SAMPLED, ("t4", None, None), ("host_memory",)),
}
JOB = CLASSIFIER.replace("num_train_epochs=2", "max_steps=1").replace("eval_steps=4", "eval_steps=1")
SHARDS = 2


@pytest.fixture
def hooks_of(rehearser, make_job):
    def rehearse(name, script):
        mode, device, _ = MODES[name]
        wanted = Sampling(8 * GIB) if mode is ModeName.SAMPLED else mode
        (reply,) = rehearser.rehearse_together(make_job(script), [wanted], target=choose_target(*device))
        assert (reply.evidence.gaps, reply.evidence.stop) == ([], None)
        return {each["target"]: each for each in reply.evidence.measurements["hooks"]}

    return rehearse


@pytest.mark.parametrize("name", MODES)
def test_every_hook_resolves_and_has_one_owner(name, hooks_of):
    """A second owner leaves a gap, as a missing target does."""
    hooks = hooks_of(name, IMPORTS)

    owners = {
        each["scope"]["owner"] for target, each in hooks.items() if target in ("Trainer.train", "Trainer.push_to_hub")
    }
    assert owners == {"transformers", guard.NAME}


class WithoutOneHook(Rehearser):
    """Only the rehearsal of one mode is run anew for each hook."""

    def __init__(self, server, mode):
        self.allows_unguarded, self.hidden = False, ""
        self._server, self._mode, self._answers = server, mode, {}

    def _ask(self, requests):
        replies = []
        for request in requests:
            hidden = self.hidden * (request.mode is self._mode)
            key = request.mode, hidden, str(request.code)
            if key not in self._answers:
                (self._answers[key],) = self._server._ask([replace(request, arguments=[hidden], threads=1)])
            replies.append(copy.deepcopy(self._answers[key]))
        return replies


@pytest.mark.parametrize("shard", range(SHARDS))
@pytest.mark.parametrize("name", ["training", "ranks", "IPUs", "samples"])
def test_no_probe_passes_without_a_hook_that_it_needs(name, shard, hooks_of, probes, rehearser, make_job):
    mode, device, readers = MODES[name]
    early, tried = hooks_of(name, "pass"), {} if name == "training" else hooks_of("training", IMPORTS)
    required = [each for target, each in hooks_of(name, IMPORTS).items() if each["is_required"] and target not in tried]
    server = WithoutOneHook(rehearser, mode)
    checker = Checker(probes, server, Options(target=choose_target(*device), ram=64 * GIB))

    for hook in required[shard::SHARDS]:
        server.hidden, lost = hook["target"], hook["scope"]["gives"]
        result = checker.check(make_job(JOB if hook["target"] in early else IMPORTS + JOB))

        needing = [each.name for each in probes if each.name in readers and (lost is None or lost in each.needs)]
        assert "crash" not in [each.code for each in result.findings], hook
        for probe in (each for each in result.probes if each.name in needing):
            assert probe.status in ("inconclusive", "failed"), (hook, probe)
            assert hook["target"] in (probe.reason or hook["target"]), (hook, probe)


def test_a_method_that_a_release_renames_is_named_with_what_is_lost(
    probes, site, make_job, tmp_path_factory, monkeypatch
):
    startup = tmp_path_factory.mktemp("startup")
    (startup / "sitecustomize.py").write_text(RENAMING)
    monkeypatch.setenv("PYTHONPATH", str(startup), prepend=os.pathsep)

    with Rehearser() as renamed:
        result = Checker(probes, renamed, Options(target=choose_target("t4", None, None))).check(make_job(CLASSIFIER))

    assert (result.findings, result.exit_code) == ([], ExitCode.INCONCLUSIVE)
    assert [each.name for each in result.probes if each.status == "passed"] == ["labels", "checkpoint", "optimization"]
    for probe in (each for each in result.probes if each.status != "passed"):
        assert probe.status == "inconclusive"
        assert f"cannot follow the evaluations of transformers {version('transformers')}" in probe.reason
        assert "`Trainer.evaluation_loop` is not found" in probe.reason


def test_an_error_of_ours_is_not_the_jobs_crash(probes, rehearser, make_job):
    script = CLASSIFIER.replace("trainer.train()", "del trainer.compute_loss_func\ntrainer.train()")

    result = Checker(probes, rehearser).check(make_job(script))

    assert (result.findings, result.exit_code) == ([], ExitCode.INCONCLUSIVE)
    assert "compute_loss_func" in result.probes[1].reason
