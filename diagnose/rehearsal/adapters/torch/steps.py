"""Announces forward and backward passes, and the steps of optimizers and schedulers."""

from typing import Any

import torch
import torch.utils.checkpoint
from torch.nn.modules.module import register_module_parameter_registration_hook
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
        with events.during(on.Backward()), phase("backward"):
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

    @hooks.wrap(torch.optim.lr_scheduler.LRScheduler, "step")
    def step_scheduler(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
        with events.during(on.SchedulerStep(self)):
            return original(self, *args, **kwargs)
