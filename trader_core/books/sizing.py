"""Turns one book's decisions into orders: applies the limits, ranks the buys and sizes them."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from math import inf

from trader_core.api.decision import Decision, GuardChange
from trader_core.books.book import ZERO, Book, Order, RaisedStop
from trader_core.books.limits import Restrictions, buy_blocked_by, sell_blocked_by
from trader_core.books.session import to_price

BY_USER, STANDING = "by_user", "standing_target"
"""The `detail` of an order that the strategy has not asked for on that day."""
CASH_CUSHION = Decimal("1.05")
"""The cash to keep for a buy, as a multiple of its cost at the last close."""
_SHARED_LIMITS = ("weekly_trades", "max_positions", "cash")
"""The limits that one buy can use up, so that a lower-ranked one is blocked."""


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
    """That of its buy, or the one to which it has raised its position's."""
    changes: Sequence[GuardChange] = ()
    guard: str | None = None
    """The guard whose decision it is; None for the strategy's."""


Review = Callable[[Proposal, Decimal], Decision]
"""Takes a buy and its budget. Returns what the guards allow, and adds to the buy's `changes`."""


def place_orders(
    book: Book,
    restrictions: Restrictions,
    proposals: Sequence[Proposal],
    review: Review | None = None,
) -> None:
    """Raise stops, and add orders to the book: sales first, then buys in the order of `rank_key`.

    Each proposal gets its outcome. `review` lets the guards shrink or block a buy. Decisions that
    name a share of equity are left for `place_weights`.
    """
    buys = []
    for proposal in proposals:
        decision = proposal.decision
        if decision.action == "hold":
            proposal.outcome = "faulted" if decision.fault else "hold"
            if decision.stop is not None:
                proposal.detail = raise_stop(book, restrictions, proposal, decision.stop)
        elif decision.weight_pct is not None:
            pass
        elif not proposal.close > 0:
            proposal.outcome, proposal.detail = "blocked", proposal.detail or "no_bar"
        elif (proposal.symbol in book.positions) == (decision.action == "buy"):
            proposal.outcome = "no_trade"
            proposal.detail = "already_held" if decision.action == "buy" else "not_held"
        elif decision.confidence is not None and not can_trade(book, restrictions, proposal):
            proposal.outcome, proposal.detail = "blocked", "min_confidence"
        elif decision.action == "sell":
            quantity = book.shares(proposal.symbol)
            if decision.size_pct and decision.size_pct < 100:
                quantity = quantity * Decimal(str(decision.size_pct)) // 100
            place_sale(book, restrictions, proposal, quantity)
        else:
            buys.append(proposal)
        for change in proposal.changes:
            if change.change == "raised" and change.to:
                raise_stop(book, restrictions, proposal, change.to)
    if len(buys) > 1:
        buys.sort(key=rank_key)
    if buys:
        _place_buys(book, restrictions, buys, review)


def can_trade(book: Book, restrictions: Restrictions, proposal: Proposal) -> bool:
    """Tell whether a proposal could become an order: it fits what is held, and is confident.

    A sale needs a holding, and a buy needs none unless it gives a weight. Of the limits, only
    `min_confidence` is checked.
    """
    decision, floor = proposal.decision, restrictions.limits.min_confidence
    lacks_confidence = (
        floor is not None and decision.confidence is not None and decision.confidence < floor
    )
    wanted = "sell" if proposal.symbol in book.positions else "buy"
    is_an_add = decision.action == "buy" and decision.weight_pct is not None
    return (decision.action == wanted or is_an_add) and not lacks_confidence


def budget_of(book: Book, restrictions: Restrictions) -> Decimal:
    """Return the most that the next buy may spend: equity over `max_positions`, if cash allows.

    The cash that pending buys will take is not counted.
    """
    return _BuyingPower(book, restrictions).budget


class _BuyingPower:
    """Keeps the `budget` of a book's next buy: equity over `max_positions`, if cash allows."""

    __slots__ = ("_free", "_usual", "budget")

    def __init__(self, book: Book, restrictions: Restrictions) -> None:
        assert book.mark
        self._usual = (book.mark.equity - restrictions.unpaid) / restrictions.limits.max_positions
        self._free = book.cash if restrictions.spendable is None else restrictions.spendable
        self.commit(book.committed)

    def commit(self, amount: Decimal) -> None:
        """Set this amount aside for a buy, and work out the next one's budget."""
        self._free -= amount
        is_ample = self._free > self._usual + self._usual
        self.budget = self._usual if is_ample else min(self._usual, self._free / CASH_CUSHION)


def raise_stop(
    book: Book, restrictions: Restrictions, proposal: Proposal, price: float
) -> str | None:
    """Raise the stop of the proposal's position to `price`, and return what came of that.

    That is "stop_raised", "lower_stop_refused" or "not_held", or None if the stop is there already.
    """
    symbol = proposal.symbol
    if (position := book.positions.get(symbol)) is None:
        return "not_held"
    stop = to_price(price) if price > 0 else ZERO
    now = position.stop or ZERO
    if stop <= now:
        return "lower_stop_refused" if stop < now else None
    book.hold(symbol, position._replace(stop=stop))
    if symbol in restrictions.abroad:
        earlier = float(now / stop)
        if (raised := book.raised_stops.get(symbol)) and raised.day == restrictions.day:
            earlier *= raised.earlier
        book.raised_stops[symbol] = RaisedStop(restrictions.day, restrictions.decided, earlier)
    proposal.stop = stop
    return "stop_raised"


def sell_for_the_user(
    book: Book,
    symbols: Iterable[str],
    ids: Iterator[int],
    *,
    day: date,
    decided: float,
    given: date,
    sent: Collection[int | None] = (),
    under_way: Collection[str] = (),
) -> list[Proposal]:
    """Order these holdings sold whole, past any limit. Return a proposal for each new order.

    The orders are dated `day`, with the Unix time `decided`, and `ids` numbers their decisions.
    `given` is the date of the user's command. A pending sale of fewer shares is cancelled, unless
    its decision is among those `sent` to a broker. For a symbol in `under_way`, whose simulated
    order may have filled already, the sale is queued behind that order.
    """
    assert book.mark
    when = f" on {given}" if given > book.mark.day else ""
    decision = Decision("sell", f"Sold by the user{when}, with `trader sell`.")
    proposals = []
    for symbol in symbols:
        book.targets.pop(symbol, None)
        shares, sale = book.shares(symbol), book.sells.get(symbol)
        buy = book.buys.get(symbol) if symbol in under_way else None
        if symbol in book.queued_sells or (sale and sale.quantity >= shares):
            continue
        if sale and sale.decision not in sent and symbol not in under_way:
            book.cancel(book.mark.day, symbol)
        close = buy.close if buy else book.positions[symbol].price
        quantity = shares + buy.quantity if buy else shares
        proposal = Proposal(book.mark.day, symbol, decision, close, id=next(ids))
        proposal.outcome, proposal.detail, proposal.quantity = "pending", BY_USER, quantity
        orders = book.queued_sells if symbol in under_way else book.sells
        orders[symbol] = Order(proposal.id, day, quantity, close, decided=decided)
        proposals.append(proposal)
    return proposals


def rank_key(proposal: Proposal) -> tuple[float, float, str]:
    """Return the sort key of a buy: highest priority first, then confidence, then by symbol."""
    priority, confidence = proposal.decision.priority, proposal.decision.confidence
    return (
        inf if priority is None else -priority,
        inf if confidence is None else -confidence,
        proposal.symbol,
    )


def place_sale(
    book: Book, restrictions: Restrictions, proposal: Proposal, quantity: Decimal
) -> None:
    """Order `quantity` shares sold unless a limit forbids it, and set the proposal's outcome."""
    if proposal.decision.stop is not None:
        raise_stop(book, restrictions, proposal, proposal.decision.stop)
    position = book.positions[proposal.symbol]
    blocked_by = sell_blocked_by(restrictions, book, proposal.symbol)
    if blocked_by == "min_hold_days" and proposal.guard:
        blocked_by = None
    elif blocked_by == "min_hold_days" and restrictions.days_since(position.opened) is None:
        blocked_by, proposal.detail = None, "days_held_unknown"
    if blocked_by or not quantity:
        proposal.outcome, proposal.detail = "blocked", blocked_by or "under_one_share"
        return
    book.sells[proposal.symbol] = Order(
        proposal.id, restrictions.day, quantity, proposal.close, decided=restrictions.decided
    )
    book.week_trades += 1
    proposal.outcome, proposal.quantity = "pending", quantity


def _place_buys(
    book: Book, restrictions: Restrictions, ranked: Sequence[Proposal], review: Review | None
) -> None:
    """Size and order each buy in turn, as far as the limits, the cash and the guards allow."""
    power = _BuyingPower(book, restrictions)
    any_won = False
    budget = budget_at_first = power.budget
    for proposal in ranked:
        decision = proposal.decision
        blocked_by = buy_blocked_by(restrictions, book, proposal.symbol)
        if not blocked_by:
            close = book.rates.price(to_price(proposal.close), proposal.symbol, restrictions.day)
            quantity = _shares_for(budget, close, decision)
            if quantity <= ZERO:
                ever_enough = _shares_for(budget_at_first, close, decision) > 0
                blocked_by = "cash" if ever_enough else "under_one_share"
            elif review:
                decision = review(proposal, budget)
                quantity = (
                    _shares_for(budget, close, decision) if decision.action == "buy" else ZERO
                )
                blocked_by = None if quantity else guard_that_cut(proposal.changes)
        if blocked_by:
            lost = any_won and blocked_by in _SHARED_LIMITS
            proposal.outcome = "outranked" if lost else "blocked"
            proposal.detail = blocked_by
            continue
        stop = stop_of(decision, proposal.close, restrictions.limits.stop_loss_pct)
        book.buys[proposal.symbol] = Order(
            proposal.id,
            restrictions.day,
            quantity,
            proposal.close,
            stop,
            decided=restrictions.decided,
        )
        book.week_trades += 1
        power.commit(quantity * close)
        budget = power.budget
        any_won = True
        proposal.outcome, proposal.quantity, proposal.stop = "pending", quantity, stop


def guard_that_cut(changes: Sequence[GuardChange]) -> str:
    """Return the name of the last guard to have blocked or shrunk a buy."""
    return next(c.guard for c in reversed(changes) if c.change in ("blocked", "shrunk"))


def _shares_for(budget: Decimal, close: Decimal, decision: Decision) -> Decimal:
    """Return the whole shares that the budget buys, or the decision's `size_pct` of it."""
    if decision.size_pct is not None:
        budget = budget * Decimal(str(decision.size_pct)) / 100
    return budget // close


def stop_of(decision: Decision, close: float, stop_loss_pct: Decimal | None) -> Decimal | None:
    """Return the higher of the decision's stop and `stop_loss_pct` below the close, or None."""
    stop = decision.stop or 0.0
    if stop_loss_pct:
        stop = max(stop, close * (1 - float(stop_loss_pct) / 100))
    return to_price(stop) if stop > 0 else None
