"""What a rehearsal saw of gradients, optimizers, schedules and several processes."""

from dataclasses import dataclass, field
from typing import Literal

from diagnose.records.sites import Built, Site


@dataclass
class Rates:
    """The learning rate of the full run: that of the group with the highest, at an even selection of steps."""

    total_steps: int
    steps: list[int]  # From 0.
    values: list[float]
    nominal: float  # What the optimizer was given.
    epoch_steps: int | None = None
    is_limit: bool = False  # A loop may be left early, so the run has at most this many steps.
    is_step_count_set: bool = False  # The job names its number of steps, whatever the size of its data.
    is_estimated: bool = False


@dataclass
class Scheduler:
    built: Built
    step_site: Site | None = None
    calls: int | None = None  # Of its `step`, in the full run.
    cadence: Literal["step", "batch", "epoch"] | None = None
    built_for: int | None = None  # The number of calls, where it was told one.
    repeats: bool = False  # Going beyond that number is one of its uses.
    raises_beyond: bool = False
    batches: int | None = None  # Backward passes of the full run.
    is_resumed: bool = False


@dataclass
class Outsider:
    """A tensor that gets gradients, and that was made or unfrozen after the optimizer of its model."""

    name: str
    made_at: Site | None  # None if it was unfrozen.


@dataclass
class Optimizer:
    built: Built
    run: int | None = None  # Its place in `Evidence.runs`.
    steps: int = 0
    step_sites: list[Site] = field(default_factory=list)
    step_branch: Site | None = None  # The periodic branch around its step.
    turns_around_step: int | None = None  # Of the innermost loop.
    has_own_gradients: bool = False  # Of tensors that no other optimizer has stepped.
    clearings: int = 0  # After a step.
    stale_passes: int = 0  # Backward passes that added to gradients which a step had applied.
    stale_steps: int = 0
    dropped_passes: int = 0  # Backward passes of its training step whose gradients were cleared unapplied.
    dropped_at: list[Site] = field(default_factory=list)  # The stack of the call that cleared them.
    outsiders: list[Outsider] = field(default_factory=list)
    scheduler: Scheduler | None = None
    rates: Rates | None = None
    no_rates: str | None = None  # Why they could not be worked out.


@dataclass
class Clip:
    site: Site
    calls: int = 0
    on_new_gradients: int = 0
    on_scaled_gradients: int = 0
    on_nothing: int = 0  # It was given no tensors.


ScalerFault = Literal["not scaled", "not unscaled", "unscaled twice", "not updated"]


@dataclass
class ScalerMisuse:
    fault: ScalerFault
    stack: list[Site]


@dataclass
class EvalMode:
    """A model with dropout or batch norm that was only ever trained in eval mode."""

    class_name: str
    run: int | None
    stack: list[Site]
    layers: int
    set_at: Site | None  # The evaluation that left it so. None if it was loaded so.


@dataclass
class NotFinite:
    what: Literal["loss", "gradient"]
    backward_pass: int  # From 1.
    run: int | None
    site: Site | None
    input_has_nan: bool


@dataclass
class LossInput:
    """A loss that expects log-probabilities, and the kind of values that it got in their place."""

    function: str
    given: Literal["logits", "probabilities"]
    site: Site | None


@dataclass
class Replicas:
    """A model in DistributedDataParallel, and the loader that feeds it."""

    processes: int
    finds_unused: bool
    unused: list[str] = field(default_factory=list)
    unsharded_loop: Site | None = None  # It reads a loader whose sampler knows nothing of ranks.


@dataclass
class Reshuffling:
    """The passes over a training loader with a DistributedSampler that shuffles."""

    loop: Site | None
    epochs: list[int] = field(default_factory=list)  # What the sampler was told for each.


@dataclass
class Optimization:
    optimizers: list[Optimizer] = field(default_factory=list)
    clips: list[Clip] = field(default_factory=list)
    scaler_misuses: list[ScalerMisuse] = field(default_factory=list)
    scaled_steps: int = 0
    eval_modes: list[EvalMode] = field(default_factory=list)
    finite_losses: int = 0
    not_finite: NotFinite | None = None
    loss_inputs: list[LossInput] = field(default_factory=list)
    replicas: list[Replicas] = field(default_factory=list)
    reshufflings: list[Reshuffling] = field(default_factory=list)
