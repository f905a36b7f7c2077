"""What every strategy and guard must keep to."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial

from trader_core.api.allocation import PortfolioStrategy
from trader_core.api.decision import Decision
from trader_core.api.errors import InputError, ServiceError
from trader_core.api.guard import Guard
from trader_core.api.strategy import MIN_WARMUP, Strategy, warmup_of
from trader_core.common.own_data import on_behalf_of, own_data_of
from trader_core.deciders.guards import ask_guard, safer
from trader_core.deciders.vetting.bench import Bench
from trader_core.deciders.vetting.cheats import Cheat, find_cheat
from trader_core.deciders.vetting.flaws import (
    COMPARED_DAYS,
    dependence_on_old_bars,
    error_on_odd_bars,
)
from trader_core.deciders.vetting.lookahead import find_lookahead
from trader_core.testing.checks.contracts import Probe
from trader_core.testing.checks.results import Check, Failed, NotTested, remedy
from trader_core.testing.markets import made_up_benches

_WALKS, _LONGEST_ODD_SERIES = 8, 400
_DECISIONS = {
    False: [Decision("buy", "Made up.", 0.8, size_pct=50), Decision("hold", "Made up.")],
    True: [Decision("sell", "Made up.", 0.8), Decision("hold", "Made up.")],
}
"""By whether the symbol is held."""


def behaviour_checks(plugin: Strategy | Guard, probe: Probe) -> Iterator[Check]:
    """Once a cheat is found, the other checks would only blame it for something else."""
    warmup = warmup_of(plugin)
    days = max(warmup + 700, 3 * warmup + COMPARED_DAYS)
    others = ("BOLT", "COG") if isinstance(plugin, PortfolioStrategy) else ()
    benches = cache(lambda: made_up_benches(days, _WALKS, others, probe.tables))
    own = cache(lambda: on_behalf_of(None, probe.benches)[:1])
    cheat = cache(lambda: _cheat(plugin, benches()) or _own_cheat(plugin, own()))

    def error() -> str | None:
        errors = (error_on_odd_bars(plugin, b, _LONGEST_ODD_SERIES) for b in benches()[:1] + own())
        return next(filter(None, errors), None)

    def check(code: str | None, find: Callable[[], str | None] = lambda: None) -> None:
        if found := on_behalf_of(type(plugin), cheat):
            raise (
                Failed(found.message) if found.code == code else NotTested("mend the failure first")
            )
        if flaw := on_behalf_of(type(plugin), find):
            raise Failed(f"{flaw} {remedy(flaw)}".strip())
        if name := _table_without_rows(benches()[0], own()):
            raise NotTested(
                f"it reads the table {name!r}, and got no rows. Pass some about ACME in 2020 as "
                "check_plugin(..., tables=), or run `trader check` with a config that has them"
            )

    yield "no chance", partial(check, "chance")
    yield "no hidden state", partial(check, "hidden_state")
    if isinstance(plugin, Strategy):
        yield "no look-ahead", partial(check, "look_ahead")
    else:
        yield "only lowers risk", partial(check, None, lambda: _added_risk(plugin, benches()[0]))
    old_bars = partial(_first, partial(dependence_on_old_bars, plugin), benches)
    yield "no dependence on history past its warm-up", partial(check, None, old_bars)
    yield "no error, even on short and flat series", partial(check, None, error)
    yield "all its data comes through the core", partial(_no_own_data, plugin)


def _cheat(plugin: Strategy | Guard, benches: list[Bench]) -> Cheat | None:
    if (cheat := find_cheat(plugin, benches)) or isinstance(plugin, Guard):
        return cheat
    days = len(bars := benches[0].bars)
    message = find_lookahead(plugin, bars, range(days - 200, days))
    return Cheat("look_ahead", message) if message else None


def _own_cheat(plugin: Strategy | Guard, benches: list[Bench]) -> Cheat | None:
    return find_cheat(plugin, benches) if benches else None


def _table_without_rows(made_up: Bench, own: list[Bench]) -> str | None:
    """Return a table that the plugin has asked for, and that has no rows for any bench's symbol."""

    def has_rows(bench: Bench, name: str) -> bool:
        with suppress(InputError):
            return bool(bench.market_on(max(bench.days)).for_strategies.table(name, bench.symbol))
        return False

    asked = sorted(made_up.market_on(max(made_up.days)).feeds.sources.tables_asked)
    empty = (name for name in asked if not any(has_rows(b, name) for b in (made_up, *own)))
    return next(empty, None)


def _first(find: Callable[[Bench], str | None], benches: Callable[[], list[Bench]]) -> str | None:
    return next(filter(None, map(find, benches()[:3])), None)


def _added_risk(guard: Guard, bench: Bench) -> str | None:
    for row, held in bench.cases(guard, bench.study(guard), COMPARED_DAYS, MIN_WARMUP):
        moment = bench.moment({}, row, held)
        for decision in _DECISIONS[held]:
            with suppress(ServiceError):  # The next check reports it.
                wanted = ask_guard(guard, moment, decision)
                for change in safer(guard.name, decision, wanted, moment):
                    if change.change == "refused":
                        return f"{change.reason} Return the decision as it is, or a safer one."
    return None


def _no_own_data(plugin: Strategy | Guard) -> None:
    if what := own_data_of(type(plugin)):
        raise NotTested(
            f"it {what}, which no check can cut at the day decided on, so reports will call its "
            "books unchecked. Use `moment.market.bars` or `moment.market.table`"
        )
