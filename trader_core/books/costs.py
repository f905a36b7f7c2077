"""What a simulated fill costs."""

from dataclasses import dataclass
from decimal import Decimal

from trader_core.books.book import CENT, ZERO
from trader_core.books.session import to_price


@dataclass(frozen=True, slots=True)
class Costs:
    """Slippage and commission, as fractions of the amount traded."""

    slippage: float
    commission: Decimal

    def fee(self, quantity: Decimal, price: Decimal) -> Decimal:
        """Return the commission on a fill. The price must be in the account's currency."""
        return (quantity * price * self.commission).quantize(CENT) if self.commission else ZERO

    def prices(self, market: float, direction: int) -> tuple[Decimal, Decimal]:
        """Return the price that a buy (+1) or a sale (-1) gets, and the price before slippage."""
        quoted = to_price(market)
        if not self.slippage:
            return quoted, quoted
        return to_price(market * (1 + direction * self.slippage)), quoted
