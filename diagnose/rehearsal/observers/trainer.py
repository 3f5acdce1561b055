"""Watches what a Trainer trains on."""

import os
from typing import Any

from transformers import Trainer
from transformers.trainer_pt_utils import LabelSmoother

from diagnose.records.evidence import Run
from diagnose.rehearsal.observers import evaluation
from diagnose.rehearsal.observers.steps import Steps
from diagnose.rehearsal.stage import Stage
from diagnose.rehearsal.standins.trainers import Shortener, Trainers


def install(stage: Stage) -> None:
    trainers: Trainers = stage.shared(Trainers)
    steps: Steps = stage.shared(Steps)
    wrap = stage.patches.wrap

    evaluation.install(stage)

    @wrap(Trainer, "__init__")
    def watch_evaluations(original: Any, self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        evaluation.watch(stage, self, trainers.latest_run)

    @wrap(Trainer, "train")
    def train(original: Any, self: Any, resume_from_checkpoint: Any = None, *args: Any, **kwargs: Any) -> Any:
        own_checkpoint = stage.shadow.was_written(os.path.join(str(resume_from_checkpoint), "trainer_state.json"))
        if resume_from_checkpoint and not stage.real and (stage.shortens or not own_checkpoint):  # It fits no twin.
            stage.withhold("resuming from a checkpoint")
            resume_from_checkpoint = None
        tokenizer = self.processing_class or getattr(self.data_collator, "tokenizer", None)
        steps.trainer_run = observer = steps.start_run(trainers.new_run(self, trains=True), tokenizer)
        own_code = (stage.function_site(each) for each in (self.compute_loss, self.model.forward))
        observer.batches_reach_loss_unchanged = not any(own_code) and self.compute_loss_func is None
        shortener, failed = Shortener(stage, observer.run), True
        self.add_callback(shortener)
        try:
            output = original(self, resume_from_checkpoint, *args, **kwargs)
            failed = False
            return output
        finally:
            self.remove_callback(shortener)
            _note_dropped_columns(self, observer.run)
            steps.end_run(observer, failed)
            steps.trainer_run = None

    @wrap(Trainer, "get_batch_samples")
    def without_accumulation(original: Any, self: Any, iterator: Any, count: int, *args: Any, **kwargs: Any) -> Any:
        if count > 1 and stage.shortens:
            stage.evidence.shortened, count = True, 1
        stage.activity.fetching_for_trainer = True
        try:
            batches, items = original(self, iterator, count, *args, **kwargs)
        finally:
            stage.activity.fetching_for_trainer = False
        if steps.trainer_run and batches and hasattr(batches[0], "items"):
            steps.trainer_run.run.batch_keys = [str(key) for key, value in batches[0].items() if value is not None]
        return batches, items

    @wrap(LabelSmoother, "__call__")
    def smoothed_loss(
        original: Any, self: Any, output: Any, labels: Any, shift_labels: bool = False, **kwargs: Any
    ) -> Any:
        with stage.observing("the smoothed loss"):
            logits = output["logits"] if isinstance(output, dict) else output[0]
            target = labels[..., 1:] if shift_labels else labels
            steps.add_loss("label_smoothing", logits.flatten(0, -2), target.flatten(), self.ignore_index)
        return original(self, output, labels, shift_labels, **kwargs)

    def count_prepared_rows(module: Any) -> None:
        @wrap(module.SFTTrainer, "_prepare_dataset")
        def prepare(original: Any, self: Any, dataset: Any, *args: Any, **kwargs: Any) -> Any:
            prepared = original(self, dataset, *args, **kwargs)
            if hasattr(dataset, "__len__") and hasattr(prepared, "__len__"):
                trainers.prepared_rows.setdefault(self, (len(dataset), len(prepared)))  # The training set is first.
            return prepared

    stage.patches.when_imported("trl.trainer.sft_trainer", count_prepared_rows)


def _note_dropped_columns(trainer: Any, run: Run) -> None:
    kept = getattr(trainer, "_signature_columns", None)
    if run.trainer and kept and trainer.args.remove_unused_columns:
        run.trainer.dropped_columns = [column.name for column in run.trainer.columns if column.name not in kept]
