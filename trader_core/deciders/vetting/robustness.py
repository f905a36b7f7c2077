"""Tries a strategy or a guard on short and flat histories. What it finds is worth a warning."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from trader_core.api.bars import Bars
from trader_core.api.decision import Decision
from trader_core.api.forecast import ForecastStrategy
from trader_core.api.guard import Guard
from trader_core.api.secrets import describe
from trader_core.api.strategy import Strategy, warmup_of
from trader_core.deciders.allocation import gives_own_outlooks
from trader_core.deciders.vetting.lookahead import first_difference
from trader_core.deciders.vetting.scenario import Scenario, method_of

COMPARED_DAYS = 100
_TOLERANCE = 1e-4


def dependence_on_old_bars(plugin: Strategy | Guard, long: Scenario) -> str | None:
    """Return a message if the plugin's results change with bars before its warm-up, or None.

    It compares the results on the history `long` with those on its recent part alone.
    """
    warmup = warmup_of(plugin)
    recent = slice(-COMPARED_DAYS, None)
    if len(long.bars) <= warmup + COMPARED_DAYS:
        return None
    advice = (
        f"changes with bars more than {warmup} days back, so two feeds would trade differently. "
        f"Use a rolling window, or return more from the `warmup` property, such as {5 * warmup}."
    )
    study = long.study(plugin)
    short = long.with_bars(long.bars[-warmup - COMPARED_DAYS :])
    if changed := first_difference(study, short.study(plugin), recent, recent, _TOLERANCE):
        name, _ = changed
        return f"Its {name!r} {advice}"
    cases = long.cases(plugin, study, COMPARED_DAYS, warmup)

    usual, recent_only = (
        list(chain.from_iterable(scenario.answers(plugin, study, cases)))
        for scenario in (long, long._replace(depth=warmup))
    )
    is_same = _actions(usual) == _actions(recent_only)
    if is_same and (isinstance(plugin, ForecastStrategy) or gives_own_outlooks(plugin)):
        ours, theirs = _outlooks(usual), _outlooks(recent_only)
        is_same = np.allclose(ours, theirs, _TOLERANCE, _TOLERANCE, equal_nan=True)
    return None if is_same else f"What {method_of(plugin)} answers {advice}"


def _actions(decisions: Sequence[Decision]) -> list[tuple[str, float | None]]:
    return [(decision.action, decision.weight_pct) for decision in decisions]


def _outlooks(decisions: Sequence[Decision]) -> list[float]:
    return [np.nan if decision.outlook is None else decision.outlook for decision in decisions]


def error_on_odd_bars(plugin: Strategy | Guard, scenario: Scenario, longest: int) -> str | None:
    """Return a message if the plugin fails on 1 to `longest` bars or on flat prices, or None."""
    latest = scenario.bars[-longest:]
    price = np.full(len(latest), 100.0)
    flat = Bars(latest.dates, price, price, price, price, np.full(len(latest), 1e6))
    short = [latest[-count:] for count in (1, 2, 5, 30, longest)]
    series = {f"{len(bars)} bar(s)": bars for bars in short if bars}
    for label, bars in {**series, "unchanging prices": flat}.items():
        odd = scenario.with_bars(bars)
        try:
            with np.errstate(all="ignore"):
                study = odd.study(plugin)
                answers = odd.answers(plugin, study, odd.cases(plugin, study, longest))
        except Exception as error:
            return f"With {label}: It raised {describe(error)}."
        for answer in chain.from_iterable(answers):
            if answer.fault in ("strategy_error", "invalid_decision"):
                return f"With {label}: {answer.reason}"
    return None
