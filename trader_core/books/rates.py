"""Exchange rates, by which a book values what it holds in other currencies."""

import math
from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from functools import cached_property

BUY_RATE_CORRECTED, SALE_RATE_CORRECTED = "rate:buy", "rate:sale"
"""The cause of a correction that puts a day's trades in a symbol at a corrected rate."""


@dataclass(frozen=True)
class Rates:
    """The daily exchange rates that turn foreign prices into the account's currency."""

    currencies: Mapping[str, str] = field(default_factory=dict)
    """The currency of each symbol that is not priced in the account's."""
    known: Mapping[str, Mapping[date, Decimal]] = field(default_factory=dict)
    """What one unit of a currency is in the account's, on each session that has a rate."""
    account: str | None = None
    """The account's currency."""

    def of(self, symbol: str, day: date) -> Decimal | None:
        """Return the symbol's latest rate up to that day, or NaN before the first.

        None means that the symbol is priced in the account's currency.
        """
        if (currency := self.currencies.get(symbol)) is None:
            return None
        days = self._days.get(currency, [])
        at = bisect_right(days, day)
        return self.known[currency][days[at - 1]] if at else Decimal("NaN")

    def factor(self, symbol: str, day: date) -> float:
        """Return the symbol's rate on that day as a float; 1 if it needs none."""
        rate = self.of(symbol, day)
        return 1.0 if rate is None else float(rate)

    def lacks(self, symbol: str, day: date) -> bool:
        """Tell whether the symbol needs a rate, and has none of that very session."""
        return symbol in self.currencies and day not in self.known.get(self.currencies[symbol], ())

    def price(self, price: Decimal, symbol: str, day: date) -> Decimal:
        """Convert a symbol's price to the account's currency, at that day's rate."""
        return price * (self.of(symbol, day) or 1) if symbol in self.currencies else price

    def over(self, recorded: "Rates") -> "Rates":
        """Return these rates, filled in with the `recorded` ones on the days that they lack."""
        known = {
            currency: {**recorded.known.get(currency, {}), **self.known.get(currency, {})}
            for currency in {*self.known, *recorded.known}
        }
        return Rates(self.currencies, known, self.account)

    def changed_since(self, recorded: "Rates", last: date) -> list[date]:
        """Return the days up to `last` with a rate that is not the one that was `recorded`."""
        days = {
            day
            for currency, earlier in recorded.known.items()
            for day, rate in self.known.get(currency, {}).items()
            if day <= last and earlier.get(day) != rate
        }
        return sorted(days)

    @cached_property
    def _days(self) -> dict[str, list[date]]:
        """The days that have a rate, in order, by currency."""
        return {currency: sorted(by_day) for currency, by_day in self.known.items()}


def is_rate_correction(cause: str | None) -> bool:
    """Tell whether an event's `cause` says that it puts trades at a corrected exchange rate."""
    return cause in (BUY_RATE_CORRECTED, SALE_RATE_CORRECTED)


def converted(amount: Decimal, rate: Decimal | None) -> Decimal:
    """Return an amount in the account's currency, to the cent. With no rate it is unchanged."""
    if rate is None:
        return amount
    if math.isnan(rate):
        raise ArithmeticError("an amount cannot be booked before its currency's first rate")
    return (amount * rate).quantize(Decimal("0.01"))
