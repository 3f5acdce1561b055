"""A growing set of edits, kept in the coordinates of the user's own files so that any subset can be applied."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from diagnose.jobs.job import Job
from diagnose.jobs.source import Edit
from diagnose.records.evidence import Site


@dataclass(frozen=True)
class Patch:
    original: Job
    edits: tuple[Edit, ...] = ()

    def job(self) -> Job:
        return self.original.edited(self.edits)

    def plus(self, edits: Sequence[Edit]) -> "Patch":
        return Patch(self.original, (*self.edits, *edits))

    def _original_offset(self, file: str, offset: int) -> tuple[int, bool]:
        """Where an offset of the patched text was, and whether it lies inside text that an edit wrote."""
        shift = 0
        for edit in sorted((e for e in self.edits if e.file == file), key=lambda e: (e.start, e.end)):
            if offset <= edit.start + shift:
                break
            if offset < edit.start + shift + len(edit.text):
                return edit.start, True
            shift += len(edit.text) - (edit.end - edit.start)
        return offset - shift, False

    def rebase(self, edits: Sequence[Edit]) -> list[Edit] | None:
        """Express edits of the patched job as edits of the original. None if they touch an earlier edit."""
        rebased: list[Edit] = []
        for edit in edits:
            start, start_inside = self._original_offset(edit.file, edit.start)
            end, end_inside = self._original_offset(edit.file, edit.end)
            overlaps = any(e.file == edit.file and start < e.end and e.start < end for e in (*self.edits, *rebased))
            if start_inside or end_inside or overlaps or end - start != edit.end - edit.start:
                return None
            rebased.append(replace(edit, start=start, end=end))
        return rebased

    def original_site(self, site: Site | None) -> Site | None:
        site = self.job().own_site(site) if site and self.original.recipe else site
        if site is None or not any(edit.file == site.file for edit in self.edits):
            return site
        patched = self.job().sources[site.file]
        line = min(site.line, len(patched.lines))
        indent = len(patched.lines[line - 1]) - len(patched.lines[line - 1].lstrip(" \t"))
        offset = self._original_offset(site.file, patched.line_starts[line - 1] + indent + 1)[0]
        return Site(site.file, self.original.sources[site.file].line_at(max(offset - 1, 0)))
