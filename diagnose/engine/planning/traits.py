"""What a trace shows of the way in which a job trains, and a few words for how two such ways differ."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from diagnose.memory.device.limits import limits_of
from diagnose.memory.device.shape import Shape
from diagnose.memory.device.trace import Section, Trace

_SHORT_TYPES = {"bfloat16": "bf16", "float16": "fp16", "float32": "fp32"}
_SMALLER_STATE = 0.8


class Saved(NamedTuple):
    """All that decides how much a run writes to disk."""

    dtype: str
    is_quantized: bool
    is_adapted: bool
    state_bytes: int  # The optimizer's.
    sharding: str
    steps: tuple[int | None, ...]


@dataclass(frozen=True)
class Traits:
    saved: Saved
    gpus: int
    batch: Shape
    accumulation: int
    checkpointing: bool
    offloads_activations: bool
    can_fuse_loss: bool
    evaluation_rows: int
    is_expandable: bool


def _sections(trace: Trace, *kinds: str) -> list[Section]:
    return [each for each in trace.sections if each.kind in kinds and each.shape]


def traits_of(trace: Trace) -> Traits:
    training = next(iter(_sections(trace, "training")), Section("training", None))
    model = max(trace.models, key=lambda each: each.parameters, default=None)
    columns, settings = trace.allocations, training.trainer.arguments if training.trainer else {}
    saved = Saved(
        model.dtype if model else "",
        bool(model and model.quantized),
        bool(model and model.adapted),
        sum(columns.size[number] for number in trace.owners if columns.category[number] == "optimizer"),
        str(trace.ranks.sharding) if trace.ranks else "DDP",
        tuple(course.steps for course in trace.work.courses),
    )
    return Traits(
        saved,
        trace.target.count or 1,
        training.shape or Shape(0),
        settings.get("gradient_accumulation_steps", 1),
        training.checkpointing,
        trace.offloaded_activations > 0,
        bool(model and model.can_fuse_loss),
        max((each.shape.rows for each in _sections(trace, "evaluation", "generation") if each.shape), default=0),
        limits_of(trace).expandable,
    )


def _of_the_model(was: Saved, now: Saved) -> Iterator[str]:
    def state(saved: Saved) -> float:
        return saved.state_bytes / (4 if saved.dtype == "float32" else 2)

    if now.is_quantized and not was.is_quantized:
        yield "QLoRA" if now.is_adapted else "4-bit"
        return
    if now.dtype != was.dtype:
        yield _SHORT_TYPES.get(now.dtype, now.dtype)
    if now.is_adapted and not was.is_adapted:
        yield "LoRA"
    elif now.sharding == was.sharding and 0 < state(now) < state(was) * _SMALLER_STATE:
        yield "lean optimizer"


def differences(was: Traits, now: Traits) -> Iterator[str]:
    """Those that people would name. A fix's own summary tells all of it."""
    if now.gpus != was.gpus:
        yield f"{now.gpus} GPUs"
    if now.saved.sharding != was.saved.sharding:
        yield now.saved.sharding.split()[0]
    yield from _of_the_model(was.saved, now.saved)
    if now.checkpointing and not was.checkpointing:
        yield "checkpointing"
    if now.offloads_activations and not was.offloads_activations:
        yield "offload"
    if was.can_fuse_loss and not now.can_fuse_loss:
        yield "Liger"
    if now.batch.rows != was.batch.rows:
        yield f"batch {now.batch.rows}" + f"x{now.accumulation}" * (now.accumulation > 1)
    if max(now.batch[1:]) < max(was.batch[1:]):
        yield f"{max(now.batch[1:]):,} tokens"
    if now.evaluation_rows < was.evaluation_rows:
        yield f"eval batch {now.evaluation_rows}"
    if now.is_expandable and not was.is_expandable:
        yield "allocator setting"
