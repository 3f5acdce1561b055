"""How many architectures trace, and what a very large model costs to check."""

import json
import re
import statistics
import sys
import time

import psutil
import pytest

from diagnose.memory.device.choice import presets
from diagnose.memory.device.forecast import Forecast
from diagnose.records.sizes import GIB, MIB
from diagnose.rehearsal.modes import ModeName
from support.architectures import TASKS, training_script
from support.files import model_files

from ..timing import hold, import_trainer, seconds
from .specs import LLAMA_8B, llama

LLAMA_70B = llama(8192, 80, 64, 8, 28672, max_position_embeddings=8192)
SCRIPT = """\
from datasets import load_dataset
from transformers import AutoModelForCausalLM, AutoTokenizer, DataCollatorForLanguageModeling
from transformers import Trainer, TrainingArguments

tokenizer = AutoTokenizer.from_pretrained("model")
model = AutoModelForCausalLM.from_pretrained("model", dtype="bfloat16")
data = load_dataset("text", data_files="corpus.txt", split="train")
options = {"max_length": 512, "truncation": True, "padding": "max_length"}
data = data.map(lambda rows: tokenizer(rows["text"], **options), batched=True)
args = TrainingArguments(
    "out", per_device_train_batch_size=1, gradient_accumulation_steps=16, gradient_checkpointing=True, bf16=True
)
Trainer(model, args, DataCollatorForLanguageModeling(tokenizer, mlm=False), data).train()
"""


def write_job(folder, config):
    (folder / "model").mkdir()
    for name, content in (model_files("decoder") | {"config.json": json.dumps(config).encode()}).items():
        (folder / "model" / name).write_bytes(content)
    lines = (" ".join(f"w{(n + k) % 60}" for k in range(10 + n % 150)) for n in range(6500))
    (folder / "corpus.txt").write_text("\n".join(lines))
    (folder / "train.py").write_text(SCRIPT)


@pytest.mark.parametrize("device", ["a100", "mac-64"])
@pytest.mark.parametrize("family", TASKS)
def test_an_architecture_traces(family, device, rehearser, make_job):
    reply = rehearser.rehearse_together(make_job(training_script(family)), [ModeName.TRACE], target=presets()[device])[
        0
    ]

    assert reply.evidence.finished and not reply.evidence.gaps, reply.evidence
    peak = Forecast(reply.trace).highest
    parameters = int(re.search(r"parameters (\d+)", reply.evidence.output)[1])
    assert peak.section.kind == "training"
    assert 2 * parameters <= peak.categories["weights"] < peak.allocated


def test_an_8b_job_with_its_fix_search(tmp_path):
    write_job(tmp_path, LLAMA_8B)
    command = ["-m", "diagnose", "check", "train.py", "--device", "rtx4090", "--diff", "--unsafe-fixes"]
    rounds = [(seconds(command, tmp_path, status=1), import_trainer()) for _ in range(3)]
    ours, importing = map(statistics.median, zip(*rounds, strict=True))
    print(f"\n8B: {ours:.1f} s / {importing:.1f} s for the import = {ours / importing:.2f}")

    assert ours / importing <= 3


def test_a_70b_job_in_little_memory(tmp_path):
    """Proportional set sizes are summed over all processes, so that the pages they share count once."""
    write_job(tmp_path, LLAMA_70B)
    command = [sys.executable, "-m", "diagnose", "check", "train.py", "--device", "h100", "--format", "json"]
    most = 0
    with open(tmp_path / "result.json", "w") as output, psutil.Popen(command, cwd=tmp_path, stdout=output) as check:
        while check.poll() is None:
            try:
                most = max(most, sum(each.memory_full_info().pss for each in (check, *check.children(recursive=True))))
            except psutil.Error:  # A process ended meanwhile.
                continue
            time.sleep(0.05)
    result = json.loads((tmp_path / "result.json").read_text())
    print(f"\n70B: {most / MIB:,.0f} MiB of RAM")

    assert [finding["code"] for finding in result["findings"]] == ["device-model-too-big"]
    hold(most / GIB, target=1.2, limit=1.4)
