"""The decider for a strategy that asks a model about the whole portfolio at once."""

from collections.abc import Sequence

from trader_core.api.allocation import PortfolioStrategy
from trader_core.books.sizing import Proposal
from trader_core.deciders.decider import BookDay
from trader_core.deciders.llm.decider import ModelDecider
from trader_core.deciders.portfolio import PortfolioDecider
from trader_core.prompt.template import ALL_SYMBOLS


class PortfolioModelDecider(ModelDecider, PortfolioDecider):
    _strategy: PortfolioStrategy

    def propose(self, day: BookDay) -> list[Proposal]:
        self._session.begin_turn(day)
        answers = self._answers(day, symbols := self._flagged(day))
        if whole := answers.pop(ALL_SYMBOLS, None):
            entries = dict(whole.entries or {})
            if nameless := entries.pop("", None):
                self._session.problems.fault(str(nameless.fault), nameless.reason, day.name)
            answers = {symbol: whole.about(symbol) for symbol in (*symbols, *entries)} | answers
        proposals = (
            self._allocate(day, {s: a.decision for s, a in answers.items()}) if answers else []
        )
        for proposal in proposals:
            if answer := answers.get(proposal.symbol, whole):
                proposal.call = answer.call
        return proposals

    def _flagged(self, day: BookDay) -> Sequence[str]:
        symbols = sorted({*day.market.universe, *day.book.positions})
        return (
            [s for s in symbols if day.market.close(s) > 0] if self._has_more_to_decide(day) else []
        )

    def _may_ask_about(self, day: BookDay) -> tuple[set[str], set[str]]:
        """Its one call covers its holdings, so the cap serves it as it does a held symbol."""
        return {ALL_SYMBOLS}, {ALL_SYMBOLS}

    def _to_ask_about(self, day: BookDay, symbols: Sequence[str]) -> list[str]:
        return list(symbols)
