"""Finds where a job's sharding is configured, and edits it there."""

from typing import Any

from diagnose.fixes.editor import Editor, together
from diagnose.fixes.trainer_code import TrainerCode
from diagnose.jobs.program import Program
from diagnose.jobs.sharding_files import is_accelerate_config
from diagnose.jobs.source import Edit
from diagnose.records.evidence import Site
from diagnose.records.sharding import Sharding

from .spreads import Spread

_ZERO = "zero_optimization"


class ShardingCode:
    def __init__(self, program: Program, spread: Spread) -> None:
        self._program, self._editor, self._now = program, Editor(program), spread.ranks.sharding
        ranks, setup, job = spread.ranks, spread.load.section.trainer, program.job
        self._trainer = TrainerCode(program, setup) if setup else None
        self._file = job.configs.get(
            job.launcher[-1] if ranks.origin == "launcher" and job.launcher else ranks.file or ""
        )
        self._is_accelerates = self._file is not None and is_accelerate_config(self._file.values)
        self._fallback = ranks.site

    def site(self) -> Site | None:
        if self._file:
            path = ["distributed_type"] if self._is_accelerates else [_ZERO, "stage"]
            return self._file.site(*path) or Site(str(self._file.path), 1)
        return self._trainer.setting_site("deepspeed", "fsdp") if self._trainer else self._fallback

    def _differing(self, new: Sharding, **values: dict[str, Any]) -> dict[str, Any]:
        """The keys for each attribute of the sharding that changes."""
        changed = (keys for name, keys in values.items() if getattr(new, name) != getattr(self._now, name))
        return {key: value for keys in changed for key, value in keys.items()}

    def _in_mapping(self, setting: str, inside: str | None, values: dict[str, Any]) -> list[Edit]:
        if self._file:
            return self._file.set(values, [inside] if inside else [])
        mapping = self._trainer.setting(setting) if self._trainer else None
        if mapping is None:
            return self._trainer.set(**{setting: values}) if self._trainer and not inside else []
        if inside:
            entry = self._program.entries(mapping).get(inside)
            mapping = entry.value if entry else None
        return together(*(self._editor.set_entry(mapping, *each) for each in values.items())) if mapping else []

    def _to_zero(self, new: Sharding) -> list[Edit]:
        saves_whole = new.stage == 3  # Without that, stage 3 saves only its shards.
        if self._is_accelerates:
            values = self._differing(
                new,
                stage={"zero_stage": new.stage} | ({"zero3_save_16bit_model": True} if saves_whole else {}),
                offloads_optimizer={"offload_optimizer_device": "cpu"},
                offloads_weights={"offload_param_device": "cpu"},
            )
            return self._in_mapping("deepspeed", "deepspeed_config", values)
        values = self._differing(
            new,
            stage={"stage": new.stage} | ({"stage3_gather_16bit_weights_on_model_save": True} if saves_whole else {}),
            offloads_optimizer={"offload_optimizer": {"device": "cpu"}},
            offloads_weights={"offload_param": {"device": "cpu"}},
        )
        return self._in_mapping("deepspeed", _ZERO, values)

    def _to_fsdp(self, new: Sharding) -> list[Edit]:
        strategy = ("FULL_SHARD" if new.stage == 3 else "SHARD_GRAD_OP") if new.method == "fsdp1" else new.stage == 3
        if self._now.method == "ddp":
            config: dict[str, Any] = {} if new.stage == 3 else {"reshard_after_forward": False}
            config |= {"cpu_offload": True} if new.offloads else {}
            return self._trainer.set(fsdp=True, **{"fsdp_config": config} if config else {}) if self._trainer else []
        written = self._file.values.get("fsdp_config", {}) if self._file else {}
        values = self._differing(
            new,
            stage={"sharding_strategy" if "fsdp_sharding_strategy" in written else "reshard_after_forward": strategy},
            wrap_policy={"auto_wrap_policy": new.wrap_policy},
            offloads_weights={"offload_params" if self._is_accelerates else "cpu_offload": True},
        )
        if self._is_accelerates:
            return self._in_mapping("fsdp_config", "fsdp_config", {f"fsdp_{key}": values[key] for key in values})
        return self._in_mapping("fsdp_config", None, values)

    def to(self, new: Sharding) -> list[Edit]:
        return self._to_zero(new) if new.method == "zero" else self._to_fsdp(new)
