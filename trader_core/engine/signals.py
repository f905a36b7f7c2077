"""Makes the deciders of the books that take signals, and warns of the scores that are left out."""

from datetime import date
from itertools import pairwise

import numpy as np

from trader_core.books.book import week_of
from trader_core.common.problems import Problems
from trader_core.common.views import STALE_AFTER, standing
from trader_core.config.setup import Setup, SignalsBookSetup
from trader_core.deciders.by_signals import SignalsDecider
from trader_core.deciders.choice import decider_for
from trader_core.deciders.decider import Decider
from trader_core.deciders.model_advisor import ModelAdvisors
from trader_core.engine.market_data import MarketData
from trader_core.market.signals import Mask, SignalTable, span_of

Span = tuple[date, date]


def deciders_for(
    setup: Setup, data: MarketData, advisors: ModelAdvisors, told: Span | None, problems: Problems
) -> dict[str, Decider]:
    """Return each book's decider, for deciding on the days in `told`. None is for no day.

    Those of these days' scores that are left out get a warning.
    """
    return {
        book.name: _signals_decider(book, data, told, problems)
        if isinstance(book, SignalsBookSetup)
        else decider_for(book, advisors)
        for book in setup.books
    }


def _signals_decider(
    book: SignalsBookSetup, data: MarketData, told: Span | None, problems: Problems
) -> Decider:
    """Place a book's scores on the snapshot's days and symbols, and return its decider."""
    snapshot, calendar = data.snapshot, data.calendar
    if not told:
        return SignalsDecider(np.full(snapshot.close.shape, np.nan))
    first = calendar.number[snapshot.days[0]]
    earlier = calendar.days[max(first - STALE_AFTER, 0) : first]  # Their scores may still stand.
    days = [*earlier, *snapshot.days]
    is_open = np.pad(_can_have_an_outlook(data), ((len(earlier), 0), (0, 0)), constant_values=True)
    table = SignalTable(data.timetable, days, is_open, told)
    known = snapshot.prices.keys() & (book.universe or data.universe)
    for symbol, scores in book.signals.scores.items():
        table.place(symbol, scores, snapshot.column[symbol] if symbol in known else None)
    table.let_stand(book.signals.until)
    outlooks = table.outlooks
    if book.weekly:
        outlooks = standing(
            outlooks, [True, *(week_of(a) != week_of(b) for a, b in pairwise(days))]
        )

    warnings = [*book.signals.warnings, *table.warnings()]
    due = [told[0] <= day <= told[1] and book.is_due(day, calendar) for day in days]
    if any(due) and np.isnan(outlooks[due]).all():
        asked = " to ".join(map(str, dict.fromkeys(told)))
        warnings.append(
            f"It has no scores for {asked}. Its last are of {span_of(book.signals)[1]}."
        )
    for warning in warnings:
        problems.warn("signals", warning, book.name)
    return SignalsDecider(outlooks[len(earlier) :])


def _can_have_an_outlook(data: MarketData) -> Mask:
    """Tell, by the snapshot's day and symbol, whether that is a member with a price."""
    snapshot = data.snapshot
    is_open = np.ascontiguousarray(snapshot.rows >= 0)
    for day, closed in snapshot.holidays.items():
        if day in snapshot.index:
            is_open[snapshot.index[day], [snapshot.column[symbol] for symbol in closed]] = True
    if dated := data.dated:
        is_open &= ~np.array([dated.excluded_columns(snapshot.symbols, d) for d in snapshot.days])
    return is_open
