"""Has a book's guards review its decisions and holdings, and lets them only lower its risk."""

from collections.abc import Iterator, Sequence
from decimal import Decimal
from functools import partial

from trader_core.api.decision import Decision, GuardChange
from trader_core.api.errors import ServiceError
from trader_core.api.guard import Guard
from trader_core.api.secrets import describe
from trader_core.books.limits import sell_blocked_by
from trader_core.books.session import to_price
from trader_core.books.sizing import Proposal, can_trade
from trader_core.common.deadlines import restart_deadline
from trader_core.common.problems import Problems
from trader_core.config.setup import BookSetup
from trader_core.deciders.calling import Caller
from trader_core.deciders.decider import NO_SIGNAL, BookDay
from trader_core.deciders.moment import BookMoment, vetted

_FULL_BUY = Decision("buy", "What would a buy get?", confidence=1.0)


class Guards:
    """Each guard gets the decision as those before it have left it."""

    def __init__(self, book: BookSetup, problems: Problems) -> None:
        self._guards = [(guard, Caller(guard, book)) for guard in book.guards]
        self._problems = problems
        self._failed_today: GuardChange | None = None

    def review_all_but_buys(self, day: BookDay, proposals: list[Proposal] | None) -> list[Proposal]:
        """Return the strategy's proposals, with their `changes`, and then the guards' own.

        `proposals` is None on a day on which the strategy does not decide, or has failed.
        """
        self._failed_today, market, day = None, day.market, day._replace(foresee=None)
        kept, own = [], []
        unmentioned = day.book.positions.keys() - day.settled - {p.symbol for p in proposals or ()}
        holds = [
            Proposal(market.day, symbol, NO_SIGNAL, market.close(symbol))
            for symbol in sorted(filter(market.has_bar, unmentioned))
        ]
        for proposal in [*(proposals or ()), *holds]:
            sale = self._review_holding(day, proposal)
            is_plain_hold = proposal.decision.action == "hold" and not proposal.decision.fault
            if sale and is_plain_hold and not proposal.call and proposal.decision.stop is None:
                sale.changes = [*proposal.changes, *sale.changes]
                sale.decision = sale.decision._replace(outlook=proposal.decision.outlook)
            elif proposals is None and proposal.changes:
                last = proposal.changes[-1]
                proposal.guard, proposal.decision = last.guard, Decision("hold", last.reason)
                own.append(proposal)
            elif proposal.changes or proposal.decision is not NO_SIGNAL:
                kept.append(proposal)
            own += [sale] if sale else []
        return kept + own

    def review_buy(self, day: BookDay, proposal: Proposal, budget: Decimal) -> Decision:
        if failure := self._failed_today:
            decision, changes = NO_SIGNAL, [failure._replace(change="blocked")]
        else:
            day = day._replace(budget=budget, foresee=None)
            decision, changes = self._review(day, proposal.symbol, proposal.decision)
            self._tell(day, proposal.symbol, changes)
        proposal.changes = [*proposal.changes, *changes]
        return decision

    def foresee(self, day: BookDay, symbol: str) -> Sequence[GuardChange]:
        is_held, day = symbol in day.book.positions, day._replace(foresee=None)
        if not day.market.close(symbol) > 0:
            return []
        changes = self._review(day, symbol, NO_SIGNAL if is_held else _FULL_BUY)[1]
        if is_held and day.restrictions.by_weight:
            changes += [c for c in self._review(day, symbol, _FULL_BUY)[1] if c.change == "blocked"]
        return [one for one in changes if one.change not in ("refused", "failed")]

    def _review_holding(self, day: BookDay, proposal: Proposal) -> Proposal | None:
        """Return the sale that a guard wants. A buy is reviewed once its turn has come."""
        symbol, decision = proposal.symbol, proposal.decision
        if decision.action != "hold" and not _will_trade(day, proposal):
            decision = Decision("hold", decision.reason)
        if not proposal.close > 0 or (
            decision.action == "buy" and symbol not in day.book.positions
        ):
            return None
        if decision.action == "buy":
            decision = Decision("hold", decision.reason)
        decision, changes = self._review(day, symbol, decision)
        self._tell(day, symbol, changes)
        proposal.changes = [one for one in changes if one.change != "sold"]
        sold = [one for one in changes if one.change == "sold"]
        if not sold or symbol in day.book.sells:
            return None
        sale = Decision("sell", sold[-1].reason, size_pct=decision.size_pct)
        return Proposal(
            proposal.day, symbol, sale, proposal.close, changes=sold, guard=sold[-1].guard
        )

    def _review(
        self, day: BookDay, symbol: str, decision: Decision
    ) -> tuple[Decision, list[GuardChange]]:
        close, changes = day.market.close(symbol), list[GuardChange]()
        for guard, call in self._guards:
            moment = BookMoment(day, symbol, close, {})
            try:
                wanted = call(day.market.as_of, ask_guard, guard, moment, decision)
            except (Exception, SystemExit) as error:
                reason = f"{guard.stamp()} failed: {describe(error)}"
                made = [GuardChange(guard.name, "failed", reason)]
                made += [GuardChange(guard.name, "blocked", reason)] * (decision.action == "buy")
            else:
                if wanted is decision:
                    continue
                made = list(safer(guard.name, decision, wanted, BookMoment(day, symbol, close, {})))
            changes += made
            for change in made:
                if change.change == "blocked":
                    return NO_SIGNAL, changes
                decision = _with(decision, change)
        return decision, changes

    def _tell(self, day: BookDay, symbol: str, changes: Sequence[GuardChange]) -> None:
        for change in changes:
            if change.change == "failed":
                self._failed_today = change
                message = f"{change.reason} That blocks entries."
                self._problems.fault("guard_failed", message, day.name, symbol)
            elif change.change == "refused":
                message = f"The guard {change.guard} was overruled. {change.reason}"
                self._problems.warn("guard_refused", message, day.name, symbol)


def _will_trade(day: BookDay, proposal: Proposal) -> bool:
    """Tell whether a decision gets past the limits. One that does not must hide no guard's sale."""
    is_too_soon = (
        proposal.decision.action == "sell"
        and sell_blocked_by(day.restrictions, day.book, proposal.symbol) == "min_hold_days"
    )
    return can_trade(day.book, day.restrictions, proposal) and not is_too_soon


def ask_guard(guard: Guard, moment: BookMoment, decision: Decision) -> Decision:
    """Return its checked answer, or raise."""
    restart_deadline()
    close, wanted = moment.close, guard.review(moment, decision)
    if wanted is decision:
        return decision
    if isinstance(wanted, Decision) and wanted.fault == decision.fault:
        wanted = wanted._replace(fault=None)
    try:
        wanted = vetted(wanted, close)
    except (ValueError, OverflowError) as error:
        raise ServiceError(f"it returned {error}.") from None
    if wanted.fault:
        raise ServiceError(wanted.reason)
    return wanted


def safer(
    name: str, before: Decision, wanted: Decision, moment: BookMoment
) -> Iterator[GuardChange]:
    """Yield what a guard changes. Of two sizes or stops the safer holds, and a buy is refused."""
    change, position = partial(GuardChange, name), moment.position
    size, stop = wanted.size_pct or 100, wanted.stop or 0
    if wanted.weight_pct not in (None, before.weight_pct) and moment.budget:
        size = min(size, 100 * _beyond(wanted, moment) / -moment.budget)
    stop_now = max(before.stop or 0, float((position and position.stop) or 0))
    is_higher = stop > 0 and to_price(stop) > (to_price(stop_now) if stop_now > 0 else 0)
    if before.action == "buy":
        if wanted.action != "buy" or size <= 0:
            yield change("blocked", wanted.reason)
            return
        if size < (before.size_pct or 100):
            yield change("shrunk", wanted.reason, size)
        if is_higher:
            yield change("raised", wanted.reason, stop)
        return
    if wanted.action == "buy":
        yield change("refused", "A guard cannot buy.")
    elif position:
        selling, to_sell = (_share_sold(one, moment) for one in (before, wanted))
        if is_higher and stop >= moment.close:  # The price is through it already.
            to_sell = 100
        elif is_higher:
            yield change("raised", wanted.reason, stop)
        if to_sell > selling:
            yield change("sold", wanted.reason, to_sell)
        elif selling and not to_sell and not is_higher:
            yield change("refused", "A guard cannot block a sale.")


def _share_sold(decision: Decision, moment: BookMoment) -> float:
    if decision.action != "sell":
        return 0
    if not decision.weight_pct:
        return decision.size_pct or 100
    by_weight = 100 * _beyond(decision, moment) / float(moment.book.value(moment.symbol))
    return max(by_weight, decision.size_pct or 0)


def _beyond(decision: Decision, moment: BookMoment) -> float:
    """Return by how much the holding is worth more than the decision's weight."""
    book = moment.book
    return float(book.value(moment.symbol)) - float(book.equity) * (decision.weight_pct or 0) / 100


def _with(decision: Decision, change: GuardChange) -> Decision:
    match change.change:
        case "shrunk":
            return decision._replace(size_pct=change.to)
        case "raised":
            return decision._replace(stop=change.to)
        case "sold":
            part = None if change.to == 100 else change.to
            return Decision("sell", change.reason, stop=decision.stop, size_pct=part)
    return decision
