"""Says how small a skill a number of symbols can detect, before any call is paid for."""

from decimal import Decimal

from trader_core.analysis.power import (
    GOOD_SCORE,
    sessions_for_a_verdict,
    smallest_score_of_backtest,
    smallest_scores,
    symbols_needed,
    usual_deviation,
)
from trader_core.analysis.scoring import FEWEST_SYMBOLS
from trader_core.gateway.estimates import CENT
from trader_core.journal.hindsight import Tried
from trader_core.report.amounts import money

_NOTABLE_GAIN = 1.05


def describe_power(symbols: int, tests: int, has_sectors: bool) -> str:
    """Return sentences on the smallest skill score that daily runs on these symbols can show.

    `tests` is how many verdicts are sought at once: the more, the larger a score must be.
    """
    if symbols < FEWEST_SYMBOLS:
        return too_few_symbols(symbols)
    book, pair = (smallest_scores(one, tests) for one in _deviations(symbols, has_sectors))
    sentences = [
        f"{symbols:,} symbols can show a skill score of {book[0]:.3f} in six months and "
        f"{book[1]:.3f} in twelve, and a gap between two books of {pair[0]:.3f} and {pair[1]:.3f}.",
        _lack_of_sectors(symbols, has_sectors),
        more_symbols(symbols, tests, has_sectors),
    ]
    return " ".join(filter(None, sentences))


def _deviations(symbols: int, has_sectors: bool) -> list[float]:
    """Return the usual deviation of a book's daily scores, and that of a pair's."""
    return [usual_deviation(symbols, pair=pair, has_sectors=has_sectors) for pair in (False, True)]


def _lack_of_sectors(symbols: int, has_sectors: bool) -> str | None:
    """Return a sentence on what knowing the sectors would gain; None if that is little."""
    gain = _deviations(symbols, has_sectors)[0] / _deviations(symbols, True)[0]
    if gain < _NOTABLE_GAIN:
        return None
    return f"With `sectors` in [universe], that would take {1 - 1 / gain**2:.0%} fewer days."


def cut_by_the_cap(asked: int, symbols: int) -> str:
    """Return the sentence that the cap on calls leaves each model only `asked` of the symbols."""
    return f"Under [budget], each book's model is asked about {asked:,} of the {symbols:,}."


def describe_yearly_cost(dollars: Decimal | None) -> str | None:
    """Return a sentence on what a year of runs costs; None if that is nothing."""
    if dollars is None:
        return "The models' cost is not known."
    return f"The models cost {about(dollars)} a year in daily runs." if dollars else None


def can_show_a_good_score(symbols: int, sessions: int, tests: int, has_sectors: bool) -> bool:
    """Tell whether a backtest of so many sessions would likely find a book's good score."""
    if symbols < FEWEST_SYMBOLS:
        return False
    deviation, _ = _deviations(symbols, has_sectors)
    return smallest_score_of_backtest(deviation, sessions, tests) <= GOOD_SCORE


def describe_backtest(
    symbols: int, sessions: int, tests: int, has_sectors: bool, tried: Tried
) -> str:
    """Return sentences on the smallest skill score that a backtest of so many sessions can show.

    `tests` is how many verdicts it seeks. With more than one, there is a pair of books. `tried` is
    what a new setup has to allow for on its days.
    """
    if symbols < FEWEST_SYMBOLS:
        return too_few_symbols(symbols)
    if sessions < (needed := sessions_for_a_verdict()):
        return f"That is too few for a verdict on skill, which takes at least {needed} sessions."
    book, pair = (
        smallest_score_of_backtest(deviation, sessions, tried.tests(tests))
        for deviation in _deviations(symbols, has_sectors)
    )
    finding = f"The backtest can show a skill score of {book:.3f}"
    if tests > 1:
        finding += f", and a gap between two books of {pair:.3f}"
    if earlier := tried.earlier_setups:
        finding += f", allowing for the {earlier:,} tried on these days so far"
    yardstick = f"A good score is {GOOD_SCORE}."
    if book > GOOD_SCORE:
        yardstick = f"So it would likely miss a good score, of {GOOD_SCORE}."
    return " ".join(
        filter(None, [f"{finding}.", _lack_of_sectors(symbols, has_sectors), yardstick])
    )


def too_few_symbols(symbols: int) -> str:
    """Return the sentence that so few symbols get no skill score."""
    return f"A skill score needs at least {FEWEST_SYMBOLS} symbols, not {symbols}."


def more_symbols(symbols: int, tests: int, has_sectors: bool) -> str | None:
    """Return a sentence on how many symbols it takes to show a good skill score in a year.

    It is None if these are enough. `tests` is how many verdicts are sought at once.
    """
    book, pair = (symbols_needed(tests, pair=one, has_sectors=has_sectors) for one in (False, True))
    if symbols >= pair:
        return None
    rule = "More symbols answer sooner. As a rule, it takes"
    if symbols >= book:
        return f"{rule} {pair} symbols to show a gap of {GOOD_SCORE} between two books in a year."
    return (
        f"{rule} {book} symbols to show a score of {GOOD_SCORE} in a year, and {pair} to show a "
        "gap of that size between two books."
    )


def about(dollars: Decimal) -> str:
    """Format an estimate as "about $12.50", or as "under $0.01"."""
    return money(dollars) if 0 < dollars < CENT else f"about {money(dollars)}"
