"""Tries each book's strategy and guards on a backtest's own bars, before it starts."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from functools import cache, partial

from trader_core.api.guard import Guard
from trader_core.api.strategy import Strategy
from trader_core.common.problems import Problems
from trader_core.config.setup import BookSetup
from trader_core.deciders.calling import Caller, PluginHung
from trader_core.deciders.vetting.bench import Bench
from trader_core.deciders.vetting.cheats import Cheat, find_cheat
from trader_core.deciders.vetting.flaws import dependence_on_old_bars, error_on_odd_bars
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


def honest_books(
    books: Sequence[BookSetup], data: MarketData, days: Sequence[date], problems: Problems
) -> list[BookSetup]:
    """Leave out those with a plugin that cheats or hangs, and warn of lesser flaws."""
    benches, as_of = benches_of(data, days), data.calendar.at_close(days[0])

    def is_honest(plugin: Strategy | Guard, book: BookSetup) -> bool:
        try:
            cheat, flaws = Caller(plugin, book)(as_of, partial(_findings, plugin, benches))
        except PluginHung as error:
            problems.fault("book_failed", str(error), book.name)
            return False
        if cheat:
            problems.fault(cheat.code, f"Refused. {cheat.message}", book.name)
        for flaw in flaws:
            problems.warn("failed_check", f"{plugin.stamp()} fails a check. {flaw}", book.name)
        return not cheat

    return [
        book
        for book in books
        if is_honest(book.strategy, book) and all(is_honest(guard, book) for guard in book.guards)
    ]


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
