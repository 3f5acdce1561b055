"""The parts of a Result that only pictures need. Their size does not grow with the job."""

import itertools
from dataclasses import dataclass, field, replace
from typing import Literal

MOST_POINTS = 200


@dataclass
class Span:
    name: str
    start_bytes: int


@dataclass
class Step:
    """Tensors on the device through the pass that peaks. Each point is the highest of its stretch."""

    phase: str
    moved_bytes: list[int]  # Allocated and freed since the pass began. A trace has no time, and this stands for it.
    categories: dict[str, list[int]]  # Bytes at each of those.
    spans: list[Span]


@dataclass
class ModuleShare:
    """Of the device's peak."""

    module: str
    category: str
    bytes: int


@dataclass
class Histogram:
    name: str
    width: int  # Of each bin, in tokens. The first starts at 0.
    rows: list[int]


@dataclass
class Frame:
    file: str
    line: int
    cell: int | None
    source: str


@dataclass
class HostStack:
    """A part of the peak of RAM, with the user's lines that led to it, outermost first."""

    what: str
    frames: list[Frame]
    bytes: int


@dataclass
class EvaluationSchedule:
    total_steps: int
    evaluations: int
    steps: list[int]  # All of them, or an even selection with the first and the last.
    estimated: bool


@dataclass
class LearningRate:
    """Of one optimizer, over the full run."""

    optimizer: str
    total_steps: int
    steps: list[int]  # An even selection, from 0.
    rates: list[float]
    is_limit: bool = False  # The job may leave its loop earlier.
    estimated: bool = False


TokenKind = Literal["text", "special", "end", "ignored", "label"]
TargetKind = Literal["special", "token after it", "token before it", "another token", "class", "no such class"]


@dataclass
class Token:
    text: str  # Empty where the data is left out.
    supervised: bool
    target: str | None = None  # What the loss wants in its place, unless that is the token itself.
    padding: bool = False
    repeats: int = 1
    kind: TokenKind = "text"
    target_kind: TargetKind | None = None

    def without_text(self) -> "Token":
        """Special tokens are the tokenizer's, and say nothing of the data."""
        return replace(
            self,
            text="" if self.kind in ("text", "label") else self.text,
            target=self.target if self.target_kind == "special" else None,
            target_kind=self.target_kind or ("another token" if self.target else None),
        )


def in_runs(tokens: list[Token]) -> list[Token]:
    runs = itertools.groupby(tokens, lambda token: replace(token, repeats=1))
    return [replace(token, repeats=sum(each.repeats for each in run)) for token, run in runs]


@dataclass
class TokenRow:
    name: str
    tokens: list[Token]
    left_out: int = 0  # Tokens that are missing before `tokens[gap]`.
    gap: int = 0

    def without_text(self) -> "TokenRow":
        blank = [token.without_text() for token in self.tokens]
        head, tail = in_runs(blank[: self.gap]), in_runs(blank[self.gap :])
        return replace(self, tokens=head + tail, gap=len(head))


@dataclass
class Pictures:
    step: Step | None = None
    modules: list[ModuleShare] = field(default_factory=list)
    lengths: list[Histogram] = field(default_factory=list)
    host_stacks: list[HostStack] = field(default_factory=list)
    schedules: list[EvaluationSchedule] = field(default_factory=list)
    example: list[TokenRow] = field(default_factory=list)
    learning_rates: list[LearningRate] = field(default_factory=list)


@dataclass
class Reading:
    """The highest of a stretch of a profiled run."""

    seconds: float
    steps: int
    phase: str
    bytes: int


@dataclass
class ProfileSeries:
    name: str
    limit_bytes: int | None
    peak_bytes: int
    by_phase: dict[str, int]
    readings: list[Reading]


@dataclass
class Stage:
    """A time of setup, training, evaluation or saving. Those that took turns between two readings overlap."""

    name: str
    start_seconds: float
    end_seconds: float


@dataclass
class Profile:
    outcome: str
    finished: bool
    grows: bool | None  # None if the run was too short to tell.
    remarks: list[str]
    series: list[ProfileSeries]
    stages: list[Stage] = field(default_factory=list)
