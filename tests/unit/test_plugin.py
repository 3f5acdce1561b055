"""Miniature pytest sessions. Jobs get the static pass, or a hand-built result."""

import json
import sys
from xml.etree import ElementTree

# pytester forgets what a session imports, and these cannot be imported twice.
import memray  # noqa: F401
import pytest

import diagnose
from diagnose.engine.session import Session
from diagnose.plugin import benchmarks, budgets, html, jobs  # noqa: F401
from support.results import failures, healthy

HEALTHY = "open('ran', 'w')\nfrom transformers import TrainingArguments\nTrainingArguments(use_cpu=True)\n"
FAULTY = HEALTHY.replace("use_cpu", "no_cuda")
STATIC = "--diagnose-options=--static"


@pytest.fixture(autouse=True)
def project(pytester):
    pytester.makepyfile(train=FAULTY, good=HEALTHY, test_other="def test_other(): pass")
    yield
    assert not list(pytester.path.rglob("ran")), "a job was really run"


@pytest.fixture
def answers(monkeypatch):
    """Results by the job's name. `asked` has each check's name, options and arguments."""

    class Answers(dict):
        asked = []  # noqa: RUF012

    def check(_, plan, name, arguments):
        known.asked.append((name, plan.choices.device, arguments))
        return known.get(name) or healthy(name)

    known = Answers()
    monkeypatch.setattr(Session, "check", check)
    return known


def test_a_failure_reads_like_the_terminal_and_reaches_junit(pytester):
    done = pytester.runpytest("--diagnose", "train.py", "good.py", STATIC, "--junitxml=out.xml")

    done.assert_outcomes(failed=1, passed=1, skipped=16)
    done.stdout.fnmatch_lines(
        ["*_ train.py: setup _*", "error?setup-unknown-argument? train.py:3", "*+ *use_cpu=True*"]
    )
    assert "use_cpu" in ElementTree.parse(pytester.path / "out.xml").find(".//testcase[@name='setup']/failure").text


@pytest.mark.parametrize(
    ("words", "outcomes"),
    [
        (["train.py", "good.py", "-k", "good and setup"], {"passed": 1, "deselected": 17}),
        (["train.py::setup"], {"failed": 1}),
        (["test_job.py"], {"failed": 1, "skipped": 8}),
        (["package/train.py"], {"failed": 1, "skipped": 8}),
        (["train.py", "--doctest-modules"], {"failed": 1, "skipped": 8}),
        (["train.py", "checks"], {"failed": 1, "passed": 1, "skipped": 8}),
        (["notes.json"], {"failed": 9}),
    ],
)
def test_named_files_are_jobs_and_are_never_imported(words, outcomes, pytester):
    files = {"test_job": FAULTY, "package/train": FAULTY, "package/__init__": "from . import train"}
    pytester.makepyfile(**files, **{"checks/test_real": "def test_real(): pass"})
    pytester.makefile(".json", notes="{")

    pytester.runpytest("--diagnose", STATIC, *words).assert_outcomes(**outcomes)


def test_an_inconclusive_probe_fails_and_a_job_is_rehearsed_once(answers, pytester):
    answers["train.py"] = healthy(labels="inconclusive", placement="not_applicable")

    done = pytester.runpytest("--diagnose", "train.py", "--diagnose-options=--device t4 -- --lr 3", "-rs")

    done.assert_outcomes(passed=7, failed=1, skipped=1)
    done.stdout.fnmatch_lines(["*not a pass: labels had its reasons", "SKIPPED*train.py:1: placement: placement had*"])
    assert answers.asked == [("train.py", "t4", ["--lr", "3"])]


@pytest.mark.parametrize(
    ("words", "passed"), [([], 28), (["."], 29), (["train.py"], 18), (["checks"], 1), (["train.py::eval"], 2)]
)
def test_the_ini_file_lists_jobs_with_their_options(words, passed, answers, pytester):
    pytester.makepyfile(**{"checks/test_real": "def test_real(): pass"})
    pytester.makeini("[pytest]\ntestpaths = checks\ndiagnose_jobs =\n  [gt][or]*.py\n  train.py --device t4 -- -x")

    pytester.runpytest(*words).assert_outcomes(passed=passed)

    if not words:
        assert answers.asked == [("good.py", None, []), ("train.py", None, []), ("train.py", "t4", ["-x"])]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--diagnose"], "needs files to check"),
        (["train.py", STATIC], "needs --diagnose"),
        (["train.py", "--diagnose-html=report.html"], "add --diagnose"),
        (["train.py", STATIC, "-o", "diagnose_jobs=good.py"], "add --diagnose"),
        (["--diagnose", "--pyargs", "train"], "train does not exist"),
        (["--diagnose", "train.py", "--diagnose-options=--fix"], "Tests change no file"),
        (["--diagnose", "train.py", "--diagnose-options=--watch"], "A test must end"),
        (["--diagnose", "train.py", "--diagnose-options=--device t5"], "No device is called 't5'"),
        (["--diagnose", "train.py", "--diagnose-options=--epochs 3"], "--epochs"),
        (["--diagnose", "train.py", "--diagnose-options=--html a"], "--diagnose-html"),
        (["--diagnose", "train.py", "--diagnose-html=good.py"], "is not a report"),
        (["-o", "diagnose_jobs=configs/*.yaml"], "matches no file"),
    ],
)
def test_bad_usage_stops_before_anything_is_collected(words, message, pytester):
    done = pytester.runpytest(*words)

    assert done.ret == pytest.ExitCode.USAGE_ERROR
    assert message in done.stderr.str()


def test_workers_each_take_whole_jobs_and_fill_one_report(pytester):
    pytester.makeconftest("""
        def pytest_runtest_logreport(report):
            if hasattr(report, "node"):
                print(f"\\nON {report.nodeid.partition('::')[0]} {report.node.gateway.id}")
    """)
    words = ["--diagnose", "train.py", "good.py", STATIC, "--diagnose-html=report.html", "--diagnose-private"]

    done = pytester.runpytest_subprocess(*words, "-n", "2")

    done.assert_outcomes(failed=1, passed=1, skipped=16)
    places = {tuple(line.split()[1:]) for line in done.outlines if line.startswith("ON ")}
    assert len(places) == len({worker for _, worker in places}) == 2
    page = (pytester.path / "report.html").read_text()
    assert page.count("<article") == 2 and "setup-unknown-argument" in page
    assert "no_cuda" not in page + done.stdout.str()


def test_unused_it_loads_one_small_module(pytester):
    pytester.makepyfile(test_other="""
        import sys

        def test_other(pytestconfig):
            assert [name for name in sys.modules if name.startswith("diagnose")] == ["diagnose", "diagnose.plugin"]
            assert not {"torch", "pydantic", "typer", "jinja2", "memray"} & sys.modules.keys()
            names = [name for name, _ in pytestconfig.pluginmanager.list_name_plugin()]
            assert [name for name in names if name.startswith("diagnose")] == ["diagnose"]
    """)  # fmt: skip

    pytester.runpytest_subprocess().assert_outcomes(passed=1)


def test_the_fixtures_checks_fail_with_their_findings_and_reach_the_report(pytester):
    pytester.makepyfile(test_other="""
        def test_good(diagnose):
            assert diagnose.check("good.py", static=True)

        def test_bad(diagnose):
            diagnose.check("train.py", static=True).assert_passed()
    """)  # fmt: skip

    done = pytester.runpytest("--diagnose-html=report.html")

    done.assert_outcomes(passed=1, failed=1)
    done.stdout.fnmatch_lines(["E*error?setup-unknown-argument? train.py:3"])
    assert (pytester.path / "report.html").read_text().count("<article") == 2


def test_a_report_is_true_only_if_it_passed(answers):
    answers.update({"train.py": failures()["eval"], "slow.py": healthy("slow.py", eval="inconclusive")})

    reports = [diagnose.check(name) for name in ("good.py", "train.py", "slow.py")]

    assert list(map(bool, reports)) == [True, False, False]
    assert repr(reports[2]) == "<Report of 'slow.py': eval inconclusive>"


@pytest.mark.parametrize(
    ("arguments", "options", "error", "message"),
    [
        (["absent.py"], {}, diagnose.UsageError, "does not exist"),
        ([3], {}, TypeError, "a path or a transformers Trainer"),
        (["train.py", "--lr 3"], {}, TypeError, "a list of words"),
        (["train.py"], {"fix": True}, TypeError, "no option 'fix'"),
        (["train.py"], {"timeout": -1}, diagnose.UsageError, "above 0"),
        (["train.py"], {"trust_remote_code": "no"}, diagnose.UsageError, "True or False"),
        (["train.py"], {"device": "cuda", "memory": 24}, diagnose.UsageError, "such as 24GiB"),
    ],
)
def test_the_api_refuses_bad_calls(arguments, options, error, message):
    with pytest.raises(error, match=message):
        diagnose.check(*arguments, **options)


@pytest.mark.parametrize("trusted", [False, True])
def test_the_api_trusts_remote_code_only_if_told_to(trusted, monkeypatch):
    def check(_, plan, *__):
        assert plan.choices.trust_remote_code is trusted
        return healthy()

    monkeypatch.setattr(Session, "check", check)

    assert diagnose.check("good.py", trust_remote_code=trusted)


def test_a_shared_server_ends_when_the_environment_changes(answers, monkeypatch):
    closed = []
    monkeypatch.setattr(Session, "close", lambda session: closed.append(session))
    shared = diagnose.Diagnose()
    shared.check("good.py")
    closed.clear()

    shared.check("good.py")
    assert not closed
    monkeypatch.setenv("LEARNING_RATE", "3")
    shared.check("good.py")
    assert closed


def marked(pytester, marker, body):
    pytester.makepyfile(test_other=f"import pytest\n@pytest.mark.{marker}\ndef test_it(diagnose):\n    {body}")
    return pytester.runpytest("--strict-markers")


@pytest.mark.parametrize(
    ("marker", "body", "lines"),
    [
        ('limit_host_memory("80 MiB")', "held = b'x' * 2**26", None),
        (
            'limit_host_memory("60 MiB")',
            "len(b'x' * 2**26)",
            [
                "The test needs 6? MiB of RAM (measured), and the limit is 60 MiB.",
                "*64 MiB  test_other.py:4, in test_it",
            ],
        ),
        (
            'limit_host_memory("60 MiB")',
            "import mmap; own = mmap.mmap(-1, 2**27, mmap.MAP_PRIVATE); own[::4096] = bytes(2**15); "
            "import time; time.sleep(0.2)",
            ["*1?? MiB  worker processes, and memory that libraries map themselves"],
        ),
        ('limit_host_memory("22 GiB")', "diagnose.check('host')", None),
        (
            'limit_host_memory("20 GiB")',
            "diagnose.check('host')",
            ["train.py needs 21 GiB of RAM (extrapolated), and the limit is 20 GiB.", "*20 GiB  data at train.py:8"],
        ),
        ('limit_device_memory("22 GiB")', "diagnose.check('device')", None),
        (
            'limit_device_memory("21 GiB")',
            "import diagnose; diagnose.check('device')",
            ["*needs 22 GiB on T4 (traced), and the limit is 21 GiB.", "*20 GiB  activations in layers.*.mlp"],
        ),
        ('limit_device_memory("1 GiB")', "diagnose.check('ipu')", ["*needs 1.5 GiB on IPU 0 (estimated)*"]),
        ('limit_device_memory("1 TiB")', "diagnose.check('slow')", ["*not fully checked, so this is not a pass*"]),
        ('limit_device_memory("1 TiB")', "diagnose.check('good.py')", ["No device memory was predicted*"]),
        ('limit_device_memory("1 TiB")', "pass", ["*it checked none*"]),
        ('limit_host_memory("1 TiB")', "raise KeyError('its own')", ["E*KeyError: 'its own'"]),
        ('limit_host_memory("24")', "pass", ["'24' is not a size*"]),
        ("limit_host_memory", "pass", ["*takes one size*"]),
    ],
)
def test_markers_hold_a_test_to_its_budget(marker, body, lines, answers, pytester):
    answers.update(failures(), slow=healthy(device_memory="inconclusive"))

    done = marked(pytester, marker, body)

    done.assert_outcomes(**{"failed" if lines else "passed": 1})
    done.stdout.fnmatch_lines(lines or [])
    assert sys.modules["diagnose.api"].listeners == []


@pytest.mark.filterwarnings("ignore:Can't compare")
def test_benchmarks_store_their_peak_and_fail_when_it_grows(pytester, monkeypatch):
    pytester.makepyfile(test_other="""
        import os

        def test_it(benchmark_memory):
            assert benchmark_memory(lambda size: len(bytearray(size << 20)), int(os.environ["SIZE"])) > 0
    """)  # fmt: skip

    def session(size, *words):
        monkeypatch.setenv("SIZE", str(size))
        monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)  # It would switch benchmarks off.
        return pytester.runpytest("--benchmark-max-time=0", "--benchmark-min-rounds=1", *words)

    session(40, "--benchmark-compare").stdout.fnmatch_lines(["*found no saved run*"])
    session(40, "--benchmark-save=first").stdout.fnmatch_lines(["*peak memory*", "*4? MiB  test_it"])
    (stored,) = json.loads(next(pytester.path.rglob("0001_first.json")).read_text())["benchmarks"]
    assert stored["extra_info"]["peak_memory_bytes"] >> 20 in (40, 41) and stored["stats"]["mean"] > 0
    session(42, "--benchmark-compare").assert_outcomes(passed=1)
    grown = session(50, "--benchmark-compare")
    grown.stdout.fnmatch_lines(["Peak memory rose to 5? MiB (measured), from 4? MiB in *0001_first.json*"])
    grown.assert_outcomes(failed=1)
    session(50, "--benchmark-compare", "--diagnose-memory-tolerance=40%").assert_outcomes(passed=1)
