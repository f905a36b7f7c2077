"""The page's charts, under a pointer, on a phone and in print."""

import shutil
from datetime import date

import pytest

from support.real_data import DATA, needs_data
from trader_core import History
from trader_core.research import open_journal
from trader_core.testing import answer, make_bars, random_walk

BOOKS = '[books.rsi]\nstrategy = "rsi_revert"\n[books.turtle]\nstrategy = "turtle"\n'
CENTRES = """points => points.map(point => {
    const box = point.getBoundingClientRect();
    return [box.x + box.width / 2, box.y + box.height / 2];
})"""


def assert_each_mark_opens_its_own_decision(page, journal):
    trades = list(open_journal(journal).records("trades"))
    page.locator("#prices").scroll_into_view_if_needed()
    opened = []
    for centre in page.locator("#prices .point").evaluate_all(CENTRES):
        page.mouse.click(*centre)
        title = page.evaluate("document.querySelector('dialog[open] h2')?.textContent")
        opened.append(title and int(title.split()[1].rstrip(":")))
        page.keyboard.press("Escape")
    assert len(opened) > 60
    assert None not in opened
    assert sorted(opened) == sorted(trade["decision"] for trade in trades)


@pytest.fixture
def eight_years(trader):
    """A made-up stock that splits four for one, and two books that trade it."""
    bars = random_walk(2016, seed=4, start=date(2013, 1, 2))
    trader.bars["A"] = History(bars, "split_adjusted", {bars.day(1500): 4.0})
    trader.configure(BOOKS)
    trader.backtest()
    return trader


def test_each_mark_in_eight_years_opens_its_own_decision(eight_years, page_of):
    assert_each_mark_opens_its_own_decision(page_of(eight_years.journal), eight_years.journal)


@needs_data
def test_and_so_for_apple_from_2013_to_2021(project, page_of):
    (project.folder / "prices").mkdir()
    shutil.copy(DATA / "as-traded" / "AAPL.csv", project.folder / "prices")
    project.configure(BOOKS)
    project("backtest", "--from", "2013-01-02", "--to", "2021-04-21", "--journal", "trader.db")
    page = page_of(project.journal)
    assert_each_mark_opens_its_own_decision(page, project.journal)
    assert page.locator("#prices .annotation").count() == 2


def test_a_split_is_marked_and_is_no_crash(eight_years, page_of):
    page = page_of(eight_years.journal)
    assert page.locator("#prices .annotation").all_text_contents() == ["4-for-1 split"]
    assert "A 4-for-1 split" in page.text_content("#fills")
    closes = page.evaluate("document.getElementById('prices').data[0].y")
    assert closes == pytest.approx(eight_years.bars["A"].bars.close, rel=1e-3)


@pytest.fixture
def late_book(trader):
    """`cash` holds next to nothing. `all_in` begins on day 20, and gains 2% a day."""
    trader.bars["A"] = bars = make_bars([100 * 1.02**n for n in range(50)])
    book = '[books.{}]\nstrategy = "fixed_weights"\nweights = {{ A = {} }}\n'
    for row, day in enumerate(bars.dates.tolist()):
        later = book.format("all_in", 95) if row >= 20 else ""
        trader.configure(f"{book.format('cash', 2)}{later}[limits]\nmax_position_pct = 100")
        trader.run(day)
    return trader


def test_the_axis_refits_after_a_zoom_and_a_book_has_no_figure_before_its_start(
    late_book, page_of, expect
):
    page = page_of(late_book.journal)
    chart = page.locator("#curves")
    chart.scroll_into_view_if_needed()
    chart.hover(position={"x": 200, "y": 100})
    expect(chart.locator(".tip")).to_contain_text("cash")
    expect(chart.locator(".tip")).not_to_contain_text("all_in")
    chart.hover(position={"x": 800, "y": 100})
    expect(chart.locator(".tip")).to_contain_text("all_in: +")

    top = "document.getElementById('curves').layout.yaxis.range[1]"
    for box in page.locator("#toggles input").all()[1:]:
        box.uncheck()
    page.get_by_role("button", name="1 month").click()
    expect(chart.locator(".scatterlayer .trace")).to_have_count(2)
    assert page.evaluate(top) < 0.05
    page.get_by_role("checkbox", name="all_in").check()
    expect(chart.locator(".scatterlayer .trace")).to_have_count(4)
    gain = late_book.results.report()["books"][1]["total_return"]
    assert page.evaluate(top) >= gain > 0.5


LONG_NAME = "a_book_with_a_name_of_forty_letters_long"
REASON = "The reason runs on for some time, as a model's reasons do. " * 3


@pytest.fixture
def long_name(trader):
    trader.bars.update({f"S{n}": random_walk(5, seed=n) for n in range(2)})
    trader.model.script = lambda request: answer("buy", reason=REASON.strip())
    trader.configure(f'[books.{LONG_NAME}]\nstrategy = "llm"\nmodel = "scripted"\n{BOOKS}')
    for day in trader.bars["S0"].dates.tolist()[:2]:
        trader.run(day)
    return trader


def assert_within_375_pixels(locator):
    assert locator.count()
    for one in locator.all():
        box = one.bounding_box()
        assert 0 <= box["x"] <= box["x"] + box["width"] <= 375
        assert one.evaluate("one => one.scrollWidth <= one.clientWidth + 1")


def test_on_a_phone_tooltips_reasons_and_buttons_can_be_read(long_name, page_of):
    page = page_of(long_name.journal, 375)
    assert_within_375_pixels(page.locator("#live [data-label=Reason]"))
    assert_within_375_pixels(page.locator("#live [data-decision], #fills [data-decision]"))
    for x in (90, 200, 320):
        page.locator("#curves").hover(position={"x": x, "y": 100})
        assert LONG_NAME in page.inner_text("#curves .tip")
        assert_within_375_pixels(page.locator("#curves .tip"))
    page.locator("#live [data-decision]").first.click()
    assert_within_375_pixels(page.locator("dialog[open], dialog[open] :is(button, dd, pre)"))


def test_in_print_the_folds_are_open(long_name, page_of):
    page = page_of(long_name.journal)
    folded = page.locator("details > :not(summary)")
    assert folded.count() > 2
    assert not any(one.is_visible() for one in folded.all())
    page.emulate_media(media="print")
    assert all(one.is_visible() for one in folded.all())
