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
    Catalog,
    Contents,
    contents_of,
    name_the_file,
    price_files,
    price_schema,
)
from trader_plugins.feeds.files.config import FilesConfig
from trader_plugins.feeds.files.messages import MAX_PLACES, LeftOut, origin, place
from trader_plugins.feeds.files.names import is_plain_symbol, rate_in_name
from trader_plugins.feeds.files.rates import as_listed, is_rate

if TYPE_CHECKING:
    from trader_plugins.feeds.files.price_rows import Quotes

    BySymbol = dict[str | None, Quotes]

_READING_RULES = 4
"""Raise this when a file that was read before would give other bars, so that caches follow."""

T = TypeVar("T")


class PriceFiles:
    def __init__(self, path: Path, config: FilesConfig) -> None:
        self._path = path
        self._config = config
        self._is_folder = path.is_dir()
        self._settings = config.model_dump_json(
            exclude={"news", "analyst", "earnings", "symbol_files"}
        )
        given = config.symbol_files
        self._symbol_files = {as_listed(symbol): given[symbol] for symbol in given} | given
        self._left_out = LeftOut(path)
        self._renamed: set[str] = set()
        self._catalog = once(self._list_files)
        self._flawed = lru_cache(4)(self._quotes)
        # What serves many symbols is read once, so its token must not move on while its rows stay.
        self._shared_state = once(lambda: _state_of(self._shared_files()))
        self._shared_bars = once(partial(self._read_shared, of_rates=False))
        self._shared_rates = once(partial(self._read_shared, of_rates=True))
        self._wide = lru_cache(4)(self._read)

    def symbols(self) -> list[str]:
        catalog = self._catalog()
        if self._is_folder:
            found = catalog.symbols()
            if catalog.joined:
                found.update(filter(None, self._shared_bars()))
        else:
            rows = self._shared_rates() if self._is_a_file_of_rates() else self._shared_bars()
            if not (found := set(filter(None, rows))):
                found = catalog.symbols()
            elif None in rows and not self._path.stem.islower():
                found = catalog.known_symbols() or found
        return sorted(set(map(as_listed, found | self._symbol_files.keys())))

    def history(self, symbol: str) -> History:
        from trader_plugins.feeds.files.history import to_history

        return to_history(symbol, self._quotes(symbol), self._config)

    def revision(self, symbol: str) -> str:
        paths = self._own_files(symbol)
        state = _state_of(paths) if paths else self._shared_state()
        return f"{symbol} {state} {self._settings} {_READING_RULES}"

    def locate(self, symbol: str, day: date) -> str | None:
        quotes = self._flawed(symbol)
        lines = quotes.lines[quotes.days == np.datetime64(day)].tolist()[:MAX_PLACES]
        if not lines:
            return str(quotes.path)
        (first, _), *others = (origin(quotes.path, line) for line in lines)
        more = [str(line) if path == first else place(path, line) for path, line in others]
        return " and ".join([place(quotes.path, lines[0]), *more])

    def warnings(self) -> list[str]:
        return [*self._left_out.warnings(), *sorted(self._renamed)]

    def _list_files(self) -> Catalog:
        config = self._config
        if not self._is_folder:
            claimed = {config.news, config.analyst, config.earnings, *config.symbol_files.values()}
            contents = Contents(has_bars=contents_of(self._path, config).has_bars)
            return Catalog(dict.fromkeys({self._path}.difference(claimed), contents), config)
        files = {
            path: Contents() if is_plain_symbol(path.stem) else contents_of(path, config)
            for path in price_files(config)
        }
        return Catalog(files, config)

    def _is_a_file_of_rates(self) -> bool:
        contents = contents_of(self._path, self._config)
        rate = rate_in_name(self._path.stem, has_bars=contents.has_bars)
        return contents.only_rates or bool(contents.doubt) or rate is not None

    def _own_files(self, symbol: str) -> tuple[Path, ...]:
        """Return the symbol's own files. One that has none is in those that all symbols share."""
        if path := self._symbol_files.get(symbol):
            return () if path == self._path else (path,)
        if not self._is_folder:
            return ()
        return self._catalog().find(symbol) if self._catalog().joined else self._named_files(symbol)

    def _named_files(self, symbol: str) -> tuple[Path, ...]:
        if paths := self._catalog().find(symbol):
            return paths
        if is_rate(symbol):
            self._catalog().refuse_unclear_rates()
        raise InputError(
            f"{self._path}: no file is named for {symbol}. "
            f"{self._catalog().alternatives(symbol)} "
            f"Name its file {symbol}.csv, or {name_the_file(symbol)}."
        )

    def _shared_files(self) -> Sequence[Path]:
        return self._catalog().joined if self._is_folder else [self._path]

    def _read_shared(self, *, of_rates: bool) -> "BySymbol":
        from trader_plugins.feeds.files.price_rows import read_quotes

        self._shared_state()
        if not self._is_folder:
            return self._read((self._path,), of_rates=of_rates)
        catalog, config = self._catalog(), self._config
        schemas = {
            path: price_schema(path, config, of_rates=catalog.files[path].only_rates)
            for path in catalog.joined
        }
        return read_quotes(schemas, config, self._left_out, joined=True)

    def _read(
        self, paths: tuple[Path, ...], *, of_rates: bool, owner: str | None = None
    ) -> "BySymbol":
        from trader_plugins.feeds.files.price_rows import read_quotes

        schemas = {path: price_schema(path, self._config, of_rates=of_rates) for path in paths}
        joined = len(paths) > 1
        return read_quotes(schemas, self._config, self._left_out, joined=joined, owner=owner)

    def _quotes(self, symbol: str) -> "Quotes":
        paths = self._own_files(symbol)
        found = self._rows_in(paths, symbol)
        if quotes := _under_its_name(symbol, found) or self._by_the_file(symbol, paths, found):
            return quotes
        if self._is_in_header(symbol, paths):
            raise NoCoverage(f"its column in {paths[0].name} is blank")
        named = set(filter(None, found))
        if self._is_folder and not paths:
            named |= self._catalog().known_symbols()
        path = paths[0] if paths else self._path
        raise InputError(f"{path} has no prices for {symbol}. {suggest(symbol, named)}")

    def _rows_in(self, paths: tuple[Path, ...], symbol: str) -> "BySymbol":
        """Read a symbol's own files or, if it has none, the shared ones."""
        if self._is_in_header(symbol, paths):
            return self._wide(paths, of_rates=is_rate(symbol))
        if paths:
            return self._read(paths, of_rates=is_rate(symbol), owner=symbol)
        if is_rate(symbol) and not self._is_folder:
            return self._shared_rates()
        return self._shared_bars()

    def _is_in_header(self, symbol: str, paths: tuple[Path, ...]) -> bool:
        if not (self._is_folder and paths):
            return False
        listed = as_listed(symbol) if is_rate(symbol) else symbol
        return paths[0] in self._catalog().in_headers.get(listed, ())

    def _by_the_file(
        self, symbol: str, paths: tuple[Path, ...], found: "BySymbol"
    ) -> "Quotes | None":
        """Return the rows that are the symbol's by a setting, or by the name of their file."""
        named = list(filter(None, found))
        if is_rate(symbol) and any(is_rate(as_listed(name)) for name in named):
            return None
        if symbol in self._symbol_files and len(named) <= 1:
            return next(iter(found.values()))
        if None in found:
            path, *_ = paths or self._named_files(symbol)
            if named and named[0].partition(".")[0] != symbol:
                self._renamed.add(
                    f"{path.name} is read as {symbol}, though its header names {named[0]}."
                )
        return found.get(None)


def _under_its_name(symbol: str, found: "BySymbol") -> "Quotes | None":
    """Return the rows that name the symbol. A rate has several spellings."""
    if symbol in found or not is_rate(symbol):
        return found.get(symbol)
    return next((found[n] for n in found if n and as_listed(n) == as_listed(symbol)), None)


def _state_of(paths: Sequence[Path]) -> str:
    states = "\n".join(f"{path.name!a} {_state(path)}" for path in paths)
    return hashlib.sha256(states.encode()).hexdigest()


def _state(path: Path) -> str:
    try:
        stat = path.stat()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    return f"{stat.st_dev} {stat.st_ino} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"


def once(compute: Callable[[], T]) -> Callable[[], T]:
    """Run `compute` on first use, while other threads wait. A failure is not remembered."""
    lock, cached = Lock(), cache(compute)

    def value() -> T:
        with lock:
            return cached()

    return value
