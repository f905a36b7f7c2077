"""Option types and groups that several commands take."""

from collections.abc import Callable
from datetime import date
from decimal import Decimal, InvalidOperation
from typing import Any, TypeVar

import click

from trader_core.api.symbols import canonical_symbol

F = TypeVar("F", bound=Callable[..., Any])


class _Parsed(click.ParamType[Any]):
    def __init__(self, name: str, parse: Callable[[str], object], wanted: str) -> None:
        self.name, self._parse, self._wanted = name, parse, wanted

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(str(value))
        except (ValueError, InvalidOperation):
            self.fail(f"{value!r} is not {self._wanted}.", param, ctx)


def _day(text: str) -> date:
    if (day := date.fromisoformat(text)).year < 1900:
        raise ValueError
    return day


def _amount(text: str) -> Decimal:
    if not 0 <= (amount := Decimal(text.removeprefix("$"))) < 10**12:
        raise ValueError
    return amount


DATE = _Parsed("date", _day, "a date such as 2025-03-14")
SYMBOL = _Parsed("symbol", canonical_symbol, "a stock symbol")
AMOUNT = _Parsed("amount", _amount, "an amount such as 2.50")
ID = click.IntRange(1, 2**62)


def _all(*options: Callable[[F], F]) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


def by_book(function: F) -> F:
    help_text = "This book; repeatable."
    return click.option("--book", "books", multiple=True, metavar="NAME", help=help_text)(function)


def by_book_and_dates(function: F) -> F:
    return _all(
        by_book,
        click.option("--from", "first", type=DATE, help="From this day on."),
        click.option("--to", "last", type=DATE, help="Up to this day."),
    )(function)


def by_symbol(function: F) -> F:
    help_text = "This symbol; repeatable."
    return click.option("--symbol", "symbols", multiple=True, type=SYMBOL, help=help_text)(function)


def spends_money(function: F) -> F:
    return _all(
        click.option(
            "--max-cost", type=AMOUNT, help="Stop at this many dollars of new model calls."
        ),
        click.option("-y", "--yes", is_flag=True, help="Do not ask before spending."),
    )(function)


allowing_real_money = click.option(
    "--real-money", is_flag=True, help="Allow an account that is not a paper one."
)
