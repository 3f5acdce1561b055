"""Reads a Sharding from a DeepSpeed config, an accelerate config or a Trainer's FSDP arguments, with their defaults."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from diagnose.jobs.config_file import value_at, with_value
from diagnose.records.sharding import Launch, Precision, Sharding

Values = Mapping[str, Any]

_REDUCE_BUCKET, _PREFETCH_BUCKET = 500_000_000, 50_000_000
# By name, and by the number that older accelerate configs give.
_STRATEGIES = {"full_shard": 3, "shard_grad_op": 2, "no_shard": 0, "hybrid_shard": 3, "hybrid_shard_zero2": 2}
_POLICIES = ("TRANSFORMER_BASED_WRAP", "SIZE_BASED_WRAP", "NO_WRAP")
_ZERO_EXTENSIONS = ("zero_quantized_weights", "zero_quantized_nontrainable_weights", "zero_quantized_gradients")
_YES, _NO = ("true", "yes", "1", "on"), ("false", "no", "0", "off", "none")


class BadSetting(ValueError):
    """The message names the key and what it may be."""


def _bad(key: str, value: Any, allowed: str) -> BadSetting:
    shown = type(value).__name__ if isinstance(value, list | dict) else repr(value)[:60]
    return BadSetting(f"`{key}` must be {allowed}, and is {shown}")


def _text(values: Values, key: str, default: Any) -> str:
    value = default if values.get(key) is None else values[key]
    if isinstance(value, list | dict):
        raise _bad(key, value, "a single value")
    return str(getattr(value, "value", value)).strip().lower()


def _section(values: Values, key: str) -> Values:
    section = values.get(key) or {}
    if not isinstance(section, Mapping):
        raise _bad(key, section, "a mapping")
    return section


def _flag(values: Values, key: str, default: bool = False) -> bool:
    if (text := _text(values, key, default)) not in _YES + _NO:
        raise _bad(key, values[key], "true or false")
    return text in _YES


def _number(values: Values, key: str, default: int, least: int = 0, most: float = 1e18) -> int:
    try:
        number = float(_text(values, key, default))
    except ValueError:
        number = math.nan
    if not (least <= number <= most and number.is_integer()):
        raise _bad(key, values[key], f"a whole number from {least}" + f" to {most:.0f}" * (most < 1e18))
    return int(number)


def _choice(values: Values, key: str, allowed: tuple[str, ...], default: str) -> str:
    chosen = next((each for each in allowed if each.lower() == _text(values, key, default)), None)
    if chosen is None:
        raise _bad(key, values[key], f"one of {', '.join(allowed)}")
    return chosen


def is_deepspeed_config(values: Values) -> bool:
    return bool(values.keys() & {"zero_optimization", "train_micro_batch_size_per_gpu"})


def is_sharding_config(values: Values) -> bool:
    """A file for a Trainer's `deepspeed` or `fsdp_config`."""
    keys = {str(key).removeprefix("fsdp_") for key in values}
    return is_deepspeed_config(values) or bool(keys & {"reshard_after_forward", "auto_wrap_policy", "cpu_offload"})


def is_accelerate_config(values: Values) -> bool:
    return bool(values.keys() & {"distributed_type", "compute_environment"})


def _bucket(zero: Values, default: int, *keys: str) -> int | None:
    key = next((key for key in keys if key in zero), keys[0])
    return None if zero.get(key) == "auto" else _number(zero, key, default)


def _with_offload(sharding: Sharding, optimizer: str, weights: str) -> Sharding:
    weights = weights if sharding.stage == 3 else "none"
    return replace(
        sharding,
        offloads_optimizer=optimizer != "none" and sharding.stage > 0,
        offloads_weights=weights != "none",
        on_disk="nvme" in (optimizer, weights),
    )


def _deepspeed_precision(values: Values) -> Precision | None:
    """Where the config says "auto" or nothing, the training arguments decide."""
    halves: dict[Precision, Values] = {"bf16": _section(values, "bf16") or _section(values, "bfloat16")}
    halves["fp16"] = _section(values, "fp16")
    return next(
        (name for name, each in halves.items() if each.get("enabled") != "auto" and _flag(each, "enabled")), None
    )


def from_deepspeed(values: Values) -> Sharding:
    zero = {"stage": 1} if values.get("zero_optimization") is True else _section(values, "zero_optimization")
    extensions = [f"`{key}`" for key in _ZERO_EXTENSIONS if _flag(zero, key)]
    extensions += [
        f"`{key}`" for key in ("zero_hpz_partition_size", "mics_shard_size") if _number(zero, key, 1, least=-1) > 1
    ]
    extensions += [f"`{key}`" for key in ("tensor_parallel", "pipeline", "sequence_parallel_size") if values.get(key)]
    sharding = Sharding(
        "zero",
        _number(zero, "stage", 0, most=3),
        precision=_deepspeed_precision(values),
        reduce_bucket=_bucket(zero, _REDUCE_BUCKET, "reduce_bucket_size"),
        prefetch_bucket=_bucket(zero, _PREFETCH_BUCKET, "stage3_prefetch_bucket_size", "prefetch_bucket_size"),
        overlaps=zero.get("overlap_comm") != "auto" and _flag(zero, "overlap_comm"),
        unmodelled=tuple(extensions),
        loads_leanly=_number(zero, "stage", 0) == 3,
    )
    devices = (
        _choice(_section(zero, key), "device", ("none", "cpu", "nvme", "auto"), "cpu" if _flag(zero, old) else "none")
        for key, old in (("offload_optimizer", "cpu_offload"), ("offload_param", "cpu_offload_param"))
    )
    return _with_offload(sharding, *(each.replace("auto", "none") for each in devices))


def _strategy(values: Values) -> str:
    key = "sharding_strategy" if values.get("sharding_strategy") is not None else "reshard_after_forward"
    text = _text(values, key, True)
    if key == "reshard_after_forward" and text in ("true", "false"):
        return "full_shard" if text == "true" else "shard_grad_op"
    by_number = {str(number): name for number, name in enumerate(_STRATEGIES, 1)}
    return by_number.get(text) or _choice(values, key, tuple(_STRATEGIES), "full_shard")


def _from_fsdp(values: Values, version: int, policy: str, loads_leanly: bool = False) -> Sharding:
    values = {str(key).removeprefix("fsdp_"): value for key, value in values.items()}
    strategy, classes = _strategy(values), values.get("transformer_layer_cls_to_wrap") or []
    offloads = _flag(values, "offload_params") or _flag(values, "cpu_offload")
    prefetch = _choice(values, "backward_prefetch", ("BACKWARD_PRE", "BACKWARD_POST", "NO_PREFETCH"), "NO_PREFETCH")
    names = classes if isinstance(classes, list) else str(classes).split(",")
    return Sharding(
        "fsdp1" if _number(values, "version", version, 1, 2) == 1 else "fsdp2",
        _STRATEGIES[strategy],
        offloads_optimizer=offloads,
        offloads_weights=offloads,
        loads_leanly=_flag(values, "cpu_ram_efficient_loading", loads_leanly),
        within_machine=strategy.startswith("hybrid"),
        wrap_policy=_choice(values, "auto_wrap_policy", _POLICIES, policy),
        wrapped_classes=tuple(name.strip() for name in names if isinstance(name, str)),
        min_parameters=_number(values, "min_num_params", 0),
        checkpointing=_flag(values, "activation_checkpointing"),
        backward_prefetch=None if prefetch == "NO_PREFETCH" else prefetch,
        forward_prefetch=_flag(values, "forward_prefetch"),
        unmodelled=tuple(
            f"FSDP's `{key}`" for key in ("xla", "activation_checkpointing_offload") if _flag(values, key)
        ),
    )


def from_fsdp_arguments(fsdp: Any, config: Values, default_version: int) -> Sharding:
    """`fsdp` is True, or the words of older versions, such as "full_shard auto_wrap offload"."""
    items = fsdp.split() if isinstance(fsdp, str) else fsdp if isinstance(fsdp, list) else []
    words = [str(getattr(each, "value", each)) for each in items]
    strategy = next((word for word in words if word in _STRATEGIES), None)
    implied = {"reshard_after_forward": strategy, "cpu_offload": "offload" in words}
    wraps = default_version == 2 or "auto_wrap" in words
    # That is accelerate's name for offload, which a Trainer passes over.
    config = {key: value for key, value in config.items() if not str(key).endswith("offload_params")}
    return _from_fsdp(implied | config, default_version, _POLICIES[0] if wraps else "NO_WRAP")


def from_accelerate(values: Values) -> Launch:
    # YAML reads a bare NO as false.
    written = {key: values.get(key) or "no" for key in ("distributed_type", "mixed_precision")}
    kind = _choice(written, "distributed_type", ("NO", "MULTI_GPU", "MULTI_CPU", "FSDP", "DEEPSPEED"), "NO")
    sharding, file = Sharding(), None
    if kind == "FSDP":
        sharding = _from_fsdp(_section(values, "fsdp_config"), 1, "NO_WRAP", loads_leanly=True)
    elif kind == "DEEPSPEED":
        own = _section(values, "deepspeed_config")
        file, stage = own.get("deepspeed_config_file"), _number(own, "zero_stage", 2, most=3)
        sharding = Sharding("zero", stage, reduce_bucket=_REDUCE_BUCKET, prefetch_bucket=_PREFETCH_BUCKET)
        sharding = replace(sharding, loads_leanly=stage == 3 and _flag(own, "zero3_init_flag", True))
        keys = ("offload_optimizer_device", "offload_param_device")
        sharding = _with_offload(sharding, *(_choice(own, key, ("none", "cpu", "nvme"), "none") for key in keys))
    parallel = _section(values, "parallelism_config")
    sizes = [key for key in parallel if key.endswith("_size") and "dp_shard" not in key]
    others = [f"`{key}`" for key in sizes if _number(parallel, key, 1) > 1]
    mixed = _choice(written, "mixed_precision", ("no", "bf16", "fp16", "fp8"), "no")
    precisions: dict[str, Precision] = {"bf16": "bf16", "fp16": "fp16", "fp8": "bf16"}
    others += ["fp8"] * (mixed == "fp8")
    return Launch(
        replace(sharding, precision=precisions.get(mixed), unmodelled=(*sharding.unmodelled, *others)),
        _number(values, "num_processes", 1, 1, 4096) if "num_processes" in values else 1 if kind == "NO" else None,
        _number(values, "num_machines", 1, 1, 4096),
        str(file) if file else None,
    )


def _filled_in(deepspeed: Values, own: Values) -> Values:
    """accelerate puts its own settings in the place of a DeepSpeed file's "auto"."""
    settings = {
        ("zero_optimization", "stage"): _number(own, "zero_stage", 2, most=3),
        ("zero_optimization", "offload_optimizer", "device"): _text(own, "offload_optimizer_device", "none"),
        ("zero_optimization", "offload_param", "device"): _text(own, "offload_param_device", "none"),
    }
    for path, value in settings.items():
        if value_at(deepspeed, path) == "auto":
            deepspeed = with_value(deepspeed, path, value)
    return deepspeed


def launch_of(values: Values, deepspeed: Values | None = None) -> Launch:
    """Of either kind of file. `deepspeed` holds the file that an accelerate config names."""
    if not is_accelerate_config(values):
        return Launch(from_deepspeed(values))
    launch = from_accelerate(values)
    if deepspeed is None:
        return launch
    named, own = from_deepspeed(_filled_in(deepspeed, _section(values, "deepspeed_config"))), launch.sharding
    return replace(launch, sharding=replace(named, precision=named.precision or own.precision))
