"""What each book has decided, what its guards changed, and what became of it."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from operator import attrgetter
from typing import Any, NamedTuple

from trader_core.api.decision import Action, Decision
from trader_core.api.section import PastDecision
from trader_core.books.sizing import BY_USER, STANDING, Proposal
from trader_core.journal.database import Database, IsoDay, placeholders

_COLUMNS = (
    "id",
    "book",
    "day",
    "symbol",
    "action",
    "reason",
    "confidence",
    "priority",
    "size_pct",
    "fault",
    "outlook",
    "outcome",
    "detail",
    "close",
    "quantity",
    "stop",
    "readings",
    "call",
    "weight_pct",
)
_OF_A_PROPOSAL = (
    *("id", "day", "symbol", "outcome", "detail", "close"),
    *("quantity", "stop", "readings", "call"),
)
_THWARTED = "outcome IN ('blocked', 'outranked', 'faulted') AND NOT retried"
_OF_THE_STRATEGY = f"coalesce(detail, '') NOT IN ('{BY_USER}', '{STANDING}')"
OF_A_KNOWN_SYMBOL = "(close NOTNULL OR detail IS NOT 'not_in_universe')"
"""Leaves out decisions on symbols without prices, which a portfolio strategy is free to name."""


# An order is filled or cancelled in its own book, or else in the one that took the account over.
_WITH_EVENT = """decisions d LEFT JOIN events e ON d.outcome = 'pending' AND e.id = (
    SELECT coalesce(min(CASE book WHEN d.book THEN id END), min(id)) FROM events
    WHERE decision = d.id AND kind IN ('buy', 'sell', 'cancel'))"""
_OUTCOME = """CASE WHEN e.kind IS NULL THEN d.outcome WHEN e.kind = 'cancel' THEN 'cancelled'
    ELSE 'filled' END, e.price"""
_WITH_OUTCOME = f"""
    SELECT {", ".join(f"d.{column}" for column in _COLUMNS if column != "outcome")}, d.retried,
        d.guard, {_OUTCOME}
    FROM {_WITH_EVENT}
"""


@dataclass(frozen=True, slots=True)
class Filter:
    """Chooses records by book, symbol and day. What is left empty matches everything."""

    books: Sequence[str] = ()
    symbols: Sequence[str] = ()
    first: date | None = None
    last: date | None = None

    def where(self, table: str) -> tuple[str, list[object]]:
        """Return the filter as an SQL condition on `table`, with its parameters."""
        clauses = [f"{table}.day BETWEEN ? AND ?"]
        values: list[object] = [str(self.first or date.min), str(self.last or date.max)]
        for column, wanted in (("book", self.books), ("symbol", self.symbols)):
            if wanted:
                clauses.append(f"{table}.{column} IN ({placeholders(wanted)})")
                values += wanted
        return " AND ".join(clauses), values


class DecisionRow(NamedTuple):
    """A decision as it is stored, with what became of its order."""

    id: int
    book: str
    day: IsoDay
    symbol: str
    action: Action
    reason: str
    confidence: float | None
    priority: float | None
    size_pct: float | None
    fault: str | None
    outlook: float | None
    detail: str | None
    close: float | None
    quantity: str | None
    stop: str | None
    readings: str | None
    call: int | None
    weight_pct: float | None
    retried: int
    guard: str | None
    outcome: str
    """For an order, `filled` or `cancelled` once it is no longer `pending`."""
    fill_price: str | None


class Alike(NamedTuple):
    """The decisions of a book on one day that differ only in their symbol and reason."""

    book: str
    day: IsoDay
    action: Action
    in_part: bool
    """For a sale, that it is meant to leave some shares."""
    confidence: float | None
    faulted: bool
    thwarted_by: str | None
    """The limit that blocked them, or `outranked`."""
    symbols: list[str]


class Entry(NamedTuple):
    """What came of asking about one symbol: a decision's fault, reason, call and outlook."""

    symbol: str
    fault: str | None
    reason: str
    call: int | None
    outlook: float | None


class Decisions:
    """Reads and writes the books' decisions. One "stands" unless a repeated run replaced it."""

    def __init__(self, database: Database) -> None:
        self._db = database

    def last_id(self) -> int:
        """Return the highest id of any decision, or 0 if there is none."""
        return self._db.value("SELECT max(id) FROM decisions") or 0

    def add(self, book: str, proposals: Sequence[Proposal], decided: float | None = None) -> None:
        """Record decisions. `decided` is their Unix time, unless that is their day's close."""
        if not proposals:
            return
        own = zip(*map(attrgetter(*_OF_A_PROPOSAL), proposals), strict=True)
        advised = zip(*map(attrgetter("decision"), proposals), strict=True)
        columns: dict[str, Sequence[object]] = {"book": [book] * len(proposals)}
        columns |= zip(Decision._fields, advised, strict=True)
        columns |= zip(_OF_A_PROPOSAL, own, strict=True)  # Its `stop` is the one that was set.
        self._db.insert_columns("decisions", columns)
        if decided:
            sql = "UPDATE decisions SET decided = ? WHERE id IN (SELECT value FROM json_each(?))"
            self._db.execute(sql, decided, str([proposal.id for proposal in proposals]))

    def moments(self, books: Collection[str]) -> Iterator[tuple[IsoDay, str, float]]:
        """Yield (day, symbol, Unix time) for when these books' strategies last decided on each.

        Decisions that count as made at their day's close, as in a backtest, are left out.
        """
        return self._db.each(
            "SELECT day, symbol, max(decided) FROM decisions WHERE decided NOTNULL AND NOT retried"
            f" AND book IN ({placeholders(books)}) AND {_OF_THE_STRATEGY} GROUP BY 1, 2",
            *books,
        )

    def add_fault(
        self, book: str, day: IsoDay, symbols: Collection[str], hold: Decision, call: int
    ) -> None:
        """Record `hold`, the fault of the model call with the id `call`, for each of its symbols.

        It replaces the day's earlier faults. A symbol in `settled_symbols` keeps its decision.
        """
        on = date.fromisoformat(day)
        unsettled = set(symbols) - self.settled_symbols(book, on)
        self.mark_retried(book, on, unsettled)
        for symbol in sorted(unsettled):
            self._db.insert(
                "decisions",
                book=book,
                day=day,
                symbol=symbol,
                action="hold",
                reason=hold.reason,
                fault=hold.fault,
                outcome="faulted",
                call=call,
            )

    def get(self, decision: int) -> DecisionRow | None:
        """Return the decision with this id, or None."""
        return next(iter(self._select("d.id = ?", decision)), None)

    def among(self, decisions: Collection[int]) -> list[DecisionRow]:
        """Return the decisions with these ids, newest first."""
        where = "d.id IN (SELECT value FROM json_each(?)) ORDER BY d.day DESC, d.id DESC"
        return self._select(where, str(sorted(decisions)))

    def last_day_of(self, book: str) -> IsoDay | None:
        """Return the last day on which the book has a decision of its strategy, or None."""
        day: IsoDay | None = self._db.value(
            f"SELECT day FROM decisions WHERE +book = ? AND guard ISNULL AND {_OF_THE_STRATEGY}"
            " ORDER BY day DESC LIMIT 1",
            book,
        )
        return day

    def find(self, wanted: Filter, last: int | None = None) -> list[DecisionRow]:
        """Return the matching decisions, or the `last` of them, oldest first."""
        where, values = wanted.where("d")
        latest = f"{where} ORDER BY d.day DESC, d.id DESC LIMIT ?"
        return self._select(latest, *values, last or -1)[::-1]

    def recent(
        self, book: str, symbol: str, before: date, former: str | None = None
    ) -> list[PastDecision]:
        """Return the last 20 decisions on which the book's model was asked, newest first.

        Those under the symbol's `former` name follow.
        """
        rows: list[Any] = []
        for name in filter(None, [symbol, former]):
            rows += self._db.rows(
                f"SELECT d.day, action, reason, confidence, size_pct, fault, {_OUTCOME}, weight_pct"
                f" FROM {_WITH_EVENT} WHERE d.book = ? AND d.symbol = ? AND d.call IS NOT NULL"
                " AND +d.day < ? AND NOT d.retried ORDER BY d.id DESC LIMIT ?",
                *(book, name, str(before), 20 - len(rows)),
            )
        return [PastDecision(date.fromisoformat(row[0]), *row[1:]) for row in rows]

    def latest_of_a_model(self) -> int | None:
        """Return the id of a model's latest decision that made an order, or else of its latest."""
        latest: int | None = self._db.value(
            "SELECT id FROM decisions WHERE call IS NOT NULL"
            " ORDER BY outcome = 'pending' DESC, id DESC LIMIT 1"
        )
        return latest

    def by_call(self) -> dict[int, int]:
        """Return a decision's id for each model call's id. Of a call's several, it is only one."""
        return dict(self._db.rows("SELECT call, id FROM decisions WHERE call IS NOT NULL"))

    def settled_symbols(self, book: str, day: date) -> set[str]:
        """Return the symbols that a repeat of the day does not decide again.

        Those have a decision without a fault, or a model's reply, however bad.
        """
        rows = self._db.rows(
            "SELECT d.symbol FROM decisions d LEFT JOIN calls c ON c.id = d.call"
            " WHERE d.day = ? AND d.book = ? AND (d.fault IS NULL OR c.reply IS NOT NULL)"
            f" AND {_OF_THE_STRATEGY} AND (guard ISNULL OR action = 'sell')",
            *(str(day), book),
        )
        return {symbol for (symbol,) in rows}

    def latest_entries(self, book: str, first: date, last: date) -> list[Entry]:
        """Return a book's faults and model's answers, from the last of these days it decided on."""
        own = f"book = ?1 AND guard ISNULL AND NOT retried AND {_OF_THE_STRATEGY}"
        rows = self._db.rows(
            f"SELECT {', '.join(Entry._fields)} FROM decisions"
            f" WHERE {own} AND coalesce(fault, call) NOTNULL AND day = (SELECT day FROM decisions"
            f" WHERE day BETWEEN ?2 AND ?3 AND {own} ORDER BY day DESC LIMIT 1) ORDER BY symbol",
            *(book, str(first), str(last)),
        )
        return list(map(Entry._make, rows))

    def mark_retried(self, book: str, day: date, symbols: Collection[str]) -> None:
        """Mark the day's decisions on these symbols as replaced by a repeated run."""
        sql = "SELECT id, symbol FROM decisions WHERE day = ? AND book = ?"
        sql += f" AND {_OF_THE_STRATEGY}"
        for decision, symbol in self._db.rows(sql, str(day), book):
            if symbol in symbols:
                self._db.update("decisions", decision, retried=1)

    def count_on(self, book: str, day: date) -> tuple[int, int]:
        """Return how many decisions the book has for a day, and how many of those are faults.

        Those that a repeated run replaced do not count.
        """
        [(decisions, faults)] = self._db.rows(
            "SELECT count(*), count(fault) FROM decisions"
            " WHERE day = ? AND book = ? AND NOT retried",
            *(str(day), book),
        )
        return decisions, faults

    def count_thwarted(self, book: str, first: IsoDay, last: IsoDay) -> dict[str, int]:
        """Count the book's decisions from `first` to `last` that came to nothing, by outcome.

        That is "blocked" by a limit or a guard, "outranked" by better buys, or "faulted".
        """
        rows = self._db.rows(
            "SELECT outcome, count(*) FROM decisions"
            f" WHERE book = ? AND day BETWEEN ? AND ? AND {_THWARTED} GROUP BY outcome",
            *(book, first, last),
        )
        return dict(rows)

    def count_faults(
        self, book: str, fault: str | None, first: IsoDay, last: IsoDay
    ) -> dict[IsoDay, int]:
        """Count the book's decisions that have this fault, or with None any fault, by day."""
        rows = self._db.rows(
            "SELECT day, count(*) FROM decisions WHERE book = ? AND outcome = 'faulted'"
            f" AND day BETWEEN ? AND ? AND {_THWARTED} AND fault = coalesce(?, fault)"
            " GROUP BY day",
            *(book, first, last, fault),
        )
        return dict(rows)

    def count_by_fault(self, book: str, first: IsoDay, last: IsoDay) -> dict[str, int]:
        """Count the book's faulted decisions by their code, the most frequent first."""
        rows = self._db.rows(
            "SELECT fault, count(*) FROM decisions WHERE book = ? AND day BETWEEN ? AND ?"
            f" AND {_THWARTED} AND fault NOTNULL GROUP BY fault ORDER BY 2 DESC, 1",
            *(book, first, last),
        )
        return dict(rows)

    def other_than_holds(self, first: IsoDay, last: IsoDay) -> Iterator[Alike]:
        """Yield the strategies' buys, sells and faults from `first` to `last`, in groups.

        A group differs only in symbol and reason. Those that a repeated run replaced are left out.
        """
        for *alike, symbols in self._db.each(
            "SELECT book, day, action, coalesce(size_pct < 100, weight_pct > 0, 0), confidence,"
            " outcome = 'faulted',"
            " CASE outcome WHEN 'blocked' THEN detail WHEN 'outranked' THEN outcome END,"
            " group_concat(symbol, char(10)) FROM decisions WHERE day BETWEEN ? AND ?"
            f" AND outcome != 'hold' AND NOT retried AND {_OF_THE_STRATEGY}"
            f" AND {OF_A_KNOWN_SYMBOL} AND guard ISNULL GROUP BY 2, 1, 3, 4, 5, 6, 7",
            *(first, last),
        ):
            yield Alike._make([*alike, symbols.split("\n")])

    def ids(
        self, books: Collection[str], days: Collection[IsoDay]
    ) -> dict[tuple[str, IsoDay, str], int]:
        """Return the ids of the decisions by (book, day, symbol), without replaced ones.

        Orders by the user, and those for an earlier day's target weight, are left out too.
        """
        rows = self._db.each(
            f"SELECT book, day, symbol, id FROM decisions WHERE day IN ({placeholders(days)})"
            f" AND book IN ({placeholders(books)}) AND NOT retried AND {_OF_THE_STRATEGY}"
            " ORDER BY id DESC",
            *(*days, *books),
        )
        return {row[:3]: row[3] for row in rows}

    def days_of(self, book: str, *, with_faults: bool) -> set[IsoDay]:
        """Return the days on which the book has a decision. Faults count only `with_faults`."""
        rows = self._db.rows(
            "SELECT day FROM days WHERE EXISTS (SELECT 1 FROM decisions d"
            " WHERE d.day = days.day AND book = ? AND guard ISNULL AND (? OR fault ISNULL))",
            *(book, with_faults),
        )
        return {day for (day,) in rows}

    def recent_symbols(self, days: int) -> set[str]:
        """Return the symbols that were decided on in the last `days` recorded days."""
        sql = (
            f"SELECT DISTINCT symbol FROM decisions WHERE {OF_A_KNOWN_SYMBOL}"
            " AND day >= (SELECT min(day) FROM (SELECT day FROM days ORDER BY day DESC LIMIT ?))"
        )
        return {symbol for (symbol,) in self._db.rows(sql, days)}

    def _select(self, where: str, *parameters: object) -> list[DecisionRow]:
        """Return the decisions that an SQL condition on `d` selects."""
        rows = self._db.rows(f"{_WITH_OUTCOME} WHERE {where}", *parameters)
        return list(map(DecisionRow._make, rows))
