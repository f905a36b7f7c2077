"""A strategy's study of every symbol, lined up with the snapshot's sessions."""

from collections.abc import Iterator, Mapping
from copy import copy
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from trader_core.api.bars import Bars, Series
from trader_core.api.secrets import describe
from trader_core.api.strategy import MIN_WARMUP, Strategy, Study
from trader_core.market.prices import Prices
from trader_core.market.snapshot import Snapshot


@dataclass(frozen=True, slots=True)
class Readings:
    """A checked study: every column and mask is there, and as long as the bars."""

    columns: Mapping[str, Series]
    entries: NDArray[np.bool_]
    exits: NDArray[np.bool_]


def warmup_of(strategy: Strategy) -> int:
    return max(MIN_WARMUP, strategy.warmup)


def read_study(strategy: Strategy, bars: Bars) -> Readings:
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
    """Tables like the snapshot's. Readings are kept only for flagged sessions, and the last."""

    def __init__(self, strategy: Strategy, snapshot: Snapshot, first: int) -> None:
        """Study the sessions from index `first` on."""
        rows_by_symbol = snapshot.rows.T
        entries, exits = np.zeros((2, *rows_by_symbol.shape), dtype=bool)
        places = np.zeros(rows_by_symbol.shape, dtype=np.uint16)
        self.columns: dict[str, Mapping[str, Series]] = {}
        self.errors: dict[str, str] = {}
        for at, symbol in enumerate(snapshot.symbols):
            sessions = first + np.flatnonzero(rows_by_symbol[at, first:] >= 0)
            if not len(sessions):
                continue
            rows = rows_by_symbol[at][sessions]
            start, end = int(rows[0]), int(rows[-1])
            try:
                study = _joined(list(_studies(strategy, snapshot.prices[symbol], start, end)))
            except (Exception, SystemExit) as error:
                self.errors[symbol] = f"{strategy.stamp()} failed in study: {describe(error)}"
                entries[at][sessions] = exits[at][sessions] = True
                continue
            rows = (rows - start).astype(np.intp)
            entries[at][sessions], exits[at][sessions] = study.entries[rows], study.exits[rows]
            kept = np.append(np.flatnonzero((study.entries | study.exits)[rows[:-1]]), -1)
            places[at][sessions[kept]] = np.arange(len(kept))
            self.columns[symbol] = {
                name: values[rows[kept]] for name, values in study.columns.items()
            }
        self.entries, self.exits = np.ascontiguousarray(entries.T), np.ascontiguousarray(exits.T)
        self.places = np.ascontiguousarray(places.T)
        """Where in a symbol's `columns` a session's readings are."""


def _studies(strategy: Strategy, prices: Prices, first: int, last: int) -> Iterator[Readings]:
    """One study for each stretch between ex-dates, on the bars as they looked in that stretch.

    So a backtest sees the very numbers that a daily run saw, and no later split or dividend.
    """
    warmup = warmup_of(strategy)
    ex_rows = [row for row in prices.ex_dates if row <= last]
    for since, until in zip([0, *ex_rows], [*ex_rows, last + 1], strict=True):
        if until > first:
            start = max(0, since - warmup)
            whole = read_study(strategy, prices.seen_on(until - 1, start))
            wanted = slice(max(since, first) - start, None)
            columns = {name: values[wanted] for name, values in whole.columns.items()}
            yield Readings(columns, whole.entries[wanted], whole.exits[wanted])


def _joined(parts: list[Readings]) -> Readings:
    if len(parts) == 1:
        return parts[0]
    return Readings(
        {name: np.concatenate([part.columns[name] for part in parts]) for name in parts[0].columns},
        np.concatenate([part.entries for part in parts]),
        np.concatenate([part.exits for part in parts]),
    )
