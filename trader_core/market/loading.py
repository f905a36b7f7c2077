"""Fetches and checks the bars of many symbols, and of the companies that they turn into."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from trader_core.api.actions import CorporateAction
from trader_core.api.bars import Bars, History
from trader_core.api.cycle import Problem
from trader_core.api.errors import InputError, NoCoverage
from trader_core.api.feed import Feed
from trader_core.api.secrets import describe
from trader_core.common.fair_order import fair_order
from trader_core.common.problems import LEFT_OUT
from trader_core.market.adjustment import row_of
from trader_core.market.cache import BarCache, Window
from trader_core.market.checks import SuspectBar
from trader_core.market.currencies import is_rate
from trader_core.market.prices import Prices
from trader_core.market.screening import RateScreening, Screening

FETCH_THREADS = 8
_PARSING_THREADS = 2
_SYMBOLS_AT_ONCE = 100
_MOST_SUSPECTS_OF_A_SYMBOL = 10
_MOST_LINES = 40


@dataclass(frozen=True, slots=True)
class Corrections:
    """The user's corrections in [data], by symbol: added splits, and real moves and dividends."""

    splits: Mapping[str, Mapping[date, float]]
    real_moves: Mapping[str, Collection[date]]
    real_dividends: Mapping[str, Collection[date]]


@dataclass(slots=True)
class Loaded:
    """The result of a load: each symbol's prices, or the problem that kept them from loading."""

    window: Window
    prices: dict[str, Prices] = field(default_factory=dict)
    failures: dict[str, Problem] = field(default_factory=dict)

    def refuse_bad_input(self, symbols: Collection[str]) -> None:
        """Raise one `InputError` with all that the user must correct in these symbols, if any."""
        causes = [
            failure.message
            for symbol, failure in self.failures.items()
            if failure.code == "bad_input" and symbol in symbols
        ]
        lines = "\n".join(dict.fromkeys(causes)).splitlines()
        if len(lines) > _MOST_LINES:
            lines[_MOST_LINES:] = [f"... and {len(lines) - _MOST_LINES} more."]
        if lines:
            raise InputError("\n".join(lines))


class BarLoader:
    """Loads one feed's bars through the cache, applies the user's corrections, and checks them."""

    def __init__(
        self, feed: Feed, cache_folder: Path, corrections: Corrections, *, write_cache: bool = True
    ) -> None:
        self._feed, self._corrections = feed, corrections
        self.cache_folder = cache_folder
        self._cache = BarCache(feed, cache_folder, writable=write_cache)
        self._dates: dict[tuple[int, date, date], NDArray[np.datetime64]] = {}

    def load(
        self,
        symbols: Sequence[str],
        window: Window,
        tick: Callable[[], None] = lambda: None,
        at_broker: Sequence[CorporateAction] = (),
    ) -> Loaded:
        """Load and check the symbols' bars in parallel, and call `tick` after each symbol.

        `at_broker` has the corporate actions that a broker lists. Its mergers, renames and
        spin-offs count for all books.
        """
        loaded = self._load_all(symbols, window, tick, at_broker)
        if window.is_past and self._cache.in_bulk:
            self._take_corrections(symbols, loaded)
        return loaded

    def _take_corrections(self, symbols: Sequence[str], loaded: Loaded) -> None:
        """Load anew the cached bars that the feed may have corrected. A failure leaves the old."""
        window = loaded.window
        sessions = np.array(window.sessions, "datetime64[D]")
        due = [
            symbol
            for symbol in symbols
            if self._cache.is_worth_refetching(
                symbol, window, _is_doubtful(loaded.prices.get(symbol), sessions)
            )
        ]
        again = self._load_all(due, replace(window, refetch=True), lambda: None, ())
        for symbol, prices in again.prices.items():
            loaded.prices[symbol] = prices
            loaded.failures.pop(symbol, None)

    def _load_all(
        self,
        symbols: Sequence[str],
        window: Window,
        tick: Callable[[], None],
        at_broker: Sequence[CorporateAction],
    ) -> Loaded:
        """Load the symbols through the cache, in groups if the feed is asked in bulk."""
        loaded = Loaded(window)
        pool = ThreadPoolExecutor(FETCH_THREADS if self._feed.remote else _PARSING_THREADS)
        # Held symbols go first, and the rest in a fair order, in case a service fails midway.
        order = sorted(fair_order(symbols, window.last), key=lambda s: s not in window.held)
        size = _SYMBOLS_AT_ONCE if self._cache.in_bulk else max(len(order), 1)
        results = {}
        try:
            for first in range(0, len(order), size):
                group = order[first : first + size]
                self._cache.prefetch(group, window)
                loading = {s: pool.submit(self._load, s, window, at_broker) for s in group}
                for symbol, future in loading.items():
                    results[symbol] = future.result()
                    tick()
        finally:
            pool.shutdown(cancel_futures=True)
        for symbol in symbols:
            prices, failure = results[symbol]
            if prices:
                loaded.prices[symbol] = prices
            if failure:
                loaded.failures[symbol] = failure
        return loaded

    def add_successors(
        self,
        loaded: Loaded,
        window: Window,
        traded: Collection[str],
        at_broker: Sequence[CorporateAction] = (),
    ) -> None:
        """Add to `loaded` the symbols that its companies were renamed to, merged into or spun off.

        A renamed company's old bars are then put before its new ones, unless both its symbols are
        among the `traded`. `at_broker` has the corporate actions that a broker lists.
        """
        while True:
            new = successors(loaded.prices.values(), window.start)
            new -= {*loaded.prices, *loaded.failures}
            if not new:
                break
            window = _naming_successors(window, loaded.prices, new)
            more = self.load(sorted(new), window, at_broker=at_broker)
            loaded.prices |= more.prices
            loaded.failures |= more.failures
        loaded.prices = follow_renames(loaded.prices, traded, partial(self._screening, window))

    def _load(
        self, symbol: str, window: Window, at_broker: Sequence[CorporateAction]
    ) -> tuple[Prices | None, Problem | None]:
        """Return one symbol's checked prices or None, and the problem if it did not load.

        One that cannot be fetched still has prices, with no bars, if `at_broker` has its merger or
        rename.
        """
        feed = self._feed
        history = failure = None
        try:
            history = self._cache.history(symbol, window)
        except InputError as error:
            failure = Problem("bad_input", str(error))
        except NoCoverage as error:
            failure = Problem("no_coverage", f"{feed.name} has no bars: {describe(error)}")
        except Exception as error:
            message = f"Fetching from {feed.name} failed: {describe(error)}"
            failure = Problem("fetch_failed", message)
        listed = [action for action in at_broker if action.symbol == symbol and action.restructures]
        if history is None:
            if not any(action.payout is not None for action in listed):
                return None, failure
            history = History(Bars([], [], [], [], [], []), "as_traded")
        history = self._with_corrections(symbol, history, listed, window)
        checked = self._check(symbol, history, window)
        if isinstance(checked, Problem):
            return None, checked
        return checked, failure

    def _with_corrections(
        self, symbol: str, history: History, listed: Sequence[CorporateAction], window: Window
    ) -> History:
        """Return the history with the user's splits and the broker's `listed` actions.

        On the day of a broker's spin-off the feed's split is dropped, as it is the same event.
        """
        days = {action.ex_date for action in listed}
        actions = [*(a for a in history.actions if a.ex_date not in days), *listed]
        spun_off = {action.ex_date for action in listed if action.payout is None}
        splits = {day: ratio for day, ratio in history.splits.items() if day not in spun_off}
        return replace(
            history,
            bars=self._with_shared_dates(history.bars),
            splits={**splits, **self._corrections.splits.get(symbol, {})},
            actions=[action for action in actions if action.ex_date <= window.last],
            lists_splits=history.lists_splits or symbol.startswith("^"),  # An index has none.
        )

    def _with_shared_dates(self, bars: Bars) -> Bars:
        """Return the bars with an earlier symbol's array of dates, if equal, to save memory."""
        if not len(bars):
            return bars
        key = len(bars), bars.day(0), bars.day(-1)
        shared = self._dates.setdefault(key, bars.dates)
        if shared is bars.dates or shared.tobytes() != bars.dates.tobytes():
            return bars
        return Bars(shared, *bars.columns())

    def _screening(self, window: Window, symbol: str) -> Screening:
        """Return the checker for a symbol, which differs for shares and exchange rates."""
        corrections = self._corrections
        screening_class = RateScreening if is_rate(symbol) else Screening
        return screening_class(
            symbol,
            correctable=not self._feed.remote,
            start=window.start,
            first=window.first,
            real_moves=corrections.real_moves.get(symbol, ()),
            real_dividends=corrections.real_dividends.get(symbol, ()),
        )

    def _check(self, symbol: str, history: History, window: Window) -> Prices | Problem:
        """Return the prices that pass the checks, or the problem if the user must correct them."""
        screening = self._screening(window, symbol)
        prices = screening.prices(history, window.last)
        if screening.refusals:
            return Problem("bad_input", self._describe_suspects(symbol, sorted(screening.refusals)))
        if any(notice.kind in LEFT_OUT for notice in prices.notices):
            self._cache.forget(symbol, window)
        return prices

    def _describe_suspects(self, symbol: str, suspects: Sequence[SuspectBar]) -> str:
        """Return a line for each of the first suspect bars: where it is, why, and what to do."""
        lines = []
        for day, reason, remedy in suspects[:_MOST_SUSPECTS_OF_A_SYMBOL]:
            place = ""
            with suppress(Exception):  # What is wrong matters more than where it is.
                if found := self._feed.locate(symbol, day):
                    place = f"{found}: "
            lines.append(f"{place}{symbol} {day}: {reason}. {remedy}")
        if more := len(suspects[_MOST_SUSPECTS_OF_A_SYMBOL:]):
            lines.append(f"{symbol} has {more:,} more like these.")
        return "\n".join(lines)


def _is_doubtful(prices: Prices | None, sessions: NDArray[np.datetime64]) -> bool:
    """Tell whether prices are absent, have a notice, or lack a session while the company traded."""
    if not prices or prices.notices or not len(prices.bars):
        return True
    dates = prices.bars.dates
    expected = sessions[sessions >= dates[0]]
    if prices.endings:
        expected = expected[expected <= dates[-1]]
    return not np.isin(expected, dates).all()


def successors(prices: Iterable[Prices], since: date) -> set[str]:
    """Return the symbols whose shares a rename, merger or spin-off has given out since that day."""
    return {
        symbol
        for one in prices
        for day, ex in one.actions().items()
        if day >= since
        for symbol, _ in ex.new_shares
    }


def _naming_successors(window: Window, prices: Mapping[str, Prices], new: set[str]) -> Window:
    """Return the window with a day in `named_on` for each `new` symbol that comes of one there.

    It is the day of the rename, merger or spin-off, as that ticker too may have changed hands.
    """
    days = {
        successor: day
        for symbol in sorted(prices.keys() & window.named_on.keys())
        for day, ex in prices[symbol].actions().items()
        if day >= window.start
        for successor, _ in ex.new_shares
        if successor in new
    }
    return replace(window, named_on={**days, **window.named_on})


def follow_renames(
    prices: Mapping[str, Prices], traded: Collection[str], screening: Callable[[str], Screening]
) -> dict[str, Prices]:
    """Return the prices with each renamed company's old bars put before those of its new symbol.

    A split or dividend on the new symbol's first day is added to the rename. A new symbol that is
    `traded` beside its old one gets no old bars, or a book could buy it twice. `screening` returns
    a symbol's checker, which looks for a jump in price where the bars meet.
    """
    joined = dict(prices)
    renames = [(d, s) for s, p in prices.items() for d, ex in p.endings.items() if ex.is_rename]
    for day, symbol in sorted(renames):
        old = joined[symbol]
        ending = old.endings[day]
        [(name, _)] = ending.new_shares
        if name not in joined:
            continue
        new = joined[name]
        row = row_of(new.bars, day)
        same_open = new.ex_dates.get(row) if row else new.opening
        if row < len(new.bars) and same_open:
            ending = ending._replace(
                split=same_open.split if ending.split == 1 else ending.split,
                dividend=ending.dividend or same_open.dividend,
            )
            joined[symbol] = replace(old, endings={**old.endings, day: ending})
        past = old.bars[: row_of(old.bars, day)]
        if row == 0 and len(past) and not (symbol in traded and name in traded):
            columns = zip(past.columns(), new.bars.columns(), strict=True)
            bars = Bars(np.append(past.dates, new.bars.dates), *(np.append(*c) for c in columns))
            ex_dates = {at: ex for at, ex in old.ex_dates.items() if at < len(past)}
            if len(new.bars) and (ending.split != 1 or ending.dividend):
                ex_dates[len(past)] = ending._replace(new_shares=(), payout=None)
            ex_dates |= {at + len(past): ex for at, ex in new.ex_dates.items()}
            whole = replace(new, bars=bars, ex_dates=ex_dates)
            joined[name] = screening(name).check_join(whole, len(past))
    return joined
