"""Reads tidy CSV files."""

import csv
from collections import defaultdict
from datetime import date, datetime, timedelta
from functools import cache
from pathlib import Path

from trader_core import (
    AsOf,
    Bars,
    ConfigPath,
    Feed,
    Headline,
    History,
    InputError,
    NoCoverage,
    Ratings,
    Settings,
    read_text,
    suggest,
)

Row = dict[str, str]


def _rows(path: Path) -> list[Row]:
    return list(csv.DictReader(read_text(path, 2**28).lower().splitlines()))


@cache
def _by_symbol(path: Path) -> dict[str, list[Row]]:
    rows = defaultdict(list)
    for row in csv.DictReader(read_text(path, 2**28).splitlines(keepends=True)):
        rows[row["symbol"]].append(row)
    return rows


class FilesFeed(Feed):
    name = "files"
    version = "1"

    class Config(Settings):
        bars: ConfigPath | None = None
        news: ConfigPath | None = None
        analyst: ConfigPath | None = None
        earnings: ConfigPath | None = None

    def _path(self, key: str) -> Path:
        path: Path | None = getattr(self.config, key)
        if path is None or not path.exists():
            raise InputError(f"Set {key} under [feeds.files] to a path that exists.")
        return path

    def symbols(self) -> list[str]:
        return sorted(path.stem for path in self._path("bars").glob("*.csv"))

    def bars(self, symbol: str, start: date) -> History:
        path = self._path("bars") / f"{symbol}.csv"
        if not path.exists():
            raise InputError(f"{path} does not exist. {suggest(symbol, self.symbols())}")
        rows = _rows(path)
        days = [date.fromisoformat(row.get("date") or row["timestamp"]) for row in rows]
        names = ("open", "high", "low", "close", "volume")
        bars = Bars(days, *([float(row[name]) for row in rows] for name in names))
        if "split_coefficient" not in rows[0]:
            return History(bars, "adjusted")
        splits, dividends = (
            {d: float(r[name]) for d, r in zip(days, rows, strict=True) if float(r[name]) != none}
            for name, none in (("split_coefficient", 1), ("dividend_amount", 0))
        )
        return History(bars, "as_traded", splits, dividends, lists_splits=True)

    def news(self, symbol: str, as_of: AsOf, limit: int) -> list[Headline]:
        known = [
            Headline(row["headline"], published, row.get("source"), row.get("url"))
            for row in _by_symbol(self._path("news"))[symbol]
            if (published := datetime.fromisoformat(row["published_at"])) <= as_of.time
        ]
        return known[::-1][:limit]

    def analyst(self, symbol: str, as_of: AsOf) -> Ratings:
        for row in reversed(_by_symbol(self._path("analyst"))[symbol]):
            if (day := date.fromisoformat(row["as_of"])) <= as_of.day:
                names = ("strong_buy", "buy", "hold", "sell", "strong_sell")
                a, b, c, d, e = (int(row[name]) for name in names)
                mean, target = (
                    float(row[n]) if row.get(n) else None for n in ("mean", "target_price")
                )
                return Ratings(day, a, b, c, d, e, mean, target)
        raise NoCoverage(f"No ratings for {symbol}.")

    def earnings(self, symbol: str, as_of: AsOf) -> list[date]:
        days = [date.fromisoformat(r["date"]) for r in _by_symbol(self._path("earnings"))[symbol]]
        if not days:
            raise NoCoverage(f"No earnings dates for {symbol}.")
        return [day for day in days if day <= as_of.day + timedelta(90)]
