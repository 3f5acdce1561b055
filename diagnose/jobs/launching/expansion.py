"""Works out a shell's words from its variables. What only running a program could tell is marked as unknown."""

import codecs
import fnmatch
import glob
import operator
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from diagnose.jobs.launching.syntax import Node
from diagnose.jobs.launching.words import COMPUTED, Word, joined

_LONGEST = 20_000  # Characters of a word, or words of a list.
_LONGEST_TO_MATCH = 500
_MOST_WORK = 2_000_000  # Characters of all expansions together.
_QUOTED = re.compile(r"""\\.|"[^"]*"|'[^']*'|\$\{[^}]*\}""")
_BRACES = re.compile(r"\{(?:(?P<first>\d{1,9})\.\.(?P<last>\d{1,9})|[^{}\s,]*,[^{}\s]*)\}")
_ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": lambda a, b: int(a / b),
    "%": operator.mod,
    "<": operator.lt,
    ">": operator.gt,
    "<=": operator.le,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}

Piece = tuple[Word, bool] | None  # With whether it is split at spaces. None separates two items of an array.


def unknown(why: str) -> Word:
    return Word("?", (COMPUTED,), unknown=why)


@dataclass
class Scope:
    cwd: Path
    variables: dict[str, list[Word]] = field(default_factory=dict)  # Each is an array, and "@" holds the arguments.
    exported: set[str] = field(default_factory=set)
    lost: str = ""  # Why the folder cannot be known, if so.
    exports_all: bool = False  # After `set -a`.

    def copy(self) -> "Scope":
        return replace(self, variables=dict(self.variables), exported=set(self.exported))

    def values(self, name: str) -> list[Word]:
        arguments = self.variables.get("@", [])
        if name.isdigit() and name != "0":
            return arguments[int(name) - 1 : int(name)]
        made = {"#": [Word.of(str(len(arguments)))], "*": arguments, "PWD": [Word.of(str(self.cwd))]}
        return made.get(name, self.variables.get(name, []))


class TooMuch(Exception):
    """The script does more than can be followed in a moment."""


class Expander:
    def __init__(self, scope: Callable[[], Scope], output_of: Callable[[Node], Word]) -> None:
        self._scope, self._output_of = scope, output_of
        self._work = 0
        self.unset: list[str] = []  # Variables that stood alone, and so left no word.

    def word(self, *nodes: Node) -> Word:
        """As in an assignment, where nothing is split."""
        word = joined(piece[0] if piece else Word.of(" ") for node in nodes for piece in self._pieces(node))
        return word if len(word.text) < _LONGEST else unknown("it is too long")

    def words(self, nodes: Sequence[Node]) -> list[Word]:
        return [word for node in nodes for word in self._fields(node)][:_LONGEST]

    def _fields(self, node: Node) -> list[Word]:
        groups: list[list[Word]] = [[]]
        for piece in self._pieces(node):
            if piece is None:
                groups.append([])
            elif not piece[1] or not piece[0].text:
                groups[-1].append(replace(piece[0], span=None if piece[1] else (0, 0)))  # A span marks it as quoted.
            else:
                for found in re.finditer(r"(\s+)|\S+", piece[0].text):
                    if found[1]:
                        groups.append([])
                    else:
                        groups[-1].append(piece[0].part(*found.span()))
        words = [joined(group) for group in groups if any(each.text or each.span for each in group)]
        self.unset += [each.unset for group in groups for each in group if each.unset and not words]
        if len(words) == 1 and node.kind in ("word", "concatenation", "brace_expression"):
            for braces in _BRACES.finditer(_QUOTED.sub(" ", node.text)):
                words = list(islice((each for word in words for each in _alternatives(word, braces)), _LONGEST))
            if re.search(r"(?<![\\=])\*", node.text) and not re.search("['\"]", node.text):
                words = [each for word in words for each in self._matches(word)]
        span = node.word.origins[0], node.word.origins[-1] + 1
        is_alone = len(words) == 1 and span[0] >= 0 and span[1] - span[0] == len(node.text)
        return [replace(words[0], span=span)] if is_alone else words

    def _matches(self, pattern: Word) -> list[Word]:
        is_plain = sum("*" in each for each in pattern.text.split("/")) == 1
        matches = glob.glob(pattern.text, root_dir=self._scope().cwd) if is_plain else []
        return [Word.of(each) for each in sorted(matches)] or [pattern]

    def _pieces(self, node: Node, is_quoted: bool = False) -> Iterator[Piece]:
        match node.kind:
            case "raw_string":
                yield node.word.part(1, -1), False
            case "ansi_c_string":
                yield Word.of(codecs.decode(node.text[2:-1].encode(), "unicode_escape", "replace")), False
            case "string":
                yield from self._inside_quotes(node)
            case "concatenation" | "command_name":
                for child in node.children:
                    yield from self._pieces(child, is_quoted)
            case "simple_expansion" | "expansion":
                for number, word in enumerate(self._expansion(node)):
                    self._work += len(word.text) + 10
                    if self._work > _MOST_WORK:
                        raise TooMuch
                    yield from [None] * bool(number)
                    yield word, not is_quoted
            case "command_substitution":
                yield self._output_of(node), not is_quoted
            case "arithmetic_expansion":
                yield self.number(node.named[-1]), False
            case "process_substitution":
                yield unknown("it is the output of another program"), False
            case _ if re.match(r"~(/|$)", node.text):
                yield joined([Word.of(os.path.expanduser("~")), node.word.part(1)]), False
            case _:
                yield _unescaped(node.word, r"\\\n|\\(?=.)"), False

    def _inside_quotes(self, node: Node) -> Iterator[Piece]:
        inner = [each for each in node.named if each.kind != "string_content"]
        place = node.start + 1
        for child in [*inner, None]:
            # The parser may count the space before an expansion as a part of it.
            end = child.start + len(child.text) - len(child.text.lstrip()) if child else node.end - 1
            if end > place or not inner:
                yield _unescaped(node.between(place, end), r'\\\n|\\(?=[$`"\\])'), False
            if child:
                yield from self._pieces(child, is_quoted=True)
                place = child.end

    def _lookup(self, node: Node) -> tuple[str, list[Word], bool]:
        """The name, the values, and whether they are those of a whole array."""
        name = node.named[0].text if node.kind == "subscript" else node.text.strip()
        values = self._scope().values(name)
        if name in ("@", "*") or (node.kind == "subscript" and node.named[1].text in ("@", "*")):
            return name, values, True
        if node.kind != "subscript":
            return name, values[:1], False
        index = self.number(node.named[1])
        return name, [index] if index.unknown else values[int(index.text) :][:1], False

    def _expansion(self, node: Node) -> list[Word]:
        parts = node.children[1 : -1 if node.kind == "expansion" else None]
        unsupported = [unknown(f"diagnose does not work out {node.text.strip()[:40]}")]
        if not parts or parts[0].kind == "!":
            return unsupported
        if parts[0].kind == "#" and parts[1:]:
            _, values, is_array = self._lookup(parts[1])
            whole = joined(values)
            return [whole if whole.unknown else Word.of(str(len(values if is_array else whole.text)))]
        name, values, is_array = self._lookup(parts[0])
        value, sign, rest = joined(values, " "), parts[1].text if parts[1:] else "", parts[2:]
        if value.unknown:
            return values
        is_set = bool(value.text if sign.startswith(":") else values)
        if sign in (":-", "-", ":=", "=") and not is_set:
            values = [self.word(*rest)]
            if sign.endswith("="):
                self._scope().variables[name] = values
        if sign in (":+", "+"):
            return [self.word(*rest) if is_set else Word()]
        if sign in ("", ":-", "-", ":=", "=", ":?", "?"):
            return values if values or is_array else [Word(unset=name)]
        if sign == ":":
            bounds = [self.number(each) for each in rest if each.kind != ":"]
            if not bounds or any(each.unknown for each in bounds):
                return unsupported
            first, count = int(bounds[0].text) - (name == "@"), int(bounds[1].text) if bounds[1:] else None
            return values[first:][:count] if is_array else [value.part(first).part(0, count)]
        middle = next((number for number, each in enumerate(rest) if each.kind == "/"), len(rest))
        pattern, new = self.word(*rest[:middle]), self.word(*rest[middle + 1 :])
        is_unsupported = is_array or "$" in pattern.text or len(value.text) > _LONGEST_TO_MATCH
        changed = None if is_unsupported else _changed(value.text, sign, pattern.text, new.text)
        return unsupported if changed is None else [replace(Word.of(changed), unset="" if values else name)]

    def number(self, node: Node) -> Word:
        try:
            return Word.of(str(self._computed(node)))
        except (ValueError, ArithmeticError, LookupError):
            return unknown(f"diagnose does not work out {node.text[:40]}")

    def _computed(self, node: Node) -> int:
        parts = node.children
        if node.kind == "binary_expression":
            return int(_ARITHMETIC[parts[1].text](self._computed(parts[0]), self._computed(parts[2])))
        if node.kind == "parenthesized_expression":
            return self._computed(parts[1])
        text = joined(self._scope().values(node.text)).text if node.text.isidentifier() else self.word(node).text
        return int(text)


def _alternatives(word: Word, braces: re.Match[str]) -> Iterator[Word]:
    """As by `{a,b}` and `{01..12}`."""
    start = word.text.find(braces[0])
    if start < 0:
        yield word
        return
    first, last = braces["first"], braces["last"]
    if first:
        step = 1 if int(first) <= int(last) else -1
        width = max(len(first), len(last)) if re.search(r"\b0\d", braces[0]) else 0
        choices = (str(number).zfill(width) for number in range(int(first), int(last) + step, step))
    else:
        choices = (each for each in braces[0][1:-1].split(","))
    for choice in choices:
        yield joined([word.part(0, start), Word.of(choice), word.part(start + len(braces[0]))])


def _unescaped(word: Word, escapes: str) -> Word:
    parts, place = [], 0
    while found := re.compile(escapes).search(word.text, place):
        is_continuation = found[0].endswith("\n")
        parts += [word.part(place, found.start()), word.part(found.end(), found.end() + (not is_continuation))]
        place = found.end() + (not is_continuation)
    return joined([*parts, word.part(place)])


def _changed(text: str, sign: str, pattern: str, new: str) -> str | None:
    """As by `${text%pattern}` and similar expansions."""
    if sign in ("#", "##", "%", "%%"):
        splits = [(text[:place], text[place:]) for place in range(len(text) + 1)]
        splits = splits if sign[0] == "#" else [(end, start) for start, end in reversed(splits)]
        kept = [rest for cut, rest in splits if fnmatch.fnmatchcase(cut, pattern)] or [text]
        return kept[-1 if sign[1:] else 0]
    if sign in ("/", "//") and pattern and not re.search(r"[*?\[]", pattern):
        return text.replace(pattern, new, -1 if sign[1:] else 1)
    return {",,": text.lower(), "^^": text.upper()}.get(sign)
