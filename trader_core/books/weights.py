"""Turns shares of equity into orders, and comes back to those that could not be met at once."""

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
    rank,
    sell,
    stop_of,
)


def unmet_targets(
    book: Book, restrictions: Restrictions, close_of: Callable[[str], float]
) -> list[Proposal]:
    """Return a proposal for each target that has no order under way.

    One for a symbol that has left both the universe and the book ends here.
    """
    proposals = []
    for symbol, target in sorted(book.targets.items()):
        if symbol not in restrictions.universe and symbol not in book.positions:
            del book.targets[symbol]
        elif (
            symbol not in book.buys and symbol not in book.sells and (close := close_of(symbol)) > 0
        ):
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
    """Place the sales, and then the buys, which are scaled down to the cash that they leave."""
    weighted = [p for p in proposals if p.decision.weight_pct is not None]
    if not weighted:
        return
    bought: list[tuple[Proposal, Decimal]] = []
    for proposal in sorted(weighted, key=lambda p: (p.decision.action == "buy", rank(p))):
        is_new = proposal.detail != STANDING
        if (wanted := _wanted_shares(book, restrictions, proposal)) is None:
            pass
        elif proposal.decision.action == "sell":
            sell(book, restrictions, proposal, book.shares(proposal.symbol) - wanted)
        elif _buy(book, restrictions, proposal, wanted, review):
            bought.append((proposal, book.shares(proposal.symbol) + (proposal.quantity or ZERO)))
        if proposal.outcome == "pending" and proposal.decision.action == "sell":
            _aim(book, proposal, wanted)
        if not is_new:
            proposal.detail = STANDING
    if bought:
        _fit_to_the_cash(book, restrictions, bought)


def _wanted_shares(book: Book, restrictions: Restrictions, proposal: Proposal) -> Decimal | None:
    """Set its target. Return the holding that meets it, or None if no order can follow today."""
    assert book.mark
    symbol, decision, cap = proposal.symbol, proposal.decision, restrictions.limits.max_position_pct
    weight, held, is_buy = decision.weight_pct or 0, book.shares(symbol), decision.action == "buy"
    standing = book.targets.pop(symbol, None)

    def no_order(outcome: str, detail: str) -> Decimal | None:
        proposal.outcome, proposal.detail = outcome, detail
        return None

    if is_buy and symbol not in restrictions.universe:
        return no_order("blocked", "not_in_universe")
    if not is_buy and not held and symbol not in book.buys:
        return no_order("no_trade", proposal.detail or "not_held")
    if (is_buy or held) and not can_trade(book, restrictions, proposal):
        return no_order("blocked", "min_confidence")
    equity = max(book.mark.equity - restrictions.unpaid, ZERO)

    def shares_at(weight: float) -> Decimal:
        return equity * Decimal(repr(weight)) / 100 // _price(book, restrictions, proposal)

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
    if wanted - held < 1 if is_buy else wanted >= held:
        del book.targets[symbol]
        if is_buy and weight and not held:
            return no_order("blocked", "under_one_share")
        held_pct = float(100 * held * _price(book, restrictions, proposal) / (equity or 1))
        if is_on_the_wrong_side(decision.action, weight, held_pct):
            return no_order("no_trade", "above_target" if is_buy else "below_target")
        return no_order("no_trade", "at_target")
    return wanted


def is_on_the_wrong_side(action: str, weight_pct: float, held_pct: float) -> bool:
    """Tell whether a buy asks for clearly less than is held, or a sale for clearly more.

    A tenth of the holding allows for drift, and a tenth of a point for rounding.
    """
    beyond = held_pct - weight_pct if action == "buy" else weight_pct - held_pct
    return held_pct > 0 and beyond > max(held_pct / 10, 0.1)


def _buy(
    book: Book,
    restrictions: Restrictions,
    proposal: Proposal,
    wanted: Decimal,
    review: Review | None,
) -> bool:
    symbol, decision = proposal.symbol, proposal.decision
    quantity = (wanted - book.shares(symbol)) // 1
    blocked_by = buy_blocked_by(restrictions, book, symbol, by_weight=True)
    if review and not blocked_by:
        decision = review(proposal, quantity * _price(book, restrictions, proposal))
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
    """Each buy comes with the holding that it would lead to.

    A buy that the cash cuts is done with, unless a sale that is held up will bring more.
    """
    cost = sum((book.worth_of(p.symbol, book.buys[p.symbol]) for p, _ in buys), ZERO)
    cash = book.cash if restrictions.spendable is None else restrictions.spendable
    cash += sum(map(book.worth_of, book.sells, book.sells.values())) - (book.committed - cost)
    if restrictions.spendable is not None and all(
        proposal.detail == STANDING for proposal, _ in buys
    ):
        cash /= CASH_CUSHION  # A broker is sent no more than that, so more would stand for ever.
    more_to_come = any(t.action == "sell" and s not in book.sells for s, t in book.targets.items())
    for proposal, wanted in buys:
        symbol, order = proposal.symbol, book.buys[proposal.symbol]
        if cash < cost:
            proposal.quantity = order.quantity = order.quantity * max(cash, ZERO) // cost
            if proposal.detail != STANDING:
                proposal.detail = ", ".join(filter(None, [proposal.detail, "scaled_to_cash"]))
        if order.quantity:
            _aim(book, proposal, wanted if more_to_come else book.shares(symbol) + order.quantity)
            continue
        del book.buys[symbol]
        book.week_trades -= 1
        proposal.outcome, proposal.quantity, proposal.stop = "blocked", None, None
        proposal.detail = STANDING if proposal.detail == STANDING else "cash"
        if not more_to_come:
            del book.targets[symbol]


def _aim(book: Book, proposal: Proposal, shares: Decimal | None) -> None:
    target = book.targets[proposal.symbol]
    book.targets[proposal.symbol] = target._replace(decision=proposal.id, shares=shares)


def _price(book: Book, restrictions: Restrictions, proposal: Proposal) -> Decimal:
    return book.rates.price(to_price(proposal.close), proposal.symbol, restrictions.day)
