"""Whether a name and its value make a credential. In training code, most tokens and keys are something else."""

import re
from functools import lru_cache

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_NAME = re.compile(r"[-+~]{0,2}[\w.-]+")
_CERTAIN = re.compile(
    r"\w*(?:password|passwd|passphrase|secret|apikey|apitoken|authtoken|accesskey|accesstoken)"
    r"|credentials?|creds|authorization|cookie|webhook"
)
_DOUBTFUL = re.compile(r"\w*(?:key|token)|pass|pwd?|auth|pat|dsn|sig|signature")
_OF_A_SERVICE = re.compile(
    r"api|access|auth|oauth|bearer|refresh|private|client|account|license|subscription|signing|encryption|admin|bot"
    r"|hf|hub|huggingface|wandb|comet|neptune|mlflow|clearml|openai|anthropic|azure|aws|kaggle|github|gh|gitlab|slack"
    r"|db|database|mysql|pg|postgres|redis|mongo|smtp|mail|ftp|ssh|proxy"
)
# A name that ends in one of these tells of a secret, or counts something, and does not hold it.
_ABOUT = re.compile(
    r"path|file|dir|folder|names?|ids?|index|type|kind|mode|method|url|sock|env|var|length|len|size|count|limit|budget"
    r"|column|col|field|prefix|suffix|pattern|format|mask|dim|prob|ratio|rate|level|weight|loss|accuracy|helper|enabled"
)
_OF_A_MODEL = re.compile(
    r"pad|padding|eos|bos|unk|sep|cls|mask|eot|eod|special|start|end|stop|image|video|audio|max|min|num|per|next|last"
    r"|first|think|sentinel|placeholder|instance|class|lang|text|label|input|output|target|prompt|response|metric|sort"
    r"|column|cache|forward|backward"
)
_NO_VALUE = re.compile(
    r"(?i)true|false|none|null|yes|no|on|off|auto|\d{1,3}|\*+|\.+|\$\{.*\}|\$[A-Z_]+|(?:\w+ )?\{[^\"]*\}"
)
_NO_CREDENTIAL = re.compile(r"<.*>|\[.*\]|[~.]*/[\w./-]*|[\d.]{1,7}", re.DOTALL)
_MIXED_RUN = re.compile(r"(?=[a-z]*\d)(?=\d*[a-z])[a-z\d]{10,}|[a-z\d]{24,}", re.IGNORECASE)
_PLAIN_WORD = re.compile(r"[A-Z]?[a-z]+")
_SHORTEST_TOKEN, _LONGEST_WORD = 6, 11


def is_plain_word(text: str) -> bool:
    return _PLAIN_WORD.fullmatch(text) is not None


def looks_random(value: str) -> bool:
    return _MIXED_RUN.search(value) is not None and " " not in value and not _NO_CREDENTIAL.fullmatch(value)


@lru_cache(maxsize=4096)
def _telling_word(name: str) -> str | None:
    """`secret` where the name leaves no doubt, and else its word that might mean one."""
    words = [word.lower() for word in _WORD.findall(name)] if _NAME.fullmatch(name) else []
    if not words or _ABOUT.fullmatch(words[-1]):
        return None
    if any(map(_CERTAIN.fullmatch, words)):
        return "secret"
    place = next((place for place, word in enumerate(words) if _DOUBTFUL.fullmatch(word)), None)
    if place is None or (place and _OF_A_MODEL.fullmatch(words[place - 1])):
        return None
    return "secret" if any(map(_OF_A_SERVICE.fullmatch, words)) else words[place]


def is_secret(name: str, value: str, *, is_variable: bool = False) -> bool:
    """`is_variable` is for the environment, where a key is seldom that of a dict."""
    word = _telling_word(name)
    if word is None or not value.strip() or _NO_VALUE.fullmatch(value):
        return False
    if word == "secret" or looks_random(value):
        return True
    if len(value) < _SHORTEST_TOKEN or _NO_CREDENTIAL.fullmatch(value):
        return False
    if word.endswith("token") and (is_variable or name.startswith("-")):
        return True
    if " " in value or (is_plain_word(value) and len(value) <= _LONGEST_WORD):
        return False
    return is_variable or not word.endswith(("key", "sig", "signature", "pat"))
