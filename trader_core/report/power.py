"""Says how small a skill a number of symbols can detect, before any call is paid for."""

from decimal import Decimal

from trader_core.analysis.power import (
    USEFUL_SCORE,
    sessions_for_a_verdict,
    smallest_score_of_backtest,
    smallest_scores,
    symbols_needed,
)
from trader_core.analysis.scoring import FEWEST_SYMBOLS
from trader_core.api import fmt
from trader_core.gateway.estimates import CENT


def describe_power(
    symbols: int, tests: int, yearly_cost: Decimal | None, asked: int | None = None
) -> str:
    """Return sentences on the smallest skill score that these symbols can show, and on the cost.

    `tests` is how many verdicts are sought at once: the more, the larger a score must be.
    `yearly_cost` is in dollars, and None if unknown. `asked` is how many symbols each model book
    gets under the cap on calls.
    """
    sentences = []
    if asked is not None and asked < symbols:
        sentences.append(cut_by_the_cap(asked, symbols))
        symbols = asked
    book = smallest_scores(symbols, tests, pair=False)
    pair = smallest_scores(symbols, tests, pair=True)
    if not book or not pair:
        sentences.append(too_few_symbols(symbols))
    else:
        sentences.append(
            f"{symbols:,} symbols can show a skill score of {book[0]:.3f} in six months and "
            f"{book[1]:.3f} in twelve, and a gap between two books of {pair[0]:.3f} and "
            f"{pair[1]:.3f}."
        )
    if advice := more_symbols(symbols, tests):
        sentences.append(advice)
    if cost := describe_yearly_cost(yearly_cost):
        sentences.append(cost)
    return " ".join(sentences)


def cut_by_the_cap(asked: int, symbols: int) -> str:
    """Return the sentence that the cap on calls leaves each model only `asked` of the symbols."""
    return f"Under [budget], each book's model is asked about {asked:,} of the {symbols:,}."


def describe_yearly_cost(dollars: Decimal | None) -> str | None:
    """Return a sentence on what a year of runs costs; None if that is nothing."""
    if dollars is None:
        return "The models' cost is not known."
    return f"The models cost {about(dollars)} a year in daily runs." if dollars else None


def can_show_a_useful_score(symbols: int, sessions: int, tests: int) -> bool:
    """Tell whether a backtest of so many sessions would likely find a book's useful score."""
    return (
        symbols >= FEWEST_SYMBOLS
        and smallest_score_of_backtest(symbols, sessions, tests, pair=False) <= USEFUL_SCORE
    )


def describe_backtest(symbols: int, sessions: int, tests: int) -> str:
    """Return sentences on the smallest skill score that a backtest of so many sessions can show.

    `tests` is how many verdicts are sought at once. With more than one, there is a pair of books.
    """
    if symbols < FEWEST_SYMBOLS:
        return too_few_symbols(symbols)
    if sessions < (needed := sessions_for_a_verdict()):
        return f"That is too few for a verdict on skill, which takes at least {needed} sessions."
    book = smallest_score_of_backtest(symbols, sessions, tests, pair=False)
    sentence = f"The backtest can show a skill score of {book:.3f}"
    if tests > 1:
        pair = smallest_score_of_backtest(symbols, sessions, tests, pair=True)
        sentence += f", and a gap between two books of {pair:.3f}"
    if book > USEFUL_SCORE:
        return f"{sentence}. So it would likely miss a useful score, of {USEFUL_SCORE}."
    return f"{sentence}. A useful score is {USEFUL_SCORE}."


def too_few_symbols(symbols: int) -> str:
    """Return the sentence that so few symbols get no skill score."""
    return f"A skill score needs at least {FEWEST_SYMBOLS} symbols, not {symbols}."


def more_symbols(symbols: int, tests: int) -> str | None:
    """Return a sentence on how many symbols it takes to show a useful skill score in a year.

    It is None if these are enough. `tests` is how many verdicts are sought at once.
    """
    book = symbols_needed(tests, pair=False)
    pair = symbols_needed(tests, pair=True)
    if symbols >= pair:
        return None
    needed = f"{book} symbols, and {pair} for a pair"
    return f"To show a score of {USEFUL_SCORE} within a year takes {needed}."


def about(dollars: Decimal) -> str:
    """Format an estimate as "about $12.50", or as "under $0.01"."""
    return money(dollars) if 0 < dollars < CENT else f"about {money(dollars)}"


def money(amount: Decimal, currency: str | None = None) -> str:
    """Format an amount as "$12.50" or "12.50 EUR", without cents from 100 up. None is dollars.

    A part of a cent reads "under $0.01".
    """
    if 0 < amount < CENT:
        return f"under {money(CENT, currency)}"
    figure = fmt.count(amount) if abs(amount) >= 100 else fmt.number(amount)
    return f"${figure}" if currency in (None, "USD") else f"{figure} {currency}"
