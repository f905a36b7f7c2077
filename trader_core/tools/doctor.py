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
from trader_core.execution.broker.ownership import refuse_unknown_orders
from trader_core.execution.broker.survey import survey_account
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
from trader_core.report.power import what_can_be_learnt
from trader_core.report.status import NO_RUN_AFTER_OPEN, lacks_run_after_open, missed_days

Status = Literal["ok", "warning", "failed"]
_SECONDS = 45


class _Warning(Exception):
    """Worth a look, but no reason to stop."""


@dataclass(slots=True)
class Doctor:
    builder: Builder
    path: Path
    now: datetime
    checks: list[dict[str, str]] = field(default_factory=list)
    symbols: list[dict[str, Any]] = field(default_factory=list)
    _feeds: list[Feed] = field(default_factory=list)

    def examine(self) -> None:
        builder = self.builder
        builder.check()
        self._note("config", "ok", str(builder.config.path))
        for complaint in builder.registry.complaints():
            self._note("plugins", "warning", complaint)
        for name in builder.book_names:
            self._try(f"book {name}", partial(self._book, name))
        for name in builder.models_in_use():
            self._try(f"model {name}", partial(self._model, name))
        for observer, config in builder.observers():
            self._try(f"observer {observer.source.name}", partial(_keys_are_set, config))
        self._try("journal", partial(self._with_journal, self._journal))
        self._try("broker", partial(self._with_journal, self._broker))
        self._try("schedule", partial(self._with_journal, _schedule))
        self._try("bars", partial(self._with_journal, self._data))
        self._try("daily cost", partial(self._with_journal, self._cost))
        self._try("skill", partial(self._with_journal, self._skill))

    def _note(self, check: str, status: Status, detail: str) -> None:
        self.checks.append({"check": check, "status": status, "detail": detail})

    def _try(self, check: str, work: Callable[[], str]) -> None:
        try:
            self._note(check, "ok", work())
        except (_Warning, NoCoverage) as warning:
            self._note(check, "warning", str(warning))
        except (Exception, SystemExit) as error:
            self._note(
                check, "failed", str(error) if isinstance(error, InputError) else describe(error)
            )

    def _with_journal(self, work: Callable[[Journal], str]) -> str:
        with reading(self.path, missing_ok=True) as journal:
            return work(journal)

    def _book(self, name: str) -> str:
        strategy, guards = self.builder.strategy(name), self.builder.guards(name)
        summary = ", ".join(plugin.stamp() for plugin in (strategy, *guards))
        warnings = list(self.builder.lacks_of(guards))
        if isinstance(strategy, ModelStrategy):
            self.builder.model_table(strategy.config.model, ["books", name, "model"])
            template = self.builder.template(name)
            within(_SECONDS, lambda: (template.instructions(), template.reply_schema()))
            summary += f", template {template.id}"
            if template.is_of_a_portfolio and (advice := self._room_for_portfolio(name)):
                warnings.append(advice)
        if warnings:
            raise _Warning(" ".join(warnings))
        return summary

    def _room_for_portfolio(self, name: str) -> str | None:
        """Raise if a run would refuse the book's symbols. Return advice if they only just fit."""
        book = self.builder.book(name)
        assert isinstance(book, ModelBookSetup)
        if book.stand_in:
            return None
        symbols = self.builder.most_symbols(name)
        return lack_of_room(book.template, book.endpoint.model.config, symbols)

    def _model(self, name: str) -> str:
        model = self.builder.endpoint(name).model
        if model.stand_in:
            raise _Warning("a stand-in, not a model")
        try:
            within(_SECONDS, model.ping)
        except NotImplementedError:
            raise _Warning("its provider offers no free check") from None
        return f"{model.config.model} answers"

    def _journal(self, journal: Journal) -> str:
        if not self.path.exists():
            if not os.access(self.path.parent, os.W_OK):
                raise InputError(f"{self.path} cannot be created. Check its folder.")
            return f"the first run will create {self.path}"
        check_whole(journal.database)
        for name, book in journal.books.load().items():
            if book.frozen:
                raise _Warning(
                    f"{', '.join(book.frozen)} frozen in {name}: see `trader settle --help`"
                )
        if journal.halted_since:
            raise _Warning("halted: the live book makes no entries until `trader resume`")
        return (
            "sound, {} to {}".format(*span) if (span := journal.days.span()) else "sound, and empty"
        )

    def _broker(self, journal: Journal) -> str:
        broker, problems = self.builder.broker(), Problems()
        table = self.builder.tables.broker
        survey = survey_account(table.name, broker, journal, problems, None, shared=table.shared)
        account = survey.account if survey else None
        if broker is None:
            return "sim"
        if account is None or account.blocked:
            raise ServiceError(
                problems.listed()[0].message if account is None else "trading is blocked"
            )
        refuse_unknown_orders(journal, account.id, survey.unknown if survey else ())
        kind = "REAL MONEY" if broker.real_money else "paper"
        return f"{broker.name}, {kind}, account {account.id}, cash {account.cash:,.2f}"

    def _data(self, journal: Journal) -> str:
        builder, tables = self.builder, self.builder.tables
        today, as_of = find_day(
            tables.universe.calendar,
            builder.bar_feed.delay,
            journal.days.span() or (),
            None,
            self.now,
        )
        market = builder.market_of_bars()
        symbols = sorted(market.configured)
        window = window_of(today, (as_of.day, as_of.day), MIN_WARMUP, self.now)
        loaded = self._load(symbols, window)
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
        self._sources(as_of, next(iter(builder.symbols), "AAPL"))
        for symbol, prices in priced.items():
            for notice in prices.notices[-3:]:
                self._note(f"prices of {symbol}", "warning", notice.dated)
        if ending := calendar_ending(tables.universe.calendar, today, as_of.day):
            self._note("calendar", "warning", ending)
        for warning in dict.fromkeys(text for feed in self._feeds for text in feed.warnings()):
            self._note("data", "warning", warning)

        loaded.refuse_bad_input(symbols)
        markets = join_markets(market, replace(loaded, window=window), [as_of.day], journal)
        for gap in markets.gaps:
            self._note("rates", "warning", gap.text)
        for symbol, failure in loaded.failures.items():
            raise ServiceError(f"{len(loaded.failures)} failed. {symbol}: {failure.message}")
        snapshot = Snapshot([as_of.day], symbols, markets.prices)
        shut = snapshot.holidays.get(as_of.day, ())
        if stale := [s for s in symbols if snapshot.row(s, as_of.day) is None and s not in shut]:
            raise _Warning(f"{len(stale)} of {len(symbols)} symbols have no bar for {as_of.day}")
        return f"{len(symbols)} symbols from {tables.data.bars}, up to {as_of.day}"

    def _load(self, symbols: list[str], window: Window) -> Loaded:
        """Check files whole. A flaw that only a backtest of the past would meet is a warning."""
        loader = self.builder.bar_loader(write_cache=False)
        if self.builder.bar_feed.remote:
            return loader.load(symbols, window)
        loaded = loader.load(symbols, replace(window, start=date.min))
        for symbol, prices in loader.load(list(loaded.failures), window).prices.items():
            if len(prices.bars) and prices.bars.day(-1) >= window.start:
                self._note(
                    f"old prices of {symbol}", "warning", loaded.failures.pop(symbol).message
                )
                loaded.prices[symbol] = prices
        return loaded

    def _sources(self, as_of: AsOf, symbol: str) -> None:
        data, discovery = self.builder.tables.data, self.builder.tables.discovery

        def ask(name: str, kind: str, *arguments: object) -> str:
            feed: Feed = self.builder.feed(name, kind)
            self._feeds.append(feed)
            within(_SECONDS, lambda: getattr(feed, kind)(*arguments))
            return f"{name} answers"

        for name in data.news:
            self._try("news", partial(ask, name, "news", symbol, as_of, 1))
        for kind, chosen in (("analyst", data.analyst), ("earnings", data.earnings)):
            if chosen:
                self._try(kind, partial(ask, chosen, kind, symbol, as_of))
        if self.builder.tables.universe.sectors:
            self._try("sectors", self._sectors)
        for name in self.builder.table_feeds():
            self._try(f"table {name}", partial(self._table, name, as_of))
        for screen in discovery.screens if discovery else ():
            assert discovery
            self._try(f"screen {screen}", partial(ask, discovery.feed, "screen", screen, as_of))

    def _sectors(self) -> str:
        symbols, sources = self.builder.symbols, self.builder.sources
        if lacking := [s for s in symbols if not within(_SECONDS, partial(sources.sector, s))]:
            raise _Warning(
                f"{len(lacking):,} of {len(symbols):,} have none: {', '.join(lacking[:8])}"
            )
        return f"all {len(symbols):,} symbols have one"

    def _table(self, name: str, as_of: AsOf) -> str:
        rows = self.builder.sources.table(name, as_of.time.tzinfo).known(as_of.time, None)
        if not rows:
            raise _Warning("no row is known so far")
        return f"{len(rows):,} rows, the last known at {rows[-1]['known_at']:%Y-%m-%d %H:%M}"

    def _cost(self, journal: Journal) -> str:
        budget, estimates = self.builder.tables.budget, self._daily_estimates(journal)
        summary = "; ".join(map(str, estimates)) or "no book asks a model"
        if (
            sum(e.calls for e in estimates) > budget.daily_calls
            or sum(e.cost or 0 for e in estimates) > budget.daily_cost
        ):
            raise _Warning(f"{summary}. That is over [budget], so some symbols would go unasked")
        return summary

    def _skill(self, journal: Journal) -> str:
        estimates, symbols = self._daily_estimates(journal), self._most_symbols()
        cost, asked = estimates.cost_for(TRADING_DAYS), symbols
        if one_by_one := sum(one.calls > 1 for one in estimates):
            asked = min(self.builder.tables.budget.daily_calls // one_by_one, symbols)
        books = [Performance.load(journal, name) for name in journal.books.names()]
        tests = len(judged_in(journal, books) | tests_among(self.builder.book_names))
        finding = what_can_be_learnt(symbols, tests, cost and cost * asked / symbols, asked)
        if asked < max(symbols, FEWEST_SYMBOLS):
            raise _Warning(finding)
        return finding

    def _most_symbols(self) -> int:
        return max(map(self.builder.most_symbols, self.builder.book_names))

    def _daily_estimates(self, journal: Journal) -> Estimates:
        """Return one for each book that asks a model, for a day on which it decides."""
        try:
            books = [self.builder.book(name) for name in self.builder.book_names]
        except InputError:
            raise _Warning("n/a until the failures above are mended") from None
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


def _schedule(journal: Journal) -> str:
    if lacks_run_after_open(journal):
        raise _Warning(NO_RUN_AFTER_OPEN)
    if missed := missed_days(journal, utc_now()):
        raise _Warning(
            f"no book decided on {len(missed):,} session(s), the last being {missed[-1]}"
        )
    account = journal.broker.account()
    last = account and account.run_after_open
    return f"the last run after the open was on {last}" if last else "nothing is missed so far"


def _keys_are_set(config: Settings) -> str:
    for setting, variable in config:
        if setting.endswith("_env") and variable:
            secret(variable)
    return "enabled"


def _describe_bars(symbol: str, prices: Prices, calendar: Calendar) -> dict[str, Any]:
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
