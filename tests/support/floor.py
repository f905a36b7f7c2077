"""A trader folder whose feed and broker are one loopback Alpaca, on the test's clock."""

import json
import multiprocessing
from datetime import date, datetime, time
from decimal import Decimal

import pytest

from support.alpaca_account import NEW_YORK
from support.alpaca_server import KEYS
from support.alpaca_trades import AlpacaWithTrades
from support.project import assert_books_equal_their_events
from trader_core.cli import interventions
from trader_core.research import Project

TIMETABLE = """
import json
from pathlib import Path
from trader_core import Decision, Strategy, hookimpl

class Timetable(Strategy):
    name, version = "timetable", "1"

    def decide(self, moment):
        plan = json.loads(Path(__file__).with_name("plan.json").read_text())
        return Decision(reason="As planned.", **plan.get(moment.symbol, {"action": "hold"}))

@hookimpl
def trader_strategies():
    return [Timetable]
"""


def at(day, hour, minute=0):
    return datetime.combine(day, time(hour, minute), NEW_YORK)


def run_at(folder, now, **options):
    return Project.load(folder / "trader.toml").run(clock=lambda: now, **options)


class Floor:
    def __init__(self, project, server):
        self.project, self.server, self.account = project, server, server.account
        self.day: date | None = None
        self.real_money = False
        project.write("timetable.py", TIMETABLE)
        project.write("plan.json", "{}")

    def configure(
        self,
        symbols=("AAA",),
        *,
        books=None,
        live="main",
        cash=10_000,
        broker="",
        limits="",
        more="",
        timeout=120,
    ):
        """Shorten the timeout only for a request that hangs: a busy machine is slow to answer."""
        quick = {**self.server.settings, "timeout_seconds": timeout, "pause_seconds": 0}
        service = "".join(f"{key} = {json.dumps(value)}\n" for key, value in quick.items())
        self.project.configure(
            f'live = "{live}"\nplugins = ["timetable.py"]\n[universe]\nsymbols = {list(symbols)}',
            f'[data]\nbars = "alpaca"\n[feeds.alpaca]\n{service}',
            f'[broker]\nname = "alpaca"\n{service}{broker}',
            f"[account]\ncash = {cash}\n[limits]\n{limits or 'stop_loss_pct = 10'}",
            books or '[books.main]\nstrategy = "timetable"\n[books.twin]\nstrategy = "timetable"',
            more,
        )

    def session(self, day, **bars):
        """A number is a bar that opens and closes at that price, and is never below it."""
        self.open(day, **bars)
        self.close()

    def open(self, day, **bars):
        self.day = day
        self._bars = {
            s: bar if isinstance(bar, tuple) else (bar, bar + 0.01, bar, bar)
            for s, bar in bars.items()
        }
        self.server.open_session(day, self._bars)

    def close(self):
        self.server.close_session(self.day, self._bars)

    def morning(self, day, bar=100, **others):
        """The market opens, and the run after the open follows."""
        self.open(day, AAA=bar, **others)
        return self.run(at(day, 9, 35))

    def tonight(self, action="hold"):
        """The day that `morning` has opened closes, and the run decides."""
        self.close()
        self.plan(AAA=action)
        return self.run()

    def plan(self, **actions):
        plan = {s: {"action": a} if isinstance(a, str) else a for s, a in actions.items()}
        self.project.write("plan.json", json.dumps(plan))

    def run(self, now=None, **options):
        return run_at(
            self.project.folder,
            now or at(self.day, 18),
            **{"real_money": self.real_money} | options,
        )

    def evening(self, day, action="hold", bar=100):
        """AAA trades for a day, and then the run decides."""
        self.session(day, AAA=bar)
        self.plan(AAA=action)
        return self.run()

    def killable_run(self):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(
            [__name__, "exchange_calendars", "trader_plugins.alpaca.sdk"]
        )
        return context.Process(target=run_at, args=(self.project.folder, at(self.day, 18)))

    def book(self):
        return self.project.json("status")["books"][0]

    def held(self):
        return {p["symbol"]: Decimal(p["quantity"]) for p in self.book()["positions"]}

    def orders(self, side):
        """The market orders that the broker ever took."""
        return [o for o in self.account.orders.values() if o.side == side and o.stop is None]

    def stops(self):
        return [(order.remaining, order.stop) for order in self.account.open_orders() if order.stop]

    def assert_equal_to_the_broker(self):
        assert self.held() == self.account.positions
        assert not self.account.shorts
        assert_books_equal_their_events(self.project.journal)


@pytest.fixture
def floor(project, monkeypatch):
    for name, value in KEYS.items():
        monkeypatch.setenv(name, value)
    with AlpacaWithTrades(cash=10_000) as server:
        floor = Floor(project, server)
        floor.configure()
        monkeypatch.setattr(interventions, "utc_now", lambda: at(floor.day, 19))
        yield floor


def faults(cycle):
    return [problem.code for problem in cycle.problems if problem.fault]
