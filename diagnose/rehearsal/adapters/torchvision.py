"""torchvision: a pretrained model is built without its weights, and a data set that it would download is made up."""

from typing import Any

import numpy as np
import torch
import torchvision

from diagnose.records.evidence import Evidence
from diagnose.rehearsal.core import Hooks
from diagnose.rehearsal.core.origins import NoWeights
from diagnose.rehearsal.extension import Rehearsal


def _made_up(evidence: Evidence, data: Any, rows: int, shape: tuple[int, ...], classes: int) -> tuple[Any, Any]:
    """Of the real length and size. Each row is a window on one run of noise, so all differ and take little memory."""
    evidence.made_up_data = f"{type(data).__name__} is not downloaded, so its images were made up"
    evidence.withhold(f"the download of {type(data).__name__}")
    random, size = np.random.default_rng(data.train), int(np.prod(shape))
    noise = random.integers(0, 256, rows + size - 1, np.uint8)
    windows = np.lib.stride_tricks.sliding_window_view(noise, size, writeable=True)
    return windows.reshape(rows, *shape), random.permutation(rows) % classes


def _make_up_downloads(hooks: Hooks, evidence: Evidence) -> None:
    datasets = torchvision.datasets

    def build(original: Any, data: Any, root: Any, train: bool = True, *args: Any, **kwargs: Any) -> None:
        given = dict(zip(("transform", "target_transform", "download"), args, strict=False)) | kwargs
        is_digits = isinstance(data, datasets.MNIST)
        if not given.pop("download", False) and str(root) not in asked_for:
            original(data, root, train, **given)
            return
        datasets.VisionDataset.__init__(data, root, **given)
        if data._check_exists() if is_digits else data._check_integrity():
            original(data, root, train, **given)
            return
        asked_for.add(str(root))  # The job may open it again without `download`.
        data.train = train
        if not is_digits:
            data.classes = list(map(str, range(100 if isinstance(data, datasets.CIFAR100) else 10)))
            data.class_to_idx = {name: number for number, name in enumerate(data.classes)}
        rows, shape = (60_000, (28, 28)) if is_digits else (50_000, (32, 32, 3))
        images, labels = _made_up(evidence, data, rows if train else 10_000, shape, len(data.classes))
        data.data, data.targets = map(torch.from_numpy, (images, labels)) if is_digits else (images, labels.tolist())

    def build_known(original: Any, data: Any, *args: Any, **kwargs: Any) -> None:
        if isinstance(data, datasets.EMNIST | datasets.QMNIST):  # Their sizes depend on a further argument.
            original(data, *args, **kwargs)
        else:
            build(original, data, *args, **kwargs)

    asked_for: set[str] = set()
    for kind in (datasets.MNIST, datasets.CIFAR10):
        hooks.wrap(kind, "__init__")(build_known)


def install(hooks: Hooks, rehearsal: Rehearsal) -> None:
    def without_weights(*_: Any, **__: Any) -> NoWeights:
        rehearsal.evidence.model_shape = rehearsal.evidence.model_shape or "full"
        return NoWeights()

    if rehearsal.mode.weights != "real":
        with hooks.giving("models"):
            hooks.wrap(torchvision.models.WeightsEnum, "get_state_dict")(without_weights)
        with hooks.giving("data"):
            _make_up_downloads(hooks, rehearsal.evidence)
