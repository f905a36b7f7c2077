"""Keeps a stop resting under each whole share.

A cancel that is sent in the evening may not be confirmed before the open, and until then no new
stop is taken. So in the evening a stop is replaced or added to, and cancelled only where waiting
would be worse. The run after the open puts the rest right.
"""

from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal

from trader_core.api.broker import OrderRejected, StopAboveMarket
from trader_core.api.errors import ServiceError
from trader_core.books.book import ZERO
from trader_core.books.session import ExDate
from trader_core.execution.broker.inventory import Inventory, resting_price, tick_of
from trader_core.execution.broker.order_store import OrderStore
from trader_core.execution.broker.sender import CancelPending, Sender
from trader_core.journal.broker import BrokerOrder

_ASSUMED_LIFE = timedelta(days=90)
_RENEW_AHEAD = timedelta(days=35)
_LAST_WEEK = timedelta(days=7)
_NEAR = Decimal("0.01")
_FAR_BELOW = Decimal("0.9")
_STOP_SALES = 5


@dataclass(frozen=True, slots=True)
class StopKeeper:
    """Places, replaces and cancels the broker's stops, so that they match the book's."""

    store: OrderStore
    sender: Sender
    inventory: Inventory
    broker_adjusts: bool | None
    """Whether the broker adjusts a plain stop for a split; None if it may or may not."""
    runs_after_open: bool
    """A run came after the open today and on the session before, so one can be counted on."""

    def protect(self, symbol: str, *, adjusting: bool) -> None:
        """Cancel or replace the symbol's stops that no longer fit, and place one where it lacks.

        While the market is closed, a stop's price changes only when `adjusting`, which is once the
        book has decided: before that, a sale may be about to follow.
        """
        if buy := next((one for one in self.store.open_for(symbol, "buy") if one.order_id), None):
            self._protect_during_buy(buy)
            return
        self._resolve_unsent_stops(symbol)
        ex = self._action_to_allow_for(symbol)
        shares, price = self._wanted_stop(symbol, ex)
        resting = self.store.resting_stops(symbol)
        surplus = sum(stop.unfilled for stop in resting) - int(shares)
        if self._broker_splits_it(symbol):
            unfit = [stop for stop in resting if stop.is_leg]
        elif price is None or surplus > 0:
            unfit = resting
        elif self.sender.market_is_open:
            if surplus or len(resting) > 1:
                unfit = resting
            else:
                unfit = [stop for stop in resting if not self._keep_or_replace(stop, price)]
        else:
            unfit = [s for s in resting if adjusting and self._must_cancel_tonight(s, price, ex)]
        leaving = [stop for stop in self.store.open_for(symbol, "stop") if stop.cancelling]
        try:
            if unfit and unfit == resting:
                self.withdraw_all(symbol)
            for stop in [*leaving, *unfit]:
                self.sender.withdraw(stop)
        except CancelPending:
            if price is not None and shares >= 1:
                raise
        self._cover(symbol, ex)

    def withdraw_all(self, symbol: str) -> None:
        """Cancel all of the symbol's stops, including any that replaces one meanwhile."""
        while stops := self.store.open_for(symbol, "stop"):
            self.sender.withdraw(stops[0])

    def _protect_during_buy(self, buy: BrokerOrder) -> None:
        """Place a stop under the shares that are held while a buy is open. Raise if some lack one.

        A stop that is attached to the buy takes effect only once that has filled whole, and then
        covers all that it has bought. So those shares get no other.
        """
        symbol = buy.symbol
        for stop in self.store.open_for(symbol, "stop"):
            if stop.order_id is None:
                self.sender.withdraw(stop)
        shares, price = self._wanted_stop(symbol, self._action_to_allow_for(symbol))
        if price is None:
            return
        armed = [stop for stop in self.store.resting_stops(symbol) if stop.parent != buy.client_id]
        left_to_the_leg = buy.filled if buy.stop else ZERO
        uncovered = shares - left_to_the_leg - sum(stop.unfilled for stop in armed)
        cause = "While its buy is open, the shares that are held have no stop."
        if uncovered >= 1:
            try:
                self.sender.send(self.sender.new_order("stop", symbol, uncovered // 1, price))
            except OrderRejected as error:
                raise ServiceError(f"{cause} {error}") from None
        if left_to_the_leg:
            raise ServiceError(cause)

    def _resolve_unsent_stops(self, symbol: str) -> None:
        """Send each stop that was committed and never placed, if it still fits, or withdraw it."""
        for stop in self.store.open_for(symbol, "stop"):
            if stop.order_id is None:
                shares, price = self._uncovered(symbol, self._action_to_allow_for(symbol))
                if not stop.replaces and (stop.quantity, stop.stop) == (shares // 1, price):
                    self._place(stop, shares)
                else:
                    self.sender.withdraw(stop)

    def _action_to_allow_for(self, symbol: str) -> ExDate | None:
        """Return the part of the next open's corporate action that the stop must be lowered for.

        A split is left out where it is left to the broker or to the run after the open. None means
        that no price is safe: the fall from a spin-off is unknown, or it is unknown whether the
        broker adjusts stops for a split.
        """
        ex = self.inventory.coming_action(symbol)
        adjusts = self.broker_adjusts
        if ex.is_spin_off:
            return None
        if ex.split == 1 or symbol in self.inventory.split_early:
            return ex
        if adjusts is False or (adjusts is None and not self.runs_after_open):
            return ex
        if adjusts is None and ex.split > 1:
            return None
        return ex._replace(split=1, dividend=ex.dividend * ex.split)

    def _broker_splits_it(self, symbol: str) -> bool:
        """Tell whether the broker will itself adjust the stop for a split at the next open."""
        splits = (
            self.inventory.coming_action(symbol).split > 1
            and symbol not in self.inventory.split_early
        )
        return splits and self.broker_adjusts is True

    def _wanted_stop(self, symbol: str, ex: ExDate | None) -> tuple[Decimal, Decimal | None]:
        """Return the shares that should be under a stop, and its price; None for no stop.

        `ex` is the coming corporate action to allow for. If it is None, no price is safe, and it
        warns of that.
        """
        position = self.store.book.positions.get(symbol)
        if position is None or position.stop is None:
            return ZERO, None
        if ex is None:
            until = "run after the open of its split"
            if self.inventory.coming_action(symbol).is_spin_off:
                until = "close of its spin-off's day"
            self.store.warn("no_stop", f"It has no stop until the {until}.", symbol)
            return ZERO, None
        return self.inventory.sellable(symbol, ex), resting_price(position.stop, position.price, ex)

    def _uncovered(self, symbol: str, ex: ExDate | None) -> tuple[Decimal, Decimal | None]:
        """Return the shares that still lack a resting stop, and the price that it should have."""
        shares, price = self._wanted_stop(symbol, ex)
        return shares - sum(stop.unfilled for stop in self.store.resting_stops(symbol)), price

    def _cover(self, symbol: str, ex: ExDate | None) -> None:
        """Place a stop under the shares that lack one, or sell them if they closed at or below it.

        `ex` is the coming corporate action to allow for. With None, no stop is placed.
        """
        shares, price = self._uncovered(symbol, ex)
        if shares <= 0 or price is None:
            return
        position, sender = self.store.book.positions[symbol], self.sender
        closed_through = position.price <= float(position.stop or 0)
        is_current = position.priced_on >= sender.last_closed and not sender.market_is_open
        whole = Decimal(int(shares))  # A fraction cannot rest in a stop.
        if closed_through and is_current and symbol not in self.store.book.frozen:
            sender.send(sender.new_order("stop_sale", symbol, shares))
        elif whole:
            self._place(sender.new_order("stop", symbol, whole, price), shares)

    def _place(self, stop: BrokerOrder, shares: Decimal) -> None:
        """Send a stop. If the open market is already below it, sell the `shares` instead."""
        sender = self.sender
        try:
            sender.send(stop)
        except StopAboveMarket:
            if not sender.market_is_open or stop.symbol in self.store.book.frozen:
                raise
            self._sell_now(stop.symbol, shares)

    def _sell_now(self, symbol: str, shares: Decimal) -> None:
        """Sell shares that have fallen below their stop, and again what a sale leaves unfilled."""
        for _ in range(_STOP_SALES):
            sale = self.sender.send(self.sender.new_order("stop_sale", symbol, shares))
            self.sender.wait_for_fill(sale)
            shares = sale.unfilled
            if sale.open or not shares:
                return
        raise ServiceError(f"The price is below it, and {shares:f} shares could not be sold.")

    def _keep_or_replace(self, stop: BrokerOrder, price: Decimal) -> bool:
        """While the market is open, move a stop to `price` if need be. False means: cancel it."""
        if self._expires_within(stop, _RENEW_AHEAD):
            return False
        return stop.stop == price or bool(self.sender.move_stop(stop, price)) or not stop.open

    def _must_cancel_tonight(self, stop: BrokerOrder, price: Decimal, ex: ExDate | None) -> bool:
        """In the evening, try to move a stop to `price`, and tell whether it must be cancelled.

        It must if it could not be moved and is about to expire, would fire on the coming ex-date,
        or is far too low with no run after the open to count on.
        """
        assert stop.stop is not None
        expiring = self._expires_within(stop, _LAST_WEEK)
        if stop.stop == price and not expiring:
            return False
        # A replacement at an unchanged price is refused.
        new = self.sender.move_stop(stop, price - tick_of(price) if stop.stop == price else price)
        if new and self._expires_within(new, _LAST_WEEK):
            self.sender.withdraw(new)
        if new or not stop.open:
            return False
        close = self.store.book.positions[stop.symbol].price
        factor = ex.scale(close) if ex else 1
        would_fire = factor < 1 and float(stop.stop * (1 + _NEAR)) >= close * factor
        if expiring or would_fire or stop.stop >= price:
            return expiring or would_fire
        if self.store.stop_was_raised(stop):
            message = (
                f"Its stop could not be raised to {price}, and stays at {stop.stop} until the run "
                "after the open."
            )
            self.store.warn("stop_waits", message, stop.symbol)
            return False
        return not self.runs_after_open and stop.stop < price * _FAR_BELOW

    def _expires_within(self, stop: BrokerOrder, days: timedelta) -> bool:
        """Tell whether a stop expires within that time. One with no known end lasts 90 days."""
        return (stop.expires or stop.day + _ASSUMED_LIFE) - self.sender.today <= days
