"""The notes below a backtest's estimate: what its days can show, and what daily runs would cost."""

from collections.abc import Sequence
from datetime import date
from decimal import Decimal

from trader_core.analysis.multiplicity import expected_tests
from trader_core.analysis.power import symbols_asked
from trader_core.analysis.tries import ASKS_A_MODEL, tried_before_new
from trader_core.api.errors import InputError
from trader_core.config.build import Builder
from trader_core.config.setup import Setup
from trader_core.gateway.estimates import Estimates
from trader_core.journal.file import reading
from trader_core.report.power import cut_by_the_cap, describe_backtest, describe_yearly_cost
from trader_core.report.running_cost import yearly_cost
from trader_core.report.sentences import plural

_ONLY_TWINS = (
    "A blind twin tests whether its model remembers these days. Without it the backtest completes, "
    "but gives no verdict on that model's skill."
)


def notes_on_backtest(builder: Builder, setup: Setup, estimates: Estimates) -> list[str]:
    """Return the notes, with `doctor`'s figures. They cover all books, also those without calls."""
    days = estimates.days
    if not days:
        return [_ONLY_TWINS]
    remembered = _remembered(setup, days)
    notes = [_power(builder, setup, days, max(remembered.values(), default=0))]
    if remembered:
        counts = ", ".join(f"{count:,} for {book}" for book, count in remembered.items())
        notes.append(
            "Days before a model's knowledge cut-off, and all days if that is unknown, count "
            f"towards no verdict on its skill: {counts}."
        )
    if cost := describe_yearly_cost(_yearly_cost(builder, setup)):
        notes.append(cost)
    return notes


def _remembered(setup: Setup, days: Sequence[date]) -> dict[str, int]:
    """Return, for each book whose model may remember some of the days, how many those are."""
    remembered = {}
    for book in setup.model_books:
        if latest := book.latest_endpoint:
            cutoff = latest.model.knowledge_cutoff() or date.max
            if count := sum(day <= cutoff for day in days):
                remembered[book.name] = count
    return remembered


def _power(builder: Builder, setup: Setup, days: Sequence[date], remembered: int) -> str:
    """Return sentences on the smallest skill that the days after the latest cut-off can show."""
    sessions = len(days) - remembered
    after = " after the latest knowledge cut-off" if remembered else ""
    sentences = [f"The range has {sessions:,} {plural('session', sessions)}{after}."]
    symbols = max(len(book.universe or setup.market.symbols) for book in setup.model_books)
    asked = symbols_asked(setup)
    if asked is not None and asked < symbols:
        sentences.append(cut_by_the_cap(asked, symbols))
        symbols = asked
    tests = max(len(expected_tests(setup.books)), 1)
    has_sectors = bool(builder.tables.universe.sectors)
    tried = tried_before_new(setup.tries_file, [ASKS_A_MODEL], str(days[0]), str(days[-1]))
    return " ".join([*sentences, describe_backtest(symbols, sessions, tests, has_sectors, tried)])


def _yearly_cost(builder: Builder, setup: Setup) -> Decimal | None:
    """Return what a year of runs of the backtest's books would cost; None if that is unknown."""
    try:
        with reading(builder.tables.journal, missing_ok=True) as journal:
            return yearly_cost(builder, setup.books, journal)
    except InputError:  # A backtest does not need the journal of runs, which may be damaged.
        return None
