"""A source may correct, move or withdraw anything that it has listed, also long after."""

import random

import pytest

from support.made_up_market import DAYS, ISO, equities, holdings, notes, said
from trader_core import CorporateAction


def spin_off(row=2, new="NEW", shares=1):
    return CorporateAction.spin_off("AAA", DAYS[row], new, shares)


def merger(row=2, cash=0, into=None, shares=0):
    return CorporateAction.merger("AAA", DAYS[row], cash, into, shares)


def relist(market, prices, first, then, new=None):
    """List `first` for four days and `then` for two more. Return the problems since."""
    market.beside()
    if new:
        market.quote(new, "NEW")
    market.quote(prices, **first)
    market.run(0, 1, 2, 3)
    market.quote(prices, **then)
    return [*market.run(4).problems, *market.run(5).problems]


def assert_trips_add_up(market):
    for trip in market.results.records("round-trips"):
        if trip["cost"] is not None:
            cost, *rest, gain = (float(trip[k]) for k in ("cost", "proceeds", "dividends", "gain"))
            assert sum(rest) - cost == pytest.approx(gain, abs=0.05)


FALLS, ENDS, FLAT = [100, 100] + [95] * 9, [100, 100], [100] * 11
RENAME = merger(3, into="NEW", shares=1)
# AAA's prices, the new symbol's, what is listed first and then, and what the book ends with.
CASES = {
    "a spin-off's ratio": (
        FALLS,
        [None, None] + [10] * 9,
        {"actions": [spin_off()]},
        {"actions": [spin_off(shares=0.5)]},
        {"AAA": (200, 85.5), "NEW": (100, 9)},
    ),
    "a spin-off's symbol": (
        FALLS,
        [None, None] + [5] * 9,
        {"actions": [spin_off(new="NEWV")]},
        {"actions": [spin_off()]},
        {"AAA": (200, 85.5), "NEW": (200, 4.5)},
    ),
    "a spin-off's day": (
        [100] * 3 + [95] * 8,
        [None] * 3 + [5] * 8,
        {"actions": [spin_off()]},
        {"actions": [spin_off(3)]},
        {"AAA": (200, 85.5), "NEW": (200, 4.5)},
    ),
    "a merger's ratio": (
        ENDS,
        FLAT,
        {"actions": [merger(into="NEW", shares=1.05)]},
        {"actions": [merger(into="NEW", shares=1)]},
        {"NEW": (200, 85.71)},
    ),
    "a merger's price": (
        ENDS,
        None,
        {"actions": [merger(cash=10)]},
        {"actions": [merger(cash=100)]},
        {},
    ),
    "a merger that is called off": (
        FLAT,
        None,
        {"actions": [merger(cash=130)]},
        {},
        {"AAA": (200, 90)},
    ),
    "a rename that is called off": (
        FLAT,
        FLAT,
        {"actions": [RENAME]},
        {},
        {"AAA": (200, 90)},
    ),
    "a reverse split before a rename": (
        [100, 100, 1000],
        [None] * 3 + [1000] * 8,
        {"actions": [RENAME]},
        {"actions": [RENAME], "splits": {2: 0.1}},
        {"NEW": (20, 900)},
    ),
    "a reverse split before a merger": (
        [100, 100, 1000],
        None,
        {"actions": [merger(3, 1000)]},
        {"actions": [merger(3, 1000)], "splits": {2: 0.1}},
        {},
    ),
    "a dividend before a rename": (
        [100, 100, 98],
        [None] * 3 + [98] * 8,
        {"actions": [RENAME]},
        {"actions": [RENAME], "dividends": {2: 2}},
        {"NEW": (200, 88.2)},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_book_ends_as_if_the_listing_had_been_right(service, case):
    prices, new, first, then, held = CASES[case]
    assert "listed late, or has changed" in said(relist(service, prices, first, then, new))
    assert set(equities(service.results)) == {100_000}
    assert holdings(service.results) == held
    service.plan |= {(6, "AAA"): "sell", (6, "NEW"): "sell"}
    service.run(6, 7)
    assert service.results.round_trips()["gain"].sum() == pytest.approx(0, abs=0.05)
    assert_trips_add_up(service)


def test_spun_off_shares_that_were_sold_and_never_existed_fetch_nothing(service):
    service.plan[2, "NEW"] = "sell"
    listed = {"actions": [spin_off()]}, {"actions": [spin_off(shares=0.5)]}
    relist(service, FALLS, *listed, [None, None] + [10] * 9)
    assert set(equities(service.results)) == {100_000}


def test_a_spin_off_that_the_prices_show_stands_when_the_source_forgets_it(service):
    relist(service, FALLS, {"actions": [spin_off()]}, {}, [None, None] + [5] * 9)
    assert holdings(service.results).keys() == {"AAA", "NEW"}


@pytest.mark.parametrize("seed", range(25))
def test_whatever_was_listed_meanwhile_the_last_listing_decides(service, seed):
    rng = random.Random(seed)

    def anything(symbol, rows):
        row, new = rng.choice(rows), {"AAA": rng.choice(["NEW", "NEWV"]), "NEW": "BBB"}[symbol]
        shares, cash = rng.choice([0.5, 1, 2]), rng.choice([0, 30])
        return rng.choice(
            [
                CorporateAction(symbol, DAYS[row], split=rng.choice([0.9, 1.1])),
                CorporateAction(symbol, DAYS[row], dividend=2),
                CorporateAction.spin_off(symbol, DAYS[row], new, shares),
                CorporateAction.merger(symbol, DAYS[row], cash, new, shares),
                CorporateAction.merger(symbol, DAYS[row], 120),
            ]
        )

    service.beside()
    service.settings["limits"] = {"max_positions": 5, "stop_loss_pct": 90}
    service.plan |= {(rng.randrange(2, 12), "NEW"): "sell", (rng.randrange(2, 12), "BBB"): "sell"}
    for row in range(10):
        for symbol in ("AAA", "NEW"):
            rows = rng.sample(range(2, 9), rng.randrange(3))
            service.quote([100] * 13, symbol, actions=[anything(symbol, [at]) for at in rows])
        service.run(row)
    for symbol in ("AAA", "NEW"):
        service.quote([100] * 13, symbol)
    service.run(10)
    assert all(abs(equity - 100_000) < 0.05 for equity in equities(service.results))
    assert {symbol: held[0] for symbol, held in holdings(service.results).items()} == {"AAA": 200}
    service.results.round_trips()


def test_a_split_of_the_new_symbol_counts_on_the_day_of_a_rename(service):
    service.quote([100] * 3, actions=[RENAME])
    service.quote([None] * 3 + [1000] * 3, "NEW", splits={3: 0.1})
    service.run(*range(5))
    assert set(equities(service.results)) == set(equities(service.backtest(4))) == {100_000}


def test_a_jump_across_a_rename_is_named(service):
    service.quote([100] * 3, actions=[RENAME])
    service.quote([None] * 3 + [1000] * 3, "NEW")
    service.run(0, 1, 2)
    for problems in (service.run(3).problems, service.backtest(4).problems):
        assert f"NEW: {ISO[3]}: The price goes from 100 to 1000" in said(problems)


@pytest.mark.parametrize(("price", "basis"), [(1000, "split_adjusted"), (125, "adjusted")])
def test_a_past_that_is_rescaled_a_day_after_the_gap_is_a_split(service, price, basis):
    service.quote([100, 100] + [price] * 5, basis=basis)
    service.run(0, 1, 2)
    service.quote([price] * 7, basis=basis)
    assert ISO[2] in said(service.run(3).problems)
    service.run(4)
    assert set(equities(service.results)) == {100_000}
    if basis == "split_adjusted":
        service.quote([price] * 7, basis=basis, splits={2: 100 / price})
        service.run(5)
        assert set(equities(service.results)) == {100_000}


def test_two_corrected_closes_are_no_dividend(service):
    service.quote([100, 100, 103, 103])
    service.run(0, 1, 2, 3)
    service.quote([100] * 6)
    service.run(4, 5)
    assert (equities(service.results)[-1], holdings(service.results)) == (
        100_000,
        {"AAA": (200, 90)},
    )


@pytest.mark.parametrize(
    ("price", "listed"), [(50, {"splits": {2: 2}}), (98, {"dividends": {2: 2}})]
)
def test_a_bad_bar_on_an_ex_date_leaves_no_false_mark_once_corrected(service, price, listed):
    service.beside()
    service.quote([100, 100, (0, price, price, price), price], **listed)
    service.run(0, 1, 2, 3)
    service.quote([100, 100] + [price] * 3, **listed)
    service.run(4)
    assert set(equities(service.results)) == {100_000}


def test_a_note_on_a_write_off_says_what_has_become_of_it(service, project):
    service.beside()
    service.quote([100, 100])
    service.run(0, 1, 25, 26)
    assert "closed it at its last, 100.00" in notes(service.results)
    project("settle", "AAA", "--price", 20)
    assert "settled at 20.00" in notes(service.results)
    assert "corrects that" not in notes(service.results)


def test_a_late_merger_takes_the_place_of_a_write_off_and_of_its_correction(service, project):
    service.beside()
    service.quote(ENDS)
    service.run(0, 1, 25)
    project("settle", "AAA", "--price", 120)
    service.quote(ENDS, actions=[merger(cash=130)])
    service.run(26)
    assert equities(service.results)[-1] == 106_000
    assert "settled" not in notes(service.results)


def test_a_late_reverse_split_leaves_no_short_although_a_dividend_came_before_the_sale(service):
    service.beside()
    service.plan[4, "AAA"] = "sell"
    prices = [100, 100, 400] + [396] * 9
    service.quote(prices, dividends={3: 4})
    service.run(*range(7))
    service.quote(prices, dividends={3: 4}, splits={2: 0.25})
    service.run(7)
    assert (holdings(service.results), equities(service.results)[-1]) == ({}, 100_000)
