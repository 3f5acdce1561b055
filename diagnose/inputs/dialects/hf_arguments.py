"""A file for HfArgumentParser, without its script. Keys that are no training arguments go by their usual names."""

from typing import Any, ClassVar

from diagnose.inputs.dialects.arguments import asks_for_evaluation, read_arguments, without_own_metrics
from diagnose.inputs.dialects.dialect import DTYPES, Dialect, lora_options
from diagnose.inputs.dialects.keys import Keys
from diagnose.inputs.dialects.plan import Plan, eight_bits, four_bits
from diagnose.jobs.argument_files import training_section
from diagnose.memory.host.record import HOST_DATA
from diagnose.records.data_sources import DataSource

_NO_SCRIPT = "that depends on the script that reads the file. Check both: diagnose check SCRIPT -- FILE"
_LENGTHS = ("max_seq_length", "block_size", "max_source_length", "max_input_length", "model_max_length", "max_length")


def _own_name(keys: Keys, key: str) -> list[DataSource]:
    name = keys.text(key)
    return [DataSource(name, missing="only the script knows what that name stands for")] if name else []


class HfArguments(Dialect):
    NAME = "a file for HfArgumentParser"
    KEYS: ClassVar = {
        "model": ("model_name_or_path", "model_name", "model_id", "model"),
        "task": ("diagnose_task",),  # Only --task sets it, since scripts mean other things by `task`.
        "dtype": ("dtype", "torch_dtype"),
        "attention": ("attn_implementation",),
        "lora": ("lora_r", "peft_config"),
        "bits": ("load_in_4bit", "load_in_8bit"),
        "data": ("dataset_name", "train_file", "data_config.train_file", "data_path", "dataset"),
        "held_out": ("validation_file", "data_config.val_file"),
        "max_length": _LENGTHS,
        "max_target_length": ("max_target_length", "max_output_length"),
    }
    LEFT_OUT: ClassVar = dict.fromkeys(("labels", HOST_DATA), _NO_SCRIPT)

    @property
    def section(self) -> str:
        return "".join(f"{name}." for name in (self.keys.file and training_section(self.keys.file.values)) or ())

    def key_on_command_line(self, name: str) -> str:
        return name if "." in name or self.keys.is_written(name) else self.section + name

    def plan(self) -> Plan:
        keys, arguments = self.keys, read_arguments(self.keys, self.section)
        self.require_training(default=True)
        plan = Plan(self.model(), arguments, self.task(), assumptions=without_own_metrics(arguments))
        plan.evaluates_after = bool(arguments.get("do_eval"))  # As the example scripts of transformers do.
        plan.revision, plan.tokenizer = keys.text("model_revision"), keys.text("tokenizer_name")
        plan.dtype, plan.attention = keys.choice(self.key("dtype"), DTYPES), keys.text("attn_implementation")
        if keys.flag("load_in_4bit") or keys.flag("load_in_8bit"):
            dtype = "float16" if arguments.get("fp16") else "bfloat16"
            plan.quantization = four_bits(dtype) if keys.flag("load_in_4bit") else eight_bits()
        self._read_lora(plan)
        if plan.quantization and not plan.lora:  # Without adapters, no Trainer takes such a model.
            plan.lora = lora_options(keys, ["all"], {})
            plan.assumptions.append("the script trains adapters on all linear layers")
        self._read_data(plan)
        return plan

    def _read_lora(self, plan: Plan) -> None:
        keys = self.keys
        if (keys.text("peft_config.peft_type") or "").upper() == "LORA":
            keys.get("peft_config.task_type")
            key_of = {name: f"peft_config.{name}" for name in ("r", "lora_alpha", "lora_dropout", "modules_to_save")}
            plan.lora = lora_options(keys, keys.names("peft_config.target_modules"), {}, **key_of)
        elif keys.flag("use_lora", bool(keys.get("lora_r"))):
            targets = keys.names("lora_target_modules") or keys.names("target_modules")
            key_of = {"r": "lora_r", "lora_alpha": "lora_alpha", "lora_dropout": "lora_dropout"}
            plan.lora = lora_options(keys, targets or ["all"], {}, **key_of)
            plan.assumptions += ["the script adapts all linear layers"] * (not targets)

    def _read_data(self, plan: Plan) -> None:
        keys, key = self.keys, self.key("data")
        columns = {"text": keys.text("text_column"), "target": keys.text("summary_column")}
        named = {ours: name for ours, name in columns.items() if name}
        path, subset = keys.text(key), keys.text("dataset_config_name")
        if key == "dataset":
            plan.train = _own_name(keys, key)
        elif path:
            plan.train = [DataSource(path, subset, limit=keys.whole("max_train_samples"), columns=named)]
        if held_out := keys.text(self.key("held_out")):
            plan.held_out = [DataSource(held_out, limit=keys.whole("max_eval_samples"), columns=named)]
        elif asks_for_evaluation(plan.arguments):
            plan.held_out_size = (keys.number("validation_split_percentage") or 5) / 100
        plan.max_length = keys.whole(self.key("max_length"))
        plan.max_target_length = keys.whole(self.key("max_target_length"))
        plan.packs = plan.packs_held_out = self.key("max_length") == "block_size"
        # Whether the script pads, packs or does neither is unknown.
        if plan.max_length and not plan.packs and keys.flag("pad_to_max_length", True):
            plan.pad_multiple = plan.max_length
            plan.assumptions.append("the script fills its batches to the declared length")

    def spell(self, setting: str, value: Any) -> dict[str, Any] | None:
        """A key that is the script's own can be changed, but not added."""
        is_scripts = setting in self.KEYS
        return None if is_scripts and not self.keys.is_written(self.key(setting)) else super().spell(setting, value)
