"""The engine's decisions, on hand-built evidence."""

import copy

import pytest

from diagnose.engine.assess import Assessor
from diagnose.engine.check import Checker, Options
from diagnose.engine.selection import Selection
from diagnose.probe import Case
from diagnose.records.errors import ExitCode
from diagnose.records.evidence import (
    Built,
    Evaluation,
    Evidence,
    Gap,
    Loss,
    Model,
    Run,
    Schedule,
    Site,
    Stop,
    Targets,
    Weight,
)
from diagnose.rehearsal.modes import ModeName
from diagnose.rehearsal.protocol import Reply

SCRIPT = "model = Classifier(num_labels=2)\n"


def weight(name="w", **changes):
    fields = {"origin": "pretrained", "trainable": True, "used": True, "in_optimizer": True, "has_gradient": True}
    return Weight(name, **fields | changes)


def trained(*weights, classes=2, values=(0, 1), **changes):
    run = Run(
        finished=True,
        model=Model(Built("Classifier")),
        losses=[Loss("cross_entropy", "classes", [4, classes], [4], False, classes)],
        targets=Targets(rows=4, supervised=4, values=list(values)),
        weights=[weight(), *weights],
        backward_passes=1,
        steps_with_gradients=1,
    )
    return Evidence([run], **{"finished": True, "model_shape": "twin"} | changes)


def crashed(message="boom", error_type="RuntimeError", phase="forward", **changes):
    stop = Stop("exception", message, error_type, [Site("train.py", 1)], phase, perturbed=True, after_model_ran=True)
    return trained(**{"finished": False, "stop": stop} | changes)


@pytest.fixture
def codes(probes, make_job):
    def assess(twin, full=None):
        by_mode = {ModeName.TWIN: twin, ModeName.FULL_SHAPE: full}
        assessment = Assessor(probes, lambda program, mode, _: Case(program, by_mode[mode])).assess(make_job(SCRIPT))
        return [code for code, _ in assessment.faults], assessment.evidence

    return assess


def test_a_crash_that_only_the_twin_has_is_not_reported(codes):
    found, evidence = codes(crashed(), trained(model_shape="full"))

    assert (found, evidence.finished) == ([], True)


def test_a_crash_that_repeats_at_full_shape_is_reported(codes):
    assert codes(crashed(), crashed(model_shape="full"))[0] == ["crash"]


@pytest.mark.parametrize(
    "full",
    [
        crashed("other", model_shape="full", batches_trimmed=True),
        crashed("other", "NotImplementedError", model_shape="weightless"),
        Evidence(stop=Stop("memory", "too big")),
    ],
)
def test_a_crash_that_cannot_be_confirmed_is_doubtful(full, codes):
    found, evidence = codes(crashed(), full)

    assert (found, evidence.stop.kind) == ([], "doubtful")


def test_a_gradient_finding_needs_the_full_shape_too(codes):
    starved = trained(weight("cut", has_gradient=False, cut="detach"))

    assert codes(starved, starved)[0] == ["labels-no-gradient"]
    assert codes(starved, trained(model_shape="full"))[0] == []


@pytest.mark.parametrize("idle", [{"used": False}, {}, {"cut": "no_grad"}, {"cut": "detach", "in_optimizer": False}])
def test_a_tower_a_pooler_or_a_fixed_encoder_is_no_fault(idle, codes):
    assert codes(trained(weight("idle", has_gradient=False, **idle)))[0] == []


class Scripted:
    """Answers with one evidence for the original job, and another for any patched copy."""

    def __init__(self, original, patched):
        self.answers = original, patched

    def rehearse_together(self, job, *_):
        return [Reply(copy.deepcopy(self.answers[job.entry.text != SCRIPT]))]


@pytest.mark.parametrize(
    ("patched", "status"),
    [
        (trained(classes=3, values=(0, 1, 2)), "verified"),
        (trained(values=(0, 1, 2)), "failed"),
        (trained(weight(has_gradient=False, cut="detach"), classes=3, values=(0, 1, 2)), "failed"),
        (crashed(classes=3, values=(0, 1, 2)), "failed"),
        (Evidence(stop=Stop("unavailable", "offline")), "unverified"),
    ],
)
def test_only_a_proved_fix_is_written(patched, status, probes, make_job, tmp_path):
    rehearser = Scripted(trained(values=(0, 1, 2)), patched)

    result = Checker(probes, rehearser, Options(fix=True, unsafe_fixes=True)).check(make_job(SCRIPT))

    assert [(each.fix.status, each.fix.applied) for each in result.findings] == [(status, status == "verified")]
    assert ((tmp_path / "train.py").read_text() != SCRIPT) == (status == "verified")


def test_a_recorder_that_failed_is_never_a_pass(probes, make_job):
    result = Checker(probes, Scripted(trained(gaps=[Gap("", "", "a loss")]), None)).check(make_job(SCRIPT))

    assert result.exit_code is ExitCode.INCONCLUSIVE


@pytest.mark.parametrize(("interval", "status"), [(50, "passed"), (500, "inconclusive")])
def test_a_sample_of_unknown_share_proves_only_the_evaluations_that_it_reaches(interval, status, probes, make_job):
    schedule = Schedule(100, 100, "steps", interval, evaluations=1, last_step=100, first_steps=[100], estimated=True)
    run = Run(finished=True, schedule=schedule, evaluations=[Evaluation("scheduled", keys=["eval_loss"])])
    rehearser = Scripted(Evidence([run], finished=True, lengths_unknown=True), None)

    result = Checker(probes, rehearser, Options(Selection(select=["eval"]))).check(make_job(SCRIPT))

    assert result.probes[2].status == status


def test_what_the_user_left_out_is_skipped_and_no_cause_for_doubt(probes, make_job):
    rehearser = Scripted(Evidence(finished=True, runs=[Run()]), None)  # `labels` would have doubts.

    result = Checker(probes, rehearser, Options(Selection(select=["setup"]))).check(make_job(SCRIPT))

    assert [probe.status for probe in result.probes] == ["passed"] + ["skipped"] * (len(probes) - 1)
    assert result.exit_code is ExitCode.CLEAN
