"""Gives the job a stand-in for `bitsandbytes`, which needs a GPU. In a trace its optimizers hold the real state."""

import builtins
import re
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any
from unittest.mock import MagicMock

import torch

from diagnose.rehearsal.stage import Stage
from diagnose.rehearsal.stops import Lacking
from diagnose.rehearsal.target import objections
from diagnose.rehearsal.target.placing import judge_8bit_optimizer

_FAMILIES = {"AdamW": 2, "Adam": 2, "LAMB": 2, "AdEMAMix": 3, "Lion": 1, "SGD": 1, "RMSprop": 1, "Adagrad": 1}
_MIN_8BIT_SIZE, _MIN_PAGED_SIZE = 4096, 100_000
_BLOCK = 256
_VERSION = "0.51.0"  # The release that this stand-in follows.
_LINEAR = ("Linear", "Conv1D", "Linear4bit", "Linear8bitLt")


class _Linear(torch.nn.Linear):  # type: ignore[misc]
    def __init__(self, input_features: int, output_features: int, bias: bool = True, *_: Any, **__: Any) -> None:
        super().__init__(input_features, output_features, bias)


class Linear4bit(_Linear):
    """What jobs look for when they list the layers that LoRA should adapt."""


class Linear8bitLt(_Linear):
    """Likewise, for 8-bit weights."""


class Params4bit(torch.nn.Parameter):  # type: ignore[misc]
    """For `isinstance`. The stand-in's weights are whole, so none of them is one."""

    def __new__(cls, *_: Any, **__: Any) -> Any:
        raise Lacking(f"a `{cls.__name__}` that the job makes itself")


class Int8Params(Params4bit):
    """Likewise."""


class _Module(SimpleNamespace):
    def __getattr__(self, name: str) -> Any:
        raise Lacking(f"`{name}` of bitsandbytes")


def quantization_options(loading: dict[str, Any]) -> dict[str, Any]:
    config = loading.get("quantization_config") or {}
    return {name.removeprefix("_"): value for name, value in getattr(config, "__dict__", config).items()}


def quantizable_layers(model: Any, options: dict[str, Any]) -> Iterator[Any]:
    """All linear layers but the head, and those that the job exempts."""
    exempt = options.get("llm_int8_skip_modules") or options.get("modules_to_not_convert") or []
    layers = [(name, each) for name, each in model.named_modules() if type(each).__name__ in _LINEAR]
    for name, layer in layers:
        is_head = layer is model.get_output_embeddings() or (layer is layers[-1][1] and "." not in name)
        if not (is_head or any(part in name for part in exempt)):
            yield layer


def _show_as_quantized(model: Any, loading: dict[str, Any]) -> None:
    options = quantization_options(loading)
    kind = Linear4bit if options.get("load_in_4bit") else Linear8bitLt if options.get("load_in_8bit") else None
    for layer in quantizable_layers(model, options):
        if kind and isinstance(layer, torch.nn.Linear):
            layer.__class__ = kind


def state_count(name: str) -> int | None:
    """Tensors of state for each parameter, for an optimizer name in any spelling."""
    return next((count for family, count in _FAMILIES.items() if family.lower() in name.lower()), None)


class StateOnly(torch.optim.Optimizer):  # type: ignore[misc]
    """Allocates what the real optimizer does. Paged state lies in unified memory, which can leave the GPU."""

    def __init__(self, params: Any, name: str, full_precision: tuple[Any, ...] = (), lr: float = 1e-3) -> None:
        super().__init__(params, {"lr": lr, "betas": (0.9, 0.999)})
        self._count = state_count(name) or 2
        self._bits = int(found[1]) if (found := re.search(r"(\d+)bit", name)) else 32
        self._paged = "paged" in name.lower()
        self._full_precision = set(map(id, full_precision))

    def step(self, closure: Any = None) -> None:
        for parameter in (each for group in self.param_groups for each in group["params"]):
            if parameter.grad is not None and parameter not in self.state:
                self.state[parameter] = {"tensors": [self._state(parameter) for _ in range(self._count)]}

    def _state(self, parameter: Any) -> list[Any]:
        size = parameter.numel()
        bits = 32 if size < _MIN_8BIT_SIZE or id(parameter) in self._full_precision else self._bits
        scales = [parameter.new_empty(-(-size // _BLOCK), dtype=torch.float32)] if bits < 32 else []
        if self._paged and size >= _MIN_PAGED_SIZE:
            return scales
        return [parameter.new_empty(1, max(size * bits // 16, 1), dtype=torch.float16), *scales]


def _optimizer(stage: Stage, name: str) -> type:
    def traced(self: Any, params: Any, lr: float = 1e-3, *_: Any, **options: Any) -> None:
        bits = "8bit" if options.get("optim_bits") == 8 else ""
        StateOnly.__init__(self, params, name + bits + "paged" * bool(options.get("is_paged")), lr=lr)

    def trained(self: Any, params: Any, lr: float = 1e-3, *_: Any, **options: Any) -> None:
        try:
            judge_8bit_optimizer(stage.request.target, name + "8bit" * (options.get("optim_bits") == 8))
        except NotImplementedError as error:
            objections.refuse(stage, "device", name, error)
        torch.optim.AdamW.__init__(self, params, lr)

    base, init = (StateOnly, traced) if stage.traces else (torch.optim.AdamW, trained)
    return type(name, (base,), {"__init__": init})


def _package(stage: Stage) -> Any:
    names = [
        f"{paged}{family}{bits}" for family in _FAMILIES for paged in ("", "Paged") for bits in ("", "8bit", "32bit")
    ]
    optim = _Module(GlobalOptimManager=MagicMock(), **{name: _optimizer(stage, name) for name in names})
    nn = _Module(**{kind.__name__: kind for kind in (Linear4bit, Linear8bitLt, Params4bit, Int8Params)})
    nn.LinearNF4 = nn.LinearFP4 = Linear4bit
    nn.Embedding = nn.StableEmbedding = torch.nn.Embedding
    nn.modules = nn
    return _Module(__version__=_VERSION, optim=optim, nn=nn)


def install(stage: Stage) -> None:
    if stage.real or "bitsandbytes" not in stage.request.imports:
        return
    stage.on_load.append(_show_as_quantized)
    package, original = _package(stage), builtins.__import__

    def import_name(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        root, *inner = name.split(".")
        # Libraries must not see it: they would take it for the real one.
        if root != "bitsandbytes" or level or not stage.called_by_user():
            return original(name, globals, locals, fromlist, level)
        objections.needs_package(stage, root, "the job's own import")
        module = package
        for part in inner if fromlist else ():
            module = getattr(module, part, module)
        for each in fromlist or ():  # Python would turn the error into one that blames the job.
            getattr(module, each)
        return module

    builtins.__import__ = import_name
