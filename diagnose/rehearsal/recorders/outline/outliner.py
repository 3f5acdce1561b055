"""Notes each model that the job would run, with its config and its micro-batch."""

import copy
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, NoReturn

import torch
import transformers

from diagnose.jobs.overrides import TASKS, task_named
from diagnose.memory.device.shape import Shape
from diagnose.memory.ipu.fields import intended_modes
from diagnose.memory.ipu.records import ConfigUse, Mode, Pipeline, Workload
from diagnose.rehearsal.core import Events, JobCode, Unavailable
from diagnose.rehearsal.core.models import library_model
from diagnose.rehearsal.events import ModelWanted, OptimizerMade, Uses, WouldCall, WouldPipe, WouldRun
from diagnose.rehearsal.protocol import Request
from diagnose.rehearsal.recorders.outline.anatomy import anatomy_of, core_of
from diagnose.rehearsal.recorders.outline.lengths import declared_lengths, fixed_length, shape_of_batch, shapes_of
from diagnose.rehearsal.recorders.outline.tolerance import Tolerance
from diagnose.rehearsal.standins.absent import Absent, Missing, require

_DEFAULT_NEW_TOKENS = 20


def _assume(pipeline: Pipeline, assumption: str) -> None:
    if assumption not in pipeline.assumptions:
        pipeline.assumptions.append(assumption)


def _load(name: str, task: str | None) -> Any:
    if task:
        return getattr(transformers, TASKS[task]).from_pretrained(name, trust_remote_code=False)
    saved = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False).architectures or [""]
    if not hasattr(transformers, saved[0]):
        raise Unavailable(f"the config of {name} does not tell what it is for. Give --task")
    return getattr(transformers, saved[0]).from_pretrained(name)


class Outliner:
    def __init__(self, request: Request, code: JobCode, events: Events, tolerance: Tolerance) -> None:
        self._code, self._tolerance, self._overrides = code, tolerance, request.overrides
        self._is_for_ipus = "optimum.graphcore" in request.imports
        self._optimizers: list[Any] = []
        events.on(OptimizerMade, lambda made: self._optimizers.append(made.optimizer))
        events.on(Uses, lambda uses: tolerance.require_intact(*uses.things))
        events.on(ModelWanted, lambda wanted: setattr(wanted, "model", self.model_for(wanted.model)))
        events.on(WouldRun, self._add_run)
        events.on(WouldCall, self._consider_call)
        events.on(WouldPipe, self._add_pipeline)

    def _add_run(self, run: WouldRun) -> None:
        self._tolerance.require_intact(run.model, run.config)
        pipeline = self.start(run.model, run.config and run.config.use, **run.details)
        rows, length, target = self.shape(pipeline, run.model, run.rows, run.batches)
        workload = Workload("train" if run.trains else "inference", rows, length or None, target or None)
        self.add(pipeline, run.model, replace(workload, fp32=run.in_float32), run.generation)

    def _consider_call(self, call: WouldCall) -> None:
        if call.trains is not None:
            self._add_call(call, call.trains)
        if library_model(call.model) is not None:
            # A loop may train a model that it never takes out of evaluation mode.
            groups = (group for optimizer in self._optimizers for group in optimizer.param_groups)
            optimized = {id(each) for group in groups for each in group["params"]}
            learns = call.model.training or not optimized.isdisjoint(map(id, call.model.parameters()))
            self._add_call(call, learns and torch.is_grad_enabled())

    def model_for(self, model: Any) -> Any:
        """The job's own, unless the command line names another model or task."""
        name, task = self._overrides.model, self._overrides.task
        if not (name or task):
            self._tolerance.require_intact(model)
            return require(model)
        if isinstance(model, torch.nn.Module) and not task:
            auto = (getattr(transformers, each) for each in TASKS.values())
            kinds = (each for each in auto if type(core_of(model)) is each._model_mapping.get(type(model.config), None))
            if kind := next(kinds, None):
                return kind.from_pretrained(name, trust_remote_code=False)
        return _load(name or core_of(require(model)).name_or_path, task)

    def start(self, model: Any, config: ConfigUse | None, **details: Any) -> Pipeline:
        details.setdefault("site", self._code.site())
        pipeline = Pipeline(anatomy_of(model), copy.deepcopy(config), **details)
        pipelines = self._tolerance.outline.pipelines
        known = next((each for each in pipelines if replace(each, workloads=[], assumptions=[]) == pipeline), None)
        pipelines += [] if known else [pipeline]
        return known or pipeline

    def add(self, pipeline: Pipeline, model: Any, workload: Workload, generation: dict[str, Any] | None = None) -> None:
        """`generation` holds the options of a workload that generates."""
        config, overrides = core_of(model).config, self._overrides
        if generation is not None:
            defaults = core_of(model).generation_config
            options = vars(defaults) | {name: value for name, value in generation.items() if value is not None}
            prompt = 0 if config.is_encoder_decoder else overrides.seq_len or workload.length or 0
            new = require(options.get("max_new_tokens"))
            limit = prompt + new if new else require(options.get("max_length")) or workload.target
            workload = replace(workload, generates=True, beams=require(options.get("num_beams")) or 1, target=limit)
        length = fixed_length(config) or overrides.seq_len or workload.length
        target = overrides.target_len or workload.target
        if pipeline.anatomy.has_decoder and not target and length:
            target = getattr(config, "max_target_positions", length)
            _assume(pipeline, f"targets of {target:,} tokens (see --target-len)")
        masked = getattr(config, "max_num_masked_tokens", None) if workload.mode == "train" else None
        rows = overrides.batch_size or workload.rows
        workload = replace(workload, rows=rows, length=length, target=target, scored_positions=masked)
        if workload not in pipeline.workloads:
            pipeline.workloads.append(workload)

    def shape(self, pipeline: Pipeline, model: Any, rows: int, batches: Callable[[], Iterable[Any]]) -> Shape:
        """From the job's own batches, or else from the lengths that its source declares."""
        try:
            shapes = shapes_of(core_of(model), batches())
        except Exception as error:
            shapes = []
            self._tolerance.cause_of(error)
        if len({shape[1:] for shape in shapes}) > 1:
            _assume(pipeline, f"batches padded to the longest of the first {len(shapes)}, as IPUs need one shape")
        if shapes:
            return Shape(max(rows, *(each.rows for each in shapes)), *map(max, list(zip(*shapes, strict=True))[1:]))
        length, target = declared_lengths(self._code)
        if length and not self._overrides.seq_len:
            _assume(pipeline, "the lengths that the source gives its tokenizer, since no batch could be made")
        return Shape(rows, length or 0, (target or 0) if pipeline.anatomy.has_decoder else 0)

    def _add_call(self, call: WouldCall, trains: bool) -> NoReturn:
        """A call by the job itself. It has no result, so the statement around it is passed over."""
        model, args, kwargs, generates = call.model, call.args, call.kwargs, call.generates
        config = getattr(model, "ipu_config", None)
        if config or not self._is_for_ipus:
            model = model if config else self.model_for(model)
            main = core_of(model).main_input_name
            batch = {main: args[0] if args else kwargs.get("inputs")} | kwargs
            try:
                rows, length, target = shape_of_batch(core_of(model), batch | {main: require(batch[main])})
                pipeline = self.start(model, config and config.use)
            except Exception as error:
                self._tolerance.give_up(error)
            fp32 = bool(config) and next(model.parameters()).dtype == torch.float32
            mode: Mode = "train" if trains else "inference"
            workload = Workload(mode, max(rows // call.micro_batches, 1), length or None, target or None, fp32=fp32)
            if generates and not (kwargs.get("max_length") or core_of(model).generation_config.max_length):
                kwargs = {"max_new_tokens": _DEFAULT_NEW_TOKENS} | kwargs
            self.add(pipeline, model, workload, kwargs if generates else None)
            if not config:
                _assume(pipeline, "every batch has the shape of the first")
        raise Missing(None)

    def _add_pipeline(self, asked: WouldPipe) -> None:
        task, model, options = asked.task, asked.model, asked.options
        if isinstance(model, str):
            model = _load(self._overrides.model or model, self._overrides.task or (task and task_named(task)))
        else:
            model = self.model_for(model)
        pipeline = self.start(model, asked.config)

        def call(*_: Any, **more: Any) -> Absent:
            given, generates = options | more, core_of(model).can_generate()
            length = given.get("max_input_length") or given.get("max_seq_len")
            length = length or (None if generates else given.get("max_length"))
            if not (length or self._overrides.seq_len) and (
                length := getattr(model.config, "max_position_embeddings", 0)
            ):
                _assume(pipeline, f"inputs of {length:,} tokens, the most that the model takes (see --seq-len)")
            fp32 = not given.get("fp16", True)
            workload = Workload("inference", given.get("batch_size") or 1, length or None, fp32=fp32)
            self.add(pipeline, model, workload, given if generates else None)
            return Absent(None)

        asked.pipeline = _Pipeline(call)

    def add_config(self, config: Any) -> None:
        """A config with no job around it, or a model with neither."""
        model, use = self.model_for(None), config and config.use
        accumulates = use is None or "gradient_accumulation_steps" in use.given
        pipeline, chosen = self.start(model, use, accumulation_known=accumulates), self._overrides.mode
        intended = intended_modes(use.given) if use else {"train", "inference"}
        if chosen == "train" or (chosen is None and "train" in intended):
            self.add(pipeline, model, Workload("train", 1, None))
        if chosen != "train":
            generates = chosen != "inference" and core_of(model).can_generate()
            if chosen == "generation" and not generates:
                raise Unavailable(f"{type(model).__name__} cannot generate. Give another --task or --mode")
            workload = Workload("inference", 1, None, certain=chosen is not None or "inference" in intended)
            self.add(pipeline, model, workload, {} if generates else None)


class _Pipeline(Absent):
    def __init__(self, call: Callable[..., Absent]) -> None:
        super().__init__(None)
        self._call = call

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)
