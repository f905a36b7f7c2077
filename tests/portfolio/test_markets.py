"""Symbols with their own calendars and currencies."""

import math
import re
from datetime import date, timedelta
from decimal import Decimal

import exchange_calendars
import numpy as np
import pandas as pd
import pytest

from support.project import assert_books_equal_their_events, without_ids
from support.real_data import DATA, needs_data
from trader_core import Bars, Decision, History, InputError, Reply, Strategy
from trader_core.testing import answer_all

FIRST, LAST = date(2024, 4, 24), date(2024, 5, 31)
"""Paris was shut on May 1, and New York on May 27."""
EURO = '[account]\ncurrency = "EUR"\nslippage_bps = 0\n'


def sessions(name, first=FIRST - timedelta(days=9), last=LAST):
    return exchange_calendars.get_calendar(name).sessions_in_range(first, last).date.tolist()


def bars_on(name, price):
    """Each close is a half above its open, and each day's prices are 1 above the day's before."""
    days = sessions(name)
    opens = np.array([price + (day - FIRST).days for day in days], float)
    return Bars(days, opens, opens + 0.5, opens, opens + 0.5, np.full(len(days), 1e7))


def rate(value, last=LAST):
    days = sessions("24/5", last=last)
    return Bars(days, *[np.full(len(days), value)] * 4, np.full(len(days), np.nan))


def fixed(weights, keys=""):
    return f'[books.a]\nstrategy = "fixed_weights"\nweights = {{ {weights} }}\n{keys}\n'


@pytest.fixture
def euro(trader):
    trader.bars.update({"SPY": bars_on("XNYS", 500), "MC.PA": bars_on("XPAR", 800)})
    trader.bars["EURUSD=X"] = rate(1.25)
    return trader


def fills(trader):
    return [
        (t["date"], t["symbol"], int(t["quantity"]), float(t["price"])) for t in trader.trades()
    ]


def test_a_book_is_sized_and_valued_in_the_accounts_currency(euro):
    euro.configure(EURO + fixed('SPY = 40, "MC.PA" = 40'))
    assert euro.backtest(FIRST, FIRST + timedelta(days=1)) == []
    assert fills(euro) == [("2024-04-25", "MC.PA", 49, 801), ("2024-04-25", "SPY", 99, 501)]
    [book] = euro.results.status()["books"]
    assert float(book["equity"]) == pytest.approx(100_000 + 49 * 0.5 + 99 * 0.5 / 1.25)
    assert {d["symbol"] for d in euro.decisions()} == {"SPY", "MC.PA"}


@pytest.mark.parametrize(
    ("day", "paris", "new_york"),
    [
        (date(2024, 4, 30), (808, "2024-05-02"), (507, "2024-05-01")),
        (date(2024, 5, 1), (808, "2024-05-02"), (508, "2024-05-02")),
        (date(2024, 5, 24), (833, "2024-05-28"), (534, "2024-05-28")),
    ],
)
def test_an_order_fills_at_its_own_markets_next_open(euro, day, paris, new_york):
    euro.configure(EURO + fixed('SPY = 40, "MC.PA" = 40', 'rebalance = "quarterly"'))
    assert euro.backtest(day, LAST) == []
    assert {s: (price, on) for on, s, _, price in fills(euro)} == {"MC.PA": paris, "SPY": new_york}
    assert not any(row["stale"] for row in euro.results.records("equity"))


def test_on_the_paris_clock_new_yorks_close_is_seen_a_day_later_and_its_open_is_not_taken_back(
    euro,
):
    seen = {}

    class Looking(Strategy):
        name, version = "looking", "1"

        def decide(self, moment):
            seen[moment.day] = moment.market.bars("SPY").close[-1]
            return Decision("buy", "")

    euro.install(Looking)
    euro.configure(f'[universe]\ncalendar = "XPAR"\n{EURO}[books.a]\nstrategy = "looking"')
    euro.backtest(FIRST, LAST)
    assert (seen[FIRST], seen[date(2024, 5, 2)], seen[date(2024, 5, 28)]) == (499.5, 507.5, 530.5)
    assert [(symbol, price) for _, symbol, _, price in fills(euro)] == [
        ("MC.PA", 801),
        ("SPY", 501),
    ]


def test_a_paris_buy_cannot_spend_what_new_york_pays_later_that_day(euro):
    script = {"04-24": {"SPY": ("buy", 100)}, "04-25": {"SPY": ("sell", 0), "MC.PA": ("buy", 90)}}
    euro.model.script = lambda r: answer_all(script.get(r.user.split("Today: 2024-")[1][:5], {}))
    book = '[books.a]\nstrategy = "llm_portfolio"\nmodel = "scripted"\nsections = []\n'
    euro.configure(f"{EURO}{book}[limits]\nmax_position_pct = 100")
    euro.backtest(FIRST, date(2024, 4, 26))
    assert [symbol for _, symbol, _, _ in fills(euro)] == ["SPY", "SPY"]


@pytest.mark.parametrize("clock", ["XNYS", "XPAR"])
def test_daily_runs_equal_a_backtest_across_holidays_a_split_and_dividends(euro, clock):
    paris, split = euro.bars["MC.PA"], date(2024, 5, 28)
    halves = np.where(paris.dates >= np.datetime64(split), 0.5, 1)
    paris = Bars(paris.dates, *(column * halves for column in paris.columns()))
    euro.bars["MC.PA"] = History(paris, "as_traded", {split: 2}, {date(2024, 5, 27): 8})
    euro.bars["SPY"] = History(euro.bars["SPY"], "as_traded", {}, {date(2024, 5, 1): 5})
    rising = bars_on("24/5", 1000)
    euro.bars["EURUSD=X"] = Bars(rising.dates, *(column / 900 for column in rising.columns()))
    weights = fixed('SPY = 50, "MC.PA" = 50', 'rebalance = "weekly"')
    euro.configure(f'[universe]\ncalendar = "{clock}"\n{EURO}{weights}[limits]\nstop_loss_pct = 9')
    for day in sessions(clock, FIRST):
        assert euro.run(day).problems == []
    seen = []
    for _ in range(2):
        assert_books_equal_their_events(euro.journal)
        seen.append([without_ids(euro.trades()), list(euro.results.records("equity"))])
        kinds = [event["kind"] for event in euro.results.records("events")]
        assert [kinds.count(kind) for kind in ("dividend", "split", "stop")] == [2, 1, 0]
        euro.backtest(FIRST, LAST)
    assert seen[0] == seen[1]


@pytest.mark.parametrize(("account", "shares"), [("GBP", 4997), ("EUR", 3998)])
def test_pence_are_hundredths_of_a_pound(trader, account, shares):
    trader.bars.update({"SHEL.L": bars_on("XLON", 1000), "GBPEUR=X": rate(1.25)})
    trader.configure(EURO.replace("EUR", account) + fixed('"SHEL.L" = 50'))
    trader.backtest(FIRST, FIRST + timedelta(days=1))
    assert fills(trader) == [("2024-04-25", "SHEL.L", shares, 1001)]


def test_without_any_rate_nothing_foreign_is_bought(euro):
    del euro.bars["EURUSD=X"]
    euro.configure(EURO + fixed('SPY = 40, "MC.PA" = 40'))
    [problem] = euro.backtest(FIRST, LAST)
    assert (problem.code, problem.fault, "EURUSD=X" in problem.message) == ("no_rate", True, True)
    assert {symbol for _, symbol, _, _ in fills(euro)} == {"MC.PA"}
    assert any("no rate for USD" in note for note in euro.results.report()["notes"])


def test_when_the_rates_are_lost_holdings_stand_at_the_last_and_entries_wait(euro):
    euro.configure(EURO + fixed("SPY = 40", 'rebalance = "quarterly"'))
    for day in sessions("XNYS", FIRST)[:2]:
        euro.run(day)
    del euro.bars["EURUSD=X"]
    cycle = euro.run(date(2024, 4, 26))
    assert [problem.code for problem in cycle.problems] == ["no_rate"]
    assert float(cycle.books[0].equity) == pytest.approx(100_000 + 99 * 1.5 / 1.25)
    assert list(euro.results.records("equity"))[-1]["stale"] == 1


def test_the_models_bill_is_in_the_accounts_currency(euro):
    euro.model.script = lambda _: Reply(answer_all({}), input_tokens=10**6, output_tokens=0)
    model = '[models.scripted]\nprovider = "scripted"\ninput_price = 1\noutput_price = 1\n'
    euro.configure(f'{EURO}{model}[books.a]\nstrategy = "llm_portfolio"\nmodel = "scripted"')
    euro.run(FIRST)
    assert Decimal(euro.results.report()["books"][0]["model_cost"]) == Decimal("0.8")


def test_the_prompt_names_the_currencies_and_a_holdings_own_return(euro):
    euro.model.script = lambda _: answer_all({"SPY": ("buy", 20)})
    euro.configure(f'{EURO}[books.a]\nstrategy = "llm_portfolio"\nmodel = "scripted"')
    euro.backtest(FIRST, FIRST + timedelta(days=1))
    user = euro.model.requests[-1].user
    assert "+0.1% from the average price" in user
    assert re.search(r"Equity: [\d.]+ EUR.*results are in EUR.*results are in USD", user, re.DOTALL)


@pytest.mark.parametrize("pair", ["EURUSD=X", "USDEUR=X", "GBPUSD=X"])
def test_a_folder_may_have_either_pair_or_none(project, pair):
    project.prices(SPY=bars_on("XNYS", 500), **{pair: rate(1.25 if pair[0] == "E" else 0.8)})
    project.configure(EURO, fixed("SPY = 40"))
    project.run(FIRST, exits=int(pair == "GBPUSD=X"))
    assert project.json("decisions")[0]["quantity"] == (None if pair == "GBPUSD=X" else "99")


def test_without_a_currency_a_bare_benchmark_is_left_as_it_is(trader):
    trader.bars.update({"MC.PA": bars_on("XPAR", 800), "CAC": bars_on("XPAR", 100)})
    universe = '[universe]\nsymbols = ["MC.PA"]\nbenchmark = "CAC"\ncalendar = "XPAR"\n'
    trader.configure(universe + fixed('"MC.PA" = 40'))
    trader.backtest(FIRST, LAST)
    assert trader.results.report()["benchmark"]["total_return"] == pytest.approx(137.5 / 100.5 - 1)


def test_a_mix_needs_the_accounts_currency_which_then_stays(euro):
    euro.configure(fixed("SPY = 40"))
    with pytest.raises(InputError, match=r"mixes currencies \(EUR: MC.PA; USD: SPY\)"):
        euro.run(FIRST)
    euro.configure(EURO + fixed("SPY = 40"))
    euro.run(FIRST)
    euro.configure(EURO.replace("EUR", "usd") + fixed("SPY = 40"))
    with pytest.raises(InputError, match="are in EUR, and this config is in USD"):
        euro.run(LAST)


def independent_equity(weights, first, last):
    """A euro account that rebalances at New York's last close of each month, with no costs."""
    folder = DATA / "markets"
    frames = {s: pd.read_csv(folder / f"{s}.csv", index_col=0, parse_dates=True) for s in weights}
    dollars = pd.read_csv(folder / "EURUSD=X.csv", index_col=0, parse_dates=True).Close
    days = frames["SPY"].loc[first:last].index
    cash, shares, orders = 100_000.0, dict.fromkeys(weights, 0), {}

    def in_euros(symbol, price, day):
        return price if symbol == "MC.PA" else price / dollars[: day - timedelta(days=1)].iloc[-1]

    for day, following in zip(days, [*days[1:], days[-1]], strict=True):
        for symbol, (decided, count) in sorted(orders.items(), key=lambda order: order[1][1]):
            if len(opens := frames[symbol].Open[decided + timedelta(days=1) : day]):
                price = in_euros(symbol, opens.iloc[0], day)
                count = min(count, math.floor(cash / price))
                cash, shares[symbol] = cash - count * price, shares[symbol] + count
                del orders[symbol]
        closes = {s: in_euros(s, frame.Close[:day].iloc[-1], day) for s, frame in frames.items()}
        equity = cash + sum(shares[symbol] * closes[symbol] for symbol in weights)
        if day == days[0] or following.month != day.month:
            wanted = {s: math.floor(equity * weights[s] / 100 / closes[s]) for s in weights}
            orders = {s: (day, wanted[s] - shares[s]) for s in weights}
    return equity


@needs_data
@pytest.mark.parametrize(("bonds", "tolerance"), [(20, 1e-5), (30, 0.005)])
def test_a_real_euro_book_equals_an_independent_calculation(project, bonds, tolerance):
    """Fully invested, they differ: there a Paris buy can spend what New York pays that day."""
    weights, span = {"MC.PA": 30, "SPY": 40, "TLT": bonds}, ("2018-02-01", "2025-04-30")
    data = f"[data]\nbars = 'files'\n[feeds.files]\nbars = '{DATA / 'markets'}'\n"
    project.configure(EURO, data, fixed(f'"MC.PA" = 30, SPY = 40, TLT = {bonds}'))
    [book] = project.json("backtest", "--from", span[0], "--to", span[1])["books"]
    expected = independent_equity(weights, *span)
    assert 100_000 * (1 + book["total_return"]) == pytest.approx(expected, rel=tolerance)
