"""The replay and the rules, on hand-built traces."""

from dataclasses import replace

import pytest

from diagnose.engine.assess import apply_rules
from diagnose.engine.coverage import coverage_of
from diagnose.jobs.program import Program
from diagnose.memory.device.choice import choose_target
from diagnose.memory.device.forecast import Forecast
from diagnose.memory.device.growth import growth_of
from diagnose.memory.device.shape import CONSTANT, Shape
from diagnose.memory.device.trace import Batch, LoadedModel, Section, Survey, Trace
from diagnose.probe import Case
from diagnose.records.evidence import Built, Evidence, Stop
from diagnose.records.sizes import GIB, MIB


def step(device=("cuda", "10GiB"), weights=2 * GIB, activations=4 * GIB, pieces=4):
    """Two batches of 8 rows of 100 tokens."""
    trace = Trace(choose_target(*device, "2.13"), evidence=Evidence(finished=True))
    shape = Shape(8, 100)
    data = Survey(Built("DataLoader"), Batch(1, shape), [shape], rows=16, rows_seen=16)
    trace.sections = [Section("loading", None), Section("training", None, shape, data)]

    def allocate(size, category, section, growth):
        columns = trace.allocations
        trace.events.append(len(columns.size))
        for column, value in zip(vars(columns).values(), (size, category, "layers.*", section, growth), strict=True):
            column.append(value)
        return trace.events[-1]

    allocate(weights, "weights", 0, CONSTANT)
    for _ in range(2):
        trace.sections[1].batch_starts.append(len(trace.events))
        made = [allocate(activations // pieces, "activations", 1, Shape(1, 1)) for _ in range(pieces)]
        trace.events += [-number for number in made]
    return trace


@pytest.fixture
def judge(probes, make_job):
    def run(trace):
        probe = next(each for each in probes if each.name == "device_memory")
        assessment = apply_rules([probe], Case(Program(make_job("pass")), Evidence(finished=True), trace))
        findings = [(each.rule.code, each.problem.severity) for each in assessment.found]
        return findings, coverage_of(probe, assessment.case).status, probe.tracing.memory(assessment.case)

    return run


def test_the_peak_is_split_by_purpose_and_extrapolates_with_the_batch():
    forecast = Forecast(step())

    assert forecast.highest.categories == {"weights": 2 * GIB, "activations": 4 * GIB}
    assert forecast.estimate(forecast.highest, Shape(4, 50)) == 3 * GIB


def test_batches_that_grow_leave_cached_blocks_behind():
    fixed, growing = step(("cuda", "80GiB")), step(("cuda", "80GiB"))
    growing.sections[1].data = replace(fixed.sections[1].data, shapes=[Shape(8, 50), Shape(8, 75)], distinct_shapes=3)

    assert (Forecast(fixed).reserved, Forecast(growing).reserved) == (6 * GIB, 11 * GIB)


def test_a_job_that_fits_is_told_its_headroom_and_largest_batch(judge):
    findings, status, memory = judge(step())

    assert (findings, status) == ([], "passed")
    assert (memory.limit_bytes, memory.headroom_bytes) == (10 * GIB, 3.5 * GIB)
    assert memory.phases[-1].largest_batch == 11


def test_headroom_counts_the_allocators_blocks_and_the_driver(judge):
    trace = step(("cuda", "80GiB"))
    trace.sections[1].data = replace(trace.sections[1].data, shapes=[Shape(8, 50), Shape(8, 75)], distinct_shapes=3)

    memory = judge(trace)[2]

    assert memory.peak_reserved_bytes > memory.peak_allocated_bytes
    assert memory.headroom_bytes == memory.limit_bytes - memory.context_bytes - memory.peak_reserved_bytes


def test_cache_that_torch_gives_back_is_no_reason_to_warn(judge):
    trace = step(("cuda", "12GiB"))
    trace.sections[1].data = replace(trace.sections[1].data, shapes=[Shape(8, 50), Shape(8, 75)], distinct_shapes=3)

    findings, status, memory = judge(trace)

    assert (findings, status, memory.peak_reserved_bytes) == ([], "passed", 11 * GIB)
    assert memory.headroom_bytes >= memory.margin_bytes


@pytest.mark.parametrize(
    ("trace", "code"),
    [
        (step(activations=7 * GIB), "device-batch-too-large"),
        (step(weights=8800 * MIB, activations=GIB // 4), "device-model-too-big"),
        (step(weights=6 * GIB, activations=200 * 11 * MIB, pieces=200), None),
        (step(weights=6 * GIB, activations=300 * 7 * MIB, pieces=300), "device-fragmentation"),
    ],
)
def test_a_job_within_our_error_of_the_limit_may_not_fit(trace, code, judge):
    findings, _, memory = judge(trace)

    assert findings == [(code, "warning")] * bool(code)
    assert (0 <= memory.headroom_bytes < memory.margin_bytes) == bool(code)
    assert not code or memory.phases[-1].largest_batch < 8


@pytest.mark.parametrize(
    ("trace", "finding"),
    [
        (step(weights=11 * GIB), ("device-model-too-big", "error")),
        (step(activations=8 * GIB), ("device-batch-too-large", "error")),
        (step(("mps", "16GiB"), activations=15 * GIB), ("device-batch-too-large", "warning")),
        (step(("mps", "16GiB"), activations=10 * GIB, pieces=1), ("device-batch-too-large", "error")),
    ],
    ids=["weights", "activations", "a Mac that swaps", "one buffer beyond Metal's limit"],
)
def test_an_overflow_is_put_down_to_its_cause(trace, finding, judge):
    assert judge(trace)[0] == [finding]


@pytest.mark.parametrize(("activations", "status"), [(4 * GIB, "passed"), (8 * GIB, "inconclusive")])
def test_a_saving_that_is_not_modelled_is_named_and_never_brings_an_error(activations, status, judge):
    findings, found_status, memory = judge(replace(step(activations=activations), unmodelled=["`deepspeed`"]))

    assert (findings, found_status, memory.not_modelled) == ([], status, ["`deepspeed`"])


@pytest.mark.parametrize(
    ("billions", "quantized", "findings"),
    [
        (6, True, [("device-unquantized-experts", "error")]),
        (1, True, [("device-unquantized-experts", "note")]),
        (30, True, [("device-unquantized-experts", "note"), ("device-model-too-big", "error")]),
        (1, False, []),
    ],
    ids=["packed they would fit", "they fit whole", "packed they would not fit", "no quantization"],
)
def test_experts_that_stay_whole_are_an_error_only_where_they_are_the_cause(billions, quantized, findings, judge):
    trace, count = step(weights=2 * billions * 10**9, activations=GIB), billions * 10**9
    trace.models = [LoadedModel(Built("Experts"), count, "bfloat16", quantized=quantized, fused_experts=count)]

    assert judge(trace)[0] == findings


def test_a_remainder_that_cuda_does_not_split_off_counts_as_allocated():
    assert Forecast(step(weights=19 * MIB + 512, activations=GIB)).highest.allocated == GIB + 20 * MIB


def test_an_overflow_that_no_rule_explains_is_no_pass(judge):
    trace = step(activations=8 * GIB)
    trace.allocations.category[-4:] = ["kept"] * 4  # And no loop is known that keeps them.
    trace.allocations.size[-8:-4] = [1] * 4

    assert judge(trace)[:2] == ([], "inconclusive")


def test_a_cost_that_is_left_out_is_never_a_pass(judge):
    assert judge(replace(step(), untraced=["the optimizer"]))[1] == "inconclusive"


def test_half_a_trace_is_no_pass_and_shows_no_figures(judge):
    trace = replace(step(), evidence=Evidence(stop=Stop("exception", "no kernel", "NotImplementedError")))
    trace.sections[1].complete = False

    assert judge(trace) == ([], "inconclusive", None)


def test_without_a_limit_there_are_figures_and_no_verdict(judge):
    _, status, memory = judge(step(("cuda", None)))

    assert (status, memory.limit_bytes, memory.peak_allocated_bytes) == ("skipped", None, 6 * GIB)


@pytest.mark.parametrize(
    ("operation", "shape", "growth"),
    [
        ("add", (4, 512, 512), Shape(1, 1, 0)),
        ("mm", (2048, 512), Shape(1, 1, 0)),
        ("_to_copy", (2048, 512), CONSTANT),
        ("mm", (512, 512), CONSTANT),
        ("bmm", (32, 512, 512), Shape(1, 2, 0)),
        ("_softmax", (4, 8, 60, 512), Shape(1, 1, 1)),
        ("mm", (240, 32000), Shape(1, 0, 1)),
        ("add", (1, 8, 512, 512), Shape(0, 2, 0)),
    ],
)
def test_growth_is_read_from_a_shape_even_where_the_length_equals_the_width(operation, shape, growth):
    assert growth_of(operation, shape, Shape(4, 512, 60), {(2048, 512), (512, 512)}) == growth
