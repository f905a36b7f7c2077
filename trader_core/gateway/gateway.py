"""Answers questions from stored replies or from a model, within the caps, and records each call."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, replace
from datetime import date
from decimal import Decimal
from typing import Any

from trader_core.api.decision import Decision
from trader_core.common.progress import Tick
from trader_core.config.schema import BudgetTable
from trader_core.config.setup import Endpoint
from trader_core.gateway.budget import BookQuestions, Cap, DailyCap, most_cost_of
from trader_core.gateway.client import TIMEOUTS_BEFORE_GIVING_UP, ModelClient
from trader_core.journal.calls import Answer, Purpose, Question
from trader_core.journal.journal import Journal
from trader_core.journal.replies import ReplyStore, StoredReply

log = logging.getLogger(__name__)

RequireConsent = Callable[[Question, int], None]
"""Takes a question that is about to be sent, and how many new ones its book has left that day.

It raises unless the user agrees to pay for them.
"""

LEFT_FOR_A_REPEAT = ("max_cost", "no_access")
"""The faults of the questions that a backtest or a replay has stopped before."""

_GIVEN_UP = Decision.faulted("timeout", "Not asked: the model timed out again and again.")
_SILENT_AFTER = 1 / 30  # Of the model's timeout.
_CALLS_REMEMBERED_PER_SYMBOL = 20  # Enough for a round of that many books.


@dataclass(slots=True, eq=False)
class _SentCall:
    """A call that is on record. It is sent as soon as that record is committed."""

    question: Question
    client: ModelClient
    most_cost: Decimal
    journal_row: int
    store_row: int | None
    future: Future[Answer] | None = None
    answer: Answer | None = None
    """Set once it has ended and has been stored."""


class Gateway:
    """The only way to a model during one command.

    Calls run on threads, but only the thread that uses the gateway touches the journal and the
    reply store. A request is committed before it is sent, and a reply as it is collected.
    """

    def __init__(
        self,
        purpose: Purpose,
        journal: Journal,
        replies: ReplyStore,
        configs: Mapping[str, str],
        total_cap: Cap | None = None,
        require_consent: RequireConsent | None = None,
    ) -> None:
        """`configs` has a hash of each book's tables in the config, by its name."""
        self._purpose = purpose
        self._journal = journal
        self._replies = replies
        self._configs = configs
        self._total_cap = total_cap
        self._require_consent = require_consent
        self._daily_cap: DailyCap | None = None
        self._later_books: list[BookQuestions] = []
        self._clients: dict[str, ModelClient] = {}
        self._running: list[_SentCall] = []
        self._sent_ahead: dict[str, _SentCall] = {}
        """By key, calls that were sent before their book's turn. No cap counts them until then."""
        self._taken_by: dict[int, str] = {}
        """By its row in the store, the book that each reply has served."""
        self.denial: Decision | None = None
        """Why a backtest or a replay asks no more: a key was refused, or its credit is spent."""

    @property
    def reached_max_cost(self) -> bool:
        return bool(self._total_cap and self._total_cap.reached)

    @property
    def has_stopped(self) -> bool:
        """Whether the command should end here, and leave the rest for its repeat."""
        return self.reached_max_cost or self.denial is not None

    def open_day(
        self, day: date, books: Sequence[BookQuestions], budget: BudgetTable, symbols: int
    ) -> None:
        """Allot the day's cap among the books, in the order of deciding, and forget any timeouts.

        A run goes on from what the day's earlier runs and dry runs have spent. A backtest starts
        each day afresh. `symbols` is the size of the universe.
        """
        costs, paid_for = [], set()
        if self._purpose == "run":
            costs = self._journal.calls.billed_on(day) + self._replies.billed_on(day)
            for one in books:
                answered = self._replies.answered(one.book, one.endpoint.record)
                paid_for |= {(one.book, subjects) for on, subjects in answered if on == str(day)}
        self._daily_cap = DailyCap(
            budget.daily_cost - sum(Decimal(cost or 0) for cost in costs),
            budget.daily_calls - len(costs),
            books,
            self._journal.calls.last_asked(day, _CALLS_REMEMBERED_PER_SYMBOL * symbols),
            paid_for,
        )
        self._later_books = list(books)
        self._clients.clear()
        self._taken_by.clear()

    def stored_answer(self, endpoint: Endpoint, question: Question) -> Answer | None:
        """Return the reply that has been paid for already, from the journal or the reply store.

        The store is searched by what is asked, so a renamed book finds its replies. A book takes
        its own if it has one, and else the first that belongs to no other book.
        """
        if answer := self._journal.calls.answer_to(question):
            return answer
        book = question.book
        replies = self._replies.replies_to(question, endpoint.record)
        own = [reply for reply in replies if reply.book == book]
        free = [reply for reply in replies if not self._belongs_to_another(reply, book)]
        if not own and not free:
            return None
        chosen = (own or free)[0]
        self._taken_by[chosen.row] = book
        return chosen.outcome.answer()

    def ask(self, endpoint: Endpoint, questions: Sequence[Question], tick: Tick) -> list[Answer]:
        """Return an answer to each question, in their order. Whatever goes wrong is a fault.

        On a day that was opened, these must be all the questions of one book.
        """
        client = self._client_of(endpoint)
        answers: dict[int, Answer] = {}
        waiting: dict[_SentCall, int] = {}
        """The calls that have been counted but not yet charged, with their questions' numbers."""

        def collect() -> None:
            for call, answer in self._wait_for_any(list(waiting), client):
                self._charge(call, answer)
                answers[waiting.pop(call)] = answer
                tick()

        unsent = []
        for number, question in self._begin_turn(questions):
            if call := self._sent_ahead.pop(question.key, None):
                self._count(question, self._caps())
                waiting[call] = number
            else:
                unsent.append((number, question, self.stored_answer(endpoint, question)))
        new = sum(stored is None for _, _, stored in unsent)

        for number, question, stored in unsent:
            caps = self._caps(for_a_stored_reply=stored is not None)
            while waiting and (
                _is_busy(client, waiting) or _full_cap(caps, endpoint, question, waiting)
            ):
                collect()
            if answer := self._answer_without_a_call(client, question, stored, caps, waiting):
                answers[number] = answer
                tick()
            else:
                if self._require_consent:
                    self._require_consent(question, new)
                self._count(question, caps)
                waiting[self._record(client, question)] = number
            if stored is None:
                new -= 1
        while waiting:
            collect()
        self._journal.commit()
        return [answers[number] for number in range(len(questions))]

    def _belongs_to_another(self, reply: StoredReply, book: str) -> bool:
        """Tell whether a stored reply is another book's, so that a twin shows the model's noise.

        It is if it has served an earlier book. It also is if the book that paid for it is in the
        config, and is unchanged or is this book's twin.
        """
        if self._taken_by.get(reply.row, book) != book:
            return True
        payer = self._configs.get(reply.book)
        return payer is not None and payer in (reply.config, self._configs.get(book))

    def _client_of(self, endpoint: Endpoint) -> ModelClient:
        """Return the day's client for a model, which is made on first use."""
        if endpoint.name not in self._clients:
            self._clients[endpoint.name] = ModelClient(endpoint)
        return self._clients[endpoint.name]

    def _begin_turn(self, questions: Sequence[Question]) -> list[tuple[int, Question]]:
        """Tell the day's cap whose turn it is. Return the questions, numbered, in its order."""
        if not (self._daily_cap and questions):
            return list(enumerate(questions))
        book = questions[0].book
        self._daily_cap.begin_turn(book, questions)
        names = [one.book for one in self._later_books]
        del self._later_books[: names.index(book) + 1]
        return self._in_the_days_order(questions)

    def _in_the_days_order(self, questions: Sequence[Question]) -> list[tuple[int, Question]]:
        """Return the questions, each with its number, as the day's cap ranks them."""
        assert self._daily_cap
        rank = self._daily_cap.rank
        return sorted(enumerate(questions), key=lambda one: rank(one[1].book, one[1].subjects))

    def _caps(self, *, for_a_stored_reply: bool = False) -> list[Cap]:
        """Return the caps that a question must fit into.

        A stored reply is free, but counts against a backtest's day, so that a repeat is the same.
        """
        caps: list[Cap | None] = []
        if not for_a_stored_reply:
            caps = [self._daily_cap, self._total_cap]
        elif self._purpose == "backtest":
            caps = [self._daily_cap]
        return [cap for cap in caps if cap]

    def _answer_without_a_call(
        self,
        client: ModelClient,
        question: Question,
        stored: Answer | None,
        caps: Sequence[Cap],
        waiting: Iterable[_SentCall],
    ) -> Answer | None:
        """Return the stored reply, or a fault if the question may not be sent. Else return None."""
        if cap := _full_cap(caps, client.endpoint, question, waiting):
            return Answer(fault=cap.refuse(question))
        if stored:
            return self._reuse(client.endpoint, question, stored, caps)
        if self.denial:
            return Answer(fault=self.denial)
        return Answer(fault=_GIVEN_UP) if client.has_given_up else None

    def _reuse(
        self, endpoint: Endpoint, question: Question, answer: Answer, caps: Sequence[Cap]
    ) -> Answer:
        """Charge a stored reply to the caps, and copy it to the journal unless it is from there."""
        self._count(question, caps)
        for cap in caps:
            cap.charge(endpoint, question, answer)
        if answer.call is None:
            row = self._journal.calls.add(question, self._purpose, endpoint.record, reused=True)
            answer = replace(answer, call=row)
            self._journal.calls.finish(answer)
        return answer

    def _count(self, question: Question, caps: Sequence[Cap]) -> None:
        """Take one call off each of these caps."""
        for cap in caps:
            cap.count_call(question)

    def _charge(self, call: _SentCall, answer: Answer) -> None:
        """Take an ended call's cost off the caps. If it was denied, stop a backtest or a replay."""
        endpoint = call.client.endpoint
        for cap in self._caps():
            cap.charge(endpoint, call.question, answer)
        if answer.fault and answer.denied and self._purpose != "run" and not self.denial:
            reason = (
                f"Stopped: check the key and the credit of [models.{endpoint.name}], and repeat "
                f"the command to go on from here. {answer.fault.reason}"
            )
            self.denial = Decision.faulted("no_access", reason)

    def _record(self, client: ModelClient, question: Question) -> _SentCall:
        """Write a new call to the reply store and the journal. `_send_recorded` sends it."""
        endpoint = client.endpoint
        store_row = self._replies.add(question, endpoint.record, self._configs.get(question.book))
        if store_row:
            self._taken_by[store_row] = question.book
        longest = most_cost_of(endpoint, question)
        likely = [cap.likely_cost(endpoint, question) for cap in self._caps()]
        journal_row = self._journal.calls.add(question, self._purpose, endpoint.record)
        call = _SentCall(question, client, max([longest, *likely]), journal_row, store_row)
        self._running.append(call)
        return call

    def _send_recorded(self) -> None:
        """Commit the journal, which also lets `halt` write, and start the calls recorded in it."""
        self._journal.commit()
        for call in self._running:
            if call.future is None:
                question = call.question
                log.debug("Asking about %s for %s", " ".join(question.subjects), question.book)
                call.future = call.client.start(question.prompt)

    def _wait_for_any(
        self, calls: Sequence[_SentCall], client: ModelClient
    ) -> list[tuple[_SentCall, Answer]]:
        """Wait until some of these calls to the model have ended, and return their answers."""
        self._send_recorded()
        if self._purpose == "run" and self._later_books and _works_in_parallel(client):
            futures = _futures_of(calls)
            silence = client.settings.timeout_seconds * _SILENT_AFTER
            if not wait(futures, silence, FIRST_COMPLETED).done:
                self._send_ahead(until=futures)
        while not (ended := [(call, call.answer) for call in calls if call.answer]):
            self._store_ended_calls()
        return ended

    def _store_ended_calls(self) -> None:
        """Wait until any call ends, and commit the answer of each that has."""
        done = wait(_futures_of(self._running), return_when=FIRST_COMPLETED).done
        ended = [
            (call, call.future.result())
            for call in self._running
            if call.future and call.future in done
        ]
        # Replies come last, so that one among them ends a row of timeouts.
        for call, answer in sorted(ended, key=lambda one: bool(one[1].reply)):
            call.answer = replace(answer, call=call.journal_row)
            if call.store_row:
                self._replies.finish(call.store_row, call.answer)
            self._journal.calls.finish(call.answer)
            call.client.count(answer)
            self._running.remove(call)
        self._journal.commit()

    def _send_ahead(self, until: Sequence[Future[Any]]) -> None:
        """Send one round of calls to each later book's untried model, while this one is silent.

        Models that all hang then cost one timeout together. It stops as soon as one of `until`
        ends, so that the deciding book's orders wait for no other book's prompts.
        """
        assert self._daily_cap
        for later in self._later_books:
            client = self._client_of(later.endpoint)
            if client.calls_started or not _works_in_parallel(client):
                continue
            building = later.build_ahead()
            if wait([building, *until], return_when=FIRST_COMPLETED).done != {building}:
                return
            ranked = (question for _, question in self._in_the_days_order(building.result()))
            new = [one for one in ranked if not self.stored_answer(later.endpoint, one)]
            for question in new[: client.settings.concurrency]:
                if not self._daily_cap.has_room_ahead(question, _under_way(self._running)):
                    break
                self._sent_ahead[question.key] = self._record(client, question)
            self._send_recorded()


def _is_busy(client: ModelClient, waiting: Mapping[_SentCall, int]) -> bool:
    """Tell whether the next call must wait: all places are taken, or the model may be down."""
    return len(waiting) >= client.settings.concurrency or client.timeouts_in_a_row > 0


def _works_in_parallel(client: ModelClient) -> bool:
    """Tell whether one round of calls is enough to show that the model hangs.

    A lower concurrency stands for a server that takes calls in turn, and must get no others.
    """
    return bool(client.settings.concurrency >= TIMEOUTS_BEFORE_GIVING_UP)


def _full_cap(
    caps: Sequence[Cap], endpoint: Endpoint, question: Question, waiting: Iterable[_SentCall]
) -> Cap | None:
    """Return the first cap that has no room for the question beside the unfinished calls."""
    under_way = _under_way(waiting)
    return next((cap for cap in caps if not cap.has_room(endpoint, question, under_way)), None)


def _under_way(calls: Iterable[_SentCall]) -> Decimal:
    """Return the most that these unfinished calls can cost."""
    return sum((call.most_cost for call in calls), Decimal(0))


def _futures_of(calls: Iterable[_SentCall]) -> list[Future[Answer]]:
    return [call.future for call in calls if call.future]
