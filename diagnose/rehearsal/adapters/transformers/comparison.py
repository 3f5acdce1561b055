"""Compares a model at its real shape with its checkpoint: which layers are new, and which do not match."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
import transformers

from diagnose.rehearsal.adapters.transformers import twin
from diagnose.rehearsal.adapters.transformers.checkpoints import Saved
from diagnose.rehearsal.core import Events, Judge, origins
from diagnose.rehearsal.events import Event

Shapes = Mapping[str, tuple[int, ...]]


class ShapesOnly(Event):
    """The model that is being built only shows its real shapes."""


class Comparison:
    def __init__(self, events: Events, judge: Judge, model: Any, resizable: bool, may_be_twin: bool) -> None:
        self._events, self._judge, self._model, self._resizable = events, judge, model, resizable
        self._heads, self._may_be_twin = _heads(model), may_be_twin

    def run(
        self, build: Callable[[Any], Any], config: Any, tensors: Mapping[str, Saved], saved_config: Callable[[], Any]
    ) -> None:
        """Where the checkpoint's tensors cannot be listed, its own config tells what was saved."""
        # Packed weights have a shape of their own, which tells nothing.
        saved: Shapes = {name: each.shape if each.dtype else () for name, each in tensors.items()}
        parameters = _parameter_shapes(self._model)
        wanted = self._real_shapes(build, config) if self._may_be_twin else parameters
        saved = saved or self._shapes_by_config(saved_config)
        prefix = f"{self._model.base_model_prefix}."
        saved = {name.removeprefix(prefix): shape for name, shape in saved.items()}
        differing = {
            name: found
            for name, shape in wanted.items()
            if name in parameters and (found := saved.get(name.removeprefix(prefix)))
            if len(found) == len(shape) and sorted(found) != sorted(shape)  # Loading may transpose or split a tensor.
        }
        for name, module in self._heads.items():
            if f"{name}.weight" in differing or (saved and f"{name}.weight" not in saved):
                origins.mark(module, "new")
        if differing and not self._resizable:
            self._refuse(differing, wanted)

    def _real_shapes(self, build: Callable[[Any], Any], config: Any) -> Shapes:
        """Of the model that `build` makes from the config as it was before any shrinking."""
        twin.restore(config)
        try:
            with self._events.during(ShapesOnly()), torch.device("meta"):
                return {name: tuple(each.shape) for name, each in build(config).state_dict().items()}
        except Exception as error:
            self._judge.cannot_judge(f"the model could not be compared with its checkpoint ({error!r})")
            return {}

    def _shapes_by_config(self, saved_config: Callable[[], Any]) -> Shapes:
        try:
            config = saved_config()
        except OSError:  # The job brings a config of its own.
            return {}
        vars(config).pop("quantization_config", None)
        kind = getattr(transformers, (config.architectures or [""])[0], None)
        if kind is None or not isinstance(config, kind.config_class):  # Then only the backbone is known.
            kind = type(self._model.base_model)
            shapes = self._real_shapes(kind, config) if kind.__module__.startswith("transformers.") else {}
            return {**shapes, **({} if config.architectures else {f"{name}.weight": () for name in self._heads})}
        return self._real_shapes(kind, config)

    def _refuse(self, differing: Shapes, wanted: Shapes) -> None:
        name, found = next(iter(differing.items()))
        if all(each.rpartition(".")[0] in self._heads for each in differing):
            raise RuntimeError(
                f"size mismatch for {name}: the checkpoint has {found[0]} classes and the model {wanted[name][0]}, "
                "and `ignore_mismatched_sizes` is False"
            )
        more = f", and {len(differing) - 1} more tensors differ" * (len(differing) > 1)
        message = f"`{name}` is {list(found)} in the checkpoint and {list(wanted[name])} in the model{more}"
        vocabulary = getattr(self._model.config.get_text_config(), "vocab_size", None)
        is_vocabulary = vocabulary == wanted[name][0] != found[0]
        self._judge.refuse("checkpoint", "vocabulary" if is_vocabulary else name, RuntimeError(message))


def _parameter_shapes(model: Any) -> Shapes:
    """Old checkpoints hold buffers, such as masks, that loading passes over."""
    return {name: tuple(each.shape) for name, each in model.named_parameters(remove_duplicate=False)}


def _heads(model: Any) -> dict[str, Any]:
    if model.base_model is model or model.can_generate() or model.get_output_embeddings() is not None:
        return {}
    backbone = set(model.base_model.modules())
    return {
        name: each for name, each in model.named_modules() if isinstance(each, torch.nn.Linear) and each not in backbone
    }
