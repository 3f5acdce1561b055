"""Keeps credentials out of anything that we print."""

import re

_TOKENS = re.compile(r"\b(hf_[A-Za-z0-9]{20,}|sk-[\w-]{20,}|gh[pousr]_\w{20,}|AKIA[A-Z0-9]{16}|wandb_v1_\w{20,})")
_ASSIGNED = re.compile(r"""(?i)((?:key|token|secret|password)["'\]]*\s*[=:]\s*["'])(?=[^"']*\d)[\w./+-]{20,}(?=["'])""")
_IN_URL = re.compile(r"(://[^/\s:@]+:)[^/\s@]+(?=@)")


def redact(text: str) -> str:
    return _IN_URL.sub(r"\1***", _ASSIGNED.sub(r"\1***", _TOKENS.sub("***", text)))
