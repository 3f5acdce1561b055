"""`FastLanguageModel`, with Unsloth's defaults."""

import inspect
from typing import Any

import torch

from diagnose.memory.device.target import Target
from diagnose.records.evidence import Evidence
from diagnose.rehearsal.adapters.gpu_packages.parts import Part
from diagnose.rehearsal.core import Judge
from diagnose.rehearsal.standins.device.tracer import Tracer

_PROJECTIONS = ("q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj")
_TRAINED_WHOLE = ("embed_tokens", "lm_head")  # Among the targets, these get no adapter.
_PASSED_ON = ("token", "revision", "trust_remote_code", "cache_dir", "local_files_only")
_EXPORTS = ("save_pretrained_merged", "save_pretrained_gguf", "push_to_hub_merged", "push_to_hub_gguf", "save_lora")


def has_bfloat16(target: Target | None) -> bool:
    return target is None or target.capability >= (8, 0)


class FastModel(Part):
    def __init__(self, judge: Judge, device: Tracer | None, evidence: Evidence) -> None:
        super().__init__("unsloth.FastLanguageModel")
        self._judge, self._device, self._evidence = judge, device, evidence

    def from_pretrained(
        self, model_name: str, max_seq_length: int = 2048, dtype: Any = None, load_in_4bit: bool = True, **options: Any
    ) -> tuple[Any, Any]:
        import transformers

        if options.get("auto_model"):
            Part("unsloth.FastModel.from_pretrained(auto_model=...)")()
        dtype = dtype or (torch.bfloat16 if has_bfloat16(self._judge.target) else torch.float16)
        hub = {name: options[name] for name in _PASSED_ON if name in options}
        packing = options.get("quantization_config")
        if options.get("full_finetuning") or options.get("load_in_16bit"):
            packing = None
        elif options.get("load_in_8bit"):
            packing = transformers.BitsAndBytesConfig(load_in_8bit=True)
        elif load_in_4bit and packing is None:
            packing = transformers.BitsAndBytesConfig(
                load_in_4bit=True,
                bnb_4bit_quant_type="nf4",
                bnb_4bit_use_double_quant=True,
                bnb_4bit_compute_dtype=dtype,
            )
        if options.get("full_finetuning") and dtype == torch.float16:  # Those cannot be trained.
            dtype = torch.float32
        model = transformers.AutoModelForCausalLM.from_pretrained(
            model_name, dtype=dtype, device_map="sequential", quantization_config=packing, **hub
        )
        tokenizer = transformers.AutoTokenizer.from_pretrained(model_name, **hub)
        if tokenizer.pad_token in (None, tokenizer.eos_token):  # Unsloth finds a token that text never holds.
            spare = (each for each in tokenizer.added_tokens_encoder if "pad" in each or "reserved" in each)
            tokenizer.pad_token = next(spare, None) or tokenizer.unk_token or tokenizer.eos_token
        model.max_seq_length = max_seq_length
        self._add_methods(model)
        if options.get("fast_inference"):
            self._share_with_vllm(model, options.get("gpu_memory_utilization", 0.5))
        return model, tokenizer

    def _add_methods(self, model: Any) -> None:
        for name in _EXPORTS:
            setattr(model, name, lambda *_, name=name, **__: self._evidence.withhold(f"Unsloth's `{name}`"))
        model.for_inference, model.for_training = model.eval, lambda *_, **__: model.train()
        model.fast_generate, model.load_lora = Part("model.fast_generate"), lambda *_, **__: None

    def _share_with_vllm(self, model: Any, share: float) -> None:
        """The two use one copy of the weights."""
        self._judge.needs_package("vllm", "`fast_inference`")
        if (device := self._device) and device.target.memory:
            device.assume("vLLM holds its `gpu_memory_utilization` of the GPU, the weights included")
            weights = sum(each.untyped_storage().nbytes() for each in model.parameters())
            with device.ledger.making("engine"):
                device.ledger.add(max(int(share * device.target.memory) - weights, 0))

    def get_peft_model(
        self, model: Any, r: int = 16, target_modules: Any = None, lora_alpha: int = 16, **options: Any
    ) -> Any:
        import peft

        targets, whole = target_modules or list(_PROJECTIONS), list(options.pop("modules_to_save", None) or ())
        if not isinstance(targets, str):
            whole += [name for name in targets if name in _TRAINED_WHOLE]
            targets = [name for name in targets if name not in _TRAINED_WHOLE]
        accepted = inspect.signature(peft.LoraConfig).parameters
        given = {name: value for name, value in options.items() if name in accepted and value is not None}
        given |= {"r": r, "lora_alpha": lora_alpha, "target_modules": targets, "modules_to_save": whole or None}
        if options.get("use_gradient_checkpointing", True):
            model.gradient_checkpointing_enable({"use_reentrant": False})
        adapted = peft.get_peft_model(model, peft.LoraConfig(**{"task_type": "CAUSAL_LM"} | given))
        for parameter in (each for each in adapted.parameters() if each.requires_grad):
            parameter.data = parameter.data.float()
        return adapted

    def for_inference(self, model: Any) -> Any:
        return model.eval()

    def for_training(self, model: Any, use_gradient_checkpointing: bool = True) -> Any:
        return model.train()
