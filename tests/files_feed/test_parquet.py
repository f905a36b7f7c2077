"""Made-up Parquet files, as pandas and Arrow write them."""

from datetime import UTC, date, datetime, time
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from trader_core import AsOf, Headline, InputError, Ratings

DAYS = pd.DatetimeIndex(["2024-11-12", "2024-11-13"], name="Date")
PRICES = pd.DataFrame(
    {"Open": 1.125, "High": 1.5, "Low": 1.1, "Close": [1.125, 1.375], "Volume": [5, None]}, DAYS
)
FRAMES = {
    "an index": PRICES,
    "an unnamed index": PRICES.rename_axis(None),
    "a column": PRICES.reset_index(),
    "a column, after a filter": PRICES.reset_index().set_axis([7, 3]),
    "dates": PRICES.set_axis(DAYS.date),
    "periods": PRICES.to_period("D"),
    "Tokyo": PRICES.tz_localize("Asia/Tokyo"),
    "nanoseconds at the close": PRICES.set_axis((DAYS + pd.Timedelta(hours=16)).as_unit("ns")),
    "integers": PRICES.assign(date=[20241112, 20241113]).reset_index(drop=True),
    "float32": PRICES.astype("float32"),
    "decimals": PRICES.assign(Low=Decimal("1.100")),
    "text among numbers": PRICES.assign(Low="1,10 €"),
    "categories": PRICES.assign(symbol=pd.Categorical(["AAA"] * 2)).set_index(
        "symbol", append=True
    ),
    "yfinance": pd.concat({"AAA": PRICES}, axis=1).swaplevel(axis=1),
    "yfinance by ticker": pd.concat({"AAA": PRICES, "BRK-B": PRICES * 2}, axis=1),
    "yfinance, reset": pd.concat({"AAA": PRICES}, axis=1).swaplevel(axis=1).reset_index(),
}


def close_of(day):
    return AsOf(day, datetime.combine(day, time(16), ZoneInfo("America/New_York")), live=False)


@pytest.mark.parametrize("frame", FRAMES.values(), ids=FRAMES)
def test_prices(feed, tmp_path, frame):
    frame.to_parquet(path := tmp_path / "AAA.parquet")
    for files in (feed(bars=path), feed(bars=tmp_path, decimal=",")):
        bars = files.bars("AAA", date.min).bars
        assert bars.dates.tolist() == list(DAYS.date)
        np.testing.assert_equal(
            (bars.low, bars.close, bars.volume), ([1.1, 1.1], [1.125, 1.375], [5, np.nan])
        )


def test_beside_csv_files_only_new_symbols_count(save, feed, tmp_path):
    save("AAA.csv", "Date,Open,High,Low,Close\n2024-01-12,7,7,7,7")
    for name in ("AAA", "BBB", "cache"):
        PRICES.to_parquet(tmp_path / f"{name}.parquet")
    files = feed(bars=tmp_path)
    assert {s: len(files.bars(s, date.min).bars) for s in files.symbols()} == {"AAA": 1, "BBB": 2}


def test_news_ratings_and_earnings(feed, tmp_path):
    noon, as_of = datetime(2024, 11, 13, 12, tzinfo=UTC), close_of(date(2024, 11, 13))
    tables = {
        "news": {
            "tickers": [["AAA", "BBB"], [], None, ["AAA"]],
            "published": pa.array([noon, noon, noon, None], pa.timestamp("ns", "Europe/Paris")),
            "title": ["x", "y", "z", "undated"],
            "source": [{"id": 1}] * 4,
            "summary": [None] * 4,
        },
        "analyst": {"ticker": ["AAA"], "date": [noon.date()], "buy": [3], "mean": [2.125]},
        "earnings": {"symbol": ["AAA", "AAA"], "date": [date(2024, 12, 2), None]},
    }
    for kind, columns in tables.items():
        (tmp_path / kind).mkdir()
        pq.write_table(pa.table(columns), tmp_path / kind / "all.parquet")
    files = feed(**{kind: tmp_path / kind for kind in tables})
    assert files.news("BBB", as_of, 9) == [Headline("x", noon)]
    assert files.analyst("AAA", as_of) == Ratings(noon.date(), buy=3, mean=2.125)
    assert files.earnings("AAA", as_of) == [date(2024, 12, 2)]
    assert files.warnings()[-1] == "earnings: left out 1 row with no date (row 2 of all.parquet)."


def test_news_times_with_no_zone_need_one(feed, tmp_path):
    news = pd.DataFrame({"title": ["x"]}, pd.DatetimeIndex(["2024-11-13 09:00"]))
    news.to_parquet(path := tmp_path / "AAA_news.parquet")
    with pytest.raises(InputError, match=r"(?s)row 1: .* no time zone.*timezone"):
        feed(news=path).news("AAA", close_of(date(2024, 11, 13)), 9)


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (PRICES.assign(Open=[1, np.inf]), "AAA.parquet, row 2: open 'inf' is not finite"),
        (PRICES.drop(columns="Open"), r"AAA.parquet: there is no open column.*columns\.open"),
        (PRICES.assign(Open=[{"a": 1}] * 2), "column 'Open' holds struct"),
        (PRICES.to_period("M"), r"column 'Date' holds period\[M\]"),
        (PRICES[:0], "no rows with prices"),
    ],
    ids=range(5),
)
def test_faults_are_named(feed, tmp_path, frame, message):
    frame.to_parquet(tmp_path / "AAA.parquet")
    with pytest.raises(InputError, match=message):
        feed(bars=tmp_path).bars("AAA", date.min)


def test_an_impossible_price_is_refused_with_its_row(project):
    project.configure('[universe]\nsymbols = ["AAA"]\n[books.turtle]\nstrategy = "turtle"')
    (project.folder / "prices").mkdir(exist_ok=True)
    PRICES.assign(Open=[1, 0]).to_parquet(project.folder / "prices" / "AAA.parquet")
    refusal = project("run", "--as-of", PRICES.index[-1].date(), exits=2).stderr
    assert "AAA.parquet, row 2" in refusal
    assert "the open 0" in refusal


def test_a_damaged_file_is_named(save, feed):
    whole = PRICES.to_parquet()
    for content in (b"", b"Date,Open", whole[:-20], whole[:4] + bytes(200) + whole[204:]):
        with pytest.raises(InputError, match=r"AAA\.parquet cannot be read as Parquet"):
            feed(bars=save("AAA.parquet", content)).bars("AAA", date.min)


@pytest.mark.parametrize(
    ("rows", "length", "limit"), [(10_000_001, 1, "10,000,000"), (600, 2**20, "512 MB")]
)
def test_a_small_file_that_unpacks_past_the_limits(feed, tmp_path, rows, length, limit):
    column = pa.DictionaryArray.from_arrays(np.zeros(rows, "int8"), ["x" * length])
    table = pa.table({"date": column, "title": column})
    pq.write_table(table, path := tmp_path / "AAA.parquet", store_schema=False)
    with pytest.raises(InputError, match=f"limit of {limit}"):
        feed(news=path).news("AAA", close_of(date(2024, 11, 13)), 9)
