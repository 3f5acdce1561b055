"""Ways to need less memory, each with its edits and a rough factor for every allocation.

The factors only decide which changes are worth tracing, and in which order.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from diagnose.fixes.editor import together
from diagnose.jobs.libraries import is_installed
from diagnose.jobs.source import Edit
from diagnose.memory.device.forecast import Factor
from diagnose.memory.device.target import OLDEST_FOR_TRITON
from diagnose.memory.device.trace import Category, Group

from .job_code import JobCode
from .loads import Load

_LAYER_INPUT = 0.06  # The share of a block's activations that checkpointing keeps.
_RUNNING_BLOCKS = 1.5  # The block that is recomputed, with its gradients.
_CHUNK, _FUSED_BLOCK = 0.05, 0.8  # What Liger leaves of the logits, and of a block's activations.
_ADAPTERS: Mapping[Category, float] = {"gradients": 0.02, "optimizer": 0.02, "activations": 1.3}
_PACKED_BYTES = 0.7  # For each 4-bit weight, with its scales and the layers that stay whole.


@dataclass(frozen=True)
class Saving:
    summary: str
    edits: list[Edit]
    factor: Factor
    safe: bool = False  # It leaves what is learnt as it is.
    missing_package: str | None = None


def by_category(factors: Mapping[Category, float]) -> Factor:
    return lambda group: factors.get(group.category, 1.0)


def _in_blocks(share: float) -> Factor:
    return lambda group: share if group.in_block and any(group.growth) else 1.0


def checkpointing(load: Load, code: JobCode) -> Saving:
    kept = min(1.0, _RUNNING_BLOCKS / load.section.blocks + _LAYER_INPUT)
    return Saving("recompute activations in the backward pass", code.checkpointing(), _in_blocks(kept), safe=True)


def fused_loss(load: Load, code: JobCode) -> Saving | None:
    """TRL's trainers have a lean loss of their own."""
    target, model, logits = load.forecast.trace.target, code.model, load.peak.categories["logits"]
    has_triton = target.kind == "cuda" and target.capability >= OLDEST_FOR_TRITON
    if not (has_triton and model and model.can_fuse_loss and logits and code.has_own_trainer and not code.uses_trl):
        return None

    def factor(group: Group) -> float:
        return _CHUNK if group.category == "logits" else _FUSED_BLOCK if group.in_block and any(group.growth) else 1.0

    summary = "compute the loss without whole logits, which needs liger-kernel"
    missing = None if is_installed("liger_kernel") else "liger-kernel"
    return Saving(summary, code.set_arguments(use_liger_kernel=True), factor, safe=True, missing_package=missing)


def offloading(load: Load, code: JobCode) -> Saving | None:
    """Moves to RAM the block inputs that checkpointing keeps. Older transformers cannot do it."""
    trace, section, option = load.forecast.trace, load.section, "activation_checkpointing_kwargs"
    can_offload = trace.target.kind == "cuda" and section.checkpointing_method == "activation_checkpointing_enable"
    if not (can_offload and code.trainer and code.has_own_trainer) or trace.offloaded_activations:
        return None
    if any(map(code.trainer.is_given, (option, "gradient_checkpointing_kwargs"))):
        return None
    running = _RUNNING_BLOCKS / section.blocks
    edits = code.set_arguments(**{option: {"offload": True}})
    summary = "keep the checkpointed activations in RAM, which is slower"
    return Saving(summary, edits, _in_blocks(running / (running + _LAYER_INPUT)), safe=True)


def trades_for_memory(load: Load, code: JobCode) -> list[Saving]:
    """The safe savings beyond checkpointing, the cheapest first. Each adds to those before it."""
    recomputes = load.section.checkpointing or code.checkpointing()
    found = (fused_loss(load, code), offloading(load, code) if recomputes else None)
    return [each for each in found if each and each.edits] if load.section.kind == "training" else []


def settings_that_save(load: Load, code: JobCode) -> Iterator[list[Saving]]:
    """Settings of a trainer that keep its second model in memory for less of the time."""
    trainer, settings = code.trainer, code.settings
    if trainer is None:
        return
    has_own_reference = len(set(load.section.models)) > 1 and not trainer.program.argument(trainer.call, "ref_model", 1)
    if settings.get("precompute_ref_log_probs") is False and has_own_reference:
        summary = "score the data with the reference before training, so that no second model is loaded"
        yield [Saving(summary, trainer.set(precompute_ref_log_probs=True), by_category({"weights": 0.5}), safe=True)]
    if load.peak.categories["engine"] and not settings.get("vllm_enable_sleep_mode"):
        summary = "let vLLM give its memory back while the model trains"
        yield [Saving(summary, trainer.set(vllm_enable_sleep_mode=True), by_category({"engine": 0}), safe=True)]


def _trains_more_than_adapters(code: JobCode) -> bool:
    has_head = code.model is not None and code.model.task not in (None, "CAUSAL_LM", "SEQ_2_SEQ_LM")
    return has_head or any(code.program.argument(call, "modules_to_save") for call in code.program.calls("LoraConfig"))


def _half_precision(load: Load, code: JobCode, dtype: str) -> Saving:
    edits = code.set_dtype(dtype)
    if dtype == "bfloat16" and code.trainer and code.settings.get("fp16"):  # Its loss scaler rejects bfloat16.
        edits = together(edits, code.trainer.set(fp16=False, bf16=True))
    elif dtype == "bfloat16" and code.program.calls("GradScaler"):
        edits = []
    summary = f"load the weights in {dtype}"
    if dtype == "float16" and load.section.kind == "training" and _trains_more_than_adapters(code):
        # PEFT leaves those in the model's type, where their gradients underflow and a loss scaler refuses them.
        scaling = [code.trainer.set(fp16=True)] if code.trainer and not code.settings.get("fp16") else []
        edits, summary = together(edits, code.train_in_float32(), *scaling), f"load the frozen weights in {dtype}"
    is_mixed = load.peak.categories["weight_copies"] > load.peak.categories["weights"] / 10
    factors: dict[Category, float] = {"weights": 0.5, "gradients": 0.5, "optimizer": 0.5, "weight_copies": 0}
    factors |= {"activations": 0.85 if is_mixed else 0.6, "cache": 0.5}
    return Saving(summary, edits, by_category(factors))


def _smaller_optimizer(load: Load, code: JobCode, width: int) -> Saving:
    """`width` is the bytes of a parameter."""
    if load.forecast.trace.target.kind == "cuda":
        summary = "keep the optimizer's state in 8 bits, which needs bitsandbytes"
        return Saving(summary, code.use_optimizer("adamw_8bit", "AdamW8bit"), by_category({"optimizer": 1.3 / width}))
    return Saving("use Adafactor", code.use_optimizer("adafactor"), by_category({"optimizer": 0.5 / width}))


def changes_to_training(load: Load, code: JobCode) -> Iterator[list[Saving]]:
    """Sets of changes that alter what is learnt, the mildest first."""
    target, model = load.forecast.trace.target, code.model
    if model is None:
        return
    has_bfloat16, trains = target.capability >= (8, 0), load.section.kind == "training"
    dtype = "bfloat16" if has_bfloat16 else "float16"
    width = 4 if model.dtype == "float32" else 2
    half = _half_precision(load, code, dtype)
    halved = [half] if width == 4 and half.edits and not model.quantized else []
    if halved and (has_bfloat16 or model.adapted or not trains):  # Weights in float16 cannot be trained.
        yield halved
    adapters = []
    if trains and not model.adapted:
        yield [_smaller_optimizer(load, code, width)]
        if halved and has_bfloat16:
            yield [half, _smaller_optimizer(load, code, 2)]
        summary = "train LoRA adapters instead of all weights, which needs peft and usually a higher learning rate"
        adapters = [Saving(summary, code.add_lora(), by_category(_ADAPTERS))]
        yield [*halved, *adapters]
    if target.kind == "cuda" and not model.quantized:
        whole = model.fused_experts / max(model.parameters, 1)
        packed = by_category({"weights": whole + (1 - whole) * _PACKED_BYTES / (2 if halved else width)})
        yield [
            *halved,
            Saving("pack the weights into 4 bits, which needs bitsandbytes", code.quantize(dtype), packed),
            *adapters,
        ]
