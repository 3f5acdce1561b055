"""Generates only a few tokens. In evaluation it returns what a trained model would: the references, up to the limit."""

from typing import Any

import torch
from transformers import GenerationMixin, StoppingCriteriaList

from diagnose.records.evidence import Evidence, Generation
from diagnose.rehearsal.core import Events, Hooks, JobCode, Mode
from diagnose.rehearsal.events import Evaluating, Generating, TokenMade, WouldCall


def _end_after_few_steps(hooks: Hooks, mode: Mode, events: Events) -> None:
    """The limit stays as it is, since caches and beams are sized by it."""

    def is_done() -> bool:
        call = events.current(Generating)
        return call is None or call.steps >= min(mode.new_tokens, call.generation.limit if call.generation else 1)

    def criterion(tokens: Any, *_: Any, **__: Any) -> Any:
        if call := events.current(Generating):
            call.steps += 1
            events.announce(TokenMade())
        return torch.full((len(tokens),), is_done())

    hooks.wrap(GenerationMixin, "_get_stopping_criteria")(lambda *_, **__: StoppingCriteriaList([criterion]))
    hooks.wrap(GenerationMixin, "_beam_search_has_unfinished_sequences")(lambda *_, **__: not is_done())


def install(hooks: Hooks, mode: Mode, evidence: Evidence, code: JobCode, events: Events) -> None:
    if mode.weights == "none":
        _end_after_few_steps(hooks, mode, events)

    @hooks.wrap(GenerationMixin, "_prepare_generated_length")
    def note_limit(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
        config, prompt, rows = original(self, *args, **kwargs), kwargs["input_ids_length"], len(kwargs["inputs_tensor"])
        if call := events.current(Generating):
            is_default = bool(kwargs["has_default_max_length"]) and config.max_new_tokens is None
            call.generation = Generation(config.max_length - prompt, is_default, rows, site=code.site())
            call.sequences = rows * max(config.num_beams or 1, config.num_return_sequences or 1)
        if mode.weights != "none" and config.max_length > prompt + mode.new_tokens:
            evidence.shortened = True
            config.max_length, config.min_length, config.min_new_tokens = prompt + mode.new_tokens, 0, None
        return config

    @hooks.wrap(GenerationMixin, "generate")
    def generate(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
        if not mode.runs_models:
            events.ask(WouldCall(self, args, kwargs, trains=False, generates=True))
        with torch.no_grad(), events.during(Generating(self, {"input_ids": args[0]} if args else kwargs)) as call:
            generated = original(self, *args, **kwargs)
        if call.generation is None:
            return generated
        if evaluating := events.current(Evaluating):
            evaluating.evaluation.generation = evaluating.evaluation.generation or call.generation
        if not torch.is_tensor(generated) or generated.dim() != 2:
            return generated
        if mode.weights == "none" and (missing := call.generation.limit - mode.new_tokens) > 0:
            return torch.cat([generated, generated[:, -1:].expand(-1, missing)], dim=1)
        if evaluating and self.config.is_encoder_decoder:
            with hooks.observing("the generated predictions"):
                trained = _from_references(self, evaluating, generated, call.generation.limit)
                return generated if mode.weights == "real" else trained
        return generated

    if not mode.runs_models:  # Its own version prepares the inputs first, which may be absent.
        whisper = "transformers.models.whisper.generation_whisper"
        hooks.when_imported(whisper, lambda module: hooks.wrap(module.WhisperGenerationMixin, "generate")(generate))


def _from_references(model: Any, evaluating: Evaluating, generated: Any, limit: int) -> Any:
    labels, generation, pad = evaluating.labels, evaluating.evaluation.generation, model.generation_config.pad_token_id
    if not (generation and torch.is_tensor(labels) and len(labels) == len(generated)):
        return generated
    pad = pad if pad is not None else getattr(model.config, "pad_token_id", None) or 0
    references = [row[(row >= 0) & (row != pad)] for row in labels]
    generation.reference_lengths += map(len, references)
    longest = min(max(map(len, references)), limit)
    # Among the many rows that a shortened evaluation leaves out, some would run longer than these.
    length = min(limit, 2 * longest + 32) if evaluating.is_cut else longest
    rows = torch.full((len(references), 1 + length), pad, dtype=generated.dtype)
    rows[:, 0] = generated[:, 0]
    for row, reference in zip(rows, references, strict=True):
        row[1 : 1 + min(len(reference), length)] = reference[:length]
    return rows
