"""LLaMA-Factory's trainers hold float32 logits for every token, where TRL's own compute them in parts or not at all."""

import types
from typing import Any

import torch

from diagnose.records.evidence import IGNORE_INDEX


def _score_from_logits(model: Any) -> None:
    from trl.trainer.utils import FusedCausalLMOutput

    usual = model.forward

    def forward(_: Any, *args: Any, fused_lm_head: bool = False, labels: Any = None, **kwargs: Any) -> Any:
        if not fused_lm_head:
            return usual(*args, labels=labels, **kwargs)
        logits = usual(*args, **kwargs).logits.float()
        targets, mask = labels[:, 1:].clamp(min=0), labels[:, 1:] != IGNORE_INDEX
        scores = logits[:, :-1].log_softmax(-1).gather(2, targets[..., None]).squeeze(2) * mask
        logged = dict.fromkeys(("entropy", "mean_logits"), scores.detach())
        output: Any = FusedCausalLMOutput(-scores.mean(), log_probs=scores, is_top1=mask, label_mask=mask, **logged)
        vars(output)["held"] = logits  # Until the step's loss is known.
        return output

    model.forward = types.MethodType(forward, model)


def _compute_unused_logits(model: Any) -> None:
    """Its reward model is a language model with a further head."""
    table = model.get_input_embeddings().weight

    def compute(_: Any, __: Any, output: Any) -> None:
        vars(output)["held"] = torch.nn.functional.linear(output[0].detach().to(table.dtype), table.detach()).float()

    model.base_model.register_forward_hook(compute)


def compute_in(trainer: Any) -> None:
    for model in filter(None, (trainer.model, getattr(trainer, "ref_model", None))):
        inner = model.get_base_model() if hasattr(model, "get_base_model") else model
        (_score_from_logits if inner.can_generate() else _compute_unused_logits)(inner)
