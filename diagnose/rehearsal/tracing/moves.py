"""Follows tensors to the device and back, although all of them say that they are on the CPU."""

import linecache
import sys
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from diagnose.rehearsal.stage import Stage
from diagnose.rehearsal.standins.devices import names_accelerator, on_cpu
from diagnose.rehearsal.tracing.sections import Sections
from diagnose.rehearsal.tracing.tracer import Tracer

_TO_NUMPY = (torch.Tensor.numpy, torch.Tensor.__array__)
_FINITE = (torch.isfinite, torch.Tensor.isfinite)


class Moves(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, stage: Stage) -> None:
        super().__init__()
        self.stays_on_host = False  # The job told its Trainer to use the CPU.
        self._stage = stage
        self._tracer: Tracer = stage.shared(Tracer)
        self._sections: Sections = stage.shared(Sections)
        self._module_goes: bool | None = None

    def destination(self, place: Any) -> bool | None:
        """True for the device, False for the host, and None if that is no move."""
        if isinstance(place, torch.Tensor):
            return self._tracer.ledger.number(place) > 0 or None
        if names_accelerator(place):
            return True
        if isinstance(place, str) and place == "cpu":
            return False
        if not isinstance(place, torch.device) or place.type != "cpu" or self.stays_on_host:
            return None
        # This is what `tensor.device` says here of a tensor on the device, and so does accelerate.
        if self._tracer.on_device is None and self._stage.called_by_user() and "cpu" in self._users_line():
            return False
        state = getattr(sys.modules.get("accelerate.state"), "PartialState", None)
        return self._tracer.in_use or (state is not None and place is state._shared_state.get("device")) or None

    def _users_line(self) -> str:
        frame = next(self._stage.frames())[1]
        return linecache.getline(frame.f_code.co_filename, frame.f_lineno or 0)

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if kwargs and kwargs.get("device") is not None and function.__name__ not in ("to", "_parse_to"):
            goes, kwargs["device"] = self.destination(kwargs["device"]), on_cpu(kwargs["device"])
            with self._tracer.placing(self._tracer.on_device if goes is None else goes):
                result = function(*args, **kwargs)
            if (
                goes and isinstance(result, torch.Tensor) and torch._C._has_storage(result)
            ):  # `torch.tensor` allocates past the dispatcher.
                self._tracer.ledger.record(result, "tensor")
            return result
        if function in _TO_NUMPY and args[0].dtype == torch.bfloat16:
            self._tracer.refuse_type("numpy", TypeError("NumPy has no bfloat16, so this tensor cannot be converted"))
            args = (args[0].float(), *args[1:])
        if function in _FINITE and args[0].numel() == 1:  # Jobs skip a step whose loss is not finite.
            return torch.ones(args[0].shape, dtype=torch.bool)
        return function(*args, **kwargs) if kwargs else function(*args)

    def move_tensor(self, to: Any, tensor: Any, *args: Any, **kwargs: Any) -> Any:
        place = kwargs.get("device", args[0] if args else None)
        if place is None or isinstance(place, torch.dtype):
            return to(tensor, *args, **kwargs)
        goes = self.destination(place) if self._module_goes is None else self._module_goes
        has_memory = torch._C._has_storage(tensor) and not tensor.is_meta
        if goes is None or not has_memory or goes == (self._tracer.ledger.number(tensor) > 0):
            return to(tensor, *args, **kwargs)
        with self._tracer.placing(goes):
            return to(tensor, *args, **kwargs | {"copy": True})

    def move_module(self, to: Any, module: Any, *args: Any, **kwargs: Any) -> Any:
        goes = self.destination(kwargs.get("device", args[0] if args else None))
        first = next(module.parameters(), None)
        before, self._module_goes = self._module_goes, goes
        try:
            with self._tracer.ledger.making("weights"):
                if not goes or first is None or self._tracer.ledger.number(first):
                    return to(module, *args, **kwargs)
                with self._sections.lasting("loading"):
                    return to(module, *args, **kwargs)
        finally:
            self._module_goes = before


def install(stage: Stage) -> None:
    moves: Moves = stage.shared(Moves)
    tracer: Tracer = stage.shared(Tracer)
    wrap = stage.patches.wrap
    moves.__enter__()  # For the rest of the process.
    if tracer.target.kind == "cpu":
        return
    wrap(torch.Tensor, "to")(moves.move_tensor)
    wrap(torch.nn.Module, "to")(moves.move_module)
    for owner in (torch.Tensor, torch.nn.Module):
        wrap(owner, "cuda")(lambda _, self, *__, **___: self.to("cuda"))
        wrap(owner, "cpu")(lambda _, self, *__, **___: self.to("cpu"))

    @wrap(torch.Tensor, "__deepcopy__")
    def copy_beside(original: Any, self: Any, memo: dict[int, Any]) -> Any:
        """The original copies the storage, past the tracer."""
        if id(self) not in memo and self.is_leaf and tracer.holds(self):
            memo[id(self)] = self.detach().clone().requires_grad_(self.requires_grad)
        return original(self, memo)

    @wrap(torch, "set_default_device")
    def set_default_device(original: Any, device: Any) -> None:
        tracer.on_device = names_accelerator(device) or None
        original(device)
