"""Serves the `bars` path, a folder or one file. Arrow is imported only when a file is parsed."""

import hashlib
from collections.abc import Callable, Sequence
from datetime import date
from functools import cache, lru_cache, partial
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from trader_core import History, InputError, NoCoverage, suggest
from trader_plugins.feeds.files.catalog import (
    FileContents,
    PriceCatalog,
    contents_of,
    price_files,
    price_schema,
    symbol_files_advice,
)
from trader_plugins.feeds.files.config import FilesConfig
from trader_plugins.feeds.files.messages import (
    MAX_PLACES,
    LeftOutRows,
    describe_line,
    file_and_line,
)
from trader_plugins.feeds.files.names import is_plain_symbol, rate_in_name
from trader_plugins.feeds.files.rates import canonical_rate, is_rate

if TYPE_CHECKING:
    from trader_plugins.feeds.files.price_rows import PriceRows

    BySymbol = dict[str | None, PriceRows]
    """Under None are the rows whose symbol only the name of their file can give."""

_READING_RULES = 4
"""Raise this when a file that was read before would give other bars, so that caches follow."""

T = TypeVar("T")


class PriceFiles:
    """The price files of a feed: finds each symbol's files, and reads its history from them."""

    def __init__(self, path: Path, config: FilesConfig) -> None:
        self._path = path
        self._config = config
        self._is_folder = path.is_dir()
        self._settings = config.model_dump_json(
            exclude={"news", "analyst", "earnings", "symbol_files"}
        )
        given = config.symbol_files
        self._symbol_files = {canonical_rate(symbol): given[symbol] for symbol in given} | given
        self._left_out = LeftOutRows(path)
        self._name_warnings: set[str] = set()
        self._catalog = once(self._build_catalog)
        self._recent_rows = lru_cache(4)(self._rows_of)
        # What serves many symbols is read once, so its token must not move on while its rows stay.
        self._shared_state = once(lambda: _state_hash(self._shared_files()))
        self._shared_bars = once(partial(self._read_shared, of_rates=False))
        self._shared_rates = once(partial(self._read_shared, of_rates=True))
        self._read_cached = lru_cache(4)(self._read)

    def symbols(self) -> list[str]:
        """Return every symbol that the files or the `symbol_files` setting hold, sorted."""
        catalog = self._catalog()
        if self._is_folder:
            found = catalog.symbols()
            if catalog.joined:
                found.update(filter(None, self._shared_bars()))
        else:
            rows = self._shared_rates() if self._is_a_file_of_rates() else self._shared_bars()
            found = set(filter(None, rows))
            if not found:
                found = catalog.symbols()
            elif None in rows and not self._path.stem.islower():
                found = catalog.known_symbols() or found
        return sorted(set(map(canonical_rate, found | self._symbol_files.keys())))

    def history(self, symbol: str) -> History:
        """Return a symbol's bars and corporate actions, from whichever files have them."""
        from trader_plugins.feeds.files.history import to_history

        return to_history(symbol, self._rows_of(symbol), self._config)

    def revision(self, symbol: str) -> str:
        """Return a token that changes when the symbol's files, or the way to read them, do."""
        paths = self._own_files(symbol)
        state = _state_hash(paths) if paths else self._shared_state()
        return f"{symbol} {state} {self._settings} {_READING_RULES}"

    def locate(self, symbol: str, day: date) -> str | None:
        """Return the files and lines of a symbol's rows for a day, or the path if it has none."""
        price_rows = self._recent_rows(symbol)
        lines = price_rows.lines[price_rows.days == np.datetime64(day)].tolist()[:MAX_PLACES]
        if not lines:
            return str(price_rows.path)
        (first, _), *others = (file_and_line(price_rows.path, line) for line in lines)
        more = [str(line) if path == first else describe_line(path, line) for path, line in others]
        return " and ".join([describe_line(price_rows.path, lines[0]), *more])

    def warnings(self) -> list[str]:
        """Return sentences on rows left out, and on headers that name an unexpected symbol."""
        return [*self._left_out.warnings(), *sorted(self._name_warnings)]

    def _build_catalog(self) -> PriceCatalog:
        """Index the price files. In a folder, those with a plain name like AAPL are not opened."""
        config = self._config
        if not self._is_folder:
            claimed = {config.news, config.analyst, config.earnings, *config.symbol_files.values()}
            contents = FileContents(has_bars=contents_of(self._path, config).has_bars)
            return PriceCatalog(dict.fromkeys({self._path}.difference(claimed), contents), config)
        files = {
            path: FileContents() if is_plain_symbol(path.stem) else contents_of(path, config)
            for path in price_files(config)
        }
        return PriceCatalog(files, config)

    def _is_a_file_of_rates(self) -> bool:
        """Tell whether the single `bars` file holds exchange rates, by its name or its top."""
        contents = contents_of(self._path, self._config)
        rate = rate_in_name(self._path.stem, has_bars=contents.has_bars)
        return contents.only_rates or bool(contents.unclear_rates) or rate is not None

    def _own_files(self, symbol: str) -> tuple[Path, ...]:
        """Return the symbol's own files, or none if it must be looked for in the shared ones."""
        if path := self._symbol_files.get(symbol):
            return () if path == self._path else (path,)
        if not self._is_folder:
            return ()
        if self._catalog().joined:
            return self._catalog().find(symbol)
        return self._named_files(symbol)

    def _named_files(self, symbol: str) -> tuple[Path, ...]:
        """Return the files that are named for a symbol. Raise, with advice, if there are none."""
        if paths := self._catalog().find(symbol):
            return paths
        if is_rate(symbol):
            self._catalog().refuse_unclear_rates()
        raise InputError(
            f"{self._path}: no file is named for {symbol}. "
            f"{self._catalog().describe_alternatives(symbol)} "
            f"Name its file {symbol}.csv, or {symbol_files_advice(symbol)}."
        )

    def _shared_files(self) -> Sequence[Path]:
        """Return the files that hold many symbols: a folder's joined files, or the single file."""
        return self._catalog().joined if self._is_folder else [self._path]

    def _read_shared(self, *, of_rates: bool) -> "BySymbol":
        """Read the files that hold many symbols, and return each symbol's rows.

        With `of_rates`, a single `bars` file is read as exchange rates.
        """
        from trader_plugins.feeds.files.price_rows import read_price_rows

        self._shared_state()
        if not self._is_folder:
            return self._read((self._path,), of_rates=of_rates)
        catalog, config = self._catalog(), self._config
        schemas = {
            path: price_schema(path, config, of_rates=catalog.files[path].only_rates)
            for path in catalog.joined
        }
        return read_price_rows(schemas, config, self._left_out, joined=True)

    def _read(
        self, paths: tuple[Path, ...], *, of_rates: bool, owner: str | None = None
    ) -> "BySymbol":
        """Read files as one table, of bars or (`of_rates`) exchange rates. Return rows by symbol.

        Of several files, those that name no symbol are of the symbol `owner`.
        """
        from trader_plugins.feeds.files.price_rows import read_price_rows

        schemas = {path: price_schema(path, self._config, of_rates=of_rates) for path in paths}
        joined = len(paths) > 1
        return read_price_rows(schemas, self._config, self._left_out, joined=joined, owner=owner)

    def _rows_of(self, symbol: str) -> "PriceRows":
        """Return a symbol's rows from whichever files hold them, or raise if none does."""
        paths = self._own_files(symbol)
        found = self._read_files_of(paths, symbol)
        price_rows = _rows_naming(symbol, found) or self._rows_by_file_name(symbol, paths, found)
        if price_rows:
            return price_rows
        if self._is_in_header(symbol, paths):
            raise NoCoverage(f"its column in {paths[0].name} is blank")
        named = set(filter(None, found))
        if self._is_folder and not paths:
            named |= self._catalog().known_symbols()
        path = paths[0] if paths else self._path
        raise InputError(f"{path} has no prices for {symbol}. {suggest(symbol, named)}")

    def _read_files_of(self, paths: tuple[Path, ...], symbol: str) -> "BySymbol":
        """Read a symbol's own files or, if it has none, the shared ones."""
        if self._is_in_header(symbol, paths):
            return self._read_cached(paths, of_rates=is_rate(symbol))
        if paths:
            return self._read(paths, of_rates=is_rate(symbol), owner=symbol)
        if is_rate(symbol) and not self._is_folder:
            return self._shared_rates()
        return self._shared_bars()

    def _is_in_header(self, symbol: str, paths: tuple[Path, ...]) -> bool:
        """Tell whether the first of `paths` names the symbol in its header, not in its name."""
        if not (self._is_folder and paths):
            return False
        listed = canonical_rate(symbol) if is_rate(symbol) else symbol
        return paths[0] in self._catalog().in_headers.get(listed, ())

    def _rows_by_file_name(
        self, symbol: str, paths: tuple[Path, ...], found: "BySymbol"
    ) -> "PriceRows | None":
        """Return the rows that are the symbol's by their file's name or by `symbol_files`.

        `found` is what was read from `paths`, by symbol, with the rows that name none under None.

        None if there are no such rows. A header that names another symbol adds a warning.
        """
        named = list(filter(None, found))
        if is_rate(symbol) and any(is_rate(canonical_rate(name)) for name in named):
            return None
        if symbol in self._symbol_files and len(named) <= 1:
            return next(iter(found.values()))
        if None in found:
            path, *_ = paths or self._named_files(symbol)
            if named and named[0].partition(".")[0] != symbol:
                self._name_warnings.add(
                    f"{path.name} is read as {symbol}, though its header names {named[0]}."
                )
        return found.get(None)


def _rows_naming(symbol: str, found: "BySymbol") -> "PriceRows | None":
    """Return a symbol's entry in `found`, or None. An exchange rate matches in any spelling."""
    if symbol in found or not is_rate(symbol):
        return found.get(symbol)
    return next(
        (found[n] for n in found if n and canonical_rate(n) == canonical_rate(symbol)), None
    )


def _state_hash(paths: Sequence[Path]) -> str:
    """Return a hash that changes when any of the files is edited, renamed or replaced."""
    states = "\n".join(f"{path.name!a} {_file_state(path)}" for path in paths)
    return hashlib.sha256(states.encode()).hexdigest()


def _file_state(path: Path) -> str:
    """Return a file's identity, size and times of change, as text."""
    try:
        stat = path.stat()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    return f"{stat.st_dev} {stat.st_ino} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"


def once(compute: Callable[[], T]) -> Callable[[], T]:
    """Return a function that runs `compute` on its first call, and then gives the same result.

    Other threads wait for that call. A failure is not remembered.
    """
    lock, cached = Lock(), cache(compute)

    def value() -> T:
        with lock:
            return cached()

    return value
