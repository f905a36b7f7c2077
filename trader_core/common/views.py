"""Turns a book's outlooks into views: their ranks, smoothed over recent days.

Tables have a row for each session and a column for each symbol, with NaN for no value.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from trader_core.api.bars import Series

T = TypeVar("T")

MEMORY = 0.7
"""The share of a view that is kept from one session to the next."""
STALE_AFTER = 5
"""After this many sessions without an outlook, a symbol has no view."""

Renames = Mapping[int, Sequence[tuple[int, int]]]
"""The old and the new column of each company whose ticker changes, by the new one's first row."""


class Views:
    """Follows one book's view of each symbol, session by session."""

    def __init__(self, symbols: int) -> None:
        self._smoothed = np.zeros(symbols)
        self._age = np.full(symbols, STALE_AFTER)

    def add(self, outlooks: Series) -> Series:
        """Take in the outlooks of the next sessions, and return the views after each of them.

        A view is a moving average of the outlook's centred rank over the day's count of outlooks,
        so it lies between -0.5 and 0.5.
        """
        given = ~np.isnan(outlooks)
        ranks = centred_ranks(outlooks) / given.sum(axis=1, keepdims=True).clip(min=1)
        views = np.empty(outlooks.shape)
        for day in range(len(views)):
            self._smoothed = MEMORY * self._smoothed + (1 - MEMORY) * ranks[day]
            self._age = np.where(given[day], 0, self._age + 1)
            views[day] = np.where(self._age < STALE_AFTER, self._smoothed, np.nan)
        return views

    def rename(self, old: int, new: int) -> None:
        """Let the view in column `old` go on in column `new`, as a company changes its ticker."""
        self._smoothed[new], self._age[new] = self._smoothed[old], self._age[old]


def views_of(outlooks: Series, renames: Renames) -> Series:
    """Return the views after each of these sessions, for a book that starts on the first."""
    views = Views(outlooks.shape[1])
    starts = [0, *sorted(row for row in renames if 0 < row < len(outlooks))]
    stretches = []
    for start, end in zip(starts, [*starts[1:], None], strict=True):
        for old, new in renames.get(start, ()):
            views.rename(old, new)
        stretches.append(views.add(outlooks[start:end]))
    return np.concatenate(stretches)


def standing(outlooks: Series, due: ArrayLike) -> Series:
    """Return the outlooks that stand on each session, for a book that is `due` only on some.

    An outlook stands until the next day on which the book is due, or until it gives another.
    """
    is_set = np.asarray(due)[:, None] | ~np.isnan(outlooks)
    last_set = np.maximum.accumulate(is_set * np.arange(len(outlooks))[:, None], axis=0)
    return np.take_along_axis(outlooks, last_set, axis=0)


def select_top(
    ranked: Sequence[T], top: int, held: Collection[T] = (), keep_within: int = 0
) -> list[T]:
    """Return the `top` symbols to hold, of those in `ranked`, where the best come first.

    One that is `held` stays while it is among the first `keep_within`. The best others fill up.
    """
    kept = [symbol for symbol in ranked[:keep_within] if symbol in held]
    return list(dict.fromkeys([*kept, *ranked[:top]]))[:top]


def centred_ranks(values: Series) -> Series:
    """Rank along the last axis, about zero. Ties share their middle rank, and NaN gets 0."""
    absent = np.isnan(values)
    filled = np.where(absent, np.inf, values)  # NumPy sorts far faster without NaN.
    order = filled.argsort(axis=-1)
    in_order = np.take_along_axis(filled, order, -1)
    places = np.arange(values.shape[-1])
    starts = np.ones(values.shape, dtype=bool)
    starts[..., 1:] = in_order[..., 1:] != in_order[..., :-1]
    ends = np.roll(starts, -1, axis=-1)
    lowest = np.maximum.accumulate(starts * places, axis=-1)
    highest = np.minimum.accumulate(np.where(ends, places, places[-1])[..., ::-1], axis=-1)
    ranks = np.empty(values.shape)
    np.put_along_axis(ranks, order, lowest + highest[..., ::-1], -1)
    return np.where(absent, 0, (ranks - (~absent).sum(axis=-1, keepdims=True) + 1) / 2)
