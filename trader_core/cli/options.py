"""Option types and groups that several commands take."""

from collections.abc import Callable
from datetime import date
from decimal import Decimal, InvalidOperation
from typing import Any, TypeVar

import click

from trader_core.api.symbols import canonical_symbol

F = TypeVar("F", bound=Callable[..., Any])


class _ParsedType(click.ParamType[Any]):
    """An option type that parses text with a function, and says what was `wanted` if it fails."""

    def __init__(self, name: str, parse: Callable[[str], object], wanted: str) -> None:
        self.name = name
        self._parse = parse
        self._wanted = wanted

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        """Parse an option's text, or fail with what it should have been."""
        try:
            return self._parse(str(value))
        except (ValueError, InvalidOperation):
            self.fail(f"{value!r} is not {self._wanted}.", param, ctx)


def _parse_day(text: str) -> date:
    """Return the date of ISO text. Raise ValueError for one before 1900."""
    day = date.fromisoformat(text)
    if day.year < 1900:
        raise ValueError
    return day


def _parse_amount(text: str) -> Decimal:
    """Return the amount in "2.50" or "$2.50". Raise ValueError if it is negative or absurd."""
    amount = Decimal(text.removeprefix("$"))
    if not 0 <= amount < 10**12:
        raise ValueError
    return amount


DATE = _ParsedType("date", _parse_day, "a date such as 2025-03-14")
SYMBOL = _ParsedType("symbol", canonical_symbol, "a stock symbol")
AMOUNT = _ParsedType("amount", _parse_amount, "an amount such as 2.50")
ID = click.IntRange(1, 999_999_999)


def _combine_options(*options: Callable[[F], F]) -> Callable[[F], F]:
    """Return one decorator that adds all these options, in this order."""

    def decorate(function: F) -> F:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


def by_book(function: F) -> F:
    """Add the repeatable option --book to a command."""
    help_text = "This book; repeatable."
    return click.option("--book", "books", multiple=True, metavar="NAME", help=help_text)(function)


def by_book_and_dates(function: F) -> F:
    """Add the options --book, --from and --to to a command."""
    return _combine_options(
        by_book,
        click.option("--from", "first", type=DATE, help="From this day on."),
        click.option("--to", "last", type=DATE, help="Up to this day."),
    )(function)


def by_symbol(function: F) -> F:
    """Add the repeatable option --symbol to a command."""
    help_text = "This symbol; repeatable."
    return click.option("--symbol", "symbols", multiple=True, type=SYMBOL, help=help_text)(function)


def spends_money(function: F) -> F:
    """Add the options --max-cost and --yes to a command that may call a model."""
    return _combine_options(
        click.option(
            "--max-cost", type=AMOUNT, help="Stop at this many dollars of new model calls."
        ),
        click.option("-y", "--yes", is_flag=True, help="Do not ask before spending."),
    )(function)


allowing_real_money = click.option(
    "--real-money", is_flag=True, help="Allow an account that is not a paper one."
)
