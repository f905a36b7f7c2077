"""Buys and sales to a weight, at the loopback broker."""

from datetime import date
from decimal import Decimal

import pytest

from support.floor import at, faults
from trader_core import InputError

MON, TUE, WED, THU, FRI = (date(2024, 3, day) for day in range(4, 9))
LIVE = '[books.main]\nstrategy = "timetable"'


def to(action, weight):
    return {"action": action, "weight_pct": weight}


def evening(floor, day, **plan):
    floor.session(day, AAA=100, BBB=100)
    floor.plan(**plan)
    return floor.run()


def test_an_add_waits_for_the_open_and_then_all_shares_have_one_stop(floor):
    evening(floor, MON, AAA=to("buy", 20))
    floor.morning(TUE)
    cycle = floor.tonight(to("buy", 50))
    assert ([p.code for p in cycle.problems], floor.stops()) == (["buy_waits"], [(20, 90)])
    assert faults(floor.morning(WED)) == []
    assert (floor.held(), floor.stops()) == ({"AAA": 50}, [(50, 90)])
    floor.tonight(to("sell", 10))
    floor.morning(THU)
    assert (floor.held(), floor.stops()) == ({"AAA": 10}, [(10, 90)])
    floor.assert_equal_to_the_broker()


def test_with_no_run_after_the_open_the_stop_stays_and_the_user_is_told(floor):
    evening(floor, MON, AAA=to("buy", 20))
    evening(floor, TUE, AAA=to("buy", 50))
    assert faults(evening(floor, WED)) == ["order_expired"]
    assert (floor.held(), floor.stops()) == ({"AAA": 20}, [(20, 90)])


def test_an_add_is_dropped_if_the_stop_has_fired(floor):
    evening(floor, MON, AAA=to("buy", 20))
    evening(floor, TUE, AAA=to("buy", 50))
    floor.morning(WED, 85)
    assert (floor.held(), len(floor.orders("buy"))) == ({}, 1)


@pytest.mark.parametrize("mornings", [True, False])
def test_a_buy_that_a_sale_pays_for_goes_out_after_it(floor, mornings):
    floor.account.margin = 2
    floor.configure(("AAA", "BBB"), books=LIVE, limits="stop_loss_pct = 0")
    evening(floor, MON, AAA=to("buy", 90))
    evening(floor, TUE, AAA=to("sell", 0), BBB=to("buy", 90))
    assert [order.symbol for order in floor.orders("buy")] == ["AAA"]
    floor.open(WED, AAA=100, BBB=100)
    if mornings:
        floor.run(at(WED, 9, 35))
        assert floor.held() == {"BBB": 90}
    floor.close()
    floor.plan()
    floor.run()
    evening(floor, THU)
    assert (floor.held(), floor.account.cash) == ({"BBB": 90}, 1000)


def test_a_full_book_never_borrows_on_a_gap_and_reaches_its_weights(floor):
    floor.account.margin = 2
    book = '[books.main]\nstrategy = "fixed_weights"\nweights = { AAA = 60, BBB = 40 }'
    floor.configure(("AAA", "BBB"), books=book, limits="stop_loss_pct = 0")
    evening(floor, MON)
    for day in (TUE, WED, THU, FRI):
        floor.morning(day, 104, BBB=104)
        floor.tonight()
        assert floor.account.cash >= 0
    assert floor.account.cash < Decimal(220)
    assert floor.book()["targets"] == {}


def test_a_broker_trades_one_currency(floor):
    floor.session(MON, AAA=100)
    config = floor.project.folder / "trader.toml"
    config.write_text(config.read_text().replace("[account]", '[account]\ncurrency = "EUR"'))
    with pytest.raises(InputError, match="Only the simulator"):
        floor.run()
