"""Makes training arguments run on a CPU, and remembers where each set was made."""

import copy
from contextlib import suppress
from importlib.machinery import PathFinder
from importlib.metadata import PackageNotFoundError
from typing import Any

import transformers
from transformers.integrations.integration_utils import INTEGRATION_TO_CALLBACK, get_available_reporting_integrations

from diagnose.records.evidence import Built
from diagnose.rehearsal.stage import Stage
from diagnose.rehearsal.target import objections
from diagnose.rehearsal.target.arguments import OPTIMIZERS, Trial

_ON_A_CPU = {
    "use_cpu": True,
    "fp16": False,
    "bf16": False,
    "bf16_full_eval": False,
    "fp16_full_eval": False,
    "tf32": None,
    "torch_compile": False,
    "torch_compile_backend": None,
    "torch_compile_mode": None,
    "use_liger_kernel": False,
    "activation_offloading": False,
    "deepspeed": None,
    "fsdp": None,
    "fsdp_config": None,
    "ddp_backend": None,
}
GPU_OPTIMIZERS = ("8bit", "4bit", "32bit", "bnb", "paged", "apex", "xla", "npu")


class ArgumentSites:
    """Kept outside the arguments, which the Trainer pickles and prints."""

    def __init__(self, _: Stage) -> None:
        self._known: list[tuple[Any, Built]] = []
        self.as_written: dict[int, dict[str, Any]] = {}  # By the arguments' id.

    def add(self, arguments: Any, built: Built) -> None:
        self._known.append((arguments, built))

    def copy_of(self, arguments: Any) -> Any:
        self.add(twin := copy.copy(arguments), self.of(arguments))
        return twin

    def of(self, arguments: Any) -> Built:
        return next((built for known, built in self._known if known is arguments), Built(type(arguments).__name__))


def install(stage: Stage) -> None:
    precision = stage.evidence.precision
    is_for_ipus = stage.request.target is not None and stage.request.target.kind == "ipu"

    @stage.patches.wrap(transformers.TrainingArguments, "__post_init__")
    def on_a_cpu(original: Any, self: Any) -> None:
        stage.shared(ArgumentSites).add(self, stage.built(self))
        fields = vars(self)
        written = stage.shared(ArgumentSites).as_written[id(self)] = dict(fields)
        replaced: dict[str, Any] = {name: value for name, value in _ON_A_CPU.items() if name in fields}
        optimizer = getattr(self.optim, "value", self.optim)
        if optimizer not in OPTIMIZERS or any(part in optimizer for part in GPU_OPTIMIZERS):
            replaced |= {"optim": "adamw_torch", "optim_args": None}
        fields.update(replaced)
        if stage.traces:  # It keeps the mixed precision.
            self.fp16, self.bf16 = bool(written.get("fp16")) and not written.get("bf16"), bool(written.get("bf16"))
        original(self)
        if not is_for_ipus:
            Trial(stage, original, written, replaced).run()
        precision.is_mixed |= bool(written.get("fp16") or written.get("bf16"))
        precision.scales_loss |= bool(written.get("fp16"))

    @stage.patches.wrap(transformers.trainer, "get_reporting_integration_callbacks")
    def no_trackers(original: Any, report_to: Any) -> list[Any]:
        for tracker in [report_to] if isinstance(report_to, str) else report_to or []:
            try:
                original([tracker] if isinstance(report_to, list) else tracker)
            except ValueError as error:
                objections.refuse(stage, "argument", "report_to", error, tracker, list(INTEGRATION_TO_CALLBACK))
            if tracker != "none":
                stage.withhold(f"the tracker {tracker}")
            # The guard hides most trackers from libraries, and from the usual search.
            is_there = tracker in get_available_reporting_integrations() or PathFinder.find_spec(tracker)
            if tracker in INTEGRATION_TO_CALLBACK and not is_there:
                objections.note_absent(stage, tracker, "`report_to`")
        return []

    @stage.patches.wrap(transformers.Trainer, "init_hf_repo", "_push_from_checkpoint")
    def no_upload(*_: Any, **__: Any) -> None:
        stage.withhold("an upload to the Hub")

    @stage.patches.wrap(transformers.BitsAndBytesConfig, "post_init")
    def without_the_package(original: Any, self: Any) -> None:
        with suppress(PackageNotFoundError):  # Version 4 asks for it last, after checking the values.
            original(self)
