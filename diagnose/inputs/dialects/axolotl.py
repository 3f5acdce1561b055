"""Axolotl's configs, for fine-tuning and pretraining, and for the methods that TRL's trainers run."""

import math
from typing import Any, ClassVar

from diagnose.inputs.dialects.arguments import read_arguments
from diagnose.inputs.dialects.dialect import Dialect, lora_options
from diagnose.inputs.dialects.keys import as_flag
from diagnose.inputs.dialects.plan import Plan, eight_bits, four_bits
from diagnose.jobs import libraries
from diagnose.jobs.config_file import REMOVED
from diagnose.memory.host.record import HOST_DATA
from diagnose.records.data_sources import DataSource, Excess, Method

# Axolotl hands these to the Trainer as they are.
_PASSED_ON = (
    *("gradient_accumulation_steps", "max_steps", "logging_steps", "save_steps", "save_strategy", "deepspeed", "seed"),
    *("eval_steps", "eval_strategy", "load_best_model_at_end", "metric_for_best_model", "greater_is_better"),
    *("auto_find_batch_size", "torch_empty_cache_steps", "dataloader_drop_last", "neftune_noise_alpha"),
)
_RENAMED = {
    "per_device_train_batch_size": ("micro_batch_size",),
    "per_device_eval_batch_size": ("eval_batch_size",),
    "num_train_epochs": ("num_epochs",),
    "optim": ("optimizer",),
}
_FIELDS = {
    "text": ("text_column", "field", "type.field_instruction"),
    "input": ("type.field_input",),
    "target": ("type.field_output",),
    "messages": ("field_messages",),
    **{
        name: (f"field_{name}", f"type.field_{name}")
        for name in ("prompt", "chosen", "rejected", "completion", "label")
    },
}
_METHODS: dict[str, Method] = {"dpo": "DPO", "ipo": "DPO", "kto": "KTO", "grpo": "GRPO", "gdpo": "GRPO"}
# Of the section `trl`, these go to GRPO's trainer as they are.
_OF_GRPO = (
    *("beta", "num_generations", "generation_batch_size", "num_iterations", "max_completion_length", "loss_type"),
    *("use_vllm", "vllm_mode", "vllm_enable_sleep_mode", "mask_truncated_completions", "temperature", "top_p", "top_k"),
    *("scale_rewards", "sync_ref_model", "epsilon", "epsilon_high", "importance_sampling_level"),
)
# In the order in which Axolotl lets them win.
_ATTENTION_FLAGS = {
    "xformers_attention": "xformers",
    "sage_attention": "sage",
    "flex_attention": "flex_attention",
    "flash_attention": "flash_attention_2",
    "sdp_attention": "sdpa",
    "eager_attention": "eager",
}
_OWN_ATTENTION = {"xformers": 0, "sage": 8, "fp8": 9}  # Kernels that Axolotl brings, and the oldest GPU for each.
_ATTENTION = (*dict.fromkeys((*_ATTENTION_FLAGS.values(), *_OWN_ATTENTION)), "flash_attention_3")
_EXCESS: dict[str, Excess] = {"drop": "drop", "raise": "drop", "truncate": "truncate"}


class Axolotl(Dialect):
    NAME = "an Axolotl config"
    KEYS: ClassVar = {
        **_RENAMED,
        **{name: (f"trl.{name}",) for name in _OF_GRPO},
        "model": ("base_model",),
        "dtype": ("bf16", "fp16"),
        "attention": ("attn_implementation", *_ATTENTION_FLAGS),
        "lora": ("adapter",),
        "bits": ("load_in_4bit", "load_in_8bit"),
        "data": ("datasets", "pretraining_dataset"),
        "held_out": ("val_set_size", "test_datasets"),
        "max_length": ("sequence_len",),
        "eval_steps": ("eval_steps", "evals_per_epoch"),
        "fsdp": ("fsdp", "fsdp_config"),
    }
    HARMLESS = frozenset(
        {"model_type", "tokenizer_type", "special_tokens", "tokens", "pretrain_multipack_attn", "streaming", "type"}
        | {"gradient_checkpointing_kwargs", "peft_use_rslora", "lora_fan_in_fan_out", "ds_type"}
        | {"rl_beta", "kto_desirable_weight", "kto_undesirable_weight", "dpo_label_smoothing", "remove_unused_columns"}
    )
    LEFT_OUT: ClassVar = {
        HOST_DATA: "Axolotl's own data pipeline is not run",
        "checkpoint": "Axolotl's own saving is not run",
    }
    LOADS_ONTO_GPU = True

    def plan(self) -> Plan:
        keys = self.keys
        if keys.is_on("process_reward_model") or (keys.is_on("rl") and keys.text("rl") not in _METHODS):
            key = "process_reward_model" if keys.is_on("process_reward_model") else "rl"
            raise self.refuse(key, f"fine-tuning, pretraining, `reward_model` and `rl` with {', '.join(_METHODS)}")
        plan = Plan(self.model(), read_arguments(keys, only=_PASSED_ON), "causal-lm")
        plan.revision, plan.tokenizer = keys.text("revision_of_model"), keys.text("tokenizer_config")
        self._read_data(plan)
        self._read_training(plan)
        self._read_schedule(plan)
        self._read_model(plan)
        self._read_method(plan)
        return plan

    def _read_method(self, plan: Plan) -> None:
        keys = self.keys
        method = "Reward" if keys.flag("reward_model") else _METHODS.get(keys.text("rl") or "")
        if method is None:
            return
        plan.train_with(method)
        if method == "Reward":
            keys.get("num_labels")
        elif method == "DPO" and keys.flag("precompute_ref_log_probs"):
            plan.arguments["precompute_ref_log_probs"] = True
        elif method == "GRPO":
            plan.arguments |= read_arguments(keys, "trl.", "trl.GRPOConfig", only=_OF_GRPO)
            if share := keys.number("vllm.gpu_memory_utilization"):
                plan.arguments["vllm_gpu_memory_utilization"] = share
            completion = plan.arguments.get("max_completion_length", 0)
            plan.max_length = max((plan.max_length or 0) - completion, 1)  # Of the prompts that may be made up.
        if method in ("DPO", "KTO") and keys.flag("rl_adapter_ref_model"):
            plan.reference = plan.model

    def _read_training(self, plan: Plan) -> None:
        keys, arguments = self.keys, plan.arguments
        rows = arguments["per_device_train_batch_size"] = keys.whole("micro_batch_size") or 1
        arguments["per_device_eval_batch_size"] = keys.whole("eval_batch_size") or rows
        arguments.setdefault("gradient_accumulation_steps", max((keys.whole("batch_size") or rows) // rows, 1))
        arguments["num_train_epochs"] = keys.number("num_epochs") or 1
        known = libraries.constants("transformers.training_args.OptimizerNames")
        arguments["optim"] = keys.text("optimizer") if keys.peek("optimizer") in known else "adamw_torch_fused"
        if keys.peek("gradient_checkpointing") in ("offload", "offload_disk"):
            arguments["gradient_checkpointing"] = True
            plan.savings.append("gradient_checkpointing")
        else:
            arguments["gradient_checkpointing"] = keys.flag("gradient_checkpointing")
        if keys.is_on("activation_offloading") and not arguments["gradient_checkpointing"]:
            raise keys.error(
                "activation_offloading", "Axolotl offloads activations only with `gradient_checkpointing`."
            )
        if keys.get("tf32") != "auto" and keys.flag("tf32") and not (self.target and self.target.kind == "mps"):
            arguments["tf32"] = True
        arguments["gradient_checkpointing_kwargs"] = {"use_reentrant": False}
        if keys.inside("fsdp_config") or keys.is_on("fsdp"):
            arguments["fsdp"] = keys.get("fsdp") or True
            given = {name.removeprefix("fsdp_"): value for name, value in (keys.get("fsdp_config") or {}).items()}
            given["cpu_offload"] = given.pop("offload_params", None)  # Axolotl's own name for it.
            given = {name: value for name, value in given.items() if value is not None}
            arguments["fsdp_config"] = {"version": keys.whole("fsdp_version") or 1} | given

    def _read_schedule(self, plan: Plan) -> None:
        """A count for each epoch becomes a share of the run, and is ignored unless that is below 1."""
        keys, arguments = self.keys, plan.arguments
        evaluates, epochs = bool(plan.held_out or plan.held_out_size), arguments["num_train_epochs"]
        for key, name in (("evals_per_epoch", "eval_steps"), ("saves_per_epoch", "save_steps")):
            if (keys.number(key) or 0) * epochs > 1:
                arguments[name] = 1 / ((keys.number(key) or 0) * epochs)
        arguments["save_strategy"] = "steps" if arguments.get("save_steps") else arguments.get("save_strategy", "epoch")
        if not evaluates or (keys.number("evals_per_epoch") == 0 and not arguments.get("eval_steps")):
            arguments.pop("eval_steps", None)
            arguments["eval_strategy"] = arguments.get("eval_strategy", "no") if evaluates else "no"
        elif arguments.get("eval_steps"):
            arguments["eval_strategy"] = "steps"
        if arguments.get("eval_strategy", "no") != "no":
            arguments["eval_on_start"] = True

    def _precision(self) -> str:
        keys = self.keys
        is_auto = keys.get("bf16", "auto") == "auto"
        fp16 = keys.flag("fp16")
        bf16 = not fp16 if is_auto else keys.flag("bf16")
        if self.target and self.target.kind == "mps":
            bf16, fp16 = False, fp16 or (bf16 and keys.peek("fp16") is None)
        return "bf16" if bf16 else "fp16" if fp16 else ""

    def _read_model(self, plan: Plan) -> None:
        keys, precision = self.keys, self._precision()
        adapter = keys.text("adapter")
        if adapter not in (None, "lora", "qlora"):
            raise self.refuse("adapter", "lora and qlora")
        in_8_bits = keys.flag("load_in_8bit") and not (self.target and self.target.kind == "mps")
        plan.arguments |= {precision: True} if precision else {}
        if precision == "bf16" or keys.flag("bfloat16"):
            plan.dtype = "bfloat16"
        else:
            plan.dtype = "float16" if precision or in_8_bits or keys.flag("float16") else "float32"
        if keys.flag("load_in_4bit") and adapter == "qlora":
            plan.quantization = four_bits(plan.dtype, nested=True)
        elif in_8_bits and adapter == "lora":
            plan.quantization = eight_bits()
        attention = self._attention()
        if attention in _OWN_ATTENTION:  # They need less than torch's own, by an unknown amount.
            plan.savings.append(self.key("attention"))
        else:
            plan.attention = attention
        targets = keys.names("lora_target_modules")
        key_of = {"r": "lora_r", "lora_alpha": "lora_alpha", "lora_dropout": "lora_dropout"}
        key_of |= {"modules_to_save": "lora_modules_to_save", "use_dora": "peft_use_dora"}
        lora = lora_options(keys, ["all"] if keys.flag("lora_target_linear") else targets, {}, **key_of)
        plan.lora = lora if adapter else None
        is_cast_back = adapter or "fsdp" in plan.arguments or attention not in (None, "eager", "sdpa")
        plan.keeps_float32_ends = not is_cast_back

    def _attention(self) -> str | None:
        keys, key = self.keys, "attn_implementation"
        flags = [flag for flag in _ATTENTION_FLAGS if keys.flag(flag)]
        if keys.peek(key) and flags:
            raise keys.error(flags[0], f"Axolotl takes `{key}` or `{flags[0]}`, and not both. Remove one.")
        name = keys.text(key) if "/" in str(keys.peek(key)) else keys.choice(key, _ATTENTION)
        name = _ATTENTION_FLAGS[flags[0]] if flags else name
        target, oldest = self.target, _OWN_ATTENTION.get(name or "")
        if target and oldest is not None and (target.kind != "cuda" or target.capability[0] < oldest):
            raise keys.error(self.key("attention"), f"{target.name} cannot run the attention `{name}`. Use `sdpa`.")
        return name

    def key(self, setting: str) -> str:
        switched_on = (flag for flag in _ATTENTION_FLAGS if setting == "attention" and as_flag(self.keys.peek(flag)))
        return next(switched_on, None) or super().key(setting)

    def _sources(self, key: str) -> list[DataSource]:
        keys = self.keys
        if isinstance(name := keys.peek(key), str):
            return [DataSource(keys.text(key) or name)]
        sources = []
        for each in keys.items(key):
            fields = ((ours, keys.text(f"{each}.{name}")) for ours, names in _FIELDS.items() for name in names)
            columns = {ours: name for ours, name in fields if name}
            path, split = keys.text(f"{each}.path") or "", keys.text(f"{each}.split") or "train"
            files = keys.get(f"{each}.data_files")
            sources.append(DataSource(path, keys.text(f"{each}.name"), split, files, columns=columns))
        return sources

    def _read_data(self, plan: Plan) -> None:
        keys = self.keys
        plan.train = self._sources("datasets") + self._sources("pretraining_dataset")
        plan.held_out, plan.held_out_size = self._sources("test_datasets"), keys.number("val_set_size")
        plan.max_length = keys.whole("sequence_len") or 512
        plan.excess = _EXCESS[keys.choice("excess_length_strategy", _EXCESS) or "drop"]
        plan.learns_prompts = keys.flag("train_on_inputs")
        packs = keys.flag("sample_packing")
        plan.packs = packs or bool(keys.peek("pretraining_dataset"))
        plan.packs_held_out = packs and keys.flag("eval_sample_packing", True)
        multiple = keys.whole("pad_to_multiple_of") or 64
        if keys.flag("pad_to_sequence_len", packs):
            plan.pad_multiple = multiple * math.ceil(plan.max_length / multiple)
        elif keys.peek("pad_to_sequence_len") is None:
            plan.pad_multiple = multiple
        plan.assumptions.append("prompts are as long in Axolotl's formats as in a plain one")

    def spell(self, setting: str, value: Any) -> dict[str, Any] | None:
        keys = self.keys
        if setting in ("eval_strategy", "eval_steps"):  # Axolotl rejects either beside a count for each epoch.
            return {setting: value} | ({"evals_per_epoch": REMOVED} if keys.peek("evals_per_epoch") else {})
        if setting == "save_steps":
            return {setting: value} | ({"saves_per_epoch": REMOVED} if keys.peek("saves_per_epoch") else {})
        if setting == "gradient_accumulation_steps" and keys.peek("batch_size"):
            return {}  # It follows from that.
        if setting == "lora":
            return {"adapter": "lora", "lora_r": 16, "lora_alpha": 32, "lora_target_linear": True}
        if setting == "bits":
            return {"adapter": "qlora", "load_in_4bit": True}
        if setting == "dtype":
            return {"bfloat16": {"bf16": True}, "float16": {"fp16": True}}.get(value)
        if setting == "attention":
            flag = next(name for name, kernel in _ATTENTION_FLAGS.items() if kernel == value)
            return {key: REMOVED, flag: True} if (key := self.key(setting)) in _ATTENTION_FLAGS else {key: value}
        if setting == "steps_per_generation":  # Axolotl takes only the product, which a fix of the batch may change.
            return None
        is_known = setting in (
            *_PASSED_ON,
            *_RENAMED,
            *_OF_GRPO,
            "max_length",
            "gradient_checkpointing",
            "bf16",
            "fp16",
            "tf32",
        )
        return {self.key(setting): value} if is_known else None
