"""The ways to run a model on IPUs without a trainer. An outline records them, and nothing else can rehearse them."""

import copy
from typing import Any

import torch

from diagnose.rehearsal.core import Events, Unavailable
from diagnose.rehearsal.events import ModelWanted, WouldCall, WouldPipe
from diagnose.rehearsal.standins.absent import require
from diagnose.rehearsal.standins.ipu_config import Config

_SWITCHES = ("use_cond_encoder", "use_group_quantized_linears")


def _with_switches(config: Config, options: dict[str, Any]) -> None:
    if switches := {name: options[name] for name in _SWITCHES if name in options}:
        config.change("inference_parallelize_kwargs", config.inference_parallelize_kwargs | switches, "argument")


class _Executor:
    def __init__(self, events: Events, model: Any, options: Any, trains: bool) -> None:
        self.model, self._events, self._trains = model, events, trains
        self._micro_batches = getattr(require(options), "micro_batches", 1)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.model, name) if hasattr(self.model, name) else lambda *_, **__: None

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        self._events.ask(WouldCall(self.model, args, kwargs, self._trains, micro_batches=self._micro_batches))

    compile = __call__


def names(events: Events, config_class: type[Config]) -> dict[str, Any]:
    def listeners() -> Events:
        if not events.is_heard(WouldCall):
            raise Unavailable("the job runs a model on IPUs without a trainer, which only `placement` can follow")
        return events

    def to_pipelined(model: Any, ipu_config: Config, force: bool = False) -> Any:
        def parallelize(**options: Any) -> Any:
            _with_switches(pipelined.ipu_config, options)
            return pipelined

        pipelined = copy.copy(listeners().ask(ModelWanted(model)).model)
        pipelined.ipu_config = copy.deepcopy(require(ipu_config))
        pipelined.parallelize, pipelined.deparallelize = parallelize, lambda: pipelined
        return pipelined

    def pipeline(task: Any = None, model: Any = None, ipu_config: Any = None, *_: Any, **options: Any) -> Any:
        if listeners() and (model is None or ipu_config is None):
            raise Unavailable("the pipeline's default model and IPU config are not known here. Give it both")
        if isinstance(require(ipu_config), str | dict):
            load = config_class.from_pretrained if isinstance(ipu_config, str) else config_class.from_dict
            ipu_config = load(ipu_config)
        config = copy.deepcopy(ipu_config)
        _with_switches(config, options)
        return events.ask(WouldPipe(task, model, config.use, options)).pipeline

    def loader(options: Any, dataset: Any, batch_size: int = 1, *_: Any, collate_fn: Any = None, **__: Any) -> Any:
        return torch.utils.data.DataLoader(dataset, batch_size * options.micro_batches, collate_fn=collate_fn)

    def optimizer(parameters: Any, lr: float = 0.001, **_: Any) -> Any:
        return torch.optim.AdamW(parameters, lr)

    return {
        "to_pipelined": to_pipelined,
        "pipeline": pipeline,
        "trainingModel": lambda model, options=None, *_, **__: _Executor(listeners(), model, options, True),
        "inferenceModel": lambda model, options=None: _Executor(listeners(), model, options, False),
        "DataLoader": loader,
        "setLogLevel": lambda _: None,
        **dict.fromkeys(("Adam", "AdamW", "LAMB"), optimizer),
    }
