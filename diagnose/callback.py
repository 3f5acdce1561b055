"""`MemoryCallback`, the recorder of `diagnose profile` for a Trainer that you start yourself."""

import atexit
import os
import sys
from pathlib import Path
from typing import Any

from transformers import TrainerCallback

from diagnose.memory.host.reading import ram_limit
from diagnose.profiling.background import BackgroundRecording
from diagnose.profiling.recording import SUFFIX, Writer, numbered
from diagnose.profiling.summary import summarise
from diagnose.profiling.text import as_text
from diagnose.system.console import printable

__all__ = ["MemoryCallback"]


class MemoryCallback(TrainerCallback):  # type: ignore[misc]
    """Records memory by step and phase during `train()`, and prints a summary to standard error at its end.

    The recording goes to `path`, by default `memory.profile` in the Trainer's `output_dir`. If that file exists, a
    number is added to the name. Once training has begun, the attribute `path` names the file that is written.
    """

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self._wanted = Path(path) if path is not None else None
        self._running: BackgroundRecording | None = None
        self._prints = True
        self.path: Path | None = None

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.close()
        wanted = self._wanted or Path(args.output_dir, f"memory{SUFFIX}")
        if args.world_size > 1:
            wanted = wanted.with_stem(f"{wanted.stem}-rank{args.process_index}")
        wanted.parent.mkdir(parents=True, exist_ok=True)
        for path in numbered(wanted):
            try:
                writer = Writer(path, "Trainer", ram_limit(), state.global_step)
            except FileExistsError:
                continue
            break
        self.path, self._prints = writer.path, args.process_index == 0
        self._running = BackgroundRecording(writer, state.global_step)
        atexit.register(self.close)

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._finish(exit_status=0)

    def close(self) -> None:
        """End the recording of a `train()` that raised. Otherwise the next `train()` does, or Python's exit."""
        self._finish(exit_status=None)

    def _finish(self, exit_status: int | None) -> None:
        running, self._running = self._running, None
        if running is None or running.pid != os.getpid():
            return
        atexit.unregister(self.close)
        summary = summarise(running.finish(exit_status))
        if self._prints:
            print(f"\n{as_text(summary)}\n\nRecorded in {printable(str(self.path))}", file=sys.stderr)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._wanted,)  # A search over hyperparameters copies the Trainer.
