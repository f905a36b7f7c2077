"""Estimates what daily runs of some books cost, at full price and before any prompt is built."""

import math
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal

from trader_core.analysis.metrics import TRADING_DAYS
from trader_core.analysis.power import calls_a_day, fewest_asked
from trader_core.config.build import Builder
from trader_core.config.setup import BookSetup, Endpoint, ModelBookSetup
from trader_core.gateway.estimates import AgentsWork, Estimate, Estimates, agents_estimate, estimate
from trader_core.journal.journal import Journal
from trader_core.journal.replies import ReplyStore
from trader_core.prompt.size import tokens_per_symbol, usual_tokens
from trader_core.prompt.template import Layout


def daily_estimates(builder: Builder, books: Sequence[BookSetup], journal: Journal) -> Estimates:
    """Estimate one deciding day's calls and their full cost, for each book that asks a model."""
    return Estimates([_daily_estimate(builder, book, journal) for book in model_books(books)])


def twin_estimate(builder: Builder, book: ModelBookSetup, endpoint: Endpoint) -> Estimate:
    """Estimate one day's calls of the blind twin of one of a book's models, and their full cost."""
    twin = replace(book, template=book.blind_template(endpoint), endpoint=endpoint)
    return _daily_estimate(builder, twin, None)


def yearly_cost(builder: Builder, books: Sequence[BookSetup], journal: Journal) -> Decimal | None:
    """Estimate a year of runs in dollars, under the cap on calls; None if a price is unknown."""
    cost = daily_estimates(builder, books, journal).cost_for(TRADING_DAYS)
    asked = asked_in_a_run(builder, books)
    if cost is None or asked is None:
        return cost
    return cost * asked / max(builder.most_symbols(book.name) for book in model_books(books))


def asked_in_a_run(builder: Builder, books: Sequence[BookSetup]) -> int | None:
    """Return the fewest symbols that the daily cap on calls leaves a book; None if it cuts none."""
    counts = {book.name: builder.most_symbols(book.name) for book in books}
    live = builder.tables.live
    sources = builder.with_sources([live])[1:] if live and live in counts else []
    return fewest_asked(model_books(books), counts, sources, builder.tables.budget.daily_calls)


def model_books(books: Sequence[BookSetup]) -> list[ModelBookSetup]:
    """Return those of the books that ask a model."""
    return [book for book in books if isinstance(book, ModelBookSetup)]


def _daily_estimate(builder: Builder, book: ModelBookSetup, journal: Journal | None) -> Estimate:
    """Estimate the calls and the full cost of one day on which the book decides."""
    symbols = builder.most_symbols(book.name)
    calls = calls_a_day(book, symbols)
    in_a_call = symbols / calls
    reply_tokens: float | None
    if journal and book.template.layout is Layout.ONE_SYMBOL:
        reply_tokens = journal.calls.mean_output_tokens(book.endpoint.record)
    else:
        reply_tokens = tokens_per_symbol(book.template.record()) * in_a_call
    tokens = usual_tokens(book.template, math.ceil(in_a_call))
    if journal and book.is_an_agent:
        with ReplyStore(builder.reply_store, "backtest", on_error=lambda message: None) as replies:
            measured = replies.measured(book.template.id)
        work, most = (
            AgentsWork(calls, in_a_call, tokens, reply_tokens),
            book.strategy.config.max_calls,
        )
        one = agents_estimate(book.endpoints, work, measured, most, book.name)
    else:
        one = estimate(book.endpoint, [(tokens, calls)], reply_tokens, book.name)
    return replace(one, sessions=book.sessions_per_decision)
