"""Each day's universe and prices, kept so that reports need nothing but the journal."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import date, timedelta
from functools import lru_cache
from itertools import islice
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trader_core.api.bars import Series
from trader_core.journal.blobs import fill_table, packed, unpacked
from trader_core.journal.database import Database, IsoDay

_DAYS_AT_ONCE = 50
_SAME_RETURN, _SAME_CLOSE = 1e-6, 1e-5
_WITH_OPENS = "days LEFT JOIN opens USING (day)"


class DayPrices(NamedTuple):
    """The arrays are in the order of `symbols`, with NaN where there was no bar."""

    symbols: Sequence[str]
    opens: Series
    closes: Series
    growth: Series
    """What holding since the last bar multiplied a stake by, dividends included."""
    universe: Sequence[str] | None = None
    """The symbols that the books decided on; None if they did not decide."""


class Days:
    """What is recorded waits in memory until `flush`, and only `get` and `bar` see it there."""

    def __init__(self, database: Database) -> None:
        self._db = database
        self._names = lru_cache(database.kept)
        self._waiting: dict[date, DayPrices] = {}
        self._bars_lost: set[str] = set()
        """Symbols of which the feed now lacks a recorded bar, so its next return spans that day."""
        self._last_written = (self.span() or (date.min, date.min))[1]

    def span(self) -> tuple[date, date] | None:
        first = self._db.value("SELECT min(day) FROM days")
        last = self._db.value("SELECT max(day) FROM days")
        return (date.fromisoformat(first), date.fromisoformat(last)) if first else None

    def last_decided(self) -> date | None:
        day = self._db.value(
            "SELECT day FROM days WHERE universe NOTNULL ORDER BY day DESC LIMIT 1"
        )
        return date.fromisoformat(day) if day else None

    def all(self) -> list[IsoDay]:
        return [day for (day,) in self._db.rows("SELECT day FROM days ORDER BY day")]

    def get(self, day: date) -> DayPrices | None:
        if day in self._waiting or day > self._last_written:
            return self._waiting.get(day)
        sql = f"SELECT symbols, opens, closes, growth, universe FROM {_WITH_OPENS} WHERE day = ?"
        for symbols, *blobs, universe in self._db.rows(sql, str(day)):
            names = self._names(symbols)
            opens, closes, growth = (
                np.full(len(names), np.nan) if blob is None else unpacked(blob) for blob in blobs
            )
            return DayPrices(names, opens, closes, growth, universe and self._names(universe))
        return None

    def bar(self, symbol: str, day: date) -> tuple[float, float]:
        """Return the recorded close and growth, or NaN."""
        if not (recorded := self.get(day)) or symbol not in recorded.symbols:
            return np.nan, np.nan
        at = recorded.symbols.index(symbol)
        return recorded.closes.item(at), recorded.growth.item(at)

    def close_up_to(self, symbol: str, day: date) -> float | None:
        """Return the symbol's last recorded close, if that is of the last two months."""
        closes = (self.bar(symbol, day - timedelta(days=back))[0] for back in range(62))
        return next((close for close in closes if close > 0), None)

    def universes(self) -> Iterator[tuple[IsoDay, Sequence[str]]]:
        """Yield each day on which the books decided, with its universe."""
        sql = "SELECT day, universe FROM days WHERE universe IS NOT NULL ORDER BY day"
        return ((day, self._names(kept)) for day, kept in self._db.rows(sql))

    def symbol_lists(self, first: IsoDay = "", last: IsoDay = "9999") -> list[Sequence[str]]:
        """Return each different list of symbols whose bars were sought on one of these days."""
        sql = "SELECT DISTINCT symbols FROM days WHERE day BETWEEN ? AND ?"
        return [self._names(kept) for (kept,) in self._db.rows(sql, first, last)]

    def symbols(self) -> set[str]:
        return set().union(*self.symbol_lists())

    def table(
        self, name: Literal["opens", "closes", "growth"], column: Mapping[str, int]
    ) -> Series:
        """Return an array with a row for each recorded day, and these columns."""
        table = np.full((self._db.value("SELECT count(*) FROM days"), len(column)), np.nan)
        rows = self._db.each(f"SELECT symbols, {name} FROM {_WITH_OPENS} ORDER BY day")
        placed = ((row, kept, blob) for row, (kept, blob) in enumerate(rows))
        return fill_table(table, column, placed, self._names)

    def histories(self) -> Iterator[tuple[str, IsoDay, Series, Series]]:
        """Yield a symbol, a recorded day, and its closes and growth in the sessions before that."""
        sql = "SELECT symbol, day, closes, growth FROM histories"
        for symbol, day, closes, growth in self._db.each(sql):
            yield symbol, day, unpacked(closes), unpacked(growth)

    def lacking_history(self, symbols: Iterable[str], since: date) -> list[str]:
        """Return those that have none, or that were left out after it on a day from `since` on."""
        latest = dict(self._db.rows("SELECT symbol, max(day) FROM histories GROUP BY symbol"))
        sql = "SELECT symbols, max(day) FROM days WHERE day >= ? GROUP BY symbols"
        for kept, day in self._db.rows(sql, str(since)):
            for symbol in latest.keys() - self._names(kept):
                if latest[symbol] <= day:
                    del latest[symbol]
        return [symbol for symbol in symbols if symbol not in latest]

    def record_histories(self, day: date, histories: Iterable[tuple[str, Series, Series]]) -> None:
        rows = [
            {"symbol": symbol, "day": str(day), "closes": packed(closes), "growth": packed(growth)}
            for symbol, closes, growth in histories
        ]
        self._db.put("histories", rows, key="symbol, day")

    def record(self, day: date, new: DayPrices, *, correcting: bool = False) -> None:
        """Add a day, or fill its gaps. Only when `correcting` does a recorded close change.

        Its returns do follow the feed, which may have listed a dividend or a missing bar since.
        """
        if old := self.get(day):
            bars = dict(zip(new.symbols, np.array(new[1:4]).T, strict=True))
            for symbol, bar in zip(old.symbols, np.array(old[1:4]).T, strict=True):
                now = bars.setdefault(symbol, bar)
                if np.isnan(bar[1]):
                    continue
                if np.isnan(now[1]):
                    bars[symbol] = bar
                    self._bars_lost.add(symbol)
                    continue
                if symbol in self._bars_lost or np.isnan(now[2]):
                    now[2] = bar[2]
                if not correcting:
                    now[:2] = bar[:2]
                self._bars_lost.discard(symbol)
            symbols = sorted(bars)
            opens, closes, growth = np.array([bars[s] for s in symbols]).reshape(-1, 3).T
            new = DayPrices(symbols, opens, closes, growth, old.universe)
        self._waiting[day] = new

    def restate_growth(
        self, days: Sequence[date], column: Mapping[str, int], growth: Series
    ) -> None:
        """Follow the feed's returns on these consecutive sessions, on which prices do not change.

        `growth` has a row for each of them. A recorded return spans the bars that were missing.
        """
        unrecorded, columns_of = np.full(len(column), np.nan), _matching(column)
        for day, of_the_day in zip(days, growth, strict=True):
            if not (recorded := self.get(day)):
                unrecorded.fill(np.nan)
                continue
            ours, theirs = columns_of(tuple(recorded.symbols))
            was, has_bar = recorded.growth[ours], recorded.closes[ours] > 0
            now = unrecorded[theirs] * of_the_day[theirs]
            if (differs := has_bar & (abs(now - was) > _SAME_RETURN)).any():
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
        """Take the feed's corrected closes, and return the old and the new by day and symbol.

        Closes that differ all the way back are a rescaled history, and stay as they were.
        """
        has_agreed, columns_of, corrected = np.zeros(len(column), bool), _matching(column), {}
        for day, of_the_day in zip(days, closes, strict=True):
            if not (recorded := self.get(day)):
                continue
            ours, theirs = columns_of(tuple(recorded.symbols))
            change = abs(of_the_day[theirs] / recorded.closes[ours] - 1)
            if (differs := (change > _SAME_CLOSE) & has_agreed[theirs]).any():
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

    def record_universe(self, day: date, symbols: Sequence[str]) -> None:
        if recorded := self.get(day):
            self._waiting[day] = recorded._replace(universe=symbols)

    def flush(self) -> None:
        kept: dict[int, int] = {}

        def keep(names: Sequence[str]) -> int:
            if id(names) not in kept:
                kept[id(names)] = self._db.keep(names)
            return kept[id(names)]

        items = iter(self._waiting.items())
        while waiting := list(islice(items, _DAYS_AT_ONCE)):
            days = [
                {
                    "day": str(day),
                    "symbols": keep(prices.symbols),
                    "universe": None if prices.universe is None else keep(prices.universe),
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


def _matching(
    column: Mapping[str, int],
) -> Callable[[tuple[str, ...]], tuple[NDArray[np.intp], NDArray[np.intp]]]:
    """Return a function that gives, for the symbols that have a column, both of their places."""

    @lru_cache
    def places(symbols: tuple[str, ...]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        ours = [at for at, symbol in enumerate(symbols) if symbol in column]
        return np.array(ours, np.intp), np.array([column[symbols[at]] for at in ours], np.intp)

    return places
