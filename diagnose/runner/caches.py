"""Points every library cache into the scratch folder, while what the user already downloaded stays readable."""

import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from diagnose.runner.hub_cache import HubCache

_CACHE_VARIABLES = (
    "HF_ASSETS_CACHE",
    "HF_DATASETS_CACHE",
    "HF_EVALUATE_CACHE",
    "HF_METRICS_CACHE",
    "HF_MODULES_CACHE",
    "HF_XET_CACHE",
    "MPLCONFIGDIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
    "TMPDIR",
)
_SETTINGS = {
    "CUDA_VISIBLE_DEVICES": "",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_XET": "1",  # Its native client would go past the network guard.
    "HF_HUB_ENABLE_HF_TRANSFER": "0",
    "HF_DATASETS_DISABLE_PROGRESS_BARS": "1",
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",
    "MPLBACKEND": "agg",
    "PYTHONDONTWRITEBYTECODE": "1",
    "TORCH_COMPILE_DISABLE": "1",
}
OUR_VARIABLES = frozenset({*_CACHE_VARIABLES, *_SETTINGS, "HF_HUB_CACHE"})
_OFF = ("off", "0", "no", "none", "false")
_ANSWERS = "hub-answers"


def hub_cache(scratch: Path) -> HubCache:
    folder = _our_folder()
    return HubCache(folder / _ANSWERS if folder else None, scratch / _ANSWERS)


def _our_folder() -> Path | None:
    if chosen := os.environ.get("DIAGNOSE_CACHE"):
        return None if chosen.lower() in _OFF else Path(os.path.expanduser(chosen)).absolute()
    bases = (os.environ.get("XDG_CACHE_HOME", ""), os.path.expanduser("~/.cache"))
    return next((Path(base, "diagnose") for base in bases if os.path.isabs(base)), None)


def _users_hub_cache() -> Path:
    """As huggingface_hub works it out. Importing it would fix its paths before ours are set."""
    environment = os.environ
    home = environment.get("HF_HOME") or os.path.join(environment.get("XDG_CACHE_HOME", "~/.cache"), "huggingface")
    cache = environment.get("HF_HUB_CACHE") or environment.get("HUGGINGFACE_HUB_CACHE") or os.path.join(home, "hub")
    return Path(os.path.expandvars(cache)).expanduser().absolute()


def use_private_caches(scratch: Path) -> None:
    """Call before any of the libraries is imported."""
    theirs, ours = _users_hub_cache(), scratch / "hub"
    ours.mkdir()
    for repository in theirs.glob("models--*"):
        with suppress(OSError):
            shutil.copytree(repository, ours / repository.name, copy_function=_link_or_copy)
    for variable in _CACHE_VARIABLES:
        (scratch / variable.lower()).mkdir()
        os.environ[variable] = str(scratch / variable.lower())
    os.environ.update(_SETTINGS, HF_HUB_CACHE=str(ours))
    os.environ.pop("TRANSFORMERS_CACHE", None)
    tempfile.tempdir = None


def _link_or_copy(source: str, destination: str) -> None:
    if f"{os.sep}refs{os.sep}" in source:  # Rewritten at every look-up.
        shutil.copyfile(source, destination)
    else:
        os.symlink(os.path.realpath(source), destination)
