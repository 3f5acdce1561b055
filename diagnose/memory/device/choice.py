"""Turns `--device`, `--memory` and `--torch-version` into a Target. What is left out describes this machine."""

import difflib
import os
import platform
import re
import subprocess
import sys
import tomllib
from dataclasses import replace
from importlib import resources
from typing import Any

from diagnose.memory.device.target import DEFAULT_CONTEXT, IPU_CAPACITY, Target
from diagnose.records.errors import UsageError
from diagnose.records.sizes import GIB, MIB, format_size, parse_size
from diagnose.system import interpreter

_QUERY = ("--query-gpu=name,memory.total,memory.reserved,compute_cap", "--format=csv,noheader,nounits")


def choose_target(
    device: str | None, memory: str | None, torch_version: str | None, count: int | None = None
) -> Target | None:
    """None if nothing was named and this machine has no accelerator."""
    size = parse_size(memory) if memory is not None else None
    if size is not None and size < MIB:
        raise UsageError(f"--memory {memory} is less than 1 MiB. Give the device's whole memory, such as 24GiB.")
    version = _version(torch_version) if torch_version else _installed_version()
    target = _named(device) if device else _this_mac() or _this_gpu() or (any_gpu() if size or count else None)
    if target is None:
        return None
    if target.kind == "mps" and count:
        raise UsageError("A Mac has one GPU, so --devices does not go with it. Name the GPUs, as in --device a100.")
    if size and size != target.memory:
        name = f"a GPU of {format_size(size)}" if target.kind == "cuda" else f"{format_size(size)} of RAM"
        name = f"chips of {format_size(size)}" if target.kind == "ipu" else name
        target = _mac(size) if target.kind == "mps" else replace(target, name=name, memory=size)
    return replace(target, torch_version=version or target.torch_version, count=count)


def _tables() -> dict[str, dict[str, Any]]:
    return tomllib.loads(resources.files(__package__).joinpath("presets.toml").read_text(encoding="utf-8"))


def presets() -> dict[str, Target]:
    tables = _tables()
    gpus = {
        key: Target(
            "cuda",
            gpu["name"],
            round(gpu["memory"] * GIB),
            capability=tuple(gpu["capability"]),
            context=round(gpu["context"] * GIB) if "context" in gpu else DEFAULT_CONTEXT,
        )
        for key, gpu in tables["gpu"].items()
    }
    return gpus | {f"mac-{ram}": _mac(int(ram) * GIB) for ram in tables["mac"]}


def _named(device: str) -> Target:
    def plain(name: str) -> str:
        return re.sub(r"[\s_-]|gi?b$|:\d+$", "", name.lower())

    if plain(device) in ("cuda", "gpu"):
        return _this_gpu() or any_gpu()
    if plain(device) == "mps":
        return _this_mac() or Target("mps", "a Mac")
    if plain(device) == "cpu":
        return Target("cpu", f"this machine's {format_size(_ram())} of RAM", _ram())
    if plain(device) == "ipu":
        return Target("ipu", "IPUs", IPU_CAPACITY)
    known = presets()
    for name, target in known.items():
        if plain(device) in (plain(name), name.removeprefix("rtx")):
            return target
    close = difflib.get_close_matches(device.lower(), [*known, "cuda", "mps", "cpu", "ipu"], n=1, cutoff=0.7)
    raise UsageError(
        f"No device is called {device!r}.{f' Did you mean {close[0]}?' if close else ''} "
        f"Give cpu, cuda, mps or ipu with --memory, or one of: {', '.join(known)}."
    )


def any_gpu() -> Target:
    any_card = Target("cuda", "a GPU", context=DEFAULT_CONTEXT)
    return replace(any_card, torch_version=_installed_version() or any_card.torch_version)


def _mac(ram: int) -> Target:
    """A size that the table lacks gets the share of the next smaller one."""
    shares = {int(size) * GIB: working_set / int(size) for size, working_set in _tables()["mac"].items()}
    nearest = max((size for size in shares if size <= ram), default=min(shares))
    return Target("mps", f"a Mac with {format_size(ram)} of RAM", ram, working_set=round(ram * shares[nearest]))


def _ram() -> int:
    import psutil  # The static pass has no use for it.

    return int(psutil.virtual_memory().total)


def _this_mac() -> Target | None:
    is_one = sys.platform == "darwin" and platform.machine() == "arm64"
    return replace(_mac(_ram()), is_here=True) if is_one else None


def _this_gpu() -> Target | None:
    """Asks the driver's tool, since importing torch would take seconds."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0].strip()
    if visible in ("", "-1"):
        return None
    try:
        done = subprocess.run(["nvidia-smi", f"--id={visible}", *_QUERY], capture_output=True, text=True, timeout=10)
        name, total, reserved, capability = (part.strip() for part in done.stdout.splitlines()[0].rsplit(",", 3))
        memory = (int(total) - (int(reserved) if reserved.isdigit() else 0)) * MIB
        return Target("cuda", name, memory, capability=_version(capability), context=DEFAULT_CONTEXT, is_here=True)
    except (OSError, subprocess.SubprocessError, IndexError, ValueError, UsageError):
        return None


def _version(text: str) -> tuple[int, int]:
    found = re.match(r"\s*v?(\d+)\.(\d+)", text)
    if found is None:
        raise UsageError(f"{text!r} is not a torch version. Write it like 2.14.")
    return int(found[1]), int(found[2])


def _installed_version() -> tuple[int, int] | None:
    version = interpreter.current().version_of("torch")
    return _version(version) if version else None
