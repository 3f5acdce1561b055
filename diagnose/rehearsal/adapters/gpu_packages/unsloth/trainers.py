"""Unsloth lets TRL's trainers and configs take the arguments of older versions, and chooses their precision."""

import importlib
import inspect
from typing import Any

from diagnose.jobs.history import RENAMED_ARGUMENTS
from diagnose.memory.device.target import Target
from diagnose.rehearsal.adapters.gpu_packages.unsloth.models import has_bfloat16
from diagnose.rehearsal.core import Hooks

_METHODS = ("SFT", "DPO", "KTO", "GRPO")
_RENAMED = {"max_seq_length": "max_length", "warmup_ratio": RENAMED_ARGUMENTS["TrainingArguments"]["warmup_ratio"]}


def of_trl(name: str) -> Any:
    return getattr(importlib.import_module("trl"), name)


def _accepted(config: Any, options: dict[str, Any]) -> dict[str, Any]:
    known = config.__dataclass_fields__
    renamed = {_RENAMED[name]: value for name, value in options.items() if name in _RENAMED and name not in known}
    return {name: value for name, value in (renamed | options).items() if name in known}


def _lenient(trainer: Any, config: Any) -> type:
    own = inspect.signature(trainer.__init__).parameters

    def build(self: Any, *args: Any, **options: Any) -> None:
        if "tokenizer" in options:
            options["processing_class"] = options.pop("tokenizer")
        given = {name: value for name, value in options.items() if name in own}
        if (settings := options.get("args")) is not None:  # TRL's conversion of plain arguments keeps what is added.
            moved = _accepted(config, {name: value for name, value in options.items() if name not in own})
            if isinstance(settings, config):
                vars(settings).update(moved)
            elif moved:
                given["args"] = config(**_accepted(config, settings.to_dict()) | moved)
        trainer.__init__(self, *args, **given)

    return type(trainer.__name__, (trainer,), {"__init__": build, "__module__": trainer.__module__})


def make_lenient(hooks: Hooks, trl: Any, target: Target | None) -> None:
    def configure(original: Any, self: Any, *args: Any, **options: Any) -> None:
        options = _accepted(self, options)
        if not (options.get("fp16") or options.get("bf16")):
            options |= {"bf16": has_bfloat16(target), "fp16": not has_bfloat16(target)}
        if group := options.get("num_generations"):
            options["use_vllm"] = False  # Its vLLM belongs to the model.
            if (
                options.get("per_device_train_batch_size", group)
                * options.get("gradient_accumulation_steps", 1)
                % group
            ):
                options["per_device_train_batch_size"] = group
        original(self, *args, **options)

    for method in _METHODS:
        config = getattr(trl, f"{method}Config")
        hooks.wrap(config, "__init__")(configure)
        setattr(trl, f"{method}Trainer", _lenient(getattr(trl, f"{method}Trainer"), config))
