"""The `bars` path, a folder or one file. The readers and Arrow are imported only to parse."""

import hashlib
from datetime import date
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from trader_core import History, InputError, NoCoverage, suggest
from trader_plugins.feeds.files.catalog import Catalog, name_the_file, price_files
from trader_plugins.feeds.files.config import FilesConfig
from trader_plugins.feeds.files.contents import Contents, contents_of, price_schema
from trader_plugins.feeds.files.left_out import LeftOut
from trader_plugins.feeds.files.names import is_plain_symbol
from trader_plugins.feeds.files.once import once
from trader_plugins.feeds.files.problems import MAX_PLACES, origin, place
from trader_plugins.feeds.files.rates import as_listed, is_rate, rate_in_name

if TYPE_CHECKING:
    from trader_plugins.feeds.files.quotes import Quotes

    BySymbol = dict[str | None, Quotes]

_READING_RULES = 3
"""Raise this when a file that was read before would give other bars, so that caches follow."""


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
        self._shared_state = once(self._state_of_shared)
        self._shared = {
            of_rates: once(partial(self._read_shared, of_rates)) for of_rates in (False, True)
        }
        self._wide = lru_cache(4)(self._read)

    def symbols(self) -> list[str]:
        catalog = self._catalog()
        if self._is_folder:
            found = catalog.symbols()
            if catalog.joined:
                found.update(filter(None, self._shared[False]()))
        else:
            contents = contents_of(self._path, self._config)
            of_rates = contents.only_rates or contents.doubt or rate_in_name(self._path.stem)
            rows = self._shared[bool(of_rates)]()
            if not (found := set(filter(None, rows))):
                found = catalog.symbols()
            elif None in rows and not self._path.stem.islower():
                found = catalog.known_symbols() or found
        return sorted(set(map(as_listed, found | self._symbol_files.keys())))

    def history(self, symbol: str) -> History:
        from trader_plugins.feeds.files.history import to_history

        return to_history(symbol, self._quotes(symbol), self._config)

    def revision(self, symbol: str) -> str:
        path = self._file(symbol)
        state = self._shared_state() if path == self._path else _state(path)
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
            return Catalog(dict.fromkeys({self._path}.difference(claimed), Contents()))
        return Catalog(
            {
                path: Contents() if is_plain_symbol(path.stem) else contents_of(path, config)
                for path in price_files(config)
            }
        )

    def _file(self, symbol: str) -> Path:
        """Return the symbol's own file, or else the `bars` path for what all symbols share."""
        if path := self._symbol_files.get(symbol):
            return path
        if not self._is_folder:
            return self._path
        if self._catalog().joined:
            return self._catalog().find(symbol) or self._path
        return self._named_file(symbol)

    def _named_file(self, symbol: str) -> Path:
        if path := self._catalog().find(symbol):
            return path
        if is_rate(symbol):
            self._catalog().refuse_unclear_rates()
        raise InputError(
            f"{self._path}: no file is named for {symbol}. "
            f"{self._catalog().alternatives(symbol)} "
            f"Name its file {symbol}.csv, or {name_the_file(symbol)}."
        )

    def _state_of_shared(self) -> str:
        paths = self._catalog().joined if self._is_folder else [self._path]
        states = "\n".join(f"{path.name!a} {_state(path)}" for path in paths)
        return hashlib.sha256(states.encode()).hexdigest()

    def _read_shared(self, of_rates: bool) -> "BySymbol":
        from trader_plugins.feeds.files.quotes import read_quotes

        self._shared_state()
        if not self._is_folder:
            return self._read(self._path, of_rates)
        catalog, config = self._catalog(), self._config
        schemas = {
            path: price_schema(path, config, of_rates=catalog.files[path].only_rates)
            for path in catalog.joined
        }
        return read_quotes(schemas, config, self._left_out, joined=True)

    def _read(self, path: Path, of_rates: bool) -> "BySymbol":
        from trader_plugins.feeds.files.quotes import read_quotes

        schemas = {path: price_schema(path, self._config, of_rates=of_rates)}
        return read_quotes(schemas, self._config, self._left_out, joined=False)

    def _quotes(self, symbol: str) -> "Quotes":
        path, of_rates = self._file(symbol), is_rate(symbol)
        listed = as_listed(symbol) if of_rates else symbol
        is_in_header = self._is_folder and path in self._catalog().in_headers.get(listed, ())
        if path == self._path:
            found = self._shared[of_rates and not self._is_folder]()
        else:
            found = (self._wide if is_in_header else self._read)(path, of_rates)
        if symbol in found:
            return found[symbol]
        named = list(filter(None, found))
        for name in named:
            if as_listed(name) == listed:
                return found[name]
        if is_in_header:
            raise NoCoverage(f"its column in {path.name} is blank")
        is_another_rate = any(is_rate(as_listed(name)) for name in named) and of_rates
        if symbol in self._symbol_files and len(named) <= 1 and not is_another_rate:
            return next(iter(found.values()))
        if None in found and not is_another_rate and self._named_file(symbol):
            if named and named[0].partition(".")[0] != symbol:
                self._renamed.add(
                    f"{path.name} is read as {symbol}, though its header names {named[0]}."
                )
            return found[None]
        if path == self._path and self._is_folder:
            named += self._catalog().known_symbols()
        raise InputError(f"{path} has no prices for {symbol}. {suggest(symbol, named)}")


def _state(path: Path) -> str:
    try:
        stat = path.stat()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    return f"{stat.st_dev} {stat.st_ino} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
