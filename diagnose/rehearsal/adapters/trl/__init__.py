"""trl: its trainers are transformers', which do some of their work differently."""

from functools import partial
from typing import Any

from diagnose.rehearsal.adapters.trl import preferences
from diagnose.rehearsal.adapters.trl.rollouts import Rollouts
from diagnose.rehearsal.core import Hooks, Mode, phase
from diagnose.rehearsal.events import LibraryLoads, RowsPrepared
from diagnose.rehearsal.extension import Rehearsal


def _leave_out_slow_work(hooks: Hooks, mode: Mode, utils: Any) -> None:
    hooks.answer(utils, "hash_module", "stand-in")  # It reads every weight, to name a cache file.
    hooks.answer(utils, "print_prompt_completions_sample")  # Laying out long completions takes seconds.
    if mode.weights == "random":
        # As on a GPU, only tokens with a label are scored. This is no hook, which would reach the kernels' copy too.
        utils._use_triton = lambda _: True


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

    def fold(original: Any, tile: Any, stride: int, _: Any, *args: Any, **kwargs: Any) -> None:
        """On CUDA, Triton folds each tile of logits in place. This fallback makes copies."""
        target = rehearsal.request.target
        if not (target and target.kind == "cuda"):
            # With real targets, it would really compare each with the whole vocabulary.
            original(tile, stride, tile[:, 0].long(), *args, **kwargs)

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
            hooks.when_imported("trl.trainer.utils", partial(_leave_out_slow_work, hooks, mode))
            for method in ("DPO", "KTO"):
                with_class(method, "Trainer", partial(preferences.precompute_few, hooks, mode, rehearsal.evidence))
    with hooks.giving("devices"):
        hooks.when_imported("trl.trainer.utils", lambda module: wrap(module, "create_model_from_path")(load))
        if mode.weights == "none":
            hooks.when_imported(
                "trl.kernels.chunked_logprob",
                lambda module: wrap(module, "_forward_tile", "_backward_tile", optional=True)(fold),
            )
