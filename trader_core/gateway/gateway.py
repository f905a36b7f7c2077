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
from trader_core.gateway.budget import BookQuestions, Cap, DailyCap, Subjects
from trader_core.gateway.client import TIMEOUTS_BEFORE_GIVING_UP, ModelClient
from trader_core.journal.calls import FROM_AN_EARLIER_ROW, FROM_THE_STORE, Answer, Purpose, Question
from trader_core.journal.journal import Journal
from trader_core.journal.replies import ReplyStore, StoredReply

log = logging.getLogger(__name__)

RequireConsent = Callable[[Question, int], None]
"""Takes a question that is about to be sent, and how many new ones its book has left that day.

It raises unless the user agrees to pay for them.
"""

LEFT_FOR_A_REPEAT = ("max_cost", "no_access", "batch_stopped")
"""The faults of the questions that a backtest or a replay has stopped before."""

_SILENT_AFTER = 1 / 30  # Of the model's timeout.
_CALLS_REMEMBERED_PER_SYMBOL = 20  # Enough for a round of that many books.


@dataclass(slots=True, eq=False)
class SentCall:
    """A model call that is on record. It is sent once its rows are committed."""

    question: Question
    client: ModelClient
    most_cost: Decimal
    journal_row: int | None
    """None for a call ahead of its turn, which only the reply store has."""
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
        self.purpose = purpose
        self.journal = journal
        self.replies = replies
        self.configs = configs
        self.total_cap = total_cap
        self._require_consent = require_consent
        self._daily_cap: DailyCap | None = None
        self._not_begun: list[BookQuestions] = []
        """The books whose turn has not come, and none of whose calls has been sent ahead."""
        self._clients: dict[str, ModelClient] = {}
        self._running: list[SentCall] = []
        self._sent_ahead: dict[str, SentCall] = {}
        """By key, the calls that were sent before their book's turn, which collects them."""
        self._taken_by: dict[int, str] = {}
        """By its row in the store, the book that each reply has served."""
        self._is_ahead = False
        self._failed_ahead: dict[tuple[str, str], Answer] = {}
        """By model and key, the calls that failed before their turn, in which that is recorded."""
        self.no_more: Decision | None = None
        """The fault of each new call from now on. Stored replies are still served."""
        self.denial: Decision | None = None
        """Why a backtest or a replay has stopped, such as a refused key or spent credit."""
        self.reached_max_cost = False
        """Whether a question has been refused in its turn because of --max-cost."""

    @property
    def has_stopped(self) -> bool:
        """Whether --max-cost or a refused key ends the command. Repeating it goes on from here."""
        return self.reached_max_cost or self.denial is not None

    def open_day(
        self, day: date, books: Sequence[BookQuestions], budget: BudgetTable, symbols: int
    ) -> None:
        """Allot the day's cap among the books, in the order of deciding, and forget any timeouts.

        A run goes on from what the day's earlier runs and dry runs have spent. A backtest starts
        each day afresh. `symbols` is the size of the universe.
        """
        bills, paid_for = [], set()
        if self.purpose == "run":
            bills = self.journal.calls.billed_on(day) + self.replies.billed_on(day)
            for one in books:
                answered = self.replies.answered(one.book, one.endpoint.record)
                paid_for |= {(one.book, subjects) for on, subjects in answered if on == str(day)}
        last_asked = self.journal.calls.last_asked(day, _CALLS_REMEMBERED_PER_SYMBOL * symbols)
        self._daily_cap = DailyCap(day, budget, bills, books, last_asked, paid_for)
        self._not_begun = list(books)
        self._clients.clear()
        self._taken_by.clear()

    def stored_groups(self, book: str, day: date, size: int) -> dict[str, list[Subjects]]:
        """Return, by book, the groups in which forecasts of that day have been asked before.

        They are those of at most `size` symbols in the reply store, and this book's in the journal.
        """
        groups = self.replies.groups_on(day, size)
        if recorded := self.journal.calls.subjects_on(book, day):
            groups[book] = recorded + groups.get(book, [])
        return groups

    def claim_stored(self, endpoint: Endpoint, question: Question) -> Answer | None:
        """Return a reply to this question that was paid for earlier, or None if there is none.

        It is in the journal or the reply store. The store is searched by what is asked: a book
        takes its own reply if it has one, and else the first that `_may_inherit` allows. No other
        book can then take that reply. A call that has failed ahead of its turn gives that fault.
        """
        failed = self._failed_ahead.get((endpoint.name, question.key))
        if answer := failed or self.journal.calls.answer_to(question):
            return answer
        book = question.book
        replies = self.replies.replies_to(question, endpoint.record)
        untaken = [reply for reply in replies if self._taken_by.get(reply.row, book) == book]
        own = [reply for reply in untaken if reply.book == book]
        usable = own or [reply for reply in untaken if self._may_inherit(book, reply)]
        if not usable:
            return None
        self._taken_by[usable[0].row] = book
        self.replies.assign(usable[0], book, self.configs.get(book))
        return usable[0].outcome.answer()

    def ask(self, endpoint: Endpoint, questions: Sequence[Question], tick: Tick) -> list[Answer]:
        """Return an answer to each question, in their order. Whatever goes wrong is a fault.

        `tick` is called once for each answer. After `open_day`, the questions must all be of the
        book whose turn it is.
        """
        client = self._client_of(endpoint)
        answers: dict[int, Answer] = {}
        waiting: dict[SentCall, int] = {}
        """The calls whose answers have not been collected, with their questions' numbers."""

        def collect() -> None:
            """Wait for a call to end, and take the answers of those that have."""
            self._wait_for_any(list(waiting) or self._running, client)
            for call in list(waiting):
                if call.answer:
                    answers[waiting.pop(call)] = call.answer
                    tick()

        unsent = []
        for number, question in self.in_the_days_order(questions):
            if call := self._sent_ahead.pop(question.key, None):
                waiting[call] = number
            else:
                unsent.append((number, question, self.claim_stored(endpoint, question)))
        self.begin_turn([one for _, one, stored in unsent if self._caps(stored)], questions)
        new = sum(stored is None for _, _, stored in unsent)

        for number, question, stored in unsent:
            while self._must_wait(client, question, stored):
                collect()
            started = self._start(client, question, stored, new)
            if isinstance(started, Answer):
                answers[number] = started
                tick()
            else:
                waiting[started] = number
            if stored is None:
                new -= 1
        while waiting:
            collect()
        self.journal.commit()
        return [answers[number] for number in range(len(questions))]

    def submit(
        self, endpoint: Endpoint, question: Question, left_today: int
    ) -> Answer | SentCall | None:
        """Answer a question, or record its call, without waiting. None says to try again later.

        The call goes out with `send_recorded`, and `collect_ended` gives it its answer.
        `left_today` is how many questions its book has left that day, with this one.
        """
        client, stored = self._client_of(endpoint), self.claim_stored(endpoint, question)
        if self._must_wait(client, question, stored):
            return None
        return self._start(client, question, stored, left_today)

    def has_room_for(self, endpoint: Endpoint, question: Question, calls: int) -> bool:
        """Tell whether the caps have room for so many calls like this, at their highest cost."""
        several = replace(question, calls_left=calls)
        return all(
            cap.has_room(endpoint, several, calls * cap.most_cost(endpoint, question))
            for cap in self._caps()
        )

    def _start(
        self, client: ModelClient, question: Question, stored: Answer | None, new_today: int
    ) -> Answer | SentCall:
        """Return a question's answer if it needs no call, and else that call, once on record."""
        if answer := self._answer_without_a_call(client, question, stored):
            return answer
        if self._require_consent and not self._is_ahead:
            self._require_consent(question, new_today)
        return self._record(client, question)

    def ask_ahead(self, endpoint: Endpoint, questions: Sequence[Question], tick: Tick) -> bool:
        """Ask questions of any days side by side, and keep the answers until their turns.

        Nothing goes into the journal until then, and the day's cap is the caller's to keep. Return
        False if some were not asked, or were left for their turn, as when the model is down.
        """
        self._daily_cap, self._is_ahead = None, True
        try:
            answers = self.ask(endpoint, questions, tick)
        finally:
            self._is_ahead = False
        is_whole = True
        for question, answer in zip(questions, answers, strict=True):
            if answer.fault and answer.call and not answer.denied:
                self.fail_ahead(endpoint, question, answer)
            elif answer.fault:
                is_whole = False
        return is_whole

    def fail_ahead(self, endpoint: Endpoint, question: Question, answer: Answer) -> None:
        """Keep the fault of a call that was made before its turn, as that question's answer."""
        self._failed_ahead[endpoint.name, question.key] = replace(answer, call=None)

    def submission_of(self, endpoint: Endpoint, question: Question) -> int | None:
        """Return the row of a batch that is still out and will answer this question, or None."""
        for batch, reply in self.replies.awaited(question, endpoint.record):
            if reply.book == question.book or self._may_inherit(question.book, reply):
                return batch
        return None

    def _may_inherit(self, book: str, reply: StoredReply) -> bool:
        """Tell whether a book may take over the reply of another, as it does when it is renamed.

        It may if the other has left the config, or if this book now has the very tables that the
        other had then. Otherwise it asks for itself, so that a twin shows the model's noise.
        """
        if reply.book not in self.configs:
            return True
        return self.configs.get(book) == reply.config != self.configs[reply.book]

    def _client_of(self, endpoint: Endpoint) -> ModelClient:
        """Return the day's client for a model, which is made on first use."""
        if endpoint.name not in self._clients:
            self._clients[endpoint.name] = ModelClient(endpoint)
        return self._clients[endpoint.name]

    def begin_turn(self, open_calls: Sequence[Question], questions: Sequence[Question]) -> None:
        """Tell the day's cap that the book of `questions` is next, and will make `open_calls`."""
        if self._daily_cap and questions:
            book = questions[0].book
            self._daily_cap.begin_turn(book, open_calls)
            self._not_begun = [
                one for one in self._not_begun if self._daily_cap.is_after(one, book)
            ]

    def in_the_days_order(self, questions: Sequence[Question]) -> list[tuple[int, Question]]:
        """Return (index, question) pairs, sorted as the day's cap serves them, if there is one."""
        numbered = list(enumerate(questions))
        if cap := self._daily_cap:
            numbered.sort(key=lambda one: cap.rank(one[1].book, one[1].subjects))
        return numbered

    def _caps(self, stored: Answer | None = None) -> list[Cap]:
        """Return the caps that a new call, or the reuse of this stored reply, must fit into.

        A stored reply is free, but counts against a backtest's day, so that a repeat is the same.
        """
        caps: list[Cap | None] = []
        if stored is None:
            caps = [self._daily_cap, self.total_cap]
        elif self.purpose == "backtest":
            caps = [self._daily_cap]
        return [cap for cap in caps if cap]

    def _full_cap(
        self, endpoint: Endpoint, question: Question, stored: Answer | None, under_way: Decimal
    ) -> Cap | None:
        """Return the first cap that has no room for the question; None if all have."""
        caps = self._caps(stored)
        return next((cap for cap in caps if not cap.has_room(endpoint, question, under_way)), None)

    def _must_wait(self, client: ModelClient, question: Question, stored: Answer | None) -> bool:
        """Tell whether a running call must end before this question is sent, reused or refused.

        That is so if the model is at its `concurrency` or may be down, and if a cap has no room
        while the running calls count at their highest cost. `stored` is its earlier reply, if any.
        """
        busy = [call for call in self._running if call.client is client]
        if busy and (len(busy) >= client.settings.concurrency or client.timeouts_in_a_row):
            return True
        if not self._running:
            return False
        only_others_run = all(call.question.book != question.book for call in self._running)
        if only_others_run and self._full_cap(client.endpoint, question, stored, Decimal(0)):
            return False  # However cheap they turn out, it is refused. So it need not wait.
        return bool(self._full_cap(client.endpoint, question, stored, _under_way(self._running)))

    def _answer_without_a_call(
        self, client: ModelClient, question: Question, stored: Answer | None
    ) -> Answer | None:
        """Return the stored reply, or a fault if the question may not be sent. Else return None."""
        if cap := self._full_cap(client.endpoint, question, stored, _under_way(self._running)):
            return self._refusal(cap.refuse(question))
        if stored:
            return self._reuse(client.endpoint, question, stored)
        fault = self.no_more or client.given_up
        return self._refusal(fault) if fault else None

    def _refusal(self, fault: Decision) -> Answer:
        """Return the answer of a question that is not asked, and note it if that ends the command.

        Ahead of its turn it only ends the asking, so that the days with replies are still traded.
        """
        if fault.fault in LEFT_FOR_A_REPEAT:
            if self._is_ahead:
                self.no_more = fault
            elif fault.fault == "max_cost":
                self.reached_max_cost = True
            else:
                self.denial = fault
        return Answer(fault=fault)

    def _reuse(self, endpoint: Endpoint, question: Question, answer: Answer) -> Answer:
        """Charge a stored reply to its caps, and copy it to the journal unless it is from there.

        An agent's is copied even then, so that each of its conversations is whole.
        """
        if (answer.call is None or question.parent) and not self._is_ahead:
            source = FROM_AN_EARLIER_ROW if answer.call else FROM_THE_STORE
            row = self.journal.calls.add(question, self.purpose, endpoint.record, reused=source)
            answer = replace(answer, call=row)
            self.journal.calls.finish(answer)
        for cap in self._caps(answer):
            cap.count_call(question)
            cap.charge(endpoint, question, answer)
        return answer

    def _record(self, client: ModelClient, question: Question) -> SentCall:
        """Count a new call against the caps, and write it to the reply store and the journal.

        It is not sent until `send_recorded`.
        """
        endpoint = client.endpoint
        most_cost = Decimal(0)
        for cap in self._caps():
            cap.count_call(question)
            most_cost = max(most_cost, cap.most_cost(endpoint, question))
        store_row = self.replies.add(question, endpoint.record, self.configs.get(question.book))
        if store_row:
            self._taken_by[store_row] = question.book
        journal_row = None
        if not self._is_ahead:
            journal_row = self.journal.calls.add(question, self.purpose, endpoint.record)
        call = SentCall(question, client, most_cost, journal_row, store_row)
        self._running.append(call)
        return call

    def send_recorded(self) -> None:
        """Commit the journal, which also lets `halt` write, and start the calls recorded in it."""
        self.journal.commit()
        for call in self._running:
            if call.future is None:
                question = call.question
                log.debug("Asking about %s for %s", " ".join(question.subjects), question.book)
                call.future = call.client.start(question.prompt)

    def _wait_for_any(self, calls: Sequence[SentCall], client: ModelClient) -> None:
        """Wait until a call has ended and is stored, unless one of these has been already.

        If they are slow to end in a run, later books' calls are sent meanwhile.
        """
        self.send_recorded()
        if any(call.answer for call in calls):
            return
        if self.purpose == "run" and self._not_begun and _works_in_parallel(client):
            futures = _futures_of(calls)
            silence = client.settings.timeout_seconds * _SILENT_AFTER
            if not wait(futures, silence, FIRST_COMPLETED).done:
                self._send_ahead(until=futures)
        wait(_futures_of(self._running), return_when=FIRST_COMPLETED)
        self.collect_ended()

    def collect_ended(self) -> None:
        """Store and commit the answer of each call that has ended."""
        ended = [(c, c.future.result()) for c in self._running if c.future and c.future.done()]
        # Replies come last, so that one among them ends a row of timeouts.
        for call, answer in sorted(ended, key=lambda one: bool(one[1].reply)):
            self._finish(call, replace(answer, call=call.journal_row or call.store_row))
        self.journal.commit()

    def _finish(self, call: SentCall, answer: Answer) -> None:
        """Store an ended call's answer, and take its cost off the caps.

        A refused key or spent credit stops a backtest or a replay.
        """
        endpoint = call.client.endpoint
        if call.store_row:
            self.replies.finish(call.store_row, answer)
        if call.journal_row:
            self.journal.calls.finish(answer)
        call.answer = answer
        self._running.remove(call)
        call.client.count(answer)
        for cap in self._caps():
            cap.charge(endpoint, call.question, answer)
        if answer.fault and answer.denied and self.purpose != "run" and not self.no_more:
            reason = (
                f"Stopped: check the key and the credit of [models.{endpoint.name}], and repeat "
                f"the command to go on from here. {answer.fault.reason}"
            )
            self.no_more = Decision.faulted("no_access", reason)
            self._refusal(self.no_more)

    def _send_ahead(self, until: Sequence[Future[Any]]) -> None:
        """Send each later book's first calls before its turn, up to its model's `concurrency`.

        Models that all hang then cost one timeout together. It stops as soon as one of `until`
        ends, so that the deciding book's orders wait for no other book's prompts.
        """
        assert self._daily_cap
        for later in list(self._not_begun):
            client = self._client_of(later.endpoint)
            free = client.settings.concurrency - sum(c.client is client for c in self._running)
            if free <= 0 or not _works_in_parallel(client) or client.is_struggling:
                continue
            building = later.build_ahead()
            if wait([building, *until], return_when=FIRST_COMPLETED).done != {building}:
                return
            self._not_begun.remove(later)
            ranked = (question for _, question in self.in_the_days_order(building.result()))
            new = [one for one in ranked if not self.claim_stored(later.endpoint, one)]
            if new:
                self._daily_cap.expect(later.book, new)
            for question in new[:free]:
                if not self._daily_cap.has_room_ahead(question, _under_way(self._running)):
                    break
                self._sent_ahead[question.key] = self._record(client, question)
            self.send_recorded()


def _works_in_parallel(client: ModelClient) -> bool:
    """Tell whether the model's `concurrency` is at least the timeouts after which it is given up.

    One round of calls then shows that it hangs. A lower concurrency stands for a server that takes
    calls in turn, and must get no others.
    """
    return bool(client.settings.concurrency >= TIMEOUTS_BEFORE_GIVING_UP)


def _under_way(calls: Iterable[SentCall]) -> Decimal:
    """Return the most that these unfinished calls can cost."""
    return sum((call.most_cost for call in calls), Decimal(0))


def _futures_of(calls: Iterable[SentCall]) -> list[Future[Answer]]:
    """Return the futures of those calls that have been sent."""
    return [call.future for call in calls if call.future]
