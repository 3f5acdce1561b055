"""Packages of fused kernels. Their layers and optimizers compute what torch's own do."""

from types import SimpleNamespace
from typing import Any

import torch

from diagnose.rehearsal.adapters.gpu_packages.parts import Part
from diagnose.rehearsal.standins.device.tracer import Tracer


class FusedAdam(torch.optim.AdamW):  # type: ignore[misc]
    def __init__(self, params: Any, lr: float = 1e-3, *_: Any, weight_decay: float = 0.0, **options: Any) -> None:
        kept = {name: options[name] for name in ("betas", "eps") if name in options}
        super().__init__(params, lr, weight_decay=weight_decay, fused=True, **kept)


class FusedLayerNorm(torch.nn.LayerNorm):  # type: ignore[misc]
    def __init__(self, normalized_shape: Any, eps: float = 1e-5, elementwise_affine: bool = True, **_: Any) -> None:
        super().__init__(normalized_shape, eps, elementwise_affine)


class FusedRMSNorm(torch.nn.RMSNorm):  # type: ignore[misc]
    def __init__(self, normalized_shape: Any, eps: float = 1e-5, elementwise_affine: bool = True, **_: Any) -> None:
        super().__init__(normalized_shape, eps, elementwise_affine)


def apex() -> Part:
    optimizers = Part("apex.optimizers", FusedAdam=FusedAdam, FusedLAMB=FusedAdam)
    norms = {"FusedLayerNorm": FusedLayerNorm, "FusedRMSNorm": FusedRMSNorm}
    inner = Part("apex.normalization.fused_layer_norm", **norms)
    return Part(
        "apex", optimizers=optimizers, normalization=Part("apex.normalization", fused_layer_norm=inner, **norms)
    )


def deepspeed(device: Tracer | None) -> Part:
    class DeepSpeedCPUAdam(FusedAdam):
        def __init__(self, model_params: Any, *args: Any, **options: Any) -> None:
            super().__init__(model_params, *args, **options)
            if device:
                device.cannot_model("DeepSpeedCPUAdam, whose state is in RAM")

    def add_config_arguments(parser: Any) -> Any:
        parser.add_argument("--deepspeed", action="store_true")
        parser.add_argument("--deepspeed_config")
        return parser

    adam = Part("deepspeed.ops.adam", FusedAdam=FusedAdam, DeepSpeedCPUAdam=DeepSpeedCPUAdam)
    return Part("deepspeed", ops=Part("deepspeed.ops", adam=adam), add_config_arguments=add_config_arguments)


def triton() -> Part:
    """Kernels can be defined, and not launched."""

    def jit(function: Any = None, **_: Any) -> Any:
        return Part(f"triton.jit({function.__name__})") if function else jit

    def decorating(*_: Any, **__: Any) -> Any:
        return lambda kernel: kernel

    return Part(
        "triton",
        jit=jit,
        autotune=decorating,
        heuristics=decorating,
        Config=lambda kwargs, **options: SimpleNamespace(kwargs=kwargs, **options),
        cdiv=lambda total, part: -(-total // part),
        next_power_of_2=lambda number: 1 << (number - 1).bit_length(),
        language=Part("triton.language", constexpr=lambda value: value),
    )


def vllm() -> Part:
    return Part("vllm", SamplingParams=SimpleNamespace)
