"""`trader score` takes signals through their days as a backtest does, and keeps no journal."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import date, timedelta

import numpy as np

from trader_core.analysis.comparison import Comparison, Scope
from trader_core.analysis.skill import Skills
from trader_core.analysis.tries import Look
from trader_core.common.clock import utc_now
from trader_core.common.problems import Problems
from trader_core.common.progress import Progress
from trader_core.config.setup import Setup, SignalsBookSetup
from trader_core.engine.backtest import Backtest, backtest_header, simulate
from trader_core.engine.past import load_past, without_gc
from trader_core.journal.drafts import Draft
from trader_core.journal.replies import ReplyStore
from trader_core.market.calendar import calendar_of
from trader_core.market.signals import span_of


@contextmanager
def scored_signals(setup: Setup, progress: Progress, problems: Problems) -> Iterator[Skills]:
    """Record the outlooks of the setup's books, which all take signals, and yield their skill.

    It counts as a look at those days.
    """
    books = [book for book in setup.books if isinstance(book, SignalsBookSetup)]
    look = Look(setup.tries_file, "score", problems)
    first, last = _days_needed(books, setup.market.calendar)
    asked = Backtest(first, last, lambda estimates: False, progress)
    with without_gc(setup), closing(Draft()) as draft:
        data, days = load_past(setup, first, last, (), progress, problems)
        days = _up_to_the_last_outcome(books, days)
        draft.header = replace(backtest_header(setup, data), unfinished=False)
        draft.notices.add(data.notices)
        with ReplyStore(setup.reply_store, "backtest") as replies:
            simulate(setup, data, days, asked, draft, replies, look, problems)
        del data  # The bars take more room than all that follows.
        skills = look.enter_books(draft, [book.name for book in books], scoring=True)
        yield skills or Skills(Comparison(draft, Scope()))


def _up_to_the_last_outcome(books: Sequence[SignalsBookSetup], days: list[date]) -> list[date]:
    """Return the days without those that were loaded only for scores past the end of the prices."""
    end = np.datetime64(days[-1]) + np.timedelta64(1, "D")
    times = [own.known for book in books for own in book.signals.scores.values()]
    usable = [known[known < end][-1].astype("datetime64[D]") for known in times if known[0] < end]
    if not usable or all(known[-1] < end for known in times):
        return days
    return days[: bisect_right(days, max(usable).item()) + 2]


def _days_needed(books: Sequence[SignalsBookSetup], exchange: str) -> tuple[date, date]:
    """Return the first session that a score can belong to, and the last whose prices are needed.

    That is the second after the last score. Exported outlooks end where their journal did.
    """
    firsts, lasts = zip(*(span_of(book.signals) for book in books), strict=True)
    first, last, today = min(firsts), max(lasts), utc_now().date()
    calendar = calendar_of(exchange, min(first, today), min(last, today))
    if any(own.known.dtype != "datetime64[D]" for b in books for own in b.signals.scores.values()):
        first -= timedelta(days=1)  # A time before the open belongs to the session before.
    ends = [until for book in books for until in book.signals.until.values()]
    first = calendar.on_or_before(first) if first <= today else first
    return first, max(ends, default=calendar.after(calendar.after(last)))
