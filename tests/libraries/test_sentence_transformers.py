"""sentence-transformers: its two trainers and `fit`."""

import pytest

from diagnose.engine.selection import Selection
from diagnose.records.errors import ExitCode
from diagnose.records.sizes import GIB
from support.library_jobs import EMBEDDING, FIT, RERANKER, found, passed

MEMORY = Selection(select=["device_memory"])
LARGE = EMBEDDING.replace("size=16", "size=512")


def test_all_probes_answer_for_a_twin_under_layers_of_the_real_width(check, make_job):
    result = check(make_job(EMBEDDING), ("t4", None), ram=64 * GIB)

    assert (result.findings, result.exit_code) == ([], ExitCode.CLEAN), result.probes
    assert passed(result) >= {"setup", "labels", "eval", "host_memory", "device_memory", "data", "optimization"}


def test_the_twin_is_enough_and_a_cached_loss_cuts_nothing_off(rehearser, make_job):
    evidence = rehearser.rehearse(make_job(EMBEDDING.replace("MultipleNeg", "CachedMultipleNeg")))

    assert (evidence.model_shape, evidence.stop, evidence.gaps) == ("twin", None, [])
    assert not any(weight.cut for weight in evidence.runs[0].weights)


def test_a_batch_of_negatives_that_is_too_large_gets_the_cached_loss(check, make_job):
    (finding,) = check(make_job(LARGE), ("cuda", "1.25GiB"), selection=MEMORY).findings

    assert (finding.code, finding.fix.status, finding.fix.safe) == ("device-batch-too-large", "verified", True)
    assert "CachedMultipleNegativesRankingLoss(model, mini_batch_size=" in finding.fix.diff
    assert "+    per_device_train_batch_size" not in finding.fix.diff


def test_a_rerankers_longest_row_is_traced_and_its_batch_is_divided(check, make_job):
    script = RERANKER.replace("size=16", "size=128")

    (finding,) = check(make_job(script), ("cuda", "1.5GiB"), selection=MEMORY).findings

    assert (finding.code, finding.fix.status, finding.fix.safe) == ("device-batch-too-large", "verified", True)
    assert "gradient_accumulation_steps" in finding.fix.diff


def test_fit_trains_on_every_row_of_its_loader(rehearser, make_job):
    (run,) = rehearser.rehearse(make_job(FIT)).runs

    assert (run.finished, run.schedule.total_steps, run.targets.rows) == (True, 16, 256)


def test_the_batch_of_fit_is_lowered_in_its_loader(check, make_job):
    script = FIT.replace("batch_size=32", "batch_size=256")

    (finding,) = check(make_job(script), ("cuda", "1GiB"), selection=MEMORY).findings

    assert "DataLoader(" in script.splitlines()[finding.line - 1]
    assert (finding.fix.status, finding.fix.safe) == ("verified", False)


@pytest.mark.parametrize(
    ("script", "code"),
    [
        (FIT.replace("num_labels=3", "num_labels=2"), "labels-out-of-range"),
        (RERANKER.replace('eval_strategy="epoch"', "eval_steps=4"), "eval-never-runs"),
    ],
    ids=["labels", "evaluation"],
)
def test_ordinary_faults_are_found(script, code, check, make_job):
    result = check(make_job(script), selection=Selection(select=["labels", "eval", "crash"]))

    assert [each for each, _ in found(result)] == [code]
