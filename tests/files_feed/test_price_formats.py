"""The same made-up prices, saved in many ways."""

from datetime import date

import numpy as np
import pytest

from trader_core import InputError

HEADER = "Date,Open,High,Low,Close,Volume\n"
FIRST = "2024-01-12,1000.5,1020,990.25,1010.75,80220000\n"
SECOND = "2024-01-16,1011,1030,1005,1025.5,1500\n"
CLEAN = HEADER + FIRST + SECOND
ROWS = [
    (date(2024, 1, 12), 1000.5, 1020, 990.25, 1010.75, 80_220_000),
    (date(2024, 1, 16), 1011, 1030, 1005, 1025.5, 1500),
]


def rows(history):
    return list(zip(history.bars.dates.tolist(), *history.bars.columns(), strict=True))


def dated(*stamps):
    return HEADER + "".join(f'"{stamp}",10,11,9,10,5\n' for stamp in stamps)


SAVED = {
    "clean": CLEAN,
    "newest first, with a repeat": HEADER + SECOND + FIRST + SECOND,
    "windows": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": CLEAN.replace("\n", "\r"),
    "excel unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "titles, blanks and a footer": f'"ACME, daily"\n\n{HEADER}\n{FIRST},,,,,\n  \n{SECOND}'
    "Downloaded from somewhere on 01-17-2024\n",
    "code fence": f"```csv\n{CLEAN}```",
    "spaces": CLEAN.replace(",", " , "),
    "trailing separators": HEADER + (FIRST + SECOND).replace("\n", ",\n"),
    "unnamed index": CLEAN.removeprefix("Date"),
    "rows without prices": HEADER + FIRST + "2024-01-13,null,null,null,null,null\n"
    "2024-01-15,,,,1010.75,0\n" + SECOND + "2024-01-17,NaN,NaN,NaN,NaN,700\n",
    "unfinished last day": CLEAN + "2024-01-17,1025,1026,1024,,700\n",
    "nasdaq": "Date,Close/Last,Volume,Open,High,Low\n01/16/2024,$1025.50,1500,$1011,$1030,$1005\n"
    "01/12/2024,$1010.75,80220000,$1000.50,$1020,$990.25\n",
    "investing": '"Date","Price","Open","High","Low","Vol.","Change %"\n'
    '"Jan 16, 2024","1,025.50","1,011.00","1,030.00","1,005.00","1.50K","1.46%"\n'
    '"Jan 12, 2024","1,010.75","1,000.50","1,020.00","990.25","80.22M","0.10%"\n',
    "german spreadsheet": (
        "sep=;\nDatum;Eröffnung (€);Hoch;Tief;Schlusskurs;Volumen\n"
        "12.01.24;1.000,50 €;1.020 €;990,25 €;1.010,75 €;80,22 Mio.\n"
        "16.01.24;1.011 €;1\xa0030 €;1.005 €;1.025,50 EUR;1.500\n"
    ).encode("cp1252"),
    "stooq bulk": "<TICKER>,<PER>,<DATE>,<TIME>,<OPEN>,<HIGH>,<LOW>,<CLOSE>,<VOL>\n"
    "ACME.US,D,20240112,000000,1000.5,1020,990.25,1010.75,80220000\n"
    "ACME.US,D,20240116,000000,1011,1030,1005,1025.5,1500\n",
    "yfinance": "Price,Open,High,Low,Close,Volume\nTicker,ACME,ACME,ACME,ACME,ACME\nDate,,,,,\n"
    + FIRST
    + SECOND,
    "yfinance by ticker": "Ticker,ACME,ACME,ACME,ACME,ACME\nPrice,Open,High,Low,Close,Volume\n"
    "Date,,,,,\n" + FIRST + SECOND,
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_gives_the_clean_result(read, content):
    assert rows(read(content)) == ROWS


@pytest.mark.parametrize(
    "stamp",
    [
        "2024/1/31", "2024.01.31", "20240131", "1/31/24", "01/31/2024", "31-01-2024", "31. 1. 2024",
        "31-Jan-24", "Wednesday, January 31, 2024", "1/31/2024 4:00 PM", "45322", "1706711400",
        "1706711400000", "2024-01-31 00:00:00+09:00", "2024-01-31T05:00:00Z",
    ],
)  # fmt: skip
def test_date_spellings(read, stamp):
    assert read(dated(stamp)).bars.day(0) == date(2024, 1, 31)


@pytest.mark.parametrize(
    "stamp",
    ["Total", "", "Jan 2024", "31 Jan", "32-13-32", "2024-02-30", "0024-01-31", "2024-01-31/12",
     "2024-01-31 10:00 XYZ", "2024-01-31 10:00 AM +9900"],
)  # fmt: skip
def test_what_is_no_date_is_named(read, stamp):
    with pytest.raises(InputError, match=r"ACME\.csv, line 3: date .* is not a date"):
        read(dated("2024-01-30", stamp))


def test_ambiguous_dates_need_a_setting(read):
    content = dated("03/04/2024")
    with pytest.raises(InputError, match=r"(?s)line 2: date '03/04/2024'.*date_order"):
        read(content)
    assert read(content, date_order="dmy").bars.day(0) == date(2024, 4, 3)
    assert read(content, date_order="mdy").bars.day(0) == date(2024, 3, 4)


def test_a_file_that_shows_its_date_order_outranks_the_setting(read):
    history = read(dated("12/04/2024", "15/04/2024"), date_order="mdy")
    assert history.bars.day(0) == date(2024, 4, 12)


def test_mixed_date_orders_are_refused(read):
    with pytest.raises(InputError, match="line 4: date '04/17/2024'"):
        read(dated("15/04/2024", "16/04/2024", "04/17/2024"))


def test_utc_stamps_of_an_eastern_market_need_its_zone(read):
    content = dated(*(f"2024-01-{day} 15:00:00+00:00" for day in range(14, 19)))
    with pytest.raises(InputError, match=r"(?s)line 2: .* weekend.*timezone"):
        read(content)
    assert read(content, timezone="Asia/Tokyo").bars.day(0) == date(2024, 1, 15)


def test_midnight_utc_is_a_day_in_any_zone(read):
    history = read(dated("2024-01-16T00:00:00Z"), timezone="America/New_York")
    assert history.bars.day(0) == date(2024, 1, 16)


def test_ambiguous_numbers_need_a_setting(read):
    content = HEADER.replace(",", ";") + "2024-01-12;1,250;1,300;1,200;1,275;40\n"
    with pytest.raises(InputError, match=r"(?s)line 2: open '1,250'.*decimal"):
        read(content)
    assert read(content, decimal=",").bars.close[0] == 1.275
    assert read(content, decimal=".").bars.close[0] == 1275


@pytest.mark.parametrize(
    "content",
    ["Date,Open,High,Low,Close\n2024-01-12,10,11,9,10", HEADER + "2024-01-12,10,11,9,10,-"],
)
def test_a_missing_volume_is_nan(read, content):
    assert np.isnan(read(content).bars.volume[0])


def test_unusual_headings_can_be_named(read):
    content = CLEAN.replace("Close", "Dernière valeur")
    with pytest.raises(InputError, match=r"line 1: there is no close column.*columns\.close"):
        read(content)
    assert rows(read(content, columns={"close": "Dernière valeur"})) == ROWS


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("2024-01-12,1000,1020,990,1010,5", "two different bars"),
        ("2024-01-15,0,1020,990,1010,5", "the open 0 is not above zero"),
        ("2024-01-15,1000,1020,990,-1,5", "the close -1 is not above zero"),
        ("2024-01-15,1000,980,990,1010,5", "the high 980 is below the low"),
        ("2024-01-15,,1020,990,1010,5", "the open is missing"),
        ("2024-01-15,1000,1020,990,10100,5", "the close 10100 is far outside"),
        ("2024-01-15,1000,1020,990,1010,-5", "the volume -5 is negative"),
        ("2024-01-15,inf,1020,990,1010,5", "open 'inf' is not finite"),
        ("2024-01-15,#DIV/0!,1020,990,1010,5", "open '#DIV/0!' is not a number"),
        ('2024-01-15,"1000,5",1020,990,1010,5', "open '1000,5' is not a number"),
        ("2024-01-15,1000,1020,990,1010,5,000", "the header has 6 cells, but this row has 7"),
        ("2024-01-15,1020,990,1010,5", "the header has 6 cells, but this row has 5"),
        ("2024-01-15;1000;1020;990;1010;5", "the header has 6 cells, but this row has 1"),
        ('2024-01-15,"1000,1020,990,1010,5', "this row is not valid CSV"),
    ],
)
@pytest.mark.parametrize("blank_lines", [0, 2])
def test_a_bad_row_is_named_by_its_line(trade_on, row, message, blank_lines):
    place = f"ACME.csv, line (2 and )?{3 + blank_lines}"
    with pytest.raises(InputError, match=f"{place}: .*{message}"):
        trade_on(HEADER + FIRST + "\n" * blank_lines + row + "\n" + SECOND)


def test_one_message_lists_the_first_places(trade_on):
    with pytest.raises(InputError) as raised:
        trade_on(HEADER + "".join(f"2024-01-{day:02},0,11,9,10,5\n" for day in range(1, 31)))
    assert str(raised.value).count("is not above zero") == 10
    assert "20 more like these" in str(raised.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no header row"),
        (FIRST + SECOND, "no header row"),
        (HEADER, "no rows with prices"),
        ("Close,Open,High,Low,Close\nTicker,ACME,ACME,ACME,ACME\n", "no rows with prices"),
        (HEADER + "2024-01-12,,,,10,5", "no rows with an open, high, low and close"),
        (CLEAN.replace("Volume", "close"), "more than one column is named 'Close'"),
        (HEADER + "".join(f"2024-01-12 1{n}:00,10,11,9,10,{n}\n" for n in range(6)), "intraday"),
        (HEADER + "\n" * 10_000_001, "limit of 10,000,000"),
        ("Date" + ",x" * 50_000, "limit of 50,000"),
    ],
    ids=range(9),
)
def test_unusable_files(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_an_oversized_file_is_refused_unread(save, feed):
    path = save("ACME.csv", CLEAN)
    with path.open("r+b") as file:
        file.truncate(513 * 2**20)
    with pytest.raises(InputError, match="limit of 512 MB"):
        feed(bars=path).bars("ACME", date.min)


def test_weekly_rows_are_refused_unless_confirmed(read):
    content = dated("2024-01-08", "2024-01-15", "2024-01-22")
    with pytest.raises(InputError, match=r"7 days apart.*thinly_traded"):
        read(content)
    assert len(read(content, thinly_traded=["acme"]).bars) == 3


@pytest.mark.parametrize(
    ("stamps", "settings", "first"),
    [
        (["31-12-13"], {}, "2013-12-31"),
        (["12-31-13"], {}, "2013-12-31"),
        (["24-01-31"], {}, "2024-01-31"),
        (["27-12-13", "30-12-13"], {"date_order": "ymd"}, "2013-12-27"),
        (["24-03-04"], {"date_order": "ymd"}, "2024-03-04"),
        (["24-03-04"], {"date_order": "dmy"}, "2004-03-24"),
    ],
)
def test_a_short_year_between_dashes_is_not_in_the_future(
    read, monkeypatch, stamps, settings, first
):
    monkeypatch.setattr("trader_plugins.feeds.files.dates.this_year", lambda: 2026)
    content = "Date,Open,High,Low,Close\n" + "".join(f"{stamp},1,1,1,1\n" for stamp in stamps)
    assert str(read(content, **settings).bars.day(0)) == first


def test_a_year_that_may_be_at_either_end_needs_the_setting(read):
    with pytest.raises(InputError, match=r'(?s)the day or the year first.*date_order = "ymd"'):
        read("Date,Open,High,Low,Close\n24-03-04,1,1,1,1\n")
