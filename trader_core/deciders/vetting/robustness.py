"""Tries a strategy or a guard on short and flat histories. What it finds is worth a warning."""

from itertools import chain

import numpy as np

from trader_core.api.bars import Bars
from trader_core.api.guard import Guard
from trader_core.api.secrets import describe
from trader_core.api.strategy import Strategy, warmup_of
from trader_core.deciders.vetting.lookahead import first_difference
from trader_core.deciders.vetting.scenario import Scenario, method_of

COMPARED_DAYS = 100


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
    if changed := first_difference(study, short.study(plugin), recent, recent, tolerance=1e-4):
        name, _ = changed
        return f"Its {name!r} {advice}"
    cases = long.cases(plugin, study, COMPARED_DAYS, warmup)

    def actions(scenario: Scenario) -> list[tuple[str, float | None]]:
        decisions = chain.from_iterable(scenario.answers(plugin, study, cases))
        return [(decision.action, decision.weight_pct) for decision in decisions]

    if actions(long) != actions(long._replace(depth=warmup)):
        return f"What `{method_of(plugin)}` answers {advice}"
    return None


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
