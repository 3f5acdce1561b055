"""Announces what tokenizers and chat templates are given. For a trace, notes each call's limit and longest row."""

from contextlib import suppress
from typing import Any

import transformers

from diagnose.memory.device.trace import Tokenizing
from diagnose.records.evidence import Evidence
from diagnose.rehearsal.core import Events, Hooks, JobCode
from diagnose.rehearsal.events import ChatRendered, Tokenized, TokenizerWanted

_NO_LIMIT = 10**9  # A tokenizer without a `model_max_length` has a huge one.
_MOST_CHARACTERS = 20_000  # Of one text that is tokenized again. The rest is taken to be alike.


def _longest(tokens: Any) -> int:
    if hasattr(tokens, "shape"):
        return int(tokens.shape[-1])
    return max(map(len, tokens)) if tokens and isinstance(tokens[0], list) else len(tokens)


def _truncates(options: dict[str, Any]) -> bool:
    truncation = options.get("truncation")
    return truncation not in (False, "do_not_truncate") and (
        truncation is not None or (options.get("max_length") is not None and not options.get("padding"))
    )


def _whole_length(tokenize: Any, tokenizer: Any, texts: list[Any], row: int) -> int | None:
    """None unless the row is plain text."""
    parts = [each if isinstance(each, str) else each[row] for each in texts]
    if not all(isinstance(part, str) for part in parts):
        return None
    starts = [part[:_MOST_CHARACTERS] for part in parts]
    tokens = len(tokenize(tokenizer, *starts, truncation=False, verbose=False)["input_ids"])
    return tokens * sum(map(len, parts)) // max(sum(map(len, starts)), 1)


def announce(hooks: Hooks, evidence: Evidence, events: Events) -> None:
    if not events.is_heard(Tokenized):
        return

    @hooks.wrap(transformers.PreTrainedTokenizerBase, "__call__")
    def tokenize(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
        encoded = original(self, *args, **kwargs)
        inputs = [each for each in (*args[:2], kwargs.get("text"), kwargs.get("text_pair")) if each is not None]
        texts = inputs or [kwargs.get("text_target")]
        keeps_all = kwargs.get("return_overflowing_tokens") or kwargs.get("is_split_into_words")
        is_truncating = _truncates(kwargs) and not keeps_all and isinstance(texts[0], str | list | tuple)
        events.announce(
            Tokenized(self, encoded, is_truncating, not inputs, lambda row: _whole_length(original, self, texts, row))
        )
        return encoded

    @hooks.wrap(transformers.PreTrainedTokenizerBase, "apply_chat_template")
    def apply_template(original: Any, self: Any, conversation: Any, *args: Any, **kwargs: Any) -> Any:
        def render(turns: Any, add_generation_prompt: bool = False) -> str:
            template = kwargs.get("chat_template")
            options = {"chat_template": template, "add_generation_prompt": add_generation_prompt}
            return str(original(self, turns, tokenize=False, **options))

        if isinstance(conversation, list) and conversation:
            events.announce(ChatRendered(conversation if isinstance(conversation[0], list) else [conversation], render))
        return original(self, conversation, *args, **kwargs)

    def load(wanted: TokenizerWanted) -> None:
        unanswered = len(evidence.unanswered)
        with suppress(Exception):  # Many models are saved without one.
            wanted.tokenizer = transformers.AutoTokenizer.from_pretrained(wanted.name, trust_remote_code=False)
        del evidence.unanswered[unanswered:]  # The job did not ask for these.

    events.on(TokenizerWanted, load)


def install(hooks: Hooks, code: JobCode, calls: list[Tokenizing]) -> None:
    known: dict[tuple[Any, bool], Tokenizing] = {}

    @hooks.wrap(transformers.PreTrainedTokenizerBase, "__call__")
    def tokenize(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
        encoded = original(self, *args, **kwargs)
        if code.called_by_user() and (site := code.site()) and "input_ids" in encoded:
            limit = (kwargs.get("max_length") or self.model_max_length) if _truncates(kwargs) else _NO_LIMIT
            is_target = not args and kwargs.get("text") is None
            if (site, is_target) not in known:
                calls.append(Tokenizing(site, 0, limit if limit < _NO_LIMIT else None))
            call = known.setdefault((site, is_target), calls[-1])
            call.longest = max(call.longest, _longest(encoded["input_ids"]), _longest(encoded.get("labels", [])))
        return encoded
