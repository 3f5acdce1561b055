"""Fills big weights quickly, and saves and loads those that have no values."""

import os
from contextlib import suppress
from typing import Any

import torch

from diagnose.rehearsal.core import Events, Hooks, JobCode, Mode, origins
from diagnose.rehearsal.events import Restoring, Saving, StateLoading, StateTaken
from diagnose.rehearsal.standins.weightless import Weightless

_RANDOM_BLOCK = 65_537  # A prime, so that no two rows of a matrix come out equal.
_KEPT_AS = "diagnose_kept_as"  # The only key of a file whose content is kept in memory.


def install(hooks: Hooks, mode: Mode, code: JobCode, events: Events) -> None:
    saved: dict[str, Any] = {}

    def name_of(file: Any) -> str:
        return os.path.abspath(str(file if isinstance(file, os.PathLike) else getattr(file, "name", file)))

    def path_of(file: Any) -> str | None:
        return name_of(file) if isinstance(file, os.PathLike) or isinstance(getattr(file, "name", file), str) else None

    @hooks.wrap(torch, "save")
    def save(original: Any, obj: Any, f: Any, *args: Any, **kwargs: Any) -> Any:
        with events.during(Saving(path_of(f), obj)):
            if weightless := Weightless.in_force:  # Saving would write out gigabytes of nothing.
                # The file holds the key, since the job may move it. Several saves may share a temporary name.
                key = f"{name_of(f)} {code.stack()}"
                with suppress(Exception):  # Then the job reads back an empty dict.
                    saved[key] = weightless.copy_for_disk(obj) if code.called_by_user() else {}
                obj = {_KEPT_AS: key}
            return original(obj, f, *args, **kwargs)

    @hooks.wrap(torch, "load")
    def load(original: Any, f: Any, _: Any = None, *args: Any, map_location: Any = None, **kwargs: Any) -> Any:
        with events.during(Restoring(name_of(f))) as restored:
            restored.content = content = original(f, "cpu", *args, **kwargs)
            if Weightless.in_force and type(content) is dict and _KEPT_AS in content:
                restored.content = Weightless.in_force.copy_for_disk(saved.get(content[_KEPT_AS], {}))
        return restored.content

    @hooks.wrap(torch.nn.Module, "load_state_dict")
    def note_loaded(original: Any, self: Any, state_dict: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(state_dict, origins.NoWeights):
            origins.mark_all(self, "pretrained")
            return torch.nn.modules.module._IncompatibleKeys([], [])
        for module in self.modules():
            if origins.origin_of(module) != "pretrained":
                origins.mark(module, "trained")
        with events.during(StateLoading(self, state_dict, bool(kwargs.get("strict", args[0] if args else True)))):
            return original(self, state_dict, *args, **kwargs)

    if events.is_heard(StateTaken):

        @hooks.wrap(torch.nn.Module, "state_dict")
        def take_state(original: Any, /, *args: Any, **kwargs: Any) -> Any:
            state = original(*args, **kwargs)
            if code.called_by_user():
                events.announce(StateTaken(state))
            return state

    @hooks.wrap(torch.Tensor, "normal_", "uniform_")
    def fill_quickly(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
        """Drawing every number of a big tensor takes seconds, so one block of them is repeated."""
        drawn_whole = mode.weights == "real" or Weightless.in_force or self.is_meta
        if drawn_whole or self.numel() < 4 * _RANDOM_BLOCK or not self.is_contiguous():
            return original(self, *args, **kwargs)
        block, flat = original(self.new_empty(_RANDOM_BLOCK), *args, **kwargs), self.view(-1)
        whole = len(flat) - len(flat) % _RANDOM_BLOCK
        flat[:whole].view(-1, _RANDOM_BLOCK).copy_(block)
        flat[whole:] = block[: len(flat) - whole]
        return self

    @hooks.wrap(torch._C, "_InferenceMode")
    def without_inference_mode(original: Any, mode: bool) -> Any:
        """There, operations would reach the weightless mode before they are broken into those that allocate."""
        return torch.set_grad_enabled(torch.is_grad_enabled() and not mode) if Weightless.in_force else original(mode)
