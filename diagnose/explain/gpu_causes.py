"""Causes on CUDA, ROCm and XPU, where the message accounts for the whole card."""

from dataclasses import dataclass

from diagnose.explain import advice
from diagnose.explain.records import Candidate, Cause, Figures, LoggedError, Verdict
from diagnose.records.sizes import GIB, MIB, format_size

# The driver's context takes 0.1 to 1.4 GiB, and no job can have that back.
_LARGEST_CONTEXT = 1.5 * GIB
# The allocator asks the driver for whole segments, of up to this much more than the request.
_SEGMENT_ROUNDING = 20 * MIB
_PRINTED_ROUNDING = 0.01 * GIB
# Shares of the card. Every healthy job has some unused reserve, so a little of it is no finding.
_POSSIBLE_FRAGMENTATION, _CLEAR_FRAGMENTATION = 0.05, 0.15
_NOTABLE_OUTSIDE_USE, _DOMINANT_OUTSIDE_USE = 0.10, 0.50
_ABSURD_REQUEST = 100

_MONITORS = {"hip": "rocm-smi --showpids", "xpu": "xpu-smi ps"}
_OUTSIDE_ALLOCATOR = Candidate(
    Cause.OUTSIDE_ALLOCATOR,
    "See whether this job also puts TensorFlow, JAX, CuPy or an inference engine on the card, and limit what that "
    "reserves.",
)
_FRACTION = Candidate(Cause.LIMIT, "Raise or remove the job's `set_per_process_memory_fraction`.")
_HIDDEN_LIMIT = Candidate(
    Cause.LIMIT,
    "Look for a per-process memory fraction, or a driver's limit on one allocation. On Windows, enlarge the page file.",
)


@dataclass(frozen=True)
class _Card:
    capacity: int
    requested: int
    allocated: int
    unused: int
    free: int | None

    @property
    def reserved(self) -> int:
        return self.allocated + self.unused

    def share(self, size: int) -> str:
        return f"{format_size(size)} ({size / self.capacity:.0%} of the card)"


def explain_allocator(error: LoggedError) -> Verdict:
    figures = error.figures
    requested, capacity = figures.get("requested_bytes"), figures.get("capacity_bytes")
    if "requested_over_bytes" in figures:
        return Verdict(["The request is over an exbibyte, which no real tensor needs."], [advice.WRONG_SHAPE])
    if requested and capacity and requested > capacity:
        return _larger_than_the_card(error, requested, capacity)
    allocated, unused = figures.get("allocated_bytes"), figures.get("reserved_unallocated_bytes")
    if allocated is not None and "reserved_bytes" in figures:
        unused = max(figures["reserved_bytes"] - allocated, 0)
    if not requested or not capacity or allocated is None or unused is None:
        reason = "The message lacks the figures that say who holds the memory. If it was cut short, give all of it."
        return _verdict(error, [reason], [*_own_use(error), _fragmentation(error), _other_process(error)])
    card = _Card(capacity, requested, allocated, unused, figures.get("free_bytes"))
    return _refused_with_room(error, card) or _exhausted(error, card)


def explain_driver(error: LoggedError) -> Verdict:
    reason = "The driver or a GPU library found too little free memory. The message has no figures to say who holds it."
    return _verdict(error, [reason], [_other_process(error), *_own_use(error)])


def _larger_than_the_card(error: LoggedError, requested: int, capacity: int) -> Verdict:
    reason = (
        f"One request of {format_size(requested)} is {requested / capacity:,.1f} times the whole card, so freeing "
        "memory cannot help."
    )
    absurd = [advice.WRONG_SHAPE] if requested > _ABSURD_REQUEST * capacity else []
    return _verdict(error, [reason], [*absurd, *advice.huge_request_candidates(error.phase)])


def _refused_with_room(error: LoggedError, card: _Card) -> Verdict | None:
    room = card.capacity - card.reserved if card.free is None else card.free
    if room < card.requested + _SEGMENT_ROUNDING:
        return None
    state = "not held by this job" if card.free is None else "free"
    reasons = [f"The request of {format_size(card.requested)} was refused although {format_size(room)} was {state}."]
    allowed = error.figures.get("allowed_bytes")
    if allowed is not None and card.reserved + card.requested + _SEGMENT_ROUNDING > allowed:
        reasons.append(f"The process is allowed {format_size(allowed)}, and holds {format_size(card.reserved)}.")
        return Verdict(reasons, [_FRACTION], _command(error))
    reasons.append("Either a limit applies that the message does not show, or something else held that memory.")
    return _verdict(
        error, reasons, [_HIDDEN_LIMIT, _other_process(error), *advice.huge_request_candidates(error.phase)]
    )


def _exhausted(error: LoggedError, card: _Card) -> Verdict:
    free = "" if card.free is None else f", with {format_size(card.free)} free"
    reasons = [
        f"The job's tensors hold {card.share(card.allocated)}. It asked for {format_size(card.requested)}{free}."
    ]
    if card.allocated > card.capacity:
        reasons.append("That is more than the card has: the driver was already spilling into RAM, as on Windows.")
        return _verdict(error, reasons, _own_use(error))
    outside_reasons, candidates, outside = _outside_use(error, card)
    reasons += outside_reasons
    if outside >= _DOMINANT_OUTSIDE_USE * card.capacity:
        return Verdict(reasons, candidates, _command(error))
    # CUDA graphs keep their pools to themselves, so unused space there is not fragmentation.
    unused = max(card.unused - error.figures.get("private_pools_bytes", 0), 0)
    if unused + (card.free or 0) >= card.requested and unused >= _POSSIBLE_FRAGMENTATION * card.capacity:
        reasons.append(
            f"PyTorch has reserved {card.share(unused)} that no tensor uses. In one piece with the free memory, that "
            "would hold the request."
        )
        candidates.append(_fragmentation(error))
        if unused >= _CLEAR_FRAGMENTATION * card.capacity:
            return Verdict(reasons, candidates, _command(error))
    elif unused == card.unused:
        reasons.append(f"The unused reserve of {format_size(unused)} is too small to blame fragmentation.")
    if card.requested >= advice.HUGE_REQUEST_SHARE * card.capacity:
        reasons.append(f"That one request is {card.requested / card.capacity:.0%} of the card.")
        return _verdict(error, reasons, [*candidates, *advice.huge_request_candidates(error.phase)])
    if not advice.phase_reasons(error.phase):
        reasons.append("The message does not say how much of the tensors is the model and how much is the batch.")
    return _verdict(error, reasons, [*candidates, *_own_use(error)])


def _outside_use(error: LoggedError, card: _Card) -> tuple[list[str], list[Candidate], int]:
    """Reasons and candidates for the memory that this job's allocator does not hold, and how much they cover."""
    if card.free is None:
        return [], [], 0
    outside = card.capacity - card.free - card.reserved
    notable = _NOTABLE_OUTSIDE_USE * card.capacity
    holders: list[tuple[int, str, list[Candidate]]]
    if (own := _own_process_bytes(error.figures, card)) is None:
        reason = "Another {} is held outside PyTorch's allocator, and the message does not say by whom."
        holders = [(outside, reason, [_other_process(error), _OUTSIDE_ALLOCATOR])]
    else:
        holders = [
            (card.capacity - card.free - own, "Other processes hold {}.", [_other_process(error)]),
            (own - card.reserved, "This process holds {} outside PyTorch's allocator.", [_OUTSIDE_ALLOCATOR]),
        ]
    holders = [
        (size, reason, candidates)
        for size, reason, candidates in holders
        if size >= notable and (size > _LARGEST_CONTEXT or _OUTSIDE_ALLOCATOR not in candidates)
    ]
    reasons = [reason.format(card.share(size)) for size, reason, _ in holders]
    held = sum(size for size, _, _ in holders)
    if not holders and outside >= notable:
        reasons.append(
            f"Another {format_size(outside)} is held outside the allocator, which fits the driver's context."
        )
    if holders and card.free + held + card.unused < card.requested:
        return [*reasons, "The request would not fit even with that memory."], [], 0
    return reasons, [candidate for _, _, candidates in holders for candidate in candidates], held


def _own_process_bytes(figures: Figures, card: _Card) -> int | None:
    """In a container the job does not know its own process id, and lists itself among the others."""
    least = card.reserved - 2 * _PRINTED_ROUNDING
    if figures.get("this_process_bytes", -1) >= max(least, 1):
        return int(figures["this_process_bytes"])
    return min((size for size in figures.get("listed_processes_bytes", []) if size >= least), default=None)


def _own_use(error: LoggedError) -> list[Candidate]:
    return advice.own_use_candidates(error.phase)


def _other_process(error: LoggedError) -> Candidate:
    monitor = _MONITORS.get(error.device, "nvidia-smi")
    return Candidate(
        Cause.OTHER_PROCESS,
        f"See who is on the card with `{monitor}`. Stop an old notebook or run of yours, or take a free card. With "
        "several ranks, check that each uses its own card.",
    )


def _fragmentation(error: LoggedError) -> Candidate:
    step = "Pad batches to a few fixed lengths, so that freed blocks fit again."
    if error.device == "cuda":
        step = f"Run with `PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True`. {step}"
    return Candidate(Cause.FRAGMENTATION, step)


def _command(error: LoggedError) -> str | None:
    if error.device != "cuda":
        return None
    capacity = error.figures.get("capacity_bytes")
    return advice.check_command("cuda", f"{round(capacity / GIB, 2):g}GiB" if capacity else "SIZE")


def _verdict(error: LoggedError, reasons: list[str], candidates: list[Candidate]) -> Verdict:
    return Verdict([*reasons, *advice.phase_reasons(error.phase)], candidates, _command(error))
