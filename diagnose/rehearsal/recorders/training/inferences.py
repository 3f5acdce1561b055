"""Tells the passes that evaluate a trained model from those that belong to a training step."""

from collections.abc import Sequence

from diagnose.records.evidence import Evidence, Inference, Site
from diagnose.rehearsal.core import Events, JobCode
from diagnose.rehearsal.events import Generating
from diagnose.rehearsal.recorders.training.passes import Pass


class Inferences:
    def __init__(self, evidence: Evidence, code: JobCode, events: Events) -> None:
        self.train_called = False  # Since the last backward pass.
        self._loop_of = code.innermost_loop
        self._branches, self._events = evidence.branches, events
        self._last_trained: Pass | None = None
        self._possible: list[tuple[Pass, Inference]] = []

    def consider(self, source: Pass, previous: Pass | None) -> None:
        """A pass counts as inference until a backward pass reaches it."""
        if not source.with_gradients and self._shares_step(source, self._last_trained):
            return
        generation = generating.generation if (generating := self._events.current(Generating)) else None
        repeated = self.train_called and previous is not None and source.same_input(previous)
        for earlier, inference in self._possible:
            if earlier.stack == source.stack and not earlier.reached_by_backward:
                inference.generation = inference.generation or generation  # An encoder runs before it is known.
                inference.sampling |= repeated and generation is None
                inference.random_layers = max(inference.random_layers, source.random_layers)
                return
        in_loop = any(map(self._loop_of, source.stack))
        inference = Inference(source.stack, source.random_layers, in_loop, generation=generation)
        self._possible.append((source, inference))

    def after_training(self, passes: Sequence[Pass], backward: Sequence[Site]) -> None:
        self._last_trained, self.train_called = passes[0] if passes else None, False
        self._possible = [
            (source, inference)
            for source, inference in self._possible
            if not source.reached_by_backward and not self._shares_step(source, self._last_trained)
            if source.with_gradients or not self._leads_up_to(source.stack, backward)
        ]

    def confirmed(self) -> list[Inference]:
        return [inference for _, inference in self._possible]

    def _leads_up_to(self, stack: Sequence[Site], backward: Sequence[Site]) -> bool:
        """It runs in every step before the backward pass, as a GAN's generator does for the discriminator."""
        if not stack or list(stack[:-1]) != list(backward[:-1]) or len(stack) != len(backward):
            return False
        here, there = stack[-1], backward[-1]
        periodic = any(each.site.line <= here.line <= each.last_line for each in self._branches)
        return here.line < there.line and self._loop_of(here) == self._loop_of(there) is not None and not periodic

    def _shares_step(self, source: Pass, trained: Pass | None) -> bool:
        """It scores the very batch that is trained on, or makes pseudo-labels for it."""
        if trained is None or not source.same_input(trained):
            return False
        frames = zip(source.stack, trained.stack, strict=False)
        return all(self._loop_of(mine) == self._loop_of(theirs) for mine, theirs in frames)
