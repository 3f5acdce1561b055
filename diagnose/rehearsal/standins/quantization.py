"""What quantization would do to a model's layers and to an optimizer's state, without the packages that do it."""

import re
from collections.abc import Iterator
from typing import Any

import torch

from diagnose.memory.device.target import Target
from diagnose.rehearsal.core.models import parameters_of

GPU_OPTIMIZERS = ("8bit", "4bit", "32bit", "bnb", "paged", "apex", "xla", "npu")
FAMILIES = {"AdamW": 2, "Adam": 2, "LAMB": 2, "AdEMAMix": 3, "Lion": 1, "SGD": 1, "RMSprop": 1, "Adagrad": 1}
_MIN_8BIT_SIZE, _MIN_PAGED_SIZE = 4096, 100_000
_BLOCK = 256
_LINEAR = ("Linear", "Conv1D", "Linear4bit", "Linear8bitLt")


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


def fused_expert_parameters(model: Any) -> int:
    """transformers 5 stacks the experts of a layer in tensors of three dimensions, which are no linear layers."""
    experts = (each for each in model.modules() if "Expert" in type(each).__name__)
    return sum(weight.numel() for each in experts for weight in each.parameters(recurse=False) if weight.dim() == 3)


def state_count(name: str) -> int | None:
    """Tensors of state for each parameter, for an optimizer name in any spelling."""
    return next((count for family, count in FAMILIES.items() if family.lower() in name.lower()), None)


class StateOnly(torch.optim.Optimizer):  # type: ignore[misc]
    """Allocates what the real optimizer does. Paged state lies in unified memory, which can leave the GPU."""

    def __init__(self, params: Any, name: str, full_precision: tuple[Any, ...] = (), lr: float = 1e-3) -> None:
        super().__init__(params, {"lr": lr, "betas": (0.9, 0.999)})
        self._count = state_count(name) or 2
        self._bits = int(found[1]) if (found := re.search(r"(\d+)bit", name)) else 32
        self._paged = "paged" in name.lower()
        self._full_precision = set(map(id, full_precision))

    @property
    def state_bytes(self) -> float:
        """For each element of a parameter."""
        return self._count * self._bits / 8

    def step(self, closure: Any = None) -> None:
        for parameter in parameters_of(self):
            if parameter.grad is not None and parameter not in self.state:
                self.state[parameter] = {"tensors": [self._state(parameter) for _ in range(self._count)]}

    def _state(self, parameter: Any) -> list[Any]:
        size = parameter.numel()
        bits = 32 if size < _MIN_8BIT_SIZE or id(parameter) in self._full_precision else self._bits
        scales = [parameter.new_empty(-(-size // _BLOCK), dtype=torch.float32)] if bits < 32 else []
        if self._paged and size >= _MIN_PAGED_SIZE:
            return scales
        return [parameter.new_empty(1, max(size * bits // 16, 1), dtype=torch.float16), *scales]


def check_optimizer(target: Target | None, name: str) -> None:
    """bitsandbytes 0.51 has its 8-bit kernel for CUDA, XPU and the CPU."""
    if target and target.kind == "mps" and "8bit" in name:
        raise NotImplementedError(f"bitsandbytes has no MPS kernel for `{name}`")
