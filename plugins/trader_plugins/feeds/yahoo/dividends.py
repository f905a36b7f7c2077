"""Dividends in the unit of the price. Yahoo states some in another currency."""

from collections.abc import Iterable, Mapping
from datetime import date
from decimal import Decimal

_MINOR_UNITS = {
    "GBp": ("GBP", 100),
    "GBX": ("GBP", 100),
    "ZAc": ("ZAR", 100),
    "ZAC": ("ZAR", 100),
    "ILA": ("ILS", 100),
    "KWF": ("KWD", 1000),
}
_ROUNDING = 0.001

Payment = tuple[date, float, str | None]
"""An ex-date, an amount, and its currency if one is stated."""


def in_price_units(
    payments: Iterable[Payment], priced_in: str | None
) -> tuple[dict[date, float], dict[date, str]]:
    """Return each day's cash per share, and a warning where it needs an exchange rate."""
    dividends: dict[date, float] = {}
    warnings = {}
    price_currency, price_units = _currency_and_units(priced_in)
    for day, amount, paid_in in payments:
        currency, units = _currency_and_units(paid_in or priced_in)
        if currency == price_currency:
            converted = float(Decimal(str(amount)) * price_units / units)
            dividends[day] = dividends.get(day, 0) + converted
        else:
            warnings[day] = (
                f"Yahoo states a dividend of {amount:g} {paid_in}, but prices in "
                f"{priced_in or 'no named currency'}, so it is not credited."
            )
    return dividends, warnings


def with_capital_gains(
    dividends: Mapping[date, float], gains: Mapping[date, float]
) -> dict[date, float]:
    """Return each day's whole payment. A dividend includes that day's gains, if it can."""
    paid = dict(dividends)
    for day, amount in gains.items():
        if (dividend := paid.get(day, 0)) < amount - _ROUNDING:
            paid[day] = dividend + amount
    return paid


def _currency_and_units(code: str | None) -> tuple[str | None, int]:
    return _MINOR_UNITS.get(code or "", (code, 1))
