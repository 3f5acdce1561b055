"""Encodes only the longest of many texts, and gives the job a result for each. Evaluators all come through here."""

from typing import Any

import torch

from diagnose.records.evidence import Evidence
from diagnose.rehearsal.core import Events, Hooks, Mode
from diagnose.rehearsal.events import Feeding


def install(hooks: Hooks, mode: Mode, evidence: Evidence, events: Events) -> None:
    from sentence_transformers import CrossEncoder, SentenceTransformer

    def few(original: Any, self: Any, inputs: Any, **options: Any) -> Any:
        events.announce(Feeding())
        most = mode.evaluation_batches * min(options["batch_size"], mode.batch_rows)
        if len(inputs) <= most:
            return original(self, inputs, **options)
        evidence.shortened = True
        results = original(self, sorted(inputs, key=self._input_length)[-most:], **options)
        places = [number % most for number in range(len(inputs))]
        return results[torch.tensor(places)] if torch.is_tensor(results) else [results[place] for place in places]

    for kind in (SentenceTransformer, CrossEncoder):
        hooks.wrap(kind, "_inference")(few)
