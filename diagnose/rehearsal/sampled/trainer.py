"""Runs a few of a Trainer's steps and evaluation batches, and sizes the predictions that it gathers."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map_only
from transformers import GenerationMixin, StoppingCriteriaList, Trainer
from transformers.trainer_pt_utils import EvalLoopContainer

from diagnose.memory.host.record import Repetition
from diagnose.records.evidence import Run
from diagnose.rehearsal.loops import length_of
from diagnose.rehearsal.sampled import saving, weights
from diagnose.rehearsal.sampled.holdings import Holdings
from diagnose.rehearsal.sampled.meter import Meter
from diagnose.rehearsal.sampled.tensors import ModelTensors
from diagnose.rehearsal.sampled.turns import Turns, read_on
from diagnose.rehearsal.stage import Stage
from diagnose.rehearsal.standins.short_evaluation import FirstBatches, stand_in_output, without_metrics
from diagnose.rehearsal.standins.trainers import Shortener, Trainers


class _Steps(Shortener):
    def __init__(self, stage: Stage, run: Run) -> None:
        super().__init__(stage, run)
        self.batches: Iterator[Any] = iter(())
        self.turns = Turns(
            stage, Repetition(f"training {len(stage.evidence.runs)}", run.site, "training", trainer=run.trainer)
        )

    def on_step_end(self, args: Any, state: Any, control: Any, train_dataloader: Any = None, **_: Any) -> None:
        self.turns.end()
        if state.num_train_epochs > 1 and args.dataloader_num_workers and not args.dataloader_persistent_workers:
            self._stage.shared(Holdings).note_fork()  # Those of later epochs share the optimizer's state too.
        if state.global_step < state.max_steps and self.turns.is_settled():
            self.turns.close(state.max_steps, state.max_steps)
            most = args.max_steps * args.gradient_accumulation_steps if args.max_steps > 0 else None
            read_on(
                self._stage, self.batches, self.turns.repetition, len(self.turns), length_of(train_dataloader), most
            )
            super().on_step_end(args, state, control)


def _install_training(stage: Stage) -> None:
    wrap, running = stage.patches.wrap, []

    @wrap(Trainer, "train")
    def train(original: Any, self: Any, resume_from_checkpoint: Any = None, *args: Any, **kwargs: Any) -> Any:
        run = stage.shared(Trainers).new_run(self, trains=True)
        stage.evidence.runs.append(run)
        running.append(_Steps(stage, run))
        self.add_callback(running[-1])
        try:
            output = original(self, None, *args, **kwargs)
        finally:
            self.remove_callback(running.pop())
        run.finished = True
        return output

    @wrap(Trainer, "get_batch_samples")
    def one_batch(original: Any, self: Any, iterator: Any, _: int, *args: Any, **kwargs: Any) -> Any:
        """A turn begins here, since a Trainer whose accumulation is cut announces only some of its steps."""
        batches = original(self, iterator, 1, *args, **kwargs)
        if running:
            running[-1].batches = iterator
            running[-1].turns.begin()
        return batches

    wrap(Trainer, "_save_checkpoint")(lambda _, self, *__, **___: saving.note_checkpoint(stage, self.model))


def _install_evaluation(stage: Stage) -> None:
    meter: Meter = stage.shared(Meter)
    wrap, numbers = stage.patches.wrap, itertools.count(1)
    row_bytes: dict[int, int] = {}  # By container: losses, predictions, labels and inputs.

    @wrap(EvalLoopContainer, "add")
    def size_a_row(original: Any, self: Any, tensors: Any) -> None:
        leaves = [each for each in tree_leaves(tensors) if torch.is_tensor(each) and each.dim() and len(each)]
        row_bytes[id(self)] = max(row_bytes.get(id(self), 0), sum(each.nbytes // len(each) for each in leaves))
        if self.tensors is None and self.arrays is None:
            original(self, tree_map_only(torch.Tensor, lambda each: each[:1] if each.dim() else each, tensors))

    @wrap(Trainer, "evaluation_loop")
    def few_batches(original: Any, self: Any, loader: Any, *args: Any, **kwargs: Any) -> Any:
        rows, settings = length_of(getattr(loader, "dataset", None)), self.args
        row_bytes.clear()
        with without_metrics(self):
            output = original(self, FirstBatches(loader, stage.limits.evaluation_batches), *args, **kwargs)
        # Each batch is joined to a copy of all before it: in RAM, unless they stay on a device to the end.
        joined_here = settings.eval_accumulation_steps or not stage.shared(ModelTensors).ran_on_device
        gathered = Repetition(
            f"evaluation {next(numbers)}", stage.site(), "predictions", meter.current.key, traced=True
        )
        gathered.per_turn, gathered.turns, gathered.extent = sum(row_bytes.values()), rows, rows
        gathered.copies = 2 if joined_here and getattr(settings, "eval_do_concat_batches", True) else 1
        gathered.trainer = stage.shared(Trainers).latest_run(self).trainer
        meter.run.repetitions.append(gathered)
        stage.evidence.shortened = True
        return stand_in_output(output, rows, lambda row, count: np.broadcast_to(row, (count, *row.shape[1:])))


def install(stage: Stage) -> None:
    weights.install(stage)
    saving.install(stage)
    _install_training(stage)
    _install_evaluation(stage)

    def at_once(tokens: Any, *_: Any, **__: Any) -> Any:
        return torch.full((len(tokens),), True)

    stage.patches.answer(GenerationMixin, "_get_stopping_criteria", StoppingCriteriaList([at_once]))
    stage.patches.answer(GenerationMixin, "_beam_search_has_unfinished_sequences", False)
