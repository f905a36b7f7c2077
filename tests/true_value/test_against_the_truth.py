"""Over generated histories, a book trades and is worth just what a plain ledger says."""

import random
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import cache

import exchange_calendars
import numpy as np
import pytest

from support.made_up_market import DAYS, Market, equities
from support.true_history import DAYS as LENGTH
from support.true_history import company_abroad, true_history
from support.true_ledger import SLOTS, STOP, Diary, Hours, Ledger, Withdrawal, World, worth_of_fills
from trader_core import Bars, CorporateAction, Decision, History, Strategy

SEEDS = [*range(12), *(pytest.param(seed, marks=pytest.mark.long) for seed in range(12, 120))]
NEW_YORK = {"calendar": "XNYS", "currency": "USD"}
PARIS = {"calendar": "XPAR", "currency": "EUR"}
MINUTE = timedelta(minutes=1)


@cache
def hours_of(name):
    calendar = exchange_calendars.get_calendar(name)
    return [
        Hours(day.date(), *(time.to_pydatetime() for time in calendar.session_open_close(day)))
        for day in calendar.sessions_in_range(DAYS[0], DAYS[LENGTH + 5])
    ]


class Service:
    """Serves the truth, but for the flaws that it is given: each a kind, a symbol and a row.

    The books `main` and `other` each follow a random plan of their own.
    """

    def __init__(self, folder, seed, *, two_markets=False):
        self.rng = rng = random.Random(-seed - 1)
        self.flaws, self.lateness, self.wrong_rates = [], {}, {}
        self.market = market = Market(folder, remote=True)
        home, abroad = (PARIS, NEW_YORK) if two_markets and seed % 2 else (NEW_YORK, PARIS)
        universe = ["AAA", "BBB", "CCC", "ZZZ"]
        self.world = world = World(true_history(seed), universe, hours_of(home["calendar"]))
        if two_markets:
            self._add_a_market(home, abroad)
        market.settings["universe"]["symbols"] = universe
        market.settings["limits"] = {
            "max_positions": SLOTS,
            "stop_loss_pct": round(100 - STOP * 100),
        }
        self.plans = plans = {
            book: [
                {s: rng.choice(["buy"] * 5 + ["hold"] * 4 + ["sell"]) for s in world.companies}
                for _ in range(LENGTH)
            ]
            for book in ("main", "other")
        }
        self.sessions = sessions = {hours.day: n for n, hours in enumerate(world.home)}

        class Main(Strategy):
            name, version = "main", "1"

            def decide(self, moment):
                return Decision(plans[self.name][sessions[moment.day]][moment.symbol], "By plan.")

        class Other(Main):
            name = "other"

        market.plugins += [Main, Other]
        market.settings |= {"live": "main", "books": {"main": {"strategy": "main"}}}
        if two_markets:
            market.settings["books"]["other"] = {"strategy": "other"}
        self.accounts = []
        """Each session that was decided on, with the book that had the account after it."""

    def _add_a_market(self, home, abroad):
        world, rng, settings = self.world, self.rng, self.market.settings
        world.abroad = hours_of(abroad["calendar"])
        world.companies["FAR"] = company_abroad(rng, 0, ())
        spans = [world.rows("FAR", session) for session in range(LENGTH)]
        joined = {row for rows in spans if rows[1:] for row in rows}
        for symbol in ("FAR", "OFF"):
            world.companies[symbol] = company_abroad(
                rng, max(map(max, filter(None, spans))) + 1, joined
            )
            world.universe.append(symbol)
        settings["universe"]["calendar"] = home["calendar"]
        settings["universe"]["markets"] = {
            symbol: abroad if company.abroad else home
            for symbol, company in world.companies.items()
        }
        settings["account"]["currency"] = home["currency"]
        self.pair = f"{abroad['currency']}{home['currency']}=X"
        days = np.arange(DAYS[0] - timedelta(days=9), DAYS[LENGTH + 5], dtype="datetime64[D]")
        walk = np.cumprod([rng.gauss(1, 0.004) for _ in days]).round(4)
        self.rates = dict(zip(days.tolist(), walk.tolist(), strict=True))
        world.rates = [self.rates[hours.day - timedelta(days=1)] for hours in world.home[:LENGTH]]

    def spoil(self, kinds):
        rng = self.rng
        for symbol, company in self.world.companies.items():
            turns = [turn[0] for turn in (company.end, company.spin_off) if turn]
            candidates = {
                "late": [*company.splits, *company.dividends, *turns],
                "100-fold dividend": list(company.dividends),
                "misdated split": [
                    row
                    for row, n in company.splits.items()
                    if n != 1.05 and row + 3 in company.bars.keys() - company.splits
                ],
                "bad bar": rng.sample(sorted(company.bars)[1:], 2),
            }
            for kind in kinds:
                for row in candidates[kind]:
                    if row < LENGTH - 6 and rng.random() < 0.5:
                        self.flaws.append((kind, symbol, row))
                        late = rng.choice([1, 2, 5, LENGTH - 4 - row])
                        self.lateness[symbol, row] = (
                            min(late, max(company.bars) - row) if company.abroad else late
                        )

    def serve(self, now):
        for symbol, company in self.world.companies.items():
            hours = self.world.abroad if company.abroad else self.world.home
            today = sum(one.close <= now for one in hours) - 1
            bars, splits = dict(company.bars), dict(company.splits)
            dividends, actions = dict(company.dividends), {}
            if company.end:
                row, *terms = company.end
                actions[row] = CorporateAction.merger(symbol, hours[row].day, *terms)
            if company.spin_off:
                row, *terms = company.spin_off
                actions[row] = CorporateAction.spin_off(symbol, hours[row].day, *terms)
            for kind, _, row in (flaw for flaw in self.flaws if flaw[1] == symbol):
                if kind == "late" and today < row + self.lateness[symbol, row]:
                    for listed in (splits, dividends, actions):
                        listed.pop(row, None)
                elif kind == "100-fold dividend" and row in dividends:
                    dividends[row] *= 100
                elif kind == "misdated split" and row in splits:
                    splits[row + 3] = splits.pop(row)
                elif kind == "bad bar":
                    opened, high, low, *rest = bars[row]
                    bars[row] = (
                        (0, high, low, *rest) if row % 2 else (opened, low * 0.99, high, *rest)
                    )
            known = {hours[row].day: bar for row, bar in bars.items() if row <= today}
            self.market.histories[symbol] = History(
                Bars(list(known), *np.reshape(list(known.values()), (-1, 5)).T),
                "as_traded",
                {hours[row].day: ratio for row, ratio in splits.items()},
                {hours[row].day: cash for row, cash in dividends.items()},
                lists_splits=True,
                actions=list(actions.values()),
            )
        if self.world.rates:
            wrong = {day: by for day, (by, until) in self.wrong_rates.items() if now < until}
            rates = {d: rate * wrong.get(d, 1) for d, rate in self.rates.items() if d < now.date()}
            values = [list(rates.values())] * 4
            bars = Bars(list(rates), *values, [np.nan] * len(rates))
            self.market.histories[self.pair] = History(bars, "as_traded")

    def run(self, now):
        self.serve(now)
        return self.market.project.run(clock=lambda: now)

    def run_daily(self):
        """Run each evening, and return the diary of that."""
        diary = Diary({})
        for session, hours in enumerate(self.world.home[:LENGTH]):
            self.run(hours.close + 120 * MINUTE)
            diary.decisions[session] = hours.close, self.plans["main"][session]
        return diary

    def live_a_month(self, project, clock):
        """Run at any hour or not at all, step in between runs, and return the diary of that."""
        rng, home, diary = self.rng, self.world.home, Diary({})
        settings, settled, halted = self.market.settings, 0, None
        for session, hours in enumerate(home[:LENGTH]):
            night = (home[session + 1].open - hours.close) // MINUTE
            day = (home[session + 1].close - hours.close) // MINUTE
            deeds = ["run"] * rng.choice([0, 1, 1, 2, 3]) + rng.choices(
                ["sell", "halt", "withdraw", "live", None], [6, 1, 1, 1, 6], k=2
            )
            times = [hours.close + (n + 0.5) * MINUTE for n in rng.sample(range(day), len(deeds))]
            if session in (0, LENGTH - 1):
                deeds, times = ["run"], [hours.close + rng.randrange(1, night) * MINUTE]
            for now, deed in sorted(zip(times, deeds, strict=True)):
                clock.now, is_open = now, now > home[session + 1].open
                if halted and now > halted + timedelta(days=5):
                    project("resume")
                    diary.halts[-1], halted = (halted, now), None
                if deed == "run":
                    self.run(now)
                    settled = session
                    if not is_open and session not in diary.decisions:
                        diary.decisions[session] = now, self.plans[settings["live"]][session]
                        self.accounts.append((session, settings["live"]))
                elif deed == "sell":
                    symbol = rng.choice(list(self.world.companies))
                    if project("sell", symbol, exits=(0, 2)).exit_code == 0:
                        diary.sales.append((now, symbol))
                elif deed == "halt" and not halted:
                    project("halt")
                    halted = now
                    diary.halts.append((now, datetime.max.replace(tzinfo=UTC)))
                elif deed == "withdraw" and project("withdraw", 3000, exits=(0, 2)).exit_code == 0:
                    diary.withdrawals.append(Withdrawal(now, 3000, session + is_open, settled))
                elif deed == "live" and session not in diary.decisions:
                    settings["live"] = "main" if settings["live"] == "other" else "other"
        return diary

    def fills(self, results):
        """Return the account's, whichever book had it."""

        def holder(session):
            return next((book for at, book in self.accounts[::-1] if at < session), "main")

        return [
            (at, t["symbol"], float(t["quantity"]) * sign, float(t["price"]))
            for t in results.records("trades")
            for at in [self.sessions[datetime.fromisoformat(t["date"]).date()]]
            for sign in [1 if t["side"] == "buy" else -1]
            if t["book"] == holder(at)
        ]

    def backtest(self):
        self.serve(self.world.home[-1].close)
        return self.market.backtest(LENGTH - 1)

    def assert_is_as(self, ledger, results):
        def in_order(fills):
            return sorted(fills, key=lambda fill: (*fill[:2], -round(fill[2], 3)))

        ours, true = in_order(self.fills(results)), in_order(ledger.fills)
        assert ours == [pytest.approx(fill, abs=2e-3) for fill in true]
        assert self.equity(results) == pytest.approx(ledger.equity[-1], abs=0.5)

    def equity(self, results):
        return float(equities(results, self.market.settings["live"])[-1])


@pytest.mark.parametrize("seed", SEEDS)
def test_with_a_true_feed_runs_and_a_backtest_equal_the_ledger(tmp_path, seed):
    service = Service(tmp_path, seed)
    ledger = Ledger(service.world, service.run_daily())
    runs, backtest = service.market.results, service.backtest()
    service.assert_is_as(ledger, runs)
    service.assert_is_as(ledger, backtest)
    assert equities(runs) == equities(backtest)


@pytest.mark.parametrize("seed", SEEDS)
def test_with_flaws_they_equal_a_ledger_that_leaves_out_what_is_rejected(tmp_path, seed):
    service = Service(tmp_path, seed)
    service.spoil(["bad bar", "100-fold dividend"])
    diary, known = service.run_daily(), {}
    for symbol, company in service.world.companies.items():
        rejected = (
            [row for kind, of, row in service.flaws if (kind, of) == (wanted, symbol)]
            for wanted in ("bad bar", "100-fold dividend")
        )
        known[symbol] = company.without(*rejected)
    ledger = Ledger(replace(service.world, companies=known), diary)
    runs, backtest = service.market.results, service.backtest()
    service.assert_is_as(ledger, runs)
    service.assert_is_as(ledger, backtest)
    assert equities(runs) == equities(backtest)


@pytest.mark.parametrize("seed", SEEDS)
def test_late_and_misdated_events_end_as_the_true_worth_of_what_was_traded(tmp_path, seed):
    service = Service(tmp_path, seed)
    service.spoil(["late", "misdated split"])
    diary, runs = service.run_daily(), service.market.results
    equity = service.equity(runs)
    assert equity == pytest.approx(worth_of_fills(service.world, service.fills(runs)), abs=0.25)
    if not runs.status()["books"][0]["positions"]:
        assert runs.round_trips()["gain"].sum() == pytest.approx(equity - 100_000, abs=0.05)
    assert runs.report()["books"][0]["total_return"] == pytest.approx(equity / 100_000 - 1)
    service.assert_is_as(Ledger(service.world, diary), service.backtest())


@pytest.mark.parametrize("seed", SEEDS)
def test_in_two_markets_runs_at_any_hour_and_the_users_commands_equal_the_ledger(
    project, clock, seed
):
    service = Service(project.folder, seed, two_markets=True)
    diary = service.live_a_month(project, clock)
    service.assert_is_as(Ledger(service.world, diary), service.market.results)


@pytest.mark.parametrize("seed", SEEDS)
def test_late_events_and_rates_reach_whichever_book_has_the_account_by_then(project, clock, seed):
    service = Service(project.folder, seed, two_markets=True)
    service.spoil(["late", "misdated split"])
    world, rng = service.world, service.rng
    for session in rng.sample(range(1, LENGTH - 6), 6):
        corrected = world.home[rng.randrange(session + 1, LENGTH - 2)].close
        day = world.home[session].day - timedelta(days=1)
        service.wrong_rates[day] = rng.choice([0.98, 1.02, 1.4]), corrected
    diary = service.live_a_month(project, clock)
    results = service.market.results
    withdrawn = sum(one.amount for one in diary.withdrawals)
    true = worth_of_fills(world, service.fills(results), withdrawn)
    assert service.equity(results) == pytest.approx(true, abs=0.5)
    for book in ("main", "other"):
        assert_marks_equal_the_events(results, book, world, service.sessions)


def assert_marks_equal_the_events(results, book, world, sessions):
    """Each day's equity is that day's cash and shares, at the true closes and rates."""
    events = list(results.records("events", books=book))
    for mark in results.records("equity", books=book):
        session = sessions[datetime.fromisoformat(mark["date"]).date()]
        worth = sum(float(event["cash"]) for event in events if event["date"] <= mark["date"])
        for symbol in {event["symbol"] for event in events} - {None}:
            moves = [e for e in events if e["symbol"] == symbol and e["date"] <= mark["date"]]
            if abs(shares := sum(float(move["shares"]) for move in moves)) > 1e-6:
                worth += shares * world.close(symbol, session) * world.rate(symbol, session)
        assert float(mark["equity"]) == pytest.approx(worth, abs=0.5), (book, mark["date"])
