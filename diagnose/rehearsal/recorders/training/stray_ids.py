"""Looks at the ids of a failed call, also outside training: many jobs evaluate before their first step."""

from collections.abc import Iterator

import torch

from diagnose.records.evidence import Evidence, StrayIds
from diagnose.rehearsal import events as on
from diagnose.rehearsal.core import Events, JobCode
from diagnose.rehearsal.recorders.training.passes import tokens_among


def watch(evidence: Evidence, code: JobCode, events: Events) -> None:
    def forward(call: on.Forward) -> Iterator[None]:
        yield
        tokens = tokens_among(call.args, call.kwargs) if call.failed else None
        if tokens is not None and tokens.numel():
            tables = [each.num_embeddings for each in call.module.modules() if isinstance(each, torch.nn.Embedding)]
            if tables and tokens.max() >= max(tables):
                evidence.stray_ids = StrayIds(code.site(), int(tokens.min()), int(tokens.max()), max(tables))

    def loss(computed: on.LossComputed) -> Iterator[None]:
        yield
        output, target = computed.output, computed.target
        if not (computed.failed and computed.kind == "classes" and torch.is_tensor(output) and torch.is_tensor(target)):
            return
        labels = target[target != computed.ignore_index]
        if output.dim() > 1 and labels.numel() and not labels.is_floating_point():
            lowest, highest, classes = int(labels.min()), int(labels.max()), output.shape[1]
            if lowest < 0 or highest >= classes:
                evidence.stray_ids = StrayIds(code.site(), lowest, highest, classes, computed.function)

    events.on(on.Forward, forward)
    events.on(on.LossComputed, loss)
