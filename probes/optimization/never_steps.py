"""
An optimizer never steps.

## What is detected
A step under `if number % interval == 0` in a loop that has fewer turns than the interval. Also one of several
optimizers whose tensors get gradients, and whose `step` is called nowhere. For a job with no step at all, see
`labels-not-optimized`.

## Why it hurts
The loop runs without an error, and those tensors never change.

## Example
```python
if (number + 1) % 32 == 0: optimizer.step()  # bad, with 20 batches
if (number + 1) % 32 == 0 or number + 1 == len(loader): optimizer.step()  # good
```

## Fix safety
Unsafe, since more is learnt.
"""

import ast
from collections.abc import Iterator

from diagnose.fixes.editor import Editor
from diagnose.jobs.program import Program, last_name
from diagnose.probe import Candidate, Case, Effect, Problem, Rule
from diagnose.records.optimization import Optimizer

from ..source_code import loops_around, statement_at
from .loop_code import optimizers, step_call, unseen_steps


def _counting_loop(program: Program, branch: ast.If) -> ast.For | None:
    """The loop around it, if the counter is that loop's own and so starts anew with it."""
    loop = next(iter(loops_around(program, branch)), None)
    match branch.test:
        case ast.Compare(left=ast.BinOp(left=counter)) if isinstance(loop, ast.For):
            first = loop.target.elts[0] if isinstance(loop.target, ast.Tuple) else loop.target
            names = {each.id for each in ast.walk(counter) if isinstance(each, ast.Name)}
            is_counted = last_name(loop.iter) == "enumerate" or "range(" in program.text(loop.iter)
            return loop if names == {last_name(first)} and is_counted else None
    return None


def _out_of_reach(case: Case, optimizer: Optimizer) -> tuple[ast.If, int, int] | None:
    branch = next((each for each in case.evidence.branches if each.site == optimizer.step_branch), None)
    node = statement_at(case.program, optimizer.step_branch)
    if branch is None or branch.taken or branch.counter_limit is None or case.evidence.lengths_estimated:
        return None
    if not isinstance(node, ast.If) or not isinstance(node.test, ast.Compare) or len(optimizer.step_sites) > 1:
        return None
    limit = (_counting_loop(case.program, node) and optimizer.turns_around_step) or branch.counter_limit
    # The rehearsal forces one step. Any other came by itself, as that of a counter which starts at 0 does.
    return (node, branch.interval, limit) if limit < branch.interval and optimizer.steps == 1 else None


def _also_at_the_end(program: Program, branch: ast.If) -> Iterator[Candidate]:
    loop, test = _counting_loop(program, branch), branch.test
    if (
        loop
        and isinstance(loop.iter, ast.Call)
        and last_name(loop.iter) == "enumerate"
        and isinstance(test, ast.Compare)
    ):
        batches = loop.iter.args[0]
        if isinstance(test.left, ast.BinOp) and isinstance(batches, ast.Name | ast.Attribute):
            last = f"{program.text(test)} or {program.text(test.left.left)} == len({program.text(batches)})"
            yield Candidate("Step after the last batch too.", Editor(program).replace(test, last))


def _step_beside(case: Case, optimizer: Optimizer) -> Iterator[Candidate]:
    program, made = case.program, statement_at(case.program, optimizer.built.site)
    steps = filter(None, (step_call(program, each) for each in case.evidence.optimization.optimizers))
    if isinstance(made, ast.Assign) and last_name(made.targets[0]) and (step := next(steps, None)):
        name = program.text(made.targets[0])
        yield Candidate("Step it beside the other.", Editor(program).insert_after(step, f"{name}.step()"))


def check(case: Case) -> Iterator[Problem]:
    if unseen_steps(case) or not case.evidence.finished:
        return
    any_stepped = any(each.steps for each in case.evidence.optimization.optimizers)
    for subject, optimizer in optimizers(case):
        if found := _out_of_reach(case, optimizer):
            branch, interval, turns = found
            yield Problem(
                f"The optimizer steps every {interval:,} batches, and the count only reaches {turns:,}.",
                optimizer.step_branch,
                advice="Accumulate fewer batches, or also step after the last one.",
                subject=subject,
                evidence={"interval": interval, "batches": turns},
                candidates=list(_also_at_the_end(case.program, branch)),
            )
        elif any_stepped and not optimizer.steps and optimizer.has_own_gradients and not case.evidence.runs[-1].trainer:
            yield Problem(
                f"This {optimizer.built.class_name} is never stepped, although its tensors get gradients.",
                optimizer.built.site,
                advice="Call its `step()` after `backward()`, or freeze its tensors.",
                severity="warning",
                subject=subject,
                candidates=list(_step_beside(case, optimizer)),
            )


def _effect(case: Case) -> Effect:
    idle = sum(not each.steps or bool(_out_of_reach(case, each)) for each in case.evidence.optimization.optimizers)
    return Effect(case.evidence.finished and not idle, {"optimizers_that_never_step": idle})


RULE = Rule("optimization-never-steps", __doc__, check, _effect, hides=("optimization-gradients",))
