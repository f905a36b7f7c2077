"""The decider for a rule strategy: its study flags the symbols, and its `decide` answers."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from trader_core.api.bars import Series
from trader_core.api.decision import Decision
from trader_core.api.plugin import at_default
from trader_core.books.sizing import Proposal
from trader_core.config.setup import BookSetup
from trader_core.deciders.calling import Caller
from trader_core.deciders.decider import BookDay
from trader_core.deciders.moment import BookMoment, decide
from trader_core.deciders.studies import Signals
from trader_core.market.view import MarketView


class RuleDecider:
    reads_history = False

    def __init__(self, book: BookSetup) -> None:
        self._strategy, self._call = book.strategy, Caller(book.strategy, book)
        self._signals: Signals | None = None

    def announce(self, day: BookDay) -> None:
        """A rule needs nothing that books share."""

    def propose(self, day: BookDay) -> list[Proposal]:
        flagged = self._flagged(day)
        return self._propose(day, flagged, {}) if flagged else []

    def outlooks(self, day: BookDay, proposals: Sequence[Proposal]) -> Series | None:
        """A decision's own outlook goes before the study's, and a fault has none."""
        table, snapshot = self._studied(day.market).outlooks, day.market.snapshot
        studied = None if table is None else table[day.market.index]
        own = [p for p in proposals if p.decision.outlook is not None or p.decision.fault]
        if not own:
            return studied
        outlooks = np.full(len(snapshot.symbols), np.nan) if studied is None else studied.copy()
        outlooks[[snapshot.column[p.symbol] for p in own]] = [p.decision.outlook for p in own]
        return None if np.isnan(outlooks).all() else outlooks

    def readings(self, day: BookDay, symbol: str) -> Mapping[str, float]:
        signals, snapshot = self._studied(day.market), day.market.snapshot
        cell = day.market.index, snapshot.column[symbol]
        place, columns = signals.places.item(cell), signals.columns[symbol]
        return {"close": snapshot.close.item(cell)} | {n: v.item(place) for n, v in columns.items()}

    def describe(self) -> dict[str, Any]:
        return {
            "strategy": self._strategy.stamp(),
            "settings": self._strategy.config.model_dump(mode="json"),
            "model": None,
            "template_id": None,
            "stamps": None,
            "defaults": {"settings": at_default(self._strategy.config)},
        }

    def _flagged(self, day: BookDay) -> Sequence[str]:
        signals, index = self._signals or self._studied(day.market), day.market.index
        flags = signals.entries[index].copy()
        np.putmask(flags, day.held, signals.exits[index])
        if not (columns := flags.nonzero()[0].tolist()):
            return ()
        symbols, held, universe = (
            day.market.snapshot.symbols,
            day.book.positions,
            day.restrictions.universe,
        )
        exits, entries = [], []
        for at in columns:
            if (symbol := symbols[at]) in held:
                exits.append(symbol)
            elif symbol in universe:
                entries.append(symbol)
        flagged = exits + entries
        return [s for s in flagged if s not in day.settled] if day.settled else flagged

    def _propose(
        self, day: BookDay, symbols: Sequence[str], advice: Mapping[str, Decision]
    ) -> list[Proposal]:
        return self._call(day.market.as_of, self._decide_each, day, symbols, advice)

    def _decide_each(
        self, day: BookDay, symbols: Sequence[str], advice: Mapping[str, Decision]
    ) -> list[Proposal]:
        """The strategy is not called where its study failed, or where the advice is a fault."""
        strategy, market, proposals = self._strategy, day.market, []
        signals, snapshot, today, index = (
            self._studied(market),
            market.snapshot,
            market.day,
            market.index,
        )
        for symbol in symbols:
            at, advised = snapshot.column[symbol], advice.get(symbol)
            close = snapshot.close.item(index, at)
            if signals.errors and (error := self._study_error(market, symbol)):
                decision = Decision.faulted("strategy_error", error)
            elif advised and advised.fault:
                decision = advised
            else:
                columns, place = signals.columns[symbol], signals.places.item(index, at)
                decision = decide(strategy, BookMoment(day, symbol, close, columns, place, advised))
                if advised and decision.outlook is None and not decision.fault:
                    decision = decision._replace(outlook=advised.outlook)
            proposals.append(Proposal(today, symbol, decision, close))
        return proposals

    def _study_error(self, market: MarketView, symbol: str) -> str | None:
        errors, row = (
            self._studied(market).errors.get(symbol),
            market.snapshot.row(symbol, market.day),
        )
        return errors.get(row) if errors and row is not None else None

    def _studied(self, market: MarketView) -> Signals:
        if self._signals is None:
            self._signals = self._call(market.as_of, Signals, self._strategy, market)
        return self._signals
