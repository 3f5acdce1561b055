"""Adds up what the full run has on disk at once."""

import ast
import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from diagnose.jobs.program import Program, last_name
from diagnose.probe import Case
from diagnose.records.checkpoints import Save, SavingPlan
from diagnose.records.evidence import Site

from .save_code import branch_around

_REMOVERS = ("remove", "unlink", "rmtree", "ProjectConfiguration")


@dataclass(frozen=True)
class Series:
    """The saves that one line makes."""

    site: Site | None
    size: int  # Of each save, in bytes.
    kept: int
    at_once: int  # A Trainer writes a checkpoint before it removes the oldest.
    free: int | None
    is_counted: bool  # Otherwise the run may keep more.
    plan: SavingPlan | None = None


def _size(case: Case, saves: list[Save], optimizer_share: float = 1.0) -> int:
    """Files that are small beside a twin are measured with the rest of their folder."""
    others = case.evidence.checkpoints.other_bytes
    folders = {save.checkpoint or os.path.dirname(save.path or "") for save in saves}
    sizes = ((save.size or 0) * (1 if "weights" in save.parts else optimizer_share) for save in saves)
    return round(sum(sizes)) + sum(others.get(folder, 0) for folder in folders)


def _of_trainers(case: Case) -> Iterator[Series]:
    record = case.evidence.checkpoints
    for plan in {each.folder: each for each in record.plans}.values():
        own = [save for save in record.saves if save.checkpoint and os.path.dirname(save.checkpoint) == plan.folder]
        if own:
            files = {save.path: save for save in own if save.checkpoint == own[-1].checkpoint}
            count, size = plan.count or 1, _size(case, list(files.values()), plan.optimizer_share)
            kept, at_once = min(count, plan.limit or count), min(count, (plan.limit or count) + 1)
            yield Series(own[-1].site, size, kept, at_once, own[-1].free, plan.count is not None, plan)


def _is_conditional(program: Program, save: Save) -> bool:
    """Whether the save depends on more than the loop's counter or the process's rank."""
    for call in (call for site in save.stack for call in program.calls_at(site)[:1]):
        for test in (program.text(each.test) for each in program.ancestors(call) if isinstance(each, ast.If)):
            if not any(word in test for word in ("%", "__name__", "main_process", "rank")) or "<" in test:
                return True
    return False


def _has_own_path_each_turn(program: Program, saves: list[Save]) -> bool:
    if len({save.path for save in saves}) > len({save.path for save in saves if save.step == saves[-1].step}):
        return True
    calls = [call for site in saves[-1].stack for call in program.calls_at(site)]
    tests = [each.test for call in calls for each in program.ancestors(call) if isinstance(each, ast.If)]
    counters = [each.left for test in tests for each in ast.walk(test) if isinstance(each, ast.BinOp)]
    names = {each.id for counter in counters for each in ast.walk(counter) if isinstance(each, ast.Name)}
    given = [program.resolve(each) for call in calls for each in call.args]
    written = [each for node in given for each in ast.walk(node) if isinstance(each, ast.FormattedValue)]
    return any(last_name(each) in names for value in written for each in ast.walk(value))


def _count(case: Case, saves: list[Save]) -> int | None:
    """None for a job that removes files or saves only on a better score, and for a trainer that tells no plan."""
    program, last = case.program, saves[-1]
    if last.by_trainer:
        return None
    if not last.in_loop or not _has_own_path_each_turn(program, saves):
        return 1
    if not last.turns or program.calls(*_REMOVERS) or _is_conditional(program, last):
        return None
    branch = branch_around(case, last)
    return max(last.turns // branch.interval, 1) if branch else last.turns


def footprint(case: Case) -> list[Series]:
    by_line: dict[tuple[Site, ...], list[Save]] = defaultdict(list)
    for save in case.evidence.checkpoints.saves:
        if not save.checkpoint:
            by_line[tuple(save.stack)].append(save)
    series = list(_of_trainers(case))
    counted: set[str | None] = set()
    for saves in by_line.values():
        files = {save.path: save for save in saves if save.step == saves[-1].step and save.path not in counted}
        counted |= files.keys()
        if files:
            count, size = _count(case, saves), _size(case, list(files.values()))
            series.append(Series(saves[-1].site, size, count or 1, count or 1, saves[-1].free, count is not None))
    return series


def peak(series: list[Series]) -> int:
    """The most bytes on disk at once: while a Trainer rotates its checkpoints, or at the end."""
    rotating = sum(each.size * each.at_once for each in series if each.plan)
    return max(rotating, sum(each.size * each.kept for each in series))


def free_space(case: Case, series: list[Series]) -> int | None:
    """This machine's disk says nothing of another's, and the output folder of a config is not rehearsed."""
    if case.disk is not None:
        return case.disk
    is_elsewhere = case.target is not None and not case.target.is_here and case.target.kind != "cpu"
    if is_elsewhere or case.program.job.recipe or not series:
        return None
    return max(series, key=lambda each: each.size * each.at_once).free
