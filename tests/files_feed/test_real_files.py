from datetime import UTC, date, datetime

import pytest

from support.real_data import DATA, needs_data
from trader_core import AsOf, InputError

pytestmark = needs_data


@pytest.mark.parametrize(
    ("folder", "symbol", "count", "day", "close", "basis"),
    [
        ("yahoo-website", "PLTR", 865, "2024-03-08", 26.04, "split_adjusted"),
        ("yfinance-download", "AAPL", 22, "2025-10-14", 247.77, "adjusted"),
        ("yfinance-history", "CALM", 662, "2024-08-21", 71.89, "split_adjusted"),
        ("nasdaq", "AAPL", 2515, "2025-03-18", 212.69, "adjusted"),
        ("investing", "AAPL", 2028, "2023-01-20", 137.87, "adjusted"),
        ("stooq", "AAPL", 1000, "2024-03-01", 179.66, "adjusted"),
        ("tradingview", "SPX", 2940, "2021-12-17", 4620.65, "adjusted"),
        ("nasdaq-nordic", "ROBIT", 250, "2019-10-09", 2.09, "adjusted"),
    ],
)
def test_users_files(feed, folder, symbol, count, day, close, basis):
    files = feed(bars=DATA / "user-files" / folder)
    history = files.bars(symbol, date.min)
    assert files.symbols() == [symbol]
    assert (len(history.bars), str(history.bars.day(-1)), history.basis) == (count, day, basis)
    assert history.bars.close[-1] == pytest.approx(close, abs=0.005)


@pytest.mark.parametrize(
    ("folder", "symbol", "count"), [("bad-split", "4063.T", 22), ("bad-units", "AET.L", 23)]
)
def test_jumps_are_left_to_the_core(feed, folder, symbol, count):
    assert len(feed(bars=DATA / "user-files" / folder).bars(symbol, date.min).bars) == count


def test_a_missing_column_is_named(feed):
    with pytest.raises(InputError, match="there is no open column"):
        feed(bars=DATA / "user-files" / "wrong-header").bars("EURUSD", date.min)


@pytest.mark.parametrize("symbol", ["AAPL", "MSFT", "V"])
def test_the_adjusted_close_alone_gives_the_listed_events(feed, save, symbol):
    listed = feed(bars=DATA / "as-traded").bars(symbol, date.min)
    lines = (DATA / "as-traded" / f"{symbol}.csv").read_text().splitlines()
    path = save(f"{symbol}.csv", "\n".join(line.rsplit(",", 2)[0] for line in lines))
    implied = feed(bars=path).bars(symbol, date.min)
    assert implied.basis == listed.basis == "as_traded"
    assert implied.splits == listed.splits != {}
    assert implied.dividends == pytest.approx(listed.dividends, rel=0.05)


def test_news_ratings_and_earnings(feed):
    files = feed(
        news=DATA / "news.csv", analyst=DATA / "analyst.csv", earnings=DATA / "earnings.csv"
    )
    as_of = AsOf(date(2025, 8, 1), datetime(2025, 8, 1, 20, tzinfo=UTC), live=False)
    news = files.news("AAPL", as_of, 5)
    assert len(news) == 5
    assert news[0].published >= news[-1].published
    assert files.analyst("AAPL", as_of).day == date(2025, 2, 24)
    assert files.earnings("V", as_of)[-1] == date(2025, 10, 28)
