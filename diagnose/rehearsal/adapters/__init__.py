"""One adapter for each library. Each is imported only once its library is."""

import importlib.util
from collections.abc import Callable

from diagnose.records.gpu_packages import GPU_PACKAGES
from diagnose.rehearsal.core import Hooks
from diagnose.rehearsal.extension import Adapter, Rehearsal
from diagnose.rehearsal.protocol import Request


def _lazily(folder: str) -> Callable[[Hooks, Rehearsal], None]:
    def install(hooks: Hooks, rehearsal: Rehearsal) -> None:
        importlib.import_module(f"{__name__}.{folder}").install(hooks, rehearsal)

    return install


def _uses_torch(request: Request) -> bool:
    return not request.is_for_keras and importlib.util.find_spec("torch") is not None


def _uses_gpu_packages(request: Request) -> bool:
    return _uses_torch(request) and any(name.partition(".")[0] in GPU_PACKAGES for name in request.imports)


def _uses_ipus(request: Request) -> bool:
    return request.target is not None and request.target.kind == "ipu" and "optimum.graphcore" in request.imports


# No two hook the same target, so their order does not matter.
ADAPTERS = (
    Adapter("torch", ("2.4.0", "2.14.1"), _lazily("torch"), _uses_torch, is_imported_first=True),
    Adapter("transformers", ("4.57.1", "5.27.1"), _lazily("transformers"), is_imported_first=True),
    Adapter("accelerate", ("1.3.0", "1.16.0"), _lazily("accelerate"), _uses_torch, is_imported_first=True),
    Adapter("datasets", ("3.0.0", "5.2.0"), _lazily("datasets"), is_imported_first=True),
    Adapter("peft", ("0.17.0", "0.22.0"), _lazily("peft"), _uses_torch, is_imported_first=True),
    Adapter("trl", ("1.20.0", "1.20.0"), _lazily("trl"), _uses_torch),
    Adapter("lightning.pytorch", ("2.6.6", "2.6.6"), _lazily("lightning"), _uses_torch),
    Adapter("pytorch_lightning", ("2.6.6", "2.6.6"), _lazily("lightning"), _uses_torch),
    Adapter("diffusers", ("0.44.0", "0.44.0"), _lazily("diffusers"), _uses_torch),
    Adapter("timm", ("1.0.32", "1.0.32"), _lazily("timm"), _uses_torch),
    Adapter("torchvision", ("0.29.1", "0.29.1"), _lazily("torchvision"), _uses_torch),
    Adapter("sentence_transformers", ("6.3.0", "6.3.0"), _lazily("sentence_transformers"), _uses_torch),
    Adapter("evaluate", ("0.4.6", "0.4.6"), _lazily("evaluate")),
    Adapter("safetensors.torch", (), _lazily("safetensors"), _uses_torch),
    Adapter("tensorflow", ("2.19.1", "2.19.1"), _lazily("keras"), lambda request: request.is_for_keras),
    # These stand in for a library, on top of another.
    Adapter("torch", (), _lazily("gpu_packages"), _uses_gpu_packages),
    Adapter("transformers", (), _lazily("graphcore"), _uses_ipus),
    Adapter("datasets", (), _lazily("recipes"), lambda request: request.is_recipe and _uses_torch(request)),
)
