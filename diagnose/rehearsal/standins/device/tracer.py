"""The weightless mode, which also tells the tensors that would be on the device from those that would not."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from diagnose.memory.device.target import Target
from diagnose.memory.device.trace import Trace
from diagnose.records.sizes import KIB, MIB
from diagnose.rehearsal.core import JobCode, Judge
from diagnose.rehearsal.core.cards import sized
from diagnose.rehearsal.core.tensors import dtype_name
from diagnose.rehearsal.standins.device.ledger import Ledger
from diagnose.rehearsal.standins.layouts import Layout, Operation, tensors_of
from diagnose.rehearsal.standins.weightless import Weightless
from diagnose.rehearsal.standins.workload import Workload

_MATRIX_PRODUCTS = frozenset(("mm", "addmm", "bmm", "baddbmm", "_grouped_mm"))
_OF_ONE_TYPE = {getattr(torch.ops.aten, name).default for name in ("mm", "addmm", "bmm", "baddbmm", "convolution")}
_HOPPER_WORKSPACE, _WORKSPACE = 32 * MIB, 8 * MIB + 128 * KIB  # From ATen/cuda/CublasHandlePool.cpp.


def _add_once(notes: list[str], note: str) -> None:
    if note not in notes:
        notes.append(note)


def _workspace_of(card: Target) -> int:
    return _HOPPER_WORKSPACE if card.capability >= (9, 0) else _WORKSPACE


def _emulates_bfloat16() -> bool:
    """On a CPU with AVX-512 and no bfloat16 instructions, oneDNN sums each product in a float32 buffer."""
    is_native = getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)()
    return torch.backends.cpu.get_cpu_capability() == "AVX512" and not is_native


class Tracer(Weightless):
    def __init__(self, target: Target, code: JobCode, judge: Judge) -> None:
        super().__init__()
        self.target = target
        self.trace = Trace(self.target)
        self.ledger = Ledger(self.trace)
        self.workload = Workload()
        # Where results go: to the device, to the host, or (None) to wherever an input is.
        self.on_device: bool | None = True if self.target.kind == "cpu" else None
        self.in_use = False  # Something has been put on the device.
        self.in_backward = False
        self.has_flash_attention = False
        self.stays_on_host = False  # The job told its trainer to use the CPU.
        self.is_one_rank = False
        self.denied_to: set[str] = set()  # Packages that looked for the target and found none.
        self.models: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()  # Their places in the trace.
        self.weight_shapes: set[tuple[int, ...]] = set()
        self.kernels = torch.library.Library("aten", "IMPL")  # Its registrations last only as long as it does.
        self._code, self._judge = code, judge
        self._emulates_bfloat16 = self.target.kind == "cpu" and _emulates_bfloat16()
        self._has_workspace: set[bool] = set()  # The backward pass has a thread, and so a workspace, of its own.

    def assume(self, assumption: str) -> None:
        _add_once(self.trace.assumptions, assumption)

    def cannot_model(self, saving: str) -> None:
        _add_once(self.trace.unmodelled, saving)

    def cannot_trace(self, cost: str) -> None:
        _add_once(self.trace.untraced, cost)

    def refuse_type(self, what: str, error: Exception) -> None:
        self._judge.note("dtype", what, error)

    @contextmanager
    def placing(self, on_device: bool | None) -> Iterator[None]:
        before = self.on_device
        self.on_device = True if self.target.kind == "cpu" else on_device
        if on_device and not self.in_use:
            self.in_use, self.trace.first_use = True, self._code.site()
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

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.workload.dispatches += 1
        if not self.is_one_rank:
            return super().__torch_dispatch__(function, types, args, kwargs)
        # DTensor works out its shards' shapes on fake tensors, which are no allocations.
        if torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None:
            return function(*args, **kwargs or {})
        if any(each not in (torch.Tensor, torch.nn.Parameter) for each in types):
            return NotImplemented  # The subclass then calls back with its local tensors.
        if function.namespace == "c10d":
            return self._exchange_nothing(function, args, kwargs or {})
        if function.__name__.startswith(("wait_tensor", "_wrap_tensor_autograd")):
            return args[0]
        if function.__name__.startswith("all_gather_copy_in") and isinstance(args[1], torch.Tensor):
            return args[1][: args[3]], args[1]  # Views of its buffer, though its schema does not say so.
        return super().__torch_dispatch__(function, types, args, kwargs)

    def _exchange_nothing(self, collective: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """The fake process group would really copy between the tensors of those that do not work in place."""
        if not collective.__name__.startswith(("allreduce", "broadcast")):
            if self.target.kind == "cpu":  # gloo stages the whole tensor. NCCL does not.
                self.ledger.remove(self.ledger.add(max((each.nbytes for each in tensors_of(args)), default=0)))
            args = tree_map_only(torch.Tensor, lambda each: torch.empty(0, dtype=each.dtype), args)
        return collective(*args, **kwargs)

    def run(self, operation: Operation, args: Any, kwargs: dict[str, Any], tensors: list[Any], key: Any) -> Any:
        if operation.function in _OF_ONE_TYPE and len({each.dtype for each in tensors}) > 1:
            return self._in_one_type(operation, args, kwargs, tensors)
        if operation.name == "empty_like" and args[0].is_meta and str(kwargs.get("device")) == "cpu":
            return self.blank(args[0].shape, kwargs.get("dtype") or args[0].dtype)  # As in `Module.to_empty`.
        result = super().run(operation, args, kwargs, tensors, key)
        ledger = self.ledger
        if not (any(map(ledger.number, tensors)) if self.on_device is None else self.on_device):
            return result
        self.workload.note(operation, key, args, kwargs, tensors, result)
        if operation.in_place:
            return result
        for tensor in tensors_of(result):
            if not (tensor.is_meta or tensor.is_sparse):
                ledger.record(tensor, operation.name)
        if operation.name in _MATRIX_PRODUCTS:
            self._use_cublas()
            if self._emulates_bfloat16 and result.dtype == torch.bfloat16 and result.dim() == 2:
                ledger.remove(ledger.add(2 * result.nbytes, operation.name, result.shape))
        elif operation.name == "_softmax_backward_data" and self.target.kind == "cuda":
            # CUDA's kernel starts from the product of the gradient and the output: see ATen/native/cuda/SoftMax.cu.
            ledger.remove(ledger.add(args[1].nbytes, operation.name, result.shape))
        elif operation.name == "add" and self.in_backward and not args[0]._is_view():
            # Autograd sums gradients in place where it can, but never under a dispatch mode.
            ledger.may_be_in_place(args[0], result)
        return result

    def _in_one_type(self, operation: Operation, args: Any, kwargs: dict[str, Any], tensors: list[Any]) -> Any:
        """Real kernels refuse mixed types, which meta kernels let pass."""
        names = sorted({dtype_name(each.dtype) for each in tensors})
        error = RuntimeError(f"`{operation.name}` gets tensors of {' and '.join(names)}, and needs one type")
        self.refuse_type("product", error)
        with self:  # A mode is switched off inside its own handler.
            alike = tree_map_only(torch.Tensor, lambda each: each.to(tensors[0].dtype), args)
            return operation.function(*alike, **kwargs)

    def _use_cublas(self) -> None:
        if self.target.kind == "cuda" and self.in_backward not in self._has_workspace:
            self._has_workspace.add(self.in_backward)
            with self.ledger.making("workspace"):
                sized(self.target, self.ledger.add, _workspace_of)
