"""How much the full run writes to disk."""

import os
from collections import defaultdict

from diagnose.records.checkpoints import Save
from diagnose.records.evidence import Evidence
from diagnose.records.sites import Site


def _times(evidence: Evidence, save: Save) -> float | None:
    if save.by_trainer:
        return None
    if not save.in_loop:
        return 1
    around = (
        branch.interval
        for branch in evidence.branches
        if any(at.file == branch.site.file and branch.site.line < at.line <= branch.last_line for at in save.stack)
    )
    return None if save.turns is None else save.turns / max(max(around, default=1), 1)


def written_bytes(evidence: Evidence) -> tuple[float, bool]:
    """From a rehearsal with values. Also says whether that is all: the size or the number of a save may be unknown."""
    record = evidence.checkpoints
    series: list[tuple[float | None, list[Save], float]] = []
    for plan in record.plans:
        own = [save for save in record.saves if save.checkpoint and os.path.dirname(save.checkpoint) == plan.folder]
        if own:
            series.append(
                (plan.count, [each for each in own if each.checkpoint == own[-1].checkpoint], plan.optimizer_share)
            )
    by_line: dict[tuple[Site, ...], list[Save]] = defaultdict(list)
    for save in record.saves:
        if not save.checkpoint:
            by_line[tuple(save.stack)].append(save)
    for saves in by_line.values():
        series.append((_times(evidence, saves[-1]), [each for each in saves if each.step == saves[-1].step], 1))
    total, is_whole = 0.0, True
    for times, saves, optimizer_share in series:
        files = {save.path: save for save in saves}.values()
        size = sum((save.size or 0) * (1 if "weights" in save.parts else optimizer_share) for save in files)
        total += size * (1 if times is None else times)
        is_whole &= times is not None and all(save.size is not None for save in files)
    return total, is_whole
