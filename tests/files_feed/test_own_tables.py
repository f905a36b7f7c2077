"""The user's own tables, from the file to a plugin. All data is made up."""

import random
import subprocess
import sys
import time
from datetime import UTC, date, datetime, timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.project import FILES
from trader_core import Columns, Decision, Feed, InputError, Strategy, within
from trader_core.market.feeds import Sources
from trader_core.research import Project
from trader_core.testing import flat_bars, make_market

DAYS = flat_bars(5).dates.tolist()


@pytest.fixture
def rows(save, feed):
    return lambda content: list(feed(tables={"t": save("t.csv", content)}).table("t"))


@pytest.fixture
def seen(project):
    """What a strategy gets for AAPL and MSFT, and the run's problems."""

    def seen(content, look=lambda m: [row["eps"] for row in m.market.table("t", m.symbol)]):
        answers = []

        class Looking(Strategy):
            name, version = "looking", "1"

            def decide(self, moment):
                answers.append(look(moment))
                return Decision("hold", "")

        project.prices(AAPL=flat_bars(5), MSFT=flat_bars(5))
        project.write("t.csv", content)
        project.configure(FILES + 'tables.t = "t.csv"', '[books.a]\nstrategy = "looking"')
        cycle = Project.load("trader.toml", plugins=[Looking]).run(DAYS[2], dry_run=True)
        return answers, " ".join(map(str, cycle.problems))

    return seen


@pytest.mark.parametrize("text", ["USD", "GBp", "kr", "$", "EURUSD", "EUR-USD", "US$"])
def test_a_currency_without_a_number_is_text(rows, text):
    found = rows(
        f"known_at,Currency,eps\n2020-01-02,{text},1 USD\n2020-01-03,,$ -\n"
        f"2020-01-06,{text},{text}\n2020-01-07,n/a,$2\n"
    )
    assert [row["Currency"] for row in found] == [text, None, text, None]
    assert [row["eps"] for row in found] == [1, None, text, 2]


@pytest.mark.parametrize("heading", ["tic", "TIC", "Ticker", "sym", "Symbols"])
def test_each_symbol_gets_its_own_rows(seen, heading):
    assert seen(f"{heading},known_at,eps\nAAPL,2019-12-31,1\nMSFT,2019-12-31,2\n") == (
        [[1], [2]],
        "",
    )


def test_symbols_under_an_unknown_heading_are_a_fault_and_not_everyones_rows(seen):
    content = "firm,known_at,eps\nMSFT,2019-12-31,3\nAAPL,2019-12-31,1\n"
    answers, problems = seen(content)
    assert not answers
    assert "no symbol column, but 'firm' holds symbols" in problems
    assert seen(content, lambda m: len(m.market.table("t"))) == ([2, 2], "")
    assert seen("land,known_at,eps\nUS,2019-12-31,3\n") == ([[3], [3]], "")


def rows_for(symbol, cells):
    table = [{"known_at": "2019-12-31", "what": cell} for cell in cells]
    bars = dict.fromkeys(["AAPL", "BRK-B", "LOW", "ON"], flat_bars(5))
    return make_market(bars, tables={"t": table}).table("t", symbol)


@pytest.mark.parametrize(
    "cells", [["low", "high"], ["low", "low", "on"], ["LOW", "HIGH"], ["ON", "OFF", None, "OFF"]]
)
def test_ordinary_text_is_not_taken_for_symbols(cells):
    assert [row["what"] for row in rows_for("AAPL", cells)] == cells


@pytest.mark.parametrize(
    "cells",
    [
        ["AAPL.US", "MSFT.US"],
        ["AAPL.O", "MSFT.O"],
        ["AAPL US Equity", "MSFT US Equity"],
        ["BRK/B US Equity", "MSFT US Equity"],
        ["NASDAQ:AAPL", "NASDAQ:MSFT"],
        ["AAPL", "BRK.B", "XOM", "XOM", "XOM"],
        ["AAPL", "AAPL", "XOM"],
        ["AAPL", *(f"S{n}" for n in range(30))],
    ],
)
def test_symbols_are_noticed_as_vendors_write_them(cells):
    with pytest.raises(InputError, match="'what' holds symbols"):
        rows_for("AAPL", cells)


@pytest.mark.parametrize("heading", ["tickers", "Symbols", "symbole", "simbolo", "tic", "sym"])
def test_a_rarer_heading_of_symbols_is_kept_too(rows, heading):
    found = rows(f"known_at,{heading}\n2020-01-02,A;B\n")
    assert [(row["symbol"], row[heading]) for row in found] == [("A", "A;B"), ("B", "A;B")]


def test_reading_a_table_counts_against_no_deadline():
    def slowly():
        time.sleep(1.2)
        return {"known_at": DAYS[:1]}

    class Slow(Feed):
        name, version = "slow", "1"

        def table(self, name):
            return Columns(slowly)

    sources = Sources(tables={"t": Slow()})
    table = within(1, lambda: sources.table("t", UTC))
    assert len(table.known(datetime(2021, 1, 1, tzinfo=UTC), None)) == 1


def test_a_date_with_a_short_year(rows, monkeypatch):
    monkeypatch.setattr("trader_plugins.feeds.files.dates.this_year", lambda: 2026)
    assert rows("known_at,eps\n31-12-13,1\n") == [{"known_at": date(2013, 12, 31), "eps": 1}]


def test_numbers_from_parquet_keep_their_point(feed, tmp_path):
    columns = {"known_at": DAYS[:2], "eps": [1.234, None], "Currency": ["USD", None]}
    pq.write_table(pa.table(columns), tmp_path / "t.parquet")
    found = feed(tables={"t": tmp_path / "t.parquet"}, decimal=",").table("t")
    assert [(row["eps"], row["Currency"]) for row in found] == [(1.234, "USD"), (None, None)]


def test_a_large_table_is_read_only_if_a_plugin_asks(seen):
    content = "symbol,known_at,eps\n" + "XOM,2019-12-31,3\n" * 20_000 + "AAPL,2019-12-31,1\n"
    assert seen(content) == ([[1], []], "")
    assert seen(content + "AAPL,soon,1\n", lambda m: m.symbol) == (["AAPL", "MSFT"], "")
    answers, problems = seen(content + "AAPL,soon,1\n")
    assert not answers
    assert "line 20003: known_at 'soon' is not a date" in problems


@pytest.mark.parametrize("seed", range(3))
def test_a_table_gives_what_a_search_of_its_rows_gives(save, feed, monkeypatch, seed):
    monkeypatch.setattr("trader_plugins.feeds.files.own_table._ROWS_AT_ONCE", 7)
    monkeypatch.setattr("trader_plugins.feeds.files.cells._CELLS_AT_ONCE", 11)
    monkeypatch.setattr("trader_plugins.feeds.files.feed._SMALL_TABLE", 0)
    draw, start = random.Random(seed), datetime(2020, 1, 2, tzinfo=UTC)
    made = [
        (
            draw.choice(["A", "C", "A C", ""]),
            start + timedelta(hours=draw.randrange(200)),
            draw.choice([0.1, -2.0, 1e300, 16_777_217.0, None, "none yet"]),
        )
        for _ in range(200)
    ]
    lines = [f"{symbols},{stamp.isoformat()},{value or ''}" for symbols, stamp, value in made]
    table = feed(tables={"t": save("t.csv", "\n".join(["symbol,known_at,x", *lines]))}).table("t")
    market = make_market({"A": flat_bars(5)}, day=DAYS[2], tables={"t": table})
    known = sorted((r for r in made if r[1] <= start + timedelta(hours=117)), key=lambda r: r[1])
    for symbol in "AC":
        expected = [row[1:] for row in known if symbol in row[0]]
        assert [(row["known_at"], row["x"]) for row in market.table("t", symbol)] == expected
    assert len(market.table("t")) == sum(len(row[0].split()) or 1 for row in known)


def test_known_at_may_be_text_in_the_test_kit():
    def table(*stamps):
        tables = {"t": [{"known_at": stamp} for stamp in stamps]}
        return make_market({"A": flat_bars(5)}, day=DAYS[1], tables=tables).table("t")

    known = table("2020-01-03", "2020-01-03T15:00-05:00", "2020-01-02")
    assert [f"{row['known_at']:%d %H:%M}" for row in known] == ["02 23:59", "03 15:00"]
    for stamp in ("2020-01-03 15:00", "soon"):
        with pytest.raises(InputError, match=f"has '{stamp}' for its known_at"):
            table(stamp)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_a_large_table_takes_at_most_five_times_its_size(save):
    script = """
import datetime, re, sys
from trader_core.testing import flat_bars, make_market
from trader_plugins.feeds.files import FilesFeed

def peak_after(path):
    rows = FilesFeed(FilesFeed.Config(tables={"t": path})).table("t")
    assert make_market({"A": flat_bars(5)}, tables={"t": rows}).table("t", "S7")[-1]["d"] == 7
    return int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]) * 1024

small, large = map(peak_after, sys.argv[1:])
print(large - small)
"""
    header = "symbol,known_at,a,b,c,d,Currency\n"
    block = "".join(
        f"S{n},2019-12-31,{n / 7:.4f},{n / 3:.3f},-{n}.25,{n},USD\n" for n in range(500)
    )
    small, large = save("small.csv", header + block), save("large.csv", header + block * 2600)
    command = [sys.executable, "-c", script, small, large]
    assert int(subprocess.check_output(command)) < 5 * large.stat().st_size
