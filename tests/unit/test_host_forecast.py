"""From hand-built measurements to a verdict, and the choice of samples that leads there."""

import ast

import pytest
from hypothesis import given
from hypothesis import strategies as st

from diagnose.engine.assess import apply_rules
from diagnose.engine.sampling import Sampler
from diagnose.jobs.program import Program
from diagnose.memory.host import reading
from diagnose.memory.host.bounds import large_constants
from diagnose.memory.host.forecast import DATA, Forecast
from diagnose.memory.host.keepers import is_bounded
from diagnose.memory.host.record import DataSource, Repetition, SampledRun, Sampling, Stretch, Study
from diagnose.memory.host.trend import fit
from diagnose.probe import Case
from diagnose.probes.host_memory import PROBE
from diagnose.records.evidence import Evidence, Site
from diagnose.records.sizes import GIB, KIB, MIB
from diagnose.system import linux

CORPUS, IMPORTS, RAM = 4 * GIB, 300 * MIB, 8 * GIB


def run_on(size, *lines, sampling=None, repetitions=(), seconds=0.0):
    """Each line gives what it keeps and how high it goes, for a sample of this many bytes."""
    stretches, level = [Stretch("start", None, IMPORTS, IMPORTS, IMPORTS, 0)], IMPORTS
    for number, line in enumerate(lines, 1):
        kept, rise = map(int, line(size))
        stretches.append(
            Stretch(str(number), Site("train.py", number), level, level + max(rise, kept), level + kept, kept)
        )
        stretches[-1].seconds, level = seconds, level + kept
    source = DataSource("corpus.txt", CORPUS, size / CORPUS, size // 100)
    sampling = sampling or Sampling(RAM, size / CORPUS)
    return SampledRun(sampling, [source], stretches, list(repetitions), evidence=Evidence(finished=True))


def forecast(*lines, sizes=(1, 4, 16)):
    return Forecast(Study(RAM, [run_on(size * MIB, *lines) for size in sizes]))


def keeps(ratio):
    return lambda size: (ratio * size, 0)


@given(st.floats(8, 100), st.floats(0, 1e8), st.lists(st.floats(-0.5, 0.5), min_size=3, max_size=3))
def test_the_range_of_a_noisy_line_holds_its_true_end(ratio, offset, jitter):
    points = [
        (size / 4096, offset + (ratio * size + each) * MIB) for size, each in zip((1, 4, 16), jitter, strict=True)
    ]

    trend = fit(points, noise=1.5 * MIB)

    assert trend.shape == "linear"
    assert trend.low <= offset + ratio * 4096 * MIB <= trend.high


def test_growth_that_slows_by_a_third_is_not_relied_on():
    points = [(share, size * MIB) for share, size in ((0.01, 20), (0.04, 80), (0.16, 240))]

    assert fit(points, noise=1.5 * MIB).shape == "unsure"


def test_the_peak_comes_from_the_line_that_grows_and_not_from_the_highest_on_the_sample():
    result = forecast(lambda _: (0, 900 * MIB), keeps(3))

    assert result.peak() == pytest.approx(IMPORTS + 3 * CORPUS)
    assert (result.causes, result.at_peak()[0].key) == ([DATA], "2")


def test_what_is_freed_makes_room_for_the_next_line():
    assert forecast(keeps(1.5), keeps(-1.5), keeps(1.5)).peak() == pytest.approx(IMPORTS + 1.5 * CORPUS)


def test_a_full_buffer_that_varies_neither_grows_nor_hides_growth():
    for last in (45, 75):
        buffer = {MIB: 6 * MIB, 4 * MIB: 22 * MIB, 16 * MIB: 60 * MIB, 64 * MIB: last * MIB}

        result = forecast(lambda size, buffer=buffer: (buffer[size], 0), keeps(1), sizes=(1, 4, 16, 64))

        assert result.peak() == pytest.approx(IMPORTS + CORPUS + last * MIB)


def verdict(make_job, study):
    case = Case(Program(make_job("pass")), Evidence(finished=True), host=study)
    found = apply_rules([PROBE], case).found
    return [(each.rule.code, each.problem.severity) for each in found] or PROBE.coverage(case).status


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (keeps(1), "passed"),
        (keeps(1.95), [("host-data-in-memory", "warning")]),
        (keeps(13), [("host-data-in-memory", "error")]),
        (lambda size: (13 * min(size, 9 * MIB), 0), "inconclusive"),
    ],
)
def test_the_verdict_follows_the_range(line, expected, make_job):
    assert verdict(make_job, forecast(line).study) == expected


@pytest.mark.parametrize(
    ("turns", "expected"),
    [
        (lambda size: size // KIB // 100, [("host-loop-accumulates", "error")]),
        (lambda _: 100, "passed"),
        (lambda _: None, [("host-loop-accumulates", "note")]),
    ],
)
def test_a_loop_is_extrapolated_only_if_its_length_grows_with_the_data(turns, expected, make_job):
    def run(size):
        loop = Repetition("loop", None, "loop", "1", per_turn=MIB, turns=turns(size), extent=turns(size))
        return run_on(size, keeps(0), repetitions=[loop])

    assert verdict(make_job, Study(RAM, [run(MIB), run(4 * MIB)])) == expected


@pytest.mark.parametrize(
    ("most", "expected"), [(lambda _: 500, "passed"), (lambda size: size // KIB, [("host-loop-accumulates", "error")])]
)
def test_a_counter_ends_a_loop_unless_its_limit_grows_with_the_data(most, expected, make_job):
    def run(size):
        turns = size // KIB // 100
        loop = Repetition("loop", None, "loop", "1", per_turn=MIB, turns=turns, extent=turns, most_turns=most(size))
        return run_on(size, keeps(0), repetitions=[loop])

    assert verdict(make_job, Study(RAM, [run(MIB), run(4 * MIB)])) == expected


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("kept.append(out)\n    total += loss.item()\n    if due: total = 0", False),
        ("kept.append(out)\n    total += loss.detach()\n    if due: total = 0.0", False),
        ("kept.append(out)\n    total += loss.item()\n    if due: kept.clear()", True),
        ("kept += outs\n    scores.append(score)\n    if due: kept = []", True),
    ],
)
def test_starting_a_sum_again_lets_go_of_nothing_else(body, expected, make_job):
    program = Program(make_job(f"for batch in batches:\n    {body}\n"))

    assert is_bounded(program, program.nodes(ast.For)[0], keeps_graph=False) is expected


@pytest.mark.parametrize("sizes", [(1, 4), (1, 4, 16)])
def test_faint_growth_counts_up_to_the_end_of_a_readers_chunks(sizes):
    runs = [run_on(size * MIB, lambda size: (0, 12 * MIB + 5 * min(size, 10 * MIB))) for size in sizes]
    for run, size in zip(runs, sizes, strict=True):
        run.stretches[-1].limit = 20 / size

    assert Forecast(Study(RAM, runs)).peak() == pytest.approx(IMPORTS + 112 * MIB)


@pytest.mark.parametrize(
    ("spawned", "served", "interpreters", "expected"),
    [(0, 0, 0, "passed"), (8, 0, 8, [("host-worker-copies", "error")]), (0, 8, 1, "inconclusive")],
)
def test_a_new_interpreter_repeats_all_before_the_main_guard(spawned, served, interpreters, expected, make_job):
    run = run_on(CORPUS, lambda _: (GIB, 0), lambda _: (100 * MIB, 0), keeps(0))
    run.stretches[-1].spawned, run.stretches[-1].served, run.stretches[-1].workers = spawned, served, 800 * MIB
    study = Study(RAM, [run], main_guard=Site("train.py", 2))

    assert Forecast(study).peak() == (1 + interpreters) * (IMPORTS + GIB) + 900 * MIB
    assert Forecast(study).in_new_interpreters() == interpreters * (IMPORTS + GIB)
    assert verdict(make_job, study) == expected


def test_a_small_loop_is_not_blamed_for_a_sample_that_is_too_large_by_itself(make_job):
    loop = Repetition("loop", None, "loop", "1", per_turn=MIB, turns=600, extent=600)
    runs = [run_on(size * MIB, keeps(3000), repetitions=[loop]) for size in (1, 4)]

    assert verdict(make_job, Study(RAM, runs)) == [("host-data-in-memory", "error")]


def test_a_run_that_was_stopped_does_not_flatten_the_line():
    stopped = run_on(4 * MIB, keeps(600))
    stopped.stretches[-1].end = 0

    assert Forecast(Study(RAM, [run_on(MIB, keeps(1000)), stopped])).peak() == pytest.approx(1000 * CORPUS, rel=0.01)


def sizes_asked(make_job, line, seconds_per_mib=0.0):
    asked = []

    def measure(_, samplings):
        sizes = [round(each.share * CORPUS) for each in samplings]
        asked.extend(size // MIB for size, each in zip(sizes, samplings, strict=True) if not each.attribute_from)
        return [
            run_on(size, line, sampling=each, seconds=seconds_per_mib * size / MIB)
            for size, each in zip(sizes, samplings, strict=True)
        ]

    first = run_on(MIB, line, sampling=Sampling(RAM), seconds=seconds_per_mib)
    Sampler(Program(make_job("pass")), measure, lambda _: None).study(first, Evidence(finished=True))
    return asked


def test_samples_grow_only_while_the_answer_is_in_doubt(make_job):
    assert sizes_asked(make_job, keeps(0)) == [4]
    assert sizes_asked(make_job, keeps(80)) == [4]
    assert sizes_asked(make_job, lambda size: (5 * min(size, 10 * MIB), 0)) == [4, 16, 64]


def test_a_slow_pipeline_gets_a_larger_sample_only_if_that_decides(make_job):
    assert sizes_asked(make_job, keeps(13), seconds_per_mib=1) == [4]
    assert sizes_asked(make_job, keeps(3), seconds_per_mib=1) == [4, 16]


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/jobs/7", {"jobs/memory.max": "1000", "jobs/7/memory.max": "max"}),
        ("0::/not/mounted", {"memory.max": "1000"}),
        ("5:cpu:/\n4:memory:/jobs/7", {"memory/jobs/7/memory.limit_in_bytes": "1000", "memory.max": "5"}),
    ],
)
def test_the_limit_is_that_of_the_tightest_cgroup(membership, files, tmp_path, monkeypatch):
    for name, text in {**files, "membership": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(linux, "_CGROUPS", tmp_path)
    monkeypatch.setattr(linux, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(reading, "SYSTEM", linux.Linux())

    assert reading.ram_limit() == 1000


def test_a_number_that_opens_the_command_line_is_not_the_value_of_the_last_option(make_job):
    program = Program(make_job("pass", "200000", "--max_length", "4096", "--seed=1234"))

    assert [each.value for each in large_constants(program, above=1000)] == [200_000]
