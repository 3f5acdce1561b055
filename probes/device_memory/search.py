"""Searches for the cheapest change that makes a section fit. The engine then traces each candidate to prove it."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from diagnose.fixes.editor import together
from diagnose.memory.device.limits import MARGIN
from diagnose.memory.device.shape import Shape
from diagnose.probe import Candidate
from diagnose.records.sizes import format_size

from . import completions
from .cached_loss import cached_losses, cached_name
from .job_code import JobCode
from .loads import ROOM_TO_AIM_FOR, TIGHT_SHARE, Load
from .savings import Saving, changes_to_training, checkpointing, settings_that_save, trades_for_memory

_CAUTIOUS_SHARE = 0.7  # For a second try, in case an estimate was too low.
_ENOUGH_PLANS = 4
_LENGTHS = [base << power for power in range(15, -1, -1) for base in (96, 64)]


@dataclass(frozen=True)
class _Plan:
    shape: Shape
    savings: Sequence[Saving]
    keeps_training: bool

    @property
    def missing_package(self) -> str | None:
        return next((each.missing_package for each in self.savings if each.missing_package), None)


def describe_cut(load: Load, length: int) -> str:
    """Inputs and targets are counted apart, so the share of rows is the larger of theirs."""
    data = load.section.data
    counts = [each for each in (data.lengths, data.target_lengths) if each] if data else []
    if not counts:
        return f"{length:,} tokens"
    share = max(sum(rows for size, rows in each.items() if size > length) / sum(each.values()) for each in counts)
    return f"{length:,} tokens, which cuts {f'{share:.2%}' if share >= 0.0001 else 'under 0.01%'} of the rows"


class Search:
    def __init__(self, load: Load, code: JobCode) -> None:
        self._load, self._code = load, code
        self._trains = load.section.kind == "training"
        recompute = checkpointing(load, code)
        self._recomputing = [[], [recompute]] if self._trains and recompute.edits else [[]]
        trades = trades_for_memory(load, code)
        self._trading = [[*self._recomputing[-1], *trades[: count + 1]] for count in range(len(trades))]
        rows = load.shape.rows
        batch = code.training_rows if self._trains else rows
        smaller = [each for each in range(rows - 1, 0, -1) if batch % each == 0 or each & (each - 1) == 0]
        self._same_training = code.accumulates and not load.section.mixes_rows
        if self._trains and code.accumulates:
            fewest = code.trainer.setup.fewest_rows if code.trainer else 1
            smaller = [each for each in smaller if batch % each == 0 and each >= fewest]
        self._rows = [rows, *(smaller if smaller and code.set_rows(smaller[0]) else [])]

    def candidates(self) -> list[Candidate]:
        if self._load.section.feeds_training:
            return list(completions.fewer_at_once(self._load, self._code))
        plans: list[_Plan] = []
        for savings in self._sets_of_savings():
            first = self._roomy_or_tight(savings, self._recomputing)
            second = self._cheapest(savings, self._recomputing, _CAUTIOUS_SHARE)
            if first and second == first and not savings:  # In case the allocator's blocks still do not fit.
                second = self._smaller(first)
            found = [each for each in (first, second if second != first else None) if each]
            truncations = [] if plans or found else self._truncations(savings)
            if not (first and second):  # Little or nothing is left of the plainer changes.
                found += filter(None, [self._roomy_or_tight(savings, self._trading)])
            plans += found + truncations
            if len(plans) >= _ENOUGH_PLANS:
                break
        plans.sort(key=lambda plan: (not plan.keeps_training, bool(plan.missing_package)))
        return [*cached_losses(self._load, self._code), *map(self._candidate, plans)]

    def _smaller(self, plan: _Plan) -> _Plan | None:
        fewer = [rows for rows in self._rows if rows < plan.shape.rows < self._load.shape.rows]
        return replace(plan, shape=plan.shape._replace(rows=fewer[0])) if fewer else None

    def _sets_of_savings(self) -> Iterator[list[Saving]]:
        yield []
        sets = (*settings_that_save(self._load, self._code), *changes_to_training(self._load, self._code))
        yield from (each for each in sets if all(one.edits for one in each))

    def _roomy_or_tight(self, savings: list[Saving], steps: list[list[Saving]]) -> _Plan | None:
        return self._cheapest(savings, steps, ROOM_TO_AIM_FOR) or self._cheapest(savings, steps, TIGHT_SHARE)

    def _cheapest(self, savings: list[Saving], steps: list[list[Saving]], share: float) -> _Plan | None:
        """`steps` are what may be added to the savings, in the order of their cost."""
        load = self._load
        if load.floor(*(each.factor for each in savings)) > load.room * share:
            return None
        options = [(rows, more) for more in steps for rows in self._rows]
        if self._trains and not self._same_training:  # Then a smaller batch is the last resort.
            options.sort(key=lambda option: -option[0])
        for rows, more in options:
            shape, used = load.shape._replace(rows=rows), [*savings, *more]
            if (used or shape != load.shape) and load.fits(shape, *(each.factor for each in used), share=share):
                keeps_batch = shape == load.shape or self._same_training or not self._trains
                return _Plan(shape, used, keeps_batch and all(each.safe for each in used))
        return None

    def _truncations(self, savings: list[Saving]) -> list[_Plan]:
        """As little is cut as the smallest batch allows. Cutting most rows is no fix."""
        load, savings = self._load, [*savings, *self._recomputing[-1]]
        shapes = (
            load.cut_to(length)._replace(rows=self._rows[-1]) for length in _LENGTHS if length < max(load.shape[1:])
        )
        fitting = (shape for shape in shapes if load.fits(shape, *(each.factor for each in savings)))
        plans = [_Plan(shape, savings, keeps_training=False) for shape in itertools.islice(fitting, 2)]
        return [
            plan
            for plan in plans
            if self._code.truncate(max(plan.shape[1:])) and max(plan.shape[1:]) >= min(512, max(load.typical_shape[1:]))
        ]

    def least_need(self) -> int:
        """The bytes that are still needed after every safe change."""
        rows = 1 if self._same_training or not self._trains else self._load.shape.rows
        savings = (*self._recomputing, *self._trading)[-1]
        return self._load.estimate(self._load.shape._replace(rows=rows), *(each.factor for each in savings))

    def advice(self, otherwise: str) -> str:
        load = self._load
        if load.section.feeds_training:
            return completions.ADVICE
        if self._trains and (cached := cached_name(load)):
            return f"Use `{cached}` with a small `mini_batch_size`, since a smaller batch has fewer negatives."
        if rows := load.most_rows():
            more = ", and raise the gradient accumulation to match" if self._trains else ""
            return f"Use batches of at most {rows} row{'s' * (rows > 1)}{more}. {otherwise}"
        need = self.least_need() / ROOM_TO_AIM_FOR / (1 - MARGIN) + load.forecast.trace.target.context
        return f"To learn the same, the job needs a device of about {format_size(need)} (extrapolated). {otherwise}"

    def _candidate(self, plan: _Plan) -> Candidate:
        load, code = self._load, self._code
        steps = [(each.summary, each.edits) for each in plan.savings]
        if (rows := plan.shape.rows) != load.shape.rows:
            summary = f"use batches of {rows}"
            if self._trains:
                summary += (
                    f", accumulated {code.accumulation_for(rows)} times" if code.accumulates else ", for each step"
                )
            steps.append((summary, code.set_rows(rows)))
        if plan.shape[1:] != load.shape[1:]:
            length = max(plan.shape[1:])
            steps.insert(0, (f"truncate to {describe_cut(load, length)}", code.truncate(length)))
        text = "; ".join(summary for summary, _ in steps)
        summary, edits = f"{text[0].upper()}{text[1:]}.", together(*(edits for _, edits in steps))
        if plan.keeps_training and plan.missing_package:
            return Candidate(summary, edits, safe_with=plan.missing_package)
        return Candidate(summary, edits, plan.keeps_training)
