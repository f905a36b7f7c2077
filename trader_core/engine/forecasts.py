"""Asks a backtest's forecasts about all its days at once, before any book trades.

A forecast's prompt shows no book, so it depends on nothing that the simulation does.
"""

from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from decimal import Decimal
from functools import partial

import numpy as np

from trader_core.books.book import Book
from trader_core.books.limits import Restrictions
from trader_core.common.alarm import keeping_the_alarm
from trader_core.common.progress import Progress
from trader_core.config.schema import BudgetTable
from trader_core.config.setup import Endpoint, ModelBookSetup, Setup
from trader_core.deciders.decider import BookDay, Decider
from trader_core.deciders.model_advisor import ModelAdvisors
from trader_core.engine.consent import BacktestConsent
from trader_core.engine.market_data import MarketData
from trader_core.gateway.ahead import AheadOfTurn
from trader_core.gateway.batches import BatchDesk
from trader_core.gateway.budget import BuiltCalls, within_the_day
from trader_core.journal.calls import Question
from trader_core.market.view import MarketView


class ForecastsAhead:
    """Builds the prompts of a backtest's forecasts, and gets their replies into the reply store."""

    def __init__(
        self, setup: Setup, data: MarketData, days: Sequence[date], advisors: ModelAdvisors
    ) -> None:
        """`days` are those to decide on.

        A stand-in, which stores nothing, is asked in its turn. So is an agent.
        """
        self._setup = setup
        self._data = data
        self._days = days
        self._advisors = advisors
        self._books = [
            book
            for book in setup.in_order_of_deciding
            if isinstance(book, ModelBookSetup)
            and book.is_a_forecast
            and not (book.stand_in or book.is_an_agent)
        ]
        self._answered: set[date] = set()
        """The days on which no question is left to ask."""

    def ask(
        self,
        deciders: Mapping[str, Decider],
        desk: BatchDesk,
        consent: BacktestConsent,
        progress: Progress,
    ) -> None:
        """Build every prompt, and have those without a reply asked, once the user agrees."""
        if not self._books:
            return
        with progress("Building prompts", len(self._days)) as tick, keeping_the_alarm():
            for day in self._days:
                self._build(self._data.at_close(day), deciders)
                tick()
        gateway, budget = self._advisors.gateway, self._setup.budget
        consent.asked_ahead = [book.name for book in self._books]

        def require_consent() -> None:
            """Ask the user about all the calls that the day's cap on their number allows."""
            most = self._unanswered(budget.model_copy(update={"daily_cost": Decimal("inf")}))
            consent.require_ahead(q for model, q in most if not gateway.submission_of(model, q))

        asking = AheadOfTurn(
            gateway, desk, partial(self._unanswered, budget), progress, require_consent
        )
        asking.ask([book.endpoint for book in self._books])

    def _build(self, market: MarketView, deciders: Mapping[str, Decider]) -> None:
        """Build the questions of each forecast that is due on the market's day."""
        due = []
        for book in self._books:
            if book.is_due(market.day, self._data.calendar):
                own = market.within(book.universe)
                numbers = self._data.calendar.number
                restrictions = Restrictions(book.limits, market.day, numbers, own.universe)
                held = np.zeros(len(market.snapshot.symbols), dtype=bool)
                day = BookDay(book.name, Book(), restrictions, own, held, settled=())
                due.append((deciders[book.name], day))
        self._advisors.build_before_their_day(due)

    def _unanswered(self, budget: BudgetTable) -> Iterator[tuple[Endpoint, Question]]:
        """Yield, day by day, the questions that have no reply and fit the day's cap."""
        stored = self._advisors.gateway.claim_stored
        for day in self._days:
            if day not in self._answered:
                books = list(self._calls_on(day))
                left = list(within_the_day(day, budget, books, stored))
                if not left:
                    self._answered.add(day)
                yield from left

    def _calls_on(self, day: date) -> Iterator[BuiltCalls]:
        """Yield each forecast's questions of a day, in the order of deciding."""
        for book in self._books:
            if built := self._advisors.prebuilt.get(book.name, day):
                goes_first = book.name in self._advisors.served_first
                symbols = {s for question in built.questions for s in question.subjects}
                yield BuiltCalls(
                    book.name, book.endpoint, symbols if goes_first else set(), built.questions
                )
