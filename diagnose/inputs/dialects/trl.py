"""Recipes for TRL's commands and the alignment handbook. The installed TRL runs them, with its own defaults."""

import re
from dataclasses import replace
from typing import Any, ClassVar, get_args

from diagnose.inputs.dialects.arguments import asks_for_evaluation, read_arguments
from diagnose.inputs.dialects.dialect import DTYPES, Dialect, lora_options
from diagnose.inputs.dialects.plan import Plan, eight_bits, four_bits
from diagnose.records.data_sources import DataSource, Method

_OF_DPO = ("beta", "max_prompt_length", "precompute_ref_log_probs", "sync_ref_model", "label_smoothing", "rpo_alpha")
_OWN_KEYS: dict[Method, tuple[str, ...]] = {
    "GRPO": ("num_generations", "reward_funcs", "use_vllm", "max_completion_length", "reward_model_name_or_path"),
    "KTO": ("desirable_weight", "undesirable_weight"),
    "Reward": ("center_rewards_coefficient",),
}
_NOT_MODELLED = ("reward_model_path", "cpo_alpha", "teacher_model_name_or_path")
OF_OTHER_TRAINERS = (*_NOT_MODELLED, *(key for keys in _OWN_KEYS.values() for key in keys))
_MODELLED = "SFT, DPO, KTO, reward models, GRPO and RLOO"
_BY_COMMAND: dict[str, Method] = {each.lower(): each for each in get_args(Method)}
_CHATML = (
    "{% for turn in messages %}<|im_start|>{{ turn.role }}\n{{ turn.content }}{{ eos_token }}\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


class Trl(Dialect):
    NAME = "a TRL recipe"
    LOADS_ONTO_GPU = True
    KEYS: ClassVar = {
        "model": ("model_name_or_path",),
        "dtype": ("dtype", "torch_dtype", "model_init_kwargs.dtype", "model_init_kwargs.torch_dtype"),
        "attention": ("attn_implementation", "model_init_kwargs.attn_implementation"),
        "lora": ("use_peft",),
        "bits": ("load_in_4bit", "load_in_8bit"),
        "data": ("dataset_name", "dataset_mixture", "datasets"),
        "held_out": ("dataset_test_split",),
        "max_length": ("max_length", "max_seq_length"),
    }
    HARMLESS = frozenset({"lora_task_type", "use_rslora", "ignore_bias_buffers", "dataset_streaming", "streaming"})

    def method(self) -> Method:
        """The command that runs a recipe says which trainer it is for. The recipe only hints at that."""
        keys = self.keys
        if other := next(filter(keys.is_written, _NOT_MODELLED), None):
            raise self.refuse(other, _MODELLED)
        if stage := keys.command.start.stage:
            return _BY_COMMAND[stage]
        hints = set(
            re.findall("[a-z]+", f"{keys.file.path.name if keys.file else ''} {keys.peek('output_dir')}".lower())
        )
        if method := next((name for name, own in _OWN_KEYS.items() if any(map(keys.is_written, own))), None):
            return "RLOO" if method == "GRPO" and "rloo" in hints else method
        if keys.is_written("beta") and "dpo" not in hints and (others := sorted(hints & {"orpo", "cpo", "ppo"})):
            raise keys.error("beta", f"this looks like a recipe for {others[0].upper()}. diagnose checks {_MODELLED}.")
        is_preference = any(map(keys.is_written, _OF_DPO))
        named = [each for each in get_args(Method) if each.lower() in hints and (each != "SFT" or not is_preference)]
        return next(iter(named), "DPO" if is_preference else "SFT")

    def plan(self) -> Plan:
        keys, method = self.keys, self.method()
        arguments = read_arguments(keys, qualified=f"trl.{method}Config")
        generates = method in ("GRPO", "RLOO")
        if not generates and keys.is_written("max_length") and keys.peek("max_length") is None:
            arguments["max_length"] = None  # Unlike no key, this switches truncation off.
        plan = Plan(self.model(), arguments, "sequence-classification" if method == "Reward" else "causal-lm", method)
        if generates:
            plan.reward_model = keys.text("reward_model_name_or_path")
            plan.max_length = keys.whole("max_length")  # From --seq-len, for prompts that are made up.
        plan.revision, plan.attention = keys.text("model_revision"), keys.text(self.key("attention"))
        plan.dtype = keys.choice(self.key("dtype"), DTYPES) or "float32"
        if keys.peek("torch_dtype"):
            plan.old_model_arguments = {"torch_dtype": keys.text("torch_dtype")}
        plan.chat_template = keys.text("chat_template") or (_CHATML if keys.peek("dataset_mixture") else None)
        kind, nested = keys.text("bnb_4bit_quant_type") or "nf4", keys.flag("use_bnb_nested_quant")
        keys.get("bnb_4bit_quant_storage")
        if keys.flag("load_in_4bit"):
            plan.quantization = four_bits(plan.dtype.replace("auto", "float32"), kind, nested)
        elif keys.flag("load_in_8bit"):
            plan.quantization = eight_bits()
        key_of = {"r": "lora_r", "modules_to_save": "lora_modules_to_save"}
        key_of |= {name: name for name in ("lora_alpha", "lora_dropout", "use_dora")}
        defaults = {"r": 16, "lora_alpha": 32, "lora_dropout": 0.05}
        lora = lora_options(keys, keys.names("lora_target_modules"), defaults, **key_of)
        plan.lora = lora if keys.flag("use_peft") else None
        if method in ("DPO", "KTO") and not (plan.lora or arguments.get("precompute_ref_log_probs")):
            plan.reference = plan.model
        self._read_data(plan)
        return plan

    def _mixture(self, key: str, path: str, name: str, share: str) -> list[DataSource]:
        keys, sources = self.keys, []
        for each in keys.items(key):
            part = keys.number(f"{each}.{share}")
            source = DataSource(
                keys.text(f"{each}.{path}") or "",
                keys.text(f"{each}.{name}"),
                keys.text(f"{each}.split") or "train",
                keys.get(f"{each}.data_files"),
                part if part and part < 1 else None,
                {column: column for column in keys.names(f"{each}.columns")},
            )
            sources.append(source)
        return sources

    def _read_data(self, plan: Plan) -> None:
        keys, arguments = self.keys, plan.arguments
        plan.train = self._mixture("dataset_mixture.datasets", "id", "config", "weight")
        plan.train += self._mixture("datasets", "path", "name", "fraction")
        size = keys.number("dataset_mixture.test_split_size") or keys.number("test_split_size")
        name, subset = keys.text("dataset_name"), keys.text("dataset_config")
        train, test = keys.text("dataset_train_split") or "train", keys.text("dataset_test_split") or "test"
        evaluates = asks_for_evaluation(arguments)
        if plan.train:
            plan.held_out_size = size
        elif name:
            plan.train = [DataSource(name, subset, train)]
            plan.held_out = [replace(plan.train[0], split=test, is_optional=True)] * evaluates

    def spell(self, setting: str, value: Any) -> dict[str, Any] | None:
        if setting == "lora":
            return {"use_peft": True, "lora_r": 16, "lora_target_modules": "all-linear"}
        return {"load_in_4bit": True} if setting == "bits" else super().spell(setting, value)
