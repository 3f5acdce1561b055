"""What a rehearsal of the patched job has to show."""

from collections.abc import Callable
from typing import Any

from diagnose.probe import Case, Effect
from diagnose.records.evidence import Loss, Run, Targets


def learns(run: Run) -> bool:
    reached = any(weight.has_gradient and weight.in_optimizer for weight in run.weights)
    return reached and run.any_nonzero_gradient is not False


def gradients_flow(case: Case) -> Effect:
    runs = case.evidence.training_runs
    count = sum(weight.has_gradient and weight.in_optimizer for run in runs for weight in run.weights)
    return Effect(bool(runs) and all(map(learns, runs)), {"tensors_that_learn": count})


def on_targets(
    name: str, figure: Callable[[Targets], Any], wanted: Callable[[Targets], bool]
) -> Callable[[Case], Effect]:
    """Every run learns, and its targets are as wanted."""

    def effect(case: Case) -> Effect:
        counted = [run.targets for run in case.evidence.training_runs if run.targets]
        worst = next((targets for targets in counted if not wanted(targets)), counted[0] if counted else None)
        seen = worst is not None and wanted(worst) and gradients_flow(case).seen
        return Effect(seen, {name: figure(worst) if worst else None})

    return effect


def _describe(loss: Loss) -> str:
    outputs = f"{loss.activation} {loss.output_shape}" if loss.activation else loss.output_shape
    return f"{loss.function} of {outputs} against {loss.target_shape}" + (" fails" if loss.failed else "")


def loss_is_computed(case: Case) -> Effect:
    losses = [loss for run in case.evidence.training_runs for loss in run.losses]
    flow = gradients_flow(case)
    described = [_describe(loss) for loss in losses[:1]]
    return Effect(flow.seen and not any(loss.failed for loss in losses), {"loss": described, **flow.figures})
