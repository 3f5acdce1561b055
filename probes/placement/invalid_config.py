"""
The IPUConfig breaks one of optimum-graphcore's rules.

## What is detected
Unknown fields, wrong types and ranges, and lists of the wrong length. Layers that do not add up to the model's.
A serialization factor beside its split list, slices with a gap or that do not divide the vocabulary, and slices of a
tied table. Too few IPUs for the replicas. For generation, an encoder and a decoder that do not have separate IPUs.

## Why it hurts
The job stops when it makes the config, or places or compiles the model. Generation's rules show only at the first
evaluation, which may be hours in.

## Example
```python
IPUConfig(layers_per_ipu=[0, 4, 4, 4])  # bad for a model of 24 layers
IPUConfig(layers_per_ipu=[0, -1, -1, -1])  # good
```

## Fix safety
The layout keeps its number of IPUs if it can.
Safe, unless the new layout changes the number of replicas or needs more accumulation.
A guessed name is unsafe.
"""

import functools
from collections.abc import Iterator

from diagnose.memory.ipu.fields import MODES, Violation, closest_field
from diagnose.memory.ipu.repair import Draft
from diagnose.probe import Candidate, Case, Effect, Problem, Rule

from .config_code import ConfigCode
from .reviews import Placed, all_sound, how_to_check, is_placed, placed


def _renamed(each: Placed, code: ConfigCode, violation: Violation) -> list[Candidate]:
    name = closest_field(violation.field)
    is_free = name is not None and name not in each.review.config.given
    return [Candidate(f"Call it `{name}`.", code.rename(violation.field, name))] if name and is_free else []


def _corrected(each: Placed, code: ConfigCode, violation: Violation) -> Draft | None:
    """A draft that changes only the faulty field and keeps the user's layout, if that is enough."""
    value = each.review.values.get(violation.field)
    if violation.reason == "exclusive":
        draft = code.draft.setting({violation.field: None})
    elif violation.field.endswith("matmul_proportion") and isinstance(value, list):
        draft = code.draft.setting({violation.field: min(value)})
    else:
        return None
    is_enough = all(draft.review.is_placed(mode) for mode in MODES if draft.review.is_certain(mode))
    return draft.with_enough_accumulation() if is_enough else None


def _candidates(each: Placed, code: ConfigCode, violation: Violation) -> list[Candidate]:
    if violation.reason == "unknown":
        return _renamed(each, code, violation)
    draft = _corrected(each, code, violation)
    return [code.candidate(draft)] if draft else code.solved(each.review.mode_of(violation), prefers_count=True)


def _is_known(subject: str, field: str, case: Case) -> Effect:
    own = [each for each in placed(case) if each.subject == subject]
    unknown = [v.field for each in own for v in each.review.violations if v.reason == "unknown"]
    return Effect(bool(own) and field not in unknown, {"unknown_fields": unknown})


def _is_inherited(each: Placed, violation: Violation) -> bool:
    """Whether an inference field only inherits the fault of a training field, which is reported itself."""
    config, field = each.review.config, violation.field
    is_written = field in config.given or any(change.name == field for change in config.changes)
    return not is_written and any(
        (f"inference_{other.field}", other.reason) == (field, violation.reason) for other in each.review.violations
    )


def check(case: Case) -> Iterator[Problem]:
    for each in filter(lambda each: each.has_config, placed(case)):
        code = ConfigCode(case.program, each.review)
        for violation, workload in each.review.violations.items():
            if violation.reason == "accumulation" or _is_inherited(each, violation):
                continue
            is_certain, is_unknown = workload is None or workload.certain, violation.reason == "unknown"
            mode = each.review.mode_of(violation)
            advice = code.advice(mode, prefers_count=True) if is_certain and not is_unknown else None
            yield Problem(
                violation.message + " This matters only if the config is used for that." * (not is_certain),
                code.site(violation.field),
                advice=advice or (how_to_check(workload) if workload and not is_certain else "Correct that field."),
                severity="error" if is_certain else "note",
                subject=f"{each.subject} {violation.field} {violation.reason}",
                evidence={"field": violation.field, "broken_rule": violation.reason},
                candidates=_candidates(each, code, violation) if is_certain else [],
                effect=functools.partial(_is_known, each.subject, violation.field)
                if is_unknown
                else functools.partial(is_placed, each.subject, mode),
            )


RULE = Rule("placement-invalid-config", __doc__, check, all_sound, hides=("placement-",), ranked=True)
