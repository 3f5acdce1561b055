"""Makes training arguments run on a CPU, and remembers each set as it was written."""

from importlib.machinery import PathFinder
from typing import Any

import transformers
import transformers.trainer
from transformers.integrations.integration_utils import INTEGRATION_TO_CALLBACK, get_available_reporting_integrations

from diagnose.records.evidence import Evidence
from diagnose.rehearsal.adapters.transformers import outlined
from diagnose.rehearsal.adapters.transformers.trial import OPTIMIZERS, Trial
from diagnose.rehearsal.core import Events, Hooks, JobCode, Judge, Mode
from diagnose.rehearsal.events import DeviceChosen
from diagnose.rehearsal.standins.device.rank import Rank
from diagnose.rehearsal.standins.quantization import GPU_OPTIMIZERS
from diagnose.rehearsal.standins.spawning import is_on_a_mac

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
_NEED_A_GPU = ("fp16", "bf16", "tf32", "deepspeed", "fsdp", "use_liger_kernel")
_DEFAULT_FSDP = 2 if hasattr(transformers.TrainingArguments, "_apply_legacy_fsdp_to_config") else 1


class Arguments:
    def __init__(self, mode: Mode, code: JobCode, events: Events, judge: Judge, rank: Rank | None) -> None:
        self._mode, self._code, self._events, self._judge, self._rank = mode, code, events, judge, rank
        self._written: dict[int, dict[str, Any]] = {}  # Kept outside the arguments, which the Trainer pickles.

    def as_written(self, args: Any) -> dict[str, Any]:
        return self._written.get(id(args), {})

    def share_out(self, args: Any) -> None:
        """Before a Trainer gets them."""
        if self._rank:
            self._rank.read_arguments(self.as_written(args), _DEFAULT_FSDP)
            if args is not None and self._rank.is_fsdp:
                args.fsdp_config = {"xla": False, "xla_fsdp_v2": False}

    def _on_a_cpu(self, original: Any, args: Any) -> None:
        fields, target, precision = vars(args), self._judge.target, self._judge.precision
        self._code.remember(args)
        if not self._mode.runs_models:
            outlined.use_defaults_for_absent(args)
        if self._rank and (launched := self._rank.launch.sharding.precision) and not (args.fp16 or args.bf16):
            fields[launched] = True
        written = self._written[id(args)] = dict(fields)
        replaced: dict[str, Any] = {name: value for name, value in _ON_A_CPU.items() if name in fields}
        optimizer = getattr(args.optim, "value", args.optim)
        has_gpu_optimizer = any(part in str(optimizer) for part in GPU_OPTIMIZERS)
        if has_gpu_optimizer or optimizer not in OPTIMIZERS:
            fields["replaced_optim"] = str(optimizer)
            replaced |= {"optim": "adamw_torch", "optim_args": None}
        needs_gpu = not args.use_cpu and (has_gpu_optimizer or any(map(fields.get, _NEED_A_GPU)))
        self._events.announce(DeviceChosen(bool(args.use_cpu), needs_gpu, bool(args.deepspeed or args.fsdp)))
        fields.update(replaced)
        if fields.get("dataloader_multiprocessing_context", "") is None and args.dataloader_num_workers > 1:
            args.dataloader_multiprocessing_context = "fork" if is_on_a_mac(target) else None  # As it does on MPS.
        if self._mode.imitates_target:
            args.fp16, args.bf16 = bool(written.get("fp16")) and not written.get("bf16"), bool(written.get("bf16"))
        original(args)
        if not (target and target.kind == "ipu"):
            Trial(self._code.files, self._events, self._judge, original, written, replaced).run()
        precision.is_mixed |= bool(written.get("fp16") or written.get("bf16"))
        precision.scales_loss |= bool(written.get("fp16"))
        precision.asks_for_tf32 |= bool(written.get("tf32"))
        precision.is_compiled |= bool(written.get("torch_compile"))

    def install(self, hooks: Hooks, evidence: Evidence) -> None:
        hooks.wrap(transformers.TrainingArguments, "__post_init__")(self._on_a_cpu)

        @hooks.wrap(transformers.trainer, "get_reporting_integration_callbacks")
        def no_trackers(original: Any, report_to: Any) -> list[Any]:
            for tracker in [report_to] if isinstance(report_to, str) else report_to or []:
                try:
                    original([tracker] if isinstance(report_to, list) else tracker)
                except ValueError as error:
                    self._judge.refuse("argument", "report_to", error, tracker, list(INTEGRATION_TO_CALLBACK))
                if tracker != "none":
                    evidence.withhold(f"the tracker {tracker}")
                if tracker in INTEGRATION_TO_CALLBACK:  # The guard hides most from libraries and the usual search.
                    is_there = tracker in get_available_reporting_integrations() or PathFinder.find_spec(tracker)
                    self._judge.needs_package(tracker, "`report_to`", bool(is_there))
            return []
