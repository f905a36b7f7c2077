"""What every strategy and guard must keep to."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial

from trader_core.api.allocation import PortfolioStrategy
from trader_core.api.cycle import Problem
from trader_core.api.decision import Decision
from trader_core.api.errors import InputError, ServiceError
from trader_core.api.guard import Guard
from trader_core.api.strategy import MIN_WARMUP, Strategy, price_columns_of, warmup_of
from trader_core.common.own_data import on_behalf_of, own_data_of, refuse_a_known_caller
from trader_core.deciders.guards import allowed_changes, ask_guard
from trader_core.deciders.vetting.lookahead import find_lookahead
from trader_core.deciders.vetting.robustness import (
    COMPARED_DAYS,
    dependence_on_old_bars,
    error_on_odd_bars,
)
from trader_core.deciders.vetting.scenario import Scenario
from trader_core.deciders.vetting.validity import find_invalidity
from trader_core.testing.checks.contracts import CheckOptions
from trader_core.testing.checks.results import Check, CheckFailed, NotTested, remedy
from trader_core.testing.markets import made_up_scenarios

_WALKS = 8
_LONGEST_ODD_SERIES = 400
_DECISIONS = {
    False: [Decision("buy", "Made up.", 0.8, size_pct=50), Decision("hold", "Made up.")],
    True: [Decision("sell", "Made up.", 0.8), Decision("hold", "Made up.")],
}
"""What a guard is given to review, by whether the symbol is held."""


def behaviour_checks(plugin: Strategy | Guard, options: CheckOptions) -> Iterator[Check]:
    """Yield the checks of a strategy or a guard.

    Once chance, hidden state or look-ahead is found, the others count as not tested, since they
    would only blame the plugin for something else.
    """
    warmup = warmup_of(plugin)
    days = max(warmup + 700, 3 * warmup + COMPARED_DAYS)
    others = ("BOLT", "COG") if isinstance(plugin, PortfolioStrategy) else ()
    scenarios = cache(lambda: made_up_scenarios(days, _WALKS, others, options.tables))
    own = cache(lambda: on_behalf_of(None, options.scenarios)[:1])
    invalidity = cache(
        lambda: _invalidity(plugin, scenarios()) or _invalidity_on_own_data(plugin, own())
    )

    def error() -> str | None:
        errors = (
            error_on_odd_bars(plugin, b, _LONGEST_ODD_SERIES) for b in scenarios()[:1] + own()
        )
        return next(filter(None, errors), None)

    def old_bars() -> str | None:
        messages = (dependence_on_old_bars(plugin, scenario) for scenario in scenarios()[:3])
        return next(filter(None, messages), None)

    def check(code: str | None, find: Callable[[], str | None] = lambda: None) -> None:
        """Fail if the plugin is invalid for the reason `code`, or if `find` returns a message."""
        refuse_a_known_caller(type(plugin))
        if found := on_behalf_of(type(plugin), invalidity):
            if found.code == code:
                raise CheckFailed(found.message)
            raise NotTested("mend the failure first")
        if message := on_behalf_of(type(plugin), find):
            raise CheckFailed(f"{message} {remedy(message)}".strip())
        if name := _table_without_rows(scenarios()[0], own()):
            raise NotTested(
                f"it reads the table {name!r}, and got no rows. Pass some about ACME in 2020 as "
                "check_plugin(..., tables=), or run `trader check` with a config that has them"
            )

    yield "no chance", partial(check, "chance")
    yield "no hidden state", partial(check, "hidden_state")
    if isinstance(plugin, Strategy):
        yield "no look-ahead", partial(check, "look_ahead")
        if plugin.price_columns is not None and price_columns_of(plugin) is not None:
            yield "only its price columns follow the scale", partial(check, "price_columns")
    else:
        yield (
            "only lowers risk",
            partial(check, None, lambda: _find_added_risk(plugin, scenarios()[0])),
        )
    yield "no dependence on history past its warm-up", partial(check, None, old_bars)
    yield "no error, even on short and flat series", partial(check, None, error)
    yield "all its data comes through the core", partial(_check_no_own_data, plugin)


def _invalidity(plugin: Strategy | Guard, scenarios: list[Scenario]) -> Problem | None:
    """Return a problem if the plugin uses randomness, keeps state or reads later bars, or None.

    For a strategy, it also cuts the bars after each of the last 200 days, and sees whether `study`
    then changes an earlier value.
    """
    problem = find_invalidity(plugin, scenarios)
    if problem or isinstance(plugin, Guard):
        return problem
    bars = scenarios[0].bars
    message = find_lookahead(plugin, bars, range(len(bars) - 200, len(bars)))
    return Problem("look_ahead", message) if message else None


def _invalidity_on_own_data(plugin: Strategy | Guard, scenarios: list[Scenario]) -> Problem | None:
    """Return a problem if the user's own data shows randomness, kept state or use of later bars."""
    return find_invalidity(plugin, scenarios) if scenarios else None


def _table_without_rows(made_up: Scenario, own: list[Scenario]) -> str | None:
    """Return a table that the plugin has asked for and got no rows of in any scenario, or None."""

    def has_rows(scenario: Scenario, name: str) -> bool:
        with suppress(InputError):
            return bool(
                scenario.market_on(max(scenario.days)).for_strategies.table(name, scenario.symbol)
            )
        return False

    asked = sorted(made_up.market_on(max(made_up.days)).feeds.sources.tables_asked)
    empty = (name for name in asked if not any(has_rows(b, name) for b in (made_up, *own)))
    return next(empty, None)


def _find_added_risk(guard: Guard, scenario: Scenario) -> str | None:
    """Return a message if the guard wants to buy or to call off a sale, or None."""
    for row, held in scenario.cases(guard, scenario.study(guard), COMPARED_DAYS, MIN_WARMUP):
        moment = scenario.moment({}, row, held)
        for decision in _DECISIONS[held]:
            with suppress(ServiceError):  # The next check reports it.
                wanted = ask_guard(guard, moment, decision)
                for change in allowed_changes(guard.name, decision, wanted, moment):
                    if change.change == "refused":
                        return f"{change.reason} Return the decision as it is, or a safer one."
    return None


def _check_no_own_data(plugin: Strategy | Guard) -> None:
    """Count the check as not tested if the plugin was seen to read data by itself."""
    if what := own_data_of(type(plugin)):
        raise NotTested(
            f"it {what}, which no check can cut at the day decided on, so reports will call its "
            "books unchecked. Use `moment.market.bars` or `moment.market.table`"
        )
