"""Finds faults in a strategy or a guard that leave its backtest worth reading."""

from itertools import chain

import numpy as np

from trader_core.api.bars import Bars
from trader_core.api.guard import Guard
from trader_core.api.secrets import describe
from trader_core.api.strategy import Strategy, warmup_of
from trader_core.deciders.vetting.bench import Bench, method_of
from trader_core.deciders.vetting.lookahead import differences

COMPARED_DAYS = 100


def dependence_on_old_bars(plugin: Strategy | Guard, long: Bench) -> str | None:
    warmup, recent = warmup_of(plugin), slice(-COMPARED_DAYS, None)
    if len(long.bars) <= warmup + COMPARED_DAYS:
        return None
    advice = (
        f"changes with bars more than {warmup} days back, so two feeds would trade differently. "
        f"Use a rolling window, or return more from the `warmup` property, such as {5 * warmup}."
    )
    study, short = long.study(plugin), long.with_bars(long.bars[-warmup - COMPARED_DAYS :])
    for name, _ in differences(study, short.study(plugin), recent, recent, tolerance=1e-4):
        return f"Its {name!r} {advice}"
    cases = long.cases(plugin, study, COMPARED_DAYS, warmup)
    with_all, with_few = (
        [
            (one.action, one.weight_pct)
            for some in bench.answers(plugin, study, cases)
            for one in some
        ]
        for bench in (long, long._replace(depth=warmup))
    )
    method = method_of(plugin)
    return None if with_all == with_few else f"What `{method}` answers {advice}"


def error_on_odd_bars(plugin: Strategy | Guard, bench: Bench, longest: int) -> str | None:
    """Try short series, up to `longest`, and a flat one."""
    latest = bench.bars[-longest:]
    price = np.full(len(latest), 100.0)
    flat = Bars(latest.dates, price, price, price, price, np.full(len(latest), 1e6))
    series = {f"{len(bars)} bar(s)": bars for n in (1, 2, 5, 30, longest) if (bars := latest[-n:])}
    for label, bars in {**series, "unchanging prices": flat}.items():
        odd = bench.with_bars(bars)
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
