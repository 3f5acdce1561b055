"""Each rule, end to end: its failing example, the healthy near-twin, and the fix."""

import pytest

from diagnose.engine.selection import all_rules
from diagnose.errors import ExitCode
from diagnose.jobs.job import load_job
from support import jobs
from support.device_jobs import DEVICE_FAULTS

FAULTS = [*jobs.FAULTS, *DEVICE_FAULTS]
HEALTHY = {(fault.healthy, fault.device): fault.code for fault in reversed(FAULTS)}


def test_every_rule_has_a_failing_example(probes):
    assert {fault.code for fault in FAULTS} == set(all_rules(probes))


@pytest.mark.parametrize(("script", "device"), HEALTHY, ids=HEALTHY.values())
def test_the_healthy_near_twin_is_quiet(script, device, check, make_job):
    result = check(make_job(script), device)

    assert result.findings == []
    assert result.exit_code is ExitCode.CLEAN, result.probes


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.code)
def test_the_fault_is_found_on_its_line_and_fixed(fault, check, make_job, tmp_path):
    result = check(make_job(fault.script), fault.device, fix=True, unsafe_fixes=True)

    assert [finding.code for finding in result.findings] == [fault.code], result.probes
    finding = result.findings[0]
    assert fault.at in fault.script.splitlines()[finding.line - 1]
    if fault.fixable:
        assert (finding.fix.status, finding.fix.applied) == ("verified", True), finding.fix
        assert finding.fix.before != finding.fix.after
        assert result.exit_code is ExitCode.CLEAN, result.probes
        assert load_job("train.py", cwd=tmp_path).entry.text != fault.script
    else:
        assert (finding.fix, result.exit_code) == (None, ExitCode.FINDINGS)
        assert finding.advice
