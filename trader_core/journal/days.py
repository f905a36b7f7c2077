"""Each day's universe and prices, kept so that reports need nothing but the journal.

A symbol's growth on a day is what holding it since its last bar multiplied a stake by, dividends
included: 1.02 for a return of 2%. A `column` argument maps each symbol to its column in a table.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from datetime import date, timedelta
from functools import lru_cache
from itertools import groupby, islice
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trader_core.api.bars import Series
from trader_core.journal.database import Database, IsoDay

_DAYS_AT_ONCE = 50
_DOUBLES = "<f8"
_SAME_RETURN = 1e-6
_SAME_CLOSE = 1e-5
_OPEN, _CLOSE, _GROWTH = range(3)
_WITH_OPENS = "days LEFT JOIN opens USING (day)"

SectorNames = Mapping[str, str | None]
"""Each symbol's sector. None is for one of which the feed has said that it has none."""


class Membership(NamedTuple):
    """What reports need to know of a day whose universe went by a list of members."""

    has_leavers: bool
    """The list also has symbols that left around that day."""
    is_narrowed: bool
    """The config's `symbols` chose among the members."""
    of_own_symbols: Mapping[str, bool]
    """Whether each symbol of a book's own universe was a member, if the list names it."""
    renamed: Mapping[str, str]
    """The new ticker of each member that had lately been renamed, by its old one."""


class DayPrices(NamedTuple):
    """One day's prices, in arrays in the order of `symbols`, with NaN where there was no bar."""

    symbols: Sequence[str]
    opens: Series
    closes: Series
    growth: Series
    """What holding since the last bar multiplied a stake by, dividends included."""
    universe: Sequence[str] | None = None
    """The symbols that the books decided on; None if they did not decide."""
    membership: Membership | None = None
    sectors: SectorNames | None = None
    """None if they are as on the day before."""


class History(NamedTuple):
    """A symbol's prices in the sessions just before `day`. The opens go back less far."""

    symbol: str
    day: IsoDay
    opens: Series
    closes: Series
    growth: Series


class Days:
    """Reads and writes each day's prices and universe.

    What is recorded waits in memory until `flush`. Until then, only `get` and the methods that call
    it see it.
    """

    def __init__(self, database: Database) -> None:
        self._db = database
        self._names = lru_cache(database.kept)
        self._waiting: dict[date, DayPrices] = {}
        self._bars_lost: set[str] = set()
        """Symbols of which the feed now lacks a recorded bar, so its next return spans that day."""
        span = self.span()
        self._last_written = span[1] if span else date.min

    def span(self) -> tuple[date, date] | None:
        """Return the first and the last recorded day, or None if there is none."""
        first = self._db.value("SELECT min(day) FROM days")
        last = self._db.value("SELECT max(day) FROM days")
        return (date.fromisoformat(first), date.fromisoformat(last)) if first else None

    def last_decided(self) -> date | None:
        """Return the last day on which the books decided, or None."""
        day = self._db.value(
            "SELECT day FROM days WHERE universe NOTNULL ORDER BY day DESC LIMIT 1"
        )
        return date.fromisoformat(day) if day else None

    def all(self) -> list[IsoDay]:
        """Return every recorded day, oldest first."""
        return [day for (day,) in self._db.rows("SELECT day FROM days ORDER BY day")]

    def get(self, day: date) -> DayPrices | None:
        """Return a day's prices, or None if the day is not recorded."""
        if day in self._waiting or day > self._last_written:
            return self._waiting.get(day)
        columns = "symbols, opens, closes, growth, universe, membership, sectors"
        rows = self._db.rows(f"SELECT {columns} FROM {_WITH_OPENS} WHERE day = ?", str(day))
        if not rows:
            return None
        symbols, *blobs, universe, membership, sectors = rows[0]
        names = self._names(symbols)
        opens, closes, growth = (
            np.full(len(names), np.nan) if blob is None else unpacked(blob) for blob in blobs
        )
        return DayPrices(
            names,
            opens,
            closes,
            growth,
            universe=self._names(universe) if universe else None,
            membership=Membership(*self._names(membership)) if membership else None,
            sectors=self._names(sectors) if sectors else None,
        )

    def bar(self, symbol: str, day: date) -> tuple[float, float]:
        """Return a symbol's recorded close, and 1 plus its return that day. NaN is unknown."""
        recorded = self.get(day)
        if not recorded or symbol not in recorded.symbols:
            return np.nan, np.nan
        at = recorded.symbols.index(symbol)
        return recorded.closes.item(at), recorded.growth.item(at)

    def close_up_to(self, symbol: str, day: date) -> float | None:
        """Return the symbol's last recorded close in the two months up to `day`, or None."""
        closes = (self.bar(symbol, day - timedelta(days=back))[0] for back in range(62))
        return next((close for close in closes if close > 0), None)

    def universes(self) -> Iterator[tuple[IsoDay, Sequence[str]]]:
        """Yield each day on which the books decided, with its universe."""
        sql = "SELECT day, universe FROM days WHERE universe IS NOT NULL ORDER BY day"
        return ((day, self._names(list_id)) for day, list_id in self._db.rows(sql))

    def memberships(self) -> dict[IsoDay, Membership]:
        """Return, oldest first, the days whose universe went by a list of members."""
        sql = "SELECT day, membership FROM days WHERE membership NOTNULL ORDER BY day"
        return {day: Membership(*self._names(text_id)) for day, text_id in self._db.rows(sql)}

    def sector_changes(self) -> Iterator[tuple[IsoDay, SectorNames]]:
        """Yield each day on which the sectors became other than they were, with the new ones."""
        rows = self._db.rows("SELECT day, sectors FROM days WHERE sectors NOTNULL ORDER BY day")
        for text_id, alike in groupby(rows, key=lambda row: row[1]):
            yield next(alike)[0], self._names(text_id)

    def latest_sectors(self) -> tuple[IsoDay, SectorNames]:
        """Return the last day on which sectors were recorded, and those. Both may be empty."""
        sql = "SELECT day, sectors FROM days WHERE sectors NOTNULL ORDER BY day DESC LIMIT 1"
        return next(((day, self._names(text_id)) for day, text_id in self._db.rows(sql)), ("", {}))

    def symbol_lists(self, first: IsoDay = "", last: IsoDay = "9999") -> list[Sequence[str]]:
        """Return each different list of symbols that a day from `first` to `last` was stored with.

        A list has all that were to be loaded that day, also those that had no bar.
        """
        sql = "SELECT DISTINCT symbols FROM days WHERE day BETWEEN ? AND ?"
        return [self._names(list_id) for (list_id,) in self._db.rows(sql, first, last)]

    def symbols(self) -> set[str]:
        """Return every symbol that any day was stored with, even if it had no bar."""
        return set().union(*self.symbol_lists())

    def table(
        self, name: Literal["opens", "closes", "growth"], column: Mapping[str, int]
    ) -> Series:
        """Return the opens, closes or growth (1 plus the return), with a row for each recorded day.

        `column` maps each wanted symbol to its column. NaN means no bar.
        """
        table = np.full((self._db.value("SELECT count(*) FROM days"), len(column)), np.nan)
        rows = self._db.each(f"SELECT symbols, {name} FROM {_WITH_OPENS} ORDER BY day")
        placed = ((row, list_id, blob) for row, (list_id, blob) in enumerate(rows))
        return fill_table(table, column, placed, self._names)

    def histories(self) -> Iterator[History]:
        """Yield the prices that were stored of the sessions before a symbol's recorded days."""
        sql = "SELECT symbol, day, coalesce(opens, x''), closes, growth FROM histories"
        for symbol, day, *blobs in self._db.each(sql):
            yield History(symbol, day, *map(unpacked, blobs))

    def lacking_history(self, symbols: Iterable[str], since: date) -> list[str]:
        """Return those of the symbols whose earlier prices have to be recorded.

        That is so if a symbol has no history yet, or has been missing since its last history from a
        recorded day that is `since` or later.
        """
        latest = dict(self._db.rows("SELECT symbol, max(day) FROM histories GROUP BY symbol"))
        sql = "SELECT symbols, max(day) FROM days WHERE day >= ? GROUP BY symbols"
        for list_id, day in self._db.rows(sql, str(since)):
            for symbol in latest.keys() - self._names(list_id):
                if latest[symbol] <= day:
                    del latest[symbol]
        return [symbol for symbol in symbols if symbol not in latest]

    def record_histories(self, histories: Iterable[History]) -> None:
        """Store the prices of the sessions before some symbols' recorded days."""
        rows = [
            {
                "symbol": history.symbol,
                "day": history.day,
                "opens": packed(history.opens),
                "closes": packed(history.closes),
                "growth": packed(history.growth),
            }
            for history in histories
        ]
        self._db.put("histories", rows, key="symbol, day")

    def record(self, day: date, new: DayPrices, *, correcting: bool = False) -> None:
        """Add a day's prices, or fill the gaps in a recorded day.

        A recorded open or close changes only when `correcting`. The returns always follow the feed,
        which may have listed a dividend or a missing bar since.
        """
        if old := self.get(day):
            bars = _bars_by_symbol(new)
            for symbol, bar in _bars_by_symbol(old).items():
                now = bars.setdefault(symbol, bar)
                if np.isnan(bar[_CLOSE]):
                    continue
                if np.isnan(now[_CLOSE]):
                    bars[symbol] = bar
                    self._bars_lost.add(symbol)
                    continue
                if symbol in self._bars_lost or np.isnan(now[_GROWTH]):
                    now[_GROWTH] = bar[_GROWTH]
                if not correcting:
                    now[_OPEN], now[_CLOSE] = bar[_OPEN], bar[_CLOSE]
                self._bars_lost.discard(symbol)
            symbols = sorted(bars)
            opens, closes, growth = np.array([bars[s] for s in symbols]).reshape(-1, 3).T
            new = old._replace(symbols=symbols, opens=opens, closes=closes, growth=growth)
        self._waiting[day] = new

    def restate_growth(
        self, days: Sequence[date], column: Mapping[str, int], growth: Series
    ) -> None:
        """Replace the recorded returns of consecutive sessions with the feed's. Prices stay.

        `growth` is 1 plus the feed's return, with a row for each of the days, and `column` maps
        each symbol to its column. Where the journal lacks a bar that the feed has, its return goes
        into the next recorded one.
        """
        # For each symbol, the feed's growth since its last recorded bar; NaN if that is unknown.
        unrecorded = np.full(len(column), np.nan)
        columns_of = _symbol_matcher(column)
        for day, of_the_day in zip(days, growth, strict=True):
            recorded = self.get(day)
            if not recorded:
                unrecorded.fill(np.nan)
                continue
            ours, theirs = columns_of(tuple(recorded.symbols))
            was = recorded.growth[ours]
            has_bar = recorded.closes[ours] > 0
            now = unrecorded[theirs] * of_the_day[theirs]
            differs = has_bar & (abs(now - was) > _SAME_RETURN)
            if differs.any():
                restated = recorded.growth.copy()
                restated[ours[differs]] = now[differs]
                self._waiting[day] = recorded._replace(growth=restated)
            in_the_feed = ~np.isnan(of_the_day[theirs])
            unsettled = np.where(has_bar, np.nan, unrecorded[theirs])
            carried = np.where(in_the_feed, np.where(has_bar, 1, now), unsettled)
            unrecorded.fill(1)
            unrecorded[theirs] = carried

    def correct_closes(
        self, days: Sequence[date], column: Mapping[str, int], closes: Series
    ) -> dict[tuple[date, str], tuple[float, float]]:
        """Record the closes that the feed has corrected. Return (old, new) by day and symbol.

        `closes` has a row for each of the days, and `column` maps each symbol to its column. Closes
        that differ all the way back are a rescaled history, and stay as they were.
        """
        has_agreed = np.zeros(len(column), bool)
        columns_of = _symbol_matcher(column)
        corrected = {}
        for day, of_the_day in zip(days, closes, strict=True):
            recorded = self.get(day)
            if not recorded:
                continue
            ours, theirs = columns_of(tuple(recorded.symbols))
            change = abs(of_the_day[theirs] / recorded.closes[ours] - 1)
            differs = (change > _SAME_CLOSE) & has_agreed[theirs]
            if differs.any():
                restated = recorded.closes.copy()
                restated[ours[differs]] = of_the_day[theirs[differs]]
                self._waiting[day] = recorded._replace(closes=restated)
                for at in ours[differs].tolist():
                    corrected[day, recorded.symbols[at]] = (
                        recorded.closes.item(at),
                        restated.item(at),
                    )
            has_agreed[theirs] |= change <= _SAME_CLOSE
        return corrected

    def record_universe(
        self, day: date, symbols: Sequence[str], membership: Membership | None = None
    ) -> None:
        """Note the symbols that the books decided on, if the day is recorded."""
        if recorded := self.get(day):
            self._waiting[day] = recorded._replace(universe=symbols, membership=membership)

    def record_sectors(self, day: date, sectors: SectorNames) -> None:
        """Note each symbol's sector from this day on, if the day is recorded."""
        if recorded := self.get(day):
            self._waiting[day] = recorded._replace(sectors=sectors)

    def flush(self) -> None:
        """Write the days that wait in memory to the database."""
        stored: dict[int, int] = {}

        def keep(names: Collection[object]) -> int:
            """Store a list and return its id, without hashing the same list twice."""
            if id(names) not in stored:
                stored[id(names)] = self._db.keep(names)
            return stored[id(names)]

        items = iter(self._waiting.items())
        while waiting := list(islice(items, _DAYS_AT_ONCE)):
            days = [
                {
                    "day": str(day),
                    "symbols": keep(prices.symbols),
                    "universe": None if prices.universe is None else keep(prices.universe),
                    "membership": keep(prices.membership) if prices.membership else None,
                    "sectors": None if prices.sectors is None else keep(prices.sectors),
                    "closes": packed(prices.closes),
                    "growth": packed(prices.growth),
                }
                for day, prices in waiting
            ]
            self._db.put("days", days, key="day")
            opens = [{"day": str(day), "opens": packed(prices.opens)} for day, prices in waiting]
            self._db.put("opens", opens, key="day")
        self._last_written = max([self._last_written, *self._waiting])
        self._waiting.clear()


def _bars_by_symbol(prices: DayPrices) -> dict[str, Series]:
    """Return each symbol's open, close and growth, in a new array."""
    bars = np.array([prices.opens, prices.closes, prices.growth]).T
    return dict(zip(prices.symbols, bars, strict=True))


def _symbol_matcher(
    column: Mapping[str, int],
) -> Callable[[tuple[str, ...]], tuple[NDArray[np.intp], NDArray[np.intp]]]:
    """Return a function that matches a day's symbols with those in `column`.

    For the symbols in both, it gives their places in the day's list, and their columns.
    """

    @lru_cache
    def places(symbols: tuple[str, ...]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        ours = [at for at, symbol in enumerate(symbols) if symbol in column]
        return np.array(ours, np.intp), np.array([column[symbols[at]] for at in ours], np.intp)

    return places


def packed(values: Series) -> bytes:
    """Pack a day's numbers, one for each symbol, into a blob."""
    return values.astype(_DOUBLES, copy=False).tobytes()


def unpacked(blob: bytes) -> Series:
    """Return the numbers in a blob, as a read-only array."""
    return np.frombuffer(blob, _DOUBLES)


def fill_table(
    table: Series,
    column: Mapping[str, int],
    rows: Iterable[tuple[int, int, bytes | None]],
    names: Callable[[int], Sequence[str]],
) -> Series:
    """Unpack blobs into the rows of `table`, with each symbol in its `column`, and return it.

    Each of `rows` has a row number, the id of the blob's list of symbols, and the blob. `names`
    returns the list for an id.
    """

    @lru_cache
    def placement(list_id: int) -> NDArray[np.intp] | tuple[slice, slice]:
        """Return where to take the numbers from in a blob, and where to put them in a row."""
        pairs = [(at, column[s]) for at, s in enumerate(names(list_id)) if s in column]
        if pairs == [(at, at) for at in range(len(pairs))]:
            return slice(len(pairs)), slice(len(pairs))
        return np.array(pairs, dtype=np.intp).reshape(-1, 2).T

    for row, list_id, blob in rows:
        if blob is not None:
            source, target = placement(list_id)
            table[row, target] = unpacked(blob)[source]
    return table
