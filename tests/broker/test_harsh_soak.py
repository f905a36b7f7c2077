"""Many made-up accounts, each with its own answer to all that Alpaca's documents leave open.

`pytest -m long -s tests/broker/test_harsh_soak.py` prints the time spent without a stop.
A seed gives one history, though bars are fetched in threads and ids are random.
"""

import random
import re
from collections import Counter
from datetime import date
from decimal import Decimal
from itertools import pairwise

import exchange_calendars
import pytest

from support.alpaca_server import Fault, PartialFill
from support.alpaca_trades import AlpacaWithTrades
from support.floor import Floor, at, faults
from support.project import Project

SYMBOLS = ("AAA", "BBB", "CCC", "DDD")
SWITCHES = {
    "evening_cancels_stall": [True, True, False],
    "cancel_polls": [0, 0, 2],
    "requests_until_free": [0, 1, 4],
    "legs_stay_held": [False, True],
    "pays_dividends": [False, True],
    "dividend_type": ["DIV", "DIVROC", "DIVCGL"],
    "applies_splits": [True, True, False],
    "stops_at_a_split": ["in_place", "new_order", "untouched", "rejected"],
    "lowers_stops_for_dividends": [False, True],
    "replaces": ["plain", "legs_too", "nothing"],
    "evening_replaces_wait": [False, True],
    "replacing_renews": [True, False],
    "margin": [1, 2],
    "wash_trade_status": [403, 422],
}
ACTIONS = ["buy"] * 5 + ["hold"] * 5 + ["sell", "sell", {"action": "sell", "size_pct": 50}]
ERRORS = [Fault(429), *(Fault(s, after=late) for s in (500, 504, None) for late in (False, True))]
REBALANCING = """[books.main]
strategy = "fixed_weights"
weights = { AAA = 40, BBB = 30, CCC = 20, DDD = 10 }
rebalance = "weekly"
"""
SESSION_MINUTES, MINUTES_TO_THE_RUN = 390, 5
ORDER_ID = re.compile(r"[0-9a-f-]{36}")


def kind_of(request):
    """Name a request by what is the same in every history of a seed."""
    return f"{ORDER_ID.sub('ID', str(request))} {request.query.get('symbols', '')}"


def sessions_of_2024(count):
    calendar = exchange_calendars.get_calendar("XNYS", start="2024-01-02", end="2024-12-31")
    return list(calendar.sessions.date[:count])


class Soak:
    def __init__(self, floor, seed, mornings, by_weight, error_rate=0.02):
        self.floor, self.account, self.mornings = floor, floor.account, mornings
        self.rng = rng = random.Random(seed)
        self.minutes, self.error_rate, self.errors = Counter(), error_rate, Counter()
        self.closes = {symbol: rng.uniform(20, 200) for symbol in SYMBOLS}
        self.calm = rng.choice(SYMBOLS)  # It is never sold, so that its stop grows old.
        for switch, choices in SWITCHES.items():
            setattr(self.account, switch, rng.choice(choices))
        endings = ["canceled", "expired", "partially_filled"]
        fills = random.Random(rng.random())
        self.account.partial_fill = lambda order: (
            PartialFill(order.remaining // 2, fills.choice(endings))
            if fills.random() < 0.1
            else None
        )
        book = REBALANCING if by_weight else '[books.main]\nstrategy = "timetable"'
        floor.configure(SYMBOLS, books=book, limits="stop_loss_pct = 6\nmax_positions = 4")

    def announce(self, day):
        """Return each symbol's split and dividend of that day."""
        rng, market, events = self.rng, self.floor.server.market, {}
        for symbol, close in self.closes.items():
            if (luck := rng.random()) < 0.015:
                new, old = rng.choice([(2, 1), (4, 1), (3, 2)]) if close > 60 else (1, 5)
                market.add_split(symbol, day, new, old)
                events[symbol] = new / old, 0
            elif luck < 0.045:
                cash = round(close * rng.choice([0.003, 0.003, 0.01, 0.07]), 2)
                market.add_dividend(symbol, day, cash)
                events[symbol] = 1, cash
        return events

    def bars(self, events):
        bars, rng = {}, self.rng
        for symbol, close in self.closes.items():
            split, dividend = events.get(symbol, (1, 0))
            spread = 0.002 if symbol == self.calm else 0.01
            opened = (close / split - dividend) * rng.gauss(1, spread / 2)
            close = opened * rng.gauss(1, spread * 1.5)
            high, low = max(opened, close) * (1 + spread), min(opened, close) * (1 - spread)
            bars[symbol] = tuple(round(price, 2) for price in (opened, high, low, close))
            self.closes[symbol] = bars[symbol][3]
        return bars

    def passing_errors(self):
        """No kind of request fails twice in a row. Each has dice of its own, whenever it comes."""
        seed, dice, failed = self.rng.random(), {}, {}

        def hook(request):
            kind = kind_of(request)
            rng = dice.setdefault(kind, random.Random(f"{seed} {kind}"))
            failed[kind] = not failed.get(kind) and rng.random() < self.error_rate
            self.errors[kind] += failed[kind]
            return rng.choice(ERRORS) if failed[kind] else None

        return hook

    def outage(self):
        """From some request to the account on, nothing is answered. That one may take effect."""
        left = self.rng.randrange(16)

        def hook(request):
            nonlocal left
            if "symbols" in request.query:
                return Fault(None) if left < 0 else None
            left -= 1
            return Fault(None, after=left == -1) if left < 0 else None

        return hook

    def bare(self):
        """Return the holdings of which a whole share has neither a stop nor a sale under way."""
        account = self.account

        def leaving(symbol):
            sales = (o for o in account.open_orders(symbol) if o.side == "sell" and not o.stop)
            return sum(order.remaining for order in sales)

        held = account.positions.items()
        return [s for s, shares in held if account.protected(s) + leaving(s) < shares // 1]

    def tally(self, minutes):
        held = sum(shares >= 1 for shares in self.account.positions.values())
        self.minutes.update(held=minutes * held, bare=minutes * len(self.bare()))

    def live(self, days):
        floor, rng, events = self.floor, self.rng, {}
        for day, tomorrow in pairwise(days):
            floor.open(day, **self.bars(events))
            if self.mornings:
                self.tally(MINUTES_TO_THE_RUN)
                floor.server.fault = self.passing_errors()
                told = floor.run(at(day, 9, 35)).problems
                assert self.bare() == [], (day, list(map(str, told)))
            self.tally(SESSION_MINUTES - MINUTES_TO_THE_RUN * self.mornings)
            floor.close()
            events = self.announce(tomorrow)
            floor.plan(**{s: "buy" if s == self.calm else rng.choice(ACTIONS) for s in SYMBOLS})
            floor.server.fault = self.outage() if rng.random() < 0.08 else self.passing_errors()
            assert "mismatch" not in faults(floor.run()), day
            assert self.account.cash >= 0, day
            assert not self.account.shorts, day

    def history(self):
        orders = [
            (o.submitted, o.symbol, o.side, o.quantity, o.stop, o.limit, o.status)
            for o in self.account.orders.values()
        ]
        requests = Counter(map(kind_of, self.floor.server.requests))
        return orders, self.account.fills, requests, self.errors, self.minutes

    def assert_nothing_was_sent_twice(self):
        """Only the shares that a split brings after a sale have an order of their own."""
        floor, sent = self.floor, Counter()
        for order in (*floor.orders("buy"), *floor.orders("sell")):
            _, _, *day, symbol, kind, decision = order.client_id.split("-")[:8]
            since = (
                ex - date(*map(int, day)) for s, ex, *_ in floor.server.market.splits if s == symbol
            )
            if kind == "buy" or (kind == "sell" and not any(0 < gap.days < 7 for gap in since)):
                sent[kind, decision] += 1
        assert set(sent.values()) == {1}

    def assert_the_journal_equals_the_broker(self):
        floor = self.floor
        floor.server.fault = None
        floor.run()
        floor.assert_equal_to_the_broker()
        unpaid = Decimal(floor.project.json("status")["unpaid_dividends"])
        cash = Decimal(floor.book()["cash"]) - unpaid
        assert cash == pytest.approx(self.account.cash, abs=Decimal("0.1"))


@pytest.fixture(scope="module")
def minutes():
    totals = {True: Counter(), False: Counter()}
    yield totals
    for mornings, total in totals.items():
        schedule = "with the run after the open" if mornings else "in the evening only"
        print(f"\n{schedule}: {dict(total)}")


@pytest.mark.parametrize(
    ("seed", "length"),
    [
        *((seed, 30) for seed in range(4)),
        *(pytest.param(seed, 100, marks=pytest.mark.long) for seed in range(4, 104)),
    ],
)
@pytest.mark.parametrize("by_weight", [False, True])
def test_an_account_stays_safe_whatever_its_broker_does(floor, minutes, seed, length, by_weight):
    soak = Soak(floor, seed, mornings=seed % 2 == 0, by_weight=by_weight)
    soak.live(sessions_of_2024(length + 1))
    soak.assert_nothing_was_sent_twice()
    soak.assert_the_journal_equals_the_broker()
    minutes[soak.mornings].update(soak.minutes, days=length, fills=len(floor.account.fills))


def test_a_seed_gives_one_history_and_frequent_errors_leave_no_holding_bare(floor):
    def history(floor):
        soak = Soak(floor, 88, mornings=True, by_weight=True, error_rate=0.25)
        soak.live(sessions_of_2024(16))
        assert soak.errors.total() > 100
        assert len(floor.account.fills) > 5
        return soak.history()

    with AlpacaWithTrades(cash=10_000) as server:
        again = Floor(Project(floor.project.folder / "again"), server)
        assert history(floor) == history(again)
