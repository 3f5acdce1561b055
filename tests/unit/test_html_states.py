"""The states that a report can be in, and the ways around it, in real Chromium."""

from dataclasses import replace

import pytest

from diagnose.privacy import made_private
from diagnose.records.sizes import MIB
from support.browser import chromium, opened
from support.report_states import crashed, in_many_lines, with_fix
from support.results import failures, healthy, profiled

PHONE = {"viewport": {"width": 360, "height": 700}}
WHITE = "rgb(255, 255, 255)"
STATES = {
    "unapplied": with_fix(reason="train.py changed while it was being checked"),
    "applied": with_fix(applied=True),
    "unverified": with_fix(status="unverified", reason="the job stops first"),
    "failed": with_fix(status="failed", reason="the finding stays"),
    "inconclusive": replace(healthy(device_memory="inconclusive"), memory=failures()["device"].fixed.memory),
    "private": made_private(in_many_lines("train.py")),
    "ranks": failures()["ranks"],
    "ipus": failures()["ipu"],
    "script": in_many_lines("scripts/finetune_language_model.py"),
    "notebook": in_many_lines("fit.ipynb", cell=12),
    "crashed": crashed(),
    "short": crashed(steps=5, exit_status=0),
    "leaking": profiled(100, spike_at=5, leak=10 * MIB),
}


@pytest.fixture(scope="module")
def browser():
    with chromium() as shared:
        yield shared


@pytest.fixture(scope="module")
def page(browser, tmp_path_factory):
    """All states as the jobs of one report, on a phone."""
    with opened(browser, list(STATES.values()), tmp_path_factory.mktemp("states"), **PHONE) as shared:
        yield shared


@pytest.fixture
def job(page):
    return lambda state: page.locator(f"#job-{list(STATES).index(state) + 1}")


def text(part):
    return " ".join(" ".join(part.all_inner_texts()).split())


def test_no_state_is_wider_than_a_phone(page):
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_the_largest_batch_and_the_parts_of_the_peak_need_no_pointer(job):
    assert "Largest training batch that fits 4 rows (extrapolated; now 8)" in text(job("unapplied").locator(".verdict"))
    assert text(job("unapplied").locator("[data-figure=step] .parts")) == (
        "At the peak activations 20 GiB 91% weights 2 GiB 9% At the peak activations 4 GiB 67% weights 2 GiB 33%"
    )
    assert "On IPU 0, the fullest weights 1.3 GiB 87% overhead 200 MiB 13%" in text(job("ipus").locator(".parts"))


def test_a_fix_that_was_not_written_leaves_the_verdict_red_and_says_why(job):
    verdict, fix = text(job("unapplied").locator(".verdict.bad")), text(job("unapplied").locator(".fix"))

    assert "Does not fit" in verdict and "not yet applied: 10 GiB to spare" in verdict and "--fix" not in verdict
    assert "changed while it was being checked" in fix and "applied" not in fix
    assert "Activations, 4 GiB" in text(job("applied").locator(".verdict.good"))


def test_a_fix_that_is_not_verified_promises_nothing_and_one_that_failed_is_not_shown(job):
    unverified, failed = (text(job(state)) for state in ("unverified", "failed"))

    assert "unverified" in unverified and "batch = 1" in unverified and "The job stops first." in unverified
    assert "Advice. Mend" in failed and "is not offered: the finding stays." in failed and "batch = 1" not in failed
    for shown in (unverified, failed):
        assert "Does not fit" in shown and not any(each in shown for each in ("With the fixes", "is gone", "--fix"))


def test_an_inconclusive_probe_gives_its_reason_and_nothing_at_the_top_is_green(job):
    verdict = job("inconclusive").locator(".verdict.warn")

    assert "this is not a pass Device_memory had its reasons." in text(verdict)
    assert "10 GiB to spare" in text(verdict) and verdict.locator(".good").count() == 0
    assert "inconclusive" in text(job("inconclusive").locator(".probes li", has_text="device_memory"))


def test_a_private_report_holds_places_and_figures_and_no_source(job):
    markup = job("private").inner_html()

    assert "train.py:318 12 GiB" in text(job("private")) and "Source code and data samples are left out" in markup
    for source in ("quoted_from_the_job", "tokenizer(line)", "batch = "):
        assert source not in markup and source in job("script").inner_html()


def test_ranks_are_marked_where_they_overflow(job):
    before, after = (job("ranks").locator("[data-figure=ranks] .panel").nth(number) for number in (0, 1))

    assert "ranks 7 to 63 22 GiB overflows" in text(before) and "On each rank activations 20 GiB" in text(before)
    assert "ranks 7 to 63 6 GiB" in text(after) and "overflows" not in text(after)


def test_a_notebook_is_placed_by_cell_and_line(job):
    assert text(job("notebook").locator(".finding .name")) == "fit.ipynb, cell 12, line 8"
    assert "fit.ipynb, cell 12, line 999 256 MiB" in text(job("notebook").locator(".parts"))


@pytest.mark.parametrize(
    ("state", "whole"),
    [("script", [":1204", ":318", ":127", ":451"]), ("notebook", [", cell 12, line 1204", ", cell 12, line 318"])],
)
def test_a_frames_line_number_is_whole_or_absent(state, whole, job):
    seen = (
        job(state)
        .locator(".flame b")
        .evaluate_all(
            """all => all.filter(each => each.offsetWidth).map(each => [each.textContent,
            each.scrollWidth <= each.clientWidth &&
            each.getBoundingClientRect().right <= each.closest("button").getBoundingClientRect().right])"""
        )
    )

    assert seen == [[line, True] for line in whole]


def test_a_crashed_run_says_how_it_ended_and_marks_its_phases(job):
    verdict = text(job("crashed").locator(".verdict.warn"))
    lanes = (
        job("crashed")
        .locator(".stage")
        .evaluate_all(
            "all => all.map(lane => [lane.innerText, ...[...lane.querySelectorAll('i')].map(i => i.style.left)])"
        )
    )

    assert "Killed by SIGKILL in evaluation" in verdict and "probably ran out of RAM" in verdict
    assert "to spare" not in verdict
    assert lanes == [["setup", "0%"], ["training", "10%", "40%", "70%"], ["evaluation", "30%", "60%", "90%"]]


@pytest.mark.parametrize(
    ("state", "phrase"), [("crashed", "7.7 GiB"), ("short", "Growth was not judged"), ("leaking", "peaked at")]
)
def test_a_profile_says_each_thing_once(state, phrase, job):
    assert text(job(state).locator(".verdict")).lower().count(phrase.lower()) == 1


def test_the_index_is_one_tap_away_from_anywhere_in_a_job(page, job):
    page.locator(".index a").nth(6).click()
    page.evaluate("scrollBy(0, 900)")
    back = job("ranks").get_by_role("link", name="All jobs")
    assert 0 <= back.bounding_box()["y"] < 50

    back.click()

    assert page.locator(".index").bounding_box()["y"] == pytest.approx(0, abs=1)


def after(page, *keys):
    for key in keys:
        page.keyboard.press(key)
    return text(page.locator("#tip")), text(page.locator(":focus"))


def test_arrows_start_from_the_focused_module_and_take_the_focus_along(page, job):
    job("failed").locator("summary", has_text="layers").focus()

    assert after(page, "ArrowRight") == ("model.layers.* activations 20 GiB", "layers.* 21 GiB 95%")
    assert after(page, "ArrowRight") == ("model.embeddings weights 1 GiB", "embeddings 1 GiB 5%")
    assert after(page, "ArrowUp", "Enter", "ArrowDown")[1].startswith("mlp")


def test_arrows_walk_the_flame_graph_and_skip_what_a_zoom_hides(page, job):
    job("script").get_by_role("button", name="peak 21 GiB").focus()

    assert ":318" in after(page, "ArrowDown", "ArrowDown", "ArrowDown")[1]
    assert all(":127" in each for each in after(page, "ArrowRight"))
    assert ":1204" in after(page, "Enter", "ArrowLeft")[1]
    assert "peak 21 GiB" in after(page, "Home", "Enter")[1]


def test_the_pointer_does_not_move_the_keyboards_place(page, job):
    plot = job("failed").locator("[data-figure=step] .canvas")
    plot.press("Home")
    plot.locator(".column").last.hover()

    assert after(page, "ArrowRight")[0].startswith("22 GiB")


def test_the_theme_is_remembered_until_it_is_the_systems_again(browser, tmp_path):
    with opened(browser, [healthy()], tmp_path, color_scheme="light") as page:

        def card():
            return page.evaluate("getComputedStyle(document.querySelector('.card')).backgroundColor")

        page.click("#theme")
        page.reload()
        assert card() != WHITE and page.inner_text("#theme") == "Light theme"
        page.click("#theme")
        page.reload()
        assert card() == WHITE and page.locator(".back").count() == 0
        page.emulate_media(color_scheme="dark")
        assert card() != WHITE
