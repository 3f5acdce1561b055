"""
Rows have no token to learn from.

## What is detected
Rows in which every label is ignored, usually because truncation ends inside a masked prompt or a response marker
never matches. Rows that SFTTrainer drops for that reason count too. It is an error for all rows, a warning from a
fifth of them, and a note below that.

## Why it hurts
Such rows give no gradient. If all are like that, the job runs to the end, logs a loss of 0 and learns nothing.

## Example
```python
labels = ([-100] * len(prompt) + reply)[:32]  # bad: the prompt alone is longer
labels = ([-100] * len(prompt) + reply)[:128]  # good
```

## Fix safety
Unsafe: longer rows change what is learnt, and need more memory.
"""

from collections.abc import Iterator

from diagnose.fixes.editor import Editor
from diagnose.probe import Candidate, Case, Effect, Problem, Rule
from diagnose.records.evidence import Run, Site

from ..shared import code_of, crash_text, generates_text, subject_of
from .effects import gradients_flow
from .label_code import labels_site, length_limits
from .marker_code import marker_respellings, markers

_WARNING_SHARE = 0.2


def _empty_rows(run: Run) -> tuple[int, int]:
    """How many rows have no supervised token, and of how many."""
    setup, targets = run.trainer, run.targets
    given, kept = (setup.rows_given, setup.rows_kept) if setup and not setup.arguments.get("packing") else (None, None)
    if given and kept is not None and kept < given:
        return given - kept, given
    if targets is None or not targets.rows:
        return 0, 0
    # A masked language model leaves some short rows without a mask by chance.
    is_fault = (generates_text(run) and targets.per_token) or not targets.supervised
    return targets.unsupervised_rows if is_fault else 0, targets.rows


def has_empty_rows(run: Run) -> bool:
    """Whether enough rows have no supervised token for a warning."""
    empty, rows = _empty_rows(run)
    return empty > 0 and empty >= _WARNING_SHARE * rows


def check(case: Case) -> Iterator[Problem]:
    program, editor = case.program, Editor(case.program)
    for run in case.evidence.training_runs:
        empty, rows = _empty_rows(run)
        if not empty:
            continue
        code = code_of(case, run)
        limit = run.trainer.arguments.get("max_length") if run.trainer and run.trainer.rows_given else None
        length = limit or (run.targets.longest_row if run.targets else 0)
        constants = length_limits(program, length)
        room = (run.model.max_positions if run.model else None) or 2**20
        candidates = [
            Candidate(
                f"Keep up to {longer} tokens.",
                [edit for node in constants for edit in editor.replace(node, str(longer))]
                or (code.set(max_length=longer) if code and limit else []),
            )
            for longer in dict.fromkeys(min(length * factor, room) for factor in (2, 4, 8, 16))
            if longer > length
        ]
        marker = next(markers(program), None) if empty == rows and not (constants or limit) else None
        if empty == rows:  # Whichever cause is less likely gets the last tries.
            guesses = [each for each in marker_respellings(program) if each.edits]
            candidates = guesses if marker else candidates[: 3 if guesses else None] + guesses
        extent = "No row has a" if empty == rows else f"{empty:,} of {rows:,} rows have no"
        cause = f" Rows are cut at {length} tokens, before the answer starts." if constants or limit else ""
        cause = " The response marker may be tokenized differently inside a row." if marker else cause
        is_dropped = bool(limit and run.model and not generates_text(run))
        if constants:
            site: Site | None = program.site(constants[0])
        elif code and limit:
            site = code.setting_site("max_length")
        else:
            site = program.site(marker[0]) if marker else labels_site(program, run)
        yield Problem(
            f"The trainer leaves out {empty:,} of {rows:,} rows, which are longer than {length} tokens."
            if is_dropped
            else f"{extent} supervised token.{cause}",
            site,
            advice="Have the collator mask some tokens: check `mlm_probability`, and which tokens count as special."
            if run.model and run.model.masked_lm
            else "Keep rows long enough to reach the answer, and check how the end of the prompt is found.",
            severity="error" if empty == rows else "warning" if empty >= _WARNING_SHARE * rows else "note",
            subject=subject_of(case, run),
            evidence={"rows_without_supervision": empty, "rows_checked": rows},
            candidates=candidates,
            explains_crash=empty == rows and bool(crash_text(case, run)) and not run.backward_passes,
        )


def _effect(case: Case) -> Effect:
    empty = sum(_empty_rows(run)[0] for run in case.evidence.training_runs)
    rows = sum(_empty_rows(run)[1] for run in case.evidence.training_runs)
    return Effect(empty <= rows // 100 and gradients_flow(case).seen, {"rows_without_supervision": empty})


RULE = Rule("labels-all-ignored", __doc__, check, _effect, hides=("labels-eos", "labels-padding", "labels-shift"))
