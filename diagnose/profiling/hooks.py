"""Connects a tracker to torch and transformers, whenever the job imports them."""

import functools
import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from diagnose.profiling.marks import Phase
from diagnose.profiling.tracker import Tracker
from diagnose.system.imports import ImportWatcher

# Module, class, method. A subclass's `evaluate` and `predict` end up in these too.
_WHOLE_CALLS = (
    ("transformers.modeling_utils", "PreTrainedModel", "save_pretrained", Phase.SAVING),
    ("transformers.trainer", "Trainer", "_save_checkpoint", Phase.SAVING),
    ("transformers.trainer", "Trainer", "save_model", Phase.SAVING),
    ("transformers.trainer", "Trainer", "evaluate", Phase.EVALUATION),
    ("transformers.trainer", "Trainer", "predict", Phase.EVALUATION),
)


class Hooks:
    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker
        self._undo = ExitStack()
        self._imports = ImportWatcher()
        self._when_imported("torch", self._hook_torch)
        for module, owner, name, phase in _WHOLE_CALLS:
            self._when_imported(module, functools.partial(self._hook_whole_call, owner, name, phase))

    def remove(self) -> None:
        self._undo.close()
        sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not self._imports]

    def _when_imported(self, name: str, hook: Callable[[Any], None]) -> None:
        def try_hook(module: Any) -> None:
            try:
                hook(module)
            except (AttributeError, KeyError) as error:  # The job's import must succeed all the same.
                print(f"diagnose: some steps or phases go unseen with this {name} ({error}).", file=sys.stderr)

        self._imports.when_imported(name, try_hook)

    def _hook_whole_call(self, owner: str, name: str, phase: Phase, module: Any) -> None:
        self._wrap(getattr(module, owner, None), name, lambda call: self._tracker.during(phase, call))

    def _hook_torch(self, torch: Any) -> None:
        tracker = self._tracker
        tracker.device.torch = torch

        def backward(call: "functools.partial[Any]") -> Any:
            losses = call.args[0] if call.args else call.keywords.get("tensors")
            return tracker.backward(losses[0] if isinstance(losses, list | tuple) and losses else losses, call)

        def load(call: "functools.partial[Any]") -> Any:
            return tracker.load(call, torch.is_grad_enabled())

        def set_mode(call: "functools.partial[Any]") -> Any:
            module = call.args[0]
            tracker.set_mode(call.args[1] if len(call.args) > 1 else call.keywords.get("mode", True), module.parameters)
            return call()

        def make_optimizer(call: "functools.partial[Any]") -> None:
            call()
            groups = getattr(call.args[0], "param_groups", ())
            tracker.optimizer_made(next((parameter for group in groups for parameter in group["params"]), None))

        # `torch.save` itself stays, since a job may have imported it by name or may pickle it.
        self._wrap(torch.serialization, "_save", lambda call: tracker.during(Phase.SAVING, call))
        self._wrap(torch.autograd, "backward", backward)
        self._wrap(torch.utils.data.DataLoader, "__iter__", load)
        self._wrap(getattr(torch.utils.data.dataloader, "_BaseDataLoaderIter", None), "__next__", load)
        self._wrap(torch.nn.Module, "train", set_mode)
        self._wrap(torch.optim.Optimizer, "__init__", make_optimizer)
        optimizers, compiling = sys.modules["torch.optim.optimizer"], torch.compiler.is_compiling
        before = optimizers.register_optimizer_step_pre_hook(
            lambda *_: None if compiling() else tracker.before_update()
        )
        after = optimizers.register_optimizer_step_post_hook(lambda *_: None if compiling() else tracker.after_update())
        self._undo.callback(before.remove)
        self._undo.callback(after.remove)

    def _wrap(self, owner: Any, name: str, around: Callable[["functools.partial[Any]"], Any]) -> None:
        original = getattr(owner, name, None)
        if original is None:
            return
        tracker, compiling = self._tracker, sys.modules["torch"].compiler.is_compiling

        @functools.wraps(original)
        def hooked(*args: Any, **kwargs: Any) -> Any:
            if compiling() or not tracker.active:
                return original(*args, **kwargs)
            return around(functools.partial(original, *args, **kwargs))

        def restore() -> None:
            # If someone has wrapped it since, ours stays inside theirs, inactive.
            if getattr(owner, name) is hooked:
                setattr(owner, name, original)

        setattr(owner, name, hooked)
        self._undo.callback(restore)
