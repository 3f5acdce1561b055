"""Unsloth loads a transformers model, adapts it with peft and trains it with TRL. So does this, without its kernels."""

from collections.abc import Callable
from typing import Any

from diagnose.records.evidence import Evidence
from diagnose.rehearsal.adapters.gpu_packages.parts import Part, does_nothing
from diagnose.rehearsal.adapters.gpu_packages.unsloth import chats, trainers
from diagnose.rehearsal.adapters.gpu_packages.unsloth.models import FastModel, has_bfloat16
from diagnose.rehearsal.core import Hooks, Judge
from diagnose.rehearsal.standins.device.tracer import Tracer


def install(hooks: Hooks, judge: Judge, device: Tracer | None, evidence: Evidence) -> Callable[[], Any]:
    """Returns what makes the package. TRL is changed at once, since jobs import the two in either order."""
    hooks.when_imported("trl", lambda trl: trainers.make_lenient(hooks, trl, judge.target))

    def package() -> Part:
        target = judge.target
        if target and target.kind == "cpu":
            judge.refuse("device", "unsloth", NotImplementedError(f"Unsloth cannot run on {target.name}"))
        if device:
            device.cannot_model("Unsloth's kernels and offloading")
        fast = FastModel(judge, device, evidence)
        known: dict[str, Any] = {
            **dict.fromkeys(("FastLanguageModel", "FastModel", "FastTextModel"), fast),
            **dict.fromkeys(("is_bfloat16_supported", "is_bf16_supported"), lambda: has_bfloat16(target)),
            **dict.fromkeys(("PatchDPOTrainer", "PatchKTOTrainer", "PatchFastRL"), does_nothing),
            "unsloth_train": lambda trainer, *args, **kwargs: trainer.train(*args, **kwargs),
            "UnslothTrainer": lambda *args, **kwargs: trainers.of_trl("SFTTrainer")(*args, **kwargs),
            "UnslothTrainingArguments": lambda *args, **kwargs: trainers.of_trl("SFTConfig")(*args, **kwargs),
        }
        templates = Part("unsloth.chat_templates", **chats.FUNCTIONS)
        return Part("unsloth", chat_templates=templates, **chats.FUNCTIONS, **known)

    return package
