"""What the journal says about a universe that went by a list of members."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from trader_core.analysis.prices import RecordedPrices
from trader_core.api.bars import Series
from trader_core.journal.database import IsoDay

Mask = NDArray[np.bool_]


@dataclass(frozen=True, slots=True)
class MemberCoverage:
    """How far the prices covered the members, over the days on which the books decided.

    A member-day is one member on one of those days.
    """

    member_days: int
    unpriced_days: int
    has_leavers: bool
    """Every one of those days went by a list that also has the symbols that left then."""
    is_narrowed: bool
    """The config's `symbols` chose among the members."""

    @property
    def unpriced_share(self) -> float | None:
        """The share of member-days without a price; None if there are no member-days."""
        return self.unpriced_days / self.member_days if self.member_days else None


def coverage_of(prices: RecordedPrices, first: IsoDay, last: IsoDay) -> MemberCoverage | None:
    """Count the member-days from `first` to `last`; None if no day went by a list of members."""
    memberships = {day: one for day, one in prices.memberships.items() if first <= day <= last}
    if not memberships:
        return None
    rows = [prices.row[day] for day in memberships]
    members = prices.in_universe[rows]
    decided = prices.in_universe[prices.row[first] : prices.row[last] + 1].any(axis=1)
    is_throughout = members.any(axis=1).sum() == decided.sum()
    return MemberCoverage(
        member_days=int(members.sum()),
        unpriced_days=int((members & np.isnan(prices.closes[rows])).sum()),
        has_leavers=bool(is_throughout) and all(one.has_leavers for one in memberships.values()),
        is_narrowed=any(one.is_narrowed for one in memberships.values()),
    )


def holding_members(
    prices: RecordedPrices, universe: Mask, first: IsoDay, last: IsoDay
) -> tuple[Series, int] | None:
    """Return the daily returns of holding each day's members, and how many were ever held.

    `universe` tells by day and symbol which are members. None means that none had a price. It is
    `RecordedPrices.holding` with two more rules. One that joins gets an equal part at its first
    close as a member, and one that leaves is sold at the close of its first day out, for the
    benefit of the others. A renamed company keeps its stake.
    """
    start, end = prices.row[first], prices.row[last]
    wanted = _standing(universe)[start : end + 1]
    for row, columns in prices.ended_columns(start, end).items():
        wanted[row:, columns] = False
    has_price = prices.closes[start : end + 1] > 0
    has_price[0] = prices.priced_on(first)
    settled = prices.settlements(start, end)
    stakes = np.zeros(len(prices.column))
    held, bought = np.zeros((2, len(stakes)), bool)
    worth = np.ones(end - start + 1)
    for row, growth in enumerate(prices.account_growth[start : end + 1]):
        for column, factor in settled.get(row, ()):
            stakes[column] *= factor
        np.multiply(stakes, growth, out=stakes, where=growth >= 0)
        worth[row] = stakes.sum() if held.any() else worth[max(row - 1, 0)]
        for old, new in _renamed_columns(prices, prices.days[start + row]):
            if held[old] and not held[new] and wanted[row, new] and not wanted[row, old]:
                stakes[[old, new]] = 0, stakes[old]
                held[[old, new]] = False, True
        kept = held & wanted[row] & (stakes > 0)
        joining = wanted[row] & has_price[row] & ~kept
        if joining.any() or (held != kept).any():
            held = kept | joining
            bought |= joining
            stakes = _restaked(stakes, kept, joining) * worth[row]
    return (worth[1:] / worth[:-1] - 1, int(bought.sum())) if bought.any() else None


def _standing(universe: Mask) -> Mask:
    """Return the table with each day without decisions given the last universe, or the first."""
    decided = np.flatnonzero(universe.any(axis=1))
    if not len(decided):
        return universe.copy()
    latest = decided.searchsorted(np.arange(len(universe)), "right") - 1
    return np.asarray(universe[decided[latest.clip(min=0)]])


def _renamed_columns(prices: RecordedPrices, day: IsoDay) -> list[tuple[int, int]]:
    """Return the old and the new column of each member that had lately been renamed by that day."""
    membership, column = prices.memberships.get(day), prices.column
    renamed = membership.renamed if membership else {}
    return [(column[old], column[new]) for old, new in renamed.items() if new in column]


def _restaked(stakes: Series, kept: Mask, joining: Mask) -> Series:
    """Return shares of the whole: an equal one for each that joins, and the rest as it is held."""
    shares = np.zeros(len(stakes))
    if count := np.count_nonzero(kept | joining):
        shares[joining] = 1 / count
        shares[kept] = stakes[kept] / stakes[kept].sum() * np.count_nonzero(kept) / count
    return shares
