"""A raised stop reaches the broker, and trailing stops fill alike everywhere."""

import csv
from datetime import date, timedelta

import pytest

from support.floor import at, faults
from support.real_data import DATA, needs_data
from trader_core.research import Project, open_journal

MON, TUE, WED, THU = (date(2024, 6, 3) + timedelta(days=n) for n in range(4))
TRAIL = 0.04


@pytest.mark.parametrize("replaces", ["legs_too", "nothing"])
def test_it_is_replaced_in_the_evening_or_else_after_the_open_and_never_left_off(floor, replaces):
    floor.account.replaces, floor.account.evening_cancels_stall = replaces, True
    floor.evening(MON, "buy")
    floor.evening(TUE, bar=100)
    cycle = floor.evening(WED, {"action": "hold", "stop": 115}, bar=(100, 125, 100, 125))
    waits = replaces == "nothing"
    assert [problem.code for problem in cycle.problems] == ["stop_waits"] * waits
    assert floor.stops() == [(10, 90 if waits else 115)]
    assert floor.morning(THU, (125, 125, 110, 112)).problems == []
    floor.tonight()
    assert [fill.price for fill in floor.account.fills] == [100, 115]
    floor.assert_equal_to_the_broker()


def worked_out(rows):
    """A book that buys whenever it is flat. Return each fill's day, side and price."""
    fills, stop, waiting, close = [], None, False, None
    for day, (opened, _, low, today), dividend, split in rows:
        if stop:
            stop *= 1 / split - dividend / close
        if waiting:
            fills.append((day, "buy", opened))
        if stop and low <= stop:
            fills.append((day, "sell", min(opened, stop)))
            stop = None
        close, waiting = today, stop is None
        stop = 0.9 * close if waiting else max(stop, close * (1 - TRAIL))
    return fills


@needs_data
@pytest.mark.parametrize(
    ("symbol", "first"), [("AAPL", "2020-08-17"), ("MSFT", "2003-02-06"), ("V", "2015-03-09")]
)
def test_trailing_stops_on_real_prices_across_a_split(floor, symbol, first):
    with (DATA / f"as-traded/{symbol}.csv").open() as file:
        table = [row for row in csv.DictReader(file) if row["timestamp"] >= first][:20]
    rows = [
        (
            row["timestamp"],
            tuple(float(row[name]) for name in ("open", "high", "low", "close")),
            float(row["dividend_amount"]),
            float(row["split_coefficient"]),
        )
        for row in table
    ]
    floor.configure([symbol], more=f"[guards.trailing_stop]\npct = {TRAIL * 100}")
    config = (floor.project.folder / "trader.toml").read_text()
    floor.project.write("trader.toml", config.replace("[account]", "[account]\nslippage_bps = 0"))
    floor.plan(**{symbol: "buy"})
    for day, _, dividend, split in rows:
        if split != 1:
            floor.server.market.add_split(symbol, date.fromisoformat(day), int(split))
        if dividend:
            floor.server.market.add_dividend(symbol, date.fromisoformat(day), dividend)
    for number, (day, bar, _, _) in enumerate(rows):
        floor.open(date.fromisoformat(day), **{symbol: bar})
        assert not number or faults(floor.run(at(floor.day, 9, 35))) == []
        floor.close()
        assert faults(floor.run()) == []

    expected, split_day = worked_out(rows), next(day for day, _, _, split in rows if split != 1)
    assert [side for day, side, _ in expected if day < split_day][-1] == "buy"
    assert "sell" in [side for day, side, _ in expected if day >= split_day]
    daily = open_journal(floor.project.journal)
    backtest = Project.load("trader.toml").backtest(first, rows[-1][0], books="twin")
    for results, book, within in (
        (daily, "twin", 2e-4),
        (backtest, "twin", 2e-4),
        (daily, "main", 0.01),
    ):
        found = [
            (t["date"], t["side"], float(t["price"])) for t in results.records("trades", books=book)
        ]
        assert found == [(day, side, pytest.approx(p, abs=within)) for day, side, p in expected]
