"""Finds faults in a strategy or a guard that leave its backtest worth reading."""

import numpy as np

from trader_core.api.bars import Bars
from trader_core.api.guard import Guard
from trader_core.api.secrets import describe
from trader_core.api.strategy import Strategy, warmup_of
from trader_core.deciders.vetting.bench import Bench
from trader_core.deciders.vetting.lookahead import differences

COMPARED_DAYS = 100


def dependence_on_old_bars(strategy: Strategy, long: Bench) -> str | None:
    warmup, recent = warmup_of(strategy), slice(-COMPARED_DAYS, None)
    if len(long.bars) <= warmup + COMPARED_DAYS:
        return None
    advice = (
        f"changes with bars more than {warmup} days back, so two feeds would trade differently. "
        f"Use a rolling window, or return more from the `warmup` property, such as {5 * warmup}."
    )
    short = long.with_bars(long.bars[-warmup - COMPARED_DAYS :])
    studies = long.study(strategy), short.study(strategy)
    for name, _ in differences(*studies, recent, recent, tolerance=1e-4):
        return f"Its {name!r} {advice}"
    cases, shift = short.cases(studies[1], COMPARED_DAYS, warmup), len(long.bars) - len(short.bars)
    with_long = long.answers(strategy, studies[0], [(row + shift, held) for row, held in cases])
    with_short = short.answers(strategy, studies[1], cases)
    same = [one.action for one in with_long] == [one.action for one in with_short]
    return None if same else f"What `decide` answers {advice}"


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
                answers = odd.answers(plugin, study, odd.cases(study, longest))
        except Exception as error:
            return f"With {label}: It raised {describe(error)}."
        for answer in answers:
            if answer.fault in ("strategy_error", "invalid_decision"):
                return f"With {label}: {answer.reason}"
    return None
