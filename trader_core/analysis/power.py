"""The smallest skill score that a number of symbols can show, and how many symbols it takes."""

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from functools import partial

from trader_core.analysis.metrics import TRADING_DAYS
from trader_core.analysis.scoring import FEWEST_SYMBOLS
from trader_core.analysis.verdict import FIRST_DAY, smallest_mean
from trader_core.config.setup import ModelBookSetup, Setup

MARGIN = 0.003
"""A verdict needs more than this, which a fixed preference without any skill can score."""
GOOD_SCORE = 0.05
WAITS = (TRADING_DAYS // 2, TRADING_DAYS)
_FITTED = 7  # The constant and the six controls.
_FAT_TAILS = 1.1  # It also covers the sectors that are fitted.
_LUCK_OF_THEMES = 0.05  # What opinions on whole sectors add to the deviation, if those are unknown.
_UNSCORED = 2  # A day's outcome is known only two opens later.
_EFFECTS = (GOOD_SCORE, 0.03, 0.02, 0.01, 0.005)
_A_MONTH = 21
_LONGEST_WAIT, _MOST_SYMBOLS = 1000 * TRADING_DAYS, 10_000
_MEAN_OF_THE_BEST_FIFTH = 1.4  # Of a normal variable, in deviations.


def usual_deviation(symbols: int, *, pair: bool, has_sectors: bool) -> float:
    """Return the deviation to expect of a book's daily scores, or of the gap of a `pair`.

    Without sectors, more symbols help ever less, since a sector's luck is shared by all of them.
    """
    variance = _FAT_TAILS**2 / (symbols - _FITTED)
    if not has_sectors:
        variance = max(variance, 1 / (symbols - _FITTED) + _LUCK_OF_THEMES**2)
    return math.sqrt(2 * variance if pair else variance)


def smallest_scores(deviation: float, tests: int, days: int = 0) -> list[float]:
    """Return the smallest true skill that would likely get a verdict in half a year, and in a year.

    `deviation` is that of the daily scores, and `tests` is how many verdicts are sought at once.
    `days` have been scored so far: once they make half a year, both periods count from now.
    """
    so_far = days if days >= WAITS[0] else 0
    return [smallest_mean(deviation, so_far + wait, tests, MARGIN) for wait in WAITS]


def smallest_score_of_backtest(deviation: float, sessions: int, tests: int) -> float:
    """Return the smallest true skill that would likely get a verdict from so many sessions."""
    return smallest_mean(deviation, sessions - _UNSCORED, tests, MARGIN)


def sessions_for_a_verdict() -> int:
    """Return the fewest sessions with which a backtest can give a verdict on skill."""
    return FIRST_DAY + _UNSCORED


def next_effect(deviation: float, days: int, tests: int) -> tuple[float, int]:
    """Return an effect that so many days cannot show yet, and how many more it would likely take.

    That is a good score, or else the largest of some smaller ones.
    """

    def shows_in(effect: float, more: int) -> bool:
        return smallest_mean(deviation, max(days + more, FIRST_DAY), tests, MARGIN) <= effect

    effect = next((one for one in _EFFECTS if not shows_in(one, _A_MONTH)), _EFFECTS[-1])
    more = bisect_left(range(_LONGEST_WAIT), True, _A_MONTH, key=partial(shows_in, effect))
    return effect, more


def symbols_needed(tests: int, *, pair: bool, has_sectors: bool) -> int:
    """Return how many symbols it takes for `GOOD_SCORE` to get a verdict within a year.

    `tests` is how many verdicts are sought at once, and `pair` is for the gap between two books.
    """

    def are_enough(symbols: int) -> bool:
        deviation = usual_deviation(symbols, pair=pair, has_sectors=has_sectors)
        return smallest_mean(deviation, TRADING_DAYS, tests, MARGIN) <= GOOD_SCORE

    return bisect_left(range(_MOST_SYMBOLS), True, FEWEST_SYMBOLS, key=are_enough)


def yearly_lead(score: float, payoff: float) -> float:
    """Return what holding the best fifth by the view earns in a year beyond holding all.

    That is with a daily rebalance and no costs. `payoff` is the mean of `DailyScores.payoffs`.
    """
    return score * payoff * _MEAN_OF_THE_BEST_FIFTH * TRADING_DAYS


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
