"""The messages that we know, and how to read their figures.

A terminal may wrap a message anywhere, even inside a number. So patterns are matched against squeezed text, which has
no spaces, quotes or capitals, and the spaces in the patterns are only there to be read.
"""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from diagnose.explain.records import Figures, Kind
from diagnose.records.sizes import parse_size

# Stands where a line ends between two digits, which may be one wrapped number or two numbers.
DIGIT_BREAK = "\n"

_BETWEEN_DIGITS = re.compile(r"(?<=\d)\s+(?=\d)")
_IGNORED = str.maketrans("", "", " \t\"'`\\")
_NUMBER = r"\d[\d\n]{0,24}(?:\.\d[\d\n]{0,8})?"
_PLACEHOLDERS = {
    "SIZE": rf"({_NUMBER}(?:[kmgt]i?b|bytes?|b))",
    "COUNT": r"(\d[\d\n]{0,24})",
    "RATIO": r"(-?\d\.?\d{0,6})",
}
_ITEM_BYTES = {
    **dict.fromkeys(["bool", "int8", "uint8"], 1),
    **dict.fromkeys(["half", "bfloat16", "int16", "uint16"], 2),
    **dict.fromkeys(["float", "int32", "uint32"], 4),
    **dict.fromkeys(["double", "int64", "uint64", "complex64"], 8),
    "complex128": 16,
}


def squeeze(line: str) -> str:
    return _BETWEEN_DIGITS.sub("_", line).translate(_IGNORED).lower()


def _compile(pattern: str) -> re.Pattern[str]:
    for name, meaning in _PLACEHOLDERS.items():
        pattern = pattern.replace(name, meaning)
    return re.compile(pattern.replace(" ", ""))


def _shape(text: str) -> list[int]:
    return [int(side) for side in text.split(",") if side]


@dataclass(frozen=True)
class Figure:
    pattern: str
    convert: Callable[[str], Any] = parse_size
    repeats: bool = False


@dataclass(frozen=True)
class Wording:
    kind: Kind
    device: str
    opening: str
    figures: Mapping[str, Figure] = field(default_factory=dict)
    # A short notice has all its figures in its opening, and must not pick up those of the lines below it.
    continues: bool = False

    def openings(self, text: str) -> list[re.Match[str]]:
        return list(_compile(self.opening).finditer(text))

    def read(self, message: str) -> Figures:
        figures: Figures = {}
        for name, figure in self.figures.items():
            found = _compile(figure.pattern).finditer(message)
            values = [figure.convert("".join(match.groups("")).replace(DIGIT_BREAK, "")) for match in found]
            if values:
                figures[name] = values if figure.repeats else values[0]
        if "shape" in figures and "dtype" in figures:
            figures["requested_bytes"] = math.prod(figures["shape"]) * _ITEM_BYTES[figures["dtype"]]
        return figures


# Each figure is bound by words on its left, so that the digits of an unknown prefix cannot become part of it.
_TORCH_GPU = {
    "requested_bytes": Figure("tried to allocate SIZE"),
    "requested_over_bytes": Figure("tried to allocate more than COUNT eb", lambda exbibytes: int(exbibytes) * 2**60),
    "capacity_bytes": Figure("total capaci?ty of SIZE|; SIZE total capacity"),
    "free_bytes": Figure("(?:of which|;) SIZE (?:is)? free"),
    "allowed_bytes": Figure("[.;] SIZE allowed"),
    "allocated_bytes": Figure("allocated memory SIZE is allocated|; SIZE already allocated"),
    "private_pools_bytes": Figure("with SIZE allocated in private pools"),
    "reserved_bytes": Figure("; SIZE reserved in total"),
    "reserved_unallocated_bytes": Figure("and SIZE is reserved by pytorch but|; SIZE cached"),
    "this_process_bytes": Figure("this process has SIZE"),
    "listed_processes_bytes": Figure(r"process [\d\n]{1,12} has SIZE", repeats=True),
    "gpu_index": Figure("gpu COUNT (?:;|has a total)", int),
}
_TORCH_MPS = {
    "mps_allocated_bytes": Figure("mps allocated: SIZE"),
    "other_allocations_bytes": Figure("other allocations: SIZE"),
    "max_allowed_bytes": Figure("max allowed: SIZE"),
    "requested_bytes": Figure("tried to allocate SIZE"),
    "pool": Figure("on (private|shared) pool", str),
}
_TENSORFLOW = {
    "shape": Figure(r"shape \[((?:\d[\d\n]{0,19},?){0,12}+)\]", _shape),
    "dtype": Figure(rf"and type ({'|'.join(_ITEM_BYTES)})(?!\d)", str),
}
_KERNEL = {"total_vm_bytes": Figure("total-vm: SIZE"), "anon_rss_bytes": Figure("anon-rss: SIZE")}
_REQUEST = {"requested_bytes": Figure("(?:allocate|size:) SIZE")}
_EXIT_CODE = {"exit_code": Figure(r"(137|-9)$", int)}
_EXITED = r"(?:exit ?_?(?:code|status)|exited with (?:exit)? (?:code|status)|return ?code) [:=]? (?:137|-9)(?!\d)"
_WORKER_KILLED = r"dataloader worker \(pid [\d\n]{1,12}\) is killed by signal:"

WORDINGS = [
    Wording(Kind.GPU_ALLOCATOR, "cuda", "cuda out of memory", _TORCH_GPU, continues=True),
    Wording(Kind.GPU_ALLOCATOR, "hip", "hip out of memory", _TORCH_GPU, continues=True),
    Wording(Kind.GPU_ALLOCATOR, "xpu", "xpu out of memory", _TORCH_GPU, continues=True),
    Wording(Kind.GPU_DRIVER, "cuda", r"cuda (?:runtime)? error (?:\(2\))?: out of memory|cuda_error_out_of_memory"),
    Wording(Kind.GPU_DRIVER, "cuda", "cu(?:blas|dnn|solver|sparse)_status_alloc_failed"),
    Wording(Kind.GPU_DRIVER, "cuda", "outofmemoryerror: allocation on device"),
    Wording(Kind.GPU_DRIVER, "hip", "hip error: out of memory"),
    Wording(Kind.MPS_ALLOCATOR, "mps", "mps backend out of memory", _TORCH_MPS, continues=True),
    Wording(Kind.MPS_WATERMARK, "mps", "invalid low watermark ratio RATIO", {"low_ratio": Figure("RATIO", float)}),
    Wording(Kind.MPS_WATERMARK, "mps", "invalid high watermark ratio RATIO", {"high_ratio": Figure("RATIO", float)}),
    Wording(Kind.METAL_BUFFER, "mps", "invalid buffer size: SIZE", _REQUEST),
    Wording(
        Kind.METAL_BUFFER,
        "mlx",
        "attempting to allocate SIZE which is greater than the maximum allowed buffer size (?:of SIZE)?",
        {**_REQUEST, "max_buffer_bytes": Figure("size of SIZE")},
    ),
    Wording(
        Kind.HOST_ALLOCATOR,
        "cpu",
        "defaultcpuallocator: (?:cant allocate|not enough) memory (?:: you tried to allocate SIZE)?",
        _REQUEST,
    ),
    Wording(Kind.HOST_ALLOCATOR, "cpu", "unable to allocate SIZE for an array", _REQUEST),
    Wording(Kind.HOST_ALLOCATOR, "cpu", r"std::bad_alloc|\[errno 12\] cannot allocate memory"),
    Wording(
        Kind.HOST_ALLOCATOR, "cpu", "oom when allocating tensor (?=[^/]{0,200}/.{0,60}device:cpu)", _TENSORFLOW, True
    ),
    Wording(Kind.TENSOR_ALLOCATOR, "tensorflow_gpu", "oom when allocating tensor", _TENSORFLOW, continues=True),
    Wording(
        Kind.TENSOR_ALLOCATOR,
        "tensorflow_gpu",
        r"failed to allocate [\d.\n]{1,12}[a-z]{0,3} \(SIZE\) from device: cuda_error_out_of_memory",
        {"requested_bytes": Figure(r"\(SIZE\)")},
    ),
    Wording(Kind.TENSOR_ALLOCATOR, "xla", "out of memory while trying to allocate SIZE", _REQUEST),
    Wording(
        Kind.IPU_TILE,
        "ipu",
        "out of memory on tile",
        {
            "tile": Figure("on tile COUNT:", int),
            "used_bytes": Figure(": SIZE used but"),
            "capacity_bytes": Figure("tiles only have SIZE"),
        },
        continues=True,
    ),
    Wording(
        Kind.IPU_STREAM,
        "ipu",
        r"out of memory\. single stream of length",
        {"stream_length": Figure("of length COUNT in", int)},
        continues=True,
    ),
    Wording(Kind.CGROUP_OOM_KILL, "host", "memory cgroup out of memory: kill(?:ed)? process", _KERNEL, continues=True),
    Wording(Kind.MACHINE_OOM_KILL, "host", "out of memory: kill(?:ed)? process", _KERNEL, continues=True),
    # `docker inspect` prints the word for every container, followed by true or false.
    Wording(Kind.REPORTED_OOM_KILL, "host", f"oomkilled(?![:=]false|}})(?:.{{0,20}}?{_EXITED})?", _EXIT_CODE),
    Wording(Kind.REPORTED_OOM_KILL, "host", r"detected [1-9]\d{0,5} oom[-_]kill event|killed by the oom killer"),
    Wording(Kind.KILLED, "host", _EXITED, _EXIT_CODE),
    Wording(Kind.KILLED, "host", f"{_WORKER_KILLED} killed", {"signal": Figure(":(killed)", str.capitalize)}),
    Wording(Kind.KILLED, "host", r"signal 9 \(sigkill\)|(?:with signal|died with <signals\.) sigkill"),
    Wording(
        Kind.WORKER_BUS_ERROR,
        "host",
        f"{_WORKER_KILLED} bus error",
        {"signal": Figure("(bus error)", lambda _: "Bus error")},
    ),
    Wording(Kind.WORKER_BUS_ERROR, "host", "unexpected bus error encountered in worker"),
]

# These words mean an error only by their place on a line, so they are matched against whole lines, unsqueezed.
LINE_WORDINGS = [
    (re.compile(r"(?:^|[\]:|+\dZ]\s{0,8})Killed(?:: 9)?(?:$|\s\s)|(?:zsh:|\]\s+\d+) killed\s"), Kind.KILLED, "host"),
    (re.compile(r"(?:^|[\]:|\dZ]\s{1,8})MemoryError(?:$|:)"), Kind.HOST_ALLOCATOR, "cpu"),
]

# Every message holds one of these, and the long ones hold several, so that wrapping leaves one whole. Words that
# healthy jobs log on every step, such as "memory" and "allocated", must stay out: each hit costs a slow pass.
CUES = (
    *("out of mem", "out_of_mem", "memoryerror", "to allocate", "cannot allocate", "when allocating", "cpuallocator"),
    *("bad_alloc", "alloc_failed", "watermark ratio", "buffer size", "bus error"),
    *("killed", "sigkill", "oom-kill", "oom_kill"),
    *("exit code", "exitcode", "exit_code", "exit status", "exited with", "returncode", "return code"),
)
