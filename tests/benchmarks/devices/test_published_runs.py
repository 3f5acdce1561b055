"""The published GPU runs, scored with their rebuilt job changed to do what their sources really ran."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from diagnose.jobs.libraries import installed
from support.jobs import changed

from .timed_runs import RUNS

pytestmark = pytest.mark.skipif(not RUNS.exists(), reason="needs the published runs")

CHECKPOINTING = """\
if row["gradient_checkpointing"]:
    model.gradient_checkpointing_enable({"use_reentrant": False})
    model.enable_input_require_grads()
"""
AS_RUN = """\
from torch.utils.checkpoint import checkpoint
from transformers.integrations import sdpa_attention

is_old = row["source"] == "fms-acceleration"  # It ran on transformers 4.48.


def loss_on_a_shifted_copy(logits, labels, vocab_size, **_):
    scores = logits if model.config.model_type == "gpt_bigcode" else logits.float()
    return torch.nn.functional.cross_entropy(scores[:, :-1].reshape(-1, vocab_size), labels[:, 1:].reshape(-1))


class CheckpointedFromOutside(torch.nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, hidden, *args, **options):
        return checkpoint(lambda each: self.layer(each, *args, **options), hidden, use_reentrant=True)


if row["source"] == "fitcheck":  # It expands grouped keys and values before the kernel.
    sdpa_attention.use_gqa_in_sdpa = lambda *_: False
if is_old:
    model.loss_function = loss_on_a_shifted_copy
    layers = model.transformer.h if model.config.model_type == "gpt_bigcode" else model.model.layers
    for number, layer in enumerate(layers):
        layers[number] = CheckpointedFromOutside(layer)
elif row["gradient_checkpointing"]:
    model.gradient_checkpointing_enable({"use_reentrant": False})
if row["gradient_checkpointing"]:
    model.enable_input_require_grads()
"""
SHARDING = '"fsdp": "full_shard auto_wrap"'


def totals(folder, wanted):
    published = json.loads(RUNS.read_text())
    (folder / "data").mkdir()
    (folder / "data" / RUNS.name).write_text(json.dumps({"rows": list(filter(wanted, published["rows"]))}))
    job = RUNS.with_name("gpu_run_job.py")
    as_run = changed(job.read_text(), CHECKPOINTING, AS_RUN, SHARDING, SHARDING + ', "fsdp_config": {"version": 1}')
    (folder / "data" / job.name).write_text(as_run)
    scorer = shutil.copyfile(RUNS.parents[1] / "score_gpu.py", folder / "score_gpu.py")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    printed = subprocess.check_output([sys.executable, scorer], env=os.environ | {"PATH": path}, text=True)
    print(f"\n{printed}")
    return json.loads(printed.splitlines()[-1])


def quantizes_experts(row):
    return "mixtral" in row["name"] and bool(row["quantization"])


@pytest.mark.parametrize("card", ["t4", "rtx4080"])
def test_a_small_card(card, tmp_path):
    scored = totals(tmp_path, lambda row: row["name"].startswith(card))

    assert scored["allocated_bytes"]["mean"] <= 0.005
    assert scored["reserved_bytes"]["mean"] <= 0.04
    assert scored["step_seconds"]["mean"] <= 0.15


def test_an_a100(tmp_path):
    """Only transformers 4 quantizes experts, so those rows are scored there and the others on version 5."""
    is_version_4 = installed("transformers").startswith("transformers 4.")

    scored = totals(tmp_path, lambda row: row["name"].startswith("a100") and quantizes_experts(row) == is_version_4)

    assert scored["right_verdicts"] == scored["rows"]
    assert scored["allocated_bytes"]["mean"] <= 0.03
    assert scored["step_seconds"]["mean"] <= 0.15
