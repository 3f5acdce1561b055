"""Looks at DistributedDataParallel models, and at the samplers of the loaders that train them."""

from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import BatchSampler, DistributedSampler, RandomSampler, SequentialSampler

from diagnose.records.evidence import Site
from diagnose.records.optimization import Optimization, Replicas, Reshuffling
from diagnose.rehearsal import events as on
from diagnose.rehearsal.core import Events, JobCode


class Replication:
    def __init__(self, record: Optimization, code: JobCode, events: Events, devices: int) -> None:
        self._record, self._code, self._events, self._devices = record, code, events, devices
        self._reading: on.Reading | None = None  # That of the latest batch.
        self._counted: on.Reading | None = None
        self._loop: Site | None = None
        self._model: Any = None  # Since the last backward pass.
        self._described: set[int] = set()
        self._samplers: dict[Any, Reshuffling] = {}
        events.on(on.Fetch, self._fetch)
        events.on(on.Forward, self._forward)
        events.on(on.Backward, self._backward)

    def _fetch(self, fetch: on.Fetch) -> None:
        if fetch.reading is not self._reading:
            self._reading, self._loop = fetch.reading, self._code.site()

    def _forward(self, call: on.Forward) -> None:
        if isinstance(call.module, DistributedDataParallel) and torch.is_grad_enabled():
            self._model = call.module

    def _backward(self, backward: on.Backward) -> Iterator[None]:
        yield
        model, self._model, loader = self._model, None, self._reading and self._reading.loader
        is_own = not self._events.current(on.Training)  # A trainer sets up its samplers itself.
        batches: Any = getattr(loader, "batch_sampler", None)
        sampler = batches.sampler if is_own and type(batches) is BatchSampler else None
        if isinstance(sampler, DistributedSampler) and sampler.shuffle and self._reading is not self._counted:
            if sampler not in self._samplers:
                self._samplers[sampler] = Reshuffling(self._loop)
                self._record.reshufflings.append(self._samplers[sampler])
            self._samplers[sampler].epochs.append(int(sampler.epoch))
            self._counted = self._reading
        if model is None or backward.failed or id(model) in self._described:
            return
        ignored = model.parameters_to_ignore
        trainable = {name: each for name, each in model.module.named_parameters() if each.requires_grad}
        unused = [name for name, each in trainable.items() if each.grad is None and name not in ignored]
        if len(unused) < len(trainable):
            self._described.add(id(model))
            self._record.replicas.append(
                Replicas(
                    max(dist.get_world_size() if dist.is_initialized() else 1, self._devices),
                    bool(model.find_unused_parameters or model.static_graph),
                    unused,
                    self._loop if type(sampler) in (RandomSampler, SequentialSampler) else None,
                )
            )
