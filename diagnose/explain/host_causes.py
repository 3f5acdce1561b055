"""Causes in the machine's own RAM."""

from diagnose.explain import advice
from diagnose.explain.records import Candidate, Cause, Kind, LoggedError, Verdict
from diagnose.records.sizes import GIB, TIB, format_size

# The message does not give the size of the RAM, so a request is judged by its size alone.
_HUGE_REQUEST = 16 * GIB
_USE_LESS_RAM = "use fewer DataLoader workers, stream the data set, and load the weights in bfloat16"
_WHOLE_DATA_SET = Candidate(
    Cause.HUGE_BATCH,
    "Shrink the tensor at the failing line: cut the batch or its inputs, and make no single array of a whole data set.",
)


def explain_allocator(error: LoggedError) -> Verdict:
    requested = error.figures.get("requested_bytes")
    if requested is not None and requested >= _HUGE_REQUEST:
        reason = f"The system refused one request for {format_size(requested)} of RAM, which is huge for one tensor."
        candidates = advice.own_use_candidates(error.phase) if advice.phase_reasons(error.phase) else [_WHOLE_DATA_SET]
        if requested >= TIB:
            candidates = [advice.WRONG_SHAPE, *candidates]
    else:
        amount = "RAM" if requested is None else f"{format_size(requested)} of RAM"
        reason = f"The system refused a request for {amount}. The message does not say what holds the rest."
        elsewhere = Candidate(Cause.OTHER_PROCESS, "See what else holds RAM with `top`, and check `ulimit -v`.")
        candidates = [*advice.own_use_candidates(error.phase), elsewhere]
    return Verdict([reason, *advice.phase_reasons(error.phase)], candidates, advice.check_command("cpu"))


def explain_oom_kill(error: LoggedError) -> Verdict:
    if error.kind is Kind.MACHINE_OOM_KILL:
        reason, more = "The kernel killed a process because the whole machine ran out of RAM.", "Stop other programs"
    elif error.kind is Kind.CGROUP_OOM_KILL:
        reason = "The kernel killed a process because its container or job reached its limit on RAM."
        more = "Raise the limit (`docker run --memory`, a pod's `limits.memory`, `sbatch --mem`)"
    else:
        reason = "The container runtime or the scheduler reports a kill for lack of RAM."
        more = "Ask for more RAM (`docker run --memory`, a pod's `limits.memory`, `sbatch --mem`)"
    reasons = [reason]
    if "anon_rss_bytes" in error.figures:
        reasons.append(f"That process held {format_size(error.figures['anon_rss_bytes'])}; others may have held more.")
    reasons.append("This is the host's memory, not a GPU's, and the message does not say what filled it.")
    return Verdict(reasons, [Candidate(Cause.OOM_KILLER, f"{more}, or {_USE_LESS_RAM}.")], advice.check_command("cpu"))


def explain_killed(error: LoggedError) -> Verdict:
    victim = "A DataLoader worker" if "signal" in error.figures else "The process"
    return Verdict(
        [f"{victim} was ended by SIGKILL. The kernel sends that when RAM runs out, but the log names no sender."],
        [
            Candidate(
                Cause.OOM_KILLER,
                f"On Linux, confirm it with `journalctl -k | diagnose explain`. If so, {_USE_LESS_RAM}.",
            ),
            Candidate(Cause.OUTSIDE_KILL, "Look for a time limit, a pre-emption, a `docker stop` or a `kill -9`."),
        ],
        advice.check_command("cpu"),
    )


def explain_bus_error(error: LoggedError) -> Verdict:
    reason = (
        "DataLoader workers hand over their batches in /dev/shm, and die of a bus error when it is full. Docker gives "
        "it 64 MiB by default."
    )
    step = "Check `df -h /dev/shm`. Enlarge it (`docker run --shm-size=8g`), or use fewer workers; 0 needs none of it."
    return Verdict([reason], [Candidate(Cause.SHARED_MEMORY, step)])
