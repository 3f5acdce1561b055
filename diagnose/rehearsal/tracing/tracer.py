"""The weightless mode, which also tells the tensors that would be on the device from those that would not."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from diagnose.memory.device.trace import Trace
from diagnose.records.sizes import KIB, MIB
from diagnose.rehearsal.stage import Stage
from diagnose.rehearsal.standins.layouts import Layout, Operation, tensors_of
from diagnose.rehearsal.standins.weightless import Weightless
from diagnose.rehearsal.target import objections
from diagnose.rehearsal.tracing.ledger import Ledger

_MATRIX_PRODUCTS = frozenset(("mm", "addmm", "bmm", "baddbmm", "_grouped_mm"))
_OF_ONE_TYPE = {getattr(torch.ops.aten, name).default for name in ("mm", "addmm", "bmm", "baddbmm", "convolution")}
_HOPPER_WORKSPACE, _WORKSPACE = 32 * MIB, 8 * MIB + 128 * KIB  # From ATen/cuda/CublasHandlePool.cpp.


def _add_once(notes: list[str], note: str) -> None:
    if note not in notes:
        notes.append(note)


def _emulates_bfloat16() -> bool:
    """On a CPU with AVX-512 and no bfloat16 instructions, oneDNN sums each product in a float32 buffer."""
    is_native = getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)()
    return torch.backends.cpu.get_cpu_capability() == "AVX512" and not is_native


class Tracer(Weightless):
    def __init__(self, stage: Stage) -> None:
        super().__init__()
        assert stage.request.target
        self.target = stage.request.target
        self.trace = Trace(self.target)
        self.ledger = Ledger(self.trace)
        # Where results go: to the device, to the host, or (None) to wherever an input is.
        self.on_device: bool | None = True if self.target.kind == "cpu" else None
        self.in_use = False  # Something has been put on the device.
        self.in_backward = False
        self.has_flash_attention = False
        self._stage = stage
        self._emulates_bfloat16 = self.target.kind == "cpu" and _emulates_bfloat16()
        self._has_workspace: set[bool] = set()  # The backward pass has a thread, and so a workspace, of its own.

    def assume(self, assumption: str) -> None:
        _add_once(self.trace.assumptions, assumption)

    def cannot_model(self, saving: str) -> None:
        _add_once(self.trace.unmodelled, saving)

    def cannot_trace(self, cost: str) -> None:
        _add_once(self.trace.untraced, cost)

    def refuse_type(self, what: str, error: Exception) -> None:
        objections.note(self._stage, "dtype", what, error)

    @contextmanager
    def placing(self, on_device: bool | None) -> Iterator[None]:
        before = self.on_device
        self.on_device = True if self.target.kind == "cpu" else on_device
        if on_device and not self.in_use:
            self.in_use, self.trace.first_use = True, self._stage.site()
        try:
            yield
        finally:
            self.on_device = before

    def copy_for_disk(self, value: Any) -> Any:
        before, self.on_device = self.on_device, False
        try:
            return super().copy_for_disk(value)
        finally:
            self.on_device = before

    def blank(self, shape: tuple[int, ...], dtype: Any) -> Any:
        """A weightless tensor, however small."""
        with torch._C._DisableTorchDispatch():
            meta = torch.empty(shape, dtype=dtype, device="meta")
            tensor = self._allocate(Layout(shape, meta.stride(), dtype, meta.nbytes))
        if self.on_device:
            self.ledger.record(tensor, "blank")
        return tensor

    def run(self, operation: Operation, args: Any, kwargs: dict[str, Any], tensors: list[Any], key: Any) -> Any:
        if operation.function in _OF_ONE_TYPE and len({each.dtype for each in tensors}) > 1:
            return self._in_one_type(operation, args, kwargs, tensors)
        result = super().run(operation, args, kwargs, tensors, key)
        ledger = self.ledger
        if operation.in_place or not (any(map(ledger.number, tensors)) if self.on_device is None else self.on_device):
            return result
        for tensor in tensors_of(result):
            if not (tensor.is_meta or tensor.is_sparse):
                ledger.record(tensor, operation.name)
        if operation.name in _MATRIX_PRODUCTS:
            self._use_cublas()
            if self._emulates_bfloat16 and result.dtype == torch.bfloat16 and result.dim() == 2:
                ledger.remove(ledger.add(2 * result.nbytes, operation.name, result.shape))
        elif operation.name == "add" and self.in_backward and not args[0]._is_view():
            # Autograd sums gradients in place where it can, but never under a dispatch mode.
            ledger.may_be_in_place(args[0], result)
        return result

    def _in_one_type(self, operation: Operation, args: Any, kwargs: dict[str, Any], tensors: list[Any]) -> Any:
        """Real kernels refuse mixed types, which meta kernels let pass."""
        names = sorted({str(each.dtype).removeprefix("torch.") for each in tensors})
        error = RuntimeError(f"`{operation.name}` gets tensors of {' and '.join(names)}, and needs one type")
        self.refuse_type("product", error)
        with self:  # A mode is switched off inside its own handler.
            alike = tree_map_only(torch.Tensor, lambda each: each.to(tensors[0].dtype), args)
            return operation.function(*alike, **kwargs)

    def _use_cublas(self) -> None:
        if self.target.kind == "cuda" and self.in_backward not in self._has_workspace:
            self._has_workspace.add(self.in_backward)
            with self.ledger.making("workspace"):
                self.ledger.add(_HOPPER_WORKSPACE if self.target.capability >= (9, 0) else _WORKSPACE)
