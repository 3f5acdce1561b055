"""Every figure says which version of the job it describes, and the headline describes the file as it is."""

import re
from dataclasses import replace

import pytest

from diagnose.engine.findings import labelled_details
from diagnose.engine.registry import render
from diagnose.probe import Coverage
from diagnose.probes.device_memory.modules import by_part
from diagnose.records import pictures as drawn
from diagnose.records.result import Fixed, Memory
from diagnose.records.sizes import GIB
from diagnose.reports.html.page import figures_of
from diagnose.reports.html.verdict import verdict_of
from diagnose.reports.versions import When
from support.results import failures, healthy


def applied(result):
    result.findings[0].fix.applied = True
    return replace(result, probes=healthy().probes)


def text_of(result):
    return " ".join(render("text", [result]).split())


def with_device(result, **figures):
    device = replace(failures()["device"].fixed.memory.device, room_bytes=16 * GIB, **figures)
    return replace(result, memory=Memory(device))


@pytest.mark.parametrize("mode", failures())
@pytest.mark.parametrize("state", [applied, lambda result: result], ids=["applied", "proposed"])
def test_every_picture_of_a_job_with_a_fix_is_labelled(mode, state):
    for figure in figures_of(state(failures()[mode])):
        labels = (
            [key.name for key in figure.legend[:2]] if figure.name == "host" else [p.heading for p in figure.panels]
        )

        assert all(re.match("(?i)(before|with) the fixes", each) for each in labels), figure.name


@pytest.mark.parametrize("mode", ["device", "host", "ipu"])
def test_once_a_fix_is_written_nothing_is_red_below_the_green_headline(mode):
    result = applied(failures()[mode])

    (gauge,) = verdict_of(result).gauges

    assert (verdict_of(result).tone, gauge.tone, gauge.when) == ("good", "good", When.APPLIED)
    assert [(each.when, each.need.is_over, each.tone) for each in gauge.others] == [(When.BEFORE, True, "plain")]
    assert re.search(r"With the fixes, as the file is now: .* Before the fixes: [\d.]+ .iB too much", text_of(result))


@pytest.mark.parametrize(("mode", "name"), [("device", "modules"), ("host", "flame")])
def test_the_picture_that_explains_a_finding_stays_once_it_is_fixed(mode, name):
    figures = figures_of(applied(failures()[mode]))

    assert [panel.heading for each in figures if each.name == name for panel in each.panels] == [
        When.BEFORE,
        When.APPLIED,
    ]


def test_where_only_some_fixes_are_written_the_headline_is_of_that_file():
    result = failures()["device"]
    first = replace(result.findings[0], fix=replace(result.findings[0].fix, applied=True))
    device = replace(result.memory.device, peak_allocated_bytes=18 * GIB, headroom_bytes=-2 * GIB)
    result = replace(result, findings=[first, *result.findings], written=Fixed(Memory(device), drawn.Pictures()))

    assert verdict_of(result).headline == "Does not fit: 2 GiB too much on T4"
    assert "With the applied fixes, as the file is now: on T4, 2 GiB too much" in text_of(result)


def test_figures_that_took_a_fix_to_be_seen_do_not_pass_for_the_files():
    result = replace(failures()["device"], behind_fix=["device", "step"])

    assert verdict_of(result).headline == "Found 1 error"
    assert figures_of(result)[0].panels[0].heading.startswith(When.UNBLOCKED)


def test_within_our_error_of_the_limit_nothing_is_green_or_spare():
    silenced = with_device(healthy(), headroom_bytes=GIB, margin_bytes=2 * GIB)
    warning = replace(failures()["device"].findings[0], severity="warning", fix=None)
    warned = replace(silenced, findings=[warning], probes=healthy(device_memory="failed").probes)

    assert verdict_of(warned).headline == "May not fit on T4"
    for result in (silenced, warned):
        assert {verdict_of(result).tone, verdict_of(result).gauges[0].tone} == {"warn"}
        assert "may not fit" in text_of(result) and not re.search("to spare|No problems", text_of(result))


def test_the_need_the_room_and_the_margin_add_up():
    (gauge,) = verdict_of(with_device(healthy(), headroom_bytes=9 * GIB)).gauges

    assert gauge.need.margin == "9 GiB to spare"
    assert gauge.need.figures.startswith("7 GiB (simulated) of 16 GiB. Tensors are 6 GiB of that")


@pytest.mark.parametrize(
    ("source", "place", "tone"),
    [("this machine", "checking machine", "plain"), ("given", "was given", "good"), ("device", "target", "good")],
)
def test_beside_a_target_the_ram_gauge_says_whose_ram_it_is(source, place, tone):
    result = with_device(healthy())
    result.memory.host = replace(failures()["host"].fixed.memory.host, limit_source=source)

    gauge = verdict_of(result).gauges[-1]

    assert place in gauge.need.place and place in text_of(result) and gauge.tone == tone


def test_ram_that_was_not_judged_is_not_compared_with_the_checking_machines():
    result = with_device(healthy(host_memory="skipped"))
    result.memory.host = replace(failures()["host"].memory.host, limit_source="this machine")

    verdict = verdict_of(result)

    assert (verdict.tone, verdict.gauges[-1].need.margin) == ("good", "no limit to compare with")


def test_the_model_is_not_drawn_as_growth_of_the_data():
    result = replace(healthy(), memory=failures()["host"].memory)
    result.memory.host.parts[0].what = "weights"

    paths = {each.style: each.points.split() for each in figures_of(result)[0].panels[0].drawing.paths}

    assert len({point.partition(",")[2] for point in paths["line dashed orange"]}) == 1
    assert [point.lstrip("M").partition(",")[0] for point in paths["line blue"]] == [
        paths["line blue"][1].split(",")[0]
    ] * 2


def test_a_macs_one_pool_has_one_shortfall():
    result = failures()["device"]
    result.memory.device.kind = "mps"
    result.memory.host = replace(failures()["host"].memory.host, limit_source="device")

    assert len(verdict_of(result).gauges) == text_of(result).count("too much") == 1


@pytest.mark.parametrize(
    ("on_disk", "has_failed", "details"),
    [
        (Coverage("passed", details=["never"]), True, ["before the fixes: never", "with the fixes: at step 4"]),
        (Coverage("passed", details=["at step 5"]), False, ["before the fixes: at step 5"]),
        (Coverage("inconclusive"), False, ["only with the fixes: at step 4"]),
        (Coverage("passed"), True, ["only with the fixes: at step 4"]),
        (None, False, ["with the fixes: at step 4"]),
    ],
)
def test_a_probe_says_which_version_it_saw(on_disk, has_failed, details):
    fixed = Coverage("passed", details=["at step 4"])

    assert labelled_details(fixed, on_disk, has_failed=has_failed, is_written=on_disk is None) == details


def test_the_figures_of_a_later_fix_say_that_they_include_the_earlier_one():
    result = failures()["device"]
    first = result.findings[0]
    first.fix.number, first.evidence = 1, {"longest_row": 2718}
    result.findings.append(replace(first, fix=replace(first.fix, number=2), behind_fix=True, fixes_before=1))

    for text in (text_of(result), render("html", [result])):
        assert "fix 1 of 2. Its figures leave out the later fixes" in text and "Its figures include fix 1" in text
        assert "only with fix 1 in place" in text and "index of the long row" in text


def test_the_tree_says_what_a_module_holds_beside_its_children():
    result = failures()["device"]
    result.pictures.modules[:] = [
        drawn.ModuleShare("layers.*.self_attn", "activations", 20 * GIB),
        drawn.ModuleShare("layers.*.self_attn.q_proj", "weights", 2 * GIB),
    ]

    tree = next(each for each in figures_of(result) if each.name == "modules")

    (attention,) = tree.panels[0].drawing.bars
    assert [(bar.label, bar.remark) for bar in attention.children] == [
        ("activations of self_attn", "91%"),
        ("q_proj", "9%"),
    ]
    assert tree.notes[0] == ("20 GiB, 91%", "activations, in `layers.*.self_attn`")


def test_activations_are_added_up_by_the_parts_of_a_layer():
    modules = {"h.*.mlp.up": 1, "h.*.mlp": 2, "block.*.layer.0.SelfAttention": 4, "": 5}

    assert by_part(modules) == {"outside modules": 5, "block.*.layer.0": 4, "h.*.mlp": 3}


@pytest.mark.parametrize(
    ("code", "token", "is_marked"),
    [
        ("labels-eos-not-learnt", drawn.Token("</s>", False, kind="end"), True),
        ("labels-padding-supervised", drawn.Token("<pad>", True, padding=True, kind="special"), True),
        ("labels-shift", drawn.Token("", True, target_kind="token after it"), True),
        ("labels-out-of-range", drawn.Token("", True, kind="label", target_kind="no such class"), True),
        ("labels-out-of-range", drawn.Token("", True, kind="label"), False),
    ],
)
def test_the_row_of_a_faulty_job_marks_the_fault_or_says_that_it_does_not(code, token, is_marked):
    result = failures()["labels"]
    result.findings[0].code, result.pictures.example[0].tokens = code, [drawn.Token("", True), token]

    before, after = (panel.drawing for panel in figures_of(result)[0].panels)

    assert ["wrong" in chip.style for chip in before.rows[0][1]] == [False, is_marked]
    assert code in before.remarks[0][1] and after.remarks == []


def test_a_job_that_reaches_no_loss_is_not_drawn_as_its_fix():
    result = replace(failures()["labels"], pictures=drawn.Pictures())

    before, after = figures_of(result)[0].panels

    assert (before.heading, before.drawing.rows, after.heading) == (When.BEFORE, [], When.PROPOSED)


def test_an_index_tells_its_jobs_apart():
    results = [applied(each) for each in failures().values()]

    lines = re.findall(r'href="#job-\d">.*?</span>(.*?)</a>', render("html", results))

    assert len(set(lines)) == len(results)
