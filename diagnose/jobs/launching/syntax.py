"""Parses shell text, and keeps track of where each character came from."""

from functools import cache
from itertools import accumulate
from typing import Any

from diagnose.jobs.launching.words import Word, joined
from diagnose.records.errors import UsageError


@cache
def _parser() -> Any:
    import tree_sitter  # Only a shell script needs them.
    import tree_sitter_bash

    return tree_sitter.Parser(tree_sitter.Language(tree_sitter_bash.language()))


class Node:
    """Of a syntax tree. The parser counts bytes, and everything else counts characters."""

    def __init__(self, node: Any, source: Word, places: dict[int, int]) -> None:
        self._node, self._source, self._places = node, source, places
        self.kind: str = node.type
        self.start, self.end = places[node.start_byte], places[node.end_byte]

    @property
    def word(self) -> Word:
        return self.between(self.start, self.end)

    @property
    def text(self) -> str:
        return self._source.text[self.start : self.end]

    def between(self, start: int, end: int) -> Word:
        return Word(self._source.text[start:end], self._source.origins[start:end])

    @property
    def children(self) -> list["Node"]:
        return [Node(each, self._source, self._places) for each in self._node.children if each.type != "comment"]

    @property
    def named(self) -> list["Node"]:
        return [each for each in self.children if each._node.is_named]

    def fields(self, name: str) -> list["Node"]:
        return [Node(each, self._source, self._places) for each in self._node.children_by_field_name(name)]

    def first_error(self) -> "Node | None":
        if not self._node.has_error:
            return None
        return next(filter(None, (each.first_error() for each in self.children)), self)


def parse(source: Word, name: str) -> Node:
    """Windows' line ends are read as plain ones."""
    kept = [place for place in range(len(source.text)) if not source.text.startswith("\r\n", place)]
    text = "".join(source.text[place] for place in kept)
    source = Word(text, tuple(source.origins[place] for place in kept))
    if text.endswith("\\\n"):  # A shell accepts a continuation on the last line, and the parser does not.
        source = joined([source, Word.of("\n")])
        text = source.text
    sizes = (len(character.encode(errors="replace")) for character in text)
    places = {byte: place for place, byte in enumerate(accumulate(sizes, initial=0))}
    root = Node(_parser().parse(text.encode(errors="replace")).root_node, source, places)
    if error := root.first_error():
        line = text.count("\n", 0, error.start) + 1
        raise UsageError(
            f"{name} cannot be read as a shell script at line {line}. Correct that, or give the command after `--`."
        )
    return root
