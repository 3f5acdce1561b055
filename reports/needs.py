"""What a job needs of each kind of memory, against the room that there is."""

from collections.abc import Iterator
from typing import NamedTuple

from diagnose.records.result import DeviceMemory, HostMemory, IpuMemory, Memory, Result
from diagnose.records.sizes import format_size

from .versions import DEVICE_PROBES, HOST_PROBES, When, foremost, on_disk, versions

_WHOSE_RAM = {
    "this machine": "in the RAM of the checking machine",
    "given": "in the RAM that was given",
    "device": "in the RAM of the target",
    None: "in RAM",
}


class Need(NamedTuple):
    place: str
    peak: int
    room: int | None
    basis: str
    error: int = 0  # With less than this left, it may not fit.
    makeup: str = ""  # What the peak holds, or what the room is.

    @property
    def is_over(self) -> bool:
        return self.room is not None and self.peak > self.room

    @property
    def is_tight(self) -> bool:
        return self.room is not None and 0 <= self.room - self.peak < self.error

    @property
    def margin(self) -> str:
        if self.room is None:
            return "no limit to compare with"
        size = format_size(abs(self.room - self.peak))
        return (
            f"may not fit, with {size} left"
            if self.is_tight
            else f"{size} {'too much' if self.is_over else 'to spare'}"
        )

    @property
    def figures(self) -> str:
        room = "" if self.room is None else f" of {format_size(self.room)}"
        return f"{format_size(self.peak)} ({self.basis}){room}{self.makeup}"


def basis_of(device: DeviceMemory) -> str:
    return max(device.phases, key=lambda phase: phase.peak_allocated_bytes).basis


def on_device(device: DeviceMemory) -> Need:
    """Results of the first release have no `room_bytes`, and their headroom counts tensors alone."""
    tensors, headroom = device.peak_allocated_bytes, device.headroom_bytes
    room = None if headroom is None else device.room_bytes or tensors + headroom
    held = tensors if room is None or headroom is None else room - headroom
    makeup = " before it swaps" if device.kind == "mps" and room and room < (device.limit_bytes or 0) else ""
    if format_size(held) == format_size(tensors):
        return Need(f"on {device.name}", held, room, basis_of(device), device.margin_bytes, makeup)
    makeup += f". Tensors are {format_size(tensors)} of that, and the allocator holds the rest"
    return Need(f"on {device.name}", held, room, device.basis, device.margin_bytes, makeup)


def on_ipus(ipu: IpuMemory) -> Need | None:
    sizes = [size for each in (ipu.train, ipu.inference) if each for size in each.per_ipu_bytes]
    error = ipu.limit_bytes - ipu.marginal_from_bytes
    return Need("on the fullest IPU", max(sizes), ipu.limit_bytes, ipu.basis, error) if sizes else None


def in_ram(host: HostMemory) -> Need:
    error = host.peak_range_bytes[1] - host.peak_bytes
    makeup = f", for {host.processes} processes" * (host.processes > 1)
    return Need(_WHOSE_RAM[host.limit_source], host.peak_bytes, host.limit_bytes, host.basis, error, makeup)


def _is_one_pool(memory: Memory) -> bool:
    """Then the figure for RAM holds the tensors too. That of the first release, which names no source, does not."""
    return bool(memory.device and memory.device.kind != "cuda" and memory.host and memory.host.limit_source)


def is_ram_judged(result: Result) -> bool:
    """It is not where the job trains on another machine, whose RAM is not known."""
    return not any(each.name == "host_memory" and each.status == "skipped" for each in result.probes)


def _ram_needs(result: Result) -> list[tuple[When, Need]]:
    def need_of(memory: Memory, _: object) -> Need | None:
        if memory.host is None:
            return None
        need = in_ram(memory.host)
        if _is_one_pool(memory):
            return need._replace(
                makeup=f"{need.makeup}, for the tensors and the rest of the job, without the allocator"
            )
        return need if is_ram_judged(result) else need._replace(place="in RAM", room=None)

    return versions(result, "host", HOST_PROBES + DEVICE_PROBES * _is_one_pool(result.memory), need_of)


def needs_by_probe(result: Result) -> dict[str, list[tuple[When, Need]]]:
    needs = {
        "device_memory": versions(
            result, "device", DEVICE_PROBES, lambda memory, _: on_device(memory.device) if memory.device else None
        ),
        "placement": versions(
            result, "ipu", DEVICE_PROBES, lambda memory, _: on_ipus(memory.ipu) if memory.ipu else None
        ),
        "host_memory": _ram_needs(result),
    }
    blames_ram = any(each.probe == "host_memory" for each in result.findings)
    if _is_one_pool(result.memory) and not blames_ram and foremost(result, needs["device_memory"])[1].is_over:
        del needs["host_memory"]  # It would give the same shortfall a second figure.
    return {probe: shown for probe, shown in needs.items() if shown}


def shortfalls(result: Result) -> Iterator[Need]:
    """Of the file as it is, the certain ones first."""
    now = on_disk(result)
    needs = [need for shown in needs_by_probe(result).values() for when, need in shown if when is now]
    yield from (need for need in needs if need.is_over)
    yield from (need for need in needs if need.is_tight)


def unexplained(result: Result) -> str | None:
    """For a result without findings. The user may have silenced one, or the job may lower its own batch."""
    need = next(shortfalls(result), None)
    if need is None:
        return None
    return f"No finding, but {f'it needs {need.margin}' if need.is_over else 'it may not fit'} {need.place}"
