"""Strategies whose study does not depend on the scale of prices, and so runs once a symbol."""

import numpy as np
import pytest

from support.project import without_ids
from support.sweeps import eventful
from trader_core import Decision, History, Strategy, Study
from trader_core.indicators import sma
from trader_core.testing import check_plugin, make_bars
from trader_plugins.strategies.baselines import Momentum
from trader_plugins.strategies.bollinger_revert import BollingerRevert
from trader_plugins.strategies.rsi_revert import RsiRevert
from trader_plugins.strategies.turtle import Turtle

BOOK = '[books.a]\nstrategy = "{}"\n'


def decided(trader):
    keys = "date", "symbol", "action", "outcome", "quantity"
    return [[one[key] for key in keys] for one in trader.decisions()], trader.trades()


@pytest.mark.parametrize("built_in", [RsiRevert, BollingerRevert, Turtle, Momentum])
def test_one_study_trades_as_one_for_each_ex_date_does(trader, built_in):
    class ByStretch(built_in):
        name, price_columns = "by_stretch", None

    trader.install(ByStretch)
    trader.bars.update(eventful(5, 900))
    trader.configure(BOOK.format("by_stretch"))
    trader.backtest()
    expected = decided(trader)
    trader.configure(BOOK.format(built_in.name))
    trader.backtest()
    assert decided(trader) == expected
    assert len(expected[1]) > 10


class Cross(Strategy):
    name, version, price_columns = "cross", "1", ("mean",)

    def study(self, bars):
        mean = sma(bars.close, 20)
        return Study({"mean": mean}, entries=bars.close > mean, exits=bars.close < mean)

    def decide(self, moment):
        action = "buy" if moment.close > moment["mean"] else "sell"
        return Decision(action, f"{moment['mean']:.6f} {moment.bars.close[-20:].mean():.6f}")


def test_a_price_column_is_in_the_days_own_prices_and_runs_equal_the_backtest(trader):
    trader.install(Cross)
    trader.bars.update(eventful(3, 800))
    trader.configure(BOOK.format("cross"))
    days = trader.bars["S0"].bars.dates.tolist()[385:415]  # With a split and two dividends.
    trader.backtest(days[0], days[-1])
    backtested = without_ids(trader.decisions())
    readings = np.array([one["reason"].split() for one in backtested], float)
    assert readings[:, 0] == pytest.approx(readings[:, 1], abs=2e-6)
    for day in days:
        trader.run(day)
    assert without_ids(d for d in trader.decisions() if d["action"] != "hold") == backtested


@pytest.mark.parametrize("ratio", [3.0, 7.0, 1 / 30])
def test_a_price_that_only_splits_and_pays_makes_no_new_high(trader, ratio):
    bars = make_bars([84.0] * 30 + [83.16] * 30 + [83.16 / ratio] * 30)
    bars = type(bars)(bars.dates, *[bars.close] * 4, bars.volume)
    trader.bars["A"] = History(bars, "as_traded", {bars.day(60): ratio}, {bars.day(30): 0.84})
    trader.configure(BOOK.format("turtle"))
    trader.backtest()
    assert trader.decisions() == []


class Unlisted(Cross):
    price_columns = ()


class Misspelt(Cross):
    price_columns = ("meen",)


class WithALevel(Cross):
    price_columns = ("mean",)

    def study(self, bars):
        study = super().study(bars)
        return Study(study.columns, study.entries & (bars.close > 5), study.exits)


class WithAVolume(Cross):
    price_columns = ("mean",)

    def study(self, bars):
        study = super().study(bars)
        return Study(study.columns, study.entries & (bars.volume > 1000), study.exits)


class Yes(Cross):
    price_columns = True


@pytest.mark.parametrize(
    ("wrong", "named"),
    [
        (Unlisted, "'mean'"),
        (Yes, "no 'True'"),
        (Misspelt, "'meen'. Did you mean 'mean'"),
        (WithALevel, "entries"),
        (WithAVolume, "entries"),
    ],
)
def test_wrong_price_columns_fail_the_check_and_are_not_backtested(trader, wrong, named):
    with pytest.raises(AssertionError, match=f"wrong `price_columns`.*{named}"):
        check_plugin(wrong)
    trader.install(wrong)
    trader.bars.update(eventful(1, 400))
    trader.configure(f'{BOOK.format("cross")}[books.b]\nstrategy = "turtle"')
    assert [(one.code, one.book) for one in trader.backtest()] == [("price_columns", "a")]


def test_a_subclass_with_its_own_study_sees_each_days_real_prices(trader):
    class Above(RsiRevert):
        name = "above"

        def study(self, bars):
            return Study({"rsi": np.zeros(len(bars))}, entries=bars.close < 60)

    trader.install(Above)
    bars = make_bars([100.0] * 10 + [50.0] * 10)
    trader.bars["A"] = History(bars, "as_traded", {bars.day(10): 2.0})
    trader.configure(BOOK.format("above"))
    trader.backtest()
    assert trader.decisions()[0]["date"] == str(bars.day(10))
