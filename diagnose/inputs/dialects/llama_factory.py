"""LLaMA-Factory's configs, for fine-tuning, pretraining and preferences, and those of its `v1` trainer."""

import os
from collections.abc import Mapping
from typing import Any, ClassVar

from diagnose.inputs.dialects.arguments import read_arguments, without_own_metrics
from diagnose.inputs.dialects.dialect import Dialect, lora_options
from diagnose.inputs.dialects.keys import as_number
from diagnose.inputs.dialects.plan import Plan, eight_bits, four_bits
from diagnose.jobs import libraries
from diagnose.jobs.config_file import read_config
from diagnose.jobs.libraries import FLASH_PACKAGES
from diagnose.memory.host.record import HOST_DATA
from diagnose.records.data_sources import DataSource, Method
from diagnose.records.errors import UsageError

_ATTENTION = {"auto": None, "disabled": "eager", "sdpa": "sdpa", "fa2": "flash_attention_2", "fa3": "flash_attention_3"}
_COLUMNS = {"prompt": "text", "query": "input", "response": "target", "messages": "messages"}
_COLUMNS |= {"chosen": "chosen", "rejected": "rejected", "kto_tag": "label"}
_METHODS: dict[str, Method] = {"dpo": "DPO", "kto": "KTO", "rm": "Reward"}
_CHECKPOINTING = ("gradient_checkpointing", "activation_checkpointing")
_NOT_RUN = {HOST_DATA: "LLaMA-Factory's own data pipeline is not run"}
_PLAIN_PROMPTS = "prompts are as long in LLaMA-Factory's template as in a plain one"


class _Factory(Dialect):
    LEFT_OUT: ClassVar = _NOT_RUN
    LOADS_ONTO_GPU = True

    def _registry(self, name: str) -> tuple[Mapping[str, Any], str | None]:
        """A file that describes data sets, or why it cannot be read."""
        try:
            return read_config(self.keys.command.start.cwd / name, name).values, None
        except UsageError as error:
            return {}, str(error).split(". ")[0]


class LlamaFactory(_Factory):
    NAME = "a LLaMA-Factory config"
    KEYS: ClassVar = {
        "model": ("model_name_or_path",),
        "dtype": ("pure_bf16",),
        "attention": ("flash_attn",),
        "lora": ("finetuning_type",),
        "bits": ("quantization_bit",),
        "data": ("dataset",),
        "held_out": ("val_size", "eval_dataset"),
        "max_length": ("cutoff_len",),
    }
    HARMLESS = frozenset(
        {"template", "use_reentrant_gc", "use_rslora", "use_fast_tokenizer", "streaming", "pref_beta", "pref_ftx"}
        | {"dpo_label_smoothing", "kto_chosen_weight", "kto_rejected_weight", "simpo_gamma"}
    )

    def plan(self) -> Plan:
        keys = self.keys
        if (stage := keys.text("stage") or "sft") not in ("sft", "pt", *_METHODS):
            raise self.refuse("stage", "the stages sft, pt, dpo, kto and rm")
        self.require_training(default=False)
        arguments = read_arguments(keys, with_former=False)
        plan = Plan(self.model(), arguments, "causal-lm", revision=keys.text("model_revision"))
        plan.evaluates_after = bool(arguments.get("do_eval"))
        if keys.is_on("compute_accuracy") or keys.is_on("predict_with_generate"):
            plan.assumptions += without_own_metrics(arguments)
        asked = [arguments.pop(name, False) for name in _CHECKPOINTING]
        arguments["gradient_checkpointing"] = not keys.flag("disable_gradient_checkpointing") or any(asked)
        arguments["gradient_checkpointing_kwargs"] = {"use_reentrant": False}
        self._read_model(plan)
        plan.train, plan.held_out = self._sources("dataset"), self._sources("eval_dataset")
        plan.held_out_size, plan.max_length = keys.number("val_size"), keys.whole("cutoff_len") or 2048
        plan.packs = plan.packs_held_out = keys.flag("packing", stage == "pt") | keys.flag("neat_packing")
        plan.excess, plan.pad_multiple = "keep answers", 8
        plan.learns_prompts = keys.flag("train_on_prompt") or stage == "pt"
        plan.assumptions += [_PLAIN_PROMPTS] * (stage != "pt")
        if stage in _METHODS:
            self._read_method(plan, _METHODS[stage])
        return plan

    def _read_method(self, plan: Plan, method: Method) -> None:
        keys = self.keys
        plan.train_with(method, pad_to_multiple_of=plan.pad_multiple)
        plan.trains_in_float32 = False  # peft makes the adapters so.
        plan.has_whole_logits = True
        if method == "Reward":
            return
        plan.reference, plan.reference_dtype = keys.text("ref_model") or plan.reference, "auto"
        if method == "DPO" and keys.text("pref_loss") in ("orpo", "simpo"):  # These have no reference in their steps.
            plan.reference, plan.arguments["precompute_ref_log_probs"] = None, True
        if method == "KTO" and plan.arguments.get("per_device_train_batch_size") == 1:  # TRL's usual loss needs two.
            plan.arguments["loss_type"] = "apo_zero_unpaired"

    def _read_model(self, plan: Plan) -> None:
        keys, kind = self.keys, self.keys.text("finetuning_type") or "lora"
        if kind not in ("lora", "full"):
            raise self.refuse("finetuning_type", "lora and full")
        is_pure = keys.flag("pure_bf16")
        # The checkpoint's own type is loaded, and then all that trains is raised to float32.
        plan.dtype = "float32" if kind == "full" and not is_pure else "auto"
        plan.trains_in_float32 = kind == "lora" and not is_pure
        plan.attention = self._attention(_ATTENTION[keys.choice("flash_attn", _ATTENTION) or "auto"])
        key_of = {"r": "lora_rank", "modules_to_save": "additional_target"}
        key_of |= {name: name for name in ("lora_alpha", "lora_dropout", "use_dora")}
        lora = lora_options(keys, keys.names("lora_target") or ["all"], {"r": 8}, **key_of)
        plan.lora = lora if kind == "lora" else None
        if keys.peek("quantization_method") in (None, "bnb", "bitsandbytes"):
            keys.get("quantization_method")
            dtype = "float16" if plan.arguments.get("fp16") else "bfloat16"
            packed = four_bits(dtype, keys.text("quantization_type") or "nf4", keys.flag("double_quantization", True))
            bits = keys.choice("quantization_bit", ("4", "8"))
            plan.quantization = None if bits is None else packed if bits == "4" else eight_bits()

    def _attention(self, name: str | None) -> str | None:
        """LLaMA-Factory falls back on the default where flash attention is not installed."""
        if self.target is None or name not in FLASH_PACKAGES:
            return name
        is_likely_there = not self.target.is_here and self.target.capability >= (8, 0)
        is_installed = is_likely_there or libraries.is_installed(FLASH_PACKAGES[name])
        return name if self.target.kind == "cuda" and is_installed else None

    def _sources(self, key: str) -> list[DataSource]:
        keys = self.keys
        folder, limit = keys.text("dataset_dir") or "data", keys.whole("max_samples")
        if folder == "ONLINE" or not keys.names(key):
            return [DataSource(name, limit=limit) for name in keys.names(key)]
        file = os.path.join(folder, "dataset_info.json")
        registry, problem = self._registry(file)
        sources = []
        for name in keys.names(key):
            entry = registry[name] if isinstance(registry.get(name), dict) else {}
            path = entry.get("hf_hub_url") or (entry.get("file_name") and os.path.join(folder, str(entry["file_name"])))
            if not path:
                sources.append(DataSource(name, limit=limit, missing=problem or f"{file} gives no file or Hub name"))
                continue
            own = entry["columns"] if isinstance(entry.get("columns"), dict) else {}
            columns = {ours: str(own[theirs]) for theirs, ours in _COLUMNS.items() if own.get(theirs)}
            subset, split = entry.get("subset") and str(entry["subset"]), str(entry.get("split", "train"))
            sources.append(DataSource(str(path), subset, split, limit=limit, columns=columns))
        return sources

    def spell(self, setting: str, value: Any) -> dict[str, Any] | None:
        if setting in _CHECKPOINTING:
            return {"disable_gradient_checkpointing": not value}
        if setting == "attention":
            return {"flash_attn": next(name for name, kernel in _ATTENTION.items() if kernel == value)}
        if setting == "dtype":
            return {"pure_bf16": True} if value == "bfloat16" else None
        if setting == "lora":
            return {"finetuning_type": "lora", "lora_rank": 16}
        return {"quantization_bit": value} if setting == "bits" else super().spell(setting, value)


class LlamaFactoryV1(_Factory):
    NAME = "a LLaMA-Factory v1 config"
    KEYS: ClassVar = {
        "model": ("model",),
        "attention": ("flash_attn",),
        "lora": ("peft_config",),
        "data": ("train_dataset",),
        "max_length": ("cutoff_len",),
        "per_device_train_batch_size": ("micro_batch_size",),
        "gradient_accumulation_steps": ("global_batch_size",),
        "gradient_checkpointing": ("enable_activation_checkpointing",),
        "fsdp": ("dist_config",),
        "deepspeed": ("dist_config",),
    }
    HARMLESS = frozenset({"sample_backend", "max_new_tokens", "template", "use_rslora"})

    @property
    def _devices(self) -> int:
        return (self.target.count if self.target else None) or 1

    def plan(self) -> Plan:
        keys = self.keys
        if (keys.text("model_class") or "llm") != "llm":
            raise self.refuse("model_class", "llm")
        if keys.peek("pref_loss") or keys.peek("pref_beta"):
            raise self.refuse("pref_loss" if keys.peek("pref_loss") else "pref_beta", "supervised fine-tuning")
        rows = keys.whole("micro_batch_size") or 1
        arguments = read_arguments(keys, only=("max_steps", "num_train_epochs", "seed")) | {
            "per_device_train_batch_size": rows,
            "gradient_accumulation_steps": max((keys.whole("global_batch_size") or 0) // (rows * self._devices), 1),
            "bf16": keys.flag("bf16", True),
            "optim": "adamw_torch",
            "gradient_checkpointing": keys.flag("enable_activation_checkpointing", True),
            "gradient_checkpointing_kwargs": {"use_reentrant": False},
        }
        if keys.peek("dist_config.name") == "fsdp2" and keys.get("dist_config.name"):
            arguments |= {"fsdp": True, "fsdp_config": {"version": 2}}
        elif keys.peek("dist_config.config_file") and keys.text("dist_config.name") == "deepspeed":
            arguments["deepspeed"] = keys.text("dist_config.config_file")
        plan = Plan(self.model(), arguments, "causal-lm", dtype="float32", attention=keys.text("flash_attn"))
        if keys.inside("peft_config"):
            if keys.text("peft_config.name") != "lora":
                raise self.refuse("peft_config.name", "lora")
            names = ("r", "lora_alpha", "lora_dropout", "use_dora", "modules_to_save")
            targets, defaults = keys.names("peft_config.target_modules") or ["all"], {"r": 8, "lora_dropout": 0.05}
            plan.lora = lora_options(keys, targets, defaults, **{name: f"peft_config.{name}" for name in names})
            plan.dtype = "auto"
        plan.train, plan.max_length = self._sources(), keys.whole("cutoff_len") or 2048
        plan.assumptions.append(_PLAIN_PROMPTS)
        return plan

    def _sources(self) -> list[DataSource]:
        name = self.keys.text("train_dataset")
        if not (name and name.endswith(".yaml")):
            return [DataSource(name)] if name else []
        registry, problem = self._registry(name)
        entries = [each for each in registry.values() if isinstance(each, dict) and each.get("path")]
        found = [
            DataSource(str(each["path"]), split=str(each.get("split", "train")), limit=as_number(each.get("size")))
            for each in entries
        ]
        return found or [DataSource(name, missing=problem or "it lists no data set")]

    def spell(self, setting: str, value: Any) -> dict[str, Any] | None:
        if setting == "gradient_accumulation_steps":  # It follows from the global batch, which must stay as it is.
            rows = (self.keys.whole("micro_batch_size") or 1) * self._devices
            return {} if self.keys.peek("global_batch_size") else {"global_batch_size": rows}
        if setting == "lora":
            return {"peft_config.name": "lora", "peft_config.r": 16}
        is_known = setting in ("attention", "per_device_train_batch_size", "max_length", "gradient_checkpointing")
        return {self.key(setting): value} if is_known else None
