"""
Truncation or packing drops most of the text.

## What is detected
A tokenizer's `truncation`, or a `map` over `input_ids`, that loses three quarters of a language model's tokens or half
of its targets. A classifier often needs only the start of a text, so there it takes nine tenths, or a limit under 32
tokens. It is a note if the limit is all that a classifier can read, or the run is cut to at most 20 steps.

## Why it hurts
Nothing warns. The model learns only from beginnings, and never sees how a text ends.

## Example
```python
tokenizer(books, truncation=True, max_length=128)  # bad
tokenizer(books, truncation=True, max_length=128, return_overflowing_tokens=True)  # good
```

## Fix safety
Unsafe, since longer rows need more memory.
"""

import ast
from collections.abc import Iterator

from diagnose.fixes.editor import Editor
from diagnose.probe import Candidate, Case, Effect, Problem, Rule
from diagnose.records.data import Cut
from diagnose.records.evidence import Run, Site

from ..labels.all_ignored import has_empty_rows
from ..labels.label_code import length_limits
from ..shared import code_of, predicts_own_input, trains
from .sets import data_of, training_sets

_FEWEST_ROWS, _FEWEST_TOKENS = 4, 1000  # With less, it is a text that is being tried out.
_TINY_LIMIT = 32
_SMOKE_STEPS = 20


def _cuts(case: Case) -> Iterator[tuple[Run, Cut]]:
    sets = list(training_sets(case))
    yield from ((run, cut) for _, run, data in sets for cut in data.cuts if cut.by == "map")
    yield from ((run, cut) for _, run, _ in sets[:1] for cut in data_of(case).cuts)


def _loses_most(run: Run, cut: Cut) -> bool:
    if not cut.given or (cut.rows < _FEWEST_ROWS and cut.given < _FEWEST_TOKENS):
        return False
    is_tiny = (cut.limit or 0) < _TINY_LIMIT
    return 1 - cut.kept / cut.given > (0.5 if cut.is_target or is_tiny else 0.75 if predicts_own_input(run) else 0.9)


def _longer_rows(case: Case, run: Run, cut: Cut) -> tuple[Site | None, list[Candidate]]:
    """The line of the limit, and edits that raise it."""
    program, editor, code = case.program, Editor(case.program), code_of(case, run)
    room, limit = (run.model and run.model.max_positions) or 2**20, cut.limit or 0
    longer = min(1 << ((cut.longest or 1) - 1).bit_length(), room)
    summary = f"Keep up to {longer:,} tokens."
    if code and cut.site == code.setup.built.site and code.setup.arguments.get("max_length"):
        return code.setting_site("max_length"), [Candidate(summary, code.set(max_length=longer))] * (longer > limit)
    given = [value for call in program.calls_at(cut.site) if (value := program.argument(call, "max_length"))]
    constants = [each for each in map(program.origin, given) if isinstance(each, ast.Constant)]
    constants = constants or length_limits(program, limit)
    edits = [edit for node in constants for edit in editor.replace(node, str(longer))]
    return cut.site, [Candidate(summary, edits)] * (longer > limit)


def _is_smoke_test(case: Case) -> bool:
    rates = [each.rates for each in case.evidence.optimization.optimizers if each.rates]
    return any(each.is_step_count_set and each.total_steps <= _SMOKE_STEPS for each in rates)


def check(case: Case) -> Iterator[Problem]:
    for run, cut in _cuts(case):
        if not _loses_most(run, cut) or has_empty_rows(run):
            continue
        site, candidates = _longer_rows(case, run, cut)
        room = run.model.max_positions if run.model else None
        is_all_it_reads = (
            not predicts_own_input(run) and not cut.is_target and bool(room and (cut.limit or 0) >= room - 2)
        )
        what = "target tokens" if cut.is_target else "tokens"
        yield Problem(
            f"{1 - cut.kept / cut.given:.0%} of the {what} are dropped. Rows have up to {cut.longest:,}, and at most "
            f"{cut.limit:,} are kept.",
            site,
            advice="Raise the limit, or split long texts into several rows.",
            severity="note" if is_all_it_reads or _is_smoke_test(case) else "warning",
            subject=what,
            evidence={"tokens": cut.given, "tokens_kept": cut.kept, "rows_checked": cut.rows},
            candidates=candidates,
        )


def _effect(case: Case) -> Effect:
    lost = max((1 - cut.kept / cut.given for _, cut in _cuts(case) if cut.given), default=0)
    return Effect(
        trains(case) and not any(_loses_most(*each) for each in _cuts(case)), {"tokens_dropped": f"{lost:.0%}"}
    )


RULE = Rule("data-text-cut", __doc__, check, _effect, hides=("labels-eos",))
