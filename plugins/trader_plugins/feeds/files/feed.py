"""The feed's entry: each call goes to a reader, which is imported and built on first use."""

from collections.abc import Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from trader_core import AsOf, Columns, Feed, Headline, History, InputError, Ratings
from trader_plugins.feeds.files.config import KINDS, FilesConfig
from trader_plugins.feeds.files.messages import require_exists, setting_advice
from trader_plugins.feeds.files.prices import PriceFiles, once

if TYPE_CHECKING:
    from trader_plugins.feeds.files.context import AnalystFiles, EarningsFiles
    from trader_plugins.feeds.files.news import NewsFiles
    from trader_plugins.feeds.files.own_table import OwnTable

_SMALL_TABLE = 2**18  # bytes


class _FileReader(Protocol):
    """A reader of one kind of file, which may have warnings about what it has read."""

    def warnings(self) -> list[str]:
        """Return sentences for the user about the files read so far, such as on rows left out."""


R = TypeVar("R", bound=_FileReader)


class FilesFeed(Feed):
    """Bars, news, analyst ratings, earnings dates and tables from your own CSV or Parquet files."""

    name = "files"
    version = "1"
    Config = FilesConfig
    config: FilesConfig

    def __init__(self, config: FilesConfig | None = None) -> None:
        super().__init__(config)
        for key in KINDS:
            if path := getattr(self.config, key):
                require_exists(path, f"feeds.files.{key}: ")
        for symbol, path in self.config.symbol_files.items():
            require_exists(path, f"feeds.files.symbol_files.{symbol}: ")
        for name, path in self.config.tables.items():
            require_exists(path, f"feeds.files.tables.{name}: ")
        self._readers: list[_FileReader] = []
        self._prices = once(lambda: self._register(PriceFiles(self._path("bars"), self.config)))
        self._news = once(self._read_news)
        self._analyst = once(self._read_analyst)
        self._earnings = once(self._read_earnings)

    def symbols(self) -> list[str]:
        """Return every symbol that the price files hold, sorted."""
        return self._prices().symbols()

    def bars(self, symbol: str, start: date) -> History:
        """Return all of a symbol's bars and corporate actions in the files. `start` is ignored."""
        return self._prices().history(symbol)

    def bars_revision(self, symbol: str) -> str:
        """Return a token that changes when the symbol's files, or the way to read them, do."""
        return self._prices().revision(symbol)

    def locate(self, symbol: str, day: date) -> str | None:
        """Return the file and line of a symbol's bar on a day, for the user to correct it."""
        return self._prices().locate(symbol, day)

    def news(self, symbol: str, as_of: AsOf, limit: int) -> list[Headline]:
        """Return the last `limit` headlines by `as_of`, newest first.

        Raise `NoCoverage` if the files do not cover the symbol at that moment.
        """
        return self._news().latest(symbol, as_of.time, limit)

    def analyst(self, symbol: str, as_of: AsOf) -> Ratings:
        """Return the last ratings by that day. Raise `NoCoverage` if none is within a year."""
        return self._analyst().latest(symbol, as_of.day)

    def earnings(self, symbol: str, as_of: AsOf) -> list[date]:
        """Return the earnings dates up to 90 days after that day, past ones too.

        Raise `NoCoverage` if none is within 90 days of it, either way.
        """
        return self._earnings().known(symbol, as_of.day)

    def table(self, name: str) -> Sequence[Mapping[str, Any]]:
        """Return the rows of one of the user's own tables.

        A small table is read now, so that a mistake in it stops the command. A large one is read on
        first use.
        """
        path = self.config.tables[name]
        columns = Columns(lambda: self._read_table(path).columns)
        return list(columns) if path.stat().st_size <= _SMALL_TABLE else columns

    def warnings(self) -> Sequence[str]:
        """Return what the user should know of the files read so far, such as rows left out."""
        return [warning for reader in self._readers for warning in reader.warnings()]

    def _register(self, reader: R) -> R:
        """Add a reader to those whose warnings are reported, and return it."""
        self._readers.append(reader)
        return reader

    def _path(self, key: str) -> Path:
        """Return the path under a key of `[feeds.files]`, or raise if the key is not set."""
        path: Path | None = getattr(self.config, key)
        if path is None:
            advice = setting_advice(f'{key} = "PATH"')
            raise InputError(f"The files feed has no {key} to read: {advice}.")
        return path

    def _read_news(self) -> "NewsFiles":
        """Read the configured news files."""
        from trader_plugins.feeds.files.news import NewsFiles

        return self._register(NewsFiles(self._path("news"), self.config))

    def _read_analyst(self) -> "AnalystFiles":
        """Read the configured files of analysts' ratings."""
        from trader_plugins.feeds.files.context import AnalystFiles

        return self._register(AnalystFiles(self._path("analyst"), self.config))

    def _read_earnings(self) -> "EarningsFiles":
        """Read the configured files of earnings dates."""
        from trader_plugins.feeds.files.context import EarningsFiles

        return self._register(EarningsFiles(self._path("earnings"), self.config))

    def _read_table(self, path: Path) -> "OwnTable":
        """Read one of the user's own tables."""
        from trader_plugins.feeds.files.own_table import OwnTable

        return self._register(OwnTable(path, self.config))
