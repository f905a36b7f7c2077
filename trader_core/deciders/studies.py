"""Runs a strategy's study of every symbol, and lines it up with the snapshot's sessions."""

import math
from collections import defaultdict
from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass
from sys import intern

import numpy as np
from numpy.typing import NDArray

from trader_core.api.allocation import PortfolioStrategy
from trader_core.api.bars import Bars, Series
from trader_core.api.secrets import describe
from trader_core.api.strategy import Strategy, Study, warmup_of
from trader_core.common.watchdog import pulse
from trader_core.market.prices import Prices
from trader_core.market.snapshot import Snapshot
from trader_core.market.view import MarketView

_DAYS_PROBED = 32


@dataclass(frozen=True, slots=True)
class Readings:
    """A checked study: every column and mask is there, and as long as the bars."""

    columns: Mapping[str, Series]
    entries: NDArray[np.bool_]
    exits: NDArray[np.bool_]


def read_study(strategy: Strategy, bars: Bars) -> Readings:
    pulse.calls += 1
    study = copy(strategy).study(bars)  # What it keeps on `self` must not reach `decide`.
    if not isinstance(study, Study):
        raise TypeError(f"study returned {type(study).__name__}, not a Study")
    columns = {name: np.asarray(values, dtype=np.float64) for name, values in study.columns.items()}
    entries, exits = (
        np.ones(len(bars), dtype=bool) if mask is None else np.asarray(mask)
        for mask in (study.entries, study.exits)
    )
    for name, values in [*columns.items(), ("entries", entries), ("exits", exits)]:
        if values.shape != (len(bars),):
            raise ValueError(f"the study's {name!r} must have one value for each bar")
    if entries.dtype != bool or exits.dtype != bool:
        raise TypeError("the study's entries and exits must be arrays of booleans")
    return Readings(columns, entries, exits)


class Signals:
    """A strategy's flags and readings, in tables with the snapshot's rows and columns.

    Readings are kept only for the sessions that are flagged, and for the last. A portfolio
    may read any.
    """

    def __init__(self, strategy: Strategy, market: MarketView) -> None:
        """Study the sessions from the market's day on."""
        snapshot, first = market.snapshot, market.index
        rows_by_symbol = snapshot.rows.T
        entries, exits = np.zeros((2, *rows_by_symbol.shape), dtype=bool)
        places = np.zeros(rows_by_symbol.shape, dtype=np.uint16)
        self.columns: dict[str, Mapping[str, Series]] = {}
        self.errors: dict[str, Mapping[int, str]] = {}
        """By symbol and then by the row of its bars: why there is no study of that day."""
        self.outlooks: Series | None = None
        """The column `outlook` on every session, for the universe. None if there is no such."""
        day_by_day, enough = _fails_on_and_off(strategy, snapshot, first), math.inf
        for at, symbol in enumerate(snapshot.symbols):
            sessions = first + np.flatnonzero(rows_by_symbol[at, first:] >= 0)
            if not len(sessions):
                continue
            rows = rows_by_symbol[at][sessions]
            start, end = int(rows[0]), int(rows[-1])
            studied = _SymbolStudy(
                strategy, snapshot.prices[symbol], start, end, day_by_day, enough
            )
            enough = studied.fewest_bars_that_worked
            if studied.errors:
                self.errors[symbol] = studied.errors
            study, rows = studied.joined(), (rows - start).astype(np.intp)
            entries[at][sessions], exits[at][sessions] = study.entries[rows], study.exits[rows]
            if "outlook" in study.columns and symbol in market.universe:
                if self.outlooks is None:
                    self.outlooks = np.full(snapshot.rows.shape, np.nan, order="F")
                outlooks = study.columns["outlook"][rows]
                outlooks[np.isinf(outlooks)] = np.nan
                self.outlooks[:, at][sessions] = outlooks
            is_wanted = study.entries | study.exits | isinstance(strategy, PortfolioStrategy)
            kept = np.append(np.flatnonzero(is_wanted[rows[:-1]]), -1)
            places[at][sessions[kept]] = np.arange(len(kept))
            self.columns[symbol] = {
                name: values[rows[kept]] for name, values in study.columns.items()
            }
        self.entries, self.exits = np.ascontiguousarray(entries.T), np.ascontiguousarray(exits.T)
        self.places = np.ascontiguousarray(places.T)
        """Where in a symbol's `columns` a session's readings are."""


def _fails_on_and_off(strategy: Strategy, snapshot: Snapshot, first: int) -> bool:
    """Tell, from a sample of days, whether a study can fail between two days on which it works."""
    if len(snapshot.days) - first < 3:
        return False
    at = int((snapshot.rows[first:] >= 0).sum(axis=0).argmax())
    rows, outcomes = snapshot.rows[first:, at], ""
    for row in np.sort(
        np.random.default_rng(0).permutation(rows[rows >= 0])[:_DAYS_PROBED]
    ).tolist():
        study = _SymbolStudy(strategy, snapshot.prices[snapshot.symbols[at]], row, row)
        outcomes += "-" if study.errors else "+"
    return "-" in outcomes.strip("-")


class _SymbolStudy:
    """One study for each stretch between ex-dates, on the bars as they looked in that stretch.

    So a backtest sees the very numbers that a daily run saw, and no later split or dividend.
    A study may need more bars than a stretch's first days have, or raise on a bar that only its
    last days know. Those days are tried one by one, so that they fail as they did in daily runs.
    """

    def __init__(
        self,
        strategy: Strategy,
        prices: Prices,
        first: int,
        last: int,
        day_by_day: bool = False,
        enough: float = math.inf,
    ) -> None:
        self._strategy, self._prices, self._first, self._last = strategy, prices, first, last
        self.fewest_bars_that_worked = enough
        self._parts: list[tuple[int, Readings]] = []
        self.errors: dict[int, str] = {}
        warmup = warmup_of(strategy)
        ex_rows = [row for row in prices.ex_dates if row <= last]
        for since, until in zip([0, *ex_rows], [*ex_rows, last + 1], strict=True):
            start, rows = max(0, since - warmup), range(max(since, first), until)
            if day_by_day:
                for row in rows:
                    self._study_stretch(start, row, row)
            elif rows:
                self._study_stretch(start, rows[0], rows[-1])

    def joined(self) -> Readings:
        """Return a row for each bar from the first to the last. A failed day is flagged."""
        if len(self._parts) == 1 and not self.errors:
            return self._parts[0][1]
        length = self._last - self._first + 1
        columns: dict[str, Series] = defaultdict(lambda: np.full(length, np.nan))
        entries, exits = np.ones((2, length), dtype=bool)
        for row, part in self._parts:
            place = slice(row - self._first, row - self._first + len(part.entries))
            entries[place], exits[place] = part.entries, part.exits
            for name, values in part.columns.items():
                columns[name][place] = values
        return Readings(dict(columns), entries, exits)

    def _study_stretch(self, start: int, first: int, last: int) -> None:
        """Study the rows `first` to `last`, each of which sees the bars from `start` on."""
        while first < last and first - start + 1 < self.fewest_bars_that_worked:
            first += self._attempt(start, first) is None
        while first <= last and (whole := self._attempt(start, last)) is None:
            last -= 1
        if first <= last and whole:
            wanted: slice | NDArray[np.intp] = slice(first - start, None)
            if first == last:  # A view would keep every day's whole study in memory.
                wanted = np.array([-1])
            columns = {name: values[wanted] for name, values in whole.columns.items()}
            self._parts.append(
                (first, Readings(columns, whole.entries[wanted], whole.exits[wanted]))
            )

    def _attempt(self, start: int, row: int) -> Readings | None:
        try:
            readings = read_study(self._strategy, self._prices.seen_on(row, start))
        except (Exception, SystemExit) as error:
            self.errors[row] = intern(
                f"{self._strategy.stamp()} failed in study: {describe(error)}"
            )
            return None
        self.fewest_bars_that_worked = min(self.fewest_bars_that_worked, row - start + 1)
        return readings
