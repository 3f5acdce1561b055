"""
Quantization leaves the experts of a mixture-of-experts model as they are.

## What is detected
A model is loaded with bitsandbytes, and holds its experts in stacked tensors, as nearly all do in transformers 5.
bitsandbytes packs only linear layers. It is an error where the weights would fit if the experts were packed, and
do not fit as they are. Otherwise it is a note.

## Why it hurts
The experts are most of such a model, and nothing says that they were passed over. Mixtral 8x7B in 4 bits takes
23 GiB in transformers 4 and 85 GiB in version 5, which `prepare_model_for_kbit_training` doubles.

## Fix safety
There is no automatic fix, since it takes another version of transformers or another checkpoint.
"""

from collections.abc import Iterator

from diagnose.memory.device.trace import LoadedModel
from diagnose.probe import Case, Problem, Rule
from diagnose.records.sizes import format_size

from .loads import Load, everything_fits, overloaded
from .savings import by_category

_PACKED_BYTES = 0.5625  # Four bits, and a float32 scale for every 64 weights.


def _models(case: Case) -> list[LoadedModel]:
    return [each for each in case.trace.models if each.quantized and each.fused_experts] if case.trace else []


def _overflow_they_cause(case: Case) -> Load | None:
    load = max(overloaded(case, "model"), key=Load.floor, default=None)
    if load is None or not (models := _models(case)):
        return None
    packed = _PACKED_BYTES * sum(each.parameters for each in models)
    return load if load.floor(by_category({"weights": 0})) + packed <= load.room else None


def are_the_cause(case: Case) -> bool:
    return _overflow_they_cause(case) is not None


def check(case: Case) -> Iterator[Problem]:
    load = _overflow_they_cause(case)
    for model in _models(case)[:1]:
        message = (
            f"Quantization passes over the experts of {model.built.class_name}, "
            f"which are {model.fused_experts / model.parameters:.0%} of its parameters."
        )
        if load:
            message += f" So the job needs {format_size(load.floor())} at any batch size, {load.against_limit()}."
        yield Problem(
            message,
            model.built.site,
            advice="transformers 4 has linear layers for the experts of most models, and packs those. "
            "Otherwise load a checkpoint whose own quantization covers its experts.",
            severity=load.severity if load else "note",
            evidence={"unquantized_parameters": model.fused_experts} | (load.figures() if load else {}),
        )


RULE = Rule("device-unquantized-experts", __doc__, check, everything_fits)
