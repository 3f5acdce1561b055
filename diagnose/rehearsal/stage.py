"""What the parts of one rehearsal share: the request, the evidence so far, and where the job is."""

import inspect
import os
import sys
import sysconfig
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import Any

from diagnose.memory.device.target import Target
from diagnose.memory.device.trace import Trace
from diagnose.memory.host.record import SampledRun
from diagnose.memory.ipu.records import Outline
from diagnose.records.evidence import Built, Evaluation, Evidence, Phase, Site
from diagnose.rehearsal.guard.shadow import Shadow
from diagnose.rehearsal.patches import Patches
from diagnose.rehearsal.protocol import LIMITS, Fidelity, Reply, Request, encode

_NOT_THE_USERS = (str(Path(__file__).parents[1]) + os.sep, sysconfig.get_path("stdlib") + os.sep, "<")


@dataclass
class Activity:
    """Counters and flags that one adapter sets and another reads."""

    forward_passes: int = 0
    backward_passes: int = 0
    trimmed_batches: int = 0
    largest_logits: int = 0
    fetching_for_trainer: bool = False
    costly_evaluation: bool = False  # It computes logits over a vocabulary for each token.
    evaluation: Evaluation | None = None  # The Trainer evaluation in progress.
    evaluation_labels: Any = None  # Those of its current batch.
    generate_to_limit: bool = False
    share_of_rows_read: float = 1.0  # Of the least-read data set: the rows whose raw length was read.
    order_unseeded: bool = False  # The job shuffled its rows without a seed.
    open_attempts: int = 0  # The job's `try` blocks that are running.
    builds_for_shapes: bool = False  # The model that is being built only shows its real shapes.
    shown_to_libraries: Target | None = None  # While it is set, libraries too find this device.
    denied_the_device: set[str] = field(default_factory=set)  # Packages that looked for the target and found none.
    lacking: set[str] = field(default_factory=set)  # Attributes that real objects would have, and stand-ins lack.
    unanswered: list[str] = field(default_factory=list)  # Files that the Hub would not give just now.
    tokenizers: list[Any] = field(default_factory=list)
    loop_spans: list[tuple[str, int, int]] = field(default_factory=list)
    loops_with_exit: set[Site] = field(default_factory=set)

    def innermost_loop(self, site: Site) -> int | None:
        """The first line of the innermost loop of the job's around a line."""
        around = (first for file, first, last in self.loop_spans if file == site.file and first <= site.line <= last)
        return max(around, default=None)


class Stage:
    def __init__(self, request: Request, shadow: Shadow, reply_file: Path) -> None:
        self.request = request
        self.limits = LIMITS[request.fidelity]
        self.shadow = shadow
        self.evidence = Evidence()
        self.trace: Trace | None = None  # Set when a trace is complete.
        self.sampled: SampledRun | None = None
        self.outline: Outline | None = None
        self.rewrite: Callable[[Any], Any] = lambda tree: tree  # Gets the syntax of each of the job's files.
        self.patches = Patches(self.evidence.gaps)
        self.activity = Activity()
        self.loops: type | None = None  # Cuts the job's loops, if not in the usual way.
        self.pid = os.getpid()
        self.before_job: list[Callable[[], None]] = []
        self.on_finish: list[Callable[[], None]] = []
        self.on_load: list[Callable[[Any, dict[str, Any]], None]] = []  # Get each model and its loading options.
        self._reply_file = reply_file
        self._user_files: dict[str, str | None] = {}
        self._shared: dict[type, Any] = {}

    @property
    def real(self) -> bool:
        return self.request.fidelity is Fidelity.REAL

    @property
    def traces(self) -> bool:
        return self.request.fidelity is Fidelity.TRACE

    @property
    def samples(self) -> bool:
        return self.request.fidelity is Fidelity.SAMPLED

    @property
    def outlines(self) -> bool:
        return self.request.fidelity is Fidelity.OUTLINE

    @property
    def observes(self) -> bool:
        return self.request.fidelity in (Fidelity.TWIN, Fidelity.FULL, Fidelity.WHOLE)

    @property
    def shortens(self) -> bool:
        return self.request.fidelity in (Fidelity.TWIN, Fidelity.FULL)

    @property
    def shrinks(self) -> bool:
        return self.request.fidelity in (Fidelity.TWIN, Fidelity.WHOLE)

    def shared(self, kind: type) -> Any:
        """This rehearsal's one instance of a class that takes the stage."""
        if kind not in self._shared:
            self._shared[kind] = kind(self)
        return self._shared[kind]

    def user_file(self, filename: str) -> str | None:
        """The real path of a file of the user's own code, or None for a library's."""
        if filename not in self._user_files:
            path = self.shadow.real(filename)
            foreign = path.startswith((*_NOT_THE_USERS, self.shadow.scratch)) or "-packages" + os.sep in path
            own = path in self.request.code or (os.path.isabs(path) and not foreign and not _is_library(path))
            self._user_files[filename] = path if own else None
        return self._user_files[filename]

    def frames(self, frame: FrameType | None = None) -> Iterator[tuple[Site, FrameType]]:
        """The user's frames, innermost first."""
        frame = frame or sys._getframe(1)
        while frame:
            if file := self.user_file(frame.f_code.co_filename):
                yield Site(file, frame.f_lineno or 1), frame
            frame = frame.f_back

    def called_by_user(self) -> bool:
        """Whether the patched function that asks was called by the job itself, rather than by a library."""
        return self.user_file(_caller().f_code.co_filename) is not None

    def calling_package(self) -> str:
        return str(_caller().f_globals.get("__name__", "")).partition(".")[0]

    def stack(self, frame: FrameType | None = None) -> list[Site]:
        return [site for site, _ in self.frames(frame)][::-1]

    def site(self) -> Site | None:
        return next((site for site, _ in self.frames()), None)

    def built(self, instance: object) -> Built:
        """Call while `instance` is being made. Constructors of the user's own subclasses are passed over."""
        sites = (site for site, frame in self.frames() if frame.f_locals.get("self") is not instance)
        return Built(type(instance).__name__, next(sites, None))

    def function_site(self, function: Any) -> Site | None:
        """Where the user defined a function, method, partial or callable object."""
        function = inspect.unwrap(getattr(function, "func", function))
        code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
        file = self.user_file(code.co_filename) if code else None
        return Site(file, code.co_firstlineno) if code and file else None

    def withhold(self, effect: str) -> None:
        if effect not in self.evidence.withheld:
            self.evidence.withheld.append(effect)

    @contextmanager
    def phase(self, phase: Phase) -> Iterator[None]:
        """Mark an exception with the innermost phase that it passed through."""
        try:
            yield
        except Exception as error:
            vars(error).setdefault("diagnose_phase", phase)
            raise

    @contextmanager
    def observing(self, what: str) -> Iterator[None]:
        """An observer that fails must not fail the job. It leaves a blind spot, which is never a pass."""
        try:
            yield
        except Exception as error:
            spot = f"{what} ({type(error).__name__}: {error})"[:300]
            if not any(known.startswith(what) for known in self.evidence.blind_spots):
                self.evidence.blind_spots.append(spot)

    def save(self) -> None:
        """Called as the job goes, so that what was seen survives a kill."""
        if os.getpid() == self.pid:
            partial = self._reply_file.with_suffix(f".part{threading.get_ident()}")
            partial.write_bytes(
                encode(Reply(self.evidence, trace=self.trace, sampled=self.sampled, outline=self.outline))
            )
            os.replace(partial, self._reply_file)

    def finish(self) -> None:
        self.evidence.ran_a_model = self.activity.forward_passes > 0
        self.save()
        for callback in self.on_finish:
            with self.observing("the end of the job"):
                callback()
        self.evidence.finished = self.evidence.stop is None
        self.save()


def _caller() -> FrameType:
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("diagnose."):
        frame = frame.f_back
    return frame


def _is_library(path: str) -> bool:
    """Libraries that were installed in editable mode lie outside site-packages."""
    modules = (sys.modules.get(name) for name in ("torch", "transformers", "datasets", "accelerate", "peft", "trl"))
    return any(path.startswith(folder + os.sep) for module in modules for folder in getattr(module, "__path__", ()))
