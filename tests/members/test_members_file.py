"""The three layouts of a list of members, as they are published and saved."""

import random
from datetime import date, timedelta

import pytest

from support.real_data import DATA, needs_data
from trader_core import InputError
from trader_core.market.members import Stay
from trader_core.market.members_file import read_members
from trader_core.market.sectors import read_sectors

STAYS = "ticker,start_date,end_date\n"
JOINED, LEFT, BACK = date(1957, 3, 4), date(2020, 6, 22), date(2023, 3, 20)


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "members.csv").write_text(text, encoding)
        return read_members(tmp_path / "members.csv")

    return read


@pytest.mark.parametrize(
    "text",
    [
        STAYS + "BRK.B,1957-03-04,\nX,1957-03-04,2020-06-22\nX,2023-03-20,",
        STAYS + "X,3/20/23,\nbrk/b,3/4/57,present\nX,3/4/57,6/22/20\n,,\nSource: made up",
        STAYS + "BRK B,20883,NaT\nX,20883,44004\nX,45005,9999-12-31",
        STAYS + 'BRK-B,4-Mar-57\nX,"March 4, 1957",20200622\nX,2023-03-20 00:00:00,#N/A',
        STAYS + "BRK-B,1957-03-04,\nX,1957-03-04,2001-01-02\nX,1999-01-04,2020-06-22\nX,2023-03-20",
        "Made up\n\nFrom;To;Symbol\n04.03.1957;;BRK.B\n04.03.1957;22.06.2020;X\n20.03.2023;;X",
        "Symbol,Date added,Date removed\nBRK.B,1957-03-04,\nX,1957-03-04,2020-06-22\nX,2023-03-20,",
        'date,tickers\n1957-03-04,"BRK.B,X"\n2020-06-22,BRK.B\n2023-03-20,"X, BRK.B"',
        "date,tickers\n2023-03-20,X,BRK.B\n1957-03-04,BRK.B,X\n2020-06-22,BRK.B,",
        "Date\tSymbols\n3/4/1957\t['BRK.B', 'X']\n6/22/2020\t['BRK.B']\n3/20/2023\tX BRK.B",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_each_way_to_save_a_list_gives_the_same_stays(read, text, encoding):
    members = read(text, encoding)
    assert members.stays == {"BRK-B": [Stay(JOINED)], "X": [Stay(JOINED, LEFT), Stay(BACK)]}
    assert members.has_leavers_around(LEFT)
    assert [members.is_member("X", LEFT - timedelta(days)) for days in (1, 0)] == [True, False]


@pytest.mark.parametrize(
    ("cell", "start"),
    [
        ("1983-11-30 (1957-03-04)", date(1983, 11, 30)),
        ("2017-07-26[5]", date(2017, 7, 26)),
        ("2009", date(2010, 1, 1)),
        ("2001?", date(2002, 1, 1)),
        ("2001-05", date(2001, 6, 1)),
        ("", date.min),
    ],
)
def test_an_odd_date_added_is_the_first_day_that_is_sure(read, cell, start):
    members = read(f"Symbol,Security,Date first added[3],Founded\nX,Made up,{cell},1902")
    assert (members.stays, members.has_leavers_around(LEFT)) == ({"X": [Stay(start)]}, False)
    assert ["when X joined" in warning for warning in members.warnings] == ([] if cell else [True])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (STAYS + "X,2020-01-02,\nY,2020-02-30,", "line 3: '2020-02-30' is not a date"),
        (STAYS + "X,2020-01-02,soon", "line 2: 'soon' is not a date"),
        (STAYS + "X,March 2020,", "line 2: 'March 2020' is not a date"),
        (STAYS + "X,01/02/2020,", "line 2: '01/02/2020' may have the day or the month first"),
        (STAYS + "X,13/02/2020,02/14/2021", "line 2: '13/02/2020' is not a date"),
        (STAYS + "X,2021-01-04,2020-01-02", "line 2: X leaves on 2020-01-02, before it joins"),
        (STAYS + "X,2020-01-02,\nY", "line 3: the row ends before the day on which Y joined"),
        (STAYS + "X INC,2020-01-02,", "line 2: 'X INC' is not a stock symbol"),
        (STAYS, "names no member"),
        ("date,tickers\n2020-01-02,X\n2020-01-03,", "line 3: the row lists no member"),
        ("date,ticker\n2020-01-02,X", "no header row"),
        ("ticker,start_date,finished\nX,2020-01-02,2021-01-04", "no header row"),
    ],
)
def test_bad_input_gets_one_message(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


@pytest.mark.parametrize("seed", range(10))
def test_lists_by_day_and_stays_agree(read, seed):
    rng = random.Random(seed)
    days = [date(2020, 1, 1) + timedelta(days) for days in sorted(rng.sample(range(60), 12))]
    lists = {day: set(rng.sample("ABCDEF", rng.randint(1, 5))) for day in days}
    by_day = read("date,tickers\n" + "\n".join(f'{d},"{",".join(lists[d])}"' for d in days))
    assert {day: by_day.between(day, day) for day in days} == lists
    spans = zip(days, [*days[1:], ""], strict=True)
    rows = [f"{symbol},{start},{end}" for start, end in spans for symbol in sorted(lists[start])]
    rng.shuffle(rows)
    assert read(STAYS + "\n".join(rows)) == by_day


@needs_data
def test_the_published_files():
    stays = read_members(DATA / "members.csv")
    assert stays.stays["FB"] == [Stay(date(2013, 12, 23), date(2022, 6, 9))]
    assert len(stays.between(date(2024, 9, 23), date(2024, 9, 23))) == 503
    added = read_members(DATA / "sp500.csv")
    assert added.stays.keys() == read_sectors(DATA / "sp500.csv").keys()
    assert (added.stays["MMM"], added.has_leavers_around(LEFT)) == ([Stay(JOINED)], False)
