"""Shortens each group of micro-batches, and still ends it with an optimizer step.

Older Trainers step only when their count of batches is a multiple of `gradient_accumulation_steps`.
"""

import sys
from collections.abc import Iterator
from typing import Any

from accelerate.state import GradientState
from transformers import Trainer

from diagnose.records.evidence import Evidence
from diagnose.rehearsal.core import Events, Hooks, Mode
from diagnose.rehearsal.events import TakingBatches


def install(hooks: Hooks, mode: Mode, evidence: Evidence, events: Events) -> None:
    changed: list[tuple[Any, int]] = []

    def restore() -> None:
        while changed:
            args, steps = changed.pop()
            args.gradient_accumulation_steps = steps

    class Group(list[Any]):
        """The Trainer sees another setting only from taking a batch until it has decided whether to step."""

        args: Any

        def __iter__(self) -> Iterator[Any]:
            for number in range(len(self)):
                changed.append((self.args, self.args.gradient_accumulation_steps))
                self.args.gradient_accumulation_steps = 1 if number == len(self) - 1 else sys.maxsize
                try:
                    yield self[number]
                finally:
                    restore()

    @hooks.wrap(Trainer, "get_batch_samples")
    def as_one_group(original: Any, self: Any, epoch_iterator: Any, num_batches: int, *args: Any, **kwargs: Any) -> Any:
        if num_batches > mode.micro_batches:
            # The first step only has to make the optimizer's state.
            is_first = self.state.global_step == 0 and self.state.max_steps > 1
            evidence.shortened, num_batches = True, 1 if is_first else mode.micro_batches
        with events.during(TakingBatches(epoch_iterator)) as taking:
            batches, items = original(self, epoch_iterator, num_batches, *args, **kwargs)
            if batches and hasattr(batches[0], "items"):
                taking.keys = [str(key) for key, value in batches[0].items() if value is not None]
        if self.args.gradient_accumulation_steps > 1 and mode.cuts_loops:
            batches = Group(batches)
            batches.args = self.args
        return batches, items

    @hooks.wrap(GradientState, "_set_sync_gradients")
    def after_deciding(original: Any, *args: Any) -> Any:
        restore()
        return original(*args)
