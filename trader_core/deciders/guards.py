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
from trader_core.common.alarm import restart_deadline
from trader_core.common.problems import Problems
from trader_core.config.setup import BookSetup
from trader_core.deciders.calling import PluginCaller
from trader_core.deciders.decider import NO_SIGNAL, BookDay
from trader_core.deciders.moment import BookMoment, validated

_FULL_BUY = Decision("buy", "What would a buy get?", confidence=1.0)


class Guards:
    """One book's guards. Each reviews a decision as those before it have left it."""

    def __init__(self, book: BookSetup, problems: Problems) -> None:
        self._guards = [(guard, PluginCaller(guard, book)) for guard in book.guards]
        self._problems = problems
        self._failed_today: GuardChange | None = None

    def review_all_but_buys(self, day: BookDay, proposals: list[Proposal] | None) -> list[Proposal]:
        """Have the guards review each holding, and each decision that is no buy.

        Returns the strategy's proposals, with their `changes`, and then the guards' own.
        `proposals` is None on a day on which the strategy does not decide, or has failed.
        """
        self._failed_today = None
        market = day.market
        day = day._replace(foresee=None)
        given = proposals or []
        unmentioned = day.book.positions.keys() - day.settled - {p.symbol for p in given}
        holds = [
            Proposal(market.day, symbol, NO_SIGNAL, market.close(symbol))
            for symbol in sorted(filter(market.has_bar, unmentioned))
        ]
        kept, own = [], []
        for proposal in [*given, *holds]:
            sale = self._review_holding(day, proposal)
            is_plain_hold = proposal.decision.action == "hold" and not proposal.decision.fault
            if sale and is_plain_hold and not proposal.call and proposal.decision.stop is None:
                sale.changes = [*proposal.changes, *sale.changes]
                sale.decision = sale.decision._replace(outlook=proposal.decision.outlook)
            elif proposals is None and proposal.changes:
                last = proposal.changes[-1]
                proposal.guard = last.guard
                proposal.decision = Decision("hold", last.reason)
                own.append(proposal)
            elif proposal.changes or proposal.decision is not NO_SIGNAL:
                kept.append(proposal)
            if sale:
                own.append(sale)
        return kept + own

    def review_buy(self, day: BookDay, proposal: Proposal, budget: Decimal) -> Decision:
        """Return a buy as the guards leave it, or a HOLD, and add their changes to the proposal.

        `budget` is the most that the buy may spend. Once a guard has failed, every later buy of
        that day is blocked.
        """
        if failure := self._failed_today:
            decision = NO_SIGNAL
            changes = [failure._replace(change="blocked")]
        else:
            day = day._replace(budget=budget, foresee=None)
            decision, changes = self._review(day, proposal.symbol, proposal.decision)
            self._report(day, proposal.symbol, changes)
        proposal.changes = [*proposal.changes, *changes]
        return decision

    def foresee(self, day: BookDay, symbol: str) -> Sequence[GuardChange]:
        """Return what the guards would do to a buy of the symbol or, if it is held, to a hold.

        Nothing is changed or reported.
        """
        is_held = symbol in day.book.positions
        day = day._replace(foresee=None)
        if not day.market.close(symbol) > 0:
            return []
        _, changes = self._review(day, symbol, NO_SIGNAL if is_held else _FULL_BUY)
        if is_held and day.restrictions.by_weight:
            _, to_a_buy = self._review(day, symbol, _FULL_BUY)
            changes += [one for one in to_a_buy if one.change == "blocked"]
        return [one for one in changes if one.change not in ("refused", "failed")]

    def _review_holding(self, day: BookDay, proposal: Proposal) -> Proposal | None:
        """Set the guards' changes on a proposal, and return the sale that they want, or None.

        The buy of a new symbol is left for `review_buy`.
        """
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
        self._report(day, symbol, changes)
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
        """Pass a decision through each guard in turn, and return the result and the changes."""
        close = day.market.close(symbol)
        changes: list[GuardChange] = []
        for guard, call in self._guards:
            moment = BookMoment(day, symbol, close, {})
            try:
                wanted = call(day.market.as_of, ask_guard, guard, moment, decision)
            except (Exception, SystemExit) as error:
                reason = f"{guard.stamp()} failed: {describe(error)}"
                made = [GuardChange(guard.name, "failed", reason)]
                if decision.action == "buy":
                    made.append(GuardChange(guard.name, "blocked", reason))
            else:
                if wanted is decision:
                    continue
                made = list(
                    allowed_changes(
                        guard.name, decision, wanted, BookMoment(day, symbol, close, {})
                    )
                )
            changes += made
            for change in made:
                if change.change == "blocked":
                    return NO_SIGNAL, changes
                decision = _apply_change(decision, change)
        return decision, changes

    def _report(self, day: BookDay, symbol: str, changes: Sequence[GuardChange]) -> None:
        """Add a fault for each guard that failed, and a warning for each that was overruled."""
        for change in changes:
            if change.change == "failed":
                self._failed_today = change
                message = f"{change.reason} That blocks entries."
                self._problems.fault("guard_failed", message, day.name, symbol)
            elif change.change == "refused":
                message = f"The guard {change.guard} was overruled. {change.reason}"
                self._problems.warn("guard_refused", message, day.name, symbol)


def _will_trade(day: BookDay, proposal: Proposal) -> bool:
    """Tell whether the book's limits let a buy or a sale through.

    One that they block is reviewed as a hold, so that it hides no guard's sale.
    """
    is_too_soon = (
        proposal.decision.action == "sell"
        and sell_blocked_by(day.restrictions, day.book, proposal.symbol) == "min_hold_days"
    )
    return can_trade(day.book, day.restrictions, proposal) and not is_too_soon


def ask_guard(guard: Guard, moment: BookMoment, decision: Decision) -> Decision:
    """Ask a guard to review a decision, and return its answer. Raise if that is invalid."""
    restart_deadline()
    close = moment.close
    wanted = guard.review(moment, decision)
    if wanted is decision:
        return decision
    if isinstance(wanted, Decision) and wanted.fault == decision.fault:
        wanted = wanted._replace(fault=None)
    try:
        wanted = validated(wanted, close)
    except (ValueError, OverflowError) as error:
        raise ServiceError(f"it returned {error}.") from None
    if wanted.fault:
        raise ServiceError(wanted.reason)
    return wanted


def allowed_changes(
    name: str, before: Decision, wanted: Decision, moment: BookMoment
) -> Iterator[GuardChange]:
    """Yield what the guard `name` may change, given that it answered `wanted` to `before`.

    It may block or shrink a buy, raise a stop, or sell more: of two sizes or stops the safer holds.
    A wish to buy, or to call off a sale, yields a change of the kind "refused".
    """
    change = partial(GuardChange, name)
    position = moment.position
    size = wanted.size_pct or 100
    stop = wanted.stop or 0
    if wanted.weight_pct not in (None, before.weight_pct) and moment.budget:
        size = min(size, 100 * _value_above_weight(wanted, moment) / -moment.budget)
    stop_now = before.stop or 0
    if position and position.stop:
        stop_now = max(stop_now, float(position.stop))
    to_beat = to_price(stop_now) if stop_now > 0 else 0
    is_higher = stop > 0 and to_price(stop) > to_beat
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
        selling = _percent_sold(before, moment)
        to_sell = _percent_sold(wanted, moment)
        if is_higher and stop >= moment.close:  # The price is through it already.
            to_sell = 100
        elif is_higher:
            yield change("raised", wanted.reason, stop)
        if to_sell > selling:
            yield change("sold", wanted.reason, to_sell)
        elif selling and not to_sell and not is_higher:
            yield change("refused", "A guard cannot block a sale.")


def _percent_sold(decision: Decision, moment: BookMoment) -> float:
    """Return the percent of the holding that a decision sells."""
    if decision.action != "sell":
        return 0
    if not decision.weight_pct:
        return decision.size_pct or 100
    by_weight = (
        100 * _value_above_weight(decision, moment) / float(moment.book.value(moment.symbol))
    )
    return max(by_weight, decision.size_pct or 0)


def _value_above_weight(decision: Decision, moment: BookMoment) -> float:
    """Return by how much money the holding exceeds the decision's weight. It can be negative."""
    book = moment.book
    return float(book.value(moment.symbol)) - float(book.equity) * (decision.weight_pct or 0) / 100


def _apply_change(decision: Decision, change: GuardChange) -> Decision:
    """Return the decision with a guard's smaller size, higher stop or sale."""
    match change.change:
        case "shrunk":
            return decision._replace(size_pct=change.to)
        case "raised":
            return decision._replace(stop=change.to)
        case "sold":
            part = None if change.to == 100 else change.to
            return Decision("sell", change.reason, stop=decision.stop, size_pct=part)
    return decision
