"""What a job needs to know of the config that its script was generated from."""

from typing import TYPE_CHECKING, Protocol

from diagnose.records.coverage import Coverage
from diagnose.records.evidence import Evidence, Site

if TYPE_CHECKING:
    from diagnose.jobs.job import Job


class Recipe(Protocol):
    file: str | None  # None if the command line is all there is.
    unmodelled: list[str]  # Keys that the script does not act on.

    def job(self, job: "Job") -> "Job":
        """Generated anew from the job's config and command line, which a fix may have edited."""

    def site(self, site: Site) -> Site:
        """The site of the key behind a line of the script."""

    def key_site(self, key: str) -> Site: ...

    def left_out(self, probe: str, evidence: Evidence) -> Coverage | None:
        """The status of a probe that would only check our own code, or rows that we made up."""
