"""Counts what the loss is asked to predict, over any number of batches."""

import itertools
from collections.abc import Mapping
from typing import Any

import torch

from diagnose.records.evidence import Loss, Targets
from diagnose.rehearsal.recorders.training.losses import shifted

_MAX_VALUES = 64
_MAX_LENGTHS = 200
_MIN_ANSWER_TOKENS = 4  # Shorter answers are class names, read from the logits rather than generated.


class TargetCounter:
    def __init__(self, loss: Loss, tokenizer: Any, *, encoder_decoder: bool, language_model: bool) -> None:
        self._targets = Targets()
        self._ignore = loss.ignore_index if loss.kind == "classes" else None
        self._tokenizer = tokenizer
        self._encoder_decoder = encoder_decoder
        self._language_model = language_model
        matches = loss.offset_matches
        best = max(matches, key=lambda distance: matches[distance], default=0)
        self._distance = best if matches.get(best, 0) > 0.9 else 0
        self._pad, self._eos = (getattr(tokenizer, f"{name}_token_id", None) for name in ("pad", "eos"))
        special = {*getattr(tokenizer, "all_special_ids", ()), *getattr(tokenizer, "added_tokens_decoder", ())}
        self._stops = special - {self._pad, getattr(tokenizer, "bos_token_id", None)} | {self._eos}
        self._values: set[float] = set()
        self._answers: list[tuple[int, bool]] = []  # Each one's row length, and whether it ends in a stop.

    def add_values(self, target: Any) -> None:
        target = target.reshape(len(target) if target.dim() else 1, -1)
        supervised = target != self._ignore if self._ignore is not None else ~target.isnan()
        counts = supervised.sum(1)
        self._targets.rows += len(target)
        self._targets.missing += int(target.isnan().any(1).sum())
        self._targets.supervised += int(counts.sum())
        self._targets.unsupervised_rows += int((counts == 0).sum())
        self._targets.lengths += counts.tolist()[: _MAX_LENGTHS - len(self._targets.lengths)]
        ordered = sorted(self._values.union(target[supervised & target.isfinite()].unique().tolist()))
        self._values = {*ordered[:_MAX_VALUES], *ordered[-1:]}

    def add_tokens(self, grid: Any, tokens: Any, mask: Any) -> None:
        self.add_values(grid)
        targets, width = self._targets, grid.shape[1]
        targets.per_token = True
        supervised = grid != self._ignore
        aligned = not self._encoder_decoder and tokens is not None and 0 <= tokens.shape[1] - width <= 2
        real = shifted(mask, self._distance, width, 1).bool() if aligned and mask is not None else self._unpadded(grid)
        if self._eos is not None and self._pad == self._eos:  # The first padding token may serve as the EOS.
            real = real | (~real & real.roll(1, 1) & (grid == self._eos))
        lengths = (mask.sum(1) if aligned and mask is not None else (real & (supervised | aligned)).sum(1)).tolist()
        targets.longest_row = max(targets.longest_row, *map(int, lengths))
        targets.padding_supervised += int((supervised & ~real).sum())
        if not self._language_model or self._eos is None:
            return
        targets.eos_supervised += int(((grid == self._eos) & supervised).sum())
        if aligned:
            ends = (shifted(tokens, self._distance, width, -1) == self._eos) & ~supervised & supervised.roll(1, 1)
            targets.eos_masked += int((ends & real).sum()) if mask is not None else 0
        for row, row_supervised, row_real, length in zip(grid, supervised, real, lengths, strict=True):
            answer = row[row_supervised & row_real].tolist()
            has_prompt = self._encoder_decoder or not row_supervised[row_real][:2].any()
            if has_prompt and len(answer) >= _MIN_ANSWER_TOKENS:
                self._answers.append((length, self._has_stop(answer)))

    def _unpadded(self, grid: Any) -> Any:
        """Without a mask, padding is the run of pad tokens that ends a row."""
        if self._pad is None or not self._language_model:
            return torch.ones_like(grid, dtype=torch.bool)
        filler = (grid == self._pad) | (grid == self._ignore)
        return ~(filler.flip(1).cumprod(1).flip(1).bool() & (grid == self._pad))

    def _has_stop(self, answer: list[int]) -> bool:
        # Special tokens at the start name a language or a task.
        text = list(itertools.dropwhile(self._stops.__contains__, answer)) or answer
        return not self._stops.isdisjoint(text) or "\n" in self._tokenizer.decode([max(answer[-1], 0)])

    def add_unmasked(self, row: Any, supervised_after: int) -> None:
        """Compare a row as the data set holds it with what is left of its mask after batching."""
        labels = row.get("labels") if isinstance(row, Mapping) else None
        if labels is None or torch.as_tensor(labels).dim() != 1:
            return
        masked = torch.as_tensor(labels) == self._ignore
        real = torch.as_tensor(row.get("attention_mask", masked | True)).bool()
        if real.shape == masked.shape:
            lost = min(int((masked & real).sum()), supervised_after - int((~masked).sum()))
            self._targets.unmasked_by_batching += lost if lost > 1 else 0

    def result(self) -> Targets:
        targets = self._targets
        targets.values = sorted(self._values)
        targets.answers_with_stop = sum(stops for _, stops in self._answers)
        # The longest rows may have lost their stop to truncation.
        targets.answers_without_stop = sum(not stops and n < targets.longest_row for n, stops in self._answers)
        return targets
