"""The outcome of a plan. Its fields are the JSON contract, and all that a report needs."""

import json
from dataclasses import asdict, dataclass, field
from typing import Literal

from diagnose.records.errors import ExitCode
from diagnose.records.result import SCHEMA, Fix, Suggestion, Time

Verdict = Literal["fits", "may_not_fit", "does_not_fit", "refused", "unknown"]


@dataclass
class Footprint:
    """On each GPU, if there are several."""

    peak_allocated_bytes: int
    room_bytes: int  # The device's memory, less what its driver takes.
    largest_batch: int | None  # In training, extrapolated. 0 if not even one row fits.


@dataclass
class Change:
    """A copy of the job with all of these fixes was traced, and fits."""

    label: str  # A few words of ours.
    alters_learning: bool
    gpus: int
    fixes: list[Fix]
    footprint: Footprint | None


@dataclass
class Cost:
    """In the currency of the price."""

    price_per_hour: float  # Of one GPU.
    total: float | None = None
    range: list[float] | None = None


@dataclass
class Row:
    device: str  # As `--device` names it.
    name: str
    gpus: int
    verdict: Verdict  # Of the job as it stands, and so are the next three.
    codes: list[str] = field(default_factory=list)  # Of the findings behind it.
    reason: str | None = None
    footprint: Footprint | None = None
    change: Change | None = None
    more_gpus: Suggestion | None = None  # What should fit without a change to the model. It was not traced.
    unchecked: str | None = None  # Why a job that fits may yet be refused, or stop.
    emulates_bfloat16: bool = False
    waits_for_data: bool = False  # Its loader cannot keep up, which the time leaves out.
    time: Time | None = None  # With the change, if there is one. So is the cost.
    no_time: str | None = None
    cost: Cost | None = None


@dataclass
class DevicePlan:
    input: str
    devices: list[Row]
    traces: int = 0  # How many it took.
    private: bool = False

    @property
    def exit_code(self) -> ExitCode:
        if any(row.verdict == "unknown" or row.unchecked for row in self.devices):
            return ExitCode.INCONCLUSIVE
        return ExitCode.CLEAN if any(row.verdict == "fits" for row in self.devices) else ExitCode.FINDINGS

    def to_json(self) -> str:
        return json.dumps({"schema": SCHEMA, **asdict(self)}, allow_nan=False)
