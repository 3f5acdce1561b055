"""Reading launchers' configs, and ZeRO's formulas."""

import json

import pytest

from diagnose.jobs.launcher import launch_of, with_launcher
from diagnose.jobs.sharding_files import from_deepspeed, from_fsdp_arguments
from diagnose.memory.sharding import SPARE_RAM, offloaded, zero_buckets, zero_states
from diagnose.records.errors import UsageError
from diagnose.records.sharding import Counts, Sharding
from diagnose.records.sizes import GIB

T5_3B = Counts(2_851_000_000, 2_851_000_000, 32_000_000, 0, 4, 1024)


@pytest.mark.parametrize(
    ("stage", "optimizer", "weights", "gpu", "ram"),
    [
        # The tables for t5-3b on eight GPUs, in DeepSpeed's "Memory Requirements". Stage 3 is with `zero.Init`.
        (3, False, False, 6.09, 0),
        (3, True, False, 0.78, 63.72),
        (3, True, True, 0.12, 71.69),
        (2, True, False, 5.31, 127.45),
        # That page has 4P + 16P/N for stage 2, which keeps whole gradients as stage 1 does.
        (1, False, False, 15.93, 0),
        # For stage 2, DeepSpeed's estimator itself has 2P + 18P/N.
        (2, False, False, (2 + 18 / 8) * T5_3B.total / GIB, 0),
    ],
)
def test_zero_states_are_deepspeeds_published_figures(stage, optimizer, weights, gpu, ram):
    sharding = Sharding("zero", stage, optimizer, weights)

    assert sum(zero_states(sharding, T5_3B, 8, True).values()) / GIB == pytest.approx(gpu, abs=0.006)
    assert offloaded(sharding, T5_3B, 8, 1) * SPARE_RAM / GIB == pytest.approx(ram, abs=0.006)


def test_frozen_weights_have_no_state_and_float32_has_no_second_copy():
    counts = Counts(1000, 100, 10, 0, 2, 8)

    assert zero_states(Sharding("zero", 2), counts, 2, True) == {
        "weights": 2000,
        "weight_copies": 0,
        "gradients": 100,
        "optimizer": 800,
    }
    assert sum(zero_states(Sharding("zero", 0), counts, 2, False).values()) == 4000 + 12 * 100


@pytest.mark.parametrize(
    ("zero", "size"),
    [
        ({}, 10**9),
        ({"reduce_bucket_size": "auto"}, 2 * 1024**2),
        ({"reduce_bucket_size": 2e8, "overlap_comm": True}, 8e8),
    ],
)
def test_buckets_come_on_top(zero, size):
    assert zero_buckets(from_deepspeed({"zero_optimization": {"stage": 2, **zero}}), T5_3B, True) == size


@pytest.mark.parametrize(
    ("fsdp", "config", "version", "words", "wraps"),
    [
        (True, {}, 2, "FSDP2", True),
        ("shard_grad_op auto_wrap", {}, 2, "FSDP2 without resharding", True),
        (["full_shard", "offload"], {"fsdp_version": 1}, 2, "FSDP1 with offload", True),
        ("full_shard", {}, 1, "FSDP1", False),
        ("full_shard", {"reshard_after_forward": "false"}, 2, "FSDP2 without resharding", True),
    ],
)
def test_fsdp_arguments_old_and_new(fsdp, config, version, words, wraps):
    sharding = from_fsdp_arguments(fsdp, config, version)

    assert (str(sharding), sharding.wrap_policy != "NO_WRAP") == (words, wraps)


@pytest.fixture
def launched(make_job, tmp_path):
    def launch(text, name="launch.yaml"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        (tmp_path / "ds.json").write_text(json.dumps({"zero_optimization": {"stage": 2, "cpu_offload": True}}))
        return launch_of(with_launcher(make_job("x = 1"), name))

    return launch


@pytest.mark.parametrize(
    ("text", "words", "processes", "precision"),
    [
        ("distributed_type: NO\nmixed_precision: no", "DDP", 1, None),
        ("distributed_type: MULTI_GPU\nnum_processes: '4'\nmixed_precision: fp16".encode("utf-16"), "DDP", 4, "fp16"),
        ("distributed_type: FSDP\nfsdp_config: {fsdp_sharding_strategy: 2}", "FSDP1 without resharding", None, None),
        (
            "distributed_type: FSDP\nfsdp_config: {fsdp_version: 2, fsdp_offload_params: yes}",
            "FSDP2 with offload",
            None,
            None,
        ),
        (
            "distributed_type: DEEPSPEED\ndeepspeed_config: {zero_stage: 3, offload_param_device: cpu}",
            "ZeRO-3 with the weights offloaded",
            None,
            None,
        ),
        (
            "distributed_type: DEEPSPEED\nmixed_precision: bf16\ndeepspeed_config: {deepspeed_config_file: ds.json}",
            "ZeRO-2 with the optimizer offloaded",
            None,
            "bf16",
        ),
    ],
)
def test_accelerate_configs(text, words, processes, precision, launched):
    launch = launched(text)

    assert (str(launch.sharding), launch.processes, launch.sharding.precision) == (words, processes, precision)


@pytest.mark.parametrize(
    ("text", "name", "message"),
    [
        ("learning_rate: 1", "a.yaml", "neither an accelerate config nor DeepSpeed's"),
        ("distributed_type: [", "a.yaml", "not valid YAML.*line 1"),
        ("- 1", "a.yaml", "no mapping"),
        ("distributed_type: NO\nmixed_precision: bfloat16", "a.yaml", "`mixed_precision` must be one of no, bf16"),
        ("distributed_type: XLA", "a.yaml", "`distributed_type` must be one of"),
        ("distributed_type: FSDP\nnum_processes: all", "a.yaml", "`num_processes` must be a whole number"),
        (
            "distributed_type: DEEPSPEED\ndeepspeed_config: {deepspeed_config_file: gone.json}",
            "a.yaml",
            "gone.json does",
        ),
        ('{"zero_optimization": {"stage": 4}}', "a.json", "`stage` must be a whole number from 0 to 3"),
        ('{"zero_optimization": {"stage": 3},}', "a.json", "not valid JSON.*line 1"),
        ("[" * 100_000, "a.json", "nested too deeply"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_launcher_names_the_cause(text, name, message, launched):
    with pytest.raises(UsageError, match=message):
        launched(text, name)


def test_what_changes_the_answer_and_is_not_modelled_is_listed(launched):
    parallel = launched("distributed_type: FSDP\nparallelism_config: {parallelism_config_tp_size: 2}").sharding

    assert parallel.unmodelled == ("`parallelism_config_tp_size`",)
    assert from_deepspeed({"zero_optimization": {"stage": 3, "zero_quantized_weights": True}}).unmodelled


def test_a_quoted_size_of_one_splits_nothing(launched):
    parallel = launched("distributed_type: FSDP\nparallelism_config: {parallelism_config_tp_size: '1'}").sharding

    assert parallel.unmodelled == ()
    assert from_deepspeed({"zero_optimization": {"stage": "3", "zero_hpz_partition_size": "1"}}).unmodelled == ()


def test_accelerate_fills_in_what_a_deepspeed_file_leaves_on_auto(launched, tmp_path):
    zero = {"stage": "auto", "offload_optimizer": {"device": "auto"}, "offload_param": {"device": "auto"}}
    (tmp_path / "auto.json").write_text(json.dumps({"zero_optimization": zero}))
    own = "{deepspeed_config_file: auto.json, zero_stage: 3, offload_optimizer_device: cpu}"

    sharding = launched(f"distributed_type: DEEPSPEED\ndeepspeed_config: {own}").sharding

    assert (sharding.stage, sharding.offloads_optimizer, sharding.offloads_weights) == (3, True, False)
