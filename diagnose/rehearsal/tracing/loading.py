"""Gives a model what `from_pretrained` would on the target, and notes how the job tokenizes."""

import math
import re
from typing import Any

import torch
import transformers

from diagnose.memory.device.trace import LoadedModel, Tokenizing
from diagnose.records.evidence import Built
from diagnose.rehearsal.stage import Stage
from diagnose.rehearsal.standins.bitsandbytes import quantizable_layers, quantization_options
from diagnose.rehearsal.standins.models import SPREADING_MAPS
from diagnose.rehearsal.tracing import quantized
from diagnose.rehearsal.tracing.kernels import unpadded_attention
from diagnose.rehearsal.tracing.sections import Sections

_UNPADDED = "traced_unpadded"  # An attention implementation without a mask function gets no mask, like flash attention.
_PEFT_TASKS = {
    "ForSequenceClassification": "SEQ_CLS",
    "ForTokenClassification": "TOKEN_CLS",
    "ForQuestionAnswering": "QUESTION_ANS",
}
_RECURRENT = re.compile(r"Mamba.*Mixer|DeltaNet|DeltaAttention")
_NO_LIMIT = 10**9  # A tokenizer without a `model_max_length` has a huge one.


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
    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._sections: Sections = stage.shared(Sections)
        self._tracer = self._sections.tracer

    def finish_model(self, model: Any, options: dict[str, Any]) -> None:
        described = LoadedModel(
            Built(type(model).__name__, self._stage.site()),
            parameters=sum(each.numel() for each in model.parameters()),
            dtype=str(model.dtype).removeprefix("torch."),
            task=_peft_task(model),
        )
        self._sections.models[model] = len(self._tracer.trace.models)
        self._tracer.trace.models.append(described)
        self._choose_attention(model, options.get("attn_implementation"))
        self._note_hub_kernels(model, options)
        _keep_in_float32(model)
        placement, quantization = options.get("device_map"), quantization_options(options)
        places = set(map(str, placement.values() if isinstance(placement, dict) else [placement]))
        if quantization or not places <= {"None", "cpu", "disk"}:
            if len(places) > 1 or options.get("max_memory") or options.get("tp_plan"):
                self._tracer.cannot_model("a model that is spread over several devices or offloaded")
            with self._sections.lasting("loading"), self._tracer.ledger.making("weights"), self._tracer.placing(True):
                described.quantized = self._place(model, quantization)
            weights = sum(each.untyped_storage().nbytes() for each in model.parameters())
            if places & set(SPREADING_MAPS) and weights > 0.9 * (self._tracer.target.memory or math.inf):
                self._stage.on_finish.append(self._note_offloading)

    def _note_offloading(self) -> None:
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


def _longest(tokens: Any) -> int:
    if hasattr(tokens, "shape"):
        return int(tokens.shape[-1])
    return max(map(len, tokens)) if tokens and isinstance(tokens[0], list) else len(tokens)


def _note_tokenizing(stage: Stage, calls: list[Tokenizing]) -> None:
    known: dict[tuple[Any, bool], Tokenizing] = {}

    @stage.patches.wrap(transformers.PreTrainedTokenizerBase, "__call__")
    def tokenize(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
        encoded = original(self, *args, **kwargs)
        if stage.called_by_user() and (site := stage.site()) and "input_ids" in encoded:
            truncation, length = kwargs.get("truncation"), kwargs.get("max_length")
            truncates = truncation not in (False, "do_not_truncate") and (
                truncation is not None or (length is not None and not kwargs.get("padding"))
            )
            limit = (length or self.model_max_length) if truncates else _NO_LIMIT
            is_target = not args and kwargs.get("text") is None
            if (site, is_target) not in known:
                calls.append(Tokenizing(site, 0, limit if limit < _NO_LIMIT else None))
            call = known.setdefault((site, is_target), calls[-1])
            call.longest = max(call.longest, _longest(encoded["input_ids"]), _longest(encoded.get("labels", [])))
        return encoded


def install(stage: Stage) -> None:
    sections: Sections = stage.shared(Sections)
    tracer, wrap = sections.tracer, stage.patches.wrap
    stage.on_load.append(Loading(stage).finish_model)
    _note_tokenizing(stage, tracer.trace.tokenizing)
    transformers.AttentionInterface.register(_UNPADDED, unpadded_attention(tracer))

    def as_on_mps(module: Any) -> None:
        module._is_torch_mps_available = tracer.target.kind == "mps" and tracer.target.torch_version >= (2, 13)

    def watch_adapters(tuners: Any) -> None:
        quantized.install_adapters(stage.patches, tuners)

        @wrap(tuners.BaseTuner, "inject_adapter")
        def note_adapter(original: Any, self: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
            if model in sections.models:
                tracer.trace.models[sections.models[model]].adapted = True
            return original(self, model, *args, **kwargs)

    stage.patches.when_imported("transformers.integrations.sdpa_attention", as_on_mps)
    stage.patches.when_imported("peft.tuners.tuners_utils", watch_adapters)
