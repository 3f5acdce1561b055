"""Works out how often the full run does what was traced at each spot."""

import math
from collections import defaultdict
from collections.abc import Hashable, Set

from diagnose.memory.device.shape import CONSTANT
from diagnose.memory.timing.work import Course, Phase, Stretch, Work
from diagnose.records.evidence import Evidence, Run, Site
from diagnose.rehearsal.events import Evaluating, Training
from diagnose.rehearsal.recorders.timing.feeding import Feeds
from diagnose.rehearsal.recorders.timing.kernels import kernels_of, typical_shapes
from diagnose.rehearsal.recorders.timing.repeats import Repeats, repeats_of
from diagnose.rehearsal.recorders.timing.spots import Occasion, Spot, Spots
from diagnose.rehearsal.standins.device.tracer import Tracer


def _setting(run: Run, name: str) -> int:
    return int((run.trainer.arguments.get(name) if run.trainer else None) or 1)


def _innermost_turn(spot: Spot) -> set[tuple[int, int]]:
    levels = (place.levels[-1] for place in spot.places if place.levels)
    return {(id(level.loop), level.turn) for level in levels if not level.branches}


class FullRun:
    def __init__(self, tracer: Tracer, evidence: Evidence, loops_with_exit: Set[Site], feeds: Feeds) -> None:
        self._tracer, self._evidence, self._exits, self._feeds = tracer, evidence, loops_with_exit, feeds
        self._ranks = tracer.target.count or 1
        self._knows_lengths = not (evidence.lengths_unknown or evidence.made_up_data)
        self._occasions: list[Occasion] = []
        self._work = Work()

    def work_of(self, spots: Spots) -> Work:
        self._occasions = spots.occasions
        by_occasion: dict[Occasion | None, list[Spot]] = defaultdict(list)
        for spot in spots.all.values():
            if spot.counts or spot.what == "update":
                by_occasion[spot.occasion].append(spot)
        for occasion, own in by_occasion.items():
            if occasion is None:
                self._own_loops(own)
            elif isinstance(occasion.event, Training):
                self._training(occasion, occasion.event, own)
            else:
                self._evaluation(occasion, own)
        if self._evidence.lengths_estimated:
            self._work.assumptions.append("the number of rows is estimated from a sample")
        self._work.assumptions = list(dict.fromkeys(self._work.assumptions))
        return self._work

    def _add(self, spot: Spot, phase: Phase, calls: float | None, per_step: float | None = None) -> None:
        """With `per_step` it belongs to the latest course."""
        tracer, survey = self._tracer, spot.survey
        varies = survey is not None and survey.loader is not None and spot.what != "update"
        traced = (
            survey.worst.shape
            if survey and varies and any(each != survey.worst.shape for each in survey.shapes)
            else None
        )
        launches = [(launch, times) for at, times in spot.average.items() if (launch := tracer.workload.launches[at])]
        kernels = kernels_of(launches, traced or CONSTANT, tracer.weight_shapes, self._evidence.precision.asks_for_tf32)
        generates = spot.what in ("prompt", "token")
        stretch = Stretch("generation" if generates else phase, kernels, calls and calls * spot.tokens)
        if survey and traced:
            stretch.traced, stretch.shapes = traced, typical_shapes(survey.shapes)
        elif survey and varies and len(survey.shapes) == 1 < survey.batches_seen:
            self._work.assumptions.append("every batch is as long as the longest, since the loader gives text")
        if per_step is not None:
            stretch.course, stretch.per_step = len(self._work.courses) - 1, per_step * spot.tokens
        if spot.what == "token":
            stretch.may_end_early = True
            self._work.assumptions.append("every generation runs to its length limit")
        self._work.stretches.append(stretch)

    def _repeats(self, occasion: Occasion) -> Repeats:
        """How many trainings or evaluations of the full run this traced one stands for."""
        alike = [each for each in self._occasions if each.place.stack == occasion.place.stack]
        alike = [each for each in alike if type(each.event) is type(occasion.event) and each.inside is occasion.inside]
        event, outer = occasion.event, occasion.inside
        if outer is None:
            repeats = repeats_of([each.place for each in alike], self._exits)
            return repeats._replace(times=repeats.times / len(alike))
        repeats, schedule = self._repeats(outer), outer.event.run.schedule
        if not isinstance(event, Evaluating) or event.evaluation.kind != "scheduled":
            return repeats
        seen = sum(isinstance(each.event, Evaluating) and each.event.evaluation.kind == "scheduled" for each in alike)
        planned = schedule.evaluations + schedule.on_start if schedule else 0
        return Repeats(repeats.times * planned / seen, repeats.is_known and planned > 0)

    def _evaluation(self, occasion: Occasion, spots: list[Spot]) -> None:
        repeats, event = self._repeats(occasion), occasion.event
        is_whole = isinstance(event, Evaluating) and event.evaluation.kind == "sanity"
        for spot in spots:
            survey, calls = spot.survey, None
            if is_whole or survey is None:
                calls = float(spot.calls)
            elif survey.rows:
                batches = math.ceil(survey.rows / max(survey.worst.shape.rows, 1) / self._ranks)
                calls = batches * spot.calls / len(spot.fetches)
            self._add(spot, "evaluation", calls * repeats.times if calls and repeats.is_known else None)

    def _training(self, occasion: Occasion, training: Training, spots: list[Spot]) -> None:
        run, repeats = training.run, self._repeats(occasion)
        seen = max((spot.calls for spot in spots if spot.what == "backward"), default=0)
        if not seen or all(spot.what != "update" for spot in spots):
            return
        batches: float = run.lightning.accumulation if run.lightning else _setting(run, "gradient_accumulation_steps")
        steps = None
        if (schedule := run.schedule) and schedule.steps_per_epoch and occasion.epoch_batches and run.trainer:
            in_epoch = math.ceil(occasion.epoch_batches / self._ranks)
            batches = min(batches, in_epoch / schedule.steps_per_epoch)  # An epoch's last step takes what is left.
        if (
            schedule
            and schedule.total_steps > 0
            and repeats.is_known
            and (training.most_batches or self._knows_lengths)
        ):
            steps = round(schedule.total_steps * repeats.times)
        survey = next((spot.survey for spot in spots if spot.what == "backward"), None)
        may_end_early = repeats.may_end_early or training.may_end_early
        self._work.courses.append(Course(run.site, steps, batches, may_end_early, self._feeds.of(survey)))
        rollouts = max((spot.calls for spot in spots if spot.what == "prompt"), default=0)
        if run.trainer and run.trainer.arguments.get("use_vllm"):
            self._work.not_counted.append("generation by vLLM")
        for spot in spots:
            per_step = 1 if spot.what == "update" else batches * spot.calls / seen
            is_rollout = spot.what in ("prompt", "token") or (spot.what == "forward" and not spot.builds_graph)
            if is_rollout and rollouts and run.trainer and run.trainer.rewards:
                between = _setting(run, "steps_per_generation") * _setting(run, "num_iterations")
                per_step = batches * spot.calls / rollouts / between
                if spot.what == "forward":  # A reference scores only two of the batches in a trace.
                    per_step *= max(_setting(run, "steps_per_generation") / 2, 1)
            self._add(spot, "training", steps and steps * per_step, per_step)

    def _own_loops(self, spots: list[Spot]) -> None:
        """One course for each outermost loop that trains."""
        training_turns = {turn for spot in spots if spot.what == "backward" for turn in _innermost_turn(spot)}
        by_loop: dict[Hashable, list[Spot]] = defaultdict(list)
        for spot in spots:
            learns = spot.what in ("backward", "update") or (spot.builds_graph and spot.section.kind == "training")
            if learns or not training_turns.isdisjoint(_innermost_turn(spot)):
                by_loop[next((level.site for level in spot.places[0].levels), None)].append(spot)
            else:
                repeats = repeats_of(spot.places, self._exits)
                self._add(spot, "evaluation", repeats.times if repeats.is_known else None)
        for own in by_loop.values():
            self._own_course({spot: repeats_of(spot.places, self._exits) for spot in own})

    def _own_course(self, repeats: dict[Spot, Repeats]) -> None:
        passes, updates = ([spot for spot in repeats if spot.what == what] for what in ("backward", "update"))
        if not (passes and updates):
            return
        workload, main = self._tracer.workload, max(passes, key=lambda spot: repeats[spot].times)
        batches = repeats[main].times
        if workload.accumulation > 1:  # The trace stepped early.
            repeats |= {spot: repeats[main]._replace(times=batches / workload.accumulation) for spot in updates}
        steps = max(repeats[spot].times for spot in updates)
        has_loader = main.survey is not None and main.survey.loader is not None
        is_known = all(each.is_known for each in repeats.values()) and (self._knows_lengths or not has_loader)
        shares = self._ranks if has_loader and workload.reads_for_all_ranks else 1
        course = Course(
            next((level.site for level in main.places[0].levels), main.places[0].site),
            max(round(steps / shares), 1) if is_known else None,
            batches / steps,
            any(each.may_end_early for each in repeats.values()),
            self._feeds.of(main.survey),
        )
        self._work.courses.append(course)
        for spot, each in repeats.items():
            self._add(spot, "training", course.steps and course.steps * each.times / steps, each.times / steps)
