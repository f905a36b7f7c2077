"""The live book at a loopback Alpaca, through the real SDK. A buy is 10 shares at about 100."""

import math
from datetime import date, timedelta
from decimal import Decimal

import pytest

from support.alpaca_server import KEYS, Fault, PartialFill
from support.floor import at, faults
from support.model_server import day_of
from support.project import LLM_BOOK
from trader_core import InputError
from trader_core.testing import answer

MON, TUE, WED, THU, FRI = (date(2024, 6, 3) + timedelta(days=n) for n in range(5))
POST = "POST /v2/orders"


@pytest.fixture
def holding(floor):
    floor.evening(MON, "buy")
    assert faults(floor.evening(TUE)) == []
    return floor


def test_a_buy_carries_its_stop_rounded_down_to_the_tick(floor):
    floor.evening(MON, "buy", 99.99)
    floor.evening(TUE)
    assert floor.stops() == [(10, Decimal("89.99"))]
    assert len(floor.server.received(POST)) == 1
    floor.assert_equal_to_the_broker()


@pytest.mark.parametrize(
    "fault",
    [
        Fault(504, after=True),
        Fault(504),
        Fault(429),
        Fault(hang=True, after=True),
        Fault(200, "<html>", after=True),
    ],
)
def test_an_order_whose_answer_was_lost_is_placed_once(floor, fault):
    floor.session(MON, AAA=100)
    floor.plan(AAA="buy")
    floor.server.fail(fault, on=POST, times=1)
    if fault.hang:
        floor.configure(timeout=2)  # On a busy machine, the feed may time out too.
        assert "order_failed" not in faults(floor.run())
        floor.configure()
    assert faults(floor.run()) == []
    floor.run()
    assert len(floor.orders("buy")) == 1
    assert len({request.json["client_order_id"] for request in floor.server.received(POST)}) == 1


def test_an_order_of_unknown_fate_is_found_by_the_next_run(floor):
    floor.server.fault = lambda request: (
        Fault(504, after=True)
        if str(request) == POST or "client_order_id" in request.path
        else None
    )
    assert "order_failed" in faults(floor.evening(MON, "buy"))
    floor.server.fault = None
    assert faults(floor.evening(TUE)) == []
    assert len(floor.orders("buy")) == 1
    floor.assert_equal_to_the_broker()


@pytest.mark.parametrize(("hour", "sent"), [(8, 1), (10, 0)])
def test_an_unsent_intent_goes_out_until_its_open_and_then_expires(floor, hour, sent):
    floor.server.fail(Fault(503), on=POST)
    floor.evening(MON, "buy")
    floor.server.fault = None
    assert faults(floor.run(at(TUE, hour))) == ([] if sent else ["order_expired"])
    assert len(floor.orders("buy")) == sent
    assert floor.project.json("decisions", "--book", "main")[0]["outcome"] == (
        "pending" if sent else "cancelled"
    )


def test_a_sale_waits_for_its_stop_to_be_cancelled(holding):
    holding.account.cancel_polls = 2
    assert faults(holding.evening(WED, "sell")) == []
    holding.evening(THU)
    assert holding.held() == {}
    holding.assert_equal_to_the_broker()


@pytest.mark.parametrize(("filled", "sold"), [(10, []), (4, [6])])
def test_what_the_stop_sells_meanwhile_is_not_sold_again(holding, filled, sold):
    holding.account.cancel_polls = 2
    holding.account.while_cancelling = lambda order: (
        order.filled or holding.account.fill(order, 90, filled)
    )
    holding.evening(WED, "sell")
    holding.evening(THU)
    assert [order.quantity for order in holding.orders("sell")] == sold
    holding.assert_equal_to_the_broker()


def test_a_cancel_that_stalls_sells_nothing_and_is_told(holding):
    holding.account.cancel_polls = math.inf
    assert faults(holding.evening(WED, "sell")) == ["sale_waits"]
    assert holding.orders("sell") == []


@pytest.mark.parametrize("status", [403, 503])
def test_when_the_sale_fails_the_stop_goes_back(holding, status):
    refusal = Fault(status, {"code": 40310000, "message": "made-up refusal"})
    holding.server.fault = lambda r: (
        refusal if str(r) == POST and r.json["type"] == "market" else None
    )
    assert faults(holding.evening(WED, "sell")) == ["order_failed"]
    assert holding.stops() == [(10, 90)]


def test_a_partial_sale_leaves_a_stop_on_the_rest(holding):
    holding.evening(WED, {"action": "sell", "size_pct": 30})
    assert holding.stops() == [(7, 90)]
    holding.account.partial_fill = lambda order: PartialFill(1)
    holding.evening(THU)
    assert holding.stops() == [(7, 90), (2, 90)]


def test_a_held_leg_counts_as_protection(floor):
    floor.account.legs_stay_held = True
    floor.evening(MON, "buy")
    floor.evening(TUE)
    assert len(floor.server.received(POST)) == 1


@pytest.mark.parametrize("then", ["canceled", "partially_filled"])
def test_a_buy_that_fills_in_part_is_held_protected_and_not_repeated(floor, then):
    floor.account.partial_fill = lambda order: PartialFill(4, then)
    floor.evening(MON, "buy")
    floor.evening(TUE, "buy")
    assert (floor.held(), floor.account.protected("AAA")) == ({"AAA": 4}, 4)
    assert len(floor.orders("buy")) == 1


def test_shares_bought_by_hand_are_never_sold_or_counted(floor):
    floor.account.cash += 5000
    floor.account.buy_by_hand("AAA", 50, 100)
    for day, action in ((MON, "sell"), (TUE, "buy"), (WED, "sell"), (THU, "sell")):
        assert faults(floor.evening(day, action)) == []
        assert floor.held() == ({"AAA": 10} if day == WED else {})
    assert floor.account.positions == {"AAA": 50}


def test_a_stop_that_fired_is_booked_on_its_day(holding):
    holding.session(WED, AAA=(100, 100, 85, 95))
    holding.evening(THU)
    sale = holding.project.json("trades", "--book", "main")[-1]
    assert (sale["date"], sale["price"], sale["stop"]) == (str(WED), "90.0000", True)
    holding.assert_equal_to_the_broker()


def test_a_stop_that_vanished_is_replaced_or_acted_on(holding):
    holding.account.end(holding.account.open_orders()[0])
    holding.evening(WED)
    assert holding.stops() == [(10, 90)]
    holding.account.end(holding.account.open_orders()[0])
    holding.evening(THU, bar=80)
    holding.evening(FRI, bar=80)
    assert holding.account.positions == holding.held() == {}


def test_a_stop_is_renewed_before_it_expires(holding):
    holding.evening(date(2024, 8, 27))
    [stop] = holding.account.open_orders()
    assert (stop.remaining, stop.stop, stop.expires) == (10, 90, date(2024, 11, 25))


@pytest.mark.parametrize(
    ("new", "old", "eve", "after"),
    [(4, 1, (10, Decimal("22.5")), (40, Decimal("22.5"))), (1, 5, (2, 90), (2, 450))],
)
def test_a_stop_is_readied_for_a_split_and_corrected_after_it(holding, new, old, eve, after):
    holding.server.market.add_split("AAA", THU, new, old)
    holding.evening(WED)
    assert holding.stops() == [eve]
    assert faults(holding.evening(THU, bar=100 * old / new)) == []
    assert holding.stops() == [after]
    assert holding.book()["equity"] == "10000.00"
    holding.assert_equal_to_the_broker()


def test_a_sale_on_the_eve_of_a_reverse_split_goes_not_short(holding):
    holding.server.market.add_split("AAA", THU, 1, 5)
    holding.evening(WED, "sell")
    holding.evening(THU, bar=500)
    assert holding.held() == {}
    holding.assert_equal_to_the_broker()


def test_a_paper_dividend_lowers_the_stop_and_counts_in_the_comparison_only(holding):
    holding.server.market.add_dividend("AAA", THU, 20)
    holding.evening(WED)
    assert holding.stops() == [(10, 72)]
    holding.evening(THU, bar=80)
    assert holding.project.json("compare")["books"][0]["total_return"] == 0
    assert Decimal(holding.project.json("status")["unpaid_dividends"]) == 200
    holding.configure(["AAA", "BBB"], limits="stop_loss_pct = 10\nmax_positions = 2")
    holding.session(FRI, AAA=80, BBB=10)
    holding.plan(BBB="buy")
    holding.run()
    assert holding.orders("buy")[-1].quantity == 490


def test_an_unexplained_difference_freezes_the_symbol_until_it_is_settled(holding):
    holding.account.buy_by_hand("AAA", -4, 101)
    assert faults(holding.evening(WED)) == ["mismatch"]
    assert holding.stops() == [(6, 90)]
    assert "AAA is frozen" in holding.project("status").stdout
    assert "--price" in holding.project("settle", "AAA", exits=2).stderr
    holding.project("settle", "AAA", "--price", 101)
    assert faults(holding.evening(THU)) == []
    assert Decimal(holding.book()["cash"]) == holding.account.cash
    holding.assert_equal_to_the_broker()


def test_a_frozen_symbol_can_be_left_but_not_entered(holding):
    holding.account.buy_by_hand("AAA", 5, 100)
    holding.evening(WED, "sell")
    holding.evening(THU, "buy")
    assert holding.project.json("decisions", "--book", "main")[-1]["detail"] == "frozen"
    holding.project("settle", "AAA")
    holding.evening(FRI, "buy")
    assert (holding.account.positions, len(holding.orders("buy"))) == ({"AAA": 5}, 2)


def test_the_book_gets_no_more_than_the_accounts_cash(floor):
    floor.configure(cash=50_000)
    floor.evening(MON, "buy")
    assert [order.quantity for order in floor.orders("buy")] == [10]


def test_an_overdraft_is_reported_and_blocks_entries(floor):
    floor.configure(["AAA", "BBB"], limits="stop_loss_pct = 0\nmax_positions = 1")
    floor.session(MON, AAA=100, BBB=1)
    floor.plan(AAA="buy")
    floor.run()
    floor.session(TUE, AAA=120, BBB=1)
    floor.plan(BBB="buy")
    assert faults(floor.run()) == ["overdraft"]
    assert floor.project.json("decisions", "--book", "main")[-1]["detail"] == "overdraft"


def test_halt_keeps_the_stops_and_lets_sales_through(holding):
    holding.project("halt")
    holding.evening(WED)
    assert holding.stops() == [(10, 90)]
    holding.evening(THU, "sell")
    holding.evening(FRI, "buy")
    assert holding.account.open_orders() == []
    assert holding.held() == {}


def test_a_dry_run_sends_nothing(holding):
    holding.session(WED, AAA=100)
    holding.plan(AAA="sell")
    holding.server.requests.clear()
    assert [order.side for order in holding.run(dry_run=True).books[0].orders] == ["sell"]
    assert {request.method for request in holding.server.requests} == {"GET"}


def test_while_the_market_is_open_it_reconciles_protects_and_says_when(floor):
    floor.account.partial_fill = lambda order: PartialFill(4)
    floor.evening(MON, "buy")
    floor.session(TUE, AAA=100)
    floor.plan(AAA="sell")
    cycle = floor.run(at(TUE, 11))
    assert cycle.notes == [
        "The market is open. The next decision can be made at 2024-06-04 16:16 EDT."
    ]
    assert (floor.stops(), floor.orders("sell")) == ([(4, 90)], [])
    floor.run()
    assert [order.quantity for order in floor.orders("sell")] == [4]


def test_a_new_live_book_gets_the_account_and_no_catch_up_orders(floor):
    books = '[books.main]\nstrategy = "rsi_revert"\n[books.twin]\nstrategy = "timetable"'
    floor.configure(books=books)
    floor.evening(MON, "buy")
    floor.configure(books=books, live="twin")
    floor.evening(TUE)
    assert (floor.book()["name"], floor.held(), floor.account.orders) == ("twin", {}, {})
    floor.evening(WED, "buy")
    floor.configure(books=books)
    floor.evening(THU)
    assert (floor.book()["name"], floor.stops()) == ("main", [(10, 90)])
    floor.assert_equal_to_the_broker()


def test_live_orders_go_out_before_a_shadow_decides(floor, model):
    floor.configure(more=model.table() + '[books.llm]\nstrategy = "llm"\nmodel = "m"')
    seen = []
    model.fault = lambda request: seen.append(len(floor.orders("buy")))
    floor.evening(MON, "buy")
    assert seen == [1]


def test_a_journal_refuses_another_account_and_the_simulator(holding):
    holding.account.id = "00000000-0000-4000-8000-000000000002"
    with pytest.raises(InputError, match="belongs to account"):
        holding.evening(WED)
    holding.project.configure(
        '[universe]\nsymbols = ["AAA"]\n[data]\nbars = "yahoo"',
        '[books.rsi]\nstrategy = "rsi_revert"',
    )
    assert "belongs to the alpaca broker" in holding.project("run", exits=2).stderr


def test_real_money_needs_the_setting_and_the_flag(floor):
    floor.configure(broker="paper = false")
    assert "--real-money" in floor.project("run", exits=2).stderr
    assert "sim broker" in floor.project("run", "--real-money", "--as-of", MON, exits=2).stderr
    assert floor.server.requests == []
    floor.session(MON, AAA=100)
    floor.plan(AAA="buy")
    floor.run(real_money=True)
    assert len(floor.orders("buy")) == 1


def test_with_every_service_down_each_failure_is_named_and_the_next_run_catches_up(holding):
    holding.session(WED, AAA=100)
    holding.server.fail(Fault(503, {"message": f"no entry for {KEYS['APCA_API_SECRET_KEY']}"}))
    result = holding.project("run", "-vv", exits=1)
    assert "alpaca broker failed" in result.stderr
    assert "Fetching from alpaca failed" in result.stderr
    assert (holding.stops(), holding.orders("sell")) == ([(10, 90)], [])
    for key in KEYS.values():
        assert key not in result.output
        assert key.encode() not in holding.project.journal.read_bytes()
    holding.server.fault = None
    assert faults(holding.evening(THU)) == []
    assert len(holding.project.json("export", "equity", "--book", "main")) == 4


def test_real_fills_are_held_against_the_simulators_prices(floor):
    floor.account.fill_price = lambda order, price: price * Decimal("1.0025")
    floor.evening(MON, "buy")
    floor.evening(TUE)
    execution = floor.project.json("compare")["execution"]
    assert (execution["real_bps"], execution["simulated_bps"]) == (pytest.approx(25), 5)
    assert execution["difference"] == "-2.00"


def test_doctor_reaches_the_broker_and_sends_no_order(holding):
    holding.server.requests.clear()
    checks = {check["check"]: check for check in holding.project.json("doctor")["checks"]}
    assert "alpaca, paper" in checks["broker"]["detail"]
    assert {request.method for request in holding.server.requests} == {"GET"}


def test_a_shadow_that_is_the_first_to_go_live_brings_nothing_simulated_along(floor):
    floor.server.fail(Fault(503), on="/v2/account")
    floor.evening(MON, "buy")
    floor.server.fault = None
    floor.configure(live="twin")
    floor.run()
    assert (floor.account.orders, floor.held(), floor.book()["orders"]) == ({}, {}, [])
    floor.assert_equal_to_the_broker()


def test_an_outage_does_not_make_it_forget_an_announced_split(holding):
    holding.server.market.add_split("AAA", THU, 4)
    holding.evening(WED)
    holding.server.fail(Fault(503), on="corporate-actions")
    holding.run()
    assert holding.stops() == [(10, Decimal("22.5"))]
    holding.evening(THU, bar=25)
    assert holding.stops() == [(40, Decimal("22.5"))]


def test_a_sale_on_the_eve_of_a_split_is_finished_after_it(holding):
    holding.server.market.add_split("AAA", THU, 4)
    holding.evening(WED, "sell")
    holding.evening(THU, bar=25)
    holding.evening(FRI, bar=25)
    assert [order.quantity for order in holding.orders("sell")] == [10, 30]
    holding.assert_equal_to_the_broker()


def test_a_split_that_was_settled_is_not_booked_again_when_it_is_listed(holding):
    holding.server.market.add_split("AAA", WED, 1, 5, announced=FRI)
    assert "mismatch" in faults(holding.evening(WED, bar=500))
    holding.project("settle", "AAA", "--split", 0.2)
    holding.evening(THU, bar=500)
    assert faults(holding.evening(FRI, bar=500)) == []
    assert (holding.stops(), holding.orders("sell"), holding.book()["equity"]) == (
        [(2, 450)],
        [],
        "10000.00",
    )


def test_a_split_that_is_listed_late_ends_the_freeze_and_protects_the_rest(holding):
    holding.server.market.add_split("AAA", WED, 2, announced=THU)
    assert faults(holding.evening(WED, bar=50)) == ["mismatch"]
    assert faults(holding.evening(THU, bar=50)) == []
    assert (holding.stops(), holding.book()["equity"]) == ([(10, 45)], "10000.00")
    holding.assert_equal_to_the_broker()


def test_the_shares_that_an_unlisted_split_leaves_behind_can_be_taken_back(holding):
    holding.server.market.add_split("AAA", WED, 2, announced=FRI)
    holding.evening(WED, bar=50)
    assert faults(holding.evening(THU, bar=50)) == ["mismatch"]
    assert "--shares" in holding.project("settle", "AAA", "--split", 2, exits=2).stderr
    holding.project("settle", "AAA", "--shares", 10)
    assert faults(holding.evening(FRI, bar=50)) == []
    assert (holding.stops(), holding.book()["equity"]) == ([(10, 45)], "10000.00")
    holding.assert_equal_to_the_broker()


def test_an_unknown_age_shows_as_blocked_and_still_lets_the_exit_through(floor, model):
    book = model.table() + LLM_BOOK.replace("books.llm", "books.main")
    floor.configure(books=book, limits="stop_loss_pct = 10\nmin_hold_days = 5")
    model.script = lambda user: answer("buy" if day_of(user) == str(MON) else "hold")
    floor.server.market.add_split("AAA", WED, 2, announced=date.max)
    for day, price in ((MON, 100), (TUE, 100), (WED, 50), (THU, 50)):
        floor.evening(day, bar=price)
    floor.project("settle", "AAA", "--shares", 10)
    model.script = lambda user: answer("sell")
    floor.evening(FRI, bar=50)
    assert "days held: n/a (minimum hold: 5; days to wait: n/a)" in model.prompts[-1]
    assert "Selling: blocked" in model.prompts[-1]
    last = floor.project.json("decisions")[-1]
    assert (last["outcome"], last["detail"]) == ("pending", "days_held_unknown")


def test_no_stop_joins_a_sale_of_unknown_fate_beside_the_users_shares(holding):
    holding.account.buy_by_hand("AAA", 50, 100)

    def lost(request):
        return (
            Fault(504, after=True)
            if str(request) == POST or "-sell-" in str(request.query)
            else None
        )

    holding.server.fault = lost
    holding.evening(WED, "sell")
    holding.session(THU, AAA=80)
    assert holding.account.positions == {"AAA": 50}


def test_where_shares_are_missing_a_sale_spares_the_users(floor):
    floor.account.buy_by_hand("AAA", 5, 0)
    floor.evening(MON, "buy")
    floor.evening(TUE)
    floor.account.positions["AAA"] -= 3
    floor.evening(WED, "sell")
    assert [order.quantity for order in floor.orders("sell")] == [7]


def test_a_blocked_account_keeps_its_stops(holding):
    holding.account.flags["trading_blocked"] = True
    assert faults(holding.evening(WED, "sell")) == ["account_blocked"]
    assert holding.stops() == [(10, 90)]
