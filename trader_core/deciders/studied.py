"""A book's strategy together with its study, which both deciders consult."""

from collections.abc import Mapping, Sequence

import numpy as np

from trader_core.api.bars import Series
from trader_core.books.sizing import Proposal
from trader_core.config.setup import BookSetup
from trader_core.deciders.calling import PluginCaller
from trader_core.deciders.studies import StudyTables
from trader_core.market.view import MarketView


class StudiedStrategy:
    """Calls one book's strategy under its time limit, and keeps the results of its study.

    A study is what `Strategy.study` works out from a symbol's bars: columns of values, and the days
    on which to call `decide`.
    """

    def __init__(self, book: BookSetup) -> None:
        self.strategy = book.strategy
        self.call = PluginCaller(book.strategy, book)
        self._tables: StudyTables | None = None

    def tables(self, market: MarketView) -> StudyTables:
        """Return the study of every symbol and day. It is run on first use."""
        if self._tables is None:
            self._tables = self.call(market.as_of, StudyTables, self.strategy, market)
        return self._tables

    def study_error(self, market: MarketView, symbol: str) -> str | None:
        """Return why the study of a symbol has failed on this day; None if it has not."""
        errors = self.tables(market).errors.get(symbol)
        row = market.snapshot.row(symbol, market.day)
        return errors.get(row) if errors and row is not None else None

    def outlooks(self, market: MarketView, proposals: Sequence[Proposal]) -> Series | None:
        """Return the day's outlook on each loaded symbol, or NaN; None if the book gives none.

        A decision's own outlook goes before the study's, and a fault or a past member has none.
        """
        table, snapshot = self.tables(market).outlooks, market.snapshot
        studied = None if table is None else market.members_only(table[market.index])
        own = [p for p in proposals if p.decision.outlook is not None or p.decision.fault]
        if not own:
            return studied
        outlooks = np.full(len(snapshot.symbols), np.nan) if studied is None else studied.copy()
        outlooks[[snapshot.column[p.symbol] for p in own]] = [p.decision.outlook for p in own]
        outlooks = market.members_only(outlooks)
        return None if np.isnan(outlooks).all() else outlooks

    def readings(self, market: MarketView, symbol: str) -> Mapping[str, float]:
        """Return a symbol's close, and the day's value in each column of its study."""
        tables, snapshot = self.tables(market), market.snapshot
        cell = market.index, snapshot.column[symbol]
        place, columns = tables.places.item(cell), tables.columns[symbol]
        return {"close": snapshot.close.item(cell)} | {n: v.item(place) for n, v in columns.items()}
