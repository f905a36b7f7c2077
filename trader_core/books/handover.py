"""Handing the account to another book when `live` changes."""

from collections.abc import Mapping
from copy import deepcopy
from datetime import date

from trader_core.books.book import ZERO, Book, Event, Mark
from trader_core.books.valuation import Watch


def hand_over(account: Book, successor: Book, day: date, column: Mapping[str, int]) -> Mark:
    """Make `successor` a copy of `account`. What it simulated is written off, never traded."""
    before = Watch(successor, column).mark(day)
    for symbol in [*successor.buys, *successor.sells]:
        successor.cancel(day, symbol)
    for book, sign in ((successor, -1), (account, 1)):
        successor.events.append(Event(day, "handover", None, ZERO, sign * book.cash))
        successor.events.extend(
            Event(day, "handover", symbol, sign * position.quantity, ZERO)
            for symbol, position in book.positions.items()
        )
    for part in ("cash", "positions", "buys", "sells", "exits", "week", "week_trades", "frozen"):
        setattr(successor, part, deepcopy(getattr(account, part)))
    account.frozen = {}
    after = Watch(successor, column).mark(day)
    successor.mark = after._replace(transfer=before.transfer + after.equity - before.equity)
    return successor.mark
