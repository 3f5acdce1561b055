"""Runs a model of any size at its real shape, without its memory or its arithmetic.

A weightless tensor is an ordinary CPU tensor whose storage lies in an address range that is never touched.
Operations on one are skipped, and meta kernels give the shapes of their results. Token ids, masks and labels stay
real, so the job's control flow does too. Autograd works as usual, which shows which tensors get a gradient.
"""

import copy
import ctypes
import itertools
import weakref
from typing import Any, ClassVar

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from diagnose.records.evidence import Evidence
from diagnose.rehearsal.standins.layouts import Layout, Operation, describe, map_layouts, result_layouts, tensors_of
from diagnose.system import SYSTEM

aten = torch.ops.aten

_CPU = torch.device("cpu")
_ALIGNMENT = 64
_LARGE_FLOATS, _LARGE_OTHERS = 2**18, 2**24  # A result of real inputs becomes weightless from this many bytes.
_SMALL_INPUT = 64  # Results of inputs up to this many elements are made for real, without a look at their size.
# Operations that choose positions: the place of the indices in the result, and of `dim` in the arguments.
_CHOOSERS = {"topk": (1, 2), "sort": (1, 1), "argmax": (0, 1), "argmin": (0, 1), "multinomial": (0, None)}
_FIRST_CHOICE = 10  # Special tokens come first in most vocabularies, and would end a generation.


class Weightless(TorchDispatchMode):  # type: ignore[misc]
    in_force: ClassVar["Weightless | None"] = None

    def __init__(self) -> None:
        super().__init__()
        self.guesses: set[str] = set()  # Operations whose real result depends on the unknown values.
        self._range = SYSTEM.reserve_addresses()
        self._start = ctypes.addressof(ctypes.c_char.from_buffer(self._range))
        self._end = self._start + len(self._range)
        self._addresses = (each for _ in itertools.count() for each in range(self._start, self._end, _ALIGNMENT))
        self._spoilt: weakref.WeakSet[Any] = weakref.WeakSet()  # Real storages that missed an in-place update.
        self._operations: dict[Any, Operation] = {}
        self._layouts: dict[Any, Any] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Nothing is compiled here, and the wrapper that keeps Dynamo out is slow.

    def begin(self, evidence: Evidence) -> None:
        """For the rest of the process."""
        if Weightless.in_force is None:
            Weightless.in_force, evidence.model_shape = self, "weightless"
            self.__enter__()

    def holds(self, tensor: Any) -> bool:
        """Whether the tensor's values are unknown."""
        if tensor.is_sparse:
            return False
        storage = tensor.untyped_storage()
        return self._start <= storage.data_ptr() < self._end or storage in self._spoilt

    def forget_values(self, tensor: Any) -> None:
        """What is computed from this real tensor is skipped too."""
        self._spoilt.add(tensor.untyped_storage())

    def copy_for_disk(self, value: Any) -> Any:
        return copy.deepcopy(value)

    def _allocate(self, layout: Layout) -> Any:
        # Libraries take two storages with one address for tied weights. Overlap does no harm, so a small range will do.
        address = next(self._addresses)
        storage = torch._C._construct_storage_from_data_pointer(address, _CPU, layout.size)
        return torch.empty(0, dtype=layout.dtype).set_(storage, 0, layout.shape, layout.stride)

    def _result(self, operation: Operation, args: Any, kwargs: dict[str, Any], key: Any) -> Any:
        """Meta kernels are slow, and a model asks the same question in each layer."""
        key = operation.function, torch.get_default_dtype(), key
        if key not in self._layouts or operation.sized_by_floats:
            self._layouts[key] = result_layouts(operation, args, kwargs)
        return self._layouts[key]

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        operation = self._operations.get(function) or self._operations.setdefault(function, Operation(function))
        if operation.aliases:
            return function(*args, **kwargs) if kwargs else function(*args)
        tensors: list[Any] = []
        key = describe(args, tensors), (*kwargs, describe(kwargs.values(), tensors)) if kwargs else ()
        return self.run(operation, args, kwargs or {}, tensors, key)

    def run(self, operation: Operation, args: Any, kwargs: dict[str, Any], tensors: list[Any], key: Any) -> Any:
        if not any(map(self.holds, tensors)):
            return self._on_real_inputs(operation, args, kwargs, tensors, key)
        if operation.in_place:
            return self._skip_update(operation, args, kwargs)
        if operation.reads_values:
            return self._guess(operation, args, kwargs)
        if kwargs and str(kwargs.get("device")) == "meta":
            return operation.function(*args, **kwargs)
        result = map_layouts(self._allocate, self._result(operation, args, kwargs, key))
        return _with_real_indices(operation.name, args, kwargs, result) if operation.name in _CHOOSERS else result

    def _on_real_inputs(self, operation: Operation, args: Any, kwargs: Any, tensors: list[Any], key: Any) -> Any:
        small = tensors and all(each.numel() <= _SMALL_INPUT for each in tensors) and not operation.expands
        on_meta = str(kwargs.get("device")) == "meta" or any(each.is_meta or each.is_sparse for each in tensors)
        if not (small or on_meta or operation.in_place or operation.reads_values):
            try:
                layout = self._result(operation, args, kwargs, key)
            except (NotImplementedError, RuntimeError):
                layout = None
            if isinstance(layout, Layout) and _is_worth_skipping(layout):
                return self._allocate(layout)
        return operation.function(*args, **kwargs)

    def _skip_update(self, operation: Operation, args: Any, kwargs: Any) -> Any:
        written = [args[place] if place < len(args) else kwargs.get(name) for place, name in operation.written]
        for tensor in tensors_of(written):
            if not self.holds(tensor):
                self.forget_values(tensor)
        return None if not operation.results else written[0] if operation.results == 1 else tuple(written)

    def _guess(self, operation: Operation, args: Any, kwargs: Any) -> Any:
        """The answers that keep a job on its usual path: values are finite, unequal and all selected."""
        if operation.name == "_local_scalar_dense":
            return 1.0 if args[0].is_floating_point() else args[0].new_zeros(()).item()
        if operation.name in ("equal", "allclose"):
            return False
        if operation.function is aten.all.default:
            return torch.ones((), dtype=torch.bool)
        if operation.function is aten.index.Tensor:
            args = (args[0], [part for index in args[1] for part in self._positions(index)])
            return map_layouts(self._allocate, self._result(operation, args, kwargs, describe(args, [])))
        self.guesses.add(operation.name)
        return operation.function(*tree_map_only(torch.Tensor, self._ones_if_unknown, args), **kwargs)

    def _ones_if_unknown(self, tensor: Any) -> Any:
        return torch.ones(tensor.shape, dtype=tensor.dtype) if self.holds(tensor) else tensor

    def _positions(self, index: Any) -> list[Any]:
        """A mask decides the result's shape, so it is turned into positions."""
        if index is None or index.dtype != torch.bool:
            return [index]
        count = index.numel() if self.holds(index) else int(index.sum())
        return [torch.empty(count, dtype=torch.long, device="meta")] * index.dim()


def _is_worth_skipping(layout: Layout) -> bool:
    """What may be data stays real: row numbers, token ids, masks, labels and scores."""
    if layout.dtype.is_floating_point and len(layout.shape) > 1 and (len(layout.shape) > 2 or layout.shape[1] > 8):
        return layout.size >= _LARGE_FLOATS
    return layout.size >= _LARGE_OTHERS and (layout.dtype.is_floating_point or len(layout.shape) > 2)


def _with_real_indices(name: str, args: Any, kwargs: Any, result: Any) -> Any:
    """Evenly spread choices keep expert routing and decoding going."""
    place, dim_at = _CHOOSERS[name]
    outputs = list(result) if isinstance(result, tuple) else [result]
    if outputs[place].nbytes < _LARGE_OTHERS:
        dim = args[dim_at] if dim_at and len(args) > dim_at else kwargs.get("dim", -1)
        choices = args[0].numel() if dim is None or not args[0].dim() else args[0].shape[dim]
        indices = torch.arange(_FIRST_CHOICE, _FIRST_CHOICE + outputs[place].numel()) % max(choices, 1)
        outputs[place] = indices.view(outputs[place].shape)
    return tuple(outputs) if isinstance(result, tuple) else outputs[0]
