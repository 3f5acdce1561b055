"""A module of the job's own is checked at any size."""

import numpy as np
import pytest

from diagnose.engine.selection import Selection
from diagnose.memory.device.choice import choose_target
from diagnose.records.errors import ExitCode
from diagnose.records.sizes import GIB
from diagnose.rehearsal.modes import ModeName

DECODER = """\
import numpy as np
import torch
from torch import nn

WIDTH, LAYERS, LENGTH, ROWS = 768, 12, 1024, 4
device = torch.accelerator.current_accelerator().type if torch.accelerator.is_available() else "cpu"


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens = nn.Embedding(50257, WIDTH)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, 16, 4 * WIDTH, batch_first=True) for _ in range(LAYERS)
        )
        self.head = nn.Linear(WIDTH, 50257, bias=False)
        self.head.weight = self.tokens.weight

    def forward(self, tokens):
        hidden = self.tokens(tokens)
        for block in self.blocks:
            hidden = block(hidden)
        return self.head(hidden)


data = np.memmap("tokens.bin", np.uint16, "r")
model = Decoder().to(device)
optimizer = torch.optim.AdamW(model.parameters())
step = 0
while True:
    starts = torch.randint(len(data) - LENGTH - 1, (ROWS,))
    rows = torch.stack([torch.from_numpy(data[at : at + LENGTH + 1].astype(np.int64)) for at in starts]).to(device)
    loss = nn.functional.cross_entropy(model(rows[:, :-1]).flatten(0, 1), rows[:, 1:].flatten())
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    step += 1
    if step >= 600_000:
        break
torch.save(model.state_dict(), "model.pt")
"""


@pytest.fixture(autouse=True)
def tokens(tmp_path):
    np.random.default_rng(0).integers(0, 50257, 100_000, np.uint16).tofile(tmp_path / "tokens.bin")


def test_a_decoder_of_124_million_weights_passes(check, make_job):
    result = check(make_job(DECODER), ("t4", None, None), ram=64 * GIB)

    assert (result.findings, result.exit_code) == ([], ExitCode.CLEAN), result.probes
    assert result.memory.device.peak_allocated_bytes > 124e6 * 16


@pytest.mark.parametrize("size", ["4096, 34, 1024, 4", "64, 1, 1024, 64"], ids=["7 billion weights", "13 GB of logits"])
def test_what_would_fill_this_machine_is_never_allocated(size, rehearser, make_job):
    evidence = rehearser.rehearse(make_job(DECODER.replace("768, 12, 1024, 4", size)), ram_cap=2 * GIB)

    assert (evidence.stop, evidence.gaps, evidence.model_shape) == (None, [], "weightless")
    assert all(each.has_gradient for each in evidence.runs[0].weights)


def test_a_fault_shows_without_values(check, make_job):
    script = DECODER.replace("self.head(hidden)", "self.head(hidden.detach())")

    result = check(make_job(script), selection=Selection(select=["labels"]))

    assert [(each.code, each.fix.status) for each in result.findings] == [("labels-no-gradient", "verified")]


def test_a_folder_of_many_sounds_is_sampled_with_its_transcripts(rehearser, make_job, tmp_path):
    (tmp_path / "clips").mkdir()
    for number in range(3000):
        for suffix in ("wav", "txt"):
            (tmp_path / f"clips/{number}.{suffix}").write_bytes(b"x")
    script = "import glob\nsounds = glob.glob('clips/*.wav')\nprint(len(sounds), len(glob.glob('clips/*.txt')))"

    evidence = rehearser.rehearse(make_job(script))

    assert (evidence.output.split()[-2:], evidence.lengths_unknown) == (["256", "256"], True)


@pytest.mark.parametrize(
    "batches", ["rows.T.split(8, dim=1)", "DataLoader(rows, 8, collate_fn=lambda b: torch.stack(b).T)"]
)
def test_a_batch_with_the_sequence_first_has_its_rows_and_tokens_told_apart(batches, rehearser, make_job):
    script = f"""\
import torch
from torch.utils.data import DataLoader

class Reader(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.memory = torch.nn.Embedding(99, 16), torch.nn.GRU(16, 16)

    def forward(self, tokens):
        return self.memory(self.table(tokens))[0]

model, rows = Reader().cuda(), torch.randint(99, (64, 35))
for tokens in {batches}:
    model(tokens.cuda()).sum().backward()
"""
    (reply,) = rehearser.rehearse_together(make_job(script), [ModeName.TRACE], target=choose_target("t4", None, None))

    assert [each.shape[:2] for each in reply.trace.sections if each.kind == "training"] == [(8, 35)]
