"""Routes each use of a Trainer, and each call of a model, to the Outliner."""

import builtins
import dataclasses
import inspect
from typing import Any

import torch
import transformers
from transformers import Trainer

from diagnose.jobs.magics import SIZE_CONFIG
from diagnose.memory.ipu.records import Mode, Workload
from diagnose.rehearsal.outlining.absent import Absent, Lacking, require
from diagnose.rehearsal.outlining.anatomy import keep_saved_tie
from diagnose.rehearsal.outlining.outliner import Outliner
from diagnose.rehearsal.outlining.tolerance import Tolerance
from diagnose.rehearsal.stage import Stage
from diagnose.rehearsal.standins.arguments import ArgumentSites
from diagnose.rehearsal.standins.weightless import Weightless, go_weightless

_DECIDE_THE_SIZE = (
    *("per_device_train_batch_size", "per_device_eval_batch_size", "gradient_accumulation_steps", "n_ipu", "fp32"),
    *("ipu_config_overrides", "gradient_checkpointing", "generation_max_length", "generation_num_beams"),
)


class _OutlinedTrainer:
    def __init__(self, stage: Stage, trainer: Any, absent: set[str]) -> None:
        self._outliner: Outliner = stage.shared(Outliner)
        self._tolerance: Tolerance = stage.shared(Tolerance)
        self._trainer, self._absent = trainer, absent
        self._config = getattr(trainer, "ipu_config", None)
        self._arguments_built = stage.shared(ArgumentSites).of(trainer.args)
        self._site = stage.built(trainer).site
        # On the instance, so that a subclass's own versions do not run either.
        vars(trainer).update(train=self.train, evaluate=self.evaluate, predict=self.predict)

    def _add(self, mode: Mode, data: Any, generation: dict[str, Any] | None = None) -> Absent:
        trainer, settings, outliner = self._trainer, self._trainer.args, self._outliner

        def batches() -> Any:
            if "data_collator" in self._absent or ("train_dataset" in self._absent and mode == "train"):
                raise Lacking(None)
            if mode == "train":
                return trainer.get_train_dataloader()
            return trainer.get_eval_dataloader(next(iter(data.values())) if isinstance(data, dict) else require(data))

        self._tolerance.require_intact(trainer.model, self._config)
        pipeline = outliner.start(
            trainer.model,
            self._config and self._config.use,
            site=self._site,
            available=getattr(settings, "n_ipu", None),
            arguments_built=self._arguments_built,
        )
        rows = settings.per_device_train_batch_size if mode == "train" else settings.per_device_eval_batch_size
        rows, length, target = outliner.shape(pipeline, trainer.model, rows, batches)
        workload = Workload(mode, rows, length or None, target or None, fp32=getattr(settings, "fp32", False))
        outliner.add(pipeline, trainer.model, workload, generation)
        return Absent(None)

    def _generation(self, options: dict[str, Any], wants_predictions: bool) -> dict[str, Any] | None:
        settings = self._trainer.args
        generates = isinstance(self._trainer, transformers.Seq2SeqTrainer) and settings.predict_with_generate
        if not (generates and wants_predictions) or settings.prediction_loss_only:
            return None
        return {"max_length": settings.generation_max_length, "num_beams": settings.generation_num_beams} | options

    def train(self, *_: Any, **__: Any) -> Absent:
        self._add("train", None)
        return Absent(None) if self._trainer.args.eval_strategy == "no" else self.evaluate()

    def evaluate(self, eval_dataset: Any = None, *_: Any, **options: Any) -> Absent:
        has_metrics = self._trainer.compute_metrics is not None or "compute_metrics" in self._absent
        data = self._trainer.eval_dataset if eval_dataset is None else eval_dataset
        return self._add("inference", data, self._generation(options, has_metrics))

    def predict(self, test_dataset: Any = None, *_: Any, **options: Any) -> Absent:
        return self._add("inference", test_dataset, self._generation(options, True))


def _install_trainers(stage: Stage) -> None:
    outliner: Outliner = stage.shared(Outliner)

    @stage.patches.wrap(transformers.TrainingArguments, "__post_init__")
    def with_defaults(original: Any, self: Any) -> None:
        for each in dataclasses.fields(self):
            if isinstance(value := getattr(self, each.name, None), Absent):
                setattr(self, each.name, require(value) if each.name in _DECIDE_THE_SIZE else each.default)
        original(self)

    @stage.patches.wrap(Trainer, "__init__")
    def without_the_absent(original: Any, *args: Any, **kwargs: Any) -> None:
        given = inspect.signature(original).bind(*args, **kwargs).arguments
        absent = {name for name, value in given.items() if isinstance(value, Absent)}
        stage.shared(Tolerance).require_intact(require(given.get("args")))
        if given.get("model") is not None:
            given["model"] = outliner.model_for(given["model"])
        left_out = ("callbacks", "optimizers", *(absent - {"model"}))
        empty: dict[str, Any] = {name: [] for name in absent if name.endswith("_dataset")}
        original(**{name: value for name, value in given.items() if name not in left_out} | empty)
        _OutlinedTrainer(stage, given["self"], absent)


def install(stage: Stage) -> None:
    outliner: Outliner = stage.shared(Outliner)
    go_weightless(stage, Weightless())
    keep_saved_tie(stage)
    _install_trainers(stage)
    setattr(builtins, SIZE_CONFIG, outliner.add_config)

    optimized: set[int] = set()  # A loop may train a model that it never takes out of evaluation mode.

    @stage.patches.wrap(torch.optim.Optimizer, "add_param_group")
    def note_parameters(original: Any, self: Any, group: Any) -> None:
        original(self, group)
        optimized.update(map(id, self.param_groups[-1]["params"]))

    @stage.patches.wrap(torch.nn.Module, "_call_impl")
    def call(original: Any, module: Any, /, *args: Any, **kwargs: Any) -> Any:
        if any(isinstance(each, transformers.PreTrainedModel) for each in module.modules()):
            learns = module.training or not optimized.isdisjoint(map(id, module.parameters()))
            outliner.add_call(module, args, kwargs, trains=learns and torch.is_grad_enabled())
        return original(module, *args, **kwargs)

    def generate(_: Any, model: Any, *args: Any, **kwargs: Any) -> None:
        outliner.add_call(model, args, kwargs, trains=False, generates=True)

    stage.patches.wrap(transformers.GenerationMixin, "generate")(generate)
    stage.patches.when_imported(
        "transformers.models.whisper.generation_whisper",
        lambda module: stage.patches.wrap(module.WhisperGenerationMixin, "generate")(generate),
    )
