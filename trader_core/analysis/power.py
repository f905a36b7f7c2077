"""The smallest skill score that a number of symbols can show, and how many symbols it takes."""

import math

from trader_core.analysis.metrics import TRADING_DAYS
from trader_core.analysis.scoring import FEWEST_SYMBOLS
from trader_core.analysis.verdict import smallest_mean
from trader_core.config.setup import Setup

MARGIN = 0.003
"""A verdict needs more than this, which a fixed preference without any skill can score."""
USEFUL_SCORE = 0.05
WAITS = (TRADING_DAYS // 2, TRADING_DAYS)
_FITTED = 7  # The constant and the six controls.
_FAT_TAILS = 1.1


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
        books = 2 if pair else 1
        deviation = _FAT_TAILS * math.sqrt(books / (symbols - _FITTED))
    so_far = days if days >= WAITS[0] else 0
    return [smallest_mean(deviation, so_far + wait, tests, MARGIN) for wait in WAITS]


def symbols_needed(tests: int, *, pair: bool) -> int:
    """Return how many symbols it takes for `USEFUL_SCORE` to get a verdict within a year.

    `tests` is how many verdicts are sought at once, and `pair` is for the gap between two books.
    """
    books = 2 if pair else 1
    ratio = smallest_mean(_FAT_TAILS, TRADING_DAYS, tests) / (USEFUL_SCORE - MARGIN)
    return _FITTED + math.ceil(books * ratio**2)


def symbols_asked(setup: Setup) -> int | None:
    """Return the fewest symbols that the daily cap on calls leaves a book; None if it cuts none.

    The cap serves the live book's sources first, then forecasts, which ask about a group of symbols
    in each call, and then the other books. A portfolio's one call is about all its symbols.
    """
    served_first = [source.name for source in setup.sources_of(setup.live)]
    books = [book for book in setup.model_books if not book.by_weight]
    symbols = {book.name: len(book.universe or setup.market.symbols) for book in books}
    calls = {b.name: math.ceil(symbols[b.name] / (b.template.group_size or 1)) for b in books}
    others = [book for book in books if book.name not in served_first]
    turns = [
        *([name] for name in served_first if name in calls),
        [book.name for book in others if book.is_a_forecast],
        [book.name for book in others if not book.is_a_forecast],
    ]
    left = setup.budget.daily_calls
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
