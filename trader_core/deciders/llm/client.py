"""Puts questions to a model: in parallel, within the caps, and never twice."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import replace
from decimal import Decimal
from functools import partial
from itertools import islice, product, takewhile
from typing import Any, NamedTuple

from trader_core.api.decision import Decision
from trader_core.api.errors import AccessDenied
from trader_core.api.fmt import one_line
from trader_core.api.model import Reply, Request
from trader_core.api.secrets import describe, redact, redact_parts
from trader_core.common.deadlines import DeadlinePassed, in_background, within
from trader_core.common.progress import Tick
from trader_core.config.setup import Endpoint
from trader_core.deciders.llm.budget import Cap, cost_of
from trader_core.journal.calls import Answer, Question
from trader_core.journal.journal import Journal
from trader_core.journal.replies import ReplyStore
from trader_core.prompt.reply import MAX_REPLY_CHARS

log = logging.getLogger(__name__)

BeforeCall = Callable[[Question, int], None]
"""Takes a question that is about to be sent, and how many new ones remain with it. It may raise."""

_GRACE_SECONDS = 1  # Lets a plugin's own timeout, which knows more, come first.
_TIMEOUTS_BEFORE_GIVING_UP = 3
_GIVEN_UP = Decision.faulted("timeout", "Not asked: the model timed out again and again.")
_SILENT_AFTER = 1 / 30  # Of the timeout.
_WORTH_ONE_MORE_TRY = "schema_enforcement_failed"


class _Pending(NamedTuple):
    """A call that is under way."""

    question: Question
    most: Decimal
    store_row: int | None


class ModelClient:
    """Asks one model, and gives up on it after three timeouts in a row.

    Only the calling thread touches the journal and the reply store.
    """

    def __init__(
        self, endpoint: Endpoint, journal: Journal, replies: ReplyStore, caps: Sequence[Cap]
    ) -> None:
        self._endpoint, self._journal, self._replies, self._caps = endpoint, journal, replies, caps
        self._timeouts_in_a_row = 0
        self._last_reply = -math.inf
        self._pending: dict[Future[Answer], _Pending] = {}
        self._unsent: dict[Future[Answer], Callable[[], Answer]] = {}
        self._early: dict[str, dict[Future[Answer], _Pending]] = {}
        """By book, the calls that were sent before its turn. No cap has counted them yet."""

    @property
    def under_way(self) -> Decimal:
        """The most that the calls which have not been collected can cost."""
        groups = self._pending, *self._early.values()
        return sum((call.most for calls in groups for call in calls.values()), Decimal(0))

    @property
    def can_start_early(self) -> bool:
        """Tell whether it is idle and untried, and one round of calls would show that it hangs."""
        is_untried = self._last_reply == -math.inf and not self._timeouts_in_a_row
        return self.works_in_parallel and is_untried and not self._pending and not self._early

    @property
    def works_in_parallel(self) -> bool:
        return bool(self._endpoint.model.config.concurrency >= _TIMEOUTS_BEFORE_GIVING_UP)

    def stored_answer(self, question: Question) -> Answer | None:
        found = self._journal.calls.answer_to(question)
        return found or self._replies.answer_to(question, self._endpoint.record)

    def start_early(self, questions: Sequence[Question], fits: Callable[[Question], bool]) -> None:
        """Send a book's first round of calls now. `ask` collects them in that book's turn."""
        new = (question for question in questions if not self.stored_answer(question))
        for question in takewhile(fits, islice(new, self._endpoint.model.config.concurrency)):
            self._early.setdefault(question.book, {}).update(self._record(question))
        self._send_recorded()

    def ask(
        self,
        questions: Sequence[Question],
        tick: Tick,
        before_call: BeforeCall | None = None,
        when_silent: Callable[[], None] | None = None,
    ) -> list[Answer]:
        """Return an answer to each question. Whatever goes wrong with one is a faulted HOLD.

        `when_silent` is called once, if the model's very first reply is slow to come.
        """
        answers: dict[str, Answer] = {}

        def collect() -> None:
            nonlocal when_silent
            self._send_recorded()
            if when_silent and self._stays_silent():
                when_silent()
                self._journal.commit()
            when_silent = None
            self._collect(answers, tick)

        self._take_on(self._early.pop(questions[0].book, {}) if questions else {})
        sent = {call.question.key for call in self._pending.values()}
        unsent = [question for question in questions if question.key not in sent]
        found = [self.stored_answer(question) for question in unsent]
        new = found.count(None)
        for question, stored in zip(unsent, found, strict=True):
            caps = [cap for cap in self._caps if cap.counts_stored or not stored]
            while self._pending and (self._full_cap(question, caps) or self._is_busy()):
                collect()
            if cap := self._full_cap(question, caps):
                answers[_place(question)] = Answer(None, cap.refuse(question))
            elif stored:
                answers[_place(question)] = self._reuse(question, stored, caps)
            elif self._timeouts_in_a_row >= _TIMEOUTS_BEFORE_GIVING_UP:
                answers[_place(question)] = Answer(None, _GIVEN_UP)
            else:
                if before_call:
                    before_call(question, new)
                self._take_on(self._record(question))
            new -= not stored
            if _place(question) in answers:
                tick()
        while self._pending:
            collect()
        self._journal.commit()
        return [answers[_place(question)] for question in questions]

    def is_silent_until(self, work: Future[Any]) -> bool:
        """Wait for other work, but stop and return False as soon as one of the calls ends."""
        return wait([work, *self._pending], return_when=FIRST_COMPLETED).done == {work}

    def _stays_silent(self) -> bool:
        seconds = self._endpoint.model.config.timeout_seconds * _SILENT_AFTER
        wait(self._pending, seconds, FIRST_COMPLETED)
        return self._last_reply == -math.inf

    def _is_busy(self) -> bool:
        """After a timeout, the calls under way will show whether the model is down."""
        at_once = self._endpoint.model.config.concurrency
        return len(self._pending) >= at_once or self._timeouts_in_a_row > 0

    def _full_cap(self, question: Question, caps: Sequence[Cap]) -> Cap | None:
        under_way = sum((call.most for call in self._pending.values()), Decimal(0))
        return next((c for c in caps if not c.has_room(self._endpoint, question, under_way)), None)

    def _reuse(self, question: Question, answer: Answer, caps: Sequence[Cap]) -> Answer:
        for cap in caps:
            cap.count_call()
            cap.charge(self._endpoint, question, answer)
        if answer.call is None:
            call = self._journal.calls.add(question, self._endpoint.record, reused=True)
            answer = replace(answer, call=call)
            self._journal.calls.finish(answer)
        return answer

    def _record(self, question: Question) -> dict[Future[Answer], _Pending]:
        endpoint, prompt = self._endpoint, question.prompt
        store_row = self._replies.add(question, endpoint.record)
        call = self._journal.calls.add(question, endpoint.record)
        most = cost_of(endpoint, question, endpoint.model.config.max_tokens)
        for cap in self._caps:
            most = max(most, cap.likely_cost(endpoint, question))
        log.debug("Asking about %s for %s", question.symbol, question.book)
        request = Request(prompt.messages.system, prompt.messages.user, prompt.schema)
        future: Future[Answer] = Future()
        self._unsent[future] = partial(self._call, call, question.symbol, request)
        return {future: _Pending(question, most, store_row)}

    def _send_recorded(self) -> None:
        """No call goes out before its row is committed, and `halt` can write during the wait."""
        self._journal.commit()
        for future, call in self._unsent.items():
            in_background(call, future)
        self._unsent.clear()

    def _take_on(self, calls: dict[Future[Answer], _Pending]) -> None:
        self._pending |= calls
        for cap, _ in product(self._caps, calls):
            cap.count_call()

    def _collect(self, answers: dict[str, Answer], tick: Tick) -> None:
        ended = wait(self._pending, return_when=FIRST_COMPLETED).done
        # Replies come last, so that one among them ends a row of timeouts.
        for future in sorted(ended, key=lambda future: bool(future.result().reply)):
            pending, answer = self._pending.pop(future), future.result()
            if pending.store_row:
                self._replies.finish(pending.store_row, answer)
            self._journal.calls.finish(answer)
            answers[_place(pending.question)] = answer
            timed_out = self._ran_out_of_time(answer)
            self._timeouts_in_a_row = self._timeouts_in_a_row + 1 if timed_out else 0
            for cap in self._caps:
                cap.charge(self._endpoint, pending.question, answer)
            tick()
        self._journal.commit()

    def _ran_out_of_time(self, answer: Answer) -> bool:
        """Retries that last long, while no other call is answered, are as good as a timeout."""
        waited = min(answer.seconds or 0, time.monotonic() - self._last_reply)
        in_vain = not answer.reply and waited >= self._endpoint.model.config.timeout_seconds / 2
        return in_vain or answer.decision.fault == "timeout"

    def _call(self, call: int, symbol: str, request: Request) -> Answer:
        started = time.monotonic()
        answer = self._attempt(call, symbol, request)
        if (first := answer.reply) and first.stop_reason == _WORTH_ONE_MORE_TRY:
            again = self._attempt(call, symbol, request)
            if again.reply:
                answer = self._answer(call, symbol, _with_tokens_of(first, again.reply))
            elif again.denied:
                answer = again
        return replace(answer, seconds=round(time.monotonic() - started, 3))

    def _attempt(self, call: int, symbol: str, request: Request) -> Answer:
        model = self._endpoint.model
        seconds = model.config.timeout_seconds
        try:
            reply = _storable(within(seconds + _GRACE_SECONDS, lambda: model.ask(request)))
        except TimeoutError as error:
            said = "" if isinstance(error, DeadlinePassed) else redact_parts(str(error))
            detail = f" ({one_line(said, 200)})" if said else ""
            reason = f"The model did not answer within {seconds:g} seconds{detail}."
            return Answer(call, Decision.faulted("timeout", reason))
        except Exception as error:
            fault = Decision.faulted("service_error", f"The model call failed: {describe(error)}")
            return Answer(call, fault, denied=isinstance(error, AccessDenied))
        self._last_reply = time.monotonic()
        return self._answer(call, symbol, reply)

    def _answer(self, call: int, symbol: str, reply: Reply) -> Answer:
        return Answer.read(call, symbol, reply, self._billed(reply))

    def _billed(self, reply: Reply) -> Decimal | None:
        price = self._endpoint.price
        if price and reply.input_tokens is not None and reply.output_tokens is not None:
            return price.of(reply.input_tokens, reply.output_tokens)
        return Decimal(0) if price and not price.input and not price.output else None


def _place(question: Question) -> str:
    """In a replay, the questions of two books can have one key."""
    return f"{question.book} {question.key}"


def _with_tokens_of(first: Reply, second: Reply) -> Reply:
    """Return the second reply, counting the tokens of both."""

    def total(earlier: int | None, later: int | None) -> int | None:
        return None if later is None else later + (earlier or 0)

    return replace(
        second,
        input_tokens=total(first.input_tokens, second.input_tokens),
        output_tokens=total(first.output_tokens, second.output_tokens),
    )


def _storable(reply: Reply) -> Reply:
    if not isinstance(reply, Reply) or not isinstance(reply.text, str):
        raise TypeError("ask must return a Reply whose text is a string")

    def text(value: str, limit: int) -> str:
        return redact(value)[:limit].encode(errors="replace").decode()

    def count(value: object) -> int | None:
        return value if type(value) is int and 0 <= value < 10**9 else None

    return Reply(
        text(reply.text, MAX_REPLY_CHARS + 1),
        text(str(reply.stop_reason), 80),
        count(reply.input_tokens),
        count(reply.output_tokens),
    )
