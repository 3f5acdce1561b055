"""Which rules the user wants to hear from: `--select`, `--ignore` and `# diagnose: ignore[code]`."""

import ast
import difflib
import re
from collections.abc import Sequence
from dataclasses import dataclass

from diagnose.engine import crash
from diagnose.jobs.job import Job
from diagnose.probe import Probe, Rule
from diagnose.records.errors import UsageError
from diagnose.records.evidence import Site

_IGNORE_COMMENT = re.compile(r"#\s*diagnose:\s*ignore(?:\[([^\]]*)\]|(?![\w\[]))")


def all_rules(probes: Sequence[Probe]) -> dict[str, Rule]:
    return {rule.code: rule for probe in probes for rule in probe.rules} | {crash.RULE.code: crash.RULE}


def unknown_code(code: str, probes: Sequence[Probe]) -> UsageError:
    close = difflib.get_close_matches(code, all_rules(probes), n=1)
    guess = f" Did you mean {close[0]}?" if close else ""
    return UsageError(f"No rule is called {code!r}.{guess} `diagnose rule` lists them all.")


def _matches(patterns: Sequence[str], code: str) -> bool:
    """A pattern is a code, its first words, or a probe's name, whose first word starts all of its codes."""
    prefixes = (pattern.rstrip("-*").removesuffix("_memory") for pattern in patterns)
    return code in patterns or any(code.startswith(f"{prefix}-") for prefix in prefixes)


@dataclass(frozen=True)
class Selection:
    select: Sequence[str] = ()
    ignore: Sequence[str] = ()

    def validate(self, probes: Sequence[Probe]) -> None:
        for pattern in (*self.select, *self.ignore):
            if not any(_matches([pattern], code) for code in all_rules(probes)):
                raise unknown_code(pattern, probes)

    def includes(self, code: str) -> bool:
        return (not self.select or _matches(self.select, code)) and not _matches(self.ignore, code)


def is_silenced(job: Job, site: Site | None, code: str) -> bool:
    """The comment may stand on any line of the statement."""
    source = job.sources.get(site.file) if site else None
    if site is None or source is None:
        return False
    simple = (node for node in ast.walk(source.tree) if isinstance(node, ast.stmt) and not hasattr(node, "body"))
    spans = ((node.lineno, node.end_lineno or node.lineno) for node in simple)
    first, last = next(((a, b) for a, b in spans if a <= site.line <= b), (site.line, site.line))
    comments = [found for line in source.lines[first - 1 : last] if (found := _IGNORE_COMMENT.search(line))]
    return any(found[1] is None or _matches(found[1].replace(",", " ").split(), code) for found in comments)
