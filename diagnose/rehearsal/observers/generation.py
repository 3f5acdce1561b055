"""Generates only a few tokens. In evaluation it returns what a trained model would: the references, up to the limit."""

from typing import Any

import torch
from transformers import GenerationMixin

from diagnose.records.evidence import Generation
from diagnose.rehearsal.observers.steps import Steps
from diagnose.rehearsal.stage import Stage

_NEW_TOKENS = 3


def install(stage: Stage) -> None:
    limits: list[Generation] = []

    @stage.patches.wrap(GenerationMixin, "_prepare_generated_length")
    def few_tokens(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
        config = original(self, *args, **kwargs)
        with stage.observing("the generation length"):
            prompt = kwargs["input_ids_length"]
            is_default = bool(kwargs["has_default_max_length"]) and config.max_new_tokens is None
            limits.append(
                Generation(config.max_length - prompt, is_default, len(kwargs["inputs_tensor"]), site=stage.site())
            )
            stage.shared(Steps).inferences.generation = limits[-1]
            if not stage.real and config.max_length > prompt + _NEW_TOKENS:
                stage.evidence.shortened = True
                config.max_length, config.min_length, config.min_new_tokens = prompt + _NEW_TOKENS, 0, None
        return config

    @stage.patches.wrap(GenerationMixin, "generate")
    def generate(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
        limits.clear()
        try:
            generated = original(self, *args, **kwargs)
        finally:
            stage.shared(Steps).inferences.generation = None
        evaluation, labels = stage.activity.evaluation, stage.activity.evaluation_labels
        if evaluation is None or not limits:
            return generated
        evaluation.generation = evaluation.generation or limits[0]
        with stage.observing("the generated predictions"):
            comparable = torch.is_tensor(labels) and torch.is_tensor(generated) and len(labels) == len(generated)
            if comparable and self.config.is_encoder_decoder:
                pad = self.generation_config.pad_token_id
                pad = pad if pad is not None else getattr(self.config, "pad_token_id", None) or 0
                references = [row[(row >= 0) & (row != pad)] for row in labels]
                evaluation.generation.reference_lengths += map(len, references)
                if not stage.real:
                    return _from_references(references, generated, pad, limits[0].limit, stage)
        return generated


def _from_references(references: list[Any], generated: Any, pad: int, limit: int, stage: Stage) -> Any:
    longest = min(max(map(len, references)), limit)
    # Among the many rows that a shortened evaluation leaves out, some would run longer than these.
    length = min(limit, 2 * longest + 32) if stage.activity.generate_to_limit else longest
    rows = torch.full((len(references), 1 + length), pad, dtype=generated.dtype)
    rows[:, 0] = generated[:, 0]
    for row, reference in zip(rows, references, strict=True):
        row[1 : 1 + min(len(reference), length)] = reference[:length]
    return rows
