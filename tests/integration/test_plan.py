from unittest import mock

import pytest

from diagnose.engine.planning.planner import Planner
from diagnose.engine.selection import Selection
from diagnose.engine.session import Choices, Session
from diagnose.privacy import Disclosure
from support.device_jobs import TRAINER
from support.files import snapshot
from support.jobs import changed

CARDS = """\
[tool.diagnose.devices]
old = { memory = "8GiB", capability = "7.5", tflops = { float32 = 8 }, bandwidth = 300 }
small = { memory = "2GiB", capability = "8.6", tflops = { float32 = 30 }, bandwidth = 600 }
"""
TOKEN = "hf_" + "aB3dE5gH7j" * 3 + "k9Lm"
JOB = changed(
    TRAINER,
    "import os\n",
    "import torch\n\nprint(torch.cuda.get_device_name())\n",
    "    per_device_train_batch_size=4,\n",
    f"    per_device_train_batch_size=16,\n    tf32=True,\n    hub_token={TOKEN!r},\n",
)


@pytest.fixture
def plan(rehearser, tmp_path):
    (tmp_path / "pyproject.toml").write_text(CARDS)

    def run(devices, name, *arguments, prices=(), private=False):
        planner = Planner(Choices(), devices.split(), prices, tmp_path, Disclosure(private))
        return planner.plan_input(Session(rehearser=rehearser), name, arguments)

    return run


def test_a_plan_answers_for_each_card_as_a_check_does(plan, check, make_job, rehearser, tmp_path):
    job = make_job(JOB)
    before = snapshot(tmp_path)

    with mock.patch.object(rehearser, "rehearse_together", wraps=rehearser.rehearse_together) as asked:
        planned = plan("old small l4 a100 rtx4090", None, "python", "train.py", prices=[("a100", 3600)])
    checked = check(job, ("a100", None), selection=Selection(["device"]))

    old, small, _, a100, _ = planned.devices
    assert [row.verdict for row in planned.devices] == ["refused", "does_not_fit", "fits", "fits", "fits"]
    assert (old.codes, old.change.label) == (["setup-refused-argument"], "setup fix")
    assert small.change.label.startswith("batch ") and not small.change.alters_learning
    assert small.change.footprint.peak_allocated_bytes < small.footprint.room_bytes
    assert {call.args[4].name for call in asked.call_args_list} == {"old", "small"}
    assert a100.footprint.peak_allocated_bytes == checked.memory.device.peak_allocated_bytes
    assert a100.footprint.largest_batch == checked.memory.device.phases[-1].largest_batch
    assert a100.cost.total == a100.time.total_seconds == pytest.approx(checked.time.total_seconds, rel=0.1)
    assert TOKEN not in planned.to_json() and snapshot(tmp_path) == before


@pytest.mark.parametrize("private", [False, True])
def test_a_job_that_stops_is_no_fit_and_a_private_plan_does_not_say_why(private, plan, make_job, tmp_path):
    (tmp_path / "rows.txt").write_text("Zebulon owes Quirina")
    make_job("import sys, torch\nprint(open('rows.txt').read())\nsys.exit(3)\n")

    planned = plan("t4 h100", "train.py", private=private)

    assert [row.verdict for row in planned.devices] == ["unknown", "unknown"]
    assert (planned.exit_code, planned.traces) == (3, 1)
    assert ("train.py:3" in planned.devices[1].reason) is not private
    assert "Zebulon" not in planned.to_json()
