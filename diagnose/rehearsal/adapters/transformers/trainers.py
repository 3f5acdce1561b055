"""Describes each Trainer that the job makes, and announces its evaluations."""

import functools
import weakref
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import transformers
from transformers import Trainer
from transformers.data import data_collator

from diagnose.records.evidence import Evaluation, Run, TrainerSetup
from diagnose.rehearsal.adapters.transformers import outlined
from diagnose.rehearsal.adapters.transformers.arguments import Arguments
from diagnose.rehearsal.adapters.transformers.columns import describe_columns
from diagnose.rehearsal.adapters.transformers.quantization import Quantizers
from diagnose.rehearsal.core import Events, Hooks, JobCode, Mode, phase
from diagnose.rehearsal.core.models import describe_model
from diagnose.rehearsal.events import Evaluating, Event, RowsPrepared

_RECORDED_ARGUMENTS = (
    *("do_eval", "eval_steps", "gradient_accumulation_steps", "max_length", "packing"),
    *("load_best_model_at_end", "metric_for_best_model", "greater_is_better", "prediction_loss_only"),
    *("predict_with_generate", "generation_max_length", "generation_num_beams"),
    *("per_device_train_batch_size", "per_device_eval_batch_size", "eval_accumulation_steps", "optim", "fp16", "bf16"),
    *("activation_checkpointing", "gradient_checkpointing", "torch_empty_cache_steps", "auto_find_batch_size"),
    *("num_generations", "steps_per_generation", "max_completion_length", "precompute_ref_log_probs"),
    *("num_iterations", "use_vllm", "vllm_enable_sleep_mode"),
    "ddp_find_unused_parameters",
)
_BATCH_METHODS = ("compute_loss", "training_step", "prediction_step", "_prepare_inputs")


@dataclass
class Describing(Event):
    """The adapter of a library that has a Trainer of its own may add to the description."""

    trainer: Any
    setup: TrainerSetup


def plain(value: Any) -> Any:
    value = getattr(value, "value", value)
    return value if isinstance(value, str | int | float | list | None) else str(value)


class Trainers:
    def __init__(self, hooks: Hooks, code: JobCode, events: Events) -> None:
        self._hooks, self._code, self._events = hooks, code, events
        self._prepared_rows: weakref.WeakKeyDictionary[Any, tuple[int, int]] = weakref.WeakKeyDictionary()
        self._latest: weakref.WeakKeyDictionary[Any, Run] = weakref.WeakKeyDictionary()
        # The training set is prepared first.
        events.on(RowsPrepared, lambda rows: self._prepared_rows.setdefault(rows.trainer, (rows.given, rows.kept)))

    def new_run(self, trainer: Any, trains: bool) -> Run:
        run = self._latest[trainer] = Run(site=self._code.site(), trains=trains)
        with self._hooks.observing("a Trainer's setup"):
            run.model = describe_model(trainer.model)
            run.trainer = self._describe(trainer, trains)
        return run

    def latest_run(self, trainer: Any) -> Run:
        return self._latest.get(trainer) or self.new_run(trainer, trains=False)

    def _describe(self, trainer: Any, trains: bool) -> TrainerSetup:
        args, collator = trainer.args, trainer.data_collator
        setup = TrainerSetup(
            built=self._code.recall(trainer),
            arguments_built=self._code.recall(args),
            arguments={name: plain(getattr(args, name)) for name in _RECORDED_ARGUMENTS if hasattr(args, name)},
            collator=self._code.recall(collator),
            spellings=getattr(args, "spellings", {}),
            label_names=list(trainer.label_names),
            has_eval_data=trainer.eval_dataset is not None,
            has_metrics=trainer.compute_metrics is not None,
            can_generate=isinstance(trainer, transformers.Seq2SeqTrainer),
            columns=describe_columns(trainer.train_dataset) if trains else [],
            eval_columns=[]
            if isinstance(trainer.eval_dataset, dict | None)
            else describe_columns(trainer.eval_dataset),
        )
        setup.rows_given, setup.rows_kept = self._prepared_rows.get(trainer, (None, None))
        transform = (getattr(trainer.train_dataset, "_format_kwargs", None) or {}).get("transform")
        readers = [collator, transform, trainer.model.forward, *(getattr(trainer, name) for name in _BATCH_METHODS)]
        setup.batch_readers = [site for each in readers if (site := self._code.function_site(each))]
        return self._events.announce(Describing(trainer, setup)).setup

    def _watched(self, trainer: Any, name: str) -> Any:
        """It goes on the instance, so that what a subclass adds to the result is seen too."""
        method = getattr(trainer, name)

        @functools.wraps(method)
        def evaluate(*args: Any, **kwargs: Any) -> Any:
            if self._events.current(Evaluating):  # One of several evaluation sets.
                return method(*args, **kwargs)
            seen = Evaluation(
                "predict" if name == "predict" else "scheduled" if trainer.is_in_train else "evaluate",
                self._code.site(),
            )
            with self._events.during(Evaluating(self.latest_run(trainer), seen)), phase("evaluation"):
                output = method(*args, **kwargs)
                reported = output if isinstance(output, Mapping) else getattr(output, "metrics", None)
                seen.keys = list(map(str, reported or {}))
            return output

        return evaluate

    def install(self, mode: Mode, arguments: Arguments, quantizers: Quantizers) -> None:
        @self._hooks.wrap(Trainer, "__init__")
        def build(original: Any, trainer: Any, model: Any = None, args: Any = None, *more: Any, **kwargs: Any) -> None:
            self._code.remember(trainer)
            if not mode.runs_models:
                outlined.OutlinedTrainer(self._code, self._events, original, trainer, model, args, *more, **kwargs)
                return
            arguments.share_out(args)
            quantizers.build_trainer(model, lambda: original(trainer, model, args, *more, **kwargs))
            vars(trainer).update({name: self._watched(trainer, name) for name in ("evaluate", "predict")})

        def remember(original: Any, collator: Any, *args: Any, **kwargs: Any) -> None:
            self._code.remember(collator)
            original(collator, *args, **kwargs)

        for name, kind in vars(data_collator).items():
            if name.startswith("DataCollator") and isinstance(kind, type) and "__init__" in vars(kind):
                self._hooks.wrap(kind, "__init__")(remember)
