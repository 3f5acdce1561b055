"""Under Lightning the backward pass runs inside the optimizer's step, and a scheduler steps once in each epoch."""

import pytest

from diagnose.engine.selection import Selection
from diagnose.records.errors import ExitCode
from support.jobs import changed

FIT = """\
import lightning as L
import torch
from torch.utils.data import DataLoader, TensorDataset


class Net(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Linear(16, 3)

    def training_step(self, batch, index):
        return torch.nn.functional.cross_entropy(self.net(batch[0]), batch[1])

    def validation_step(self, batch, index):
        self.log("val_loss", self.training_step(batch, index))

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters())
        scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, self.trainer.estimated_stepping_batches)
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]


data = TensorDataset(torch.randn(500, 16), torch.arange(500) // 170)
train, valid = torch.utils.data.random_split(data, [400, 100])
trainer = L.Trainer(max_epochs=10, accumulate_grad_batches=2, gradient_clip_val=1.0)
trainer.fit(Net(), DataLoader(train, 8, shuffle=True), DataLoader(valid, 8))
"""
BY_DEFAULT = '{"scheduler": scheduler, "interval": "step"}', "scheduler"
BY_EPOCH = changed(
    FIT,
    *BY_DEFAULT,
    "OneCycleLR(optimizer, 0.1, self.trainer.estimated_stepping_batches)",
    "CosineAnnealingLR(optimizer, 10)",
)
QUICK = {"selection": Selection(ignore=["host_memory"]), "ram": 2**36}


@pytest.mark.parametrize("script", [FIT, BY_EPOCH], ids=["by step", "by epoch"])
def test_a_healthy_schedule_is_drawn_to_its_end(script, check, make_job):
    result = check(make_job(script), **QUICK)

    assert (result.findings, result.exit_code) == ([], ExitCode.CLEAN)
    (drawn,) = result.pictures.learning_rates
    assert drawn.total_steps == 250
    assert drawn.rates[-1] < max(drawn.rates) / 20


@pytest.mark.parametrize(
    ("change", "code"),
    [
        (BY_DEFAULT, "optimization-schedule-length"),
        (("DataLoader(train, 8, shuffle=True)", "DataLoader(data, 8, shuffle=True)"), "data-eval-in-training"),
    ],
)
def test_the_fault_is_found(change, code, check, make_job):
    result = check(make_job(changed(FIT, *change)), **QUICK)

    assert [finding.code for finding in result.findings] == [code]
    assert code.startswith("data") or result.findings[0].fix.status == "verified"
