"""The decider for a strategy that asks a model, and what all such deciders share."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property, partial
from typing import Any, NamedTuple

from trader_core.api.decision import DECISION_SCHEMA, Decision
from trader_core.api.plugin import at_default
from trader_core.books.sizing import Proposal
from trader_core.common.deadlines import in_background, within
from trader_core.common.json_text import digest
from trader_core.common.problems import FatalError, Problems
from trader_core.common.progress import Progress, silently
from trader_core.config.schema import BudgetTable
from trader_core.config.setup import Endpoint, ModelBookSetup
from trader_core.deciders.decider import BookDay
from trader_core.deciders.llm.budget import Cap, DailyCap, Demand
from trader_core.deciders.llm.client import BeforeCall, ModelClient
from trader_core.deciders.llm.prompts import (
    Fingerprint,
    Past,
    changed_wording,
    fingerprints_of,
    gather_blocks,
    missing_section,
    past_decisions,
    prompts_from,
)
from trader_core.deciders.rules import RuleDecider
from trader_core.journal.calls import Answer, Purpose, Question
from trader_core.journal.journal import Journal
from trader_core.journal.replies import ReplyStore
from trader_core.market.view import MarketView
from trader_core.prompt.sections import Gatherer
from trader_core.prompt.template import ALL_SYMBOLS, BOOK_KEYS

_PLANNING_SECONDS = 30
_ROUNDS = 20  # Calls remembered for each symbol, enough for a round of that many books.


class _Prepared(NamedTuple):
    """A book's questions of one day, and its answers where no question can be put."""

    questions: list[Question]
    answers: dict[str, Answer]


class _Waiting(NamedTuple):
    """A book whose turn has not come."""

    endpoint: Endpoint
    start_preparing: Callable[[], Future[_Prepared]]
    questions: Callable[[], Sequence[Question]]
    """Returns those that may be sent, once they are prepared."""


@dataclass(slots=True)
class _ModelDay:
    """What the books share for one day. None of it outlasts the day, as no daily run's does."""

    market: MarketView
    cap: DailyCap
    gatherer: Gatherer = field(default_factory=Gatherer)
    clients: dict[str, ModelClient] = field(default_factory=dict)
    waiting: dict[str, _Waiting] = field(default_factory=dict)
    preparing: Future[_Prepared] | None = None
    """The prompts of a waiting book, which another thread builds."""


@dataclass(slots=True)
class ModelSession:
    """What the books that ask a model share during one command."""

    purpose: Purpose
    journal: Journal
    replies: ReplyStore
    budget: BudgetTable
    problems: Problems
    progress: Progress = silently
    stops: Sequence[Cap] = ()
    """The caps that end the command."""
    before_call: BeforeCall | None = None
    _today: _ModelDay | None = None

    def day_of(self, market: MarketView) -> _ModelDay:
        if self._today is None or self._today.market.feeds is not market.feeds:
            self._today = _ModelDay(market, self._daily_cap(market))
        return self._today

    def begin_turn(self, day: BookDay) -> None:
        """Wait for any prompts that are being built, since the books share the day's blocks."""
        today = self.day_of(day.market)
        today.waiting.pop(day.name, None)
        if today.preparing:
            wait([today.preparing])

    def ask(
        self, endpoint: Endpoint, market: MarketView, questions: Sequence[Question]
    ) -> list[Answer]:
        today = self.day_of(market)
        client = self._client(today, endpoint)
        # A server that takes one call at a time would make this model wait behind the others.
        may_overlap = self.purpose == "run" and client.works_in_parallel and today.waiting
        when_silent = partial(self._start_others, today, client) if may_overlap else None
        with self.progress(f"Asking {endpoint.name}", len(questions)) as tick:
            return client.ask(questions, tick, self.before_call, when_silent)

    def _client(self, today: _ModelDay, endpoint: Endpoint) -> ModelClient:
        if endpoint.name not in today.clients:
            caps = [today.cap, *self.stops]
            today.clients[endpoint.name] = ModelClient(endpoint, self.journal, self.replies, caps)
        return today.clients[endpoint.name]

    def _start_others(self, today: _ModelDay, silent: ModelClient) -> None:
        """Start on the later books' models, so that models that all hang cost one timeout.

        This ends as soon as the silent model answers, so that its book's orders wait for no other.
        """

        def fits(question: Question) -> bool:
            under_way = sum((client.under_way for client in today.clients.values()), Decimal(0))
            return today.cap.has_room_early(question, under_way)

        for book in today.waiting.values():
            if (client := self._client(today, book.endpoint)).can_start_early:
                today.preparing = book.start_preparing()
                if not silent.is_silent_until(today.preparing):
                    return
                client.start_early(book.questions(), fits)

    def prepaid(self, book: str, endpoint: Endpoint, market: MarketView) -> set[str]:
        """Return the symbols for which the day's cap has been charged already, by a dry run."""
        answered = (
            () if self.purpose == "backtest" else self.replies.answered(book, endpoint.record)
        )
        return {symbol for day, symbol in answered if day == str(market.day)}

    def _daily_cap(self, market: MarketView) -> DailyCap:
        """A run goes on from the day's earlier runs and dry runs.

        A backtest starts each day afresh, and counts stored replies, so that a repeat is the same.
        """
        budget, afresh = self.budget, self.purpose == "backtest"
        sources = () if afresh else (self.journal.calls, self.replies)
        costs = [Decimal(cost or 0) for source in sources for cost in source.billed_on(market.day)]
        left = budget.daily_cost - sum(costs), budget.daily_calls - len(costs)
        last_asked = self.journal.calls.last_asked(market.day, _ROUNDS * len(market.universe))
        return DailyCap(*left, last_asked, counts_stored=afresh)


class ModelDecider(RuleDecider):
    """Works as a rule's decider does, but first gets the model's advice on each symbol."""

    reads_history = True

    def __init__(self, book: ModelBookSetup, session: ModelSession) -> None:
        super().__init__(book)
        self._template, self._endpoint, self._session = book.template, book.endpoint, session
        self._early: Future[_Prepared] | None = None
        self._fingerprints: list[Fingerprint] | None = None

    def announce(self, day: BookDay) -> None:
        (held, at_most), market = self._may_ask_about(day), day.market
        today, exactly = self._session.day_of(market), partial(self._needing_a_call, day)
        today.cap.announce(day.name, Demand(self._endpoint, held, at_most, exactly, today.cap.turn))
        today.waiting[day.name] = _Waiting(
            self._endpoint, partial(self._start_preparing, day), self._early_questions
        )
        self._early = None

    def propose(self, day: BookDay) -> list[Proposal]:
        self._session.begin_turn(day)
        symbols = self._flagged(day)
        answers = self._answers(day, symbols)
        proposals = self._propose(day, symbols, {s: a.decision for s, a in answers.items()})
        for proposal in proposals:
            if answer := answers.get(proposal.symbol):
                proposal.call = answer.call
        return proposals

    def describe(self) -> dict[str, Any]:
        template = self._template
        schema = template.reply_schema()
        return {
            "strategy": template.strategy.stamp(),
            "settings": template.strategy.config.model_dump(mode="json", exclude=BOOK_KEYS),
            "model": self._endpoint.record,
            "template_id": template.id,
            "stamps": template.stamps(),
            "sections": template.record()["sections"],
            "defaults": {
                "settings": at_default(template.strategy.config),
                "model": at_default(self._endpoint.model.config),
                "sections": [at_default(slot.section.config) for slot in template.slots],
            },
            **({} if schema == DECISION_SCHEMA else {"schema": digest(schema)}),
        }

    def _may_ask_about(self, day: BookDay) -> tuple[set[str], set[str]]:
        """Return the symbols that the cap serves first, and all that it might be asked for."""
        held, market = set(day.book.positions), day.market
        unsettled = {*market.universe, *held}.difference(day.settled)
        return held, set(filter(market.has_bar, unsettled))

    def _answers(self, day: BookDay, symbols: Sequence[str]) -> dict[str, Answer]:
        symbols = self._to_ask_about(day, symbols)
        if self._wording_fault:
            return dict.fromkeys(symbols, Answer(None, self._wording_fault))
        questions, answers = self._prepared_early() or self._prepare(
            day, past_decisions(day, symbols, self._session.journal)
        )
        replies = self._session.ask(self._endpoint, day.market, questions)
        return answers | {q.symbol: reply for q, reply in zip(questions, replies, strict=True)}

    def _needing_a_call(self, day: BookDay) -> set[str]:
        """Return the symbols that this book will ask about. An earlier book is waiting for this."""
        try:
            symbols = set() if self._wording_fault else set(self._plan(day))
        except FatalError:
            raise
        except Exception:
            return set()  # It fails again, and says why, when it decides.
        symbols = {ALL_SYMBOLS} if symbols and self._template.is_of_a_portfolio else symbols
        return symbols - self._session.prepaid(day.name, self._endpoint, day.market)

    def _plan(self, day: BookDay) -> list[str]:
        """Return the symbols to ask about. Raise if the strategy fails, or takes too long."""

        def wanted() -> list[str]:
            self._template.instructions()
            self._template.reply_schema()
            return self._to_ask_about(day, self._flagged(day))

        return within(_PLANNING_SECONDS, wanted)

    def _to_ask_about(self, day: BookDay, symbols: Sequence[str]) -> list[str]:
        return [symbol for symbol in symbols if not self._study_error(day.market, symbol)]

    @cached_property
    def _wording_fault(self) -> Decision | None:
        fingerprints = self._fingerprints or fingerprints_of(self._template)
        fault = changed_wording(fingerprints, self._session.journal)
        self._session.journal.commit()  # Gathering is slow, and `halt` must be able to write.
        return fault

    def _start_preparing(self, day: BookDay) -> Future[_Prepared]:
        """Build the prompts before this book's turn, on a thread that touches no journal."""
        if self._early is None:
            symbols = {*day.market.universe, *day.book.positions}
            past = past_decisions(day, symbols, self._session.journal)

            def prepare() -> _Prepared:
                self._fingerprints = fingerprints_of(self._template)
                return self._prepare(day, {symbol: past[symbol] for symbol in self._plan(day)})

            self._early = in_background(prepare)
        return self._early

    def _prepared_early(self) -> _Prepared | None:
        """Return None after an error too. That comes again, and is named, in the book's turn."""
        return self._early.result() if self._early and not self._early.exception() else None

    def _early_questions(self) -> Sequence[Question]:
        prepared = self._prepared_early()
        return prepared.questions if prepared and not self._wording_fault else ()

    def _prepare(self, day: BookDay, past: Past) -> _Prepared:
        session, market, template = self._session, day.market, self._template
        gatherer, answers, questions = session.day_of(market).gatherer, {}, []
        gathered = gather_blocks(template, day, past, gatherer)
        for symbol, blocks in gathered.items():
            for failure in market.feeds.of(symbol).failures:
                session.problems.warn("feed_failed", failure, symbol=symbol)
            for name, block in blocks.items():
                if block.failed:
                    message = f"Section {name}: {block.error}"
                    session.problems.warn("section_failed", message, symbol=symbol)
            if fault := missing_section(template, blocks):
                answers[symbol] = Answer(None, fault)
        complete = {symbol: blocks for symbol, blocks in gathered.items() if symbol not in answers}
        for symbol, prompt in prompts_from(template, day, complete).items():
            key = f"{day.name}/{market.day}/{symbol}"
            questions.append(Question(key, session.purpose, day.name, market.day, symbol, prompt))
        turn, held = session.day_of(market).cap.turn, day.book.positions
        questions.sort(key=lambda q: () if q.symbol in held else turn(q.symbol))
        return _Prepared(questions, answers)
