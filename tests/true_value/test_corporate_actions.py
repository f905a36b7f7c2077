"""Simulated books follow what companies do, however late or wrongly a feed lists it."""

import pytest

from support.made_up_market import DAYS, ISO, equities, fills, holdings, notes, said
from trader_core import CorporateAction, ServiceError

EVENTS = {
    "split": (100 / 1.5, {"splits": {3: 1.5}}),
    "dividend": (85, {"dividends": {3: 15}}),
    "reverse split": (500, {"splits": {3: 0.2}}),
}


def is_whole(market):
    return all(abs(equity - 100_000) < 0.05 for equity in equities(market.results))


@pytest.mark.parametrize("late", [1, 8, 60])
@pytest.mark.parametrize("sold", [False, True])
@pytest.mark.parametrize("event", EVENTS)
def test_what_was_held_on_the_eve_is_credited_on_its_ex_date(market, event, sold, late):
    price, listed = EVENTS[event]
    prices = [100] * 3 + [price] * 70
    market.plan[2, "AAA"] = "sell" if sold else "hold"
    market.quote(prices)
    market.run(0, 1, 2, 3, 2 + late)
    assert not is_whole(market)
    market.quote(prices, **listed)
    assert ISO[3] in said(market.run(3 + late).problems)
    market.run(3 + late, 4 + late)
    assert is_whole(market)
    left = {"split": {"AAA": (100, 60)}, "reverse split": {} if sold else {"AAA": (40, 450)}}
    assert holdings(market.results) == left.get(event, {})
    booked = [e for e in market.results.records("events") if e["kind"] in ("split", "dividend")]
    assert [e["date"] for e in booked] == [ISO[3]]
    assert all(abs(float(trip["gain"])) < 0.05 for trip in market.results.records("round-trips"))


def test_a_late_split_also_earns_the_dividends_since(market):
    prices = [100] * 3 + [95] * 2 + [94] * 3
    market.quote(prices, dividends={5: 1})
    market.run(*range(7))
    market.quote(prices, dividends={5: 1}, splits={3: 100 / 95})
    market.run(7)
    assert is_whole(market)


@pytest.mark.parametrize("wrong", [{3: 5}, {4: 2}, {3: 2, 4: 2}])
def test_a_dividend_that_is_corrected_or_withdrawn_is_booked_anew(market, wrong):
    prices = [100] * 3 + [98] * 4
    market.quote(prices, dividends=wrong)
    market.run(*range(6))
    market.quote(prices, dividends={3: 2})
    market.run(6)
    assert is_whole(market)
    assert holdings(market.results) == {"AAA": (200, pytest.approx(88.2, abs=0.05))}


def test_a_split_that_the_prices_show_stands_when_the_feed_forgets_it(service):
    prices = [100] * 3 + [50] * 4
    service.quote(prices, splits={3: 2})
    service.run(*range(5))
    service.quote(prices)
    service.run(5, 6)
    assert is_whole(service)
    assert holdings(service.results) == {"AAA": (400, 45)}


def test_a_change_to_a_feed_of_adjusted_prices_takes_no_dividend_back(local):
    local.quote([100] * 3 + [98] * 3, dividends={3: 2})
    local.run(*range(5))
    local.quote([98] * 6, basis="adjusted")
    local.run(5)
    assert is_whole(local)


COMPANIES = {
    "cash merger": (None, None, CorporateAction.merger("AAA", DAYS[3], cash=100), {}),
    "rename": (None, 100, CorporateAction.rename("AAA", DAYS[3], "NEW"), {"NEW": (200, 90)}),
    "stock merger": (
        None,
        160,
        CorporateAction.merger("AAA", DAYS[3], cash=20, into="NEW", shares=0.5),
        {"NEW": (100, 144)},
    ),
    "spin-off": (
        95,
        10,
        CorporateAction.spin_off("AAA", DAYS[3], "NEW", 0.5),
        {"AAA": (200, 85.5), "NEW": (100, 9)},
    ),
}


@pytest.mark.parametrize("late", [0, 2, 30])
@pytest.mark.parametrize("kind", COMPANIES)
def test_the_holding_its_stop_and_its_value_follow_the_company(market, kind, late):
    old, new, action, held = COMPANIES[kind]
    market.beside()
    market.quote([100] * 3 + [old] * 40)
    market.quote([None] * 3 + [new] * 40, "NEW")
    market.run(*range(3 + late))
    market.quote([100] * 3 + [old] * 40, actions=[action])
    cycle = market.run(3 + late, 3 + late, 4 + late)
    assert not said(cycle.problems, faults=True)
    assert is_whole(market)
    assert holdings(market.results) == held
    backtest = market.backtest(4 + late)
    assert (equities(backtest), holdings(backtest)) == (equities(market.results), held)


def test_a_cash_merger_of_the_only_symbol_pays_its_price(market):
    market.quote([100] * 3, actions=[CorporateAction.merger("AAA", DAYS[3], cash=130)])
    market.run(0, 1, 2, 3)
    assert equities(market.results)[-1] == equities(market.backtest(9))[-1] == 106_000
    assert market.results.round_trips()["gain"].tolist() == [6000]


def test_a_renamed_holding_is_one_round_trip_and_keeps_its_sale(market):
    market.quote([100] * 3, actions=[CorporateAction.rename("AAA", DAYS[3], "NEW")])
    market.quote([None] * 3 + [110] * 3, "NEW")
    market.plan[2, "AAA"] = "sell"
    [trip] = market.backtest(5).records("round-trips")
    assert (trip["symbol"], trip["entered"], trip["exited"]) == ("NEW", ISO[1], ISO[3])
    assert (float(trip["cost"]), float(trip["gain"])) == (20_000, 2000)


def test_spun_off_shares_without_a_price_keep_the_value_and_are_flagged(service):
    spin_off = CorporateAction.spin_off("AAA", DAYS[3], "NEW", 1)
    service.quote([100] * 3 + [75] * 3, actions=[spin_off])
    assert "NEW" in said(service.run(*range(5)).problems, faults=True)
    assert is_whole(service)
    assert fills(service.results)[1:] == []


def test_a_holding_whose_prices_end_is_closed_after_20_sessions(market):
    market.beside()
    market.quote([100, 100, 95])
    assert "AAA" in said(market.run(0, 1, 2, 21).problems, faults=True)
    assert holdings(market.results) == {"AAA": (200, 90)}
    assert not said(market.run(22, 23).problems, faults=True)
    for results in (market.results, market.backtest(23)):
        assert (holdings(results), equities(results)[-1]) == ({}, 99_000)
        assert f"AAA {ISO[22]}: It had had no price for 20 sessions" in notes(results)


def test_a_feed_that_fails_closes_nothing_and_one_that_has_forgotten_the_symbol_does(service):
    service.quote([100, 100, 95])
    service.run(0, 1, 2)
    service.histories["AAA"] = ServiceError("It is down.")
    service.run(30)
    assert holdings(service.results) == {"AAA": (200, 90)}
    del service.histories["AAA"]
    service.run(31)
    assert holdings(service.results) == {}


@pytest.mark.parametrize("day", [5, 25])
def test_settle_closes_such_a_holding_or_corrects_its_price(local, project, day):
    local.beside()
    local.quote([100, 100, 95])
    local.run(0, 1, 2, day)
    assert "--price" in project("settle", "AAA", exits=2).stderr
    project("settle", "AAA", "--price", 130)
    local.run(day + 1)
    assert (holdings(local.results), equities(local.results)[-1]) == ({}, 106_000)
    assert local.results.round_trips()["gain"].tolist() == [6000]


def test_settle_makes_no_return_of_a_holding_that_still_trades(local, project):
    local.quote([100] * 4)
    local.run(0, 1, 2)
    assert "--book" in project("settle", "AAA", "--price", 130, exits=2).stderr
    project("settle", "AAA", "--price", 130, "--book", "main")
    local.run(3)
    assert equities(local.results)[-1] == 106_000
    assert local.results.report()["books"][0]["total_return"] == 0
