"""The two runs of a day, at an account as awkward as a real one. It holds 10 AAA, stopped at 90."""

import math
import shutil
from datetime import date, timedelta
from decimal import Decimal

import pytest

from support.alpaca_server import Fault, PartialFill
from support.floor import at, faults

MON, TUE, WED, THU, FRI = (date(2024, 6, 3) + timedelta(days=n) for n in range(5))
POST = "POST /v2/orders"


def make_plain(floor):
    """Have a plain stop in place of the buy's leg."""
    floor.account.end(floor.account.open_orders()[0])
    floor.run(at(floor.day, 9, 40))


@pytest.fixture(params=["leg", "plain"])
def holding(floor, request):
    floor.evening(MON, "buy")
    assert faults(floor.morning(TUE)) == []
    if request.param == "plain":
        make_plain(floor)
    floor.tonight()
    floor.account.evening_cancels_stall = True
    return floor


def total_return(floor):
    return floor.project.json("compare")["books"][0]["total_return"]


def test_a_sale_whose_cancel_stalls_is_made_after_the_open(holding):
    cycle = holding.evening(WED, "sell")
    assert faults(cycle) == ["sale_waits"]
    assert "after the open" in str(cycle.problems[0])
    assert holding.book()["positions"][0]["stop"] is None
    assert holding.morning(THU, (100, 100, 75, 75)).problems == []
    holding.tonight()
    assert [(fill.day, fill.price) for fill in holding.account.fills[1:]] == [(THU, 100)]
    assert holding.project.json("decisions", "--book", "main")[2]["outcome"] == "filled"
    holding.assert_equal_to_the_broker()


def test_with_no_run_after_the_open_the_next_one_sells_and_says_that_it_is_late(holding):
    holding.evening(WED, "sell")
    cycle = holding.evening(THU)
    assert (faults(cycle), "late" in str(cycle.problems)) == ([], True)
    holding.evening(FRI)
    assert (len(holding.orders("sell")), holding.held()) == (1, {})


def test_part_of_a_holding_is_sold_after_the_open_and_the_rest_protected(holding):
    holding.evening(WED, {"action": "sell", "size_pct": 30})
    holding.morning(THU)
    assert (holding.account.positions, holding.stops()) == ({"AAA": 7}, [(7, 90)])
    holding.tonight()
    assert len(holding.orders("sell")) == 1


@pytest.mark.parametrize("replaces", ["nothing", "plain", "legs_too"])
@pytest.mark.parametrize("waits", [False, True])
def test_the_stop_stays_on_the_eve_of_a_small_dividend(holding, replaces, waits):
    holding.account.replaces, holding.account.evening_replaces_wait = replaces, waits
    holding.server.market.add_dividend("AAA", THU, 0.25)
    assert faults(holding.evening(WED)) == faults(holding.run()) == []
    assert holding.account.protected("AAA") == 10
    assert faults(holding.morning(THU, 99.75)) == []
    assert holding.stops() == [(10, Decimal("89.77"))]
    holding.tonight()
    holding.evening(FRI, bar=80)
    holding.assert_equal_to_the_broker()


def test_the_report_keeps_the_evenings_refused_order(floor):
    floor.server.fail(Fault(403), on="POST /v2/orders", times=1)
    floor.evening(date(2024, 3, 4), "buy")
    floor.morning(date(2024, 3, 5))
    assert "order_failed" in [alert["code"] for alert in floor.project.json("compare")["alerts"]]


@pytest.mark.parametrize("stalls", [False, True])
@pytest.mark.parametrize("paper", [False, True])
@pytest.mark.parametrize("how", ["in_place", "new_order"])
def test_a_stop_that_the_broker_adjusts_is_never_lowered_twice(holding, how, paper, stalls):
    holding.account.stops_at_a_split, holding.account.evening_cancels_stall = how, stalls
    holding.configure(broker=f"paper = {str(paper).lower()}")
    holding.real_money = True
    holding.server.market.add_split("AAA", THU, 4)
    holding.morning(WED)
    holding.tonight()
    holding.open(THU, AAA=25)
    assert holding.stops() in ([(40, Decimal("22.5"))], *[[]] * (paper or stalls))
    assert faults(holding.run(at(THU, 9, 35))) == []
    assert holding.stops() == [(40, Decimal("22.5"))]
    holding.account.evening_cancels_stall = False
    assert faults(holding.tonight("sell")) == []
    holding.evening(FRI, bar=25)
    assert (holding.held(), total_return(holding)) == ({}, 0)


@pytest.mark.parametrize("how", ["in_place", "rejected"])
def test_the_stop_that_a_reverse_split_cancels_is_replaced_after_the_open(holding, how):
    holding.account.stops_at_a_split = how
    holding.server.market.add_split("AAA", THU, 1, 5)
    holding.morning(WED)
    assert faults(holding.tonight()) == faults(holding.morning(THU, 500)) == []
    assert holding.stops() == [(2, 450)]


@pytest.mark.parametrize(("new", "old"), [(4, 1), (1, 5)])
def test_a_split_that_the_account_does_not_apply_is_a_transfer(holding, new, old):
    holding.account.applies_splits, price = False, 100 * old / new
    holding.server.market.add_split("AAA", THU, new, old)
    holding.evening(WED)
    assert faults(holding.morning(THU, price)) == faults(holding.tonight()) == []
    assert (holding.stops(), total_return(holding)) == ([(10, Decimal(str(price * 0.9)))], 0)
    book = holding.book()
    assert float(book["equity"]) == 9000 + 10 * price
    assert float(book["positions"][0]["average_price"]) == price
    holding.assert_equal_to_the_broker()

    holding.account.positions["AAA"] = Decimal(10 * new) / old  # It is applied after all.
    assert faults(holding.morning(FRI, price)) == faults(holding.tonight()) == []
    assert (float(holding.book()["equity"]), total_return(holding)) == (10_000, 0)
    assert holding.account.protected("AAA") == holding.held()["AAA"]


@pytest.mark.parametrize("cause", ["reserved", "refused"])
def test_a_sale_waits_for_its_shares(holding, cause):
    holding.account.evening_cancels_stall = False
    if cause == "reserved":
        holding.account.requests_until_free = 4
    else:
        refusal = Fault(403, {"code": 40310000, "message": "insufficient qty available"})
        holding.server.fail(refusal, on=POST, times=1)
    assert faults(holding.evening(WED, "sell")) == []
    assert ([order.quantity for order in holding.orders("sell")], holding.stops()) == ([10], [])


def test_a_sale_that_is_refused_is_kept_for_the_next_run(holding):
    holding.account.evening_cancels_stall = False
    refusal = Fault(403, {"code": 40310000, "message": "made-up refusal"})
    holding.server.fault = lambda r: (
        refusal if str(r) == POST and not r.json.get("stop_price") else None
    )
    assert faults(holding.evening(WED, "sell")) == faults(holding.run()) == ["order_failed"]
    holding.server.fault = None
    assert faults(holding.morning(THU)) == []
    assert holding.account.positions == {}


def test_a_stop_is_renewed_after_the_open_and_stays_until_then(holding):
    assert faults(holding.evening(date(2024, 8, 5))) == []
    assert holding.account.protected("AAA") == 10
    holding.morning(date(2024, 8, 6))
    [stop] = holding.account.open_orders()
    assert (stop.remaining, stop.stop, stop.expires) == (10, 90, date(2024, 11, 4))


@pytest.mark.parametrize("stalls", [False, True])
def test_a_stop_in_its_last_week_is_renewed_in_the_evening(holding, stalls):
    holding.account.evening_cancels_stall = stalls
    holding.account.replaces = "legs_too" if stalls else "nothing"
    assert faults(holding.evening(date(2024, 8, 28))) == []
    [stop] = holding.account.open_orders()
    assert (stop.remaining, stop.expires) == (10, date(2024, 11, 26))


@pytest.mark.parametrize("after_the_open", [True, False])
def test_a_buy_on_the_eve_of_a_split_goes_out_after_it(floor, after_the_open):
    floor.account.margin = 1
    floor.configure(limits="stop_loss_pct = 10\nmax_positions = 2")
    floor.server.market.add_split("AAA", TUE, 10)
    assert faults(floor.evening(MON, "buy")) == []
    assert floor.orders("buy") == []
    if after_the_open:
        assert faults(floor.morning(TUE, 10)) == []
    else:
        assert "late" in str(floor.evening(TUE, bar=10).problems)
        floor.morning(WED, 10)
    assert (floor.account.positions, floor.stops()) == ({"AAA": 500}, [(500, 9)])
    floor.assert_equal_to_the_broker()


@pytest.mark.parametrize("then", ["canceled", "partially_filled"])
def test_a_partial_fill_is_protected_after_the_open(floor, then):
    floor.account.partial_fill = lambda order: PartialFill(7, then)
    floor.evening(MON, "buy")
    assert faults(floor.morning(TUE)) == []
    assert (floor.account.positions, floor.stops()) == ({"AAA": 7}, [(7, 90)])


def test_shares_that_open_through_a_missing_stop_are_sold_at_once(holding):
    holding.account.end(holding.account.open_orders()[0])
    assert faults(holding.morning(WED, 80)) == []
    assert holding.account.positions == holding.held() == {}


@pytest.mark.parametrize(("each_sale", "left"), [(4, {}), (1, {"AAA": 5})])
def test_what_that_sale_leaves_unfilled_is_sold_too_or_else_reported(holding, each_sale, left):
    holding.account.end(holding.account.open_orders()[0])
    holding.account.partial_fill = lambda order: PartialFill(each_sale)
    assert faults(holding.morning(WED, 80)) == (["unprotected"] if left else [])
    assert holding.account.positions == holding.held() == left


def test_it_gets_past_one_error_in_any_request_even_if_the_plugin_has_no_retries(floor):
    floor.configure(broker="retries = 0")
    floor.account.partial_fill = lambda order: PartialFill(7, "canceled")
    floor.evening(MON, "buy")
    failed = set()

    def once(request):
        is_first = str(request) not in failed
        failed.add(str(request))
        return Fault(504) if is_first else None

    floor.server.fault = once
    assert faults(floor.morning(TUE)) == []
    assert floor.stops() == [(7, 90)]


@pytest.mark.parametrize("down_on", [THU, FRI])
def test_a_split_that_the_account_does_not_apply_is_not_booked_when_the_feed_is_down(
    holding, down_on
):
    holding.account.applies_splits = False
    holding.server.market.add_split("AAA", THU, 1, 5)
    holding.evening(WED)
    for day in (THU, FRI):
        shutil.rmtree(holding.project.folder / ".trader-cache", ignore_errors=True)
        holding.server.fail(Fault(503), on="stocks/bars", times=math.inf if day == down_on else 0)
        assert "mismatch" not in faults(holding.morning(day, 500))
        assert (holding.held(), holding.stops()) == ({"AAA": 10}, [(10, 450)])
        holding.server.fault = None
        assert faults(holding.tonight()) == []
    assert total_return(holding) == 0


@pytest.mark.parametrize("kind", ["DIVROC", "DIVCGL", "DIVCGS", "DIVTXEX", "CGD"])
def test_every_kind_of_dividend_payment_can_be_spent(holding, kind):
    holding.account.pays_dividends, holding.account.dividend_type = True, kind
    holding.server.market.add_dividend("AAA", WED, 1)
    holding.evening(WED, bar=99)
    assert Decimal(holding.project.json("status")["unpaid_dividends"]) == 0


def test_status_and_doctor_say_what_an_evening_only_schedule_misses(floor):
    floor.evening(MON, "buy")
    floor.evening(TUE)
    for command in ("status", "doctor"):
        assert "after the open" in " ".join(floor.project(command).stdout.split())
    floor.morning(WED)
    for command in ("status", "doctor"):
        assert "No run" not in floor.project(command).stdout


def test_a_dividend_that_cannot_fire_the_stop_never_costs_it(floor):
    floor.account.evening_cancels_stall = True
    floor.server.market.add_dividend("AAA", THU, 2.5)
    for day, action in ((MON, "buy"), (TUE, "hold"), (WED, "hold")):
        assert faults(floor.evening(day, action)) == []
    assert floor.account.protected("AAA") == 10


def test_one_run_during_market_hours_is_no_schedule_to_rely_on(floor):
    floor.server.market.add_split("AAA", THU, 4)
    floor.evening(MON, "buy")
    floor.evening(TUE)
    floor.morning(WED)
    floor.tonight()
    assert floor.account.protected("AAA") == 10
