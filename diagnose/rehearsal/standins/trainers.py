"""Knows where each Trainer was made, and shortens its training after working out what the full run would do."""

import math
from typing import Any

import transformers
from transformers import Trainer, TrainerCallback
from transformers.data import data_collator
from transformers.trainer_callback import DefaultFlowCallback

from diagnose.records.evidence import Built, Run, TrainerSetup
from diagnose.rehearsal.observers.columns import describe_columns
from diagnose.rehearsal.observers.passes import describe_model
from diagnose.rehearsal.observers.schedule import full_schedule
from diagnose.rehearsal.stage import Stage
from diagnose.rehearsal.standins.arguments import ArgumentSites

_RECORDED_ARGUMENTS = (
    *("do_eval", "eval_steps", "gradient_accumulation_steps", "max_length", "packing"),
    *("load_best_model_at_end", "metric_for_best_model", "greater_is_better", "prediction_loss_only"),
    *("predict_with_generate", "generation_max_length", "generation_num_beams"),
    *("per_device_train_batch_size", "per_device_eval_batch_size", "eval_accumulation_steps", "optim", "fp16", "bf16"),
    *("activation_checkpointing", "gradient_checkpointing", "torch_empty_cache_steps", "auto_find_batch_size"),
)
_COSTLY_LOGITS = 50_000_000  # A step with more takes seconds even on a twin, so one has to do.
_BATCH_METHODS = ("compute_loss", "training_step", "prediction_step", "_prepare_inputs")


class Shortener(TrainerCallback):  # type: ignore[misc]
    def __init__(self, stage: Stage, run: Run) -> None:
        self._stage = stage
        self._run = run

    def on_train_begin(self, args: Any, state: Any, control: Any, train_dataloader: Any = None, **_: Any) -> None:
        with self._stage.observing("the evaluation schedule"):
            try:
                steps_per_epoch = max(math.ceil(len(train_dataloader) / args.gradient_accumulation_steps), 1)
            except TypeError:
                steps_per_epoch = None
            self._run.schedule = full_schedule(
                total_steps=state.max_steps,
                steps_per_epoch=steps_per_epoch,
                strategy=_plain(args.eval_strategy),
                interval=int(state.eval_steps) if state.eval_steps else None,
                delay=args.eval_delay or 0,
                on_start=args.eval_on_start,
                evaluates_last_step=_evaluates_last_step(),
            )
            self._run.schedule.estimated = self._stage.evidence.lengths_estimated and args.max_steps <= 0
            self._run.schedule.is_made_up = bool(self._stage.evidence.made_up_data) and args.max_steps <= 0
            self._stage.save()

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        is_costly = self._stage.shortens and self._stage.activity.largest_logits > _COSTLY_LOGITS
        if not (1 if is_costly else self._stage.limits.training_turns) <= state.global_step < state.max_steps:
            return
        self._stage.evidence.shortened = control.should_training_stop = True
        control.should_log |= args.logging_strategy == "steps"
        control.should_save |= args.save_strategy == "steps"
        schedule = self._run.schedule
        follows_anyway = args.eval_strategy == "epoch" and (args.eval_delay or 0) <= state.epoch
        control.should_evaluate |= bool(schedule and schedule.evaluations and not follows_anyway)


def _plain(value: Any) -> Any:
    value = getattr(value, "value", value)
    return value if isinstance(value, str | int | float | list | None) else str(value)


def _evaluates_last_step() -> bool:
    """Versions differ, so ask the installed one."""
    arguments = transformers.trainer_utils.IntervalStrategy
    settings = {"logging_first_step": False, "logging_strategy": "no", "save_strategy": "no", "eval_delay": 0}
    args = type("Arguments", (), settings | {"eval_strategy": arguments.STEPS})
    state = transformers.TrainerState(global_step=3, max_steps=3, eval_steps=2)
    return bool(DefaultFlowCallback().on_step_end(args, state, transformers.TrainerControl()).should_evaluate)


class Trainers:
    """What is known of each Trainer that the job made."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self.built: dict[Any, Built] = {}
        self.collators: dict[int, tuple[Any, Built]] = {}
        self.prepared_rows: dict[Any, tuple[int, int]] = {}
        self.latest: dict[Any, Run] = {}

    def new_run(self, trainer: Any, trains: bool) -> Run:
        run = self.latest[trainer] = Run(site=self._stage.site(), trains=trains)
        with self._stage.observing("the Trainer's settings"):
            run.model = describe_model(trainer.model)
            run.trainer = self._describe(trainer, trains)
        return run

    def latest_run(self, trainer: Any) -> Run:
        if trainer not in self.latest:
            self._stage.evidence.runs.append(self.new_run(trainer, trains=False))
        return self.latest[trainer]

    def _describe(self, trainer: Any, trains: bool) -> TrainerSetup:
        args, collator = trainer.args, trainer.data_collator
        default = Built(getattr(collator, "__name__", type(collator).__name__))
        setup = TrainerSetup(
            built=self.built.get(trainer, Built(type(trainer).__name__)),
            arguments_built=self._stage.shared(ArgumentSites).of(args),
            arguments={name: _plain(getattr(args, name)) for name in _RECORDED_ARGUMENTS if hasattr(args, name)},
            collator=self.collators.get(id(collator), (None, default))[1],
            label_names=list(trainer.label_names),
            has_eval_data=trainer.eval_dataset is not None,
            has_metrics=trainer.compute_metrics is not None,
            can_generate=isinstance(trainer, transformers.Seq2SeqTrainer),
            columns=describe_columns(trainer.train_dataset) if trains else [],
            eval_columns=[]
            if isinstance(trainer.eval_dataset, dict | None)
            else describe_columns(trainer.eval_dataset),
        )
        setup.rows_given, setup.rows_kept = self.prepared_rows.get(trainer, (None, None))
        transform = (getattr(trainer.train_dataset, "_format_kwargs", None) or {}).get("transform")
        readers = [collator, transform, trainer.model.forward, *(getattr(trainer, name) for name in _BATCH_METHODS)]
        setup.batch_readers = [site for each in readers if (site := self._stage.function_site(each))]
        return setup


def install(stage: Stage) -> None:
    trainers: Trainers = stage.shared(Trainers)
    wrap = stage.patches.wrap

    @wrap(Trainer, "__init__")
    def remember_trainer(original: Any, self: Any, *args: Any, **kwargs: Any) -> None:
        trainers.built[self] = stage.built(self)
        original(self, *args, **kwargs)

    def remember_collator(original: Any, self: Any, *args: Any, **kwargs: Any) -> None:
        trainers.collators[id(self)] = self, stage.built(self)
        original(self, *args, **kwargs)

    for name, collator in vars(data_collator).items():
        if name.startswith("DataCollator") and isinstance(collator, type) and "__init__" in vars(collator):
            wrap(collator, "__init__")(remember_collator)

    if not stage.real:  # These only move random numbers to disk and back.
        for name in ("_save_optimizer_and_scheduler", "_load_best_model"):
            stage.patches.answer(Trainer, name, optional=True)
