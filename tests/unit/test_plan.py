import copy
import json
import os
from dataclasses import replace
from pathlib import Path

import pytest

import diagnose
from diagnose.cli.app import run
from diagnose.engine.planning.devices import DEFAULT_DEVICES, Device, DeviceList
from diagnose.engine.planning.fitting import Fit
from diagnose.engine.planning.rows import row_of
from diagnose.engine.planning.sharing import SharedRehearsals
from diagnose.engine.registry import render_plan
from diagnose.jobs.consequences import steers_alike
from diagnose.jobs.program import Program
from diagnose.memory.device.choice import presets
from diagnose.memory.device.trace import Allocations, Trace
from diagnose.records import plain
from diagnose.records.device_plan import Change, Cost, DevicePlan, Footprint, Row
from diagnose.records.evidence import Evidence, Site
from diagnose.records.result import Fix, Result, Suggestion, Time
from diagnose.records.sizes import GIB
from diagnose.rehearsal.core import Events
from diagnose.rehearsal.core.cards import Watch, decided, sized
from diagnose.rehearsal.events import JobEnds
from diagnose.rehearsal.modes import ModeName
from diagnose.rehearsal.protocol import Reply

CARDS = {name: presets()[name] for name in ("t4", "l4", "a100-80", "h100")}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "train.py").write_text("import torch\n")


@pytest.mark.parametrize(
    ("words", "text"),
    [
        ("", "diagnose plan INPUT"),
        ("absent.py", "absent.py does not exist"),
        ("train.py --device t4 a100", "listed with commas"),
        ("train.py --device t4,h10", "Did you mean h100?"),
        ("train.py --device t4,", "an empty name"),
        ("train.py --device ipu", "diagnose check INPUT --device ipu"),
        ("train.py --device cuda", "its memory is not known"),
        ("train.py --device t4,mac-24 --devices 2", "A Mac has one GPU"),
        ("train.py --price 2", "DEVICE=PER_HOUR"),
        ("train.py --price t4=1,20", "DEVICE=PER_HOUR"),
        *((f"train.py --price t4={price}", "a plain number") for price in ("", "$1", "-1", "nan", "inf")),
        ("train.py --price t5=1", "No device is called 't5'"),
        ("train.py --device t4 --price h100=2", "Add it to --device"),
        ("train.py --price a100=1 --price a100-40=2", "two prices"),
        ("train.py --format sarif", "text, json"),
        ("train.py --html train.py", "is not a report of diagnose"),
        ("train.py --seq-len 8", "--seq-len applies to configs"),
        ("train.py --private --include-data", "Choose one"),
    ],
)
def test_bad_usage_is_refused_before_any_rehearsal(words, text, capsys, monkeypatch):
    monkeypatch.setattr("diagnose.engine.session.Rehearser", None)

    assert run(["plan", *words.split()]) == 2
    assert text in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "error", "text"),
    [
        ({"price": "t4=1"}, diagnose.UsageError, "must map devices"),
        ({"price": {"t4": True}}, diagnose.UsageError, "a plain number"),
        ({"device": ["t4", "t5"]}, diagnose.UsageError, "'t5'"),
        ({"device": "t4,t5"}, diagnose.UsageError, "'t5'"),
        ({"static": True}, TypeError, r"plan\(\) has no option 'static'"),
    ],
)
def test_the_python_call_refuses_bad_options(options, error, text):
    with pytest.raises(error, match=text):
        diagnose.plan("train.py", **options)


def test_a_device_is_listed_once_and_priced_by_any_of_its_names():
    devices = DeviceList(["a100", "T4", "a100-40"], [("A100-40GB", "1.5")], {}).named

    assert [(each.label, each.price) for each in devices] == [("a100", 1.5), ("T4", None)]


def test_the_default_devices_gain_the_usual_one_and_those_with_a_price():
    listed = DeviceList([], [("v100", 1)], {})

    assert [each.label for each in listed.with_usual(presets()["mac-24"])] == ["mac-24", *DEFAULT_DEVICES, "v100"]
    assert [each.label for each in listed.with_usual(replace(CARDS["t4"], count=2))] == [*DEFAULT_DEVICES, "v100"]


def alike_after(ask):
    watch, events = Watch(CARDS["l4"], list(CARDS.values())), Events([])
    watch.listen(events)
    ask(watch.target)
    events.announce(JobEnds())
    return " ".join(list(CARDS)[place] for place in watch.likeness.alike)


def in_a_fork(target):
    if (pid := os.fork()) == 0:
        os._exit(target.capability >= (8, 0))
    os.waitpid(pid, 0)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(
    ("ask", "alike"),
    [
        (lambda target: (target.kind, target.count), "t4 l4 a100-80 h100"),
        (lambda target: plain.dumps(Trace(target)), "t4 l4 a100-80 h100"),
        (lambda target: target.capability >= (8, 0), "l4 a100-80 h100"),
        (lambda target: (9, 0) > target.capability, "t4 l4 a100-80"),  # noqa: SIM300
        (lambda target: target.capability[0], "l4 a100-80"),
        (lambda target: [*target.capability], "l4"),
        (lambda target: f"{target.name}", "l4"),
        (lambda target: decided(target, lambda card: card.memory < 30 * GIB), "t4 l4"),
        (copy.copy, "l4"),
        (lambda target: replace(target, count=2).kind, "l4"),
        (in_a_fork, ""),
    ],
)
def test_a_card_stays_alike_while_it_would_give_the_same_answers(ask, alike):
    assert alike_after(ask) == alike


NAME, CAPABILITY, MEMORY = ("get_device_name", "L4", "H100"), ("get_device_capability", (8, 9), (9, 0)), "total_memory"


@pytest.mark.parametrize(
    ("code", "question", "is_alike"),
    [
        ("print('On', torch.cuda.get_device_name(0))", NAME, True),
        ("name = torch.cuda.get_device_name()\nlogger.info(f'On {name}')", NAME, True),
        ("batch = 8 if 'A100' in torch.cuda.get_device_name() else 2", NAME, True),
        ("batch = 8 if 'H100' in torch.cuda.get_device_name() else 2", NAME, False),
        ("name = torch.cuda.get_device_name()\nprint(name)\nbatch = BATCHES[name]", NAME, False),
        ("name = f'{torch.cuda.get_device_name()}'\nif 'H' in name: pass", NAME, False),
        ("name = torch.cuda.get_device_name()\nuse(**globals())", NAME, False),
        ("self.name = torch.cuda.get_device_name()", NAME, False),
        ("print(torch.cuda.get_device_name(), file=buffer)", NAME, False),
        ("print(choose(torch.cuda.get_device_name()))", NAME, False),
        ("print(under_another_name())", NAME, False),
        ("train(half=torch.cuda.get_device_capability()[0] >= 8)", CAPABILITY, True),
        ("major, minor = torch.cuda.get_device_capability()\nif major >= 8: pass", CAPABILITY, True),
        ("major, minor = torch.cuda.get_device_capability()\nif major >= 9: pass", CAPABILITY, False),
        ("major, minor = torch.cuda.get_device_capability()\nmajor -= 1\nif major >= 8: pass", CAPABILITY, False),
        ("size = round(card.total_memory / 1024**3, 3)\nprint(f'{size} GB')", (MEMORY, 24 * GIB, 80 * GIB), True),
        ("train(card.total_memory / 2**30 > 16)", (MEMORY, 24 * GIB, 80 * GIB), True),
        ("train(card.total_memory / 2**30 > 40)", (MEMORY, 24 * GIB, 80 * GIB), False),
        ("batch = int(card.total_memory / 1e9)\ntrain(batch)", (MEMORY, 24 * GIB, 80 * GIB), False),
    ],
)
def test_an_answer_counts_only_as_far_as_it_steers_the_job(code, question, is_alike, make_job):
    job, (name, *answers) = make_job(code), question

    assert steers_alike(Program(job), name, Site(str(job.entry.path), 1), *answers) is is_alike


class AsksForAmpere:
    def __init__(self):
        self.asked = []

    def rehearse_together(self, job, modes, timeout, substitutes, target, ram_cap, others):
        self.asked.append(target.name)
        watch = Watch(target, others)
        trace = Trace(target, Allocations([0, 1 + (watch.target.capability >= (8, 0))]))
        sized(watch.target, lambda size: trace.allocations.size.append(size) or 2, lambda card: card.capability[0])
        return [Reply(Evidence(), trace=trace, likeness=watch.likeness)]


def test_a_shared_trace_is_the_one_that_each_card_would_give(make_job):
    rehearser = AsksForAmpere()
    shared = SharedRehearsals(rehearser, list(CARDS.values()))

    def trace(code, card):
        return shared.rehearse_together(make_job(code), [ModeName.TRACE], 1, {}, card)[0].trace

    traces = [trace("a = 1", card) for card in CARDS.values()]
    trace("a = 2", CARDS["h100"])

    assert [each.target for each in traces] == list(CARDS.values())
    assert [each.allocations.size for each in traces] == [[0, 1, 7], [0, 2, 8], [0, 2, 8], [0, 2, 9]]
    assert rehearser.asked == ["T4", "L4", CARDS["h100"].name]


@pytest.mark.parametrize(
    ("verdict", "cost"), [("fits", Cost(1.5, 12, [6, 24])), ("does_not_fit", Cost(1.5)), ("refused", Cost(1.5))]
)
def test_the_cost_is_of_all_gpus_and_only_of_a_job_that_can_run(verdict, cost):
    result = Result("train.py", error="why", time=Time(1, 7200, [3600, 14400]))

    assert row_of(Device("t4", CARDS["t4"], price=1.5), 4, Fit(result, verdict, [])).cost == cost


def row(device, verdict, change=None, **fields):
    hours = 3600 * len(device)
    time = Time(2, hours, [hours / 2, hours * 2], step_range_seconds=[1, 4]) if change or verdict == "fits" else None
    footprint = Footprint(123 * GIB, 79 * GIB, 1024)
    return Row(device, device, 1, verdict, footprint=footprint, change=change, time=time, **fields)


QLORA = Change("QLoRA, checkpointing, batch 1x128", True, 1, [Fix("Pack <the> weights.", False, "", "verified")], None)
BATCH = Change("batch 2x4", False, 1, [Fix("Use batches of 2.", True, "", "verified")], None)
PLAN = DevicePlan(
    "train.py",
    [
        row("t4", "does_not_fit", QLORA, cost=Cost(1, 2, [1, 4]), more_gpus=Suggestion(8, "FSDP2", GIB, 1)),
        row("l4", "does_not_fit", QLORA),
        row("v100", "refused", reason="It has no \x1b[31m kernel."),
        row("rtx6000-ada", "may_not_fit", BATCH, cost=Cost(99, 1234.5, [600, 2400])),
        row("h200", "fits", cost=Cost(9, 36, [18, 72])),
    ],
)


def test_the_table_keeps_to_80_columns_and_cuts_nothing():
    text = render_plan("text", PLAN)
    lines = [" ".join(line.split()) for line in text.splitlines()]

    assert max(map(len, text.splitlines())) <= 80
    assert "t4 too big 123/79.0 1,024 A* QLoRA, 2 h 2.00" in lines
    assert lines.count("checkpointing,") == lines.count("batch 1x128") == 2
    assert "rtx6000-ada may not fit 123/79.0 1,024 B batch 2x4 11 h 1,234" in lines
    assert "v100 refused 123/79.0 1,024 none found - -" in lines
    assert lines.count("A* Pack <the> weights.") == 1 and "* This changes what the model learns." in lines
    assert "Cheapest that learns the same: h200, at 36.00 (18.00 to 72.00)." in lines
    assert "8 x t4" in text and "\x1b" not in text


def test_the_page_has_each_row_and_escapes_the_jobs_text():
    page = render_plan("html", PLAN)

    assert page.count('<th scope="row">') == len(PLAN.devices)
    assert "Pack &lt;the&gt; weights." in page and "changes what is learnt" in page
    assert '<meta name="generator" content="diagnose">' in page[:512]


@pytest.mark.parametrize(
    ("rows", "status"),
    [
        ([row("t4", "does_not_fit", BATCH), row("h100", "fits")], 0),
        ([row("t4", "does_not_fit", BATCH), row("l4", "may_not_fit"), row("v100", "refused")], 1),
        ([row("t4", "unknown"), row("h100", "fits")], 3),
        ([row("h100", "fits", unchecked="its half precision was not checked")], 3),
    ],
)
def test_the_status_is_clean_only_for_a_fit_and_with_all_devices_answered(rows, status):
    plan = DevicePlan("train.py", rows)

    assert plan.exit_code == status
    assert [each["verdict"] for each in json.loads(plan.to_json())["devices"]] == [each.verdict for each in rows]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_saved_plan_is_rendered_as_the_fresh_one_was(encoding, capsys):
    Path("plan.json").write_text(json.dumps(json.loads(PLAN.to_json()), indent=2), encoding)

    assert run(["report", "plan.json"]) == 0
    assert capsys.readouterr().out == render_plan("text", PLAN) + "\n"
    assert run(["report", "plan.json", "--format", "json", "--html", "plan.html"]) == 0
    assert json.loads(capsys.readouterr().out) == json.loads(PLAN.to_json())
    assert Path("plan.html").read_text() == render_plan("html", PLAN)


SAVED = PLAN.to_json()


@pytest.mark.parametrize(
    ("content", "words", "text"),
    [
        (SAVED, "--private", "diagnose plan INPUT --private"),
        (replace(PLAN, includes_data=True).to_json(), "", "Give --include-data"),
        (SAVED, "--format sarif", "text, json"),
        (SAVED, "plan.json", "Give its file alone"),
        (SAVED[:200], "", "not one whole plan"),
        (f"{SAVED}\n{SAVED}", "", "holds several"),
        (f"[{SAVED}]", "", "not one whole plan"),
        (SAVED.replace("1234.5", "NaN"), "", "not one whole plan"),
        (SAVED.replace('"schema": 1', '"schema": 2'), "", "Upgrade"),
        (SAVED.replace('"refused"', '"maybe"'), "", "damaged at `devices.2.verdict`"),
        (SAVED.replace("[1, 4]", "[1]"), "", "impossible figures"),
        (SAVED.replace('"step_seconds": 2', '"step_seconds": 0'), "", "impossible figures"),
        (DevicePlan("train.py", []).to_json(), "", "are missing"),
    ],
    ids=lambda value: value[:20],
)
def test_a_saved_plan_that_cannot_be_rendered_is_refused_with_the_cause(content, words, text, capsys):
    Path("plan.json").write_text(content)

    assert run(["report", "plan.json", *words.split()]) == 2
    assert text in capsys.readouterr().err
