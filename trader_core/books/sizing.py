"""Turns one book's decisions into orders: applies the limits, ranks the buys and sizes them."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from math import inf

from trader_core.api.decision import Decision
from trader_core.books.book import Book, Order, week_of
from trader_core.books.limits import Gate, buy_blocked_by, sell_blocked_by
from trader_core.books.session import to_price

BY_USER = "by_user"
_CASH_CUSHION = Decimal("1.05")
_CONTESTED = ("weekly_trades", "max_positions", "cash")


@dataclass(slots=True)
class Proposal:
    """A decision on its way to an order. `place_orders` fills in what became of it."""

    day: date
    symbol: str
    decision: Decision
    close: float
    call: int | None = None
    """The model call behind it."""
    id: int = 0
    readings: str | None = None
    outcome: str = "hold"
    detail: str | None = None
    quantity: Decimal | None = None
    stop: Decimal | None = None


def place_orders(book: Book, gate: Gate, proposals: Sequence[Proposal]) -> None:
    """Turn decisions into pending orders: sales first, then buys in order of rank."""
    if book.week != week_of(gate.day):
        book.week, book.week_trades = week_of(gate.day), 0
    if not proposals:
        return
    floor = gate.limits.min_confidence
    buys = []
    for proposal in proposals:
        decision = proposal.decision
        if decision.action == "hold":
            proposal.outcome = "faulted" if decision.fault else "hold"
        elif (proposal.symbol in book.positions) == (decision.action == "buy"):
            proposal.outcome = "no_trade"
            proposal.detail = "already_held" if decision.action == "buy" else "not_held"
        elif floor is not None and decision.confidence is not None and decision.confidence < floor:
            proposal.outcome, proposal.detail = "blocked", "min_confidence"
        elif decision.action == "sell":
            _sell(book, gate, proposal)
        else:
            buys.append(proposal)
    if buys:
        _buy(book, gate, sorted(buys, key=_rank))


def sell_for_the_user(
    book: Book, symbols: Iterable[str], day: date, ids: Iterator[int], sent: Collection[int | None]
) -> list[Proposal]:
    """Order these holdings sold whole, at the first open after `day`. No limit applies.

    A smaller sale gives way, unless its decision is among those `sent` to a broker.
    """
    assert book.mark
    proposals, decision = [], Decision("sell", "Sold by the user, with `trader sell`.")
    for symbol in symbols:
        position, pending = book.positions[symbol], book.sells.get(symbol)
        if pending and pending.quantity >= position.quantity:
            continue
        if pending and pending.decision not in sent:
            book.cancel(book.mark.day, symbol)
        proposal = Proposal(book.mark.day, symbol, decision, position.price, id=next(ids))
        proposal.outcome, proposal.detail, proposal.quantity = "pending", BY_USER, position.quantity
        book.sells[symbol] = Order(proposal.id, day, position.quantity, position.price)
        proposals.append(proposal)
    return proposals


def _rank(proposal: Proposal) -> tuple[float, float, str]:
    priority, confidence = proposal.decision.priority, proposal.decision.confidence
    return (
        inf if priority is None else -priority,
        inf if confidence is None else -confidence,
        proposal.symbol,
    )


def _sell(book: Book, gate: Gate, proposal: Proposal) -> None:
    position, blocked_by = (
        book.positions[proposal.symbol],
        sell_blocked_by(gate, book, proposal.symbol),
    )
    if blocked_by == "min_hold_days" and gate.days_since(position.opened) is None:
        blocked_by, proposal.detail = None, "days_held_unknown"
    quantity, share = position.quantity, proposal.decision.size_pct
    if share is not None and share < 100:
        quantity = quantity * Decimal(str(share)) // 100
    if blocked_by or not quantity:
        proposal.outcome, proposal.detail = "blocked", blocked_by or "under_one_share"
        return
    book.sells[proposal.symbol] = Order(proposal.id, gate.day, quantity, proposal.close)
    book.week_trades += 1
    proposal.outcome, proposal.quantity = "pending", quantity


def _buy(book: Book, gate: Gate, ranked: Sequence[Proposal]) -> None:
    assert book.mark
    usual = (book.mark.equity - gate.unpaid) / gate.limits.max_positions
    free = (book.cash if gate.spendable is None else gate.spendable) - book.committed
    budget_at_first = min(usual, free / _CASH_CUSHION)
    any_won = False
    for proposal in ranked:
        blocked_by = buy_blocked_by(gate, book, proposal.symbol)
        if not blocked_by:
            close = to_price(proposal.close)
            quantity = _shares(min(usual, free / _CASH_CUSHION), close, proposal.decision)
            if quantity <= 0:
                ever_enough = _shares(budget_at_first, close, proposal.decision) > 0
                blocked_by = "cash" if ever_enough else "under_one_share"
        if blocked_by:
            lost = any_won and blocked_by in _CONTESTED
            proposal.outcome, proposal.detail = "outranked" if lost else "blocked", blocked_by
            continue
        stop = _stop(proposal, gate.limits.stop_loss_pct)
        book.buys[proposal.symbol] = Order(proposal.id, gate.day, quantity, proposal.close, stop)
        book.week_trades += 1
        free -= quantity * close
        any_won = True
        proposal.outcome, proposal.quantity, proposal.stop = "pending", quantity, stop


def _shares(budget: Decimal, close: Decimal, decision: Decision) -> Decimal:
    if decision.size_pct is not None:
        budget = budget * Decimal(str(decision.size_pct)) / 100
    return budget // close


def _stop(proposal: Proposal, stop_loss_pct: Decimal | None) -> Decimal | None:
    """Return the tighter of the strategy's stop and the limit's."""
    stop = proposal.decision.stop or 0.0
    if stop_loss_pct:
        stop = max(stop, proposal.close * (1 - float(stop_loss_pct) / 100))
    return to_price(stop) if stop > 0 else None
