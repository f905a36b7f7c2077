"""Splits a forecast's symbols into the groups that one call each is about."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import date

from trader_core.common.fair_order import fair_order

Group = tuple[str, ...]
"""The symbols of one call, sorted."""


def groups_of(
    symbols: Collection[str], day: date, size: int, stored: Iterable[Group] = ()
) -> list[Group]:
    """Split the symbols into groups of at most `size`, by a hash of the day and the symbol.

    A `stored` group is kept if all its symbols are still wanted. So one symbol more or less does
    not change the prompts about the others, which have been paid for. A day that was asked in part
    goes on with the groups that it would have had.
    """
    left = set(symbols)
    groups = []
    for group in [*stored, *_cut(symbols, day, size)]:
        if left.issuperset(group):
            groups.append(group)
            left.difference_update(group)
    return groups + _cut(left, day, size)


def _cut(symbols: Collection[str], day: date, size: int) -> list[Group]:
    """Cut the day's shuffle of the symbols into the fewest groups, of nearly equal size."""
    order = fair_order(symbols, day)
    count = math.ceil(len(order) / size)
    groups = []
    for number in range(count):
        start, end = (n * len(order) // count for n in (number, number + 1))
        groups.append(tuple(sorted(order[start:end])))
    return groups


def groups_to_keep(
    book: str, symbols: Collection[str], stored: Mapping[str, Sequence[Group]]
) -> Sequence[Group]:
    """Return the groups that a book was asked in before, given each book's of that day.

    A book with none takes those of another that was asked about just the same symbols, so that a
    twin or a renamed book has the same groups.
    """
    if book in stored:
        return stored[book]
    wanted = set(symbols)
    return next((groups for groups in stored.values() if set().union(*groups) == wanted), ())
