"""trl: its trainers are transformers', which do some of their work differently."""

from functools import partial
from typing import Any

from diagnose.rehearsal.adapters.trl import preferences
from diagnose.rehearsal.adapters.trl.rollouts import Rollouts
from diagnose.rehearsal.core import Hooks, phase
from diagnose.rehearsal.events import LibraryLoads, RowsPrepared
from diagnose.rehearsal.extension import Rehearsal


def install(hooks: Hooks, rehearsal: Rehearsal) -> None:
    events, wrap, mode = rehearsal.events, hooks.wrap, rehearsal.mode

    def with_class(method: str, part: str, adapt: Any) -> None:
        """Each trainer and each config has a module of its own, which trl imports only on demand."""
        module = f"trl.trainer.{method}_{part}".lower()
        hooks.when_imported(module, lambda loaded: adapt(getattr(loaded, method + part)))

    def prepare(original: Any, self: Any, dataset: Any, *args: Any, **kwargs: Any) -> Any:
        with phase("data"):
            prepared = original(self, dataset, *args, **kwargs)
        if hasattr(dataset, "__len__") and hasattr(prepared, "__len__"):
            events.announce(RowsPrepared(self, len(dataset) * preferences.rows_from_each(self, dataset), len(prepared)))
        return prepared

    def load(original: Any, *args: Any, **kwargs: Any) -> Any:
        if "device_map" in kwargs:
            return original(*args, **kwargs)
        with events.during(LibraryLoads()):
            return original(*args, **kwargs)

    with hooks.giving("data"):
        for method in ("SFT", "DPO", "KTO", "Reward"):
            with_class(method, "Trainer", lambda kind: wrap(kind, "_prepare_dataset")(prepare))
    with hooks.giving("steps"):
        preferences.describe_trainers(events)
        rollouts = Rollouts(hooks, rehearsal)
        for method in ("GRPO", "RLOO"):
            with_class(method, "Config", rollouts.adapt_config)
            with_class(method, "Trainer", rollouts.adapt_trainer)
        if mode.weights != "real":
            # It reads every weight, to name a cache file.
            hooks.when_imported("trl.trainer.utils", lambda module: hooks.answer(module, "hash_module", "stand-in"))
            for method in ("DPO", "KTO"):
                with_class(method, "Trainer", partial(preferences.precompute_few, hooks, mode, rehearsal.evidence))
    with hooks.giving("devices"):
        hooks.when_imported("trl.trainer.utils", lambda module: wrap(module, "create_model_from_path")(load))
        if rehearsal.device and rehearsal.device.target.kind == "cuda":
            # It folds each tile of logits in place with Triton, where its fallback makes copies.
            hooks.when_imported(
                "trl.kernels.chunked_logprob",
                lambda module: wrap(module, "_forward_tile", "_backward_tile", optional=True)(lambda *_, **__: None),
            )
