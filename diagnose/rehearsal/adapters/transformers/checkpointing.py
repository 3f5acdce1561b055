"""A Trainer's checkpoints: announces those that it writes, and works out those of its full run."""

import inspect
import math
import os
import re
from typing import Any

from transformers import EarlyStoppingCallback, PreTrainedModel, Trainer, TrainerCallback
from transformers.utils.hub import convert_file_size_to_int

from diagnose.records.checkpoints import Part, Resuming, SavingPlan
from diagnose.records.evidence import Evidence
from diagnose.rehearsal.adapters.transformers.trainers import plain
from diagnose.rehearsal.core import Events, Hooks, Mode, Shadow
from diagnose.rehearsal.core.models import parameters_of
from diagnose.rehearsal.events import Attempt, Checkpointing, Saving
from diagnose.rehearsal.standins.device.rank import Rank

_CHECKPOINT = re.compile(r"checkpoint-(\d+)")
_MOST_WRITTEN = 20_000_000  # The state of an optimizer with more parameters is announced, and not written.
_FILES: dict[Part, re.Pattern[str]] = {  # The last of each are FSDP's and DeepSpeed's.
    "weights": re.compile(r"(adapter_|pytorch_)?model.*\.(safetensors|bin)|adapter_config.json|.*_fsdp|global_step"),
    "optimizer": re.compile(r".*optimizer|global_step"),
    "step": re.compile(r"trainer_state\.json"),
}


def _names_in(folder: str) -> list[str]:
    return os.listdir(folder) if os.path.isdir(folder) else []


def _checkpoints_in(folder: str) -> dict[int, str]:
    found = filter(None, map(_CHECKPOINT.fullmatch, _names_in(folder)))
    return dict(sorted((int(each[1]), each[0]) for each in found if os.path.isdir(os.path.join(folder, each[0]))))


def _parts_in(folder: str) -> list[Part]:
    """Adapters with names of their own lie one folder down."""
    names = _names_in(folder)
    names += [name for each in names for name in _names_in(os.path.join(folder, each)) if name.startswith("adapter_")]
    return [part for part, pattern in _FILES.items() if any(map(pattern.match, names))]


class Planner(TrainerCallback):  # type: ignore[misc]
    """For one call of `train`."""

    def __init__(
        self, hooks: Hooks, evidence: Evidence, shadow: Shadow, events: Events, trainer: Any, resume: Any
    ) -> None:
        self._hooks, self._evidence, self._shadow = hooks, evidence, shadow
        self._run, self._resumes, self._first_step = len(evidence.runs), bool(resume), 0
        self.stops_early = any(isinstance(each, EarlyStoppingCallback) for each in trainer.callback_handler.callbacks)
        if asked := resume or (resume is None and trainer.args.resume_from_checkpoint):
            with hooks.observing("the checkpoint to resume from"):
                resuming = self._describe(asked, trainer.args.output_dir)
                resuming.is_passed, resuming.is_caught = bool(resume), events.current(Attempt) is not None
                evidence.checkpoints.resumings.append(resuming)

    def _real(self, path: str) -> str:
        return self._shadow.real(os.path.abspath(path))

    def _describe(self, asked: Any, output: str) -> Resuming:
        folder = output if asked is True else str(asked)
        resuming = Resuming(self._run, self._real(folder), is_latest=asked is True)
        resuming.inner = next(reversed(_checkpoints_in(folder).values()), None)
        if asked is not True or resuming.inner:
            folder = os.path.join(folder, resuming.inner or "") if asked is True else folder
            resuming.holds = _parts_in(folder)
            found = _CHECKPOINT.fullmatch(os.path.basename(os.path.normpath(folder)))
            self._first_step = int(found[1]) if found and self._resumes else 0
        return resuming

    def _is_earlier(self, folder: str) -> bool:
        names = _names_in(folder)
        return bool(names) and not any(self._shadow.was_written(os.path.join(folder, name)) for name in names)

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        with self._hooks.observing("the schedule of checkpoints"):
            self._evidence.checkpoints.plans.append(self._plan(args, state))

    def _plan(self, args: Any, state: Any) -> SavingPlan:
        schedule, strategy = self._evidence.runs[self._run].schedule, plain(args.save_strategy)
        total = schedule.total_steps if schedule else state.max_steps  # Only the schedule counts the ranks.
        limit = args.save_total_limit if (args.save_total_limit or 0) > 0 else None
        plan = SavingPlan(self._run, self._real(args.output_dir), 0 if strategy == "no" else None, limit)
        bits = re.search(r"(\d+)bit|(bnb)", getattr(args, "replaced_optim", ""))
        plan.optimizer_share = int(bits[1] or 8) / 32 if bits else 1.0
        found = {} if self._resumes or strategy == "no" else _checkpoints_in(args.output_dir)
        earlier = {step: name for step, name in found.items() if self._is_earlier(os.path.join(args.output_dir, name))}
        plan.earlier = list(earlier.values())
        if strategy in ("steps", "epoch") and schedule and not schedule.is_made_up:
            every = int((state.save_steps if strategy == "steps" else schedule.steps_per_epoch) or total)
            plan.overwritten = [name for at, name in earlier.items() if at == total or (at < total and not at % every)]
            if not self.stops_early:
                plan.count = max(math.ceil(total / every) - self._first_step // every, 1)
        return plan


def _checkpoint_of(model: Any) -> Saving:
    """A Trainer saves adapters without their base, and the optimizer's state one tensor at a time."""
    if hasattr(model, "peft_config"):
        return Saving(None, copied=[each for each in model.parameters() if each.requires_grad])
    shard = inspect.signature(PreTrainedModel.save_pretrained).parameters["max_shard_size"].default
    most = convert_file_size_to_int(shard) if isinstance(model, PreTrainedModel) else math.inf
    return Saving(None, copied=model.parameters(), most_bytes=most)


def install(hooks: Hooks, mode: Mode, events: Events, rank: Rank | None) -> None:
    @hooks.wrap(Trainer, "_save_checkpoint")
    def save_checkpoint(original: Any, self: Any, *args: Any, **kwargs: Any) -> None:
        if mode.weights == "none":
            events.announce(_checkpoint_of(self.model))
            return
        with events.during(Checkpointing()):
            original(self, *args, **kwargs)

    @hooks.wrap(Trainer, "_save_optimizer_and_scheduler")
    def save_optimizer(original: Any, self: Any, output_dir: str) -> None:
        parameters = sum(each.numel() for each in parameters_of(self.optimizer))
        if mode.weights == "real" or parameters <= _MOST_WRITTEN or not mode.cuts_loops:
            original(self, output_dir)
        else:
            path = os.path.abspath(os.path.join(output_dir, "optimizer.pt"))
            events.announce(Saving(path, self.optimizer.state_dict()))

    if mode.weights != "real":  # Random weights have no best.
        hooks.answer(Trainer, "_load_best_model")
    if rank:  # Gathering FSDP's shards needs the other ranks.
        hooks.wrap(Trainer, "save_model")(lambda save, *args, **kwargs: None if rank.is_fsdp else save(*args, **kwargs))
