"""
The answer positions of question answering do not point at an answer.

## What is detected
A fifth of the rows, where `start_positions` or `end_positions` lies on padding or beyond the row, the end comes before
the start, or the span is not in the context. Also data in which every row points at the first token, which stands for
"no answer".

## Why it hurts
The model silently ignores a position beyond the row, and learns the others as they are. Mostly they count characters
where it needs tokens.

## Example
```python
row["start_positions"] = answer_start  # bad: a character
row["start_positions"] = encoding.char_to_token(answer_start, sequence_index=1)  # good
```

## Fix safety
There is no automatic fix.
"""

from collections.abc import Iterator

from diagnose.probe import Case, Effect, Problem, Rule
from diagnose.records.data import Answers

from ..shared import subject_of
from ..source_code import string_literals

_FEWEST_ROWS = 8  # With fewer rows, it may be chance that none has an answer.


def _wrong(answers: Answers) -> int:
    none_answered = answers.on_first_token == answers.rows >= _FEWEST_ROWS
    return answers.rows if none_answered else answers.outside + answers.reversed + answers.in_question


def check(case: Case) -> Iterator[Problem]:
    written = string_literals(case.program, "start_positions")
    for data in case.evidence.data.training:
        if (answers := data.answers) is None or not (wrong := _wrong(answers)):
            continue
        none_answered = answers.on_first_token == wrong == answers.rows
        kinds = {
            "lies on padding or beyond the row": answers.outside,
            "ends before it starts": answers.reversed,
            "is not in the context": answers.in_question,
            'is the first token, which stands for "no answer"': wrong if none_answered else 0,
        }
        run, commonest = case.evidence.runs[data.run], max(kinds, key=lambda kind: kinds[kind])
        yield Problem(
            f"In {wrong:,} of {answers.rows:,} rows the answer is misplaced. Mostly it {commonest}.",
            case.program.site(min(written, key=lambda node: node.lineno)) if written else run.forward_site,
            advice="Turn characters into tokens with the offset mapping, and point answers that were cut off at 0.",
            severity="warning" if 5 * wrong >= answers.rows else "note",
            subject=subject_of(case, run),
            evidence={"outside": answers.outside, "reversed": answers.reversed, "rows_checked": answers.rows},
        )


def _effect(case: Case) -> Effect:
    seen = [data.answers for data in case.evidence.data.training if data.answers]
    wrong = sum(map(_wrong, seen))
    return Effect(bool(seen) and not wrong, {"misplaced_answers": wrong})


RULE = Rule("labels-answer-positions", __doc__, check, _effect)
