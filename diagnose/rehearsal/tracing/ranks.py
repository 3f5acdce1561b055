"""Makes the trace that of one rank: accelerate wraps the model in DDP or FSDP, and formulas stand in for ZeRO."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from unittest import mock

import torch
import transformers
from accelerate import Accelerator, DistributedType, FullyShardedDataParallelPlugin
from accelerate.state import AcceleratorState
from torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks import noop_hook
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils._pytree import tree_map_only

from diagnose.jobs import sharding_files
from diagnose.memory.sharding import zero_buckets, zero_states
from diagnose.records.sharding import Launch, Ranks, Sharding
from diagnose.rehearsal.blocks import counts_of
from diagnose.rehearsal.stage import Stage
from diagnose.rehearsal.standins.arguments import ArgumentSites
from diagnose.rehearsal.standins.pretrained import located
from diagnose.rehearsal.stops import Unavailable
from diagnose.rehearsal.tracing.collectives import join_group
from diagnose.rehearsal.tracing.sections import Sections

_FSDP1_STRATEGIES = {0: "NO_SHARD", 2: "SHARD_GRAD_OP", 3: "FULL_SHARD"}
_DEFAULT_FSDP = 2 if hasattr(transformers.TrainingArguments, "_apply_legacy_fsdp_to_config") else 1


def _plugin(sharding: Sharding, precision: str) -> Any:
    """Offload is left out, since every tensor here is on the CPU already."""
    options: dict[str, Any] = {"reshard_after_forward": sharding.stage == 3}
    if sharding.method == "fsdp1":
        options = {"sharding_strategy": _FSDP1_STRATEGIES[sharding.stage], "use_orig_params": True}
        options |= {"backward_prefetch": sharding.backward_prefetch, "forward_prefetch": sharding.forward_prefetch}
    plugin = FullyShardedDataParallelPlugin(
        fsdp_version=int(sharding.method[-1]),
        auto_wrap_policy=sharding.wrap_policy,
        transformer_cls_names_to_wrap=list(sharding.wrapped_classes) or None,
        min_num_params=sharding.min_parameters,
        activation_checkpointing=sharding.checkpointing,
        **options,
    )
    if precision != "no":
        plugin.set_mixed_precision(precision)
    return plugin


class Rank:
    def __init__(self, stage: Stage) -> None:
        assert stage.request.target
        self._stage = stage
        self._sections: Sections = stage.shared(Sections)
        self._tracer, self._ledger = self._sections.tracer, self._sections.tracer.ledger
        self._count = stage.request.target.count or 1
        self.launch = stage.request.launch or Launch()
        self.sharding = self.launch.sharding
        self._origin: dict[str, Any] = {"origin": "launcher"} if self.sharding.method != "ddp" else {}
        self._elsewhere: set[int] = set()  # Allocations that are in RAM, or that a formula stands for.

    def _read(self, setting: Any) -> tuple[Mapping[str, Any], str | None]:
        """A dict, JSON text or a path. Also gives the path if a fix may edit that file."""
        if not isinstance(setting, str | os.PathLike):
            return setting or {}, None
        if os.fspath(setting).lstrip().startswith("{"):
            return json.loads(os.fspath(setting)), None
        path, code = located(self._stage, setting), self._stage.request.code
        file = self._stage.shadow.real(os.path.realpath(path))
        if file in code and not self._stage.shadow.was_written(path):
            return json.loads(code[file]), file
        with open(path, "rb") as stream:
            return json.load(stream), None

    def read_arguments(self, written: Mapping[str, Any]) -> None:
        try:
            if written.get("deepspeed"):
                values, file = self._read(written["deepspeed"])
                sharding = sharding_files.from_deepspeed(values)
            elif written.get("fsdp"):
                values, file = self._read(written.get("fsdp_config"))
                sharding = sharding_files.from_fsdp_arguments(written["fsdp"], values, _DEFAULT_FSDP)
            else:
                return
        except ValueError as error:
            raise Unavailable(f"the job's DeepSpeed or FSDP config cannot be read: {error}. Correct it") from None
        self.sharding, self._origin = sharding, {"origin": "arguments", "file": file}

    @property
    def is_sharded(self) -> bool:
        return self.sharding.method != "ddp"

    @property
    def _is_quantized(self) -> bool:
        return any(each.quantized for each in self._tracer.trace.models)

    def _join(self) -> None:
        if not torch.distributed.is_initialized():
            join_group(
                self._stage, self._count // self.launch.machines if self.sharding.within_machine else self._count
            )

    def configure(self, accelerator: Any) -> None:
        """A CPU accelerator that says it uses FSDP takes accelerate's real path for that."""
        if self.sharding.method in ("fsdp1", "fsdp2") and self._is_quantized:
            self._tracer.cannot_model("FSDP with quantized weights, in whose place DDP was traced")
            self.sharding = Sharding(precision=self.sharding.precision)
        if self.sharding.method in ("fsdp1", "fsdp2"):
            self._join()
            accelerator.state.fsdp_plugin = _plugin(self.sharding, accelerator.mixed_precision)
            accelerator.state.distributed_type = DistributedType.FSDP

    def note(self, accelerator: Any, model: Any) -> Ranks | None:
        """The first model that trains is the one that is described. Its sharding is traced from here on."""
        tracer, sharding = self._tracer, self.sharding
        if next(model.parameters(), None) is None:
            return None
        is_mixed = bool(sharding.precision) or accelerator.mixed_precision != "no"
        ranks = Ranks(sharding, counts_of(model), self.launch.machines, self._stage.site(), is_mixed, **self._origin)
        tracer.trace.ranks = tracer.trace.ranks or ranks
        tracer.trace.unmodelled[:] = [each for each in tracer.trace.unmodelled if each not in ("`deepspeed`", "`fsdp`")]
        if self._count > 1 or self.is_sharded:
            tracer.assume(f"this is one of {self._count} ranks under {sharding}")
        for feature in sharding.unmodelled:
            tracer.cannot_model(feature)
        if self._is_quantized and sharding.method.startswith("fsdp"):
            raise Unavailable("FSDP cannot be traced with quantized weights. Leave out --launcher to trace DDP")
        if self.is_sharded and self._is_quantized:
            tracer.cannot_model("the sharding of quantized weights")
        return ranks

    @contextmanager
    def wrapping(self, on_device: bool | None = True) -> Iterator[None]:
        with self._sections.lasting("loading"), self._ledger.making("weights"), self._tracer.placing(on_device):
            yield

    def under_ddp(self, prepare: Any, accelerator: Any, model: Any) -> Any:
        model = prepare(accelerator, model)
        if self._count == 1 or not any(each.requires_grad for each in model.parameters()):
            return model
        self._join()
        options = accelerator.ddp_handler.to_kwargs() if accelerator.ddp_handler else {}
        # Comparing the ranks' shapes needs real answers from the others.
        with self.wrapping(), mock.patch("torch.nn.parallel.distributed._verify_param_shape_across_processes"):
            model = torch.nn.parallel.DistributedDataParallel(model, **options)
        model.register_comm_hook(None, noop_hook)  # The fake group's reductions have no result.
        return model

    def under_zero(self, prepare: Any, accelerator: Any, model: Any, ranks: Ranks, trains: bool) -> Any:
        """DeepSpeed casts the model itself, and uses no autocast."""
        precision = ranks.sharding.precision or accelerator.mixed_precision
        dtype = {"bf16": torch.bfloat16, "fp16": torch.float16}.get(precision, torch.float32)
        counts = ranks.counts if trains else replace(ranks.counts, trainable=0)
        with self.wrapping(), mock.patch.object(accelerator, "native_amp", False):
            first = len(self._ledger.sizes)
            model = prepare(accelerator, model if getattr(model, "is_quantized", False) else model.to(dtype))
            self._elsewhere.update(range(first, len(self._ledger.sizes)), map(self._ledger.number, model.parameters()))
            sizes: dict[Any, int] = zero_states(ranks.sharding, counts, self._count, ranks.is_mixed)
            sizes["workspace"] = zero_buckets(ranks.sharding, counts, ranks.is_mixed) * trains
            for category, size in sizes.items():
                with self._ledger.making(category):
                    self._elsewhere.discard(self._ledger.add(size, "zero"))

        def cast(_: Any, args: Any, kwargs: Any) -> Any:
            return tree_map_only(torch.Tensor, lambda x: x.to(dtype) if x.is_floating_point() else x, (args, kwargs))

        model.register_forward_pre_hook(cast, with_kwargs=True)
        self._tracer.assume("DeepSpeed's published formulas for the weights, gradients and optimizer state")
        return model

    def after_step(self, optimizer: Any, *_: Any) -> None:
        if self.sharding.method == "zero" and "Adam" not in type(optimizer).__name__:
            self._tracer.cannot_model(f"ZeRO with {type(optimizer).__name__}, in whose place AdamW was counted")
        if not self.sharding.is_traced:
            parameters = (each for group in optimizer.param_groups for each in group["params"])
            self._elsewhere.update(self._ledger.number(each.grad) for each in parameters if each.grad is not None)

    def under_fsdp1(self, prepare: Any, accelerator: Any, model: Any) -> Any:
        """It flattens the weights, so their shapes are noted here: a gradient must not pass for an activation."""
        shapes = {tuple(each.shape) for each in model.parameters()}
        with self.wrapping():
            model = prepare(accelerator, model)
        for unit in model.fsdp_modules(model):
            if (flat := unit._flat_param) is not None:
                shapes |= {tuple(flat._unpadded_unsharded_size), *((size,) for size in flat._numels)}
        self._sections.weight_shapes |= shapes | {shape[::-1] for shape in shapes}
        self.note_shards(model)
        return model

    def note_shards(self, model: Any) -> None:
        if self.sharding.offloads:
            self._elsewhere.update(map(self._ledger.number, model.parameters()))
            self._tracer.assume("offload takes the shards, their gradients and the optimizer off the GPU entirely")

    def finish(self) -> None:
        columns, sharding = self._tracer.trace.allocations, self.sharding
        if not sharding.is_traced:
            replaced = ("optimizer", "gradients") if sharding.method == "zero" else ("optimizer",)
            for number, (operation, _, _) in enumerate(self._ledger.origins):
                if number in self._elsewhere or (columns.category[number] in replaced and operation != "zero"):
                    columns.size[number] = 0


def _install_trainer(stage: Stage, rank: Rank) -> None:
    wrap = stage.patches.wrap

    @wrap(transformers.TrainingArguments, "__post_init__")
    def with_launchers_precision(original: Any, self: Any) -> None:
        precision = rank.launch.sharding.precision
        if precision and not (self.fp16 or self.bf16):
            setattr(self, precision, True)
        original(self)

    @wrap(transformers.Trainer, "__init__")
    def read_arguments(
        original: Any, self: Any, model: Any = None, args: Any = None, *more: Any, **kwargs: Any
    ) -> None:
        rank.read_arguments(stage.shared(ArgumentSites).as_written.get(id(args), {}))
        if args is not None and rank.sharding.method.startswith("fsdp"):
            args.fsdp_config = {"xla": False, "xla_fsdp_v2": False}
        original(self, model, args, *more, **kwargs)

    @wrap(transformers.Trainer, "_move_model_to_device")
    def unless_sharded(original: Any, *args: Any) -> None:
        if not rank.is_sharded:
            original(*args)

    @wrap(transformers.Trainer, "save_model")
    @wrap(transformers.PreTrainedModel, "save_pretrained")
    def unless_spread(original: Any, *args: Any, **kwargs: Any) -> None:
        if not rank.sharding.method.startswith("fsdp"):  # Gathering the shards needs the other ranks.
            original(*args, **kwargs)


def install(stage: Stage) -> None:
    rank: Rank = stage.shared(Rank)
    wrap = stage.patches.wrap
    _install_trainer(stage, rank)
    stage.on_finish.append(rank.finish)
    register_optimizer_step_post_hook(rank.after_step)

    @wrap(Accelerator, "__init__")
    def configure(original: Any, self: Any, *args: Any, **kwargs: Any) -> None:
        if kwargs.get("fsdp_plugin") or kwargs.get("deepspeed_plugin"):
            raise Unavailable("the job makes its own FSDP or DeepSpeed plugin. Put its settings in --launcher FILE")
        if rank.launch.sharding.precision and stage.called_by_user() and not kwargs.get("mixed_precision"):
            kwargs["mixed_precision"] = rank.launch.sharding.precision
        original(self, *args, **kwargs)
        rank.configure(self)

    @wrap(AcceleratorState, "__init__")
    def stay_sharded(original: Any, self: Any, *args: Any, **kwargs: Any) -> None:
        """accelerate reads its state by making it again, which restores the type of a lone process."""
        original(self, *args, **kwargs)
        if getattr(self, "fsdp_plugin", None):
            self.distributed_type = DistributedType.FSDP

    @wrap(Accelerator, "_prepare_fsdp2", optional=True)  # An accelerate without it has no FSDP2.
    def under_fsdp2(original: Any, self: Any, *args: Any) -> Any:
        models = [each for each in args if isinstance(each, torch.nn.Module)]
        if not (models and rank.note(self, models[-1])):
            return original(self, *args)
        with rank.wrapping(None):  # The weights are upcast where they are, and only their shards move.
            prepared = original(self, *args)
        rank.note_shards(models[-1])
        return prepared

    @wrap(Accelerator, "prepare_model")
    def under_others(
        original: Any, self: Any, model: Any, device_placement: Any = None, evaluation_mode: bool = False
    ) -> Any:
        def prepare(accelerator: Any, module: Any) -> Any:
            return original(accelerator, module, device_placement, evaluation_mode)

        method = rank.sharding.method
        if getattr(model, "_is_accelerate_prepared", False) or not (ranks := rank.note(self, model)):
            return prepare(self, model)
        if method == "zero":
            return rank.under_zero(prepare, self, model, ranks, trains=not evaluation_mode)
        if evaluation_mode:
            return prepare(self, model.to("cuda") if rank.is_sharded else model)
        return (rank.under_ddp if method == "ddp" else rank.under_fsdp1)(prepare, self, model)

    @wrap(Accelerator, "no_sync")
    def without_reducing(original: Any, self: Any, model: Any) -> Any:
        """A lone process would reduce anyway, and FSDP1 keeps whole gradients when it does not."""
        return model.no_sync() if hasattr(model, "no_sync") else original(self, model)
