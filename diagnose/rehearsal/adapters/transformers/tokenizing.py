"""Notes the limit and the longest result of each of the job's calls of a tokenizer."""

from typing import Any

import transformers

from diagnose.memory.device.trace import Tokenizing
from diagnose.rehearsal.core import Hooks, JobCode

_NO_LIMIT = 10**9  # A tokenizer without a `model_max_length` has a huge one.


def _longest(tokens: Any) -> int:
    if hasattr(tokens, "shape"):
        return int(tokens.shape[-1])
    return max(map(len, tokens)) if tokens and isinstance(tokens[0], list) else len(tokens)


def install(hooks: Hooks, code: JobCode, calls: list[Tokenizing]) -> None:
    known: dict[tuple[Any, bool], Tokenizing] = {}

    @hooks.wrap(transformers.PreTrainedTokenizerBase, "__call__")
    def tokenize(original: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
        encoded = original(self, *args, **kwargs)
        if code.called_by_user() and (site := code.site()) and "input_ids" in encoded:
            truncation, length = kwargs.get("truncation"), kwargs.get("max_length")
            truncates = truncation not in (False, "do_not_truncate") and (
                truncation is not None or (length is not None and not kwargs.get("padding"))
            )
            limit = (length or self.model_max_length) if truncates else _NO_LIMIT
            is_target = not args and kwargs.get("text") is None
            if (site, is_target) not in known:
                calls.append(Tokenizing(site, 0, limit if limit < _NO_LIMIT else None))
            call = known.setdefault((site, is_target), calls[-1])
            call.longest = max(call.longest, _longest(encoded["input_ids"]), _longest(encoded.get("labels", [])))
        return encoded
