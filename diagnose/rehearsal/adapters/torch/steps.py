"""Announces forward and backward passes, what is done to gradients, and the steps of optimizers and schedulers."""

import math
from typing import Any

import torch
import torch.utils.checkpoint
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.optim import lr_scheduler
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from diagnose.rehearsal import events as on
from diagnose.rehearsal.core import Events, Hooks, JobCode, Mode, phase


def install(hooks: Hooks, mode: Mode, code: JobCode, events: Events) -> None:
    def tell(event: on.Event) -> None:
        events.announce(event)  # torch would take a result for a replacement.

    register_module_parameter_registration_hook(lambda _, __, parameter: tell(on.ParameterMade(parameter)))
    register_optimizer_step_pre_hook(lambda optimizer, *_: tell(on.OptimizerStep(optimizer)))
    register_optimizer_step_post_hook(lambda optimizer, *_: tell(on.OptimizerStepped(optimizer)))

    def run(original: Any, call: on.Call) -> Any:
        with events.during(call):
            if not call.is_skipped:
                call.output = original(call.module, *call.args, **call.kwargs)
        return call.output

    @hooks.wrap(torch.nn.Module, "_call_impl")
    def call_module(original: Any, module: Any, /, *args: Any, **kwargs: Any) -> Any:
        if events.current(on.Forward) or events.current(on.Backward) or events.current(on.Aside):
            return run(original, on.Layer(module, args, kwargs))
        if next(module.parameters(), None) is None:
            return original(module, *args, **kwargs)
        if not mode.runs_models:
            events.ask(on.WouldCall(module, args, kwargs))
        with phase("forward"):
            return run(original, on.Forward(module, args, kwargs))

    @hooks.wrap(torch.autograd, "backward")
    def backward(original: Any, *args: Any, **kwargs: Any) -> Any:
        if events.current(on.Backward) or events.current(on.Forward):
            return original(*args, **kwargs)
        with events.during(on.Backward(args[0] if args else kwargs.get("tensors"))), phase("backward"):
            return original(*args, **kwargs)

    @hooks.wrap(torch.nn.Module, "train")
    def set_mode(original: Any, self: Any, mode: bool = True) -> Any:
        tell(on.ModeSet(self, bool(mode)))
        return original(self, mode)

    @hooks.wrap(torch.utils.checkpoint.CheckpointFunction, "forward")
    def checkpoint(original: Any, *args: Any) -> Any:
        with events.during(on.Checkpointed(code.site())):
            return original(*args)

    @hooks.wrap(torch.optim.Optimizer, "__init__")
    def make_optimizer(original: Any, self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        tell(on.OptimizerMade(self, code.built(self)))

    _announce_schedulers(hooks, code, events)
    if events.is_heard(on.Clearing):
        _announce_gradients(hooks, events)


def _announce_schedulers(hooks: Hooks, code: JobCode, events: Events) -> None:
    def make(original: Any, self: Any, *args: Any, **kwargs: Any) -> None:
        with events.during(on.SchedulerMade(self, code.built(self))):
            original(self, *args, **kwargs)

    def step(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
        with events.during(on.SchedulerStep(self)):
            return original(self, *args, **kwargs)

    # These call neither method of their base class.
    apart = (lr_scheduler.SequentialLR, lr_scheduler.ChainedScheduler, lr_scheduler.ReduceLROnPlateau)
    for kind in (lr_scheduler.LRScheduler, *apart):
        hooks.wrap(kind, "__init__")(make)
    for kind in (lr_scheduler.LRScheduler, *apart, lr_scheduler.CosineAnnealingWarmRestarts):
        hooks.wrap(kind, "step")(step)


def _announce_gradients(hooks: Hooks, events: Events) -> None:
    @hooks.wrap(torch.optim.Optimizer, "zero_grad")
    @hooks.wrap(torch.nn.Module, "zero_grad")
    def clear(original: Any, *args: Any, **kwargs: Any) -> Any:
        with events.during(on.Clearing()):
            return original(*args, **kwargs)

    @hooks.wrap(torch.nn.utils.clip_grad, "clip_grad_norm_", "clip_grad_value_")
    def clip(original: Any, parameters: Any, *args: Any, **kwargs: Any) -> Any:
        parameters = [parameters] if isinstance(parameters, torch.Tensor) else list(parameters)
        limit = args[0] if args else kwargs.get("max_norm")
        if not (isinstance(limit, float) and limit == math.inf):  # That only measures the norm.
            events.announce(on.Clipping(parameters))
        return original(parameters, *args, **kwargs)
