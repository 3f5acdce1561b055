"""Turns rows of the usual forms into tokens and labels: texts, prompts with answers, conversations and classes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from diagnose.records.data_sources import Excess
from diagnose.records.evidence import IGNORE_INDEX
from diagnose.rehearsal.adapters.recipes.rows import NoData

_USUAL_NAMES = {
    "messages": ("messages", "conversations", "conversation"),
    "text": ("instruction", "prompt", "question", "source", "document", "article", "text", "sentence", "content"),
    "input": ("input",),
    "target": ("output", "completion", "response", "answer", "target", "summary", "highlights"),
}
_CLASSES = ("label", "labels")
_ASSISTANT = ("assistant", "gpt", "model", "bot")


def columns_of(rows: Any, named: Mapping[str, str], task: str, source: str) -> dict[str, str]:
    """The data set's own column for each of ours."""
    present = rows.column_names
    if absent := [name for name in named.values() if name not in present]:
        raise KeyError(f"{source} has no column {absent[0]}. Its columns are {', '.join(present)}")
    usual = _USUAL_NAMES | ({"target": _CLASSES} if task == "sequence-classification" else {})
    found = {ours: name for ours, names in usual.items() for name in reversed(names) if name in present}
    if "text" in named:
        found.pop("messages", None)
    found |= named
    if "text" not in found and "input" in found:
        found["text"] = found.pop("input")
    needs_target = task in ("seq2seq-lm", "sequence-classification")
    is_chat = "messages" in found and task == "causal-lm"
    if not is_chat and ("text" not in found or (needs_target and "target" not in found)):
        is_a_row = any(len(name.split()) > 2 for name in present)  # Reports must not hold it.
        names = "its first line is no header" if is_a_row else ", ".join(present[:8])
        raise NoData(
            f"the columns of {source} ({names}) are in no form that is known for {task}. "
            "A diagnose config can name them in `data.text_column` and `data.target_column`"
        )
    return found


@dataclass(frozen=True)
class Encoder:
    tokenizer: Any
    task: str
    max_length: int | None
    max_target_length: int | None = None
    excess: Excess = "truncate"
    learns_prompts: bool = False
    classes: Mapping[Any, int] | None = None  # For labels that are names.

    def _tokens(self, texts: list[str], limit: int | None, **options: Any) -> list[list[int]]:
        tokens: list[list[int]] = self.tokenizer(texts, truncation=bool(limit), max_length=limit, **options)[
            "input_ids"
        ]
        return tokens

    def encode(self, batch: Mapping[str, list[Any]], columns: Mapping[str, str], packs: bool) -> dict[str, list[Any]]:
        fields = {ours: batch[name] for ours, name in columns.items()}
        if "text" in fields:
            inputs = fields.get("input") or [None] * len(fields["text"])
            pairs = zip(fields["text"], inputs, strict=True)
            fields["text"] = ["\n".join(str(part) for part in pair if part) for pair in pairs]
        if self.task == "causal-lm":
            encoded = self._causal(fields, packs)
        else:
            encoded = {"input_ids": self._tokens(fields["text"], None if packs else self.max_length)}
        if self.task == "seq2seq-lm":
            targets = [str(each or "") for each in fields["target"]]
            encoded["labels"] = self._tokens(targets, self.max_target_length or self.max_length)
        elif self.task == "sequence-classification":
            encoded["labels"] = [self.classes[each] if self.classes else each for each in fields["target"]]
        elif packs and self.max_length:
            encoded = {name: _blocks(rows, self.max_length) for name, rows in encoded.items()}
        return encoded | {"attention_mask": [[1] * len(each) for each in encoded["input_ids"]]}

    def _turns(self, fields: Mapping[str, list[Any]]) -> list[list[tuple[str, bool]]]:
        """Each row's pieces of text, and whether the model learns them."""
        if "messages" in fields:
            return [[piece for turn in turns or () for piece in _pieces(turn)] for turns in fields["messages"]]
        if "target" not in fields:
            return [[(text, True)] for text in fields["text"]]
        pairs = zip(fields["text"], fields["target"], strict=True)
        return [[(f"{text}\n", False), (str(target or ""), True)] for text, target in pairs]

    def _causal(self, fields: Mapping[str, list[Any]], packs: bool) -> dict[str, list[Any]]:
        rows, limit = self._turns(fields), self.max_length
        limit = limit and limit + (self.max_target_length or 0)
        is_plain = not fields.keys() & {"messages", "target"}
        kept_whole = is_plain and packs
        texts = [text for row in rows for text, _ in row]
        pieces = iter(self._tokens(texts, None if kept_whole else limit, add_special_tokens=False) if texts else ())
        end = [] if self.tokenizer.eos_token_id is None else [self.tokenizer.eos_token_id]
        encoded: dict[str, list[Any]] = {"input_ids": [], "labels": []}
        for row in rows:
            tokens: list[int] = []
            labels: list[int] = []
            for _, is_answer in row:
                piece = next(pieces) + end * is_answer
                tokens += piece
                labels += piece if is_answer or self.learns_prompts else [IGNORE_INDEX] * len(piece)
            if limit and len(tokens) > limit and not kept_whole:
                if self.excess == "drop" and not is_plain:
                    continue
                kept = slice(-limit, None) if self.excess == "keep answers" else slice(limit)
                tokens, labels = tokens[kept], labels[kept]
            if tokens:
                encoded["input_ids"].append(tokens)
                encoded["labels"].append(labels)
        return encoded


def _pieces(turn: Mapping[str, Any]) -> list[tuple[str, bool]]:
    role, content = turn.get("role") or turn.get("from"), turn.get("content") or turn.get("value") or ""
    return [(f"\n{role}:\n", False), (str(content), role in _ASSISTANT)]


def _blocks(rows: list[list[int]], size: int) -> list[list[int]]:
    tokens = [token for row in rows for token in row]
    return [tokens[start : start + size] for start in range(0, len(tokens), size)]
