"""Works out when a Lightning Trainer would validate over its full run."""

import math
from typing import Any

from diagnose.records.evidence import Schedule
from diagnose.records.schedule import full_schedule


def schedule_of(trainer: Any) -> Schedule | None:
    """Once it has its data. None for a run that only a callback or the clock ends."""
    total, accumulation = trainer.estimated_stepping_batches, trainer.accumulate_grad_batches
    if not 0 < total < math.inf:
        return None
    batches, epochs, check = trainer.num_training_batches, trainer.check_val_every_n_epoch, trainer.val_check_batch
    per_epoch = None if batches == math.inf else math.ceil(batches / accumulation)
    if not trainer.enable_validation:
        interval = None
    elif check in (None, math.inf, batches) or (epochs or 1) > 1:
        interval = (per_epoch or total) * (epochs or 1)
    else:
        interval = math.ceil(check / accumulation)
    return full_schedule(
        total_steps=int(total),
        steps_per_epoch=per_epoch,
        strategy="steps" if interval else "no",
        interval=interval and int(interval),
        delay=0,
        on_start=False,
        evaluates_last_step=False,
    )
