"""What the guards did to each decision."""

from collections.abc import Iterable
from datetime import date

from trader_core.api.decision import GuardChange
from trader_core.books.sizing import Proposal
from trader_core.journal.database import Database, IsoDay

_CHANGES_WITH_DECISIONS = "guard_changes g JOIN decisions d ON d.id = g.decision"


class GuardRecords:
    """Reads and writes the changes that guards made to decisions."""

    def __init__(self, database: Database) -> None:
        self._db = database

    def add(self, proposals: Iterable[Proposal]) -> None:
        """Record the guards' changes to these proposals, whose decisions are already stored."""
        values: list[object] = []
        for proposal in proposals:
            if not proposal.changes:
                continue
            for change in proposal.changes:
                values += proposal.id, *change
            if proposal.guard:
                self._db.update("decisions", proposal.id, guard=proposal.guard)
        columns = "decision", "guard", "change", "reason", "value"
        self._db.insert_many("guard_changes", columns, values)

    def on(self, book: str, day: IsoDay, symbol: str) -> list[GuardChange]:
        """Return the guards' changes to a book's decisions on one day and symbol, in order."""
        rows = self._db.rows(
            f"SELECT g.guard, change, g.reason, value FROM {_CHANGES_WITH_DECISIONS}"
            " WHERE day = ? AND book = ? AND symbol = ? ORDER BY g.rowid",
            *(day, book, symbol),
        )
        return list(map(GuardChange._make, rows))

    def carried_out(self, first: IsoDay, last: IsoDay) -> list[tuple[str, str, str, IsoDay, str]]:
        """Return the book, guard, change, day and symbol of each change that took effect.

        Those are raised stops, and shrunk buys and forced sales that became orders.
        """
        return self._db.rows(
            f"SELECT book, g.guard, change, day, symbol FROM {_CHANGES_WITH_DECISIONS}"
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
