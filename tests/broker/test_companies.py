"""The live book and its twin follow mergers, renames and spin-offs, as far as the account does."""

import json
from datetime import date
from decimal import Decimal

import pytest

from support.floor import at, faults
from support.http import Fault
from support.yahoo_server import YahooServer

MON, TUE, WED, THU, FRI = (date(2024, 6, day) for day in range(3, 8))
SHARES = {"acquiree_rate": 2, "acquirer_rate": 1, "acquirer_symbol": "NEW"}
UNITS = {"old_rate": 1, "new_rate": 2, "new_symbol": "NEW"}
# What is listed, what the account then has, the cash that it gets, the prices, and the stops.
CASES = [
    ("cash_mergers", {"rate": 130}, {}, 1300, {}, {}),
    ("redemptions", {"rate": 130}, {}, 1300, {}, {}),
    ("worthless_removals", {}, {}, 0, {}, {}),
    ("name_changes", {"new_symbol": "NEW"}, {"NEW": 10}, 0, {"NEW": 100}, {"NEW": 90}),
    ("stock_mergers", SHARES, {"NEW": 5}, 0, {"NEW": 200}, {"NEW": 180}),
    ("unit_splits", UNITS, {"NEW": 20}, 0, {"NEW": 50}, {"NEW": 45}),
    (
        "stock_and_cash_mergers",
        {**SHARES, "cash_rate": 20},
        {"NEW": 5},
        200,
        {"NEW": 160},
        {"NEW": 144},
    ),
    ("stock_dividends", {"rate": 0.1}, {"AAA": 11}, 0, {"AAA": 1000 / 11}, {"AAA": 81.81}),
    ("stock_dividends", {"rate": 1.1}, {"AAA": 11}, 0, {"AAA": 1000 / 11}, {"AAA": 81.81}),
    (
        "spin_offs",
        {"source_rate": 1, "new_rate": 1, "new_symbol": "NEW"},
        {"AAA": 10, "NEW": 10},
        0,
        {"AAA": 95, "NEW": 5},
        {"AAA": 85.5, "NEW": 4.5},
    ),
]


@pytest.fixture
def held(floor):
    """Both books have 10 AAA, bought at 100 with a stop at 90."""
    floor.configure(["AAA", "BBB"], cash="10000\nslippage_bps = 0")
    floor.account.replaces = "legs_too"
    for day, action in ((MON, "buy"), (TUE, "hold")):
        floor.session(day, AAA=100, BBB=50)
        floor.plan(AAA=action)
        floor.run()
    return floor


def becomes(floor, positions, cash=0):
    if "AAA" not in positions:
        for order in floor.account.open_orders("AAA"):
            floor.account.end(order)
    floor.account.positions = {symbol: Decimal(shares) for symbol, shares in positions.items()}
    floor.account.cash += cash


def evening(floor, day, **prices):
    floor.session(day, BBB=50, **prices)
    return floor.run()


def equities(floor):
    return {float(book["equity"]) for book in floor.project.json("status")["books"]}


def stops(floor):
    """Return each symbol's protected shares, and the lowest of its stops."""
    account = floor.account
    return {
        symbol: (account.protected(symbol), min(float(o.stop) for o in account.open_orders(symbol)))
        for symbol in {order.symbol for order in account.open_orders()}
    }


@pytest.mark.parametrize("listed", [MON, FRI])
@pytest.mark.parametrize(("kind", "fields", "positions", "cash", "prices", "stop"), CASES)
def test_both_books_follow_and_every_share_has_its_stop(
    held, kind, fields, positions, cash, prices, stop, listed
):
    held.server.market.add_restructuring(kind, "AAA", THU, listed, **fields)
    evening(held, WED, AAA=100)
    becomes(held, positions, cash)
    evening(held, THU, **prices)
    assert faults(evening(held, FRI, **prices)) == faults(held.run()) == []
    worth = 9000 + cash + sum(shares * prices[symbol] for symbol, shares in positions.items())
    assert equities(held) == {round(worth, 2)}
    assert stops(held) == {symbol: (shares, stop[symbol]) for symbol, shares in positions.items()}
    assert Decimal(held.book()["cash"]) == held.account.cash
    held.assert_equal_to_the_broker()


def test_no_stop_fires_on_the_fall_of_a_spin_off(held):
    new = {"source_rate": 1, "new_rate": 1, "new_symbol": "NEW"}
    held.server.market.add_restructuring("spin_offs", "AAA", THU, **new)
    assert "no stop until" in str(evening(held, WED, AAA=100).problems)
    becomes(held, {"AAA": 10, "NEW": 10})
    held.session(THU, AAA=75, NEW=25, BBB=50)
    assert faults(held.run(at(THU, 10))) == faults(held.run()) == []
    assert (equities(held), stops(held)) == ({10_000}, {"AAA": (10, 67.5), "NEW": (10, 22.5)})
    held.plan(NEW="sell")
    evening(held, FRI, AAA=75, NEW=25)
    assert [(order.symbol, order.quantity) for order in held.orders("sell")] == [("NEW", 10)]


def test_a_paper_account_that_applies_nothing_keeps_its_shares_and_the_books_value(held):
    new = {"source_rate": 1, "new_rate": 1, "new_symbol": "NEW"}
    held.server.market.add_restructuring("spin_offs", "AAA", WED, **new)
    held.run()
    assert faults(evening(held, WED, AAA=75, NEW=25)) == []
    assert (equities(held), held.held()) == ({10_000}, {"AAA": 10})
    assert float(held.project.json("status")["unpaid_dividends"]) == 250
    becomes(held, {"AAA": 10, "NEW": 10})
    assert faults(evening(held, THU, AAA=75, NEW=25)) == []
    assert (equities(held), float(held.project.json("status")["unpaid_dividends"])) == ({10_000}, 0)
    held.assert_equal_to_the_broker()


def test_a_fraction_that_the_broker_pays_in_cash_freezes_nothing(held):
    held.server.market.add_restructuring(
        "stock_mergers", "AAA", WED, **SHARES | {"acquiree_rate": 4}
    )
    becomes(held, {"NEW": 2}, 200)
    assert faults(evening(held, WED, NEW=400)) == []
    assert equities(held) == {10_000}
    held.assert_equal_to_the_broker()


def on_yahoo(floor, yahoo):
    config = (floor.project.folder / "trader.toml").read_text()
    settings = "".join(f"{key} = {json.dumps(value)}\n" for key, value in yahoo.settings.items())
    config = config.replace('bars = "alpaca"', 'bars = "yahoo"') + f"\n[feeds.yahoo]\n{settings}"
    floor.project.write("trader.toml", config)


def chart(price, *days):
    return dict.fromkeys(days, (price, price + 0.01, price, price, 1e6))


@pytest.mark.parametrize("stopped", [False, True])
def test_a_split_that_only_the_feed_lists_changes_no_live_share_count(held, stopped):
    ratio = 1.253 if stopped else 1.053
    with YahooServer() as yahoo:
        on_yahoo(held, yahoo)
        yahoo.add_chart("AAA", chart(100 / ratio, MON, TUE, WED, THU), splits={WED: ratio})
        yahoo.add_chart("BBB", chart(50, MON, TUE, WED, THU))
        for day in (WED, THU):
            assert faults(evening(held, day, AAA=100 / ratio)) == []
            assert list(equities(held)) == pytest.approx([10_000] * len(equities(held)), abs=0.02)
    assert held.held() == ({} if stopped else {"AAA": 10})
    held.assert_equal_to_the_broker()


def test_a_merger_that_only_the_broker_lists_pays_the_twin_too(held):
    held.server.market.add_restructuring("cash_mergers", "AAA", WED, rate=130)
    becomes(held, {}, 1300)
    with YahooServer() as yahoo:
        on_yahoo(held, yahoo)
        yahoo.add_chart("BBB", chart(50, MON, TUE, WED))
        assert faults(evening(held, WED)) == []
    assert equities(held) == {10_300}


def test_a_dividend_100_times_too_large_is_credited_to_neither_book(held):
    held.server.market.add_dividend("AAA", WED, 25, announced=WED)
    assert "real_dividends" in str(evening(held, WED, AAA=100).problems)
    assert (equities(held), stops(held)) == ({10_000}, {"AAA": (10, 90)})


def test_halt_cancels_a_buy_at_the_broker_and_says_if_it_cannot(floor):
    floor.evening(MON, "buy")
    floor.server.fail(Fault(503))
    assert "AAA could not be cancelled" in floor.project("halt", exits=1).stderr
    floor.server.fault = None
    assert "AAA are cancelled" in floor.project("halt").stdout
    assert faults(floor.evening(TUE, "buy")) == []
    assert [book["positions"] != [] for book in floor.project.json("status")["books"]] == [
        False,
        True,
    ]
    assert floor.account.positions == {}


@pytest.mark.parametrize("fills", ["before the halt", "during the cancel"])
def test_halt_says_that_the_shares_of_a_partly_filled_buy_have_no_stop(floor, fills):
    floor.evening(MON, "buy")
    [buy] = floor.orders("buy")
    moment = "GET" if fills == "before the halt" else "DELETE"

    def fill(request):
        if request.method == moment and not buy.filled:
            floor.account.fill(buy, 100, 4)

    floor.server.fault = fill
    result = floor.project("halt", exits=1)
    assert "are cancelled" not in result.stdout
    assert "4 of 10 shares" in result.stderr
    assert "no stop" in result.stderr
    floor.morning(TUE)
    assert floor.stops() == [(4, 90)]


def test_halt_leaves_the_stop_of_a_buy_that_has_filled(floor):
    floor.evening(MON, "buy")
    floor.session(TUE, AAA=100)
    floor.project("halt")
    assert floor.stops() == [(10, 90)]


def test_a_move_from_the_simulator_starts_a_segment_for_the_live_book_alone(floor):
    at_alpaca = (floor.project.folder / "trader.toml").read_text()
    start, end = at_alpaca.index("[broker]"), at_alpaca.index("[account]")
    floor.project.write("trader.toml", at_alpaca[:start] + at_alpaca[end:])
    floor.evening(MON, "buy")
    floor.evening(TUE)
    floor.project.write("trader.toml", at_alpaca)
    floor.server.fail(Fault(503), on="/v2/account")
    assert faults(floor.evening(WED, bar=110)) == ["broker_error"]
    floor.server.fault = None
    assert faults(floor.evening(THU, "buy", bar=110)) == faults(floor.evening(FRI, bar=110)) == []
    report = floor.project.json("compare", "--pool")
    assert [(s["book"], s["from"], s["changed"]) for s in report["segments"]] == [
        ("main", str(MON), "start"),
        ("main", str(THU), "moved from the simulator to alpaca"),
        ("twin", str(MON), "start"),
    ]
    assert [round(book["total_return"], 5) for book in report["books"]] == [0.00995] * 2
    assert (floor.held(), report["execution"]["fills"]) == ({"AAA": 9}, 1)
    floor.assert_equal_to_the_broker()


def test_a_split_that_was_listed_a_day_early_ends_as_no_transfer(held):
    market = held.server.market
    held.session(WED, AAA=100, BBB=50)
    market.add_split("AAA", WED, 2)
    held.run()
    market.splits.clear()
    market.add_split("AAA", THU, 2)
    evening(held, THU, AAA=50)
    assert faults(evening(held, FRI, AAA=50)) == []
    assert equities(held) == {10_000}
    held.assert_equal_to_the_broker()


def test_a_split_that_is_listed_after_a_later_rename_follows_the_shares(held):
    held.server.market.add_split("AAA", WED, 1, 5, announced=FRI)
    evening(held, WED, AAA=500)
    held.server.market.add_restructuring("name_changes", "AAA", THU, new_symbol="NEW")
    becomes(held, {"NEW": 2})
    evening(held, THU, NEW=500)
    assert faults(evening(held, FRI, NEW=500)) == []
    assert (equities(held), stops(held)) == ({10_000}, {"NEW": (2, 450)})


def test_a_rename_that_is_listed_after_a_later_split_follows_the_shares(held):
    held.server.market.add_restructuring("name_changes", "AAA", WED, FRI, new_symbol="NEW")
    held.server.market.add_split("NEW", THU, 2)
    becomes(held, {"NEW": 10})
    evening(held, WED, NEW=100)
    evening(held, THU, NEW=50)
    assert faults(evening(held, FRI, NEW=50)) == []
    assert (equities(held), stops(held)) == ({10_000}, {"NEW": (20, 45)})


def test_the_shadows_keep_a_spin_off_while_the_broker_is_down(held):
    terms = {"source_rate": 1, "new_rate": 1, "new_symbol": "NEW"}
    held.server.market.add_restructuring("spin_offs", "AAA", WED, **terms)
    becomes(held, {"AAA": 10, "NEW": 10})
    evening(held, WED, AAA=100, NEW=1)
    held.server.fail(Fault(503), on="/v2/account")
    evening(held, THU, AAA=100, NEW=1)
    assert equities(held) == {10_010}
