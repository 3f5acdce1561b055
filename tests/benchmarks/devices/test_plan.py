"""A plan over the ten default devices beside `check`: its processor time, and whether the two agree."""

import json
import os
import subprocess
import sys

import pytest

import diagnose
from diagnose.engine.planning.devices import DEFAULT_DEVICES
from support.files import model_files

from .specs import LLAMA_1B, LLAMA_8B

MODELS = {"1B": LLAMA_1B, "8B": LLAMA_8B}
SCRIPT = """\
import torch
from datasets import load_dataset
from transformers import AutoModelForCausalLM, AutoTokenizer, DataCollatorForLanguageModeling
from transformers import Trainer, TrainingArguments

print("Training on", torch.cuda.get_device_name())
tokenizer = AutoTokenizer.from_pretrained("model")
model = AutoModelForCausalLM.from_pretrained("model", dtype="bfloat16")
data = load_dataset("text", data_files="corpus.txt", split="train")
data = data.map(lambda rows: tokenizer(rows["text"], max_length=1024, truncation=True), batched=True)
args = TrainingArguments("out", per_device_train_batch_size=8, bf16=True)
Trainer(model, args, DataCollatorForLanguageModeling(tokenizer, mlm=False), data).train()
"""
SEVERITIES = {"fits": set(), "may_not_fit": {"warning"}, "does_not_fit": {"error"}}


@pytest.fixture(params=MODELS)
def job(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model").mkdir()
    for name, content in (model_files("decoder") | {"config.json": json.dumps(MODELS[request.param]).encode()}).items():
        (tmp_path / "model" / name).write_bytes(content)
    lines = (" ".join(f"w{(n + k) % 60}" for k in range(100 + n * 37 % 900)) for n in range(2000))
    (tmp_path / "corpus.txt").write_text("\n".join(lines))
    (tmp_path / "train.py").write_text(SCRIPT)
    return "train.py"


def cold(*words):
    """The result, and the processor time of the command and all its processes, which other loads change little."""
    start = os.times()
    command = [sys.executable, "-m", "diagnose", *words, "--format", "json", "--ram", "256GiB"]
    done = subprocess.run(command, capture_output=True, text=True)
    end = os.times()
    assert done.returncode in (0, 1), done.stdout + done.stderr
    return json.loads(
        done.stdout
    ), end.children_user + end.children_system - start.children_user - start.children_system


def test_ten_devices_take_at_most_twice_one_check(job):
    """The check is that of the largest card, which has the least to fix and so is the quickest."""
    plan, ours = cold("plan", job, "--device", ",".join(DEFAULT_DEVICES))
    _, one = cold("check", job, "--device", DEFAULT_DEVICES[-1])
    print(f"\n{len(plan['devices'])} devices in {plan['traces']} traces: {ours:.1f} s / {one:.1f} s = {ours / one:.2f}")

    assert len(plan["devices"]) == 10 and ours <= 2 * one


@pytest.mark.parametrize("half", [0, 1])
def test_each_row_is_what_a_check_says(job, half):
    def training(memory):
        return memory.device.peak_allocated_bytes, next(
            each.largest_batch for each in memory.device.phases if each.phase == "training"
        )

    with diagnose.Diagnose() as session:
        plan = session.plan(job, device=DEFAULT_DEVICES[half::2], ram="256GiB")
        print(f"\n{plan}")
        for row in plan.devices:
            check = session.check(job, device=row.device, ram="256GiB", select=["setup", "device", "placement"])
            faults = [each for each in check.findings if each.remains]
            fixes = [each.fix for each in faults if each.fix and each.fix.status == "verified"]
            last = check.fixed or check

            assert {each.severity for each in faults if not each.behind_fix} == SEVERITIES[row.verdict]
            assert (row.footprint.peak_allocated_bytes, row.footprint.largest_batch) == training(check.memory)
            assert {each.diff for each in (row.change.fixes if row.change else [])} == {each.diff for each in fixes}
            assert (row.change or row).footprint.peak_allocated_bytes == training(last.memory)[0]
            # Two estimates of one job on one card differ a little too.
            assert row.time.range_seconds == pytest.approx(last.time.range_seconds, rel=0.1)
            print(row.device, "agrees")
