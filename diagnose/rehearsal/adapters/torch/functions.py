"""One torch function mode, which sees chosen functions however the job imported them."""

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from diagnose.records.evidence import IGNORE_INDEX, Evidence, LossKind
from diagnose.rehearsal.adapters.torch import by_hand
from diagnose.rehearsal.adapters.torch.moves import Places, on_cpu
from diagnose.rehearsal.core import Events, JobCode, phase
from diagnose.rehearsal.core.tensors import HALF
from diagnose.rehearsal.events import Creation, Detach, Divergence, LossComputed
from diagnose.rehearsal.standins import lean_loss
from diagnose.rehearsal.standins.device.tracer import Tracer

_LOSS_FUNCTIONS: dict[Any, LossKind] = {
    F.cross_entropy: "classes",
    F.nll_loss: "classes",
    F.binary_cross_entropy_with_logits: "binary",
    F.binary_cross_entropy: "binary",
    F.mse_loss: "regression",
    F.l1_loss: "regression",
    F.smooth_l1_loss: "regression",
    F.huber_loss: "regression",
}
_LEAVE_THE_GRAPH = (
    *(torch.Tensor.detach, torch.Tensor.data.__get__, torch.Tensor.item, torch.Tensor.tolist),
    *(torch.tensor, torch.Tensor.argmax, torch.argmax),
)


class Functions(TorchFunctionMode):  # type: ignore[misc]
    def __init__(
        self, evidence: Evidence, code: JobCode, events: Events, places: Places, device: Tracer | None
    ) -> None:
        super().__init__()
        self._evidence, self._code, self._events, self._places, self._device = evidence, code, events, places, device
        self._handlers: dict[Any, Callable[..., Any]] = {torch.device: places.make}
        self._handlers |= dict.fromkeys((torch.isfinite, torch.Tensor.isfinite), self._is_finite)
        if device:
            self._handlers |= dict.fromkeys((torch.Tensor.numpy, torch.Tensor.__array__), self._to_numpy)
        if events.is_heard(LossComputed):
            self._handlers |= dict.fromkeys(_LOSS_FUNCTIONS, self._loss)
            self._handlers |= dict.fromkeys(by_hand.READERS, self._by_hand)
        if events.is_heard(Divergence):
            self._handlers[F.kl_div] = self._divergence
        if events.is_heard(Detach):
            self._handlers |= dict.fromkeys(_LEAVE_THE_GRAPH, self._leave_graph)

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not kwargs or kwargs.get("device") is None or function.__name__ in ("to", "_parse_to"):
            return self._call(function, args, kwargs or {})
        with self._events.during(Creation(self._places.of(kwargs["device"], kwargs.get("dtype")))) as creation:
            creation.output = self._call(function, args, kwargs | {"device": on_cpu(kwargs["device"])})
        return creation.output

    def _call(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        handler, precision = self._handlers.get(function), self._evidence.precision
        try:
            return handler(function, *args, **kwargs) if handler else function(*args, **kwargs)
        except RuntimeError:
            dtypes = {each.dtype for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)}
            if self._device or not (precision.is_mixed and dtypes & HALF and torch.float32 in dtypes):
                raise
        # Autocast would have given them one type. Whether it really does is judged in a trace.
        precision.has_half_weights = True
        args, kwargs = tree_map_only(torch.Tensor, lambda x: x.float() if x.dtype in HALF else x, (args, kwargs))
        return handler(function, *args, **kwargs) if handler else function(*args, **kwargs)

    def _is_finite(self, function: Any, /, input: Any) -> Any:
        """Jobs skip a step whose loss is not finite."""
        is_unknown = self._evidence.model_shape == "weightless" and input.numel() == 1
        return torch.ones(input.shape, dtype=torch.bool) if is_unknown else function(input)

    def _to_numpy(self, function: Any, tensor: Any, /, *args: Any, **kwargs: Any) -> Any:
        if self._device and tensor.dtype == torch.bfloat16:
            self._device.refuse_type("numpy", TypeError("NumPy has no bfloat16, so this tensor cannot be converted"))
            tensor = tensor.float()
        return function(tensor, *args, **kwargs)

    def _loss(self, function: Any, output: Any, target: Any, /, *args: Any, **options: Any) -> Any:
        frame: Any = sys._getframe()
        while frame.f_globals["__name__"].startswith(("torch.", "diagnose.")):
            frame = frame.f_back
        loss = LossComputed(function.__name__, _LOSS_FUNCTIONS[function], output, target)
        loss.ignore_index, loss.is_unreduced = (
            options.get("ignore_index", IGNORE_INDEX),
            options.get("reduction") == "none",
        )
        loss.inside_library = not self._code.user_file(frame.f_code.co_filename)
        with self._events.during(loss), phase("loss"):
            if function is F.cross_entropy and self._evidence.model_shape == "twin":
                loss.value = lean_loss.cross_entropy(function, output, target, *args, **options)
            else:
                loss.value = function(output, target, *args, **options)
        return loss.value

    def _by_hand(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        loss = by_hand.READERS[function](*args, **kwargs) if torch.is_grad_enabled() else None
        if loss is None:
            return function(*args, **kwargs)
        if not self._code.called_by_user(through=("torch",)):
            with suppress(RuntimeError, IndexError):  # A library's own loss is of interest only where it fails.
                return function(*args, **kwargs)
        with self._events.during(loss), phase("loss"):
            loss.value = function(*args, **kwargs)
        return loss.value

    def _divergence(self, function: Any, scores: Any, /, *args: Any, **kwargs: Any) -> Any:
        self._events.announce(Divergence(scores))
        return function(scores, *args, **kwargs)

    def _leave_graph(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if args and getattr(args[0], "grad_fn", None) is not None and self._code.called_by_user():
            self._events.announce(Detach(args[0]))
        return function(*args, **kwargs)
