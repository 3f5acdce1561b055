"""Causes on a Mac. Every figure there is this process's own, so no other application is ever blamed."""

from diagnose.explain import advice
from diagnose.explain.records import Candidate, Cause, LoggedError, Phase, Verdict
from diagnose.memory.device.cards import mac_caps
from diagnose.memory.device.limits import DEFAULT_RATIOS, LOW
from diagnose.records.sizes import GIB, format_size

_NOTABLE_OTHER_SHARE = 0.25
_NEAR_THE_CAP = 0.95

_FEW_SHAPES = "Pad inputs and labels to a few lengths (`pad_to_multiple_of=64`), and set `torch_empty_cache_steps=1`."
_SHAPE_CHURN = Candidate(
    Cause.SHAPE_CHURN,
    f"{_FEW_SHAPES} Emptying the cache drops compiled graphs only from torch 2.13 on. A smaller batch does not stop "
    "the growth.",
)
_FRAGMENTATION = Candidate(Cause.FRAGMENTATION, f"{_FEW_SHAPES} From 2.14 on, torch reuses its heaps better.")
_MAPPED_WEIGHTS = Candidate(
    Cause.MODEL_TOO_BIG,
    "From torch 2.9 on, weights loaded with `device_map` can count as other allocations. If that figure matches "
    "their size, load them in bfloat16 or take a smaller model.",
)
_NO_METAL_MEMORY = Candidate(
    Cause.LIMIT,
    "Changing the watermark will not help. In a virtual machine or on a hosted CI runner, train on the CPU.",
)


def explain_allocator(error: LoggedError) -> Verdict:
    names = ("mps_allocated_bytes", "other_allocations_bytes", "max_allowed_bytes")
    heaps, other, cap = (error.figures.get(name) for name in names)
    requested = error.figures.get("requested_bytes")
    own_use = advice.own_use_candidates(error.phase)
    caches = [] if advice.involves_no_batch(error.phase) else [_SHAPE_CHURN, _FRAGMENTATION]
    if heaps is None or other is None or not cap:
        reason = "The message lacks the figures that compare the use with the cap. If it was cut short, give all of it."
        return Verdict([reason, *advice.phase_reasons(error.phase)], [*own_use, *caches], _command(None))
    asked = "" if requested is None else f", and asked for {format_size(requested)} more"
    reasons = [f"The process holds {format_size(heaps + other)} against a cap of {format_size(cap)}{asked}."]
    if requested is not None and heaps + other + requested < _NEAR_THE_CAP * cap:
        return Verdict([*reasons, "That is well below the cap, so Metal itself refused."], [_NO_METAL_MEMORY])
    reasons += advice.phase_reasons(error.phase)
    churn = other >= _NOTABLE_OTHER_SHARE * cap and bool(caches)
    if churn:
        reasons.append(
            f"Other allocations are {other / cap:.0%} of the cap. They belong to this process, not to other apps: "
            "graphs compiled for each new tensor shape, or weights mapped from disk."
        )
    if requested is not None and requested >= advice.HUGE_REQUEST_SHARE * cap:
        reasons.append(f"That one request is {requested / cap:.0%} of the cap.")
        candidates = [*advice.huge_request_candidates(error.phase), *([_SHAPE_CHURN] if churn else [])]
    elif churn and other > heaps:
        candidates = [_SHAPE_CHURN, _MAPPED_WEIGHTS]
    elif caches:
        reasons.append("MPS allocated counts whole heaps, so it does not tell tensors from the gaps between them.")
        candidates = [_SHAPE_CHURN, *own_use] if churn else [*own_use, _FRAGMENTATION]
    else:
        candidates = own_use
    ram = _ram_for_default_cap(cap)
    if ram:
        reasons.append(
            f"The cap matches the default on a Mac with {ram} GiB of RAM. Lifting it, as torch suggests, may let the "
            "job finish, but in swap."
        )
    else:
        reasons.append("The cap is no default that we know: see whether PYTORCH_MPS_HIGH_WATERMARK_RATIO lowers it.")
    return Verdict(reasons, candidates, _command(ram))


def explain_watermark(error: LoggedError) -> Verdict:
    low = error.figures.get("low_ratio")
    if low is None:
        reason = "The high watermark ratio must be between 0 and 2."
        step = "Unset PYTORCH_MPS_HIGH_WATERMARK_RATIO, or set it between 1.4 and 2."
    elif low == DEFAULT_RATIOS[LOW]:
        reason = f"The low ratio may not exceed the high one. {low} is its default, so the high one was set below that."
        step = (
            "Unset PYTORCH_MPS_HIGH_WATERMARK_RATIO, or also set PYTORCH_MPS_LOW_WATERMARK_RATIO, to no more than it."
        )
    else:
        reason = "The low watermark ratio must be between 0 and the high one, which is 1.7 by default."
        step = "Unset PYTORCH_MPS_LOW_WATERMARK_RATIO, or set it to no more than PYTORCH_MPS_HIGH_WATERMARK_RATIO."
    return Verdict(["Memory did not run out.", reason], [Candidate(Cause.INVALID_SETTING, step)])


def explain_buffer(error: LoggedError) -> Verdict:
    limit = error.figures.get("max_buffer_bytes")
    reasons = [
        f"One request of {format_size(error.figures['requested_bytes'])} is over Metal's limit for a single buffer"
        f"{f', {format_size(limit)} here' if limit else ''}. Freeing memory or changing a watermark cannot help.",
        *advice.phase_reasons(error.phase),
    ]
    candidates = advice.huge_request_candidates(error.phase)
    if error.device != "mps":
        return Verdict(reasons, candidates)
    if error.phase in (None, Phase.LOADING):
        warm_up = Candidate(
            Cause.MODEL_TOO_BIG,
            "While loading, some versions of transformers ask for all the weights as one buffer. Load without "
            '`device_map` and then call `.to("mps")`, or take a smaller model.',
        )
        candidates = [warm_up] if error.phase else [*candidates, warm_up]
    return Verdict(reasons, candidates, _command(None))


def _ram_for_default_cap(cap: int) -> int | None:
    return next((ram for ram, caps in mac_caps().items() if round(cap / GIB, 2) in caps), None)


def _command(ram: int | None) -> str:
    return advice.check_command("mps", f"{ram}GiB" if ram else "SIZE")
