"""Liger and offload as fixes, where a batch of one row with checkpointing is still too much."""

import json
import subprocess
import sys

import pytest

from .specs import llama

JOB = """\
import transformers

model = transformers.AutoModelForCausalLM.from_pretrained("model")
rows = [dict.fromkeys(["input_ids", "labels"], [3 + n] * {tokens}) for n in range(4)]
args = transformers.TrainingArguments("out", per_device_train_batch_size=1, optim="sgd", save_strategy="no")
transformers.Trainer(model, args, train_dataset=rows).train()
"""


@pytest.mark.parametrize(
    ("config", "tokens", "memory", "setting"),
    [
        (llama(128, 2, 2, 2, 256, vocabulary=128000), 1024, "2GiB", "use_liger_kernel=True"),
        (llama(512, 64, 4, 4, 64, "granite", 64), 4096, "1500MiB", "'offload': True"),
    ],
    ids=["large logits", "many layers"],
)
def test_the_fix_is_found_and_verified(config, tokens, memory, setting, tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/config.json").write_text(json.dumps(config | {"max_position_embeddings": tokens}))
    (tmp_path / "train.py").write_text(JOB.format(tokens=tokens))
    options = ["--device", "cuda", "--memory", memory, "--ram", "64GiB", "--select", "device_memory"]
    options += ["--fix", "--unsafe-fixes"]

    done = subprocess.run(
        [sys.executable, "-m", "diagnose", "check", "train.py", *options], cwd=tmp_path, capture_output=True, text=True
    )

    assert setting in (tmp_path / "train.py").read_text(), done.stdout + done.stderr
    assert done.returncode == 0
