"""A marker is planted in the data and secrets around the job, and real rehearsals must pass on neither."""

import copy
import csv
import json
import subprocess
from pathlib import Path

import pytest

import diagnose
from diagnose.cli.app import run
from diagnose.engine.registry import render
from diagnose.engine.selection import Selection
from diagnose.plugin import html, jobs  # noqa: F401 - pytester would forget them
from diagnose.privacy import Disclosure, shareable
from diagnose.records import saved
from diagnose.reports import junit, sarif
from support.jobs import CLASSIFIER, LANGUAGE_MODEL, OWN_LOOP, changed

MARKER = "Zanzibar"
ROW = f"patient {MARKER} said 'no' to the doctor"
IN_SOURCE, IN_ARGUMENTS, IN_ENVIRONMENT = "mine-Qx7-alone", "4f9c2b7e81d3a6f05c9e7b2d48a1f3c6", "hunter2!"
READS = "import csv, os, sys\nrows = list(csv.DictReader(open('rows.csv')))\ntext = rows[0]['text']\n"
LEAKY = f"""{READS}hub_token = "{IN_SOURCE}"
raise ValueError(f"cannot log in with {{hub_token}}, {{sys.argv[2]}} and {{os.environ['DB_PASSWORD']}} for {{text}}")
"""
ARGUMENTS = ["--wandb_key", IN_ARGUMENTS]
BEHAVIOUR = Selection(ignore=["host_memory"])


@pytest.fixture(autouse=True)
def project(rehearser, monkeypatch, tmp_path):
    borrowed = copy.copy(rehearser)
    borrowed.close = lambda: None
    monkeypatch.setattr("diagnose.engine.session.Rehearser", lambda: borrowed)
    monkeypatch.chdir(tmp_path)
    with open("rows.csv", "w", newline="") as stream:
        csv.writer(stream).writerows([["text", "grade"], *[[ROW, MARKER]] * 4])


@pytest.fixture
def leaky(monkeypatch):
    """The warm server has an older environment, so the job is told the variable's value in a file."""
    monkeypatch.setenv("DB_PASSWORD", IN_ENVIRONMENT)
    Path("inherited").write_text(IN_ENVIRONMENT)
    Path("train.py").write_text(changed(LEAKY, "os.environ['DB_PASSWORD']", "open('inherited').read()"))


def assert_no_secret(text):
    assert [each for each in (IN_SOURCE, IN_ARGUMENTS, IN_ENVIRONMENT) if each[:6] in text] == []


def assert_clean(text):
    assert_no_secret(text)
    assert MARKER not in text and "doctor" not in text


def everything(result):
    documents = (render("html", [result]), render("text", [result]), sarif.render([result]), junit.render([result]))
    return "\n".join([*documents, saved.dumps(shareable(result))])


@pytest.mark.parametrize("kind", ["text", "json", "sarif", "junit"])
def test_the_command_passes_on_no_secret_and_only_the_terminal_shows_data(kind, leaky, capsys):
    words = ["check", "train.py", "--select=setup,crash", "--format", kind, "--html", "report.html", "--", *ARGUMENTS]

    assert run(words) == 1

    said = "".join(capsys.readouterr())
    assert "cannot log in with" in said and "cannot log in with" in Path("report.html").read_text()
    assert_clean(Path("report.html").read_text())
    assert_no_secret(said)
    assert (MARKER in said) == (kind == "text")


def test_the_option_puts_the_data_in_and_a_later_report_takes_it_out_again(leaky, capsys):
    run(["check", "train.py", "--select=setup,crash", "--format", "json", "--include-data", "--", *ARGUMENTS])
    Path("saved.json").write_text(said := capsys.readouterr().out)
    assert json.loads(said)["findings"][0]["message"].endswith(f"***, *** and *** for {ROW}")
    assert_no_secret(said)

    run(["report", "saved.json", "--format", "json", "--html", "report.html"])

    assert_clean(capsys.readouterr().out + Path("report.html").read_text())


def test_neither_does_the_api_or_a_notebook_pass_them_on(leaky):
    report = diagnose.check("train.py", ARGUMENTS, select="setup,crash")
    report.save_html("report.html")

    assert_clean(f"{report} {vars(report)} {report._repr_mimebundle_()} {Path('report.html').read_text()}")
    assert MARKER in str(diagnose.check("train.py", ARGUMENTS, select="setup,crash", include_data=True))


def test_nor_does_pytest(leaky, pytester, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = [f"train.py --select setup,crash -- {' '.join(ARGUMENTS)} {more}" for more in ("", "--again")]
    Path("pytest.ini").write_text("[pytest]\ndiagnose_jobs =\n  " + "\n  ".join(lines))

    done = pytester.runpytest("-v", "--junitxml=junit.xml", "--diagnose-html=report.html")

    assert done.parseoutcomes()["failed"] == 2 and "cannot log in with" in Path("junit.xml").read_text()
    assert_clean(done.stdout.str() + Path("junit.xml").read_text() + Path("report.html").read_text())


@pytest.mark.parametrize(
    ("line", "kept"),
    [
        ("{'yes': 1}[rows[0]['grade']]", "KeyError: [hidden]"),
        ("rows[0]['sentence']", "KeyError: 'sentence'"),
        ("float(text)", "ValueError: could not convert string to float: [hidden]"),
        ("assert not text, rows[0]", "AssertionError: [hidden]"),
        ("raise RuntimeError('bad row %s' % (text * 30))", "RuntimeError: bad row [hidden]"),
        ("print('skipping\\t' + text); sys.exit(2)", "sys.exit(2) after printing"),
        ("sys.exit(f'no use for {text}')", "no use for [hidden]"),
        ("open(text + '.png')", "No such file or directory"),
        ("import datasets; datasets.ClassLabel(names=['a']).str2int(text)", "Invalid string class label [hidden]"),
        ("import pyarrow; pyarrow.array([1, text])", "Could not convert [hidden]"),
        ("import io, pyarrow.csv as c; c.read_csv(io.BytesIO(f'a\\n1,{text}'.encode()))", "CSV parse error"),
        ("import torch; torch.ones(2, 3) @ torch.ones(4, 5)", "shapes cannot be multiplied (2x3 and 4x5)"),
        ("import numpy; numpy.dtype(rows[0]['grade'])", "data type [hidden] not understood"),
        ("import datasets; datasets.Dataset.from_list(rows).select_columns(['txt'])", "['txt'] not in the dataset"),
        ("import transformers; transformers.IntervalStrategy('step')", "one of ['no', 'steps', 'epoch']"),
        ("(lambda: 0)(**{rows[0]['grade']: 1})", "got an unexpected keyword argument [hidden]"),
        ("csv.DictReader.__next__(**{rows[0]['grade']: 1})", "has no argument `[hidden]`"),
        ("csv.DictReader.__next__(**{'warm_up': 1})", "has no argument `warm_up`"),
        ("import torch; torch.ones(2).view(**{rows[0]['grade']: 1})", "got ([hidden]=int, )"),
        ("text.shape", "'str' object has no attribute 'shape'"),
        (f"more = ['a row about {MARKER}', 'w1 w2']; more[2]", "IndexError: list index out of range"),
    ],
    ids=lambda value: value[:24].replace(MARKER, ""),
)
def test_a_message_keeps_its_wording_and_loses_the_data(line, kept, check, make_job):
    result = check(make_job(READS + line), selection=BEHAVIOUR)

    assert_clean(everything(result))
    public = shareable(result)
    assert kept in " ".join([*(each.message for each in public.findings), *(p.reason or "" for p in public.probes)])


def test_an_exception_that_the_job_caught_is_named_without_its_data(check, make_job):
    script = changed(
        OWN_LOOP,
        "print(net(torch.ones(2, 4)))",
        "try: net(torch.ones(2, 4)) + float(text)\n            except ValueError: pass",
    )

    result = check(make_job(READS + script), selection=BEHAVIOUR)

    assert "could not convert string to float: [hidden], and caught that" in " ".join(everything(result).split())
    assert_clean(everything(result))


def test_the_values_of_labels_are_data_too(check, make_job):
    Path("offset").write_text("7731")
    script = changed(CLASSIFIER, '"grade": n % 2', '"grade": n % 2 + int(open("offset").read())')

    result = check(make_job(script), selection=BEHAVIOUR)

    assert "7731 to 7732" in everything(Disclosure(include_data=True).applied_to(result))
    assert result.findings[0].fix.status == "verified" and "- 7731" in result.findings[0].fix.diff
    assert "773" not in saved.dumps(shareable(result)) + render("text", [result])


def test_so_is_a_class_that_gives_its_name_to_a_score(check, make_job):
    script = changed(CLASSIFIER, '"mistakes"', "f\"f1_{rows[0]['grade']}\"")
    script = changed(script, "eval_steps=4,", 'eval_steps=4, save_steps=4, metric_for_best_model="f1",')

    result = check(make_job(READS + script), selection=BEHAVIOUR)

    assert MARKER in result.findings[0].message and "`accuracy`, `[hidden]`" in shareable(result).findings[0].message
    assert_clean(everything(result))


def test_the_picture_shows_positions_kinds_and_special_tokens(check, make_job):
    (row,) = shareable(check(make_job(LANGUAGE_MODEL), selection=BEHAVIOUR)).pictures.example

    assert [(each.text, each.supervised, each.padding, each.repeats) for each in row.tokens] == [
        ("", False, False, 10),
        ("", True, False, 5),
        ("[EOS]", True, False, 1),
        ("[PAD]", False, True, 3),
    ]


def test_only_the_patch_and_the_files_are_exact(capfdbinary):
    script = changed(CLASSIFIER, '    eval_strategy="steps",\n', "", "=4,", f'=4, hub_token="{IN_SOURCE}",')
    for name in ("train.py", "patched.py"):
        Path(name).write_text(script)

    run(["check", "train.py", "--select=eval", "--diff", "--html", "report.html"])
    patch, report = capfdbinary.readouterr()
    subprocess.run(["patch", "--fuzz=0", "patched.py"], input=patch, check=True)
    run(["check", "train.py", "--select=eval", "--fix", "--format", "json"])

    assert IN_SOURCE.encode() in patch and Path("patched.py").read_text() == Path("train.py").read_text() != script
    assert_no_secret((report + capfdbinary.readouterr().out).decode() + Path("report.html").read_text())
