"""Gives the job a stand-in for `bitsandbytes`, which needs a GPU. In a trace its optimizers hold the real state."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any
from unittest.mock import MagicMock

import torch

from diagnose.rehearsal.core import Judge, Lacking
from diagnose.rehearsal.events import ModelLoaded
from diagnose.rehearsal.extension import Rehearsal
from diagnose.rehearsal.standins.quantization import (
    FAMILIES,
    StateOnly,
    check_optimizer,
    quantizable_layers,
    quantization_options,
)

_VERSION = "0.51.0"  # The release that this stand-in follows.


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


def _show_as_quantized(loaded: ModelLoaded) -> None:
    options = quantization_options(loaded.options)
    kind = Linear4bit if options.get("load_in_4bit") else Linear8bitLt if options.get("load_in_8bit") else None
    for layer in quantizable_layers(loaded.model, options):
        if kind and isinstance(layer, torch.nn.Linear):
            layer.__class__ = kind


def _optimizer(judge: Judge, name: str, holds_real_state: bool) -> type:
    def traced(self: Any, params: Any, lr: float = 1e-3, *_: Any, **options: Any) -> None:
        bits = "8bit" if options.get("optim_bits") == 8 else ""
        StateOnly.__init__(self, params, name + bits + "paged" * bool(options.get("is_paged")), lr=lr)

    def trained(self: Any, params: Any, lr: float = 1e-3, *_: Any, **options: Any) -> None:
        try:
            check_optimizer(judge.target, name + "8bit" * (options.get("optim_bits") == 8))
        except NotImplementedError as error:
            judge.refuse("device", name, error)
        torch.optim.AdamW.__init__(self, params, lr)

    base, init = (StateOnly, traced) if holds_real_state else (torch.optim.AdamW, trained)
    return type(name, (base,), {"__init__": init})


def _package(judge: Judge, holds_real_state: bool) -> Any:
    names = [
        f"{paged}{family}{bits}" for family in FAMILIES for paged in ("", "Paged") for bits in ("", "8bit", "32bit")
    ]
    optim = _Module(
        GlobalOptimManager=MagicMock(), **{name: _optimizer(judge, name, holds_real_state) for name in names}
    )
    nn = _Module(**{kind.__name__: kind for kind in (Linear4bit, Linear8bitLt, Params4bit, Int8Params)})
    nn.LinearNF4 = nn.LinearFP4 = Linear4bit
    nn.Embedding = nn.StableEmbedding = torch.nn.Embedding
    nn.modules = nn
    return _Module(__version__=_VERSION, optim=optim, nn=nn)


def install(rehearsal: Rehearsal) -> Callable[[], Any]:
    """Returns what makes the package."""
    rehearsal.events.on(ModelLoaded, _show_as_quantized)
    return lambda: _package(rehearsal.judge, holds_real_state=rehearsal.mode.imitates_target)
