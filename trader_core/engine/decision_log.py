"""Chooses the decisions to record: a run keeps all of them, and a backtest those that matter."""

from collections.abc import Collection
from datetime import date
from typing import Protocol

from trader_core.books.sizing import Proposal
from trader_core.common.json_text import dump
from trader_core.deciders.decider import BookDay, Decider
from trader_core.deciders.moment import is_routine_hold
from trader_core.journal.journal import Journal


class DecisionLog(Protocol):
    """Chooses which of a book's decisions go into the journal."""

    keeps_context: bool
    """Whether a book's setup and outlooks are recorded too."""

    def settled(self, book: str, day: date) -> Collection[str]:
        """Return the symbols that an earlier run of this day has decided for the book, for good."""

    def entries(self, day: BookDay, decider: Decider, proposals: list[Proposal]) -> list[Proposal]:
        """Return what to record of a book's proposals."""


class FullLog:
    """Records a decision on every symbol that has a bar, and allows for a day being repeated."""

    keeps_context = True

    def __init__(self, journal: Journal) -> None:
        self._decisions = journal.decisions

    def settled(self, book: str, day: date) -> Collection[str]:
        """Return the symbols that an earlier run of this day has decided for the book, for good."""
        return self._decisions.settled_symbols(book, day)

    def entries(self, day: BookDay, decider: Decider, proposals: list[Proposal]) -> list[Proposal]:
        """Return the proposals, and a HOLD for each other undecided symbol that has a bar.

        Those that no model was asked about get the study's values. What an earlier run of the day
        recorded on these symbols, such as a fault, is marked as replaced.
        """
        market = day.market
        decided = {proposal.symbol for proposal in proposals}
        entries = proposals + [
            Proposal(market.day, symbol, decider.idle, market.close(symbol))
            for symbol in day.undecided(sorted({*market.universe, *day.book.positions} - decided))
            if market.has_bar(symbol)
        ]
        for entry in entries:
            if entry.call is None:
                entry.readings = dump(decider.readings(day, entry.symbol))
        self._decisions.mark_retried(day.name, market.day, {entry.symbol for entry in entries})
        return entries


class NoLog:
    """Records nothing, for a sweep. The proposals pass through as they are."""

    keeps_context = False

    def settled(self, book: str, day: date) -> Collection[str]:
        """Return no symbols, since a sweep never repeats a day."""
        return ()

    def entries(self, day: BookDay, decider: Decider, proposals: list[Proposal]) -> list[Proposal]:
        """Return the proposals as they are."""
        return proposals


class SparseLog:
    """Leaves out a HOLD that no model was asked about, and that says nothing beyond its reason."""

    keeps_context = True

    def settled(self, book: str, day: date) -> Collection[str]:
        """Return no symbols, so that all are decided."""
        return ()

    def entries(self, day: BookDay, decider: Decider, proposals: list[Proposal]) -> list[Proposal]:
        """Return the proposals, less the HOLDs that only have a reason, confidence or priority.

        A HOLD stays if a model was asked about it, or a guard changed it.
        """
        return [
            p
            for p in proposals
            if p.decision.action != "hold" or p.call or p.changes or not is_routine_hold(p.decision)
        ]
