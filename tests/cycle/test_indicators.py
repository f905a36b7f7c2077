import csv

import numpy as np
import pytest

from support.real_data import DATA, needs_data
from trader_core.indicators import atr, bollinger, donchian, ema, lag, rsi, sma
from trader_core.testing import flat_bars, make_bars, random_walk


def published(name, *columns):
    with (DATA / "indicators" / f"{name}.csv").open() as file:
        rows = list(csv.DictReader(file))
    return [np.array([float(row[column] or "nan") for row in rows]) for column in columns]


@needs_data
def test_rsi_agrees_with_the_published_table():
    close, expected = published("rsi", "Close", "RSI14")
    np.testing.assert_allclose(rsi(close), expected, atol=0.006)


@needs_data
def test_bollinger_agrees_with_the_published_table():
    close, *expected = published("bollinger", "Close", "LowBand", "MiddleBand", "HighBand")
    np.testing.assert_allclose(bollinger(close), expected, atol=1e-4)


@needs_data
def test_donchian_agrees_with_the_published_table():
    high, low, close, lower, upper = published(
        "donchian", "high", "low", "close", "lower_band", "upper_band"
    )
    band = donchian(make_bars(close, high=high, low=low))
    np.testing.assert_allclose([band.lower, band.upper], [lower, upper])


@needs_data
def test_atr_converges_on_the_published_table():
    high, low, close, expected = published("atr", "High", "Low", "Close", "ATR")
    errors = np.abs(atr(make_bars(close, high=high, low=low)) - expected)[14:]
    assert (np.diff(errors) < 0).all()
    assert errors[-1] < 0.01


def test_small_cases_worked_out():
    values = np.array([1.0, 2, 4, 3])
    np.testing.assert_allclose(sma(values, 2), [np.nan, 1.5, 3, 3.5])
    np.testing.assert_allclose(ema(values, 3), [np.nan, np.nan, 7 / 3, 8 / 3])
    np.testing.assert_allclose(lag(values, 3), [np.nan, np.nan, np.nan, 1])
    np.testing.assert_allclose(rsi(values, 2), [np.nan, np.nan, 100, 60])
    np.testing.assert_allclose(atr(make_bars(values), 2), [np.nan, np.nan, 1.5, 1.25])


def test_a_price_that_never_moved_has_no_rsi():
    assert np.isnan(rsi(flat_bars().close)).all()


@pytest.mark.parametrize("seed", range(100))
def test_thirty_identical_closes_leave_a_band_with_no_width_and_no_signal(seed):
    history = random_walk(300, seed=seed).close
    close = np.append(history, np.full(30, history[-1]))
    band = bollinger(close)
    assert np.isnan(band.position(close)[-1])
    assert not (close < band.lower)[-10:].any()


def test_a_gap_in_the_input_is_refused_rather_than_poisoning_the_rest():
    with pytest.raises(ValueError, match="gaps"):
        sma(np.array([1, np.nan, 3]), 2)
