"""Generates a few tokens, then grows the last steps' tensors to the size that they have at the length limit."""

import itertools
from typing import Any

import torch
from transformers import GenerationMixin, StoppingCriteriaList
from transformers.cache_utils import Cache

from diagnose.records.evidence import Generation
from diagnose.rehearsal.stage import Stage
from diagnose.rehearsal.tracing.ledger import Ledger
from diagnose.rehearsal.tracing.sections import Sections

_STEPS = 4  # The prompt, a step that still frees the prompt's tensors, and two that are alike.


class _FewTokens:
    """A stopping criterion."""

    def __init__(self, ledger: Ledger) -> None:
        self.limit = _STEPS
        self.ends: list[int] = []  # The first allocation after each step.
        self._ledger = ledger

    @property
    def is_done(self) -> bool:
        return len(self.ends) >= min(_STEPS, self.limit)

    def __call__(self, tokens: Any, *_: Any, **__: Any) -> Any:
        self.ends.append(len(self._ledger.sizes))
        return torch.full((len(tokens),), self.is_done)

    def grow(self) -> bool:
        """False if the last two steps differ in more than their sizes."""
        if self.limit <= _STEPS:
            return True
        sizes, steps = self._ledger.sizes, [range(*edges) for edges in itertools.pairwise(self.ends[-3:])]
        if len(steps) < 2 or len(steps[0]) != len(steps[1]):
            return False
        for earlier, later in zip(*steps, strict=True):
            more = max(sizes[later] - sizes[earlier], 0) * (self.limit - _STEPS)
            sizes[earlier] += more
            sizes[later] += more
        return True


def install(stage: Stage) -> None:
    sections: Sections = stage.shared(Sections)
    tracer, wrap = sections.tracer, stage.patches.wrap
    calls: list[_FewTokens] = []

    @wrap(Cache, "update", "reorder_cache")
    def as_cache(original: Any, *args: Any, **kwargs: Any) -> Any:
        with tracer.ledger.making("cache"):
            return original(*args, **kwargs)

    @wrap(GenerationMixin, "_prepare_generated_length")
    def note_limit(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
        config, section = original(self, *args, **kwargs), sections.current
        calls[-1].limit = limit = config.max_length - kwargs["input_ids_length"]
        if section.generation is None or limit > section.generation.limit:
            sequences = len(kwargs["inputs_tensor"]) * max(config.num_beams or 1, config.num_return_sequences or 1)
            section.generation = Generation(limit, False, sequences, site=stage.site())
        return config

    wrap(GenerationMixin, "_get_stopping_criteria")(lambda *_, **__: StoppingCriteriaList([calls[-1]]))
    wrap(GenerationMixin, "_beam_search_has_unfinished_sequences")(lambda *_, **__: not calls[-1].is_done)

    @wrap(GenerationMixin, "generate")
    def generate(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
        calls.append(_FewTokens(tracer.ledger))
        try:
            with torch.no_grad(), sections.running(self, {"input_ids": args[0]} if args else kwargs):
                generated = original(self, *args, **kwargs)
        finally:
            steps = calls.pop()
        if sections.current.kind == "evaluation":
            sections.current.kind = "generation"
        tracer.assume("every generation runs to its length limit")
        if not steps.grow():
            tracer.cannot_trace("how this kind of generation grows with its length")
        if torch.is_tensor(generated) and generated.dim() == 2 and steps.limit > _STEPS:
            return torch.cat([generated, generated[:, -1:].expand(-1, steps.limit - _STEPS)], dim=1)
        return generated
