"""The page's amounts, its live book, and its tables."""

import re
from datetime import date, timedelta
from decimal import Decimal

import numpy as np
import pytest

from support.portfolios import allocate_as, buy, sell
from trader_core import Bars, Ratings, Reply
from trader_core.testing import answer, answer_all, flat_bars, make_bars, random_walk

DAYS = flat_bars(60).dates.tolist()
MON, TUE, WED = (date(2024, 6, 3) + timedelta(days=n) for n in range(3))
LLM = '[books.llm]\nstrategy = "llm"\nmodel = "scripted"\n'


def rows_of(page, title):
    """The rows of the table with that title, each as its cells by their headings."""
    return (
        page.get_by_role("region", name=title, exact=True)
        .locator("tbody tr")
        .evaluate_all(
            """rows => rows.map(row => Object.fromEntries(
            [...row.querySelectorAll("[data-label]")].map(td => [td.dataset.label, td.textContent])
        ))"""
        )
    )


def test_a_dollar_gain_that_is_a_euro_loss_shows_as_a_loss(trader, page_of):
    trader.bars["TLT"] = make_bars([100] * 9 + [106])
    dollars_a_euro = np.array([1, 1, 1, 1, 1.03, 1.06, 1.09, *[1.06 / 0.952] * 3])
    trader.bars["EURUSD=X"] = Bars(DAYS[:10], *[dollars_a_euro] * 4, np.full(10, np.nan))
    trader.configure(
        '[account]\ncurrency = "EUR"\nslippage_bps = 0\n'
        '[books.a]\nstrategy = "fixed_weights"\nweights = { TLT = 50 }'
    )
    for day in (DAYS[1], DAYS[2], DAYS[9]):
        trader.run(day)
    page = page_of(trader.journal)
    [held] = rows_of(page, "Holdings")
    assert (held["Gain"], held["Last"], held["Paid"]) == ("-4.8%", "$106.00", "$100.00")
    assert held["Value"] == "47,600.00 EUR"
    assert page.locator(".tiles dd").all_inner_texts()[:2] == ["97,600.00 EUR", "50,000.00 EUR"]
    assert rows_of(page, "Costs")[0]["Trading costs"] == "0.00 EUR"
    assert "Price in USD" in page.text_content("#prices")
    [position] = trader.results.status()["books"][0]["positions"]
    assert (position["return"], position["currency"]) == (pytest.approx(-0.048), "USD")


def test_a_stop_that_fired_yesterday_shows_and_a_hold_does_not(floor, page_of):
    floor.evening(MON, "buy")
    floor.evening(TUE)
    floor.evening(WED, bar=(95, 95, 85, 88))
    page = page_of(floor.project.journal)
    [fill] = rows_of(page, "The last session's fills")
    assert (fill["Trade"], fill["Shares"], fill["Price"]) == ("sold at its stop", "10", "$90.00")
    assert page.locator("#live tbody tr").count() == 1
    page.click("#live [data-decision]")
    assert "A stop sold these shares." in page.inner_text("dialog[open]")


def test_fills_of_missed_days_show_and_a_tiny_price_keeps_its_digits(trader, page_of):
    trader.bars["A"] = Bars(DAYS[:6], *[np.full(6, 0.000022)] * 4, np.full(6, 1e12))
    trader.configure('[books.a]\nstrategy = "buy_and_hold"')
    trader.run(DAYS[0])
    trader.run(DAYS[5])
    [fill] = rows_of(page_of(trader.journal), "Fills since the run before")
    assert (fill["Date"], fill["Price"]) == (str(DAYS[1]), "$0.000022")


def test_a_book_that_has_left_the_config_has_no_order_in_status(project):
    project.prices(A=flat_bars(2))
    book = '[books.{}]\nstrategy = "buy_and_hold"\n'
    project.configure(book.format("kept"), book.format("gone"))
    project.run(DAYS[0])
    project.configure(book.format("kept"))
    project.run(DAYS[1])
    shown = " ".join(project("status").stdout.split())
    assert "when it left the config" in shown
    assert "Orders for the next open" not in shown


def test_a_target_that_waits_shows(trader, page_of):
    trader.bars.update(A=flat_bars(3), B=flat_bars(3))
    plan = {0: {"A": buy(100)}, 1: {"A": sell(0), "B": buy(100)}}
    allocate_as(trader, plan, "[limits]\nmin_hold_days = 3\nmax_position_pct = 100")
    for day in DAYS[:3]:
        trader.run(day)
    waiting = rows_of(page_of(trader.journal), "Targets that wait")
    assert waiting == [{"Symbol": "A", "Target": "0%"}, {"Symbol": "B", "Target": "100%"}]


def test_a_buy_that_halt_has_cancelled_is_no_order(floor, page_of):
    floor.evening(MON, "buy")
    [order] = rows_of(page_of(floor.project.journal), "Orders for the next open")
    assert (order["Side"], order["Shares"]) == ("buy", "10")
    floor.project("halt")
    assert "It has no order for the next open." in page_of(floor.project.journal).inner_text(
        "#live"
    )
    assert floor.book()["orders"] == []


def test_after_a_morning_run_equity_is_cash_and_holdings(floor, page_of):
    floor.evening(MON, "buy")
    floor.evening(TUE, "sell")
    floor.morning(WED, 120)
    page = page_of(floor.project.journal)
    equity, cash, _ = page.locator(".tiles dd").all_inner_texts()
    amounts = [cash, *(row["Value"] for row in rows_of(page, "Holdings"))]
    assert equity == f"${sum(Decimal(re.sub('[$,]', '', one)) for one in amounts):,}"
    assert equity == "$10,200.00"


def test_the_dialog_of_a_shrunk_buy_has_all_that_why_has(trader, page_of):
    trader.bars["A"] = random_walk(60)
    trader.model.script = lambda request: Reply(
        answer("buy", outlook=3), input_tokens=900, output_tokens=100
    )
    trader.configure(
        f"{LLM}[limits]\nstop_loss_pct = 50\n[guards.volatility_size]\nrisk_pct = 0.05\n"
        '[models.scripted]\nprovider = "scripted"\ninput_price = 2\noutput_price = 9'
    )
    trader.run(DAYS[58])
    trader.run(DAYS[59])
    page = page_of(trader.journal)
    page.click("#fills [data-decision]")
    labels, texts = (page.locator(f".facts {tag}").all_inner_texts() for tag in ("dt", "dd"))
    facts, story = dict(zip(labels, texts, strict=True)), trader.why(1)
    assert facts["Guard volatility_size"].startswith("shrank the buy to")
    assert facts["Order"].startswith(f"{story['quantity']} shares")
    assert f"stop ${float(story['stop']):.2f}" in facts["Order"]
    assert f"on {DAYS[59]}" in facts["Filled"]
    assert facts["Outlook"] == "3"
    assert "cost $0.0027" in facts["Usage"]


def test_a_bill_under_a_cent_is_not_zero_and_a_long_table_gives_its_count(trader, page_of):
    trader.bars.update({f"S{n:02}": flat_bars(3) for n in range(21)})
    trader.model.script = lambda request: Reply(
        answer_all(dict.fromkeys(trader.bars, ("buy", 4))), input_tokens=900, output_tokens=100
    )
    trader.configure(
        '[books.a]\nstrategy = "llm_portfolio"\nmodel = "scripted"\nsections = []\n'
        'schedule = "weekly"\n[limits]\nmax_positions = 21\n'
        '[models.scripted]\nprovider = "scripted"\ninput_price = 2\noutput_price = 9'
    )
    trader.backtest()
    page = page_of(trader.journal)
    assert rows_of(page, "Costs")[0]["Model cost"] == "under $0.01"
    assert len(rows_of(page, "Holdings")) == 21
    assert "21 rows." in page.inner_text("#live")


def test_a_portfolios_coverage_is_counted_by_symbol(trader, page_of):
    trader.bars.update({symbol: random_walk(5) for symbol in "ABCD"})
    trader.model.script = lambda request: answer_all({})
    trader.configure(
        '[books.a]\nstrategy = "llm_portfolio"\nmodel = "scripted"\nsections = ["analyst"]'
    )
    trader.ratings.update({symbol: Ratings(DAYS[0], buy=3) for symbol in "ABC"})
    trader.run()
    [row] = rows_of(page_of(trader.journal), "What the prompts had")
    assert (row["Asked"], row["Available"]) == ("4", "75%")


def test_the_latest_replay_names_its_book_and_models(project, page_of):
    project.prices(A=random_walk(260))
    project.configure(
        '[books.reader]\nstrategy = "llm"\nmodel = "first"\n[models.first]\nprovider = "stand_in"',
        '[models.second]\nprovider = "stand_in"\nmodel = "other"',
    )
    project.run(random_walk(260).day(-1))
    project("replay", "--model", "second")
    caption = page_of(project.journal).get_by_text("reader's decisions of").inner_text()
    assert "Made by stand-in (first), and put to other (second)." in caption
