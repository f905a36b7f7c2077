"""How many of the book's shares can be sold or protected at the broker, now and after the open."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from decimal import ROUND_DOWN, Decimal

from trader_core.books.book import CENT, ZERO, scale_price, split_shares
from trader_core.books.session import ExDate
from trader_core.execution.broker.order_store import OrderStore


def tick_of(price: Decimal) -> Decimal:
    """Return the smallest step that an order's price may take at this level."""
    return CENT if price >= 1 else Decimal("0.0001")


def resting_price(stop: Decimal | None, close: float, ex: ExDate) -> Decimal | None:
    """Lower a stop for a coming ex-date, and round it down to the tick.

    It is never raised, as that would put it above the market.
    """
    factor = ex.scale(close)
    scaled = scale_price(stop, factor) if 0 < factor < 1 else stop
    return None if scaled is None else scaled.quantize(tick_of(scaled), ROUND_DOWN)


@dataclass(frozen=True, slots=True)
class Inventory:
    """Counts the book's shares that are free to be sold, or put under a stop, at the broker."""

    store: OrderStore
    disputed: Mapping[str, Decimal]
    """For each frozen symbol, the broker's shares less the book's."""
    coming: Mapping[str, ExDate]
    """What takes effect at the next open."""
    split_early: Collection[str]
    """The symbols whose coming split the broker has applied already."""
    unknown: Collection[str]
    """The client ids whose fate is unknown."""

    def coming_action(self, symbol: str) -> ExDate:
        """Return the symbol's corporate action at the next open; an empty one if it has none."""
        return self.coming.get(symbol, ExDate())

    def sellable(self, symbol: str, ex: ExDate, theirs: Decimal = ZERO) -> Decimal:
        """Return the book's shares that no open sale covers, and that exist before and after `ex`.

        If the symbol is frozen, that leaves `theirs` in the account for its other owners.
        """
        shares = self.store.book.shares(symbol)
        if symbol in self.disputed:
            shares += min(self.disputed[symbol] - theirs, ZERO)
        after = split_shares(shares, ex)
        return (after if symbol in self.split_early else min(shares, after)) - self._in_open_sales(
            symbol
        )

    def _in_open_sales(self, symbol: str) -> Decimal:
        """Return the shares that open sales have yet to sell.

        A sale of unknown fate counts only where a stop beside it could sell others' shares.
        """
        cautious = symbol in self.disputed or bool(self.store.account.others.get(symbol))
        sales = self.store.open_for(symbol, "sell", "stop_sale")
        counted = (
            one for one in sales if one.order_id or (cautious and one.client_id in self.unknown)
        )
        return sum((broker_order.unfilled for broker_order in counted), ZERO)
