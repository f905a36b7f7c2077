"""Looking decisions and fills up."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import date
from sqlite3 import Row

from trader_core.api.section import PastDecision
from trader_core.journal.store import Journal

FILL_KINDS = "('buy', 'sell', 'stop')"

# Each decision, with `result`: its outcome once its order has filled or been cancelled,
# in its own book or else in the one that took the account over.
WITH_RESULT = """
    SELECT d.*, e.price AS fill_price,
        CASE WHEN e.kind IS NULL THEN d.outcome WHEN e.kind = 'cancel' THEN 'cancelled'
        ELSE 'filled' END AS result
    FROM decisions d LEFT JOIN events e ON d.outcome = 'pending' AND e.id = (
        SELECT coalesce(min(CASE book WHEN d.book THEN id END), min(id)) FROM events
        WHERE decision = d.id AND kind IN ('buy', 'sell', 'cancel'))
"""


@dataclass(frozen=True, slots=True)
class Filter:
    books: Sequence[str] = ()
    symbols: Sequence[str] = ()
    first: date | None = None
    last: date | None = None

    def where(self, table: str) -> tuple[str, list[object]]:
        clauses = [f"{table}.day BETWEEN ? AND ?"]
        values: list[object] = [str(self.first or date.min), str(self.last or date.max)]
        for column, wanted in (("book", self.books), ("symbol", self.symbols)):
            if wanted:
                clauses.append(f"{table}.{column} IN ({', '.join('?' * len(wanted))})")
                values += wanted
        return " AND ".join(clauses), values


def find_decisions(journal: Journal, wanted: Filter, last: int | None = None) -> list[Row]:
    where, values = wanted.where("d")
    sql = f"{WITH_RESULT} WHERE {where} ORDER BY d.day DESC, d.id DESC LIMIT ?"
    return journal.rows(sql, *values, last or -1)[::-1]


def find_fills(journal: Journal, wanted: Filter, last: int | None = None) -> list[Row]:
    where, values = wanted.where("events")
    sql = (
        f"SELECT * FROM events WHERE kind IN {FILL_KINDS} AND {where} "
        "ORDER BY day DESC, id DESC LIMIT ?"
    )
    return journal.rows(sql, *values, last or -1)[::-1]


def recent_decisions(journal: Journal, book: str, symbol: str, before: date) -> list[PastDecision]:
    rows = journal.rows(
        f"{WITH_RESULT} WHERE d.book = ? AND d.symbol = ? AND d.call IS NOT NULL AND +d.day < ?"
        " AND NOT d.retried ORDER BY d.id DESC LIMIT 20",
        *(book, symbol, str(before)),
    )
    columns = ("action", "reason", "confidence", "size_pct", "fault", "result", "fill_price")
    return [PastDecision(date.fromisoformat(r["day"]), *(r[c] for c in columns)) for r in rows]


def settled_symbols(journal: Journal, book: str, day: date) -> set[str]:
    """Those whose decision stands: an opinion, or a reply however bad. Others may be retried."""
    rows = journal.rows(
        "SELECT d.symbol FROM decisions d LEFT JOIN calls c ON c.id = d.call"
        " WHERE d.day = ? AND +d.book = ? AND (d.fault IS NULL OR c.reply IS NOT NULL)",
        *(str(day), book),
    )
    return {symbol for (symbol,) in rows}


def mark_retried(journal: Journal, book: str, day: date, symbols: Collection[str]) -> None:
    rows = journal.rows(
        "SELECT id, symbol FROM decisions WHERE day = ? AND +book = ?", str(day), book
    )
    journal.db.executemany(
        "UPDATE decisions SET retried = 1 WHERE id = ?",
        [(decision,) for decision, symbol in rows if symbol in symbols],
    )
