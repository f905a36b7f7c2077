"""Seeded properties, on made-up data."""

from contextlib import suppress
from datetime import UTC, date, datetime

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from trader_core import AsOf, InputError, NoCoverage

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
AS_OF = AsOf(date(2024, 2, 1), datetime(2024, 2, 1, 21, tzinfo=UTC), live=False)
SAMPLES = [
    (
        "bars",
        "Date,Open,High,Low,Close,Adj Close,Volume\n"
        "2024-01-12,10,11,9,10,5,7\n2024-01-15,5,6,4,5,5,7\n",
    ),
    (
        "bars",
        'symbol;date;open;high;low;close;split;dividend\nA;12.01.2024;"10,5";11;9;10;;0,1\n'
        "A;Jan 15, 2024 4:00 PM EST;5;6;4;5;2:1;\n",
    ),
    ("bars", "Price,Open,High,Low,Close\nTicker,A,A,A,A\nDate,,,,\n1705069800,10,11,9,10\n"),
    ("news", 'symbol,published_at,headline,url\nA,2024-01-12T10:00:00Z,"x, y",u\nA,1/13/24,z\n'),
    ("analyst", "symbol,as_of,buy,mean,target_price\nA,2024-01-12,3,2.5,$1.2K\n"),
    ("earnings", "symbol,date\nA,2024-01-12\nA,45322\n"),
]
PIECES = [
    *',;\t"\n\r\0 .-+:/e09K$é٣',
    "",
    "nan",
    "1e308",
    "1e-320",
    "9" * 30,
    "Ticker",
    "Date",
    "Close",
]


def ask(files, kind):
    if kind == "bars":
        for symbol in files.symbols():
            bars = files.bars(symbol, date.min).bars
            prices = np.array(bars.columns()[:4])
            assert (np.isfinite(prices) & (prices > 0)).all()
            assert (bars.dates[1:] > bars.dates[:-1]).all()
    elif kind == "news":
        assert all(headline.published <= AS_OF.time for headline in files.news("A", AS_OF, 5))
    else:
        getattr(files, kind)("A", AS_OF)


@pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")
@pytest.mark.parametrize(("kind", "text"), SAMPLES, ids=range(len(SAMPLES)))
@seeded
@given(
    edits=st.lists(
        st.tuples(st.integers(0, 130), st.integers(0, 3), st.sampled_from(PIECES)), max_size=4
    )
)
def test_a_damaged_file_gives_sound_data_or_a_message(save, feed, kind, text, edits):
    for position, length, piece in edits:
        start = position % len(text)
        text = text[:start] + piece + text[start + length :]
    with suppress(InputError, NoCoverage):
        ask(feed(**{kind: save("A.csv", text)}), kind)


@seeded
@given(st.lists(st.floats(1e-4, 1e7), min_size=1, max_size=5))
def test_every_path_reads_the_same_floats(read, closes):
    rows = [f"2024-01-{day},{x!r},{x!r},{x!r},{x!r},0.5" for day, x in enumerate(closes, start=15)]
    clean = "\n".join(["Date,Open,High,Low,Close,Volume", *rows])
    quoted = '"' + clean.replace(",", '","').replace("\n", '"\n"') + '"'
    european = clean.replace(",", ";").replace(".", ",")
    for content in (clean, quoted, european):
        assert read(content).bars.close.tolist() == closes


@seeded
@given(
    st.dates(date(1960, 1, 1), date(2040, 1, 1)),
    st.sampled_from(["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%m/%d/%y", "%d %b %Y", "%Y%m%d"]),
)
def test_a_date_is_read_rightly_or_not_at_all(read, day, spelling):
    content = f"Date,Open,High,Low,Close\n{day:{spelling}},1,1,1,1"
    assert read(content, date_order="mdy" if spelling[1] == "m" else "dmy").bars.day(0) == day
    with suppress(InputError):
        assert read(content).bars.day(0) == day
