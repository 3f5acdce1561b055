"""Watches forward passes, losses, backward passes and optimizers, under a Trainer or in the job's own loop."""

import sys
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
import torch.utils.checkpoint
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils.data.dataloader import _BaseDataLoaderIter

from diagnose.records.evidence import IGNORE_INDEX, Built, Run, Site
from diagnose.rehearsal.observers.gradients import upstream_parameters
from diagnose.rehearsal.observers.inferences import Inferences
from diagnose.rehearsal.observers.intercepts import HALF, Intercepts
from diagnose.rehearsal.observers.losses import (
    LOSS_FUNCTIONS,
    LossCall,
    describe_loss,
    picks_log_probabilities,
    shifted,
)
from diagnose.rehearsal.observers.passes import Pass, count_random_layers, describe_model, library_model, tensors_in
from diagnose.rehearsal.observers.run import RunObserver
from diagnose.rehearsal.observers.scan import Batch
from diagnose.rehearsal.stage import Stage
from diagnose.rehearsal.standins import lean_loss, origins

_LEAVE_THE_GRAPH = (
    *(torch.Tensor.detach, torch.Tensor.data.__get__, torch.Tensor.item, torch.Tensor.tolist),
    *(torch.tensor, torch.Tensor.argmax, torch.argmax),
)


class Steps:
    def __init__(self, stage: Stage) -> None:
        self.stage = stage
        self.trainer_run: RunObserver | None = None  # Set while a Trainer trains.
        self.inferences = Inferences(stage)
        self.optimizers: list[tuple[Any, Built]] = []
        self.batches: deque[Batch] = deque(maxlen=6)
        self.checkpoint_site: Site | None = None
        self._own_loop: RunObserver | None = None
        self._observers: list[RunObserver] = []
        self._depth = 0
        self._current: Pass | None = None
        self._passes: list[Pass] = []  # Since the last backward pass.
        self._calls: list[LossCall] = []
        self._detached: dict[Site, set[int]] = {}

    def start_run(self, run: Run, tokenizer: Any = None) -> RunObserver:
        self._observers.append(RunObserver(self.stage, run, tokenizer))
        return self._observers[-1]

    def note_mode(self, module: Any, training: bool) -> None:
        self.inferences.train_called = training
        if self._own_loop and not training:
            self._own_loop.note_eval_mode(module)

    def _observer(self) -> RunObserver:
        if self.trainer_run is None and self._own_loop is None:
            self._own_loop = self.start_run(Run(site=self.stage.site()))
        observer = self.trainer_run or self._own_loop
        assert observer
        return observer

    @contextmanager
    def _inside(self) -> Iterator[None]:
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1

    def call_module(self, original: Any, module: Any, /, *args: Any, **kwargs: Any) -> Any:
        if self._depth:
            if self._current and self._current.with_gradients:
                self._current.ran.add(module)
                if kwargs.get("encoder_hidden_states") is not None and kwargs.get("input_ids") is not None:
                    self._current.decoder_tokens = kwargs["input_ids"]
                if not torch.is_grad_enabled() and module not in self._current.ran_without_gradients:
                    site = self.checkpoint_site or self.stage.site()
                    self._current.ran_without_gradients[module] = self.checkpoint_site is not None, site
            return original(module, *args, **kwargs)
        if next(module.parameters(), None) is None:
            return original(module, *args, **kwargs)
        source = None
        with self.stage.observing("a forward pass"):
            source = self._begin_pass(module, args, kwargs)
        with self._inside(), self.stage.phase("forward"):
            output = original(module, *args, **kwargs)
        if source and source.with_gradients:
            with self.stage.observing("a model's output"):
                self._end_pass(source, output)
        return output

    def _begin_pass(self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Pass | None:
        self.stage.activity.forward_passes += 1
        previous, self._current = self._current, None
        if self.stage.activity.evaluation:
            return None
        with_gradients = torch.is_grad_enabled() or self.checkpoint_site is not None
        model = describe_model(module) if with_gradients else None
        layers = count_random_layers(module)
        self._current = source = Pass(
            module, args, kwargs, self.stage.stack(), with_gradients, module.training, layers, model
        )
        source.ran.add(module)
        if self.checkpoint_site:
            source.ran_without_gradients[module] = True, self.checkpoint_site
        if with_gradients:
            self._passes = [*self._passes[-63:], source]
        if self.trainer_run is None and any(observer.gradients.trains(module) for observer in self._observers):
            self.inferences.consider(source, previous)
        return source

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
            self.add_loss("cross_entropy", logits, shifted(labels, 1, labels.shape[1], IGNORE_INDEX).flatten())

    def add_loss(self, name: str, logits: Any, target: Any, ignore_index: int = IGNORE_INDEX) -> None:
        """For a library loss that goes past `torch.nn.functional`."""
        self.stage.activity.largest_logits = max(self.stage.activity.largest_logits, logits.numel())
        if self._current and self._current.with_gradients:
            loss = describe_loss(name, "classes", logits, target, ignore_index)
            loss.inside_library, loss.site = True, self.stage.site()
            self._calls.append(LossCall(loss, self._current, target, reached_by_backward=True))

    def call_loss(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        call, source = None, self._current
        if source:
            source.scored = True
        if source and source.with_gradients and torch.is_grad_enabled():
            with self.stage.observing("a loss"):
                call = self._begin_loss(function, source, args[0], args[1], kwargs)
        try:
            with self.stage.phase("loss"):
                is_lean = function is torch.nn.functional.cross_entropy and self.stage.evidence.model_shape == "twin"
                value = lean_loss.cross_entropy(function, *args, **kwargs) if is_lean else function(*args, **kwargs)
        except Exception:
            if call:
                call.loss.failed = True
            raise
        if call and value.requires_grad:
            value.register_hook(lambda gradient: self._loss_reached(call, gradient))
        return value

    def call_gather(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        picked, source = function(*args, **kwargs), self._current
        given = dict(zip(("input", "dim", "index"), args, strict=False)) | kwargs
        scores, index = given["input"], given["index"]
        is_own = source and picked.requires_grad and self.stage.user_file(sys._getframe(2).f_code.co_filename)
        if source and is_own and picks_log_probabilities(scores, given["dim"], index):
            with self.stage.observing("a loss"):
                loss = describe_loss("log_softmax and gather", "classes", scores.flatten(0, 1), index.flatten())
                loss.site, loss.unreduced, source.scored = self.stage.site(), True, True
                call = LossCall(loss, source, index.flatten().clone())
                self._calls = [*self._calls[-63:], call]
                picked.register_hook(lambda gradient: self._loss_reached(call, gradient.flatten()))
        return picked

    def _begin_loss(self, function: Any, source: Pass, output: Any, target: Any, options: dict[str, Any]) -> Any:
        if not isinstance(output, torch.Tensor) or not isinstance(target, torch.Tensor):
            return None
        self.stage.activity.largest_logits = max(self.stage.activity.largest_logits, output.numel())
        ignore_index = options.get("ignore_index", IGNORE_INDEX)
        loss = describe_loss(function.__name__, LOSS_FUNCTIONS[function], output, target, ignore_index)
        frame: Any = sys._getframe()
        while frame.f_globals["__name__"].startswith(("torch.", "diagnose.")):
            frame = frame.f_back
        loss.site, loss.inside_library = self.stage.site(), not self.stage.user_file(frame.f_code.co_filename)
        loss.unreduced = options.get("reduction") == "none"
        call = LossCall(loss, source, target.detach().clone())
        self._calls = [*self._calls[-63:], call]
        return call

    def _loss_reached(self, call: LossCall, gradient: Any) -> None:
        call.reached_by_backward = True
        if call.loss.unreduced and self.stage.evidence.model_shape != "weightless":
            call.weights = gradient

    def leave_graph(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._passes and args and getattr(args[0], "grad_fn", None) is not None:
            caller = sys._getframe(2)
            file = self.stage.user_file(caller.f_code.co_filename)
            if file and (site := Site(file, caller.f_lineno)) not in self._detached:
                self._detached[site] = upstream_parameters(args[0])
        return function(*args, **kwargs)

    def call_backward(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._depth:
            return function(*args, **kwargs)
        observer = self._observer()
        observer.run.backward_site = observer.run.backward_site or self.stage.site()
        self._current = None
        with self._inside(), self.stage.phase("backward"):
            result = function(*args, **kwargs)
        self.stage.activity.backward_passes += 1
        observer.run.backward_passes += 1
        with self.stage.observing("a training step"), self._inside():
            self._after_backward(observer)
        return result

    def _after_backward(self, observer: RunObserver) -> None:
        run = observer.run
        # A pass that was cut off from the loss belongs to the step if it ran in the same loop.
        loop = self.stage.activity.innermost_loop(self.stage.site() or Site("", 0))
        for source in self._passes:
            source.reached_by_backward |= self.trainer_run is not None or (
                len(source.stack) == len(self.stage.stack())
                and self.stage.activity.innermost_loop(source.stack[-1]) == loop
            )
        passes = [source for source in self._passes if source.reached_by_backward]
        calls = [call for call in self._calls if call.reached_by_backward] or [
            call for call in self._calls if call.source in passes
        ]
        self._add_step(observer, passes, calls)
        self.inferences.after_training(passes, self.stage.stack())
        gradients = observer.gradients.after_backward()
        if self.stage.evidence.model_shape != "weightless":
            run.any_nonzero_gradient = run.any_nonzero_gradient or any(bool(each.any()) for each in gradients)
        self.describe_weights(observer)
        self.stage.save()

    def _add_step(self, observer: RunObserver, passes: list[Pass], calls: list[LossCall]) -> None:
        observer.gradients.detached |= self._detached
        self._passes, self._calls = [], []
        observer.add_step(passes, calls, self.batches)

    def describe_weights(self, observer: RunObserver) -> None:
        groups = [group for optimizer, _ in self.optimizers for group in optimizer.param_groups]
        observer.run.weights = observer.gradients.weights({id(each) for group in groups for each in group["params"]})
        observer.run.optimizer = self.optimizers[-1][1] if self.optimizers else None

    def before_optimizer_step(self, optimizer: Any, *_: Any) -> None:
        if observer := self.trainer_run or self._own_loop:
            parameters = [each for group in optimizer.param_groups for each in group["params"]]
            self.stage.evidence.precision.has_half_weights |= any(each.dtype in HALF for each in parameters)
            observer.run.optimizer_steps += 1
            observer.run.steps_with_gradients += any(each.grad is not None for each in parameters)

    def end_run(self, observer: RunObserver, failed: bool) -> None:
        with self.stage.observing("the end of training"), self._inside():
            self._current = None
            if failed and self._passes:
                last = self._passes if observer is self.trainer_run else self._passes[-1:]
                self._add_step(observer, last, [call for call in self._calls if call.source in last])
                self.describe_weights(observer)
            self._passes, self._calls = [], []
            observer.run.finished = not failed
            self.stage.save()
            observer.scan_data()
            observer.gradients.mark_trained()

    def finish(self) -> None:
        stop = self.stage.evidence.stop
        self.stage.evidence.inferences = self.inferences.confirmed()
        # A job that fails between its first forward and backward pass was about to train if it has an optimizer.
        if self._own_loop or (stop and self._passes and self.optimizers):
            in_step = stop is not None and (not self._own_loop or stop.phase in ("forward", "loss", "backward"))
            self.end_run(self._observer(), failed=in_step)


def install(stage: Stage) -> None:
    steps: Steps = stage.shared(Steps)
    wrap = stage.patches.wrap
    stage.on_finish.append(steps.finish)
    wrap(torch.nn.Module, "_call_impl")(steps.call_module)
    register_optimizer_step_pre_hook(steps.before_optimizer_step)
    intercepts = Intercepts(stage)
    intercepts.handlers |= dict.fromkeys(LOSS_FUNCTIONS, steps.call_loss)
    intercepts.handlers |= dict.fromkeys((torch.gather, torch.Tensor.gather), steps.call_gather)
    intercepts.handlers |= dict.fromkeys(_LEAVE_THE_GRAPH, steps.leave_graph)
    intercepts.handlers |= dict.fromkeys((torch.Tensor.backward, torch.autograd.backward), steps.call_backward)
    intercepts.__enter__()  # For the rest of the process.

    @wrap(torch.optim.Optimizer, "__init__")
    def remember_optimizer(original: Any, self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        steps.optimizers.append((self, stage.built(self)))

    @wrap(torch.nn.Module, "train")
    def note_train(original: Any, self: Any, mode: bool = True) -> Any:
        steps.note_mode(self, bool(mode))
        return original(self, mode)

    @wrap(torch.nn.Module, "load_state_dict")
    def note_loaded(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
        for module in self.modules():
            if origins.origin_of(module) != "pretrained":
                origins.mark(module, "trained")
        return original(self, *args, **kwargs)

    @wrap(torch.utils.checkpoint.CheckpointFunction, "forward")
    def in_reentrant_checkpoint(original: Any, *args: Any) -> Any:
        before, steps.checkpoint_site = steps.checkpoint_site, stage.site()
        try:
            return original(*args)
        finally:
            steps.checkpoint_site = before

    @wrap(_BaseDataLoaderIter, "__next__")
    def remember_batch(original: Any, self: Any) -> Any:
        with stage.phase("data"):
            batch = original(self)
        if not stage.activity.evaluation:
            with stage.observing("a batch"):
                # Copies, because jobs mask labels in place. Images and audio are never targets of a scan.
                fields = {key: field.clone() for key, field in tensors_in(batch) if field.dim() <= 2}
                size = getattr(self._index_sampler, "batch_size", None) if self._auto_collation else None
                steps.batches.append(Batch(fields, self._dataset, self._collate_fn, size))
        return batch
