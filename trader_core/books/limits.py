"""Says what the limits permit. The prompt shows this answer, and sizing enforces it."""

from collections.abc import Collection, Mapping
from datetime import date
from decimal import Decimal
from typing import NamedTuple

from trader_core.api.decision import Limits, Permissions
from trader_core.books.book import Book, week_of


class Restrictions(NamedTuple):
    """What restricts one book's orders on one day: its limits, and the state of its account."""

    limits: Limits
    day: date
    session_number: Mapping[date, int]
    universe: Collection[str]
    closed: str | None = None
    """Why no entry at all is allowed, such as a halt."""
    paused: Collection[str] = ()
    """Symbols whose price has just jumped, perhaps by a split that is not listed yet."""
    by_weight: bool = False
    """The book is a portfolio strategy's, which can add to what it holds."""
    spendable: Decimal | None = None
    """The cash that a broker really has for this book, where that may be less than its own."""
    unpaid: Decimal = Decimal(0)
    """Dividends that count in the book's result, but that its broker has not paid."""
    decided: float | None = None
    """The Unix time of the decision; None if that is the day's close."""
    abroad: Collection[str] = ()
    """Symbols whose market may be open at that moment."""
    leaving: Collection[str] = ()
    """Members on their last day in. A buy of one would fill on its first day out."""

    def is_in_universe_at_the_fill(self, symbol: str) -> bool:
        """Tell whether the symbol is in the universe both today and on the next session."""
        return symbol in self.universe and symbol not in self.leaving

    def days_since(self, then: date | None) -> int | None:
        """Return how many sessions have passed since `then`; None if that is unknown."""
        number = self.session_number.get(then) if then else None
        return None if number is None else self.session_number[self.day] - number


def permissions_for(restrictions: Restrictions, book: Book, symbol: str) -> Permissions:
    """Return what blocks a buy or a sale of the symbol, and the counts that the limits go by.

    Those are the days held, the days since its last exit, the week's trades and the slots in use.
    """
    position = book.positions.get(symbol)
    exited = book.exits.get(symbol)
    return Permissions(
        limits=restrictions.limits,
        buy_blocked_by=buy_blocked_by(restrictions, book, symbol, restrictions.by_weight),
        sell_blocked_by=sell_blocked_by(restrictions, book, symbol),
        held=bool(position),
        days_held=restrictions.days_since(position.opened) if position else None,
        ever_sold=bool(exited),
        days_since_exit=restrictions.days_since(exited),
        trades_this_week=_trades_this_week(restrictions, book),
        slots_used=book.slots_used,
    )


def buy_blocked_by(
    restrictions: Restrictions, book: Book, symbol: str, by_weight: bool = False
) -> str | None:
    """Return the first rule that forbids buying the symbol, such as "cooldown_days", or None.

    A buy `by_weight` aims at a share of equity. It may add to a holding, and under `max_positions`
    may take the place of one that is being sold.
    """
    limits = restrictions.limits
    if symbol in book.positions and not by_weight:
        return "already_held"
    if symbol in book.buys or symbol in book.sells:
        return "order_pending"
    if restrictions.closed:
        return restrictions.closed
    if symbol in book.frozen:
        return "frozen"
    if not restrictions.is_in_universe_at_the_fill(symbol):
        return "not_in_universe"
    if symbol in restrictions.paused:
        return "price_jump"
    if book.rates.currencies and book.rates.lacks(symbol, restrictions.day):
        return "no_rate"
    wait = limits.cooldown_days
    if wait and symbol in book.exits and _too_soon(restrictions, book.exits[symbol], wait):
        return "cooldown_days"
    if (
        limits.weekly_trades is not None
        and _trades_this_week(restrictions, book) >= limits.weekly_trades
    ):
        return "weekly_trades"
    if not by_weight:
        return "max_positions" if book.slots_used >= limits.max_positions else None
    if symbol in book.positions or not caps_positions(limits):
        return None
    leaving = sum(sale.quantity >= book.shares(sold) for sold, sale in book.sells.items())
    return "max_positions" if book.slots_used - leaving >= limits.max_positions else None


def caps_positions(limits: Limits) -> bool:
    """Tell whether the config sets `max_positions`, and does not just leave it at its default.

    Only then does it limit the buys that aim at a share of equity.
    """
    return "max_positions" in limits.model_fields_set


def sell_blocked_by(restrictions: Restrictions, book: Book, symbol: str) -> str | None:
    """Return the first rule that forbids selling the symbol, such as "min_hold_days", or None."""
    if symbol not in book.positions:
        return "not_held"
    if symbol in book.sells:
        return "order_pending"
    wait = restrictions.limits.min_hold_days
    if wait and _too_soon(restrictions, book.positions[symbol].opened, wait):
        return "min_hold_days"
    return None


def _trades_this_week(restrictions: Restrictions, book: Book) -> int:
    return book.week_trades if book.week == week_of(restrictions.day) else 0


def _too_soon(restrictions: Restrictions, since: date | None, wait: int) -> bool:
    """Tell whether fewer than `wait` sessions have passed. An unknown number counts as too few."""
    days = restrictions.days_since(since)
    return days is None or days < wait
