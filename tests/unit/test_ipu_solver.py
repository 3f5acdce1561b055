import itertools
from dataclasses import replace

import pytest
from hypothesis import event, given
from hypothesis import strategies as st

from diagnose.memory.ipu.families import family_of
from diagnose.memory.ipu.layout import Layout, Slicing, encoder_ipus
from diagnose.memory.ipu.pieces import ipus_of, pieces_of
from diagnose.memory.ipu.records import Change, Workload
from diagnose.memory.ipu.repair import Draft
from diagnose.memory.ipu.sizing import Chip, size
from diagnose.memory.ipu.solver import Solver, choices
from diagnose.records.sizes import KIB
from support.anatomies import GENERATION, MT5, NAIVE, TRAINING, anatomy, review


@st.composite
def problems(draw):
    """A small model, what it runs on, and a chip that holds a part of it."""
    model_type = draw(st.sampled_from(["mt5", "t5", "bart", "whisper", "gpt2", "bert", "llama"]))
    has_decoder = model_type in ("mt5", "t5", "bart", "whisper")
    model = anatomy(
        model_type,
        draw(st.integers(1, 3 if has_decoder else 6)),
        draw(st.integers(1, 3)) if has_decoder else 0,
        width=32,
        vocabulary=draw(st.sampled_from([34, 68, 932])),
        tied=model_type == "whisper" or draw(st.booleans()),
        head=model_type != "bert",
    )
    mode, length = draw(st.sampled_from(["train", "train", "inference"])), draw(st.sampled_from([4, 32]))
    workload = Workload(mode, 1, length, length, generates=mode == "inference" and draw(st.booleans()))
    whole = sum(size(model, replace(workload, generates=False), Layout((model.layers,)), Chip(KIB)).totals)
    return model, workload, Chip(round(whole * draw(st.floats(0.3, 1.4))))


def compositions(total, parts):
    return [each for each in itertools.product(range(total + 1), repeat=parts) if sum(each) == total]


def every_layout(model, workload, choice, ipus):
    """All that use each IPU, in order."""

    def spreads(slicing):
        moves = family_of(model).slicing == "split lists" and slicing.count > 1
        return [Slicing(slicing.count, each) for each in compositions(slicing.count, ipus)] if moves else [slicing]

    pieces = pieces_of(model, workload, choice)
    onward = len(list(itertools.takewhile(lambda piece: piece.joins != "table", pieces)))
    for layers in compositions(model.layers, ipus):
        cut = encoder_ipus(model, layers)
        if choice.two_programs and (cut in (None, ipus) or not layers[cut]):
            continue
        for table, head in itertools.product(spreads(choice.table), spreads(choice.head)):
            layout = replace(choice, layers=layers, table=table, head=head)
            places = ipus_of(model, layout, pieces)[:onward]
            movable = {ipu for ipu, piece in zip(places, pieces, strict=False) if not piece.joins}
            apart = all(
                (ipu >= cut) == piece.in_decoder
                for ipu, piece in zip(places, pieces, strict=False)
                if choice.two_programs
            )
            if places == sorted(places) and movable == set(range(ipus)) and apart:
                yield layout


def brute_force(model, workload, start, chip, most):
    found = []
    for ipus in range(1, most + 1):
        for cost, choice in enumerate(choices(model, workload, start)):
            for layout in every_layout(model, workload, choice, ipus):
                totals = size(model, workload, layout, chip).totals
                if (peak := max(totals)) <= chip.capacity:
                    order = peak > chip.marginal_from, ipus, max(peak, chip.marginal_from), cost
                    found.append((*order, peak, sum(total**2 for total in totals)))
    best = min(found, default=None)
    return best and (best[1], *best[-2:])


@given(problems())
def test_the_solver_equals_brute_force(problem):
    model, workload, chip = problem
    start = Layout((), two_programs=workload.generates and model.has_decoder)

    layout = Solver(model, workload, start, chip).solve([1, 2, 3])

    totals = layout and size(model, workload, layout, chip).totals
    event(f"{len(totals or ())} IPUs")
    answer = totals and (len(totals), max(totals), sum(total**2 for total in totals))
    assert answer == brute_force(model, workload, start, chip, 3)


@given(problems(), st.booleans(), st.sampled_from([None, 8]))
def test_every_answer_is_a_valid_config_that_fits(problem, in_place, available):
    model, workload, chip = problem
    wrong = {"layers_per_ipu": [50, 50], "matmul_proportion": [0.1, 0.3], "replicated_tensor_sharding": True}
    broken = review(wrong, model, workload, chip=chip, available=available)
    start = Layout((), two_programs=workload.generates and model.has_decoder)
    solver = Solver(model, workload, start, chip, lambda ipus: available // ipus if available else 1)

    draft = Draft(broken, in_place).solved()

    assert (draft is None) == (solver.solve(range(1, (available or 16) + 1)) is None)
    if draft:
        later = [] if in_place else [Change(*each, "keyword") for each in draft.changes.items()]
        fixed = review(
            wrong | draft.changes if in_place else wrong, model, workload, changes=later, available=available, chip=chip
        )
        assert not fixed.violations
        assert fixed.sized(workload.mode).peak <= chip.capacity


def test_the_naive_config_is_repaired_on_four_ipus_and_generation_keeps_its_layout():
    fixed = Draft(review(NAIVE, MT5, TRAINING, GENERATION)).solved().review

    assert len(fixed.values["layers_per_ipu"]) == 4
    assert fixed.sized("train").peak <= fixed.chip.marginal_from
    assert fixed.values["inference_layers_per_ipu"] == [0, 8, 8, 0]


@pytest.mark.parametrize(("devices", "ipus"), [(1, None), (2, 2), (3, 2), (64, 4)])
def test_a_marginal_layout_is_the_answer_only_where_there_is_no_room_for_better(devices, ipus):
    draft = Draft(review(NAIVE, devices=devices)).solved()

    assert (draft and draft.review.values["ipus_per_replica"]) == ipus


def test_a_small_model_gets_no_costly_switch():
    draft = Draft(review({"layers_per_ipu": [0, 4, 4, 4]}, anatomy("bert", 6, vocabulary=30_522, head=False))).solved()

    assert draft.changes == {"layers_per_ipu": [6]}
