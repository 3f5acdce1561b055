"""Spells out one row of a batch, with what the loss asks of each token."""

import re
from dataclasses import replace
from typing import Any

from diagnose.records.evidence import Model
from diagnose.records.pictures import TargetKind, Token, TokenKind, TokenRow, in_runs
from diagnose.rehearsal.recorders.training.losses import LossCall
from diagnose.secrets import redact

_HEAD, _TAIL = 120, 80  # An answer and its end token come last.
_LONGEST_TOKEN = 40


class _Speller:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        added = getattr(tokenizer, "added_tokens_decoder", {})
        self._special = {*getattr(tokenizer, "all_special_ids", ()), *(n for n, each in added.items() if each.special)}

    def _decode(self, *numbers: int) -> str:
        try:
            return str(self._tokenizer.decode(list(numbers))) or " ".join(map(str, numbers))
        except Exception:  # There is no tokenizer, or these are not its tokens.
            return " ".join(map(str, numbers))

    def token(self, number: int, supervised: bool = False, padding: bool = False) -> Token:
        kind: TokenKind = "special" if number in self._special else "text"
        kind = "end" if number == getattr(self._tokenizer, "eos_token_id", None) else kind
        return Token(self._decode(number)[:_LONGEST_TOKEN], supervised, padding=padding, kind=kind)

    def holds_secret(self, numbers: list[int]) -> bool:
        """Once it is cut into tokens, no later search would find it."""
        text = self._decode(*(number for number in numbers if number >= 0))
        return any(redact(each) != each for each in (text, re.sub(r" ?([-_/:@=]) ?", r"\1", text)))


def _row(name: str, tokens: list[Token]) -> TokenRow:
    joined = in_runs(tokens)
    if len(joined) <= _HEAD + _TAIL:
        return TokenRow(name, joined)
    left_out = sum(token.repeats for token in joined[_HEAD:-_TAIL])
    return TokenRow(name, joined[:_HEAD] + joined[-_TAIL:], left_out, _HEAD)


def _class_kind(call: LossCall, target: float) -> TargetKind:
    return "class" if call.loss.target_is_float or 0 <= target < call.loss.classes else "no such class"


def _label(call: LossCall, label: float) -> Token:
    counts = label != call.loss.ignore_index
    is_wrong = counts and call.loss.kind == "classes" and _class_kind(call, label) == "no such class"
    return Token(f"{label:g}", counts, kind="label", target_kind="no such class" if is_wrong else None)


def _with_target(token: Token, target: int, inputs: list[int], place: int, spell: _Speller) -> Token:
    if target == inputs[place]:
        return replace(token, supervised=True)
    wanted = spell.token(target)
    kind: TargetKind = "another token" if wanted.kind == "text" else "special"
    if kind != "special" and target in inputs[max(place - 1, 0) : place + 2]:
        kind = "token after it" if inputs[place + 1 : place + 2] == [target] else "token before it"
    return replace(token, supervised=True, target=wanted.text, target_kind=kind)


def describe_example(call: LossCall, model: Model | None, tokenizer: Any) -> list[TokenRow]:
    """The shortest row, since it shows what becomes of padding. Empty if the batch holds no tokens."""
    tokens, mask, grid, ignored = call.source.tokens, call.source.mask, call.grid(), call.loss.ignore_index
    if tokens is None or model is None:
        return []
    row = int(mask.sum(1).argmin()) if mask is not None else 0
    if grid is None and call.target.numel() == len(tokens):  # A label that is no class is worth more than padding.
        wrong = (number for number, each in enumerate(call.target.flatten().tolist()) if _label(call, each).target_kind)
        row = next(wrong, row)
    inputs, spell = tokens[row].tolist(), _Speller(tokenizer)
    padding = (mask[row] == 0).tolist() if mask is not None else [False] * len(inputs)
    targets = grid[row].tolist() if grid is not None else []
    given = [spell.token(number, padding=pad) for number, pad in zip(inputs, padding, strict=True)]
    others = []
    if grid is None:
        if len(call.target) != len(tokens) or call.target[row].numel() != 1:
            return []
        others = [_row("label", [_label(call, call.target[row].item())])]
    elif model.encoder_decoder:
        pad, skipped = getattr(tokenizer, "pad_token_id", None), Token(str(ignored), False, kind="ignored")
        wanted = [skipped if each == ignored else spell.token(each, True) for each in targets]
        wanted = [
            replace(each, padding=each.kind != "end" and n == pad) for each, n in zip(wanted, targets, strict=True)
        ]
        others = [_row("target", wanted)]
    elif 0 <= len(inputs) - len(targets) <= 1:
        # A causal model's output at one position is its guess at the next.
        for place, target in enumerate(targets, start=model.causal):
            if target == ignored or place >= len(given):
                continue
            if model.causal or model.masked_lm:
                given[place] = _with_target(given[place], target, inputs, place, spell)
            else:
                kind = _class_kind(call, target)
                given[place] = replace(given[place], supervised=True, target=str(target), target_kind=kind)
    else:
        return []
    rows = [_row("input", given), *others]
    return [each.without_text() for each in rows] if any(map(spell.holds_secret, (inputs, targets))) else rows
