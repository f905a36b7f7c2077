"""A plain ledger that knows the truth about a made-up history, and trades it by the docs.

Nothing here uses trader's own arithmetic. It is told all of the user's commands in advance, and
holds each against the time of each open, however far behind the journal was.
"""

import math
from bisect import bisect_left
from dataclasses import dataclass, field
from datetime import date, datetime
from typing import NamedTuple

from support.true_history import DAYS

CASH, SLOTS, STOP = 100_000, 4, 0.88


class Hours(NamedTuple):
    day: date
    open: datetime
    close: datetime


@dataclass
class World:
    companies: dict
    universe: list
    home: list
    """The `Hours` of each session of the clock."""
    abroad: list = field(default_factory=list)
    rates: list = field(default_factory=list)
    """For each session of the clock, what the money abroad is worth."""

    def rows(self, symbol, session):
        """Return the company's own rows that close after the session before, and by this one."""
        if not self.companies[symbol].abroad:
            return [session]
        closes = [hours.close for hours in self.home]
        return [n for n, one in enumerate(self.abroad) if bisect_left(closes, one.close) == session]

    def opened(self, symbol, row):
        return (self.abroad if self.companies[symbol].abroad else self.home)[row].open

    def rate(self, symbol, session):
        return self.rates[session] if self.companies[symbol].abroad else 1

    def close(self, symbol, session):
        """Return its last close that is known by that session."""
        bars = self.companies[symbol].bars
        rows = [row for n in range(session + 1) for row in self.rows(symbol, n) if row in bars]
        return bars[rows[-1]][3]


@dataclass
class Diary:
    """What the user did, and when."""

    decisions: dict
    """For each session that was decided on: the time, and the actions by symbol."""
    sales: list = field(default_factory=list)
    """The time and the symbol."""
    halts: list = field(default_factory=list)
    """The time of the halt, and that of its end."""
    withdrawals: list = field(default_factory=list)


class Withdrawal(NamedTuple):
    time: datetime
    amount: int
    session: int
    """The last to have opened, at whose close it is made."""
    run_until: int
    """The last that a run had settled. No later fill may spend the amount."""


@dataclass
class Buy:
    shares: int
    close: float
    session: int
    time: datetime


class Ledger:
    def __init__(self, world, diary):
        self.world, self.diary, self.cash = world, diary, CASH
        self.shares, self.stops, self.last, self.priced = {}, {}, {}, {}
        self.buys, self.sells, self.ordered_sold = {}, {}, list(diary.sales)
        self.jumps = {symbol: _jumps(company) for symbol, company in world.companies.items()}
        self.fills, self.equity = [], []
        for session in range(DAYS):
            self._trade(session)

    def _trade(self, session):
        world, companies = self.world, self.world.companies
        own = [(symbol, row) for symbol in companies for row in world.rows(symbol, session)]
        for symbol, row in own:
            self._cross(session, symbol, row)
        bars = [(symbol, row) for symbol, row in own if row in companies[symbol].bars]
        self.room = {s: companies[s].bars[row][4] // 4 for s, row in bars}
        self.entered = {}
        for time in sorted({world.opened(*bar) for bar in bars}):
            opening = {symbol: row for symbol, row in bars if world.opened(symbol, row) == time}
            self._open(session, time, opening)
        for symbol, buy in list(self.buys.items()):
            is_old = (world.home[session].day - world.home[buy.session].day).days > 14
            hours = world.abroad if companies[symbol].abroad else world.home
            first_open = next(one.open for one in hours if one.open > buy.time)
            if is_old or self._is_cancelled(buy, min(first_open, world.home[session].close)):
                del self.buys[symbol]
        for symbol, row in bars:
            self._stop(session, symbol, row)
        for symbol in [s for s in self.shares if session - self.priced[s] >= 20]:
            self.cash += self.shares.pop(symbol) * self.last[symbol]
            self.sells.pop(symbol, None)
        held = sum(n * self.last[s] * world.rate(s, session) for s, n in self.shares.items())
        withdrawals = [one for one in self.diary.withdrawals if one.session == session]
        if decision := self.diary.decisions.get(session):
            cash = self.cash - sum(one.amount for one in withdrawals if one.time < decision[0])
            self._decide(session, dict(bars), cash, cash + held)
        self.cash -= sum(one.amount for one in withdrawals)
        self.equity.append(self.cash + held)

    def _cross(self, session, symbol, row):
        company, shares = self.world.companies[symbol], self.shares
        ends = company.end and company.end[0] == row
        if not (ends or row in company.bars) or row == min(company.bars):
            return
        ratio, dividend = company.splits.get(row, 1), company.dividends.get(row, 0)
        before = _close_before(company, row)
        factor = _factor(company, row)
        if buy := self.buys.get(symbol):
            paid_out = before / ratio - before * factor
            buy.shares, buy.close = int(buy.shares * ratio + 1e-9), buy.close / ratio - paid_out
        if symbol in shares:
            shares[symbol] *= ratio
            self.cash += round(shares[symbol] * dividend * self.world.rate(symbol, session), 2)
            self.stops[symbol] *= factor
            self.last[symbol] *= factor
            if company.spin_off and company.spin_off[0] == row:
                _, new, each = company.spin_off
                quoted = self.world.companies[new].bars.get(row)
                price = (
                    quoted[0] if quoted else (before / ratio - dividend - before * factor) / each
                )
                stop = price * self.stops[symbol] / (before * factor) if quoted else 0
                self._inherit(session, new, shares[symbol] * each, price, stop)
        if ends:
            self._end(session, symbol, before * factor)

    def _end(self, session, symbol, worth):
        _, paid, new, each = self.world.companies[symbol].end
        self.buys.pop(symbol, None)
        sale, held = self.sells.pop(symbol, None), self.shares.pop(symbol, 0)
        self.cash += round(held * paid, 2)
        if held and new:
            price = (worth - paid) / each
            self._inherit(session, new, held * each, price, self.stops[symbol] * price / worth)
            self.sells |= {new: sale} if sale else {}
            self.ordered_sold = [(t, new if s == symbol else s) for t, s in self.ordered_sold]

    def _inherit(self, session, symbol, shares, price, stop):
        self.shares[symbol], self.stops[symbol] = shares, stop
        self.last[symbol], self.priced[symbol] = price, session - 1

    def _open(self, session, time, opening):
        """At one open, the sales come first."""
        companies = self.world.companies
        for sale in [one for one in self.ordered_sold if one[0] < time and one[1] in opening]:
            self.ordered_sold.remove(sale)
            given, symbol = sale
            if symbol in self.buys and self.buys[symbol].time < given:
                del self.buys[symbol]
            if symbol in self.shares:
                self.sells[symbol] = given
        for symbol in [s for s, decided in self.sells.items() if s in opening and decided < time]:
            self._sell(session, symbol, opening[symbol], companies[symbol].bars[opening[symbol]][0])
        waiting = [w.amount for w in self.diary.withdrawals if w.run_until < session <= w.session]
        for symbol, buy in [item for item in self.buys.items() if item[0] in opening]:
            row = opening[symbol]
            price, rate = companies[symbol].bars[row][0], self.world.rate(symbol, session)
            if self._is_paused(symbol, row) or self._is_cancelled(buy, time):
                del self.buys[symbol]
            elif buy.time < time and self.room[symbol] and _lock(companies[symbol], row) != 1:
                del self.buys[symbol]
                affordable = (self.cash - sum(waiting)) // (price * rate)
                if (bought := min(buy.shares, self.room[symbol], affordable)) > 0:
                    self.shares[symbol], self.stops[symbol] = bought, buy.close * STOP
                    self.cash -= bought * price * rate
                    self.entered[symbol] = row
                    self.fills.append((session, symbol, bought, price))

    def _sell(self, session, symbol, row, price):
        if _lock(self.world.companies[symbol], row) == -1:
            return
        if sold := min(self.shares[symbol], self.room[symbol]):
            self.shares[symbol] -= sold
            self.room[symbol] -= sold
            self.cash += sold * price * self.world.rate(symbol, session)
            self.fills.append((session, symbol, -sold, price))
        if self.shares[symbol] < 1e-7:
            del self.shares[symbol], self.sells[symbol]

    def _stop(self, session, symbol, row):
        opened, _, low, close, volume = self.world.companies[symbol].bars[row]
        if symbol in self.shares:
            self.last[symbol], self.priced[symbol] = close, session
            if volume and low <= self.stops[symbol] and row >= self.entered.get(symbol, 0):
                self.sells[symbol] = self.world.opened(symbol, row)
                self._sell(session, symbol, row, min(opened, self.stops[symbol]))

    def _decide(self, session, bars, cash, equity):
        world, (time, actions) = self.world, self.diary.decisions[session]
        for symbol in bars.keys() & self.shares.keys() - self.sells.keys():
            if actions.get(symbol) == "sell":
                self.sells[symbol] = time
        if any(began <= time < ended for began, ended in self.diary.halts):
            return
        for symbol in sorted(set(world.universe) & bars.keys() - {*self.shares, *self.buys}):
            has_slot = len(self.shares) + len(self.buys) < SLOTS
            if (
                actions.get(symbol) == "buy"
                and has_slot
                and not self._is_paused(symbol, bars[symbol])
            ):
                close = world.close(symbol, session)
                owed = (b.shares * b.close * world.rate(s, b.session) for s, b in self.buys.items())
                budget = min(equity / SLOTS, (cash - sum(owed)) / 1.05)
                if (wanted := math.floor(budget / close / world.rate(symbol, session))) > 0:
                    self.buys[symbol] = Buy(wanted, close, session, time)

    def _is_cancelled(self, buy, time):
        return any(buy.time < began < time for began, _ in self.diary.halts)

    def _is_paused(self, symbol, row):
        rows = sorted(self.world.companies[symbol].bars)
        return bool(self.jumps[symbol] & set(rows[: rows.index(row) + 1][-5:]))


def _close_before(company, row):
    return company.bars[max(r for r in company.bars if r < row)][3]


def _factor(company, row):
    """Return what carries the close before across that row's events."""
    before = _close_before(company, row)
    factor = 1 / company.splits.get(row, 1) - company.dividends.get(row, 0) / before
    if company.spin_off and company.spin_off[0] == row:
        return min(company.bars[row][0] / before, factor)
    return factor


def _jumps(company):
    rows = sorted(company.bars)[1:]
    gaps = {r: company.bars[r][0] / _close_before(company, r) / _factor(company, r) for r in rows}
    return {row for row, gap in gaps.items() if not 0.56 < gap < 1 / 0.56}


def _lock(company, row):
    """Return 1 or -1 for a day with one price, 5% or more up or down, and else 0."""
    _, high, low, close, _ = company.bars[row]
    if high != low or row == min(company.bars):
        return 0
    worth = (close + company.dividends.get(row, 0)) * company.splits.get(row, 1)
    move = worth / _close_before(company, row) - 1
    return (move >= 0.0495) - (move <= -0.0495)


def worth_of_fills(world, fills, withdrawn=0):
    """Return what these fills have truly come to. Shares that never existed fetched nothing."""
    companies = world.companies
    cash, shares = CASH - withdrawn, dict.fromkeys(companies, 0)
    for session in range(DAYS):
        eve = dict(shares)
        for symbol, company in companies.items():
            for row in world.rows(symbol, session):
                shares[symbol] += eve[symbol] * (company.splits.get(row, 1) - 1)
                cash += eve[symbol] * company.dividends.get(row, 0) * world.rate(symbol, session)
                if company.spin_off and company.spin_off[0] == row:
                    shares[company.spin_off[1]] = eve[symbol] * company.spin_off[2]
                if company.end and company.end[0] == row:
                    _, paid, new, each = company.end
                    cash, shares[symbol] = cash + eve[symbol] * paid, 0
                    shares |= {new: eve[symbol] * each} if new else {}
        for at, symbol, quantity, price in fills:
            if at == session:
                moved = max(quantity, -shares[symbol])
                shares[symbol] += moved
                cash -= moved * price * world.rate(symbol, session)
    last = DAYS - 1
    return cash + sum(n * world.close(s, last) * world.rate(s, last) for s, n in shares.items())
