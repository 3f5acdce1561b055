"""Turns what the engine tracked into the parts of a Result."""

from collections.abc import Iterator

from diagnose.engine.repair import Tracked
from diagnose.evidence import Evidence, Site
from diagnose.jobs.job import Job
from diagnose.result import ExcerptLine, Finding
from diagnose.secrets import redact

_MAX_LINE = 240


def to_finding(job: Job, tracked: Tracked) -> Finding:
    found, site = tracked.found, tracked.site
    cell, line = job.position(site) if site else (None, None)
    return Finding(
        code=found.rule.code,
        probe=found.probe,
        severity=found.problem.severity,
        message=redact(found.problem.message),
        file=job.display_name(site.file) if site else job.name,
        line=line,
        cell=cell,
        evidence=found.problem.evidence,
        fix=tracked.fix,
        advice=found.problem.advice,
        excerpt=list(_excerpt(job, site)) if site else [],
        behind_fix=tracked.behind_fix,
        title=found.rule.summary,
    )


def _excerpt(job: Job, site: Site) -> Iterator[ExcerptLine]:
    source = job.sources.get(site.file)
    if source is None:
        return
    for number in range(max(site.line - 1, 1), min(site.line + 1, len(source.lines)) + 1):
        cell, line = source.position(number)
        text = source.lines[number - 1].rstrip()
        if text and cell == source.position(site.line)[0]:
            yield ExcerptLine(line, redact(text)[:_MAX_LINE])


def rehearsal_notes(job: Job, evidence: Evidence) -> Iterator[str]:
    shapes = {
        "twin": "on a shrunken twin of the model",
        "full": "on the full-shape model with random weights",
        "weightless": "on the full-shape model without weights",
    }
    if job.recipe and job.recipe.file and (evidence.stop or evidence.finished):
        yield f"as {job.recipe.dialect.NAME}"
    if evidence.model_shape:
        yield shapes[evidence.model_shape]
    if evidence.made_up_data:
        yield "on made-up rows of the declared length"
    elif evidence.sampled:
        yield "on a sample of the data" + (", with estimated lengths" if evidence.lengths_estimated else "")
    if evidence.shortened:
        yield "with shortened loops"
    if (evidence.finished or evidence.runs) and not evidence.kernel_guard:
        yield "with native code unguarded, as --allow-unguarded permits"
    if evidence.withheld:
        yield redact(f"without {', '.join(evidence.withheld)}")
