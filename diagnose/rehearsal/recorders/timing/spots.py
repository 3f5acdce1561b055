"""Cuts the counted operations at each pass, update and new token, and gathers those of each place in the job."""

from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Literal

import torch

from diagnose.memory.device.trace import Section, Survey
from diagnose.rehearsal import events as on
from diagnose.rehearsal.core import Events
from diagnose.rehearsal.recorders.optimization.cadence import MOST_CALLS, Place, Places
from diagnose.rehearsal.standins.device.tracer import Tracer
from diagnose.rehearsal.standins.quantization import StateOnly

What = Literal["forward", "backward", "update", "prompt", "token"]


@dataclass(eq=False)
class Occasion:
    """One training or evaluation by a trainer."""

    event: on.Training | on.Evaluating
    place: Place
    inside: "Occasion | None"
    epoch_batches: int | None = None


@dataclass(eq=False)
class Spot:
    what: What
    occasion: Occasion | None
    section: Section
    survey: Survey | None
    builds_graph: bool
    calls: int = 0  # For a "token" spot, the number of generations.
    places: list[Place] = field(default_factory=list)
    fetches: set[int] = field(default_factory=set)  # Tells the batches apart.
    tokens: int = 1  # That each generation adds after the first.
    counts: Counter[int] = field(default_factory=Counter)
    cuts: int = 0

    def add(self, counts: dict[int, int]) -> None:
        """The first time holds what is done only once, such as making the optimizer's state."""
        if self.cuts == 1:
            self.counts.clear()
        self.counts.update(counts)
        self.cuts += 1

    @property
    def average(self) -> dict[int, float]:
        return {launch: count / max(self.cuts - 1, 1) for launch, count in self.counts.items()}


class Spots:
    def __init__(self, tracer: Tracer, events: Events, places: Places) -> None:
        self.all: dict[Hashable, Spot] = {}
        self.occasions: list[Occasion] = []
        self._tracer, self._workload, self._events, self._places = tracer, tracer.workload, events, places
        self._occasion: Occasion | None = None
        self._fetched: Survey | None = None
        self._next_token: list[Spot] = []  # Of the generation that is running: the last takes each further token.
        events.on(on.Training, self._begin)
        events.on(on.Evaluating, self._begin)
        events.on(on.TrainingStep, self._note_epoch)
        events.on(on.WorstBatch, lambda worst: setattr(self, "_fetched", worst.survey))
        events.on(on.Forward, self._forward)
        events.on(on.Backward, self._backward)
        events.on(on.OptimizerStepped, self._update)
        events.on(on.Generating, self._generate)
        events.on(on.TokenMade, self._token)
        events.on(on.TensorMove, self._move)

    def _begin(self, event: on.Training | on.Evaluating) -> Iterator[None]:
        outer = self._occasion
        self._occasion, self._fetched = Occasion(event, self._places.here(), outer), None
        self.occasions.append(self._occasion)
        yield
        self._occasion = outer

    def _note_epoch(self, step: on.TrainingStep) -> None:
        if self._occasion:
            self._occasion.epoch_batches = step.epoch_batches

    def _called(self, what: What, detail: Hashable = None) -> Spot:
        section = self._tracer.trace.sections[self._tracer.ledger.section]
        is_evaluating = self._occasion is not None and isinstance(self._occasion.event, on.Evaluating)
        survey = self._fetched if is_evaluating else section.data
        place, builds_graph = self._places.here(), what == "forward" and torch.is_grad_enabled()
        key = what, self._occasion, place.stack, builds_graph, id(survey) if is_evaluating else None, detail
        if key not in self.all:
            self.all[key] = Spot(what, self._occasion, section, survey, builds_graph)
            if what in ("forward", "prompt"):
                self._workload.take()  # Loading a model, for instance.
        spot = self.all[key]
        spot.calls += 1
        spot.fetches.add(self._events.count(on.Fetch))
        spot.places += [place] * (len(spot.places) < MOST_CALLS)
        return spot

    def _forward(self, call: on.Forward) -> Iterator[None]:
        if not self._next_token:
            spot = self._called("forward")
            yield
            spot.add(self._workload.take())

    def _backward(self, _: on.Backward) -> Iterator[None]:
        spot = self._called("backward")
        yield
        spot.add(self._workload.take())

    def _update(self, step: on.OptimizerStepped) -> None:
        if isinstance(step.optimizer, StateOnly):
            for parameter in step.optimizer.state:
                self._workload.update(parameter, step.optimizer.state_bytes)
        self._called("update", id(step.optimizer) if self._occasion else None).add(self._workload.take())

    def _generate(self, call: on.Generating) -> Iterator[None]:
        if self._next_token:
            return
        self._next_token = [self._called("prompt"), token := self._called("token")]
        yield
        self._next_token = []
        token.tokens = max(call.generation.limit - 1, 0) if call.generation else 0

    def _token(self, _: on.TokenMade) -> None:
        if self._next_token:
            self._next_token[0].add(self._workload.take())
            self._next_token = self._next_token[-1:]

    def _move(self, move: on.TensorMove) -> None:
        if move.copies:
            self._workload.transfer(move.tensor)
