"""The API and the plugin on real rehearsals. This process imports the Trainer, to have live ones."""

import copy
import os
import random
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from datasets import Dataset
from transformers import AutoConfig, AutoModelForSequenceClassification, Trainer, TrainerCallback, TrainingArguments

import diagnose
from diagnose.plugin import html, jobs  # noqa: F401 - pytester would forget them
from support.files import snapshot
from support.jobs import CLASSIFIER, LANGUAGE_MODEL, changed


@pytest.fixture(autouse=True)
def warm_server(rehearser, monkeypatch, tmp_path):
    borrowed = copy.copy(rehearser)
    borrowed.close = lambda: None
    monkeypatch.setattr("diagnose.engine.session.Rehearser", lambda: borrowed)
    monkeypatch.chdir(tmp_path)


def live(kind=Trainer, callbacks=None, **settings):
    model = AutoModelForSequenceClassification.from_config(AutoConfig.from_pretrained("encoder", num_hidden_layers=1))
    rows = Dataset.from_list([{"input_ids": [3, 4 + n % 2], "labels": n % 2, "weight": 0.5} for n in range(16)])
    arguments = TrainingArguments("out", use_cpu=True, save_strategy="no", disable_tqdm=True, **settings)
    optimizer = torch.optim.AdamW(model.parameters())
    return kind(model, arguments, None, rows, rows, callbacks=callbacks, optimizers=(optimizer, None))


def state_of(trainer):
    tensors = [*trainer.model.state_dict().values(), torch.get_rng_state()]
    tensors += [value for each in trainer.optimizer.state.values() for value in each.values()]
    return (
        [each.numpy().tobytes() for each in tensors],
        [(each.grad is None, each.requires_grad) for each in trainer.model.parameters()],
        (trainer.model.training, copy.deepcopy(trainer.state), trainer.args.to_dict()),
        (random.getstate(), np.random.get_state()[1].tobytes(), dict(os.environ), snapshot(Path.cwd())),
    )


def test_a_live_trainer_is_sized_and_gets_a_verified_fix_and_is_left_as_it_was():
    class Saves(TrainerCallback):
        def on_train_end(self, *_, **__):
            Path("result.txt").write_text(f"{trainer.state.global_step}")

    trainer = live(callbacks=[Saves()], eval_steps=2, num_train_epochs=2, bf16=True)
    trainer.train()
    trainer.model(torch.tensor([[3, 4]]), output_hidden_states=True)  # It leaves hooks of the library's.
    Path("result.txt").write_text("mine")
    before = state_of(trainer)

    report = diagnose.check(trainer, device="t4")

    assert state_of(trainer) == before
    assert [(each.code, each.fix.status) for each in report.findings] == [("eval-never-runs", "verified")], str(report)
    weights = sum(each.nbytes for each in trainer.model.parameters())
    assert report.memory.device.breakdown["weights"] == pytest.approx(weights, rel=0.02)
    assert "--fix" not in str(report)


def test_a_live_trainers_own_code_is_rehearsed_and_named():
    class Weighted(Trainer):
        def compute_loss(self, model, inputs, return_outputs=False, **_):
            weight = inputs.pop("weight", torch.ones(1))
            outputs = model(**inputs)
            loss = outputs.loss * weight.mean()
            return (loss, outputs) if return_outputs else loss

    (finding,) = diagnose.check(live(Weighted)).findings

    assert (finding.code, finding.file) == ("labels-column-dropped", __file__)
    assert "inputs.pop" in Path(__file__).read_text().splitlines()[finding.line - 1]
    diagnose.check(live(Weighted, remove_unused_columns=False)).assert_passed()


def test_a_trainer_that_cannot_be_copied_says_which_part():
    trainer = live()
    trainer.compute_metrics = threading.Lock().acquire

    with pytest.raises(diagnose.UsageError, match="compute_metrics cannot be copied"):
        diagnose.check(trainer)


def test_a_fix_does_not_show_the_next_faults_exception_as_its_effect():
    Path("train.py").write_text(
        changed(CLASSIFIER, "eval_strategy", "evaluation_strategy", "processing_class", "tokenizer")
    )

    first, second = (each.fix for each in diagnose.check("train.py", select=["setup"]).findings)

    assert "unexpected keyword argument 'evaluation_strategy'" in first.before["job"]
    assert (first.after["job"], second.after["job"]) == (
        "gets past this, and stops at another fault",
        "runs to the end",
    )


def test_pytest_rehearses_a_job_and_leaves_no_trace(pytester, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("train.py").write_text(changed(CLASSIFIER, '    eval_strategy="steps",\n', "") + "open('ran', 'w')")

    done = pytester.runpytest("--diagnose", "train.py", "--diagnose-options=--ignore host_memory")

    done.assert_outcomes(passed=5, failed=1, skipped=3)
    done.stdout.fnmatch_lines(["warning?eval-never-runs? train.py:*", "*Fix (verified, safe)*"])
    assert not Path("ran").exists() and not Path("out").exists()


@pytest.mark.parametrize("is_secret", [False, True])
def test_the_example_shows_the_answer_as_supervised_unless_it_holds_a_secret(is_secret):
    Path("train.py").write_text(LANGUAGE_MODEL)
    if is_secret:
        Path("train.py").write_text(f"import os\nos.environ['MY_TOKEN'] = 'w2 w3 w4 w5'\n{LANGUAGE_MODEL}")

    rows = diagnose.check("train.py", select=["labels"], include_data=True).pictures.example

    supervised = [token.text for row in rows for token in row.tokens if token.supervised and not token.target]
    assert supervised == [*([""] if is_secret else ["w20", "w21", "w22", "w23", "w24"]), "[EOS]"]
    assert rows[0].tokens[-1].padding
