"""From hand-built records of where a model lies to the RAM of a machine, and to the verdict."""

import pytest

from diagnose.engine.assess import apply_rules
from diagnose.engine.model_trace import trace_for
from diagnose.jobs.program import Program
from diagnose.jobs.sharding_files import from_accelerate, from_deepspeed, from_fsdp_arguments
from diagnose.memory.device.choice import choose_target
from diagnose.memory.device.trace import Section, Trace
from diagnose.memory.host.forecast import Forecast
from diagnose.memory.host.machine import Machine, machine_for
from diagnose.memory.host.reading import ram_limit
from diagnose.memory.host.record import (
    Checkpoint,
    DataSource,
    ModelUse,
    Repetition,
    SampledRun,
    Sampling,
    Stretch,
    Study,
)
from diagnose.probe import Case
from diagnose.probes.host_memory import PROBE
from diagnose.records.evidence import Evidence, Run, Site, Stop
from diagnose.records.sharding import Counts, Ranks, Sharding
from diagnose.records.sizes import GIB, MIB

IMPORTS, RAM = GIB // 2, 12 * GIB
T4, MAC = choose_target("t4", None, None), choose_target("mac-16", None, None)
ON_DEVICE = ModelUse(beside_device=0, trains=True)
TOO_BIG = "host-model-too-big"


def study_of(*uses, is_set_up=False, **options):
    """The model's use of RAM on each line of a job that has no data."""
    stretches = [
        Stretch(str(line), Site("train.py", line), IMPORTS, IMPORTS, IMPORTS, model=use)
        for line, use in enumerate(uses, 1)
    ]
    loaded = Checkpoint(Site("train.py", 1), uses[0].weights, "float32", "bfloat16", is_set_up)
    run = SampledRun(Sampling(RAM), stretches=stretches, checkpoints=[loaded], evidence=Evidence(finished=True))
    return Study(RAM, [run], **options)


def trace_of(target, size, ranks=None):
    """One training section on line 2, with one tensor."""
    section = Section("training", Site("train.py", 2), batch_starts=[0])
    trace = Trace(target, sections=[section], events=[1], ranks=ranks, evidence=Evidence(finished=True))
    for column, value in zip(vars(trace.allocations).values(), (size, "weights", "", 0, None), strict=True):
        column.append(column[0] if value is None else value)
    return trace


@pytest.fixture
def verdict(make_job):
    def judge(study, script="pass", runs=(), trace=None):
        twin = Evidence(finished=True, runs=list(runs))
        case = Case(Program(make_job(script)), twin, trace, study, ram=RAM)
        found = [each for each in apply_rules([PROBE], case).found if each.matters]
        return [(each.rule.code, each.problem.severity) for each in found] or PROBE.coverage(case).status

    return judge


@pytest.mark.parametrize(
    ("device", "memory", "given", "expected"),
    [
        ("t4", None, GIB, Machine(GIB, "given")),
        ("mac-16", None, GIB, Machine(GIB, "given")),
        ("mac-16", None, None, Machine(16 * GIB, "device")),
        ("cpu", "3GiB", None, Machine(3 * GIB, "device")),
        ("cpu", None, None, Machine(ram_limit(), "this machine")),
        ("t4", None, None, Machine(ram_limit(), "this machine")),
    ],
)
def test_whose_ram_the_limit_is(device, memory, given, expected):
    assert machine_for(choose_target(device, memory, None), given) == expected


@pytest.mark.parametrize(
    ("gibibytes", "expected"),
    [(10, "passed"), (11.3, [(TOO_BIG, "warning")]), (11.7, [(TOO_BIG, "warning")]), (26, [(TOO_BIG, "error")])],
)
def test_weights_on_their_way_to_a_gpu_are_judged_with_their_error(gibibytes, expected, verdict):
    assert verdict(study_of(ModelUse(int(gibibytes * GIB)), ON_DEVICE, target=T4)) == expected


@pytest.mark.parametrize(("gibibytes", "expected"), [(2, "passed"), (10, "skipped"), (26, "skipped")])
def test_a_machine_of_unknown_ram_gets_the_figure_and_no_finding(gibibytes, expected, verdict, make_job):
    study = study_of(ModelUse(gibibytes * GIB), ON_DEVICE, target=T4, source="this machine")

    memory = PROBE.sampled.memory(Case(Program(make_job("pass")), Evidence(finished=True), host=study))

    assert verdict(study) == expected
    assert (memory.peak_bytes, memory.limit_source) == (gibibytes * GIB + IMPORTS, "this machine")
    assert memory.basis == "estimated"


@pytest.mark.parametrize(("needs_gpu", "expected"), [(False, [(TOO_BIG, "error")]), (True, "skipped")])
def test_with_no_device_a_job_runs_here_unless_it_needs_a_gpu(needs_gpu, expected, verdict):
    study = study_of(ModelUse(26 * GIB), source="this machine")
    study.runs[0].needs_gpu = needs_gpu

    assert verdict(study) == expected


@pytest.mark.parametrize(
    ("sharding", "is_set_up", "copies"),
    [
        (Sharding(), True, 4),
        (from_deepspeed({"zero_optimization": {"stage": 2}}), True, 4),
        (from_deepspeed({"zero_optimization": {"stage": 3}}), True, 0),
        (from_deepspeed({"zero_optimization": {"stage": 3}}), False, 4),
        (from_fsdp_arguments(True, {}, 2), True, 4),
        (from_fsdp_arguments(True, {"cpu_ram_efficient_loading": True}, 2), True, 1),
        (from_accelerate({"distributed_type": "FSDP"}).sharding, True, 1),
    ],
)
def test_each_rank_loads_a_copy_unless_its_sharding_is_set_up_to_spare_it(sharding, is_set_up, copies):
    trace = trace_of(T4, GIB, Ranks(sharding, Counts(1, 1, 1, 1, 4, 1), 1, None))

    study = study_of(ModelUse(5 * GIB), ON_DEVICE, is_set_up=is_set_up, target=T4, processes=4, trace=trace)

    assert Forecast(study).peak() == 4 * IMPORTS + copies * 5 * GIB


@pytest.mark.parametrize(("state", "expected"), [(4, "passed"), (11.8, [(TOO_BIG, "warning")]), (20, "inconclusive")])
def test_offload_is_added_and_left_to_placement_where_it_alone_is_too_much(state, expected, verdict):
    count = int(state * GIB / 16)
    ranks = Ranks(Sharding("zero", 3, offloads_optimizer=True), Counts(count, count, 1, 1, 2, 1), 1, None)

    study = study_of(ModelUse(), ON_DEVICE, target=T4, trace=trace_of(T4, GIB, ranks))

    assert Forecast(study).peak() == IMPORTS + 16 * count
    assert verdict(study) == expected


def test_the_tensors_of_a_mac_come_out_of_its_ram_and_one_fault_is_reported_once(verdict):
    def on_mac(gibibytes):
        return study_of(ModelUse(), ON_DEVICE, target=MAC, trace=trace_of(MAC, int(gibibytes * GIB)))

    assert Forecast(on_mac(5)).peak() == IMPORTS + 5 * GIB
    assert verdict(on_mac(5)) == "passed"
    assert verdict(study := on_mac(20)) == [(TOO_BIG, "warning")]
    assert verdict(study, trace=study.trace) == "skipped"


@pytest.mark.parametrize(("use", "expected"), [(ModelUse(), "inconclusive"), (ON_DEVICE, "passed")])
def test_a_model_that_was_not_seen_to_run_is_no_pass(use, expected, verdict):
    assert verdict(study_of(use, target=T4), runs=[Run(None, trains=True, finished=True)]) == expected


@pytest.mark.parametrize(("is_bounded", "expected"), [(False, "inconclusive"), (True, "passed")])
def test_a_loop_of_unknown_length_that_keeps_much_is_no_pass(is_bounded, expected, verdict):
    study = study_of(ON_DEVICE, target=T4)
    study.runs[0].repetitions.append(Repetition("loop", None, "loop", "1", 10 * MIB, is_bounded=is_bounded))

    assert verdict(study) == expected


@pytest.mark.parametrize(("rest", "expected"), [("print(x)", "passed"), ("Big.from_pretrained(x)", "inconclusive")])
def test_a_run_that_stops_for_real_values_passes_only_if_nothing_heavy_follows(rest, expected, verdict, tmp_path):
    study = study_of(ON_DEVICE, target=T4)
    stop = Stop("exception", "no values", stack=[Site(str(tmp_path / "train.py"), 1)], after_model_ran=True)
    study.runs[0].evidence = Evidence(stop=stop)

    assert verdict(study, f"x = 1\n{rest}\n") == expected


@pytest.mark.parametrize(("step", "spread", "is_traced"), [(20, 1, False), (20, 3, True), (500, 1, True)])
def test_a_step_on_the_cpu_is_traced_if_its_worst_batch_could_matter(step, spread, is_traced):
    study = study_of(ModelUse(MIB, step * MIB, runs_on_cpu=True))
    study.runs[0].batch_spread = spread

    trace = trace_for(study, None, Trace)

    assert (trace and trace.target.kind) == ("cpu" if is_traced else None)


@pytest.mark.parametrize(
    ("step", "differences", "is_traced"),
    [
        (500, {}, False),
        (500, {"largest_forward": 200 * MIB}, True),
        (500, {"batch_spread": 3}, True),
        (500, {"generates": True}, True),
        (500, {"sources": [DataSource("rows.txt", GIB, 0.001, 100)]}, True),
        (9000, {}, True),
    ],
)
def test_a_large_step_needs_no_trace_if_all_its_batches_are_small_and_there_is_room(step, differences, is_traced):
    study = study_of(ModelUse(MIB, step * MIB, runs_on_cpu=True))
    vars(study.runs[0]).update({"largest_forward": 20 * MIB, **differences})

    assert (trace_for(study, None, Trace) is not None) == is_traced


def test_data_that_is_too_much_by_itself_is_not_blamed_on_the_model(verdict):
    study = study_of(ModelUse(), ModelUse(GIB, runs_on_cpu=True))
    loading, running = study.runs[0].stretches
    loading.peak = loading.end = running.start = running.peak = running.end = 13 * GIB

    assert verdict(study) == [("host-data-in-memory", "error")]
