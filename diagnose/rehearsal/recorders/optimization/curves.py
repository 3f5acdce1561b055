"""Asks a copy of a scheduler for the learning rate at any position, without stepping through the run."""

import bisect
import copy
import inspect
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

from torch.optim import lr_scheduler

_MOST_STEPS = 5000  # Of a scheduler that has to be stepped through.
_BY_POSITION = (lr_scheduler.LambdaLR, lr_scheduler.OneCycleLR, lr_scheduler.CyclicLR)


def parts_of(scheduler: Any) -> list[Any]:
    """Itself, and all the schedulers that it is made of."""
    return [scheduler, *(part for each in getattr(scheduler, "_schedulers", ()) for part in parts_of(each))]


def highest_rate(optimizer: Any) -> float | None:
    """None for an optimizer that chooses its own."""
    rates = [group.get("lr") for group in optimizer.param_groups]
    return None if any(rate is None for rate in rates) else max(map(float, rates))


def nominal_rate(optimizer: Any, scheduler: Any) -> float:
    name = "max_lr" if isinstance(scheduler, lr_scheduler.OneCycleLR) else "initial_lr"
    return max(float(group.get(name, group["lr"])) for group in optimizer.param_groups)


def built_for(scheduler: Any) -> int | None:
    """The number of calls after which its curve ends."""
    if isinstance(scheduler, lr_scheduler.SequentialLR):
        last = built_for(scheduler._schedulers[-1])
        return last and last + sum(scheduler._milestones[-1:])
    told = {name: getattr(scheduler, name, None) for name in ("total_steps", "T_max")}
    if isinstance(scheduler, lr_scheduler.PolynomialLR):
        told["total_iters"] = scheduler.total_iters
    for function in getattr(scheduler, "lr_lambdas", ())[:1]:  # As transformers and diffusers build theirs.
        named = getattr(function, "keywords", {})
        with suppress(TypeError, ValueError):
            named = named or inspect.getclosurevars(function).nonlocals
        told["num_training_steps"] = named.get("num_training_steps")
    return next((int(each) for each in told.values() if isinstance(each, int | float) and 0 < each < 2**53), None)


def detached(scheduler: Any) -> Any:
    """A copy with groups of its own, which hold no tensors."""
    groups = [
        {name: float(value) if name.endswith("lr") else value for name, value in group.items() if name != "params"}
        for group in scheduler.optimizer.param_groups
    ]
    optimizer = SimpleNamespace(param_groups=groups, step=None, _opt_called=True)

    def copy_of(original: Any) -> Any:
        made = copy.copy(original)
        made.optimizer, made._step_count = optimizer, 2  # Past the call at which torch warns about the order.
        if hasattr(original, "_schedulers"):
            made._schedulers = list(map(copy_of, original._schedulers))
        return made

    return copy_of(scheduler)


def _at(scheduler: Any, position: int) -> float | None:
    kind = type(scheduler)
    if kind is lr_scheduler.SequentialLR:
        part = bisect.bisect_right(scheduler._milestones, position)
        return _at(scheduler._schedulers[part], position - [0, *scheduler._milestones][part])
    if kind is lr_scheduler.CosineAnnealingWarmRestarts:
        scheduler.step(position)
        return highest_rate(scheduler.optimizer)
    scheduler.last_epoch, scheduler._get_lr_called_within_step = position, True
    if kind is lr_scheduler.OneCycleLR:
        scheduler.last_epoch = min(position, scheduler.total_steps - 1)
    if "_get_closed_form_lr" in vars(kind):
        return max(map(float, scheduler._get_closed_form_lr()))
    return max(map(float, scheduler.get_lr())) if kind in _BY_POSITION else None


def rates_after(scheduler: Any, calls: list[int]) -> list[float] | None:
    """After each of these rising numbers of further calls. None if that would take long, or needs a metric."""
    if any(not type(part).__module__.startswith("torch.") for part in parts_of(scheduler)):
        return None  # Its state may lie anywhere, so no copy of it is safe to step.
    jumping = detached(scheduler)
    rates = [_at(jumping, getattr(scheduler, "last_epoch", 0) + number) for number in calls]
    if None not in rates:
        return [rate or 0.0 for rate in rates]
    if calls[-1] > _MOST_STEPS or isinstance(scheduler, lr_scheduler.ReduceLROnPlateau):
        return None
    stepping = detached(scheduler)
    each_rate = [highest_rate(stepping.optimizer) or 0.0]
    for _ in range(calls[-1]):
        stepping.step()
        each_rate.append(highest_rate(stepping.optimizer) or 0.0)
    return [each_rate[number] for number in calls]
