"""Estimates what model calls will cost, and gets the user's consent before a backtest makes any."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date
from decimal import Decimal

import numpy as np

from trader_core.api.errors import InputError
from trader_core.api.secrets import describe
from trader_core.books.book import Book
from trader_core.books.limits import Restrictions
from trader_core.common.problems import FatalError
from trader_core.config.setup import Endpoint, ModelBookSetup, Setup
from trader_core.deciders.decider import BookDay
from trader_core.deciders.llm.budget import Cap, total_cap
from trader_core.deciders.llm.prompts import gather_blocks, past_decisions, prompts_from
from trader_core.journal.calls import Question
from trader_core.journal.journal import Journal
from trader_core.journal.replies import ReplyStore
from trader_core.market.calendar import Calendar
from trader_core.market.view import MarketView
from trader_core.prompt.sections import Gatherer
from trader_core.prompt.size import (
    ASSUMED_REPLY_TOKENS,
    TOKENS_PER_ENTRY,
    estimated_tokens,
)

_SYMBOLS_SAMPLED = 3


@dataclass(frozen=True, slots=True)
class Estimate:
    """The most new calls that a piece of work can take, and their likely cost."""

    model: str
    calls: int
    cost: Decimal | None
    """In dollars; None where the price is unknown."""
    book: str | None = None
    sessions: int = 1
    """How many trading days the work spans."""
    remembered: int = 0
    """How many of a backtest's days lie before the model's knowledge cut-off."""

    def __str__(self) -> str:
        who = f"{self.book} ({self.model})" if self.book else self.model
        return f"{who}: {_amounts(self.calls, self.cost)}"


class Estimates(list[Estimate]):
    """One for each book of a backtest, or model of a replay. As text it has a line for each."""

    def __init__(self, estimates: Sequence[Estimate] = ()) -> None:
        super().__init__(estimates)
        self.notes: list[str] = []
        """What the work can show, and what it cannot."""

    def __str__(self) -> str:
        lines = [f"Estimate for {estimate}" for estimate in self]
        if len(self) > 1:
            calls, cost = sum(one.calls for one in self), _total([one.cost for one in self])
            lines.append(f"Total: {_amounts(calls, cost)}")
        return "\n".join([*lines, *self.notes])

    def cost_for(self, sessions: int) -> Decimal | None:
        return _total([e.cost and e.cost * sessions / e.sessions for e in self])


def _total(costs: Sequence[Decimal | None]) -> Decimal | None:
    return None if None in costs else sum(filter(None, costs), Decimal(0))


def _amounts(calls: int, cost: Decimal | None) -> str:
    dollars = "n/a (a price is not known)" if cost is None else f"about ${cost:,.2f}"
    return f"up to {calls:,} calls, cost {dollars}"


Confirm = Callable[[Estimates], bool]
"""Is shown the estimates before any money is spent. Only a result of True lets that happen."""


def require_consent(confirm: Confirm, estimates: Sequence[Estimate]) -> None:
    try:
        agreed = confirm(Estimates(estimates))
    except Exception as error:
        raise FatalError(
            str(error) if isinstance(error, InputError) else describe(error)
        ) from error
    if not isinstance(agreed, bool | np.bool_) or not agreed:
        raise FatalError("Not confirmed, so no more calls were made.")


def estimate(
    endpoint: Endpoint,
    calls: int,
    input_tokens: int,
    reply_tokens: float | None,
    book: str | None = None,
) -> Estimate:
    """`reply_tokens` is the mean length of the model's latest replies, if there are any."""
    output_tokens = round(calls * (reply_tokens or ASSUMED_REPLY_TOKENS))
    cost = endpoint.price.of(input_tokens, output_tokens) if endpoint.price else None
    return Estimate(endpoint.name, calls, cost, book)


class Consent:
    """Asks for a backtest's new calls just before the first one, when it is known what is new.

    An answer can change each later prompt of its book, so the estimate runs from there to the end.
    It also covers the other books from where their stored replies end.
    """

    def __init__(
        self,
        setup: Setup,
        markets: Callable[[date], MarketView],
        calendar: Calendar,
        days: Sequence[date],
        journal: Journal,
        replies: ReplyStore,
        confirm: Confirm,
    ) -> None:
        self._setup, self._markets, self._days = setup, markets, days
        self._journal, self._replies, self._confirm = journal, replies, confirm
        self._books = {b.name: b for b in setup.books if isinstance(b, ModelBookSetup)}
        self._due = {b.name: [d for d in days if b.is_due(d, calendar)] for b in setup.books}
        self._allowed_from: dict[str, date] = {}

    def cap(self, max_cost: Decimal | None) -> Cap | None:
        endpoints = [book.endpoint for book in self._books.values()]
        return None if max_cost is None else total_cap(max_cost, endpoints)

    def require(self, question: Question, new_today: int) -> None:
        """Raise `FatalError` unless the user agrees to this call."""
        book, today = self._books[question.book], question.day
        if book.endpoint.model.stand_in or self._allowed_from.get(book.name, date.max) <= today:
            return
        starts = {book.name: today, **dict(self._other_starts(question))}
        estimates = [
            self._estimate(
                self._books[name], start, new_today if name == book.name else None, question
            )
            for name, start in starts.items()
        ]
        require_consent(self._confirm, estimates)
        self._allowed_from |= starts

    def _other_starts(self, question: Question) -> Iterator[tuple[str, date]]:
        """Yield each other book that will need new calls, with the day of its first."""
        answered = {
            name: self._replies.answered(name, book.endpoint.record)
            for name, book in self._books.items()
        }
        # What has changed one book's prompt has likely changed the others' too.
        prompt_changed = (str(question.day), question.symbol) in answered[question.book]
        for name, book in self._books.items():
            if name == question.book or name in self._allowed_from or book.endpoint.model.stand_in:
                continue
            known = set() if prompt_changed else {day for day, _ in answered[name]}
            if start := next(
                (d for d in self._due[name] if d >= question.day and str(d) not in known), None
            ):
                yield name, start

    def _estimate(
        self, book: ModelBookSetup, start: date, on_first_day: int | None, question: Question
    ) -> Estimate:
        market = self._markets(self._days[-1])
        market = market.within(book.universe) if book.universe else market
        snapshot = market.snapshot
        rows = [snapshot.index[day] for day in self._due[book.name] if day >= start]
        columns = [snapshot.column[symbol] for symbol in market.universe]
        per_day = (snapshot.rows[np.ix_(rows, columns)] >= 0).sum(axis=1)
        per_day[0] = on_first_day or per_day[0]
        per_day = per_day.clip(max=1) if book.by_weight else per_day
        asking = Counter(day for name in self._books for day in self._due[name])
        shares = [self._setup.budget.daily_calls / asking[snapshot.days[row]] for row in rows]
        calls = int(np.minimum(per_day, np.ceil(shares)).sum())
        tokens = self._prompt_tokens(book, market) or estimated_tokens(question.prompt.messages)
        measured = self._replies.mean_output_tokens(book.endpoint.record)
        measured = TOKENS_PER_ENTRY * len(columns) if book.by_weight else measured
        cutoff = book.endpoint.model.knowledge_cutoff() or date.min
        return replace(
            estimate(book.endpoint, calls, calls * tokens, measured, book.name),
            sessions=len(rows) * book.sessions_per_decision,
            remembered=sum(day <= cutoff for day in self._days),
        )

    def _prompt_tokens(self, book: ModelBookSetup, market: MarketView) -> int | None:
        """Measure prompts of the last day, which has the most history to show."""
        sample = list(filter(market.has_bar, market.universe))
        sample = sample if book.by_weight else sample[:_SYMBOLS_SAMPLED]
        restrictions = Restrictions(book.limits, market.day, {market.day: 0}, sample)
        day = BookDay(
            book.name, Book(self._setup.cash), restrictions, market, np.zeros(0, dtype=bool), ()
        )
        try:
            past = past_decisions(day, sample, self._journal)
            blocks = gather_blocks(book.template, day, past, Gatherer())
            prompts = prompts_from(book.template, day, blocks).values()
        except (Exception, SystemExit):
            return None  # That book fails, and says why, when it decides.
        return max((estimated_tokens(prompt.messages) for prompt in prompts), default=None)
