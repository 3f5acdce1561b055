"""One torch function mode, through which observers see chosen functions however the job imported them."""

from collections.abc import Callable
from typing import Any

from torch.overrides import TorchFunctionMode

from diagnose.rehearsal.stage import Stage
from diagnose.rehearsal.standins.devices import on_cpu
from diagnose.rehearsal.target.placing import judge_device

Handler = Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]


class Intercepts(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, stage: Stage) -> None:
        super().__init__()
        self._stage = stage
        self.handlers: dict[Any, Handler] = {}

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if "device" in kwargs:
            judge_device(self._stage, kwargs["device"], kwargs.get("dtype"))
            kwargs["device"] = on_cpu(kwargs["device"])
        handler = self.handlers.get(function)
        return handler(function, args, kwargs) if handler else function(*args, **kwargs)
