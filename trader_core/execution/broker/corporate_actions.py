"""Corporate actions at a real broker, where a share count changes only when the account's does."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import date
from decimal import Decimal

from trader_core.api.actions import CorporateAction
from trader_core.api.broker import Broker
from trader_core.api.secrets import describe
from trader_core.books.actions import booked_terms
from trader_core.books.book import ZERO, Event, split_shares
from trader_core.books.session import ExDate, to_price
from trader_core.common.problems import Problems
from trader_core.execution.broker.order_store import Fill, OrderStore
from trader_core.execution.ledger import Key, Ledger, Listing
from trader_core.market.flaws import is_doubtful_dividend

DUST = Decimal("0.000001")
_SAME_ACTION_DAYS = 4  # Two sources may date one action a little apart.


class BrokerListing:
    """What the broker lists, announced actions too.

    It is kept in the journal: an outage must not raise a stop that was lowered for one.
    """

    def __init__(
        self,
        broker: Broker,
        kept: Sequence[CorporateAction],
        span: tuple[date, date],
        problems: Problems,
        book: str | None,
    ) -> None:
        self._broker, self._span, self._problems, self._book = broker, span, problems, book
        self.actions = [action for action in kept if action.ex_date >= span[0]]
        self._asked: set[str] = set()

    def fetch(self, symbols: Collection[str]) -> None:
        if not (new := set(symbols) - self._asked):
            return
        self._asked |= new
        try:
            fetched = self._broker.corporate_actions(sorted(new), *self._span)
        except Exception as error:
            cause = describe(error)
            message = f"New splits and dividends are unknown, so no stop allows for one: {cause}"
            self._problems.fault("broker_error", message, self._book)
            return
        kept = (action for action in self.actions if action.symbol not in new)
        self.actions = [*kept, *(action for action in fetched if action.symbol in new)]

    def by_ex_date(self) -> dict[Key, ExDate]:
        known: dict[Key, ExDate] = {}
        for action in sorted(self.actions, key=lambda action: action.split == 1):
            key = action.ex_date, action.symbol
            known[key] = known.get(key, ExDate()).then(ExDate.of(action))
        return known


class AccountActions:
    """Books the listed actions for the live book, as far as the account shows them."""

    def __init__(
        self,
        store: OrderStore,
        ledger: Ledger,
        listing: Listing,
        at_broker: Mapping[Key, ExDate],
        shares: Mapping[str, Decimal],
        unbooked: Sequence[Fill],
    ) -> None:
        """`shares` are the account's. The caller takes a fill out of `unbooked` once booked."""
        self._store, self._ledger, self._listing = store, ledger, listing
        self._shares, self._unbooked = shares, unbooked
        self._at_broker = {
            (listing.session_of(day), symbol): ex for (day, symbol), ex in at_broker.items()
        }
        self._listed = self._merged()
        self.keys = ledger.keys(self._listed)
        self._given: dict[str, bool] = {}
        """The symbols whose count has changed, and whether they came from another."""

    def book(self, day: date, symbol: str) -> None:
        book, state, ledger = self._store.book, self._store.account, self._ledger
        listed = self._listed.get((day, symbol))
        if listed and listed.payout is None and (order := book.buys.get(symbol)):
            order.cross_ex_date(day, listed)
        held, booked = ledger.held_before(day, symbol), ledger.booked(day, symbol)
        shown = self._as_shown(day, symbol, listed, held, booked) if listed and held > 0 else listed
        if listed and not shown:
            return
        paid_in_kind = self._in_kind(booked, listed)
        events = ledger.follow(day, symbol, shown, sure=(day, symbol) in self._at_broker)
        if not events:
            return
        in_kind = self._in_kind(ledger.booked(day, symbol), listed) - paid_in_kind
        state.in_kind += in_kind
        if dividend := sum(e.cash for e in events if e.kind == "dividend") - in_kind:
            state.unpaid.append((symbol, day, dividend))
        for event in events:
            self._follow_in_account(symbol, event)
        state.booked_through = max(state.booked_through, day)

    def finish(self, today: date) -> None:
        """Square the counts that actions have changed, once every fill is booked."""
        book, others = self._store.book, self._store.account.others
        for symbol, is_new in self._given.items():
            beyond = self._shares.get(symbol, ZERO) - book.shares(symbol)
            if is_new and -1 < beyond <= others.get(symbol, ZERO) - 1:
                others[symbol] = max(beyond, ZERO)  # They came before their cause was listed.
            fraction = others.get(symbol, ZERO) - beyond
            if DUST < fraction < 1 and fraction <= book.shares(symbol):  # It was paid in cash.
                price = to_price(book.positions[symbol].price)
                book.write_off(today, symbol, fraction, price, "settlement")

    def _merged(self) -> dict[Key, ExDate]:
        """The broker's splits and dividends go before the feed's, which has its other actions."""
        listing, merged = self._listing, dict(self._listing.actions)
        for (day, symbol), ex in self._at_broker.items():
            for apart in range(-_SAME_ACTION_DAYS, _SAME_ACTION_DAYS + 1):
                key = date.fromordinal(day.toordinal() + apart), symbol
                if apart and key in merged and key not in self._at_broker:
                    other = merged[key]
                    merged[key] = replace(
                        other,
                        split=other.split if ex.split == 1 else 1,
                        dividend=0 if ex.dividend else other.dividend,
                    )
            feeds, dividend = merged.get((day, symbol), ExDate()), ex.dividend
            split = feeds.split if ex.split == 1 else ex.split
            if (around := listing.around(symbol, day)) and dividend > 2 * feeds.dividend:
                doubtful = is_doubtful_dividend(dividend, around[0] / split, *around[1:])
                dividend = 0 if doubtful else dividend
            merged[day, symbol] = replace(feeds, split=split, dividend=dividend or feeds.dividend)
        return merged

    def _as_shown(
        self, day: date, symbol: str, ex: ExDate, held: Decimal, booked: Sequence[Event]
    ) -> ExDate | None:
        """Turn shares that the account has not got into their worth. None means: not yet."""
        if any(event.kind not in ("split", "dividend") for event in booked):
            return ex
        if ex.payout is not None:
            return ex if self._has_ended(day, symbol, ex) else None
        after = split_shares(held, ex)
        if any(self._beyond(new) < max(after * Decimal(n) - 1, DUST) for new, n in ex.new_shares):
            ex = ExDate(ex.split, ex.dividend + ex.spun_off)
        is_sure = self._at_broker.get((day, symbol), ExDate()).split != 1
        if ex.split == 1 or is_sure or booked_terms(booked).split != 1:
            return ex
        theirs = self._store.account.others.get(symbol, ZERO)
        surplus, expected = (
            self._beyond(symbol) - theirs,
            split_shares(held + theirs, ex) - held - theirs,
        )
        if abs(surplus - expected) < abs(surplus) or not (
            around := self._listing.around(symbol, day)
        ):
            return ex
        return ExDate(dividend=around[0] * (1 - ex.scale(around[0])))

    def _has_ended(self, day: date, symbol: str, ex: ExDate) -> bool:
        if self._shares.get(symbol, ZERO) > self._store.account.others.get(symbol, ZERO) + DUST:
            if symbol in self._store.book.positions:
                message = (
                    f"Its shares are listed as having ended on {day}, but the account still has "
                    "them. The book follows once the account does."
                )
                self._store.warn("not_applied", message, symbol)
            return False
        sold = any(sale.fee is not None for sale in self._ledger.sales_since(day, symbol))
        selling = any(fill.ticket.symbol == symbol for fill in self._unbooked)
        return not sold and (ex.is_rename or not selling)

    def _beyond(self, symbol: str) -> Decimal:
        """Return the account's shares beyond those that the book has, or is about to."""
        fills = (fill for fill in self._unbooked if fill.ticket.symbol == symbol)
        coming = sum(f.quantity if f.ticket.kind == "buy" else -f.quantity for f in fills)
        return self._shares.get(symbol, ZERO) - self._store.book.shares(symbol) - coming

    def _in_kind(self, booked: Sequence[Event], listed: ExDate | None) -> Decimal:
        """Return the part of the booked dividend that stands for shares the account did not get."""
        terms = booked_terms(booked)
        if not (listed and terms.dividend) or any(e.kind == "spin_off" for e in booked):
            return ZERO
        if terms.split == float(listed.ratio) and not listed.new_shares:
            return ZERO
        real = listed.dividend * listed.split / terms.split
        cash = sum(event.cash for event in booked if event.kind == "dividend")
        return round(cash * Decimal(1 - real / terms.dividend), 2)

    def _follow_in_account(self, symbol: str, event: Event) -> None:
        others = self._store.account.others
        if event.shares and event.symbol:
            self._given[event.symbol] = event.symbol != symbol
        if event.kind == "split" and symbol in others:
            others[symbol] = split_shares(others[symbol], ExDate(float(event.price or 1)))
        if event.kind == "rename" and event.symbol and event.symbol != symbol:
            for fill in self._unbooked:  # The broker has renamed the order with the shares.
                if fill.ticket.symbol == symbol:
                    fill.ticket.symbol = event.symbol
