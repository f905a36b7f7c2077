"""The dated facts that reports repeat: flawed prices, late actions, halts and missed days."""

import re
from collections.abc import Collection, Iterable
from datetime import date

from trader_core.common.own_data import OPENS_A_CONNECTION, STARTS_A_PROGRAM
from trader_core.common.problems import OF_PRICES, Notice
from trader_core.journal.database import Database, IsoDay, placeholders

_CALL = re.compile(rf"\S+ (?:{OPENS_A_CONNECTION}|{STARTS_A_PROGRAM})(?=,|$)")


class Notices:
    """Reads and writes the notices: dated facts that qualify a book's numbers."""

    def __init__(self, database: Database) -> None:
        self._db = database

    def add(self, notices: Iterable[Notice]) -> None:
        """Store notices, in place of any of the same day, kind, symbol and book."""
        rows = [
            {
                "day": str(notice.day),
                "kind": notice.kind,
                "symbol": notice.symbol or "",
                "book": notice.book or "",
                "text": notice.text,
            }
            for notice in notices
        ]
        self._db.put("notices", rows, key="day, kind, symbol, book")

    def between(self, first: IsoDay, last: IsoDay) -> list[Notice]:
        """Return the notices from `first` to `last` inclusive, oldest first."""
        sql = "SELECT day, kind, text, symbol, book FROM notices WHERE day BETWEEN ? AND ?"
        return [
            Notice(date.fromisoformat(day), kind, text, symbol or None, book or None)
            for day, kind, text, symbol, book in self._db.rows(f"{sql} ORDER BY day", first, last)
        ]

    def unchecked(self, book: str, last: IsoDay) -> str | None:
        """Return the text of the latest notice that a plugin of the book read data by itself.

        Only days up to `last` count. It is None if there is none.
        """
        sql = "SELECT text FROM notices WHERE kind = 'unchecked' AND book = ? AND day <= ?"
        text: str | None = self._db.value(f"{sql} ORDER BY day DESC LIMIT 1", book, last)
        return text

    def unmeasured_calls(self, book: str) -> dict[IsoDay, str]:
        """Return the days on which a plugin of the book was seen to call the outside, oldest first.

        Each has a clause such as "mine@1 opens a connection". Older releases wrote that only into
        the notice that the book is unchecked.
        """
        kinds = "kind IN ('unmeasured_calls', 'unchecked')"
        sql = f"SELECT day, text FROM notices WHERE {kinds} AND book = ? ORDER BY day"
        return {
            day: call[0] for day, text in self._db.rows(sql, book) if (call := _CALL.search(text))
        }

    def halted_days(self, book: str) -> set[IsoDay]:
        """Return the days on which a halt kept the book from deciding."""
        rows = self._db.rows("SELECT day FROM notices WHERE kind = 'halted' AND book = ?", book)
        return {day for (day,) in rows}

    def forget_prices(self, symbols: Collection[str], since: date) -> None:
        """Delete the notices about these symbols' prices from `since` on, to record them anew."""
        where = f"day >= ? AND kind IN ({placeholders(OF_PRICES)})"
        values = str(since), *OF_PRICES
        for (symbol,) in self._db.rows(
            f"SELECT DISTINCT symbol FROM notices WHERE {where}", *values
        ):
            if symbol in symbols:
                self._db.execute(
                    f"DELETE FROM notices WHERE {where} AND symbol = ?", *values, symbol
                )
