"""The rules of an IPUConfig, and the size of each IPU."""

from dataclasses import replace

import pytest

from diagnose.memory.ipu.fields import constructed, intended_modes
from diagnose.memory.ipu.layout import expand
from diagnose.memory.ipu.records import Change, Tensors
from diagnose.records.sizes import MIB
from support.anatomies import GENERATION, INFERENCE, MT5, NAIVE, PUBLISHED, TRAINING, anatomy, review

TIED = anatomy("mt5", 8, 8, tied=True)
BERT = anatomy("bert", 16, vocabulary=30_522, head=False)
GPT2 = anatomy("gpt2", 16, vocabulary=50_257, tied=True)
WHISPER = anatomy("whisper", 8, 8, vocabulary=51_865, tied=True)
TABLE, HEAD = "serialized_embedding_splits_per_ipu", "serialized_projection_splits_per_ipu"
FACTOR, LAYERS, STEPS = "embedding_serialization_factor", "layers_per_ipu", "gradient_accumulation_steps"

# The model and workload, a field, a value that is refused, the nearest that is not, and the reason.
RULES = [
    (MT5, TRAINING, LAYERS, [0, 8, 7, 0], [0, 8, -1, 0], "total"),
    (MT5, TRAINING, LAYERS, [9, 8, -1, 0], [8, 8, -1, 0], "total"),
    (MT5, TRAINING, LAYERS, [0, 8, -2, 0], [-1, -1, -1, -1], "range"),
    (MT5, TRAINING, LAYERS, [], [3], "range"),
    (MT5, TRAINING, LAYERS, "0,8,8,0", [-1], "type"),
    (MT5, TRAINING, "replication_factor", {"pod4": 1}, 2, "type"),
    (MT5, TRAINING, "device_iterations", 0, 1, "range"),
    (MT5, TRAINING, "optimizer_state_offchip", "true", True, "type"),
    (MT5, TRAINING, "output_mode", "last", "all", "range"),
    (MT5, TRAINING, "matmul_proportion", [0.2, 0.2], [0.2] * 4, "length"),
    (MT5, TRAINING, "matmul_proportion", float("nan"), 0, "range"),
    (MT5, TRAINING, TABLE, [2, 0, 2, 0], [0, 2, 2, 0], "gap"),
    (MT5, TRAINING, TABLE, [0, 0, 0, 0], [1, 0, 0, 0], "range"),
    (MT5, TRAINING, TABLE, [2, 2], [2, 2, 0, 0], "length"),
    (MT5, TRAINING, HEAD, [0, 0, 1, 2], [0, 0, 2, 2], "indivisible"),
    (MT5, TRAINING, FACTOR, 3, 4, "indivisible"),
    (MT5, TRAINING, STEPS, 6, 7, "accumulation"),
    (TIED, TRAINING, STEPS, 6, 7, "accumulation"),  # IPU 3 is empty, and the head returns to IPU 0.
    (TIED, TRAINING, FACTOR, 4, 1, "tied"),
    (TIED, TRAINING, HEAD, [0, 0, 0, 4], None, "tied"),
    (BERT, TRAINING, TABLE, [1, 1, 0, 0], None, "unsupported"),
    (BERT, INFERENCE, FACTOR, 4, 3, "indivisible"),
    (WHISPER, TRAINING, HEAD, [0, 0, 2, 3], [0, 0, 0, 5], "tied"),
    (MT5, GENERATION, f"inference_{LAYERS}", [16], [8, 8], "one-program"),
    (MT5, GENERATION, f"inference_{LAYERS}", [9, 7], [4, 4, 8], "shared-ipu"),
    (MT5, GENERATION, f"inference_{LAYERS}", [2, 3, 3, 8], [8, 0, 0, 8], "shared-ipu"),
    (MT5, GENERATION, f"inference_{TABLE}", [0, 2, 2, 0], [2, 2, 0, 0], "wrong-side"),
    (MT5, GENERATION, f"inference_{HEAD}", [0, 2, 2, 0], [0, 0, 2, 2], "wrong-side"),
]


def reasons(reviewed):
    return [(each.field, each.reason) for each in reviewed.violations]


@pytest.mark.parametrize(("model", "workload", "field", "bad", "good", "reason"), RULES)
def test_a_broken_rule_names_its_field_and_the_near_twin_passes(model, workload, field, bad, good, reason):
    broken = review(NAIVE | {field: bad}, model, workload)

    assert reasons(broken) == [(field, reason)]
    assert f"`{field}`" in next(iter(broken.violations)).message
    assert reasons(review(NAIVE | {field: good}, model, workload)) == []


@pytest.mark.parametrize(
    ("reviewed", "expected"),
    [
        (review(NAIVE | {"layer_per_ipu": [1]}), [("layer_per_ipu", "unknown")]),
        (review(NAIVE | {"optimum_version": "1.6", "sharded_execution_for_inference": True}), []),
        (review(NAIVE | {FACTOR: 1, TABLE: [2, 2, 0, 0]}), [(FACTOR, "exclusive")]),
        (review(NAIVE | {"ipus_per_replica": 8}), [(LAYERS, "length")]),
        (review(NAIVE | {LAYERS: [0, -1], "ipus_per_replica": 4}), [(LAYERS, "length")]),
        (review(NAIVE | {FACTOR: 4}, GPT2), []),
        (review(NAIVE | {LAYERS: [0, 8, 4, 4], STEPS: 8}, TIED), [(STEPS, "accumulation")]),
        (review(NAIVE | {LAYERS: [0, 8, 4, 4], STEPS: 9}, TIED), []),
        (review(NAIVE | {LAYERS: [0, 0, 16, 0]}), []),
        (review(NAIVE | {LAYERS: [0, 0, 16, 0]}, MT5, INFERENCE), []),
        (review({"inference_parallelize_kwargs": {"use_cond_encoder": True}}, WHISPER, GENERATION), []),
        (review(NAIVE, available=2), [("ipus_per_replica", "replication")]),
        (review(NAIVE | {"replication_factor": 2}, devices=4), [("ipus_per_replica", "replication")]),
        (review(NAIVE | {"replication_factor": 2}, available=4, devices=4), []),
        (review(NAIVE | {LAYERS: [0, 8, 8]}, devices=3), [("ipus_per_replica", "replication")]),
        (review(NAIVE, changes=[Change(LAYERS, [8, 8], "keyword")]), [(LAYERS, "length")]),
    ],
)
def test_rules_between_fields(reviewed, expected):
    assert reasons(reviewed) == expected


@pytest.mark.parametrize(
    ("layers", "ipus", "expected"),
    [([-1], 4, (2, 2, 2, 5)), ([0, -1, -1, 2], 4, (0, 4, 5, 2)), ([3, 3], 1, (11,)), ([5, 6], 2, (5, 6))],
)
def test_the_last_wildcard_takes_the_remainder(layers, ipus, expected):
    assert expand(layers, ipus, 11) == expected


def test_inference_inherits_layers_and_proportions_but_no_slices():
    values = constructed(PUBLISHED | {"matmul_proportion": [0.1] * 4, "replication_factor": 2})
    shorter = constructed(PUBLISHED | {"matmul_proportion": [0.1] * 4, f"inference_{LAYERS}": [8, 8]})

    assert (values[f"inference_{LAYERS}"], values["inference_matmul_proportion"]) == ([0, 8, 8, 0], [0.1] * 4)
    assert (values[f"inference_{TABLE}"], values["inference_replication_factor"]) == (None, 1)
    assert (shorter["inference_ipus_per_replica"], shorter["inference_matmul_proportion"]) == (2, 0.2)
    assert constructed({"ipus_per_replica": 4})["inference_ipus_per_replica"] == 4


@pytest.mark.parametrize(
    ("given", "modes"),
    [
        ({LAYERS: [8, 8]}, {"train", "inference"}),
        (NAIVE, {"train"}),
        ({f"inference_{LAYERS}": [8, 8]}, {"inference"}),
        (NAIVE | {f"inference_{LAYERS}": [8, 8]}, {"train", "inference"}),
    ],
)
def test_a_config_shows_what_it_is_for(given, modes):
    assert intended_modes(given) == modes


def parts(given, model=MT5, workload=TRAINING):
    return review(given, model, workload).sized(workload.mode).sizing.breakdowns


def test_both_tables_overflow_until_they_are_sliced():
    offchip = NAIVE | {"optimizer_state_offchip": True}

    assert [review(each).overflowing("train") for each in (NAIVE, offchip, PUBLISHED)] == [[0, 3], [0, 3], []]
    assert [round(parts(NAIVE)[0][name] / MIB) for name in ("weights", "gradients", "optimizer")] == [244, 244, 733]


def test_a_factor_divides_the_update_and_only_a_split_list_moves_weights():
    whole, sliced, spread = (parts(NAIVE | each)[0] for each in ({}, {FACTOR: 4}, {TABLE: [2, 2, 0, 0]}))

    assert (sliced["weights"], sliced["optimizer"]) == (whole["weights"], whole["optimizer"])
    assert sliced["temporaries"] * 4 == whole["temporaries"]
    assert spread["weights"] * 2 == whole["weights"]


def test_sharding_divides_only_the_moments_and_only_among_replicas():
    sharded = NAIVE | {"replicated_tensor_sharding": True}

    assert parts(sharded) == parts(NAIVE)
    assert parts(sharded | {"replication_factor": 2})[0] == parts(NAIVE)[0] | {"optimizer": 3 * MT5.table.total}


def test_checkpoints_trade_temporaries_for_a_stash_that_is_deeper_in_early_stages():
    layers = {LAYERS: [0, 8, 8, 0], STEPS: 16}
    plain, kept = (parts(layers | {"recompute_checkpoint_every_layer": each}, BERT) for each in (False, True))

    assert kept[1]["stash"] == 8 * plain[1]["stash"] == 8 * 5 * 2 * 128 * 512
    assert kept[2]["stash"] * 5 == kept[1]["stash"] * 3
    assert kept[1]["temporaries"] < plain[1]["temporaries"] / 4


@pytest.mark.parametrize(
    ("model", "workload", "tables"),
    [
        (MT5, TRAINING, [1, 0, 0, 1]),
        (TIED, TRAINING, [1, 0, 0, 0]),
        (anatomy("t5", 8, 8), TRAINING, [2, 0, 0, 0]),
        (anatomy("whisper", 8, 8, tied=True), TRAINING, [0, 0, 1, 0]),
        (anatomy("llama", 16), TRAINING, [1, 0, 0, 1]),
        (MT5, GENERATION, [1, 0, 1, 1]),
        (anatomy("t5", 8, 8), GENERATION, [1, 0, 2, 0]),
    ],
)
def test_each_family_has_its_tables_where_optimum_graphcore_puts_them(model, workload, tables):
    assert [each["weights"] // (2 * model.table.total) for each in parts(NAIVE, model, workload)] == tables


def test_only_trained_tensors_cost_more_than_their_weights():
    frozen = replace(MT5, table=Tensors(MT5.table.total))

    assert parts(NAIVE, frozen)[0] == parts(NAIVE, MT5, INFERENCE)[0]
    assert parts(NAIVE, MT5, replace(TRAINING, fp32=True))[0]["optimizer"] == 8 * MT5.table.total
