"""Reads the cards that a user describes under `[tool.diagnose.devices.NAME]`."""

import difflib
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from diagnose.memory.device.cards import NUMBER_TYPES, Card, built_in_cards
from diagnose.memory.device.choice import plain_name
from diagnose.records.errors import UsageError
from diagnose.records.sizes import GIB, parse_size

_RESERVED = ("cpu", "cuda", "gpu", "mps", "ipu")
_HIGHEST_RATE = 1_000_000


def _text(value: Any) -> str:
    if not isinstance(value, str) or not value.strip():
        raise UsageError("It must be text in quotes.")
    return value


def _gibibytes(value: Any) -> float:
    return parse_size(str(value)) / GIB


def _capability(value: Any) -> tuple[int, int]:
    if not (found := re.fullmatch(r"(\d{1,2})\.(\d)", str(value))):
        raise UsageError('Write it like "8.9", as `nvidia-smi --query-gpu=compute_cap --format=csv` does.')
    return int(found[1]), int(found[2])


def _rate(unit: str) -> Callable[[Any], float]:
    def read(value: Any) -> float:
        if type(value) not in (int, float) or not 0.01 <= value <= _HIGHEST_RATE:
            raise UsageError(f"It must be a number of {unit} from 0.01 to {_HIGHEST_RATE:,}, and is {value!r}.")
        return float(value)

    return read


def _tflops(value: Any) -> dict[str, float]:
    if not isinstance(value, dict) or not value.keys() <= set(NUMBER_TYPES):
        raise UsageError(f"Write it like {{ float32 = 30, bfloat16 = 120 }}. The types are: {', '.join(NUMBER_TYPES)}.")
    return {name: _rate("TFLOPS")(each) for name, each in value.items()}


def _switch(value: Any) -> bool:
    if not isinstance(value, bool):
        raise UsageError("It must be true or false.")
    return value


def _preset(value: Any) -> Card:
    cards = {name: card for key, card in built_in_cards().items() for name in (*card.aliases, key)}
    if found := next((card for name, card in cards.items() if plain_name(name) == plain_name(_text(value))), None):
        return found
    raise UsageError(f"No GPU is called {value!r}. Give one of: {', '.join(cards)}.")


_READERS: dict[str, Callable[[Any], Any]] = {
    "like": _preset,
    "name": _text,
    "memory": _gibibytes,
    "context": _gibibytes,
    "capability": _capability,
    "tflops": _tflops,
    "bandwidth": _rate("GB/s"),
    "link": _rate("GB/s"),
    "host_link": _rate("GB/s"),
    "power_limited": _switch,
}


def _facts(table: dict[str, Any]) -> dict[str, Any]:
    facts = {}
    for key, value in table.items():
        if key not in _READERS:
            close = "".join(f" Did you mean `{each}`?" for each in difflib.get_close_matches(key, _READERS, n=1))
            raise UsageError(f"has no setting `{key}`.{close} The settings are: {', '.join(_READERS)}.")
        try:
            facts[key] = _READERS[key](value)
        except UsageError as error:
            raise UsageError(f"{key}: {error}") from None
    return facts


def _card(name: str, table: Any) -> Card:
    if plain_name(name) in _RESERVED or not plain_name(name) or "," in name or "=" in name:
        raise UsageError(f"needs another name: one without `,` or `=`, and none of {', '.join(_RESERVED)}.")
    if not isinstance(table, dict):
        raise UsageError('must be a table, with lines such as memory = "24GiB".')
    facts = _facts(table)
    if like := facts.pop("like", None):
        is_as_fast = like.measured and facts.keys() <= {"name", "memory", "context"}
        facts["tflops"] = {**like.tflops, **facts.get("tflops", {})}
        card: Card = replace(like, **{"name": None, **facts}, measured=is_as_fast, aliases=(), driver_names=())
    elif missing := [key for key in ("memory", "capability") if key not in facts]:
        raise UsageError(f'lacks `{missing[0]}`. Give it, or start from a preset with like = "rtx4090".')
    else:
        card = Card(**facts)
    if card.memory <= card.context:
        raise UsageError("has a `memory` that is no larger than its `context`, which the driver takes.")
    if (card.tflops or card.bandwidth) and not ("float32" in card.tflops and card.bandwidth):
        raise UsageError("needs both `tflops` with float32 and `bandwidth` to predict a time. Give both, or neither.")
    return card


def read_cards(tables: Any, file: str) -> dict[str, Card]:
    if not isinstance(tables, dict):
        raise UsageError(
            f"{file}: [tool.diagnose] devices describes cards, each under [tool.diagnose.devices.NAME]. "
            "Give the number of GPUs with --devices."
        )
    cards = {}
    for name, table in tables.items():
        try:
            cards[name] = _card(name, table)
        except UsageError as error:
            raise UsageError(f"{file}: [tool.diagnose.devices.{name}] {error}") from None
    return cards
