"""The simulator fills only what a market could have filled."""

import numpy as np
import pytest

from support.made_up_market import equities, fills, holdings, one_price


def both_ways(market, last):
    """Return the fills, which daily runs, repeated runs and a backtest must agree on."""
    market.run(*(row for row in range(last + 1) for _ in "12"))
    results = market.backtest(last)
    assert (fills(market.results), equities(market.results)) == (fills(results), equities(results))
    return fills(results)


@pytest.mark.parametrize("volume", [0, np.nan])
def test_a_buy_waits_out_a_halt(market, volume):
    market.quote([100, *[one_price(100, volume)] * 5, 141])
    assert both_ways(market, 6) == [(6, "buy", 200, 141)]


def test_neither_a_sale_nor_a_stop_fills_in_a_halt(market):
    market.quote([100, 100, 100, one_price(85, 0), one_price(85, 0), 70])
    market.plan[2, "AAA"] = "sell"
    assert both_ways(market, 5)[1:] == [(5, "sell", 200, 70)]


def test_a_buy_crosses_a_split_in_a_halt_once(market):
    market.quote([100, one_price(50, 0), one_price(50, 0), 50], splits={1: 2})
    assert both_ways(market, 3) == [(3, "buy", 400, 50)]


def test_a_fund_with_one_price_a_day_and_no_volume_trades(market):
    market.quote([one_price(price, np.nan) for price in (100, 100, 100, 80)])
    assert both_ways(market, 3) == [(1, "buy", 200, 100), (3, "sell", 200, 80)]


def test_no_buy_fills_on_a_day_that_is_locked_up_but_a_sale_does(market):
    market.quote([100, one_price(110, 1e6), one_price(121, 1e6), 125, one_price(137.5, 1e6)])
    market.plan[3, "AAA"] = "sell"
    assert both_ways(market, 4) == [(3, "buy", 200, 125), (4, "sell", 200, 137.5)]


def test_a_stop_that_fires_on_a_day_that_is_locked_down_sells_when_it_can(market):
    market.quote([100, 100, one_price(90, 1e6), one_price(81, 1e6), 92])
    assert both_ways(market, 4)[1:] == [(4, "sell", 200, 92)]
    assert [trade["stop"] for trade in market.results.records("trades")] == [False, True]


def test_a_buy_takes_a_quarter_of_the_volume_and_the_rest_is_cancelled(market):
    market.quote([100] * 3, volume=480)
    assert both_ways(market, 2) == [(1, "buy", 120, 100)]


@pytest.mark.parametrize(("action", "price"), [("sell", 100), ("hold", 80), ("sell", 80)])
def test_the_rest_of_a_sale_or_a_stop_is_carried_over(market, action, price):
    thin = (price, price + 1, price - 1, price, 360)
    market.quote([100, 100, thin, thin, thin])
    market.plan[1, "AAA"] = action
    assert both_ways(market, 4)[1:] == [
        (n, "sell", q, price) for n, q in ((2, 90), (3, 90), (4, 20))
    ]
    assert holdings(market.results) == {}
