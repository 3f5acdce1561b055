"""Makes the CPU's autocast follow the target's rules."""

from typing import Any

import torch

from diagnose.rehearsal.core.tensors import HALF
from diagnose.rehearsal.standins.device.tracer import Tracer

# From ATen/autocast_mode.h: what an accelerator runs in float32 and a CPU does not.
IN_FLOAT32 = (
    *("acos", "asin", "cosh", "erfinv", "exp", "expm1", "log", "log10", "log2", "log1p", "reciprocal", "rsqrt"),
    *("sinh", "tan", "pow.Tensor_Scalar", "pow.Tensor_Tensor", "pow.Scalar", "softplus", "layer_norm"),
    *("native_layer_norm", "rms_norm", "group_norm", "cosine_similarity", "logsumexp", "renorm", "dist", "pdist"),
    *("upsample_nearest2d", "upsample_bilinear2d", "upsample_bicubic2d", "upsample_linear1d"),
)
# These get float32 as their `dtype`, unless the caller gave one. The number is its place among the arguments.
TO_FLOAT32 = {
    "softmax.int": 2,
    "log_softmax.int": 2,
    "cumsum": 2,
    "cumprod": 2,
    "sum": None,
    "sum.dim_IntList": None,
    "linalg_vector_norm": None,
}
_CPU_AUTOCAST = torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastCPU)


def _operator(name: str) -> Any:
    base, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, base), overload or "default")


def _in_float32(operator: Any) -> Any:
    def kernel(*args: Any, **kwargs: Any) -> Any:
        with torch._C._ExcludeDispatchKeyGuard(_CPU_AUTOCAST):
            return operator(
                *(each.float() if getattr(each, "dtype", None) in HALF else each for each in args), **kwargs
            )

    return kernel


def _to_float32(operator: Any, place: int | None) -> Any:
    def kernel(*args: Any, **kwargs: Any) -> Any:
        has_dtype = kwargs.get("dtype") is not None or (place is not None and len(args) > place)
        with torch._C._ExcludeDispatchKeyGuard(_CPU_AUTOCAST):
            return operator(
                *args, **kwargs | ({} if has_dtype or args[0].dtype not in HALF else {"dtype": torch.float32})
            )

    return kernel


def _registered(key: str) -> set[str]:
    if not hasattr(torch._C.DispatchKey, key):  # A Mac has autocast from torch 2.5.
        return set()
    names = torch._C._dispatch_get_registrations_for_dispatch_key(key)  # torchvision registers its own too.
    return {name.removeprefix("aten::") for name in names if name.startswith("aten::")}


def register(tracer: Tracer) -> None:
    on_cpu, on_target = _registered("AutocastCPU"), _registered(f"Autocast{tracer.target.kind.upper()}")
    kernels = dict.fromkeys(on_cpu - on_target, torch.library.fallthrough_kernel)
    kernels |= {name: _in_float32(_operator(name)) for name in IN_FLOAT32 if name in on_target}
    kernels |= {name: _to_float32(_operator(name), at) for name, at in TO_FLOAT32.items() if name in on_target}
    for name, kernel in kernels.items():
        tracer.kernels.impl(name, kernel, "AutocastCPU")
