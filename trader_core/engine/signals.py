"""Makes the deciders of the books that take signals, and warns of the scores that are left out."""

import math
from collections.abc import Mapping, Sequence
from datetime import date
from itertools import pairwise

import numpy as np

from trader_core.api.bars import Series
from trader_core.books.book import week_of
from trader_core.common.problems import Problems
from trader_core.common.views import STALE_AFTER, standing
from trader_core.config.setup import Setup, SignalsBookSetup
from trader_core.deciders.by_signals import SignalsDecider
from trader_core.deciders.choice import decider_for
from trader_core.deciders.decider import Decider
from trader_core.deciders.model_advisor import ModelAdvisors
from trader_core.engine.market_data import MarketData
from trader_core.journal.journal import Journal
from trader_core.market.signals import Mask, SignalTable, span_of

Span = tuple[date, date]


def deciders_for(
    setup: Setup,
    data: MarketData,
    advisors: ModelAdvisors | None,
    told: Span | None,
    problems: Problems,
    *,
    is_live: bool = False,
) -> dict[str, Decider]:
    """Return each book's decider, for deciding on the days in `told`. None is for no day.

    Those of these days' scores that are left out get a warning. A run for today `is_live`.
    """
    live_journal = advisors.journal if advisors and is_live else None
    return {
        book.name: _signals_decider(book, data, told, problems, live_journal)
        if isinstance(book, SignalsBookSetup)
        else decider_for(book, advisors)
        for book in setup.books
    }


def _signals_decider(
    book: SignalsBookSetup,
    data: MarketData,
    told: Span | None,
    problems: Problems,
    live_journal: Journal | None,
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
    today = days.index(told[1]) if live_journal else 0
    if live_journal and book.is_due(told[1], calendar) and np.isnan(outlooks[today]).all():
        recent = {days[row]: table.outlooks[row] for row in range(today)[-STALE_AFTER:]}
        if missed := _missed_day(recent, snapshot.symbols, book.name, live_journal):
            outlooks[today] = np.where(is_open[today], recent[missed], np.nan)
            warnings.append(
                f"Its scores for {missed} came after that day's run, so they are taken today. "
                "A backtest takes them earlier. To do so too, run before the open, once they exist."
            )
    due = [told[0] <= day <= told[1] and book.is_due(day, calendar) for day in days]
    if any(due) and np.isnan(outlooks[due]).all() and known & book.signals.scores.keys():
        asked = " to ".join(map(str, dict.fromkeys(told)))
        warnings.append(
            f"It has no scores for {asked}. Its last are of {span_of(book.signals)[1]}."
        )
    for warning in warnings:
        problems.warn("signals", warning, book.name)
    return SignalsDecider(outlooks[len(earlier) :])


def _missed_day(
    recent: Mapping[date, Series], symbols: Sequence[str], book: str, journal: Journal
) -> date | None:
    """Return the last of these days that has scores, unless a run since has recorded those."""
    with_scores = [day for day, scores in recent.items() if not np.isnan(scores).all()]
    if not with_scores:
        return None
    last = with_scores[-1]
    scores = dict(zip(symbols, recent[last].tolist(), strict=True))
    for day in (day for day in recent if day >= last):
        recorded = journal.outlooks.on(book, str(day))
        shared = recorded.keys() & scores.keys()
        if shared and all(math.isclose(recorded[s], scores[s], rel_tol=1e-6) for s in shared):
            return None
    return last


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
