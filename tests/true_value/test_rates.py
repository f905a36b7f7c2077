"""An exchange rate is a series of its own kind, and an account's currency stays what it was."""

from datetime import timedelta

import numpy as np
import pytest

from support.made_up_market import DAYS, equities, fills, notes, said
from support.real_data import DATA, needs_data
from trader_core import Bars, History, InputError


def quote_rate(market, usual=1.1, pair="EURUSD=X", **odd):
    """`odd` has the value that session `s3`, say, gets in place of the usual one."""
    days = [DAYS[0] + timedelta(days=n) for n in range(-9, 60)]
    values = dict.fromkeys(days, usual)
    values |= {DAYS[int(key[1:])] - timedelta(days=1): value for key, value in odd.items()}
    closes = list(values.values())
    market.histories[pair] = History(Bars(days, *[closes] * 4, [np.nan] * 69), "as_traded")


def in_euros(market):
    market.settings["account"]["currency"] = "EUR"
    market.settings["limits"] = {"max_positions": 2}
    market.quote([100] * 30)
    return market


def as_floats(results, book="main"):
    return [float(equity) for equity in equities(results, book)]


@pytest.mark.parametrize(("usual", "misprint"), [(1.1, 1.5), (18.18, 14.86), (1.1, 0), (1.1, 1.16)])
def test_a_services_misprinted_rate_is_left_out_with_a_warning(service, usual, misprint):
    quote_rate(in_euros(service), usual, s3=misprint)
    problems = [problem for row in range(6) for problem in service.run(row).problems]
    for results in (service.results, service.backtest(5)):
        assert as_floats(results) == pytest.approx([100_000] * 6, abs=0.01)
    assert "EURUSD=X" in said(problems)
    assert said(problems, faults=True) == ""


def test_such_a_rate_in_a_file_is_refused_unless_the_user_says_that_it_was_real(local):
    quote_rate(in_euros(local), s3=1.5)
    with pytest.raises(InputError, match=r"EURUSD=X 2023-01-05: .* 1.1 to 1.5, .*real_moves"):
        local.backtest(5)
    local.settings["data"]["real_moves"] = {"EURUSD=X": ["2023-01-05", "2023-01-06"]}
    assert min(equities(local.backtest(5))) < 90_000


def test_a_devaluation_that_lasts_counts(market):
    days = [DAYS[0] + timedelta(days=n) for n in range(-9, 60)]
    closes = [1.1 if day < DAYS[3] else 1.32 for day in days]
    in_euros(market).histories["EURUSD=X"] = History(
        Bars(days, *[closes] * 4, [np.nan] * 69), "as_traded"
    )
    market.run(*range(7))
    assert as_floats(market.results)[-1] == pytest.approx(100_000 - 54_900 / 1.1 + 54_900 / 1.32)
    assert equities(market.results) == equities(market.backtest(6))


def test_a_rate_in_another_unit_is_a_fault_and_never_counts(service):
    quote_rate(in_euros(service), s3=110)
    service.run(0, 1)
    assert "like a change of units" in said(service.run(2).problems, faults=True)
    service.run(8)
    assert as_floats(service.results) == pytest.approx([100_000] * 9, abs=0.01)


def test_only_the_close_of_a_rate_is_judged(service):
    quote_rate(in_euros(service))
    bars = service.histories["EURUSD=X"].bars
    odd = Bars(bars.dates, bars.close * 9, bars.close / 2, bars.close * 2, bars.close, bars.volume)
    service.histories["EURUSD=X"] = History(odd, "as_traded")
    assert service.backtest(5).problems == []


@pytest.mark.parametrize("sold", [False, True])
@pytest.mark.parametrize("wrong", [1.13, 1.5])
@pytest.mark.parametrize("later", [5, 28])
def test_a_corrected_rate_corrects_the_trades_and_marks_that_rest_on_it(market, wrong, sold, later):
    quote_rate(in_euros(market), s1=wrong, s3=wrong)
    days = [str(DAYS[row] - timedelta(days=back)) for row in (1, 3) for back in (0, 1)]
    market.settings["data"]["real_moves"] = {"EURUSD=X": days}
    market.plan[3, "AAA"] = "sell" if sold else "hold"
    market.run(*range(5))
    traded = fills(market.results)
    assert as_floats(market.results)[-1] > 101_000
    quote_rate(market)
    assert "rate of USD has been corrected" in said(market.run(later).problems)
    assert market.run(later + 1).problems == []
    results = market.results
    assert as_floats(results) == pytest.approx([100_000] * (later + 2), abs=0.02)
    assert fills(results) == traded
    for trip in results.records("round-trips"):
        assert [float(trip[key]) for key in ("cost", "gain")] == pytest.approx(
            [54_900 / 1.1, 0], abs=0.02
        )
    assert "has been corrected" in notes(results)


def test_a_rate_is_crossed_through_the_euro(market):
    market.quote([100] * 30)
    market.settings["account"]["currency"] = "GBP"
    quote_rate(market, 1.1)
    quote_rate(market, 0.88, "EURGBP=X")
    assert fills(market.backtest(2)) == [(1, "buy", 250, 100)]


def test_a_rate_in_the_folder_is_never_traded(project):
    days = DAYS[:5]
    for symbol, price in (("AAA", 100), ("EURUSD=X", 1.1)):
        project.prices(**{symbol: Bars(days, *[[price] * 5] * 4, [1e7] * 5)})
    book = '[books.main]\nstrategy = "buy_and_hold"\n'
    project.configure(book)
    project.run(*days[:2])
    assert [trade["symbol"] for trade in project.json("trades")] == ["AAA"]
    for symbols in ("[universe]\nsymbols", "universe.symbols"):
        project.configure(f'{book}{symbols} = ["AAA", "EURUSD=X"]')
        assert "EURUSD=X is an exchange rate" in project.run(days[2], exits=2).stderr


@pytest.mark.parametrize("symbols", [["AAA"], ["MC.PA"]])
@pytest.mark.parametrize("named", [True, False])
def test_a_dollar_journal_that_holds_nothing_cannot_become_one_in_euros(local, symbols, named):
    local.plan.clear()
    local.quote([100] * 5)
    local.quote([100] * 5, "MC.PA")
    quote_rate(local)
    local.run(0)
    local.settings["universe"]["symbols"] = symbols
    local.settings["account"] |= {"currency": "EUR"} if named else {}
    if named or symbols != ["AAA"]:
        with pytest.raises(InputError, match="are in USD, and this config is in EUR"):
            local.run(1)
    local.settings["account"]["currency"] = "USD"
    assert local.run(1).problems == []


@pytest.mark.parametrize("order", [1, -1])
def test_other_symbols_on_their_own_clock_do_not_change_a_journals_currency(local, order):
    local.plan.clear()
    for symbol in ("AAA", "MC.PA"):
        local.quote([100] * 5, symbol)
    first, then = [{"symbols": ["AAA"]}, {"symbols": ["MC.PA"], "calendar": "XPAR"}][::order]
    local.settings["universe"] = first
    local.run(0)
    local.settings["universe"] = then
    with pytest.raises(InputError, match=r"are in (USD|EUR), and this config is in"):
        local.run(1)


def test_london_symbols_are_traded_from_an_account_in_pounds(local):
    local.quote([1000] * 5, "SHEL.L")
    local.settings["universe"] = {"symbols": ["SHEL.L"], "calendar": "XLON"}
    local.plan[0, "SHEL.L"] = "buy"
    local.run(0, 1)
    assert fills(local.results) == [(1, "buy", 2000, 1000)]
    assert (local.results.status()["currency"], equities(local.results)[-1]) == ("GBP", 100_000)


@needs_data
def test_seven_years_of_a_real_rate_have_no_flaw(project):
    project.configure(
        '[universe]\nsymbols = ["SPY"]\n[account]\ncurrency = "EUR"',
        f"[data]\nbars = 'files'\n[feeds.files]\nbars = '{DATA / 'markets'}'",
        '[books.main]\nstrategy = "buy_and_hold"',
    )
    assert project("backtest", "--from", "2018-02-01", "--to", "2025-04-30").stderr == ""


def test_a_rename_after_a_corrected_rate_leaves_a_whole_book(service, project):
    quote_rate(in_euros(service), s1=1.13)
    service.settings["live"] = "main"
    service.run(0, 1, 2)
    service.settings |= {"live": "new", "books": {"new": {"strategy": "planned"}}}
    service.run(3)
    quote_rate(service)
    service.run(4)
    project("rename", "main", "new")
    service.run(5)
    assert as_floats(service.results, "new") == pytest.approx([100_000] * 6, abs=0.02)


def test_a_write_off_at_a_corrected_rate_comes_back_whole_to_the_successor(service):
    quote_rate(in_euros(service), s21=1.13, s22=1.13)
    service.beside()
    service.quote([100, 100] + [None] * 24 + [100] * 5)
    service.settings["live"] = "main"
    service.run(0, 1, 23)
    service.settings["books"]["new"], service.settings["live"] = {"strategy": "planned"}, "new"
    service.run(24)
    quote_rate(service)
    service.run(25, 26, 27, 28)
    for book in ("main", "new"):
        assert as_floats(service.results, book)[-1] == pytest.approx(100_000, abs=0.02)
