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
from trader_plugins.feeds.files.header import MAX_TITLE_LINES, FileHeader, cells_of, find_header
from trader_plugins.feeds.files.messages import MAX_PLACES, is_parquet, setting_advice
from trader_plugins.feeds.files.names import (
    comparable_spelling,
    day_in_name,
    kind_in_name,
    parse_symbol,
    rate_in_name,
    symbol_candidates,
    symbol_in_name,
)
from trader_plugins.feeds.files.rates import (
    UnclearRateError,
    canonical_rate,
    is_rate,
    rates_in_headings,
)
from trader_plugins.feeds.files.schemas import BARS, OHLC, RATES, Schema

_TOP_BYTES = 2**17


@dataclass(frozen=True)
class FileContents:
    """What the first lines of a price file show that it holds."""

    symbols: set[str] = field(default_factory=set)
    """Those in its header, or the first in its column of symbols."""
    has_symbol_column: bool = False
    has_bars: bool = False
    only_rates: bool = False
    unclear_rates: str = ""
    """The error message, if a heading leaves open which way round its rate is."""


def price_schema(path: Path, config: FilesConfig, *, of_rates: bool) -> Schema:
    """Return the columns to look for in a price file: those of bars, or of exchange rates."""
    if not of_rates:
        return BARS.preferring(config.columns)
    given = [canonical_rate(symbol) for symbol, file in config.symbol_files.items() if file == path]
    named = given[0] if len(given) == 1 else rate_in_name(path.stem)
    return replace(
        RATES.preferring(config.columns),
        rates_in=lambda headings: rates_in_headings(headings, path.stem, named, config.rates_per),
    )


def contents_of(path: Path, config: FilesConfig) -> FileContents:
    """Read the top of a file, and return what it holds.

    A faulty file gives an empty result here, and is refused once it is read in full.
    """
    schema = price_schema(path, config, of_rates=True)
    is_of_one_day = bool(day_in_name(path.stem))
    layouts = [schema.required]
    if is_of_one_day:  # The name can stand in for a column of dates.
        layouts.insert(0, ("symbol", "close"))
    for required in layouts:
        try:
            header, first = _read_top(path, replace(schema, required=required))
        except UnclearRateError as error:
            return FileContents(unclear_rates=str(error))
        except InputError:
            continue
        cells = header.tickers if header.tickers_are_labelled else ()
        symbols = {
            canonical_rate(symbol) for symbol in map(parse_symbol, [*cells, first]) if symbol
        }
        has_bars = header.columns.keys() >= set(OHLC)
        only_rates = not has_bars and bool(symbols) and all(map(is_rate, symbols))
        if has_bars or only_rates or is_of_one_day:
            return FileContents(symbols, "symbol" in header.columns, has_bars, only_rates)
    return FileContents()


def has_several_symbols_a_day(path: Path, config: FilesConfig) -> bool:
    """Tell whether a file lists several symbols on a typical day.

    One company's file can have several symbols too, but one after the other.
    """
    from trader_plugins.feeds.files.cells import distinct
    from trader_plugins.feeds.files.reading import read_tables

    fields = {field: BARS.headings[field] for field in ("symbol", "date")}
    try:
        (table,) = read_tables(path, Schema(fields, ("symbol",)).preferring(config.columns))
    except InputError:
        return False
    counts = {field: len(distinct(cells)[0]) for field, cells in table.columns.items()}
    return counts["symbol"] > 1 and len(table.lines) >= 1.5 * counts.get("date", 1)


def _read_top(path: Path, schema: Schema) -> tuple[FileHeader, str]:
    """Return a file's header, and the first cell in its column of symbols, or else a blank."""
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


def symbol_files_advice(symbol: str = "SYMBOL") -> str:
    """Return the advice to name a symbol's file in the `symbol_files` setting."""
    return setting_advice(f'symbol_files = {{ "{symbol}" = "PATH" }}')


def price_files(config: FilesConfig) -> list[Path]:
    """Return the files in the `bars` folder. Beside CSV files, Parquet only adds new symbols."""
    paths = files_of("bars", config)
    if all(map(is_parquet, paths)):
        return paths
    taken = {None, *(symbol_in_name(path.stem) for path in paths if not is_parquet(path))}

    def adds_a_symbol(path: Path) -> bool:
        symbol = symbol_in_name(path.stem)
        return symbol not in taken and (not path.stem.islower() or is_rate(symbol or ""))

    return [path for path in paths if not is_parquet(path) or adds_a_symbol(path)]


def files_of(kind: str, config: FilesConfig) -> list[Path]:
    """Return a folder's CSV and Parquet files or, failing those, its .txt files.

    `kind` is the setting that names the folder: "bars", "news", "analyst" or "earnings".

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
    is_shared = folder in others
    if is_shared:
        paths = [path for path in paths if kind_in_name(path.stem) == kind]
    tables = [path for path in paths if path.suffix.lower() in (".csv", ".tsv") or is_parquet(path)]
    if found := tables or [path for path in paths if path.suffix.lower() == ".txt"]:
        return [path for path in found if path not in others]
    raise InputError(
        f"{folder} has no CSV or Parquet files{f' named for {kind}' if is_shared else ''}. "
        f"Save one for each symbol there, like {example}."
    )


class PriceCatalog:
    """An index from symbols to price files.

    A file holds the symbol in its name, unless its first lines show others.
    """

    def __init__(self, files: Mapping[Path, FileContents], config: FilesConfig) -> None:
        self.files = files
        self.joined = _files_to_join(files, config)
        """The files that are read as one table."""
        self.in_headers: defaultdict[str, list[Path]] = defaultdict(list)
        """For each symbol, the files that name it in their header and not in their name."""
        self._symbol_of: dict[Path, str | None] = {}
        self._by_name: defaultdict[str, list[Path]] = defaultdict(list)
        self._by_symbol: defaultdict[str, list[Path]] = defaultdict(list)
        self._by_word: defaultdict[str, list[Path]] = defaultdict(list)
        for path in sorted(files.keys() - self.joined):
            contents = files[path]
            has_tickers = contents.symbols and not contents.has_symbol_column
            if has_tickers and not _is_named_for_its_symbol(path, contents):
                for symbol in contents.symbols:
                    self.in_headers[symbol].append(path)
            elif not contents.unclear_rates:
                self._add_by_name(path)

    def _add_by_name(self, path: Path) -> None:
        """Index a file by its whole name, by the symbol in it, and by each word of it."""
        symbol = symbol_in_name(path.stem, has_bars=self.files[path].has_bars)
        self._symbol_of[path] = symbol
        self._by_name[comparable_spelling(path.stem)].append(path)
        if symbol:
            self._by_symbol[comparable_spelling(symbol)].append(path)
        words = set(symbol_candidates(path.stem))
        if symbol and is_rate(symbol):  # EUR_USD is not the fund USD.
            words = {word for word in words if canonical_rate(word) == symbol}
        for word in set(map(comparable_spelling, words)):
            self._by_word[word].append(path)

    def known_symbols(self) -> set[str]:
        """Return the symbols that the files' names and headers give clearly."""
        return {*filter(None, self._symbol_of.values()), *self.in_headers}

    def refuse_unclear_rates(self) -> None:
        """Raise if any file has a heading that leaves open which way round its rate is."""
        if messages := [
            contents.unclear_rates for contents in self.files.values() if contents.unclear_rates
        ]:
            raise InputError("\n".join(messages[:MAX_PLACES]))

    def symbols(self) -> set[str]:
        """Return the symbols that the files' names and headers give. Raise if one is unclear.

        The `joined` files, which are read as one table of many symbols, are not looked at.
        """
        self.refuse_unclear_rates()
        if unclear := self._describe_unclear_names():
            raise InputError(
                f"{unclear} "
                "Rename it like AAPL.csv, list the symbols under [universe], "
                f"or {symbol_files_advice()}."
            )
        return self.known_symbols()

    def describe_alternatives(self, symbol: str) -> str:
        """Return hints for a symbol with no file: similar symbols, and files of unclear name."""
        known = self.known_symbols()
        suggestion = suggest(symbol, known) if known else ""
        hints = " ".join(filter(None, [suggestion, self._describe_unclear_names()]))
        return hints or "Every file there is already used by another setting."

    def _describe_unclear_names(self) -> str:
        """Return a sentence that lists the files whose names give no symbol, or else a blank."""
        paths = [str(path) for path, symbol in self._symbol_of.items() if not symbol]
        if not paths:
            return ""
        return f"The name does not say which symbol is in {', '.join(paths[:MAX_PLACES])}."

    def find(self, symbol: str) -> tuple[Path, ...]:
        """Return the symbol's own file, or its files of one day each, or an empty tuple.

        Raise `InputError` if several unrelated files could be the symbol's.
        """
        key = comparable_spelling(symbol)
        listed = canonical_rate(symbol) if is_rate(symbol) else symbol
        paths = (
            self._by_name.get(key)
            or self._by_symbol.get(comparable_spelling(listed))
            or self._by_word.get(key)
            or self.in_headers.get(listed, [])
        )
        if len({_day_pattern(path) or path for path in paths}) > 1:
            raise InputError(
                f"{symbol} could be in {' or '.join(map(str, paths[:MAX_PLACES]))}. "
                f"Name the right one {symbol}.csv, or {symbol_files_advice(symbol)}."
            )
        return tuple(paths)


def _is_named_for_its_symbol(path: Path, contents: FileContents) -> bool:
    """Tell whether a file shows one symbol, which is a word of its name, exchange aside."""
    if len(contents.symbols) != 1:
        return False
    (symbol,) = contents.symbols
    if is_rate(symbol):
        return symbol == symbol_in_name(path.stem)
    words = {comparable_spelling(word).partition("-")[0] for word in symbol_candidates(path.stem)}
    return comparable_spelling(symbol).partition("-")[0] in words


def _files_to_join(files: Mapping[Path, FileContents], config: FilesConfig) -> list[Path]:
    """Return the files to read as one table: those that hold many symbols, named in a column.

    If a file for one day is among them, so are all that are named like it apart from the date. So a
    fault in one of those is reported, and is not taken for a missing day.
    """
    patterns = {path: _day_pattern(path) for path in files}
    alike = Counter(filter(None, patterns.values()))

    def is_shared(path: Path, contents: FileContents) -> bool:
        """Tell whether a file's symbols come from its column, and not from its name."""
        if not contents.has_symbol_column or _is_named_for_its_symbol(path, contents):
            return False
        symbol = symbol_in_name(path.stem)
        if not symbol or symbol.isdigit() or contents.only_rates or alike[patterns[path]] > 1:
            return True
        return has_several_symbols_a_day(path, config)

    shared = {path for path, contents in files.items() if is_shared(path, contents)}
    of_days = {patterns[path] for path in shared} - {""}
    return [path for path in files if path in shared or patterns[path] in of_days]


def _day_pattern(path: Path) -> str:
    """Return a dated name with its digits as zeros, such as EQ000000. Blank if it has no date."""
    return re.sub(r"\d", "0", path.stem) if day_in_name(path.stem) else ""
