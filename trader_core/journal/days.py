"""Each day's universe and closes, kept so that reports need nothing but the journal."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from functools import lru_cache

import numpy as np

from trader_core.api.bars import Series
from trader_core.journal.store import Journal

_DOUBLES = "<f8"


@dataclass(frozen=True, slots=True)
class Day:
    symbols: Sequence[str]
    closes: Series
    growth: Series


class Days:
    """Buffers what it is told until `write`."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._names = lru_cache(journal.kept)
        self._written_until = (journal.span() or (date.min, date.min))[1]
        self._days: dict[date, Day] = {}
        self._universes: dict[date, Sequence[str]] = {}

    def get(self, day: date) -> Day | None:
        sql = "SELECT symbols, closes, growth FROM days WHERE day = ?"
        for symbols, closes, growth in self._journal.rows(sql, str(day)):
            return Day(self._names(symbols), unpacked(closes), unpacked(growth))
        return None

    def bar(self, symbol: str, day: date) -> tuple[float, float]:
        """The close and growth as recorded; NaN if they are not."""
        if not (recorded := self.get(day)) or symbol not in recorded.symbols:
            return np.nan, np.nan
        at = recorded.symbols.index(symbol)
        return recorded.closes.item(at), recorded.growth.item(at)

    def correct_growth(self, day: date, symbol: str, growth: float) -> None:
        """For a split or dividend that was listed after its day had been recorded."""
        if recorded := self.get(day):
            corrected = recorded.growth.copy()
            corrected[recorded.symbols.index(symbol)] = growth
            self._journal.db.execute(
                "UPDATE days SET growth = ? WHERE day = ?", (_packed(corrected), str(day))
            )

    def record(self, day: date, new: Day) -> None:
        """Add a day, or fill its gaps with bars that came late. A recorded close never changes."""
        if day <= self._written_until and (old := self.get(day)):
            bars = dict(zip(new.symbols, zip(new.closes, new.growth, strict=True), strict=True))
            for symbol, close, growth in zip(old.symbols, old.closes, old.growth, strict=True):
                if not np.isnan(close) or symbol not in bars:
                    bars[symbol] = close, growth
            symbols = sorted(bars)
            new = Day(symbols, *np.array([bars[symbol] for symbol in symbols]).reshape(-1, 2).T)
        self._days[day] = new

    def record_universe(self, day: date, symbols: Sequence[str]) -> None:
        self._universes[day] = symbols

    def write(self) -> None:
        lists = [*(day.symbols for day in self._days.values()), *self._universes.values()]
        kept = {key: self._journal.keep(names) for key, names in {id(n): n for n in lists}.items()}
        self._journal.db.executemany(
            "INSERT INTO days VALUES (?, ?, NULL, ?, ?) ON CONFLICT (day) DO UPDATE"
            " SET symbols = excluded.symbols, closes = excluded.closes, growth = excluded.growth",
            (
                (str(day), kept[id(new.symbols)], _packed(new.closes), _packed(new.growth))
                for day, new in self._days.items()
            ),
        )
        self._journal.db.executemany(
            "UPDATE days SET universe = ? WHERE day = ?",
            ((kept[id(symbols)], str(day)) for day, symbols in self._universes.items()),
        )
        self._written_until = max([self._written_until, *self._days])
        self._days.clear()
        self._universes.clear()

    def universe(self, day: date) -> Sequence[str] | None:
        kept = self._journal.value("SELECT universe FROM days WHERE day = ?", str(day))
        return self._names(kept) if kept else None

    def recent_symbols(self, days: int) -> set[str]:
        """All that were decided on in the last `days` recorded days."""
        sql = (
            "SELECT DISTINCT symbol FROM decisions"
            " WHERE day >= (SELECT min(day) FROM (SELECT day FROM days ORDER BY day DESC LIMIT ?))"
        )
        return {symbol for (symbol,) in self._journal.rows(sql, days)}


def recorded_symbols(journal: Journal) -> set[str]:
    lists = journal.rows("SELECT DISTINCT symbols FROM days")
    return {symbol for (kept,) in lists for symbol in journal.kept(kept)}


def unpacked(blob: bytes) -> Series:
    return np.frombuffer(blob, _DOUBLES)


def _packed(values: Series) -> bytes:
    return values.astype(_DOUBLES).tobytes()
