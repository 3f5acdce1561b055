"""What a rehearsal saw of the job's saves and loads. Sizes are those of the real model, and paths are the user's."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal

from diagnose.records.sites import Site

Part = Literal["weights", "optimizer", "scheduler", "step"]


@dataclass
class Reload:
    """A saved model was loaded as its library loads one, and compared with the model that was saved."""

    lost: list[str] = field(default_factory=list)  # Tensors that did not come back.
    tensors: int = 0
    resized: dict[str, list[int]] = field(default_factory=dict)  # Those whose shape the config does not tell.
    answers_differ_by: float | None = None  # Relative to the largest answer. None if the models were not run.


@dataclass
class Save:
    """One file, or one model's shards, that holds a model's tensors or the state of its training."""

    stack: list[Site]
    path: str | None  # None for a buffer.
    step: int  # How many optimizer steps came before.
    by_job: bool = False  # The job's own code chose what is saved.
    by_trainer: bool = False  # It was made while a trainer trained.
    in_loop: bool = False
    turns: int | None = None  # Of the loops around it in the full run, if all have a known length.
    checkpoint: str | None = None  # The folder of the trainer's checkpoint that it belongs to.
    size: int | None = None  # None if the model's real shapes are unknown.
    free: int | None = None
    replaces_file: bool = False  # One that was there before the job.
    is_adapter: bool = False
    parts: dict[Part, str | None] = field(default_factory=dict)  # Each with its key, if the file is a dict of parts.
    keys: list[str] = field(default_factory=list)  # Of such a dict.
    foreign_types: list[str] = field(default_factory=list)  # `torch.load` refuses these by default.
    prefix: str | None = None  # A wrapper's, in the names of the tensors.
    has_config: bool = False  # So a library will load the file, and pass over names that it does not know.
    holds_trained: bool = False  # It holds tensors that the job trains, or tensors that may be made from those.
    steps_after: int = 0  # Those tensors were trained for this many more steps.
    is_untouched_copy: bool = False  # Another model of the trained one's class, with the weights that it was given.
    is_read_back: bool = False
    reload: Reload | None = None

    @property
    def site(self) -> Site | None:
        return self.stack[-1] if self.stack else None


@dataclass
class LeftOut:
    """A tensor that training changed, and that is in no save although other tensors of its model are."""

    name: str
    kind: Literal["parameter", "statistics", "new rows"]
    width: int | None = None  # Of a linear layer's output.
    in_adapted_model: bool = False
    lies_before_saved: bool = False  # In the order of the model's layers.


@dataclass
class Omission:
    save: int  # The place in `Checkpoints.saves` of the last save of that model.
    tensors: list[LeftOut]
    trained: int
    saved: int  # Of those that were trained.
    saved_widths: list[int] = field(default_factory=list)


@dataclass
class FailedSave:
    stack: list[Site]
    headline: str
    step: int


@dataclass
class UnmatchedLoad:
    """A `load_state_dict` in which no name is one of the model's."""

    site: Site
    given: list[str]  # The first few names.
    wanted: list[str]
    extra_prefix: str | None = None  # Without it, the names would match.
    entry: str | None = None  # The key under which the tensors lie.
    is_strict: bool = True


@dataclass
class LiveSnapshot:
    """A `state_dict()` that was kept while it shared its memory with the model, and was used after further training."""

    taken: Site
    used: Site
    is_loaded: bool  # Back into the same tensors. Otherwise it was saved.
    steps_between: int
    left_its_loop: bool


@dataclass
class AddedTokens:
    site: Site | None
    count: int  # Apart from a padding token.
    is_saved: bool = False


@dataclass
class SavingPlan:
    """A Trainer's checkpoints over its full run."""

    run: int  # Its place in `Evidence.runs`.
    folder: str
    count: int | None  # None if that depends on the metrics, or on data whose length is unknown.
    limit: int | None = None
    earlier: list[str] = field(default_factory=list)  # The checkpoints of another run in that folder.
    overwritten: list[str] = field(default_factory=list)  # Among those.
    optimizer_share: float = 1.0  # Of the size of the state that the rehearsal's optimizer has.


@dataclass
class Resuming:
    """What a Trainer was asked to resume from."""

    run: int
    path: str
    is_latest: bool = False  # `True` was given, so the path is the output folder.
    is_passed: bool = True  # False if only the training arguments name it.
    is_caught: bool = False  # The call lies in a `try`.
    holds: list[Part] = field(default_factory=list)
    inner: str | None = None  # The latest checkpoint inside the path.


@dataclass
class Restart:
    """The job was interrupted after a save and started again. This is what its first step found."""

    load: Site | None = None  # Where it read what it had saved.
    weights_load: Site | None = None
    reached_step: bool = False
    lost: list[Part] = field(default_factory=list)
    moved: list[str] = field(default_factory=list)  # Whole-number variables that differ from the first start's.
    step_stack: list[Site] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)  # At `weights_load`: for a part, or for "checkpoint".
    figures: dict[str, int] = field(default_factory=dict)


@dataclass
class Checkpoints:
    saves: list[Save] = field(default_factory=list)
    other_saves: list[Site] = field(default_factory=list)  # The lines of saves that hold nothing of a model.
    other_bytes: dict[str, int] = field(default_factory=dict)  # Tokenizers and the like, by folder.
    omissions: list[Omission] = field(default_factory=list)
    failures: list[FailedSave] = field(default_factory=list)
    late_loads: list[Site] = field(default_factory=list)  # The lines of loads that came after training began.
    refused_load: Site | None = None  # `torch.load` raised on a file that the job saved.
    matched_loads: int = 0
    unmatched_loads: list[UnmatchedLoad] = field(default_factory=list)
    snapshots: list[LiveSnapshot] = field(default_factory=list)
    added_tokens: list[AddedTokens] = field(default_factory=list)
    plans: list[SavingPlan] = field(default_factory=list)
    resumings: list[Resuming] = field(default_factory=list)
    live_parts: list[Part] = field(default_factory=list)  # Those that have a state in this job.
    idle_optimizers: int = 0  # They were made, and never stepped.
    restart: Restart | None = None

    def moved(self, move: Callable[[Site], Site]) -> "Checkpoints":
        """With the saves on the lines that they have in another version of the source."""
        saves = [replace(each, stack=list(map(move, each.stack))) for each in self.saves]
        return replace(self, saves=saves, other_saves=list(map(move, self.other_saves)))
