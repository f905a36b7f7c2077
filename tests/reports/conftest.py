import shutil

import pytest

from support.floor import floor
from trader_core.research import open_journal

__all__ = ["floor"]


@pytest.fixture
def playwright():
    return pytest.importorskip("playwright.sync_api", reason="playwright is not installed")


@pytest.fixture
def expect(playwright):
    """Asserts what a chart shows once it has been drawn, which is some time after the event."""
    playwright.expect.set_options(timeout=60_000)
    return playwright.expect


@pytest.fixture
def open_page(playwright):
    """Opens a file in Chromium with the network off. Any error or request fails the test."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("there is no chromium on the PATH")
    complaints = []

    def opened(path, width=1280, now=None, **options):
        page = browser.new_page(viewport={"width": width, "height": 800}, offline=True, **options)
        page.set_default_timeout(60_000)
        page.on("console", lambda said: said.type == "error" and complaints.append(said.text))
        page.on("pageerror", complaints.append)
        page.on("request", lambda one: one.url[:4] in "file data" or complaints.append(one.url))
        if now:
            page.clock.set_fixed_time(now)
        page.goto(path.as_uri())
        page.wait_for_selector("body[data-ready]")
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        return page

    with playwright.sync_playwright() as driver:
        arguments = ["--host-resolver-rules=MAP * ~NOTFOUND"]
        browser = driver.chromium.launch(executable_path=chromium, args=arguments)
        yield opened
    assert complaints == []


@pytest.fixture
def page_of(open_page, tmp_path):
    """Writes the page of a journal, and opens it."""

    def opened(journal, width=1280, **options):
        open_journal(journal).report(html=tmp_path / "written.html")
        return open_page(tmp_path / "written.html", width, **options)

    return opened
