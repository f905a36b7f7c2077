"""A folder whose files each hold many symbols. The prices are made up."""

import random
from datetime import date

import pandas as pd
import pytest

from support.project import RULE_BOOKS, without_ids
from trader_core import InputError
from trader_core.testing import random_walk

DAYS = [date(2024, 1, 11), date(2024, 1, 12), date(2024, 1, 16)]
HEADER = "Ticker,Date,Open,High,Low,Close"


@pytest.fixture
def folder(save, tmp_path):
    def folder(name="%F.csv", stamp="%F"):
        for price, day in enumerate(DAYS, start=1):
            cell = f"{day:{stamp}}," if stamp else ""
            rows = [f"{symbol},{cell}1,9,1,{price}" for symbol in ("AAPL", "MSFT")]
            header = HEADER if stamp else HEADER.replace("Date,", "")
            save(f"{day:{name}}", "\n".join([header, *rows]))
        return tmp_path

    return folder


def closes(files, symbol):
    bars = files.bars(symbol, date.min).bars
    return dict(zip(bars.dates.tolist(), bars.close.tolist(), strict=True))


@pytest.mark.parametrize("stamp", ["%F", "%m/%d/%Y", ""])
@pytest.mark.parametrize(
    "name",
    ["%F.csv", "%Y%m%d.txt", "AMEX_%Y%m%d.csv", "prices %Y_%m_%d.csv", "cm%d%b%Ybhav.csv",
     "full_%d%m%Y.csv", "EQ%y%m%d.csv", "EQ%d%m%y.CSV", "%y%m%d.csv"],
)  # fmt: skip
def test_the_files_are_one_table(folder, feed, name, stamp):
    files = feed(bars=folder(name, stamp))
    assert files.symbols() == ["AAPL", "MSFT"]
    assert closes(files, "MSFT") == dict(zip(DAYS, [1, 2, 3], strict=True))
    with pytest.raises(InputError, match=r"no prices for APPL\. Did you mean 'AAPL'"):
        closes(files, "APPL")


@pytest.mark.parametrize("content", ["", "\r\n", "\ufeff"])
def test_a_holidays_file_may_be_empty(folder, save, feed, content):
    save("2024-01-15.csv", content)
    files = feed(bars=folder())
    assert files.symbols() == ["AAPL", "MSFT"]
    assert list(closes(files, "MSFT")) == DAYS


@pytest.mark.parametrize("first", ["Ticker,Date,", "Ticker,", "Date,", ""])
def test_a_file_for_each_symbol_and_day(save, feed, tmp_path, first):
    for price, day in enumerate(DAYS, start=1):
        for symbol in ("AAPL", "MSFT"):
            cells = first.replace("Ticker", symbol).replace("Date", str(day))
            save(f"{symbol}_{day}.csv", f"{first}Open,High,Low,Close\n{cells}1,9,1,{price}\n")
    save("MSFT_2024-01-17.csv", "Too many requests")
    files = feed(bars=tmp_path)
    assert files.symbols() == ["AAPL", "MSFT"]
    assert closes(files, "AAPL") == dict(zip(DAYS, [1, 2, 3], strict=True))
    assert files.locate("AAPL", DAYS[1]) == f"{tmp_path / 'AAPL_2024-01-12.csv'}, line 2"
    with pytest.raises(InputError, match=r"MSFT_2024-01-17\.csv has no header row"):
        closes(files, "MSFT")
    before = files.bars_revision("AAPL")
    save("AAPL_2024-01-16.csv", "")
    assert feed(bars=tmp_path).bars_revision("AAPL") != before


def test_layouts_may_change_and_other_files_may_lie_there(folder, save, feed):
    path = folder()
    save("2024-01-15.csv", HEADER)
    save("2024-01-17.csv", "Date;Symbol;Open;High;Low;Close;Ccy\n17.01.2024;AAPL;1;9;1;4,5;USD")
    save("SPY.csv", "Date,Open,High,Low,Close\n2024-01-16,5,5,5,5\n")
    save("DEXUSEU.csv", "DATE,DEXUSEU\n2024-01-16,1.25\n")
    files = feed(bars=path)
    assert files.symbols() == ["AAPL", "EURUSD=X", "MSFT", "SPY"]
    assert list(closes(files, "AAPL").values()) == [1, 2, 3, 4.5]
    assert files.bars("AAPL", date.min).currency == "USD"
    assert closes(files, "SPY") == {DAYS[2]: 5}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"{HEADER}\nAAPL,2024-01-12,1,9,1,x", "12.csv, line 2: close 'x' is not a number"),
        ("Ticker,Date,Close\nAAPL,2024-01-12,1", "12.csv, line 1: there is no open"),
        ("Too many requests", "12.csv has no header row"),
    ],
)
def test_a_fault_names_its_own_file(folder, save, feed, content, message):
    path = folder()
    save("2024-01-12.csv", content)
    with pytest.raises(InputError, match=message):
        closes(feed(bars=path), "AAPL")


def test_a_day_in_two_files_is_located_in_both(folder, save, feed):
    path = folder()
    save("late rows.csv", f"{HEADER}\nAAPL,2024-01-12,1,9,1,7")
    where = feed(bars=path).locate("AAPL", DAYS[1])
    assert where == f"{path / '2024-01-12.csv'}, line 2 and {path / 'late rows.csv'}, line 2"


def test_a_new_day_changes_the_revision(folder, save, feed):
    path = folder()
    first = feed(bars=path).bars_revision("AAPL")
    assert feed(bars=path).bars_revision("AAPL") == first
    save("2024-01-17.csv", f"{HEADER}\nAAPL,2024-01-17,1,9,1,7")
    assert feed(bars=path).bars_revision("AAPL") != first


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_a_backtest_is_the_same_as_on_a_file_for_each_symbol(project, kind):
    walks = {symbol: random_walk(90, seed=seed) for seed, symbol in enumerate("ABC")}
    span = ("backtest", "--from", walks["A"].day(30), "--to", walks["A"].day(-1))
    project.prices(**walks)
    project.configure(RULE_BOOKS)
    project(*span, "--journal", "by_symbol.db")

    paths = sorted((project.folder / "prices").iterdir())
    rows = pd.concat(pd.read_csv(path, dtype=str).assign(ticker=path.stem) for path in paths)
    for path in paths:
        path.unlink()
    draw = random.Random(0)
    for day, of_day in rows.groupby("Date"):
        shuffled = of_day.sample(frac=1, random_state=draw.randrange(99))
        getattr(shuffled, f"to_{kind}")(project.folder / f"prices/{day}.{kind}", index=False)
    project(*span, "--journal", "by_day.db")
    one, other = (project.json("trades", "--journal", j) for j in ("by_symbol.db", "by_day.db"))
    assert without_ids(one) == without_ids(other) != []
