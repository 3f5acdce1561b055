"""Brings rows into the plain forms that TRL's trainers take, or makes some up."""

from collections.abc import Mapping
from typing import Any

from diagnose.records.data_sources import DataSource, Method
from diagnose.rehearsal.adapters.recipes.rows import NoData

_USUAL_NAMES = {
    "prompt": ("prompt", "instruction", "question", "problem", "messages", "conversations", "conversation", "input"),
    "chosen": ("chosen", "chosen_response"),
    "rejected": ("rejected", "rejected_response"),
    "completion": ("completion", "output", "response"),
    "label": ("label", "kto_tag"),
}
_ALSO_NAMED = {"prompt": ("messages", "text"), "completion": ("target",)}  # As fine-tuning calls them.
_NEEDED = {"DPO": ("chosen", "rejected"), "Reward": ("chosen", "rejected"), "KTO": ("prompt", "label")}


def _turns(value: Any) -> list[str]:
    if isinstance(value, list):
        return [text for each in value for text in _turns(each)]
    return [str((value.get("content") or value.get("value") if isinstance(value, Mapping) else value) or "")]


def _plain(row: Mapping[str, Any], columns: Mapping[str, str], method: Method) -> dict[str, Any]:
    """An answer may be a whole conversation that ends with it, and so may KTO's prompt."""
    turns = {ours: _turns(row[name]) or [""] for ours, name in columns.items()}
    prompt = turns.get("prompt") or turns["chosen"][:-1]
    if method == "KTO":
        answer = turns["completion"][-1] if "completion" in turns else prompt.pop()
        answers = {"completion": answer, "label": str(row[columns["label"]]).lower() in ("true", "1")}
    else:
        answers = {name: turns[name][-1] for name in ("chosen", "rejected") if name in _NEEDED.get(method, ())}
    return {"prompt": "\n".join(prompt) + "\n", **answers}


def converted(rows: Any, method: Method, source: DataSource) -> Any:
    present, named = rows.column_names, source.columns
    if absent := [name for name in named.values() if name not in present]:
        raise KeyError(f"{source.path} has no column {absent[0]}. Its columns are {', '.join(present)}")
    columns = {}
    for ours, usual in _USUAL_NAMES.items():
        names = (*map(named.get, (ours, *_ALSO_NAMED.get(ours, ()))), *usual)
        if found := next((name for name in names if name in present), None):
            columns[ours] = found
    if not columns.keys() >= set(_NEEDED.get(method, ("prompt",))):
        raise NoData(f"the columns of {source.path} are in no form that is known for {method}")
    return rows.map(lambda row: _plain(row, columns, method), remove_columns=present)


def made_up(method: Method, text: str, tokens: list[int]) -> dict[str, list[Any]]:
    """`text` has at least as many tokens as a row may, and `tokens` has just as many."""
    start, other = text.partition(" ")[0], text.partition(" ")[2] + text
    by_method: dict[str, dict[str, list[Any]]] = {
        "SFT": {"input_ids": [tokens]},
        "DPO": {"prompt": [start], "chosen": [f" {text}"], "rejected": [f" {other}"]},
        "KTO": {"prompt": [start] * 2, "completion": [f" {text}", f" {other}"], "label": [True, False]},
        "Reward": {"chosen_ids": [tokens], "rejected_ids": [tokens[::-1]]},  # Longer rows would be dropped.
    }
    return by_method.get(method, {"prompt": [text]})
