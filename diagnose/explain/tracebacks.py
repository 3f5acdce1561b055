"""What the job was doing, from the traceback above an error."""

import re
from collections.abc import Iterator, Sequence

from diagnose.explain.lines import Line
from diagnose.explain.records import Phase

# The frames of Python, IPython and Rich. The source lines that they quote say nothing about what ran.
_FRAME = re.compile(r"(\w{1,80})\.py(?:\", line \d+,|:\d+,?)? in (?:\w+\.){0,3}(\w+)")
_BOUNDARY = re.compile(r"Traceback \(most recent|(?:Error|Exception): ")
_LONGEST_FRAME_LINES = 14
_LONGEST_TRACEBACK_LINES = 600

# In order of precedence: evaluation and checkpointed backward passes also call `forward`.
_PHASES = {
    Phase.EVALUATION: re.compile(r".*:(?:evaluation_loop|prediction_step|validation_step)"),
    Phase.BACKWARD: re.compile(r".*:(?:backward|_engine_run_backward)"),
    Phase.FORWARD: re.compile(r".*:forward"),
    Phase.OPTIMIZER: re.compile(r".*:(?:_init_group|_(?:single|multi)_tensor_\w+)"),
    Phase.LOADING: re.compile(
        r"modeling_utils:(?:from_pretrained|caching_allocator_warmup)|module:(?:_apply|load_state_dict)"
    ),
}


def phase_above(lines: Sequence[Line], index: int) -> Phase | None:
    frames = list(_frames_above(lines, index))
    return next((phase for phase, pattern in _PHASES.items() if any(map(pattern.fullmatch, frames))), None)


def _frames_above(lines: Sequence[Line], index: int) -> Iterator[str]:
    since_frame = 0
    for line in reversed(lines[max(index - _LONGEST_TRACEBACK_LINES, 0) : index]):
        if since_frame > _LONGEST_FRAME_LINES or _BOUNDARY.search(line.text):
            return
        since_frame += 1
        if ".py" in line.text and (frame := _FRAME.search(line.text)):
            since_frame = 0
            yield f"{frame[1]}:{frame[2]}"
