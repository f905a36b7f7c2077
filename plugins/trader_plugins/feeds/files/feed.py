"""The feed. Each file is read on first use, and its reader is imported only then."""

from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING

from trader_core import AsOf, Feed, Headline, History, InputError, Ratings, suggest
from trader_plugins.feeds.files.config import FilesConfig
from trader_plugins.feeds.files.once import once
from trader_plugins.feeds.files.prices import PriceFiles
from trader_plugins.feeds.files.problems import setting

if TYPE_CHECKING:
    from trader_plugins.feeds.files.analyst import AnalystFile
    from trader_plugins.feeds.files.earnings import EarningsFile
    from trader_plugins.feeds.files.news import NewsFile


class FilesFeed(Feed):
    """Bars, news, analyst ratings and earnings dates from your own CSV files."""

    name = "files"
    version = "1"
    Config = FilesConfig
    config: FilesConfig

    def __init__(self, config: FilesConfig | None = None) -> None:
        super().__init__(config)
        for key in ("bars", "news", "analyst", "earnings"):
            if path := getattr(self.config, key):
                _require(key, path)
        for symbol, path in self.config.symbol_files.items():
            _require(f"symbol_files.{symbol}", path)
        self._prices = once(lambda: PriceFiles(self._path("bars"), self.config))
        self._news = once(self._read_news)
        self._analyst = once(self._read_analyst)
        self._earnings = once(self._read_earnings)

    def symbols(self) -> list[str]:
        return self._prices().symbols()

    def bars(self, symbol: str, start: date) -> History:
        return self._prices().history(symbol)

    def bars_revision(self, symbol: str) -> str:
        return self._prices().revision(symbol)

    def news(self, symbol: str, as_of: AsOf, limit: int) -> list[Headline]:
        return self._news().latest(symbol, as_of.time, limit)

    def analyst(self, symbol: str, as_of: AsOf) -> Ratings:
        return self._analyst().latest(symbol, as_of.day)

    def earnings(self, symbol: str, as_of: AsOf) -> list[date]:
        return self._earnings().known(symbol, as_of.day)

    def _path(self, key: str) -> Path:
        path: Path | None = getattr(self.config, key)
        if path is None:
            advice = setting(f'{key} = "PATH"')
            raise InputError(f"The files feed has no {key} to read: {advice}.")
        return path

    def _read_news(self) -> "NewsFile":
        from trader_plugins.feeds.files.news import NewsFile

        return NewsFile(self._path("news"), self.config)

    def _read_analyst(self) -> "AnalystFile":
        from trader_plugins.feeds.files.analyst import AnalystFile

        return AnalystFile(self._path("analyst"), self.config)

    def _read_earnings(self) -> "EarningsFile":
        from trader_plugins.feeds.files.earnings import EarningsFile

        return EarningsFile(self._path("earnings"), self.config)


def _require(key: str, path: Path) -> None:
    place = f"feeds.files.{key}"
    try:
        if path.exists():
            return
        missing = next(part for part in (path, *path.parents) if part.parent.is_dir())
        neighbours = [entry.name for entry in missing.parent.iterdir()]
    except OSError as error:
        raise InputError(f"{place}: {path}: {error.strerror}.") from None
    raise InputError(f"{place}: {path} does not exist. {suggest(missing.name, neighbours)}")
