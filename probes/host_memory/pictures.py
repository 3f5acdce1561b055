"""The parts of the peak, each with the chain of the user's lines behind it."""

from diagnose.jobs.job import Job
from diagnose.probe import Case
from diagnose.records.evidence import Site
from diagnose.records.pictures import Frame, HostStack, Pictures
from diagnose.secrets import redact

from . import culprits
from .outlook import whole_forecast_of
from .summary import summarise

_DEEPEST = 12
_MAX_LINE = 160


def _frame(job: Job, site: Site) -> Frame:
    cell, line = job.position(site)
    source = job.sources.get(site.file)
    text = "".join(source.lines[site.line - 1 : site.line]) if source else ""
    return Frame(job.display_name(site.file), line, cell, redact(text.strip())[:_MAX_LINE])


def pictures(case: Case) -> Pictures:
    memory, forecast, job = summarise(case), whole_forecast_of(case), case.program.job
    if memory is None or forecast is None:
        return Pictures()
    followed = [(each.stack, each.size) for each in culprits.at_peak(forecast)]
    statements = [((site,), None) for each in forecast.parts if (site := (each.repetition or each.stretch).site)]
    chains = [([_frame(job, site) for site in stack[-_DEEPEST:]], size) for stack, size in (*followed, *statements)]
    stacks = []
    for part in memory.parts:
        ending_here = (
            frames
            for frames, size in chains
            if frames and (frames[-1].file, frames[-1].cell, frames[-1].line) == (part.file, part.cell, part.line)
            if size in (None, part.bytes)
        )
        alone = [Frame(part.file, part.line, part.cell, "")] if part.file and part.line else []
        stacks.append(HostStack(part.what, next(ending_here, alone), part.bytes))
    return Pictures(host_stacks=stacks)
