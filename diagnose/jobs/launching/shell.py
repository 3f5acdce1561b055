"""Follows a shell script without running it, and lists the launch commands that it would reach."""

import fnmatch
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path

from diagnose.jobs.launching import slurm, utilities
from diagnose.jobs.launching.expansion import Expander, Scope, TooMuch, unknown
from diagnose.jobs.launching.launchers import is_launch, program_of, unwrapped
from diagnose.jobs.launching.start import Start
from diagnose.jobs.launching.syntax import Node, parse
from diagnose.jobs.launching.words import OUTSIDE, Word, joined, texts
from diagnose.records.errors import UsageError

SHELLS = ("bash", "sh", "zsh")
SUFFIXES = (".sh", ".bash", ".sbatch", ".slurm")
MAX_BYTES = 2**18

_MOST_STEPS, _MOST_TURNS, _DEEPEST = 20_000, 200, 12
_CONDITIONS = ("grep", "command", "which", "type", "hash", "pgrep", "nvidia-smi", "read")
_BUILTINS = (
    *("exit", "return", "break", "continue", "true", ":", "false", "getopts", "test", "shift", "set", "read"),
    *("mapfile", "readarray", "cd", "pushd", "popd", "eval", "source", "."),
)
_STAND_INS = {"RANDOM": "0", "$": "1", "?": "0"}

Truth = bool | None  # None if it cannot be known.


@dataclass(frozen=True)
class Reached:
    words: Sequence[Word]  # Unwrapped.
    start: Start
    offset: int  # In the script, of the command or of the one that led to it.
    end: int | None  # Where a further argument would go, if that is in the script.
    doubt: str = ""  # Why its folder cannot be known.
    unset: Sequence[str] = ()
    cut_off: int | None = None  # The offset of options that follow it after a broken line continuation.


class _Jump(Exception):
    """`exit`, `return`, `break` or `continue`."""


@contextmanager
def _catching(*kinds: str) -> Iterator[None]:
    try:
        yield
    except _Jump as jump:
        if jump.args[0] not in kinds:
            raise


def shell_operands(words: Sequence[Word]) -> tuple[list[Word], bool]:
    """What follows a shell and its options, and whether the first of that is a command, as after `-c`."""
    rest, is_command = list(words[1:]), False
    while rest and rest[0].text.startswith(("-", "+")):
        option = rest.pop(0).text
        if not option.startswith("--"):
            is_command |= "c" in option
            del rest[: option.lower().count("o")]  # As in `-euo pipefail`.
    return rest, is_command


class Shell:
    def __init__(self, name: str, start: Start) -> None:
        self.reached: list[Reached] = []
        self.assigned: list[str] = []  # As NAME=VALUE, since some are secrets.
        self._name, self._start = name, start
        outer = {**_STAND_INS, **os.environ, **start.environment}
        self._scope = Scope(start.cwd, {key: [Word.of(value, OUTSIDE)] for key, value in outer.items()})
        self._scope.exported.update(start.environment)
        self._expander = Expander(lambda: self._scope, self._output_of)
        self._functions: dict[str, Node] = {}
        self._hidden: dict[str, list[Word]] = {}  # The values that the running function's local variables hide.
        self._steps = self._depth = self._offset = 0
        self._follows_launch = False
        self._printed: list[Word] | None = None  # Inside `$(...)`.

    def read(self, source: Word, path: Path, arguments: Sequence[Word]) -> None:
        """A file that runs as a process of its own."""
        directives = slurm.directives(source.text)
        if asked := directives | dict(self._start.slurm):
            self._start = replace(self._start, slurm=asked)
            for name, value in slurm.variables(asked, self._scope.cwd).items():
                self._scope.variables[name] = [Word.of(value)]
            self._scope.cwd = (self._scope.cwd / directives.get("chdir", "")).resolve()
        self._scope.variables |= {"@": list(arguments), "0": [Word.of(str(path))], "BASH_SOURCE": [Word.of(str(path))]}
        with _catching("exit", "return", "break", "continue"):
            self._run(parse(source, path.name))

    @contextmanager
    def _deeper(self) -> Iterator[None]:
        if self._depth >= _DEEPEST:
            raise TooMuch
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1

    @contextmanager
    def _subshell(self, start: Start | None = None) -> Iterator[None]:
        before = self._scope, self._start
        self._scope, self._start = self._scope.copy(), start or self._start
        if start:
            self._scope.cwd = start.cwd
            self._scope.variables |= {key: [Word.of(value)] for key, value in start.environment.items()}
            self._scope.exported.update(start.environment)
        try:
            with self._deeper(), _catching("exit"):
                yield
        finally:
            self._scope, self._start = before

    def _all(self, nodes: Sequence[Node]) -> Truth:
        return [True, *map(self._run, nodes)][-1]

    def _either(self, condition: Node, *branches: Callable[[], object]) -> None:
        """Follows every branch of a condition that cannot be known. What they do not agree on is unknown afterwards."""
        before, ends = self._scope, []
        for branch in branches:
            self._scope = before.copy()
            with suppress(_Jump):
                branch()
                ends.append(self._scope)
        self._scope, *others = ends or [before]
        why = f"it depends on `{condition.text.splitlines()[0][:50]}`"
        for other in others:
            for name in self._scope.variables.keys() | other.variables.keys():
                if texts(self._scope.values(name)) != texts(other.values(name)):
                    self._scope.variables[name] = [unknown(why)]
            self._scope.lost = self._scope.lost or other.lost or why * (other.cwd != self._scope.cwd)

    def _run(self, node: Node, more: Sequence[Node] = ()) -> Truth:
        self._steps += 1
        if self._steps > _MOST_STEPS:
            raise TooMuch
        match node.kind:
            case "command":
                return self._command(node, more)
            case "variable_assignment":
                self._assign(node)
            case "declaration_command":
                self._declare(node)
            case "unset_command":
                for each in node.named:
                    self._scope.variables.pop(each.text, None)
            case "redirected_statement":  # The parser takes arguments after a redirection for its targets.
                later = [each for redirect in node.fields("redirect") for each in redirect.fields("destination")[1:]]
                return [True, *(self._run(body, later) for body in node.fields("body"))][-1]
            case "list":
                return self._list(node, more)
            case "pipeline":
                self._all(node.named)
                return None
            case "negated_command":
                inner = self._all(node.named)
                return None if inner is None else not inner
            case "test_command":
                return self._test(node.named[0], node.text.startswith("[[")) if node.named else False
            case "if_statement":
                self._if(node.children)
            case "case_statement":
                self._case(node)
            case "for_statement" | "while_statement" | "c_style_for_statement":
                self._loop(node)
            case "function_definition":
                self._functions[node.fields("name")[0].text] = node.fields("body")[0]
            case "subshell":
                with self._subshell():
                    self._all(node.named)
            case "compound_statement" if node.text.startswith("(("):
                value = self._expander.number(node.named[-1])
                return None if value.unknown else value.text != "0"
            case "program" | "compound_statement" | "do_group" | "else_clause" | "variable_assignments":
                return self._all(node.named)
        return True

    def _list(self, node: Node, more: Sequence[Node]) -> Truth:
        left, sign, right = node.children[:3]
        first = self._run(left)
        if first is None and sign.kind == "&&" and left.kind == "command" and not _is_condition(left):
            first = True  # The script is read as if its commands succeed.
        if first is None:
            self._either(left, partial(self._run, right, more), _nothing)
            return None
        return self._run(right, more) if first == (sign.kind == "&&") else first

    def _test(self, node: Node, has_patterns: bool) -> Truth:
        parts = node.children
        if node.kind == "parenthesized_expression":
            return self._test(parts[1], has_patterns)
        if node.kind == "binary_expression" and parts[1].text in ("&&", "||", "-a", "-o"):
            sides, decisive = [self._test(each, has_patterns) for each in parts[::2]], parts[1].text in ("||", "-o")
            return decisive if decisive in sides else None if None in sides else not decisive
        return utilities.truth([self._expander.word(each) for each in _operands(node)], self._scope.cwd, has_patterns)

    def _if(self, parts: Sequence[Node]) -> None:
        """The parts of an `if`, or those of an `elif` and the clauses after it."""
        middle = next(number for number, each in enumerate(parts) if each.kind == "then")
        condition = [each for each in parts[1:middle] if each.kind != ";"]
        others = [each for each in parts if each.kind in ("elif_clause", "else_clause")]
        body = partial(self._all, [each for each in parts[middle + 1 :] if each not in others])
        goes_on = others and others[0].kind == "elif_clause"
        otherwise = partial(self._if, [*others[0].children, *others[1:]]) if goes_on else partial(self._all, others)
        truth = self._all(condition)
        if truth is None:
            self._either(condition[-1], body, otherwise)
        else:
            (body if truth else otherwise)()

    def _case(self, node: Node) -> None:
        subject, *items = node.named
        value = self._expander.word(subject)
        bodies = [item.named[len(item.fields("value")) :] for item in items]
        if value.unknown:
            return self._either(subject, *(partial(self._all, body) for body in bodies), _nothing)
        for item, body in zip(items, bodies, strict=True):
            if any(fnmatch.fnmatchcase(value.text, self._expander.word(each).text) for each in item.fields("value")):
                self._all(body)
                break
        return None

    def _loop(self, node: Node) -> None:
        body = node.fields("body")
        with _catching("break"):
            if node.kind == "for_statement":
                has_list = any(each.kind == "in" for each in node.children)
                values = self._expander.words(node.fields("value")) if has_list else self._scope.values("@")
                for value in values[:_MOST_TURNS]:
                    self._scope.variables[node.fields("variable")[0].text] = [value]
                    with _catching("continue"):
                        self._all(body)
            elif node.kind == "c_style_for_statement":  # Its first turn stands for all.
                self._all(node.fields("initializer"))
                with _catching("continue"):
                    self._all(body)
            else:
                self._while([each for each in node.fields("condition") if each.kind != ";"], body, node)

    def _while(self, condition: Sequence[Node], body: Sequence[Node], node: Node) -> None:
        for _ in range(_MOST_TURNS):
            truth, before = self._all(condition), dict(self._scope.variables)
            if truth is None:
                return self._either(condition[-1], partial(self._all, body), _nothing)
            if truth == node.text.startswith("until"):
                break
            with _catching("continue"):
                self._all(body)
            if self._scope.variables == before:
                break
        return None

    def _assign(self, node: Node) -> None:
        target, sign, *given = node.children
        name, variables = target.text.partition("[")[0], self._scope.variables
        old = variables.get(name, []) if sign.kind == "+=" else []
        if target.kind == "subscript":
            variables[name] = [unknown(f"diagnose does not work out {target.text[:40]}")]
        elif given and given[0].kind == "array":
            variables[name] = [*old, *self._expander.words(given[0].named)]
        else:
            variables[name] = [joined([*old[:1], self._expander.word(*given)])]
        if self._scope.exports_all or name in os.environ:
            self._scope.exported.add(name)
        self.assigned.append(f"{name}={joined(variables[name]).text}")

    def _declare(self, node: Node) -> None:
        for each in node.named:
            name, keyword = each.text.partition("=")[0].rstrip("+"), node.children[0].kind
            if keyword == "local":
                self._hidden.setdefault(name, self._scope.values(name))
            self._run(each)
            if keyword == "export" or "-x" in node.text.split():
                self._scope.exported.add(name)

    def _output_of(self, node: Node) -> Word:
        before, self._printed = self._printed, []
        with self._subshell():
            self._all(node.named)
        printed, self._printed = joined(self._printed, " "), before
        is_piped = any(each.kind == "pipeline" for each in node.named)
        return unknown(f"only running {node.text.strip()[:60]} would tell") if printed.unknown or is_piped else printed

    def _command(self, node: Node, more: Sequence[Node]) -> Truth:
        nodes = [*node.fields("name"), *node.fields("argument"), *more]
        self._expander.unset = []
        words = self._expander.words(nodes)
        if not self._depth or node.word.origins[0] >= 0:
            self._offset = max(node.word.origins[0], 0)
        if not words:
            return True
        if self._follows_launch and words[0].text.startswith("--") and node.word.origins[0] >= 0:
            self.reached[-1] = replace(self.reached[-1], cut_off=self._offset)
        self._follows_launch = False
        if words[0].text in (*_BUILTINS, *self._functions):
            return self._builtin(words)
        if self._printed is not None:
            known = None if joined(words).unknown else utilities.output(words, self._scope.cwd)
            self._printed.append(known or unknown("a program prints it"))
            return None if known is None else True
        with self._subshell():
            for each in (each for each in node.named if each.kind == "variable_assignment"):
                self._assign(each)
                self._scope.exported.add(each.children[0].text)
            end = nodes[-1].word.origins[-1] + 1
            self._program(words, end if end > 0 else None)
        return True if words[0].text == "echo" else None

    def _builtin(self, words: Sequence[Word]) -> Truth:
        scope, (name, *given) = self._scope, texts(words)
        arguments = scope.values("@")
        match name:
            case "exit" | "return" | "break" | "continue":
                raise _Jump(name)
            case "true" | ":" | "false":
                return name != "false"
            case "getopts":
                return None if arguments else False
            case "test":
                return utilities.truth(words[1:], scope.cwd)
            case "shift":
                scope.variables["@"] = arguments[int(given[0]) if given and given[0].isdecimal() else 1 :]
            case "set" if given[:1] == ["--"]:
                scope.variables["@"] = list(words[2:])
            case "set":
                for option, following in pairwise([*given, ""]):
                    is_short = re.fullmatch(r"[-+]\w*a\w*", option)
                    if is_short or following == "allexport":
                        scope.exports_all = option.startswith("-")
            case "read" | "mapfile" | "readarray":
                scope.variables |= {each: [unknown(f"`{name}` gives it")] for each in given if each.isidentifier()}
                return None
            case "cd" | "pushd" | "popd":
                self._change_folder(name, [each for each in words[1:] if each.text not in ("--", "-P", "-L")])
            case "eval":
                self._evaluate(joined(words[1:], " "))
            case "source" | "." if given:
                if not given[0].endswith(("activate", "conda.sh", "rc")) and (file := self._file(words[1])):
                    with self._deeper(), _catching("return"), suppress(UsageError):
                        self._run(parse(file, given[0]))
            case _ if name in self._functions:
                scope.variables["@"] = list(words[1:])
                outer, self._hidden = self._hidden, {"@": arguments}
                with self._deeper(), _catching("return"):
                    self._run(self._functions[name])
                self._scope.variables |= self._hidden
                self._hidden = outer
                return None
        return True

    def _change_folder(self, name: str, words: Sequence[Word]) -> None:
        scope = self._scope
        back = name == "popd" or texts(words) == ["-"]
        folder = joined(scope.values("OLDPWD") if back else words[:1] or scope.values("HOME"))
        scope.variables["OLDPWD"] = scope.values("PWD")
        why = folder.unknown or (f"${folder.unset} is not set" if folder.unset else "")
        scope.lost = why or ("" if os.path.isabs(folder.text) else scope.lost)
        scope.cwd = Path(os.path.realpath(scope.cwd / folder.text))

    def _file(self, name: Word) -> Word | None:
        path = self._scope.cwd / name.text
        with suppress(OSError, ValueError):
            if not name.unknown and path.is_file() and path.stat().st_size <= MAX_BYTES:
                return Word.of(path.read_text(encoding="utf-8-sig", errors="surrogateescape"), OUTSIDE)
        return None

    def _evaluate(self, text: Word) -> None:
        """Each part that cannot be known is a question mark, which must stay unknown."""
        marked = joined(
            Word.of("${DIAGNOSE_UNKNOWN}") if each.text == "?" and each.origins[0] < 0 and text.unknown else each
            for each in (Word(character, (origin,)) for character, origin in zip(text.text, text.origins, strict=True))
        )
        self._scope.variables["DIAGNOSE_UNKNOWN"] = [unknown(text.unknown)]
        if text.text != "?":  # As in `eval "$(conda shell.bash hook)"`.
            with self._deeper():
                self._run(parse(marked, f"A command that {self._name} puts together"))

    def _program(self, words: Sequence[Word], end: int | None) -> None:
        scope = self._scope
        values = {name: joined(scope.values(name)) for name in sorted(scope.exported) if scope.values(name)}
        environment = {name: value.text for name, value in values.items() if not value.unknown}
        words, start = unwrapped(words, replace(self._start, cwd=scope.cwd, environment=environment))
        is_shell = program_of(words) in SHELLS
        rest, is_command = shell_operands(words) if is_shell else (words, False)
        if rest and is_command:
            with self._subshell(start):
                self._evaluate(rest[0])
        elif rest and (is_shell or rest[0].text.endswith(SUFFIXES)):
            with self._subshell(start):
                if file := self._file(rest[0]):
                    self.read(file, start.cwd / rest[0].text, rest[1:])
        elif is_launch(words) or (words and words[0].unknown and any(each.text.endswith(".py") for each in words)):
            unset = tuple(dict.fromkeys(each for each in self._expander.unset if not each.isdigit()))
            self.reached.append(Reached(words, start, self._offset, end, scope.lost, unset))
            self._follows_launch = True


def _nothing() -> None:
    """The branch of a condition that has no other."""


def _is_condition(command: Node) -> bool:
    return any(each.text in _CONDITIONS for each in command.fields("name"))


def _operands(node: Node) -> Iterator[Node]:
    if node.kind in ("unary_expression", "binary_expression"):
        for child in node.children:
            yield from _operands(child)
    else:
        yield node
