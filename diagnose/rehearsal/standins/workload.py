"""Counts the kernels that a trace would launch on its device, with the arithmetic and the bytes of each."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import torch

from diagnose.memory.timing.work import Kind
from diagnose.rehearsal.standins.layouts import Operation, tensors_of

# The place of the left matrix among the arguments. The right one follows it.
_PRODUCTS = {"mm": 0, "bmm": 0, "_grouped_mm": 0, "_int_mm": 0, "addmm": 1, "baddbmm": 1, "addbmm": 1}
_NO_KERNEL = ("empty", "new_empty", "_local_scalar_dense", "resize_", "record_stream", "is_", "sym_")
_READS_NOTHING = ("zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full", "zero_", "fill_")
_LOOKS_UP = ("embedding", "index", "index_select", "gather", "nll_loss_forward")  # They read little of their table.
_UPDATES_SOME = ("index_put_", "index_add_", "index_copy_", "scatter_", "scatter_add_")
_TENSORS_PER_LAUNCH = 10  # A foreach operation costs the host this much less for each tensor. Assumed.
_PYTHON_LAUNCHES = 4  # bitsandbytes prepares each of its kernels in Python. Assumed.
_BACKWARD_ATTENTION = 2.5  # Five products where the forward pass has two, since it computes the scores again.


class Launch(NamedTuple):
    name: str
    kind: Kind
    dtype: Any
    arithmetic: int
    tensors: Sequence[tuple[tuple[int, ...], int]]  # The shape and the bytes of all that it reads or writes.
    launches: float = 1


def _sized(tensor: Any) -> tuple[tuple[int, ...], int]:
    """A broadcast dimension is read once."""
    if tensor.is_sparse:
        return (), 0
    sizes = (size for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if stride)
    return tuple(tensor.shape), math.prod(sizes) * tensor.itemsize


def _arithmetic(name: str, args: Any, results: list[Any]) -> tuple[Kind, Any, int]:
    if name in _PRODUCTS:
        left, right = args[_PRODUCTS[name] :][:2]
        return "product", left.dtype, 2 * left.numel() * right.shape[-1]
    if name == "convolution":
        weight, at_each = args[1], args[0] if args[6] else results[0]
        return "convolution", weight.dtype, 2 * at_each.numel() * weight.numel() // len(weight)
    if name == "convolution_backward":
        weight, at_each = args[2], args[1] if args[7] else args[0]
        return "convolution", weight.dtype, 2 * sum(args[10][:2]) * at_each.numel() * weight.numel() // len(weight)
    if name.startswith("mkldnn_rnn_layer"):  # cuDNN's recurrent layers are as little measured as its convolutions.
        passes, positions = 2 if name.endswith("backward") else 1, math.prod(args[0].shape[:-1])
        return "convolution", args[0].dtype, 2 * passes * positions * (args[1].numel() + args[2].numel())
    return "elementwise", None, 0


def _describe(operation: Operation, args: Any, kwargs: dict[str, Any], read: list[Any], result: Any) -> Launch | None:
    name = operation.name
    if name.startswith(_NO_KERNEL):
        return None
    changed = [args[place] if place < len(args) else kwargs.get(key) for place, key in operation.written]
    written = tensors_of(changed) if operation.in_place else tensors_of(result)
    kind, dtype, arithmetic = _arithmetic(name, args, written)
    if name in _READS_NOTHING:
        read = []
    elif name == "copy_":
        read = read[1:]
    elif name in _LOOKS_UP:
        read = read[1:] + written
    elif name in _UPDATES_SOME:
        read, written = read[1:], read[-1:]
    elif name == "nll_loss_backward":
        read = read[2:]
    elif name == "_softmax_backward_data":  # CUDA first multiplies the gradient by the output, in a kernel of its own.
        read, written = 2 * read, 2 * written
    launches = 1 + len(args[0]) / _TENSORS_PER_LAUNCH if name.startswith(("_foreach_", "_fused_")) else 1
    return Launch(name, kind, dtype, arithmetic, [_sized(each) for each in (*read, *written)], launches)


class Workload:
    """Equal operations are described once, and after that only counted."""

    def __init__(self) -> None:
        self.launches: list[Launch | None] = []
        self.counts: dict[int, int] = defaultdict(int)  # Since they were last taken, by the place in `launches`.
        self.failure: Exception | None = None
        self.dispatches = 0  # Of all operations, wherever they run.
        self.accumulation = 1  # The batches of a step, where accelerate counts them for the job's own loop.
        self.reads_for_all_ranks = False  # accelerate would share the job's loader out among them.
        self._places: dict[Hashable, int] = {}

    def take(self) -> dict[int, int]:
        taken, self.counts = self.counts, defaultdict(int)
        return taken

    def _place(self, key: Hashable, launch: Launch | None) -> int:
        self._places[key] = len(self.launches)
        self.launches.append(launch)
        return self._places[key]

    def note(self, operation: Operation, key: Any, args: Any, kwargs: Any, tensors: list[Any], result: Any) -> None:
        try:
            if (place := self._places.get((operation, key))) is None:
                place = self._place((operation, key), _describe(operation, args, kwargs, tensors, result))
            self.counts[place] += 1
        except Exception as error:  # It costs the estimate of time, and must not reach the job.
            self.failure = error

    def _add(self, launch: Launch) -> None:
        key: Hashable = (*launch[:4], *launch.tensors)
        self.counts[self._places[key] if key in self._places else self._place(key, launch)] += 1

    # The kernels below have stand-ins that only allocate.

    def attention(self, output: Any, query: Any, key: Any, kernel: str, is_causal: bool) -> Any:
        """Returns the output, whose backward pass will be counted too."""
        rows, heads, length, width = query.shape
        arithmetic = 2 * rows * heads * length * key.shape[2] * (width + output.shape[-1])
        arithmetic //= 2 if is_causal and length == key.shape[2] else 1
        tensors = [_sized(each) for each in (query, key, key, output)]
        scores = (rows, heads, length, key.shape[2]), 0  # They are never stored, and tell how the arithmetic grows.
        kind: Kind = "efficient" if kernel == "efficient" else "flash"
        forward = Launch("attention", kind, output.dtype, arithmetic, [*tensors, scores])
        backward = forward._replace(arithmetic=int(_BACKWARD_ATTENTION * arithmetic), tensors=[*2 * tensors, scores])
        self._add(forward)
        if output.grad_fn:
            output.grad_fn.register_prehook(lambda _: self._add(backward))
        return output

    def unpacking(self, shape: Sequence[int], dtype: Any) -> None:
        """Of a 4-bit weight."""
        size = math.prod(shape)
        self._add(Launch("unpack", "unpacking", None, 0, [((), size // 2 + size * dtype.itemsize)], _PYTHON_LAUNCHES))

    def quantized_product(self, inputs: Any, shape: Sequence[int]) -> None:
        """Of a forward pass. An 8-bit one unpacks no weight, and is taken to cost as much as if it did."""
        self.unpacking(shape, inputs.dtype)
        result = (*inputs.shape[:-1], shape[0])
        tensors = [
            _sized(inputs),
            ((), math.prod(shape) * inputs.itemsize),
            (result, math.prod(result) * inputs.itemsize),
        ]
        self._add(Launch("mm", "product", inputs.dtype, 2 * inputs.numel() * shape[0], tensors))

    def update(self, parameter: Any, state_bytes: float) -> None:
        """By an optimizer with one kernel for each tensor. It reads the gradient, and rewrites weights and state."""
        size = int(3 * parameter.nbytes + 2 * state_bytes * parameter.numel())
        self._add(Launch("update", "elementwise", None, 0, [((), size)], _PYTHON_LAUNCHES))

    def transfer(self, tensor: Any) -> None:
        self._add(Launch("transfer", "transfer", None, 0, [_sized(tensor)], launches=0))


def allows_tf32(for_convolutions: bool) -> bool:
    """torch has two sets of switches, and raises when the old one is read after the new one was set."""
    settings = torch.backends.cudnn if for_convolutions else torch.backends.cuda.matmul
    try:
        return bool(settings.allow_tf32)
    except RuntimeError:
        return bool((settings.conv if for_convolutions else settings).fp32_precision == "tf32")
