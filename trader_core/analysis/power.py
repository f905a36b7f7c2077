"""The smallest skill score that a number of symbols can show, and how many symbols it takes."""

import math
from collections.abc import Mapping, Sequence

from trader_core.analysis.metrics import TRADING_DAYS
from trader_core.analysis.scoring import FEWEST_SYMBOLS
from trader_core.analysis.verdict import FIRST_DAY, smallest_mean
from trader_core.config.setup import ModelBookSetup, Setup

MARGIN = 0.003
"""A verdict needs more than this, which a fixed preference without any skill can score."""
USEFUL_SCORE = 0.05
WAITS = (TRADING_DAYS // 2, TRADING_DAYS)
_FITTED = 7  # The constant and the six controls.
_FAT_TAILS = 1.1
_UNSCORED = 2  # A day's outcome is known only two opens later.


def smallest_scores(
    symbols: int, tests: int, *, pair: bool, deviation: float | None = None, days: int = 0
) -> list[float] | None:
    """Return the smallest true skill that would likely get a verdict in half a year, and in a year.

    None means too few symbols. `tests` is how many verdicts are sought at once, and `pair` is for
    the gap between two books. `deviation` is that of the daily scores, once it has been measured.
    `days` have been scored so far: once they make half a year, both periods count from now.
    """
    if symbols < FEWEST_SYMBOLS:
        return None
    if deviation is None:
        deviation = _usual_deviation(symbols, pair=pair)
    so_far = days if days >= WAITS[0] else 0
    return [smallest_mean(deviation, so_far + wait, tests, MARGIN) for wait in WAITS]


def smallest_score_of_backtest(symbols: int, sessions: int, tests: int, *, pair: bool) -> float:
    """Return the smallest true skill that would likely get a verdict from so many sessions."""
    deviation = _usual_deviation(symbols, pair=pair)
    return smallest_mean(deviation, sessions - _UNSCORED, tests, MARGIN)


def sessions_for_a_verdict() -> int:
    """Return the fewest sessions with which a backtest can give a verdict on skill."""
    return FIRST_DAY + _UNSCORED


def _usual_deviation(symbols: int, *, pair: bool) -> float:
    """Return the deviation to expect of a book's daily scores, or of the gap between two."""
    books = 2 if pair else 1
    return _FAT_TAILS * math.sqrt(books / (symbols - _FITTED))


def symbols_needed(tests: int, *, pair: bool) -> int:
    """Return how many symbols it takes for `USEFUL_SCORE` to get a verdict within a year.

    `tests` is how many verdicts are sought at once, and `pair` is for the gap between two books.
    """
    books = 2 if pair else 1
    ratio = smallest_mean(_FAT_TAILS, TRADING_DAYS, tests) / (USEFUL_SCORE - MARGIN)
    return _FITTED + math.ceil(books * ratio**2)


def calls_a_day(book: ModelBookSetup, symbols: int) -> int:
    """Return how many calls the book makes to ask about that many symbols."""
    return 1 if book.by_weight else math.ceil(symbols / (book.template.group_size or 1))


def symbols_asked(setup: Setup) -> int | None:
    """Return `fewest_asked` for the books of a backtest."""
    books = setup.model_books
    symbols = {book.name: len(book.universe or setup.market.symbols) for book in books}
    served_first = [source.name for source in setup.sources_of(setup.live)]
    return fewest_asked(books, symbols, served_first, setup.budget.daily_calls)


def fewest_asked(
    books: Sequence[ModelBookSetup],
    symbols: Mapping[str, int],
    served_first: Sequence[str],
    daily_calls: int,
) -> int | None:
    """Return the fewest symbols that the daily cap on calls leaves a book; None if it cuts none.

    The cap serves the live book's sources first, then forecasts, which ask about a group of symbols
    in each call, and then the other books. A portfolio's one call is about all its symbols.
    `symbols` has each book's number of them, and `served_first` names those sources.
    """
    books = [book for book in books if not book.by_weight]
    calls = {book.name: calls_a_day(book, symbols[book.name]) for book in books}
    others = [book for book in books if book.name not in served_first]
    turns = [
        *([name] for name in served_first if name in calls),
        [book.name for book in others if book.is_a_forecast],
        [book.name for book in others if not book.is_a_forecast],
    ]
    left = daily_calls
    asked = []
    for names in turns:
        wanted = sum(calls[name] for name in names)
        if wanted > left:
            asked += [
                calls[name] * left // wanted * symbols[name] // calls[name]
                for name in names
                if calls[name]
            ]
        left = max(left - wanted, 0)
    return min(asked, default=None)
