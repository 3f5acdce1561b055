"""Does to the imitated device what `from_pretrained`, a Trainer and a cache would do to the real one."""

import math
import os
import re
from collections.abc import Callable
from typing import Any

import torch
import transformers
import transformers.quantizers.base
from transformers.cache_utils import Cache

from diagnose.memory.device.trace import LoadedModel
from diagnose.records.evidence import Built
from diagnose.rehearsal.core import Events, Hooks, JobCode
from diagnose.rehearsal.core.cards import decided
from diagnose.rehearsal.core.models import SPREADING_MAPS
from diagnose.rehearsal.core.tensors import dtype_name
from diagnose.rehearsal.events import JobEnds, ModelLoaded, Placing
from diagnose.rehearsal.standins.device import fused, liger, quantized, tensor_parallel
from diagnose.rehearsal.standins.device.kernels import unpadded_attention
from diagnose.rehearsal.standins.device.rank import Rank
from diagnose.rehearsal.standins.device.tracer import Tracer
from diagnose.rehearsal.standins.quantization import (
    GPU_OPTIMIZERS,
    StateOnly,
    fused_expert_parameters,
    quantizable_layers,
    quantization_options,
    state_count,
)

_UNPADDED = "traced_unpadded"  # An attention implementation without a mask function gets no mask, like flash attention.
_PEFT_TASKS = {
    "ForSequenceClassification": "SEQ_CLS",
    "ForTokenClassification": "TOKEN_CLS",
    "ForQuestionAnswering": "QUESTION_ANS",
}
_RECURRENT = re.compile(r"Mamba.*Mixer|DeltaNet|DeltaAttention")
_OTHER_PARALLELISM = ("fsdp_size", "dp_replicate_size", "pp_size", "ep_size")
_UNMODELLED = ("deepspeed", "fsdp")  # Until the number of GPUs is known.


def _peft_task(model: Any) -> str | None:
    if model.can_generate() and model.main_input_name == "input_ids":
        return "SEQ_2_SEQ_LM" if model.config.is_encoder_decoder else "CAUSAL_LM"
    return next((task for ending, task in _PEFT_TASKS.items() if type(model).__name__.endswith(ending)), None)


def _keep_in_float32(model: Any) -> None:
    parts = [*(getattr(model, "_keep_in_fp32_modules_strict", None) or ())]
    parts += model._keep_in_fp32_modules or () if model.dtype == torch.float16 else ()
    for name, parameter in model.named_parameters() if parts else ():
        if any(f".{part}." in f".{name}." for part in parts):
            parameter.data = parameter.data.float()


def _dtype_of(name: Any) -> Any:
    return getattr(torch, str(name).removeprefix("torch."))


def _in_loading_order(name: str) -> list[str]:
    """transformers sorts a checkpoint's names, with layer 2 before layer 10."""
    return [part.zfill(9) if part.isdigit() else part for part in name.split(".")]


def _unstacks_experts(model: Any) -> bool:
    """For a few models, transformers turns the experts back into linear layers before it quantizes them."""
    known = getattr(transformers.quantizers.base, "MODULES_TO_PATCH_FOR_QUANTIZATION", {})
    methods = (known.get(type(each).__name__, {}).get("quantization_methods", ()) for each in model.modules())
    return any("bitsandbytes" in each for each in methods)


class Loading:
    def __init__(self, code: JobCode, events: Events, tracer: Tracer, rank: Rank | None) -> None:
        self._code, self._events, self._tracer, self._rank = code, events, tracer, rank

    def finish_model(self, loaded: ModelLoaded) -> None:
        model, options = loaded.model, loaded.options
        described = LoadedModel(
            Built(type(model).__name__, self._code.site()),
            parameters=sum(each.numel() for each in model.parameters()),
            dtype=dtype_name(model.dtype),
            task=_peft_task(model),
            fused_experts=fused_expert_parameters(model),
            can_fuse_loss=liger.can_fuse_loss(model),
        )
        self._tracer.models[model] = len(self._tracer.trace.models)
        self._tracer.trace.models.append(described)
        self._choose_attention(model, options.get("attn_implementation"))
        self._note_hub_kernels(model, options)
        _keep_in_float32(model)
        placement, quantization = options.get("device_map"), quantization_options(options)
        places = set(map(str, placement.values() if isinstance(placement, dict) else [placement]))
        # A checkpoint's own config gives a dict, and the job gives an object.
        form = self._format(quantization, is_packed_on_disk=isinstance(options.get("quantization_config"), dict))
        if form:
            described.quantized, described.packs_for_fsdp = True, bool(quantization.get("load_in_4bit"))
            is_bitsandbytes = quantization.get("load_in_4bit") or quantization.get("load_in_8bit")
            if described.fused_experts and (not is_bitsandbytes or _unstacks_experts(model)):
                described.fused_experts = 0
                self._tracer.cannot_model("the quantization of the model's experts")
            setattr(model, f"is_loaded_in_{form.bits}bit", True)
        is_distributed = self._distribute(model, options, is_quantized=form is not None)
        if form and self._waits_in_ram(form):
            for layer in list(quantizable_layers(model, quantization)):
                quantized.quantize(self._tracer, layer, form)
        elif is_distributed or quantization or not places <= {"None", "cpu", "disk"}:
            if len(places) > 1 or options.get("max_memory"):
                self._tracer.cannot_model("a model that is spread over several devices or offloaded")
            with self._events.during(Placing()), self._tracer.placing(True):
                self._place(model, quantization, form)
            weights = sum(each.untyped_storage().nbytes() for each in model.parameters())
            may_spread, target = not places.isdisjoint(SPREADING_MAPS), self._tracer.target
            if may_spread and decided(target, lambda card: weights > 0.9 * (card.memory or math.inf)):
                self._events.on(JobEnds, self._note_offloading)

    def _distribute(self, model: Any, options: dict[str, Any], is_quantized: bool) -> bool:
        """Returns whether `from_pretrained` spreads the model over ranks. Tensor parallelism alone is followed."""
        config, rank = options.get("distributed_config") or options, self._rank
        settings = config if isinstance(config, dict) else vars(config)
        others = [name for name in _OTHER_PARALLELISM if (settings.get(name) or 1) > 1]
        others += ["enable_sequence_parallel"] * bool(settings.get("enable_sequence_parallel"))
        plan, size = settings.get("tp_plan"), settings.get("tp_size") or 1
        size = rank.count if rank and plan and size == 1 else size
        if not others and size == 1 and (rank or not plan):
            return bool(plan)
        plan = plan if isinstance(plan, dict) else model._tp_plan or {}
        if others:
            self._tracer.cannot_model(f"`{others[0]}` of the model's `distributed_config`")
        elif rank is None or size != rank.count:
            self._tracer.cannot_model("tensor parallelism, unless --devices gives the number of its ranks")
        elif is_quantized or not tensor_parallel.can_divide(model, plan, size):
            self._tracer.cannot_model("this model's plan for tensor parallelism")
        else:
            tensor_parallel.divide(self._tracer, model, plan, size)
            rank.divides_layers = True
        return True

    def _note_offloading(self, _: JobEnds) -> None:
        """Weights that do not fit go to RAM. That serves for inference, but not for training."""
        if all(section.kind != "training" for section in self._tracer.trace.sections):
            self._tracer.cannot_model("the offloading of `device_map`")

    def _choose_attention(self, model: Any, name: Any) -> None:
        if isinstance(name, str) and ("flash" in name or "flex" in name):
            target = self._tracer.target
            if target.kind != "cuda" or target.capability < (8, 0):
                self._tracer.cannot_trace(f"`{name}`, which {target.name} cannot run")
            else:
                model.config._attn_implementation = _UNPADDED
                self._tracer.has_flash_attention |= "flash" in name
                self._tracer.assume(f"`{name}` needs what torch's own flash attention does")

    def _note_hub_kernels(self, model: Any, options: dict[str, Any]) -> None:
        """transformers fetches fused kernels for some layers, if it finds builds for the machine."""
        is_off = os.environ.get("USE_HUB_KERNELS", "1").upper() not in transformers.utils.ENV_VARS_TRUE_VALUES
        if self._tracer.target.kind != "cuda" or options.get("use_kernels") is False or is_off:
            return
        kinds = {type(each) for each in model.modules()}
        if any(_RECURRENT.search(kind.__name__) for kind in kinds):
            self._tracer.cannot_model("fused kernels for the model's recurrent layers")
        elif options.get("kernel_config") or (options.get("use_kernels") and not hasattr(model, "kernels_mode")):
            self._tracer.cannot_model("the job's choice of kernels from the Hub")
        elif options.get("use_kernels"):
            norms = filter(fused.is_rms_norm, model.modules())
            fused.fuse_norms([each for each in norms if getattr(each, "kernel_layer_name", None) == "RMSNorm"])
            fused.fuse_activations(model)
            self._tracer.assume("the Hub has fused norms and activations for this GPU, as `use_kernels` asks")
        elif hasattr(model, "kernels_mode") and any(hasattr(kind, "kernel_layer_name") for kind in kinds):
            self._tracer.assume("no fused kernels from the Hub, which would lower the activations")

    def _place(self, model: Any, quantization: dict[str, Any], form: quantized.Format | None) -> None:
        tracer, ledger = self._tracer, self._tracer.ledger
        layers = list(quantizable_layers(model, quantization)) if form else []
        first = len(ledger.sizes)
        if tracer.target.kind == "cuda":  # transformers reserves one block for all the weights, and frees it.
            saved = sum(each.weight.nbytes - each.weight.numel() * form.bits // 8 for each in layers) if form else 0
            ledger.remove(ledger.add(sum(each.nbytes for each in (*model.parameters(), *model.buffers())) - saved))
        if form:
            packed = {id(layer.weight): layer for layer in layers}
            for _, parameter in sorted(model.named_parameters(), key=lambda each: _in_loading_order(each[0])):
                if id(parameter) in packed:
                    quantized.quantize(tracer, packed[id(parameter)], form)
                else:
                    parameter.data = parameter.data.to("cuda")
        model.to("cuda")
        if tracer.target.kind == "mps" and tracer.target.torch_version >= (2, 9) and not form:
            tracer.trace.outside_allocator += range(first, len(ledger.sizes))

    def _waits_in_ram(self, form: quantized.Format) -> bool:
        """With FSDP's lean loading, transformers takes each packed weight off the device again."""
        rank = self._rank
        return bool(rank and rank.is_fsdp and rank.sharding.loads_leanly and form.storage_dtype.is_floating_point)

    def _format(self, options: dict[str, Any], is_packed_on_disk: bool) -> quantized.Format | None:
        method = str(getattr(options.get("quant_method"), "value", options.get("quant_method")))
        if options.get("load_in_4bit"):
            computed = _dtype_of(options.get("bnb_4bit_compute_dtype") or "float32")
            stored = _dtype_of(options.get("bnb_4bit_quant_storage") or "uint8")
            is_nested = bool(options.get("bnb_4bit_use_double_quant"))
            return quantized.Format(4, is_nested, computed, stored, is_packed_on_disk)
        if options.get("load_in_8bit"):
            return quantized.Format(8, is_packed_on_disk=is_packed_on_disk)
        if method in ("gptq", "awq") and options.get("bits") in (4, 8):
            self._tracer.assume(f"{method} weights need what bitsandbytes' do")
            return quantized.Format(options["bits"], is_packed_on_disk=True)
        if options and not options.get("dequantize") and method != "bitsandbytes":
            self._tracer.cannot_model(f"{method} quantization, in whose place whole weights were traced")
        return None


def install(hooks: Hooks, code: JobCode, events: Events, tracer: Tracer, rank: Rank | None) -> None:
    events.on(ModelLoaded, Loading(code, events, tracer, rank).finish_model)
    transformers.AttentionInterface.register(_UNPADDED, unpadded_attention(tracer))

    def as_on_mps(module: Any) -> None:
        module._is_torch_mps_available = tracer.target.kind == "mps" and tracer.target.torch_version >= (2, 13)

    hooks.when_imported("transformers.integrations.sdpa_attention", as_on_mps)

    @hooks.wrap(Cache, "update", "reorder_cache")
    def as_cache(original: Any, *args: Any, **kwargs: Any) -> Any:
        with tracer.ledger.making("cache"):
            return original(*args, **kwargs)


def install_trainer(
    hooks: Hooks, as_written: Callable[[Any], dict[str, Any]], tracer: Tracer, rank: Rank | None
) -> None:
    @hooks.wrap(transformers.Trainer, "_move_model_to_device")
    def to_target(original: Any, self: Any, model: Any, device: Any) -> None:
        if rank and rank.is_sharded:
            return
        written = as_written(self.args)
        tracer.stays_on_host = bool(written.get("use_cpu"))
        original(self, model, device if tracer.stays_on_host else "cuda")
        for name in filter(written.get, _UNMODELLED):
            tracer.cannot_model(f"`{name}`")
        for name in ("bf16_full_eval", "fp16_full_eval"):
            setattr(self.args, name, written.get(name, False))

    @hooks.wrap(transformers.Trainer, "create_optimizer")
    def with_real_state(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
        name = str(as_written(self.args).get("optim")).lower()
        if self.optimizer is None and self.optimizer_cls_and_kwargs is None and any(map(name.count, GPU_OPTIMIZERS)):
            if state_count(name) is None:
                tracer.cannot_model(f"the optimizer `{name}`, in whose place AdamW was traced")
            elif "bit" in name:  # The Trainer keeps the state of embeddings in 32 bits.
                tables = tuple(each.weight for each in self.model.modules() if isinstance(each, torch.nn.Embedding))
                self.optimizer_cls_and_kwargs = StateOnly, {"name": name, "full_precision": tables}
            if "paged" in name:
                tracer.assume("the paged optimizer's state moves to RAM when the GPU is full")
        return original(self, *args, **kwargs)
