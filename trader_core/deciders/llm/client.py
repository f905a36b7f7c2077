"""Puts questions to a model: in parallel, within the caps, and never twice."""

import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import replace
from decimal import Decimal
from typing import NamedTuple

from trader_core.api.decision import Decision
from trader_core.api.model import Reply, Request
from trader_core.api.secrets import describe, redact
from trader_core.common.deadlines import in_background, within
from trader_core.common.progress import Tick
from trader_core.config.setup import Endpoint
from trader_core.deciders.llm.budget import Cap, cost_of
from trader_core.journal.calls import Answer, Question
from trader_core.journal.journal import Journal
from trader_core.journal.replies import ReplyStore
from trader_core.prompt.reply import MAX_REPLY_CHARS, parse_decision

log = logging.getLogger(__name__)

BeforeCall = Callable[[Question, int], None]
"""Takes a question that is about to be sent, and how many new ones remain with it. It may raise."""

_GRACE_SECONDS = 1  # Lets a plugin's own timeout, which knows more, come first.
_TIMEOUTS_BEFORE_GIVING_UP = 3
_GIVEN_UP = Decision.faulted("timeout", "Not asked: the model timed out again and again.")


class _Pending(NamedTuple):
    """A call that is under way."""

    position: int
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
        self._pending: dict[Future[Answer], _Pending] = {}

    def stored_answer(self, question: Question) -> Answer | None:
        found = self._journal.calls.answer_to(question)
        return found or self._replies.answer_to(question, self._endpoint.record)

    def ask(
        self, questions: Sequence[Question], tick: Tick, before_call: BeforeCall | None = None
    ) -> list[Answer]:
        """Return an answer to each question. Whatever goes wrong with one is a faulted HOLD."""
        answers: dict[int, Answer] = {}
        found = [self.stored_answer(question) for question in questions]
        new = found.count(None)
        for position, (question, stored) in enumerate(zip(questions, found, strict=True)):
            caps = [cap for cap in self._caps if cap.counts_stored or not stored]
            while self._pending and (self._full_cap(question, caps) or self._is_busy()):
                self._collect(answers, tick)
            if cap := self._full_cap(question, caps):
                answers[position] = Answer(None, cap.refuse(question))
            elif stored:
                answers[position] = self._reuse(question, stored, caps)
            elif self._timeouts_in_a_row >= _TIMEOUTS_BEFORE_GIVING_UP:
                answers[position] = Answer(None, _GIVEN_UP)
            else:
                if before_call:
                    before_call(question, new)
                self._send(position, question)
            new -= not stored
            if position in answers:
                tick()
        while self._pending:
            self._collect(answers, tick)
        self._journal.commit()
        return [answers[position] for position in range(len(questions))]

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

    def _send(self, position: int, question: Question) -> None:
        endpoint, prompt = self._endpoint, question.prompt
        store_row = self._replies.add(question, endpoint.record)
        call = self._journal.calls.add(question, endpoint.record)
        self._journal.commit()
        most = cost_of(endpoint, question, endpoint.model.config.max_tokens)
        for cap in self._caps:
            cap.count_call()
            most = max(most, cap.likely_cost(endpoint, question))
        log.debug("Asking about %s for %s", question.symbol, question.book)
        request = Request(prompt.messages.system, prompt.messages.user, prompt.schema)
        future = in_background(lambda: self._call(call, request))
        self._pending[future] = _Pending(position, question, most, store_row)

    def _collect(self, answers: dict[int, Answer], tick: Tick) -> None:
        self._journal.commit()  # `trader halt` must be able to write during the wait.
        for future in wait(self._pending, return_when=FIRST_COMPLETED).done:
            pending, answer = self._pending.pop(future), future.result()
            if pending.store_row:
                self._replies.finish(pending.store_row, answer)
            self._journal.calls.finish(answer)
            answers[pending.position] = answer
            timed_out = answer.decision.fault == "timeout"
            self._timeouts_in_a_row = self._timeouts_in_a_row + 1 if timed_out else 0
            for cap in self._caps:
                cap.charge(self._endpoint, pending.question, answer)
            tick()
        self._journal.commit()

    def _call(self, call: int, request: Request) -> Answer:
        model, started = self._endpoint.model, time.monotonic()
        seconds = model.config.timeout_seconds
        try:
            reply = _storable(within(seconds + _GRACE_SECONDS, lambda: model.ask(request)))
        except TimeoutError:
            reason = f"The model did not answer within {seconds:g} seconds."
            answer = Answer(call, Decision.faulted("timeout", reason))
        except Exception as error:
            reason = f"The model call failed: {describe(error)}"
            answer = Answer(call, Decision.faulted("service_error", reason))
        else:
            decision = parse_decision(reply.text, reply.stop_reason)
            answer = Answer(call, decision, reply, self._billed(reply))
        return replace(answer, seconds=round(time.monotonic() - started, 3))

    def _billed(self, reply: Reply) -> Decimal | None:
        price = self._endpoint.price
        if price and reply.input_tokens is not None and reply.output_tokens is not None:
            return price.of(reply.input_tokens, reply.output_tokens)
        return Decimal(0) if price and not price.input and not price.output else None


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
