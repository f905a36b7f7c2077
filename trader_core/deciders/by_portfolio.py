"""The decider for a strategy that allocates the whole portfolio."""

import math
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from trader_core.api.allocation import PortfolioStrategy
from trader_core.api.bars import Series
from trader_core.api.decision import Decision
from trader_core.api.errors import ServiceError
from trader_core.api.strategy import Strategy
from trader_core.books.book import ZERO
from trader_core.books.sizing import Proposal
from trader_core.config.setup import BookSetup
from trader_core.deciders.allocation import (
    BookAllocation,
    allocate,
    gives_own_outlooks,
    own_outlooks,
)
from trader_core.deciders.decider import (
    NO_ADVICE,
    NO_SIGNAL,
    SOURCE_FAILED,
    Advice,
    Advisor,
    BookDay,
)
from trader_core.deciders.moment import read_column
from trader_core.deciders.studied import StudiedStrategy
from trader_core.deciders.studies import read_study
from trader_core.prompt.reply import storable
from trader_core.prompt.weights import faulty_weights


class PortfolioDecider:
    """Decides for a book by calling its strategy's `allocate` on all symbols at once.

    If the book has an advisor (a model), that is asked first, and `allocate` gets its advice.
    """

    idle = NO_SIGNAL

    def __init__(self, book: BookSetup, advisor: Advisor | None = None) -> None:
        assert isinstance(book.strategy, PortfolioStrategy)
        self._strategy = book.strategy
        self._studied = StudiedStrategy(book)
        self._advisor = advisor
        self.reads_history = advisor is not None
        self._own_outlooks: Mapping[str, float] = {}

    def symbols_to_advise(self, day: BookDay) -> Sequence[str]:
        """Return the universe and the holdings, as far as they have a price."""
        return day.priced_symbols() if _has_more_to_decide(day) else []

    def propose(self, day: BookDay) -> list[Proposal]:
        """Return the strategy's allocation. A book with an advisor makes none without advice."""
        if gives_own_outlooks(self._strategy):
            self._own_outlooks = self._ask_for_outlooks(day)
        if self._advisor:
            advice = self._advisor.advise(day)
            return self._allocate(day, advice) if advice.decisions else []
        return self._allocate(day, NO_ADVICE) if _has_more_to_decide(day) else []

    def outlooks(self, day: BookDay, proposals: Sequence[Proposal]) -> Series | None:
        """Return the day's outlook on each loaded symbol, or NaN; None if the book gives none."""
        priced = [proposal for proposal in proposals if proposal.close > 0]
        outlooks = self._studied.outlooks(day.market, priced)
        if not self._own_outlooks:
            return outlooks
        column = day.market.snapshot.column
        outlooks = np.full(len(column), np.nan) if outlooks is None else outlooks.copy()
        outlooks[[column[s] for s in self._own_outlooks]] = list(self._own_outlooks.values())
        return outlooks

    def readings(self, day: BookDay, symbol: str) -> Mapping[str, float]:
        """Return a symbol's close and study values of the day; empty without a study or a bar."""
        has_a_study = type(self._strategy).study is not Strategy.study
        if has_a_study and symbol in day.market.snapshot.column and day.market.has_bar(symbol):
            return self._studied.readings(day.market, symbol)
        return {}

    def _allocate(self, day: BookDay, advice: Advice) -> list[Proposal]:
        """Call `allocate`, and return its decisions as proposals.

        A symbol whose advice is a fault gets that fault, whatever the strategy says.
        """
        faults = {symbol: one for symbol, one in advice.decisions.items() if one.fault}
        sound = {symbol: one for symbol, one in advice.decisions.items() if not one.fault}
        decisions = self._ask_the_strategy(day, sound) if sound or not faults else None
        is_in_part = any(s in day.settled and not d.fault for s, d in (decisions or {}).items())
        if not advice.decisions and is_in_part:
            return []  # A part of it would be no allocation. The next day's run makes it whole.
        if decisions is not None and not any(one.fault for one in decisions.values()):
            day.book.allocated = day.market.day
            day.book.deposited = ZERO

        not_followed = {symbol: Decision("hold", one.reason) for symbol, one in sound.items()}
        shared_call = next(filter(None, advice.calls.values()), None)
        proposals = []
        for symbol, decision in (not_followed | (decisions or {}) | faults).items():
            if symbol in sound and decision.outlook is None and not decision.fault:
                decision = decision._replace(outlook=sound[symbol].outlook)
            if symbol not in day.settled:
                proposal = _proposal(day, symbol, decision)
                proposal.call = advice.calls.get(symbol, shared_call)
                proposals.append(proposal)
        return proposals

    def _ask_for_outlooks(self, day: BookDay) -> Mapping[str, float]:
        """Return the strategy's `own_outlooks`; none on a day when a source has failed."""
        if day.source_failure():
            return {}
        portfolio = BookAllocation(day, partial(self._reading, day))
        return self._studied.call(day.market.as_of, own_outlooks, self._strategy, portfolio)

    def _ask_the_strategy(
        self, day: BookDay, advice: Mapping[str, Decision]
    ) -> dict[str, Decision] | None:
        """Return what `allocate` answers, with a fault for a weight such as 0.25 meant as 25%.

        If a source has failed, it trades nothing. Nor does it trade a symbol on which a source's
        entry is faulted.
        """
        portfolio = BookAllocation(day, partial(self._reading, day), advice)
        decisions = self._studied.call(day.market.as_of, allocate, self._strategy, portfolio)
        if (decisions or portfolio.has_read_outlooks) and (failure := day.source_failure()):
            return portfolio.faulted(SOURCE_FAILED, storable(failure))
        if decisions and day.sources:
            for symbol, decision in decisions.items():
                if decision.action != "hold" and (fault := day.source_fault(symbol)):
                    decisions[symbol] = Decision("hold", storable(fault))
        if decisions:
            held = {symbol: portfolio.weight_pct(symbol) for symbol in portfolio.holdings}
            decisions |= faulty_weights(decisions, advice, held)
        return decisions

    def _reading(self, day: BookDay, symbol: str, column: str) -> float:
        """Return a symbol's latest value in a column of its study; NaN if it has no price."""
        market = day.market
        tables, at = self._studied.tables(market), market.snapshot.column.get(symbol)
        if at is not None and market.snapshot.rows.item(market.index, at) >= 0:
            if tables.errors and (error := self._studied.study_error(market, symbol)):
                raise ServiceError(f"{symbol}: {error}")
            return read_column(tables.columns[symbol], column, tables.places.item(market.index, at))
        if market.close(symbol) > 0:  # Its own market is shut.
            return read_column(
                read_study(self._strategy, market.bars(symbol, None)).columns, column, -1
            )
        return math.nan


def _has_more_to_decide(day: BookDay) -> bool:
    """Tell whether the day's earlier runs, if any, have left a symbol with a bar undecided."""
    if not day.settled:
        return True
    undecided = {*day.market.universe, *day.book.positions}.difference(day.settled)
    return any(map(day.market.has_bar, undecided))


def _proposal(day: BookDay, symbol: str, decision: Decision) -> Proposal:
    """Return a decision as a proposal. One about a symbol that the book may not trade says so."""
    if symbol in day.market.universe or symbol in day.book.positions or symbol in day.book.buys:
        return Proposal(day.market.day, symbol, decision, day.market.close(symbol))
    outside = decision._replace(stop=None)
    return Proposal(day.market.day, symbol, outside, math.nan, detail="not_in_universe")
