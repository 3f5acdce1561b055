"""Has memray find the user's lines through which the memory at the peak was allocated."""

import os
import threading
from collections import Counter
from pathlib import Path

from diagnose.memory.host.allocations import anonymous_at_peak, peak_tracker
from diagnose.memory.host.record import Allocated
from diagnose.records.evidence import Site
from diagnose.records.sizes import KIB
from diagnose.rehearsal.core import JobCode
from diagnose.rehearsal.recorders.host.meter import Meter

_WORTH_LISTING = 16 * KIB


def _by_stack(code: JobCode, capture: str) -> list[Allocated]:
    sizes: Counter[tuple[Site, ...]] = Counter()
    for record in anonymous_at_peak(capture):
        frames = ((code.user_file(file), line) for _, file, line in reversed(record.stack_trace()))
        sizes[tuple(dict.fromkeys(Site(file, line) for file, line in frames if file))] += record.size
    return [Allocated(list(stack), size) for stack, size in sizes.most_common() if stack and size >= _WORTH_LISTING]


def listen(meter: Meter, code: JobCode, folder: Path) -> None:
    first = meter.run.sampling.attribute_from
    if first is None:
        return
    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # Other threads have no Python stack.
    capture = str(folder / "allocations")
    tracker = peak_tracker(capture)  # A missing memray is noticed before this run is asked for.

    def start(key: str) -> None:
        if key == first:
            # memray hides as many frames of the starting thread as it had then, and those would be the job's.
            starter = threading.Thread(target=tracker.__enter__)
            starter.start()
            starter.join()
            meter.before_end.append(stop)

    def stop() -> None:
        tracker.__exit__(None, None, None)
        meter.run.allocations = _by_stack(code, capture)

    meter.before_stretch.append(start)
