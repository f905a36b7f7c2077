"""Made-up news, ratings and earnings dates: folders, rows that are left out, and coverage."""

import json
from datetime import date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import pytest

from support.project import LLM_BOOK, STAND_IN
from trader_core import AsOf, InputError, NoCoverage
from trader_core.testing import flat_bars

NEWS = "symbol,published_at,headline\n"
DAY = date(2024, 1, 16)
NOON = "2024-01-16T12:00:00Z"


def close_of(day):
    return AsOf(day, datetime.combine(day, time(16), ZoneInfo("America/New_York")), live=False)


def titles(files, symbol="AAA", day=DAY):
    return [headline.title for headline in files.news(symbol, close_of(day), 9)]


def daily(symbol, first, days):
    return "".join(f"{symbol},{first + timedelta(n)}T12:00:00Z,day {n}\n" for n in range(days))


@pytest.mark.parametrize("name", ["AAA_news.csv", "aaa-headlines-2024.csv", "News AAA.tsv"])
def test_a_folder_of_news_files_without_a_symbol_column(save, feed, tmp_path, name):
    save(name, f"date,title\n{NOON},mine")
    save("BRK.B_news.csv", f"date,title\n{NOON},other")
    save("more.csv", f"{NEWS}AAA,2024-01-15,earlier")
    files = feed(news=tmp_path)
    assert (titles(files), titles(files, "BRK-B")) == (["mine", "earlier"], ["other"])


def test_one_folder_for_every_kind(save, feed, tmp_path):
    save("AAA.csv", "Date,Open,High,Low,Close\n2024-01-12,1,1,1,1")
    save("aaa_news.csv", f"date,title\n{NOON},mine")
    save("aaa_earnings.csv", "Earnings Date\nFeb 1, 2024\n")
    save("aaa_ratings.csv", "date,buy\n2024-01-02,7")
    files = feed(bars=tmp_path, news=tmp_path, analyst=tmp_path, earnings=tmp_path)
    assert files.symbols() == ["AAA"]
    assert titles(files) == ["mine"]
    assert files.earnings("AAA", close_of(DAY)) == [date(2024, 2, 1)]
    assert files.analyst("AAA", close_of(DAY)).buy == 7


def test_one_file_needs_a_symbol_column_or_a_symbol_in_capitals_in_its_name(save, feed):
    content = f"company,date,title\nAAA,{NOON},mine"
    assert titles(feed(news=save("AAA_news.csv", content))) == ["mine"]
    for name in ("news.csv", "scraped.csv", "AAA BBB.csv"):
        with pytest.raises(InputError, match=rf"{name}, line 1: .* no symbol .*columns\.symbol"):
            titles(feed(news=save(name, content)))


@pytest.mark.parametrize(
    "cell",
    ["['AAA', 'BBB']", "AAA,BBB", '[""aaa"",""bbb""]', "AAA; BBB", "AAA|BBB", "{AAA,BBB}",
     "['AAA' 'BBB']", "$AAA $BBB", "AAA BBB", "AAA/BBB", "('AAA', 'BBB', 'AAA',)",
     "NASDAQ:AAA, NYSE: BBB, CRYPTO:BTC"],
)  # fmt: skip
def test_a_headline_counts_for_each_symbol_in_its_cell(save, feed, cell):
    files = feed(news=save("news.csv", f'{NEWS}"{cell}",{NOON},both\nBRK/B,{NOON},one'))
    assert [titles(files, s) for s in ("AAA", "BBB", "BRK-B")] == [["both"], ["both"], ["one"]]


@pytest.mark.parametrize(
    "cell", ["Acme Inc", "ACME INC", "Acme, Inc.", "GENERAL MOTORS", "BRK B", "AAA US Equity"]
)
def test_a_name_is_no_list_of_symbols(save, feed, cell):
    with pytest.raises(InputError, match=r"line 2: symbol .* is not a symbol"):
        titles(feed(news=save("news.csv", f'{NEWS}"{cell}",{NOON},x')))


def test_rows_that_are_left_out_are_counted(save, feed):
    files = feed(
        news=save(
            "news.csv",
            f"{NEWS}AAA,{NOON},kept\n,{NOON},a\n[],{NOON},b\nN/A,{NOON},c\nAAA,,d\n"
            f"AAA,{NOON},&nbsp;\u200b\n",
        ),
        analyst=save("analyst.csv", "symbol,as_of,buy\nAAA,2024-01-02,1\n,2024-01-02,2\nAAA,,3"),
        earnings=save("earnings.csv", "symbol,date\nAAA,2024-02-01\nAAA,\nAAA,NaT\nAAA,TBD"),
    )
    assert files.warnings() == []
    assert titles(files) == ["kept"]
    assert files.analyst("AAA", close_of(DAY)).buy == 1
    assert files.earnings("AAA", close_of(DAY)) == [date(2024, 2, 1)]
    assert files.warnings() == [
        "news.csv: left out 3 rows with no symbol (first on line 3), 1 row with no date (line 6), "
        "1 row with no headline (line 7).",
        "analyst.csv: left out 1 row with no symbol (line 3), 1 row with no date (line 4).",
        "earnings.csv: left out 3 rows with no date (first on line 3).",
    ]


@pytest.mark.parametrize(
    ("rows", "said"),
    [
        ("", "no rows"),
        (f"AAA,{NOON},\n" * 2, "2 rows with no headline"),
        ("AAA,,x\n" * 2, "2 rows with no date"),
    ],
)
def test_a_file_with_nothing_usable_has_no_coverage(save, feed, rows, said):
    files = feed(news=save("news.csv", NEWS + rows))
    with pytest.raises(NoCoverage, match=said):
        titles(files)
    assert said in files.warnings()[0]


def test_a_summary_is_kept_and_stands_in_for_a_blank_headline(save, feed):
    content = f"symbol,date,title,summary\nAAA,{NOON},One,More\nAAA,{NOON},,Two\n"
    news = feed(news=save("news.csv", content)).news("AAA", close_of(DAY), 9)
    assert [(item.title, item.summary) for item in news] == [("Two", None), ("One", "More")]
    assert titles(feed(news=save("news.csv", f"symbol,date,summary\nAAA,{NOON},x"))) == ["x"]


@pytest.mark.parametrize(
    "content",
    [
        "date,title\nMar-03-25 02:03PM,a\n09:45AM,b\nFeb-28-25 04:10PM,c\n 8:05 am,d\n",
        "date,title\n2025-03-03T14:03:00,a\n09:45:00,b\n2025-02-28 16:10,c\n08:05,d\n",
        "date,time,title\nMar-03-25,02:03PM,a\n,09:45AM,b\nFeb-28-25,04:10PM,c\n,08:05AM,d\n",
    ],
)
def test_a_date_carries_down_to_rows_with_only_a_time(save, feed, content):
    files = feed(news=save("AAA.csv", content), timezone="America/New_York")
    news = files.news("AAA", close_of(date(2025, 3, 3)), 9)
    assert [f"{item.published:%Y-%m-%d %H:%M}" for item in news] == [
        "2025-03-03 14:03",
        "2025-03-03 09:45",
        "2025-02-28 16:10",
        "2025-02-28 08:05",
    ]


@pytest.mark.parametrize(
    ("separator", "written"),
    [
        ("\t", ['"Sell now" says analyst', "Plain"]),
        ("\t", ['"Cut short', "Plain", 'Screens of 12"']),
        ("\t", ['"Never closed', "Plain"]),
        (",", ['"Sell now" says analyst', "Plain"]),
    ],
)
def test_quotes_that_are_part_of_a_headline(save, feed, separator, written):
    rows = [f"AAA,{NOON},{title}\n" for title in [*written, '"Say ""hi"""']]
    files = feed(news=save("news.csv", "".join([NEWS, *rows]).replace(",", separator)))
    assert sorted(titles(files)) == sorted([*written, 'Say "hi"'])


@pytest.mark.parametrize("size", [140_000, 20_000_000])
def test_a_huge_cell_in_an_unused_column(save, feed, size):
    content = f'symbol,date,title,body\nAAA,{NOON},x,"{"y" * size}"\n'
    assert titles(feed(news=save("news.csv", content))) == ["x"]


@pytest.mark.parametrize(
    ("symbol", "day", "covered"),
    [
        ("AAA", "2023-06-01", False),
        ("AAA", "2025-01-02", True),
        ("AAA", "2025-02-03", True),  # Its last headline before the hole is still recent.
        ("AAA", "2025-02-14", False),
        ("AAA", "2025-04-02", True),
        ("AAA", "2025-04-07", False),
        ("AAA", "2025-09-01", False),
        ("QUIET", "2025-01-02", True),
        ("QUIET", "2025-03-20", True),
        ("QUIET", "2025-02-14", False),
        ("QUIET", "2025-04-03", True),
        ("QUIET", "2025-04-04", False),
        ("ENDED", "2025-03-20", False),
        ("NEVER", "2025-01-15", False),
    ],
)
def test_news_covers_only_its_own_days(save, feed, symbol, day, covered):
    content = (
        NEWS
        + daily("AAA", date(2025, 1, 1), 32)
        + daily("AAA", date(2025, 3, 1), 31)
        + daily("QUIET", date(2025, 1, 10), 1)
        + daily("ENDED", date(2025, 1, 1), 20)
    )
    try:
        titles(feed(news=save("news.csv", content)), symbol, date.fromisoformat(day))
    except NoCoverage:
        assert not covered
    else:
        assert covered


def test_each_file_of_a_folder_has_its_own_span(save, feed, tmp_path):
    save("AAA.csv", NEWS + daily("AAA", date(2024, 1, 1), 60))
    save("BBB.csv", NEWS + daily("BBB", date(2024, 1, 20), 2))
    files = feed(news=tmp_path)
    assert titles(files)[0] == "day 15"
    with pytest.raises(NoCoverage, match="2024-01-20 to 2024-01-21"):
        titles(files, "BBB")


def test_old_ratings_and_an_earnings_file_that_has_ended_have_no_coverage(save, feed):
    files = feed(
        analyst=save("analyst.csv", "symbol,as_of,buy\nAAA,2024-01-16,1"),
        earnings=save("earnings.csv", "symbol,date\nAAA,2024-01-16"),
    )
    assert files.analyst("AAA", close_of(date(2025, 1, 15))).buy == 1
    with pytest.raises(NoCoverage, match="2024-01-16"):
        files.analyst("AAA", close_of(date(2025, 1, 16)))
    for day in (date(2023, 6, 1), date(2024, 6, 3)):
        with pytest.raises(NoCoverage, match="within 90 days"):
            files.earnings("AAA", close_of(day))


def test_a_day_before_the_news_file_is_not_available_in_the_prompt(project):
    project.prices(AAA=flat_bars(2))
    project.write("news.csv", NEWS + daily("AAA", date(2025, 1, 1), 3))
    data = (
        '[data]\nbars = "files"\nnews = "files"\n[feeds.files]\nbars = "prices"\nnews = "news.csv"'
    )
    project.configure(STAND_IN, LLM_BOOK, data)
    project.run("2020-01-02")
    (decision,) = project.json("decisions")
    story = json.dumps(project.json("why", decision["id"]))
    assert r"<news>\nnot available\n</news>" in story
    assert "does not cover 2020-01-02" in story
