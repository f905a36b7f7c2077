"""Builds the setup of one command from the config."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from trader_core.api.broker import Broker
from trader_core.api.errors import InputError, suggest
from trader_core.api.plugin import Settings
from trader_core.books.costs import Costs
from trader_core.config.books import BookFactory
from trader_core.config.registry import PluginError
from trader_core.config.schema import (
    BrokerTable,
    ModelTable,
    SectionTable,
)
from trader_core.config.setup import BookSetup, MarketSetup, ModelBookSetup, Setup
from trader_core.market.discovery import Discovery
from trader_core.market.feeds import FEED_KINDS
from trader_core.prompt.strategy_block import warmup_of_blocks


class Builder(BookFactory):
    """The engine never sees it: each `for_` method hands over a finished `Setup`."""

    def for_run(self, *, write_cache: bool) -> Setup:
        self.check()
        broker = self.broker()
        books, broken = self._books(self.book_names, tolerated=InputError)
        discovery = None
        if table := self.tables.discovery:
            screener = self.feed(table.feed, "screen", ["discovery", "feed"])
            watched = self.tables.universe.watch
            discovery = Discovery(
                screener, table.screens, table.min_price, table.max_symbols, watched
            )
        market = self._market(FEED_KINDS if discovery else _used_by(books), write_cache, discovery)
        setup = self._setup(market, books, broken)
        name, shared = self.tables.broker.name, self.tables.broker.shared
        path = self.config.path and self.config.path.resolve()
        return replace(setup, broker_name=name, broker=broker, shared=shared, config_path=path)

    def for_backtest(self, named: Sequence[str] | None) -> Setup:
        """Build the named books or, with None, those that follow a rule."""
        self.check()
        if named is None:
            named = [name for name in self.book_names if not self._asks_a_model(name)]
        names = sorted(dict.fromkeys(named), key=lambda name: name != self.tables.live)
        return self._for_the_past(*self._books(names, tolerated=PluginError))

    def for_sweep(self, settings: Sequence[BookSetup]) -> Setup:
        return replace(self._for_the_past(settings, {}), live=None)

    def _for_the_past(self, books: Sequence[BookSetup], broken: dict[str, InputError]) -> Setup:
        setup = self._setup(self._market(_used_by(books), write_cache=True), books, broken)
        if self.tables.discovery:
            warning = "no_screen", "A backtest uses the fixed symbols alone, without discovery."
            setup = replace(setup, warnings=[*setup.warnings, warning])
        return setup

    def for_prompt(self, book: str, symbol: str) -> Setup:
        """Build one book without its model. The symbol joins the universe."""
        if symbol in self.tables.universe.watch:
            raise InputError(f"{symbol} is only watched, so no book is asked about it.")
        market = self._market(FEED_KINDS, write_cache=False, also=[symbol])
        setup = self._setup(market, [replace(self._book_without_model(book), weekly=False)], {})
        return replace(setup, live=book if book == setup.live else None)

    def for_market(self) -> Setup:
        """Build the feeds, and no book."""
        return self._setup(self._market(FEED_KINDS, write_cache=False), [], {})

    def check(self) -> None:
        """Refuse a mistake anywhere in the file, also in a table that nothing uses today."""
        tables = self.tables
        if tables.live is not None and tables.live not in tables.books:
            message = f"there is no book {tables.live!r}. {suggest(tables.live, tables.books)}"
            raise self.config.error(["live"], message)
        for name, model in tables.models.items():
            self._check_table("model", model.provider, model.rest, ["models", name], ModelTable)
        for name, section in tables.sections.items():
            self._check_table("section", name, section.rest, ["sections", name], SectionTable)
        for name, keys in tables.guards.items():
            if not any(name in str(book.rest.get("guards")) for book in tables.books.values()):
                self._check_table("guard", name, keys, ["guards", name], Settings)
        for name, feed in tables.feeds.items():
            self._check_table("feed", name, feed, ["feeds", name], Settings)
        if tables.broker.name == "sim":
            self.config.check(
                Settings, tables.broker.rest, ["broker"], also=BrokerTable.model_fields
            )
        self.observers()

    def broker(self) -> Broker | None:
        """Return None for the simulator."""
        table, live = self.tables.broker, self.tables.live
        if table.name == "sim":
            return None
        kind = self._find("broker", table.name, ["broker", "name"])
        if live is None:
            raise self.config.error(["live"], f"name the book that trades at {table.name}.")
        if self.limits(live).stop_loss_pct is None:
            message = f"the {table.name} broker needs this. 10 is usual, and 0 means no stop."
            raise self.config.error(["limits", "stop_loss_pct"], message)
        if self.book(live).stand_in:
            message = "a stand-in is not a model, and can trade only with the sim broker."
            raise self.config.error(["books", live, "model"], message)
        broker: Broker = self._build(kind, table.rest, ["broker"], BrokerTable)
        return broker

    def _setup(
        self, market: MarketSetup, books: Sequence[BookSetup], broken: dict[str, InputError]
    ) -> Setup:
        account, guards = self.tables.account, [g for book in books for g in book.guards]
        shown = [
            s.section for b in books if isinstance(b, ModelBookSetup) for s in b.template.slots
        ]
        return Setup(
            market=replace(
                market,
                prompt_warmup=warmup_of_blocks(shown),
                bills_in_dollars=any(isinstance(book, ModelBookSetup) for book in books),
            ),
            books=books,
            broken=broken,
            config_hashes={name: self._config_hash(name) for name in self.book_names},
            live=self.tables.live,
            cash=account.cash,
            costs=Costs(float(account.slippage_bps) / 10_000, account.commission_bps / 10_000),
            budget=self.tables.budget,
            reply_store=self.reply_store,
            made_up=self.tables.data.made_up,
            warnings=[
                *(("plugin_error", complaint) for complaint in self.registry.complaints()),
                *(("guard_lacks_source", lack) for lack in self.lacks_of(guards)),
            ],
        )


def _used_by(books: Sequence[BookSetup]) -> Collection[str]:
    if any(isinstance(book, ModelBookSetup) for book in books):
        return FEED_KINDS
    return {kind for book in books for guard in book.guards for kind in guard.uses}
