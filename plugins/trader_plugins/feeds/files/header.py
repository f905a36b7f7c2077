"""Finds a file's header below any title rows, its separator, and the field in each column."""

import csv
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from trader_core import InputError
from trader_plugins.feeds.files.messages import describe_line, quote, setting_advice
from trader_plugins.feeds.files.rates import refuse_unclear_rates
from trader_plugins.feeds.files.schemas import OHLC, Schema, fold_heading

MAX_TITLE_LINES = 50
MAX_COLUMNS = 50_000
_SEPARATORS = ",;\t|"
_TICKER_LABELS = ("ticker", "tickers", "symbol", "symbols")
_NO_LABEL = re.compile(r"|nan|nat|none|null|date|datetime|price|name|unnamed\d+(level\d+)?")
_NO_NAME = re.compile(r"(?i)[\W\d_]*|nan|null|none|#?n/?a|.*\d[.,]\d.*")
_VALUE = re.compile(r"\W*\d[\d\W]*|.*\d[/.-]\d+[/.-]\d.*")
_COPY_NUMBER = re.compile(r"(?<=\D)\.\d+$")
_SHOWN_HEADINGS = 12

_NUMBERING = re.compile(r"^\W*[xX]?\d{1,2}(?:[a-z]?[.)]|[ _:-])")
_BRACKETS_AND_OTHER_SCRIPTS = re.compile(r"[()\[\]]|[^\0-\u024f]")
_PAIR = re.compile(r"\('([^']*)', ?'([^']*)'\)")
"""How pandas writes a column of a MultiIndex."""
_JOINT = re.compile(r"[ _.:/|-]+")
_TICKER = re.compile(r"[A-Z0-9^][A-Z0-9.=&_-]*")
_LONGEST_HEADING = 80


@dataclass(frozen=True)
class FileHeader:
    """A file's header: its headings, its separator, and the columns in which each field is."""

    separator: str
    headings: Sequence[str]
    last_line: int
    """The number of the header's last line, from 1. It is 0 in a Parquet file."""
    columns: dict[str, list[int]]
    """Where each field is. It is in several columns only when `tickers` tells them apart."""
    tickers: Sequence[str] = ()
    """The symbol of each column, in yfinance's layout. Blank for one that all symbols share."""
    tickers_are_labelled: bool = True

    def missing(self, schema: Schema) -> list[str]:
        """Return the required fields that this header lacks."""
        return [field for field in schema.required if field not in self.columns]


def find_header(path: Path, lines: Iterable[str], schema: Schema) -> FileHeader:
    """Return the first of the top lines that has every required field, under any separator.

    Failing that, the line that is most like a header is checked, to say what it lacks.
    """
    top = list(islice(lines, MAX_TITLE_LINES + 3))
    incomplete = []
    for number, line in enumerate(top[: MAX_TITLE_LINES + 1], start=1):
        separators = [separator for separator in _SEPARATORS if separator in line]
        for separator in separators or ["\t"]:
            refuse_too_wide(path, line.count(separator) + 1)
            header = match_header(cells_of(line, separator), schema, separator, number)
            if "close" in header.columns:
                header = _with_unnamed_dates(_with_ticker_row(header, top, schema))
            if not header.missing(schema):
                return checked_header(path, header, schema)
            incomplete.append(header)
    if nearest := _most_like_a_header(incomplete):
        return checked_header(path, nearest, schema)
    raise InputError(
        f"{path} has no header row. Put one at the top, with the columns "
        f"{', '.join(schema.required)}."
    )


def match_header(
    cells: Sequence[str], schema: Schema, separator: str = ",", line: int = 0
) -> FileHeader:
    """Match one row's cells to the schema's fields, without checking that the header is whole."""
    headings, tickers = _plain_headings(cells, schema)
    return FileHeader(separator, headings, line, schema.match(headings), tickers)


def refuse_too_wide(path: Path, columns: int) -> None:
    """Raise `InputError` if a file's count of columns is over `MAX_COLUMNS`."""
    if columns > MAX_COLUMNS:
        raise InputError(f"{path} has more columns than the limit of {MAX_COLUMNS:,}.")


def checked_header(path: Path, header: FileHeader, schema: Schema) -> FileHeader:
    """Return the header, provided that it has each required field, and no field twice."""
    where = describe_line(path, header.last_line) if header.last_line else str(path)
    if missing := [field for field in header.missing(schema) if field not in schema.excused]:
        raise InputError(f"{where}: {_describe_missing(header, missing)}")
    if schema.rates_in and "open" not in header.columns:
        refuse_unclear_rates(where, header.tickers)
    for field, columns in header.columns.items():
        owners = {header.tickers[column] if header.tickers else None for column in columns}
        if len(owners) < len(columns) and field not in ("summary", "series", "currency"):
            raise InputError(
                f"{where}: more than one column is named "
                f"{quote(header.headings[columns[0]])}. Rename or delete all but one."
            )
    return header


def cells_of(line: str, separator: str) -> list[str]:
    """Split one CSV line into trimmed cells. A line that cannot be split has none."""
    try:
        row = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return []
    return [cell.strip() for cell in row]


def _with_ticker_row(header: FileHeader, top: Sequence[str], schema: Schema) -> FileHeader:
    """Add each column's symbol, if the row below or above the headings holds the symbols.

    yfinance writes `Price,Close,...` and `Ticker,AAPL,...` in either order, then `Date,,,`. Saved
    again by pandas, the labels may be gone, and a second `Close` is `Close.1`.
    """

    if header.tickers:
        return header

    def row(number: int) -> list[str]:
        cells = cells_of(top[number - 1], header.separator) if 0 < number <= len(top) else []
        return cells if len(cells) == len(header.headings) else []

    headings = [h if schema.field_of(h) else _COPY_NUMBER.sub("", h) for h in header.headings]
    found = header.columns if headings == header.headings else schema.match(headings)
    label = _label_column(headings, found)
    columns = {field: [n for n in at if n != label] for field, at in found.items() if at != [label]}
    is_plain = "date" in found and len(found["close"]) == 1
    neighbours = [header.last_line + 1]
    if not is_plain:
        neighbours.append(header.last_line - 1)
    for number in neighbours:
        tickers = row(number)
        last_line = max(number, header.last_line)
        if not tickers:
            continue
        below = row(last_line + 1)[label:]
        dated = (
            bool(below) and fold_heading(below[0]) in ("date", "datetime") and not any(below[1:])
        )
        names = [tickers[column] for field in OHLC for column in columns.get(field, ())]
        labelled = dated or fold_heading(tickers[label]) in _TICKER_LABELS
        if not (labelled and any(names)) and not _is_ticker_row(tickers[label], names):
            continue
        if not labelled and len(set(names)) == 1:
            tickers = [names[0]] * len(tickers)
        return FileHeader(
            separator=header.separator,
            headings=headings,
            last_line=last_line + 1 if dated else last_line,
            columns=columns | {"date": [label]},
            tickers=[*tickers[:label], "", *tickers[label + 1 :]],
            tickers_are_labelled=labelled,
        )
    return header


def _label_column(headings: Sequence[str], columns: dict[str, list[int]]) -> int:
    """Return the position of the dates' column, where yfinance also writes `Price` and `Ticker`.

    `columns` has the positions of each field.
    """
    first_price = min(columns[field][0] for field in OHLC if field in columns)
    before = [fold_heading(heading) for heading in headings[:first_price]]
    if "date" in columns and (columns["date"][0] < first_price or "price" not in before):
        return columns["date"][0]
    return before.index("price") if "price" in before else 0


def _is_ticker_row(label: str, cells: Sequence[str]) -> bool:
    """Tell whether a row that is not labelled `Ticker` holds the columns' symbols all the same.

    `label` is its cell in the dates' column, and `cells` are those in the price columns. There must
    be four of them for each name: its open, high, low and close.
    """
    return (
        bool(_NO_LABEL.fullmatch(fold_heading(label)))
        and len(cells) == len(OHLC) * len(set(cells)) > 0
        and not any(map(_NO_NAME.fullmatch, cells))
    )


def _with_unnamed_dates(header: FileHeader) -> FileHeader:
    """Take an unnamed first column for the dates, as pandas and R write them, if no other is."""
    if "date" in header.columns or fold_heading(header.headings[0]) not in ("", "index"):
        return header
    return replace(header, columns=header.columns | {"date": [0]})


def _most_like_a_header(rows: Sequence[FileHeader]) -> FileHeader | None:
    """Return the row with the most known fields, and then cells. None if all look like data."""

    def likeness(row: FileHeader) -> tuple[int, int]:
        return len(row.columns), sum(map(bool, row.headings))

    def is_heading_row(row: FileHeader) -> bool:
        has_values = any(_VALUE.fullmatch(cell[:40]) for cell in row.headings)
        return len(row.columns) > 1 or (not has_values and likeness(row) > (0, 1))

    return max(filter(is_heading_row, rows), key=likeness, default=None)


def _describe_missing(header: FileHeader, missing: Sequence[str]) -> str:
    """Return a message that names the missing columns, and says how to supply them."""
    shown = ", ".join(map(quote, header.headings[:_SHOWN_HEADINGS]))
    more = ", ..." if len(header.headings) > _SHOWN_HEADINGS else ""
    example = ", ".join(f'columns.{field} = "ITS HEADING"' for field in missing)
    rename = " A file on one symbol can be named like AAPL.csv." if "symbol" in missing else ""
    if set(missing) == set(OHLC) - {"close"}:
        rename = " A file of exchange rates must name its pair, like EURUSD.csv for USD per EUR."
    return (
        f"there is no {' or '.join(missing)} column among {shown}{more}. "
        f"Correct the header, or {setting_advice(example)}.{rename}"
    )


def _plain_headings(cells: Sequence[str], schema: Schema) -> tuple[list[str], Sequence[str]]:
    """Return the headings without decoration, and each one's symbol if they carry any.

    Decorated headings are like `1. open`, `开盘(Open)`, `AAPL.Open` or `('Open', 'AAPL')`.
    """
    found = set(map(schema.field_of, cells))

    def plain(cell: str) -> str:
        if schema.field_of(cell) or len(cell) > _LONGEST_HEADING:
            return cell
        readings = _NUMBERING.sub("", cell), _BRACKETS_AND_OTHER_SCRIPTS.sub("", cell)
        wanted = (text for text in readings if schema.field_of(text) not in {None, *found})
        return next(wanted, cell)

    headings = list(map(plain, cells))
    if schema.rates_in and "close" not in found and ("date" in found or "" in cells[:1]):
        rates = schema.rates_in(cells)
        if any(rates):
            return ["close" if rate else h for h, rate in zip(headings, rates, strict=True)], rates
    if "close" not in schema.headings or _has_prices(headings, schema):
        return headings, ()
    return _without_affixes(headings, schema)


def _has_prices(headings: Sequence[str], schema: Schema) -> bool:
    """Tell whether the headings include an open, a high, a low and a close."""
    return set(map(schema.field_of, headings)).issuperset(OHLC)


def _without_affixes(headings: list[str], schema: Schema) -> tuple[list[str], Sequence[str]]:
    """Strip the prefix or suffix that an open, a high, a low and a close share, as in `px_open`.

    Return the headings, and each one's affix if those are symbols: when there are several, or when
    pandas wrote them as pairs.
    """
    by_affix: defaultdict[str, dict[int, str]] = defaultdict(dict)
    for column, heading in enumerate(headings):
        for name, affix in _splits_in_two(heading):
            if len(fold_heading(name)) > 1 and schema.field_of(name):
                by_affix[affix][column] = name
    groups = {
        affix: names for affix, names in by_affix.items() if _has_prices([*names.values()], schema)
    }
    are_pairs = any(map(_PAIR.fullmatch, headings))
    if len(groups) > 1 and not are_pairs:
        groups = {affix: names for affix, names in groups.items() if _TICKER.fullmatch(affix)}
    plain = list(headings)
    tickers = [""] * len(headings)
    for affix, names in groups.items():
        for column, name in names.items():
            plain[column], tickers[column] = name, affix
    are_symbols = any(tickers) and (are_pairs or len(groups) > 1)
    return plain, (tickers if are_symbols else ())


def _splits_in_two(heading: str) -> Iterator[tuple[str, str]]:
    """Yield each way to cut a heading such as "AAPL Close" at a separator, in both orders."""
    if pair := _PAIR.fullmatch(heading):
        yield from ((pair[1], pair[2]), (pair[2], pair[1]))
    elif len(heading) <= _LONGEST_HEADING:
        for joint in _JOINT.finditer(heading):
            left, right = heading[: joint.start()], heading[joint.end() :]
            yield from ((left, right), (right, left))
