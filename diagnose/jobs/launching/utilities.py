"""What the few commands that only work out a text or a truth would give. None of them is run."""

import fnmatch
import operator
import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from diagnose.jobs.launching.launchers import is_launch
from diagnose.jobs.launching.words import Word, joined, texts

_NUMBERS = {f"-{name}": getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_FILES: dict[str, Callable[[Path], bool]] = {"-d": os.path.isdir, "-f": os.path.isfile, "-e": os.path.exists}
_MOST_NUMBERS = 10_000
_BEGUN = time.time()  # So that every reading of a script gives the same words.


def output(words: Sequence[Word], cwd: Path) -> Word | None:
    program, *given = texts(words)
    plain = [each for each in given if not each.startswith("-")]
    match program, plain:
        case "echo", _:
            return joined(words[1 + (given[:1] in (["-n"], ["-e"])) :], " ")
        case "pwd", []:
            return Word.of(str(cwd))
        case "dirname", [path]:
            return Word.of(os.path.dirname(path.rstrip("/")) or ".")
        case "basename", [path, *suffix]:
            return Word.of(os.path.basename(path.rstrip("/")).removesuffix("".join(suffix)))
        case "realpath" | "readlink", [path]:
            return Word.of(os.path.realpath(cwd / path))
        case "date", [form] if form.startswith("+"):
            return Word.of(time.strftime(form[1:].replace("%N", "0"), time.localtime(_BEGUN)))
        case "which" | "command", [name] if is_launch([Word(name)]):
            return Word.of(name)
        case "hostname", []:
            return Word.of("localhost")
        case "nproc", []:
            return Word.of(str(os.cpu_count() or 1))
        case "seq", [*_, last] if len(given) < 3 and all(map(str.isdecimal, given)) and int(last) < _MOST_NUMBERS:
            return Word.of(" ".join(map(str, range(int(given[0]) if given[1:] else 1, int(last) + 1))))
    return None


def truth(words: Sequence[Word], cwd: Path, has_patterns: bool = False) -> bool | None:
    """Of the words of a `test`, or None if it cannot be known."""
    if any(word.unknown for word in words):
        return None
    match texts(words):
        case ["!", *_]:
            inner = truth(words[1:], cwd, has_patterns)
            return None if inner is None else not inner
        case [] | [_] as alone:
            return any(alone)
        case ["-n" | "-z" as sign, text]:
            return bool(text) == (sign == "-n")
        case [sign, path] if sign in _FILES:
            return bool(path) and _FILES[sign](cwd / path)
        case [left, "=" | "==" | "!=" as sign, right]:
            return (fnmatch.fnmatchcase(left, right) if has_patterns else left == right) == (sign != "!=")
        case [left, sign, right] if sign in _NUMBERS and left.isdecimal() and right.isdecimal():
            return bool(_NUMBERS[sign](int(left), int(right)))
    return None
