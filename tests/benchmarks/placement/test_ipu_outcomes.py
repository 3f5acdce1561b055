"""Public outcomes of IPU configs, each checked as a user would check it, and the solver's speed."""

import json
import time
from pathlib import Path

import pytest

from diagnose.engine.check import Checker, Options
from diagnose.inputs.configs import load_input
from diagnose.jobs.overrides import Overrides
from diagnose.memory.device.choice import choose_target
from diagnose.memory.ipu.repair import Draft
from diagnose.memory.ipu.sizing import Chip
from diagnose.records.sizes import MIB
from support.anatomies import anatomy, review

from ..timing import import_trainer

OUTCOMES = Path(__file__).parents[4] / "shared/data/ipu_outcomes.json"
REFUSALS = {
    "layer-total-mismatch": ("inference_layers_per_ipu", "total"),
    "generation-shared-ipu": ("inference_layers_per_ipu", "shared-ipu"),
    "generation-one-ipu": ("inference_layers_per_ipu", "one-program"),
    "head-slices-on-encoder": ("inference_serialized_projection_splits_per_ipu", "wrong-side"),
    "table-slices-on-decoder": ("inference_serialized_embedding_splits_per_ipu", "wrong-side"),
    "splits-with-gap": ("serialized_embedding_splits_per_ipu", "gap"),
    "factor-and-splits": ("embedding_serialization_factor", "exclusive"),
    "tied-serialized-table": ("embedding_serialization_factor", "tied"),
    "tied-split-head": ("serialized_projection_splits_per_ipu", "tied"),
    "vocab-not-divisible": ("embedding_serialization_factor", "indivisible"),
    "accumulation-too-small": ("gradient_accumulation_steps", "accumulation"),
    "whisper-head-on-two-ipus": ("serialized_projection_splits_per_ipu", "tied"),
}


@pytest.fixture(scope="module")
def checked(probes, rehearser, tmp_path_factory):
    if not OUTCOMES.exists():
        pytest.skip("the outcomes are not beside the checkout")
    results = {}
    for row in json.loads(OUTCOMES.read_text()):
        if row["micro_batch"] or row["outcome"] == "invalid":
            folder = tmp_path_factory.mktemp("row")
            (folder / "config.json").write_text(json.dumps(row["model_config"]))
            (folder / "generation_config.json").write_text(json.dumps({"num_beams": row["num_beams"] or 1}))
            (folder / "ipu_config.json").write_text(json.dumps(row["ipu_config"]))
            shape = row["micro_batch"], row["seq_len"], row["target_len"]
            overrides = Overrides(str(folder), row["task"], *shape, "generation" if row["generation"] else row["mode"])
            job = load_input("ipu_config.json", cwd=folder, overrides=overrides)
            options = Options(target=choose_target("ipu", None, None))
            results[row["name"]] = row, Checker(probes, rehearser, options).check(job)
    return results


def test_every_invalid_row_is_refused_for_its_reason(checked):
    invalid = {name: result for name, (row, result) in checked.items() if row["outcome"] == "invalid"}

    found = {name: [tuple(each.evidence.values()) for each in result.findings] for name, result in invalid.items()}

    assert {name: [each for each in reasons if len(each) == 2] for name, reasons in found.items()} == {
        name: [reason] for name, reason in REFUSALS.items()
    }


def test_rows_are_classified_better_than_by_always_answering_fits(checked):
    sizable = {name: each for name, each in checked.items() if each[0]["outcome"] != "invalid"}
    wrong = []
    for name, (row, result) in sizable.items():
        program = getattr(result.memory.ipu, row["mode"])
        assert {each.code for each in result.findings} <= {"placement-ipu-overflow"}, name
        wrong += [name] * (bool(program.overflowing) != (row["outcome"] == "oom"))
        print(f"{name:45} {row['outcome']:5}", [round(each / MIB) for each in program.per_ipu_bytes])

    marginal = sum(bool(getattr(result.memory.ipu, row["mode"]).marginal) for row, result in sizable.values())
    print(f"{len(sizable) - len(wrong)} of {len(sizable)} right, {marginal} with a marginal IPU; wrong: {wrong}")
    assert len(sizable) - len(wrong) >= 36


def test_the_overflowing_ipus_are_within_a_tenth_of_the_measured_profile(checked):
    row, result = checked["mt5-small-naive"]
    program = result.memory.ipu.train

    assert (result.memory.ipu.parameters, program.overflowing) == (300_176_768, row["overflowing_ipus"])
    for ipu in program.overflowing:
        assert program.per_ipu_bytes[ipu] / MIB == pytest.approx(row["measured_mib"][ipu], rel=0.1)


def test_solving_48_layers_on_16_ipus(benchmark):
    """An untied mT5 has the most choices, and this one fits only marginally, so that none is passed over."""
    model, seconds = anatomy("mt5", 24, 24, width=1536), []

    def solve():
        start = time.perf_counter()
        draft = Draft(review({"gradient_accumulation_steps": 64}, model, chip=Chip())).solved()
        seconds.append(time.perf_counter() - start)
        return draft.review

    solved = benchmark.pedantic(solve, rounds=3)

    ratio = sorted(seconds)[1] / (importing := import_trainer())
    print(f"\n{sorted(seconds)[1]:.2f} s / {importing:.2f} s for the import = {ratio:.3f}")
    assert solved.values["ipus_per_replica"] == 16
    assert solved.sized("train").peak > solved.chip.marginal_from
    assert ratio <= 0.25
