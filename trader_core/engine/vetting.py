"""Tries each book's strategy and guards on a backtest's own bars, before it starts."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date
from functools import cache
from typing import NamedTuple

from trader_core.api.cycle import Problem
from trader_core.api.errors import ServiceError
from trader_core.api.guard import Guard
from trader_core.api.strategy import Strategy
from trader_core.common.own_data import CallRefused, refuse_a_known_caller, unless_it_calls
from trader_core.common.problems import Problems
from trader_core.config.setup import BookSetup
from trader_core.deciders.calling import PluginCaller
from trader_core.deciders.vetting.lookahead import find_lookahead
from trader_core.deciders.vetting.robustness import dependence_on_old_bars, error_on_odd_bars
from trader_core.deciders.vetting.scale import find_dependence_on_scale
from trader_core.deciders.vetting.scenario import Scenario
from trader_core.deciders.vetting.validity import find_invalidity
from trader_core.engine.market_data import MarketData

_SYMBOLS_CHECKED = 5
_LONGEST_ODD_SERIES = 30


class _Findings(NamedTuple):
    """What the checks have found in one plugin."""

    refusal: Problem | None = None
    """The chance, hidden state or look-ahead for which its book is refused."""
    warnings: Sequence[str] = ()
    untested: str | None = None
    """How it calls the outside, if that kept it from being tried."""


def scenarios_of(data: MarketData, days: Sequence[date]) -> list[Scenario]:
    """Return what to try plugins on: the history of each of the few symbols with the most bars.

    A plugin is asked only about `days`.
    """
    loaded = data.snapshot.prices
    with_bars = [symbol for symbol in data.traded if symbol in loaded and len(loaded[symbol].bars)]
    longest = sorted(with_bars, key=lambda symbol: -len(loaded[symbol].bars))[:_SYMBOLS_CHECKED]
    usable = dict.fromkeys(days)
    market_on = cache(data.at_close)
    return [
        Scenario(symbol, loaded[symbol].seen_on(len(loaded[symbol].bars) - 1), usable, market_on)
        for symbol in longest
    ]


class Vetting:
    """Checks the strategies and guards of books. A plugin is tried once for the same settings."""

    def __init__(self, data: MarketData, days: Sequence[date], *, sparing: bool = False) -> None:
        """`sparing` saves time in a sweep.

        A plugin is then tried only for look-ahead if each value in its settings has already passed
        all checks, in other combinations.
        """
        self._sparing = sparing
        self._passed_values: set[tuple[type, str, str]] = set()
        self._scenarios = scenarios_of(data, days)
        self._as_of = data.calendar.at_close(days[0])
        self._found: dict[tuple[type, str], _Findings] = {}

    def passes(self, book: BookSetup, problems: Problems) -> bool:
        """Tell whether the book may be backtested, and add what the checks find to `problems`.

        It may not if a plugin hangs, or uses chance, hidden state or look-ahead.
        """
        plugins: list[Strategy | Guard] = [book.strategy, *book.guards]
        return all(self._plugin_passes(plugin, book, problems) for plugin in plugins)

    def _plugin_passes(self, plugin: Strategy | Guard, book: BookSetup, problems: Problems) -> bool:
        """Tell whether one plugin may be backtested, and add what is found to `problems`."""
        values = {(type(plugin), name, repr(value)) for name, value in plugin.config}
        key = type(plugin), identity_of(plugin)
        if key not in self._found:
            check = _check_lookahead if values and values <= self._passed_values else _check_all
            try:
                self._found[key] = PluginCaller(plugin, book)(
                    self._as_of, _without_calls, check, plugin, self._scenarios
                )
            except ServiceError as error:
                problems.fault("book_failed", str(error), book.name)
                return False
        refusal, warnings, untested = self._found[key]
        if untested:
            message = (
                f"{untested}, so it was not tested for chance, hidden state or look-ahead. "
                f"`trader check {plugin.name} --allow-calls` does that, with hundreds of calls."
            )
            problems.warn("not_tested", message, book.name)
        if refusal:
            problems.fault(refusal.code, f"Refused. {refusal.message}", book.name)
        for warning in warnings:
            problems.warn("failed_check", f"{plugin.stamp()} fails a check. {warning}", book.name)
        if self._sparing and not (refusal or warnings or untested):
            self._passed_values |= values
        return not refusal


def identity_of(plugin: Strategy | Guard) -> str:
    """Return a plugin's name, version and settings as one text."""
    return f"{plugin.stamp()} {plugin.config!r}"


def _without_calls(
    check: Callable[[Strategy | Guard, Sequence[Scenario]], _Findings],
    plugin: Strategy | Guard,
    scenarios: Sequence[Scenario],
) -> _Findings:
    """Return what `check` finds in the plugin, with its connections and programs blocked.

    If it tries one, nothing is sent, and the findings say only that it is `untested`.
    """

    def run() -> _Findings:
        refuse_a_known_caller(type(plugin))
        return check(plugin, scenarios)

    try:
        return unless_it_calls(type(plugin), run)
    except CallRefused as refusal:
        return _Findings(untested=str(refusal))


def _check_lookahead(plugin: Strategy | Guard, scenarios: Sequence[Scenario]) -> _Findings:
    """Try a strategy's study on one symbol, and run all checks only if that fails."""
    if isinstance(plugin, Guard):
        return _Findings()
    with suppress(Exception, SystemExit):
        bars = scenarios[0].bars
        if not (find_lookahead(plugin, bars) or find_dependence_on_scale(plugin, bars)):
            return _Findings()
    return _check_all(plugin, scenarios)


def _check_all(plugin: Strategy | Guard, scenarios: Sequence[Scenario]) -> _Findings:
    """Run all checks on a plugin. If it raises on one symbol, go on to the next.

    An error refuses no book. In the backtest it becomes faulted HOLDs, with the cause.
    """
    for start in range(len(scenarios)):
        with suppress(Exception, SystemExit):
            if refusal := find_invalidity(plugin, scenarios[start:]):
                return _Findings(refusal)
            break
    warnings = []
    with suppress(Exception, SystemExit):
        fresh = type(plugin)(plugin.config)
        warnings.append(error_on_odd_bars(fresh, scenarios[0], _LONGEST_ODD_SERIES))
        warnings.append(dependence_on_old_bars(fresh, scenarios[0]))
    return _Findings(warnings=[warning for warning in warnings if warning])
