"""From hand-built work to seconds, and from those to findings and reports."""

import json
from dataclasses import replace

import pytest

from diagnose.engine.registry import render
from diagnose.engine.timing import time_of, why_no_time
from diagnose.inputs.launches import load_launch
from diagnose.jobs.program import Program
from diagnose.memory.device.choice import choose_target
from diagnose.memory.device.shape import Shape
from diagnose.memory.device.trace import Section, Trace
from diagnose.memory.timing.estimate import estimate_time, why_untimed
from diagnose.memory.timing.exchange import sent_bytes
from diagnose.memory.timing.kernels import FITTED
from diagnose.memory.timing.work import Course, Feeding, Kernel, Stretch, Work
from diagnose.probe import Case
from diagnose.probes.checkpoint import time_limit
from diagnose.probes.data import starves_gpu
from diagnose.records import saved
from diagnose.records.checkpoints import Checkpoints, Save, SavingPlan
from diagnose.records.durations import format_duration
from diagnose.records.evidence import Built, Evidence, LightningFit, Run, Site, Stop, TrainerSetup
from diagnose.records.result import Result
from diagnose.records.sharding import Counts, Ranks, Sharding

ONE_SECOND = Kernel("product", "bfloat16", round(312e12 * FITTED.product), 0, 0, Shape(1, 1))  # On an A100.
COUNTS = Counts(10**9, 10**9, 0, 0, 2, 0)


def card(name, count=None):
    return choose_target(name, None, "2.13", count)


def traced(*kernels, steps=100, device="a100-80", others=(), stretch=None, **course):
    passes = Stretch("training", list(kernels or [ONE_SECOND]), steps, 1, 0, **stretch or {})
    work = Work([Course(None, steps, **course)], [passes, *others])
    return Trace(card(device), sections=[Section("training", None)], work=work)


def step_of(trace, device=None):
    return estimate_time(trace, target=device and card(device)).step_seconds


def test_a_product_takes_its_arithmetic_at_the_rate_of_its_type():
    assert step_of(traced()) == pytest.approx(1, rel=0.01)
    assert step_of(traced(ONE_SECOND._replace(number_type="float32"))) == pytest.approx(312 / 19.5, rel=0.01)


def test_one_trace_is_timed_for_other_cards_with_a_wider_range_for_an_unmeasured_one():
    measured, other = (estimate_time(traced(), target=card(name)) for name in ("a100-80", "h100"))

    assert other.step_seconds == pytest.approx(312 / 989, rel=0.01)
    assert other.range_seconds[1] / other.total_seconds > measured.range_seconds[1] / measured.total_seconds > 1


def test_a_pass_over_memory_follows_the_bandwidth_and_tiny_kernels_follow_the_host():
    large, tiny = Kernel("elementwise", "float32", 0, 0, 10**12), Kernel("elementwise", "float32", 0, 0, 8, times=1000)

    assert step_of(traced(large), "t4") / step_of(traced(large)) == pytest.approx(2039 / 300, rel=0.01)
    assert step_of(traced(tiny), "t4") == step_of(traced(tiny)) == pytest.approx(1000 * FITTED.launch_seconds)


@pytest.mark.parametrize(("power", "seconds"), [(0, 1), (1, 0.75), (2, 0.625)])
def test_real_batches_are_cheaper_than_the_worst(power, seconds):
    batches = {"traced": Shape(8, 512), "shapes": [Shape(8, 256), Shape(8, 512)]}

    trace = traced(ONE_SECOND._replace(growth=Shape(1, power)), stretch=batches)

    assert step_of(trace) == pytest.approx(seconds, rel=0.01)


def test_the_total_holds_evaluations_and_saves():
    files = [Save([], f"out/checkpoint-2/{name}", 2, checkpoint="out/checkpoint-2", size=10**9) for name in "ab"]
    evidence = Evidence(checkpoints=Checkpoints(saves=files, plans=[SavingPlan(0, "out", 5)]))

    time = estimate_time(traced(others=[Stretch("evaluation", [ONE_SECOND], 40)]), evidence)

    assert time.parts == pytest.approx({"training": 100, "evaluation": 40, "saves": 20}, rel=0.01)
    assert time.range_seconds[0] < time.total_seconds == pytest.approx(160, rel=0.01)
    assert (time.step_seconds, time.not_counted) == (1, [])


@pytest.mark.parametrize(
    ("sharding", "gigabytes"), [(Sharding(), 3), (Sharding("zero", 2), 7.5), (Sharding("fsdp2", 3), 13.5)]
)
def test_sharding_sends_more_for_each_batch_of_a_step(sharding, gigabytes):
    assert sent_bytes(Ranks(sharding, COUNTS, 1, None), 4, batches=4) == gigabytes * 1e9


def test_a_slow_link_sets_the_pace_where_a_fast_one_does_not():
    trace = replace(traced(), target=card("a100-80", 4), ranks=Ranks(Sharding("fsdp2", 3), COUNTS, 1, None))
    trace.work.courses[0].batches_per_step = 16

    fast, slow = estimate_time(trace), estimate_time(trace, target=card("l40s"))

    assert fast.step_parts["exchange"] < 0.3 and fast.step_range_seconds[0] < 1
    assert slow.step_parts["exchange"] > 2 and slow.step_range_seconds[0] > 1


def test_an_endless_loop_and_a_cut_trace_give_the_step_alone():
    cut = replace(traced(), evidence=Evidence(stop=Stop("timeout", "")))
    cut.sections[0].complete = False

    for time in map(estimate_time, (traced(steps=None), cut)):
        assert (time.step_seconds, time.total_seconds, time.range_seconds) == (1, None, None)
        assert time.no_total


@pytest.mark.parametrize(
    ("trace", "reason"),
    [
        (traced(device="mac-24"), "a Mac"),
        (replace(traced(), target=replace(card("t4"), rates=None)), "Name a card"),
        (replace(traced(), work=Work()), "no optimizer step"),
        (replace(traced(), ranks=Ranks(Sharding("zero", 2, offloads_optimizer=True), COUNTS, 1, None)), "offloading"),
    ],
)
def test_no_time_is_invented(trace, reason):
    assert estimate_time(trace) is None
    assert reason in why_untimed(trace)


def launched(folder, trace, limit="1:00:00", call="trainer.train()", options=""):
    (folder / "train.py").write_text(f"{call}\n")
    (folder / "job.sbatch").write_text(f"#!/bin/bash\n#SBATCH --time={limit} {options}\npython train.py\n")
    job = load_launch("job.sbatch", [], folder, [])
    run = Run(Site(str(job.entry.path), 1))
    if ".fit(" in call:
        run.lightning = LightningFit(Built("Trainer"))
    else:
        run.trainer = TrainerSetup(Built("Trainer"), Built("TrainingArguments"))
    return Case(Program(job), Evidence(runs=[run]), trace)


@pytest.mark.parametrize(("steps", "severities"), [(3500, []), (3700, ["note"]), (7200, ["warning"]), (None, [])])
def test_only_a_run_that_is_too_long_at_its_fastest_is_warned_about(steps, severities, tmp_path):
    assert [each.severity for each in time_limit.check(launched(tmp_path, traced(steps=steps)))] == severities


@pytest.mark.parametrize(
    ("call", "options", "is_found"),
    [
        ("trainer.train(resume_from_checkpoint=last)", "", False),
        ("trainer.train(resume_from_checkpoint=None)", "", True),
        ("trainer.train(); control.should_training_stop = late", "", False),
        ("trainer.fit(model)", "", True),
        ("trainer.fit(model, ckpt_path='last')", "", False),
        ("trainer.fit(model)", "--signal=SIGUSR1@90", False),
    ],
)
def test_a_job_that_may_resume_or_stop_itself_is_left_alone(call, options, is_found, tmp_path):
    case = launched(tmp_path, traced(steps=7200), call=call, options=options)

    assert bool(list(time_limit.check(case))) is is_found


def test_a_run_that_may_stop_early_has_no_lower_bound_and_no_warning(tmp_path):
    case = launched(tmp_path, traced(steps=7200, may_end_early=True))

    assert time_of(case).range_seconds[0] <= time_of(case).step_seconds
    assert not list(time_limit.check(case))


@pytest.mark.parametrize(
    ("seconds", "workers", "steps", "is_found"),
    [(4, 0, 1000, True), (4, 2, 1000, True), (4, 4, 1000, False), (1.1, 0, 10**6, False), (4, 0, 10, False)],
)
def test_a_pipeline_is_noted_if_the_gpu_would_lose_minutes(seconds, workers, steps, is_found, tmp_path):
    case = launched(tmp_path, traced(steps=steps, feeding=Feeding(None, seconds, workers)))

    assert [each.severity for each in starves_gpu.check(case)] == ["note"] * is_found


def test_the_time_is_in_the_json_and_in_both_reports(tmp_path):
    result = Result("job.sbatch", time=time_of(launched(tmp_path, traced(steps=7200))))

    written = json.loads(saved.dumps(result))["time"]

    assert (written["step_seconds"], written["total_seconds"], written["basis"]) == (1, 7200, "estimated")
    assert (len(written["range_seconds"]), written["limit_seconds"]) == (2, 3600)
    for kind in ("text", "html"):
        assert "Estimated time on A100 80GB: 2 h (" in render(kind, saved.loads(saved.dumps(result), "saved"))


def test_a_report_says_why_a_mac_has_no_time(tmp_path):
    result = Result("train.py", no_time=why_no_time(launched(tmp_path, traced(device="mac-24"))))

    assert json.loads(saved.dumps(result))["time"] is None
    assert all("no rates are known for a Mac" in render(kind, [result]) for kind in ("text", "html"))


def test_durations_have_about_two_digits():
    lengths = (0.0042, 0.25, 1.26, 89, 600, 3600, 43200, 10**6)

    assert list(map(format_duration, lengths)) == [
        "4.2 ms",
        "250 ms",
        "1.3 s",
        "89 s",
        "10 min",
        "60 min",
        "12 h",
        "12 days",
    ]
