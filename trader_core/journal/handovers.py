"""Each change of `live`, and the events that were booked later for the days before one.

A handover ends a book's term: what it had simulated is written off, and a new term goes on from
the events of the book that had the account. A late fact is booked in each term that it touches.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import date
from decimal import Decimal
from itertools import pairwise
from typing import NamedTuple

from trader_core.books.book import ZERO, Event
from trader_core.journal.database import Database
from trader_core.journal.events import Events

_LAST_ID = 2**62


class Handover(NamedTuple):
    """The moment at which a book became live, and took over the account."""

    event: int
    """The id of its first event."""
    day: date
    follows: int | None
    """The id of the account's last event before it; None if only cash was handed over."""


class Term(NamedTuple):
    """A stretch of a book's record, which ends when that book takes over the account.

    What it had until then is discarded, and its next term goes on from the account. `start` is None
    for the book's first term, and `end` is None for its current one.
    """

    book: str
    start: Handover | None
    end: Handover | None


class Handovers:
    """Reads and writes each change of the live book, and finds the events between them."""

    def __init__(self, database: Database) -> None:
        self._db, self._events = database, Events(database)

    def record(self, book: str, former: str | None) -> None:
        """Record that `book` took the account from `former`, once both books' events are stored."""
        cash_moves = "book = ? AND kind = 'handover' AND symbol ISNULL"
        first = self._db.value(
            f"SELECT id FROM events WHERE {cash_moves} ORDER BY id DESC LIMIT 1 OFFSET 1", book
        )
        follows = self._db.value("SELECT max(id) FROM events WHERE book = ?", former)
        self._db.put("handovers", [{"event": first, "follows": follows}])

    def terms(self, book: str) -> list[Term]:
        """Return the book's record split at each time that it took over the account, oldest first.

        The last part has no end.
        """
        rows = self._db.rows(
            "SELECT event, day, follows FROM handovers JOIN events ON id = event"
            " WHERE book = ? ORDER BY event",
            book,
        )
        handovers = [Handover(event, date.fromisoformat(day), of) for event, day, of in rows]
        return [Term(book, start, end) for start, end in pairwise([None, *handovers, None])]

    def current_term(self, book: str) -> Term:
        """Return the book's record since it last took over the account, or all if it never has."""
        return self.terms(book)[-1]

    def events(
        self, term: Term, since: date, after_id: int = 0, until_id: int = _LAST_ID
    ) -> Iterator[tuple[int, Event]]:
        """Yield (id, event) for what was booked in a term, from the day `since` on.

        Only ids above `after_id` and up to `until_id` count. An event that `add_late` stored as
        part of the handover gets its real day and kind back. The handover's own are left out.
        """
        first = term.start.event if term.start else 0
        end = term.end.event if term.end else None
        late = {
            row["event"]: row
            for row in self._db.records("late_events", "WHERE event > ?", after_id)
        }
        for number, event in self._events.since(term.book, since, max(after_id, first)):
            row = late.get(number)
            if row and row["ended_by"]:
                in_term = row["ended_by"] == end
            else:
                in_term = number < (end or _LAST_ID)
            if row and row["kind"]:
                day = date.fromisoformat(row["day"])
                moved = event.cash if row["kind"] == "transfer" else None
                event = event._replace(
                    day=day, kind=row["kind"], cause=row["cause"], transfer=moved
                )
            if in_term and number <= until_id and event.kind != "handover":
                yield number, event

    def inherited(self, term: Term, since: date) -> tuple[list[tuple[int, Event]], date]:
        """Return (id, event) pairs of the account's former books, from `since` to the term's start.

        Also return the day after which that list is complete: `date.min`, unless only cash was
        handed over.
        """
        start = term.start
        if start is None or start.day < since:
            return [], date.min
        if start.follows is None:
            return [], start.day
        book = self._db.value("SELECT book FROM events WHERE id = ?", start.follows)
        former = next(t for t in self.terms(book) if not t.end or t.end.event > start.follows)
        earlier, whole_after = self.inherited(former, since)
        return [*earlier, *self.events(former, since, until_id=start.follows)], whole_after

    def add_late(self, term: Term, events: Iterable[Event]) -> None:
        """Add events that were learnt of late, such as a dividend, to a term that may have ended.

        One that moves cash or shares on or before the term's first day is stored as part of the
        handover that began it.
        """
        for event in events:
            row: dict[str, object] = {"ended_by": term.end.event if term.end else None}
            if term.start and event.day <= term.start.day and (event.shares or event.cash):
                row |= {"day": str(event.day), "kind": event.kind, "cause": event.cause}
                event = event._replace(
                    day=term.start.day, kind="handover", cause=None, transfer=event.cash
                )
            self._events.add(term.book, [event])
            if any(row.values()):
                self._db.put("late_events", [{"event": self._events.last_id(), **row}])

    def written_off(self, term: Term) -> dict[str, Decimal]:
        """Return the shares, by symbol, that the book gave up when a handover ended this term."""
        assert term.end
        shares: dict[str, Decimal] = defaultdict(Decimal)
        for symbol, moved in self._db.each(
            "SELECT symbol, shares FROM events LEFT JOIN late_events ON event = id"
            " WHERE book = ? AND symbol NOTNULL AND (id < ? OR ended_by = ?"
            " AND coalesce(late_events.kind, events.kind) != 'handover')",
            *(term.book, term.end.event, term.end.event),
        ):
            shares[symbol] += Decimal(moved)
        return {symbol: count for symbol, count in shares.items() if count > ZERO}
