"""The report in real Chromium, from hand-built results. The examples' own are opened where they are rehearsed."""

from dataclasses import replace

import pytest

from diagnose.api import Report
from support.browser import chromium, explore, figures, opened, watched
from support.results import failures, profiled

HOSTILE = "</title></style></script>\"'><img src=x onerror=alert(1)><script>window.ran=1</script>{{7*7}}"


@pytest.fixture(scope="module")
def browser():
    with chromium() as shared:
        yield shared


@pytest.mark.parametrize(
    ("mode", "headline", "values"),
    [
        (
            "device",
            "Does not fit: 6 GiB too much on T4",
            {"step": "3 GiB, backward", "modules": "model.embeddings weights 1 GiB", "lengths": "384 to 511 tokens"},
        ),
        (
            "host",
            "Does not fit: 13 GiB too much in RAM",
            {"host": "extrapolated data 1 GiB RAM 2 GiB", "flame": "RAM 20 GiB of the peak 95%"},
        ),
        ("ipu", "Does not fit: 600 MiB too much on the fullest IPU", {"ipus": "IPU 1 overhead 200 MiB"}),
        ("ranks", "Does not fit: 6 GiB too much on T4", {"ranks": "ranks 7 to 63 activations 4 GiB"}),
        ("eval", "Found 1 error", {"schedule": "Evaluation step 100"}),
        ("labels", "Found 1 error", {"tokens": "yes loss supervised"}),
    ],
)
def test_each_failure_shows_its_verdict_and_values_and_runs_none_of_the_jobs_text(
    mode, headline, values, browser, tmp_path
):
    result = replace(failures(HOSTILE)[mode], input=HOSTILE, data="included")
    result.findings[0].file = HOSTILE

    with opened(browser, [result], tmp_path) as page:
        assert page.inner_text("h1") == headline
        assert figures(page) == list(values)
        for figure, value in values.items():
            assert value in explore(page, figure)
        assert page.title().startswith(HOSTILE) and f"rows = {HOSTILE}" in page.inner_text(".finding")
        assert page.evaluate("[window.ran, document.scripts.length, document.images.length]") == [None, 1, 0]
        page.set_viewport_size({"width": 360, "height": 700})
        page.keyboard.press("Escape")
        assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_a_hostile_row_stays_text_in_a_tooltip(browser, tmp_path):
    with opened(browser, [replace(failures(HOSTILE)["labels"], data="included")], tmp_path, has_touch=True) as page:
        page.locator(".token").first.tap()

        assert HOSTILE in page.inner_text("#tip")
        assert page.locator("#tip :not(div, span)").count() == 0


def test_modules_open_and_flames_zoom_by_keyboard(browser, tmp_path):
    with opened(browser, [failures()["device"], failures()["host"]], tmp_path) as page:
        inner, imports = page.get_by_text("mlp", exact=True), page.get_by_role("button", name="imports")
        assert inner.is_hidden()
        page.locator("summary", has_text="layers").press("Enter")
        assert inner.is_visible()

        page.get_by_role("button", name="main()").press("Enter")
        assert imports.is_hidden()
        page.get_by_role("button", name="peak 21 GiB").press("Enter")
        assert imports.is_visible()


def test_the_theme_follows_the_system_and_the_switch_and_print_is_light(browser, tmp_path):
    with opened(browser, [profiled(100, spike_at=100)], tmp_path, color_scheme="dark") as page:

        def card():
            return page.evaluate("getComputedStyle(document.querySelector('.card')).backgroundColor")

        assert "7 GiB in evaluation steps 100" in explore(page, "timeline")
        dark = card()
        page.click("#theme")
        assert card() == "rgb(255, 255, 255)" != dark
        page.click("#theme")
        assert card() == dark
        page.emulate_media(media="print")
        assert card() == "rgb(255, 255, 255)" and page.locator("#theme").is_hidden()


def test_in_a_notebook_it_works_inside_a_frame_and_leaves_the_page_alone(browser, tmp_path):
    bundle = Report(**vars(failures(HOSTILE)["device"]))._repr_mimebundle_(include=None, exclude=None)
    (tmp_path / "notebook.html").write_text(f"<!doctype html><h1>Mine</h1>{bundle['text/html']}")

    with watched(browser, tmp_path / "notebook.html") as page:
        frame = page.frame_locator("iframe")
        frame.get_by_role("link").click()
        frame.locator("[data-explore]").first.press("Home")

        assert "2 GiB, forward" in frame.locator("#tip").inner_text()
        assert page.evaluate("getComputedStyle(document.querySelector('h1')).fontSize") == "32px"
    assert "error[device-fault]" in bundle["text/plain"]
