"""Notes what the gradients are when they are clipped, and keeps the books that a loss scaler would keep on a GPU."""

from dataclasses import dataclass, field

from diagnose.records.optimization import Clip, Optimization, ScalerFault, ScalerMisuse
from diagnose.rehearsal import events as on
from diagnose.rehearsal.core import Events, JobCode
from diagnose.rehearsal.core.models import parameters_of


@dataclass
class _Scaler:
    """The optimizers are those since its last update."""

    has_scaled: bool = False
    unscaled: set[int] = field(default_factory=set)
    stepped: set[int] = field(default_factory=set)


class Clips:
    def __init__(self, record: Optimization, code: JobCode, events: Events) -> None:
        self._record, self._code = record, code
        self._scalers: dict[int, _Scaler] = {}
        self._scales_next = self._are_scaled = False
        self._unscaled: set[int] = set()  # Tensors, since the last backward pass.
        self._applied: set[int] = set()  # Likewise.
        events.on(on.Backward, self._backward)
        events.on(on.ScalerCall, self._scaler_call)
        events.on(on.Clipping, self._clipping)
        events.on(on.OptimizerStepped, self._stepped)

    def _backward(self, _: on.Backward) -> None:
        self._are_scaled, self._scales_next = self._scales_next, False
        self._unscaled, self._applied = set(), set()

    def _misuse(self, fault: ScalerFault) -> None:
        if all(each.fault != fault for each in self._record.scaler_misuses):
            self._record.scaler_misuses.append(ScalerMisuse(fault, self._code.stack()))

    def _scaler_call(self, call: on.ScalerCall) -> None:
        scaler, key = self._scalers.setdefault(id(call.scaler), _Scaler()), id(call.optimizer)
        if call.method == "scale":
            scaler.has_scaled = self._scales_next = True
        elif call.method == "update":
            scaler.unscaled, scaler.stepped = set(), set()
        else:
            if not scaler.has_scaled:
                self._misuse("not scaled")
            elif key in scaler.stepped:
                self._misuse("not updated")
            elif call.method == "unscale_" and key in scaler.unscaled:
                self._misuse("unscaled twice")
            (scaler.stepped if call.method == "step" else scaler.unscaled).add(key)
            self._record.scaled_steps += call.method == "step"
            self._unscaled.update(map(id, parameters_of(call.optimizer)))

    def _clipping(self, clipping: on.Clipping) -> None:
        if (site := self._code.site()) is None:
            return
        if (clip := next((each for each in self._record.clips if each.site == site), None)) is None:
            self._record.clips.append(clip := Clip(site))
        new = [id(each) for each in clipping.parameters if each.grad is not None and id(each) not in self._applied]
        clip.calls += 1
        clip.on_nothing += not clipping.parameters
        clip.on_new_gradients += bool(new)
        clip.on_scaled_gradients += bool(new) and self._are_scaled and self._unscaled.isdisjoint(new)

    def _stepped(self, step: on.OptimizerStepped) -> None:
        stepped = [id(each) for each in parameters_of(step.optimizer) if each.grad is not None]
        if stepped and self._are_scaled and self._unscaled.isdisjoint(stepped):
            self._misuse("not unscaled")
        self._applied.update(stepped)
