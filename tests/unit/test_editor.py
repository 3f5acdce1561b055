import ast

import pytest

from diagnose.fixes.editor import Editor
from diagnose.jobs.program import Program


@pytest.fixture
def edit(make_job):
    def apply(code, change, *arguments):
        job = make_job(code, *arguments)
        program = Program(job)
        return job.edited(change(Editor(program), program.calls("f")[0])).entry.text

    return apply


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("f()", 'f(k="v")'),
        ("f('é', 2)", "f('é', 2, k='v')"),
        ("f((1 + 2))", 'f((1 + 2), k="v")'),
        ("f(\n  a,  # why\n)", 'f(\n  a,  # why\n  k="v",\n)'),
        ("f(\r\n\ta  # why\r\n)", 'f(\r\n\ta,  # why\r\n\tk="v"\r\n)'),
        ("f(k=1)  # why", 'f(k="v")  # why'),
        ("K = 1\nf(k=K)", 'K = "v"\nf(k=K)'),
        ("K = 1\nf(k=K, j=K)", 'K = 1\nf(k="v", j=K)'),
        ("o = {'k': 1}\nf(**o)", "o = {'k': 'v'}\nf(**o)"),
        ("p.add_argument('--k', default=1)\nf(k=a.k)", "p.add_argument('--k', default='v')\nf(k=a.k)"),
    ],
)
def test_setting_a_keyword_follows_the_layout(before, after, edit):
    assert edit(before, lambda editor, call: editor.set_keyword(call, "k", "v")) == after


def test_an_option_on_the_command_line_is_not_overridden(edit):
    assert edit("f(k=a.k)", lambda editor, call: editor.set_keyword(call, "k", 2), "--k=1") == "f(k=a.k)"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("f(k=1)", "f()"),
        ("f(k=1, b=2)", "f(b=2)"),
        ("f(a, k=1)", "f(a)"),
        ("f(\n  k=[1,\n  2],\n  b=2,\n)", "f(\n  b=2,\n)"),
        ("f(\n  k=1,  # why\n)", "f(\n  # why\n)"),
        ("o = {'a': 1, 'k': 2}\nf(**o)", "o = {'a': 1}\nf(**o)"),
        ("o = {}\no['k'] = 1\nf(**o)", "o = {}\nf(**o)"),
        ("o = {}\nif x:\n    o['k'] = 1\nf(**o)", "o = {}\nif x:\n    pass\nf(**o)"),
    ],
)
def test_removing_a_keyword_leaves_the_rest(before, after, edit):
    assert edit(before, lambda editor, call: editor.remove(editor.program.keywords(call)["k"])) == after


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("import lib as x\nf()", "import lib as x\nx.M()"),
        ("from lib import M as Mine\nf()", "from lib import M as Mine\nMine()"),
        ("from lib import A, Z\nf()", "from lib import A, M, Z\nM()"),
        ("from lib import (\n    A,\n)\nf()", "from lib import (\n    A,\n    M,\n)\nM()"),
        ("import os\nf()", "import os\nfrom lib import M\nM()"),
    ],
)
def test_a_name_is_imported_the_way_the_file_does(before, after, edit):
    def use(editor, call):
        spelling, imports = editor.imported("lib", "M", call)
        return imports + editor.replace(call.func, spelling)

    assert edit(before, use) == after
    ast.parse(after)
