"""Describes the job's loads, and the state dicts that it keeps while they change under it."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from diagnose.records.checkpoints import Checkpoints, LiveSnapshot, UnmatchedLoad
from diagnose.records.evidence import Site
from diagnose.rehearsal import events as on
from diagnose.rehearsal.core import Events, JobCode
from diagnose.rehearsal.recorders.checkpoint.contents import Contents, address_of
from diagnose.rehearsal.recorders.checkpoint.trained import Trained

_SHOWN = 2


@dataclass
class _Taken:
    site: Site
    step: int
    state: Mapping[str, Any]


def _extra_prefix(given: list[str], wanted: list[str]) -> str | None:
    prefixes = (given[0].removesuffix(name) for name in wanted if given[0].endswith(f".{name}"))
    return next((each for each in prefixes if {name.removeprefix(each) for name in given} <= set(wanted)), None)


class Loads:
    def __init__(self, record: Checkpoints, code: JobCode, events: Events, trained: Trained) -> None:
        self._record, self._code, self._events, self._trained = record, code, events, trained
        self._taken: dict[Site, _Taken] = {}  # The latest from each line.
        self._unmatched: list[tuple[Any, UnmatchedLoad]] = []
        events.on(on.Restoring, self._restoring)
        events.on(on.StateLoading, self._loading)
        events.on(on.StateTaken, self._state_taken)
        events.on(on.Saving, lambda saving: self._note_use(saving.content, None))

    def _restoring(self, restoring: on.Restoring) -> Iterator[None]:
        yield
        path, site = self._code.files.shadow.real(restoring.path), self._code.site()
        own = [save for save in self._record.saves if save.path and os.path.normpath(save.path) == path]
        for save in own:
            save.is_read_back = True
        if site and self._trained.steps:
            self._record.late_loads.append(site)
        if restoring.failed and own:
            self._record.refused_load = site

    def _loading(self, loading: on.StateLoading) -> None:
        site = self._code.site()
        if site is None or not self._code.called_by_user() or not isinstance(loading.state, Mapping):
            return
        self._record.late_loads += [site] * bool(self._trained.steps)
        self._note_use(loading.state, loading.module)
        with self._events.during(on.Aside()):
            given, wanted = list(map(str, loading.state)), list(loading.module.state_dict())
        if given and wanted and set(given).isdisjoint(wanted):
            load = UnmatchedLoad(site, given[:_SHOWN], wanted[:_SHOWN], _extra_prefix(given, wanted))
            inner = (key for key, each in loading.state.items() if isinstance(each, Mapping) and wanted[0] in each)
            load.entry, load.is_strict = next(map(str, inner), None), loading.is_strict
            self._unmatched.append((loading.module, load))
        else:  # A job may try one way of naming after another.
            self._record.matched_loads += 1
            tried = set(loading.module.modules())
            self._unmatched = [each for each in self._unmatched if tried.isdisjoint(each[0].modules())]
        self._record.unmatched_loads = [load for _, load in self._unmatched]

    def _state_taken(self, taken: on.StateTaken) -> None:
        if (site := self._code.site()) and not self._events.current(on.Aside):
            self._taken[site] = _Taken(site, self._trained.steps, taken.state)

    def _note_use(self, content: Any, target: Any) -> None:
        if not self._taken or (site := self._code.site()) is None:
            return
        contents = Contents()
        contents.add(content)
        used = {id(tensor) for _, tensor in contents.tensors}
        changing = {address_of(each.tensor) for each in self._trained.changes.values()}
        if target is not None:
            changing &= set(map(address_of, target.parameters()))
        for taken in self._taken.values():
            tensors = filter(torch.is_tensor, taken.state.values())
            if any(id(each) in used and address_of(each) in changing for each in tensors):
                loop = self._code.innermost_loop(taken.site)
                spans = [span for span in self._code.loop_spans if span[:2] == (taken.site.file, loop)]
                stack = self._code.stack()
                is_inside = any(file == at.file and a <= at.line <= b for file, a, b in spans for at in stack)
                steps = self._trained.steps - taken.step
                snapshot = LiveSnapshot(taken.site, site, target is not None, steps, bool(spans) and not is_inside)
                self._record.snapshots += [snapshot] * (steps > 0 or snapshot.left_its_loop)
