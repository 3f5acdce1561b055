"""diagnose's own format. One table gives its keys, for reading them and for the JSON Schema."""

from dataclasses import replace
from typing import Any, ClassVar

from diagnose.inputs.dialects.arguments import TRAINING_ARGUMENTS, former_arguments, read_arguments, without_own_metrics
from diagnose.inputs.dialects.dialect import DTYPES, Dialect, lora_options
from diagnose.inputs.dialects.keys import did_you_mean
from diagnose.inputs.dialects.plan import TRAINED_TASKS, Plan, eight_bits, four_bits
from diagnose.jobs import libraries
from diagnose.memory.device.hardware import Hardware
from diagnose.records.data_sources import DataSource
from diagnose.records.errors import UsageError
from diagnose.records.sizes import parse_size

_TEXT, _NUMBER, _FLAG = {"type": "string"}, {"type": "number"}, {"type": "boolean"}
_COUNT = {"type": "integer", "minimum": 1}
_NAMES = {"type": ["string", "array"], "items": _TEXT}

FORMAT: dict[str, tuple[dict[str, Any], str]] = {
    "model": (_TEXT, "A Hub name or a folder. Only its config and tokenizer are read."),
    "task": ({"enum": list(TRAINED_TASKS)}, "By default, what the model was made for."),
    "dtype": ({"enum": list(DTYPES)}, "Of the weights. By default, what from_pretrained chooses."),
    "attention": (_TEXT, "Such as sdpa, eager or flash_attention_2."),
    "quantize": ({"enum": [4, 8]}, "Bits for each weight, with bitsandbytes."),
    "lora.r": (_COUNT, "The adapters' rank. 8 by default."),
    "lora.alpha": (_NUMBER, "8 by default."),
    "lora.dropout": (_NUMBER, "0 by default."),
    "lora.target_modules": (_NAMES, "Names of layers, or all-linear. By default, PEFT's choice for the model."),
    "lora.modules_to_save": (_NAMES, "Modules that are trained whole."),
    "data.train": (_TEXT, "A Hub name, a folder, or a CSV, JSON, Parquet or text file."),
    "data.eval": (_TEXT, "The same, for evaluation."),
    "data.name": (_TEXT, "The configuration of a Hub data set."),
    "data.train_split": (_TEXT, "train by default."),
    "data.eval_split": (_TEXT, "The split to evaluate on: of data.eval, or else of data.train."),
    "data.eval_size": (_NUMBER, "Training rows to hold out instead: their number, or below 1 their share."),
    "data.text_column": (_TEXT, "The text or the prompt, if the column has an unusual name."),
    "data.target_column": (_TEXT, "The answer or the class, if the column has an unusual name."),
    "data.max_length": (_COUNT, "Rows are cut to this many tokens. Without data, memory is sized for it."),
    "data.max_target_length": (_COUNT, "The same for the targets of a sequence-to-sequence model."),
    "data.packing": (_FLAG, "Join the rows, and cut them into blocks of max_length."),
    "device.name": (_TEXT, "As for --device: t4, mac-24, cuda, ipu and so on."),
    "device.memory": (_TEXT, "Of each device, such as 24GB."),
    "device.count": (_COUNT, "How many devices."),
    "device.ram": (_TEXT, "The machine's RAM."),
    "device.launcher": (_TEXT, "The accelerate or DeepSpeed config that the job is launched with."),
    "device.ipu_config": (_TEXT, "The IPU config that places the model."),
}
SHORTHANDS = {"data": "data.train", "device": "device.name"}  # Such a section may be this one value instead.
TOP_LEVEL = (*dict.fromkeys(key.partition(".")[0] for key in FORMAT), "training")
_REMARKS = ("$", "x-", ".")  # Such keys are free for `$schema` and for anchors.


class Own(Dialect):
    NAME = "a diagnose config"
    KEYS: ClassVar = {
        **{name: (name,) for name in ("model", "task", "dtype", "lora", "attention")},
        "bits": ("quantize",),
        "data": ("data.train", "data"),
        "held_out": ("data.eval", "data.eval_split", "data.eval_size"),
        "max_length": ("data.max_length",),
        "max_target_length": ("data.max_target_length",),
    }

    @property
    def section(self) -> str:
        return "training."

    def key_on_command_line(self, name: str) -> str:
        return name if name.partition(".")[0] in TOP_LEVEL else self.section + name

    def _require_known_keys(self) -> None:
        keys, arguments = self.keys, libraries.annotations(TRAINING_ARGUMENTS)
        known = [*TOP_LEVEL, *FORMAT, *(self.section + name for name in arguments)]
        allowed = {*known, *(self.section + name for name in former_arguments(TRAINING_ARGUMENTS))}
        sections = [name for name in ("lora", "data", "device") if not (name in SHORTHANDS and self._is_short(name))]
        written = [name for name in keys.inside("") if not name.startswith(_REMARKS) or keys.get(name) is None]
        if dotted := next((name for name in written if "." in name and name in allowed), None):
            section, _, name = dotted.partition(".")
            raise keys.error(dotted, f"`{dotted}` is written as one key. Put `{name}` inside a `{section}` section.")
        written += [
            f"{each}.{name}" for each in sections + ["training"] * bool(arguments) for name in keys.inside(each)
        ]
        for key in written:
            if key not in allowed:
                section, _, name = key.rpartition(".")
                elsewhere = [each for each in known if each.rpartition(".")[2] == name]
                siblings = [each.rpartition(".")[2] for each in known if each.rpartition(".")[0] == section]
                guess = f" Did you mean `{elsewhere[0]}`?" if elsewhere else did_you_mean(name, siblings)
                raise keys.error(key, f"there is no key `{key}`.{guess or ' `diagnose init` shows the keys.'}")

    def _is_short(self, section: str) -> bool:
        return isinstance(self.keys.peek(section), str)

    def _main(self, section: str) -> str | None:
        """An option such as --seq-len makes a mapping of a section, whatever the file has there."""
        in_file = self.keys.file.values.get(section) if self.keys.file else None
        named = self.keys.text(section if self._is_short(section) else SHORTHANDS[section])
        return named or (in_file if isinstance(in_file, str) else None)

    def _size(self, key: str) -> str | None:
        text = self.keys.text(key)
        try:
            if text is not None:
                parse_size(text)
        except UsageError as error:
            raise self.keys.error(key, f"`{key}`: {error}") from None
        return text

    def _hardware(self) -> Hardware:
        keys = self.keys
        ipu_config = keys.text("device.ipu_config")
        name = self._main("device") or ("ipu" if ipu_config else None)
        memory, ram = self._size("device.memory"), self._size("device.ram")
        return Hardware(name, memory, keys.whole("device.count"), ram, keys.text("device.launcher"), ipu_config)

    def plan(self) -> Plan:
        self._require_known_keys()
        keys, arguments = self.keys, read_arguments(self.keys, self.section)
        plan = Plan(self.model(), arguments, self.task(), assumptions=without_own_metrics(arguments))
        plan.hardware = self._hardware()
        plan.evaluates_after = bool(arguments.get("do_eval"))
        plan.dtype, plan.attention = keys.choice("dtype", DTYPES), keys.text("attention")
        if bits := keys.choice("quantize", ("4", "8")):
            plan.quantization = four_bits(self._half(plan)) if bits == "4" else eight_bits()
        if keys.peek("lora") == {} or keys.is_on("lora"):
            key_of = {"r": "r", "lora_alpha": "alpha", "lora_dropout": "dropout", "modules_to_save": "modules_to_save"}
            targets = keys.names("lora.target_modules")
            plan.lora = lora_options(keys, targets, {}, **{name: f"lora.{key}" for name, key in key_of.items()})
        self._read_data(plan)
        return plan

    def _half(self, plan: Plan) -> str:
        lacks_bfloat16 = self.target is not None and self.target.capability < (8, 0)
        return "float16" if plan.dtype == "float16" or plan.arguments.get("fp16") or lacks_bfloat16 else "bfloat16"

    def _read_data(self, plan: Plan) -> None:
        keys = self.keys
        columns = {ours: name for ours in ("text", "target") if (name := keys.text(f"data.{ours}_column"))}
        split, own_split = keys.text("data.train_split") or "train", keys.text("data.eval_split")
        source = DataSource(self._main("data") or "", keys.text("data.name"), split, columns=columns)
        plan.train = [source] * bool(source.path)
        if (held_out := keys.text("data.eval")) or (own_split and source.path):
            plan.held_out = [replace(source, path=held_out or source.path, split=own_split or "train")]
        plan.held_out_size = keys.number("data.eval_size")
        plan.max_length, plan.max_target_length = keys.whole("data.max_length"), keys.whole("data.max_target_length")
        plan.packs = plan.packs_held_out = keys.flag("data.packing")

    def spell(self, setting: str, value: Any) -> dict[str, Any] | None:
        if setting == "lora":
            return {"lora.r": 16, "lora.target_modules": "all-linear"}
        if setting == "bits":
            return {"quantize": value}
        if setting == "max_length" and self._is_short("data"):
            return {"data": {"train": self._main("data"), "max_length": value}}
        return super().spell(setting, value)
