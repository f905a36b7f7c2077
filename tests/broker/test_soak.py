"""Many days at a loopback Alpaca: first with no faults, then with every kind."""

import csv
import random
import sys
from collections import Counter
from datetime import date
from decimal import Decimal
from functools import partial

import numpy as np
import pytest

from support.alpaca_server import Fault, PartialFill
from support.floor import faults
from support.project import event_kinds
from support.real_data import DATA, needs_data
from trader_core.testing import random_walk

LIMITS = "stop_loss_pct = 3\nmax_positions = 4"
KILL_POINTS = [
    (request, after)
    for request in ("POST /v2/orders", "DELETE /v2/orders", "GET /v2/orders", "GET /v2/positions")
    for after in (False, True)
]


def made_up_sessions(market, count):
    sessions = {}
    for seed, symbol in enumerate(("AAA", "BBB", "CCC")):
        bars = random_walk(count, seed=seed)
        factor = np.where((np.arange(count) >= count // 2) & (seed == 0), 0.25, 1)
        for day, *bar in zip(
            bars.dates.tolist(),
            *((c * factor).round(2).tolist() for c in bars.columns()[:4]),
            strict=True,
        ):
            sessions.setdefault(day, {})[symbol] = tuple(bar)
        market.add_dividend(symbol, bars.day(count // 3 + seed), "0.8")
    market.add_split("AAA", bars.day(count // 2), 4)
    return sessions


def real_sessions(market, count):
    sessions = {}
    for symbol in ("AAPL", "MSFT", "V"):
        with (DATA / "as-traded" / f"{symbol}.csv").open() as file:
            rows = [row for row in csv.DictReader(file) if row["timestamp"] >= "2020-04-01"]
        for row in rows[:count]:
            day = date.fromisoformat(row["timestamp"])
            sessions.setdefault(day, {})[symbol] = tuple(
                float(row[k]) for k in ("open", "high", "low", "close")
            )
            if float(row["dividend_amount"]):
                market.add_dividend(symbol, day, row["dividend_amount"])
            if (ratio := round(float(row["split_coefficient"]))) != 1:
                market.add_split(symbol, day, ratio)
    return sessions


def random_plan(rng, floor, symbols):
    """Whatever splits next is kept or bought, so that the split meets a position and its stop."""
    actions = ["buy", "buy", "hold", "hold", "sell", {"action": "sell", "size_pct": 50}]
    plan = {symbol: rng.choice(actions) for symbol in symbols}
    for symbol, ex_date, *_ in floor.server.market.splits:
        if 0 < (ex_date - floor.day).days < 7:
            plan[symbol] = "buy"
    return plan


@pytest.mark.parametrize(
    "source", [made_up_sessions, pytest.param(real_sessions, marks=needs_data)]
)
def test_with_no_faults_the_broker_makes_the_simulators_trades(floor, source):
    rng, sessions = (
        random.Random(1),
        source(floor.server.market, 120 if source is real_sessions else 40),
    )
    floor.configure(next(iter(sessions.values())), limits=LIMITS)
    floor.account.pays_dividends = True
    floor.account.fill_price = lambda order, price: round(
        price * Decimal("1.0005" if order.side == "buy" else "0.9995"), 4
    )
    for day, bars in sessions.items():
        floor.session(day, **bars)
        floor.plan(**random_plan(rng, floor, bars))
        assert faults(floor.run()) == []

    real, simulated = (
        sorted(
            floor.project.json("trades", "--book", book),
            key=lambda t: (t["date"], t["symbol"], t["stop"]),
        )
        for book in ("main", "twin")
    )
    assert len(real) > 25
    for ours, theirs in zip(real, simulated, strict=True):
        assert all(
            ours[key] == theirs[key] for key in ("date", "symbol", "side", "quantity", "stop")
        )
        # A resting stop is rounded down to the cent, and the simulator's is not.
        assert float(ours["price"]) == pytest.approx(
            float(theirs["price"]), abs=0.0101 if ours["stop"] else 0.00011
        )
    assert set(event_kinds(floor.project.journal, "main")) >= {"split", "dividend", "stop"}


def run_and_kill(floor, point, kills):
    request_kind, after = point
    process = floor.killable_run()

    def kill():
        process.kill()
        kills[point] += 1

    floor.server.fail(Fault(after=after, then=kill), on=request_kind, times=1)
    with floor.server.lock:  # No request is answered before there is a process to kill.
        process.start()
    process.join()


def flaky(rng):
    def hook(request):
        if rng.random() < 0.06:
            after = rng.random() < 0.5
            statuses = [
                Fault(429),
                *(Fault(status, after=after) for status in (500, 503, 504, None)),
            ]
            return Fault(hang=True, after=after) if rng.random() < 0.08 else rng.choice(statuses)
        return None

    return hook


@pytest.mark.skipif(sys.platform == "win32", reason="it forks the process that it kills")
@pytest.mark.parametrize(
    ("source", "days"),
    [
        (made_up_sessions, 50),
        pytest.param(real_sessions, 250, marks=[needs_data, pytest.mark.long]),
    ],
)
def test_a_soak_with_errors_timeouts_partial_fills_a_split_and_kills(floor, source, days):
    rng, account, kills = random.Random(7), floor.account, Counter()
    sessions = source(floor.server.market, days)
    configure = partial(floor.configure, next(iter(sessions.values())), limits=LIMITS)
    configure()
    endings = ["canceled", "expired", "partially_filled"]
    account.partial_fill = lambda order: (
        PartialFill(order.remaining // 2, rng.choice(endings)) if rng.random() < 0.15 else None
    )
    for day, bars in sessions.items():
        floor.session(day, **bars)
        floor.plan(**random_plan(rng, floor, bars))
        account.cancel_polls = rng.choice([0, 0, 2])
        run_and_kill(
            floor, min(KILL_POINTS, key=lambda point: kills[point] + 3 * rng.random()), kills
        )
        floor.server.fault = flaky(random.Random(day.toordinal()))
        configure(timeout=0.5)
        had_faults = faults(floor.run())
        configure()
        floor.server.fault = None
        if had_faults:  # As a second scheduled run would.
            assert set(faults(floor.run())) <= {"order_expired"}
        for symbol, shares in account.positions.items():
            leaving = sum(
                o.remaining for o in account.open_orders(symbol) if o.side == "sell" and not o.stop
            )
            assert account.protected(symbol) + leaving == shares, (day, symbol)

    placed = Counter(
        (o.submitted, o.symbol, o.side)
        for side in ("buy", "sell")
        for o in floor.orders(side)
        if "stop_sale" not in o.client_id
    )
    assert max(placed.values()) == 1
    floor.assert_equal_to_the_broker()
    unpaid = Decimal(floor.project.json("status")["unpaid_dividends"])
    assert Decimal(floor.book()["cash"]) - unpaid == pytest.approx(
        account.cash, abs=Decimal("0.05")
    )
    assert set(kills) == set(KILL_POINTS)
    assert event_kinds(floor.project.journal, "main").count("split") == 1
    print(f"{days} days, {len(account.fills)} fills, {kills.total()} kills")
