"""The time of a stretch of operations on one card."""

from collections import defaultdict
from dataclasses import dataclass

from diagnose.memory.device.shape import CONSTANT
from diagnose.memory.device.target import Rates
from diagnose.memory.device.unrolling import Scale
from diagnose.memory.timing.work import Kernel, Stretch

_KERNEL_SECONDS = 3e-6  # To start and drain even the smallest one. Assumed.
_CONVOLUTION_SHARE = 0.6  # Of the rate of a matrix product. Assumed.
LINK_SHARE = 0.7  # Of a link's nominal rate. Assumed.


@dataclass(frozen=True)
class Efficiency:
    """What real runs reach of a card's peaks. tests/benchmarks/devices/test_step_time.py fits these."""

    product: float = 0.75
    power_limited: float = 0.40  # What such a card holds of that on its tensor cores, which draw the most power.
    flash: float = 0.63  # Of the rate of a matrix product.
    efficient: float = 0.45  # Likewise.
    bandwidth: float = 0.66
    unpacking: float = 0.44  # Of the bandwidth.
    launch_seconds: float = 37e-6  # The host's time for one operation, with the Python around it.


FITTED = Efficiency()


@dataclass(frozen=True)
class Cost:
    """The host launches operations ahead of the GPU, so whichever is slower sets the pace."""

    on_device: dict[str, float]  # Seconds, by what limits each kernel.
    on_host: float

    def seconds(self, device_factor: float = 1, host_factor: float = 1) -> float:
        return max(sum(self.on_device.values()) * device_factor, self.on_host * host_factor)

    @property
    def parts(self) -> dict[str, float]:
        return self.on_device | {"launches": self.seconds() - sum(self.on_device.values())}


def _seconds(kernel: Kernel, scale: float, rates: Rates, reached: Efficiency) -> tuple[str, float]:
    moved = kernel.moved_bytes * scale + kernel.fixed_bytes
    if kernel.kind == "transfer":
        return "transfers", moved / (rates.host_link * LINK_SHARE)
    if kernel.kind == "unpacking":
        return "dequantization", moved / (rates.bandwidth * reached.unpacking)
    moving = moved / (rates.bandwidth * reached.bandwidth)
    if not kernel.arithmetic:
        return "memory traffic", moving
    share = {"convolution": _CONVOLUTION_SHARE, "flash": reached.flash, "efficient": reached.efficient}
    peak: float = getattr(rates, kernel.number_type)
    rate = peak * reached.product * share.get(kernel.kind, 1)
    if rates.is_power_limited and peak > rates.float32:
        rate *= reached.power_limited
    computing = kernel.arithmetic * scale / rate
    return ("arithmetic", computing) if computing > moving else ("memory traffic", moving)


def cost_of(stretch: Stretch, rates: Rates, reached: Efficiency) -> Cost:
    """Of one call, on average over the real batches."""
    traced = stretch.traced or CONSTANT
    scales = [Scale(traced, shape) for shape in stretch.shapes or [traced]]
    on_device: dict[str, float] = defaultdict(float)
    for scale in scales:
        for kernel in stretch.kernels:
            limit, seconds = _seconds(kernel, scale[kernel.growth], rates, reached)
            on_device[limit] += (seconds + _KERNEL_SECONDS) * kernel.times / len(scales)
    return Cost(dict(on_device), sum(each.launches * each.times for each in stretch.kernels) * reached.launch_seconds)
