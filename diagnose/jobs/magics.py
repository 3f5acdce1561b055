"""Turns IPython's magics and shell escapes into plain Python, line for line."""

import ast
import keyword
import re
import warnings

HOOK = "__diagnose__"  # A builtin while a rehearsal runs.
SIZE_CONFIG = "__diagnose_size_config__"  # A builtin in an outline.

LAZY_ANNOTATIONS = "#from __future__ import annotations"

_PYTHON_CELLS = {"time", "timeit", "capture", "prun", "memit"}
_LINE_MAGIC = re.compile(r"\s*(?P<target>[\w, ]+=\s*)?(?P<magic>[%!].*)")
_HELP = re.compile(r"\s*(\?+[\w.]+|[\w.]+\?+)\s*$")
_TOP_LEVEL_NAME = re.compile(r"^\f*(?:(?:def|class) (\w+)|(\w+) *=(?!=))", re.MULTILINE)
_BARE_MAGIC = re.compile(r"\s*(pip|conda|cd|ls|mkdir|rm|cat|env)\s")


def parse(code: str) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.parse(code)


def syntax_error(code: str) -> SyntaxError | None:
    try:
        parse(code)
    except SyntaxError as error:
        return error
    except (RecursionError, MemoryError):  # The whole source fails in the same way, and says so.
        pass
    return None


def mask_damaged(number: int, lines: list[str]) -> list[str]:
    """One statement that fails, in the place of a cell that does not parse. It binds the names that the cell would."""
    text = "".join(lines)
    names = dict.fromkeys(defined or assigned for defined, assigned in _TOP_LEVEL_NAME.findall(text))
    targets = "".join(f"{name} = " for name in names if name.isidentifier() and not keyword.iskeyword(name))
    return [f"{targets}{HOOK}.damaged_cell({number}, {text!r})\n", *["\n"] * (len(lines) - 1)]


def mask_cell(lines: list[str]) -> list[str]:
    """Mask one notebook cell, which may start with a cell magic."""
    # Any cell may start with this, and the middle of a module may not. It becomes a compiler flag instead.
    lines = [f"#{line}" if line.startswith("from __future__ import") else line for line in lines]
    first = next((n for n, line in enumerate(lines) if line.strip() and not line.lstrip().startswith("#")), None)
    if first is None:
        return lines
    lines = _without_indent(lines, first)
    if not lines[first].lstrip().startswith("%%"):
        return mask_magics(lines)
    header, body = lines[first].strip()[2:].strip(), lines[first + 1 :]
    if header.partition(" ")[0] in _PYTHON_CELLS:
        return [*lines[:first], "\n", *mask_magics(body)]
    text = "".join(line.lstrip("\f") for line in body)
    return [*lines[:first], f"{HOOK}.cell_magic({header!r}, {text!r})\n", *["\n"] * len(body)]


def _without_indent(lines: list[str], first: int) -> list[str]:
    """IPython takes the first line's indent off every line. Python ignores leading form feeds, so columns stay."""
    indent = lines[first].removesuffix(lines[first].lstrip(" \t"))
    return ["\f" * len(indent) + line[len(indent) :] if line.startswith(indent) else line for line in lines]


def mask_magics(lines: list[str]) -> list[str]:
    """Mask only the lines that Python rejects, since `% x` may also continue an expression or a string."""
    lines = list(lines)
    while True:
        try:
            parse("".join(lines))
        except SyntaxError as error:
            index = min(error.lineno or 1, len(lines)) - 1
            if not _mask_line(lines, index):
                return lines
        else:
            return lines


def _mask_line(lines: list[str], index: int) -> bool:
    line = lines[index].rstrip("\r\n")
    indent = line[: len(line) - len(line.lstrip())]
    if line.lstrip().startswith("%time "):
        lines[index] = lines[index].replace("%time ", "if 1: ", 1)  # Of equal length, so columns stay.
        return True
    if _HELP.match(line):
        lines[index] = f"{indent}pass\n"
        return True
    found = _LINE_MAGIC.match(line)
    if not found and not _BARE_MAGIC.match(line):
        return False
    target, magic = (found["target"] or "", found["magic"]) if found else ("", "%" + line.strip())
    last = index
    while lines[last].rstrip().endswith("\\") and last + 1 < len(lines):
        last += 1
    call = f"{indent}{target}{HOOK}.magic({magic!r}, {bool(target)})\n"
    lines[index : last + 1] = [call, *["\n"] * (last - index)]
    return True
