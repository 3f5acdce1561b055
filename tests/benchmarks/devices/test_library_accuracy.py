"""The traced memory of jobs without a Trainer, against the real CPU allocator."""

import subprocess
import sys

import pytest

from diagnose.jobs.job import load_job
from diagnose.memory.device.choice import choose_target
from diagnose.memory.device.forecast import Forecast
from diagnose.rehearsal.modes import ModeName

from .test_accuracy import errors

DECODER = """\
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.LayerNorm(256), nn.LayerNorm(256)
        self.heads, self.joined = nn.Linear(256, 768), nn.Linear(256, 256)
        self.wide = nn.Sequential(nn.Linear(256, 1024), nn.GELU(), nn.Linear(1024, 256))

    def forward(self, x):
        parts = self.heads(self.first(x)).unflatten(2, (3, 4, 64)).permute(2, 0, 3, 1, 4)
        x = x + self.joined(F.scaled_dot_product_attention(*parts, is_causal=True).transpose(1, 2).flatten(2))
        return x + self.wide(self.second(x))


def loss_of(net, tokens):
    return F.cross_entropy(net(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten())


net = nn.Sequential(nn.Embedding(8000, 256), *(Block() for _ in range(4)), nn.Linear(256, 8000))
loader = DataLoader(torch.randint(8000, (16, 257)), batch_size=4)
"""
JOBS = {
    "own module": DECODER
    + """\
optimizer = torch.optim.AdamW(net.parameters())
for tokens in loader:
    loss_of(net, tokens).backward()
    optimizer.step()
    optimizer.zero_grad()
""",
    "lightning": DECODER
    + """\
import lightning


class Task(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = net

    def training_step(self, tokens):
        return loss_of(self.net, tokens)

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


trainer = lightning.Trainer(max_epochs=1, accumulate_grad_batches=2, logger=False, enable_checkpointing=False)
trainer.fit(Task(), loader)
""",
    "diffusers": """\
import torch
from diffusers import DDPMScheduler, UNet2DModel

net = UNet2DModel(
    32,
    block_out_channels=(64, 128),
    down_block_types=("DownBlock2D", "AttnDownBlock2D"),
    up_block_types=("AttnUpBlock2D", "UpBlock2D"),
)
noising, optimizer = DDPMScheduler(), torch.optim.AdamW(net.parameters())
for images in torch.utils.data.DataLoader(torch.randn(24, 3, 32, 32), batch_size=8):
    noise, times = torch.randn_like(images), torch.randint(1000, (8,))
    torch.nn.functional.mse_loss(net(noising.add_noise(images, noise, times), times).sample, noise).backward()
    optimizer.step()
    optimizer.zero_grad()
""",
}
MEASURE = """\
import itertools, runpy, torch
with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profiler:
    runpy.run_path("job.py", run_name="__main__")
events = [each for each in profiler.profiler.kineto_results.events() if each.name() == "[memory]"]
print("\\n", max(itertools.accumulate(each.nbytes() for each in sorted(events, key=lambda each: each.start_ns()))))
"""


@pytest.mark.parametrize("name", JOBS)
def test_against_the_cpu_allocator(name, rehearser, benchmark, tmp_path):
    if name != "own module":
        pytest.importorskip(name)
    if choose_target(None, None, None):
        pytest.skip("the reference jobs would run on this machine's accelerator")
    (tmp_path / "job.py").write_text(JOBS[name])
    real = subprocess.run([sys.executable, "-c", MEASURE], cwd=tmp_path, capture_output=True, text=True, check=True)
    job, cpu = load_job("job.py", [], tmp_path), choose_target("cpu", None, None)

    (reply,) = benchmark.pedantic(lambda: rehearser.rehearse_together(job, [ModeName.TRACE], target=cpu))

    assert reply.evidence.finished and not reply.evidence.gaps
    pair = Forecast(reply.trace).highest.allocated, int(real.stdout.split()[-1])
    assert errors(benchmark, {name: pair}, "allocated on the CPU")[1] <= 0.01
