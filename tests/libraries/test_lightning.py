"""Lightning jobs: healthy ones are quiet, and each fault is mended in Lightning's own terms."""

import pytest

from diagnose.engine.selection import Selection
from diagnose.records.errors import ExitCode
from diagnose.records.sizes import GIB

FIT = """\
import lightning as L
import torch
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.loggers import WandbLogger
from torch.utils.data import DataLoader, TensorDataset


class Net(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Sequential(torch.nn.Linear(64, 512), torch.nn.ReLU(), torch.nn.Linear(512, 3))

    def training_step(self, batch, index):
        loss = torch.nn.functional.cross_entropy(self.net(batch[0]).mean(1), batch[1])
        return loss

    def validation_step(self, batch, index):
        self.log("val_acc", (self.net(batch[0]).mean(1).argmax(-1) == batch[1]).float().mean())

    test_step = validation_step

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), 1e-3)


def rows(count):
    return TensorDataset(torch.randn(count, 2, 64), torch.arange(count) % 3)


train, valid = DataLoader(rows(4096), batch_size=64, shuffle=True), DataLoader(rows(512), batch_size=8)
saver = ModelCheckpoint(monitor="val_acc", mode="max", every_n_epochs=2)
trainer = L.Trainer(
    accelerator="gpu",
    precision="16-mixed",
    max_epochs=100,
    min_epochs=10,
    check_val_every_n_epoch=2,
    logger=WandbLogger(project="demo"),
    callbacks=[saver, EarlyStopping("val_acc", mode="max")],
)
trainer.fit(Net(), train, valid)
trainer.test(Net.load_from_checkpoint(saver.best_model_path), valid)
"""
T4 = ("t4", None, None)
FAULTS = {
    "labels-no-gradient": ("        return loss", "        return loss.detach().requires_grad_()"),
    "eval-never-runs": ("validation_step", "val_step"),
    "eval-best-metric-missing": ('monitor="val_acc"', 'monitor="valid_acc"'),
    "eval-best-metric-direction": ('"val_acc", mode="max")]', '"val_acc")]'),
}


@pytest.mark.parametrize("name", ["lightning", "pytorch_lightning"])
def test_a_healthy_job_passes_every_probe_under_either_name(name, check, make_job):
    script = (
        FIT if name == "lightning" else FIT.replace("lightning.pytorch", name).replace("lightning as", f"{name} as")
    )

    result = check(make_job(script), T4, ram=64 * GIB)

    statuses = {each.name: (each.status, each.reason) for each in result.probes}
    assert (result.findings, result.exit_code) == ([], ExitCode.CLEAN), statuses
    assert {statuses[each][0] for each in ("setup", "labels", "eval", "host_memory", "device_memory")} == {"passed"}
    assert result.pictures.schedules[0].total_steps == 6400


@pytest.mark.parametrize("code", FAULTS)
def test_a_fault_is_found_and_mended(code, check, make_job):
    script = FIT.replace(*FAULTS[code])
    if code == "eval-never-runs":  # Nothing is then logged to monitor.
        script = script.partition("saver =")[0] + "L.Trainer(max_epochs=9).fit(Net(), train, valid)\n"
        script = script.replace("    test_step = val_step\n", "")

    result = check(make_job(script), selection=Selection(ignore=["host_memory"]))

    assert [(each.code, each.fix and each.fix.status) for each in result.findings] == [(code, "verified")]


def test_a_batch_that_is_too_large_is_accumulated(check, make_job):
    script = FIT.replace("torch.randn(count, 2, 64)", "torch.randn(1, 2**11, 64).expand(count, -1, -1)")
    script = script.replace("(64, 512)", "(64, 2**15)").replace("(512, 3)", "(2**15, 3)")

    result = check(make_job(script), T4, selection=Selection(select=["device_memory"]))

    (finding,) = result.findings
    assert (finding.code, finding.fix.status, finding.fix.safe) == ("device-batch-too-large", "verified", True)
    assert "accumulate_grad_batches=" in finding.fix.diff


def test_a_device_that_the_target_lacks_is_refused(check, make_job):
    script = FIT.replace('"gpu"', '"cuda"')

    result = check(make_job(script), ("mac-24", None, None), selection=Selection(select=["setup"]))

    assert [each.code for each in result.findings] == ["setup-wrong-device"]


def test_a_job_that_the_command_line_interface_builds_is_checked(check, make_job):
    # Rows made inside the hooks would overlap, since Lightning restores the seed after its sanity check.
    script = FIT.partition("train, valid =")[0] + (
        "train, valid = rows(512), rows(64)\n"
        "class Data(L.LightningDataModule):\n"
        "    def train_dataloader(self):\n        return DataLoader(train, batch_size=8, shuffle=True)\n"
        "    def val_dataloader(self):\n        return DataLoader(valid, batch_size=8)\n"
        "from lightning.pytorch.cli import LightningCLI\nLightningCLI(Net, Data)\n"
    )

    result = check(make_job(script, "fit", "--trainer.max_epochs=50", "--trainer.strategy=ddp"), T4, ram=64 * GIB)

    assert result.exit_code is ExitCode.CLEAN, (result.findings, result.probes)


def test_fabric_runs_on_the_target(check, make_job):
    script = FIT.partition("saver =")[0] + (
        "fabric = L.Fabric(accelerator='cuda', devices=4, strategy='ddp', precision='bf16-mixed')\n"
        "fabric.launch()\nmodel = Net().net\n"
        "model, optimizer = fabric.setup(model, torch.optim.AdamW(model.parameters()))\n"
        "for inputs, labels in fabric.setup_dataloaders(train):\n"
        "    fabric.backward(torch.nn.functional.cross_entropy(model(inputs).mean(1), labels))\n"
        "    optimizer.step()\n    optimizer.zero_grad()\n"
    )

    result = check(make_job(script), T4, ram=64 * GIB)

    assert result.exit_code is ExitCode.CLEAN, (result.findings, result.probes)
    assert result.memory.device.peak_allocated_bytes > 0
