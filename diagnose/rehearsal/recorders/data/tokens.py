"""Reads token ids: in the batches that a transformers model was trained on, and in the rows of its data."""

import inspect
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from diagnose.records.data import Answers, Padding, TokenIds, Vocabulary
from diagnose.records.evidence import Site
from diagnose.rehearsal.recorders.data.rows import Row, real_tokens
from diagnose.rehearsal.recorders.training.passes import is_token_grid

_FIELDS = ("input_ids", "attention_mask", "token_type_ids", "start_positions", "end_positions")
_MASK_THEMSELVES = ("clip", "siglip", "xlm", "flaubert", "fsmt")  # Or are pretrained without a mask.
_IDS_COMPARED = 300


@dataclass(eq=False)
class Feed:
    """The tokens of one call."""

    model: Any
    fields: dict[str, Any]
    stack: list[Site]
    takes_mask: bool

    def rows(self) -> Iterator[Row]:
        count = len(self.fields["input_ids"])
        fields = {name: each for name, each in self.fields.items() if each.shape[:1] == (count,)}
        for number in range(count):
            yield {name: each[number] if each.ndim > 1 else each[number].item() for name, each in fields.items()}


def feed_of(model: Any, args: Sequence[Any], kwargs: dict[str, Any], stack: list[Site]) -> Feed | None:
    names = list(inspect.signature(model.forward).parameters)
    given = dict(zip(names, args, strict=False)) | kwargs
    if not is_token_grid(given.get("input_ids")):
        return None
    tensors = {name: given[name] for name in _FIELDS if torch.is_tensor(given.get(name))}
    fields = {name: each.detach().long().numpy().copy() for name, each in tensors.items() if each.dim() <= 2}
    has_other_mask = given.get("attention_mask") is not None and "attention_mask" not in fields
    return Feed(model, fields, stack, "attention_mask" in names and not has_other_mask)


def embedding_rows(model: Any) -> int | None:
    try:
        return int(model.get_input_embeddings().num_embeddings)
    except (AttributeError, NotImplementedError):
        return None


def token_ids(rows: Iterable[Row], model: Any, tokenizer: Any) -> TokenIds:
    found = TokenIds(embeddings=embedding_rows(model), tokenizer_size=None if tokenizer is None else len(tokenizer))
    starts = {getattr(tokenizer, f"{name}_token_id", None) for name in ("bos", "cls")}
    pad = getattr(tokenizer, "pad_token_id", None)
    for row in rows:
        if (tokens := real_tokens(row)) is None or len(tokens) < 3:
            continue
        found.rows += 1
        first, second, third = tokens[:3].tolist()
        found.doubled_start += first == second and first in starts and not first == pad == third
        found.rows_beyond += found.embeddings is not None and bool(row["input_ids"].max() >= found.embeddings)
    return found


def padding_of(feeds: Sequence[Feed], tokenizer: Any) -> Padding | None:
    """Of a model that learns, and whose real tokens can attend to the padding."""
    pad, first = getattr(tokenizer, "pad_token_id", None), feeds[0]
    model = first.model
    if pad is None or not first.takes_mask or "attention_mask" not in getattr(tokenizer, "model_input_names", ()):
        return None
    if model.config.model_type.partition("_")[0].rstrip("2") in _MASK_THEMSELVES:
        return None
    if not any(each.requires_grad for each in model.parameters()):
        return None
    is_causal = any(getattr(each, "is_causal", False) is True for each in model.modules()) or model.can_generate()
    is_causal &= not getattr(model.config, "is_encoder_decoder", False)
    # One that also starts or ends a text is padding only where there are more than such a text would have.
    spared = 2 * (pad in (tokenizer.bos_token_id, tokenizer.eos_token_id))
    found = Padding(first.stack, has_mask="attention_mask" in first.fields, pad=pad)
    for row in (row for feed in feeds if feed.stack == first.stack for row in feed.rows()):
        is_pad, mask = row["input_ids"] == pad, row.get("attention_mask")
        if is_pad.all() or (mask is not None and mask.shape != is_pad.shape):
            continue
        before, after = np.cumprod(is_pad).astype(bool), np.cumprod(is_pad[::-1])[::-1].astype(bool)
        padding = before if is_causal else before | after
        found.tokens += len(is_pad)
        found.unmasked += max(int((padding if mask is None else padding & (mask != 0)).sum()) - spared, 0)
    return found


def answers_of(rows: Iterable[Row]) -> Answers | None:
    found = Answers()
    for row in rows:
        start, end, tokens = row.get("start_positions"), row.get("end_positions"), row.get("input_ids")
        if not (isinstance(start, int) and isinstance(end, int) and isinstance(tokens, np.ndarray)):
            continue
        mask, segments = row.get("attention_mask", np.ones_like(tokens)), row.get("token_type_ids")
        found.rows += 1
        if max(start, end) <= 0:  # The model takes negative positions for 0.
            found.on_first_token += 1
        elif max(start, end) >= len(mask) or not (mask[max(start, 0)] and mask[max(end, 0)]):
            found.outside += 1
        elif end < start:
            found.reversed += 1
        elif segments is not None and segments.any() and start > 0:
            context = int(2 * (segments[mask != 0] != 0).sum() >= (mask != 0).sum())
            found.in_question += bool(segments[start] != segments[end] or (context and not segments[start]))
    return found if found.rows else None


def vocabulary_of(feeds: Sequence[Feed], used: Any, own: Any) -> Vocabulary | None:
    """None where the job has fitted the embeddings to its own tokenizer, or the model's is not a whole one."""
    model = feeds[0].model
    rows = embedding_rows(model)
    if rows is None or len(own) < rows // 2 or abs(rows - len(used)) < abs(rows - len(own)):
        return None
    seen = np.unique(np.concatenate([feed.fields["input_ids"].ravel() for feed in feeds])).tolist()
    ids = [each for each in seen[:: len(seen) // _IDS_COMPARED + 1] if 0 <= each < min(len(used), len(own))]
    pairs = zip(used.convert_ids_to_tokens(ids), own.convert_ids_to_tokens(ids), strict=True)
    return Vocabulary(used.name_or_path, model.name_or_path, len(ids), sum(one != other for one, other in pairs))
