"""Notes what the real run would raise or lack where it has a stand-in here, so that the rehearsal can go on."""

import importlib.util
from collections.abc import Sequence

from diagnose.memory.device.target import Target
from diagnose.records.evidence import Evidence, Objection, Topic
from diagnose.rehearsal.core.bus import Events
from diagnose.rehearsal.core.code import JobCode
from diagnose.rehearsal.core.errors import summary_of
from diagnose.rehearsal.events import Attempt

ACCELERATORS = ("cuda", "mps", "xpu")


class Judge:
    def __init__(
        self, target: Target | None, evidence: Evidence, code: JobCode, events: Events, *, judges_devices: bool
    ) -> None:
        self.target = target
        self.precision = evidence.precision
        self._evidence, self._code, self._events = evidence, code, events
        self._judges_devices = judges_devices

    def note(
        self, topic: Topic, setting: str, error: Exception, value: str = "", choices: Sequence[str] = ()
    ) -> Objection:
        message = f"{type(error).__name__}: {summary_of(error)}"
        objection = Objection(topic, setting, message, self._code.site(), value, list(choices))
        known = self._evidence.objections
        if objection not in known:
            known.append(objection)
        return known[known.index(objection)]

    def refuse(
        self, topic: Topic, setting: str, error: Exception, value: str = "", choices: Sequence[str] = ()
    ) -> None:
        """Inside a `try` it is raised as well, since the job may have a fallback."""
        objection = self.note(topic, setting, error, value, choices)
        if self._events.current(Attempt):
            objection.raised = True
            raise error

    def cannot_judge(self, why: str) -> None:
        if why not in self._evidence.unjudged:
            self._evidence.unjudged.append(why)

    def lacks(self, *attributes: str) -> None:
        """The real object would have these, so an error about one is not the job's."""
        self._evidence.lacking += [each for each in attributes if each not in self._evidence.lacking]

    def needs_package(self, package: str, user: str, is_there: bool | None = None) -> None:
        """The rehearsal does without the package, and the real run does not."""
        is_there = importlib.util.find_spec(package) is not None if is_there is None else is_there
        if not is_there and all(known.setting != package for known in self._evidence.absent_packages):
            self._evidence.absent_packages.append(Objection("package", package, user, self._code.site()))

    def device(self, place: object, dtype: object = None) -> None:
        """One that the job names. `dtype` is that of the tensor that goes there."""
        target, is_name = self.target, type(place).__name__ in ("str", "device")
        if target is None or target.kind == "ipu" or not (self._judges_devices and is_name):
            return
        kind, _, index = str(place).partition(":")
        if kind in ACCELERATORS and kind != target.kind:
            self.refuse("device", kind, RuntimeError(f"{target.name} has no `{kind}` device"))
        elif kind == "cuda" and target.count and index.isdigit() and int(index) >= target.count:
            self.refuse("device", str(place), RuntimeError(f"there is no `{place}` among {target.count} GPUs"))
        elif kind == "mps" and str(dtype) == "torch.float64":
            self.refuse("device", "float64", TypeError("MPS has no float64 tensors"))
