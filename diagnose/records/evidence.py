"""What a rehearsal saw: plain, serialisable facts with no judgement in them."""

from dataclasses import dataclass, field
from typing import Any, Literal

from diagnose.records.checkpoints import Checkpoints
from diagnose.records.data import Data
from diagnose.records.data_values import DataFloat, DataInteger
from diagnose.records.optimization import Optimization
from diagnose.records.pictures import TokenRow
from diagnose.records.sites import Built as Built
from diagnose.records.sites import Site as Site

IGNORE_INDEX = -100

Phase = Literal["setup", "data", "forward", "loss", "reward", "backward", "evaluation", "metrics"]
StopKind = Literal["exception", "unavailable", "refused", "input", "exit", "timeout", "memory", "signal", "doubtful"]


@dataclass
class Stop:
    """Why the job did not reach its end. Only an `exception` can be the job's own fault."""

    kind: StopKind
    message: str
    error_type: str = ""
    stack: list[Site] = field(default_factory=list)  # The user's frames, outermost first.
    phase: Phase = "setup"
    perturbed: bool = False  # By then a twin, a sample or a shortened loop had changed the job.
    after_model_ran: bool = False  # So the job may have acted on what random weights gave.
    library: str | None = None  # The package that lacks the name, for an import or attribute error.
    similar_names: list[str] = field(default_factory=list)

    @property
    def site(self) -> Site | None:
        return self.stack[-1] if self.stack else None

    @property
    def headline(self) -> str:
        return f"{self.error_type}: {self.message}" if self.error_type else self.message


@dataclass
class Quotation:
    """The text of an exception, which may quote the user's data, and what tells its fixed words from the rest."""

    text: str
    error_type: str = ""
    library_files: list[str] = field(default_factory=list)  # Their strings may be its wording.
    class_names: list[str] = field(default_factory=list)  # Of the objects that were at hand.
    raised_by: Literal["job", "library", "native code"] = "job"


Topic = Literal["argument", "attention", "checkpoint", "compile", "device", "dtype", "package", "quantized", "scaler"]


@dataclass
class Objection:
    """What the real run would raise where the rehearsal had a stand-in."""

    topic: Topic
    setting: str  # What it objects to: an argument, a kernel, a tensor, a type or a package.
    message: str
    site: Site | None
    value: str = ""  # That of an argument which has choices.
    choices: list[str] = field(default_factory=list)  # Values that would be accepted.
    raised: bool = field(default=False, compare=False)  # The job was given the error, since it might catch it.


@dataclass
class Precision:
    """What a rehearsal in float32 cannot judge."""

    has_half_weights: bool = False
    is_mixed: bool = False  # It asked for autocast on its device, which was left off.
    scales_loss: bool = False
    has_flash_attention: bool = False
    asks_for_tf32: bool = False
    is_compiled: bool = False


# What the hooks of an adapter let a rehearsal see or stand in for.
Capability = Literal["models", "data", "steps", "evaluations", "devices", "saves"]


@dataclass(frozen=True)
class Gap:
    """A hook that could not be set, or code of ours that failed. What a rehearsal with one missed proves nothing."""

    library: str  # Empty if no library is to blame.
    version: str
    cause: str
    lost: Capability | None = None  # With None, all of them.
    changes_job: bool = True  # A stand-in may be missing, so a crash may be ours.

    def __str__(self) -> str:
        subject = f"{self.library} {self.version}".strip() or "the job"
        return f"cannot follow {f'the {self.lost} of ' * bool(self.lost)}{subject} ({self.cause})"


@dataclass
class Swallowed:
    """A `try` around work with a model, whose exception the job caught without making up for it."""

    site: Site  # Where it was raised.
    headline: str
    attempt: Site


@dataclass
class Column:
    name: str
    kind: Literal["int", "float", "bool", "str", "other"]
    depth: int = 0  # 0 for scalars, 1 for lists.
    missing: int = 0  # Rows that hold None.
    distinct: int | None = None  # How many values it has, where they are few.


@dataclass
class Tokens:
    pad: int | None = None
    eos: int | None = None
    unknown: int | None = None


LossKind = Literal["classes", "binary", "regression"]


@dataclass
class Loss:
    """One call site of a loss function, as first seen."""

    function: str
    kind: LossKind
    output_shape: list[int]
    target_shape: list[int]
    target_is_float: bool
    classes: int
    ignore_index: int = IGNORE_INDEX
    site: Site | None = None
    inside_library: bool = False  # The model's own loss, rather than one that the user wrote.
    activation: str | None = None  # "softmax" or "sigmoid", if that made its input.
    unreduced: bool = False  # So the job may mask or weight it afterwards.
    on_selection: bool = False  # Its input was picked out by a mask, so it no longer lines up with the tokens.
    failed: bool = False
    # For each distance k: the share of targets at position t that equal the input token at t + k.
    offset_matches: dict[int, float] = field(default_factory=dict)


@dataclass
class Targets:
    """Counts over the targets that reach the main loss."""

    rows: int = 0
    total_rows: int | None = None
    whole_column: bool = False  # Every distinct class was seen, even if not every row was.
    batch_key: str | None = None
    per_token: bool = False
    values: list[DataFloat] = field(default_factory=list)  # Distinct values, capped, with both extremes.
    missing: int = 0  # Rows whose label is None or NaN.
    supervised: int = 0
    unsupervised_rows: int = 0
    longest_row: int = 0
    padding_supervised: int = 0
    eos_supervised: int = 0
    eos_masked: int = 0
    answers_without_stop: int = 0  # Uncut answers in which no special token or line end is supervised.
    answers_with_stop: int = 0
    unmasked_by_batching: int = 0  # Tokens that the data set masks and the loss sees.
    lengths: list[int] = field(default_factory=list)  # Supervised tokens of the first rows.


@dataclass
class StrayIds:
    """Labels or tokens for which the model has no place, in a call that failed."""

    site: Site | None
    lowest: DataInteger
    highest: DataInteger
    places: int  # Outputs, or rows of the largest embedding.
    loss: str | None = None  # The function that got them as labels. Without one they are tokens.


Origin = Literal["pretrained", "new", "scratch", "trained"]


@dataclass
class Weight:
    name: str
    origin: Origin  # "new": randomly initialised on top of a pretrained model.
    trainable: bool
    used: bool  # Its module ran in a training step.
    in_optimizer: bool
    has_gradient: bool
    linear: bool = True
    cut: Literal["checkpoint", "no_grad", "detach"] | None = None
    cut_site: Site | None = None


@dataclass
class Model:
    built: Built
    causal: bool = False
    encoder_decoder: bool = False
    masked_lm: bool = False
    problem_type: str | None = None  # As set by the user, before the model guessed one.
    max_positions: int | None = None
    adapter: Built | None = None  # The PEFT wrapper.
    adapter_loaded: bool = False


@dataclass
class Schedule:
    """The full run, not the shortened one."""

    total_steps: int
    steps_per_epoch: int | None
    strategy: str
    interval: int | None = None
    delay: float = 0
    on_start: bool = False
    evaluations: int = 0
    first_steps: list[int] = field(default_factory=list)
    last_step: int | None = None
    estimated: bool = False
    is_made_up: bool = False  # So are the data, and with them the number of steps.


@dataclass
class Generation:
    limit: int  # New tokens.
    limit_is_default: bool
    rows: int = 1
    reference_lengths: list[int] = field(default_factory=list)
    site: Site | None = None


Repair = Literal["clean_predictions", "clean_labels", "clean_both", "first_output"]


@dataclass
class MetricsCall:
    """One call of `compute_metrics`."""

    site: Site | None
    prediction_rows: int
    label_rows: int
    outputs: int = 1  # Arrays in `predictions`.
    generated: bool = False
    got_logits: bool = True
    returned: str | None = None  # The type of the result, or None if it raised.
    repair: Repair | None = None  # The change of its input after which it no longer raised.
    good: dict[str, float] = field(default_factory=dict)  # Scores of predictions made from the labels.
    bad: dict[str, float] = field(default_factory=dict)  # Scores of wrong predictions.
    moved_by_ignored: list[str] = field(default_factory=list)  # Scores that depend on ignored positions.


@dataclass
class Evaluation:
    kind: Literal["scheduled", "sanity", "evaluate", "predict"]
    site: Site | None = None
    batch_keys: list[str] = field(default_factory=list)
    keys: list[str] | None = None  # What it reported, or None if it did not finish.
    metrics: MetricsCall | None = None
    generation: Generation | None = None


@dataclass
class TrainerSetup:
    built: Built
    arguments_built: Built
    arguments: dict[str, Any] = field(default_factory=dict)
    collator: Built | None = None
    label_names: list[str] = field(default_factory=list)
    has_eval_data: bool = False
    has_metrics: bool = False
    can_generate: bool = False  # It is a Seq2SeqTrainer.
    columns: list[Column] = field(default_factory=list)
    eval_columns: list[Column] = field(default_factory=list)
    dropped_columns: list[str] = field(default_factory=list)
    batch_readers: list[Site] = field(default_factory=list)  # User functions that run after the drop.
    spellings: dict[str, str] = field(default_factory=dict)  # Of arguments that its library calls something else.
    rows_given: int | None = None
    rows_kept: int | None = None  # After the trainer's own preparation of the data.
    losses: list[str] = field(default_factory=list)  # The classes of those that it is given as modules.
    rewards: list[Built] = field(default_factory=list)  # Its reward functions, and where each is defined.
    mixes_rows: bool = False  # Its loss compares the rows of a batch, so accumulation is not a larger batch.
    fewest_rows: int = 1  # It refuses a smaller batch.


@dataclass
class Feed:
    """One `to_tf_dataset`."""

    site: Site | None
    columns: list[str]  # The data set's own.
    absent: list[str] = field(default_factory=list)  # Inputs that it asks for in vain.
    absent_label: str | None = None


@dataclass
class Fitting:
    """A Keras `fit`, as it was asked for."""

    compile_site: Site | None
    batches: int | None  # In its data set, if that has a known length.
    steps_per_epoch: int | None
    epochs: int


@dataclass
class Monitor:
    """A callback that picks checkpoints, or stops the run, by a logged metric."""

    built: Built
    key: str
    mode: str


@dataclass
class LightningFit:
    built: Built  # Its Trainer.
    accumulation: int = 1
    optimizes_itself: bool = True  # Rather than leave the steps to the module.
    has_validation_data: bool = False
    has_validation_step: bool = False
    validation_is_off: bool = False
    validates_every: int | None = 1  # In epochs.
    monitors: list[Monitor] = field(default_factory=list)
    logged: list[str] = field(default_factory=list)


@dataclass
class Run:
    """One `Trainer.train()`, or `fit` of Lightning or Keras, a trainer that only evaluates, or the job's own loop."""

    site: Site | None = None
    trains: bool = True
    finished: bool = False
    model: Model | None = None
    trainer: TrainerSetup | None = None
    fitting: Fitting | None = None
    lightning: LightningFit | None = None
    schedule: Schedule | None = None
    tokens: Tokens = field(default_factory=Tokens)
    forward_site: Site | None = None
    batch_keys: list[str] = field(default_factory=list)
    labels_passed: bool = False
    returned_loss: bool | None = None  # None if the model returns no mapping, or never returned.
    losses: list[Loss] = field(default_factory=list)
    targets: Targets | None = None
    weights: list[Weight] = field(default_factory=list)
    backward_site: Site | None = None
    backward_passes: int = 0
    any_nonzero_gradient: bool | None = None  # None without values.
    optimizer: Built | None = None
    optimizer_steps: int = 0
    steps_with_gradients: int = 0
    left_in_eval_mode: Site | None = None  # A training pass in eval mode, after some in train mode.
    evaluations: list[Evaluation] = field(default_factory=list)
    example: list[TokenRow] = field(default_factory=list)


@dataclass
class Inference:
    """Forward passes of a model that was trained, outside any training step or Trainer evaluation."""

    stack: list[Site]
    random_layers: int  # Dropout and batch-norm layers that were in training mode.
    in_loop: bool = False
    sampling: bool = False  # The same input, repeatedly, right after a call of `train()`.
    generation: Generation | None = None


@dataclass
class PeriodicBranch:
    """An `if counter % interval == 0` in a training loop, which the rehearsal takes at least once."""

    site: Site
    last_line: int
    interval: int
    counter_limit: int | None = None  # The most that the counter can reach in the full run, if known.
    taken: bool = False  # Without being forced.


ModelShape = Literal["twin", "full", "weightless"]


@dataclass
class Evidence:
    runs: list[Run] = field(default_factory=list)
    inferences: list[Inference] = field(default_factory=list)
    stray_ids: StrayIds | None = None
    branches: list[PeriodicBranch] = field(default_factory=list)
    feeds: list[Feed] = field(default_factory=list)
    optimization: Optimization = field(default_factory=Optimization)
    data: Data = field(default_factory=Data)
    checkpoints: Checkpoints = field(default_factory=Checkpoints)
    finished: bool = False
    stop: Stop | None = None
    model_shape: ModelShape | None = None  # None if the job's models ran as written.
    sampled: bool = False
    rows_unseen: bool = False  # Some rows were never loaded, so no column was seen whole.
    share_of_rows_read: float = 1.0  # Of the least-read data set: the rows whose raw length was read.
    order_unseeded: bool = False  # The job shuffled its rows without a seed.
    lengths_estimated: bool = False
    lengths_unknown: bool = False  # A data set is longer than the job was told, by an unknown amount.
    made_up_data: str | None = None  # Why rows of the declared length stand in for a config's data.
    shortened: bool = False
    batches_trimmed: bool = False
    placeholder_metrics: list[str] = field(default_factory=list)
    guessed_metric_keys: bool = False  # A placeholder may have returned something of the wrong form.
    withheld: list[str] = field(default_factory=list)  # Effects that the guard replaced.
    faked_output: bool = False  # The job read the output of a command that never ran.
    kernel_guard: bool = False
    unconfirmed: list[str] = field(default_factory=list)  # Codes of findings that only a twin showed.
    gaps: list[Gap] = field(default_factory=list)
    objections: list[Objection] = field(default_factory=list)
    absent_packages: list[Objection] = field(default_factory=list)  # Their message says what needs them.
    unjudged: list[str] = field(default_factory=list)  # Why a setting that was replaced could not be judged.
    precision: Precision = field(default_factory=Precision)
    swallowed: list[Swallowed] = field(default_factory=list)
    skipped_programs: list[Built] = field(default_factory=list)  # Scripts and launchers that the job tried to start.
    ran_a_model: bool = False
    exit_site: Site | None = None  # Where the job called `sys.exit(0)`.
    output: str = ""  # The end of what the job printed.
    quotations: list[Quotation] = field(default_factory=list)
    lacking: list[str] = field(default_factory=list)  # Attributes that real objects would have, and stand-ins lack.
    unanswered: list[str] = field(default_factory=list)  # Files that the Hub would not give just now.
    measurements: dict[str, Any] = field(default_factory=dict)  # For recorders of other packages: plain JSON values.

    def withhold(self, effect: str) -> None:
        if effect not in self.withheld:
            self.withheld.append(effect)

    @property
    def crash(self) -> Stop | None:
        return self.stop if self.stop and self.stop.kind == "exception" else None

    @property
    def training_runs(self) -> list[Run]:
        return [run for run in self.runs if run.trains]

    @property
    def progress(self) -> int:
        """Grows as the job gets further, so that two rehearsals can be compared."""
        return sum(
            1
            + run.finished
            + bool(run.backward_passes)
            + len(run.evaluations)
            + sum(evaluation.keys is not None for evaluation in run.evaluations)
            for run in self.runs
        )
