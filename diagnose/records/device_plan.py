"""The outcome of a plan. Its fields are the JSON contract, and all that a report needs."""

import json
import re
from dataclasses import asdict, dataclass, field
from typing import Literal

from diagnose.records.errors import ExitCode, UsageError
from diagnose.records.result import SCHEMA, Fix, Suggestion, Time

Verdict = Literal["fits", "may_not_fit", "does_not_fit", "refused", "unknown"]

_WAY_OUT = "Save one with: diagnose plan INPUT --format json > plan.json"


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
    includes_data: bool = False

    @property
    def exit_code(self) -> ExitCode:
        if any(row.verdict == "unknown" or row.unchecked for row in self.devices):
            return ExitCode.INCONCLUSIVE
        return ExitCode.CLEAN if any(row.verdict == "fits" for row in self.devices) else ExitCode.FINDINGS

    def to_json(self) -> str:
        return json.dumps({"schema": SCHEMA, **asdict(self)}, allow_nan=False)


def is_plan(content: bytes) -> bool:
    """Goes by the keys in the text, so that a damaged plan is known for one too."""
    text = content.decode(json.detect_encoding(content), errors="replace")
    return re.search(r'"devices"\s*:\s*\[', text) is not None and not re.search(r'"probes"\s*:', text)


def load_plan(content: bytes, name: str) -> DevicePlan:
    from pydantic import TypeAdapter, ValidationError  # Slow to import.

    try:
        fields = json.loads(content)
        if fields["schema"] > SCHEMA:
            raise UsageError(
                f"{name} has schema {fields['schema']}, and this release reads up to {SCHEMA}. Upgrade pytest-diagnose."
            )
        # A file name that is not UTF-8 holds surrogates, which the JSON mode of pydantic refuses.
        text = json.dumps(fields, ensure_ascii=False, allow_nan=False).encode(errors="replace")
        plan = TypeAdapter(DevicePlan).validate_json(text, strict=True)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise UsageError(f"{name} is damaged at `{place}`: {first['msg']}. {_WAY_OUT}") from None
    except (ValueError, TypeError, KeyError, RecursionError):
        raise UsageError(f"{name} is not one whole plan: it is damaged, or holds several. {_WAY_OUT}") from None
    if not (plan.devices and all(map(_is_sound, plan.devices))):
        raise UsageError(f"{name} is damaged: its `devices` are missing, or hold impossible figures. {_WAY_OUT}")
    return plan


def _is_sound(row: Row) -> bool:
    """What the reports rely on, beyond the types."""
    ranges = [row.cost.range if row.cost else None, row.time.step_range_seconds if row.time else None]
    return all(len(each) == 2 for each in ranges if each) and (row.time is None or row.time.step_seconds > 0)
