"""Shortens a Trainer's training, after working out what the full run would do."""

import math
import os
from typing import Any

import transformers
from transformers import Trainer, TrainerCallback
from transformers.trainer_callback import DefaultFlowCallback
from transformers.trainer_pt_utils import LabelSmoother

from diagnose.records.evidence import Evidence, Run
from diagnose.records.schedule import full_schedule
from diagnose.rehearsal.adapters.transformers.checkpointing import Planner
from diagnose.rehearsal.adapters.transformers.trainers import Trainers, plain
from diagnose.rehearsal.core import Events, Hooks, JobCode, Mode, is_last_step, length_of
from diagnose.rehearsal.events import Feeding, LossComputed, Scheduled, Training, TrainingStep


def _evaluates_last_step() -> bool:
    """Versions differ, so ask the installed one."""
    strategies = transformers.trainer_utils.IntervalStrategy
    settings = {"logging_first_step": False, "logging_strategy": "no", "save_strategy": "no", "eval_delay": 0}
    args = type("Arguments", (), settings | {"eval_strategy": strategies.STEPS})
    state = transformers.TrainerState(global_step=3, max_steps=3, eval_steps=2)
    return bool(DefaultFlowCallback().on_step_end(args, state, transformers.TrainerControl()).should_evaluate)


class _Shortener(TrainerCallback):  # type: ignore[misc]
    def __init__(self, hooks: Hooks, mode: Mode, evidence: Evidence, events: Events, run: Run, ranks: int) -> None:
        self._hooks, self._mode, self._evidence, self._events, self._run = hooks, mode, evidence, events, run
        self._ranks = ranks
        self._epoch_batches: int | None = None

    def on_train_begin(self, args: Any, state: Any, control: Any, train_dataloader: Any = None, **_: Any) -> None:
        batches = self._epoch_batches = length_of(train_dataloader)
        with self._hooks.observing("the evaluation schedule"):
            per_epoch = batches and math.ceil(batches / self._ranks / args.gradient_accumulation_steps)
            total, interval = state.max_steps, state.eval_steps
            if self._ranks > 1 and per_epoch and args.max_steps <= 0:  # The Trainer here takes itself to be alone.
                total = math.ceil(args.num_train_epochs * per_epoch)
                interval = math.ceil(total * args.eval_steps) if 0 < (args.eval_steps or 0) < 1 else interval
            self._run.schedule = schedule = full_schedule(
                total_steps=total,
                steps_per_epoch=per_epoch,
                strategy=plain(args.eval_strategy),
                interval=int(interval) if interval else None,
                delay=args.eval_delay or 0,
                on_start=args.eval_on_start,
                evaluates_last_step=_evaluates_last_step(),
            )
            schedule.estimated = self._evidence.lengths_estimated and args.max_steps <= 0
            schedule.is_made_up = bool(self._evidence.made_up_data) and args.max_steps <= 0
            self._events.announce(Scheduled())

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        forks_again = (
            state.num_train_epochs > 1 and args.dataloader_num_workers and not args.dataloader_persistent_workers
        )
        step = TrainingStep(state.global_step, state.max_steps, self._epoch_batches, bool(forks_again))
        if not is_last_step(self._events, self._mode, step):
            return
        self._evidence.shortened = control.should_training_stop = True
        control.should_log |= args.logging_strategy == "steps"
        control.should_save |= args.save_strategy == "steps"
        schedule = self._run.schedule
        follows_anyway = args.eval_strategy == "epoch" and (args.eval_delay or 0) <= state.epoch
        control.should_evaluate |= bool(schedule and schedule.evaluations and not follows_anyway)


def _note_dropped_columns(trainer: Any, run: Run) -> None:
    kept = getattr(trainer, "_signature_columns", None)
    if run.trainer and kept and trainer.args.remove_unused_columns:
        run.trainer.dropped_columns = [column.name for column in run.trainer.columns if column.name not in kept]


def install(
    hooks: Hooks, mode: Mode, evidence: Evidence, code: JobCode, events: Events, trainers: Trainers, ranks: int
) -> None:
    @hooks.wrap(Trainer, "train")
    def train(original: Any, self: Any, resume_from_checkpoint: Any = None, *args: Any, **kwargs: Any) -> Any:
        planner = Planner(hooks, evidence, code.files.shadow, events, self, resume_from_checkpoint)
        is_own = code.files.shadow.was_written(os.path.join(str(resume_from_checkpoint), "trainer_state.json"))
        if resume_from_checkpoint and mode.weights != "real" and (mode.cuts_loops or not is_own):  # It fits no twin.
            evidence.withhold("resuming from a checkpoint")
            resume_from_checkpoint = None
        run, horizon = trainers.new_run(self, trains=True), self.args.max_steps * self.args.gradient_accumulation_steps
        tokenizer = self.processing_class or getattr(self.data_collator, "tokenizer", None)
        has_own_code = any(map(code.function_site, (self.compute_loss, self.model.forward))) or self.compute_loss_func
        self.add_callback(shortener := _Shortener(hooks, mode, evidence, events, run, ranks))
        self.add_callback(planner)
        training = Training(run, tokenizer, horizon if horizon > 0 else None, not has_own_code, planner.stops_early)
        with events.during(training):
            try:
                return original(self, resume_from_checkpoint, *args, **kwargs)
            finally:
                self.remove_callback(shortener)
                self.remove_callback(planner)
                _note_dropped_columns(self, run)

    @hooks.wrap(Trainer, "_prepare_inputs")
    def feed(original: Any, *args: Any, **kwargs: Any) -> Any:
        events.announce(Feeding())
        return original(*args, **kwargs)

    @hooks.wrap(LabelSmoother, "__call__")
    def smooth(
        original: Any, self: Any, model_output: Any, labels: Any, shift_labels: bool = False, **kwargs: Any
    ) -> Any:
        if events.is_heard(LossComputed):
            with hooks.observing("the smoothed loss"):
                logits = model_output["logits" if isinstance(model_output, dict) else 0].flatten(0, -2)
                target = (labels[..., 1:] if shift_labels else labels).flatten()
                events.announce(LossComputed("label_smoothing", "classes", logits, target, self.ignore_index))
        return original(self, model_output, labels, shift_labels, **kwargs)
