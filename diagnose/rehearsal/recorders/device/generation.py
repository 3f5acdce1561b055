"""Grows the tensors of a generation's last steps to the size that they have at its length limit."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager

from diagnose.memory.device.trace import Section
from diagnose.records.evidence import Generation
from diagnose.rehearsal.core import Events
from diagnose.rehearsal.events import Generating, TokenMade
from diagnose.rehearsal.recorders.device.sections import Sections
from diagnose.rehearsal.standins.device.ledger import Ledger


def _grow(ledger: Ledger, ends: list[int], more_steps: int) -> bool:
    """`ends` has the first allocation after each step. False if the last two steps differ in more than their sizes."""
    sizes, steps = ledger.sizes, [range(*edges) for edges in itertools.pairwise(ends[-3:])]
    # Attention pads its mask only at lengths that are no multiple of 8. The copy grows as the mask before it does.
    padded = {number for step in steps for number in step if ledger.origins[number][0] == "constant_pad_nd"}
    alike = [[number for number in step if number not in padded] for step in steps]
    if len(alike) < 2 or len(alike[0]) != len(alike[1]):
        return False
    for pair in zip(*alike, strict=True):
        more = max(sizes[pair[1]] - sizes[pair[0]], 0) * more_steps
        for number in (*pair, *padded.intersection(each + 1 for each in pair)):
            sizes[number] += more
    return True


@contextmanager
def _apart_from_training(sections: Sections, call: Generating) -> Iterator[Section | None]:
    """What a trainer generates to learn from has a batch of its own, and so a section."""
    training = sections.current
    if not (training.kind == "training" and training.trainer and training.trainer.rewards):
        yield None
        return
    training.data, sections.fetched = training.data or sections.fetched, None
    with sections.lasting("generation", call) as section:
        section.trainer, section.feeds_training, sections.batch_is_new = training.trainer, True, True
        yield section
    sections.batch_is_new = True


def listen(events: Events, sections: Sections, steps: int) -> None:
    tracer, ends = sections.tracer, list[int]()

    def generate(call: Generating) -> Iterator[None]:
        ends.clear()
        with _apart_from_training(sections, call) as section, sections.running(call.model, call.inputs):
            section = section or sections.current
            yield
        asked = call.generation
        if asked and (section.generation is None or asked.limit > section.generation.limit):
            section.generation = Generation(asked.limit, False, call.sequences, site=asked.site)
        if call.failed:
            return
        if section.kind == "evaluation":
            section.kind = "generation"
        tracer.assume("every generation runs to its length limit")
        if asked and asked.limit > steps and not _grow(tracer.ledger, ends, asked.limit - steps):
            tracer.cannot_trace("how this kind of generation grows with its length")

    events.on(Generating, generate)
    events.on(TokenMade, lambda _: ends.append(len(tracer.ledger.sizes)))
