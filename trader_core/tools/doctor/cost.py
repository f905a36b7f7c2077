"""Checks what a day's model calls cost, and how small a skill they can show."""

import math
from decimal import Decimal

from trader_core.analysis.multiplicity import expected_tests, judged_in
from trader_core.analysis.performance import Performance
from trader_core.analysis.power import calls_a_day
from trader_core.analysis.scoring import FEWEST_SYMBOLS
from trader_core.config.build import Builder
from trader_core.config.setup import ModelBookSetup
from trader_core.gateway.estimates import Estimates
from trader_core.journal.journal import Journal
from trader_core.prompt.size import full_tokens
from trader_core.report.amounts import money
from trader_core.report.power import cut_by_the_cap, describe_power, describe_yearly_cost
from trader_core.report.running_cost import (
    asked_in_a_run,
    daily_estimates,
    model_books,
    yearly_cost,
)
from trader_core.tools.doctor.checks import CheckWarning, build_books


def check_daily_cost(builder: Builder, journal: Journal) -> str:
    """Estimate a run's calls and cost at full price, and warn if `[budget]` is short for them."""
    budget = builder.tables.budget
    books = build_books(builder, builder.book_names)
    estimates = daily_estimates(builder, books, journal)
    summary = "; ".join(map(str, estimates)) or "no book asks a model"
    calls = sum(one.calls for one in estimates)
    cost = sum((one.cost or 0 for one in estimates), Decimal(0))
    forecasts = [book for book in model_books(books) if book.is_a_forecast and not book.is_an_agent]
    most = Decimal(0)
    if any(book.endpoint.uses_batches for book in forecasts):
        most = sum((_most_cost(builder, book) for book in forecasts), most)
    needed = []
    if calls > budget.daily_calls:
        needed.append(f"daily_calls = {calls}")
    if max(cost, most) > budget.daily_cost:
        needed.append(f"daily_cost = {math.ceil(max(cost, most) * 100) / 100:g}")
    advice = f"Set at least {' and '.join(needed)}"
    if not fits_the_budget(builder, estimates):
        raise CheckWarning(
            f"{summary}. That is over [budget], so some symbols would go unasked. {advice}"
        )
    if needed:
        raise CheckWarning(
            f"{summary}. With the longest replies, the forecasts could cost {money(most)} a day. "
            f"[budget] has no room for that, so a backtest cannot send all in one batch. {advice}"
        )
    return summary


def check_skill(builder: Builder, journal: Journal) -> str:
    """Return sentences on the smallest skill that the config's number of symbols can show.

    Warn if they are too few for a score, or if `[budget]` leaves some of them unasked.
    """
    books = build_books(builder, builder.book_names)
    symbols = max(map(builder.most_symbols, builder.book_names))
    fewest = asked_in_a_run(builder, books)
    asked = symbols if fewest is None else fewest
    recorded = [Performance.load(journal, name) for name in journal.books.names()]
    tests = judged_in(journal, recorded) | expected_tests(books)
    if not tests:
        return "no book gives outlooks, so there is no skill to score"
    sentences = [
        cut_by_the_cap(asked, symbols) if asked < symbols else None,
        describe_power(min(asked, symbols), len(tests), bool(builder.tables.universe.sectors)),
        describe_yearly_cost(yearly_cost(builder, books, journal)),
    ]
    finding = " ".join(filter(None, sentences))
    if asked < max(symbols, FEWEST_SYMBOLS):
        raise CheckWarning(finding)
    return finding


def fits_the_budget(builder: Builder, day: Estimates) -> bool:
    """Tell whether `[budget]` has room for a day's calls, at their likely cost."""
    budget = builder.tables.budget
    return (
        sum(one.calls for one in day) <= budget.daily_calls
        and sum(one.cost or 0 for one in day) <= budget.daily_cost
    )


def _most_cost(builder: Builder, book: ModelBookSetup) -> Decimal:
    """Return what the cap reserves for a forecast's day: full prompts and the longest replies."""
    price = book.endpoint.price
    if not price:
        return Decimal(0)
    tokens = full_tokens(book.template, builder.symbols_in_a_call(book.name))
    each = price.of(tokens, book.endpoint.model.config.max_tokens, cache_write_tokens=tokens)
    return each * calls_a_day(book, builder.most_symbols(book.name))
