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
from trader_plugins.feeds.files.cells import Table, matches, substitute
from trader_plugins.feeds.files.config import FilesConfig
from trader_plugins.feeds.files.context import UNDATED, ContextFiles
from trader_plugins.feeds.files.dates import lacks_zone, read_stamps, read_times, stamps_near
from trader_plugins.feeds.files.messages import Source
from trader_plugins.feeds.files.schemas import NEWS, fold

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
"""A stamp as written, a title, a source, a URL and a summary."""


class Pace:
    """Sorted Unix times, and the longest silence among them that is no hole in the data."""

    def __init__(self, times: Sequence[float]) -> None:
        self.times = times
        gaps = np.diff(np.unique(np.floor_divide(times, _DAY))) * _DAY
        usual = float(np.median(gaps)) if len(gaps) >= _FEWEST_GAPS else inf
        self._longest_quiet = min(_USUAL_GAPS_IN_A_HOLE * usual, _LONGEST_QUIET)

    def in_hole(self, moment: float, start: float, end: float) -> bool:
        """Tell whether the silence around `moment` is too long, counting from `start` to `end`."""
        row = bisect_right(self.times, moment)
        before = self.times[row - 1] if row else start
        after = self.times[row] if row < len(self.times) else end
        return moment - before > _DAY and after - before > self._longest_quiet


def is_collecting(files: Pace, symbol: Pace, moment: float) -> bool:
    """Tell whether no recent headline would mean no recent news, within the files' span."""
    row = bisect_right(symbol.times, moment)
    if row and moment - symbol.times[row - 1] <= _STILL_RECENT:
        return True
    start, end = files.times[0], files.times[-1]
    return not (files.in_hole(moment, start, end) or symbol.in_hole(moment, start, end))


@dataclass(frozen=True)
class _Timeline:
    headlines: list[Headline]
    own: Pace
    files: Pace
    """Of every headline in the files that mention the symbol."""
    first_day: date
    last_day: date

    def covers(self, moment: datetime) -> bool:
        if not self.first_day <= moment.date() <= self.last_day + _WEEKEND:
            return False
        return is_collecting(self.files, self.own, moment.timestamp())


class NewsFiles(ContextFiles):
    def __init__(self, path: Path, config: FilesConfig) -> None:
        super().__init__("news", path, NEWS, config)
        self._stories: defaultdict[str, list[Story]] = defaultdict(list)
        self._files: defaultdict[str, list[Source]] = defaultdict(list)
        self._stamps: dict[Source, set[datetime]] = {}
        self._paces: dict[tuple[tuple[Source, ...], tzinfo | None], Pace] = {}
        self._timelines: dict[tuple[str, tzinfo | None], _Timeline] = {}
        for table in self._tables():
            timed = _with_dates_carried_down(_with_time_of_day(table))
            self._read(_with_whole_stamps(timed, config))

    def latest(self, symbol: str, moment: datetime, limit: int) -> list[Headline]:
        """Return the latest headlines, newest first."""
        if symbol not in self._stories:
            raise self._no_coverage(f"has no headlines for {symbol}")
        key = symbol, moment.tzinfo
        if key not in self._timelines:
            self._timelines[key] = self._timeline(*key)
        timeline = self._timelines[key]
        own = timeline.own
        if not timeline.covers(moment):
            first, last = (datetime.fromtimestamp(own.times[n], moment.tzinfo) for n in (0, -1))
            raise self._no_coverage(
                f"has headlines for {symbol} from {first.date()} to {last.date()}, "
                f"and does not cover {moment.date()}"
            )
        end = bisect_right(own.times, moment.timestamp())
        return timeline.headlines[max(0, end - limit) : end][::-1]

    def _read(self, table: Table) -> None:
        titles, sources, urls, summaries = map(
            table.texts, ("headline", "source", "url", "summary")
        )
        for row, title in enumerate(titles):
            if _is_blank(title):
                titles[row], summaries[row] = summaries[row], ""
        usable = self._usable(table, headline=np.array([*map(_is_blank, titles)], dtype=bool))
        stamps, stamp_of_row = read_times(table, "published_at", self._config, usable)
        self._stamps[table.path] = {stamp for n in stamp_of_row[usable] if (stamp := stamps[n])}
        for symbol, rows in self._by_symbol(table, usable).items():
            self._files[symbol].append(table.path)
            for row in rows:
                if stamp := stamps[stamp_of_row[row]]:
                    story = stamp, titles[row], sources[row], urls[row], summaries[row]
                    self._stories[symbol].append(story)

    def _timeline(self, symbol: str, exchange: tzinfo | None) -> _Timeline:
        timed = {}
        for stamp, title, *details in self._stories[symbol]:
            published = self._instant(stamp, exchange)
            timed[Headline(title, published, *(d or None for d in details))] = published.timestamp()
        headlines = sorted(timed, key=lambda headline: (timed[headline], headline.title))
        files = self._pace(tuple(self._files[symbol]), exchange)
        first, last = (datetime.fromtimestamp(files.times[n], exchange).date() for n in (0, -1))
        return _Timeline(headlines, Pace(sorted(timed.values())), files, first, last)

    def _pace(self, paths: tuple[Source, ...], exchange: tzinfo | None) -> Pace:
        if (paths, exchange) not in self._paces:
            stamps = (stamp for path in paths for stamp in self._stamps[path])
            times = sorted(self._instant(stamp, exchange).timestamp() for stamp in stamps)
            self._paces[paths, exchange] = Pace(times)
        return self._paces[paths, exchange]

    def _instant(self, stamp: datetime, exchange: tzinfo | None) -> datetime:
        if stamp.tzinfo:
            return stamp
        if lacks_zone(stamp):
            return stamp.replace(tzinfo=self._config.timezone)
        # News with a bare date may have come after that day's close.
        return datetime.combine(stamp, _END_OF_DAY, exchange)


def _is_blank(text: str) -> bool:
    return text in ("nan", "NaN", "null", "None") or not fmt.readable(text).strip()


def _with_time_of_day(table: Table) -> Table:
    """Complete bare dates from a separate column that has the time of day."""
    if "time" not in table.columns:
        return table
    dates, times = (substitute(table.columns[f], UNDATED, "") for f in ("published_at", "time"))
    days, times = substitute(dates, _MIDNIGHT, ""), substitute(times, _DUMMY_DAY, "")
    stands = pc.or_(pc.match_substring_regex(days, _HAS_TIME), pc.equal(times, ""))
    if fold(table.headings["time"]) in ("datetime", "timestamp"):
        stands = pc.or_(stands, pc.invert(pc.match_substring_regex(times, _TIME_ONLY)))
    stands = pc.or_(stands, pc.match_substring_regex(times, _HAS_DATE))
    joined = pc.binary_join_element_wise(days, times, " ")
    return table.with_column("published_at", pc.if_else(stands, dates, joined))


def _with_whole_stamps(table: Table, config: FilesConfig) -> Table:
    """Replace each bare date by the stamp in a separate column, if that is within a day of it."""
    if "time" not in table.columns or not matches(table.columns["time"], _HAS_DATE).any():
        return table
    stamps, rows = read_stamps(table, "published_at", config, np.zeros(len(table.lines), bool))
    dates, texts = [stamps[n] for n in rows], table.texts("published_at")
    for row, whole in enumerate(stamps_near(table.texts("time"), dates)):
        if day := dates[row]:
            is_better = whole and whole.time() != time.min and day.time() == time.min
            texts[row] = str(whole if is_better else day)
    return table.with_column("published_at", pa.chunked_array([texts]))


def _with_dates_carried_down(table: Table) -> Table:
    """Give a row that has only a time the date of the nearest row above, as Finviz lists news."""
    cells = table.columns["published_at"]
    time_only = matches(cells, _TIME_ONLY)
    if not time_only.any():
        return table
    texts, day = table.texts("published_at"), ""
    for row in np.flatnonzero(~matches(cells, UNDATED)):
        if time_only[row]:
            texts[row] = day and f"{day} {texts[row]}"
        else:
            day = _TIME_OF_DAY.sub("", texts[row])
    return table.with_column("published_at", pa.chunked_array([texts]))
