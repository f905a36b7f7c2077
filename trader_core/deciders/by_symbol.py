"""The decider for a strategy that decides on one symbol at a time."""

from collections.abc import Mapping, Sequence

import numpy as np

from trader_core.api.bars import Series
from trader_core.api.decision import Decision
from trader_core.books.sizing import Proposal
from trader_core.config.setup import BookSetup
from trader_core.deciders.decider import NO_ADVICE, NO_SIGNAL, Advice, Advisor, BookDay
from trader_core.deciders.moment import BookMoment, decide
from trader_core.deciders.studied import StudiedStrategy


class SymbolDecider:
    """Decides for a book by calling its strategy's `decide` on one symbol at a time.

    It does so for the flagged symbols: those that the strategy's study marks for the day, in
    `exits` if they are held and else in `entries`. Any advisor (a model) is asked about them first.
    """

    idle = NO_SIGNAL

    def __init__(self, book: BookSetup, advisor: Advisor | None = None) -> None:
        self._studied = StudiedStrategy(book)
        self._advisor = advisor
        self.reads_history = advisor is not None

    def symbols_to_advise(self, day: BookDay) -> Sequence[str]:
        """Return the symbols that the study marks for an entry or exit today, unless it failed."""
        return [s for s in self._flagged(day) if not self._studied.study_error(day.market, s)]

    def propose(self, day: BookDay) -> list[Proposal]:
        """Return the strategy's decision on each symbol that its study marks, held ones first."""
        advice = self._advisor.advise(day) if self._advisor else NO_ADVICE
        if not (flagged := self._flagged(day)):
            return []
        return self._studied.call(day.market.as_of, self._decide_each, day, flagged, advice)

    def outlooks(self, day: BookDay, proposals: Sequence[Proposal]) -> Series | None:
        """Return the day's outlook on each loaded symbol, or NaN; None if the book gives none."""
        return self._studied.outlooks(day.market, proposals)

    def readings(self, day: BookDay, symbol: str) -> Mapping[str, float]:
        """Return a symbol's close, and the day's value in each column of its study."""
        return self._studied.readings(day.market, symbol)

    def _flagged(self, day: BookDay) -> Sequence[str]:
        """Return the holdings that the study flags to exit, then the symbols it flags to enter."""
        tables, index = self._studied.tables(day.market), day.market.index
        flags = tables.entries[index].copy()
        np.putmask(flags, day.held, tables.exits[index])
        if not (columns := flags.nonzero()[0].tolist()):
            return ()
        symbols, universe = day.market.snapshot.symbols, day.restrictions.universe
        held = day.book.positions
        exits, entries = [], []
        for column in columns:
            if (symbol := symbols[column]) in held:
                exits.append(symbol)
            elif symbol in universe:
                entries.append(symbol)
        flagged = exits + entries
        return day.undecided(flagged) if day.settled or day.overdue else flagged

    def _decide_each(self, day: BookDay, symbols: Sequence[str], advice: Advice) -> list[Proposal]:
        """Call `decide` on each symbol, except where its study failed or the advice is a fault."""
        market, strategy = day.market, self._studied.strategy
        tables, snapshot = self._studied.tables(market), market.snapshot
        today, index = market.day, market.index
        advised_on = advice.decisions.get
        proposals = []
        for symbol in symbols:
            column, advised = snapshot.column[symbol], advised_on(symbol)
            close = snapshot.close.item(index, column)
            if tables.errors and (error := self._studied.study_error(market, symbol)):
                decision = Decision.faulted("strategy_error", error)
            elif advised and advised.fault:
                decision = advised
            else:
                study, place = tables.columns[symbol], tables.places.item(index, column)
                decision = decide(strategy, BookMoment(day, symbol, close, study, place, advised))
                if advised and decision.outlook is None and not decision.fault:
                    decision = decision._replace(outlook=advised.outlook)
            proposal = Proposal(today, symbol, decision, close)
            if advised:
                proposal.call = advice.calls.get(symbol)
            proposals.append(proposal)
        return proposals
