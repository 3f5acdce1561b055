"""A Trainer's arguments that save memory on a GPU. They are off in a rehearsal, and a trace imitates them."""

import weakref
from collections.abc import Callable
from typing import Any

import transformers.trainer

from diagnose.rehearsal.adapters.transformers.trainers import Describing
from diagnose.rehearsal.core import Events, Hooks
from diagnose.rehearsal.core.models import library_model
from diagnose.rehearsal.standins import compiling
from diagnose.rehearsal.standins.device import liger
from diagnose.rehearsal.standins.device.offload import StreamedOffload
from diagnose.rehearsal.standins.device.tracer import Tracer

_COMPILING = ("torch_compile", "torch_compile_backend", "torch_compile_mode")


def _use_liger(tracer: Tracer, trainer: Any, options: dict[str, Any]) -> None:
    model = library_model(trainer.model)
    if model is None or tracer.target.kind != "cuda":
        tracer.cannot_model("`use_liger_kernel`")
        return
    if any(kind.__module__.startswith("trl.") for kind in type(trainer).__mro__):  # They have a lean loss already.
        options = options | {"fused_linear_cross_entropy": False}
    if liger.apply(tracer, model, options) and hasattr(transformers.trainer, "apply_liger_kernel"):
        trainer.args.use_liger_kernel = True  # Its evaluations then skip the logits where they need only the loss.


def install(hooks: Hooks, events: Events, as_written: Callable[[Any], dict[str, Any]], tracer: Tracer) -> None:
    done: weakref.WeakSet[Any] = weakref.WeakSet()

    def before_training(describing: Describing) -> None:
        trainer = describing.trainer
        written = as_written(trainer.args)
        if trainer in done or written.get("use_cpu"):
            return
        done.add(trainer)
        if written.get("use_liger_kernel"):
            _use_liger(tracer, trainer, written.get("liger_kernel_config") or {})
        if any(map(written.get, _COMPILING)):
            backend, mode = written.get("torch_compile_backend") or "inductor", written.get("torch_compile_mode")
            if not compiling.fuse(tracer, trainer.model, backend=backend, mode=mode):
                tracer.cannot_model("`torch_compile`")
        if written.get("activation_offloading"):
            if hasattr(trainer, "maybe_activation_offload_context") and tracer.target.kind == "cuda":
                trainer.maybe_activation_offload_context = StreamedOffload(tracer)
            else:
                tracer.cannot_model("`activation_offloading`")

    events.on(Describing, before_training)
    hooks.answer(transformers.trainer, "apply_liger_kernel", optional=True)  # Version 4 does it as a Trainer is built.
