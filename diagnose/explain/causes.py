"""Gives each kind of error to the function that judges it, and judges those of other frameworks."""

from collections.abc import Callable

from diagnose.explain import advice, gpu_causes, host_causes, mac_causes
from diagnose.explain.records import Candidate, Cause, Kind, LoggedError, Verdict
from diagnose.records.sizes import format_size


def judge(error: LoggedError) -> Verdict:
    return _JUDGES[error.kind](error)


def _explain_tensor(error: LoggedError) -> Verdict:
    requested = error.figures.get("requested_bytes")
    request = "a request" if requested is None else f"a request for {format_size(requested)}"
    setting = "XLA_PYTHON_CLIENT_PREALLOCATE=false" if error.device == "xla" else "TF_FORCE_GPU_ALLOW_GROWTH=true"
    return Verdict(
        [f"The device refused {request}. The message gives neither its capacity nor what holds it."],
        [
            advice.HUGE_BATCH,
            Candidate(Cause.MODEL_TOO_BIG, "If a batch of one fails too, take a smaller model or shard it."),
            Candidate(
                Cause.OTHER_PROCESS,
                f"See who is on the card with `nvidia-smi`. Each process takes most of it unless `{setting}` is set.",
            ),
        ],
    )


def _explain_tile(error: LoggedError) -> Verdict:
    reasons = ["The compiled graph, with its code, weights and activations, does not fit one of the IPU's tiles."]
    used, capacity = error.figures.get("used_bytes"), error.figures.get("capacity_bytes")
    if used and capacity and used > capacity:
        reasons.append(f"It is {format_size(used - capacity)} ({used / capacity - 1:.0%}) over.")
    return Verdict(
        reasons,
        [
            Candidate(Cause.MODEL_TOO_BIG, "Use half precision, or pipeline the model over more IPUs."),
            Candidate(Cause.HUGE_BATCH, "Lower the micro-batch size, or recompute activations."),
        ],
    )


def _explain_stream(error: LoggedError) -> Verdict:
    step = "Send less in each call: lower the batch size, the device iterations or the gradient accumulation."
    return Verdict(
        ["One stream of data between the host and the IPU is too long for its buffer. The tiles are not at fault."],
        [Candidate(Cause.HUGE_BATCH, step)],
    )


_JUDGES: dict[Kind, Callable[[LoggedError], Verdict]] = {
    Kind.GPU_ALLOCATOR: gpu_causes.explain_allocator,
    Kind.GPU_DRIVER: gpu_causes.explain_driver,
    Kind.MPS_ALLOCATOR: mac_causes.explain_allocator,
    Kind.MPS_WATERMARK: mac_causes.explain_watermark,
    Kind.METAL_BUFFER: mac_causes.explain_buffer,
    Kind.TENSOR_ALLOCATOR: _explain_tensor,
    Kind.IPU_TILE: _explain_tile,
    Kind.IPU_STREAM: _explain_stream,
    Kind.HOST_ALLOCATOR: host_causes.explain_allocator,
    Kind.MACHINE_OOM_KILL: host_causes.explain_oom_kill,
    Kind.CGROUP_OOM_KILL: host_causes.explain_oom_kill,
    Kind.REPORTED_OOM_KILL: host_causes.explain_oom_kill,
    Kind.KILLED: host_causes.explain_killed,
    Kind.WORKER_BUS_ERROR: host_causes.explain_bus_error,
}
