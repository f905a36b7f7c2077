"""Runs a strategy's study of every symbol, and lines it up with the snapshot's sessions."""

import inspect
import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache, lru_cache
from itertools import pairwise
from operator import itemgetter
from sys import intern
from types import MemberDescriptorType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trader_core.api.allocation import PortfolioStrategy
from trader_core.api.bars import Bars, Series
from trader_core.api.secrets import describe
from trader_core.api.strategy import Strategy, Study, price_columns_of, warmup_of
from trader_core.common.alarm import restart_deadline
from trader_core.market.snapshot import Snapshot, Span
from trader_core.market.stretches import Stretch
from trader_core.market.view import MarketView

_DAYS_PROBED = 32
_FLOAT = np.dtype(np.float64)
_BOOL = np.dtype(np.bool_)


class Readings(NamedTuple):
    """What a strategy's `study` returned, checked: its columns, and its days to enter and exit.

    Each has one value for each bar.
    """

    columns: Mapping[str, Series]
    entries: NDArray[np.bool_]
    exits: NDArray[np.bool_]


def read_study(strategy: Strategy, bars: Bars) -> Readings:
    """Run the strategy's study on these bars, and return it. Raise if it is malformed."""
    restart_deadline()
    # What the study keeps on `self` must not reach `decide`.
    study = _shallow_copy(strategy).study(bars)
    if not isinstance(study, Study):
        raise TypeError(f"study returned {type(study).__name__}, not a Study")
    shape = bars.dates.shape
    columns = {}
    for name, values in study.columns.items():
        columns[name] = _of_shape(name, np.asarray(values, _FLOAT), shape)
    entries = _checked_mask("entries", study.entries, shape)
    exits = _checked_mask("exits", study.exits, shape)
    return Readings(columns, entries, exits)


def _shallow_copy(strategy: Strategy) -> Strategy:
    """Return a new instance with the same attributes.

    `copy.copy` is slower, and would run a plugin's own `__getstate__` or `__getattr__`.
    """
    kind: type = type(strategy)
    clone: Strategy = object.__new__(kind)
    clone.__dict__.update(strategy.__dict__)
    for slot in _slots_of(kind):
        with suppress(AttributeError):  # The slot is empty.
            slot.__set__(clone, slot.__get__(strategy, kind))
    return clone


@lru_cache
def _slots_of(kind: type) -> list[MemberDescriptorType]:
    """Return the descriptors of a class's `__slots__`, inherited ones too."""
    return [slot for _, slot in inspect.getmembers_static(kind, inspect.ismemberdescriptor)]


def _of_shape(name: str, values: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    """Return a study's column, or raise ValueError unless it has one value for each bar."""
    if values.shape != shape:
        raise ValueError(f"the study's {name!r} must have one value for each bar")
    return values


def _checked_mask(
    name: str, given: NDArray[np.bool_] | None, shape: tuple[int, ...]
) -> NDArray[np.bool_]:
    """Return a study's entries or exits as booleans, or raise. None means every day."""
    mask = np.ones(shape, _BOOL) if given is None else _of_shape(name, np.asarray(given), shape)
    if mask.dtype != _BOOL:
        raise TypeError("the study's entries and exits must be arrays of booleans")
    return mask


class StudyTables:
    """A strategy's study of all symbols, with a row for each session and a column for each symbol.

    `entries` and `exits` flag where to call `decide`. The values of the study's own columns are
    kept only for the sessions that are flagged, and for the last. For a portfolio strategy all are
    kept, since it may read any.
    """

    def __init__(self, strategy: Strategy, market: MarketView) -> None:
        """Study the sessions from the market's day on."""
        snapshot = market.snapshot
        first = market.index
        shape = snapshot.rows.shape
        price_columns = price_columns_of(strategy) or ()
        entries, exits, are_kept = np.zeros((3, *shape[::-1]), dtype=bool)
        by_symbol: dict[str, Mapping[str, Series]] = {}
        self.errors: dict[str, Mapping[int, str]] = {}
        """By symbol and then by the row of its bars: why there is no study of that day."""
        self.outlooks: Series | None = None
        """The column `outlook` on every session, for the universe. None if there is no such."""
        day_by_day = _fails_on_and_off(strategy, snapshot, first)
        enough = math.inf
        for at, symbol in enumerate(snapshot.symbols):
            if not (span := snapshot.span(symbol, first)):
                continue
            stretches = _stretches(strategy, snapshot, symbol, span.first, span.last)
            studied = _SymbolStudy(strategy, stretches, day_by_day, enough)
            enough = studied.fewest_bars_that_worked
            sessions = span.sessions
            if studied.errors:
                self.errors[symbol] = studied.errors
            readings = studied.joined()
            columns = readings.columns
            entries[at, sessions] = to_enter = readings.entries[span.rows]
            exits[at, sessions] = to_exit = readings.exits[span.rows]
            if "outlook" in columns and symbol in market.dataset.universe:
                self._keep_outlooks(shape, at, span, columns["outlook"][span.rows])
            is_kept = to_enter | to_exit | isinstance(strategy, PortfolioStrategy)
            is_kept[-1] = True
            kept = np.flatnonzero(is_kept)
            are_kept[at, sessions] = is_kept
            by_symbol[symbol] = own = {n: one[span.rows][kept] for n, one in columns.items()}
            if names := own.keys() & price_columns:
                traded, forward = (
                    bars.close[span.first :][span.rows][kept]
                    for bars in (snapshot.prices[symbol].bars, stretches[0].bars)
                )
                own |= _as_traded({name: own[name] for name in names}, forward, traded)
        self.entries = np.ascontiguousarray(entries.T)
        self.exits = np.ascontiguousarray(exits.T)
        self.places = (are_kept.T.cumsum(dtype=np.int32) - 1).reshape(shape)
        """Where in `columns` a session's readings of a symbol are, if they are kept."""
        self.columns = self._laid_out_by_day(by_symbol, are_kept, snapshot.column)
        """By symbol and then by name. The arrays are shared by all symbols."""

    def _laid_out_by_day(
        self,
        by_symbol: dict[str, Mapping[str, Series]],
        are_kept: NDArray[np.bool_],
        column: Mapping[str, int],
    ) -> dict[str, Mapping[str, Series]]:
        """Move the kept readings into one array for each name, in which a day's lie together.

        Reading them from an array for each symbol took a tenth of a backtest's time.
        """
        size = np.count_nonzero(are_kept)
        shared = {name: np.empty(size) for name in set().union(*by_symbol.values())}
        with_names = cache(lambda names: {name: shared[name] for name in names})
        for symbol, own in by_symbol.items():
            places = self.places[are_kept[column[symbol]], column[symbol]]
            for name, values in own.items():
                shared[name][places] = values
            by_symbol[symbol] = with_names(tuple(own))
        return by_symbol

    def _keep_outlooks(self, shape: tuple[int, ...], at: int, span: Span, given: Series) -> None:
        """Store the outlooks `given` for the sessions in `span`, in column `at` of `outlooks`.

        The table is made with `shape` on first use. An infinite outlook counts as missing.
        """
        if self.outlooks is None:
            self.outlooks = np.full(shape, np.nan, order="F")
        self.outlooks[span.sessions, at] = np.where(np.isinf(given), np.nan, given)


def _stretches(
    strategy: Strategy, snapshot: Snapshot, symbol: str, first: int, last: int
) -> list[Stretch]:
    """Return the stretches in which to study a symbol's rows from `first` to `last`."""
    if price_columns_of(strategy) is None:
        return list(snapshot.stretches.between_ex_dates(symbol, first, last, warmup_of(strategy)))
    return [snapshot.stretches.whole(symbol, first, last)]


def _as_traded(columns: Mapping[str, Series], forward: Series, traded: Series) -> dict[str, Series]:
    """Turn columns of prices that were adjusted forward into the prices of each row's own day.

    `forward` and `traded` are the closes in those two terms. Ten digits are kept, so that the
    result does not depend on the day from which the prices were adjusted.
    """
    grid = 10.0 ** np.ceil(9 - np.log10(traded))
    factor = traded / forward * grid
    return {
        name: np.where(values == forward, traded, np.rint(values * factor) / grid)
        for name, values in columns.items()
    }


def _fails_on_and_off(strategy: Strategy, snapshot: Snapshot, first: int) -> bool:
    """Tell, from a sample of days, whether a study can fail between two days on which it works.

    The days are those of the symbol with the most bars, from the session at index `first` on.
    """
    counts = np.count_nonzero(snapshot.rows[first:] >= 0, axis=0)
    if counts.max(initial=0) < 3:
        return False
    at = int(counts.argmax())
    rows = snapshot.rows[first:, at]
    sample = np.random.default_rng(0).permutation(rows[rows >= 0])[:_DAYS_PROBED]
    worked = []
    for place, row in enumerate(np.sort(sample).tolist()):
        study = _SymbolStudy(
            strategy, _stretches(strategy, snapshot, snapshot.symbols[at], row, row)
        )
        if not study.errors:
            worked.append(place)
    return any(later - earlier > 1 for earlier, later in pairwise(worked))


class _SymbolStudy:
    """Studies one symbol once for each of its stretches.

    So a backtest sees the very numbers that a daily run saw, and no later split or dividend.
    A study may need more bars than a stretch's first days have, or raise on a bar that only its
    last days know. Those days are tried one by one, so that they fail as they did in daily runs.
    """

    def __init__(
        self,
        strategy: Strategy,
        stretches: Iterable[Stretch],
        day_by_day: bool = False,
        enough: float = math.inf,
    ) -> None:
        """Run the studies. `enough` is a number of bars on which one is known to work."""
        self._strategy = strategy
        self.fewest_bars_that_worked = enough
        self._parts: list[tuple[int, Readings, int]] = []
        """For each run of rows: its first, a study that ends with it, and its place in that."""
        self.errors: dict[int, str] = {}
        for stretch in stretches:
            if day_by_day:
                for row in range(stretch.first, stretch.last + 1):
                    self._study_stretch(stretch, row, row)
            else:
                self._study_stretch(stretch, stretch.first, stretch.last)

    def joined(self) -> Readings:
        """Join the studies into one, with a row for each bar.

        A day that failed has NaN readings, and is flagged so that its fault is recorded.
        """
        if len(self._parts) == 1 and not self.errors:
            _, (columns, entries, exits), at = self._parts[0]
            return Readings({n: one[at:] for n, one in columns.items()}, entries[at:], exits[at:])
        failed = Readings({}, np.ones(1, bool), np.ones(1, bool))
        parts = self._parts + [(row, failed, 0) for row in self.errors]
        parts.sort(key=itemgetter(0))

        def column(name: str) -> list[Series]:
            """Return one column of each study, or NaN where a study lacks it."""
            return [
                part.columns[name][at:]
                if name in part.columns
                else np.full(len(part.entries) - at, np.nan)
                for _, part, at in parts
            ]

        names = {name: None for _, part, _ in parts for name in part.columns}
        return Readings(
            {name: np.concatenate(column(name)) for name in names},
            np.concatenate([part.entries[at:] for _, part, at in parts]),
            np.concatenate([part.exits[at:] for _, part, at in parts]),
        )

    def _study_stretch(self, stretch: Stretch, first: int, last: int) -> None:
        """Study rows `first` to `last` at once, less the days at each end on which it raises."""
        while first < last and first - stretch.start + 1 < self.fewest_bars_that_worked:
            if self._study_up_to(stretch, first) is None:
                first += 1
        while first <= last and (whole := self._study_up_to(stretch, last)) is None:
            last -= 1
        if first == last and whole:  # A view would keep every day's whole study in memory.
            columns = {name: values[-1:].copy() for name, values in whole.columns.items()}
            self._parts.append(
                (first, Readings(columns, whole.entries[[-1]], whole.exits[[-1]]), 0)
            )
        elif first < last and whole:
            self._parts.append((first, whole, first - stretch.start))

    def _study_up_to(self, stretch: Stretch, row: int) -> Readings | None:
        """Study a stretch's bars up to `row`. If that raises, note the error and return None."""
        bars = stretch.bars
        count = row - stretch.start + 1
        try:
            readings = read_study(self._strategy, bars if row == stretch.last else bars[:count])
        except (Exception, SystemExit) as error:
            self.errors[row] = intern(
                f"{self._strategy.stamp()} failed in study: {describe(error)}"
            )
            return None
        if count < self.fewest_bars_that_worked:
            self.fewest_bars_that_worked = count
        return readings
