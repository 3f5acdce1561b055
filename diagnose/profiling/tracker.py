"""Works out a job's step and phase from the few calls that are hooked, and sends a mark at each change."""

import os
from _thread import get_ident
from collections.abc import Callable, Iterable
from time import monotonic_ns
from typing import Any

from diagnose.profiling.marks import Phase
from diagnose.profiling.meters import DeviceMeter
from diagnose.system import SYSTEM

# As globals, since looking up an enumeration's member costs more than the rest of some hooks.
SETUP, DATA, FORWARD, BACKWARD, OPTIMIZER, EVALUATION, SAVING, OTHER = Phase


class Tracker:
    """No hook sees a forward pass, since hooks on modules are slow and disturb `torch.compile`.

    It is whatever comes before a backward pass. So a mark can correct the guess of the one before it.
    """

    def __init__(self, send: Callable[[tuple[int, ...]], object], steps: int = 0) -> None:
        self.device = DeviceMeter()
        self.active = True
        self.has_optimizer = False
        self._send = send
        self._pid = os.getpid()
        self._thread = get_ident()
        self._steps = self._first_step = steps
        self._phase = SETUP
        self._inside: Phase | None = None  # A call that owns all that happens within it.
        self._evaluating = False
        self._uses_backward = False
        self._has_gradients = False
        self._loaded = False  # From a DataLoader, in this step.

    def stop(self) -> None:
        self._mark(self._phase)
        self.active = False

    def backward(self, loss: Any, call: Callable[[], Any]) -> Any:
        if self._inside is not None:
            return call()
        self._thread = get_ident()
        self._uses_backward = self._has_gradients = True
        self._evaluating = False
        self.device.notice(loss)
        self._mark(BACKWARD, ended=SETUP if self._phase is SETUP else FORWARD)
        result = self._within(BACKWARD, call)
        if self.has_optimizer:
            self._mark(FORWARD)
        else:
            self._finish_step()
        return result

    def load(self, call: Callable[[], Any], with_gradients: bool) -> Any:
        if get_ident() != self._thread or self._inside not in (None, EVALUATION):
            return call()
        if self._inside is EVALUATION:
            self._mark(EVALUATION)
            return call()
        evaluating = self._evaluating or not with_gradients
        self._loaded = True
        self._mark(EVALUATION if evaluating else DATA)
        try:
            batch = self._within(DATA, call)
        except StopIteration:
            self._mark(EVALUATION if self._evaluating else OTHER if self._uses_backward else SETUP)
            raise
        self._mark(EVALUATION if evaluating else FORWARD)
        return batch

    def during(self, phase: Phase, call: Callable[[], Any]) -> Any:
        if get_ident() != self._thread or self._inside is not None:
            return call()
        before = self._phase
        self._mark(phase)
        result = self._within(phase, call)
        self._mark(before)
        return result

    def set_mode(self, training: bool, parameters: Callable[[], Iterable[Any]]) -> None:
        """Loading a model, or freezing a part of it, also turns training off. Neither is evaluation."""
        if training != self._evaluating or self._inside is not None or get_ident() != self._thread:
            return
        if training:
            self._evaluating = False
            self._mark(FORWARD)
        elif self._uses_backward and any(parameter.requires_grad for parameter in parameters()):
            self._evaluating = True
            self._mark(EVALUATION)

    def optimizer_made(self, parameter: Any) -> None:
        self.has_optimizer = True
        self.device.notice(parameter)
        if not self._uses_backward and self._inside is None:
            self._mark(SETUP, ended=SETUP)

    def before_update(self) -> None:
        if self._inside is None:  # Clipping and unscaling count as the optimizer's.
            self._mark(OPTIMIZER, ended=OPTIMIZER if self._has_gradients else None)

    def after_update(self) -> None:
        if self._inside is not None:
            return
        if self._has_gradients or not self._uses_backward:
            self._finish_step()
        else:  # A second optimizer for the same gradients.
            self._mark(OTHER)

    def _finish_step(self) -> None:
        self._steps += 1
        self._mark(OTHER if self._loaded else FORWARD)
        self._has_gradients = self._loaded = False

    def _within(self, phase: Phase, call: Callable[[], Any]) -> Any:
        """If the call raises, no mark follows, so the recording ends in the phase that failed."""
        self._inside = phase
        try:
            return call()
        finally:
            self._inside = None

    def _mark(self, begins: Phase, ended: Phase | None = None) -> None:
        if not self.active:
            return
        ended, self._phase = self._phase if ended is None else ended, begins
        device = self.device.read(self._steps > self._first_step)
        try:
            self._send((monotonic_ns(), self._steps, ended, begins, SYSTEM.own_bytes(self._pid) or 0, *device))
        except BlockingIOError:
            pass  # The recorder is behind, and the job does not wait for it.
        except (OSError, ValueError):
            self.active = False  # The recorder is gone, or the job has closed our files.
