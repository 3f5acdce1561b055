"""Runs a model of any size at its real shape, without its memory or its arithmetic.

A weightless tensor is an ordinary CPU tensor whose storage lies in an address range that is never touched.
Operations on one are skipped, and meta kernels give the shapes of their results. Token ids, masks and labels stay
real, so the job's control flow does too. Autograd works as usual, which shows which tensors get a gradient.
"""

import ctypes
import mmap
import sys
import weakref
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten

_LARGE_BYTES = 2**18  # A floating-point result of real inputs becomes weightless from this size.
_MAP_NORESERVE = 0x4000 if sys.platform == "linux" else 0
# Operations that choose positions: the place of the indices in the result, and of `dim` in the arguments.
_CHOOSERS = {"topk": (1, 2), "sort": (1, 1), "argmax": (0, 1), "argmin": (0, 1), "multinomial": (0, None)}


def _reserve() -> mmap.mmap:
    for bits in range(40, 31, -1):
        try:
            return mmap.mmap(-1, 1 << bits, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE)
        except OSError:
            continue
    raise MemoryError("no address space for a weightless model")


def _as_meta(tensor: Any) -> Any:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


class Weightless(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self._range = _reserve()
        self._start = ctypes.addressof(ctypes.c_char.from_buffer(self._range))
        self._cursor = 0
        self._spoilt: weakref.WeakSet[Any] = weakref.WeakSet()  # Real storages that missed an in-place update.

    def holds(self, tensor: Any) -> bool:
        """Whether the tensor's values are unknown."""
        if tensor.is_meta or tensor.is_sparse:
            return False
        storage = tensor.untyped_storage()
        return 0 <= storage.data_ptr() - self._start < len(self._range) or storage in self._spoilt

    def _allocate(self, meta: Any) -> Any:
        size = meta.untyped_storage().nbytes()
        if size > len(self._range):
            raise MemoryError("a tensor is larger than the address space for weightless models")
        # Distinct addresses keep libraries from taking two tensors for tied ones.
        offset = self._cursor if self._cursor + size < len(self._range) else 0
        self._cursor = offset + (size // 64 + 1) * 64
        storage = torch._C._construct_storage_from_data_pointer(self._start + offset, torch.device("cpu"), size)
        return torch.empty(0, dtype=meta.dtype).set_(storage, 0, meta.shape, meta.stride())

    def _shapes(self, operation: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        args, kwargs = tree_map_only(torch.Tensor, _as_meta, (args, kwargs))
        kwargs = {name: value for name, value in kwargs.items() if name not in ("pin_memory", "generator")}
        if any(each.name == "device" and each.kwarg_only for each in operation._schema.arguments):
            kwargs["device"] = torch.device("meta")
        if operation._opname == "_grouped_mm":  # Its meta kernel alone insists on bfloat16.
            return operation(args[0].bfloat16(), args[1].bfloat16(), *args[2:], **kwargs).to(args[0].dtype)
        return operation(*args, **kwargs)

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        aliases = operation.is_view or torch.Tag.inplace_view in operation.tags or operation._opname == "_unsafe_view"
        if aliases or operation.namespace == "profiler" or str(kwargs.get("device")) == "meta":
            return operation(*args, **kwargs)
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        if not any(map(self.holds, tensors)):
            return self._on_real_inputs(operation, args, kwargs, tensors)
        if operation._schema.is_mutable and all(each.alias_info for each in operation._schema.returns):
            return self._skip_update(operation, args, kwargs)
        if operation._opname == "_local_scalar_dense":
            return 1.0 if args[0].is_floating_point() else args[0].new_zeros(()).item()
        if operation._opname in ("equal", "allclose"):
            return False
        if operation is aten.index.Tensor:
            args = (args[0], [part for index in args[1] for part in self._positions(index)])
        elif torch.Tag.dynamic_output_shape in operation.tags:
            args = tree_map_only(torch.Tensor, self._ones_if_unknown, args)
            return operation(*args, **kwargs)
        result = tree_map_only(torch.Tensor, self._allocate, self._shapes(operation, args, kwargs))
        return _with_real_indices(operation, args, kwargs, result) if operation._opname in _CHOOSERS else result

    def _on_real_inputs(self, operation: Any, args: Any, kwargs: Any, tensors: list[Any]) -> Any:
        may_be_large = not tensors or any(tensor.numel() > 4096 for tensor in tensors)
        if may_be_large and not operation._schema.is_mutable and not any(tensor.is_meta for tensor in tensors):
            try:
                meta = self._shapes(operation, args, kwargs)
            except (NotImplementedError, RuntimeError):
                meta = None
            if isinstance(meta, torch.Tensor) and meta.is_floating_point() and meta.nbytes >= _LARGE_BYTES:
                return self._allocate(meta)
        return operation(*args, **kwargs)

    def _skip_update(self, operation: Any, args: Any, kwargs: Any) -> Any:
        schema = operation._schema
        given = dict(zip((each.name for each in schema.arguments), args, strict=False)) | kwargs
        written = [given.get(each.name) for each in schema.arguments if each.alias_info and each.alias_info.is_write]
        for tensor in tree_leaves(written):
            if isinstance(tensor, torch.Tensor) and not self.holds(tensor):
                self._spoilt.add(tensor.untyped_storage())
        return None if not schema.returns else written[0] if len(schema.returns) == 1 else tuple(written)

    def _ones_if_unknown(self, tensor: Any) -> Any:
        return torch.ones(tensor.shape, dtype=tensor.dtype) if self.holds(tensor) else tensor

    def _positions(self, index: Any) -> list[Any]:
        """A mask decides the result's shape, so it is turned into real positions."""
        if index is None or index.dtype != torch.bool:
            return [index]
        return list(self._ones_if_unknown(index).nonzero().unbind(1))


def _with_real_indices(operation: Any, args: Any, kwargs: Any, result: Any) -> Any:
    """Evenly spread choices keep expert routing and decoding going."""
    place, dim_at = _CHOOSERS[operation._opname]
    outputs = list(result) if isinstance(result, tuple) else [result]
    dim = args[dim_at] if dim_at and len(args) > dim_at else kwargs.get("dim", -1)
    choices = args[0].numel() if dim is None or not args[0].dim() else args[0].shape[dim]
    outputs[place] = (torch.arange(outputs[place].numel()) % max(choices, 1)).view(outputs[place].shape)
    return tuple(outputs) if isinstance(result, tuple) else outputs[0]
