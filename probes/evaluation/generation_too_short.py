"""
Evaluation stops generating before the references end.

## What is detected
A sequence-to-sequence evaluation whose length limit is below the length of its references: a tenth of them where
the limit is the default of about 20 tokens, and three tenths where the job sets one. For the job's own evaluation
loop, the training targets stand for the references.

## Why it hurts
BLEU and ROUGE are computed on cut-off text, so a good model scores badly and checkpoints are ranked by noise.

## Example
```python
Seq2SeqTrainingArguments("out", predict_with_generate=True)  # bad
Seq2SeqTrainingArguments("out", predict_with_generate=True, generation_max_length=128)  # good
```

## Fix safety
Safe: it changes only evaluation.
"""

import math
import re
from collections.abc import Iterator

from diagnose.fixes.editor import Editor
from diagnose.fixes.trainer_code import TrainerCode
from diagnose.jobs.program import Program, last_name
from diagnose.probe import Candidate, Case, Effect, Problem, Rule
from diagnose.records.evidence import Generation, Site

from ..source_code import settings_named
from .calls import evaluations

_TEXT_METRICS = re.compile(r"bleu|rouge|chrf|meteor|exact.?match|\b(wer|cer)\b", re.I)


def _generations(case: Case) -> Iterator[tuple[Generation, list[int], TrainerCode | None]]:
    for *_, code, evaluation in evaluations(case):
        if evaluation.generation and evaluation.metrics:
            yield evaluation.generation, evaluation.generation.reference_lengths, code
    # Without a text metric in the job, its own generation is only a demonstration.
    scores_text = any(_TEXT_METRICS.search(source.text) for source in case.program.job.sources.values())
    for run in case.evidence.training_runs if scores_text else ():
        for inference in case.evidence.inferences:
            many = inference.generation is not None and (inference.in_loop or inference.generation.rows > 1)
            if inference.generation and many and run.model and run.model.encoder_decoder and run.targets:
                yield inference.generation, run.targets.lengths, None


def _cut(generation: Generation, lengths: list[int]) -> int:
    return sum(length - 1 > generation.limit for length in lengths)  # Losing only the EOS costs nothing.


def _remedies(
    program: Program, generation: Generation, code: TrainerCode | None, wanted: int
) -> tuple[Site | None, list[Candidate]]:
    editor, summary = Editor(program), f"Generate up to {wanted} tokens."
    calls = [
        call for call in program.calls_at(generation.site) if last_name(call) in ("generate", "evaluate", "predict")
    ]
    places = [
        (call, name) for call in calls for name in ("max_new_tokens", "max_length") if name in program.keywords(call)
    ]
    places += [(call, "max_new_tokens") for call in calls if code is None and not places]
    candidates = [Candidate(summary, editor.set_keyword(call, name, wanted), safe=True) for call, name in places]
    if code is None or places:
        return generation.site, candidates
    candidates.append(Candidate(summary, code.set(generation_max_length=wanted), safe=True))
    for call, _ in settings_named(program, "max_new_tokens"):
        candidates.append(Candidate(summary, editor.set_keyword(call, "max_new_tokens", wanted), safe=True))
    return code.setting_site("generation_max_length", "predict_with_generate"), candidates


def check(case: Case) -> Iterator[Problem]:
    for generation, lengths, code in _generations(case):
        cut = _cut(generation, lengths)
        if not cut or cut < len(lengths) * (0.1 if generation.limit_is_default else 0.3):
            continue
        longest = max(lengths + [n for run in case.evidence.runs if run.targets for n in run.targets.lengths])
        wanted = math.ceil((longest + 2) / 16) * 16
        source = "the default of " if generation.limit_is_default else ""
        site, candidates = _remedies(case.program, generation, code, wanted)
        yield Problem(
            f"Generation stops after {source}{generation.limit} tokens, "
            f"and {cut} of {len(lengths)} references are longer. The metrics score cut-off text.",
            site,
            advice=f"Set `{'generation_max_length' if code else 'max_new_tokens'}` to at least {wanted}.",
            severity="warning",
            evidence={"longest_reference": max(lengths)},
            candidates=candidates,
        )


def _effect(case: Case) -> Effect:
    seen = [(generation.limit, _cut(generation, lengths)) for generation, lengths, _ in _generations(case)]
    limit, cut = max(seen, key=lambda each: each[1], default=(None, None))
    return Effect(cut == 0, {"token_limit": limit, "references_cut_off": cut})


RULE = Rule("eval-generation-too-short", __doc__, check, _effect)
