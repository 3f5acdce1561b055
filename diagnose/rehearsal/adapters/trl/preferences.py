"""The trainers that learn from preferred answers: DPO, KTO and reward models."""

import itertools
import math
from typing import Any

from torch.utils.data import DataLoader

from diagnose.records.evidence import Evidence
from diagnose.rehearsal.adapters.transformers.trainers import Describing
from diagnose.rehearsal.core import Events, Hooks, Mode, length_of

# The columns that the reference model fills, and the tokens that each one scores.
_SCORED = {
    "ref_chosen_logps": "chosen_ids",
    "ref_rejected_logps": "rejected_ids",
    "ref_logps": "completion_ids",
    "ref_KL_logps": "KL_completion_ids",
}


def rows_from_each(trainer: Any, dataset: Any) -> int:
    """KTO makes two rows of a pair."""
    is_paired = {"chosen", "rejected"} <= set(getattr(dataset, "column_names", None) or ())
    return 2 if is_paired and hasattr(trainer, "calculate_KL") else 1


def describe_trainers(events: Events) -> None:
    def describe(event: Describing) -> None:
        if getattr(event.trainer, "calculate_KL", False):  # KTO scores each prompt with its neighbour's answer.
            event.setup.mixes_rows, event.setup.fewest_rows = True, 2

    events.on(Describing, describe)


def precompute_few(hooks: Hooks, mode: Mode, evidence: Evidence, kind: type) -> None:
    @hooks.wrap(kind, "_precompute_ref_logps")
    def precompute(original: Any, self: Any, dataset: Any, name: str, batch_size: int) -> Any:
        """The reference scores one batch. All rows then get the score that random weights would give them."""
        if length_of(dataset) is None:  # TRL refuses a stream.
            return original(self, dataset, name, batch_size)
        evidence.shortened = True
        loader = DataLoader(dataset, 1 if mode.trims_batches else batch_size, collate_fn=self.data_collator)
        for batch in itertools.islice(loader, 1):
            self.compute_ref_log_probs(self.ref_model or self.model, self._prepare_inputs(batch))
        columns = {column: tokens for column, tokens in _SCORED.items() if tokens in dataset.column_names}
        per_token = -math.log(self.model.config.get_text_config().vocab_size)
        limit = self.args.max_length or math.inf

        def score(row: Any) -> dict[str, float]:
            room = max(limit - len(row["prompt_ids"]), 1)
            return {column: per_token * min(len(row[tokens]), room) for column, tokens in columns.items()}

        return dataset.map(score)
