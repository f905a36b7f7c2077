"""At a broker, a command acts when it is given, and nothing is booked before it was decided."""

from datetime import date, timedelta

import pytest

from support.floor import at, faults
from trader_core.cli import interventions

MON, TUE, WED, THU, FRI = (date(2024, 6, 3) + timedelta(days=n) for n in range(5))


@pytest.fixture
def command(floor, monkeypatch):
    def command(now, *arguments):
        monkeypatch.setattr(interventions, "utc_now", lambda: now)
        return floor.project(*arguments).stdout

    return command


def trades(floor):
    made = floor.project.json("trades", "--book", "main")
    return [(date.fromisoformat(t["date"]), t["side"], float(t["price"])) for t in made]


@pytest.mark.parametrize(
    ("hour", "day", "price"), [(11, date(2024, 6, 20), 95), (19, date(2024, 6, 21), 93)]
)
def test_a_sale_by_a_journal_that_is_behind_is_at_the_price_of_its_moment(
    floor, command, hour, day, price
):
    floor.evening(MON, "buy")
    floor.evening(TUE)
    floor.session(WED, AAA=100)
    floor.open(date(2024, 6, 20), AAA=95)
    if hour > 16:
        floor.close()
    command(at(floor.day, hour), "sell", "AAA")
    floor.close()
    floor.evening(date(2024, 6, 21), bar=93)
    assert trades(floor) == [(TUE, "buy", 100), (day, "sell", price)]


@pytest.mark.parametrize(("hour", "held"), [(9, {}), (10, {"AAA": 10})])
def test_a_halt_cancels_a_buy_only_before_it_has_filled(floor, command, hour, held):
    floor.evening(MON, "buy")
    if held:
        floor.open(TUE, AAA=100)
    assert ("cancelled" in command(at(TUE, hour), "halt")) == (not held)
    floor.evening(TUE)
    assert (floor.held(), floor.account.protected("AAA")) == (held, held.get("AAA", 0))


def test_a_clock_that_is_slow_does_not_move_a_fill_to_the_day_of_its_decision(floor):
    floor.evening(MON, "buy")
    floor.open(TUE, AAA=104)
    assert faults(floor.run(at(TUE, 9, 29))) == []
    floor.tonight()
    assert trades(floor) == [(TUE, "buy", 104)]
    marks = floor.project.json("export", "equity", "--book", "main")
    assert [float(mark["equity"]) for mark in marks] == [10_000, 10_000]


def test_a_sale_that_gets_out_just_after_the_close_has_the_next_session(floor, monkeypatch):
    def closes_during_the_cancel():
        return at(WED, 16, 1) if floor.server.received("DELETE") else at(WED, 15, 59)

    floor.evening(MON, "buy")
    floor.evening(TUE)
    floor.session(WED, AAA=100)
    monkeypatch.setattr(interventions, "utc_now", closes_during_the_cancel)
    floor.project("sell", "AAA")
    assert floor.run().problems == []
    floor.evening(THU, bar=98)
    assert trades(floor) == [(TUE, "buy", 100), (THU, "sell", 98)]
