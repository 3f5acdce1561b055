"""
A reward function raises an exception, or does not return one reward for each completion.

## What is detected
GRPO's or RLOO's reward functions are called on a group of completions, with the columns of the job's own data. The
completions come from random weights. So an exception that may depend on their text is a warning: it takes a
completion in an unexpected form, which sampling gives sooner or later.

## Why it hurts
The job stops after its first generation, or at the first completion that the function cannot read.

## Example
```python
def correct(completions, answer): ...  # bad: the trainer passes more
def correct(completions, answer, **kwargs): ...  # good
```

## Fix safety
Accepting further keywords is safe. There is no other automatic fix.
"""

import ast
import re
from collections.abc import Iterator

from diagnose.fixes.editor import Editor
from diagnose.probe import Candidate, Case, Problem, Rule
from diagnose.records.evidence import Built, Stop

from ..source_code import covers, ends_with_plain_parameter
from .effects import gradients_flow

_FROM_ANY_TEXT = ("TypeError", "AttributeError", "KeyError", "NameError", "UnboundLocalError", "ImportError")
_WRONG_COUNT = re.compile(r"returned \d+ rewards")


def _culprit(case: Case, crash: Stop, rewards: list[Built]) -> tuple[Built | None, bool]:
    """The function, and whether the exception came from inside it. Otherwise the trainer's message may name it."""
    for reward in rewards:
        function = case.program.function_at(reward.site)
        if function and any(covers(case.program, function, site) for site in crash.stack):
            return reward, True
    named = (each for each in rewards if re.search(rf"\b{re.escape(each.class_name)}['(]", crash.message))
    return next(named, rewards[0] if len(rewards) == 1 else None), False


def check(case: Case) -> Iterator[Problem]:
    crash, runs = case.evidence.crash, case.evidence.runs
    if crash is None or crash.phase != "reward":
        return
    reward, is_inside = _culprit(case, crash, runs[-1].trainer.rewards if runs and runs[-1].trainer else [])
    function = case.program.function_at(reward.site) if reward else None
    is_certain = not is_inside or (crash.error_type in _FROM_ANY_TEXT and "NoneType" not in crash.message)
    advice = "Give a completion that it cannot read a low reward, or None."
    candidates = []
    if not is_inside and "unexpected keyword" in crash.message:
        advice = "Let it take `**kwargs`: the trainer passes each column of the data, and more."
        if isinstance(function, ast.FunctionDef) and ends_with_plain_parameter(function):
            edits = Editor(case.program).add_parameter(function, "**_")
            candidates = [Candidate("Accept further keywords.", edits, safe=True)]
    elif _WRONG_COUNT.search(crash.message) or "not iterable" in crash.message:
        advice = "Return a list with one number for each completion."
    elif is_certain:
        advice = (
            "It gets `prompts`, `completions` and each other column of the data as lists. A completion is a string, "
            "or a list of messages if the prompt is one."
        )
    subject = f"The reward function `{reward.class_name}`" if reward else "A reward function"
    yield Problem(
        f"{subject} fails{'' if is_certain else ' on a completion of no particular form'}: {crash.headline}",
        crash.site if is_inside or not (reward and reward.site) else reward.site,
        advice=advice,
        severity="error" if is_certain else "warning",
        subject=reward.class_name if reward else "",
        candidates=candidates,
        explains_crash=True,
    )


RULE = Rule("labels-reward-fails", __doc__, check, gradients_flow)
