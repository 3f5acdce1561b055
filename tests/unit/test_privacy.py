"""What is taken out of hand-built results. Real rehearsals are in the integration tests."""

import subprocess
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from diagnose.cli.app import run
from diagnose.jobs.program import Program
from diagnose.jobs.source import unified_diff
from diagnose.privacy import shareable
from diagnose.privacy.diffs import changed_in_place
from diagnose.privacy.sorting import DataSorter
from diagnose.probe import Case
from diagnose.records import saved
from diagnose.records.evidence import Evidence, Objection, Quotation
from support.results import failures, healthy

ROW = "Zanzibar is where the patient lives, as of last year"


def said_by_a_rule(message, evidence, job):
    sorter = DataSorter(job)
    sorter.see(Case(Program(job), evidence))
    return shareable(sorter.noted_in(replace(healthy(), rehearsal=[message]))).rehearsal[0]


@pytest.mark.parametrize(
    ("quote", "public"),
    [
        (lambda text: f"it said {text}.", "it said bad row [hidden]."),
        (lambda text: f"it said {text[:40]}, and more", "it said bad row [hidden], and more"),
        (lambda text: f"it ended in {text[-35:]!r}", "it ended in '[hidden]'"),
        (lambda text: "the patient is a word of ours here", "the patient is a word of ours here"),
    ],
)
def test_any_rule_may_quote_any_long_part_of_an_exception(quote, public, make_job):
    evidence = Evidence(quotations=[Quotation(f"bad row {ROW}")])

    assert said_by_a_rule(quote(f"bad row {ROW}"), evidence, make_job("raise ValueError(f'bad row {row}')")) == public


def test_a_word_of_a_row_is_not_spared_for_being_a_name_in_the_code(make_job):
    evidence = Evidence(quotations=[Quotation(text := "bad row Ann has cancer stage two")])
    job = make_job("stage = row['cancer']\nraise ValueError(f'bad row {row}')")

    assert said_by_a_rule(f"it said: {text}", evidence, job) == "it said: bad row [hidden]"


def native(text, error_type="TypeError"):
    return Evidence(quotations=[Quotation(text, error_type, raised_by="native code")])


REPEATING_A_KEYWORD = [
    "f() got an unexpected keyword argument '{}'",
    "f() got an unexpected keyword argument '{}'. Did you mean 'rate'?",
    "dict() got multiple values for keyword argument '{}'",
    "'{}' is an invalid keyword argument for print()",
    "view() received an invalid combination of arguments - got ({0}=int, ), but expected one of: * (torch.dtype dtype) "
    "didn't match because some of the keywords were incorrect: {0} * (tuple of ints size)",
    "f(): incompatible function arguments. These are supported: 1. (arg0: bool) -> bool Invoked with: kwargs: {}",
]


@pytest.mark.parametrize("wording", REPEATING_A_KEYWORD)
@pytest.mark.parametrize("value", ["Zanzibar", "7731", "Zanzibar's own way", "Smith, Ann", "--zanzibar", "☂", ROW])
def test_a_keyword_that_came_from_the_data_is_hidden(wording, value, make_job):
    text = wording.format(value)

    public = said_by_a_rule(text, native(text), make_job("f(**{row['grade']: 1})"))

    assert public.replace("'", "") == wording.format("[hidden]").replace("'", "")


@pytest.mark.parametrize("wording", REPEATING_A_KEYWORD)
def test_a_keyword_of_the_source_is_shown(wording, make_job):
    text = wording.format("warm_up")

    assert said_by_a_rule(text, native(text), make_job("f(warm_up=1)")) == text


@pytest.mark.parametrize(
    ("code", "arguments", "file", "public"),
    [
        ("f(warm_up=1)", [], None, "warm_up"),
        ("f(**{'warm_up': 1})", [], None, "warm_up"),
        ("for name in ['decay', 'warm_up']: f(**{name: 1})", [], None, "warm_up"),
        ("parser.add_argument('--warm-up')", [], None, "warm_up"),
        ("f(**options)", ["+optimizer.warm_up=1"], None, "warm_up"),
        ("f(**load('run.yaml'))", [], "run.yaml", "warm_up"),
        ("f(**load(sys.argv[1]))", ["config.json"], "config.json", "warm_up"),
        ("f(**load('labels.json'))", [], "labels.json", "[hidden]"),
        ("Dataset.from_dict({'grade': ['warm_up']})", [], None, "[hidden]"),
    ],
)
def test_a_rule_may_repeat_a_keyword_only_if_code_or_settings_spell_it(code, arguments, file, public, make_job):
    job = make_job(code, *arguments)
    if file:
        (job.cwd / file).write_text('{"warm_up": 1}')

    said = said_by_a_rule("Remove `warm_up`.", native("f() got an unexpected keyword argument 'warm_up'"), job)

    assert said == f"Remove `{public}`."


@pytest.mark.parametrize(
    "text",
    [
        "forward() got an unexpected keyword argument 'token_type_ids'",
        "forward() missing 1 required positional argument: 'targets'",
        "to() received an invalid combination of arguments - got (Tensor, list), but expected (bool copy = False)",
    ],
)
def test_the_names_that_a_library_gives_stay(text, make_job):
    assert said_by_a_rule(text, native(text), make_job("pass")) == text


@pytest.mark.parametrize(("code", "public"), [("eval(row['grade'])", "[hidden]"), ("print(Zanzibar)", "'Zanzibar'")])
def test_an_undefined_name_is_shown_only_if_the_code_spells_it(code, public, make_job):
    text = "name 'Zanzibar' is not defined"

    assert said_by_a_rule(text, native(text, "NameError"), make_job(code)) == f"name {public} is not defined"


def test_a_word_that_only_ends_like_a_measure_spares_no_number(make_job):
    evidence = Evidence(quotations=[Quotation(text := "unexpected 7731")])

    assert said_by_a_rule(text, evidence, make_job("raise ValueError(f'unexpected {age}')")) == "unexpected [hidden]"


def test_the_targets_refusal_of_a_setting_stays_whole(make_job):
    refusal = Objection("argument", "tf32", "ValueError: --tf32 requires Ampere or a newer GPU arch", None)

    assert said_by_a_rule(refusal.message, Evidence(objections=[refusal]), make_job("pass")) == refusal.message


def test_an_exception_in_any_field_of_the_evidence_is_traced(make_job):
    spot = f"the loss (KeyError: {ROW!r})"

    assert "Zanzibar" not in said_by_a_rule(f"could not observe {spot}", Evidence(unjudged=[spot]), make_job("pass"))


@pytest.mark.parametrize(
    ("message", "public"),
    [
        (f"The job stops with KeyError: '{ROW}'", "The job stops with KeyError: [hidden]"),
        (f"the job raised Odd: {ROW}, which the rehearsal's", "the job raised Odd: [hidden], which the rehearsal's"),
        (f"the job called sys.exit(2) after printing '{ROW}'", "the job called sys.exit(2) after printing [hidden]"),
        (f"a file is missing (No such file: '{ROW}'). Run", "a file is missing ([hidden]). Run"),
        ("The labels run from 7 to 11, and it takes 0 to 4.", "The labels run from [hidden], and it takes 0 to 4."),
        ("All 16 training rows have class 7.", "All 16 training rows have class [hidden]."),
    ],
)
def test_a_result_of_the_first_release_loses_what_its_messages_quote(message, public):
    result = failures()["labels"]
    result.findings[0].message, result.findings[0].evidence = message, {"labels_out_of_range": [11]}

    (finding,) = shareable(saved.loads(saved.dumps(result), "saved.json")[0]).findings

    assert (finding.message, finding.evidence) == (public, {"labels_out_of_range": "[hidden]"})


LINES = st.lists(st.sampled_from(["a\n", "b\n", "-- c\n", "++ d\n", "\n"]), max_size=6)


@given(LINES, LINES, LINES, LINES)
def test_a_diff_still_applies_if_only_its_context_holds_a_secret(tmp_path_factory, one, two, three, four):
    kept = ["SECRET\n", *(f"{number}\n" for number in range(8))]
    before, after = "".join([*one, *kept, *two]), "".join([*three, *kept, *four])
    (file := tmp_path_factory.mktemp("patched") / "train.py").write_text(before)

    diff = changed_in_place(unified_diff("train.py", before, after), lambda text: text.replace("SECRET", "***"))

    subprocess.run(["patch", "--fuzz=0", "--force", file], input=diff.encode(), check=True, capture_output=True)
    assert "SECRET" not in diff and file.read_text() == after


def test_a_mistyped_option_and_a_bug_of_ours_show_no_secret(monkeypatch, capsys):
    monkeypatch.setenv("DB_PASSWORD", "hunter2!")
    monkeypatch.setattr("diagnose.engine.session.Session.check", lambda *given: {}[f"hunter2! {given[3][1]}"])

    assert run(["profile", "train.py", "hunter2!"]) == 2
    assert run(["check", "train.py", "--", "--token", "open-sesame"]) == 4

    said = capsys.readouterr().err
    assert "hunter2" not in said and "(***)" in said and "KeyError: '*** ***'" in said


def test_a_private_report_cannot_include_the_data(capsys):
    assert run(["check", "train.py", "--private", "--include-data"]) == 2
    assert "Choose one of them" in capsys.readouterr().err
