"""What a feed or a model says stays text in the terminal, in CSV and in a real browser."""

import csv
import io
import shutil
from datetime import UTC, datetime

import pytest

from support.project import RULE_BOOKS
from trader_core import Headline
from trader_core.testing import answer, random_walk

HOSTILE = '=SUM(A1)[bold red]x[/]\x1b[2J\x9b<script>document.title="ran"</script><img src=x>\u202e'
BARS = random_walk(60)


@pytest.fixture
def journal(trader):
    trader.bars.update(A=BARS, B=random_walk(60, seed=1))
    trader.news["A"] = [Headline(HOSTILE, datetime(2020, 3, 26, tzinfo=UTC), HOSTILE)]
    trader.model.script = lambda request: answer("buy", reason=HOSTILE)
    config = (
        'live = "llm"\n[universe]\nbenchmark = "B"\n[books.llm]\nstrategy '
        f'= "llm"\nmodel = "scripted"\n{RULE_BOOKS}'
    )
    for row in (0, 10, 20, 30, 40, 59):
        trader.configure(config + ("" if row < 10 else "entry_period = 10"))
        trader.run(BARS.day(row))
    return ("--journal", trader.journal)


def test_in_the_terminal_and_in_csv(project, journal):
    for command in (["why", 1], ["decisions", "--csv"], ["decisions", "--json"], ["decisions"]):
        output = project(*command, *journal).stdout
        assert not {"\x1b", "\x9b", "\u202e"} & set(output)
        assert "[bold" in output
    [first, *_] = csv.DictReader(io.StringIO(project("decisions", "--csv", *journal).stdout))
    assert first["reason"].startswith("'=SUM(A1)")
    assert project.json("decisions", *journal)[0]["reason"] == HOSTILE


@pytest.mark.parametrize("width", [1280, 360])
def test_in_a_browser(project, journal, width):
    playwright = pytest.importorskip("playwright.sync_api", reason="playwright is not installed")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("there is no chromium on the PATH")
    project("compare", "--html", "report.html", *journal)
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(
            executable_path=chromium, args=["--host-resolver-rules=MAP * ~NOTFOUND"]
        )
        page = browser.new_page(viewport={"width": width, "height": 800}, offline=True)
        requests = []
        page.on("request", lambda request: requests.append(request.url.split(":")[0]))
        page.goto((project.folder / "report.html").as_uri())

        assert page.evaluate("[...document.images].map(i => i.naturalWidth > 0)") == [True] * 5
        assert "entry_period 20 -> 10" in page.inner_text("body")
        disagreement = page.locator("details", has_text="u003cscript").first
        assert not disagreement.locator("pre").is_visible()
        disagreement.locator("summary").click()
        assert '<script>document.title="ran"</script>' in disagreement.inner_text()
        assert "Template: frame@1" in disagreement.inner_text()
        assert (page.title(), page.locator("script").count()) == ("trader compare", 0)
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert [scheme for scheme in requests if scheme != "data"] == ["file"]
