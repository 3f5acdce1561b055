"""As one rank of several: accelerate wraps the model in DDP or FSDP, and formulas stand in for ZeRO."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any
from unittest import mock

import torch
from accelerate import Accelerator, DistributedType, FullyShardedDataParallelPlugin
from accelerate.state import AcceleratorState
from torch.utils._pytree import tree_map_only

from diagnose.memory.sharding import zero_buckets, zero_states
from diagnose.records.sharding import Ranks, Sharding
from diagnose.rehearsal.core import Hooks, Unavailable
from diagnose.rehearsal.standins.device import quantized
from diagnose.rehearsal.standins.device.rank import Rank

_FSDP1_STRATEGIES = {0: "NO_SHARD", 2: "SHARD_GRAD_OP", 3: "FULL_SHARD"}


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


def from_launcher(rank: Rank, options: Mapping[str, Any], is_the_jobs: bool) -> dict[str, Any]:
    if options.get("fsdp_plugin") or options.get("deepspeed_plugin"):
        raise Unavailable("the job makes its own FSDP or DeepSpeed plugin. Put its settings in --launcher FILE")
    precision = rank.launch.sharding.precision
    return {"mixed_precision": precision} if precision and is_the_jobs and not options.get("mixed_precision") else {}


def configure(rank: Rank, accelerator: Any) -> None:
    """A CPU accelerator that says it uses FSDP takes accelerate's real path for that."""
    if rank.is_fsdp and any(each.quantized and not each.packs_for_fsdp for each in rank.device.trace.models):
        rank.device.cannot_model("FSDP with weights other than bitsandbytes' 4-bit ones, in whose place DDP was traced")
        rank.sharding = Sharding(precision=rank.sharding.precision)
    if rank.is_fsdp:
        rank.join()
        accelerator.state.fsdp_plugin = _plugin(rank.sharding, accelerator.mixed_precision)
        accelerator.state.distributed_type = DistributedType.FSDP


def _under_ddp(rank: Rank, prepare: Any, accelerator: Any, model: Any) -> Any:
    model = prepare(accelerator, model)
    if rank.count == 1 or rank.divides_layers or not any(each.requires_grad for each in model.parameters()):
        return model
    rank.join()
    options = accelerator.ddp_handler.to_kwargs() if accelerator.ddp_handler else {}
    with rank.wrapping():
        return torch.nn.parallel.DistributedDataParallel(model, **options)


def _under_zero(rank: Rank, prepare: Any, accelerator: Any, model: Any, ranks: Ranks, trains: bool) -> Any:
    """DeepSpeed casts the model itself, and uses no autocast."""
    precision, ledger = ranks.sharding.precision or accelerator.mixed_precision, rank.device.ledger
    dtype = {"bf16": torch.bfloat16, "fp16": torch.float16}.get(precision, torch.float32)
    counts = ranks.counts if trains else replace(ranks.counts, trainable=0)
    with rank.wrapping(), mock.patch.object(accelerator, "native_amp", False):
        first = len(ledger.sizes)
        model = prepare(accelerator, model if getattr(model, "is_quantized", False) else model.to(dtype))
        rank.elsewhere.update(range(first, len(ledger.sizes)), map(ledger.number, model.parameters()))
        sizes: dict[Any, int] = zero_states(ranks.sharding, counts, rank.count, ranks.is_mixed)
        sizes["workspace"] = zero_buckets(ranks.sharding, counts, ranks.is_mixed) * trains
        for category, size in sizes.items():
            with ledger.making(category):
                rank.elsewhere.discard(ledger.add(size, "zero"))

    def cast(_: Any, args: Any, kwargs: Any) -> Any:
        return tree_map_only(torch.Tensor, lambda x: x.to(dtype) if x.is_floating_point() else x, (args, kwargs))

    model.register_forward_pre_hook(cast, with_kwargs=True)
    rank.device.assume("DeepSpeed's published formulas for the weights, gradients and optimizer state")
    return model


def _lay_out_packed_weights(rank: Rank, accelerator: Any, model: Any) -> None:
    with rank.wrapping(None):
        storage = quantized.lay_out_for_sharding(model)
    if storage is not None and storage.is_floating_point:  # Gathering in another type would spoil the packed bits.
        accelerator.state.fsdp_plugin.set_mixed_precision(storage, override=True)
    elif storage is not None:
        rank.device.assume("the 4-bit weights stay whole on each rank, since `bnb_4bit_quant_storage` is no float type")


def _under_fsdp1(rank: Rank, prepare: Any, accelerator: Any, model: Any) -> Any:
    _lay_out_packed_weights(rank, accelerator, model)
    shapes = {tuple(each.shape) for each in model.parameters()}
    with rank.wrapping():
        model = prepare(accelerator, model)
    rank.note_flat_shards(model, shapes)
    return model


def install(hooks: Hooks, rank: Rank) -> None:
    wrap = hooks.wrap

    @wrap(AcceleratorState, "__init__")
    def stay_sharded(original: Any, self: Any, *args: Any, **kwargs: Any) -> None:
        """accelerate reads its state by making it again, which restores the type of a lone process."""
        original(self, *args, **kwargs)
        if getattr(self, "fsdp_plugin", None):
            self.distributed_type = DistributedType.FSDP

    @wrap(Accelerator, "_prepare_fsdp2", optional=True)  # An accelerate without it has no FSDP2.
    def under_fsdp2(original: Any, self: Any, *args: Any) -> Any:
        models = [each for each in args if isinstance(each, torch.nn.Module)]
        if not (models and rank.note(models[-1], self.mixed_precision != "no")):
            return original(self, *args)
        _lay_out_packed_weights(rank, self, models[-1])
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
        if getattr(model, "_is_accelerate_prepared", False) or not (
            ranks := rank.note(model, self.mixed_precision != "no")
        ):
            return prepare(self, model)
        if method == "zero":
            return _under_zero(rank, prepare, self, model, ranks, trains=not evaluation_mode)
        if evaluation_mode:
            return prepare(self, model.to("cuda") if rank.is_sharded else model)
        return (_under_ddp if method == "ddp" else _under_fsdp1)(rank, prepare, self, model)

    @wrap(Accelerator, "no_sync")
    def without_reducing(original: Any, self: Any, model: Any) -> Any:
        """A lone process would reduce anyway, and FSDP1 keeps whole gradients when it does not."""
        return model.no_sync() if hasattr(model, "no_sync") else original(self, model)
