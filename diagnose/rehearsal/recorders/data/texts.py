"""Measures what tokenizers cut off, and what chat templates leave out, on a few rows of each line that calls them."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from diagnose.records.data import Chats, Cut, Data
from diagnose.records.evidence import Site
from diagnose.rehearsal import events as on
from diagnose.rehearsal.core import Events, JobCode
from diagnose.rehearsal.recorders.data.rows import evenly

_ROWS = 96  # Of each line.
_ROWS_OF_CALL = 32
_TOKENS = 60_000  # Of each line, that are made again.
_CONVERSATIONS = 32
_ROLES = ("system", "developer", "user", "assistant", "tool", "function", "ipython")
# Other names are text of the data, and are not kept.
_KNOWN_ALIASES = ("human", "gpt", "bot", "ai", "model", "agent", "chatbot", "customer", "prompter", *_ROLES)


class Texts:
    def __init__(self, record: Data, code: JobCode, events: Events) -> None:
        self._record, self._code, self._events = record, code, events
        self._cuts: dict[tuple[Site | None, bool], Cut] = {}
        self._chats: dict[Site | None, Chats] = {}
        self._renderings: Counter[Site | None] = Counter()
        events.on(on.Tokenized, self._tokenized)
        events.on(on.ChatRendered, self._chat)

    def _may_be_for_training(self) -> bool:
        events = self._events
        if events.current(on.Evaluating):
            return False
        return not events.count(on.Backward) or bool(events.current(on.Fetch) or events.current(on.Aside))

    def _tokenized(self, call: on.Tokenized) -> None:
        if not call.is_truncating or "input_ids" not in call.encoded:
            return
        key = self._code.site(), call.is_target
        if key not in self._cuts:
            if not self._may_be_for_training():
                return
            self._cuts[key] = Cut("tokenizer", key[0], 0, 0, 0, is_target=call.is_target)
            self._record.cuts.append(self._cuts[key])
        cut, rows = self._cuts[key], call.encoded.get("attention_mask", call.encoded["input_ids"])
        if cut.rows >= _ROWS or cut.given > _TOKENS or not len(rows):
            return
        rows = rows if isinstance(rows[0], list) or getattr(rows, "ndim", 1) > 1 else [rows]
        for number in evenly(len(rows), _ROWS_OF_CALL).tolist():
            if cut.given > _TOKENS or (whole := call.whole_length(number)) is None:
                return
            kept = min(len(rows[number]), whole)  # A row that was cut has no padding.
            cut.rows, cut.given, cut.kept = cut.rows + 1, cut.given + whole, cut.kept + kept
            cut.longest = max(cut.longest or 0, whole)
            cut.limit = max(cut.limit or 0, kept) if kept < whole else cut.limit

    def _chat(self, call: on.ChatRendered) -> None:
        site = self._code.site()
        if site not in self._chats and not self._may_be_for_training():
            return
        for turns in call.conversations[: max(_CONVERSATIONS - self._renderings[site], 0)]:
            self._renderings[site] += 1
            if all(isinstance(turn, Mapping) and isinstance(turn.get("content"), str) for turn in turns):
                self._read_chat(site, turns, call)

    def _read_chat(self, site: Site | None, turns: list[Any], call: on.ChatRendered) -> None:
        marked = [{**turn, "content": f"turn{number}mark"} for number, turn in enumerate(turns)]
        roles = [str(turn.get("role")) for turn in turns]
        try:
            text = call.render(marked)
            question = [{"role": "user", "content": "?"}]
            prompt = call.render(question, add_generation_prompt=True).removeprefix(call.render(question))
        except Exception:  # If the template refuses the job's own call too, that is reported as a crash.
            return
        if site not in self._chats:
            self._chats[site] = Chats(site)
            self._record.chats.append(self._chats[site])
        found = self._chats[site]
        lost = [role for role, turn in zip(roles, marked, strict=True) if turn["content"] not in text]
        lost = [role for role in lost if role not in ("tool", "function", "ipython")]
        foreign = [role for role in roles if role not in _ROLES]
        lacks_reply = bool(foreign) and len(turns) > 1 and "assistant" in prompt and "assistant" not in text
        found.rows += 1
        found.rows_losing_turns += bool(lost)
        found.rows_without_assistant += lacks_reply and not lost
        at_fault = (role for role in lost or foreign * lacks_reply if role.lower() in _KNOWN_ALIASES)
        found.roles = sorted({*found.roles, *at_fault})
