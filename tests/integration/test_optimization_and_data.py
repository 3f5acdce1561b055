"""The rules of the optimization and data probes, end to end. RAM is not measured, which halves their time."""

import pytest

from diagnose.engine.selection import Selection
from diagnose.records.errors import ExitCode
from support import data_jobs, optimization_jobs
from support.browser import assert_drawn
from support.jobs import changed
from support.optimization_jobs import ACCUMULATING, LOOP

FAULTS = [*optimization_jobs.OPTIMIZATION_FAULTS, *data_jobs.DATA_FAULTS]
# A fault that is fixed shows its healthy near-twin by that. The big data set has a harder twin below.
HEALTHY = {each.healthy: each.code for each in FAULTS if not each.fixable and each.healthy != data_jobs.BIG}
HEALTHY |= {script: name for name, script in (optimization_jobs.SUSPICIOUS | data_jobs.SUSPICIOUS).items()}
QUICK = {"selection": Selection(ignore=["host_memory"]), "ram": 2**36}


def details(result, name):
    return next(each.details for each in result.probes if each.name == name)


@pytest.mark.parametrize("script", HEALTHY, ids=HEALTHY.values())
def test_the_healthy_job_is_quiet(script, check, make_job):
    result = check(make_job(script), **QUICK)

    assert result.findings == []
    assert result.exit_code is ExitCode.CLEAN, [(each.name, each.reason) for each in result.probes]


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.code)
def test_the_fault_is_found_on_its_line_and_fixed(fault, check, make_job):
    result = check(make_job(fault.script), fix=True, unsafe_fixes=True, **QUICK)

    assert [finding.code for finding in result.findings] == [fault.code], result.probes
    finding = result.findings[0]
    assert fault.at in fault.script.splitlines()[finding.line - 1]
    if fault.fixable:
        assert (finding.fix.status, finding.fix.applied) == ("verified", True), finding.fix
        assert finding.fix.before != finding.fix.after
        assert result.exit_code is ExitCode.CLEAN, [(each.name, each.reason) for each in result.probes]
    else:
        assert (finding.fix, result.exit_code) == (None, ExitCode.FINDINGS)


def test_the_curve_is_the_one_that_the_full_run_follows(check, make_job):
    script = changed(
        ACCUMULATING, "    optimizer.step()", '    seen.append(optimizer.param_groups[0]["lr"]); optimizer.step()'
    )
    real = {"seen": []}
    exec(script, real)

    result = check(make_job(ACCUMULATING), **QUICK)

    (drawn,) = result.pictures.learning_rates
    assert drawn.total_steps == len(real["seen"]) == 125
    assert drawn.rates == pytest.approx(real["seen"])


def test_the_curve_is_drawn_before_and_after_its_fix(check, make_job, tmp_path):
    result = check(make_job(changed(ACCUMULATING, " // 4", "")), **QUICK)

    assert result.pictures.learning_rates[0].rates[-1] > 0.09 > 1e-5 > result.fixed.pictures.learning_rates[0].rates[-1]
    assert_drawn([result], tmp_path, "learning-rate")


def test_a_rate_that_the_job_sets_itself_is_said_to_be_unchecked(check, make_job):
    script = changed(LOOP, "scheduler.step()", 'optimizer.param_groups[0]["lr"] = 0.1 / number')

    result = check(make_job(script), **QUICK)

    assert (result.findings, result.pictures.learning_rates) == ([], [])
    assert "was not checked" in details(result, "optimization")[0]


def test_a_long_warmup_in_a_smoke_test_is_only_a_note(check, make_job):
    script = changed(data_jobs.SPLIT, '"epoch"', '"epoch", max_steps=5, warmup_steps=500')

    result = check(make_job(script), **QUICK)

    assert [(each.code, each.severity) for each in result.findings] == [("optimization-rate-wasted", "note")]
    assert "0 of 27 evaluation rows are among 63 training rows" in details(result, "data")


def test_the_tensors_without_a_gradient_are_named(check, make_job):
    result = check(make_job(changed(LOOP, "data = ", "net[0].spare = nn.Linear(2, 2)\ndata = ")), **QUICK)

    assert "4 of 6 trainable tensors get a gradient (not 0.spare.weight, 0.spare.bias)" in details(result, "labels")[0]
