"""The news file."""

from bisect import bisect_right
from dataclasses import replace
from datetime import datetime, time, tzinfo
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from trader_core import Headline
from trader_plugins.feeds.files.cells import matches
from trader_plugins.feeds.files.config import FilesConfig
from trader_plugins.feeds.files.dates import TIMEZONE_SETTING, read_stamps
from trader_plugins.feeds.files.problems import refuse_any
from trader_plugins.feeds.files.schemas import NEWS
from trader_plugins.feeds.files.symbols import rows_by_symbol
from trader_plugins.feeds.files.table import Table, read_tables

_UNDATED = r"(?i)^\s*(|nat|nan|null|none|#?n/a)\s*$"
_END_OF_DAY = time(23, 59, 59)

Timeline = tuple[list[float], list[Headline]]


class NewsFile:
    def __init__(self, path: Path, config: FilesConfig) -> None:
        (table,) = read_tables(path, NEWS.preferring(config.columns))
        usable = ~matches(table.columns["published_at"], _UNDATED)
        usable &= ~matches(table.columns["headline"], r"^\s*$")
        table = _with_time_of_day(table)
        stamps, stamp_of_row = read_stamps(table, "published_at", config, usable)
        if config.timezone is None:
            unzoned = np.array([bool(stamp and _lacks_zone(stamp)) for stamp in stamps], dtype=bool)
            faults = table.faults(
                "published_at", unzoned[stamp_of_row] & usable, "has no time zone"
            )
            refuse_any(path, faults, f"To say which it is, {TIMEZONE_SETTING}.")

        titles, sources, urls = map(table.texts, ("headline", "source", "url"))
        self._as_written = {
            symbol: [
                Headline(
                    titles[row], stamps[stamp_of_row[row]], sources[row] or None, urls[row] or None
                )
                for row in rows.tolist()
            ]
            for symbol, rows in rows_by_symbol(table, usable).items()
        }
        self._zone = config.timezone
        self._timelines: dict[tuple[str, tzinfo | None], Timeline] = {}

    def latest(self, symbol: str, moment: datetime, limit: int) -> list[Headline]:
        """Return the latest headlines, newest first."""
        key = symbol, moment.tzinfo
        if key not in self._timelines:
            self._timelines[key] = self._timeline(*key)
        times, headlines = self._timelines[key]
        end = bisect_right(times, moment.timestamp())
        return headlines[max(0, end - limit) : end][::-1]

    def _timeline(self, symbol: str, exchange: tzinfo | None) -> Timeline:
        entries = []
        for headline in dict.fromkeys(self._as_written.get(symbol, ())):
            if headline.published:
                published = self._instant(headline.published, exchange)
                entries.append((published.timestamp(), replace(headline, published=published)))
        entries.sort(key=lambda entry: (entry[0], entry[1].title))
        return [seconds for seconds, _ in entries], [headline for _, headline in entries]

    def _instant(self, stamp: datetime, exchange: tzinfo | None) -> datetime:
        if stamp.tzinfo:
            return stamp
        if _lacks_zone(stamp):
            return stamp.replace(tzinfo=self._zone)
        # News with a bare date may have come after that day's close.
        return datetime.combine(stamp, _END_OF_DAY, exchange)


def _with_time_of_day(table: Table) -> Table:
    """Join a separate time column to bare dates."""
    dates = table.columns["published_at"]
    if "time" not in table.columns or matches(dates, ":").any():
        return table
    joined = pc.binary_join_element_wise(dates, table.columns["time"], " ")
    return replace(table, columns={**table.columns, "published_at": joined})


def _lacks_zone(stamp: datetime) -> bool:
    return stamp.tzinfo is None and stamp.time() != time.min
