"""Finds where the guards shrank a buy, sold, or raised a stop, so that it can be scored."""

from bisect import bisect_left
from collections import Counter, defaultdict

import numpy as np

from trader_core.analysis.comparison import Comparison
from trader_core.analysis.opinions import Cells
from trader_core.journal.database import IsoDay

Key = tuple[str, str, str]
"""A book, a guard and a kind of change."""


def changes_by_guards(
    comparison: Comparison,
) -> dict[str, dict[tuple[str, str], tuple[int, Cells]]]:
    """Return, by book and then by guard and change, how many there were and where to score them.

    A raised stop changes nothing until it fires, so it is scored from that day.
    """
    journal, prices = comparison.journal, comparison.prices
    counts, places = Counter[Key](), defaultdict[Key, list[tuple[IsoDay, str]]](list)
    raises = defaultdict[tuple[str, str], list[tuple[IsoDay, str]]](list)
    for book, guard, change, day, symbol in journal.guards.carried_out(
        comparison.first, comparison.last
    ):
        if book in comparison.since and day >= comparison.since[book]:
            counts[book, guard, change] += 1
            if change == "raised":
                raises[book, symbol].append((day, guard))
            else:
                places[book, guard, change].append((day, symbol))

    bought: dict[tuple[str, str], IsoDay] = {}
    for fill in journal.events.of_kinds(("buy", "stop"), "", comparison.last) if raises else ():
        key = fill.book, str(fill.symbol)
        earlier = raises[key][: bisect_left(raises[key], (fill.day,))][-1:]
        if fill.kind == "buy":
            bought[key] = fill.day
        elif earlier and earlier[0][0] >= bought.get(key, "") and fill.day in prices.row:
            places[fill.book, earlier[0][1], "raised"].append((fill.day, key[1]))

    found: dict[str, dict[tuple[str, str], tuple[int, Cells]]] = defaultdict(dict)
    for (book, guard, change), count in sorted(counts.items()):
        cells = [(prices.row[day], prices.column[s]) for day, s in places[book, guard, change]]
        rows, columns = np.array(cells, dtype=int).reshape(-1, 2).T
        found[book][guard, change] = count, (rows, columns)
    return found
