"""Writes amounts of money and prices, each with its currency."""

from decimal import Decimal

from trader_core.api import fmt

Amount = str | Decimal | float | None


def amount(value: Amount, unit: str | None) -> str:
    """Format money as "$1,234.50" or "1,234.50 EUR". None gives "n/a"."""
    return fmt.ABSENT if value is None else _in(f"{float(value):z,.2f}", unit)


def bill(value: Amount, unit: str | None = "USD") -> str:
    """Format what models cost as `amount` does, but a part of a cent as "under $0.01"."""
    if value is not None and 0 < float(value) < 0.01:
        return f"under {amount(0.01, unit)}"
    return amount(value, unit)


def money(value: Decimal, unit: str | None = None) -> str:
    """Format a cost for a sentence: as `bill` does, but without cents from 100 up."""
    unit = unit or "USD"
    return _in(fmt.count(value), unit) if abs(value) >= 100 else bill(value, unit)


def exact_bill(dollars: Amount) -> str:
    """Format what one call cost, to four decimals or else to two significant digits."""
    if dollars is None:
        return fmt.ABSENT
    cost = Decimal(dollars)
    return f"${cost:.{max(4, 1 - cost.adjusted()) if cost else 4}f}"


def price(value: Amount, unit: str | None) -> str:
    """Format a price as `fmt.price` does, with its currency. Under 0.1 it has four digits."""
    if value is not None and 0 < float(value) < 0.1:
        return _in(f"{Decimal(f'{float(value):.4g}'):f}", unit)
    return fmt.ABSENT if value is None else _in(fmt.price(value), unit)


def _in(figure: str, unit: str | None) -> str:
    if unit == "USD":
        return f"-${figure[1:]}" if figure.startswith("-") else f"${figure}"
    return f"{figure} {unit}" if unit else figure
