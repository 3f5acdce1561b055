"""Does to the imitated device what `from_pretrained`, a Trainer and a cache would do to the real one."""

import math
import re
from collections.abc import Callable
from typing import Any

import torch
import transformers
from transformers.cache_utils import Cache

from diagnose.memory.device.trace import LoadedModel
from diagnose.records.evidence import Built
from diagnose.rehearsal.core import Events, Hooks, JobCode
from diagnose.rehearsal.core.models import SPREADING_MAPS
from diagnose.rehearsal.core.tensors import dtype_name
from diagnose.rehearsal.events import JobEnds, ModelLoaded, Placing
from diagnose.rehearsal.standins.device import quantized
from diagnose.rehearsal.standins.device.kernels import unpadded_attention
from diagnose.rehearsal.standins.device.rank import Rank
from diagnose.rehearsal.standins.device.tracer import Tracer
from diagnose.rehearsal.standins.quantization import (
    GPU_OPTIMIZERS,
    StateOnly,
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
_UNMODELLED = ("use_liger_kernel", "deepspeed", "fsdp", "torch_compile", "activation_offloading")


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


class Loading:
    def __init__(self, code: JobCode, events: Events, tracer: Tracer) -> None:
        self._code, self._events, self._tracer = code, events, tracer

    def finish_model(self, loaded: ModelLoaded) -> None:
        model, options = loaded.model, loaded.options
        described = LoadedModel(
            Built(type(model).__name__, self._code.site()),
            parameters=sum(each.numel() for each in model.parameters()),
            dtype=dtype_name(model.dtype),
            task=_peft_task(model),
        )
        self._tracer.models[model] = len(self._tracer.trace.models)
        self._tracer.trace.models.append(described)
        self._choose_attention(model, options.get("attn_implementation"))
        self._note_hub_kernels(model, options)
        _keep_in_float32(model)
        placement, quantization = options.get("device_map"), quantization_options(options)
        places = set(map(str, placement.values() if isinstance(placement, dict) else [placement]))
        if quantization or not places <= {"None", "cpu", "disk"}:
            if len(places) > 1 or options.get("max_memory") or options.get("tp_plan"):
                self._tracer.cannot_model("a model that is spread over several devices or offloaded")
            with self._events.during(Placing()), self._tracer.placing(True):
                described.quantized = self._place(model, quantization)
            weights = sum(each.untyped_storage().nbytes() for each in model.parameters())
            if places & set(SPREADING_MAPS) and weights > 0.9 * (self._tracer.target.memory or math.inf):
                self._events.on(JobEnds, self._note_offloading)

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
        if self._tracer.target.kind != "cuda" or options.get("use_kernels") is False:
            return
        kinds = {type(each) for each in model.modules()}
        if any(_RECURRENT.search(kind.__name__) for kind in kinds):
            self._tracer.cannot_model("fused kernels for the model's recurrent layers")
        elif options.get("use_kernels") or options.get("kernel_config"):
            self._tracer.cannot_model("`use_kernels`")
        elif hasattr(model, "kernels_mode") and any(hasattr(kind, "kernel_layer_name") for kind in kinds):
            self._tracer.assume("no fused kernels from the Hub, which would lower the activations")

    def _place(self, model: Any, quantization: dict[str, Any]) -> bool:
        tracer, ledger, form = self._tracer, self._tracer.ledger, self._format(quantization)
        layers = list(quantizable_layers(model, quantization)) if form else []
        first = len(ledger.sizes)
        if tracer.target.kind == "cuda":  # transformers reserves one block for all the weights, and frees it.
            saved = sum(each.weight.nbytes - each.weight.numel() * form.bits // 8 for each in layers) if form else 0
            ledger.remove(ledger.add(sum(each.nbytes for each in (*model.parameters(), *model.buffers())) - saved))
        if form:
            for layer in layers:
                quantized.quantize(tracer, layer, form)
            setattr(model, f"is_loaded_in_{form.bits}bit", True)
        model.to("cuda")
        if tracer.target.kind == "mps" and tracer.target.torch_version >= (2, 9) and not form:
            tracer.trace.outside_allocator += range(first, len(ledger.sizes))
        return form is not None

    def _format(self, options: dict[str, Any]) -> quantized.Format | None:
        method = str(getattr(options.get("quant_method"), "value", options.get("quant_method")))
        if options.get("load_in_4bit"):
            dtype = str(options.get("bnb_4bit_compute_dtype") or "float32").removeprefix("torch.")
            return quantized.Format(4, bool(options.get("bnb_4bit_use_double_quant")), getattr(torch, dtype))
        if options.get("load_in_8bit"):
            return quantized.Format(8)
        if method in ("gptq", "awq") and options.get("bits") in (4, 8):
            self._tracer.assume(f"{method} weights need what bitsandbytes' do")
            return quantized.Format(options["bits"])
        if options and not options.get("dequantize") and method != "bitsandbytes":
            self._tracer.cannot_model(f"{method} quantization, in whose place whole weights were traced")
        return None


def install(hooks: Hooks, code: JobCode, events: Events, tracer: Tracer) -> None:
    events.on(ModelLoaded, Loading(code, events, tracer).finish_model)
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
