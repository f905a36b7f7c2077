"""Applies a list of members to one command's symbols and days."""

from bisect import bisect_right
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cache

import numpy as np
from numpy.typing import NDArray

from trader_core.market.loading import Loaded
from trader_core.market.members import Members


@dataclass(frozen=True, slots=True)
class MemberRules:
    """A list of members, with what else the config says about its symbols."""

    listed: Members
    shared: frozenset[str]
    """The symbols that are in the shared universe while they are members."""
    own: frozenset[str]
    """The symbols of the books' own universes."""
    chosen: Sequence[str] | None
    """The config's `symbols`, which choose among the members; None if all count."""
    previewed: Sequence[str] = ()
    """Symbols that `trader prompt` is asked about, which are loaded whether members or not."""


class DatedUniverse:
    """Tells which symbols are members on each day, following the renames that the feed lists.

    A symbol is *excluded* on a day if the list names it and it is no member then. One that the list
    never names, such as a fund in a book's own universe, is never excluded.
    """

    def __init__(self, rules: MemberRules, loaded: Loaded) -> None:
        self.rules = rules
        self.members = rules.listed
        self.shared = set(rules.shared)
        """Those of the rules, and the new tickers of members that the list lacks."""
        self.renames: list[tuple[date, str, str]] = []
        """The day, the old ticker and the new one of each member that was renamed, in order."""
        for day, old, new in sorted(_renames(loaded)):
            followed = self.members.with_rename(old, new, day)
            if followed is not self.members:
                self.members = followed
                self.renames.append((day, old, new))
                if old in self.shared and new not in rules.listed.stays and not rules.chosen:
                    self.shared.add(new)
        self._excluded = cache(self._excluded_from)
        self._among = cache(self._among_from)
        self._columns = cache(self._columns_from)

    def excluded(self, day: date) -> frozenset[str]:
        """Return the symbols that the list names, and that are no members on that day."""
        return self._excluded(self._last_change(day))

    def among(self, symbols: Collection[str], day: date) -> Mapping[str, None]:
        """Return those of the symbols that are not excluded on that day, in their order."""
        return self._among(tuple(symbols), self._last_change(day))

    def excluded_columns(self, symbols: Sequence[str], day: date) -> NDArray[np.bool_]:
        """Tell for each of the symbols whether it is excluded on that day."""
        return self._columns(tuple(symbols), self._last_change(day))

    def leaving(self, day: date, next_session: date) -> Collection[str]:
        """Return the members of `day` that are out by the next session.

        A rename counts only if the list has it, since a daily run learns of the feed's a day later.
        """
        before, after = self.excluded(day), self.excluded(next_session)
        if before is after:
            return ()
        return {s for s in after - before if not self.rules.listed.is_member(s, next_session)}

    def may_fill(self, symbol: str, day: date) -> bool:
        """Tell whether a buy of the symbol may fill on that day."""
        if symbol in self.members.stays:
            return self.members.is_member(symbol, day)
        return symbol in self.rules.own

    def _last_change(self, day: date) -> date:
        """Return the first day of the stretch, up to `day`, in which the members are the same."""
        changes = self.members.changes
        count = bisect_right(changes, day)
        return changes[count - 1] if count else date.min

    def _excluded_from(self, day: date) -> frozenset[str]:
        return frozenset(self.members.stays.keys() - self.members.between(day, day))

    def _among_from(self, symbols: tuple[str, ...], day: date) -> Mapping[str, None]:
        excluded = self._excluded(day)
        return dict.fromkeys(symbol for symbol in symbols if symbol not in excluded)

    def _columns_from(self, symbols: tuple[str, ...], day: date) -> NDArray[np.bool_]:
        excluded = self._excluded(day)
        return np.array([symbol in excluded for symbol in symbols], dtype=bool)


def _renames(loaded: Loaded) -> Iterator[tuple[date, str, str]]:
    """Yield the day, the old ticker and the new one of each rename whose new ticker is loaded.

    That of a rename before the warm-up may not be, and the member then keeps its old ticker.
    """
    for old, prices in loaded.prices.items():
        for day, ending in prices.endings.items():
            if ending.is_rename:
                [(new, _)] = ending.new_shares
                if new in loaded.prices or new in loaded.failures:
                    yield day, old, new
