"""The decider for a strategy that allocates the whole portfolio."""

import math
from collections.abc import Mapping, Sequence
from functools import partial

from trader_core.api.allocation import PortfolioStrategy
from trader_core.api.bars import Series
from trader_core.api.decision import Decision
from trader_core.api.errors import ServiceError
from trader_core.api.strategy import Strategy
from trader_core.books.book import ZERO
from trader_core.books.sizing import Proposal
from trader_core.deciders.allocation import BookAllocation, allocate
from trader_core.deciders.decider import BookDay
from trader_core.deciders.moment import read
from trader_core.deciders.rules import RuleDecider
from trader_core.deciders.studies import read_study
from trader_core.prompt.weights import faulty_weights


class PortfolioDecider(RuleDecider):
    _strategy: PortfolioStrategy

    def propose(self, day: BookDay) -> list[Proposal]:
        return self._allocate(day, {}) if self._has_more_to_decide(day) else []

    def outlooks(self, day: BookDay, proposals: Sequence[Proposal]) -> Series | None:
        return super().outlooks(day, [proposal for proposal in proposals if proposal.close > 0])

    def readings(self, day: BookDay, symbol: str) -> Mapping[str, float]:
        is_studied = self._has_a_study and symbol in day.market.snapshot.column
        return super().readings(day, symbol) if is_studied and day.market.has_bar(symbol) else {}

    @property
    def _has_a_study(self) -> bool:
        return type(self._strategy).study is not Strategy.study

    def _has_more_to_decide(self, day: BookDay) -> bool:
        """Tell whether an earlier run of the day has left anything to decide."""
        symbols = {*day.market.universe, *day.book.positions} if day.settled else ()
        return not day.settled or any(
            day.market.has_bar(s) for s in symbols if s not in day.settled
        )

    def _allocate(self, day: BookDay, advice: Mapping[str, Decision]) -> list[Proposal]:
        """Advice that is a fault stands, whatever the strategy says."""
        faults = {symbol: one for symbol, one in advice.items() if one.fault}
        sound = {symbol: one for symbol, one in advice.items() if not one.fault}
        decisions = None
        if sound or not faults:
            portfolio = BookAllocation(day, partial(self._reading, day), sound)
            decisions = self._call(day.market.as_of, partial(allocate, self._strategy, portfolio))
            if decisions:
                held = {symbol: portfolio.weight_pct(symbol) for symbol in portfolio.holdings}
                decisions |= faulty_weights(decisions, sound, held)
        if not advice and decisions and any(symbol in day.settled for symbol in decisions):
            return []  # A part of it would be no allocation. The next day's run makes it whole.
        if decisions is not None and not any(one.fault for one in decisions.values()):
            day.book.allocated, day.book.deposited = day.market.day, ZERO
        held_back = {s: Decision("hold", one.reason) for s, one in sound.items()}
        proposals = []
        for symbol, decision in (held_back | (decisions or {}) | faults).items():
            if symbol in sound and decision.outlook is None and not decision.fault:
                decision = decision._replace(outlook=sound[symbol].outlook)
            if symbol not in day.settled:
                proposals.append(_proposal(day, symbol, decision))
        return proposals

    def _reading(self, day: BookDay, symbol: str, column: str) -> float:
        market = day.market
        signals, at = self._studied(market), market.snapshot.column.get(symbol)
        if at is not None and market.snapshot.rows.item(market.index, at) >= 0:
            if signals.errors and (error := self._study_error(market, symbol)):
                raise ServiceError(f"{symbol}: {error}")
            return read(signals.columns[symbol], column, signals.places.item(market.index, at))
        if market.close(symbol) > 0:  # Its own market is shut.
            return read(read_study(self._strategy, market.bars(symbol, None)).columns, column, -1)
        return math.nan


def _proposal(day: BookDay, symbol: str, decision: Decision) -> Proposal:
    if symbol in day.market.universe or symbol in day.book.positions or symbol in day.book.buys:
        return Proposal(day.market.day, symbol, decision, day.market.close(symbol))
    outside = decision._replace(stop=None)
    return Proposal(day.market.day, symbol, outside, math.nan, detail="not_in_universe")
