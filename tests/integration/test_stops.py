"""Jobs that do not reach their end. Unchecked is never a pass, and never the job's fault either."""

import pytest

from diagnose.records.errors import ExitCode
from support.files import snapshot
from support.jobs import CLASSIFIER, OWN_LOOP, changed


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("print('hello')", "ended without training"),
        ("import sys\nsys.exit(0)", "train.py:2, the job exits before it trains"),
        ("import sys\nsys.exit('no data')", "train.py:2, the job called sys.exit('no data')"),
        ("import os\nos._exit(7)", "ended its own process with status 7"),
        ("while True:\n    try: input()\n    except Exception: pass", "train.py:2, the job waits for keyboard input"),
        ("import os\nos.kill(os.getpid(), 9)", "killed by SIGKILL"),
        ("import ctypes\nctypes.string_at(0)", "train.py:2, the job was killed by SIGSEGV"),
        ("import argparse\np = argparse.ArgumentParser()\np.add_argument('data')\np.parse_args()", "required: data"),
        ("import no_such_package", "no_such_package is not installed"),
        ("raise LookupError('Resource not found. Use the Downloader')", "a library lacks data"),
        ("import datasets\ndatasets.load_dataset('text', data_files='absent.txt')", "a file is missing"),
        ("open('absent.csv')", "a file is missing"),
        ("import torch\nassert torch.cuda.is_available()", "insists on hardware"),
        (changed(CLASSIFIER, '"encoder"', '"acme/gated"'), "--substitute acme/gated=PATH"),
        ("import datasets\ndatasets.load_dataset('acme/gone')", "--substitute acme/gone=PATH"),
        (
            changed(
                CLASSIFIER, "trainer.train()", "try: trainer.train()\nexcept Exception: pass", "1 - acc", "1 / 0 - acc"
            ),
            "raised ZeroDivisionError: division by zero, and caught that at train.py:23",
        ),
        (changed(OWN_LOOP, "loss.backward()", "(loss * 0).backward()"), "every gradient was zero"),
        (CLASSIFIER + "assert trainer.evaluate()['eval_loss'] < 0.001", "may have caused"),
    ],
    ids=lambda value: value[-25:],
)
def test_the_cause_is_named(script, reason, check, make_job, tmp_path):
    job = make_job(script)
    before = snapshot(tmp_path)

    result = check(job, fix=True)

    assert (result.exit_code, result.findings) == (ExitCode.INCONCLUSIVE, [])
    assert reason in result.probes[1].reason
    stopped = not reason.startswith("every gradient") and script != "print('hello')"
    assert (result.probes[0].status == "inconclusive") == stopped
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("hang", ["time.sleep(600)", "signal.signal(15, signal.SIG_IGN); time.sleep(600)"])
def test_findings_from_before_a_timeout_stand(hang, check, make_job):
    script = changed(OWN_LOOP, "self.body(x)", "self.body(x).detach()") + f"import signal, time\n{hang}"

    result = check(make_job(script), timeout=4)

    assert [(finding.code, finding.fix.status) for finding in result.findings] == [("labels-no-gradient", "unverified")]
    assert result.probes[2].status == "inconclusive"
    assert "still running after 4 s" in result.probes[2].reason


def test_a_rename_is_verified_although_the_model_cannot_be_had(check, make_job):
    script = "import transformers as t\nt.TrainingArguments(no_cuda=True)\nt.AutoModel.from_pretrained('acme/gated')"

    result = check(make_job(script), fix=True)

    assert [finding.fix.applied for finding in result.findings] == [True]
    assert result.exit_code is ExitCode.INCONCLUSIVE


def test_a_removed_name_that_sounds_like_hardware_is_still_found(check, make_job):
    (finding,) = check(make_job("import accelerate\naccelerate.DistributedType.TPU")).findings

    assert (finding.code, finding.fix.summary, finding.fix.status) == ("setup-missing-name", "Use `XLA`.", "verified")


def test_a_fragment_keeps_its_static_findings_and_is_not_edited(check, make_job, tmp_path):
    script = "import transformers as t\n"
    script += "args = t.TrainingArguments(no_cuda=True, compute_metrics=score)\nt.Trainer(model, args)\n"

    result = check(make_job(script), fix=True)

    assert {finding.code for finding in result.findings} == {
        "setup-unknown-argument",
        "setup-misplaced-argument",
        "crash",
    }
    assert (tmp_path / "train.py").read_text() == script


def test_a_name_that_a_library_lacks_is_the_jobs_fault_even_after_a_withheld_answer(check, make_job):
    script = "import json, subprocess\nsubprocess.check_output(['git', 'describe'])\njson.lods('1')\n"

    assert [finding.code for finding in check(make_job(script)).findings] == ["crash"]
