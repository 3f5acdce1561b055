"""Turns what the engine tracked into the parts of a Result."""

from collections.abc import Iterator, Sequence

from diagnose.engine.repair import Tracked
from diagnose.inputs.dialects.recipe import recipe_of
from diagnose.jobs.job import Job
from diagnose.probe import Coverage
from diagnose.records.evidence import Evidence, Site
from diagnose.records.result import ExcerptLine, Finding
from diagnose.secrets import redact

_MAX_LINE = 240


def to_finding(job: Job, tracked: Tracked) -> Finding:
    found, site = tracked.found, tracked.site
    cell, line = job.position(site) if site else (None, None)
    return Finding(
        code=found.rule.code,
        probe=found.probe,
        severity=found.problem.severity,
        message=found.problem.message,
        file=job.display_name(site.file) if site else job.name,
        line=line,
        cell=cell,
        evidence=found.problem.evidence,
        fix=tracked.fix,
        advice=found.problem.advice,
        excerpt=list(_excerpt(job, site)) if site else [],
        behind_fix=tracked.fixes_before > 0,
        title=found.rule.summary,
        fixes_before=tracked.fixes_before,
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


def labelled_details(fixed: Coverage, on_disk: Coverage | None, *, has_failed: bool, is_written: bool) -> list[str]:
    """What a probe saw of a job that has verified fixes. `on_disk` is None if all of them were written."""

    def labelled(label: str, details: Sequence[str]) -> list[str]:
        return [f"{label}: {details[0]}", *details[1:]] if details else []

    if on_disk is None:
        return labelled("with the fixes", fixed.details)
    if on_disk.status == "inconclusive" or not on_disk.details:
        is_new_pass = fixed.status == "passed" != on_disk.status and not has_failed
        label = "only with the fixes" if is_new_pass or has_failed else "with the fixes"
        return labelled(label, fixed.details) or ["checked only with the fixes"] * is_new_pass
    now = labelled("with the applied fixes" if is_written else "before the fixes", on_disk.details)
    is_news = fixed.details != on_disk.details and (has_failed or fixed.status != on_disk.status)
    return now + labelled("with all fixes" if is_written else "with the fixes", fixed.details) * is_news


def rehearsal_notes(job: Job, evidence: Evidence) -> Iterator[str]:
    shapes = {
        "twin": "on a shrunken twin of the model",
        "full": "on the full-shape model with random weights",
        "weightless": "on the full-shape model without weights",
    }
    if (recipe := recipe_of(job)) and recipe.file and (evidence.stop or evidence.finished):
        yield f"as {recipe.dialect.NAME}"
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
        yield f"without {', '.join(evidence.withheld)}"
