"""Every model runs with an attention that a CPU has. The one that it asked for is judged, and not loaded."""

import importlib.util
from typing import Any

from transformers import PreTrainedModel, modeling_flash_attention_utils

from diagnose.jobs.libraries import FLASH_PACKAGES
from diagnose.memory.device.target import Target
from diagnose.rehearsal.adapters.transformers.comparison import ShapesOnly
from diagnose.rehearsal.core import Events, Hooks, Judge

_OLDEST_FOR_FLASH = 8  # The kernel's own check, which transformers leaves to it.
# These tables came with transformers 5.
_FLASH_VERSIONS = getattr(modeling_flash_attention_utils, "FLASH_ATTENTION_COMPATIBILITY_MATRIX", {})
_KERNEL_DEVICES = getattr(modeling_flash_attention_utils, "FLASH_ATTN_KERNEL_DEVICES", {})
_HUB_FALLBACKS = getattr(modeling_flash_attention_utils, "FLASH_ATTN_KERNEL_FALLBACK", {})


def _judge_model(model: Any, name: str) -> None:
    """Raises if the name is unknown or the model lacks it. What this machine lacks says nothing of the target."""
    if "/" in name and "flash" not in name:
        return
    try:
        model.get_correct_attn_implementation("flash_attention_2" if "/" in name else name, True)
    except (ImportError, ValueError) as error:
        if isinstance(error, ValueError) and "has been toggled on" not in str(error):
            raise


def _judge_device(target: Target, model: Any, name: str) -> None:
    is_exchanged = name not in (getattr(model, "_compatible_flash_implementations", None) or [name])
    if "flash" not in name or is_exchanged or ("/" in name and name not in _KERNEL_DEVICES):
        return
    if target.kind not in _KERNEL_DEVICES.get(name, ("cuda",)):
        raise ImportError(f"`{name}` has no kernel for {target.name}")
    version: dict[str, Any] = next((each for number, each in _FLASH_VERSIONS.items() if name.endswith(str(number))), {})
    oldest = version.get("cuda_min_major_version", _OLDEST_FOR_FLASH)
    if target.kind == "cuda" and target.capability < (oldest, 0):
        has = ".".join(map(str, target.capability))
        raise ImportError(f"`{name}` needs compute capability {oldest}, and {target.name} has {has}")


def install(hooks: Hooks, events: Events, judge: Judge) -> None:
    target = judge.target

    @hooks.wrap(PreTrainedModel, "_check_and_adjust_attn_implementation")
    def on_a_cpu(original: Any, self: Any, attn_implementation: Any, *args: Any, **kwargs: Any) -> Any:
        name = attn_implementation
        if name in (None, "eager"):
            return original(self, name, *args, **kwargs)
        if events.current(ShapesOnly):
            return original(self, None, *args, **kwargs)
        try:
            _judge_model(self, name.removeprefix("paged|"))
            if target and target.kind != "ipu":
                _judge_device(target, self, name)
        except (ImportError, ValueError) as error:
            usable = ("sdpa", "eager") if self._supports_sdpa else ("eager",)
            judge.refuse("attention", name, error, name, usable)
        else:
            judge.precision.has_flash_attention |= "flash" in name
            if name in FLASH_PACKAGES and not (name in _HUB_FALLBACKS and importlib.util.find_spec("kernels")):
                judge.needs_package(FLASH_PACKAGES[name], f"`{name}`")
        return original(self, None, *args, **kwargs)
