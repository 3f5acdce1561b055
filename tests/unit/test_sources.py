import ast
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from diagnose.fixes.apply import NotWritten, write_job
from diagnose.fixes.editor import Editor
from diagnose.fixes.patch import Patch
from diagnose.jobs.job import Job, load_job
from diagnose.jobs.notebook import Notebook
from diagnose.jobs.program import Program
from diagnose.jobs.source import Edit, Source
from diagnose.records.errors import UsageError
from diagnose.records.evidence import Site
from support.files import notebook


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.py", b"", "is empty"),
        ("a.py", b"# only a comment", "holds no code"),
        ("a.py", b"\x7fELF\0\0", "binary"),
        ("a.py", "x = 1".encode("utf-16"), "UTF-16"),
        ("a.py", b"x = '\xe9'", "Save it as UTF-8"),
        ("a.py", b"x = 1\ndef f(:", r"not valid Python.*line 2"),
        ("a.py", b"x = 1\nreturn x", r"not valid Python.*line 2"),
        ("a.ipynb", b'{"cells": [', "not valid JSON"),
        ("a.ipynb", b"\n<!DOCTYPE html>\n<html>", "web page. Download the raw file"),
        ("a.ipynb", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("a.ipynb", b"[1]", "not a version 4 notebook"),
        ("a.ipynb", notebook("md: a", "", "y = 2\nz = = 3").encode(), "cell 3, line 2"),
        ("a.yaml", b"a: 1", "config file"),
    ],
)
def test_unreadable_input_names_the_cause(name, content, message, make_job):
    with pytest.raises(UsageError, match=message):
        make_job(content, name=name)


@pytest.mark.parametrize(("name", "message"), [("absent.py", "does not exist"), (".", "not a regular file")])
def test_a_path_that_is_no_file_is_refused(name, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        load_job(name, cwd=tmp_path)


def test_a_cell_that_does_not_parse_leaves_the_others_readable(make_job):
    source = make_job(notebook("x = 1", "md: a", "def f():\nreturn x\ny = 2", "print(y)"), name="a.ipynb").entry

    assert [source.position(each.line) for each in source.damage] == [(3, 2)]
    assert [node.lineno for node in source.tree.body] == [1, 2, 5]


def test_magics_are_masked_and_python_that_looks_like_them_is_not(make_job):
    cell = 'a = (7\n% 4)\ntext = """\n!keep\n"""\nfor n in [1]:\n    !echo {n} \\\n more\nfiles = !ls\nlen?\nb = 1'

    source = make_job(notebook(cell), name="a.ipynb").entry

    assert "% 4)" in source.code and "!keep" in source.code
    assert source.tree.body[-1].lineno == 11


def test_a_percent_script_may_hold_magics(make_job):
    assert len(make_job("# %%\n%matplotlib inline\nx = 1\n").entry.tree.body) == 2


LINES = st.lists(st.text('ab é"\\\t\u2028', max_size=5), min_size=1, max_size=4).map("\n".join)


@given(st.lists(LINES, min_size=1, max_size=3), st.sampled_from([None, 1, 4]), st.booleans(), LINES, st.data())
def test_a_notebook_edit_equals_saving_the_edited_notebook(cells, indent, escaped, inserted, data):
    def saved(texts):
        records = [{"source": (text + "z").split("\n"), "cell_type": "code", "outputs": ["é"]} for text in texts]
        for record in records:
            record["source"] = [line + "\n" for line in record["source"][:-1]] + record["source"][-1:]
        return json.dumps({"cells": records}, indent=indent, ensure_ascii=escaped).encode()

    index = data.draw(st.integers(0, len(cells) - 1))
    at = data.draw(st.integers(0, len(cells[index])))
    offset = sum(len(cell) + 2 for cell in cells[:index]) + at
    expected = saved([*cells[:index], cells[index][:at] + inserted + cells[index][at:], *cells[index + 1 :]])

    edited = Notebook(Path("a"), saved(cells)).edited([Edit("a", offset, offset, inserted)]).raw

    assert edited == expected if indent else json.loads(edited) == json.loads(expected)


@given(st.lists(st.tuples(st.integers(0, 20), st.integers(0, 3), st.text("XY\n", max_size=3)), max_size=5))
def test_rebased_edits_give_the_same_text_as_editing_in_turn(changes):
    patch = Patch(Job("a", Source(Path("a"), b"0123456789\nabcdefghij\n")))
    for start, length, text in changes:
        current = patch.job().entry.text
        start, end = min(start, len(current)), min(start + length, len(current))
        if rebased := patch.rebase([Edit("a", start, end, text)]):
            patch = patch.plus(rebased)
            assert patch.job().entry.text == current[:start] + text + current[end:]


def test_lines_of_a_patched_copy_map_back(make_job):
    job = make_job("a = 1\nb = 2\nc = 3\n")
    file = str(job.entry.path)
    patch = Patch(job, (Edit(file, 5, 5, "\nx = 0\ny = 0"),))

    assert [patch.original_site(Site(file, line)).line for line in (1, 4, 5)] == [1, 2, 3]


def test_writing_keeps_permissions_and_links(make_job, tmp_path):
    make_job("a = 1\n", name="real.py")
    (tmp_path / "real.py").chmod(0o751)
    (tmp_path / "link.py").symlink_to("real.py")
    job = load_job("link.py", cwd=tmp_path)

    write_job(job, job.edited([Edit(str(job.entry.path), 4, 5, "2")]))

    assert (tmp_path / "link.py").is_symlink() and (tmp_path / "real.py").read_text() == "a = 2\n"
    assert (tmp_path / "real.py").stat().st_mode & 0o777 == 0o751


def test_a_file_that_changed_meanwhile_is_not_overwritten(make_job, tmp_path):
    job = make_job("a = 1\n")
    (tmp_path / "train.py").write_text("newer")

    with pytest.raises(NotWritten, match="changed while"):
        write_job(job, job.edited([Edit(str(job.entry.path), 4, 5, "2")]))

    assert [path.read_text() for path in tmp_path.iterdir()] == ["newer"]


def test_an_indented_cell_runs_as_in_ipython_and_keeps_its_columns(make_job):
    cells = " !pip install x\nimport os", "  # why\n  if os:\n      size = 8\n  print(size)", " %%time\n y = 1"
    job = make_job(notebook(*cells), name="a.ipynb")
    program = Program(job)

    edited = job.edited(Editor(program).replace(program.nodes(ast.If)[0].body[0].value, "4")).entry

    assert (job.entry.damage, len(job.entry.tree.body)) == ([], 5)
    assert edited.text == job.entry.text.replace("8", "4")
