"""Lightning's checkpoints are followed through torch alone."""

import pytest

from diagnose.engine.selection import Selection
from diagnose.records.sizes import GIB, MIB
from support.jobs import changed

FIT = """\
import lightning as L
import torch
from torch.utils.data import DataLoader, TensorDataset


class Net(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.body, self.head = torch.nn.Linear(500, 500), torch.nn.Linear(500, 3)

    def training_step(self, batch, index):
        return torch.nn.functional.cross_entropy(self.head(self.body(batch[0])), batch[1])

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


net = Net()
trainer = L.Trainer(max_epochs=3, logger=False)
trainer.fit(net, DataLoader(TensorDataset(torch.randn(64, 500), torch.arange(64) % 3), batch_size=8, shuffle=True))
"""
ONLY = {"selection": Selection(["checkpoint", "crash"]), "ram": 64 * GIB}


def test_a_checkpoint_is_sized_with_its_optimizer(check, make_job):
    assert check(make_job(FIT), disk=4 * MIB, **ONLY).findings == []

    (finding,) = check(make_job(FIT), disk=2 * MIB, **ONLY).findings

    assert finding.code == "checkpoint-disk-full"
    assert finding.evidence["checkpoint_bytes"] == pytest.approx(12 * 501 * 503, rel=0.02)


def test_a_body_that_is_saved_without_its_head_is_found(check, make_job):
    script = changed(FIT, "logger=False", "logger=False, enable_checkpointing=False")
    script += 'torch.save(net.body.state_dict(), "net.pt")\n'

    (finding,) = check(make_job(script), **ONLY).findings

    assert (finding.code, finding.fix.status) == ("checkpoint-weights-left-out", "verified")
