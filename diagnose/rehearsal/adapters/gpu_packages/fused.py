"""Packages of fused kernels. Their layers, losses and optimizers compute what torch's own do."""

from types import SimpleNamespace
from typing import Any

import torch
import torch.nn.functional as F

from diagnose.rehearsal.adapters.gpu_packages.parts import Part, does_nothing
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


class LigerFusedLinearCrossEntropyLoss(torch.nn.CrossEntropyLoss):  # type: ignore[misc]
    def __init__(self, ignore_index: int = -100, reduction: str = "mean", label_smoothing: float = 0.0, **_: Any):
        super().__init__(ignore_index=ignore_index, reduction=reduction, label_smoothing=label_smoothing)

    def forward(self, lin_weight: Any, _input: Any, target: Any, bias: Any = None) -> Any:
        return super().forward(F.linear(_input, lin_weight, bias), target)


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


def liger_kernel(device: Tracer | None) -> Part:
    import transformers

    class Patches(Part):
        def __getattr__(self, name: str) -> Any:
            return does_nothing if "apply_liger_kernel" in name else super().__getattr__(name)

    if device:
        device.cannot_model("Liger's kernels")
    layers = Patches(
        "liger_kernel.transformers",
        AutoLigerKernelForCausalLM=transformers.AutoModelForCausalLM,
        LigerFusedLinearCrossEntropyLoss=LigerFusedLinearCrossEntropyLoss,
        LigerCrossEntropyLoss=torch.nn.CrossEntropyLoss,
        LigerRMSNorm=lambda hidden_size, eps=1e-6, *_, **__: FusedRMSNorm(hidden_size, eps),
        LigerLayerNorm=lambda hidden_size, eps=1e-6, *_, **__: FusedLayerNorm(hidden_size, eps),
        monkey_patch=Patches("liger_kernel.transformers.monkey_patch"),
    )
    return Part("liger_kernel", transformers=layers)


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
