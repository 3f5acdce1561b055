"""Makes the two batches of a trainer's evaluation hold as many predictions as all of its batches would."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from diagnose.rehearsal.core import Events
from diagnose.rehearsal.events import Evaluating, EvaluationLoop, Gathering
from diagnose.rehearsal.recorders.device.sections import Sections


def listen(events: Events, sections: Sections) -> None:
    tracer, ledger = sections.tracer, sections.tracer.ledger

    def evaluate(loop: EvaluationLoop) -> Iterator[None]:
        if loop.has_metrics and loop.rows is None and loop.rows_between_transfers is None:
            tracer.cannot_trace("the predictions of an evaluation set of unknown length")
        with sections.lasting("evaluation", loop) as section:
            section.trainer = loop.trainer
            section.held_rows = min(loop.rows or 0, loop.rows_between_transfers or loop.rows or 0)
            yield

    def run_evaluators(event: Evaluating) -> Iterator[None]:
        """A trainer of embeddings runs them beside its loop, with batches of their own."""
        if event.run.trainer and event.run.trainer.losses:
            with sections.lasting("evaluation", event):
                yield

    def gather(gathering: Gathering) -> Iterator[None]:
        """After the first batch, the container holds as much as it would before the last."""
        section = sections.current
        batch = section.shape.rows if section.shape else 0

        def grown(tensor: Any) -> Any:
            if not tensor.dim() or not ledger.number(tensor):
                return tensor
            with tracer.placing(True), ledger.making("predictions"):
                return tracer.blank(
                    (len(tensor) * (section.held_rows - batch) // batch, *tensor.shape[1:]), tensor.dtype
                )

        if gathering.is_first and batch and section.held_rows > 2 * batch:
            given = dict(gathering.tensors) if isinstance(gathering.tensors, Mapping) else gathering.tensors
            gathering.tensors = tree_map_only(torch.Tensor, grown, given)
        with ledger.making("predictions"):
            yield

    events.on(Evaluating, run_evaluators)
    events.on(EvaluationLoop, evaluate)
    events.on(Gathering, gather)
