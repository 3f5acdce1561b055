"""Where the sampled rehearsal finds a model's weights: in RAM, on the device, or still in their files."""

import json
import subprocess
import sys

import pytest

from diagnose.engine.selection import Selection
from diagnose.inputs.configs import load_input
from diagnose.jobs.overrides import Overrides
from diagnose.memory.device.choice import choose_target
from diagnose.memory.host.record import Sampling
from diagnose.records.sizes import GIB, MIB
from support.configs import PLANTED, write_data, write_slim
from support.files import model_files

HOST_ONLY = Selection(select=["host_memory"])
WEIGHTS = 172 * MIB  # Of "wordy", in float32.
TABLE = 47 * MIB  # Its largest tensors.

JOB = """\
import torch
from transformers import AutoConfig, AutoModelForCausalLM, BitsAndBytesConfig

build = lambda: AutoModelForCausalLM.from_config(AutoConfig.from_pretrained("wordy"))
load = lambda **options: AutoModelForCausalLM.from_pretrained("stored", **options)
model = {}
with torch.no_grad():
    model(torch.tensor([[3, 4]]))
"""


def store(folder, kind, **config):
    (folder / "stored").mkdir()
    for name, content in model_files(kind).items():
        (folder / "stored" / name).write_bytes(content)
    path = folder / "stored/config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"dtype": "bfloat16"} | config))


@pytest.mark.parametrize(
    ("model", "device", "loading", "running", "runs_on_cpu"),
    [
        ("load(dtype='bfloat16')", None, 0, 0, True),
        ("load(dtype='float32')", None, WEIGHTS, WEIGHTS, True),
        ("load(dtype='float32').to('cuda')", None, WEIGHTS, 0, False),
        ("load(dtype='float32').to(torch.device('cpu'))", "t4", WEIGHTS, WEIGHTS, True),
        ("load(dtype='float32', device_map='auto')", "t4", 2 * TABLE + 9 * MIB, 0, False),
        ("load(dtype='bfloat16', device_map={'model': 0, 'lm_head': 'cpu'}).float()", "t4", TABLE, TABLE, False),
        ("load(quantization_config=BitsAndBytesConfig(load_in_4bit=True))", "t4", 2 * MIB, 0, False),
        ("build().to('meta').to_empty(device=0)", "t4", WEIGHTS, 0, False),
        ("build().cuda()", "t4", WEIGHTS, 0, False),
    ],
)
def test_what_each_way_of_loading_leaves_in_ram(
    model, device, loading, running, runs_on_cpu, rehearser, make_job, tmp_path
):
    store(tmp_path, "wordy")
    target = choose_target(device, None, None) if device else None

    (reply,) = rehearser.rehearse_together(
        make_job(JOB.format(model)), [Sampling(8 * GIB, shallow=True)], target=target
    )

    assert reply.evidence.finished, reply.evidence.stop
    uses = [each.model for each in reply.sampled.stretches]
    assert max(each.weights + each.results for each in uses) == pytest.approx(loading, abs=3 * MIB)
    assert (uses[-1].weights, uses[-1].runs_on_cpu) == (pytest.approx(running, abs=MIB), runs_on_cpu)


REAL = """\
import psutil, torch
from transformers import AutoConfig, AutoModelForCausalLM
from diagnose.memory.host.reading import own_bytes

AutoModelForCausalLM.from_config(AutoConfig.from_pretrained("wordy"), dtype=torch.bfloat16).save_pretrained("stored")
models = []
for dtype in ("bfloat16", "float32"):
    before = own_bytes(psutil.Process())
    models.append(AutoModelForCausalLM.from_pretrained("stored", dtype=dtype))
    print(own_bytes(psutil.Process()) - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells mapped pages from the others")
def test_transformers_really_copies_only_the_weights_that_it_converts(rehearser, make_job, tmp_path, monkeypatch):
    monkeypatch.setenv("MALLOC_MMAP_THRESHOLD_", "65536")  # So that no weight reuses freed memory.
    done = subprocess.run([sys.executable, "-c", REAL], cwd=tmp_path, capture_output=True, check=True)
    config = json.loads((tmp_path / "stored/config.json").read_text())
    (tmp_path / "stored/config.json").write_text(json.dumps(config | {"dtype": "float32"}))  # The headers know better.

    job = make_job(JOB.format("load(dtype='bfloat16'); other = load(dtype='float32')"))
    run = rehearser.rehearse_together(job, [Sampling(8 * GIB)])[0].sampled

    assert list(map(int, done.stdout.split())) == pytest.approx([0, WEIGHTS], abs=20 * MIB)
    use = run.stretches[-1].model
    assert (use.weights, use.mapped) == pytest.approx((WEIGHTS, WEIGHTS / 2), abs=MIB)


def test_a_configs_model_is_sized_and_fixed_in_its_keys(check, tmp_path, tight_ram):
    planted = PLANTED["LLaMA-Factory"]
    write_data(tmp_path)
    write_slim(tmp_path)
    (tmp_path / planted.file).write_text(planted.text)
    job = load_input(planted.file, (), tmp_path, Overrides())

    (finding,) = check(job, ram=tight_ram, selection=HOST_ONLY).findings

    assert (finding.code, finding.fix.status, finding.fix.safe) == ("host-batch-too-large", "verified", True)
    assert planted.batch_key in planted.text.splitlines()[finding.line - 1]
    assert "gradient_accumulation_steps: " in finding.fix.diff


OWN = """\
import torch

model = torch.nn.Sequential(*(torch.nn.Linear(2048, 2048) for _ in range(24)))
model.cuda()(torch.rand(4, 2048, device="cuda"))
"""


def test_a_model_of_the_users_own_is_built_on_the_gpu(check, make_job, tight_ram):
    (finding,) = check(make_job(OWN), ("t4", None), ram=tight_ram, selection=HOST_ONLY).findings

    assert (finding.code, finding.line, finding.fix.status) == ("host-model-too-big", 3, "verified")
    assert '+with torch.device("cuda"):' in finding.fix.diff


OWN_LOOP = """\
import torch
from transformers import AutoModelForCausalLM

model = AutoModelForCausalLM.from_pretrained("decoder", vocab_size=20_000, ignore_mismatched_sizes=True)
optimizer = torch.optim.AdamW(model.parameters())
for batch in torch.utils.data.DataLoader(torch.randint(60, (512, 16)), batch_size=128):
    loss = model(batch, labels=batch).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
"""


def test_a_batch_of_the_users_own_loop_is_one_fault_on_all_of_its_lines(check, make_job, tight_ram):
    (finding,) = check(make_job(OWN_LOOP), ram=tight_ram, selection=HOST_ONLY).findings

    assert (finding.code, finding.line) == ("host-batch-too-large", 6)
    assert (finding.fix.status, finding.fix.safe) == ("verified", False)
