"""What adapters announce and recorders hear. Fields under "Answer" are for a listener to set."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from diagnose.memory.device.target import Target
from diagnose.memory.device.trace import Survey
from diagnose.memory.host.record import DataSource
from diagnose.records.evidence import IGNORE_INDEX, Built, Evaluation, Generation, LossKind, Run, Site, TrainerSetup


class Event:
    failed = False  # Set when one that lasts has ended with an exception.


class JobStarts(Event):
    """All hooks are set."""


class JobEnds(Event):
    """For whatever reason. `Evidence.stop` tells which."""


class Restarting(Event):
    """The job is about to run again, and finds the files that it wrote."""


class Attempt(Event):
    """Lasts for a `try` block of the job's."""


class Aside(Event):
    """Lasts for work that is the rehearsal's own, and is not to be taken for the job's."""


@dataclass
class OnTarget(Event):
    """While it lasts, libraries find the device too, as the job's own code always does."""

    target: Target


# Models


class ModelLoading(Event):
    """Lasts while a stand-in is built in RAM, wherever the real model would be loaded to."""


@dataclass(frozen=True)
class StoredWeights:
    dtype: str | None
    unconverted: list[Any]  # The parameters that stay mapped from the checkpoint's files.
    converted_at_once: int


@dataclass
class ModelLoaded(Event):
    model: Any
    options: dict[str, Any]  # Such as `device_map` and `quantization_config`, which the stand-in did not apply.
    stored: Callable[[], StoredWeights]
    dtype: Any = None  # That of the real model, which the stand-in may not have.


class LibraryLoads(Event):
    """Lasts while a library loads a model by name, which it spreads over the GPUs if there are any."""


@dataclass
class ParameterMade(Event):
    parameter: Any


@dataclass
class TokenizerMade(Event):
    tokenizer: Any


@dataclass
class Tokenized(Event):
    """Comes after a call of a tokenizer."""

    tokenizer: Any
    encoded: Any
    is_truncating: bool
    is_target: bool
    whole_length: Callable[[int], int | None]  # Of one of its rows, without truncation.


@dataclass
class ChatRendered(Event):
    conversations: list[Any]
    render: Callable[..., str]  # Any conversation in the same template, with `add_generation_prompt` if wanted.


@dataclass
class TokenizerWanted(Event):
    """The one that was saved with a pretrained model."""

    name: str
    # Answer
    tokenizer: Any = None


# Devices


@dataclass
class DeviceChosen(Event):
    """By a trainer's settings."""

    stays_on_cpu: bool
    needs_gpu: bool
    is_sharded: bool


@dataclass(frozen=True)
class Place:
    """Where the job sends something. Every tensor of a rehearsal says that it is on the CPU, so a CPU may be either."""

    given: Any
    is_accelerator: bool
    is_jobs_cpu: bool  # The job itself named the CPU, and did not read it from a tensor or a library.


class Placing(Event):
    """Lasts while a library puts a model's weights on the device, or shards them."""


@dataclass
class ModuleMove(Event):
    module: Any
    place: Place


@dataclass
class TensorMove(Event):
    tensor: Any
    place: Place
    # Answer
    copies: bool = False
    output: Any = None


@dataclass
class Creation(Event):
    """Lasts for a call that makes a tensor with `device=`."""

    place: Place
    output: Any = None


# Data


@dataclass
class SourceRead(Event):
    source: DataSource


@dataclass
class SourceUncut(Event):
    name: str


@dataclass
class Chunking(Event):
    """How the library call that is running divides its input."""

    share: float | None = None  # The most that it holds at once.
    processes: int = 1


@dataclass
class RowsPrepared(Event):
    trainer: Any
    given: int
    kept: int


@dataclass
class Derived(Event):
    """Comes after a table of rows was made from another."""

    method: str
    source: Any
    result: Any
    is_sampled: bool = False  # The rows of the result only repeat a sample.


@dataclass
class Reading(Event):
    """A loader begins a pass over its data."""

    dataset: Any
    collate: Any
    batch_size: int | None  # None if it does not batch rows in the usual way.
    batches: int | None
    loader: Any = None


@dataclass
class Fetch(Event):
    reading: Reading
    batch: Any = None


class BatchTrimmed(Event):
    """The rehearsal left rows out of it."""


@dataclass
class WorstBatch(Event):
    """It is given in the place of the loader's next."""

    survey: Survey


@dataclass
class Collating(Event):
    """Lasts while a survey has the job read and collate one whole batch."""

    survey: Survey


@dataclass
class Shuffle(Event):
    rows: int


@dataclass
class WorkersStart(Event):
    pids: list[int]
    asked_for: int
    method: str = "fork"  # As the real job starts them. Here they are always forked.
    has_copies: bool = False  # Each has unpickled data of its own.


@dataclass
class WorkersEnd(Event):
    pids: list[int]


# Steps


@dataclass
class Call(Event):
    module: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    output: Any = None
    # Answer
    is_skipped: bool = False  # Then `output` is returned as it is.


class Forward(Call):
    """A module with weights is called from outside any other."""


class Layer(Call):
    """A module is called inside a forward or backward pass."""


@dataclass
class Checkpointed(Event):
    """Lasts while reentrant checkpointing runs layers without gradients."""

    site: Site | None


@dataclass
class ModeSet(Event):
    module: Any
    training: bool


@dataclass
class LossComputed(Event):
    function: str
    kind: LossKind
    output: Any
    target: Any
    ignore_index: int = IGNORE_INDEX
    is_unreduced: bool = False
    inside_library: bool = True
    is_guess: bool = False  # Arithmetic of the job's, which is a loss only if its target comes from the data.
    value: Any = None  # Stays None for one that is only described.


@dataclass
class Detach(Event):
    """The job takes a value out of the autograd graph."""

    tensor: Any


@dataclass
class Divergence(Event):
    """A call of `kl_div`."""

    scores: Any


@dataclass
class Backward(Event):
    """Lasts for a backward pass."""

    losses: Any = None


class Clearing(Event):
    """Lasts for a call of `zero_grad`."""


@dataclass
class Clipping(Event):
    parameters: list[Any]


@dataclass
class ScalerCall(Event):
    """Lasts for the job's call of a loss scaler that is on in the real run."""

    scaler: Any
    method: Literal["scale", "unscale_", "step", "update"]
    optimizer: Any = None


@dataclass
class OptimizerMade(Event):
    optimizer: Any
    built: Built


@dataclass
class OptimizerStep(Event):
    """Comes before the step."""

    optimizer: Any


@dataclass
class OptimizerStepped(Event):
    optimizer: Any


@dataclass
class SchedulerMade(Event):
    """Lasts for its constructor, which takes a first step."""

    scheduler: Any
    built: Built


@dataclass
class SchedulerStep(Event):
    scheduler: Any


# Runs of a trainer


@dataclass
class Training(Event):
    run: Run
    tokenizer: Any = None
    most_batches: int | None = None  # Where the number of steps is set.
    passes_batches_on: bool = False  # No code of the user's lies between the collator and the loss.
    may_end_early: bool = False  # By a metric or by the clock.


class Scheduled(Event):
    """The run's `schedule` is known."""


@dataclass
class TakingBatches(Event):
    """Lasts while a trainer takes those of one step."""

    rest: Iterator[Any]
    keys: list[str] | None = None


class Feeding(Event):
    """A trainer hands its model a new batch."""


@dataclass
class TrainingStep(Event):
    """A trainer has ended an optimizer step."""

    number: int
    total: int
    epoch_batches: int | None = None
    forks_again: bool = False  # Each epoch has new workers.
    # Answer
    is_enough: bool | None = None  # By default, the mode's limit decides.


@dataclass
class Evaluating(Event):
    run: Run
    evaluation: Evaluation
    labels: Any = None  # Of the current batch.
    is_cut: bool = False  # The current batch is the last, though there are more.


@dataclass
class EvaluationLoop(Event):
    trainer: TrainerSetup | None
    rows: int | None
    rows_between_transfers: int | None  # To the host. With None, predictions stay on the device to the end.
    has_metrics: bool
    joins_batches: bool
    is_costly: bool  # It computes logits over a vocabulary for each token.


@dataclass
class Gathering(Event):
    """Lasts while an evaluation adds one batch's losses, predictions, labels or inputs to those before."""

    container: int
    is_first: bool
    # Answer
    tensors: Any  # With None, nothing is added.


@dataclass
class Generating(Event):
    model: Any
    inputs: Mapping[str, Any]
    generation: Generation | None = None  # Once its limit is known.
    sequences: int = 1
    steps: int = 0


class TokenMade(Event):
    """By a model without weights."""


# Saves and loads


@dataclass
class Saving(Event):
    path: str | None
    content: Any = None
    copied: Iterable[Any] = ()  # The tensors that are brought from the device before the first is written.
    most_bytes: float = float("inf")  # Of those, at once.


@dataclass
class Restoring(Event):
    path: str
    content: Any = None


class Checkpointing(Event):
    """Lasts while a trainer writes one checkpoint, into a folder of its own."""


@dataclass
class SavingModel(Event):
    """Lasts while a library saves a model into a folder, from which it can build the model again."""

    folder: str
    model: Any
    is_adapter: bool


@dataclass
class SavingTokenizer(Event):
    folder: str
    tokenizer: Any


@dataclass
class TokensAdded(Event):
    """By the job itself."""

    tokenizer: Any
    count: int  # Apart from a padding token.


@dataclass
class StateTaken(Event):
    """The job itself calls a module's `state_dict`."""

    state: Mapping[str, Any]


@dataclass
class StateLoading(Event):
    """Lasts for a module's `load_state_dict`."""

    module: Any
    state: Any
    is_strict: bool


@dataclass
class Reloading(Event):
    """A recorder asks for a saved model as a user would load it."""

    saved: SavingModel
    # Answer
    model: Any = None
    inputs: dict[str, Any] | None = None  # Some that both models take.


@dataclass(frozen=True)
class RealSize:
    """What one tensor of a stand-in stands for. One of a twin's last layer stands for those of all further layers."""

    elements: int
    element_bytes: float
    tensors: int = 1


@dataclass
class Sizing(Event):
    """A recorder asks what a module's tensors would be in the real run."""

    module: Any
    # Answer
    sizes: dict[int, RealSize] = field(default_factory=dict)  # By the identity of each that is not what it seems.
    is_known: bool = True


# Questions, where no model runs. Their listeners act for the job, and may raise.


@dataclass
class Uses(Event):
    """Raises if a statement that failed was about to change one of these."""

    things: tuple[Any, ...]


@dataclass
class ModelWanted(Event):
    # Answer
    model: Any


@dataclass
class WouldCall(Event):
    model: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    trains: bool | None = None  # With None, the model's state tells.
    generates: bool = False
    micro_batches: int = 1


@dataclass
class WouldRun(Event):
    """A trainer's training or evaluation."""

    model: Any
    config: Any
    trains: bool
    rows: int
    batches: Callable[[], Iterable[Any]]
    generation: dict[str, Any] | None
    in_float32: bool
    details: dict[str, Any] = field(default_factory=dict)  # Further fields of its `Pipeline`.


@dataclass
class WouldPipe(Event):
    task: str | None
    model: Any
    config: Any
    options: dict[str, Any]
    # Answer
    pipeline: Any = None
