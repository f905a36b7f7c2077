"""What made-up prices are taken to be adjusted for."""

from datetime import date

import pytest

from trader_core import InputError

TUESDAY, WEDNESDAY = date(2024, 1, 9), date(2024, 1, 10)


def prices(closes, **columns):
    """A row a day from Monday 2024-01-08."""
    lines = [",".join(["date,open,high,low,close", *columns])]
    for day, (close, *cells) in enumerate(zip(closes, *columns.values(), strict=True), start=8):
        lines.append(",".join(map(str, [f"2024-01-{day:02}", *[close] * 4, *cells])))
    return "\n".join(lines)


def summary(history):
    return history.basis, history.splits, history.dividends, history.lists_splits


def test_plain_prices_trade_as_given_even_with_a_jump(read):
    assert summary(read(prices([100, 50, 50]))) == ("adjusted", {}, {}, False)


@pytest.mark.parametrize(
    ("closes", "headings", "basis"),
    [
        ([300, 100, 99], ("split_coefficient", "dividend_amount"), "as_traded"),
        ([300, 100, 99], ("split", "dividend"), "as_traded"),
        ([100, 100, 99], ("split", "dividend"), "split_adjusted"),
        ([300, 100, 99], ("Stock Splits", "Dividends"), "as_traded"),
        ([99, 99, 99], ("Stock Splits", "Dividends"), "adjusted"),
    ],
)
def test_listed_events(read, closes, headings, basis):
    columns = dict(zip(headings, ([0, 3, 1], ["", 0, 1]), strict=True))
    assert summary(read(prices(closes, **columns))) == (basis, {TUESDAY: 3}, {WEDNESDAY: 1}, True)


def test_yfinance_history_with_an_adjusted_close_is_split_adjusted(read):
    content = prices(
        [100, 100, 99], adj_close=[99] * 3, dividends=[0, 0, 1], stock_splits=[0, 3, 0]
    )
    assert summary(read(content)) == ("split_adjusted", {TUESDAY: 3}, {WEDNESDAY: 1}, True)


@pytest.mark.parametrize(
    ("cell", "ratio"), [("3:2", 1.5), ("4-for-1", 4), ("1/10", 0.1), ("7.00000700001", 7)]
)
def test_split_spellings(read, cell, ratio):
    history = read(prices([84, 84 / ratio], split=["", cell]))
    assert (history.basis, history.splits) == ("as_traded", {TUESDAY: ratio})


def test_an_event_on_a_row_without_prices_is_kept(read):
    history = read(prices([100, "", 99], dividend=[0, 1, 0]))
    assert (len(history.bars), history.dividends) == (2, {TUESDAY: 1})


@pytest.mark.parametrize(
    ("closes", "splits"), [([100, 96, 96], [0, 1.05, 0]), ([100, 50, 50], [0, 2, 2])]
)
def test_unclear_splits_need_a_setting(read, closes, splits):
    content = prices(closes, split=splits)
    with pytest.raises(InputError, match=r"(?s)line 3: .* split on 2024-01-09.*basis"):
        read(content)
    assert read(content, basis="as_traded").basis == "as_traded"


def test_an_adjusted_close_implies_dividends(read):
    history = read(prices([100, 100, 99], adj_close=[99, 99, 99]))
    assert summary(history) == ("split_adjusted", {}, {WEDNESDAY: 1}, True)
    assert history.bars.close.tolist() == [100, 100, 99]


@pytest.mark.parametrize("columns", [{}, {"split": [1, 3, 1]}, {"dividend": [0, 0, 1]}])
def test_an_adjusted_close_implies_the_events_that_are_not_listed(read, columns):
    history = read(prices([300, 100, 99], adj_close=[99, 99, 99], **columns))
    assert summary(history) == ("as_traded", {TUESDAY: 3}, {WEDNESDAY: 1}, True)


def test_rounding_implies_no_dividend(read):
    closes = [10.01, 10.37, 9.93, 10.12, 10.55]
    history = read(prices(closes, adj_close=[round(close * 0.7331, 2) for close in closes]))
    assert history.dividends == {}


def test_a_fall_that_the_adjusted_close_shares_is_no_split(read):
    assert summary(read(prices([100, 50], adj_close=[90, 45]))) == ("split_adjusted", {}, {}, True)


def test_a_step_that_is_no_plain_event_scales_the_prices(read):
    history = read(prices([100, 53], adj_close=[53, 53]))
    assert summary(history) == ("adjusted", {}, {}, True)
    assert history.bars.open.tolist() == pytest.approx([53, 53])


def test_a_split_column_that_misses_a_split_vouches_for_no_fall(read):
    content = prices([100, 50], adj_close=[50, 50], dividend=[0, 0], split=[1, 1])
    assert not read(content).lists_splits


@pytest.mark.parametrize(("cell", "fault"), [("", "is missing"), (1, "jumps")])
def test_a_faulty_adjusted_close_is_named(trade_on, cell, fault):
    with pytest.raises(InputError, match=f"line 3: ACME 2024-01-09: the adjusted close {fault}"):
        trade_on(prices([100, 100], adj_close=[100, cell]))
