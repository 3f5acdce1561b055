"""What a sampled rehearsal is asked for, and what it measures."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal

from diagnose.memory.device.target import Target
from diagnose.memory.device.trace import Trace
from diagnose.records.evidence import Evidence, Site, TrainerSetup
from diagnose.records.result import LimitSource

UNREADABLE = "unreadable"
HOST_DATA = "data in RAM"  # What a config leaves out of the check when its tool's data pipeline is not run.
_SOON_FULL = 8  # Times the sample.


@dataclass(frozen=True)
class Sampling:
    ram: int  # The rehearsal ends if the job really holds far more.
    share: float | None = None  # Of every source. Without one, each gives a small sample, or all of itself if small.
    until: str | None = None  # The last stretch that is wanted.
    attribute_from: str | None = None  # The first stretch whose allocations memray follows.
    tells_mappings: bool = True  # memray tells mapped files from memory, which takes it three times as long.
    cuts_tables: bool = True  # Arrays and JSON objects, whose rows another file may point at, are sampled too.
    shallow: bool = False  # A pass on a device may leave out most of the layers.
    loads_onto_gpu: bool = False  # The tool that reads the config gives its models a device map.
    pass_seconds: float = 3.0  # For the rest of an epoch.


@dataclass
class DataSource:
    """A file, a folder or a data set."""

    name: str
    size: int | None  # As stored. None for a Hub data set that declares no size.
    share: float
    rows: int  # In the sample.
    is_table: bool = False  # An array or a JSON object.


@dataclass
class ModelUse:
    """What weightless tensors would take during a stretch, in bytes. None of it is in the measured figures."""

    weights: int = 0  # In RAM, when the two together are highest.
    results: int = 0  # Gradients, the optimizer's state and activations.
    mapped: int = 0  # The weights that are still in their checkpoint's files then.
    in_workers: int = 0  # The old values that forked workers keep of what is updated.
    saving: int = 0  # Weights that are copied from the device at once, to be saved.
    beside_device: int | None = None  # What stays in RAM during passes on the device, if there are any.
    runs_on_cpu: bool = False
    trains: bool = False

    @property
    def runs(self) -> bool:
        return self.runs_on_cpu or self.beside_device is not None


@dataclass
class Checkpoint:
    """One that `from_pretrained` loads."""

    site: Site | None
    size: int  # As it is loaded.
    dtype: str
    stored_dtype: str | None
    follows_setup: bool  # Training arguments or an Accelerator came first, so their sharding applies to the loading.


@dataclass
class Stretch:
    """The run from one statement of the job's to the next, loops and library calls included. Sizes are in bytes."""

    key: str
    site: Site | None
    start: int
    peak: int = 0
    end: int = 0  # 0 if the job never got there.
    in_use: int | None = None  # How much more the allocators have handed out by its end. Unlike the rest, it is exact.
    workers: int = 0  # The most that DataLoader workers held of their own.
    spawned: int = 0  # The workers that start as new interpreters.
    served: int = 0  # Those that a fork server starts, which is one new interpreter for them all.
    maps_files: bool = False
    helpers: int = 1  # The processes that the job asks to share this work, which one does here.
    seconds: float = 0.0  # Of processor time.
    limit: float | None = None  # It works on at most this many times the sample: at once, or in all for a pass.
    is_pass: bool = False  # The rest of an epoch, read without the model.
    covered: float = 1.0  # How much of the sample a pass had time for.
    model: ModelUse = field(default_factory=ModelUse)

    @property
    def is_soon_full(self) -> bool:
        """It works on a library's chunks, which are only a few times the sample."""
        return self.limit is not None and not self.is_pass and 1 < self.limit < _SOON_FULL


@dataclass
class Repetition:
    """A loop that runs a model or goes over rows, and what each of its turns leaves in RAM."""

    key: str
    site: Site | None
    kind: Literal["loop", "training", "predictions", "order"]
    stretch: str = ""
    per_turn: int = 0  # For predictions and for a shuffled order, a turn is a row.
    turns: int | None = None  # On this sample, had it not been cut. None if that cannot be known.
    extent: int | None = None  # What the turns go by: the rows of its data set, or else their number.
    most_turns: int | None = None  # After which a counter of the job's ends it, however much data there is.
    copies: int = 1  # How many times over all of it is held at the worst moment.
    inside: str | None = None  # The loop around it.
    is_bounded: bool = False  # The job lets go of what it keeps now and then.
    keeps_graph: bool = False
    traced: bool = False  # Most of the size is that of weightless tensors.
    trainer: TrainerSetup | None = None


@dataclass
class Allocated:
    """What was held at the peak through one chain of the user's lines, outermost first."""

    stack: list[Site]
    size: int


@dataclass(frozen=True)
class Examples:
    """What a data set that a loader read gives."""

    rows: int | None
    digest: str


@dataclass
class SampledRun:
    sampling: Sampling
    sources: list[DataSource] = field(default_factory=list)
    stretches: list[Stretch] = field(default_factory=list)
    repetitions: list[Repetition] = field(default_factory=list)
    allocations: list[Allocated] | None = None
    examples: list[Examples] = field(default_factory=list)
    uncut: list[str] = field(default_factory=list)  # Big files that had to be read whole.
    checkpoints: list[Checkpoint] = field(default_factory=list)
    lean_imports: int | None = None  # What the job's own imports take, if far less than the rehearsal's.
    needs_gpu: bool = False  # The job does something that only works on one.
    batch_spread: float = 1.0  # The largest batch that was read, in times the first.
    largest_forward: int = 0  # The most RAM that one forward pass of a model took.
    generates: bool = False
    evidence: Evidence = field(default_factory=Evidence)

    @property
    def main_source(self) -> DataSource | None:
        cut = [source for source in self.sources if source.share < 1]
        return max(cut, key=lambda source: source.size or 0, default=None)

    @property
    def largest_checkpoint(self) -> Checkpoint | None:
        return max(self.checkpoints, key=lambda each: each.size, default=None)

    @property
    def model_site(self) -> Site | None:
        """Where the most weights came to be."""
        gains = [(now.model.weights - was.model.weights, now.site) for was, now in pairwise(self.stretches)]
        (gain, site), loaded = max(gains, key=lambda each: each[0], default=(0, None)), self.largest_checkpoint
        return loaded.site if loaded and loaded.size * 2 > gain else site

    @property
    def is_even(self) -> bool:
        """Whether all sources gave the same share, so that it can be compared with other runs."""
        return self.sampling.share is not None or len(self.sources) < 2 or self.main_source is None

    @property
    def share(self) -> float:
        """How much of the data it had. A run that ends before it reads any has the share that was asked for."""
        source = self.main_source
        return source.share if source else 1.0 if self.sources else self.sampling.share or 1.0


@dataclass(frozen=True)
class Bound:
    """A constant of the job's that was seen to limit its growth."""

    site: Site | None  # None on the command line.
    value: int
    share: float  # Of the data, at which the growth ends.
    parts: tuple[str, ...]  # The keys of the stretches and repetitions that it limits.


@dataclass(eq=False)
class Study:
    """All the sampled rehearsals of one job."""

    ram: int
    runs: list[SampledRun]  # By growing share. The first goes to the end of the job.
    attributions: list[SampledRun] = field(default_factory=list)  # Under memray, on a smaller and a larger sample.
    bounds: list[Bound] = field(default_factory=list)
    source: LimitSource = "given"
    target: Target | None = None
    processes: int = 1  # On one machine. The runs are those of one.
    main_guard: Site | None = None  # A spawned worker runs the script again, up to this `if __name__ == "__main__"`.
    trace: Trace | None = None  # Of the worst batch, where the model's steps or its sharding bear on the RAM.

    @property
    def is_ram_known(self) -> bool:
        """This machine's RAM says nothing of a machine with an accelerator that this one lacks."""
        if self.source != "this machine":
            return True
        return self.target.kind == "cpu" or self.target.is_here if self.target else not self.runs[0].needs_gpu
