"""Which file, and which of its rows, a symbol gets. The prices are made up."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import pytest

from trader_core import InputError
from trader_plugins.feeds.files import FilesFeed, trader_feeds


def closing_at(price):
    return f"Date,Open,High,Low,Close\n2024-01-12,{price},{price},{price},{price}\n"


def closes(feed, symbol):
    return feed.bars(symbol, date.max).bars.close.tolist()


def test_the_hook_offers_the_feed():
    assert trader_feeds() == [FilesFeed]


@pytest.mark.parametrize(
    ("name", "symbol"),
    [
        ("aapl.CSV", "AAPL"),
        ("HistoricalData_AAPL.csv", "AAPL"),
        ("aapl_us_d.csv", "AAPL"),
        ("aapl.us.txt", "AAPL"),
        ("AAPL Historical Data (1).csv", "AAPL"),
        ("Apple (AAPL) 2020-2024.csv", "AAPL"),
        ("NASDAQ_AAPL, 1D_3f2a.csv", "AAPL"),
        ("daily_adjusted_V.csv", "V"),
        ("prices-V.csv", "V"),
        ("d_us_d.csv", "D"),
        ("DATA.csv", "DATA"),
        ("BRK.B.csv", "BRK-B"),
        ("brk_b.csv", "BRK-B"),
        ("BRK-B Historical Data.csv", "BRK-B"),
        ("MC.PA_daily.csv", "MC.PA"),
        ("7203.T.csv", "7203.T"),
        ("^GSPC.csv", "^GSPC"),
    ],
)
def test_the_symbol_in_a_name(save, feed, name, symbol):
    path = save(name, closing_at(7))
    for files in (feed(bars=path), feed(bars=path.parent)):
        assert files.symbols() == [symbol]
        assert closes(files, symbol) == [7]


@pytest.mark.parametrize(
    ("name", "symbol"),
    [("TRV.csv", "V"), ("BRK-B.csv", "B"), ("BRK-B daily.csv", "BRK"), ("aapl_us_d.csv", "D"),
     ("MC.PA.csv", "MC"), ("prices.csv", "AAPL")],
)  # fmt: skip
def test_another_symbols_file_is_not_taken(save, feed, name, symbol):
    path = save(name, closing_at(7))
    for files in (feed(bars=path), feed(bars=path.parent)):
        with pytest.raises(InputError, match=f"no file is named for {symbol}"):
            closes(files, symbol)


def test_an_exact_name_wins_and_a_tie_is_refused(save, feed, tmp_path):
    save("AAPL (1).csv", closing_at(1))
    save("daily_AAPL.csv", closing_at(2))
    with pytest.raises(InputError, match=r"AAPL \(1\).csv or .*daily_AAPL.csv"):
        closes(feed(bars=tmp_path), "AAPL")
    save("AAPL.csv", closing_at(3))
    assert closes(feed(bars=tmp_path), "AAPL") == [3]


def test_an_unclear_name_needs_the_symbol(save, feed, tmp_path):
    path = save("my aapl file.csv", closing_at(7))
    with pytest.raises(InputError, match=r"my aapl file\.csv.*symbol_files"):
        feed(bars=tmp_path).symbols()
    assert closes(feed(bars=tmp_path), "AAPL") == [7]
    named = feed(bars=tmp_path, symbol_files={"msft": path})
    assert (named.symbols(), closes(named, "MSFT")) == (["MSFT"], [7])


def test_a_name_too_long_for_a_symbol_is_unclear(save, feed):
    with pytest.raises(InputError, match="does not say which symbol"):
        feed(bars=save(f"^{'A' * 20}-daily.csv", closing_at(7))).symbols()


def test_other_files_in_the_folder_are_no_symbols(save, feed, tmp_path):
    for name in ("AAPL.csv", "._AAPL.csv", "README.txt", "news.csv"):
        save(name, closing_at(7))
    assert feed(bars=tmp_path, news=tmp_path / "news.csv").symbols() == ["AAPL"]


MANY = {
    "symbol column": "Ticker,Date,Open,High,Low,Close\nNA,2024-01-11,1,1,1,1\n"
    "brk.b,2024-01-12,5,5,5,5\nna ,2024-01-12,2,2,2,2\n",
    "yfinance": "Price,Close,Close,High,High,Low,Low,Open,Open\n"
    "Ticker,BRK-B,NA,BRK-B,NA,BRK-B,NA,BRK-B,NA\nDate,,,,,,,,\n"
    "2024-01-11,,1,,1,,1,,1\n2024-01-12,5,2,5,2,5,2,5,2\n",
    "yfinance by ticker": "Ticker,NA,NA,NA,NA,BRK-B,BRK-B,BRK-B,BRK-B\n"
    "Price,Open,High,Low,Close,Open,High,Low,Close\nDate,,,,,,,,\n"
    "2024-01-11,1,1,1,1,,,,\n2024-01-12,2,2,2,2,5,5,5,5\n",
}


@pytest.mark.parametrize("content", MANY.values(), ids=MANY)
def test_many_symbols_in_one_file(save, feed, content):
    files = feed(bars=save("all.csv", content))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(closes, [files] * 4, ["NA", "BRK-B"] * 2)) == [[1, 2], [5]] * 2
    assert files.symbols() == ["BRK-B", "NA"]
    with pytest.raises(InputError, match=r"no prices for BRK-A\. Did you mean 'BRK-B'"):
        closes(files, "BRK-A")


def test_a_files_own_symbol_outranks_its_name(save, feed, tmp_path):
    save("AAPL.csv", "Symbol,Date,Open,High,Low,Close\nMSFT,2024-01-12,1,1,1,1\n")
    with pytest.raises(InputError, match="no prices for AAPL"):
        closes(feed(bars=tmp_path), "AAPL")


def listed_as(*symbols, price):
    rows = (f"{symbol},2024-01-{16 + n},1,9,1,{price}\n" for n, symbol in enumerate(symbols))
    return "Symbol,Date,Open,High,Low,Close\n" + "".join(rows)


@pytest.mark.parametrize("name", ["{}.csv", "{}_daily.csv", "{}_2024-01-19.csv"])
def test_a_renamed_companys_file_stays_its_own(save, feed, tmp_path, name):
    save(name.format("meta"), listed_as("FB", "META", "META", price=4))
    save(name.format("metv"), listed_as("META", "METV", "METV", price=9))
    save(name.format("elv"), listed_as("ANTM", price=2) + "ANTM,oops,1,9,1,2\n")
    save("2024-01-19.csv", "Symbol,Open,High,Low,Close\nMETA,1,9,1,7\nIBM,1,9,1,7\n")
    files = feed(bars=tmp_path)
    assert files.symbols() == ["ELV", "IBM", "META", "METV"]
    assert [closes(files, symbol) for symbol in ("META", "METV", "IBM")] == [[4, 4], [9, 9], [7]]


def test_a_file_of_many_symbols_is_not_the_own_of_the_one_that_it_seems_named_for(save, feed):
    rows = (f"{s},2024-01-{day},1,9,1,5\n" for s in ("AAPL", "ALL", "XOM") for day in (16, 17))
    files = feed(bars=save("all.csv", listed_as(price=5) + "".join(rows)).parent)
    assert files.symbols() == ["AAPL", "ALL", "XOM"]
    assert closes(files, "XOM") == [5, 5]


def test_missing_paths_and_symbols_get_suggestions(save, feed, tmp_path):
    save("prices/AAPL.csv", closing_at(7))
    with pytest.raises(InputError, match=r"feeds\.files\.bars: .*Did you mean 'prices'"):
        feed(bars=tmp_path / "price" / "AAPL.csv")
    with pytest.raises(InputError, match="Did you mean 'AAPL'"):
        closes(feed(bars=tmp_path / "prices"), "APPL")
    with pytest.raises(InputError, match='set bars = "PATH"'):
        feed().symbols()


def test_the_revision_follows_the_file_and_the_settings(save, feed, tmp_path):
    save("AAPL.csv", closing_at(7))
    first = feed(bars=tmp_path).bars_revision("AAPL")
    assert feed(bars=tmp_path).bars_revision("AAPL") == first
    assert feed(bars=tmp_path, timezone="Asia/Tokyo").bars_revision("AAPL") != first
    save("AAPL.csv", closing_at(70))
    assert feed(bars=tmp_path).bars_revision("AAPL") != first


def test_heavy_libraries_wait_until_they_are_needed(save):
    script = """
import sys, datetime
from trader_plugins.feeds.files import FilesFeed
feed = FilesFeed(FilesFeed.Config(bars=sys.argv[1]))
feed.bars_revision(*feed.symbols())
assert "pyarrow" not in sys.modules
feed.bars("AAPL", datetime.date.min)
assert "pandas" not in sys.modules
"""
    subprocess.run(
        [sys.executable, "-c", script, save("AAPL.csv", closing_at(7)).parent], check=True
    )
