"""Daily prices, as feeds supply them and as strategies and sections see them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from trader_core.api.actions import CorporateAction

Series = NDArray[np.float64]
Basis = Literal["as_traded", "split_adjusted", "adjusted"]
"""What prices are adjusted for: nothing, splits, or splits and dividends."""


def _read_only(values: ArrayLike, dtype: str) -> NDArray[np.generic]:
    """Return the values as an array of that type which cannot be written to."""
    array = np.ascontiguousarray(values, dtype=dtype)
    # An array over a read-only buffer cannot be made writeable again with setflags.
    return np.frombuffer(array.view(np.uint8).data.toreadonly(), dtype=dtype)


@dataclass(frozen=True, slots=True, init=False, eq=False)
class Bars:
    """Daily bars, oldest first, in read-only arrays. An unknown volume is NaN."""

    dates: NDArray[np.datetime64]
    open: Series
    high: Series
    low: Series
    close: Series
    volume: Series

    def __init__(
        self,
        dates: ArrayLike | list[date],
        open: ArrayLike,
        high: ArrayLike,
        low: ArrayLike,
        close: ArrayLike,
        volume: ArrayLike,
    ) -> None:
        object.__setattr__(self, "dates", _read_only(np.asarray(dates), "datetime64[D]"))
        columns = {"open": open, "high": high, "low": low, "close": close, "volume": volume}
        for name, values in columns.items():
            column = _read_only(values, "float64")
            if len(column) != len(self):
                raise ValueError(f"{len(self)} dates, but {len(column)} values of {name}")
            object.__setattr__(self, name, column)

    def __len__(self) -> int:
        return len(self.dates)

    def __getitem__(self, rows: slice | NDArray[np.bool_] | NDArray[np.intp]) -> "Bars":
        """Return the bars that a slice, a mask or an array of row numbers selects."""
        if not isinstance(rows, slice) or rows.step:
            return Bars(self.dates[rows], *(column[rows] for column in self.columns()))
        part = object.__new__(Bars)  # A slice needs no checks, which would take ten times as long.
        for read, write in _SLOTS:
            write(part, read(self)[rows])
        return part

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle the dates as integers, which unlike dates can be shared with another process."""
        return _unpickled, (self.dates.view(np.int64), *self.columns())

    def columns(self) -> tuple[Series, Series, Series, Series, Series]:
        """Return the open, high, low, close and volume, in that order."""
        return self.open, self.high, self.low, self.close, self.volume

    def day(self, row: int) -> date:
        """Return the date of the bar in that row. -1 is the latest."""
        day: date = self.dates[row].item()
        return day

    def until(self, day: date) -> "Bars":
        """Return the bars up to and including `day`."""
        return self[: int(self.dates.searchsorted(np.datetime64(day), side="right"))]


def _unpickled(days: NDArray[np.int64], *columns: Series) -> Bars:
    return Bars(days.view("datetime64[D]"), *columns)


_SLOTS = [(vars(Bars)[name].__get__, vars(Bars)[name].__set__) for name in Bars.__slots__]
"""The getter and the setter of each field. The setter works although `Bars` is frozen."""


@dataclass(frozen=True, slots=True)
class History:
    """One symbol's bars from a feed, with what is needed to recover the prices that traded."""

    bars: Bars
    basis: Basis
    splits: Mapping[date, float] = field(default_factory=dict)
    """New shares per old share, by ex-date: 4 is a 4-for-1 split."""
    dividends: Mapping[date, float] = field(default_factory=dict)
    """Cash per share, by ex-date. Split-adjusted, unless the basis is `as_traded`."""
    lists_splits: bool = False
    """Whether `splits` is complete. If so, a price that halves without one has really fallen."""
    currency: str | None = None
    """The currency of the prices; None if the source does not say."""
    warnings: Mapping[date, str] = field(default_factory=dict)
    """By day, a sentence that tells the user what the feed had to leave out."""
    actions: Sequence[CorporateAction] = ()
    """Spin-offs, mergers and renames, in shares and cash as they traded then."""
    flaws: Mapping[date, str] = field(default_factory=dict)
    """By day, an error in the source's row that `bars` cannot show. That bar counts as bad."""
    lists_splits_from: date = date.min
    """Before this day the source's list has holes, and `lists_splits` does not hold."""

    def would_list_a_split(self, day: date) -> bool:
        """Tell whether a split on that day would be in `splits`."""
        return self.lists_splits and day >= self.lists_splits_from
