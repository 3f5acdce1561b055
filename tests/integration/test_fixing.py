import json

from diagnose.records.errors import ExitCode
from support.files import notebook
from support.jobs import CLASSIFIER, OWN_LOOP, changed

RENAMED = changed(CLASSIFIER, "eval_strategy", "evaluation_strategy")
ONE_OUTPUT = ("num_labels=2", "num_labels=1")


def test_one_run_reports_the_fault_behind_a_fault(check, make_job, tmp_path):
    script = changed(RENAMED, "eval_steps=4", "eval_steps=400")

    result = check(make_job(script))

    assert [(f.code, f.behind_fix, f.fix.status) for f in result.findings] == [
        ("setup-unknown-argument", False, "verified"),
        ("eval-too-rare", True, "verified"),
    ]
    assert (tmp_path / "train.py").read_text() == script


def test_fix_alone_writes_only_the_safe_fixes(check, make_job, tmp_path):
    script = changed(CLASSIFIER, *ONE_OUTPUT, ", compute_metrics=score", "")

    result = check(make_job(script), fix=True)

    assert {f.code: f.fix.applied for f in result.findings} == {
        "labels-single-output": False,
        "eval-metrics-unused": True,
    }
    assert (tmp_path / "train.py").read_text() == changed(CLASSIFIER, *ONE_OUTPUT)
    assert result.exit_code is ExitCode.FINDINGS


def test_switching_to_eval_mode_also_switches_back(check, make_job, tmp_path):
    check(make_job(changed(OWN_LOOP, "        net.eval()\n", "", "        net.train()\n", "")), fix=True)

    assert (tmp_path / "train.py").read_text() == OWN_LOOP


def test_a_job_that_runs_is_not_turned_into_one_that_crashes(check, make_job, tmp_path):
    script = changed(CLASSIFIER, '    eval_strategy="steps",\n', "", "1 - accuracy", "1 / 0")

    result = check(make_job(script), fix=True)

    crash, never_runs = result.findings
    assert (crash.code, crash.behind_fix) == ("eval-metrics-crash", True)
    assert (never_runs.fix.status, never_runs.fix.applied) == ("verified", False)
    assert (tmp_path / "train.py").read_text() == script


def test_diff_writes_nothing(check, make_job, tmp_path):
    result = check(make_job(RENAMED), fix=True, diff=True)

    assert '+    eval_strategy="steps",' in result.diff
    assert (tmp_path / "train.py").read_text() == RENAMED


def test_a_fix_keeps_the_bom_and_line_ends(check, make_job, tmp_path):
    def as_saved(text):
        return f"# café\n{text}".replace("\n", "\r\n").encode("utf-8-sig")

    check(make_job(as_saved(RENAMED)), fix=True)

    assert (tmp_path / "train.py").read_bytes() == as_saved(CLASSIFIER)


def test_a_notebook_is_fixed_in_its_cell(check, make_job, tmp_path):
    def cells(script):
        head, tail = script.split("args = ")
        return notebook("md: Title", head, f"%%time\nargs = {tail}")

    result = check(make_job(cells(RENAMED), name="job.ipynb"), fix=True)

    assert (result.findings[0].cell, result.findings[0].line) == (3, 5)
    assert (tmp_path / "job.ipynb").read_text() == cells(CLASSIFIER)
    assert json.loads((tmp_path / "job.ipynb").read_text())["nbformat"] == 4


def test_a_fix_lands_in_the_users_own_module(check, make_job, tmp_path):
    script = changed(
        CLASSIFIER, '    eval_strategy="steps",', "    **SETTINGS,", "import torch", "from evaluate import SETTINGS"
    )

    result = check(make_job(script, evaluate="SETTINGS = {'evaluation_strategy': 'steps'}  # mine\n"), fix=True)

    assert (result.findings[0].file, result.exit_code) == ("evaluate.py", ExitCode.CLEAN)
    assert (tmp_path / "evaluate.py").read_text() == "SETTINGS = {'eval_strategy': 'steps'}  # mine\n"


def test_a_value_from_the_command_line_gets_a_corrected_command_line(check, make_job):
    start, end = CLASSIFIER.index("args = "), CLASSIFIER.index("trainer = ")
    parsed = "from transformers import HfArgumentParser\n"
    parsed += "(args,) = HfArgumentParser(TrainingArguments).parse_args_into_dataclasses()\n"
    job = make_job(CLASSIFIER[:start] + parsed + CLASSIFIER[end:], "--eval_strategy", "steps", "--eval_steps", "900")

    (finding,) = check(job, fix=True).findings

    assert (finding.code, finding.fix.status, finding.fix.applied) == ("eval-too-rare", "verified", False)
    assert finding.fix.command == "diagnose check train.py -- --eval_strategy steps --eval_steps 8"
