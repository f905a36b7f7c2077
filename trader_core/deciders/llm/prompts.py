"""The context of each symbol on a day, and each book's prompt about it."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from trader_core.api.feed import AsOf
from trader_core.api.section import Benchmark, BookView, Context
from trader_core.books.book import Book
from trader_core.books.limits import Gate, permit
from trader_core.journal.decisions import recent_decisions
from trader_core.journal.store import Journal
from trader_core.market.feeds import DayFeeds
from trader_core.market.loading import FETCH_THREADS
from trader_core.market.snapshot import Snapshot
from trader_core.prompt.sections import Block, Gatherer, Prompt, assemble
from trader_core.prompt.template import Template


class Briefing:
    """One day's market context, shared by all books."""

    def __init__(
        self, snapshot: Snapshot, feeds: DayFeeds, benchmark: str | None, gatherer: Gatherer
    ) -> None:
        self._snapshot, self._feeds, self._gatherer = snapshot, feeds, gatherer
        self._as_of: AsOf = feeds.as_of
        bars = snapshot.bars(benchmark, self._as_of.day) if benchmark else None
        self._benchmark = Benchmark(benchmark, bars) if benchmark and bars else None
        gatherer.new_day()

    def prompts(
        self,
        journal: Journal,
        template: Template,
        name: str,
        book: Book,
        gate: Gate,
        symbols: Sequence[str],
    ) -> list[tuple[Prompt, dict[str, Block]]]:
        def brief(symbol: str, view: BookView) -> tuple[Prompt, dict[str, Block]]:
            context = self._context(symbol)
            blocks = self._gatherer.blocks(template, context, view)
            return assemble(template, context, blocks), blocks

        views = [
            BookView(
                book.positions[symbol].view() if symbol in book.positions else None,
                permit(gate, book, symbol),
                recent_decisions(journal, name, symbol, gate.day),
            )
            for symbol in symbols
        ]
        pool = ThreadPoolExecutor(FETCH_THREADS)
        try:
            return list(pool.map(brief, symbols, views))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _context(self, symbol: str) -> Context:
        prices, row = self._snapshot.prices[symbol], self._snapshot.row(symbol, self._as_of.day)
        assert row is not None
        feeds = self._feeds.of(symbol)
        feeds.splits_since = partial(prices.splits_since, row=row)
        return Context(symbol, self._as_of, prices.seen_on(row), self._benchmark, feeds)
