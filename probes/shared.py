"""What the built-in probes have in common."""

from collections.abc import Callable, Iterator
from importlib import resources

from diagnose.fixes.trainer_code import TrainerCode
from diagnose.jobs.model_work import TRAINING, calls_any
from diagnose.probe import Case
from diagnose.records.evidence import Evidence, PeriodicBranch, Run, TrainerSetup

from .wording import listed

NO_TRAINING = "the job ended without training. If it needs arguments, they go after `--`"


def example_of(package: str) -> Callable[[], str]:
    return lambda: resources.files(package).joinpath("example.txt").read_text(encoding="utf-8")


def why_unfinished(case: Case, evidence: Evidence | None = None) -> str | None:
    """Why the rehearsal does not cover the whole job, if it does not."""
    evidence = evidence or case.evidence
    stop = evidence.stop
    if swallowed := next(iter(evidence.swallowed), None):
        job = case.program.job
        where, attempt = job.describe(swallowed.site), job.describe(swallowed.attempt)
        return f"at {where}, the job raised {swallowed.headline}, and caught that at {attempt}"
    if stop is None:
        evaluations = [evaluation for run in evidence.runs for evaluation in run.evaluations]
        broken = [run.site for run in evidence.training_runs if (run.trainer or run.lightning) and not run.finished]
        broken += [evaluation.site for evaluation in evaluations if evaluation.keys is None]
        if site := next(filter(None, broken), None):
            return f"at {case.program.job.describe(site)}, the Trainer raised an exception that the job caught"
        if evidence.unconfirmed:
            return (
                f"{listed(evidence.unconfirmed)} showed on a shrunken model, and could not be confirmed at full shape"
            )
        return _why_idle(case)
    where = f"at {case.program.job.describe(stop.site)}, " if stop.site else ""
    if stop.kind == "exception":
        return f"{where}the job stops with {stop.error_type}"
    extra = ""
    if stop.kind == "timeout":
        extra = ". Raise --timeout if it is only slow"
    elif stop.kind == "exit" and (lines := evidence.output.strip().splitlines()):
        extra = f" after printing {lines[-1][:300]!r}"
        extra += ". The script's own arguments go after `--`" if "usage:" in evidence.output else ""
    elif stop.kind == "unavailable" and evidence.withheld:
        extra = f". The rehearsal ran without {', '.join(evidence.withheld)}"
    return f"{where}{stop.message}{extra}"


def why_skipped(case: Case) -> str | None:
    """For a probe that saw nothing of its kind: another program may hold that work."""
    program = next(iter(case.evidence.skipped_programs), None)
    if program is None or program.site is None:
        return None
    where, name = case.program.job.describe(program.site), program.class_name
    way_out = f"Check {name} itself" if name.endswith((".py", ".ipynb")) else "Check the script that it starts"
    return f"at {where}, the job starts {name}, and a rehearsal runs no other program. {way_out}"


def _why_idle(case: Case) -> str | None:
    """Why a job that came to its end did none of the training that it was written for, if it did not."""
    evidence, job = case.evidence, case.program.job
    if not evidence.finished or evidence.training_runs or case.outline:
        return None
    if not evidence.runs and (skipped := why_skipped(case)):
        return skipped
    trees = [source.tree for source in job.sources.values()]
    if evidence.exit_site and not evidence.runs:
        return f"at {job.describe(evidence.exit_site)}, the job exits before it trains"
    if not evidence.runs and any(calls_any([tree], TRAINING, tree) for tree in trees):
        return NO_TRAINING
    return None


def trainer_runs(case: Case) -> Iterator[tuple[Run, TrainerSetup, TrainerCode]]:
    for run in case.evidence.runs:
        if run.trainer:
            yield run, run.trainer, TrainerCode(case.program, run.trainer)


def code_of(case: Case, run: Run) -> TrainerCode | None:
    return TrainerCode(case.program, run.trainer) if run.trainer else None


def subject_of(case: Case, run: Run) -> str:
    """Runs that come from one line, such as the folds of a cross-validation, share their findings."""
    return str(list(dict.fromkeys(each.site for each in case.evidence.runs)).index(run.site))


def crash_text(case: Case, run: Run) -> str:
    """The exception that ended this run's training, or nothing."""
    crash = case.evidence.crash
    in_training = crash is not None and crash.phase not in ("evaluation", "metrics")
    return crash.headline if crash and in_training and run is case.evidence.runs[-1] and not run.finished else ""


def trains(case: Case) -> bool:
    """Whether the rehearsal saw a backward pass."""
    return any(run.backward_passes for run in case.evidence.runs)


def predicts_own_input(run: Run) -> bool:
    """Whether the model is a causal or masked language model, whose labels are made from its input."""
    return bool(run.model and (run.model.causal or run.model.masked_lm))


def generates_text(run: Run) -> bool:
    return bool(run.model and (run.model.causal or run.model.encoder_decoder))


def is_never_taken(case: Case, branch: PeriodicBranch) -> bool:
    """Whether the full run is sure to end before the branch's counter reaches its interval."""
    if branch.taken or branch.counter_limit is None or case.evidence.lengths_estimated:
        return False
    return branch.interval > branch.counter_limit
