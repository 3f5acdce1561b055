"""Describes each save that the job or its trainer makes."""

import math
import os
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

from diagnose.records.checkpoints import AddedTokens, FailedSave, Save
from diagnose.records.evidence import Evidence
from diagnose.rehearsal import events as on
from diagnose.rehearsal.core import Events, JobCode, Mode
from diagnose.rehearsal.core.stops import quoted
from diagnose.rehearsal.recorders.checkpoint.contents import Contents
from diagnose.rehearsal.recorders.checkpoint.omissions import omissions
from diagnose.rehearsal.recorders.checkpoint.reloads import reload
from diagnose.rehearsal.recorders.checkpoint.sizes import free_at, other_bytes, size_of
from diagnose.rehearsal.recorders.checkpoint.trained import Match, Trained

_SAVERS = ("accelerate", "safetensors")  # They save what the job hands them.
_PREFIXES = {
    "_orig_mod.": re.compile(r"(^|\.)_orig_mod\."),
    "module.": re.compile(r"^(base_model\.model\.)?module\."),
    "base_model.model.": re.compile(r"^(base_model\.model\.){2}"),
}
_CONFIGS = {
    "model.safetensors": "config.json",
    "pytorch_model.bin": "config.json",
    "adapter_model.safetensors": "adapter_config.json",
    "adapter_model.bin": "adapter_config.json",
}
_MOST_SAVES = 200  # Only a rehearsal whose loops are whole gets there.


def _prefix_in(contents: Contents) -> str | None:
    names = [name for name, _ in contents.tensors if "." in name]
    return next(
        (text for text, found in _PREFIXES.items() if sum(map(bool, map(found.search, names))) * 2 > len(names)), None
    )


class Saves:
    def __init__(
        self,
        mode: Mode,
        evidence: Evidence,
        code: JobCode,
        events: Events,
        trained: Trained,
        loop_lengths: Callable[[], list[int | None]],
    ) -> None:
        self._mode, self._evidence, self._code, self._events, self._trained = mode, evidence, code, events, trained
        self._record, self._shadow, self._loop_lengths = evidence.checkpoints, code.files.shadow, loop_lengths
        self._matches: list[Match] = []
        self._shards: list[on.Saving] = []  # Of the model that a library is saving.
        self._added: list[tuple[Any, AddedTokens]] = []
        self._reloaded: set[tuple[Any, ...]] = set()
        self._folders: set[str] = set()
        events.on(on.Saving, self._saving)
        events.on(on.SavingModel, self._saving_model)
        events.on(on.SavingTokenizer, self._saving_tokenizer)
        events.on(on.Checkpointing, self._checkpointing)
        events.on(on.TokensAdded, self._tokens_added)
        events.on(on.JobEnds, self._finish)

    def _note_failure(self) -> None:
        """Call while the exception is on its way."""
        if isinstance(error := sys.exc_info()[1], Exception):
            headline = quoted(self._code, self._evidence, error)
            self._record.failures.append(FailedSave(self._code.stack(), headline, self._trained.steps))

    def _note_other_save(self) -> None:
        self._record.other_saves += [site for site in self._code.stack() if site not in self._record.other_saves]

    def _saving(self, saving: on.Saving) -> Iterator[None]:
        if self._events.current(on.SavingModel):
            self._shards.append(on.Saving(saving.path, dict(saving.content)))
            return
        by_job = self._code.called_by_user(_SAVERS)
        yield
        if not saving.failed:
            self._add([saving], by_job, None)
        elif not self._events.current(on.Checkpointing):
            self._note_failure()

    def _saving_model(self, saving: on.SavingModel) -> Iterator[None]:
        by_job, self._shards = self._code.called_by_user(_SAVERS), []
        yield
        shards, self._shards = self._shards, []
        in_checkpoint = self._events.current(on.Checkpointing) is not None
        if saving.failed and not in_checkpoint:
            self._note_failure()
        if saving.failed or not (save := self._add(shards, by_job, saving)):
            return
        save.is_adapter, save.has_config = saving.is_adapter, True
        save.is_untouched_copy = self._trained.is_untouched_copy(saving.model)
        if in_checkpoint:  # A trainer loads its checkpoints into the model that the job has built.
            return
        self._folders.add(saving.folder)
        kind = id(saving.model), *(name for each in shards for name in each.content)
        has_values = self._mode.weights == "random" and self._evidence.model_shape != "weightless"
        if has_values and kind not in self._reloaded and self._trained.steps and not self._mode.restarts:
            self._reloaded.add(kind)
            save.reload = reload(self._events, saving)

    def _add(self, files: list[on.Saving], by_job: bool, saving: on.SavingModel | None) -> Save | None:
        contents, stack, trained = Contents(), self._code.stack(), self._trained
        for file in files:
            contents.add(file.content)
        for tokenizer in contents.tokenizers:
            self._note_saved(tokenizer)
        model = saving.model if saving else None
        match = trained.match(contents.tensors, model)
        if match.held or match.is_opaque:
            contents.parts["weights"] = None
        # Before training no model is known, so such a save is matched at the end.
        is_early = not trained.steps and any(name.endswith("weight") for name, _ in contents.tensors)
        if not (contents.parts or is_early) or len(self._record.saves) >= _MOST_SAVES:
            self._note_other_save()
            return None
        path = files[0].path and self._shadow.real(files[0].path)
        lengths = self._loop_lengths()
        save = Save(stack, path, trained.steps, by_job, self._events.current(on.Training) is not None, bool(lengths))
        save.turns = None if None in lengths else math.prod(each or 0 for each in lengths)
        save.parts, save.keys, save.foreign_types = contents.parts, contents.keys, sorted(contents.foreign_types)
        save.prefix = _prefix_in(contents)
        whole = None if saving is None or saving.is_adapter else model
        save.size = size_of(self._events, trained, contents, match, whole, (path or "").endswith(".safetensors"))
        save.free = free_at(self._shadow, path or self._shadow.real(os.getcwd()))
        with self._shadow.unguarded():
            save.replaces_file = bool(path and not self._shadow.is_ours(path) and os.path.isfile(path))
        self._record.saves.append(save)
        self._matches.append(match)
        return save

    def _checkpointing(self, checkpointing: on.Checkpointing) -> Iterator[None]:
        before = len(self._record.saves)
        yield
        if checkpointing.failed:
            self._note_failure()
        elif paths := [each.path for each in self._record.saves[before:] if each.path]:
            folder = os.path.commonpath([os.path.dirname(each) for each in paths])
            self._record.other_bytes[folder] = other_bytes(self._shadow, self._shadow.mirrored(folder))
            for save in self._record.saves[before:]:
                save.checkpoint = folder

    def _tokens_added(self, added: on.TokensAdded) -> None:
        self._record.added_tokens.append(tokens := AddedTokens(self._code.site(), added.count))
        self._added.append((added.tokenizer, tokens))

    def _note_saved(self, tokenizer: Any) -> None:
        """A processor or a trainer may save a copy."""
        for changed, tokens in self._added:
            tokens.is_saved |= tokenizer is changed or len(tokenizer) == len(changed)

    def _saving_tokenizer(self, saving: on.SavingTokenizer) -> Iterator[None]:
        yield
        self._note_other_save()
        if not saving.failed:
            self._note_saved(saving.tokenizer)
        elif not self._events.current(on.Checkpointing):
            self._note_failure()

    def _finish(self, _: on.JobEnds) -> None:
        trained, record = self._trained, self._record
        for save, match in zip(record.saves, self._matches, strict=True):
            if not save.step:  # Only by memory, since a copy from before training is meant to stay as it is.
                match.held |= trained.match([("", each) for each in match.unknown]).held
            steps = [trained.changes[key].last_step for key in match.held if key in trained.changes]
            is_made_from_trained = (match.is_opaque or bool(match.merged and match.held)) and save.step > 0
            save.holds_trained = (bool(steps) or is_made_from_trained) and not save.is_untouched_copy
            save.steps_after = max(max(steps, default=0) - save.step, 0)
            folder, name = os.path.split(save.path or "")
            save.has_config |= name in _CONFIGS and os.path.isfile(os.path.join(folder, _CONFIGS[name]))
        record.omissions = list(omissions(trained, list(zip(record.saves, self._matches, strict=True))))
        record.other_bytes |= {self._shadow.real(each): other_bytes(self._shadow, each) for each in self._folders}
