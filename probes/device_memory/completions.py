"""Makes GRPO and RLOO generate fewer completions at once. Those of one prompt must stay together."""

import math
from collections.abc import Iterator

from diagnose.probe import Candidate

from .job_code import JobCode
from .loads import Load

ADVICE = (
    "Lower `steps_per_generation`, so that fewer completions are generated at once. Their number must stay a "
    "multiple of `num_generations`. A lower `max_completion_length` also saves memory."
)


def fewer_at_once(load: Load, code: JobCode) -> Iterator[Candidate]:
    """Each step still learns from as many. That is still unsafe: some losses are scaled over each generation."""
    trainer, settings, at_once = code.trainer, code.settings, load.shape.rows
    if trainer is None:
        return
    devices, batch = load.forecast.trace.target.count or 1, settings["per_device_train_batch_size"]
    counts = (
        each
        for each in range(at_once - 1, 0, -1)
        if not (at_once % each or each * devices % settings["num_generations"])
    )
    for count in [each for each in counts if load.fits(load.shape._replace(rows=each))][:2]:
        rows = math.gcd(batch, count)
        values = {"steps_per_generation": count // rows}
        if trainer.is_given("generation_batch_size"):  # TRL takes only one of the two.
            values = {"generation_batch_size": count * devices}
        if rows != batch:
            values |= {"per_device_train_batch_size": rows, "gradient_accumulation_steps": code.accumulation_for(rows)}
        yield Candidate(f"Generate {count} completions at a time.", trainer.set(**values))
