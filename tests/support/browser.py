"""Opens reports in Debian's Chromium, and notes all that a page must never do."""

import fcntl
import os
import shutil
import subprocess
from contextlib import contextmanager

import pytest

from diagnose.engine.html_file import write_html

_NAMES = ("chromium", "chromium-browser", "google-chrome")
_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]


def _installed():
    return next(filter(None, map(shutil.which, _NAMES)), None)


def _executable():
    # Workers take turns, or one would start the browser that another is still installing.
    with open(__file__) as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        if not _installed() and os.geteuid() == 0 and shutil.which("apt-get"):
            environment = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
            for words in (["update"], ["install", "--yes", "--no-install-recommends", "chromium", "fonts-dejavu-core"]):
                subprocess.run(["apt-get", "-o", "DPkg::Lock::Timeout=300", *words], env=environment, check=True)
    return _installed() or pytest.fail("These tests need Chromium on PATH: sudo apt-get install chromium")


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright  # The older stacks' tests open no page, and lack it.

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=_executable(), args=_QUIET)
        yield browser
        browser.close()


@contextmanager
def watched(browser, path, **options):
    """Fails at its end if the page logged, raised, asked for anything or opened a dialog."""
    with browser.new_context(offline=True, **options) as context:
        page, trouble = context.new_page(), []
        page.on("console", lambda message: trouble.append(message.text))
        page.on("pageerror", trouble.append)
        page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: request.url == path.as_uri() or trouble.append(request.url))
        page.goto(path.as_uri())
        yield page
        assert trouble == []


def opened(browser, results, folder, **options):
    write_html(results, folder / "report.html")
    return watched(browser, folder / "report.html", **options)


def figures(page):
    return page.eval_on_selector_all("figure", "all => all.map(each => each.dataset.figure)")


def explore(page, figure):
    """What a picture says of its last mark, which must be the same by pointer and by keyboard."""
    tip, scope = page.locator("#tip"), page.locator(f"[data-figure={figure}]")
    mark = scope.locator("[data-tip]:visible").last
    page.keyboard.press("Tab")  # So that the next focus counts as the keyboard's.
    if figure == "flame":
        mark.focus()
    else:
        scope.locator("[data-explore]").last.press("End")
    said = tip.inner_text()
    page.keyboard.press("Escape")
    assert said and tip.is_hidden()
    if mark.bounding_box()["width"] >= 2:
        mark.hover()
        assert tip.inner_text() == said
    return " ".join(said.split())


def assert_drawn(results, folder, *wanted):
    """For results of real rehearsals."""
    with chromium() as browser, opened(browser, results, folder) as page:
        assert figures(page)[: len(wanted)] == list(wanted)
        for figure in wanted:
            explore(page, figure)
        assert "With the fixes" in page.locator("figure").first.evaluate("each => each.innerHTML")
