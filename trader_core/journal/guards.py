"""What the guards have changed."""

from collections.abc import Iterable
from datetime import date

from trader_core.api.decision import GuardChange
from trader_core.books.sizing import Proposal
from trader_core.journal.database import Database, IsoDay

_OF_DECISIONS = "guard_changes g JOIN decisions d ON d.id = g.decision"


class GuardRecords:
    def __init__(self, database: Database) -> None:
        self._db = database

    def add(self, proposals: Iterable[Proposal]) -> None:
        """Their decisions must be in the journal."""
        values = list[object]()
        for proposal in (one for one in proposals if one.changes):
            for change in proposal.changes:
                values += proposal.id, *change
            if proposal.guard:
                self._db.update("decisions", proposal.id, guard=proposal.guard)
        columns = "decision", "guard", "change", "reason", "value"
        self._db.insert_many("guard_changes", columns, values)

    def on(self, book: str, day: IsoDay, symbol: str) -> list[GuardChange]:
        rows = self._db.rows(
            f"SELECT g.guard, change, g.reason, value FROM {_OF_DECISIONS}"
            " WHERE day = ? AND book = ? AND symbol = ? ORDER BY g.rowid",
            *(day, book, symbol),
        )
        return list(map(GuardChange._make, rows))

    def carried_out(self, first: IsoDay, last: IsoDay) -> list[tuple[str, str, str, IsoDay, str]]:
        """Return the book, guard, change, day and symbol of each one that was not a block."""
        return self._db.rows(
            f"SELECT book, g.guard, change, day, symbol FROM {_OF_DECISIONS}"
            " WHERE +day BETWEEN ? AND ? AND (change = 'raised' AND stop NOTNULL"
            " OR change IN ('shrunk', 'sold') AND outcome = 'pending') ORDER BY g.rowid",
            *(first, last),
        )

    def has_raised(self, book: str, symbol: str, since: date) -> bool:
        """Tell whether a guard or the strategy has raised a position's stop since that day."""
        sql = (
            "SELECT 1 FROM decisions WHERE day >= ? AND book = ? AND symbol = ?"
            " AND stop NOTNULL AND (action != 'buy' OR quantity ISNULL) LIMIT 1"
        )
        return bool(self._db.value(sql, str(since), book, symbol))
