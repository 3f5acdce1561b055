"""Turns `--device`, `--memory` and `--torch-version` into a Target. What is left out describes this machine."""

import difflib
import os
import platform
import re
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import replace

from diagnose.memory.device.cards import Card, built_in_cards, mac_working_sets
from diagnose.memory.device.target import DEFAULT_CONTEXT, IPU_CAPACITY, Rates, Target
from diagnose.records.errors import UsageError
from diagnose.records.sizes import GIB, MIB, format_size, parse_size
from diagnose.system import interpreter

_QUERY = ("--query-gpu=name,memory.total,memory.reserved,compute_cap", "--format=csv,noheader,nounits")


def choose_target(
    device: str | None,
    memory: str | None,
    torch_version: str | None,
    count: int | None = None,
    cards: Mapping[str, Card] | None = None,
) -> Target | None:
    """None if nothing was named and this machine has no accelerator. `cards` are the user's own, by name."""
    own = cards or {}
    size = parse_size(memory) if memory is not None else None
    if size is not None and size < MIB:
        raise UsageError(f"--memory {memory} is less than 1 MiB. Give the device's whole memory, such as 24GiB.")
    version = _version(torch_version) if torch_version else _installed_version()
    target = _named(device, own) if device else _this_mac() or _this_gpu(own) or (any_gpu() if size or count else None)
    if target is None:
        return None
    if target.kind == "mps" and count:
        raise UsageError("A Mac has one GPU, so --devices does not go with it. Name the GPUs, as in --device a100.")
    if size and size != target.memory:
        target = _with_memory(target, size)
    return replace(target, torch_version=version or target.torch_version, count=count)


def _with_memory(target: Target, size: int) -> Target:
    if target.kind == "mps":
        return _mac(size)
    name = {"cuda": "a GPU of {}", "ipu": "chips of {}", "cpu": "{} of RAM"}[target.kind]
    return replace(target, name=name.format(format_size(size)), memory=size)


def presets() -> dict[str, Target]:
    gpus = {name: card.target(key) for key, card in built_in_cards().items() for name in (*card.aliases, key)}
    return gpus | {f"mac-{ram}": _mac(ram * GIB) for ram in mac_working_sets()}


def plain_name(name: str) -> str:
    """The same for all the spellings of a device."""
    return re.sub(r"[\s_-]|gi?b$|:\d+$", "", name.lower())


def _named(device: str, own: Mapping[str, Card]) -> Target:
    wanted = plain_name(device)
    if wanted in ("cuda", "gpu"):
        return _this_gpu(own) or any_gpu()
    if wanted == "mps":
        return _this_mac() or Target("mps", "a Mac")
    if wanted == "cpu":
        return Target("cpu", f"this machine's {format_size(_ram())} of RAM", _ram())
    if wanted == "ipu":
        return Target("ipu", "IPUs", IPU_CAPACITY)
    known = {name: card.target(name) for name, card in own.items()}
    known |= {name: target for name, target in presets().items() if name not in known}
    for name, target in known.items():
        if wanted in (plain_name(name), name.removeprefix("rtx")):
            return target
    close = difflib.get_close_matches(device.lower(), [*known, "cuda", "mps", "cpu", "ipu"], n=1, cutoff=0.7)
    raise UsageError(
        f"No device is called {device!r}.{f' Did you mean {close[0]}?' if close else ''} "
        f"Give cpu, cuda, mps or ipu with --memory, or one of: {', '.join(known)}. "
        "Describe another card under [tool.diagnose.devices.NAME] in pyproject.toml."
    )


def any_gpu() -> Target:
    any_card = Target("cuda", "a GPU", context=DEFAULT_CONTEXT)
    return replace(any_card, torch_version=_installed_version() or any_card.torch_version)


def _mac(ram: int) -> Target:
    """A size that the table lacks gets the share of the next smaller one."""
    shares = {size * GIB: working_set / size for size, working_set in mac_working_sets().items()}
    nearest = max((size for size in shares if size <= ram), default=min(shares))
    return Target("mps", f"a Mac with {format_size(ram)} of RAM", ram, working_set=round(ram * shares[nearest]))


def _ram() -> int:
    from diagnose.memory.host.reading import installed_bytes  # It imports psutil, which the static pass has no use for.

    return installed_bytes()


def _this_mac() -> Target | None:
    is_one = sys.platform == "darwin" and platform.machine() == "arm64"
    return replace(_mac(_ram()), is_here=True) if is_one else None


def _rates_of(driver_name: str, own: Mapping[str, Card]) -> Rates | None:
    """Only for the very card: a laptop's or a Ti of the same number is another."""

    def bare(name: str) -> str:
        return plain_name(re.sub(r"NVIDIA|Tesla|GeForce", "", name, flags=re.IGNORECASE))

    named = [(name, card) for key, card in own.items() for name in (key, card.name or key, *card.driver_names)]
    named += [(name, card) for card in built_in_cards().values() for name in card.driver_names]
    return next((card.rates for name, card in named if bare(name) == bare(driver_name)), None)


def _this_gpu(own: Mapping[str, Card]) -> Target | None:
    """Asks the driver's tool, since importing torch would take seconds."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0].strip()
    if visible in ("", "-1"):
        return None
    try:
        done = subprocess.run(["nvidia-smi", f"--id={visible}", *_QUERY], capture_output=True, text=True, timeout=10)
        name, total, reserved, capability = (part.strip() for part in done.stdout.splitlines()[0].rsplit(",", 3))
        memory = (int(total) - (int(reserved) if reserved.isdigit() else 0)) * MIB
        found = Target("cuda", name, memory, capability=_version(capability), context=DEFAULT_CONTEXT, is_here=True)
        return replace(found, rates=_rates_of(name, own))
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
