"""One call of a model from outside any other module, and what can be read from the model."""

from dataclasses import dataclass, field
from typing import Any

import torch

from diagnose.records.evidence import Model, Site
from diagnose.rehearsal.core.models import library_model
from diagnose.rehearsal.core.tensors import tensors_in

_RANDOM_LAYERS = (torch.nn.modules.dropout._DropoutNd, torch.nn.modules.batchnorm._BatchNorm)


def is_token_grid(tensor: Any) -> bool:
    return isinstance(tensor, torch.Tensor) and tensor.dim() == 2 and tensor.dtype in (torch.int64, torch.int32)


def tokens_among(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if "input_ids" in kwargs:
        return kwargs["input_ids"] if is_token_grid(kwargs["input_ids"]) else None
    named = (value for name, value in kwargs.items() if "label" not in name and "mask" not in name)
    return next(filter(is_token_grid, (*args, *named)), None)


@dataclass(eq=False)
class Pass:
    module: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    stack: list[Site]
    with_gradients: bool
    training_mode: bool
    random_layers: int
    model: Model | None  # Described before the pass, in which a classifier guesses its problem type.
    ran: set[Any] = field(default_factory=set)
    ran_without_gradients: dict[Any, tuple[bool, Site | None]] = field(default_factory=dict)  # In a checkpoint?
    decoder_tokens: Any = None  # What the decoder really got, even if the model made that itself.
    returned_loss: bool | None = None
    scored: bool = False
    reached_by_backward: bool = False

    @property
    def tokens(self) -> Any:
        return tokens_among(self.args, self.kwargs)

    @property
    def mask(self) -> Any:
        """The attention mask, if it is the usual one with a 1 for each real token."""
        tokens = self.tokens
        positional = self.args[1] if len(self.args) > 1 and library_model(self.module) is not None else None
        mask = self.kwargs.get("attention_mask", positional)
        if tokens is None or not isinstance(mask, torch.Tensor) or mask.shape != tokens.shape:
            return None
        return mask if "attention_mask" in self.kwargs or bool((mask[:, 0] == 1).all() and mask.max() == 1) else None

    @property
    def labels_passed(self) -> bool:
        return any(
            value is not None and ("label" in name or "positions" in name) for name, value in self.kwargs.items()
        )

    def same_input(self, other: "Pass") -> bool:
        mine, theirs = (next(tensors_in((each.args, each.kwargs)), ("", None))[1] for each in (self, other))
        return mine is not None and theirs is not None and mine.shape == theirs.shape and torch.equal(mine, theirs)


def count_random_layers(module: Any) -> int:
    if not module.training:
        return 0  # Dropout that was switched on layer by layer is deliberate.
    return sum(layer.training for layer in random_layers(module))


def random_layers(module: Any) -> list[Any]:
    return [each for each in module.modules() if isinstance(each, _RANDOM_LAYERS) and getattr(each, "p", 1) > 0]
