"""What a torch operation returns, worked out without running it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

aten = torch.ops.aten
_Tensor = torch.Tensor

_EXPANDING = ("new_", "repeat", "constant_pad", "embedding", "index", "upsample", "_upsample")


@dataclass(frozen=True, slots=True)
class Layout:
    shape: tuple[int, ...]
    stride: tuple[int, ...]
    dtype: Any
    size: int


class Operation:
    """What is known of an operator from its schema. It is read once, since every call needs it."""

    def __init__(self, function: Any) -> None:
        schema, tags = function._schema, function.tags
        self.function = function
        self.name: str = function._opname
        self.aliases = (
            function.is_view
            or torch.Tag.inplace_view in tags
            or self.name == "_unsafe_view"
            or function.namespace in ("profiler", "prim")
        )
        self.in_place = schema.is_mutable and all(each.alias_info for each in schema.returns)
        arguments = enumerate(schema.arguments)
        self.written = [(n, each.name) for n, each in arguments if each.alias_info and each.alias_info.is_write]
        self.results = len(schema.returns)
        self.reads_values = (
            self.name in ("_local_scalar_dense", "equal", "allclose")
            or function is aten.all.default
            or (torch.Tag.dynamic_output_shape in tags and self.name != "_ctc_loss")
        )
        self.expands = self.name.startswith(_EXPANDING)  # A small input may give a large result.
        self.sized_by_floats = self.name == "arange" or "upsample" in self.name


def describe(values: Iterable[Any], tensors: list[Any]) -> tuple[Any, ...]:
    """All of the arguments that can decide a result's layout. Their tensors are added to `tensors`."""
    parts: list[Any] = []
    for value in values:
        if isinstance(value, _Tensor):
            tensors.append(value)
            parts.append((value.shape, () if value.is_sparse else value.stride(), value.dtype))
        elif isinstance(value, list | tuple):
            parts.append(describe(value, tensors))
        else:
            kind = type(value)
            parts.append(float if kind is float else (kind, value))
    return tuple(parts)


def tensors_of(values: Any) -> list[Any]:
    if isinstance(values, _Tensor):
        return [values]
    return [each for value in values for each in tensors_of(value)] if isinstance(values, list | tuple) else []


def map_layouts(make: Callable[[Layout], Any], layouts: Any) -> Any:
    if isinstance(layouts, Layout):
        return make(layouts)
    if isinstance(layouts, list | tuple):
        made = [map_layouts(make, each) for each in layouts]
        return made if isinstance(layouts, list) else tuple(made)
    return layouts


def result_layouts(operation: Operation, args: Any, kwargs: dict[str, Any]) -> Any:
    def layout(meta: Any) -> Layout:
        return Layout(tuple(meta.shape), meta.stride(), meta.dtype, meta.untyped_storage().nbytes())

    return tree_map_only(_Tensor, layout, _on_meta(operation, args, kwargs))


def _as_meta(tensor: Any) -> Any:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


def _on_meta(operation: Operation, real_args: Any, kwargs: dict[str, Any]) -> Any:
    function = operation.function
    args, kwargs = tree_map_only(_Tensor, _as_meta, (real_args, kwargs))
    kwargs = {name: value for name, value in kwargs.items() if name != "pin_memory"}
    if "generator" in kwargs:
        kwargs["generator"] = None
    if any(each.name == "device" and each.kwarg_only for each in function._schema.arguments):
        kwargs["device"] = torch.device("meta")
    if operation.name == "_grouped_mm":  # Its meta kernel alone insists on bfloat16.
        return function(args[0].bfloat16(), args[1].bfloat16(), *args[2:], **kwargs).to(args[0].dtype)
    if operation.name == "_ctc_loss":  # These two have no meta kernel.
        frames, rows, _ = args[0].shape
        return args[0].new_empty(rows), args[0].new_empty(rows, frames, 2 * int(max(real_args[3])) + 1)
    if operation.name == "_ctc_loss_backward":
        return args[1].new_empty(args[1].shape)
    return function(*args, **kwargs)
