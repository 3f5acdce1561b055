"""The markers that hold a test to a budget of memory."""

from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import pytest

from diagnose import api
from diagnose.plugin import DEVICE_MARKER, HOST_MARKER
from diagnose.plugin.usage import largest, measured
from diagnose.privacy import shareable
from diagnose.records.errors import UsageError
from diagnose.records.result import Result
from diagnose.records.sizes import format_size, parse_size
from diagnose.secrets import redact


def _limit(item: pytest.Item, name: str) -> int | None:
    marker = item.get_closest_marker(name)
    if marker is None:
        return None
    given = [*marker.args, *marker.kwargs.values()]
    if len(given) != 1 or type(given[0]) not in (int, str) or marker.kwargs.keys() - {"size"}:
        raise UsageError(f'{name} takes one size, as in {name}("2 GiB").')
    return parse_size(given[0]) if isinstance(given[0], str) else int(given[0])


def _excess(who: str, need: int, kind: str, limit: int, contributors: Counter[str]) -> Iterator[str]:
    if need > limit:
        shown = [format_size(need), format_size(limit)]
        shown = shown if shown[0] != shown[1] else [f"{need:,} bytes", f"{limit:,} bytes"]
        yield f"{who} needs {shown[0]} {kind}, and the limit is {shown[1]}.\n\n{largest(contributors)}"


def _doubts(result: Result, *probes: str) -> Iterator[str]:
    for probe in result.probes:
        if probe.name in probes and probe.status in ("inconclusive", "failed") and probe.reason:
            yield f"The memory of {result.input} was not fully checked, so this is not a pass: {probe.reason}"


def _in_ram(results: Sequence[Result], limit: int) -> Iterator[str]:
    for result in results:
        if host := result.memory.host:
            parts: Counter[str] = Counter()
            for part in host.parts:
                parts[f"{part.what} at {part.file}:{part.line}" if part.file else part.what] += part.bytes
            yield from _excess(result.input, host.peak_bytes, f"of RAM ({host.basis})", limit, parts)
        yield from _doubts(result, "host_memory")


def _on_device(results: Sequence[Result], limit: int) -> Iterator[str]:
    if not results:
        yield f"{DEVICE_MARKER} holds the jobs that the test checks, and it checked none. Call diagnose.check() in it."
    for result in results:
        device, ipu = result.memory.device, result.memory.ipu
        programs = [each for each in (ipu.train, ipu.inference) if each] if ipu else []
        if device:
            parts = Counter(device.breakdown)
            if device.activations_by_module:
                del parts["activations"]
                parts.update({f"activations in {name}": size for name, size in device.activations_by_module.items()})
            basis = max(device.phases, key=lambda phase: phase.peak_allocated_bytes).basis
            yield from _excess(result.input, device.peak_allocated_bytes, f"on {device.name} ({basis})", limit, parts)
        for program in programs:
            need, fullest = max((size, number) for number, size in enumerate(program.per_ipu_bytes))
            parts = Counter(program.breakdowns[fullest])
            yield from _excess(result.input, need, f"on IPU {fullest} (estimated)", limit, parts)
        doubts = list(_doubts(result, "device_memory", "placement"))
        if not (device or programs or doubts):
            doubts = [f'No device memory was predicted for {result.input}. Name the device: check(..., device="t4").']
        yield from doubts


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, Any, None]:
    __tracebackhide__ = True
    results: list[Result] = []
    with ExitStack() as stack:
        try:
            host, device = _limit(item, HOST_MARKER), _limit(item, DEVICE_MARKER)
            usage = None if host is None else stack.enter_context(measured())
        except UsageError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        listener = results.append
        api.listeners.append(listener)
        stack.callback(api.listeners.remove, listener)
        yield
    results = list(map(shareable, results))
    failures = [] if device is None else list(_on_device(results, device))
    if usage and host is not None:
        failures += _excess("The test", usage.peak_bytes, "of RAM (measured)", host, usage.contributors)
        failures += _in_ram(results, host)
    if failures:
        pytest.fail(redact("\n\n".join(failures)), pytrace=False)
