"""Summing a run up, and telling the observers."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import date
from decimal import Decimal
from functools import partial

from trader_core.api.cycle import BookSummary, Cycle, Problem, Trade
from trader_core.api.errors import InputError
from trader_core.api.secrets import describe
from trader_core.common.deadlines import within
from trader_core.config.build import Setup
from trader_core.deciders.rules import Desk
from trader_core.journal.decisions import FILL_KINDS
from trader_core.journal.store import Journal

_OBSERVER_SECONDS = 30


def summarise(journal: Journal, desk: Desk, day: date, first_event: int) -> BookSummary:
    book, endpoint = desk.book, desk.plan and desk.plan.endpoint
    [(decisions, faults)] = journal.rows(
        "SELECT count(*), count(fault) FROM decisions WHERE day = ? AND book = ? AND NOT retried",
        *(str(day), desk.name),
    )
    fills = journal.rows(
        "SELECT symbol, kind, shares, price FROM events WHERE id >= ? "
        f"AND book = ? AND kind IN {FILL_KINDS}",
        *(first_event, desk.name),
    )
    return BookSummary(
        name=desk.name,
        live=desk.live,
        stand_in=bool(endpoint and endpoint.model.stand_in),
        equity=book.mark.equity if book.mark and book.mark.day == day else None,
        cash=book.cash,
        positions=len(book.positions),
        decisions=decisions,
        faults=faults,
        fills=[Trade(s, kind, abs(Decimal(n)), Decimal(price)) for s, kind, n, price in fills],
        orders=[
            Trade(symbol, side, order.quantity)
            for side, orders in (("sell", book.sells), ("buy", book.buys))
            for symbol, order in orders.items()
        ],
    )


def observed(setup: Setup, today: date, run: Callable[[], Cycle]) -> Cycle:
    """Run, and tell the observers how it went, also when it could not finish."""
    try:
        cycle = run()
    except Exception as error:
        with suppress(InputError):
            _tell(setup, Cycle(today, False, [], [Problem("run_failed", describe(error))], []))
        raise
    return replace(cycle, problems=[*cycle.problems, *_tell(setup, cycle)])


def _tell(setup: Setup, cycle: Cycle) -> list[Problem]:
    problems = []
    for observer, config in setup.observers():
        try:
            within(_OBSERVER_SECONDS, partial(observer.call, cycle=cycle, config=config))
        except Exception as error:
            problems.append(
                Problem("observer_failed", f"Observer {observer.source}: {describe(error)}")
            )
    return problems
