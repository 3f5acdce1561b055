"""Keras jobs on real TensorFlow: `tox -e keras`."""

import importlib.util
import json
import subprocess
import sys

import pytest

from diagnose.records.errors import ExitCode
from support.files import SPECIAL, model_files, snapshot
from support.jobs import changed
from support.keras_jobs import FOUR_FAULTS, HEALTHY, NO_LABELS, SHIFTED_FOR_OWN_LOSS, SHIFTED_TWICE

pytestmark = pytest.mark.skipif(importlib.util.find_spec("tf_keras") is None, reason="needs TensorFlow")


@pytest.fixture(autouse=True)
def gpt2(tmp_path):
    config = SPECIAL | {"model_type": "gpt2", "n_embd": 192, "n_layer": 3, "n_head": 3, "n_positions": 16}
    (tmp_path / "gpt2").mkdir()
    for name, content in (model_files("decoder") | {"config.json": json.dumps(config).encode()}).items():
        (tmp_path / "gpt2" / name).write_bytes(content)


def fixes(result):
    return [(each.code, each.fix and each.fix.applied) for each in result.findings]


def test_missing_labels_are_fixed_and_the_fixed_script_really_trains(check, make_job, tmp_path):
    from_config = ('LM.from_pretrained("gpt2")', 'LM.from_config(AutoConfig.from_pretrained("gpt2", n_layer=1))')
    script = changed(NO_LABELS, *from_config, "import TFAuto", "import AutoConfig, TFAuto")

    result = check(make_job(script), fix=True, unsafe_fixes=True)

    assert (fixes(result), result.exit_code) == ([("labels-missing", True)], ExitCode.CLEAN), result.probes
    printed = subprocess.run([sys.executable, "train.py"], cwd=tmp_path, capture_output=True, text=True, check=True)
    first, second = map(float, printed.stdout.split())
    assert second < 0.9 * first


def test_faults_that_hide_each_other_are_all_found_and_fixed(check, make_job):
    result = check(make_job(FOUR_FAULTS), fix=True, unsafe_fixes=True)

    codes = ("labels-column-absent", "labels-missing", "labels-shift", "labels-steps-skip-data")
    assert (fixes(result), result.exit_code) == ([(code, True) for code in codes], ExitCode.CLEAN), result.findings


def test_labels_shifted_by_hand_suit_only_a_loss_that_does_not_shift(check, make_job):
    assert fixes(check(make_job(SHIFTED_TWICE), fix=True, unsafe_fixes=True)) == [("labels-shift", True)]
    assert check(make_job(SHIFTED_FOR_OWN_LOSS)).exit_code is ExitCode.CLEAN


def test_a_healthy_job_passes_and_saves_nothing(check, make_job, tmp_path):
    (tmp_path / "kept.h5").write_text("the user's")
    fitting = 'validation_data=batches, steps_per_epoch=3, callbacks=[keras.callbacks.ModelCheckpoint("kept.h5")],'
    saving = 'model.evaluate(batches)\nmodel.save_weights("kept.h5")\nmodel.save_pretrained("gpt2")\n'
    job = make_job(changed(HEALTHY, "epochs=2,", fitting) + saving)
    before = snapshot(tmp_path)

    result = check(job, ("t4", None))

    assert result.findings == []
    assert [probe.name for probe in result.probes if probe.status == "passed"] == ["setup", "labels"]
    assert [probe.name for probe in result.probes if probe.status == "inconclusive"] == ["device_memory"]
    assert snapshot(tmp_path) == before


CLASSIFIER = """\
import os

os.environ["TF_USE_LEGACY_KERAS"] = "1"
from datasets import Dataset
from tensorflow.keras.optimizers import Adam
from transformers import AutoTokenizer, DataCollatorWithPadding, TFAutoModelForSequenceClassification

tokenizer = AutoTokenizer.from_pretrained("encoder")
model = TFAutoModelForSequenceClassification.from_pretrained("encoder", num_labels=2)
data = Dataset.from_list([{**tokenizer("w1 " * (1 + n % 4)), "sentiment": n % 2} for n in range(32)])
collator = DataCollatorWithPadding(tokenizer, return_tensors="np")
batches = data.to_tf_dataset(4, ["input_ids", "attention_mask"], collate_fn=collator, label_cols="label")
model.compile(Adam(1e-4))
model.fit(batches)
arrays = dict(tokenizer(["w1 w2"] * 32, return_tensors="np"))
model.fit(arrays, data.with_format("np")["sentiment"], batch_size=4, validation_split=0.25, epochs=3)
assert len(model.predict(arrays).logits) == 32
"""


def test_a_classifiers_label_column_is_found_under_its_own_name(check, make_job, tmp_path):
    result = check(make_job(CLASSIFIER), fix=True, unsafe_fixes=True)

    assert (fixes(result), result.exit_code) == ([("labels-missing", True)], ExitCode.CLEAN), result
    assert 'label_cols="sentiment"' in (tmp_path / "train.py").read_text()
