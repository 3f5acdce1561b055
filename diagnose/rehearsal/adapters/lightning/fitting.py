"""Announces a Lightning Trainer's runs and evaluations, and ends each after a few batches."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, Literal

from diagnose.records.evidence import Evaluation, LightningFit, Monitor, Run
from diagnose.rehearsal import events as on
from diagnose.rehearsal.adapters.lightning.schedule import schedule_of
from diagnose.rehearsal.core import Hooks, is_last_step, phase
from diagnose.rehearsal.extension import Rehearsal

_MOST_BATCHES_IN_A_STEP = 64  # A module that optimizes by hand may never take a step.
_END = object()


def _turns(rehearsal: Rehearsal, batches: float) -> Iterator[Any] | None:
    """A trace follows the batches like those of a loop of the job's, and so extrapolates what each one keeps."""
    if rehearsal.device is None:
        return None
    loops = rehearsal.script.loops
    turns = loops.turns(loops.endless() if batches == math.inf else range(int(batches)))
    next(turns, None)
    return turns


class _Fit:
    """The methods of a callback."""

    def __init__(self, hooks: Hooks, rehearsal: Rehearsal, run: Run) -> None:
        self._hooks, self._rehearsal, self._run = hooks, rehearsal, run
        self._steps = self._batches = self._global_step = 0
        self._turns: Iterator[Any] | None = None

    def on_fit_start(self, trainer: Any, module: Any) -> None:
        code, fit = self._rehearsal.code, self._run.lightning
        assert fit
        with self._hooks.observing("a Lightning Trainer's setup"):
            fit.optimizes_itself = module.automatic_optimization
            fit.has_validation_data = trainer.fit_loop.epoch_loop.val_loop._data_source.is_defined()
            fit.has_validation_step = not module.validation_step.__qualname__.startswith("LightningModule.")
            fit.validation_is_off, fit.validates_every = not trainer.limit_val_batches, trainer.check_val_every_n_epoch
            fit.monitors = [
                Monitor(code.recall(each), each.monitor, each.mode)
                for each in (*trainer.checkpoint_callbacks, *trainer.early_stopping_callbacks)
                if getattr(each, "monitor", None)
            ]

    def on_train_start(self, trainer: Any, _: Any) -> None:
        mode, evidence = self._rehearsal.mode, self._rehearsal.evidence
        with self._hooks.observing("the evaluation schedule"):
            if schedule := schedule_of(trainer):
                schedule.estimated = evidence.lengths_estimated and trainer.max_steps <= 0
                self._run.schedule = schedule
                self._rehearsal.events.announce(on.Scheduled())
        if trainer.accumulate_grad_batches > mode.micro_batches:
            evidence.shortened, trainer.accumulate_grad_batches = True, mode.micro_batches
        self._global_step = trainer.global_step
        self._turns = _turns(self._rehearsal, trainer.num_training_batches)

    def on_train_batch_start(self, trainer: Any, _: Any, batch: Any, *__: Any) -> None:
        events, keys = self._rehearsal.events, list(map(str, batch)) if isinstance(batch, Mapping) else None
        events.announce(on.TakingBatches(trainer.fit_loop._data_fetcher, keys))
        events.announce(on.Feeding())

    def on_train_batch_end(self, trainer: Any, *_: Any) -> None:
        if self._turns and next(self._turns, _END) is _END:
            self._turns = None
        self._batches += 1
        if trainer.global_step == self._global_step and self._batches < _MOST_BATCHES_IN_A_STEP:
            return
        self._steps, self._batches, self._global_step = self._steps + 1, 0, trainer.global_step
        total, batches = self._run.schedule.total_steps if self._run.schedule else 2**62, trainer.num_training_batches
        step = on.TrainingStep(self._steps, total, None if batches == math.inf else batches)
        if is_last_step(self._rehearsal.events, self._rehearsal.mode, step) and not self._turns:
            self._end(trainer)

    def _end(self, trainer: Any) -> None:
        """As if the last epoch ended here, with all that the full run would do at some time."""
        schedule, loop = self._run.schedule, trainer.fit_loop.epoch_loop
        self._rehearsal.evidence.shortened = trainer.should_stop = True
        trainer.fit_loop.min_epochs, loop.min_steps = 0, None
        if schedule is None or schedule.evaluations:
            trainer.check_val_every_n_epoch = 1
        if not loop._num_ready_batches_reached():
            loop.batch_progress.is_last_batch = True
            loop.update_lr_schedulers("epoch", update_plateau_schedulers=False)
        steps = schedule.total_steps if schedule else math.inf
        epochs = steps / schedule.steps_per_epoch if schedule and schedule.steps_per_epoch else math.inf
        for saver in trainer.checkpoint_callbacks:
            for name, most in (("_every_n_epochs", math.ceil(min(epochs, 2**62))), ("_every_n_train_steps", steps)):
                if 1 < getattr(saver, name, 0) <= most:
                    setattr(saver, name, 1)


class Fits:
    def __init__(self, hooks: Hooks, rehearsal: Rehearsal, package: Any) -> None:
        self._hooks, self._rehearsal, self._package = hooks, rehearsal, package
        self._latest: Run | None = None
        self._evaluation_turns: Iterator[Any] | None = None
        # Lightning tells callbacks apart by their class's name, and takes only its own kind.
        self._callback = type("Rehearsal", (_Fit, package.Callback), {})

    def install(self) -> None:
        wrap, package, code = self._hooks.wrap, self._package, self._rehearsal.code
        wrap(package.Trainer, "fit")(self._fit)
        with self._hooks.giving("evaluations"):
            for loop, step in (("_EvaluationLoop", "_evaluation_step"), ("_PredictionLoop", "_predict_step")):
                wrap(getattr(package.loops, loop), "run")(self._evaluate)
                wrap(getattr(package.loops, loop), step)(self._evaluate_batch)

            def remember(original: Any, callback: Any, *args: Any, **kwargs: Any) -> None:
                code.remember(callback)
                original(callback, *args, **kwargs)

            for kind in (package.callbacks.ModelCheckpoint, package.callbacks.EarlyStopping):
                wrap(kind, "__init__")(remember)

    def _fit(self, original: Any, trainer: Any, /, *args: Any, **kwargs: Any) -> Any:
        code, accumulation = self._rehearsal.code, trainer.accumulate_grad_batches
        fit = LightningFit(code.recall(trainer), accumulation)
        run = self._latest = Run(site=code.site(), lightning=fit)
        training = on.Training(run, most_batches=trainer.max_steps * accumulation if trainer.max_steps > 0 else None)
        stoppers = (self._package.callbacks.EarlyStopping, self._package.callbacks.Timer)
        training.may_end_early = any(isinstance(each, stoppers) for each in trainer.callbacks)
        trainer.callbacks.append(callback := self._callback(self._hooks, self._rehearsal, run))
        with self._rehearsal.events.during(training):
            try:
                return original(trainer, *args, **kwargs)
            finally:
                fit.logged = sorted({*fit.logged, *map(str, trainer._logger_connector._callback_metrics)})
                trainer.callbacks[:] = [each for each in trainer.callbacks if each is not callback]
                trainer.accumulate_grad_batches = accumulation

    def _evaluate(self, original: Any, loop: Any) -> Any:
        trainer, events, code = loop.trainer, self._rehearsal.events, self._rehearsal.code
        kind: Literal["sanity", "predict", "scheduled", "evaluate"] = "evaluate"
        if trainer.sanity_checking or trainer.predicting or events.current(on.Training):
            kind = "sanity" if trainer.sanity_checking else "predict" if trainer.predicting else "scheduled"
        run = self._latest = self._latest or Run(site=code.site(), trains=False)
        seen, self._evaluation_turns = Evaluation(kind, code.site()), None
        with events.during(on.Evaluating(run, seen)), phase("evaluation"):
            with events.during(
                on.EvaluationLoop(None, None, None, has_metrics=False, joins_batches=False, is_costly=False)
            ):
                output = original(loop)
            seen.keys = list(map(str, trainer.callback_metrics))
        if run.lightning and kind == "scheduled":
            run.lightning.logged = sorted({*run.lightning.logged, *seen.keys})
        return output

    def _evaluate_batch(
        self, original: Any, loop: Any, batch: Any, batch_idx: int, dataloader_idx: int, *more: Any, **kwargs: Any
    ) -> Any:
        """Each of several loaders gets its few batches."""
        rehearsal, mode = self._rehearsal, self._rehearsal.mode
        if batch_idx == 0:
            self._evaluation_turns = _turns(rehearsal, loop.max_batches[dataloader_idx])
        rehearsal.events.announce(on.Feeding())
        original(loop, batch, batch_idx, dataloader_idx, *more, **kwargs)
        most = mode.inference_turns if loop.trainer.predicting and mode.weights != "none" else mode.evaluation_batches
        is_enough = next(self._evaluation_turns, _END) is _END if self._evaluation_turns else batch_idx + 1 >= most
        if is_enough and batch_idx + 1 < loop.max_batches[dataloader_idx]:
            rehearsal.evidence.shortened = True
            reading = loop._data_fetcher.iterator._iterator
            reading.limits = [0 if number == dataloader_idx else each for number, each in enumerate(reading.limits)]
