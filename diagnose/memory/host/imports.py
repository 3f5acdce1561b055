"""What torch takes before any other library is imported. A spawned worker imports only what its job does."""

import importlib
import sys
from collections.abc import Iterable

import psutil

from diagnose.memory.host.reading import own_bytes

_BUILT_ON_TRANSFORMERS = {
    *("transformers", "datasets", "peft", "trl", "accelerate", "diffusers", "sentence_transformers", "evaluate"),
    *("lightning", "pytorch_lightning", "unsloth", "diagnose"),
}
_with_torch: list[int] = []


def import_library(name: str) -> None:
    is_first = name == "torch" and name not in sys.modules
    importlib.import_module(name)
    if is_first:
        _with_torch.append(own_bytes(psutil.Process()))


def lean_bytes(imports: Iterable[str]) -> int | None:
    """For a job that needs none of the Hugging Face libraries, which every rehearsal has imported."""
    is_lean = _BUILT_ON_TRANSFORMERS.isdisjoint(name.partition(".")[0] for name in imports)
    return _with_torch[0] if _with_torch and is_lean else None
