"""A YAML config. It is edited at the parser's positions, since loading and dumping it would change other bytes."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import yaml

from diagnose.jobs.config_file import MAX_DEPTH, MAX_VALUES, ConfigFile, KeyPath
from diagnose.jobs.files import NO_BREAK_SPACE_ADVICE
from diagnose.jobs.json_spans import Span
from diagnose.jobs.source import Edit
from diagnose.records.errors import UsageError

_ANCHOR = re.compile(r"&\S+\s*")
# YAML takes a no-break space for a letter, so one that stands for indentation silently moves or renames a key.
_NO_BREAK_SPACE = re.compile(r"\A-?\xa0|:\xa0|\xa0\Z")


@dataclass
class _Node:
    start: int
    end: int
    text: str = ""  # Of a scalar.
    children: list["_Node"] = field(default_factory=list)  # A mapping's keys and values in turn.
    is_block: bool = False
    is_mapping: bool = False
    size: int = 1
    target: "_Node | None" = None  # Of an alias.

    @property
    def entries(self) -> dict[str, tuple["_Node", "_Node"]]:
        pairs = zip(self.children[::2], self.children[1::2], strict=True) if self.is_mapping else ()
        return {(key.target or key).text: (key, value) for key, value in pairs}

    def entry(self, name: str) -> tuple["_Node", "_Node"] | None:
        """Also one that `<<` merges in."""
        entries = self.entries
        if name in entries or "<<" not in entries:
            return entries.get(name)
        merged = entries["<<"][1].target or entries["<<"][1]
        others = [merged] if merged.is_mapping else merged.children
        return next(filter(None, ((each.target or each).entry(name) for each in others)), None)


class _Loader(yaml.SafeLoader):  # type: ignore[misc]
    """Keys stay the text that was written, so `on` and `1` are names like any other. So do dates."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        self.flatten_mapping(node)
        return {key.value: self.construct_object(value, deep) for key, value in node.value if key.id == "scalar"}


_Loader.add_constructor("tag:yaml.org,2002:timestamp", _Loader.construct_yaml_str)


class YamlFile(ConfigFile):
    def _parse(self, text: str) -> Any:
        try:
            events = (each for each in yaml.parse(text, _Loader) if isinstance(each, yaml.NodeEvent) or _closes(each))
            self._anchors: dict[str, _Node] = {}
            self._count = 0
            if (first := next(events, None)) is not None:
                self._root = self._read(text, first, events, 0)
            return yaml.load(text, _Loader)
        except yaml.MarkedYAMLError as error:
            parts = ((error.context, error.context_mark), (error.problem, error.problem_mark))
            problem = ", ".join(f"{what} (line {at.line + 1})" if at else what for what, at in parts if what)
            hint = ". Indent with spaces" if "'\\t'" in problem else ""
            raise self._invalid("YAML", problem + hint, text) from None
        except yaml.reader.ReaderError as error:
            line = text.count("\n", 0, error.position) + 1
            raise self._invalid("YAML", f"{error.reason} (line {line})") from None
        except (ValueError, TypeError, LookupError, AttributeError) as error:  # A value that does not fit its tag.
            raise self._invalid("YAML", error) from None

    def _read(self, text: str, event: Any, events: Iterator[Any], depth: int) -> _Node:
        """Counts as it goes, so that a file beyond the limits is refused before it is built."""
        node, before = _Node(event.start_mark.index, event.end_mark.index), self._count
        if isinstance(event, yaml.AliasEvent):
            node.target = self._anchors.get(event.anchor)
            if node.target is None:
                line = event.start_mark.line + 1
                raise self._invalid("YAML", f"*{event.anchor} (line {line}) names no anchor that ends before it")
        self._count += node.target.size if node.target else 1
        if depth > MAX_DEPTH:
            raise self._too_deep()
        if self._count > 2 * MAX_VALUES:  # Keys count too.
            raise self._too_many()
        if isinstance(event, yaml.ScalarEvent):
            if not event.style and (found := _NO_BREAK_SPACE.search(text[node.start : node.end])):
                line = text.count("\n", 0, node.start + found.start()) + 1
                raise UsageError(f"{self.path.name}: Line {line} {NO_BREAK_SPACE_ADVICE}.")
            node.text, node.end = event.value, node.start + len(text[node.start : node.end].rstrip())
        elif isinstance(event, yaml.CollectionStartEvent):
            node.is_block, node.is_mapping = not event.flow_style, isinstance(event, yaml.MappingStartEvent)
            while not _closes(inner := next(events)):
                node.children.append(self._read(text, inner, events, depth + 1))
            node.end = node.children[-1].end if node.is_block else inner.end_mark.index
        node.size = self._count - before
        if event.anchor and not node.target:
            self._anchors[event.anchor] = node
        return node

    def _node(self, path: KeyPath) -> _Node:
        node = self._root
        for name in path:
            entry = node.entry(name)
            assert entry
            node = entry[1].target or entry[1]
        return node

    def _start(self, path: KeyPath) -> int:
        return self.text.index("{", self._node(path).start)

    def _members(self, path: KeyPath) -> dict[str, tuple[Span, Span]]:
        entries = self._node(path).entries.items()
        return {name: ((key.start, key.end), (value.start, value.end)) for name, (key, value) in entries}

    def _offset(self, path: KeyPath) -> int:
        entry = self._node(path[:-1]).entry(path[-1])
        assert entry
        return entry[0].start

    def _written(self, value: Any) -> str:
        if isinstance(value, dict):
            return f"{{{', '.join(self._entry(*each) for each in value.items())}}}"
        if isinstance(value, list):
            return f"[{', '.join(map(self._written, value))}]"
        if isinstance(value, float):  # PyYAML reads 1e-05 as text.
            return str(yaml.safe_dump([value], default_flow_style=True, width=math.inf).strip()[1:-1])
        is_plain = (
            isinstance(value, str) and re.fullmatch(r"[A-Za-z][\w./-]*", value) and yaml.safe_load(value) == value
        )
        return value if is_plain else json.dumps(value)

    def _replacement(self, path: KeyPath, name: str, value: Any) -> Edit:
        key, old = self._node(path).entries[name]
        anchor = _ANCHOR.match(self.text, old.start, old.end)
        written = f"{anchor[0].strip()} {self._written(value)}" if anchor else self._written(value)
        if old.is_block or old.start == old.end:
            return self._edit((key.end, old.end), f": {written}")
        return self._edit((old.start, old.end), written)

    def _line_end(self, offset: int) -> int:
        line = self.line_at(offset - 1)
        return self.line_starts[line - 1] + len(self.lines[line - 1].rstrip("\r\n"))

    def _removal(self, path: KeyPath, name: str) -> Edit:
        if not self._node(path).is_block:
            return super()._removal(path, name)
        (start, _), (_, end) = self._members(path)[name]
        line = self.line_at(start)
        # With the line break ahead of it, so that a key can be added after the line before or the line itself.
        if line > 1:
            return self._edit((self._line_end(self.line_starts[line - 1]), self._line_end(end)), "")
        return self._edit((0, self.line_starts[self.line_at(end - 1)]), "")

    def _insertion(self, path: KeyPath, after: str | None, new: Mapping[str, Any]) -> Edit:
        if after is None or not self._node(path).is_block:
            return super()._insertion(path, after, new)
        (start, _), (_, end) = self._members(path)[after]
        gap = self.newline + " " * (start - self.line_starts[self.line_at(start) - 1])
        return self._edit((self._line_end(end),) * 2, "".join(gap + self._entry(*each) for each in new.items()))


def _closes(event: Any) -> bool:
    return isinstance(event, yaml.CollectionEndEvent)
