"""timm: a pretrained model is built without its weights, and its own set-up of the device finds the target."""

from typing import Any

import timm.models._builder
import timm.utils.distributed

from diagnose.memory.device.target import Target
from diagnose.rehearsal.core import Hooks, origins
from diagnose.rehearsal.events import OnTarget
from diagnose.rehearsal.extension import Rehearsal


def install(hooks: Hooks, rehearsal: Rehearsal) -> None:
    def without_weights(_: Any, model: Any, pretrained_cfg: Any = None, num_classes: int = 1000, **__: Any) -> None:
        config = pretrained_cfg or model.pretrained_cfg
        origins.mark_all(model, "pretrained")
        heads = config.get("classifier") or ()
        for name in [heads] if isinstance(heads, str) else heads:
            if num_classes and num_classes != config.get("num_classes"):
                origins.mark_all(model.get_submodule(name), "new")
        rehearsal.evidence.model_shape = rehearsal.evidence.model_shape or "full"

    if rehearsal.mode.weights != "real":
        with hooks.giving("models"):
            hooks.wrap(timm.models._builder, "load_pretrained", "load_custom_pretrained")(without_weights)
    with hooks.giving("devices"):

        @hooks.wrap(timm.utils.distributed, "init_distributed_device_so")
        def on_target(original: Any, *args: Any, **kwargs: Any) -> Any:
            with rehearsal.events.during(OnTarget(rehearsal.request.target or Target("cuda", "a GPU"))):
                return original(*args, **kwargs)
