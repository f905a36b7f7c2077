"""Tries each book's strategy and guards on a backtest's own bars, before it starts."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from functools import cache

from trader_core.api.errors import ServiceError
from trader_core.api.guard import Guard
from trader_core.api.strategy import Strategy
from trader_core.common.problems import Problems
from trader_core.config.setup import BookSetup
from trader_core.deciders.calling import Caller
from trader_core.deciders.vetting.bench import Bench
from trader_core.deciders.vetting.cheats import Cheat, find_cheat
from trader_core.deciders.vetting.flaws import dependence_on_old_bars, error_on_odd_bars
from trader_core.deciders.vetting.lookahead import find_lookahead
from trader_core.engine.market_data import MarketData

_SYMBOLS_CHECKED, _LONGEST_ODD_SERIES = 5, 30


def benches_of(data: MarketData, days: Sequence[date]) -> list[Bench]:
    """Return one for each of the few symbols with the most bars."""
    prices = {s: p for s in data.traded if (p := data.snapshot.prices.get(s)) and len(p.bars)}
    longest = sorted(prices, key=lambda symbol: -len(prices[symbol].bars))[:_SYMBOLS_CHECKED]
    usable, market_on = dict.fromkeys(days), cache(data.at_close)
    return [
        Bench(s, prices[s].seen_on(len(prices[s].bars) - 1), usable, market_on) for s in longest
    ]


class Vetting:
    """Tries a plugin only once with the same settings."""

    def __init__(self, data: MarketData, days: Sequence[date], *, sparing: bool = False) -> None:
        """If `sparing`, one whose every value has passed in others is tried only for look-ahead."""
        self._sparing, self._cleared = sparing, set[tuple[type, str, str]]()
        self._benches, self._as_of = benches_of(data, days), data.calendar.at_close(days[0])
        self._found: dict[tuple[type, str], tuple[Cheat | None, list[str]]] = {}

    def passes(self, book: BookSetup, problems: Problems) -> bool:
        """Refuse a book with a plugin that cheats or hangs, and warn of lesser flaws."""
        plugins: list[Strategy | Guard] = [book.strategy, *book.guards]
        return all(self._is_honest(plugin, book, problems) for plugin in plugins)

    def _is_honest(self, plugin: Strategy | Guard, book: BookSetup, problems: Problems) -> bool:
        values = {(type(plugin), key, repr(value)) for key, value in plugin.config}
        if (key := (type(plugin), identity_of(plugin))) not in self._found:
            trial = _lookahead if values and values <= self._cleared else _findings
            try:
                self._found[key] = Caller(plugin, book)(self._as_of, trial, plugin, self._benches)
            except ServiceError as error:
                problems.fault("book_failed", str(error), book.name)
                return False
        cheat, flaws = self._found[key]
        if cheat:
            problems.fault(cheat.code, f"Refused. {cheat.message}", book.name)
        for flaw in flaws:
            problems.warn("failed_check", f"{plugin.stamp()} fails a check. {flaw}", book.name)
        if self._sparing and not (cheat or flaws):
            self._cleared |= values
        return not cheat


def identity_of(plugin: Strategy | Guard) -> str:
    return f"{plugin.stamp()} {plugin.config!r}"


def _lookahead(
    plugin: Strategy | Guard, benches: Sequence[Bench]
) -> tuple[Cheat | None, list[str]]:
    if isinstance(plugin, Guard):
        return None, []
    try:
        is_clear = not find_lookahead(plugin, benches[0].bars)
    except (Exception, SystemExit):
        is_clear = False
    return (None, []) if is_clear else _findings(plugin, benches)


def _findings(plugin: Strategy | Guard, benches: Sequence[Bench]) -> tuple[Cheat | None, list[str]]:
    """A study that raises is no cheat. It becomes faulted HOLDs, with the cause."""
    for start in range(len(benches)):
        with suppress(Exception, SystemExit):
            if cheat := find_cheat(plugin, benches[start:]):
                return cheat, []
            break
    flaws = []
    with suppress(Exception, SystemExit):
        fresh = type(plugin)(plugin.config)
        flaws.append(error_on_odd_bars(fresh, benches[0], _LONGEST_ODD_SERIES))
        flaws.append(dependence_on_old_bars(fresh, benches[0]))
    return None, list(filter(None, flaws))
