"""`trader doctor` checks everything that a run needs. It changes nothing and costs nothing."""

import os
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from trader_core.analysis.multiplicity import expected_tests
from trader_core.api.allocation import PortfolioStrategy
from trader_core.api.errors import InputError, ServiceError
from trader_core.api.plugin import Settings
from trader_core.api.secrets import secret
from trader_core.api.strategy import ModelStrategy, further_models, is_an_agent
from trader_core.common.clock import utc_now
from trader_core.common.deadlines import within
from trader_core.common.problems import Problems
from trader_core.config.build import Builder
from trader_core.config.setup import ModelBookSetup, SignalsBookSetup
from trader_core.execution.broker.account_check import check_account
from trader_core.execution.broker.ownership import refuse_unknown_orders
from trader_core.journal.failed_runs import failed_run
from trader_core.journal.integrity import check_whole
from trader_core.journal.journal import Journal
from trader_core.market.signals import span_of
from trader_core.prompt.size import lack_of_room
from trader_core.prompt.template import Layout
from trader_core.report.health import NO_RUN_AFTER_OPEN, lacks_run_after_open, missed_days
from trader_core.testing.checks.agents import agent_checks
from trader_core.testing.checks.contracts import CheckOptions
from trader_core.testing.checks.results import run_check, without_calls
from trader_core.tools.doctor.backtest import ForecastBacktest
from trader_core.tools.doctor.checks import NOT_YET, SECONDS, Checks, CheckWarning, build_books
from trader_core.tools.doctor.cost import check_daily_cost, check_skill
from trader_core.tools.doctor.data import DataChecks
from trader_core.tools.doctor.limits import check_limits


class Findings(NamedTuple):
    """What `trader doctor` has found."""

    checks: list[dict[str, str]]
    """The name, status and detail of each check."""
    symbols: list[dict[str, Any]]
    """A summary of each symbol's bars."""
    backtest: list[str]
    """The arguments of the `trader backtest` that judges the forecasts; empty if there is none."""


class Doctor:
    """Runs all checks on a config, and on the journal at `path`.

    Each `_check_` function returns the detail of a pass, and raises to warn or to fail.
    """

    def __init__(self, builder: Builder, path: Path, now: datetime) -> None:
        self._builder, self._path = builder, path
        self._checks = Checks(path)
        self._data = DataChecks(builder, self._checks, now)
        self._cash_at_broker: Decimal | None = None
        self._positions: dict[str, int] = {}
        """How many symbols each sound portfolio means to hold, if it says."""

    def examine(self) -> Findings:
        """Run every check. Only a config that cannot be used at all raises."""
        builder, checks = self._builder, self._checks
        builder.check()
        checks.add("config", "ok", str(builder.config.path))
        for complaint in builder.registry.complaints():
            checks.add("plugins", "warning", complaint)
        for name in builder.book_names:
            checks.run(f"book {name}", partial(self._check_book, name))
        for name in builder.models_in_use():
            checks.run(f"model {name}", partial(self._check_model, name))
        for observer, config in builder.observers():
            checks.run(f"observer {observer.source.name}", partial(_check_keys, config))
        checks.run_on_journal("journal", self._check_journal)
        checks.run_on_journal("broker", self._check_broker)
        checks.run_on_journal("schedule", _check_schedule)
        checks.run_on_journal("bars", self._data.check_bars)
        for name, positions in self._positions.items():
            checks.run_on_journal(f"limits of {name}", partial(self._check_limits, name, positions))
        checks.run_on_journal("daily cost", partial(check_daily_cost, builder))
        checks.run_on_journal("skill", partial(check_skill, builder))
        backtest = ForecastBacktest(builder, self._data)
        if any(map(builder.is_a_forecast, builder.book_names)):
            checks.run_on_journal("backtest", backtest.check)
        return Findings(checks.results, self._data.symbols, backtest.arguments)

    def _check_book(self, name: str) -> str:
        """Check a book's strategy, guards, sources and prompt. Return their stamps."""
        builder = self._builder
        strategy, guards = builder.strategy(name), builder.guards(name)
        summary = ", ".join(plugin.stamp() for plugin in (strategy, *guards))
        warnings = list(builder.lacks_of(guards))
        if sources := builder.sources_of(name):
            summary += f", on the outlooks of {', '.join(sources)}"
            warnings += filter(None, map(self._lack_of_outlooks, sources))
        if isinstance(strategy, ModelStrategy):
            builder.model_table(strategy.config.model, ["books", name, "model"])
            for model in further_models(strategy):
                builder.model_table(model, ["books", name, "models"])
            template = builder.template(name)
            within(SECONDS, lambda: (template.instructions(), template.reply_schema()))
            summary += f", template {template.id}"
            if is_an_agent(strategy):
                warnings += filter(None, [self._trouble_in_a_rehearsal(strategy)])
            if template.layout is not Layout.ONE_SYMBOL and (advice := self._room_for_call(name)):
                warnings.append(advice)
        elif isinstance(book := builder.book(name), SignalsBookSetup):
            scored = book.signals.scores
            summary += f", {len(scored):,} symbols up to {span_of(book.signals)[1]}"
            if scored.keys().isdisjoint(builder.universe_of(name)):
                warnings.append(
                    f"None of its symbols, such as {min(scored)!r}, is in the universe."
                )
        if isinstance(strategy, PortfolioStrategy) and (positions := strategy.most_positions):
            self._positions[name] = positions
        if isinstance(strategy, PortfolioStrategy):
            with suppress(InputError, ServiceError):  # The check of the bars says why.
                if warning := builder.universe_warning(name, strategy, builder.most_symbols(name)):
                    warnings.append(warning)
        if warnings:
            raise CheckWarning(" ".join(warnings))
        return summary

    def _trouble_in_a_rehearsal(self, agent: ModelStrategy) -> str | None:
        """Return a warning if an agent cannot reach a decision on made-up replies."""
        options = CheckOptions(registry=self._builder.registry)
        first, *_ = without_calls(type(agent), agent_checks(agent, options))
        result = run_check(first, options.seconds, for_each_call=True)
        return f"On made-up replies it failed. {result.detail}" if result.passed is False else None

    def _lack_of_outlooks(self, source: str) -> str | None:
        """Return a warning if a book that is named as a source seems to give no outlooks."""
        with suppress(InputError):  # The source's own check says why.
            if not expected_tests([self._builder.book(source)]):
                return (
                    f"{source} seems to give no outlooks, which would leave nothing to trade on. "
                    "Name a book that asks a model, or whose study has a column `outlook`."
                )
        return None

    def _room_for_call(self, name: str) -> str | None:
        """Return advice if a model's settings are too tight for one call on several symbols.

        They must let a slow model that thinks answer for all symbols of a call. Raise
        `InputError` if a run would refuse the book.
        """
        book = self._builder.book(name)
        assert isinstance(book, ModelBookSetup)
        if book.stand_in:
            return None
        symbols = self._builder.symbols_in_a_call(name)
        return lack_of_room(book.template, book.endpoint.model.config, symbols)

    def _check_model(self, name: str) -> str:
        """Check, at no cost, that a model's service accepts the key and knows the model."""
        model = self._builder.endpoint(name).model
        if model.stand_in and model.config.batch:
            raise CheckWarning("a stand-in, not a model. It offers no batches, so none is used")
        if model.stand_in:
            raise CheckWarning("a stand-in, not a model")
        try:
            within(SECONDS, model.ping)
        except NotImplementedError:
            raise CheckWarning("its provider offers no free check") from None
        return f"{model.config.model} answers"

    def _check_journal(self, journal: Journal) -> str:
        """Check that the journal is undamaged or can be created.

        Warn if trading is halted, or if a symbol is frozen as the broker's count of it differs.
        """
        if not self._path.exists():
            if not os.access(self._path.parent, os.W_OK):
                raise InputError(f"{self._path} cannot be created. Check its folder.")
            return f"the first run will create {self._path}"
        check_whole(journal.database)
        for name, book in journal.books.load().items():
            if book.frozen:
                raise CheckWarning(
                    f"{', '.join(book.frozen)} frozen in {name}: see `trader settle --help`"
                )
        if journal.halted_since:
            raise CheckWarning("halted: the live book makes no entries until `trader resume`")
        span = journal.days.span()
        return f"sound, {span[0]} to {span[1]}" if span else "sound, and empty"

    def _check_broker(self, journal: Journal) -> str:
        """Check that the broker answers, allows trading, and has no order the journal has lost."""
        broker = self._builder.broker()
        problems = Problems()
        table = self._builder.tables.broker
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
        if not table.shared:
            self._cash_at_broker = account.cash
        kind = "REAL MONEY" if broker.real_money else "paper"
        return f"{broker.name}, {kind}, account {account.id}, cash {account.cash:,.2f}"

    def _check_limits(self, name: str, positions: int, journal: Journal) -> str:
        """Warn of the limits that would bind on a portfolio, at the equity that it has or gets."""
        tables, data = self._builder.tables, self._data
        if not data.symbols:
            raise CheckWarning(NOT_YET)
        [book] = build_books(self._builder, [name])
        equity = tables.account.cash
        recorded = journal.books.load().get(book.name)
        if recorded and recorded.mark:
            equity = recorded.mark.equity
        elif book.name == tables.live and self._cash_at_broker is not None:
            equity = self._cash_at_broker
        symbols = self._builder.universe_of(book.name)
        return check_limits(
            book,
            positions=min(positions, self._builder.most_symbols(book.name)),
            equity=equity,
            closes={symbol: data.closes[symbol] for symbol in symbols if symbol in data.closes},
            sectors={symbol: data.sectors.get(symbol) for symbol in symbols},
        )


def _check_schedule(journal: Journal) -> str:
    """Warn of a failed run, of missed sessions, or if no run comes after the open at a broker."""
    if failed := failed_run(journal.path):
        raise CheckWarning(f"the last run failed, on {failed.when[:10]}. Run `trader run` again")
    if lacks_run_after_open(journal):
        raise CheckWarning(NO_RUN_AFTER_OPEN)
    if missed := missed_days(journal, utc_now()):
        raise CheckWarning(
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
