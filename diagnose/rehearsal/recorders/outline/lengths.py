"""The rows and lengths that a model is compiled for."""

import functools
import itertools
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

from diagnose.memory.device.shape import Shape
from diagnose.rehearsal.core import JobCode
from diagnose.rehearsal.standins.batches.survey import within_time

_BATCHES, _SECONDS = 200, 1.0
_TOKENIZING = re.compile(r"(?i)(?:tok\w*|processor)\(((?:[^()]|\([^()]*\))*?)\bmax_length\s*=\s*([\w.]+)")
_OF_TARGETS = re.compile("target|label|summar|answer")


def fixed_length(config: Any) -> int | None:
    """Of a model that takes images or spectrograms of one size."""
    image, patch = getattr(config, "image_size", None), getattr(config, "patch_size", None)
    if isinstance(image, int) and isinstance(patch, int):
        return (image // patch) ** 2 + 1
    return getattr(config, "max_source_positions", None) if hasattr(config, "num_mel_bins") else None


def shape_of_batch(model: Any, batch: Mapping[str, Any]) -> Shape:
    """Each choice of a multiple-choice row counts as a row."""
    main = batch[model.main_input_name]
    is_text = model.main_input_name == "input_ids"
    rows, length = (math.prod(main.shape[:-1]), main.shape[-1]) if is_text else (len(main), fixed_length(model.config))
    if model.main_input_name == "input_values":
        length = int(model._get_feat_extract_output_lengths(main.shape[-1]))
    names = ("decoder_input_ids", "labels") if model.config.is_encoder_decoder else ()
    targets = (batch[name] for name in names if name in batch)
    return Shape(rows, length or 0, next((each.shape[1] for each in targets if getattr(each, "ndim", 0) == 2), 0))


def shapes_of(model: Any, batches: Iterable[Mapping[str, Any]]) -> list[Shape]:
    pairs = zip(within_time(range(_BATCHES), _SECONDS), batches, strict=False)
    return [shape_of_batch(model, batch) for _, batch in pairs]


def declared_lengths(code: JobCode) -> tuple[int | None, int | None]:
    """The longest `max_length` that the source gives a tokenizer, for inputs and for targets."""
    scopes = [scope for _, frame in code.frames() for scope in (frame.f_locals, frame.f_globals)]
    found: dict[bool, int] = {}
    for arguments, expression in itertools.chain(*map(_TOKENIZING.findall, code.files.texts.values())):
        name, *attributes = expression.split(".")
        start = int(name) if name.isdigit() else next((scope[name] for scope in scopes if name in scope), None)
        value = functools.reduce(lambda owner, attribute: getattr(owner, attribute, None), attributes, start)
        if type(value) is int:
            of_targets = bool(_OF_TARGETS.search(f"{arguments.partition(',')[0]} {expression}"))
            found[of_targets] = max(found.get(of_targets, 0), value)
    return found.get(False), found.get(True)
