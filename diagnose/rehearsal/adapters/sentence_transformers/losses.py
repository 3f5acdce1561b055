"""Tells which losses compare the rows of a batch with each other, and shortens those that cache their gradients."""

from collections import Counter
from typing import Any

from diagnose.rehearsal.adapters.transformers.trainers import Describing
from diagnose.rehearsal.core import Events, Hooks, Mode

# These score each row alone, or only wrap another loss. Any other may take its negatives from the batch.
_ROW_BY_ROW = {
    *("ContrastiveLoss", "CosineSimilarityLoss", "DenoisingAutoEncoderLoss", "DistillKLDivLoss", "MarginMSELoss"),
    *("MSELoss", "SoftmaxLoss", "TripletLoss", "BinaryCrossEntropyLoss", "CrossEntropyLoss", "ListNetLoss"),
    *("AdaptiveLayerLoss", "MatryoshkaLoss", "Matryoshka2dLoss"),
}
_TIMES_RUN = 2  # Only from the second mini-batch on do gradients lie beside the activations.


def _describe(event: Describing) -> None:
    from sentence_transformers.base.trainer import BaseTrainer

    trainer, setup = event.trainer, event.setup
    if not isinstance(trainer, BaseTrainer):
        return
    outermost = list(trainer.loss.values()) if isinstance(trainer.loss, dict) else [trainer.loss]
    inner = [each for loss in outermost for each in loss.modules() if ".losses." in type(each).__module__]
    setup.losses = list(dict.fromkeys(type(each).__name__ for each in (*outermost, *inner)))
    setup.mixes_rows = not _ROW_BY_ROW.issuperset(setup.losses)
    setup.has_eval_data |= trainer.evaluator is not None


def _skip_repeats(hooks: Hooks, cached: type) -> None:
    """A batch of thousands has hundreds of mini-batches. Without values, those of one size are all alike."""
    longest: dict[tuple[bool, int], int] = {}  # By whether it has gradients, and its rows.
    times: Counter[tuple[bool, int]] = Counter()
    latest: dict[int, tuple[Any, Any]] = {}  # Embeddings and random state, by their rows.

    @hooks.wrap(cached, "forward_cached")
    def begin(original: Any, *args: Any, **kwargs: Any) -> Any:
        for each in (longest, times, latest):
            each.clear()
        return original(*args, **kwargs)

    @hooks.wrap(cached, "embed_minibatch")
    def embed(original: Any, self: Any, *, sentence_feature: Any, begin: int, end: int, **options: Any) -> Any:
        key, mask = (options["with_grad"], end - begin), sentence_feature.get("attention_mask")
        length = int(mask[begin:end].sum(1).max()) if mask is not None else None
        times[key] += 1
        if length is not None and length <= longest.get(key, 0) and times[key] > _TIMES_RUN and key[1] in latest:
            embeddings, state = latest[key[1]]
            return embeddings.clone(), state
        longest[key] = max(longest.get(key, 0), length or 0)
        embeddings, state = original(self, sentence_feature=sentence_feature, begin=begin, end=end, **options)
        latest.setdefault(key[1], (embeddings.detach(), state))
        return embeddings, state


def install(hooks: Hooks, mode: Mode, events: Events) -> None:
    from sentence_transformers.base.losses.gradcache import CachedLossMixin

    events.on(Describing, _describe)
    if mode.weights == "none":
        _skip_repeats(hooks, CachedLossMixin)
        return

    @hooks.wrap(CachedLossMixin, "embed_minibatch")
    def with_gradients(original: Any, self: Any, **options: Any) -> Any:
        """Its first pass is detached anyway. Under `no_grad`, a layer that no loss uses would seem to be cut off."""
        return original(self, **options | {"with_grad": True})
