"""What has happened to the books or their prices that a reader of the comparison must know."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import date
from decimal import Decimal
from itertools import groupby
from typing import Any

from trader_core.analysis.comparison import Comparison
from trader_core.analysis.holdings import with_corrections
from trader_core.api import fmt
from trader_core.common.problems import Notice
from trader_core.journal.events import EventRow
from trader_core.market.snapshot import SESSIONS_UNTIL_GONE
from trader_core.report.sentences import plural

_SHOWN_OF_A_KIND = 5


def notices_of(comparison: Comparison) -> list[Notice]:
    """Return the dated events that a reader of the comparison must know of, oldest first.

    Some are stored, such as bad bars. Those of halts, delistings, settlements and transfers are
    worked out here.
    """
    if not comparison.shown:
        return []
    journal = comparison.journal
    window = comparison.earliest, comparison.last
    shown = {None, *(book.name for book in comparison.shown)}
    trading = {book.name for book in comparison.books}
    stored = [notice for notice in journal.notices.between(*window) if notice.book in shown]
    kinds = ("delisting", "settlement", "deposit", "withdrawal")
    booked = journal.events.of_kinds((*kinds, "correction"), *window)
    repriced = {(e.book, e.day, e.symbol) for e in booked if e.kind == "correction" and e.price}
    events = [
        event._replace(kind="settlement")
        if (event.book, event.day, event.symbol) in repriced
        else event
        for event in with_corrections(booked)
        if event.book in trading and event.kind in kinds
    ]
    found = [
        *(
            notice
            for notice in stored
            if notice.kind not in ("halted", "unchecked", "unmeasured_calls")
        ),
        *_halt_notices(comparison),
        *_event_notices(comparison, events),
    ]
    return sorted(found, key=lambda notice: notice.day)


def record(notice: Notice) -> dict[str, Any]:
    """Return a notice as a dict of `date`, `kind`, `symbol`, `book` and `text`."""
    day, kind, text, symbol, book = notice
    return {"date": str(day), "kind": kind, "symbol": symbol, "book": book, "text": text}


def sentences(notices: Sequence[Notice]) -> Iterator[str]:
    """Yield the text of the latest few notices of each kind, and a count of the earlier ones."""
    by_kind = defaultdict(list)
    for notice in notices:
        by_kind[notice.kind].append(notice)
    for alike in by_kind.values():
        for notice in alike[-_SHOWN_OF_A_KIND:]:
            yield f"{notice.symbol} {notice.day}: {notice.text}" if notice.symbol else notice.text
        if earlier := alike[:-_SHOWN_OF_A_KIND]:
            places = ", ".join(f"{n.symbol or ''} {n.day}".strip() for n in earlier[-10:])
            yield f"{len(earlier):,} earlier like these ({places}) are in `notices` of --json."


def _halt_notices(comparison: Comparison) -> Iterator[Notice]:
    """Yield a notice for each stretch of days on which a book was halted."""
    for book in comparison.books:
        if not book.halted:
            continue
        days = book.days[book.rows(comparison.earliest, comparison.last)]
        for halted, group in groupby(days, book.halted.__contains__):
            if halted:
                stretch = list(group)
                text = (
                    f"{book.name} was halted from {stretch[0]} to {stretch[-1]}. "
                    f"Verdicts on its returns leave out {len(stretch):,} "
                    f"{plural('day', len(stretch))}."
                )
                yield Notice(date.fromisoformat(stretch[0]), "halted", text, book=book.name)


def _event_notices(comparison: Comparison, events: Sequence[EventRow]) -> Iterator[Notice]:
    """Yield a notice for each delisting, settlement and transfer, but a book's opening deposit.

    Books that had the same event share one notice.
    """
    alike: dict[tuple[str, str, str | None, str, int], list[str]] = defaultdict(list)
    seen = Counter[object]()
    opening = {(book.name, book.days[0], "deposit") for book in comparison.books}
    for event in events:
        place = event.book, event.day, event.kind
        if place in opening:
            opening.remove(place)
        elif event.price or not event.symbol:
            key = event.day, event.kind, event.symbol, event.price or event.cash
            alike[*key, seen[event.book, key]].append(event.book)
            seen[event.book, key] += 1
    for (day, kind, symbol, amount, _), books in alike.items():
        names = ", ".join(books)
        if kind == "delisting" and symbol:
            text = (
                f"It had had no price for {SESSIONS_UNTIL_GONE} sessions, so {names} closed it "
                f"at its last, {fmt.price(amount)}. "
                f"`trader settle {symbol} --price` corrects that."
            )
        elif symbol:
            text = f"It was settled at {fmt.price(amount)} in {names}, with no trade."
        else:
            text = f"A {kind} of {abs(Decimal(amount)):,.2f} on {day}, in {names}, is no return."
        yield Notice(date.fromisoformat(day), kind, text, symbol)
