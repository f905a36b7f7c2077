"""Corporate actions at a real broker, where a share count changes only when the account's does."""

from collections.abc import Collection, Mapping, Sequence
from datetime import date, timedelta
from decimal import Decimal

from trader_core.api.actions import CorporateAction
from trader_core.api.broker import Broker
from trader_core.api.secrets import describe
from trader_core.books.actions import ACTION, booked_terms
from trader_core.books.book import ZERO, Event, split_shares
from trader_core.books.session import ExDate, to_price
from trader_core.common.problems import Notice, Problems
from trader_core.execution.action_reconciler import ActionReconciler
from trader_core.execution.broker.order_store import Fill, OrderStore
from trader_core.execution.broker.reads import with_retries
from trader_core.execution.listed_actions import ActionKey, ListedActions
from trader_core.market.checks import is_doubtful_dividend

DUST = Decimal("0.000001")
_SAME_ACTION_DAYS = 4  # Two sources may date one action a little apart.


class BrokerActions:
    """The corporate actions that the broker lists, announced ones too.

    They are kept in the journal, so that an outage does not raise a stop that was lowered for one.
    """

    def __init__(
        self,
        broker: Broker,
        kept: Sequence[CorporateAction],
        span: tuple[date, date],
        problems: Problems,
        book: str | None,
    ) -> None:
        self._broker = broker
        self._span = span
        self._problems = problems
        self._book = book
        self.actions = [action for action in kept if action.ex_date >= span[0]]
        self._asked: set[str] = set()

    def fetch(self, symbols: Collection[str]) -> None:
        """Ask the broker, once a run, for the actions of these symbols and of any that they bring.

        If it fails, that is a fault, and the kept actions stand.
        """
        if not (new := set(symbols) - self._asked):
            return
        self._asked |= new
        try:
            broker = self._broker
            fetched = with_retries(broker, broker.corporate_actions, sorted(new), *self._span)
        except Exception as error:
            cause = describe(error)
            message = f"New splits and dividends are unknown, so no stop allows for one: {cause}"
            self._problems.fault("broker_error", message, self._book)
            return
        kept = (action for action in self.actions if action.symbol not in new)
        self.actions = [*kept, *(action for action in fetched if action.symbol in new)]
        self.fetch([action.new_symbol for action in fetched if action.new_symbol])

    def by_ex_date(self) -> dict[ActionKey, ExDate]:
        """Return the actions by ex-date and symbol, with those of one open combined."""
        known: dict[ActionKey, ExDate] = {}
        for action in sorted(self.actions, key=lambda action: action.split == 1):
            key = action.ex_date, action.symbol
            known[key] = known.get(key, ExDate()).then(ExDate.of(action))
        return known


class AccountActions:
    """Books corporate actions for the live book, as far as the account's shares bear them out."""

    def __init__(
        self,
        store: OrderStore,
        reconciler: ActionReconciler,
        listing: ListedActions,
        at_broker: Mapping[ActionKey, ExDate],
        shares: Mapping[str, Decimal],
        unbooked: Sequence[Fill],
    ) -> None:
        """`shares` are the account's. The caller takes a fill out of `unbooked` once booked."""
        self._store, self._reconciler, self._listing = store, reconciler, listing
        self._shares, self._unbooked = shares, unbooked
        self._at_broker = {
            (listing.session_of(day), symbol): ex for (day, symbol), ex in at_broker.items()
        }
        self._listed = self._merged_listings()
        self.keys = reconciler.history.ex_dates(self._listed)
        self._changed_counts: dict[str, bool] = {}
        """The symbols whose count has changed, and whether they came from another."""

    def book(self, day: date, symbol: str) -> None:
        """Book the symbol's action of that day, and note what the account has yet to be paid."""
        book, state, reconciler = self._store.book, self._store.account, self._reconciler
        listed = self._listed.get((day, symbol))
        if listed and listed.payout is None and (order := book.buys.get(symbol)):
            order.adjust_for_ex_date(day, listed)
        held = reconciler.history.held_before(day, symbol)
        booked = reconciler.history.booked(day, symbol)
        shown = (
            self._terms_in_account(day, symbol, listed, held, booked)
            if listed and held > 0
            else listed
        )
        if listed and not shown:
            return
        sure = self._at_broker.get((day, symbol))
        if held <= 0 and listed and (theirs := state.others.get(symbol)):
            after = split_shares(theirs, listed)
            state.others[symbol] = after if abs(self._surplus(symbol) - after) < DUST else theirs
        events = reconciler.reconcile(day, symbol, shown, sure=bool(sure))
        if not events:
            return
        state.unpaid += [(str(e.symbol), e.day, e.cash) for e in events if e.kind == "dividend"]
        state.in_kind += sum(event.cash for event in events if event.kind == "in_kind")
        self._write_off_unapplied_split(
            day, symbol, listed_at_broker=bool(sure and sure.split != 1)
        )
        for event in events:
            self._apply_to_account_state((event.cause or symbol).removeprefix(ACTION), event)
        state.booked_through = max(state.booked_through, day)

    def _write_off_unapplied_split(self, day: date, symbol: str, listed_at_broker: bool) -> None:
        """Make up in cash for a split that the broker lists but has not applied to the shares.

        A paper account ignores splits, and what it loses by that is no part of the return.
        """
        reconciler = self._reconciler
        booked = reconciler.history.booked(day, symbol) if listed_at_broker else ()
        in_kind = sum(event.cash for event in booked if event.kind == "in_kind")
        if amount := -in_kind - reconciler.transferred(day, symbol):
            reconciler.transfer(day, symbol, amount)
            self._store.account.in_kind += amount
            if in_kind:
                text = (
                    "The account has not applied its split, so the book keeps the same shares. "
                    f"The difference, {amount:+,.2f}, is a transfer and no return."
                )
                self._listing.report(Notice(day, "unapplied_split", text, symbol))

    def settle_share_counts(self, today: date) -> None:
        """Match the share counts that actions have changed to the account's, after all fills.

        A fraction that the broker has paid in cash is written off at the last price.
        """
        book, others = self._store.book, self._store.account.others
        for symbol, is_new in self._changed_counts.items():
            beyond = self._shares.get(symbol, ZERO) - book.shares(symbol)
            if is_new and -1 < beyond <= others.get(symbol, ZERO) - 1:
                others[symbol] = max(beyond, ZERO)  # They came before their cause was listed.
            fraction = others.get(symbol, ZERO) - beyond
            if DUST < fraction < 1 and fraction <= book.shares(symbol):  # It was paid in cash.
                price = to_price(book.positions[symbol].price)
                book.write_off(today, symbol, fraction, price, "settlement")

    def _merged_listings(self) -> dict[ActionKey, ExDate]:
        """Return the feed's actions and the broker's as one, by ex-date and symbol.

        Where both list a split or a dividend within four days, the broker's is taken, unless the
        prices put its dividend in doubt.
        """
        listing, merged = self._listing, dict(self._listing.actions)
        for (day, symbol), ex in self._at_broker.items():
            for apart in range(-_SAME_ACTION_DAYS, _SAME_ACTION_DAYS + 1):
                key = date.fromordinal(day.toordinal() + apart), symbol
                if apart and key in merged and key not in self._at_broker:
                    other = merged[key]
                    merged[key] = other._replace(
                        split=other.split if ex.split == 1 else 1,
                        dividend=0 if ex.dividend else other.dividend,
                    )
            feeds = merged.get((day, symbol), ExDate())
            dividend = ex.dividend
            split = feeds.split if ex.split == 1 else ex.split
            if (around := listing.prices_around(symbol, day)) and dividend > 2 * feeds.dividend:
                doubtful = is_doubtful_dividend(dividend, around[0] / split, *around[1:])
                dividend = 0 if doubtful else dividend
            merged[day, symbol] = feeds._replace(split=split, dividend=dividend or feeds.dividend)
        return merged

    def _terms_in_account(
        self, day: date, symbol: str, ex: ExDate, held: Decimal, booked: Sequence[Event]
    ) -> ExDate | None:
        """Return the action `ex` as the account has applied it; None if it cannot be booked yet.

        Shares that were due from a split or spin-off, and that the account has not got, are turned
        into their worth in cash. `held` is the book's shares before it, and `booked` its events so
        far.
        """
        if booked_terms(booked).restructures:
            return ex
        if ex.payout is not None:
            return ex if self._has_ended(day, symbol, ex) else None
        after = split_shares(held, ex)
        if any(self._surplus(new) < max(after * Decimal(n) - 1, DUST) for new, n in ex.new_shares):
            ex = ExDate(ex.split, ex.dividend, in_kind=ex.spun_off)
        was = booked_terms(booked)
        if ex.split == 1 or was.split != 1:
            return ex
        now = self._reconciler.history.continued_as(day, symbol)
        theirs = self._store.account.others.get(now, ZERO)
        beyond = self._surplus(now)
        if self._changed_counts.get(now) and theirs > beyond:
            theirs = ZERO  # They were the book's, and came before their cause was listed.
        surplus = beyond - theirs
        expected = split_shares(held + theirs, ex) - held - theirs
        if abs(surplus - expected) < abs(surplus):
            return ex
        if not (before := self._close_before(day, symbol)):
            return None
        # Each share that the account has kept gets one share's dividend, and loses the rest.
        lost = before * (1 - 1 / ex.shares) + ex.in_kind
        return ExDate(dividend=ex.dividend, in_kind=lost)

    def _close_before(self, day: date, symbol: str) -> float | None:
        """Return the feed's last close before a day or, while the feed is down, the book's."""
        if last := self._listing.last_close(symbol, day - timedelta(days=1)):
            return last[0]
        position = self._store.book.positions.get(symbol)
        return position.price if position and position.priced_on < day else None

    def _has_ended(self, day: date, symbol: str, ex: ExDate) -> bool:
        """Tell whether a merger or rename can be booked: the old shares are gone, and not by sale.

        It warns if the account still has them.
        """
        if self._shares.get(symbol, ZERO) > self._store.account.others.get(symbol, ZERO) + DUST:
            if symbol in self._store.book.positions:
                message = (
                    f"Its shares are listed as having ended on {day}, but the account still has "
                    "them. The book follows once the account does."
                )
                self._store.warn("not_applied", message, symbol)
            return False
        sold = any(
            sale.fee is not None for sale in self._reconciler.history.sales_since(day, symbol)
        )
        selling = any(fill.broker_order.symbol == symbol for fill in self._unbooked)
        return not sold and (ex.is_rename or not selling)

    def _surplus(self, symbol: str) -> Decimal:
        """Return the account's shares less the book's, counting fills that are yet to be booked."""
        fills = (fill for fill in self._unbooked if fill.broker_order.symbol == symbol)
        coming = sum(f.quantity if f.broker_order.kind == "buy" else -f.quantity for f in fills)
        return self._shares.get(symbol, ZERO) - self._store.book.shares(symbol) - coming

    def _apply_to_account_state(self, symbol: str, event: Event) -> None:
        """Follow up a booked event of the symbol's action outside the book.

        A split also splits the account's shares that are not the book's, and a rename also renames
        the fills that are yet to be booked. A changed count is noted for `settle_share_counts`.
        """
        others = self._store.account.others
        if event.shares and event.symbol:
            self._changed_counts[event.symbol] = (
                self._changed_counts.get(event.symbol) or event.symbol != symbol
            )
        if event.kind == "split" and symbol in others:
            others[symbol] = split_shares(others[symbol], ExDate(float(event.price or 1)))
        if event.kind == "rename" and event.symbol and event.symbol != symbol:
            for fill in self._unbooked:  # The broker has renamed the order with the shares.
                if fill.broker_order.symbol == symbol:
                    fill.broker_order.symbol = event.symbol
