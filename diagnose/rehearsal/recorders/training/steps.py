"""Puts forward passes, losses, backward passes and optimizers together, under a trainer or in the job's own loop."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from diagnose.records.evidence import IGNORE_INDEX, Evidence, Run, Site
from diagnose.rehearsal import events as on
from diagnose.rehearsal.core import Events, JobCode, Mode
from diagnose.rehearsal.core.models import describe_model, library_model, parameters_of
from diagnose.rehearsal.core.tensors import HALF, tensors_in
from diagnose.rehearsal.recorders.training.gradients import upstream_parameters
from diagnose.rehearsal.recorders.training.inferences import Inferences
from diagnose.rehearsal.recorders.training.losses import LossCall, describe_loss, shifted
from diagnose.rehearsal.recorders.training.passes import Pass, count_random_layers
from diagnose.rehearsal.recorders.training.run import RunObserver
from diagnose.rehearsal.recorders.training.scan import Batch, find_link

_COSTLY_LOGITS = 50_000_000  # A step with more takes seconds even on a twin, so one has to do.


class Steps:
    def __init__(self, mode: Mode, evidence: Evidence, code: JobCode, events: Events, save: Callable[[], None]) -> None:
        self._mode, self._evidence, self._code, self._events, self._save = mode, evidence, code, events, save
        self._inferences = Inferences(evidence, code, events)
        self._optimizers: list[on.OptimizerMade] = []
        self._tokenizers: list[Any] = []
        self._batches: deque[Batch] = deque(maxlen=6)
        self._trainer_run: RunObserver | None = None  # Set while a trainer trains.
        self._own_loop: RunObserver | None = None
        self._observers: list[RunObserver] = []
        self._current: Pass | None = None
        self._passes: list[Pass] = []  # Since the last backward pass.
        self._calls: list[LossCall] = []
        self._detached: dict[Site, set[int]] = {}
        self._largest_logits = 0
        self._steps_on_gradients = False
        events.on(on.OptimizerMade, self._optimizers.append)
        events.on(on.TokenizerMade, lambda made: self._tokenizers.append(made.tokenizer))
        events.on(on.Training, self._training)
        events.on(on.TakingBatches, self._taking_batches)
        events.on(on.Fetch, self._fetch)
        events.on(on.ModeSet, self._mode_set)
        events.on(on.Forward, self._forward)
        events.on(on.Layer, self._layer)
        events.on(on.LossComputed, self._loss)
        events.on(on.Detach, self._detach)
        events.on(on.Backward, self._backward)
        events.on(on.OptimizerStep, self._optimizer_step)
        events.on(on.OptimizerStepped, self._optimizer_stepped)
        events.on(on.TrainingStep, self._training_step)
        events.on(on.JobEnds, self._finish)

    def _training(self, training: on.Training) -> Iterator[None]:
        self._observers.append(observer := RunObserver(training, self._evidence, self._tokenizers))
        self._trainer_run = observer
        yield
        self._end_run(observer, training.failed)
        self._trainer_run = None

    def _observer(self) -> RunObserver:
        if observer := self._trainer_run or self._own_loop:
            return observer
        self._own_loop = RunObserver(on.Training(Run(site=self._code.site())), self._evidence, self._tokenizers)
        self._observers.append(self._own_loop)
        self._evidence.runs.append(self._own_loop.run)
        return self._own_loop

    def _taking_batches(self, taking: on.TakingBatches) -> Iterator[None]:
        yield
        if self._trainer_run and taking.keys is not None:
            self._trainer_run.run.batch_keys = taking.keys

    def _fetch(self, fetch: on.Fetch) -> Iterator[None]:
        yield
        if not (fetch.failed or self._events.current(on.Evaluating)):
            # Copies, because jobs mask labels in place. Images and audio are never targets of a scan.
            fields = {key: field.clone() for key, field in tensors_in(fetch.batch) if field.dim() <= 2}
            self._batches.append(Batch(fields, fetch.reading.dataset, fetch.reading.collate, fetch.reading.batch_size))

    def _mode_set(self, event: on.ModeSet) -> None:
        self._inferences.train_called = event.training
        if self._own_loop and not event.training:
            self._own_loop.note_eval_mode(event.module)

    def _forward(self, call: on.Forward) -> Iterator[None]:
        previous, self._current = self._current, None
        if self._events.current(on.Evaluating):
            return
        module, checkpointed = call.module, self._events.current(on.Checkpointed)
        with_gradients = torch.is_grad_enabled() or checkpointed is not None
        model, layers = describe_model(module) if with_gradients else None, count_random_layers(module)
        self._current = source = Pass(
            module, call.args, call.kwargs, self._code.stack(), with_gradients, module.training, layers, model
        )
        source.ran.add(module)
        if checkpointed:
            source.ran_without_gradients[module] = True, checkpointed.site
        if with_gradients:
            self._passes = [*self._passes[-63:], source]
        if self._trainer_run is None and any(observer.gradients.trains(module) for observer in self._observers):
            self._inferences.consider(source, previous)
        yield
        if with_gradients and not call.failed:
            self._end_pass(source, call.output)

    def _layer(self, call: on.Layer) -> None:
        if (source := self._current) is None or not source.with_gradients:
            return
        source.ran.add(call.module)
        if call.kwargs.get("encoder_hidden_states") is not None and call.kwargs.get("input_ids") is not None:
            source.decoder_tokens = call.kwargs["input_ids"]
        if not torch.is_grad_enabled() and call.module not in source.ran_without_gradients:
            checkpointed = self._events.current(on.Checkpointed)
            site = checkpointed.site if checkpointed else self._code.site()
            source.ran_without_gradients[call.module] = checkpointed is not None, site

    def _end_pass(self, source: Pass, output: Any) -> None:
        if isinstance(output, Mapping):
            source.returned_loss = output.get("loss") is not None
        for _, tensor in tensors_in(output):
            if tensor.requires_grad:
                tensor.register_hook(lambda _: setattr(source, "reached_by_backward", True))
        labels = source.kwargs.get("labels")
        fused = source.returned_loss and not source.scored and source.model and source.model.causal
        if fused and isinstance(labels, torch.Tensor) and labels.dim() == 2 and "shift_labels" not in source.kwargs:
            # The loss ran inside a custom kernel. Such kernels follow the library's convention, and shift once.
            vocabulary = library_model(source.module).get_output_embeddings().weight.shape[0]
            logits = torch.empty(labels.numel(), vocabulary, device="meta")
            target = shifted(labels, 1, labels.shape[1], IGNORE_INDEX).flatten()
            self._events.announce(on.LossComputed("cross_entropy", "classes", logits, target))

    def _loss(self, computed: on.LossComputed) -> Iterator[None]:
        if (source := self._current) is None:
            return
        source.scored |= not computed.is_guess
        are_tensors = torch.is_tensor(computed.output) and torch.is_tensor(computed.target)
        if not (source.with_gradients and torch.is_grad_enabled() and are_tensors):
            return
        call = LossCall(describe_loss(computed), source, computed.target.detach().clone(), is_guess=computed.is_guess)
        if call.is_guess and not (call.broadcasts or any(find_link(batch, call) for batch in reversed(self._batches))):
            return
        self._largest_logits = max(self._largest_logits, computed.output.numel())
        call.loss.site = self._code.site()
        self._calls = [*self._calls[-63:], call]
        yield
        call.loss.failed = computed.failed
        if computed.value is None:
            call.reached_by_backward = not computed.failed
        elif computed.value.requires_grad:
            computed.value.register_hook(lambda gradient: self._loss_reached(call, gradient))
        else:
            call.reached_by_backward = call.is_guess  # One-hot targets have no gradient of their own.

    def _loss_reached(self, call: LossCall, gradient: Any) -> None:
        call.reached_by_backward = True
        has_weights = call.loss.unreduced and gradient.numel() == call.target.numel()
        if has_weights and self._evidence.model_shape != "weightless":
            call.weights = gradient.reshape(call.target.shape)

    def _detach(self, detach: on.Detach) -> None:
        if self._passes and (site := self._code.site()) and site not in self._detached:
            self._detached[site] = upstream_parameters(detach.tensor)

    def _backward(self, backward: on.Backward) -> Iterator[None]:
        observer, code = self._observer(), self._code
        run, self._current = observer.run, None
        run.backward_site = run.backward_site or code.site()
        yield
        if backward.failed:
            return
        run.backward_passes += 1
        # A pass that was cut off from the loss belongs to the step if it ran in the same loop.
        loop, stack = code.innermost_loop(code.site() or Site("", 0)), code.stack()
        for source in self._passes:
            source.reached_by_backward |= self._trainer_run is not None or (
                0 < len(stack) <= len(source.stack) and code.innermost_loop(source.stack[len(stack) - 1]) == loop
            )
        passes = [source for source in self._passes if source.reached_by_backward]
        calls = [call for call in self._calls if call.reached_by_backward]
        self._add_step(observer, passes, calls or [call for call in self._calls if call.source in passes])
        self._inferences.after_training(passes, stack)
        gradients = observer.gradients.after_backward()
        if self._evidence.model_shape != "weightless":
            run.any_nonzero_gradient = run.any_nonzero_gradient or any(bool(each.any()) for each in gradients)
        self._describe_weights(observer)
        # Saving takes time, so a run at full length saves only after pass 1, 2, 4 and so on.
        if self._mode.cuts_loops or run.backward_passes.bit_count() == 1:
            self._save()

    def _add_step(self, observer: RunObserver, passes: list[Pass], calls: list[LossCall]) -> None:
        observer.gradients.detached |= self._detached
        self._passes, self._calls = [], []
        certain, guesses = ([call for call in calls if call.is_guess is kind] for kind in (False, True))
        guesses = [call for call in guesses if call.reached_by_backward or call.loss.failed]
        calls = certain + [call for call in guesses if call.broadcasts or call.loss.failed or not certain]
        observer.add_step(passes, calls, self._batches)

    def _describe_weights(self, observer: RunObserver) -> None:
        held = {id(each) for made in self._optimizers for each in parameters_of(made.optimizer)}
        observer.run.weights = observer.gradients.weights(held)
        observer.run.optimizer = self._optimizers[-1].built if self._optimizers else None

    def _optimizer_step(self, step: on.OptimizerStep) -> None:
        self._steps_on_gradients = any(each.grad is not None for each in parameters_of(step.optimizer))

    def _optimizer_stepped(self, step: on.OptimizerStepped) -> None:
        """A step with a closure has its gradients only now, and some optimizers clear theirs as they step."""
        if observer := self._trainer_run or self._own_loop:
            parameters = parameters_of(step.optimizer)
            self._evidence.precision.has_half_weights |= any(each.dtype in HALF for each in parameters)
            observer.run.optimizer_steps += 1
            has_gradients = self._steps_on_gradients or any(each.grad is not None for each in parameters)
            observer.run.steps_with_gradients += has_gradients

    def _training_step(self, step: on.TrainingStep) -> None:
        if self._mode.trims_batches and self._largest_logits > _COSTLY_LOGITS:
            step.is_enough = True

    def _end_run(self, observer: RunObserver, failed: bool) -> None:
        with self._events.during(on.Aside()):
            self._current = None
            if failed and self._passes:
                last = self._passes if observer is self._trainer_run else self._passes[-1:]
                self._add_step(observer, last, [call for call in self._calls if call.source in last])
                self._describe_weights(observer)
            self._passes, self._calls = [], []
            observer.run.finished = not failed
            self._save()
            if not self._mode.restarts:  # No rule reads the targets of a restarted job.
                observer.scan_data()
            observer.gradients.mark_trained()

    def _finish(self, _: on.JobEnds) -> None:
        stop = self._evidence.stop
        self._evidence.inferences = self._inferences.confirmed()
        # A job that fails between its first forward and backward pass was about to train if it has an optimizer.
        if self._own_loop or (stop and self._passes and self._optimizers):
            in_step = stop is not None and (not self._own_loop or stop.phase in ("forward", "loss", "backward"))
            self._end_run(self._observer(), failed=in_step)
