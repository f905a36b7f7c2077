"""Turns shares of equity into orders, and comes back to those that could not be met at once.

A weight is a share of equity, in percent. A target is a weight that the book keeps for a symbol
until it is met or replaced.
"""

from collections.abc import Callable, Sequence
from decimal import Decimal

from trader_core.api.decision import Decision
from trader_core.books.book import ZERO, Book, Order, Target
from trader_core.books.limits import Restrictions, buy_blocked_by
from trader_core.books.session import to_price
from trader_core.books.sizing import (
    CASH_CUSHION,
    STANDING,
    Proposal,
    Review,
    can_trade,
    guard_that_cut,
    place_sale,
    rank_key,
    stop_of,
)


def unmet_targets(
    book: Book, restrictions: Restrictions, close_of: Callable[[str], float]
) -> list[Proposal]:
    """Return a proposal for each weight that the book has yet to reach, to try it again today.

    Symbols with a pending order, or with no close, are passed over. The target of a symbol that is
    neither in the universe nor held is dropped.
    """
    proposals = []
    for symbol, target in sorted(book.targets.items()):
        if symbol not in restrictions.universe and symbol not in book.positions:
            del book.targets[symbol]
            continue
        if symbol in book.buys or symbol in book.sells:
            continue
        close = close_of(symbol)
        if close > 0:
            reason = f"The target of {target.weight_pct:g}% is not met yet"
            stop = target.stop if target.stop and target.stop < close else None
            decision = Decision(target.action, reason, stop=stop, weight_pct=target.weight_pct)
            proposals.append(Proposal(restrictions.day, symbol, decision, close, detail=STANDING))
    return proposals


def place_weights(
    book: Book,
    restrictions: Restrictions,
    proposals: Sequence[Proposal],
    review: Review | None = None,
) -> None:
    """Add orders for the proposals that name a share of equity, and set their outcomes.

    Sales come first, and then buys, scaled to the cash that is left. `review` lets the guards
    shrink or block a buy.
    """
    weighted = [p for p in proposals if p.decision.weight_pct is not None]
    if not weighted:
        return
    bought: list[tuple[Proposal, Decimal]] = []
    for proposal in sorted(weighted, key=lambda p: (p.decision.action == "buy", rank_key(p))):
        is_new = proposal.detail != STANDING
        wanted = _wanted_shares(book, restrictions, proposal)
        if wanted is None:
            pass
        elif proposal.decision.action == "sell":
            place_sale(book, restrictions, proposal, book.shares(proposal.symbol) - wanted)
        elif _place_buy(book, restrictions, proposal, wanted, review):
            bought.append((proposal, book.shares(proposal.symbol) + (proposal.quantity or ZERO)))
        if proposal.outcome == "pending" and proposal.decision.action == "sell":
            _tie_target_to_order(book, proposal, wanted)
        if not is_new:
            proposal.detail = STANDING
    if bought:
        _fit_to_the_cash(book, restrictions, bought)


def _wanted_shares(book: Book, restrictions: Restrictions, proposal: Proposal) -> Decimal | None:
    """Record the proposal's weight as the book's target, and return the shares to hold for it.

    None means that no order can follow today. The proposal's outcome then says why.
    """
    assert book.mark
    symbol, decision = proposal.symbol, proposal.decision
    cap = restrictions.limits.max_position_pct
    weight = decision.weight_pct or 0
    held = book.shares(symbol)
    is_buy = decision.action == "buy"
    standing = book.targets.pop(symbol, None)

    def no_order(outcome: str, detail: str) -> Decimal | None:
        proposal.outcome, proposal.detail = outcome, detail
        return None

    if is_buy and not restrictions.is_in_universe_at_the_fill(symbol):
        return no_order("blocked", "not_in_universe")
    if not is_buy and not held and symbol not in book.buys:
        return no_order("no_trade", proposal.detail or "not_held")
    if (is_buy or held) and not can_trade(book, restrictions, proposal):
        return no_order("blocked", "min_confidence")
    equity = max(book.mark.equity - restrictions.unpaid, ZERO)

    def shares_at(weight: float) -> Decimal:
        return (
            equity * Decimal(repr(weight)) / 100 // _converted_close(book, restrictions, proposal)
        )

    # The cap must not make a sale of a decision that asks for none.
    if (
        cap is not None
        and weight > cap
        and (is_buy or (held and proposal.close > 0 and shares_at(weight) < held))
    ):
        weight, proposal.detail = cap, "cut_to_cap"
    book.targets[symbol] = standing or Target(decision.action, weight, proposal.id, decision.stop)
    if not proposal.close > 0:
        return no_order("blocked", "no_bar")
    if symbol in book.buys or symbol in book.sells:
        return no_order("blocked", "order_pending")
    if is_buy and book.rates.lacks(symbol, restrictions.day):
        return no_order("blocked", "no_rate")
    wanted = shares_at(weight)
    is_met = wanted - held < 1 if is_buy else wanted >= held
    if is_met:
        del book.targets[symbol]
        if is_buy and weight and not held:
            return no_order("blocked", "under_one_share")
        held_pct = float(
            100 * held * _converted_close(book, restrictions, proposal) / (equity or 1)
        )
        if is_on_the_wrong_side(decision.action, weight, held_pct):
            return no_order("no_trade", "above_target" if is_buy else "below_target")
        return no_order("no_trade", "at_target")
    return wanted


def is_on_the_wrong_side(action: str, weight_pct: float, held_pct: float) -> bool:
    """Tell whether a buy asks for clearly less than is held, or a sale for clearly more.

    `weight_pct` and `held_pct` are in percent of equity. The gap must exceed a tenth of the
    holding, to allow for drift, and a tenth of a point, for rounding.
    """
    beyond = held_pct - weight_pct if action == "buy" else weight_pct - held_pct
    return held_pct > 0 and beyond > max(held_pct / 10, 0.1)


def _place_buy(
    book: Book,
    restrictions: Restrictions,
    proposal: Proposal,
    wanted: Decimal,
    review: Review | None,
) -> bool:
    """Order the shares that bring the holding up to `wanted`, and tell whether that was allowed."""
    symbol, decision = proposal.symbol, proposal.decision
    quantity = (wanted - book.shares(symbol)) // 1
    blocked_by = buy_blocked_by(restrictions, book, symbol, by_weight=True)
    if review and not blocked_by:
        decision = review(proposal, quantity * _converted_close(book, restrictions, proposal))
        share = (decision.size_pct or 100) if decision.action == "buy" else 0
        quantity = quantity * Decimal(repr(share)) // 100
        blocked_by = None if quantity else guard_that_cut(proposal.changes)
    if blocked_by:
        proposal.outcome, proposal.detail = "blocked", blocked_by
        return False
    stop = stop_of(decision, proposal.close, restrictions.limits.stop_loss_pct)
    book.buys[symbol] = Order(
        proposal.id,
        restrictions.day,
        quantity,
        proposal.close,
        stop,
        weighted=True,
        decided=restrictions.decided,
    )
    book.week_trades += 1
    proposal.outcome, proposal.quantity, proposal.stop = "pending", quantity, stop
    return True


def _fit_to_the_cash(
    book: Book, restrictions: Restrictions, buys: Sequence[tuple[Proposal, Decimal]]
) -> None:
    """Scale the new buys down alike, to the cash that there will be after the pending sales.

    Each of `buys` is a proposal and the shares that would be held after it. The target of a buy
    that is cut shrinks with it, unless a sale that could not be ordered yet will bring more cash.
    """
    cost = sum((book.worth_of(p.symbol, book.buys[p.symbol]) for p, _ in buys), ZERO)
    cash = book.cash if restrictions.spendable is None else restrictions.spendable
    cash += sum(map(book.worth_of, book.sells, book.sells.values())) - (book.committed - cost)
    all_standing = all(proposal.detail == STANDING for proposal, _ in buys)
    if restrictions.spendable is not None and all_standing:
        cash /= CASH_CUSHION  # A broker is sent no more than that, so more would stand for ever.
    more_to_come = any(t.action == "sell" and s not in book.sells for s, t in book.targets.items())
    for proposal, wanted in buys:
        symbol, order = proposal.symbol, book.buys[proposal.symbol]
        if cash < cost:
            proposal.quantity = order.quantity = order.quantity * max(cash, ZERO) // cost
            if proposal.detail != STANDING:
                proposal.detail = ", ".join(filter(None, [proposal.detail, "scaled_to_cash"]))
        if order.quantity:
            _tie_target_to_order(
                book, proposal, wanted if more_to_come else book.shares(symbol) + order.quantity
            )
            continue
        del book.buys[symbol]
        book.week_trades -= 1
        proposal.outcome, proposal.quantity, proposal.stop = "blocked", None, None
        proposal.detail = STANDING if proposal.detail == STANDING else "cash"
        if not more_to_come:
            del book.targets[symbol]


def _tie_target_to_order(book: Book, proposal: Proposal, shares: Decimal | None) -> None:
    """Record on the symbol's target the decision that pursues it, and the shares that meet it."""
    target = book.targets[proposal.symbol]
    book.targets[proposal.symbol] = target._replace(decision=proposal.id, shares=shares)


def _converted_close(book: Book, restrictions: Restrictions, proposal: Proposal) -> Decimal:
    """Return the proposal's close in the account's currency."""
    return book.rates.price(to_price(proposal.close), proposal.symbol, restrictions.day)
