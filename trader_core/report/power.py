"""Says what a number of symbols can show, before it is paid for."""

from decimal import Decimal

from trader_core.analysis.power import USEFUL_SCORE, smallest_scores, symbols_needed
from trader_core.analysis.scoring import FEWEST_SYMBOLS
from trader_core.api import fmt


def what_can_be_learnt(
    symbols: int, tests: int, yearly_cost: Decimal | None, asked: int | None = None
) -> str:
    """`asked` is how many symbols each model book gets under the cap on calls, if there is one."""
    capped = None
    if asked is not None and asked < symbols:
        capped = f"Under [budget], each book's model is asked about {asked:,} of the {symbols:,}."
        symbols = asked
    book, pair = (smallest_scores(symbols, tests, pair=is_pair) for is_pair in (False, True))
    cost = (
        "The models' cost is not known."
        if yearly_cost is None
        else f"The models cost about {money(yearly_cost)} a year." * bool(yearly_cost)
    )
    if not book or not pair:
        finding = f"A skill score needs at least {FEWEST_SYMBOLS} symbols, not {symbols}."
    else:
        finding = (
            f"{symbols:,} symbols can show a skill score of {book[0]:.3f} in six months and "
            f"{book[1]:.3f} in twelve, and a gap between two books of {pair[0]:.3f} and "
            f"{pair[1]:.3f}."
        )
    return " ".join(filter(None, [capped, finding, more_symbols(symbols, tests), cost]))


def more_symbols(symbols: int, tests: int) -> str | None:
    """Return how many it takes, if these are too few."""
    book, pair = (symbols_needed(tests, pair=is_pair) for is_pair in (False, True))
    if symbols >= pair:
        return None
    needed = f"{book} symbols, and {pair} for a pair"
    return f"To show a score of {USEFUL_SCORE} within a year takes {needed}."


def money(amount: Decimal, currency: str | None = None) -> str:
    figure = fmt.count(amount) if abs(amount) >= 100 else fmt.number(amount)
    return f"${figure}" if currency in (None, "USD") else f"{figure} {currency}"
