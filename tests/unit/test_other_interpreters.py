"""What runs in the job's interpreter must do with Python 3.10, and without the packages that diagnose depends on."""

import ast
import math
import re
import subprocess
import sys
import venv
from dataclasses import dataclass
from pathlib import Path

import numpy
import pytest

import diagnose
from diagnose.engine.session import Choices, Plan
from diagnose.jobs import libraries
from diagnose.jobs.modules import file_of, imported_modules
from diagnose.jobs.source import Source
from diagnose.records import plain
from diagnose.records.data_values import DataInteger, Datum
from diagnose.records.errors import UsageError
from diagnose.records.evidence import Site
from diagnose.runner import boot
from diagnose.system.interpreter import OURS, find_interpreter, using

PACKAGE = Path(diagnose.__file__).parent
NOT_LENT = {
    "pydantic",
    "pydantic_core",
    "rich",
    "typer",
    "jinja2",
    "tomlkit",
    "tree_sitter",
    "tree_sitter_bash",
    "memray",
}
NEWER = {
    "a possessive pattern",
    *("tomllib", "enum.StrEnum", "enum.ReprEnum", "datetime.UTC", "contextlib.chdir", "hashlib.file_digest"),
    *("itertools.batched", "operator.call", "sys.exception", "math.cbrt", "math.exp2", "math.sumprod", "ast.TryStar"),
    *("asyncio.TaskGroup", "asyncio.timeout", "asyncio.Runner", "inspect.getmembers_static", "re.NOFLAG"),
    *(
        f"typing.{name}"
        for name in ["Self", "Never", "LiteralString", "Required", "NotRequired", "Unpack", "TypeVarTuple"]
    ),
    *(f"typing.{name}" for name in ["assert_never", "assert_type", "dataclass_transform", "override"]),
    *("ExceptionGroup", "BaseExceptionGroup", ".add_note", ".co_qualname", ".co_positions", "catch_warnings(action)"),
}


def running(tree):
    """The nodes outside `if TYPE_CHECKING`."""
    for node in ast.iter_child_nodes(tree):
        if not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
            yield from (node, *running(node))


def too_new(text):
    used = set()
    for node in running(ast.parse(text, feature_version=(3, 10))):
        match node:
            case ast.Import(names=names):
                used |= {each.name for each in names}
            case ast.ImportFrom(module=module, names=names):
                used |= {module, *(f"{module}.{each.name}" for each in names)}
            case ast.Attribute(value=holder, attr=name):
                used |= {f".{name}", f"{getattr(holder, 'id', '')}.{name}"}
            case ast.Constant(value=str(text)) if re.search(r"(?<!\\)[\])][*+?]\+|\(\?>", text):
                used.add("a possessive pattern")
            case ast.Name(id=name):
                used.add(name)
            case ast.Call(func=ast.Attribute(attr=name) | ast.Name(id=name), keywords=keywords):
                used |= {f"{name}({each.arg})" for each in keywords}
    return used & NEWER


def in_the_job():
    """The files of the rehearsal and of the server, and what they import as they are loaded."""
    pending = [*(PACKAGE / "rehearsal").rglob("*.py"), *(PACKAGE / f"runner/{each}.py" for each in ("server", "boot"))]
    found = {}
    while pending:
        if (path := pending.pop()) not in found:
            source = Source(path, path.read_bytes())
            statements = [each for each in source.tree.body if isinstance(each, ast.Import | ast.ImportFrom)]
            is_entry = path.is_relative_to(PACKAGE / "rehearsal") or path.is_relative_to(PACKAGE / "system")
            source.tree = source.tree if is_entry else ast.Module(statements, [])
            found[path] = set(imported_modules(source))
            pending += filter(
                None, (file_of(name, [PACKAGE.parent]) for name in found[path] if name.startswith("diagnose"))
            )
    return found


def test_the_code_that_runs_there_needs_neither_a_newer_python_nor_our_dependencies():
    faults = {str(path): too_new(path.read_text()) | (names & NOT_LENT) for path, names in in_the_job().items()}

    assert str(PACKAGE / "jobs/source.py") in faults
    assert {path: names for path, names in faults.items() if names} == {}


@pytest.mark.parametrize(
    "text", ["from typing import Self", "import tomllib", "p = '[a]*+'", "w.catch_warnings(action='ignore')"]
)
def test_that_check_notices_what_is_newer(text):
    assert too_new(text)


@pytest.fixture
def bare(tmp_path):
    venv.create(tmp_path / "env", symlinks=True)
    return tmp_path / "env"


def test_an_environment_with_only_numpy_is_lent_psutil_and_nothing_else(bare):
    site = next(bare.glob("lib/*/site-packages"))
    for folder in Path(numpy.__file__).parents[1].glob("numpy*"):
        (site / folder.name).symlink_to(folder)
    (site / "asking.py").write_text(
        "import importlib.util, diagnose.runner.server, psutil\n"
        "def main(): print([importlib.util.find_spec(name) for name in ('pydantic', 'torch', 'server')])"
    )

    done = subprocess.run(boot.command("asking", str(bare / "bin/python")), capture_output=True, text=True)

    assert (done.stdout, done.stderr) == ("[None, None, None]\n", "")
    assert [each.name for each in site.iterdir() if not each.is_symlink()] == ["asking.py"]


def test_versions_and_signatures_are_those_of_the_jobs_environment(bare):
    site = next(bare.glob("lib/*/site-packages"))
    for name, text in {
        "transformers/__init__.py": "class Trainer:\n    def __init__(self, only): ...",
        "transformers-0.7.dist-info/METADATA": "Name: transformers\nVersion: 0.7\n",
    }.items():
        (site / name).parent.mkdir()
        (site / name).write_text(text)
    ours = libraries.signature("transformers.Trainer")

    with using(find_interpreter("env", bare.parent)):
        assert libraries.signature("transformers.Trainer").parameters == {"only"}
        assert (libraries.installed("transformers"), libraries.is_installed("memray")) == ("transformers 0.7", False)
    assert libraries.signature("transformers.Trainer") == ours
    assert find_interpreter(sys.executable, bare) is OURS


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("python", None, "is not found"),
        ("train.sh", "touch ran", "is not named like a Python"),
        ("python", "echo hello", "does not answer"),
        ("python", 'echo \'["p", [3, 8], "/p", [], {}]\'', "is Python 3.8, and diagnose rehearses in 3.10 to 3.13"),
    ],
)
def test_a_bad_interpreter_gets_its_cause(name, text, message, tmp_path):
    if text:
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)

    with pytest.raises(UsageError, match=message):
        Plan(Choices(python=f"./{name}"), tmp_path)


@dataclass
class Record:
    sites: dict[int, tuple[Site, ...]]
    label: DataInteger | None
    losses: tuple[float, float | None]


def test_a_record_comes_back_with_its_types():
    sites = {3: (Site("é\t\n", 1),)}

    record = plain.loads(Record, plain.dumps(Record(sites, 7, (math.inf, math.nan))))

    assert record == Record(sites, 7, (math.inf, None))
    assert isinstance(record.label, Datum)
    with pytest.raises(ValueError, match="no Record"):
        plain.loads(Record, b'{"other": 1}')
