"""Has a trainer take steps until what they keep is known, and sizes the predictions that its evaluations gather."""

from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from diagnose.memory.host.record import Repetition
from diagnose.records.evidence import Evidence
from diagnose.rehearsal.core import Events, JobCode
from diagnose.rehearsal.events import EvaluationLoop, Gathering, TakingBatches, Training, TrainingStep
from diagnose.rehearsal.recorders.host.tensors import ModelTensors
from diagnose.rehearsal.recorders.host.turns import Turns, read_on


class _Steps:
    def __init__(self, training: Training, number: int, tensors: ModelTensors) -> None:
        run = training.run
        self._training, self._tensors = training, tensors
        self._turns = Turns(tensors, Repetition(f"training {number}", run.site, "training", trainer=run.trainer))
        self._rest: Iterator[Any] = iter(())

    def begin(self, taking: TakingBatches) -> Iterator[None]:
        yield
        self._rest = taking.rest
        self._turns.begin()

    def end(self, step: TrainingStep) -> None:
        turns = self._turns
        turns.end()
        if step.forks_again:
            self._tensors.holdings.note_fork()  # The workers of later epochs share the optimizer's state too.
        step.is_enough = step.number < step.total and turns.is_settled()
        if step.is_enough:
            turns.close(step.total, step.total)
            most = self._training.most_batches
            read_on(self._tensors.meter, self._rest, turns.repetition, len(turns), step.epoch_batches, most)


def listen(evidence: Evidence, code: JobCode, events: Events, tensors: ModelTensors) -> None:
    meter, running = tensors.meter, list[_Steps]()
    row_bytes: dict[int, int] = {}  # By container: losses, predictions, labels and inputs.

    def train(training: Training) -> Iterator[None]:
        running.append(_Steps(training, len(evidence.runs), tensors))
        yield
        running.pop()

    def size_a_row(gathering: Gathering) -> None:
        leaves = [each for each in tree_leaves(gathering.tensors) if torch.is_tensor(each) and each.dim() and len(each)]
        size = sum(each.nbytes // len(each) for each in leaves)
        row_bytes[gathering.container] = max(row_bytes.get(gathering.container, 0), size)
        kept = gathering.tensors if gathering.is_first else None
        gathering.tensors = tree_map_only(torch.Tensor, lambda each: each[:1] if each.dim() else each, kept)

    def evaluate(loop: EvaluationLoop) -> Iterator[None]:
        row_bytes.clear()
        yield
        if loop.failed:
            return
        key = f"evaluation {events.count(EvaluationLoop)}"
        gathered = Repetition(key, code.site(), "predictions", meter.current.key, traced=True, trainer=loop.trainer)
        gathered.per_turn, gathered.turns, gathered.extent = sum(row_bytes.values()), loop.rows, loop.rows
        # Each batch is joined to a copy of all before it: in RAM, unless they stay on a device to the end.
        is_joined_here = loop.joins_batches and (loop.rows_between_transfers or not tensors.ran_on_device)
        gathered.copies = 2 if is_joined_here else 1
        meter.run.repetitions.append(gathered)
        evidence.shortened = True

    events.on(Training, train)
    events.on(TakingBatches, lambda taking: running[-1].begin(taking) if running else None)
    events.on(TrainingStep, lambda step: running[-1].end(step))
    events.on(Gathering, size_a_row)
    events.on(EvaluationLoop, evaluate)
