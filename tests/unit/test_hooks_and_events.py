"""A hook that cannot be set, or a listener that fails, is never passed over in silence."""

import sys
from importlib.util import spec_from_file_location
from types import ModuleType, SimpleNamespace

import pytest

from diagnose.records.evidence import Gap
from diagnose.rehearsal.core.bus import Events
from diagnose.rehearsal.core.hooks import Hooks, Unguarded
from diagnose.rehearsal.events import Backward


@pytest.fixture
def gaps():
    return []


@pytest.fixture
def hooks(gaps, monkeypatch):
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    return Hooks(gaps)


@pytest.fixture
def library(monkeypatch):
    module = ModuleType("toy")
    module.__version__, module.fit = "1.2", lambda: "real"
    monkeypatch.setitem(sys.modules, "toy", module)
    return module


def test_a_missing_target_is_a_gap_unless_it_is_optional(hooks, gaps, library):
    hooks.wrap(library, "fit", "score")(lambda original: f"watched {original()}")
    hooks.answer(library, "save", optional=True)

    assert library.fit() == "watched real"
    assert gaps == [Gap("toy", "1.2", "`toy.score` is not found")]


def test_a_class_that_has_vanished_does_not_fail_the_jobs_import(hooks, gaps, tmp_path, monkeypatch):
    (tmp_path / "late_toy.py").write_text("__version__ = '3'")
    monkeypatch.syspath_prepend(tmp_path)
    hooks.when_imported("late_toy", lambda module: hooks.answer(module.Trainer, "fit"))

    __import__("late_toy")
    del sys.modules["late_toy"]

    assert [(each.library, each.version, "Trainer" in each.cause) for each in gaps] == [("late_toy", "3", True)]


def test_a_library_with_a_finder_of_its_own_is_hooked(hooks, tmp_path):
    (tmp_path / "source.py").write_text("def fit(): return 'real'")
    specs = {"editable_toy": spec_from_file_location("editable_toy", tmp_path / "source.py")}
    sys.meta_path.append(SimpleNamespace(find_spec=lambda name, *_: specs.get(name)))
    hooks.when_imported("editable_toy", lambda module: hooks.answer(module, "fit", "hooked"))

    __import__("editable_toy")

    assert sys.modules.pop("editable_toy").fit() == "hooked"


def test_a_hook_of_the_guard_is_never_done_without(hooks, library, tmp_path, monkeypatch):
    (tmp_path / "late_hub.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    with hooks.owned_by("the guard", is_guard=True):
        hooks.when_imported("late_hub", lambda module: hooks.answer(module, "upload"))
        with pytest.raises(Unguarded, match=r"toy 1\.2"):
            hooks.answer(library, "upload")

    with pytest.raises(Unguarded, match=r"late_hub\.upload"):
        __import__("late_hub")


def test_a_gap_names_the_capability_that_is_lost(hooks, gaps, library):
    with hooks.owned_by("toy"), hooks.giving("evaluations"):
        hooks.answer(library, "score")

    assert list(map(str, gaps)) == ["cannot follow the evaluations of toy 1.2 (`toy.score` is not found)"]


def test_a_target_keeps_its_first_owner(hooks, gaps, library):
    for owner in ("toy", "other"):
        with hooks.owned_by(owner):
            hooks.answer(library, "fit", owner)

    assert library.fit() == "toy"
    assert [each.cause for each in gaps] == ["`toy.fit` is hooked by toy too"]


def test_a_hook_that_lacks_an_argument_of_the_library_is_our_fault(hooks, gaps, library):
    library.fit = lambda epochs=1: epochs
    hooks.wrap(library, "fit")(lambda original: original())

    with pytest.raises(TypeError, match="steps"):
        library.fit(steps=2)
    assert gaps == []
    assert library.fit(epochs=2) == 2
    assert [each.cause for each in gaps] == ["`toy.fit` takes other arguments"]


def test_a_listener_that_yields_sees_both_ends_and_leaves_the_jobs_error_alone(gaps):
    events, seen = Events(gaps), []

    def listen(event):
        seen.append(events.current(Backward) is event)
        yield
        seen.append(event.failed)

    events.on(Backward, listen)
    with pytest.raises(StopIteration), events.during(Backward()):
        raise StopIteration

    assert (seen, gaps, events.current(Backward), events.count(Backward)) == ([True, True], [], None, 1)


def test_a_listeners_error_is_a_gap_that_quotes_nothing(gaps):
    events = Events(gaps)
    events.on(Backward, lambda _: {}["Zanzibar"])

    events.announce(Backward())

    (gap,) = gaps
    assert "Backward was not recorded: KeyError" in gap.cause
    assert "Zanzibar" not in gap.cause
    assert not gap.changes_job
