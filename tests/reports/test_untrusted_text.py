"""What a feed or a model says stays text in the terminal, in CSV and in a real browser."""

import csv
import io
from datetime import UTC, datetime

import pytest

from support.project import RULE_BOOKS
from trader_core import Headline
from trader_core.journal.file import writing
from trader_core.journal.renaming import rename_book
from trader_core.testing import answer, random_walk

HOSTILE = '=SUM(A1)[bold red]x[/]\x1b[2J\x9b<script>document.title="ran"</script><img src=x>\u202e'
BARS = random_walk(60)


@pytest.fixture
def journal(trader):
    trader.bars.update(A=BARS, B=random_walk(60, seed=1))
    days = datetime(2020, 1, 2, tzinfo=UTC), datetime(2020, 3, 26, tzinfo=UTC)
    trader.news["A"] = [Headline(HOSTILE, day, HOSTILE) for day in days]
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


def test_in_a_browser(project, journal, open_page, expect):
    name = '</script><img src=x onerror="document.title=1">'
    with writing(journal[1]) as opened:
        rename_book(opened.database, "turtle", name)
        opened.commit()
    project("compare", "--html", "report.html", *journal)
    page = open_page(project.folder / "report.html", 375)
    assert "entry_period 20 -> 10" in page.inner_text("body")
    assert name in page.inner_text("#toggles")
    page.select_option("#symbol", "A")
    page.locator("#fills tr", has_text="llm").get_by_role("button").first.click()
    story = page.inner_text("#story")
    assert '<script>document.title="ran"</script>' in story
    assert "u003cscript" in story
    page.keyboard.press("Escape")
    page.locator("#curves").hover()
    expect(page.locator("#curves .tip")).to_contain_text(name)
    assert (page.title(), page.locator("img").count()) == ("trader compare", 0)
