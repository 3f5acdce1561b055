"""trl: its trainers are transformers', which do some of their work differently."""

from typing import Any

from diagnose.rehearsal.core import Hooks
from diagnose.rehearsal.events import LibraryLoads, RowsPrepared
from diagnose.rehearsal.extension import Rehearsal


def install(hooks: Hooks, rehearsal: Rehearsal) -> None:
    events, wrap = rehearsal.events, hooks.wrap

    def prepare(original: Any, self: Any, dataset: Any, *args: Any, **kwargs: Any) -> Any:
        prepared = original(self, dataset, *args, **kwargs)
        if hasattr(dataset, "__len__") and hasattr(prepared, "__len__"):
            events.announce(RowsPrepared(self, len(dataset), len(prepared)))
        return prepared

    def load(original: Any, *args: Any, **kwargs: Any) -> Any:
        if "device_map" in kwargs:
            return original(*args, **kwargs)
        with events.during(LibraryLoads()):
            return original(*args, **kwargs)

    with hooks.giving("data"):
        hooks.when_imported(
            "trl.trainer.sft_trainer", lambda module: wrap(module.SFTTrainer, "_prepare_dataset")(prepare)
        )
    with hooks.giving("devices"):
        hooks.when_imported("trl.trainer.utils", lambda module: wrap(module, "create_model_from_path")(load))
        if rehearsal.device and rehearsal.device.target.kind == "cuda":
            # It folds each tile of logits in place with Triton, where its fallback makes copies.
            hooks.when_imported(
                "trl.kernels.chunked_logprob",
                lambda module: wrap(module, "_forward_tile", "_backward_tile", optional=True)(lambda *_, **__: None),
            )
