"""Has transformers validate training arguments as they were written, on the target."""

import copy
import json
import os
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch
import transformers
from transformers import training_args
from transformers.integrations import deepspeed
from transformers.utils import import_utils

from diagnose.memory.device.target import Target
from diagnose.rehearsal.core import Events, JobFiles, Judge
from diagnose.rehearsal.events import OnTarget
from diagnose.rehearsal.standins import compiling
from diagnose.rehearsal.standins.quantization import check_optimizer

_ASKING_THE_DEVICE = tuple(f"is_torch_{name}_available" for name in ("cuda", "mps", "bf16_gpu", "tf32"))
_ANY_GPU = Target("cuda", "a GPU")  # With no target, only what every device refuses is a fault.
_PACKAGES = {"use_liger_kernel": "liger_kernel", "deepspeed": "deepspeed"}
_REFUSALS = (ValueError, RuntimeError, ImportError)  # Any other may come from the trial itself.
_FILES = ("deepspeed", "fsdp_config")
OPTIMIZERS = tuple(each.value for each in training_args.OptimizerNames)


@contextmanager
def _on_target(events: Events, target: Target) -> Iterator[None]:
    """Libraries find the target, as the job's own code always does."""

    def forget_answers() -> None:
        for name in _ASKING_THE_DEVICE:
            getattr(getattr(import_utils, name), "cache_clear", lambda: None)()

    replacements = (
        (training_args, "enable_tf32", lambda _: None),
        (deepspeed, "dep_version_check", lambda _: None),
        (deepspeed, "set_hf_deepspeed_config", lambda _: None),
    )
    with ExitStack() as stack, mock.patch.dict(os.environ), warnings.catch_warnings(), events.during(OnTarget(target)):
        warnings.simplefilter("ignore")
        for owner, name, value in replacements:
            stack.enter_context(mock.patch.object(owner, name, value, create=True))
        forget_answers()
        stack.callback(forget_answers)
        yield


class Trial:
    """Of one set of arguments. `replaced` holds what the rehearsal uses in the place of the job's own values."""

    def __init__(
        self,
        files: JobFiles,
        events: Events,
        judge: Judge,
        post_init: Any,
        written: Mapping[str, Any],
        replaced: Mapping[str, Any],
    ) -> None:
        self._files, self._events, self._judge = files, events, judge
        self._post_init, self._replaced = post_init, replaced
        self._fields = dict(written)
        self._target = judge.target

    def run(self) -> None:
        for name, package in _PACKAGES.items():
            if self._fields.get(name):
                self._judge.needs_package(package, f"`{name}`")
        for name in _FILES:
            self._locate(name)
        while error := self._error_of(self._fields):
            blamed = next((name for name in self._changed() if self._changes_error(name, error)), None)
            if blamed is None or not isinstance(error, _REFUSALS):
                self._judge.cannot_judge(f"the training arguments could not be validated ({error!r})")
                return
            value, self._fields[blamed] = self._fields[blamed], self._replaced[blamed]
            choices = (str(getattr(value, "value", value)), OPTIMIZERS) if blamed == "optim" else ()
            self._judge.refuse("argument", blamed, error, *choices)

    def _locate(self, name: str) -> None:
        value = self._fields.get(name)
        if isinstance(value, str | os.PathLike) and not os.fspath(value).lstrip().startswith("{"):
            self._fields[name] = self._files.located(value)
            if not os.path.isfile(self._fields[name]):
                self._judge.cannot_judge(f"the file {value} is not found, so `{name}` was not checked")
                self._fields |= {name: None, name.removesuffix("_config"): None}

    def _changed(self) -> list[str]:
        """Those that ask for a feature come before `use_cpu`, whose absence only lets the feature be refused."""
        return [name for name, value in self._replaced.items() if name != "use_cpu" and self._fields[name] != value]

    def _changes_error(self, name: str, error: Exception) -> bool:
        return str(self._error_of(self._fields | {name: self._replaced[name]})) != str(error)

    def _error_of(self, fields: Mapping[str, Any]) -> Exception | None:
        count = self._target.count if self._target else None
        without_devices = {"device": torch.device("cpu"), "world_size": count or 1}
        args: Any = object.__new__(type("Arguments", (transformers.TrainingArguments,), without_devices))
        vars(args).update(fields, **{name: copy.deepcopy(fields[name]) for name in self._replaced})
        # DeepSpeed's plugin needs the package. Its config does not, and is judged apart.
        deepspeed_config, args.deepspeed = args.deepspeed, None
        try:
            with _on_target(self._events, self._target or _ANY_GPU):
                self._post_init(args)
                self._judge_optimizer(args)
                if args.torch_compile:
                    sys.modules["accelerate.utils"].TorchDynamoPlugin(
                        backend=args.torch_compile_backend, mode=args.torch_compile_mode
                    )
                    compiling.check_options(
                        self._target, backend=args.torch_compile_backend, mode=args.torch_compile_mode
                    )
                if deepspeed_config:
                    _judge_deepspeed(args, deepspeed_config, knows_ranks=count is not None)
        except Exception as error:
            return error
        return None

    def _judge_optimizer(self, args: Any) -> None:
        name = args.optim.value
        if self._target and ("xla" in name or "npu" in name):
            transformers.Trainer.get_optimizer_cls_and_kwargs(args)
        elif "bit" in name and not name.startswith(("adamw_torch", "galore")):
            self._judge.needs_package("bitsandbytes", f"the optimizer `{name}`")
            check_optimizer(self._target, name)


def _judge_deepspeed(args: Any, setting: Any, knows_ranks: bool) -> None:
    from accelerate.utils.deepspeed import HfDeepSpeedConfig  # A job without a Trainer may lack accelerate.

    if args.fsdp:
        raise ValueError("the Trainer takes `fsdp` or `deepspeed`, and not both")
    if isinstance(setting, str) and setting.lstrip().startswith("{"):
        setting = json.loads(setting)
    # Without the package, transformers leaves the base class off.
    config = type("Config", (deepspeed.HfTrainerDeepSpeedConfig, HfDeepSpeedConfig), {})(setting)
    config.trainer_config_process(args, args.auto_find_batch_size)
    if mismatches := [each for each in config.mismatches if knows_ranks or "(calculated)" not in each]:
        listed = "; ".join(each.removeprefix("- ") for each in mismatches)
        raise ValueError(f"the DeepSpeed config and the training arguments differ: {listed}")
