"""
`DistributedDataParallel` waits for tensors that get no gradient.

## What is detected
Trainable tensors that the loss does not reach, such as a pooler, where `find_unused_parameters` is off. That is the
default of torch, and of a `Trainer` that checkpoints a transformers model.

## Why it hurts
On one GPU nothing is wrong. On several, the second step raises "Expected to have finished reduction in the prior
iteration".

## Example
```python
DistributedDataParallel(model)  # bad, if the model has a layer that it does not use
DistributedDataParallel(model, find_unused_parameters=True)  # good, or freeze that layer
```

## Fix safety
Safe. Each step then takes a little longer, which freezing those tensors avoids.
"""

from collections.abc import Iterator
from typing import NamedTuple

from diagnose.fixes.editor import Editor
from diagnose.jobs.source import Edit
from diagnose.probe import Candidate, Case, Effect, Problem, Rule
from diagnose.records.evidence import Run, Site, TrainerSetup

from ..shared import trainer_runs
from ..wording import listed


class _Unused(NamedTuple):
    names: list[str]
    site: Site | None
    edits: list[Edit]


def _finds_unused(run: Run, setup: TrainerSetup) -> bool:
    if (chosen := setup.arguments.get("ddp_find_unused_parameters")) is not None:
        return bool(chosen)
    is_wrapped = bool(setup.batch_readers or (run.model and run.model.adapter))
    return is_wrapped or not any(map(setup.arguments.get, ("gradient_checkpointing", "activation_checkpointing")))


def _unused(case: Case) -> Iterator[_Unused]:
    program, evidence = case.program, case.evidence
    if any(weight.cut for run in evidence.runs for weight in run.weights):
        return  # The labels probe names the cause.
    replicas = [each for each in evidence.optimization.replicas if each.unused and not each.finds_unused]
    ranks = case.trace.ranks if case.trace else None
    is_spread = bool(case.target and (case.target.count or 1) > 1 and (not ranks or ranks.sharding.method == "ddp"))
    for run, setup, code in trainer_runs(case):
        names = [each.name for each in run.weights if each.trainable and not each.has_gradient]
        if replicas or (is_spread and names and run.backward_passes and not _finds_unused(run, setup)):
            site, edits = code.setting_site("ddp_find_unused_parameters"), code.set(ddp_find_unused_parameters=True)
            yield _Unused(replicas[0].unused if replicas else names, site, edits)
            return
    calls = program.calls("DistributedDataParallel", "DDPStrategy", "DistributedDataParallelKwargs")
    for found in replicas[:1]:
        edits = [edit for call in calls for edit in Editor(program).set_keyword(call, "find_unused_parameters", True)]
        yield _Unused(found.unused, program.site(calls[0]) if calls else evidence.runs[-1].site, edits)


def check(case: Case) -> Iterator[Problem]:
    crash = case.evidence.crash
    crashed = crash is not None and "finished reduction" in crash.message
    for found in _unused(case):
        # A batch of the real size reaches every expert.
        if names := [name for name in found.names if "expert" not in name]:
            yield Problem(
                f"{listed(names)} get{'s' * (len(names) == 1)} no gradient, so on several GPUs the second step raises.",
                found.site,
                advice="Freeze or remove what the loss does not use, or switch on `find_unused_parameters`.",
                evidence={"unused_tensors": len(names)},
                candidates=[Candidate("Have DDP look for unused tensors.", found.edits, safe=True)],
                explains_crash=crashed,
            )


def _effect(case: Case) -> Effect:
    awaited = sum(len(each.names) for each in _unused(case))
    return Effect(
        any(run.finished for run in case.evidence.training_runs) and not awaited, {"tensors_waited_for": awaited}
    )


RULE = Rule("optimization-unused-parameters", __doc__, check, _effect)
