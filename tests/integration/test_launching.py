"""One job gets one answer, however it is launched."""

import shlex
import sys
import venv
from pathlib import Path

import pytest

from diagnose.engine.session import Choices, Plan, Session
from diagnose.records.errors import ExitCode
from diagnose.rehearsal.modes import ModeName
from support.files import snapshot

TRAIN = """\
import argparse
from transformers import AutoModelForCausalLM, Trainer, TrainingArguments

parser = argparse.ArgumentParser()
parser.add_argument("--interval", type=int, default=900)
parser.add_argument("--local_rank", type=int)
options = parser.parse_args()
model = AutoModelForCausalLM.from_pretrained("decoder")
rows = [{"input_ids": [3 + n, 4, 5, 1], "labels": [3 + n, 4, 5, 1]} for n in range(48)]
args = TrainingArguments("out", eval_strategy="steps", eval_steps=options.interval, save_strategy="no")
Trainer(model, args, train_dataset=rows, eval_dataset=rows).train()
"""
OWN_RANKS = """\
import os
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

rank, size = int(os.environ["LOCAL_RANK"]), int(os.getenv("WORLD_SIZE"))
dist.init_process_group("nccl")
torch.cuda.set_device(rank)
side = dist.new_group(backend="gloo")
layers = torch.nn.Linear(64, 512), torch.nn.BatchNorm1d(512), torch.nn.Linear(512, 3)
model = torch.nn.SyncBatchNorm.convert_sync_batchnorm(torch.nn.Sequential(*layers)).to(rank)
model = DistributedDataParallel(model, device_ids=[rank])
optimizer = torch.optim.AdamW(model.parameters())
data = TensorDataset(torch.randn(96, 64), torch.arange(96) % 3)
for inputs, labels in DataLoader(data, batch_size=4, sampler=DistributedSampler(data)):
    loss = torch.nn.functional.cross_entropy(model(inputs.to(rank)), labels.to(rank))
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    dist.all_reduce(loss.detach(), async_op=True).wait()
count, names = torch.ones(1), [None] * size
dist.all_reduce(count)
dist.all_gather_object(names, "a", group=side)
print("ranks", dist.get_rank(), dist.get_world_size(), count.tolist(), names)
dist.barrier()
torch.save(model.module.state_dict(), "model.pt")
dist.destroy_process_group()
"""


@pytest.fixture
def launch(rehearser, tmp_path):
    (tmp_path / "pkg").mkdir()
    (tmp_path / "pkg/train.py").write_text(TRAIN)

    def check(name, command="", session=None, **choices):
        plan = Plan(Choices(**{"device": "t4", "ram": "64GiB", "ignore": ["host_memory"]} | choices), tmp_path)
        return (session or Session(rehearser=rehearser)).check(plan, name, shlex.split(command))

    return check


def answer(result):
    findings = [(each.code, each.file, each.line, each.message) for each in result.findings]
    return result.error, findings, result.probes, result.memory.device, result.memory.ranks


def test_a_job_gets_the_same_findings_and_figures_however_it_is_launched(launch, tmp_path):
    (tmp_path / "run.sh").write_text('N=2\ntorchrun --nproc_per_node "$N" \\\n  -m pkg.train\n')
    venv.create(tmp_path / "env", symlinks=True)
    libraries = [each for each in sys.path if each.endswith("-packages")]
    (next((tmp_path / "env").glob("lib/*/site-packages")) / "libraries.pth").write_text("\n".join(libraries))
    expected = launch("pkg/train.py", devices=2)
    before = snapshot(tmp_path / "env")

    answers = {
        "module": launch(None, "python -m pkg.train", devices=2),
        "accelerate": launch(None, "accelerate launch --multi_gpu --num_processes 2 pkg/train.py"),
        "deepspeed": launch(None, "deepspeed --num_gpus 2 pkg/train.py"),
        "torchrun from a shell script": launch("run.sh"),
    }
    with Session() as other:
        answers["--python"] = launch("run.sh", session=other, python="env")

    assert [each.code for each in expected.findings] == ["eval-too-rare"]
    assert "has only 9" in expected.findings[0].message  # Each of the 2 ranks takes 3 batches in each of 3 epochs.
    assert expected.memory.ranks.devices == 2
    assert {way: answer(each) for way, each in answers.items()} == dict.fromkeys(answers, answer(expected))
    assert "in the job's own interpreter" in answers["--python"].rehearsal
    assert snapshot(tmp_path / "env") == before


def test_a_fix_goes_to_the_variable_of_the_shell_script(launch, tmp_path):
    script = tmp_path / "run.sh"
    script.write_text('cd "$(dirname "$0")"\nEVERY=${EVERY:-900}\npython -m pkg.train --interval "$EVERY"\n')
    script.chmod(0o755)

    result = launch("run.sh", device=None, select=["eval"], fix=True)

    assert [(each.file, each.line, each.fix.status, each.fix.applied) for each in result.findings] == [
        ("run.sh", 2, "verified", True)
    ]
    assert "900" not in script.read_text() and "${EVERY:-" in script.read_text()
    assert (script.stat().st_mode & 0o777, (tmp_path / "pkg/train.py").read_text()) == (0o755, TRAIN)


def test_a_loop_under_ddp_is_rank_0_in_every_mode(launch, tmp_path):
    (tmp_path / "own.py").write_text(OWN_RANKS)

    result = launch(None, "torchrun --nproc_per_node 4 own.py", ignore=[])

    assert (result.exit_code, result.findings) == (ExitCode.CLEAN, []), result.probes
    assert (result.memory.ranks.devices, result.memory.ranks.sharding) == (4, "DDP")
    assert result.memory.device.breakdown["gradients"] > 4 * 64 * 512


@pytest.mark.parametrize(
    ("command", "output"),
    [("torchrun --nproc_per_node 2 own.py", "ranks 0 2 [2.0] ['a', 'a']"), ("python own.py", "ranks 0 1 [1.0] ['a']")],
)
def test_the_other_ranks_do_as_this_one(command, output, rehearser, tmp_path):
    (tmp_path / "own.py").write_text(OWN_RANKS)
    job, options = Plan(Choices(device="t4"), tmp_path).prepare(None, command.split())

    evidence = rehearser.rehearse(job, target=options.target)

    assert (evidence.stop, evidence.gaps) == (None, [])
    assert output in evidence.output


@pytest.mark.parametrize(
    "start",
    [
        'os.environ.update(LOCAL_RANK="0", WORLD_SIZE="2")\ndist.init_process_group("nccl")',
        'assert os.environ["WORLD_SIZE"] == "2"',
    ],
    ids=["its own group", "the Trainer's group"],
)
def test_a_trainer_works_beside_the_jobs_own_use_of_ranks(start, rehearser, tmp_path):
    script = (
        f"import os, torch.distributed as dist\n{start}\n{TRAIN}dist.barrier()\nassert dist.get_world_size() == 2\n"
    )
    (tmp_path / "train.py").write_text(script)
    job, options = Plan(Choices(device="t4"), tmp_path).prepare(None, ["torchrun", "--nproc_per_node", "2", "train.py"])

    replies = rehearser.rehearse_together(job, [ModeName.TWIN, ModeName.TRACE], target=options.target)

    assert [(each.evidence.stop, each.evidence.gaps) for each in replies] == [(None, [])] * 2


def test_a_library_without_a_trainer_finds_the_launcher(rehearser, tmp_path):
    (tmp_path / "ask.py").write_text(
        'import os, string\nprint(string.Template("of $WORLD_SIZE").substitute(os.environ))'
    )
    job, options = Plan(Choices(device="t4"), tmp_path).prepare(None, ["torchrun", "--nproc_per_node", "2", "ask.py"])

    assert "of 2" in rehearser.rehearse(job, target=options.target).output


def test_a_plain_script_finds_no_launcher_and_its_variables_do_not_steer_the_guard(rehearser, tmp_path):
    (tmp_path / "ask.py").write_text(
        'import os\nprint([os.getenv(n) for n in ("RANK", "MINE")], "elsewhere" in str(os.environ))'
    )
    command = "MINE=1 TMPDIR=elsewhere HF_DATASETS_CACHE=elsewhere HTTPS_PROXY=elsewhere python ask.py"
    job, _ = Plan(Choices(), tmp_path).prepare(None, command.split())

    assert "[None, '1'] False" in rehearser.rehearse(job).output


def test_a_module_runs_as_python_runs_it(rehearser, tmp_path):
    files = {"__init__": "print('first')", "data": "ROWS = 3", "go": "from .data import ROWS\nprint(__name__, ROWS)"}
    for name, text in files.items():
        Path(tmp_path, "src/pkg").mkdir(parents=True, exist_ok=True)
        (tmp_path / f"src/pkg/{name}.py").write_text(text)

    for name, command in [(None, ["PYTHONPATH=src", "python", "-m", "pkg.go"]), ("src/pkg/go.py", [])]:
        job, _ = Plan(Choices(), tmp_path).prepare(name, command)
        assert rehearser.rehearse(job).output.split() == ["first", "__main__", "3"]
