"""Watches a Trainer's evaluations and shortens them to a few batches."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from transformers import Trainer

from diagnose.records.evidence import Evaluation, Run
from diagnose.rehearsal.observers.metrics import MetricsObserver, repeated_to
from diagnose.rehearsal.observers.passes import describe_model, tensors_in
from diagnose.rehearsal.stage import Stage

_MAX_LOGITS = 40_000_000  # Two batches are always run, whatever their size.


class _FewBatches:
    """A view of a data loader that ends early."""

    def __init__(self, stage: Stage, loader: Any, values_per_token: int) -> None:
        self._stage = stage
        self._loader = loader
        self._values_per_token = values_per_token
        self._was_cut = False
        self._trimmed_before = stage.activity.trimmed_batches

    @property
    def left_rows_out(self) -> bool:
        return self._was_cut or self._stage.activity.trimmed_batches > self._trimmed_before

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Any]:
        activity, loader, logits = self._stage.activity, self._loader, 0
        for count, batch in enumerate(loader, 1):
            fields = batch if isinstance(batch, Mapping) else {}
            if activity.evaluation:
                activity.evaluation.batch_keys = list(map(str, fields))
            activity.evaluation_labels = fields.get("labels")
            logits += self._values_per_token * sum(
                each.numel() for _, each in tensors_in(fields.get("labels", fields.get("input_ids")))
            )
            enough = count >= self._stage.limits.evaluation_batches or (count > 1 and logits > _MAX_LOGITS)
            self._was_cut = enough and self._stage.shortens and not getattr(loader, "end_of_dataloader", False)
            activity.generate_to_limit = self._was_cut
            if self._was_cut:
                self._stage.evidence.shortened = loader.end_of_dataloader = True
                loader.remainder = -1  # Or accelerate would trim this batch like a true last one.
            yield batch
            if self._was_cut:
                if hasattr(loader, "end"):
                    loader.end()
                return


def watch(stage: Stage, trainer: Any, latest_run: Callable[[Any], Run]) -> None:
    """Wraps the instance, so that what a subclass adds to the result is seen too."""

    def watched(method: Any, name: str) -> Any:
        @functools.wraps(method)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if stage.activity.evaluation:  # One of several evaluation sets.
                return method(*args, **kwargs)
            evaluation = Evaluation(
                "predict" if name == "predict" else "scheduled" if trainer.is_in_train else "evaluate", stage.site()
            )
            latest_run(trainer).evaluations.append(evaluation)
            stage.activity.evaluation = evaluation
            try:
                with stage.phase("evaluation"):
                    output = method(*args, **kwargs)
            finally:
                stage.activity.evaluation = stage.activity.evaluation_labels = None
            reported = output if isinstance(output, Mapping) else getattr(output, "metrics", None)
            evaluation.keys = list(map(str, reported or {}))
            stage.save()
            return output

        return wrapper

    for name in ("evaluate", "predict"):
        setattr(trainer, name, watched(getattr(trainer, name), name))


def install(stage: Stage) -> None:
    @stage.patches.wrap(Trainer, "evaluation_loop")
    def shortened(original: Any, self: Any, dataloader: Any, *args: Any, **kwargs: Any) -> Any:
        model, compute_metrics = describe_model(self.model), self.compute_metrics
        generates = getattr(self.args, "predict_with_generate", False)
        per_token = (model.causal or model.encoder_decoder or model.masked_lm) and not generates
        vocabulary = getattr(getattr(self.model, "config", None), "vocab_size", 50_000) if per_token else 1
        batches = _FewBatches(stage, dataloader, vocabulary)
        rows = len(dataloader.dataset) if hasattr(getattr(dataloader, "dataset", None), "__len__") else None
        if compute_metrics and stage.activity.evaluation:
            observer = MetricsObserver(stage, self, stage.activity.evaluation, causal=model.causal)
            self.compute_metrics = functools.partial(
                observer.call, compute_metrics, lambda: batches.left_rows_out and rows
            )
        stage.activity.costly_evaluation = per_token
        try:
            output = original(self, batches, *args, **kwargs)
        finally:
            stage.activity.costly_evaluation = False
            self.compute_metrics = compute_metrics
        if not batches.left_rows_out or not rows or not isinstance(output.predictions, np.ndarray | tuple):
            return output
        # The job will line the predictions up with its rows.
        return output._replace(
            predictions=repeated_to(output.predictions, rows), label_ids=repeated_to(output.label_ids, rows)
        )
