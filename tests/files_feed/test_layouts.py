"""Ticker rows, decorated headings, series and shifted stamps. The prices are made up."""

from datetime import date

import pytest

from trader_core import InputError

HEADER = "Date,Open,High,Low,Close,Volume\n"
ROW = "2024-01-12,10,12,9,11,500\n"
BAR = [(date(2024, 1, 12), 10, 12, 9, 11, 500)]


def rows(history):
    return list(zip(history.bars.dates.tolist(), *history.bars.columns(), strict=True))


@pytest.mark.parametrize(
    "content",
    [
        HEADER + ",Acme,Acme,Acme,Acme,Acme\n" + ROW,
        HEADER + ",ACME.NS,ACME.NS,ACME.NS,ACME.NS,ACME.NS\n" + ROW,
        HEADER + "Ticker,ACME,ACME,ACME,ACME,ACME\n" + ROW,
        HEADER + "Symbols,ACME,ACME,ACME,ACME,ACME\nDate,,,,,\n" + ROW,
        HEADER + "Unnamed: 0_level_1,acme,acme,acme,acme,acme\n" + ROW,
        HEADER + "NaT,Acme Inc,Acme Inc,Acme Inc,Acme Inc,Acme Inc\n" + ROW,
        HEADER.replace("Date", "Price") + ",ACME,ACME,ACME,ACME,ACME\n" + ROW,
        "Volume,Close,Low,High,Open,Date\nACME,ACME,ACME,ACME,ACME,\n500,11,9,12,10,2024-01-12",
        f",{HEADER}0,,ACME,ACME,ACME,ACME,ACME\n1,{ROW}",
        f",Price{HEADER[4:]}0,Ticker,ACME,ACME,ACME,ACME,ACME\n1,Date,,,,,\n2,{ROW}",
    ],
)
def test_a_ticker_row_that_was_saved_again(read, content):
    assert rows(read(content)) == BAR


def test_a_row_with_no_label_gives_way_to_the_files_name_with_a_warning(save, feed):
    content = HEADER + ",Abc,Abc,Abc,Abc,Abc\n" + ROW
    assert feed(bars=save("prices.csv", content)).symbols() == ["ABC"]
    files = feed(bars=save("ACME.csv", content))
    assert rows(files.bars("ACME", date.min)) == BAR
    assert files.warnings() == ["ACME.csv is read as ACME, though its header names ABC."]


@pytest.mark.parametrize(
    "header",
    [
        "Date,Open,Open,High,High,Low,Low,Close,Close\n,A,B,A,B,A,B,A,B",
        "Price,Open,Open.1,High,High.1,Low,Low.1,Close,Close.1\nTicker,A,B,A,B,A,B,A,B",
        "Date,Open_A,Open_B,High_A,High_B,Low_A,Low_B,Close_A,Close_B",
        "Index,A.Open,B.Open,A.High,B.High,A.Low,B.Low,A.Close,B.Close",
    ],
)
def test_two_symbols_side_by_side(save, feed, header):
    files = feed(bars=save("all.csv", f"{header}\n2024-01-12,1,2,1,2,1,2,1,2\n"))
    assert [files.bars(s, date.min).bars.close[0] for s in files.symbols()] == [1, 2]


def test_prices_without_a_date_are_no_ticker_row(read):
    with pytest.raises(InputError, match="line 2: date '' is not a date"):
        read(HEADER + ",10,10,10,10,10\n" + ROW)


@pytest.mark.parametrize(
    "header",
    [
        "date,1. open,2. high,3. low,4. close,5. volume",
        ",1a. open (USD),2a. high (USD),3a. low (USD),4a. close (USD),5. volume",
        "1) Date,2) Open,3) High,4) Low,5) Close,6) Volume",
        "date,x1_open,x2_high,x3_low,x4_close,x5_volume",
        "date,open,high,low,close,5. volume",
        "[Date],[Open],[High],[Low],[Close],[Volume]",
        "日期 Date,开盘(Open),最高(High),最低(Low),收盘(Close),成交量(Volume)",
        "Date,ACME.Open,ACME.High,ACME.Low,ACME.Close,ACME.Volume",
        "Date_,Open_ACME,High_ACME,Low_ACME,Close_ACME,Volume_ACME",
        "px_date,px_open,px_high,px_low,px_last,px_volume",
        "Date,Daily Open,Daily High,Daily Low,Daily Close,Volume",
        ",".join(f"\"('{h}', '{'ACME' * (h != 'Date')}')\"" for h in HEADER.strip().split(",")),
    ],
)
def test_decorated_headings(read, header):
    assert rows(read(f"{header}\n{ROW}")) == BAR


def test_numbered_event_headings_keep_their_meaning(read):
    history = read(
        "date,1. open,2. high,3. low,4. close,5. adjusted close,7. dividend amount,"
        "8. split coefficient\n2024-01-11,10,10,10,10,9.9,0,1\n2024-01-12,10,10,10,10,10,0.1,1\n"
    )
    assert (history.basis, history.dividends) == ("as_traded", {date(2024, 1, 12): 0.1})


def test_a_chosen_heading_keeps_its_number(read):
    assert rows(read(HEADER.replace("Close", "Kurs.1") + ROW, columns={"close": "Kurs.1"})) == BAR


def test_a_plain_heading_outranks_a_numbered_one(read):
    assert rows(read(f"52 High,{HEADER}99,{ROW}")) == BAR


@pytest.mark.parametrize(
    "header",
    [
        "日期,开盘,最高,最低,收盘,成交量",
        "Дата,Откр,Макс,Мин,Закр,Объём",
        "날짜,시가,고가,저가,종가,거래량",
    ],
)
def test_unknown_headings_are_listed_and_can_be_named(read, header):
    content, headings = f"Title\n{header}\n{ROW}", header.split(",")
    with pytest.raises(InputError, match=f"line 2: there is no date.*'{headings[1]}'.*columns"):
        read(content)
    columns = dict(zip(HEADER.strip().lower().split(","), headings, strict=True))
    assert rows(read(content, columns=columns)) == BAR


@pytest.mark.parametrize("name", ["DA-AAA-T-2021-04-21.csv", "苹果.csv", "prices.csv"])
def test_a_file_whose_name_gives_no_symbol_is_named(save, feed, name):
    path = save(name, HEADER + ROW)
    for bars in (path, path.parent):
        with pytest.raises(InputError, match=f"{name}.*symbol_files") as raised:
            feed(bars=bars).bars("AAA", date.min)
        assert "none to choose" not in str(raised.value)


@pytest.mark.parametrize("other", ["BL", "N1", "T0", "W1"])
@pytest.mark.parametrize("volume", ["Total Traded Quantity", "TOTTRDQTY", " TTL_TRD_QNTY"])
def test_only_the_shares_own_series_is_read(save, feed, other, volume):
    content = (
        f"Symbol,Series,Date,Open Price,High Price,Low Price,Close Price,{volume}\n"
        f"ACME,{other},2024-01-12,7,7,7,7,1\nACME, EQ,{ROW}ACME,{other},2024-01-15,7,7,7,7,1\n"
        "ACME,BE,2024-01-16,10,12,9,11,600\nBOND,N1,2024-01-12,7,7,7,7,1\n"
    )
    files = feed(bars=save("all.csv", content))
    assert rows(files.bars("ACME", date.min)) == [*BAR, (date(2024, 1, 16), 10, 12, 9, 11, 600)]
    assert len(files.bars("BOND", date.min).bars) == 1
    assert files.warnings() == ["all.csv: left out 2 rows of another series (first on line 2)."]


def stamped(days, time):
    return HEADER + "".join(f"2020-09-{day} {time},10,12,9,11,500\n" for day in days)


SUNDAY_TO_THURSDAY, MONDAY_TO_FRIDAY = range(13, 18), range(14, 19)


@pytest.mark.parametrize(
    ("days", "time", "zone"),
    [
        (SUNDAY_TO_THURSDAY, "20:00:00", "America/New_York"),
        (SUNDAY_TO_THURSDAY, "20:00:00", "Asia/Dubai"),
        (SUNDAY_TO_THURSDAY, "18:30:00", "Asia/Kolkata"),
        (SUNDAY_TO_THURSDAY, "15:00:00", "Asia/Tokyo"),
        (range(15, 20), "00:30:00", "America/New_York"),
    ],
)
def test_stamps_with_no_zone_that_miss_the_week_need_one(read, days, time, zone):
    for settings in ({}, {"timezone": "UTC"}):
        with pytest.raises(InputError, match=r"(?s)line \d: .* weekend.*timezone"):
            read(stamped(days, time), **settings)
    dates = read(stamped(days, time), timezone=zone).bars.dates.tolist()
    assert [day.day for day in dates] == [*MONDAY_TO_FRIDAY]


@pytest.mark.parametrize(
    ("days", "settings"),
    [
        (MONDAY_TO_FRIDAY, {}),
        (MONDAY_TO_FRIDAY, {"timezone": "Asia/Tokyo"}),
        (range(13, 20), {}),
        (SUNDAY_TO_THURSDAY, {"timezone": "Asia/Riyadh"}),
    ],
)
def test_stamps_that_fit_their_markets_week_stay_as_written(read, days, settings):
    dates = read(stamped(days, "15:00:00"), **settings).bars.dates.tolist()
    assert [day.day for day in dates] == [*days]
