"""`trader doctor` checks everything that a run needs. It changes nothing and costs nothing."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import date, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any, Literal

from trader_core.analysis.metrics import TRADING_DAYS
from trader_core.analysis.performance import Performance
from trader_core.analysis.scoring import FEWEST_SYMBOLS
from trader_core.analysis.skill import judged_in, tests_among
from trader_core.api.errors import InputError, NoCoverage, ServiceError
from trader_core.api.feed import AsOf, Feed
from trader_core.api.plugin import Settings
from trader_core.api.secrets import describe, secret
from trader_core.api.strategy import MIN_WARMUP, ModelStrategy
from trader_core.books.session import to_price
from trader_core.common.clock import utc_now
from trader_core.common.deadlines import within
from trader_core.common.problems import Problems
from trader_core.config.build import Builder
from trader_core.config.setup import ModelBookSetup
from trader_core.engine.abroad import join_markets
from trader_core.engine.market_data import find_day, window_of
from trader_core.engine.members import set_aside_unpriced_members
from trader_core.execution.broker.account_check import check_account
from trader_core.execution.broker.ownership import refuse_unknown_orders
from trader_core.gateway.estimates import Estimates, estimate
from trader_core.journal.file import reading
from trader_core.journal.integrity import check_whole
from trader_core.journal.journal import Journal
from trader_core.market.cache import Window
from trader_core.market.calendar import Calendar, calendar_ending, calendar_of
from trader_core.market.loading import Loaded
from trader_core.market.prices import Prices
from trader_core.market.snapshot import Snapshot
from trader_core.prompt.size import TOKENS_PER_ENTRY, lack_of_room, usual_tokens
from trader_core.prompt.template import Layout
from trader_core.report.power import describe_power
from trader_core.report.status import NO_RUN_AFTER_OPEN, lacks_run_after_open, missed_days

Status = Literal["ok", "warning", "failed"]
_SECONDS = 45


class _CheckWarning(Exception):
    """Ends a check with the status `warning`: worth a look, but no reason to stop."""


@dataclass(slots=True)
class Doctor:
    """Runs the checks, and collects their results in `checks` and each symbol's bars in `symbols`.

    Each `_check_` function returns the detail of a pass, and raises to warn or to fail.
    """

    builder: Builder
    path: Path
    now: datetime
    checks: list[dict[str, str]] = field(default_factory=list)
    symbols: list[dict[str, Any]] = field(default_factory=list)
    _feeds: list[Feed] = field(default_factory=list)

    def examine(self) -> None:
        """Run every check. Only a config that cannot be used at all raises."""
        builder = self.builder
        builder.check()
        self._add_result("config", "ok", str(builder.config.path))
        for complaint in builder.registry.complaints():
            self._add_result("plugins", "warning", complaint)
        for name in builder.book_names:
            self._run_check(f"book {name}", partial(self._check_book, name))
        for name in builder.models_in_use():
            self._run_check(f"model {name}", partial(self._check_model, name))
        for observer, config in builder.observers():
            self._run_check(f"observer {observer.source.name}", partial(_check_keys, config))
        self._run_check("journal", partial(self._with_journal, self._check_journal))
        self._run_check("broker", partial(self._with_journal, self._check_broker))
        self._run_check("schedule", partial(self._with_journal, _check_schedule))
        self._run_check("bars", partial(self._with_journal, self._check_bars))
        self._run_check("daily cost", partial(self._with_journal, self._check_cost))
        self._run_check("skill", partial(self._with_journal, self._check_skill))

    def _add_result(self, check: str, status: Status, detail: str) -> None:
        """Record how one check went."""
        self.checks.append({"check": check, "status": status, "detail": detail})

    def _run_check(self, check: str, work: Callable[[], str]) -> None:
        """Run one check, and record it as ok, a warning or failed, by what it raises."""
        try:
            self._add_result(check, "ok", work())
        except (_CheckWarning, NoCoverage) as warning:
            self._add_result(check, "warning", str(warning))
        except (Exception, SystemExit) as error:
            self._add_result(
                check, "failed", str(error) if isinstance(error, InputError) else describe(error)
            )

    def _with_journal(self, work: Callable[[Journal], str]) -> str:
        """Run a check on the journal, opened for reading. A missing one reads as empty."""
        with reading(self.path, missing_ok=True) as journal:
            return work(journal)

    def _check_book(self, name: str) -> str:
        """Check that a book's strategy, guards and prompt can be built. Return their stamps."""
        strategy, guards = self.builder.strategy(name), self.builder.guards(name)
        summary = ", ".join(plugin.stamp() for plugin in (strategy, *guards))
        warnings = list(self.builder.lacks_of(guards))
        if isinstance(strategy, ModelStrategy):
            self.builder.model_table(strategy.config.model, ["books", name, "model"])
            template = self.builder.template(name)
            within(_SECONDS, lambda: (template.instructions(), template.reply_schema()))
            summary += f", template {template.id}"
            if template.layout is not Layout.ONE_SYMBOL and (advice := self._room_for_call(name)):
                warnings.append(advice)
        if warnings:
            raise _CheckWarning(" ".join(warnings))
        return summary

    def _room_for_call(self, name: str) -> str | None:
        """Return advice if a model's settings are too tight for one call on several symbols.

        They must let a slow model that thinks answer for all symbols of a call. Raise
        `InputError` if a run would refuse the book.
        """
        book = self.builder.book(name)
        assert isinstance(book, ModelBookSetup)
        if book.stand_in:
            return None
        symbols = self.builder.symbols_in_a_call(name)
        return lack_of_room(book.template, book.endpoint.model.config, symbols)

    def _check_model(self, name: str) -> str:
        """Check, at no cost, that a model's service accepts the key and knows the model."""
        model = self.builder.endpoint(name).model
        if model.stand_in:
            raise _CheckWarning("a stand-in, not a model")
        try:
            within(_SECONDS, model.ping)
        except NotImplementedError:
            raise _CheckWarning("its provider offers no free check") from None
        return f"{model.config.model} answers"

    def _check_journal(self, journal: Journal) -> str:
        """Check that the journal is undamaged or can be created.

        Warn if trading is halted, or if a symbol is frozen as the broker's count of it differs.
        """
        if not self.path.exists():
            if not os.access(self.path.parent, os.W_OK):
                raise InputError(f"{self.path} cannot be created. Check its folder.")
            return f"the first run will create {self.path}"
        check_whole(journal.database)
        for name, book in journal.books.load().items():
            if book.frozen:
                raise _CheckWarning(
                    f"{', '.join(book.frozen)} frozen in {name}: see `trader settle --help`"
                )
        if journal.halted_since:
            raise _CheckWarning("halted: the live book makes no entries until `trader resume`")
        span = journal.days.span()
        return f"sound, {span[0]} to {span[1]}" if span else "sound, and empty"

    def _check_broker(self, journal: Journal) -> str:
        """Check that the broker answers, allows trading, and has no order the journal has lost."""
        broker = self.builder.broker()
        problems = Problems()
        table = self.builder.tables.broker
        account_check = check_account(
            table.name, broker, journal, problems, None, shared=table.shared
        )
        account = account_check.account if account_check else None
        if broker is None:
            return "sim"
        if account is None:
            raise ServiceError(problems.listed()[0].message)
        if account.blocked:
            raise ServiceError("trading is blocked")
        refuse_unknown_orders(journal, account.id, account_check.unknown if account_check else ())
        kind = "REAL MONEY" if broker.real_money else "paper"
        return f"{broker.name}, {kind}, account {account.id}, cash {account.cash:,.2f}"

    def _check_bars(self, journal: Journal) -> str:
        """Check that every configured symbol has bars up to the last session.

        This also fills `symbols`, checks the other feeds, and records the warnings on the data.
        """
        builder, tables = self.builder, self.builder.tables
        today, as_of = find_day(
            tables.universe.calendar,
            builder.bar_feed.delay,
            journal.days.span() or (),
            None,
            self.now,
        )
        market = builder.market_of_bars()
        symbols = sorted(market.configured | market.universe_between(as_of.day, as_of.day))
        window = window_of(today, (as_of.day, as_of.day), MIN_WARMUP, self.now)
        loaded = self._load_bars(symbols, window)
        for warning in set_aside_unpriced_members(market, loaded):
            self._add_result("members", "warning", warning)
        symbols = sorted({*loaded.prices, *loaded.failures})
        self._feeds.append(builder.bar_feed)
        priced = {symbol: prices for symbol, prices in loaded.prices.items() if len(prices.bars)}
        first = min((prices.bars.day(0) for prices in priced.values()), default=as_of.day)
        first = max(first, as_of.day - timedelta(days=20_000))
        calendar_for = partial(calendar_of, first=first, last=as_of.day)
        venues = market.exchanges.venues({s: prices.currency for s, prices in priced.items()})
        self.symbols = [
            _describe_bars(symbol, prices, calendar_for(str(venues[symbol].calendar)))
            for symbol, prices in priced.items()
        ]
        self._check_sources(as_of, next(iter(builder.symbols), "AAPL"))
        for symbol, prices in priced.items():
            for notice in prices.notices[-3:]:
                self._add_result(f"prices of {symbol}", "warning", notice.dated)
        if ending := calendar_ending(tables.universe.calendar, today, as_of.day):
            self._add_result("calendar", "warning", ending)
        for warning in dict.fromkeys(text for feed in self._feeds for text in feed.warnings()):
            self._add_result("data", "warning", warning)

        loaded.refuse_bad_input(symbols)
        markets = join_markets(market, replace(loaded, window=window), [as_of.day], journal)
        for gap in markets.gaps:
            self._add_result("rates", "warning", gap.text)
        if loaded.failures:
            symbol, failure = next(iter(loaded.failures.items()))
            raise ServiceError(f"{len(loaded.failures)} failed. {symbol}: {failure.message}")
        snapshot = Snapshot([as_of.day], symbols, markets.prices)
        shut = snapshot.holidays.get(as_of.day, ())
        if stale := [s for s in symbols if snapshot.row(s, as_of.day) is None and s not in shut]:
            raise _CheckWarning(
                f"{len(stale)} of {len(symbols)} symbols have no bar for {as_of.day}"
            )
        return f"{len(symbols)} symbols from {tables.data.bars}, up to {as_of.day}"

    def _load_bars(self, symbols: list[str], window: Window) -> Loaded:
        """Load bars without writing the cache: a remote feed's for the window, and files whole.

        An error in a file that lies before the window is only a warning, as no run would meet it.
        """
        loader = self.builder.bar_loader(write_cache=False)
        if self.builder.bar_feed.remote:
            return loader.load(symbols, window)
        loaded = loader.load(symbols, replace(window, start=date.min))
        for symbol, prices in loader.load(list(loaded.failures), window).prices.items():
            if len(prices.bars) and prices.bars.day(-1) >= window.start:
                self._add_result(
                    f"old prices of {symbol}", "warning", loaded.failures.pop(symbol).message
                )
                loaded.prices[symbol] = prices
        return loaded

    def _check_sources(self, as_of: AsOf, symbol: str) -> None:
        """Check the feeds of news, analysts, earnings, sectors, tables and screens by asking them.

        Those that need a symbol are asked about this one.
        """
        data, discovery = self.builder.tables.data, self.builder.tables.discovery

        def ask(name: str, kind: str, *arguments: object) -> str:
            feed: Feed = self.builder.feed(name, kind)
            self._feeds.append(feed)
            within(_SECONDS, lambda: getattr(feed, kind)(*arguments))
            return f"{name} answers"

        for name in data.news:
            self._run_check("news", partial(ask, name, "news", symbol, as_of, 1))
        for kind, chosen in (("analyst", data.analyst), ("earnings", data.earnings)):
            if chosen:
                self._run_check(kind, partial(ask, chosen, kind, symbol, as_of))
        if self.builder.tables.universe.sectors:
            self._run_check("sectors", self._check_sectors)
        for name in self.builder.table_feeds():
            self._run_check(f"table {name}", partial(self._check_table, name, as_of))
        if discovery:
            for screen in discovery.screens:
                ask_screen = partial(ask, discovery.feed, "screen", screen, as_of)
                self._run_check(f"screen {screen}", ask_screen)

    def _check_sectors(self) -> str:
        """Warn of the symbols of the universe that have no sector."""
        symbols, sources = self.builder.symbols, self.builder.sources
        if lacking := [s for s in symbols if not within(_SECONDS, partial(sources.sector, s))]:
            raise _CheckWarning(
                f"{len(lacking):,} of {len(symbols):,} have none: {', '.join(lacking[:8])}"
            )
        return f"all {len(symbols):,} symbols have one"

    def _check_table(self, name: str, as_of: AsOf) -> str:
        """Check that a user's table can be read, and warn if no row was known by `as_of`."""
        rows = self.builder.sources.table(name, as_of.time.tzinfo).known(as_of.time, None)
        if not rows:
            raise _CheckWarning("no row is known so far")
        return f"{len(rows):,} rows, the last known at {rows[-1]['known_at']:%Y-%m-%d %H:%M}"

    def _check_cost(self, journal: Journal) -> str:
        """Estimate a day's calls and cost, and warn if they exceed `[budget]`."""
        budget = self.builder.tables.budget
        estimates = self._daily_estimates(journal)
        summary = "; ".join(map(str, estimates)) or "no book asks a model"
        if (
            sum(e.calls for e in estimates) > budget.daily_calls
            or sum(e.cost or 0 for e in estimates) > budget.daily_cost
        ):
            raise _CheckWarning(
                f"{summary}. That is over [budget], so some symbols would go unasked"
            )
        return summary

    def _check_skill(self, journal: Journal) -> str:
        """Return sentences on the smallest skill that the config's number of symbols can show.

        Warn if they are too few for a score, or if `[budget]` leaves some of them unasked.
        """
        estimates = self._daily_estimates(journal)
        cost = estimates.cost_for(TRADING_DAYS)
        asked = symbols = self._most_symbols()
        books_by_symbol = sum(one.calls > 1 for one in estimates)
        if books_by_symbol:
            asked = min(self.builder.tables.budget.daily_calls // books_by_symbol, symbols)
        books = [Performance.load(journal, name) for name in journal.books.names()]
        tests = len(judged_in(journal, books) | tests_among(self.builder.book_names))
        finding = describe_power(symbols, tests, cost and cost * asked / symbols, asked)
        if asked < max(symbols, FEWEST_SYMBOLS):
            raise _CheckWarning(finding)
        return finding

    def _most_symbols(self) -> int:
        """Return the most symbols that any one book can decide on in a day."""
        return max(map(self.builder.most_symbols, self.builder.book_names))

    def _daily_estimates(self, journal: Journal) -> Estimates:
        """Estimate the calls and cost of one deciding day, for each book that asks a model."""
        try:
            books = [self.builder.book(name) for name in self.builder.book_names]
        except InputError:
            raise _CheckWarning("n/a until the failures above are mended") from None
        estimates = Estimates()
        for book in books:
            if isinstance(book, ModelBookSetup):
                calls = symbols = self.builder.most_symbols(book.name)
                measured = journal.calls.mean_output_tokens(book.endpoint.record)
                if book.by_weight:
                    calls, measured = 1, TOKENS_PER_ENTRY * symbols
                tokens = usual_tokens(book.template, symbols)
                one = estimate(book.endpoint, [(tokens, calls)], measured, book.name)
                estimates.append(replace(one, sessions=book.sessions_per_decision))
        return estimates


def _check_schedule(journal: Journal) -> str:
    """Warn if no book decided on some sessions, or if no run comes after the open at a broker."""
    if lacks_run_after_open(journal):
        raise _CheckWarning(NO_RUN_AFTER_OPEN)
    if missed := missed_days(journal, utc_now()):
        raise _CheckWarning(
            f"no book decided on {len(missed):,} session(s), the last being {missed[-1]}"
        )
    account = journal.broker.account()
    last = account and account.run_after_open
    return f"the last run after the open was on {last}" if last else "nothing is missed so far"


def _check_keys(config: Settings) -> str:
    """Check that each variable named by a setting that ends in `_env` is set."""
    for setting, variable in config:
        if setting.endswith("_env") and variable:
            secret(variable)
    return "enabled"


def _describe_bars(symbol: str, prices: Prices, calendar: Calendar) -> dict[str, Any]:
    """Return a dict that sums up one symbol's bars for the report.

    It has their span, number and last close, the weekend rows left out, the sessions without a bar,
    how the prices are adjusted (`basis`), and the counts of splits and dividends.
    """
    bars = prices.bars
    present = set(bars.dates.tolist())
    gaps = [day for day in calendar.between(bars.day(0), bars.day(-1)) if day not in present]
    return {
        "symbol": symbol,
        "from": bars.day(0),
        "to": bars.day(-1),
        "bars": len(bars),
        "last_close": str(to_price(bars.close[-1])),
        "left_out": prices.strays,
        "gaps": len(gaps),
        "latest_gaps": gaps[-5:],
        "basis": prices.basis,
        "splits": sum(ex.split != 1 for ex in prices.ex_dates.values()),
        "dividends": sum(ex.dividend > 0 for ex in prices.ex_dates.values()),
    }
