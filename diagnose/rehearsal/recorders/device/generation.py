"""Grows the tensors of a generation's last steps to the size that they have at its length limit."""

import itertools
from collections.abc import Iterator

from diagnose.records.evidence import Generation
from diagnose.rehearsal.core import Events
from diagnose.rehearsal.events import Generating, TokenMade
from diagnose.rehearsal.recorders.device.sections import Sections


def _grow(sizes: list[int], ends: list[int], more_steps: int) -> bool:
    """`ends` has the first allocation after each step. False if the last two steps differ in more than their sizes."""
    steps = [range(*edges) for edges in itertools.pairwise(ends[-3:])]
    if len(steps) < 2 or len(steps[0]) != len(steps[1]):
        return False
    for earlier, later in zip(*steps, strict=True):
        more = max(sizes[later] - sizes[earlier], 0) * more_steps
        sizes[earlier] += more
        sizes[later] += more
    return True


def listen(events: Events, sections: Sections, steps: int) -> None:
    tracer, ends = sections.tracer, list[int]()

    def generate(call: Generating) -> Iterator[None]:
        ends.clear()
        with sections.running(call.model, call.inputs):
            yield
        section, asked = sections.current, call.generation
        if asked and (section.generation is None or asked.limit > section.generation.limit):
            section.generation = Generation(asked.limit, False, call.sequences, site=asked.site)
        if call.failed:
            return
        if section.kind == "evaluation":
            section.kind = "generation"
        tracer.assume("every generation runs to its length limit")
        if asked and asked.limit > steps and not _grow(tracer.ledger.sizes, ends, asked.limit - steps):
            tracer.cannot_trace("how this kind of generation grows with its length")

    events.on(Generating, generate)
    events.on(TokenMade, lambda _: ends.append(len(tracer.ledger.sizes)))
