"""What every strategy must keep to."""

from collections.abc import Iterator, Sequence
from decimal import Decimal
from functools import partial

import numpy as np

from trader_core.api.bars import Bars
from trader_core.api.decision import Decision, Limits
from trader_core.api.strategy import Strategy, warmup_of
from trader_core.books.book import ZERO, Book, Order
from trader_core.books.limits import Gate
from trader_core.books.session import to_price
from trader_core.deciders.lookahead import differences, find_lookahead
from trader_core.deciders.moment import BookMoment, decide
from trader_core.deciders.studies import read_study
from trader_core.market.prices import Prices
from trader_core.testing.builders import flat_bars, random_walk
from trader_core.testing.checks.results import Check, Failed, explain, remedy, require

_COMPARED_DAYS = 100
_ADVICE = Decision("buy", "A made-up reply.", 0.8)


def strategy_checks(strategy: Strategy) -> Iterator[Check]:
    yield "no look-ahead", partial(_no_lookahead, strategy)
    yield "the same answer twice", partial(_repeatable, strategy)
    yield "no dependence on history past its warm-up", partial(_forgets, strategy)
    yield "no error, even on short and flat series", partial(_survives, strategy)


def _no_lookahead(strategy: Strategy) -> None:
    days = warmup_of(strategy) + 700
    trials = [(random_walk(days, seed=seed), None) for seed in range(8)]
    for bars, cuts in [*trials, (trials[0][0], range(days - 200, days))]:
        if cheat := find_lookahead(strategy, bars, cuts):
            raise Failed(cheat)
    bars, rows = trials[0][0], range(days - 60, days)
    whole = _decisions(strategy, bars, rows)
    cut = {
        key: d for row in rows for key, d in _decisions(strategy, bars[: row + 1], [row]).items()
    }
    require(
        [d.action for d in whole.values()] == [d.action for d in cut.values()],
        f"{strategy.stamp()} looks ahead: `decide` changes when later bars are removed. "
        "Let it read nothing but its `moment`.",
    )


def _repeatable(strategy: Strategy) -> None:
    bars = random_walk(warmup_of(strategy) + 200)
    first, second = read_study(strategy, bars), read_study(strategy, bars)
    advice = "Keep no state on the strategy, and use neither the clock nor unseeded randomness."
    for name, _ in differences(first, second, slice(None), slice(None)):
        raise Failed(f"Its {name!r} differs between two studies of the same bars. {advice}")
    rows = range(len(bars) - 200, len(bars))
    forward, backward = _decisions(strategy, bars, rows), _decisions(strategy, bars, rows[::-1])
    require(forward == backward, f"`decide` answers the same moment in two ways. {advice}")


def _forgets(strategy: Strategy) -> None:
    warmup, recent = warmup_of(strategy), slice(-_COMPARED_DAYS, None)
    advice = (
        f"changes with bars more than {warmup} days back, so two feeds would trade differently. "
        "Use a rolling window, or return more from the `warmup` property, such as "
        f"{5 * warmup}."
    )
    for seed in range(3):
        long = random_walk(3 * warmup + _COMPARED_DAYS, seed=seed)
        short = long[-warmup - _COMPARED_DAYS :]
        studies = read_study(strategy, long), read_study(strategy, short)
        for name, _ in differences(*studies, recent, recent, tolerance=1e-4):
            raise Failed(f"Its {name!r} {advice}")
        with_long, with_short = (
            [d.action for d in _decisions(strategy, bars, range(len(bars))[recent]).values()]
            for bars in (long, short)
        )
        require(with_long == with_short, f"What `decide` answers {advice}")


def _survives(strategy: Strategy) -> None:
    series = {f"{days} bar(s)": random_walk(days) for days in (1, 2, 5, 30, 400)}
    for label, bars in {**series, "unchanging prices": flat_bars()}.items():
        try:
            with np.errstate(all="ignore"):
                decisions = _decisions(strategy, bars, range(len(bars)))
        except Exception as error:
            raise Failed(f"With {label}: {explain(error)}") from None
        for decision in decisions.values():
            if decision.fault in ("strategy_error", "invalid_decision"):
                raise Failed(f"With {label}: {decision.reason} {remedy(decision.reason)}".strip())


def _decisions(
    strategy: Strategy, bars: Bars, rows: Sequence[int]
) -> dict[tuple[int, bool], Decision]:
    """Return a decision for each row, flat and held, wherever the core would ask for one."""
    study, prices, decisions = read_study(strategy, bars), Prices(bars, {}), {}
    for row in rows:
        day, close = bars.day(row), float(bars.close[row])
        gate, holder = Gate(Limits(), day, {day: 0}, ["ACME"]), Book()
        shares = Decimal(10)
        holder.bought(
            day, "ACME", Order(0, day, shares, close), shares, to_price(close), ZERO, None
        )
        for book, flagged in ((Book(), study.entries), (holder, study.exits)):
            if flagged[row]:
                moment = BookMoment(
                    {"ACME": prices}, book, gate, "ACME", close, study.columns, row, _ADVICE
                )
                decisions[row, book is holder] = decide(strategy, moment)
    return decisions
