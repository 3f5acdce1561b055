"""
Chat rows have roles that the template does not know.

## What is detected
Turns that the chat template leaves out of the text. Also conversations whose replies have a role such as `gpt`, where
the template asks the model to reply as `assistant`.

## Why it hurts
The model is trained without those turns, or under a heading that it is never prompted with.

## Example
```python
[{"role": "human", "content": question}, {"role": "gpt", "content": answer}]  # bad
[{"role": "user", "content": question}, {"role": "assistant", "content": answer}]  # good
```

## Fix safety
Unsafe, since it changes what the model reads.
"""

import ast
from collections.abc import Iterator

from diagnose.fixes.editor import Editor
from diagnose.jobs.program import string_value
from diagnose.probe import Candidate, Case, Effect, Problem, Rule
from diagnose.records.data import Chats

from ..shared import trainer_runs, trains
from ..wording import listed_as_code
from .sets import data_of

_MEANINGS = {
    **dict.fromkeys(("user", "human", "customer", "prompter"), "user"),
    **dict.fromkeys(("assistant", "gpt", "bot", "ai", "model", "agent", "chatbot"), "assistant"),
    "system": "system",
}
_SUMMARY = "Use the roles that the template knows."


def _renames(chats: Chats) -> dict[str, str]:
    return {role: meant for role in chats.roles if (meant := _MEANINGS.get(role.lower(), role)) != role}


def _written_roles(case: Case, chats: Chats) -> list[ast.expr]:
    roles = (entry.value for node in case.program.nodes(ast.Dict) if (entry := case.program.entries(node).get("role")))
    return [each for each in roles if string_value(each) in _renames(chats)]


def _candidates(case: Case, chats: Chats) -> Iterator[Candidate]:
    editor, renames = Editor(case.program), _renames(chats)
    if written := _written_roles(case, chats):
        quoted = ((each, editor.quote(renames[string_value(each) or ""], each)) for each in written)
        yield Candidate(_SUMMARY, [edit for each, text in quoted for edit in editor.replace(each, text)])
    for _, _, code in trainer_runs(case) if renames else ():
        for column, role in (("messages", "role"), ("conversations", "from")):
            turns = (
                f"[turn | {{{role!r}: {renames!r}.get(turn[{role!r}], turn[{role!r}])}} for turn in row[{column!r}]]"
            )
            method = f".map(lambda row: {{{column!r}: {turns}}})"
            method = method.replace("'", editor.quote("", code.call)[0]) if code.call else method
            yield from (Candidate(_SUMMARY, edits) for edits in code.transform_data(method)[:1])


def _at_fault(chats: Chats) -> int:
    return chats.rows_losing_turns + chats.rows_without_assistant


def check(case: Case) -> Iterator[Problem]:
    for chats in data_of(case).chats if case.evidence.training_runs else ():
        if 4 * _at_fault(chats) >= max(chats.rows, 1):
            roles = f" ({listed_as_code(chats.roles)})" * bool(chats.roles)
            outcome = (
                f"The chat template leaves out turns{roles} in"
                if chats.rows_losing_turns
                else f"The template prompts with `assistant`, and the turns have other roles{roles} in"
            )
            written = _written_roles(case, chats)
            yield Problem(
                f"{outcome} {_at_fault(chats):,} of {chats.rows:,} conversations.",
                case.program.site(written[0]) if written else chats.site,
                advice="Call the roles `user` and `assistant`, and use `system` only if the template knows it.",
                severity="warning",
                evidence={"conversations_checked": chats.rows, "with_turns_left_out": chats.rows_losing_turns},
                candidates=list(_candidates(case, chats)),
            )


def _effect(case: Case) -> Effect:
    chats = data_of(case).chats
    wrong = sum(map(_at_fault, chats))
    return Effect(trains(case) and bool(chats) and not wrong, {"conversations_with_unknown_roles": wrong})


RULE = Rule("data-chat-roles", __doc__, check, _effect, hides=("labels-",))
