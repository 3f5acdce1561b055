"""Looks at the first losses and gradients, and at what goes into a loss that expects log-probabilities."""

from collections.abc import Iterator
from typing import Any, Literal

import torch

from diagnose.records.evidence import Evidence
from diagnose.records.optimization import LossInput, NotFinite
from diagnose.rehearsal import events as on
from diagnose.rehearsal.core import Events, JobCode
from diagnose.rehearsal.core.tensors import producer_of, tensors_in
from diagnose.rehearsal.recorders.current_run import CurrentRun

_FIRST_PASSES = 8
_LINEAR_LAYERS = ("Addmm", "Mm")


class Losses:
    def __init__(self, evidence: Evidence, code: JobCode, events: Events, run: CurrentRun) -> None:
        self._evidence, self._record, self._code, self._events = evidence, evidence.optimization, code, events
        self._run = run
        self._calls: list[on.Forward] = []  # Since the last backward pass.
        self._lacks_targets = self._is_over = False
        events.on(on.Forward, self._forward)
        events.on(on.LossComputed, self._loss)
        events.on(on.Divergence, lambda call: self._expects_logarithms("kl_div", call.scores))
        events.on(on.Backward, self._backward)

    def _forward(self, call: on.Forward) -> None:
        if torch.is_grad_enabled() and not self._is_over:
            self._calls = [*self._calls[-3:], on.Forward(call.module, call.args, call.kwargs)]

    def _loss(self, loss: on.LossComputed) -> None:
        if not (torch.is_tensor(loss.output) and torch.is_tensor(loss.target)) or not loss.output.requires_grad:
            return
        if loss.function == "nll_loss" and producer_of(loss.output.grad_fn).startswith(_LINEAR_LAYERS):
            self._expects_logarithms("nll_loss", loss.output)
        if not self._is_over:  # The labels probe tells why these make a loss of NaN.
            self._lacks_targets |= bool((loss.target == loss.ignore_index).all() or loss.target.isnan().any())

    def _expects_logarithms(self, function: str, scores: Any) -> None:
        producer = producer_of(scores.grad_fn)
        if producer.startswith(("Softmax", *_LINEAR_LAYERS)):
            found = LossInput(function, "probabilities" if "Softmax" in producer else "logits", self._code.site())
            self._record.loss_inputs += [found] * (found not in self._record.loss_inputs)

    def _backward(self, backward: on.Backward) -> Iterator[None]:
        yield
        calls, self._calls, number = self._calls, [], self._events.count(on.Backward)
        self._is_over |= self._lacks_targets or number > _FIRST_PASSES or self._evidence.model_shape == "weightless"
        if self._is_over or backward.failed:
            return
        what: Literal["loss", "gradient"] = "loss"
        if all(bool(loss.isfinite().all()) for _, loss in tensors_in(backward.losses)):
            self._record.finite_losses += 1
            if number > 1 or not _has_nan_gradient(calls):
                return
            what = "gradient"
        self._is_over = True
        has_nan = any(bool(each.isnan().any()) for call in calls for _, each in tensors_in((call.args, call.kwargs)))
        # After a step, random weights may have diverged where the real ones would not.
        if has_nan or not self._events.count(on.OptimizerStepped):
            self._record.not_finite = NotFinite(what, number, self._run.place(), self._code.site(), has_nan)


def _has_nan_gradient(calls: list[on.Forward]) -> bool:
    """A scaled gradient may rightly overflow, and half precision then makes NaN of that."""
    gradients = (each.grad for module in {call.module for call in calls} for each in module.parameters())
    return any(bool(each.sum().isnan()) for each in gradients if each is not None and each.dtype == torch.float32)
