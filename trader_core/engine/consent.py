"""Gets the user's consent to a backtest's new model calls, with an estimate of their cost."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import date
from statistics import fmean

import numpy as np

from trader_core.books.book import Book
from trader_core.books.limits import Restrictions
from trader_core.config.setup import ModelBookSetup, Setup
from trader_core.deciders.decider import BookDay
from trader_core.deciders.prompts import gather_blocks, past_decisions, prompts_from
from trader_core.engine.market_data import MarketData
from trader_core.gateway.estimates import (
    AgentsWork,
    Confirm,
    Estimate,
    agents_estimate,
    estimate,
    require_consent,
)
from trader_core.journal.calls import Question
from trader_core.journal.journal import Journal
from trader_core.journal.replies import ReplyStore
from trader_core.market.view import MarketView
from trader_core.prompt.sections import Gatherer
from trader_core.prompt.size import estimated_tokens, tokens_per_symbol
from trader_core.prompt.template import Layout

_SYMBOLS_SAMPLED = 3


class BacktestConsent:
    """Asks the user to agree to a backtest's new model calls, just before the first is sent.

    Only then is it known which have no stored reply. An answer can change each later prompt of its
    book, so the estimate runs from there to the end. It also covers the other books from where
    their stored replies end.
    """

    def __init__(
        self,
        setup: Setup,
        data: MarketData,
        days: Sequence[date],
        journal: Journal,
        replies: ReplyStore,
        confirm: Confirm,
    ) -> None:
        self._setup = setup
        self._data = data
        self._days = days
        self._journal = journal
        self._replies = replies
        self._confirm = confirm
        self._books = {book.name: book for book in setup.model_books}
        self._due = {
            name: [day for day in days if book.is_due(day, data.calendar)]
            for name, book in self._books.items()
        }
        self._allowed_from: dict[str, date] = {}
        self._retrying: set[str] = set()
        """The weekly books that have asked off their schedule, which no estimate had foreseen."""
        self.asked_ahead: Collection[str] = ()
        """The forecasts whose prompts are all built beforehand, so that their calls are known."""

    def require(self, question: Question, new_today: int) -> None:
        """Raise `FatalError` unless the user has agreed to this call, or does so now.

        `new_today` is how many calls without a stored reply the book has left that day, with this
        one.
        """
        book, today = self._books[question.book], question.day
        is_allowed = self._allowed_from.get(book.name, date.max) <= today
        if today not in self._due[book.name] and book.name not in self._retrying:
            self._retrying.add(book.name)
            is_allowed = False
        if not book.real_endpoints or is_allowed:
            return
        others = dict(self._other_books_starts(question))
        estimates = [self._estimate(book, today, question, new_today)]
        estimates += [self._estimate(self._books[n], day, question) for n, day in others.items()]
        require_consent(self._confirm, estimates, self._days)
        self._allowed_from |= {book.name: today, **others}

    def require_ahead(self, calls: Iterable[Question]) -> None:
        """Raise `FatalError` unless the user agrees to the forecasts' new calls, which these are.

        The estimate also covers the other books, from where their stored replies end.
        """
        sizes: dict[str, list[tuple[date, int, int]]] = {}
        first = None
        for question in calls:
            first = first or question
            size = question.day, estimated_tokens(question.prompt.messages), len(question.subjects)
            sizes.setdefault(question.book, []).append(size)
        if first:
            others = dict(self._other_books_starts(first))
            estimates = [self._estimate_ahead(self._books[n], own) for n, own in sizes.items()]
            estimates += [self._estimate(self._books[n], day, first) for n, day in others.items()]
            require_consent(self._confirm, estimates, self._days)
            self._allowed_from |= {name: own[0][0] for name, own in sizes.items()} | others

    def _estimate_ahead(
        self, book: ModelBookSetup, calls: Sequence[tuple[date, int, int]]
    ) -> Estimate:
        """Estimate a forecast's calls, given each one's day, input tokens and count of symbols."""
        endpoint, template = book.endpoint, book.template
        each = self._replies.tokens_per_outlook(endpoint.record, template.reply_schema())
        each = each or tokens_per_symbol(template.record())
        reply = each * fmean(symbols for _, _, symbols in calls)
        found = estimate(endpoint, [(tokens, 1) for _, tokens, _ in calls], reply, book.name)
        return found.at_batch_price(endpoint)

    def _other_books_starts(self, question: Question) -> Iterator[tuple[str, date]]:
        """Yield each other book that will need new calls, with the day of its first."""
        answered = {
            name: self._replies.answered(name, book.endpoint.record)
            for name, book in self._books.items()
        }
        # What has changed one book's prompt has likely changed the others' too.
        prompt_changed = (str(question.day), question.subjects) in answered[question.book]
        for name, book in self._books.items():
            if name == question.book or name in self._allowed_from or not book.real_endpoints:
                continue
            if name in self.asked_ahead:
                continue
            known = set() if prompt_changed else {day for day, _ in answered[name]}
            new = [day for day in self._due[name] if day >= question.day and str(day) not in known]
            if new:
                yield name, new[0]

    def _estimate(
        self, book: ModelBookSetup, start: date, question: Question, on_first_day: int | None = None
    ) -> Estimate:
        """Estimate a book's calls from `start` on, within its share of each day's cap.

        Books with prompts of one layout share alike. Others may take little, and are left out.

        `on_first_day` is their number on that day, if known. `question` stands in for the book's
        prompts if those cannot be measured.
        """
        days = [start, *(day for day in self._due[book.name] if day > start)]
        symbols = np.array([len(self._data.symbols_of(book, day)) for day in days])
        market = self._data.at_close(self._days[-1]).within(book.universe)
        sample = self._data.symbols_of(book, market.day)
        reply_tokens: float | None
        if book.template.layout is Layout.ONE_SYMBOL:
            per_day = symbols
            sample = sample[:_SYMBOLS_SAMPLED]
            reply_tokens = self._replies.mean_output_tokens(book.endpoint.record)
        else:
            size = min(book.template.group_size or math.inf, max(int(symbols.max()), 1))
            per_day = np.ceil(symbols / size)
            sample = sample[: int(size)]
            reply_tokens = tokens_per_symbol(book.template.record()) * size

        per_day[0] = on_first_day or per_day[0]
        alike = [n for n, one in self._books.items() if one.template.layout is book.template.layout]
        books_asking = Counter(day for name in alike for day in self._due[name])
        shares = [self._setup.budget.daily_calls / max(books_asking[day], 1) for day in days]
        calls = int(np.minimum(per_day, np.ceil(shares)).sum())
        tokens = self._prompt_tokens(book, market, sample)
        tokens = tokens or estimated_tokens(question.prompt.messages)
        if book.is_an_agent:
            decisions = int(per_day.sum())
            each = 1 if book.template.layout is Layout.ONE_SYMBOL else len(sample)
            work = AgentsWork(decisions, each, tokens, reply_tokens)
            measured, most = (
                self._replies.measured(book.template.id),
                book.strategy.config.max_calls,
            )
            whole = agents_estimate(book.endpoints, work, measured, most, book.name)
            return whole.cut_to(self._setup.budget.daily_calls * len(days))
        return estimate(book.endpoint, [(tokens, calls)], reply_tokens, book.name)

    def _prompt_tokens(
        self, book: ModelBookSetup, market: MarketView, symbols: Sequence[str]
    ) -> int | None:
        """Estimate the tokens of the longest prompt on these symbols, for a book with only cash.

        It is None if no prompt can be built.
        """
        restrictions = Restrictions(book.limits, market.day, {market.day: 0}, symbols)
        held = np.zeros(0, dtype=bool)
        day = BookDay(book.name, Book(self._setup.cash), restrictions, market, held, settled=())
        try:
            past = past_decisions(day, symbols, self._journal)
            blocks = gather_blocks(book.template, day, past, Gatherer())
            prompts = prompts_from(book.template, day, blocks)
        except (Exception, SystemExit):
            return None  # That book fails, and says why, when it decides.
        return max((estimated_tokens(prompt.messages) for prompt in prompts), default=None)
