"""Sorts what ended a job into faults of its own and things that a rehearsal cannot give it."""

import difflib
import dis
import re
import sys
import traceback
from pathlib import Path
from types import ModuleType

from diagnose.records.evidence import Evidence, Site, Stop, StopKind
from diagnose.records.gpu_packages import GPU_PACKAGES, needs_a_gpu
from diagnose.rehearsal.core.code import JobCode
from diagnose.rehearsal.core.errors import Lacking, Refused, Unavailable, WaitsForInput, chain_of, innermost, summary_of
from diagnose.rehearsal.core.hooks import Unguarded, gap_in
from diagnose.rehearsal.core.quoting import quotations_of
from diagnose.system.scratch import full_disk_message, tells_of_full_disk

_NEEDS_HARDWARE = re.compile(
    r"\b(cuda|gpus?|mps|nccl|xla|tpu|triton|nvidia|LOCAL_RANK|WORLD_SIZE)\b|process.group|env:// rendezvous", re.I
)
_NEEDS_PACKAGE = re.compile(r"pip install|requires the .* library|is not installed", re.I)
_NEEDS_DOWNLOAD = re.compile(r"\bdownload(er)?\b|Can't find model", re.I)  # As NLTK and spaCy word it.


def quoted(code: JobCode, evidence: Evidence, error: BaseException) -> str:
    """The error's headline, noted so that reports can leave out the data that it may quote."""
    evidence.quotations += quotations_of(code, [error])
    return f"{type(error).__name__}: {summary_of(error)}".replace(code.files.shadow.root, "")


def users_frames(code: JobCode, error: BaseException) -> list[Site]:
    return [
        Site(file, line or 1)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if (file := code.user_file(frame.f_code.co_filename))
    ]


def describe(code: JobCode, evidence: Evidence, error: BaseException) -> Stop | None:
    stack = users_frames(code, error)
    if isinstance(error, SystemExit) and error.code in (None, 0):
        evidence.exit_site = stack[-1] if stack else None
        return None
    evidence.quotations += quotations_of(code, chain_of(error))
    kind, message = _classify(code, evidence, error, stack)
    if kind == "exception" and (library := _tripped_over(error)) is not None:
        evidence.gaps.append(gap_in(library, f"{type(error).__name__}: {message}"))
    if kind == "exception" and (gap := next((each for each in evidence.gaps if each.changes_job), None)):
        kind, message = "doubtful", f"the job stopped, perhaps since diagnose {gap}"
    stop = Stop(kind, message.replace(code.files.shadow.root, ""), stack=stack)
    stop.after_model_ran = evidence.ran_a_model
    if kind == "exception":
        stop.error_type = type(error).__name__
        stop.phase = vars(error).get("diagnose_phase", "setup")
        stop.perturbed = bool(evidence.model_shape or evidence.sampled or evidence.shortened)
        _note_missing_name(stop, error)
    return stop


def _classify(code: JobCode, evidence: Evidence, error: BaseException, stack: list[Site]) -> tuple[StopKind, str]:
    summary = summary_of(error)
    if isinstance(error, SystemExit):
        return "exit", f"the job called sys.exit({error.code if isinstance(error.code, int) else repr(summary)})"
    if isinstance(error, WaitsForInput | EOFError) and (not summary or "reading a line" in summary):
        return "input", "the job waits for keyboard input. Pass that value as an argument instead"
    if isinstance(error, KeyboardInterrupt):
        return "signal", "the job interrupted itself"
    if isinstance(error, MemoryError) or "can't allocate memory" in summary:
        return "memory", "the job asked for more memory than this machine has"
    if any(tells_of_full_disk(str(cause)) for cause in chain_of(error)):
        return "refused", full_disk_message(Path(code.files.shadow.scratch))
    for cause in chain_of(error):
        if unavailable := vars(cause).get("diagnose_unavailable"):
            return "unavailable", unavailable
        if isinstance(cause, Unavailable):
            return "unavailable", f"{cause}"
        if isinstance(cause, Refused | Unguarded):
            return "refused", f"{cause}"
    if isinstance(error, AttributeError) and (lacked := [n for n in evidence.lacking if f"'{n}'" in summary]):
        return "unavailable", str(Lacking(f"the attribute `{lacked[0]}`"))
    if any(type(cause).__module__ == "huggingface_hub.errors" for cause in chain_of(error)):
        return "unavailable", f"something cannot be fetched from the Hub ({summary}). Give the job a local copy"
    if isinstance(error, FileNotFoundError):
        return "unavailable", f"a file is missing ({summary}). Run the check from the folder that the job runs in"
    if re.search(r"Permission denied|os error 13|readonly database|unable to open database", summary):
        return "refused", f"a write by native code was blocked, or a file is not readable ({summary})"
    if package := _gpu_package_behind(error, summary):
        return "unavailable", needs_a_gpu(package)
    if isinstance(error, ModuleNotFoundError) and (error.name or "").partition(".")[0] not in sys.modules:
        return "unavailable", f"the package {error.name or summary} is not installed. Install it beside diagnose"
    if isinstance(error, ImportError | RuntimeError) and _NEEDS_PACKAGE.search(summary):
        return "unavailable", f"a package is missing ({summary})"
    if isinstance(error, LookupError | OSError) and _NEEDS_DOWNLOAD.search(summary):
        return "unavailable", f"a library lacks data that a rehearsal does not download ({summary}). Fetch it first"
    in_metrics = vars(error).get("diagnose_phase") == "metrics" or re.search("eval_|'float' object", summary)
    if evidence.guessed_metric_keys and in_metrics:
        return "unavailable", f"the job needs the real result of a metric that cannot be loaded ({summary})"
    if evidence.faked_output and "diagnose_phase" not in vars(error) and _may_follow_from_empty_answer(error):
        return (
            "doubtful",
            f"the job raised {type(error).__name__}: {summary}, perhaps since it needs the output of a command or "
            "request that a rehearsal does not run. Give it that value directly",
        )
    if isinstance(error, AttributeError | NameError) and "torch._C" not in summary:
        return "exception", summary if " " in summary else f"{_owner_name(error)} has no attribute '{summary}'"
    lines = code.files.texts.get(stack[-1].file, "").splitlines() if stack else []
    line = "".join(lines[stack[-1].line - 1 : stack[-1].line]) if stack else ""
    if _NEEDS_HARDWARE.search(summary) or re.search(r"assert .*(cuda|mps)|torch\.(cuda|distributed)\.", line):
        return "unavailable", f"the job insists on hardware that a rehearsal does not use ({summary or line.strip()})"
    return "exception", summary


def _gpu_package_behind(error: BaseException, summary: str) -> str | None:
    """One that a library wanted. Installing it here would not help."""
    is_about_package = isinstance(error, ImportError) or (
        isinstance(error, RuntimeError) and _NEEDS_PACKAGE.search(summary)
    )
    words = re.findall(r"\w+", summary.lower().replace("-", "_")) if is_about_package else ()
    return next((word for word in words if word in GPU_PACKAGES and word not in sys.modules), None)


def _tripped_over(error: BaseException) -> str | None:
    """The library, if a hook of ours looked something up there in vain. Errors of calls may well be the job's."""
    last = innermost(error)
    if last is None or not last.tb_frame.f_globals.get("__name__", "").startswith("diagnose."):
        return None
    operation = dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]]
    if not operation.startswith(("LOAD_", "IMPORT_")) and (operation, type(error)) != ("BINARY_SUBSCR", KeyError):
        return None
    if isinstance(error, ImportError):
        return error.name or "a library"
    owner = getattr(error, "obj", None)
    return owner.__name__ if isinstance(owner, ModuleType) else str(getattr(owner, "__module__", "a library"))


def _may_follow_from_empty_answer(error: BaseException) -> bool:
    """A name that a library lacks, or an argument that it does not take, is wrong whatever the answer was."""
    if isinstance(error, AttributeError):
        return not isinstance(error.obj, ModuleType | type)
    is_gone = isinstance(error, ImportError) and "cannot import name" in str(error)
    return not (is_gone or "keyword argument" in str(error))


def _owner_name(error: BaseException) -> str:
    """An enumeration's error gives nothing but the missing name."""
    return getattr(getattr(error, "obj", None), "__name__", "the object")


def _note_missing_name(stop: Stop, error: BaseException) -> None:
    owner: object
    if isinstance(error, ImportError) and error.name:
        found = re.search(r"cannot import name '(\w+)'", str(error))
        owner, name, module = sys.modules.get(error.name), found[1] if found else "", error.name
    elif isinstance(error, AttributeError):
        owner, name = error.obj, error.name or ""
        kind = owner if isinstance(owner, type) else type(owner)
        module = owner.__name__ if isinstance(owner, ModuleType) else kind.__module__
    else:
        return
    stop.library = module.partition(".")[0]
    stop.similar_names = difflib.get_close_matches(name, dir(owner), n=3, cutoff=0.8)
