"""Each rule, end to end: its failing example, the healthy near-twin, and the fix."""

import pytest

from diagnose.engine.registry import render
from diagnose.engine.selection import Selection, all_rules
from diagnose.jobs.job import load_job
from diagnose.records import saved
from diagnose.records.errors import ExitCode
from support import jobs
from support.browser import assert_drawn
from support.checkpoint_jobs import CHECKPOINT_FAULTS
from support.data_jobs import DATA_FAULTS
from support.device_jobs import DEVICE_FAULTS
from support.host_jobs import HOST_FAULTS
from support.optimization_jobs import OPTIMIZATION_FAULTS
from support.placement_jobs import PLACEMENT_FAULTS, RAM_BELOW_OFFLOAD
from support.target_jobs import TARGET_FAULTS

FAULTS = [*jobs.FAULTS, *HOST_FAULTS, *DEVICE_FAULTS, *PLACEMENT_FAULTS, *TARGET_FAULTS, *CHECKPOINT_FAULTS]
HEALTHY = {(fault.healthy, fault.device): fault.code for fault in reversed(FAULTS)}
PICTURES = {"device-long-rows": ["step", "modules", "lengths"], "placement-rank-overflow": ["ranks"]}


@pytest.fixture
def ram_options(request):
    def options(code):
        request.getfixturevalue("corpus")
        if code == "placement-offload-overflow":
            return {"ram": RAM_BELOW_OFFLOAD, "selection": Selection(ignore=["host_memory"])}
        if code == "placement-rank-overflow":  # A model that is too big for each rank is too big for the device.
            return {"selection": Selection(ignore=["host_memory", "device-model-too-big"])}
        if code.startswith("host-"):  # Some of these jobs only load data, or only evaluate.
            return {"ram": request.getfixturevalue("tight_ram"), "selection": Selection(ignore=["labels", "eval"])}
        return {}

    return options


def assert_reported(result, folder):
    """It survives saving, and its pictures keep the peak."""
    assert render("html", saved.loads(saved.dumps(result), "saved")) == render("html", [result])
    if step := result.pictures.step:
        highest = max(map(sum, zip(*step.categories.values(), strict=True)))
        by_module = sum(share.bytes for share in result.pictures.modules)
        assert highest == by_module == result.memory.device.peak_allocated_bytes
    if result.findings[0].code in PICTURES:
        assert_drawn([result], folder, *PICTURES[result.findings[0].code])


def test_every_rule_has_a_failing_example(probes):
    # These need a notebook, a config or Keras.
    elsewhere = {"setup-damaged-cell", "setup-not-modelled", "labels-column-absent", "labels-steps-skip-data"}
    elsewhere.add("setup-missing-package")  # And this one a GPU of the machine's own.
    elsewhere.add("labels-reward-fails")  # In test_trl.py.
    elsewhere |= {"checkpoint-disk-full", "checkpoint-overwrites-earlier"}  # And these a disk with something on it.
    elsewhere |= {"checkpoint-time-limit", "data-starves-gpu"}  # In test_timing.py.
    elsewhere.add("device-unquantized-experts")  # In test_forecast.py.
    assert {fault.code for fault in [*FAULTS, *DATA_FAULTS, *OPTIMIZATION_FAULTS]} == set(all_rules(probes)) - elsewhere


@pytest.mark.parametrize(("script", "device"), HEALTHY, ids=HEALTHY.values())
def test_the_healthy_near_twin_is_quiet(script, device, check, make_job, ram_options):
    result = check(make_job(script), device, **ram_options(HEALTHY[script, device]))

    assert result.findings == []
    assert result.exit_code is ExitCode.CLEAN, [(each.name, each.reason) for each in result.probes]


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.code)
def test_the_fault_is_found_on_its_line_and_fixed(fault, check, make_job, tmp_path, ram_options):
    # The other rules' jobs have their RAM measured once, as healthy twins.
    options = ram_options(fault.code) or {"selection": Selection(ignore=["host_memory"])}

    result = check(make_job(fault.script), fault.device, fix=True, unsafe_fixes=True, **options)

    assert [finding.code for finding in result.findings] == [fault.code], result.probes
    finding = result.findings[0]
    assert fault.at in fault.script.splitlines()[finding.line - 1]
    assert_reported(result, tmp_path)
    if fault.fixable:
        assert (finding.fix.status, finding.fix.applied) == ("verified", True), finding.fix
        assert finding.fix.before != finding.fix.after
        assert result.exit_code is ExitCode.CLEAN, [(each.name, each.reason) for each in result.probes]
        assert load_job("train.py", cwd=tmp_path).entry.text != fault.script
    else:
        assert (finding.fix, result.exit_code) == (None, ExitCode.FINDINGS)
        assert finding.advice
