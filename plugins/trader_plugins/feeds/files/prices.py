"""The `bars` path, a folder or one file. The readers and Arrow are imported only to parse."""

from datetime import date
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from trader_core import History, InputError, suggest
from trader_plugins.feeds.files.catalog import Catalog, name_the_file, price_files
from trader_plugins.feeds.files.config import FilesConfig
from trader_plugins.feeds.files.left_out import LeftOut
from trader_plugins.feeds.files.once import once
from trader_plugins.feeds.files.problems import MAX_PLACES, place

if TYPE_CHECKING:
    from trader_plugins.feeds.files.quotes import Quotes

_READING_RULES = 2
"""Raise this when a file that was read before would give other bars, so that caches follow."""


class PriceFiles:
    def __init__(self, path: Path, config: FilesConfig) -> None:
        self._path = path
        self._config = config
        self._is_folder = path.is_dir()
        self._settings = config.model_dump_json(
            exclude={"news", "analyst", "earnings", "symbol_files"}
        )
        self._left_out = LeftOut(path)
        self._renamed: set[str] = set()
        self._catalog = once(self._list_files)
        self._only_file = once(lambda: self._read(path))
        self._flawed = lru_cache(4)(self._quotes)
        self._only_file_state = once(lambda: _state(path))

    def symbols(self) -> list[str]:
        named = set() if self._is_folder else set(filter(None, self._only_file()))
        if not named:
            found = self._catalog().symbols()
        elif None in self._only_file() and not self._path.stem.islower():
            found = self._catalog().known_symbols() or named
        else:
            found = named
        return sorted(found | self._config.symbol_files.keys())

    def history(self, symbol: str) -> History:
        from trader_plugins.feeds.files.history import to_history

        return to_history(symbol, self._quotes(symbol), self._config)

    def revision(self, symbol: str) -> str:
        path = self._file(symbol)
        # The only file is read once, so its token must not move on while its rows stay.
        state = self._only_file_state() if path == self._path else _state(path)
        return f"{symbol} {state} {self._settings} {_READING_RULES}"

    def locate(self, symbol: str, day: date) -> str | None:
        quotes = self._flawed(symbol)
        lines = quotes.lines[quotes.days == np.datetime64(day)].tolist()[:MAX_PLACES]
        more = "".join(f" and {line}" for line in lines[1:])
        return place(quotes.path, lines[0]) + more if lines else str(quotes.path)

    def warnings(self) -> list[str]:
        return [*self._left_out.warnings(), *sorted(self._renamed)]

    def _list_files(self) -> Catalog:
        config = self._config
        claimed = {config.news, config.analyst, config.earnings, *config.symbol_files.values()}
        return Catalog(price_files(config) if self._is_folder else {self._path}.difference(claimed))

    def _file(self, symbol: str) -> Path:
        if path := self._config.symbol_files.get(symbol):
            return path
        return self._named_file(symbol) if self._is_folder else self._path

    def _named_file(self, symbol: str) -> Path:
        if path := self._catalog().find(symbol):
            return path
        raise InputError(
            f"{self._path}: no file is named for {symbol}. "
            f"{self._catalog().alternatives(symbol)} "
            f"Name its file {symbol}.csv, or {name_the_file(symbol)}."
        )

    def _read(self, path: Path) -> "dict[str | None, Quotes]":
        from trader_plugins.feeds.files.quotes import read_quotes

        return read_quotes(path, self._config, self._left_out)

    def _quotes(self, symbol: str) -> "Quotes":
        path = self._file(symbol)
        if path == self._path:
            self._only_file_state()
        found = self._only_file() if path == self._path else self._read(path)
        if symbol in found:
            return found[symbol]
        named = list(filter(None, found))
        if symbol in self._config.symbol_files and len(named) <= 1:
            return next(iter(found.values()))
        if None in found and self._named_file(symbol):
            if named and named[0].partition(".")[0] != symbol:
                self._renamed.add(
                    f"{path.name} is read as {symbol}, though its header names {named[0]}."
                )
            return found[None]
        raise InputError(f"{path} has no prices for {symbol}. {suggest(symbol, named)}")


def _state(path: Path) -> str:
    try:
        stat = path.stat()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    return f"{stat.st_dev} {stat.st_ino} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
