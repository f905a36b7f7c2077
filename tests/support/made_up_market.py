"""A made-up market whose feed a test changes from day to day, as a file's or a service's."""

from dataclasses import replace
from datetime import date
from decimal import Decimal

import numpy as np

from support.floor import at
from support.project import assert_books_equal_their_events
from trader_core import Bars, Decision, Feed, History, NoCoverage, Strategy
from trader_core.research import Project, open_journal
from trader_core.testing import make_bars

DAYS = make_bars([1] * 400, start=date(2023, 1, 3)).dates.tolist()
ISO = [str(day) for day in DAYS]


def bars_of(prices, volume=1e6):
    """A number opens and closes there, with a little range. A tuple is a whole bar; None, none."""
    rows = {
        DAYS[row]: (*bar, volume)[:5] if isinstance(bar, tuple) else _around(bar, volume)
        for row, bar in enumerate(prices)
        if bar is not None
    }
    return Bars(list(rows), *np.array(list(rows.values()), dtype=float).reshape(-1, 5).T)


def _around(price, volume):
    return price, price * 1.002, price * 0.998, price, volume


def one_price(price, volume):
    return price, price, price, price, volume


class Market:
    """The book `main` has 100,000, buys a fifth of it at a time, and has a stop 10% down."""

    def __init__(self, folder, *, remote, clock=None):
        """With the `clock` fixture, commands are given at the time of the last run."""
        self.clock = clock
        self.folder, self.histories, self.plan, self.today = folder, {}, {}, date.max
        self.settings = {
            "universe": {"symbols": ["AAA"]},
            "data": {"bars": "changing"},
            "account": {"slippage_bps": 0},
            "limits": {"max_positions": 5, "stop_loss_pct": 10},
            "books": {"main": {"strategy": "planned"}},
        }
        market = self

        class Changing(Feed):
            name, version = "changing", "1"

            def bars(self, symbol, start):
                if symbol not in market.histories:
                    raise NoCoverage("it knows no such symbol")
                history = market.histories[symbol]
                if isinstance(history, Exception):
                    raise history
                bars = history.bars.until(market.today)
                return replace(history, bars=bars[bars.dates >= np.datetime64(start)])

        class Planned(Strategy):
            name, version = "planned", "1"

            def decide(self, moment):
                action = market.plan.get((DAYS.index(moment.day), moment.symbol), "hold")
                return Decision(action, "As planned.")

        Changing.remote = remote
        self.plugins = [Changing, Planned]

    def quote(self, prices, symbol="AAA", *, volume=1e6, basis="as_traded", **events):
        """Splits and dividends go by the row of their ex-date."""
        for kind in {"splits", "dividends"} & events.keys():
            events[kind] = {DAYS[row]: amount for row, amount in events[kind].items()}
        events.setdefault("lists_splits", True)
        self.histories[symbol] = History(bars_of(prices, volume), basis, **events)

    def beside(self, symbol="BBB"):
        """Add a symbol that trades every day."""
        self.quote([50] * len(DAYS), symbol)
        self.settings["universe"]["symbols"].append(symbol)

    @property
    def project(self):
        return Project(self.settings, folder=self.folder, plugins=self.plugins)

    def run(self, *rows, hour=18):
        """Run on the evening of each of these days, and return the last cycle."""
        for row in rows:
            self.today = DAYS[row]
            if self.clock:
                self.clock.now = at(self.today, hour)
            cycle = self.project.run(clock=lambda: at(self.today, hour))
        return cycle

    def backtest(self, last, first=0):
        self.today = date.max
        return self.project.backtest(DAYS[first], DAYS[last], warn=False)

    @property
    def results(self):
        assert_books_equal_their_events(self.folder / "trader.db")
        return open_journal(self.folder / "trader.db")


def equities(results, book="main"):
    return [Decimal(mark["equity"]) for mark in results.records("equity", books=book)]


def fills(results, book="main"):
    return [
        (ISO.index(t["date"]), t["side"], float(t["quantity"]), float(t["price"]))
        for t in results.records("trades", books=book)
    ]


def holdings(results, book="main"):
    [found] = (one for one in results.status()["books"] if one["name"] == book)
    return {
        p["symbol"]: (float(p["quantity"]), p["stop"] and round(float(p["stop"]), 2))
        for p in found["positions"]
    }


def said(problems, *, faults=False):
    return "\n".join(str(problem) for problem in problems if problem.fault == faults)


def notes(results):
    return "\n".join(results.report(detail=False)["notes"])
