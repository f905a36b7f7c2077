"""A whole book, as plugins see it."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Literal, NamedTuple, Protocol

from trader_core.api.bars import Series
from trader_core.api.decision import Holding


class PendingOrder(NamedTuple):
    """An order that waits for the next open."""

    symbol: str
    side: Literal["buy", "sell"]
    quantity: Decimal
    value: Decimal
    """What its shares were worth at the close that it was decided on."""


class Portfolio(Protocol):
    """A read-only view of one book, at the close that is decided on."""

    @property
    def cash(self) -> Decimal:
        """The book's cash, in the account's currency."""

    @property
    def equity(self) -> Decimal:
        """The cash plus the value of all holdings, in the account's currency."""

    @property
    def peak(self) -> Decimal:
        """The highest value in `curve`."""

    @property
    def curve(self) -> Series:
        """Its equity at each close so far, scaled so that no deposit or withdrawal shows in it."""

    @property
    def holdings(self) -> Mapping[str, Holding]:
        """The positions, by symbol."""

    @property
    def orders(self) -> Sequence[PendingOrder]:
        """The orders that wait for the next open.

        A guard that reviews a buy also sees today's sales, and the buys that rank above it.
        """

    def value(self, symbol: str) -> Decimal:
        """Return what a holding is worth at its last close; 0 if it is not held."""

    def price(self, symbol: str) -> Decimal:
        """Return a holding's last close, in the currency of its own prices."""

    def currency(self, symbol: str | None = None) -> str | None:
        """Return the currency of a symbol's prices or, without a symbol, of the account.

        It is None while the account and all symbols share one currency.
        """
