"""Hands the account to another book when `live` changes."""

from copy import deepcopy
from dataclasses import fields
from datetime import date

from trader_core.books.book import ZERO, Book, Event
from trader_core.books.valuation import Valuation

_NOT_HANDED_OVER = ("mark", "events", "marks", "changed", "rates")


def hand_over(account: Book, successor: Book, valuation: Valuation, day: date) -> None:
    """Make `successor` the live book, with a copy of the cash, positions and orders of `account`.

    `account` is the book that was live until now, and its positions must have their last prices.
    What the successor simulated is removed, never traded, and the change in its equity is no part
    of its return. `valuation` is the successor's.
    """
    before = valuation.mark(day)
    for symbol in [*successor.buys, *successor.sells]:
        successor.cancel(day, symbol)
    for book, sign in ((successor, -1), (account, 1)):
        successor.events.append(Event(day, "handover", None, ZERO, sign * book.cash))
        successor.events.extend(
            Event(day, "handover", symbol, sign * position.quantity, ZERO)
            for symbol, position in book.positions.items()
        )
    for symbol in list(successor.positions):
        successor.hold(symbol, None)
    valuation.mark(day)

    for part in fields(Book):
        if part.name not in _NOT_HANDED_OVER:
            setattr(successor, part.name, deepcopy(getattr(account, part.name)))
    successor.changed.update(successor.positions)
    successor.allocated = None  # So that a portfolio strategy puts its own weights in place.
    successor.targets = {s: t for s, t in successor.targets.items() if s in successor.buys}
    account.frozen = {}
    after = valuation.mark(day)
    successor.add_mark(after._replace(transfer=before.transfer + after.equity - before.equity))
