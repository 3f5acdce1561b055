"""Has memray find the user's lines through which the memory at the peak was allocated."""

import os
import threading
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from diagnose.memory.host.allocations import all_at_peak, anonymous_at_peak, peak_tracker
from diagnose.memory.host.record import Allocated, SampledRun
from diagnose.records.evidence import Site
from diagnose.records.sizes import KIB
from diagnose.rehearsal.core import JobCode
from diagnose.rehearsal.recorders.host.meter import Meter

_WORTH_LISTING = 16 * KIB


def _records(run: SampledRun, capture: str) -> Iterator[Any]:
    if run.sampling.tells_mappings:
        return anonymous_at_peak(capture)
    most = max(each.peak for each in run.stretches)  # Anything larger is a range that was only reserved.
    return (record for record in all_at_peak(capture) if record.size < most)


def _by_stack(code: JobCode, records: Iterator[Any]) -> list[Allocated]:
    sizes: Counter[tuple[Site, ...]] = Counter()
    for record in records:
        frames = ((code.user_file(file), line) for _, file, line in reversed(record.stack_trace()))
        sizes[tuple(dict.fromkeys(Site(file, line) for file, line in frames if file))] += record.size
    return [Allocated(list(stack), size) for stack, size in sizes.most_common() if stack and size >= _WORTH_LISTING]


def listen(meter: Meter, code: JobCode, folder: Path) -> None:
    first = meter.run.sampling.attribute_from
    if first is None:
        return
    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # Other threads have no Python stack.
    capture = str(folder / "allocations")
    # A missing memray is noticed before this run is asked for.
    tracker = peak_tracker(capture, meter.run.sampling.tells_mappings)

    def start(key: str) -> None:
        if key == first:
            # memray hides as many frames of the starting thread as it had then, and those would be the job's.
            starter = threading.Thread(target=tracker.__enter__)
            starter.start()
            starter.join()
            meter.before_end.append(stop)

    def stop() -> None:
        tracker.__exit__(None, None, None)
        meter.run.allocations = _by_stack(code, _records(meter.run, capture))

    meter.before_stretch.append(start)
