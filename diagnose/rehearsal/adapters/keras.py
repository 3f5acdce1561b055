"""Keras: `fit` is cut to two small steps, and watched. The order of the job's imports decides which Keras it gets."""

import inspect
import itertools
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from diagnose.jobs.libraries import KERAS_PACKAGES
from diagnose.records.evidence import IGNORE_INDEX, Built, Evidence, Fitting, Loss, Model, Run, Site, Weight
from diagnose.rehearsal.core import Events, Hooks, phase
from diagnose.rehearsal.events import Backward, Forward, Training
from diagnose.rehearsal.extension import Rehearsal

_STEPS, _ROWS = 2, 2
_STOCK_LOSSES = ("SparseCategoricalCrossentropy", "sparse_categorical_crossentropy")
_LABEL_WORDS = ("label", "positions")


def _describe(model: Any) -> Model:
    name, described = type(model).__name__, Model(Built(type(model).__name__))
    if hasattr(model, "can_generate"):
        described.encoder_decoder = bool(model.config.is_encoder_decoder) and model.can_generate()
        described.masked_lm = "MaskedLM" in name
        described.causal = model.can_generate() and not (described.encoder_decoder or described.masked_lm)
    return described


def _is_librarys(code: Any) -> bool:
    return str(getattr(code, "__module__", "")).startswith(("transformers.", "keras.", "tf_keras."))


def _offset_matches(tokens: Any, labels: Any, shift: int) -> dict[int, float]:
    """`shift` is how far the loss itself moves the labels."""
    matches = {}
    for distance in (0, 1, 2):
        places = np.arange(1, min(tokens.shape[1], labels.shape[1]) - 2)
        inputs, targets = tokens[:, places + distance - shift], labels[:, places]
        # Runs of one token, such as padding, match at every distance and so tell nothing.
        telling = (targets != IGNORE_INDEX) & (targets != labels[:, places - 1]) & (targets != labels[:, places + 1])
        if telling.any():
            matches[distance] = float((inputs == targets)[telling].mean())
    return matches


class _Watcher:
    def __init__(self, events: Events, model: Any, run: Run) -> None:
        self._events, self._model, self._run = events, model, run

    def see_batch(self, batch: Any) -> None:
        run, model = self._run, self._model
        assert run.fitting and run.model
        inputs, labels = (*batch, None)[:2] if isinstance(batch, tuple) else (batch, None)
        named = dict(inputs) if isinstance(inputs, Mapping) else {"input_ids": inputs}
        run.batch_keys = list(map(str, named))
        run.labels_passed = labels is not None or any(word in key for key in run.batch_keys for word in _LABEL_WORDS)
        labels = labels.get("labels") if isinstance(labels, Mapping) else named.get("labels", labels)
        is_own, loss = bool(getattr(model, "_using_dummy_loss", False)), model.loss
        is_stock = isinstance(loss, str) or _is_librarys(loss)
        name = loss if isinstance(loss, str) else getattr(loss, "__name__", type(loss).__name__)
        # Code of the user's own may shift the labels anywhere.
        is_known = _is_librarys(type(model)) and (is_own or (is_stock and name in _STOCK_LOSSES))
        if run.model.causal and is_known and labels is not None and "input_ids" in named and not run.losses:
            tokens, targets = np.asarray(named["input_ids"]), np.asarray(labels)
            if tokens.ndim == targets.ndim == 2:
                classes, shape = model.config.vocab_size, list(targets.shape)
                seen = Loss("the model's loss" if is_own else name, "classes", [*shape, classes], shape, False, classes)
                seen.site, seen.inside_library = run.fitting.compile_site, is_own
                seen.offset_matches = _offset_matches(tokens, targets, shift=int(is_own))
                run.losses.append(seen)

    def see_gradients(self, pairs: list[tuple[Any, Any]]) -> None:
        run, reached = self._run, {id(variable) for gradient, variable in pairs if gradient is not None}
        values = (getattr(gradient, "values", gradient) for gradient, _ in pairs if gradient is not None)
        run.any_nonzero_gradient = bool(run.any_nonzero_gradient) or any(np.any(np.asarray(each)) for each in values)
        run.weights = [
            Weight(each.name, "scratch", True, id(each) in reached, in_optimizer=True, has_gradient=id(each) in reached)
            for _, each in pairs
        ]
        run.backward_passes = run.optimizer_steps = run.steps_with_gradients = run.backward_passes + 1
        self._events.announce(Backward())


def _is_dataset(data: Any) -> bool:
    return isinstance(data, sys.modules["tensorflow"].data.Dataset)


def _first_rows(data: Any, rows: int) -> Any:
    """Of a batch, or of arrays in any nesting. A generator or a Sequence is left as it is."""
    if isinstance(data, Mapping):
        return {name: _first_rows(each, rows) for name, each in data.items()}
    if isinstance(data, tuple) or (isinstance(data, list) and data and hasattr(data[0], "shape")):
        return type(data)(_first_rows(each, rows) for each in data)
    return data[:rows] if isinstance(data, list) or len(getattr(data, "shape", None) or ()) else data


def _shortened(evidence: Evidence, data: Any) -> Any:
    evidence.shortened = evidence.batches_trimmed = True
    if _is_dataset(data):
        return data.take(_STEPS).map(lambda *batch: _first_rows(batch if batch[1:] else batch[0], _ROWS))
    return itertools.islice(data, _STEPS + 1) if inspect.isgenerator(data) else _first_rows(data, 2 * _STEPS * _ROWS)


def _steps_for(data: Any) -> int | None:
    """None where the data itself was cut."""
    return None if data is None or _is_dataset(data) or _first_rows(data, 1) is not data else 1


def _patch(hooks: Hooks, rehearsal: Rehearsal, keras: Any) -> None:
    mode, evidence, events, code = rehearsal.mode, rehearsal.evidence, rehearsal.events, rehearsal.code
    wrap, compiled = hooks.wrap, dict[int, Site | None]()

    @wrap(keras.Model, "compile")
    def compile_eagerly(original: Any, self: Any, *args: Any, **kwargs: Any) -> None:
        """A traced step has no values to look at, and tracing takes longer than two steps do."""
        compiled[id(self)] = code.site()
        original(self, *args, **kwargs | {"jit_compile": False, "steps_per_execution": 1})
        self.run_eagerly = True

    @wrap(keras.Model, "fit")
    def fit(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
        options = dict(inspect.signature(original).bind(self, *args, **kwargs).arguments)
        options |= options.pop("kwargs", {})
        data: Any = options.get("x")
        batches = int(data.cardinality()) if _is_dataset(data) else -1
        steps, epochs = options.get("steps_per_epoch"), options.get("epochs", 1)
        run = Run(site=code.site(), model=_describe(self))
        run.fitting = Fitting(
            compiled.get(id(self)), batches if batches >= 0 else None, int(steps or 0) or None, epochs
        )
        watcher = _Watcher(events, self, run)
        if mode.cuts_loops:
            if options.pop("callbacks", None):
                evidence.withhold("the callbacks of Keras")
            for name in ("x", "y", "sample_weight", "validation_data"):
                options[name] = _shortened(evidence, options.get(name))
            options |= {"epochs": 1, "initial_epoch": 0, "steps_per_epoch": _steps_for(data), "validation_freq": 1}
            options["validation_steps"] = _steps_for(options["validation_data"])
        step, optimizer = self.train_step, self.optimizer

        def train_step(batch: Any) -> Any:
            events.announce(Forward(self, (batch,), {}))
            with hooks.observing("a batch of Keras"):
                watcher.see_batch(batch)
            return step(batch)

        def apply_gradients(pairs: Any, *rest: Any, **keywords: Any) -> Any:
            with hooks.observing("the gradients of Keras"):
                watcher.see_gradients(pairs := list(pairs))
            return type(optimizer).apply_gradients(optimizer, pairs, *rest, **keywords)

        # Keras tracks what is assigned to its objects, so these go past that.
        watched: dict[str, tuple[Any, Any]] = {"train_step": (self, train_step)}
        if optimizer:  # Without one, Keras itself says that the model was not compiled.
            watched["apply_gradients"] = optimizer, apply_gradients
        for name, (owner, function) in watched.items():
            vars(owner)[name] = function
        try:
            with events.during(Training(run)), phase("forward"):
                return original(**options)
        finally:
            for name, (owner, _) in watched.items():
                del vars(owner)[name]
            self.train_function = None

    @wrap(keras.Model, "evaluate")
    def evaluate(original: Any, self: Any, x: Any = None, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        if code.called_by_user() and mode.cuts_loops:
            x, y, kwargs = _shortened(evidence, x), _shortened(evidence, y), kwargs | {"steps": _steps_for(x)}
        return original(self, x, y, *args, **kwargs)


def install(hooks: Hooks, rehearsal: Rehearsal) -> None:
    for package in KERAS_PACKAGES:
        hooks.when_imported(package, lambda keras: _patch(hooks, rehearsal, keras))
