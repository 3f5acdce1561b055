"""One torch function mode, through which observers see chosen functions however the job imported them."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from diagnose.rehearsal.stage import Stage
from diagnose.rehearsal.standins.devices import on_cpu
from diagnose.rehearsal.target.placing import judge_device

HALF = {torch.float16, torch.bfloat16}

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
        try:
            return handler(function, args, kwargs) if handler else function(*args, **kwargs)
        except RuntimeError:
            precision = self._stage.evidence.precision
            dtypes = {each.dtype for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)}
            if not (precision.is_mixed and dtypes & HALF and torch.float32 in dtypes):
                raise
        # Autocast would have given them one type. Whether it really does is judged in a trace.
        precision.has_half_weights = True
        args, kwargs = tree_map_only(torch.Tensor, lambda x: x.float() if x.dtype in HALF else x, (args, kwargs))
        return handler(function, args, kwargs) if handler else function(*args, **kwargs)
