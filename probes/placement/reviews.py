"""The pipelines of a case, each reviewed once."""

import functools
import json
from dataclasses import dataclass
from typing import Any

from diagnose.memory.device.target import IPU_CAPACITY, Target
from diagnose.memory.ipu.fields import MODES, Values, named
from diagnose.memory.ipu.records import ConfigUse, Mode, Outline, Workload
from diagnose.memory.ipu.repair import Draft
from diagnose.memory.ipu.review import Review
from diagnose.memory.ipu.sizing import Chip
from diagnose.probe import Case, Effect
from diagnose.records.sizes import MIB

MODE_NAMES = {"train": "training", "inference": "inference"}


@dataclass(frozen=True)
class Placed:
    subject: str  # The same for pipelines that come from one line.
    review: Review  # Of the solver's config, if the job has none.

    @property
    def has_config(self) -> bool:
        return self.review.pipeline.config is not None

    @property
    def proposed_config(self) -> Values | None:
        """For the modes that fit, with their layers spelt out."""
        review = self.review
        fitting = {mode: program for mode in MODES if not review.needs_layout(mode) and (program := review.sized(mode))}
        if self.has_config or not fitting:
            return None
        mode, program = next(iter(fitting.items()))
        return {named(mode, "layers_per_ipu"): list(program.layout.layers)} | review.config.given

    def figures(self) -> dict[str, Any]:
        programs = {MODE_NAMES[mode]: self.review.sized(mode) for mode in MODES if self.review.workloads(mode)}
        return {
            f"{name}_MiB_per_IPU": [round(total / MIB) for total in program.sizing.totals] if program else None
            for name, program in programs.items()
        }


@functools.lru_cache(maxsize=16)
def _placed(outline: Outline, target: Target) -> list[Placed]:
    sites, found = list(dict.fromkeys(each.site for each in outline.pipelines)), []
    for pipeline in outline.pipelines:
        review = Review(pipeline, pipeline.config or ConfigUse({}), Chip(target.memory or IPU_CAPACITY), target.count)
        review = review if pipeline.config else Draft(review).improved().review
        found.append(Placed(str(sites.index(pipeline.site)), review))
    return found


def placed(case: Case) -> list[Placed]:
    return _placed(case.outline, case.outline.target) if case.outline else []


def describe_changes(values: Values) -> str:
    return ", ".join(f"`{name}` to {json.dumps(value)}" for name, value in values.items())


def how_to_check(workload: Workload) -> str:
    return f"Check it with --mode {'generation' if workload.generates else 'inference'}."


def is_placed(subject: str, mode: Mode, case: Case) -> Effect:
    own = [each for each in placed(case) if each.subject == subject]
    return Effect(bool(own) and all(each.review.is_placed(mode) for each in own), own[0].figures() if own else {})


def all_sound(case: Case) -> Effect:
    own = placed(case)
    return Effect(bool(own) and all(each.review.is_sound for each in own), own[0].figures() if own else {})
