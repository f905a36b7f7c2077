"""Reads the news files, and tells which moments they cover."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta, tzinfo
from math import inf
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trader_core import Headline, fmt
from trader_plugins.feeds.files.cells import TextTable, matches, substitute
from trader_plugins.feeds.files.config import FilesConfig
from trader_plugins.feeds.files.context import ContextFiles
from trader_plugins.feeds.files.dates import (
    UNDATED,
    lacks_zone,
    read_timestamps,
    read_zoned_timestamps,
    timestamps_near,
)
from trader_plugins.feeds.files.messages import TableSource
from trader_plugins.feeds.files.schemas import NEWS, fold_heading

_DAY = 86_400
_STILL_RECENT = 3 * _DAY
"""The news section's default `max_age_hours`."""
_LONGEST_QUIET = 90 * _DAY
_USUAL_GAPS_IN_A_HOLE = 7
_FEWEST_GAPS = 4

_END_OF_DAY = time(23, 59, 59)
_WEEKEND = timedelta(days=3)
"""A file that ends on a Friday still serves Monday."""
_TIME_ONLY = r"^\s*\d\d?:\d\d[\d:.]*\s*([A-Za-z]{1,4}\s*){0,2}([+-][\d:]{2,5})?\s*$"
_TIME_OF_DAY = re.compile(r"[T ,]+\d\d?:\d\d.*")
_MIDNIGHT = r"[T ](0?0:00(:00(\.0+)?)?|12:00(:00)? ?AM) ?(Z|UTC|[+-][\d:]+)?\s*$"
_DUMMY_DAY = r"^\s*(1899-12-3[01]|1900-01-01|1970-01-01)[T ]"
"""What spreadsheets and pandas put before a time that has no date."""
_HAS_TIME = r":|^\s*\d{9}"
_HAS_DATE = (
    r"(?i)\d[/-]\d+[/-]\d|\d\.\d+\.(\d{4}|\d\d,? \d)|^\s*(\d{8}|\d{5}[.,]\d)"
    r"|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
)

Story = tuple[datetime, str, str, str, str]
"""A timestamp as written, a title, a source, a URL and a summary."""


class HeadlineTimes:
    """The sorted Unix times of some headlines, which show the holes in the data.

    A hole is a silence of over 90 days, or of over seven times the median gap between days with
    news.
    """

    def __init__(self, times: Sequence[float]) -> None:
        self.times = times
        gaps = np.diff(np.unique(np.floor_divide(times, _DAY))) * _DAY
        usual = float(np.median(gaps)) if len(gaps) >= _FEWEST_GAPS else inf
        self._longest_quiet = min(_USUAL_GAPS_IN_A_HOLE * usual, _LONGEST_QUIET)

    def in_hole(self, moment: float, start: float, end: float) -> bool:
        """Tell whether `moment` is over a day into a silence so long that news must be missing.

        All are Unix times. `start` and `end` bound the silences before the first headline and after
        the last.
        """
        row = bisect_right(self.times, moment)
        before = self.times[row - 1] if row else start
        after = self.times[row] if row < len(self.times) else end
        return moment - before > _DAY and after - before > self._longest_quiet


def _was_collecting(files: HeadlineTimes, symbol: HeadlineTimes, moment: float) -> bool:
    """Tell whether a symbol's news was being collected at a moment within the files' span.

    It was if the symbol has a recent headline, or if neither its own headlines (`symbol`) nor all
    those in its files (`files`) are in an unusually long silence.
    """
    row = bisect_right(symbol.times, moment)
    if row and moment - symbol.times[row - 1] <= _STILL_RECENT:
        return True
    start, end = files.times[0], files.times[-1]
    return not (files.in_hole(moment, start, end) or symbol.in_hole(moment, start, end))


@dataclass(frozen=True)
class _SymbolNews:
    """One symbol's headlines, oldest first, and what shows when its files cover it."""

    headlines: list[Headline]
    own: HeadlineTimes
    files: HeadlineTimes
    """Of every headline in the files that mention the symbol."""
    first_day: date
    last_day: date

    def covers(self, moment: datetime) -> bool:
        """Tell whether a lack of headlines at this moment would mean that there was no news."""
        if not self.first_day <= moment.date() <= self.last_day + _WEEKEND:
            return False
        return _was_collecting(self.files, self.own, moment.timestamp())


class NewsFiles(ContextFiles):
    """Each symbol's headlines."""

    def __init__(self, path: Path, config: FilesConfig) -> None:
        super().__init__("news", path, NEWS, config)
        self._stories: defaultdict[str, list[Story]] = defaultdict(list)
        self._files: defaultdict[str, list[TableSource]] = defaultdict(list)
        self._timestamps: dict[TableSource, set[datetime]] = {}
        self._file_times: dict[tuple[tuple[TableSource, ...], tzinfo | None], HeadlineTimes] = {}
        self._by_symbol: dict[tuple[str, tzinfo | None], _SymbolNews] = {}
        for table in self._read_tables():
            timed = _with_dates_carried_down(_with_time_of_day(table))
            self._add_stories(_with_full_timestamps(timed, config))

    def latest(self, symbol: str, moment: datetime, limit: int) -> list[Headline]:
        """Return the last headlines by a moment, newest first. Raise if it is not covered."""
        if symbol not in self._stories:
            raise self._no_coverage(f"has no headlines for {symbol}")
        key = symbol, moment.tzinfo
        if key not in self._by_symbol:
            self._by_symbol[key] = self._news_of(*key)
        news = self._by_symbol[key]
        own = news.own
        if not news.covers(moment):
            first, last = (datetime.fromtimestamp(own.times[n], moment.tzinfo) for n in (0, -1))
            raise self._no_coverage(
                f"has headlines for {symbol} from {first.date()} to {last.date()}, "
                f"and does not cover {moment.date()}"
            )
        end = bisect_right(own.times, moment.timestamp())
        return news.headlines[max(0, end - limit) : end][::-1]

    def _add_stories(self, table: TextTable) -> None:
        """File a table's usable rows under their symbols. A summary stands in for a blank title."""
        titles, sources, urls, summaries = map(
            table.texts, ("headline", "source", "url", "summary")
        )
        for row, title in enumerate(titles):
            if _is_blank(title):
                titles[row], summaries[row] = summaries[row], ""
        usable = self._usable_rows(table, headline=np.array([*map(_is_blank, titles)], dtype=bool))
        timestamps, timestamp_of_row = read_zoned_timestamps(
            table, "published_at", self._config, usable
        )
        self._timestamps[table.path] = {
            timestamp for n in timestamp_of_row[usable] if (timestamp := timestamps[n])
        }
        for symbol, rows in self._rows_by_symbol(table, usable).items():
            self._files[symbol].append(table.path)
            for row in rows:
                if timestamp := timestamps[timestamp_of_row[row]]:
                    story = timestamp, titles[row], sources[row], urls[row], summaries[row]
                    self._stories[symbol].append(story)

    def _news_of(self, symbol: str, exchange: tzinfo | None) -> _SymbolNews:
        """Build a symbol's sorted headlines, with bare dates placed in its exchange's zone."""
        timed = {}
        for timestamp, title, source, url, summary in self._stories[symbol]:
            published = self._instant(timestamp, exchange)
            headline = Headline(title, published, source or None, url or None, summary or None)
            timed[headline] = published.timestamp()
        headlines = sorted(timed, key=lambda headline: (timed[headline], headline.title))
        files = self._times_in_files(tuple(self._files[symbol]), exchange)
        first, last = (datetime.fromtimestamp(files.times[n], exchange).date() for n in (0, -1))
        return _SymbolNews(headlines, HeadlineTimes(sorted(timed.values())), files, first, last)

    def _times_in_files(
        self, paths: tuple[TableSource, ...], exchange: tzinfo | None
    ) -> HeadlineTimes:
        """Return the times of all headlines in these files, whatever their symbol. It is cached."""
        if (paths, exchange) not in self._file_times:
            timestamps = (timestamp for path in paths for timestamp in self._timestamps[path])
            times = sorted(
                self._instant(timestamp, exchange).timestamp() for timestamp in timestamps
            )
            self._file_times[paths, exchange] = HeadlineTimes(times)
        return self._file_times[paths, exchange]

    def _instant(self, timestamp: datetime, exchange: tzinfo | None) -> datetime:
        """Return a timestamp with a zone. One that has a zone stays as it is.

        A time of day is in the `timezone` setting. A bare date becomes that day's end at the
        exchange.
        """
        if timestamp.tzinfo:
            return timestamp
        if lacks_zone(timestamp):
            return timestamp.replace(tzinfo=self._config.timezone)
        # News with a bare date may have come after that day's close.
        return datetime.combine(timestamp, _END_OF_DAY, exchange)


def _is_blank(text: str) -> bool:
    """Tell whether a text has nothing to read, or is a program's word for a missing value."""
    return text in ("nan", "NaN", "null", "None") or not fmt.readable(text).strip()


def _with_time_of_day(table: TextTable) -> TextTable:
    """Complete bare dates from a separate column that has the time of day."""
    if "time" not in table.columns:
        return table
    dates, times = (substitute(table.columns[f], UNDATED, "") for f in ("published_at", "time"))
    days = substitute(dates, _MIDNIGHT, "")
    times = substitute(times, _DUMMY_DAY, "")
    keeps_date = pc.or_(pc.match_substring_regex(days, _HAS_TIME), pc.equal(times, ""))
    if fold_heading(table.headings["time"]) in ("datetime", "timestamp"):
        keeps_date = pc.or_(keeps_date, pc.invert(pc.match_substring_regex(times, _TIME_ONLY)))
    keeps_date = pc.or_(keeps_date, pc.match_substring_regex(times, _HAS_DATE))
    joined = pc.binary_join_element_wise(days, times, " ")
    return table.with_column("published_at", pc.if_else(keeps_date, dates, joined))


def _with_full_timestamps(table: TextTable, config: FilesConfig) -> TextTable:
    """Replace each bare date by the timestamp in the `time` column, if that is within a day."""
    if "time" not in table.columns or not matches(table.columns["time"], _HAS_DATE).any():
        return table
    timestamps, rows = read_timestamps(
        table, "published_at", config, np.zeros(len(table.lines), bool)
    )
    dates = [timestamps[n] for n in rows]
    texts = table.texts("published_at")
    for row, whole in enumerate(timestamps_near(table.texts("time"), dates)):
        if day := dates[row]:
            is_better = whole and whole.time() != time.min and day.time() == time.min
            texts[row] = str(whole if is_better else day)
    return table.with_column("published_at", pa.chunked_array([texts]))


def _with_dates_carried_down(table: TextTable) -> TextTable:
    """Give a row that has only a time the date of the nearest row above, as Finviz lists news."""
    cells = table.columns["published_at"]
    time_only = matches(cells, _TIME_ONLY)
    if not time_only.any():
        return table
    texts = table.texts("published_at")
    day = ""
    for row in np.flatnonzero(~matches(cells, UNDATED)):
        if time_only[row]:
            texts[row] = f"{day} {texts[row]}" if day else ""
        else:
            day = _TIME_OF_DAY.sub("", texts[row])
    return table.with_column("published_at", pa.chunked_array([texts]))
