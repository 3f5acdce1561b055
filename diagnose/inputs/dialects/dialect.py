"""What all dialects share: where a setting is written, and what becomes of the keys that are not read."""

import re
from collections.abc import Mapping
from typing import Any, ClassVar

from diagnose.inputs.dialects.keys import Keys
from diagnose.inputs.dialects.plan import TRAINED_TASKS, Plan
from diagnose.jobs.overrides import task_named
from diagnose.memory.device.target import Target
from diagnose.records.errors import UsageError

DTYPES = ("auto", "float32", "bfloat16", "float16")
# The command's options, and the settings that they stand for.
OPTIONS = {
    "model": "model",
    "task": "task",
    "batch_size": "per_device_train_batch_size",
    "seq_len": "max_length",
    "target_len": "max_target_length",
}
# Changes that only a dialect with keys of its own for them can write.
_NOT_ARGUMENTS = ("attention", "dtype", "lora", "bits", "max_length", "max_target_length")

# Searched for in the last part of a key. These affect neither memory, nor labels, nor when the job evaluates.
_HARMLESS = re.compile(
    r"wandb|swanlab|mlflow|comet|tensorboard|report_to|logging|^log_|^plot_|run_name|hub_|_hub$|token$|cache|_dir$"
    r"|^saves?_|^overwrite_|resume|learning_rate|^lr_|_lr(_|$)|warmup|weight_decay|^adam_|grad_norm|seed|tf32|timeout"
    r"|num_proc|workers$|processes$|prepared_path|watchdog|shuffle|buffer_size|^debug|^strict$|^\$|trust_remote_code"
)
_SAVINGS = re.compile(
    r"liger|unsloth|galore|apollo|badam|adam_mini|muon|^optimizer$|optim_config|offload|cross_entropy|kernel|plugins"
    r"|tiled_mlp|fp8|gptq|quant|^freeze_|unfrozen|_parallel|^cp_size|layers_to_transform|^use_kt$|^load_in_"
)
_COSTS = re.compile(
    r"predict_with_generate|bench_eval|causal_lm_eval|generate_samples|llama_pro|asft_loss|eval_sequence_len"
    r"|layer_replication|processor_type"
)


class Dialect:
    """A setting is a training argument's name, or one of those in `KEYS`."""

    NAME: ClassVar[str]
    KEYS: ClassVar[Mapping[str, tuple[str, ...]]]  # The first that is written counts, or else the first.
    HARMLESS: ClassVar[frozenset[str]] = frozenset()
    LEFT_OUT: ClassVar[Mapping[str, str]] = {}  # Probes that would only check our own code, and why.
    LOADS_ONTO_GPU: ClassVar[bool] = False  # Unless the job is sharded, its tool gives the model a device map.

    def __init__(self, keys: Keys, target: Target | None) -> None:
        self.keys, self.target = keys, target
        for name in keys.command.settings:
            keys.take_setting(name, self.key_on_command_line(name))
        for option, setting in OPTIONS.items():
            if option in keys.command.options:
                if setting not in self.KEYS and setting != OPTIONS["batch_size"]:
                    raise UsageError(f"--{option.replace('_', '-')} does not apply to {self.NAME}. Leave it out.")
                keys.take_option(option, self.key(setting))

    @property
    def section(self) -> str:
        """What the keys of training arguments start with."""
        return ""

    def key_on_command_line(self, name: str) -> str:
        return name

    def key(self, setting: str) -> str:
        spellings = self.KEYS.get(setting, (self.section + setting,))
        return next(filter(self.keys.is_written, spellings), spellings[0])

    def plan(self) -> Plan:
        raise NotImplementedError

    def spell(self, setting: str, value: Any) -> dict[str, Any] | None:
        """The keys and values that give a setting this value. None if the dialect has none."""
        is_unknown = setting in _NOT_ARGUMENTS and (setting not in self.KEYS or setting in ("lora", "bits"))
        return None if is_unknown else {self.key(setting): value}

    def model(self) -> str:
        if name := self.keys.text(self.key("model")):
            return name
        raise UsageError(f"{self.keys.name} names no model. Give one with --model NAME.")

    def task(self) -> str | None:
        key = self.key("task")
        name = self.keys.text(key)
        if name is not None and task_named(name) not in TRAINED_TASKS:
            self.keys.choice(key, TRAINED_TASKS)
        return task_named(name) if name else None

    def require_training(self, default: bool) -> None:
        if not self.keys.flag(key := self.key("do_train"), default):
            raise self.keys.error(key, "it does not train, since `do_train` is not true. Give a config that does.")

    def refuse(self, key: str, modelled: str) -> UsageError:
        return self.keys.error(
            key,
            f"`{key}: {str(self.keys.peek(key))[:60]}` is not modelled. Of {self.NAME}, diagnose checks {modelled}.",
        )

    def unmodelled(self) -> list[str]:
        """The keys that `plan` did not read, and that may matter. Call it after `plan`."""
        names = ((key, key.rpartition(".")[2]) for key in self.keys.unread())
        return [key for key, name in names if name not in self.HARMLESS and not _HARMLESS.search(name)]


def may_save_memory(key: str) -> bool:
    return bool(_SAVINGS.search(key))


def may_cost_memory(key: str) -> bool:
    return bool(_COSTS.search(key))


def lora_options(keys: Keys, targets: list[str], defaults: Mapping[str, Any], **key_of: str) -> dict[str, Any]:
    """For LoraConfig. `key_of` gives the dialect's key for each of its arguments."""
    readers: dict[str, Any] = {"r": keys.whole, "use_dora": keys.flag, "modules_to_save": keys.names}
    found = {name: readers.get(name, keys.number)(key) for name, key in key_of.items() if keys.get(key) is not None}
    modules = "all-linear" if targets in (["all"], ["all-linear"]) else targets or None
    return {**defaults, **found, "target_modules": modules}
