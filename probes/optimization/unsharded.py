"""
Every GPU trains on all of the data.

## What is detected
A model in `DistributedDataParallel` on several processes, fed by a loader with torch's plain sampler, in a job that
does not use its rank to choose or seed its data either.

## Why it hurts
Each epoch does the same work on every GPU. With the same seed they all see the very same batches, so more GPUs add
nothing.

## Example
```python
DataLoader(data, shuffle=True)  # bad
DataLoader(data, sampler=DistributedSampler(data))  # good
```

## Fix safety
Unsafe, since each epoch then has fewer steps.
"""

import ast
import re
from collections.abc import Iterator

from diagnose.fixes.editor import Editor, together
from diagnose.jobs.program import Program, last_name
from diagnose.probe import Candidate, Case, Effect, Problem, Rule
from diagnose.records.evidence import Site

from ..loader_code import loaders_of, loop_at
from ..source_code import is_switched_off
from .same_order import set_epoch

_RANK = re.compile(r"(?i)rank|process_index")
_CHOOSES_ROWS = re.compile(r"(?i)shard|split|subset|chunk|select|partition|seed|dataset|load_\w*data|open|read_")


def _splits_by_rank(program: Program) -> bool:
    places: list[ast.expr] = [
        node.slice for node in program.nodes(ast.Subscript) if not isinstance(node.slice, ast.Constant)
    ]
    calls = (call for call in program.nodes(ast.Call) if _CHOOSES_ROWS.search(last_name(call)))
    places += [each for call in calls for each in (*call.args, *(keyword.value for keyword in call.keywords))]
    names = (each for place in places for each in ast.walk(place) if isinstance(each, ast.Name | ast.Attribute))
    return any(_RANK.search(f"{last_name(name)} {program.text(program.resolve(name))}") for name in names)


def _candidates(program: Program, site: Site) -> Iterator[Candidate]:
    editor, loop = Editor(program), loop_at(program, site)
    for loader in loaders_of(program, site):
        data, shuffle = program.argument(loader, "dataset", 0), program.keywords(loader).get("shuffle")
        has_sampler = not program.keywords(loader).keys().isdisjoint(("sampler", "batch_sampler"))
        if isinstance(data, ast.Name | ast.Attribute | ast.Subscript) and not has_sampler:
            name, imports = editor.imported("torch.utils.data", "DistributedSampler", loader)
            shuffles = shuffle is not None and not is_switched_off(program, loader, "shuffle")
            sampler = f"{name}({program.text(data)}{'' if shuffles else ', shuffle=False'})"
            if shuffle:
                edits = together(editor.rename(shuffle, "sampler"), editor.replace(shuffle.value, sampler))
            else:
                edits = editor.add_keyword(loader, "sampler", sampler)
            epochs = set_epoch(program, loop) if shuffles and loop else []
            yield Candidate("Give each process its own share of the data.", edits and imports + edits + epochs)


def _unsharded(case: Case) -> list[tuple[Site, int]]:
    found = case.evidence.optimization.replicas
    return [(each.unsharded_loop, each.processes) for each in found if each.unsharded_loop and each.processes > 1]


def check(case: Case) -> Iterator[Problem]:
    program = case.program
    for site, processes in _unsharded(case)[:1]:
        if not _splits_by_rank(program):
            yield Problem(
                f"Each of the {processes} processes reads all of the training data.",
                next(map(program.site, loaders_of(program, site)), site),
                advice="Give the loader a `DistributedSampler`, and call its `set_epoch` in each epoch.",
                severity="warning",
                evidence={"processes": processes},
                candidates=list(_candidates(program, site)),
            )


def _effect(case: Case) -> Effect:
    is_sharded = bool(case.evidence.optimization.replicas) and not _unsharded(case)
    return Effect(is_sharded, {"each_process_has_its_share": is_sharded})


RULE = Rule("optimization-unsharded-data", __doc__, check, _effect)
