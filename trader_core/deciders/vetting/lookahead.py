"""Catches a study that uses the future, by cutting the history short and comparing the past."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trader_core.api.bars import Bars
from trader_core.api.strategy import Strategy
from trader_core.deciders.studies import Readings, read_study


def find_lookahead(strategy: Strategy, bars: Bars, cuts: Iterable[int] | None = None) -> str | None:
    """Return a message if the study of a day changes when later bars are removed, or None.

    `cuts` are the rows after which to try removing them. By default it chooses some.
    """
    whole = read_study(strategy, bars)
    if cuts is None:
        cuts = _choose_cuts(whole)
    for cut in cuts:
        try:
            short = read_study(strategy, bars[: cut + 1])
        except Exception:
            continue  # Failing on a short history is a fault of another kind.
        if changed := first_difference(whole, short, slice(cut + 1), slice(None)):
            name, row = changed
            return (
                f"{strategy.stamp()} looks ahead: its {name!r} on {bars.day(row)} changes when the "
                f"bars after {bars.day(cut)} are removed. In `study`, compute each row from that "
                "row and earlier ones: no negative shift, "
                "and no mean or maximum of the whole series."
            )
    return None


def first_difference(
    a: Readings, b: Readings, rows_a: slice, rows_b: slice, tolerance: float = 1e-9
) -> tuple[str, int] | None:
    """Compare `rows_a` of one study with `rows_b` of another. Return None if they agree.

    Otherwise return the name of the first column that differs, which may be "entries" or "exits",
    and the last place among those rows at which it does.
    """
    pairs: list[tuple[str, NDArray[Any], NDArray[Any] | None]]
    pairs = [(name, values, b.columns.get(name)) for name, values in a.columns.items()]
    pairs += [("entries", a.entries, b.entries), ("exits", a.exits, b.exits)]
    for name, ours, theirs in pairs:
        if theirs is None or ours[rows_a].tobytes() == theirs[rows_b].tobytes():
            continue
        same = np.isclose(ours[rows_a], theirs[rows_b], tolerance, tolerance, equal_nan=True)
        if not same.all():
            return name, int(np.flatnonzero(~same)[-1])
    return None


def _choose_cuts(whole: Readings) -> list[int]:
    """Return rows to cut the history at: random ones, signals, and where a steady column changes.

    Random cuts alone would seldom land on a rare use of the future.
    """
    random = np.random.default_rng(0)
    groups = [(np.arange(len(whole.entries)), 16)]
    groups += [(np.flatnonzero(mask), 10) for mask in (whole.entries, whole.exits)]
    for values in whole.columns.values():
        known = np.nan_to_num(values)
        changes = np.flatnonzero(known[1:] != known[:-1]) + 1
        if len(changes) < len(values) / 2:
            groups.append((changes, 10))
    picks = (random.choice(rows, min(count, len(rows)), replace=False) for rows, count in groups)
    return sorted({int(cut) for pick in picks for cut in pick}, reverse=True)
