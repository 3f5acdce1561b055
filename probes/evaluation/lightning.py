"""What the evaluation rules look for under Lightning, and how they mend it there."""

import ast
import difflib
import re
from collections.abc import Iterator

from diagnose.fixes.editor import Editor
from diagnose.jobs.program import Program
from diagnose.jobs.source import Edit
from diagnose.probe import Candidate, Case, Effect, Problem
from diagnose.records.evidence import LightningFit, Monitor, Run

from ..shared import subject_of
from ..wording import listed_as_code

_IS_VALIDATION = re.compile(r"(on_)?(val|eval|valid|dev)[a-z]*_?(step|dataloaders?|loader)s?")
_LOWER_IS_BETTER = re.compile(r"(^|[_/])(loss|wer|cer|r?mse|mae|mape|perplexity|ppl|fid|error)($|[_/])", re.I)
_HIGHER_IS_BETTER = re.compile(
    r"(^|[_/])(acc|accuracy|f1|auc|auroc|m?iou|dice|map|bleu|rouge\w*|psnr|ssim)($|[_/])", re.I
)


def _fits(case: Case) -> Iterator[tuple[Run, LightningFit]]:
    return ((run, run.lightning) for run in case.evidence.runs if run.lightning)


def _misnamed(program: Program, hook: str) -> ast.FunctionDef | None:
    """A method that reads like this hook of Lightning's, in a class that lacks it, and that nothing calls."""
    called = {node.attr for node in program.nodes(ast.Attribute)}
    for holder in program.nodes(ast.ClassDef):
        methods = {each.name: each for each in holder.body if isinstance(each, ast.FunctionDef)}
        is_lightnings = methods.keys() & {"training_step", "train_dataloader"}
        for name in methods if is_lightnings and hook not in methods else ():
            is_like = _IS_VALIDATION.fullmatch(name) or difflib.get_close_matches(name, [hook], cutoff=0.85)
            if is_like and name not in called and ("step" in name) == ("step" in hook):
                return methods[name]
    return None


def _renamed(program: Program, method: ast.FunctionDef, name: str) -> list[Edit]:
    file, (start, _) = program.site(method).file, program.span(method)
    at = program.job.sources[file].text.index(method.name, start + len("def "))
    return [Edit(file, at, at + len(method.name), name)]


def skipped_validations(case: Case) -> Iterator[Problem]:
    program = case.program
    for run, fit in _fits(case):
        if (
            fit.validation_is_off
            or not run.backward_passes
            or any(each.kind == "scheduled" for each in run.evaluations)
        ):
            continue
        hook, schedule = "val_dataloader" if fit.has_validation_step else "validation_step", run.schedule
        if fit.has_validation_data and fit.has_validation_step:
            if schedule and not schedule.evaluations and not schedule.estimated and (fit.validates_every or 1) > 1:
                call = program.construction(fit.built)
                yield Problem(
                    f"Lightning validates every {fit.validates_every} epochs, and the run has fewer.",
                    fit.built.site,
                    advice="Lower `check_val_every_n_epoch`.",
                    severity="warning",
                    subject=subject_of(case, run),
                    candidates=[
                        Candidate(
                            "Validate every epoch.", Editor(program).set_keyword(call, "check_val_every_n_epoch", 1)
                        )
                    ],
                )
        elif (method := _misnamed(program, hook)) or fit.has_validation_data:
            has = "validation data" if fit.has_validation_data else "a `validation_step`"
            never_called = f" Nothing calls `{method.name}`." if method else ""
            yield Problem(
                f"The job has {has} and no `{hook}`, so Lightning skips validation.{never_called}",
                program.site(method) if method else run.site,
                advice=f"{'Rename it to' if method else 'Give the module a'} `{hook}`.",
                severity="warning",
                subject=subject_of(case, run),
                candidates=[Candidate(f"Rename it to `{hook}`.", _renamed(program, method, hook), safe=True)]
                if method
                else [],
            )


def _monitors(case: Case) -> Iterator[tuple[Run, LightningFit, Monitor, str]]:
    for run, fit in _fits(case):
        for number, monitor in enumerate(fit.monitors):
            yield run, fit, monitor, f"{subject_of(case, run)} monitor {number}"


def _are_all_logged(case: Case) -> Effect:
    found = [monitor.key in fit.logged for _, fit, monitor, _ in _monitors(case)]
    return Effect(bool(found) and all(found), {"best_metric_is_reported": all(found)})


def missing_monitors(case: Case) -> Iterator[Problem]:
    program, crash = case.program, case.evidence.crash
    is_explained = any(skipped_validations(case))
    for run, fit, monitor, subject in _monitors(case):
        stops = (
            crash is not None and not run.finished and bool(re.search("monitored key|Early stopping", crash.message))
        )
        if monitor.key in (*fit.logged, "step", "epoch") or not (stops or run.finished) or (is_explained and not stops):
            continue
        close = difflib.get_close_matches(monitor.key, fit.logged, n=1, cutoff=0.5)
        call = program.construction(monitor.built)
        given = program.argument(call, "monitor", int(monitor.built.class_name == "ModelCheckpoint") * 2)
        editor = Editor(program)
        edits = editor.replace(given, editor.literal(close[0], given)) if close and given else []
        logged = listed_as_code(fit.logged, 6) or "nothing"
        yield Problem(
            f"{monitor.built.class_name} watches `{monitor.key}`, and the module logs {logged}.",
            monitor.built.site or run.site,
            advice="Monitor one of those, or `self.log` that metric.",
            subject=subject,
            candidates=[Candidate(f"Watch `{key}`.", edits) for key in close],
            explains_crash=stops,
            effect=_are_all_logged,
        )


def _right_mode(key: str) -> str | None:
    lower, higher = _LOWER_IS_BETTER.search(key), _HIGHER_IS_BETTER.search(key)
    return None if "neg" in key.lower() or not (lower or higher) else "min" if lower else "max"


def _are_all_right(case: Case) -> Effect:
    right = [_right_mode(monitor.key) in (None, monitor.mode) for _, _, monitor, _ in _monitors(case)]
    return Effect(bool(right) and all(right), {"keeps_the_better_checkpoint": all(right)})


def wrong_directions(case: Case) -> Iterator[Problem]:
    for run, fit, monitor, subject in _monitors(case):
        if monitor.key in fit.logged and (mode := _right_mode(monitor.key)) not in (None, monitor.mode):
            better, worse = ("lower", "highest") if mode == "min" else ("higher", "lowest")
            edits = Editor(case.program).set_keyword(case.program.construction(monitor.built), "mode", mode)
            yield Problem(
                f"A {better} `{monitor.key}` is better, and {monitor.built.class_name} prefers the {worse}.",
                monitor.built.site or run.site,
                advice=f'Set `mode="{mode}"`.',
                subject=subject,
                candidates=[Candidate(f"Prefer a {better} one.", edits)],
                effect=_are_all_right,
            )
