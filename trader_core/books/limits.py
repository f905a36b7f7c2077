"""Says what the limits permit. The prompt shows this answer, and sizing enforces it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

from trader_core.api.decision import Limits, Permissions
from trader_core.books.book import Book, week_of


@dataclass(frozen=True, slots=True)
class Gate:
    """The limits as they apply to one book on one day."""

    limits: Limits
    day: date
    session_number: Mapping[date, int]
    universe: Collection[str]
    closed: str | None = None
    """Why no entry at all is allowed, such as a halt."""
    spendable: Decimal | None = None
    """The cash that a broker really has for this book, where that may be less than its own."""
    unpaid: Decimal = Decimal(0)
    """Dividends that count in the book's result, but that its broker has not paid."""

    def days_since(self, then: date | None) -> int | None:
        number = self.session_number.get(then) if then else None
        return None if number is None else self.session_number[self.day] - number


def permit(gate: Gate, book: Book, symbol: str) -> Permissions:
    limits = gate.limits
    position, exited = book.positions.get(symbol), book.exits.get(symbol)
    days_held = gate.days_since(position.opened) if position else None
    days_out = gate.days_since(exited)
    trades = book.week_trades if book.week == week_of(gate.day) else 0
    slots = len(book.positions) + len(book.buys)

    buy = sell = None
    if position:
        buy = "already_held"
        if symbol in book.sells:
            sell = "order_pending"
        elif _too_soon(days_held, limits.min_hold_days):
            sell = "min_hold_days"
    else:
        sell = "not_held"
        if symbol in book.buys:
            buy = "order_pending"
        elif gate.closed:
            buy = gate.closed
        elif symbol in book.frozen:
            buy = "frozen"
        elif symbol not in gate.universe:
            buy = "not_in_universe"
        elif exited and _too_soon(days_out, limits.cooldown_days):
            buy = "cooldown_days"
        elif limits.weekly_trades is not None and trades >= limits.weekly_trades:
            buy = "weekly_trades"
        elif slots >= limits.max_positions:
            buy = "max_positions"
    return Permissions._make(
        (limits, buy, sell, bool(position), days_held, bool(exited), days_out, trades, slots)
    )


def _too_soon(days: int | None, wait: int | None) -> bool:
    """Tell whether the wait is not over. An unknown number of days counts as too few."""
    return bool(wait) and (days is None or days < (wait or 0))
