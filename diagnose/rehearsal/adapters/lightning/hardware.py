"""Gives a Trainer or a Fabric one CPU, and judges the accelerator, the devices and the precision that it asked for."""

import inspect
import weakref
from dataclasses import dataclass
from typing import Any

import torch

from diagnose.rehearsal.core import Events, Hooks, JobCode, Judge, Mode
from diagnose.rehearsal.events import DeviceChosen
from diagnose.rehearsal.standins.device.rank import Rank
from diagnose.rehearsal.standins.device.tracer import Tracer

_ACCELERATORS = ("auto", "gpu", "cuda", "mps", "tpu", "xla")
_MIXED = {"16": "16-mixed", "16-mixed": "16-mixed", "bf16": "bf16-mixed", "bf16-mixed": "bf16-mixed"}
_SHARDED = ("fsdp", "deepspeed", "modelparallel")


@dataclass(frozen=True)
class _Asked:
    is_on_cpu: bool
    devices: int
    sharding: str | None
    is_mixed: bool


def _name(setting: Any, suffix: str) -> str:
    return (setting if isinstance(setting, str) else type(setting).__name__.removesuffix(suffix)).lower()


def _count(devices: Any) -> int | None:
    """None for all that there are."""
    if isinstance(devices, list | tuple) or "," in str(devices):
        return len([each for each in (devices.split(",") if isinstance(devices, str) else devices) if each != ""])
    return int(devices) if str(devices).isdigit() else None


class Choice:
    def __init__(self, mode: Mode, events: Events, judge: Judge, device: Tracer | None, rank: Rank | None) -> None:
        self._mode, self._events, self._judge, self._device, self._rank = mode, events, judge, device, rank
        self._asked: weakref.WeakKeyDictionary[Any, _Asked] = weakref.WeakKeyDictionary()  # By strategy.

    def build(self, package: Any, original: Any, holder: Any, given: dict[str, Any]) -> None:
        """A value that Lightning does not know is passed on, so that its own error is the job's."""
        accelerator, target = _name(given.get("accelerator", "auto"), "Accelerator"), self._judge.target
        strategy, count = given.get("strategy", "auto"), _count(given.get("devices", "auto"))
        sharding = next((each for each in _SHARDED if each in _name(strategy, "Strategy")), None)
        self._judge_devices(accelerator, count)
        self._events.announce(DeviceChosen(accelerator == "cpu", accelerator not in ("auto", "cpu"), bool(sharding)))
        on_cpu: dict[str, Any] = {"num_nodes": 1, **({"devices": 1} if count != 0 else {})}
        on_cpu |= {"accelerator": "cpu"} if accelerator in _ACCELERATORS else {}
        registry = getattr(package.strategies, "StrategyRegistry", None) or package.strategies.STRATEGY_REGISTRY
        on_cpu |= {"strategy": "auto"} if not isinstance(strategy, str) or strategy in registry else {}
        on_cpu |= {"sync_batchnorm": False} if "sync_batchnorm" in given else {}
        precision = str(given.get("precision"))
        original(holder, **given | on_cpu | self._precision(package, precision, accelerator, given.get("plugins")))
        devices = (count or (target.count if target else None) or 1) * int(given.get("num_nodes", 1))
        self._asked[holder.strategy] = _Asked(accelerator == "cpu", devices, sharding, precision in _MIXED)

    def _judge_devices(self, accelerator: str, count: int | None) -> None:
        target = self._judge.target
        kind = "cuda" if accelerator == "gpu" and not (target and target.kind == "mps") else accelerator
        self._judge.device(kind)
        if count and count > 1 and accelerator != "cpu" and target and target.kind == "cuda":
            self._judge.device(f"cuda:{count - 1}")

    def _precision(self, package: Any, name: str, accelerator: str, plugins: Any) -> dict[str, Any]:
        precision, device = self._judge.precision, self._device
        if name in ("16-true", "bf16-true"):
            precision.has_half_weights = True
            return {} if self._mode.weights == "none" else {"precision": "32-true"}
        if name not in _MIXED:
            return {}
        precision.is_mixed = True
        precision.scales_loss |= _MIXED[name] == "16-mixed" and accelerator != "cpu"
        if device is None:
            return {"precision": "32-true"}
        if device.target.kind == "cpu" or accelerator == "cpu":
            return {}
        others = plugins if isinstance(plugins, list) else [plugins] * (plugins is not None)
        return {
            "precision": None,
            "plugins": [*others, package.plugins.MixedPrecision(_MIXED[name], device.target.kind)],
        }

    def place(self, strategy: Any, model: Any) -> None:
        """In a trace, where a library's own device is the CPU."""
        asked, device = self._asked.get(strategy), self._device
        if device is None or asked is None:
            return
        device.stays_on_host = asked.is_on_cpu
        is_new = not any(map(device.ledger.number, model.parameters()))
        if asked.is_on_cpu or not is_new:
            return
        torch.nn.Module.to(model, "cuda")
        if asked.sharding:
            device.cannot_model(f"Lightning's {asked.sharding} strategy")
        elif asked.devices > 1:  # DDP keeps each gradient a second time, in its buckets.
            with device.ledger.making("gradients"):
                device.ledger.add(sum(each.nbytes for each in model.parameters() if each.requires_grad))
            if self._rank:
                self._rank.note(model, asked.is_mixed)
            else:
                device.assume(f"this is one of {asked.devices} ranks under DDP")


def install(hooks: Hooks, code: JobCode, choice: Choice, package: Any, fabric: Any) -> None:
    def hook_constructor(kind: Any, library: Any) -> None:
        @hooks.wrap(kind, "__init__")
        def build(original: Any, self: Any, **given: Any) -> None:
            if given.keys() - inspect.signature(original).parameters.keys():
                original(self, **given)
            code.remember(self)
            choice.build(library, original, self, given)

    hook_constructor(package.Trainer, package)
    hook_constructor(fabric.Fabric, fabric)

    @hooks.wrap(package.strategies.SingleDeviceStrategy, "model_to_device")
    def place_for_trainer(original: Any, self: Any) -> None:
        choice.place(self, self.model)
        original(self)

    @hooks.wrap(fabric.strategies.SingleDeviceStrategy, "module_to_device")
    def place_for_fabric(original: Any, self: Any, module: Any) -> None:
        choice.place(self, module)
        original(self, module)
