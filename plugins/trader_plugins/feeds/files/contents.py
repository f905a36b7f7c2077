"""What the first lines of a price file show that it holds, where its name may not."""

import io
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from trader_core import InputError, read_utf8
from trader_plugins.feeds.files.config import FilesConfig
from trader_plugins.feeds.files.header import MAX_TITLE_LINES, Header, cells_of, find_header
from trader_plugins.feeds.files.names import day_in_name, parse_symbol, rate_in_name
from trader_plugins.feeds.files.problems import is_parquet
from trader_plugins.feeds.files.rates import (
    UnclearRateError,
    as_listed,
    is_rate,
    rates_in_headings,
)
from trader_plugins.feeds.files.schemas import BARS, OHLC, RATES, Schema

_TOP_BYTES = 2**17


@dataclass(frozen=True)
class Contents:
    symbols: set[str] = field(default_factory=set)
    """Those in its header, or the first in its column of symbols."""
    has_symbol_column: bool = False
    has_bars: bool = False
    only_rates: bool = False
    doubt: str = ""
    """Why its rates cannot be read."""


def price_schema(path: Path, config: FilesConfig, *, of_rates: bool) -> Schema:
    if not of_rates:
        return BARS.preferring(config.columns)
    given = [as_listed(symbol) for symbol, file in config.symbol_files.items() if file == path]
    named = given[0] if len(given) == 1 else rate_in_name(path.stem)
    return replace(
        RATES.preferring(config.columns),
        rates_in=lambda headings: rates_in_headings(headings, path.stem, named, config.rates_per),
    )


def contents_of(path: Path, config: FilesConfig) -> Contents:
    """Look at the top of a file. A faulty one shows nothing, and is refused once it is read."""
    schema = price_schema(path, config, of_rates=True)
    is_of_one_day = bool(day_in_name(path.stem))
    layouts = [("symbol", "close"), schema.required] if is_of_one_day else [schema.required]
    for required in layouts:
        try:
            header, first = _top(path, replace(schema, required=required))
        except UnclearRateError as error:
            return Contents(doubt=str(error))
        except InputError:
            continue
        cells = header.tickers if header.tickers_are_labelled else ()
        symbols = {as_listed(symbol) for symbol in map(parse_symbol, [*cells, first]) if symbol}
        has_bars = header.columns.keys() >= set(OHLC)
        only_rates = not has_bars and bool(symbols) and all(map(is_rate, symbols))
        if has_bars or only_rates or is_of_one_day:
            return Contents(symbols, "symbol" in header.columns, has_bars, only_rates)
    return Contents()


def has_several_symbols_a_day(path: Path, config: FilesConfig) -> bool:
    """Tell a file of many symbols from that of one company, which may have changed its symbol."""
    from trader_plugins.feeds.files.cells import distinct
    from trader_plugins.feeds.files.reading import read_tables

    fields = {field: BARS.headings[field] for field in ("symbol", "date")}
    try:
        (table,) = read_tables(path, Schema(fields, ("symbol",)).preferring(config.columns))
    except InputError:
        return False
    counts = {field: len(distinct(cells)[0]) for field, cells in table.columns.items()}
    return counts["symbol"] > 1 and len(table.lines) >= 1.5 * counts.get("date", 1)


def _top(path: Path, schema: Schema) -> tuple[Header, str]:
    """Return the header, and the first cell in the column of symbols."""
    if is_parquet(path):
        from trader_plugins.feeds.files.parquet import top_of_parquet

        return top_of_parquet(path, schema)
    data = io.BytesIO(read_utf8(path, _TOP_BYTES, top=True))
    lines = list(islice(io.TextIOWrapper(data, "utf-8", "ignore", ""), 2 * MAX_TITLE_LINES))
    header = find_header(path, lines, schema)
    if "symbol" not in header.columns:
        return header, ""
    for line in lines[header.last_line :]:
        with suppress(IndexError):
            if first := cells_of(line, header.separator)[header.columns["symbol"][0]]:
                return header, first
    return header, ""
