"""Made-up news, analyst and earnings files."""

from datetime import UTC, date, datetime, time
from zoneinfo import ZoneInfo

import pytest

from trader_core import AsOf, Headline, InputError, NoCoverage, Ratings

NEWS = "symbol,published_at,headline\n"
ANALYST = "symbol,as_of,strong_buy,buy,hold,sell,strong_sell,mean,target_price\n"


def close_of(day):
    day = date.fromisoformat(day)
    return AsOf(day, datetime.combine(day, time(16), ZoneInfo("America/New_York")), live=False)


@pytest.fixture
def titles(save, feed):
    def titles(content, day, limit=9, **settings):
        files = feed(news=save("news.csv", content), **settings)
        return [headline.title for headline in files.news("ACME", close_of(day), limit)]

    return titles


def test_news_is_the_latest_known_at_the_close(titles):
    content = NEWS + (
        "ACME,2024-01-16T21:00:01Z,later\nACME,2020-01-01T10:00:00Z,old\nACME,,undated\n"
        "acme,2024-01-16T16:00:00-05:00,at the close\nOTHER,2024-01-16T10:00:00Z,other\n"
        "ACME,2020-01-01T10:00:00Z,old\n"
    )
    assert titles(content, "2024-01-16") == ["at the close", "old"]
    assert titles(content, "2024-01-16", limit=1) == ["at the close"]
    assert titles(content, "2024-01-16", limit=0) == []
    with pytest.raises(NoCoverage):
        titles(content, "2019-01-16")


def test_a_headline_keeps_its_text_source_and_url(save, feed):
    content = (
        "Ticker;Date;Title;Publisher;Link\n"
        'ACME;Tue, 16 Jan 2024 12:00:00 GMT+2;"Say ""hi"";\nthen go";Cafe\u0301;https://example.com\n'
        "ACME;1/16/2024 4:00 AM ET;NA\n"
    )
    assert feed(news=save("news.csv", content)).news("ACME", close_of("2024-01-16"), 9) == [
        Headline(
            'Say "hi";\nthen go',
            datetime(2024, 1, 16, 10, tzinfo=UTC),
            "Café",
            "https://example.com",
        ),
        Headline("NA", datetime(2024, 1, 16, 9, tzinfo=UTC)),
    ]


@pytest.mark.parametrize("stamp", ["2024-01-16", "2024-01-16 00:00:00", "16.01.2024"])
@pytest.mark.parametrize("settings", [{}, {"timezone": "UTC"}, {"timezone": "Asia/Tokyo"}])
def test_news_with_only_a_date_is_unknown_at_that_close(titles, stamp, settings):
    assert titles(f"{NEWS}ACME,{stamp},x", "2024-01-16", **settings) == []
    assert titles(f"{NEWS}ACME,{stamp},x", "2024-01-17", **settings) == ["x"]


@pytest.mark.parametrize(
    "content", [NEWS + "ACME,2024-01-16 18:00,x", "symbol,date,time,title\nACME,2024-01-16,18:00,x"]
)
def test_a_time_without_a_zone_needs_a_setting(titles, content):
    with pytest.raises(InputError, match=r"(?s)line 2: .* no time zone.*timezone"):
        titles(content, "2024-01-16")
    assert titles(content, "2024-01-16", timezone="UTC") == ["x"]
    assert titles(content, "2024-01-16", timezone="America/New_York") == []


@pytest.mark.parametrize(
    ("heading", "day", "moment"),
    [
        ("time", "2024-01-16", "2024-01-16T14:30:00Z"),
        ("time", "2024-01-17", "2024-01-16 09:30:00-05:00"),
        ("time", "2024-01-16 00:00:00", "01/16/2024 2:30 PM"),
        ("time", "2024-01-16T00:00:00Z", "Jan 16 2024 14:30"),
        ("time", "2024-01-16 00:00:00", "14:30"),
        ("time", "2024-01-16", "1900-01-01 14:30:00"),
        ("time", "2024-01-16 14:30", "2024-02-20 10:00"),
        ("timestamp", "2024-01-16", "1705415400"),
        ("datetime", "16.01.2024", "16.01.2024 14:30"),
    ],
)
def test_a_second_column_has_the_time_or_the_whole_stamp(save, feed, heading, day, moment):
    content = f"symbol,date,{heading},title\nACME,{day},{moment},timed\nACME,2024-01-15,,bare\n"
    files = feed(news=save("news.csv", content), timezone="UTC")
    assert [item.published for item in files.news("ACME", close_of("2024-01-16"), 9)] == [
        datetime(2024, 1, 16, 14, 30, tzinfo=UTC),
        datetime(2024, 1, 16, 4, 59, 59, tzinfo=UTC),
    ]


@pytest.mark.parametrize(
    "moment",
    [
        "2024-12-01 10:00",
        "2023-06-01T10:00Z",
        "1733047200",
        "2024-01-15T00:00Z",
        "03/04/2024 10:00",
        "2 hours ago",
    ],
)
def test_a_stamp_that_gives_no_time_of_that_date_is_ignored(save, feed, moment):
    content = f"symbol,published_at,timestamp,title\nACME,2024-01-15,{moment},x\n"
    [item] = feed(news=save("news.csv", content)).news("ACME", close_of("2024-01-16"), 9)
    assert item.published == datetime(2024, 1, 16, 4, 59, 59, tzinfo=UTC)


def test_a_blank_among_unix_times_leaves_the_date_in_the_order_of_its_column(save, feed):
    content = "symbol,date,timestamp,title\nACME,01/16/2024,1705415400,a\nACME,01/12/2024,,b\n"
    news = feed(news=save("news.csv", content)).news("ACME", close_of("2024-01-16"), 9)
    assert [item.published for item in news] == [
        datetime(2024, 1, 16, 14, 30, tzinfo=UTC),
        datetime(2024, 1, 13, 4, 59, 59, tzinfo=UTC),
    ]


def test_lines_are_counted_through_a_cell_with_line_breaks(titles):
    with pytest.raises(InputError, match="line 4: published_at 'soon'"):
        titles(NEWS + 'ACME,2024-01-16,"a\nb"\nACME,soon,c\n', "2024-01-16")


def test_ratings_are_the_latest_known_and_blanks_stay_none(save, feed):
    content = ANALYST + "ACME,2024-02-01,1,,3,0,0,,$120.50\nACME,2024-01-02,5,4,3,2,1,2.3,100\n"
    files = feed(analyst=save("analyst.csv", content))
    assert files.analyst("ACME", close_of("2024-01-31")) == Ratings(
        date(2024, 1, 2), 5, 4, 3, 2, 1, 2.3, 100
    )
    assert files.analyst("ACME", close_of("2024-02-01")) == Ratings(
        date(2024, 2, 1), 1, None, 3, 0, 0, None, 120.5
    )
    for symbol, day in [("ACME", "2024-01-01"), ("OTHER", "2024-02-01")]:
        with pytest.raises(NoCoverage):
            files.analyst(symbol, close_of(day))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("ACME,2024-01-03,1.5,,,,,,", "strong_buy '1.5' is not a count"),
        ("ACME,2024-01-03,,,,,,7,", "mean '7' is not between 1 and 5"),
        ("ACME,2024-01-03,,,,,,,0", "target_price '0' is not above zero"),
        ("ACME,2024-01-02,2,,,,,,", "ACME already has a different row"),
        ("Acme Inc,2024-01-02,2,,,,,,", "symbol 'Acme Inc' is not a symbol"),
    ],
)
def test_bad_ratings_are_named(save, feed, row, message):
    files = feed(analyst=save("analyst.csv", f"{ANALYST}ACME,2024-01-02,1,,,,,,\n{row}"))
    with pytest.raises(InputError, match=f"line 3: {message}"):
        files.analyst("OTHER", close_of("2024-01-02"))


def test_earnings_are_known_90_days_ahead(save, feed):
    content = "Ticker;Earnings Date\nACME;02.04.2024\nACME;01.04.2024\nACME;20.10.2023\n"
    files = feed(earnings=save("earnings.csv", content))
    assert files.earnings("ACME", close_of("2024-01-02")) == [date(2023, 10, 20), date(2024, 4, 1)]
    with pytest.raises(NoCoverage):
        files.earnings("OTHER", close_of("2024-01-02"))


def test_an_unconfigured_kind_names_its_key(feed):
    with pytest.raises(InputError, match='set earnings = "PATH"'):
        feed().earnings("ACME", close_of("2024-01-02"))
