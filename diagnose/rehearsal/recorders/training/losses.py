"""Describes a call of a loss function, and lines its targets up with the model's input tokens."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F

from diagnose.records.evidence import Loss
from diagnose.rehearsal.core.tensors import producer_of
from diagnose.rehearsal.events import LossComputed
from diagnose.rehearsal.recorders.training.passes import Pass, is_token_grid

_MIN_TARGETS = 4


@dataclass(eq=False)
class LossCall:
    loss: Loss
    source: Pass
    target: Any
    weights: Any = None  # The gradient that reached each unreduced term.
    reached_by_backward: bool = False
    is_guess: bool = False

    @property
    def broadcasts(self) -> bool:
        return self.loss.kind != "classes" and self.loss.output_shape != self.loss.target_shape

    def effective_target(self) -> Any:
        if self.weights is None or self.weights.shape != self.target.shape or self.target.is_floating_point():
            return self.target
        return self.target.masked_fill(self.weights == 0, self.loss.ignore_index)

    def grid(self) -> Any:
        """The targets by row and output position, or None unless there is one for each token."""
        rows: Any = self.source.tokens if self.source.tokens is not None else self.source.kwargs.get("labels")
        target = self.effective_target()
        if (
            self.loss.kind != "classes"
            or self.loss.target_is_float
            or self.loss.on_selection
            or not is_token_grid(rows)
        ):
            return None
        if target.numel() % len(rows) or target.numel() <= len(rows):
            return None
        return target.reshape(len(rows), -1)


def describe_loss(computed: LossComputed) -> Loss:
    output, target, kind = computed.output, computed.target, computed.kind
    producer = producer_of(output.grad_fn)
    has_classes = output.dim() > 1 or kind == "classes"
    return Loss(
        function=computed.function,
        kind=kind,
        output_shape=list(output.shape),
        target_shape=list(target.shape),
        target_is_float=target.is_floating_point(),
        classes=output.shape[min(1, output.dim() - 1)] if has_classes and output.dim() else 1,
        ignore_index=computed.ignore_index,
        inside_library=computed.inside_library,
        unreduced=computed.is_unreduced,
        activation={"SoftmaxBackward0": "softmax", "SigmoidBackward0": "sigmoid"}.get(producer),
        on_selection=producer.startswith(("Index", "MaskedSelect", "Cat")),
    )


def shifted(tokens: Any, distance: int, width: int, filler: int) -> Any:
    """`tokens[:, t + distance]` for each position `t` below `width`."""
    part = tokens[:, distance : distance + width]
    return F.pad(part, (0, width - part.shape[1]), value=filler)


def offset_matches(call: LossCall, encoder_decoder: bool) -> dict[int, float]:
    tokens: Any = call.source.decoder_tokens if encoder_decoder else call.source.tokens
    grid = call.grid()
    if grid is None or not is_token_grid(tokens) or not 0 <= tokens.shape[1] - grid.shape[1] <= 2:
        return {}
    matches = {}
    for distance in (0, 1, 2):
        inputs = shifted(tokens, distance, grid.shape[1], -1)
        # Runs of one token, such as padding, match at every distance and so tell nothing.
        telling = (grid != call.loss.ignore_index) & (inputs >= 0) & (grid != grid.roll(1, 1))
        if telling.sum() >= _MIN_TARGETS:
            matches[distance] = (grid == inputs)[telling].float().mean().item()
    return matches


def looks_only_backwards(source: Pass) -> bool:
    """Whether the first output stays the same when the last input token changes."""
    tokens, module = source.tokens, source.module
    changed = tokens.clone()
    changed[:, -1] = torch.where(tokens[:, -1] == tokens[:, 0], tokens.max(), tokens[:, 0])

    def first_output(given: Any) -> Any:
        args = [given if each is tokens else each for each in source.args]
        kwargs = {name: given if each is tokens else each for name, each in source.kwargs.items()}
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            output = module.forward(*args, **kwargs)
        outputs = output.values() if isinstance(output, dict) else output if isinstance(output, tuple) else [output]
        return next((each[:, 0] for each in outputs if torch.is_tensor(each) and each.dim() == 3), None)

    before, after = first_output(tokens), first_output(changed)
    return before is not None and not torch.equal(tokens, changed) and torch.allclose(before, after, atol=1e-6)
