"""Where no model runs, a Trainer only says what it would run. What it is given may be absent."""

import dataclasses
import inspect
from functools import partial
from typing import Any

import transformers

from diagnose.rehearsal.core import Events, Hooks, JobCode
from diagnose.rehearsal.core.origins import SAVED_TIE
from diagnose.rehearsal.events import ModelWanted, Uses, WouldRun
from diagnose.rehearsal.standins.absent import Absent, Missing, require

_TIED_BY_DEFAULT = {"t5": True, "mt5": False, "umt5": True}
_DECIDE_THE_SIZE = (
    *("per_device_train_batch_size", "per_device_eval_batch_size", "gradient_accumulation_steps", "n_ipu", "fp32"),
    *("ipu_config_overrides", "gradient_checkpointing", "generation_max_length", "generation_num_beams"),
)


def keep_saved_tie(hooks: Hooks) -> None:
    """transformers 5 ties the head of every T5, whatever the checkpoint says. On IPUs, an untied one is real."""

    def watch(name: str, module: Any) -> None:
        @hooks.wrap(getattr(module, f"{name.upper()}Config"), "__init__")
        def initialise(original: Any, self: Any, *args: Any, **kwargs: Any) -> None:
            saved = kwargs.pop(SAVED_TIE, kwargs.get("tie_word_embeddings", _TIED_BY_DEFAULT[name]))
            original(self, *args, **kwargs)
            setattr(self, SAVED_TIE, bool(saved))

    for name in _TIED_BY_DEFAULT:
        hooks.when_imported(f"transformers.models.{name}.configuration_{name}", partial(watch, name))


def use_defaults_for_absent(args: Any) -> None:
    for each in dataclasses.fields(args):
        if isinstance(value := getattr(args, each.name, None), Absent):
            setattr(args, each.name, require(value) if each.name in _DECIDE_THE_SIZE else each.default)


class OutlinedTrainer:
    def __init__(
        self, code: JobCode, events: Events, initialise: Any, trainer: Any, /, *args: Any, **kwargs: Any
    ) -> None:
        given = inspect.signature(initialise).bind(trainer, *args, **kwargs).arguments
        self._events, self._trainer = events, trainer
        self._absent = {name for name, value in given.items() if isinstance(value, Absent)}
        events.ask(Uses((require(given["args"]),)))
        if given["model"] is not None:
            given["model"] = events.ask(ModelWanted(given["model"])).model
        left_out = ("self", "callbacks", "optimizers", *(self._absent - {"model"}))
        empty: dict[str, Any] = {name: [] for name in self._absent if name.endswith("_dataset")}
        initialise(trainer, **{name: value for name, value in given.items() if name not in left_out} | empty)
        self._details = {
            "site": code.recall(trainer).site,
            "available": getattr(trainer.args, "n_ipu", None),
            "arguments_built": code.recall(trainer.args),
        }
        # On the instance, so that a subclass's own versions do not run either.
        vars(trainer).update(train=self.train, evaluate=self.evaluate, predict=self.predict)

    def _add(self, trains: bool, data: Any, generation: dict[str, Any] | None = None) -> Absent:
        trainer, settings = self._trainer, self._trainer.args

        def batches() -> Any:
            if "data_collator" in self._absent or ("train_dataset" in self._absent and trains):
                raise Missing(None)
            if trains:
                return trainer.get_train_dataloader()
            return trainer.get_eval_dataloader(next(iter(data.values())) if isinstance(data, dict) else require(data))

        rows = settings.per_device_train_batch_size if trains else settings.per_device_eval_batch_size
        config, in_float32 = getattr(trainer, "ipu_config", None), getattr(settings, "fp32", False)
        self._events.ask(WouldRun(trainer.model, config, trains, rows, batches, generation, in_float32, self._details))
        return Absent(None)

    def _generation(self, options: dict[str, Any], wants_predictions: bool) -> dict[str, Any] | None:
        settings = self._trainer.args
        generates = isinstance(self._trainer, transformers.Seq2SeqTrainer) and settings.predict_with_generate
        if not (generates and wants_predictions) or settings.prediction_loss_only:
            return None
        return {"max_length": settings.generation_max_length, "num_beams": settings.generation_num_beams} | options

    def train(self, *_: Any, **__: Any) -> Absent:
        self._add(True, None)
        return Absent(None) if self._trainer.args.eval_strategy == "no" else self.evaluate()

    def evaluate(self, eval_dataset: Any = None, *_: Any, **options: Any) -> Absent:
        has_metrics = self._trainer.compute_metrics is not None or "compute_metrics" in self._absent
        data = self._trainer.eval_dataset if eval_dataset is None else eval_dataset
        return self._add(False, data, self._generation(options, has_metrics))

    def predict(self, test_dataset: Any = None, *_: Any, **options: Any) -> Absent:
        return self._add(False, test_dataset, self._generation(options, True))
