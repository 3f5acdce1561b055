"""Packages that need a GPU. The job's own imports get stand-ins, and a part that has none says so when it is used."""

import builtins
import functools
import importlib.util
from collections.abc import Callable
from typing import Any

from diagnose.records.gpu_packages import GPU_PACKAGES
from diagnose.rehearsal.adapters.gpu_packages import bitsandbytes, fused, liger, unsloth
from diagnose.rehearsal.adapters.gpu_packages.attention import Attention
from diagnose.rehearsal.adapters.gpu_packages.fallbacks import has_fallback
from diagnose.rehearsal.adapters.gpu_packages.parts import Part
from diagnose.rehearsal.core import Hooks
from diagnose.rehearsal.extension import Rehearsal


def _makers(hooks: Hooks, rehearsal: Rehearsal) -> dict[str, Callable[[], Any]]:
    judge, device, imports = rehearsal.judge, rehearsal.device, rehearsal.request.imports
    attention = Attention(judge, device)
    makers: dict[str, Callable[[], Any]] = {name: functools.partial(Part, name) for name in GPU_PACKAGES}
    makers |= {"flash_attn": attention.flash_attn, "xformers": attention.xformers}
    makers |= {"apex": fused.apex, "triton": fused.triton, "vllm": fused.vllm}
    makers |= {
        "deepspeed": lambda: fused.deepspeed(device),
        "cut_cross_entropy": lambda: liger.cut_cross_entropy(device),
    }
    if any(name.startswith("liger_kernel") for name in imports):
        makers["liger_kernel"] = liger.install(rehearsal.events, device)
    if "bitsandbytes" in imports:
        makers["bitsandbytes"] = bitsandbytes.install(rehearsal)
    if "unsloth" in imports:
        makers["unsloth"] = unsloth.install(hooks, judge, device, rehearsal.evidence)
    return makers


def install(hooks: Hooks, rehearsal: Rehearsal) -> None:
    if rehearsal.mode.weights == "real":
        return
    code, device, makers = rehearsal.code, rehearsal.device, _makers(hooks, rehearsal)
    stand_in = functools.cache(lambda root: makers[root]())

    def is_stood_in(root: str) -> bool:
        if spec := importlib.util.find_spec(root):  # The job may have a module of that name.
            return not code.is_beside_job(spec.origin or next(iter(spec.submodule_search_locations or ()), ""))
        site = code.site()
        if root == "bitsandbytes" or not (site and has_fallback(code.files.texts.get(site.file, ""), site.line)):
            return True
        if device and device.target.kind == "cuda":
            device.cannot_model(f"{root}, in whose place the job's own fallback was traced")
        return False

    @hooks.wrap(builtins, "__import__")
    def import_name(
        original: Any, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        root, *inner = name.split(".")
        # Libraries must not see it: they would take it for the real one.
        if root not in makers or level or not code.called_by_user() or not is_stood_in(root):
            return original(name, globals, locals, fromlist, level)
        rehearsal.judge.needs_package(root, "the job's own import")
        module = stand_in(root)
        for part in inner if fromlist else ():
            module = getattr(module, part, module)
        for each in set(fromlist or ()) - {"*"}:  # Python would turn the error into one that blames the job.
            getattr(module, each)
        return module
