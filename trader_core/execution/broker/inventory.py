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
    """Return the price at which to place a stop: lowered for the coming split or dividend `ex`.

    `close` is the last before that. The price is rounded down to a step that orders may take. It is
    never raised, as that would put it above the market.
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
        """Return how many of the book's shares no open sale covers, to sell or put under a stop.

        If the coming action `ex` is a split, the lower of the counts before and after it is used,
        unless the broker has split already. If the symbol is frozen, as the account's count differs
        from the book's, `theirs` shares are left in the account for its other owners.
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

        A sale that may or may not have reached the broker counts only where a stop beside it could
        sell shares that are not the book's.
        """
        cautious = symbol in self.disputed or bool(self.store.account.others.get(symbol))
        sales = self.store.open_for(symbol, "sell", "stop_sale")
        counted = (
            one for one in sales if one.order_id or (cautious and one.client_id in self.unknown)
        )
        return sum((broker_order.unfilled for broker_order in counted), ZERO)
