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
    not change the prompts about the others, which have been paid for.
    """
    left = set(symbols)
    groups = []
    for group in stored:
        if left.issuperset(group):
            groups.append(group)
            left.difference_update(group)
    order = fair_order(left, day)
    count = math.ceil(len(order) / size)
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
