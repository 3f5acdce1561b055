"""A hook that cannot be set is never passed over in silence."""

import sys
from types import ModuleType

import pytest

from diagnose.records.evidence import Gap
from diagnose.rehearsal.patches import Patches, Unguarded


@pytest.fixture
def gaps():
    return []


@pytest.fixture
def patches(gaps, monkeypatch):
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    return Patches(gaps)


@pytest.fixture
def library(monkeypatch):
    module = ModuleType("toy")
    module.__version__, module.fit = "1.2", lambda: "real"
    monkeypatch.setitem(sys.modules, "toy", module)
    return module


def test_a_missing_target_is_a_gap_unless_it_is_optional(patches, gaps, library):
    patches.wrap(library, "fit", "score")(lambda original: f"watched {original()}")
    patches.answer(library, "save", optional=True)

    assert library.fit() == "watched real"
    assert gaps == [Gap("toy", "1.2", "`toy.score` is not found")]


def test_a_class_that_has_vanished_does_not_fail_the_jobs_import(patches, gaps, tmp_path, monkeypatch):
    (tmp_path / "late_toy.py").write_text("__version__ = '3'")
    monkeypatch.syspath_prepend(tmp_path)
    patches.when_imported("late_toy", lambda module: patches.answer(module.Trainer, "fit"))

    __import__("late_toy")
    del sys.modules["late_toy"]

    assert [(each.library, each.version, "Trainer" in each.cause) for each in gaps] == [("late_toy", "3", True)]


def test_a_hook_of_the_guard_is_never_done_without(patches, library, tmp_path, monkeypatch):
    (tmp_path / "late_hub.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    with patches.for_guard():
        patches.when_imported("late_hub", lambda module: patches.answer(module, "upload"))
        with pytest.raises(Unguarded, match=r"toy 1\.2"):
            patches.answer(library, "upload")

    with pytest.raises(Unguarded, match=r"late_hub\.upload"):
        __import__("late_hub")
