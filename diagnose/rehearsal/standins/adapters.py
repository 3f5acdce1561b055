"""Loads PEFT adapters without their weights, which would not fit a twin, and notes where they were made."""

from typing import Any

import peft
import peft.peft_model
from torch.nn.modules.module import _IncompatibleKeys
from transformers.integrations.peft import PeftAdapterMixin

from diagnose.records.evidence import Built
from diagnose.rehearsal.stage import Stage
from diagnose.rehearsal.standins.pretrained import located
from diagnose.rehearsal.stops import needing


def install(stage: Stage) -> None:
    wrap = stage.patches.wrap

    @wrap(peft.PeftModel, "__init__")
    def remember(original: Any, self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        vars(self)["_diagnose_adapter"] = Built(type(self).__name__, stage.site())

    @wrap(peft.PeftModel, "from_pretrained")
    def from_pretrained(original: Any, cls: Any, model: Any, model_id: Any, *args: Any, **kwargs: Any) -> Any:
        with needing("adapter", model_id):
            loaded = original(cls, model, located(stage, model_id), *args, **kwargs)
        vars(loaded)["_diagnose_adapter_loaded"] = True
        return loaded

    @wrap(peft.PeftConfig, "from_pretrained", "_get_peft_type")
    def config(original: Any, cls: Any, name: Any, *args: Any, **kwargs: Any) -> Any:
        with needing("adapter", name):
            return original(cls, located(stage, name), *args, **kwargs)

    if stage.real:
        return
    stage.patches.answer(peft.peft_model, "load_peft_weights", {})
    stage.patches.answer(peft.peft_model, "set_peft_model_state_dict", _IncompatibleKeys([], []))

    @wrap(PeftAdapterMixin, "load_adapter")
    def without_weights(original: Any, self: Any, peft_model_id: Any = None, *args: Any, **kwargs: Any) -> Any:
        if peft_model_id is not None:
            kwargs["peft_config"] = kwargs.get("peft_config") or peft.PeftConfig.from_pretrained(peft_model_id)
            # transformers 4 sets this only on a config that it loads itself.
            kwargs["peft_config"].inference_mode = not kwargs.get("is_trainable")
            kwargs["adapter_state_dict"] = {}
        vars(self).update(_diagnose_adapter=Built(type(self).__name__, stage.site()), _diagnose_adapter_loaded=True)
        return original(self, None, *args, **kwargs)
