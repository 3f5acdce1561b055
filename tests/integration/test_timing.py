"""The work that a trace records: its arithmetic, and how often the full run does it."""

import pytest

from diagnose.engine.check import Checker, Options
from diagnose.engine.selection import Selection
from diagnose.inputs.launches import load_launch
from diagnose.memory.device.choice import choose_target
from diagnose.memory.timing.estimate import estimate_time
from diagnose.rehearsal.modes import ModeName
from support.jobs import CLASSIFIER

OWN_LOOP = """\
import time
import torch
from torch.utils.data import DataLoader


class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return 640

    def __getitem__(self, index):
        end = time.thread_time() + 0.002
        while time.thread_time() < end:
            pass
        return torch.ones(3, 16, 16)


model = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.Flatten(), torch.nn.Linear(784, 10)).cuda()
optimizer = torch.optim.AdamW(model.parameters())
training = DataLoader(Rows(), batch_size=8, num_workers=2)
validation = DataLoader(torch.ones(40, 3, 16, 16), batch_size=4)
for epoch in range(5):
    for number, images in enumerate(training):
        model(images.cuda()).sum().backward()
        if (number + 1) % 4 == 0:
            optimizer.step()
            optimizer.zero_grad()
    with torch.no_grad():
        for images in validation:
            model(images.cuda())
"""

ACCELERATED = """\
import torch
from accelerate import Accelerator


class Attention(torch.nn.Linear):
    def forward(self, rows):
        heads = super().forward(rows).view(2, 128, 4, 16).transpose(1, 2)
        return torch.nn.functional.scaled_dot_product_attention(heads, heads, heads, is_causal=True)


accelerator, model = Accelerator(gradient_accumulation_steps=8, mixed_precision="bf16"), Attention(64, 64)
loader = torch.utils.data.DataLoader(torch.ones(640, 128, 64), batch_size=2)
model, optimizer, loader = accelerator.prepare(model, torch.optim.SGD(model.parameters()), loader)
for rows in loader:
    with accelerator.accumulate(model):
        accelerator.backward(model(rows).sum())
        optimizer.step()
        optimizer.zero_grad()
"""

PHASES = """\
import torch

model = torch.nn.LSTM(8, 16).cuda()
optimizer, batches = torch.optim.SGD(model.parameters()), {"train": 20, "val": 5}
for epoch in range(10):
    for phase in ("train", "val"):
        for _ in range(batches[phase]):
            with torch.set_grad_enabled(phase == "train"):
                loss = model(torch.ones(6, 4, 8).cuda())[0].sum()
            if phase == "train":
                loss.backward()
                optimizer.step()
"""

ENDLESS = """\
import torch

model = torch.nn.Linear(8, 8).cuda()
optimizer, step = torch.optim.SGD(model.parameters()), 0
while True:
    model(torch.ones(4, 8).cuda()).sum().backward()
    step += 1
    if step % 4 == 0:
        optimizer.step()
"""


@pytest.fixture
def trace(rehearser, make_job):
    def run(script, count=None):
        target = choose_target("a100-80", None, None, count)
        (reply,) = rehearser.rehearse_together(make_job(script), [ModeName.TRACE], target=target)
        assert reply.evidence.finished and not reply.evidence.gaps, (reply.evidence.stop, reply.evidence.gaps)
        return reply.trace

    return run


def arithmetic(stretch, kind):
    return sum(kernel.arithmetic * kernel.times for kernel in stretch.kernels if kernel.kind == kind)


def test_a_jobs_own_loops_are_counted_at_their_full_length(trace):
    work = trace(OWN_LOOP).work

    (course,), (evaluation, forward, backward, update) = work.courses, work.stretches
    assert (course.steps, course.batches_per_step) == (100, 4)
    assert [each.calls for each in (forward, backward, update, evaluation)] == [400, 400, 100, 50]
    assert arithmetic(forward, "product") == 2 * 8 * 784 * 10 == arithmetic(backward, "product") / 2
    assert arithmetic(forward, "convolution") == 2 * 8 * 784 * 27 == arithmetic(backward, "convolution")
    assert course.feeding.workers == 2 and course.feeding.batch_seconds > 8 * 0.001


def test_accelerate_accumulates_and_shares_the_batches_out(trace):
    work = trace(ACCELERATED, count=2).work

    (course,), (forward, backward, _) = work.courses, work.stretches
    assert (course.steps, course.batches_per_step) == (20, 8)
    assert arithmetic(forward, "flash") == 2 * 2 * 4 * 128 * 128 * 16 == arithmetic(backward, "flash") / 2.5


def test_a_loop_over_phases_trains_in_only_one_of_them(trace):
    work = trace(PHASES).work

    assert {(each.phase, each.calls) for each in work.stretches} == {("training", 200), ("evaluation", 50)}


def test_an_endless_loop_has_a_step_and_no_total(trace):
    traced = trace(ENDLESS)

    time = estimate_time(traced)
    assert traced.work.courses[0].batches_per_step == 4
    assert time.step_seconds > 0 and time.total_seconds is None


def test_a_trainer_is_counted_with_its_accumulation_its_evaluations_and_its_real_lengths(trace):
    script = CLASSIFIER.replace("n % 5", "n").replace("num_train_epochs=2", "num_train_epochs=6")
    script = script.replace('"out",', '"out", per_device_train_batch_size=2, gradient_accumulation_steps=4,')

    work = trace(script).work

    (course,), (forward, _, update, evaluation) = work.courses, work.stretches
    assert (course.steps, forward.calls, update.calls, evaluation.calls) == (48, 192, 48, 12 * 8)
    assert forward.traced.length == 64 > 1.25 * sum(each.length for each in forward.shapes) / len(forward.shapes)
    assert {each.growth.length for each in forward.kernels if each.kind == "efficient"} == {2}


def test_a_run_beyond_its_time_limit_is_made_to_resume(probes, rehearser, tmp_path):
    (tmp_path / "train.py").write_text(CLASSIFIER.replace("num_train_epochs=2", "max_steps=10**7"))
    (tmp_path / "job.sbatch").write_text("#!/bin/bash\n#SBATCH --time=1:00:00\npython train.py\n")
    options = Options(Selection(["device_memory", "checkpoint-time-limit"]), target=choose_target("t4", None, None))

    result = Checker(probes, rehearser, options).check(load_launch("job.sbatch", [], tmp_path, []))

    (finding,) = result.findings
    assert (finding.code, finding.severity, finding.line) == ("checkpoint-time-limit", "warning", 23)
    assert finding.fix.status == "verified" and "get_last_checkpoint" in finding.fix.diff
    assert result.time.parts.keys() == {"training", "evaluation", "saves"}
