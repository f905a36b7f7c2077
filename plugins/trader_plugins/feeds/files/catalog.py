"""Which files of a folder are read, and which symbols each holds, by its name and first lines."""

import io
import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from trader_core import InputError, read_utf8, suggest
from trader_plugins.feeds.files.config import KINDS, FilesConfig
from trader_plugins.feeds.files.header import MAX_TITLE_LINES, Header, cells_of, find_header
from trader_plugins.feeds.files.messages import MAX_PLACES, is_parquet, setting
from trader_plugins.feeds.files.names import (
    candidates,
    day_in_name,
    kind_in_name,
    obvious_symbol,
    parse_symbol,
    rate_in_name,
    spelling,
)
from trader_plugins.feeds.files.rates import UnclearRateError, as_listed, is_rate, rates_in_headings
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


def name_the_file(symbol: str = "SYMBOL") -> str:
    return setting(f'symbol_files = {{ "{symbol}" = "PATH" }}')


def price_files(config: FilesConfig) -> list[Path]:
    """Return the files in the `bars` folder. Beside CSV files, Parquet only adds new symbols."""
    paths = files_of("bars", config)
    if all(map(is_parquet, paths)):
        return paths
    taken = {None, *(obvious_symbol(path.stem) for path in paths if not is_parquet(path))}

    def adds_a_symbol(path: Path) -> bool:
        symbol = obvious_symbol(path.stem)
        return symbol not in taken and (not path.stem.islower() or is_rate(symbol or ""))

    return [path for path in paths if not is_parquet(path) or adds_a_symbol(path)]


def files_of(kind: str, config: FilesConfig) -> list[Path]:
    """Return a folder's CSV and Parquet files or, failing those, its .txt files.

    Files that another setting names are left to it. Where several keys name the same folder, the
    files' names must tell their kind.
    """
    folder: Path = getattr(config, kind)
    try:
        paths = sorted(path for path in folder.iterdir() if not path.name.startswith((".", "~$")))
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}.") from None
    others = {getattr(config, key) for key in KINDS if key != kind} | {
        *config.symbol_files.values(),
        *config.tables.values(),
    }
    example = "AAPL.csv" if kind == "bars" else f"AAPL_{kind}.csv"
    if is_shared := folder in others:
        paths = [path for path in paths if kind_in_name(path.stem) == kind]
    tables = [path for path in paths if path.suffix.lower() in (".csv", ".tsv") or is_parquet(path)]
    if found := tables or [path for path in paths if path.suffix.lower() == ".txt"]:
        return [path for path in found if path not in others]
    raise InputError(
        f"{folder} has no CSV or Parquet files{f' named for {kind}' if is_shared else ''}. "
        f"Save one for each symbol there, like {example}."
    )


class Catalog:
    """A file holds the symbol in its name, unless its `Contents` show others."""

    def __init__(self, files: Mapping[Path, Contents], config: FilesConfig) -> None:
        self.files = files
        self.joined = _to_join(files, config)
        """The files that are read as one table."""
        self.in_headers: defaultdict[str, list[Path]] = defaultdict(list)
        self._obvious: dict[Path, str | None] = {}
        self._by_name: defaultdict[str, list[Path]] = defaultdict(list)
        self._by_symbol: defaultdict[str, list[Path]] = defaultdict(list)
        self._by_word: defaultdict[str, list[Path]] = defaultdict(list)
        for path in sorted(files.keys() - self.joined):
            contents = files[path]
            has_tickers = contents.symbols and not contents.has_symbol_column
            if has_tickers and not _is_named_for_it(path, contents):
                for symbol in contents.symbols:
                    self.in_headers[symbol].append(path)
            elif not contents.doubt:
                self._add_by_name(path)

    def _add_by_name(self, path: Path) -> None:
        symbol = obvious_symbol(path.stem, has_bars=self.files[path].has_bars)
        self._obvious[path] = symbol
        self._by_name[spelling(path.stem)].append(path)
        if symbol:
            self._by_symbol[spelling(symbol)].append(path)
        words = set(candidates(path.stem))
        if symbol and is_rate(symbol):  # EUR_USD is not the fund USD.
            words = {word for word in words if as_listed(word) == symbol}
        for word in set(map(spelling, words)):
            self._by_word[word].append(path)

    def known_symbols(self) -> set[str]:
        return {*filter(None, self._obvious.values()), *self.in_headers}

    def refuse_unclear_rates(self) -> None:
        if doubts := [contents.doubt for contents in self.files.values() if contents.doubt]:
            raise InputError("\n".join(doubts[:MAX_PLACES]))

    def symbols(self) -> set[str]:
        """Return the symbol of every file but the `joined` ones."""
        self.refuse_unclear_rates()
        if unclear := self._unclear():
            raise InputError(
                f"{unclear} "
                f"Rename it like AAPL.csv, list the symbols under [universe], or {name_the_file()}."
            )
        return self.known_symbols()

    def alternatives(self, symbol: str) -> str:
        """Return a sentence or two on what there is, for a symbol that has no file."""
        known = self.known_symbols()
        sentences = known and suggest(symbol, known), self._unclear()
        return " ".join(s for s in sentences if s) or "Other settings name every file there."

    def _unclear(self) -> str:
        paths = [str(path) for path, symbol in self._obvious.items() if not symbol]
        listed = ", ".join(paths[:MAX_PLACES])
        return listed and f"The name does not say which symbol is in {listed}."

    def find(self, symbol: str) -> tuple[Path, ...]:
        """Return the symbol's own file, its files of one day each, or none."""
        key, listed = spelling(symbol), as_listed(symbol) if is_rate(symbol) else symbol
        paths = (
            self._by_name.get(key)
            or self._by_symbol.get(spelling(listed))
            or self._by_word.get(key)
            or self.in_headers.get(listed, [])
        )
        if len({_day_pattern(path) or path for path in paths}) > 1:
            raise InputError(
                f"{symbol} could be in {' or '.join(map(str, paths[:MAX_PLACES]))}. "
                f"Name the right one {symbol}.csv, or {name_the_file(symbol)}."
            )
        return tuple(paths)


def _is_named_for_it(path: Path, contents: Contents) -> bool:
    """Tell whether a file shows one symbol, which is a word of its name, exchange aside."""
    if len(contents.symbols) != 1:
        return False
    (symbol,) = contents.symbols
    if is_rate(symbol):
        return symbol == obvious_symbol(path.stem)
    words = {spelling(word).partition("-")[0] for word in candidates(path.stem)}
    return spelling(symbol).partition("-")[0] in words


def _to_join(files: Mapping[Path, Contents], config: FilesConfig) -> list[Path]:
    """Return the files with a column of symbols that are no one symbol's own.

    A day's file counts with those named like it, so that a fault in it is not a missing day.
    """
    patterns = {path: _day_pattern(path) for path in files}
    alike = Counter(filter(None, patterns.values()))

    def is_listing(path: Path, contents: Contents) -> bool:
        if not contents.has_symbol_column or _is_named_for_it(path, contents):
            return False
        symbol = obvious_symbol(path.stem)
        if not symbol or symbol.isdigit() or contents.only_rates or alike[patterns[path]] > 1:
            return True
        return has_several_symbols_a_day(path, config)

    listing = {path for path, contents in files.items() if is_listing(path, contents)}
    of_days = {patterns[path] for path in listing} - {""}
    return [path for path in files if path in listing or patterns[path] in of_days]


def _day_pattern(path: Path) -> str:
    """Return what the names of a series of days have in common, or a blank if it has no day."""
    return re.sub(r"\d", "0", path.stem) if day_in_name(path.stem) else ""
