"""The fields of optimum-graphcore 0.7's IPUConfig: their defaults, what they inherit, and their own rules."""

import difflib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from diagnose.memory.ipu.records import ConfigUse, Mode

Values = dict[str, Any]
Reason = Literal[
    "unknown",
    "type",
    "range",
    "length",
    "gap",
    "exclusive",
    "total",
    "indivisible",
    "tied",
    "unsupported",
    "replication",
    "accumulation",
    "one-program",
    "shared-ipu",
    "wrong-side",
]

CONFIG_NAME = "ipu_config.json"
MODES: tuple[Mode, ...] = ("train", "inference")
SLICED = ("embedding", "projection")
WILDCARD = -1
DEFAULT_PROPORTION = 0.2


@dataclass(frozen=True)
class Violation:
    field: str
    reason: Reason
    message: str


@dataclass(frozen=True)
class _Field:
    kind: Literal["an integer", "a list of integers", "a number or a list of numbers", "a boolean", "text", "a dict"]
    default: Any = None  # A field without one may be None.
    least: int | None = None


_IN_BOTH_MODES = {
    "layers_per_ipu": _Field("a list of integers", [WILDCARD], WILDCARD),
    "ipus_per_replica": _Field("an integer", None, 1),
    "matmul_proportion": _Field("a number or a list of numbers", DEFAULT_PROPORTION, 0),
    **{f"{layer}_serialization_factor": _Field("an integer", None, 1) for layer in SLICED},
    **{f"serialized_{layer}_splits_per_ipu": _Field("a list of integers", None, 0) for layer in SLICED},
    "replication_factor": _Field("an integer", 1, 1),
    "device_iterations": _Field("an integer", 1, 1),
    "parallelize_kwargs": _Field("a dict"),
}
_INHERITED = ("layers_per_ipu", "matmul_proportion")
_FIELDS = {
    **_IN_BOTH_MODES,
    **{
        f"inference_{name}": _Field(each.kind, None if name in _INHERITED else each.default, each.least)
        for name, each in _IN_BOTH_MODES.items()
    },
    "gradient_accumulation_steps": _Field("an integer", 1, 1),
    "optimizer_state_offchip": _Field("a boolean", False),
    "replicated_tensor_sharding": _Field("a boolean", False),
    "recompute_checkpoint_every_layer": _Field("a boolean", False),
    "enable_half_partials": _Field("a boolean", True),
    "auto_loss_scaling": _Field("a boolean", False),
    "explicit_ir_inference": _Field("a boolean", False),
    "output_mode": _Field("text", "final"),
    "executable_cache_dir": _Field("text", ""),
    "seed": _Field("an integer"),
}
FIELDS = frozenset(_FIELDS)
# Deprecated fields, and those of the base class that a saved config may hold.
_TOLERATED = {
    *("sharded_execution_for_inference", "enable_half_first_order_momentum", "execute_encoder_on_cpu_for_generation"),
    *("optimum_version", "transformers_version", "model_type", "architectures", "torch_dtype", "_name_or_path"),
}
_FOR_TRAINING = ("gradient_accumulation_steps", "optimizer_state_offchip", "recompute_checkpoint_every_layer")
_OUTPUT_MODES = ("all", "sum", "final", "default")


def named(mode: Mode, name: str) -> str:
    return name if mode == "train" else f"inference_{name}"


def is_ipu_config(given: Mapping[str, Any]) -> bool:
    return bool(given.keys() & _FIELDS.keys() - {"seed", "output_mode", "gradient_accumulation_steps"})


def intended_modes(given: Mapping[str, Any]) -> set[Mode]:
    """What a config with no job around it is for, going by the fields that it sets."""
    names = {name for name, value in given.items() if value is not None}
    infers = any(name.startswith("inference_") and name.endswith(("_per_ipu", "_per_replica")) for name in names)
    trains = any(given.get(name) not in (None, _FIELDS[name].default) for name in _FOR_TRAINING)
    modes: dict[Mode, bool] = {
        "train": trains or not infers or bool(names & {"layers_per_ipu", "ipus_per_replica"}),
        "inference": infers or not trains,
    }
    return set(filter(modes.__getitem__, modes))


def _has_kind(value: Any, kind: str) -> bool:
    if isinstance(value, list):
        return "list" in kind and all(type(each) is int or (type(each) is float and "number" in kind) for each in value)
    kinds = {int: "an integer", bool: "a boolean", str: "text", dict: "a dict"}
    return kind == kinds.get(type(value)) or ("number" in kind and type(value) in (int, float))


def _own_violation(name: str, value: Any) -> Violation | None:
    spec = _FIELDS[name]
    if value is None and spec.default is None:
        return None
    if not _has_kind(value, spec.kind):
        return Violation(name, "type", f"`{name}` must be {spec.kind}, and is {value!r}.")
    entries = value if isinstance(value, list) else [value]
    if spec.least is not None and not (entries and all(each >= spec.least for each in entries)):
        subject = f"`{name}` needs entries of" if isinstance(value, list) else f"`{name}` must be"
        return Violation(name, "range", f"{subject} at least {spec.least}, and is {value}.")
    if name == "output_mode" and value not in _OUTPUT_MODES:
        return Violation(name, "range", f"`{name}` must be one of {', '.join(_OUTPUT_MODES)}, and is {value!r}.")
    if "splits" in name:
        used = [ipu for ipu, slices in enumerate(value) if slices]
        if not used:
            return Violation(name, "range", f"`{name}` needs at least one slice, and is {value}.")
        if used[-1] - used[0] >= len(used):
            return Violation(name, "gap", f"`{name}` must put its slices on adjacent IPUs, and is {value}.")
    return None


def closest_field(name: str) -> str | None:
    return next(iter(difflib.get_close_matches(name, _FIELDS, n=1, cutoff=0.8)), None)


def constructed(given: Mapping[str, Any]) -> Values:
    """Every field as the constructor leaves it. A value that it would refuse gives way to the default."""
    values = {name: spec.default for name, spec in _FIELDS.items()}
    values |= {name: value for name, value in given.items() if name in _FIELDS and not _own_violation(name, value)}
    layers = values["layers_per_ipu"]
    ipus = values["ipus_per_replica"] = values["ipus_per_replica"] or len(layers)
    inference_layers = values["inference_layers_per_ipu"] = values["inference_layers_per_ipu"] or layers
    stretches = inference_layers == [WILDCARD] and ipus != len(layers)
    values["inference_ipus_per_replica"] = values["inference_ipus_per_replica"] or (
        ipus if stretches else len(inference_layers)
    )
    if not values["inference_matmul_proportion"]:
        proportion = values["matmul_proportion"]
        suits = not isinstance(proportion, list) or len(proportion) == values["inference_ipus_per_replica"]
        values["inference_matmul_proportion"] = proportion if suits else DEFAULT_PROPORTION
    for mode in MODES:
        values[named(mode, "parallelize_kwargs")] = values[named(mode, "parallelize_kwargs")] or {}
        for factor, splits in slicing_fields(mode):
            values[factor] = values[factor] or (None if values[splits] else 1)
    return values


def slicing_fields(mode: Mode) -> list[tuple[str, str]]:
    """The names of the factor and of the split list, for the table and for the head."""
    return [
        (named(mode, f"{layer}_serialization_factor"), named(mode, f"serialized_{layer}_splits_per_ipu"))
        for layer in SLICED
    ]


def effective(config: ConfigUse) -> Values:
    values = constructed(config.given)
    for change in config.changes:
        needs_value = change.name.endswith(("layers_per_ipu", "ipus_per_replica"))
        is_usable = change.name in _FIELDS and not _own_violation(change.name, change.value)
        if is_usable and not (needs_value and change.value is None):
            values[change.name] = change.value
    return values


def length_violation(values: Values, mode: Mode, name: str) -> Violation | None:
    field, count = named(mode, name), named(mode, "ipus_per_replica")
    if not isinstance(values[field], list) or len(values[field]) == values[count]:
        return None
    message = f"`{field}` is {values[field]}, and needs one entry for each of the {values[count]} IPUs of `{count}`."
    return Violation(field, "length", message)


def _between_fields(values: Values, mode: Mode) -> Iterator[Violation | None]:
    yield length_violation(values, mode, "matmul_proportion")
    if WILDCARD not in values[named(mode, "layers_per_ipu")]:
        yield length_violation(values, mode, "layers_per_ipu")
    for layer, (factor, splits) in zip(SLICED, slicing_fields(mode), strict=True):
        yield length_violation(values, mode, f"serialized_{layer}_splits_per_ipu")
        if values[factor] and values[splits]:
            yield Violation(factor, "exclusive", f"`{factor}` and `{splits}` exclude each other, and both are set.")


def field_violations(config: ConfigUse) -> list[Violation]:
    """What IPUConfig refuses before it meets a model."""
    overridden = [change.name for change in config.changes if change.origin == "overrides"]
    found: list[Violation | None] = []
    for name in (*config.given, *overridden):
        if name not in _FIELDS and name not in _TOLERATED:
            guess = f" Did you mean `{close}`?" if (close := closest_field(name)) else ""
            found.append(Violation(name, "unknown", f"IPUConfig has no field `{name}`.{guess}"))
    written = [*config.given.items(), *((change.name, change.value) for change in config.changes)]
    found += [_own_violation(name, value) for name, value in written if name in _FIELDS]
    if not any(found):  # The default in the place of a refused or misspelt field would clash with the others.
        found += [each for mode in MODES for each in _between_fields(constructed(config.given), mode)]
    values = effective(config)
    for mode in MODES if not any(found) else ():  # Both modes' options are built, and each IPU's entry is read.
        proportion = values[named(mode, "matmul_proportion")]
        if isinstance(proportion, list) and len(proportion) < values[named(mode, "ipus_per_replica")]:
            found.append(length_violation(values, mode, "matmul_proportion"))
    # An inherited value is at fault only once.
    fields = {each.field for each in found if each}
    return [
        each
        for each in dict.fromkeys(filter(None, found))
        if each.field in config.given or each.field.removeprefix("inference_") not in fields - {each.field}
    ]
