"""Putting questions to a model: in parallel, within the caps, and never twice."""

import logging
import time
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, replace
from decimal import Decimal

from trader_core.api.decision import Decision
from trader_core.api.model import Reply, Request
from trader_core.api.secrets import describe, redact
from trader_core.common.deadlines import in_background, within
from trader_core.common.progress import Tick
from trader_core.config.setup import Endpoint
from trader_core.deciders.llm.budget import ASSUMED_REPLY_TOKENS, Cap, estimated_tokens
from trader_core.journal.calls import (
    Answer,
    Question,
    record_answer,
    record_question,
    stored_answer,
)
from trader_core.journal.store import Journal
from trader_core.prompt.reply import DECISION_SCHEMA, MAX_REPLY_CHARS, parse_decision

log = logging.getLogger(__name__)

_GRACE_SECONDS = 1  # Lets a plugin's own timeout, which knows more, come first.
_TIMEOUTS_BEFORE_GIVING_UP = 3
_GIVEN_UP = Decision.faulted("timeout", "Not asked: the model timed out again and again.")


@dataclass(frozen=True, slots=True)
class _Flight:
    index: int
    expected: Decimal
    most: Decimal


class Asker:
    """Asks one model. Only its own thread touches the journal."""

    def __init__(self, journal: Journal, endpoint: Endpoint) -> None:
        self._journal, self._model, self._record = journal, endpoint.model, endpoint.record()
        self._price = endpoint.model.price()
        self._dearest: Decimal | None = None
        self._timeouts_in_a_row = 0
        self._flying: dict[Future[Answer], _Flight] = {}

    def ask(
        self,
        questions: Sequence[Question],
        caps: Sequence[Cap],
        tick: Tick,
        *,
        urgent: int = 0,
        spare: int = 0,
    ) -> list[Answer]:
        """An answer to each. After the first `urgent`, leave room in the caps for `spare` calls."""
        answers: dict[int, Answer] = {}
        for index, question in enumerate(questions):
            if stored := stored_answer(self._journal, question.key):
                answers[index] = stored
                for charged in (cap for cap in caps if cap.counts_stored):
                    charged.calls -= 1
                    charged.cost -= stored.cost or 0
                tick()
                continue
            keep = 0 if index < urgent else spare
            while self._flying and (
                len(self._flying) >= self._model.config.concurrency
                or self._timeouts_in_a_row  # The calls under way will show whether it is down.
                or self._full_cap(question, caps, keep)
            ):
                self._collect(answers, caps, tick)
            if cap := self._full_cap(question, caps, keep):
                cap.reached = True
                answers[index] = Answer(None, cap.refusal)
                tick()
            elif self._timeouts_in_a_row >= _TIMEOUTS_BEFORE_GIVING_UP:
                answers[index] = Answer(None, _GIVEN_UP)
                tick()
            else:
                self._launch(index, question, caps)
        while self._flying:
            self._collect(answers, caps, tick)
        return [answers[index] for index in range(len(questions))]

    def forgive_timeouts(self) -> None:
        self._timeouts_in_a_row = 0

    def _full_cap(self, question: Question, caps: Sequence[Cap], keep: int) -> Cap | None:
        """Calls under way count at the most they can cost, and the next at its likely cost."""
        needed = sum(f.most for f in self._flying.values()) + self._expected(question) * (1 + keep)
        return next((cap for cap in caps if cap.calls <= keep or cap.cost < needed), None)

    def _expected(self, question: Question) -> Decimal:
        if self._dearest is not None:
            return self._dearest
        return self._cost(question, min(ASSUMED_REPLY_TOKENS, self._model.config.max_tokens))

    def _cost(self, question: Question, output_tokens: int) -> Decimal:
        tokens = estimated_tokens(question.prompt.messages)
        return self._price.of(tokens, output_tokens) if self._price else Decimal(0)

    def _launch(self, index: int, question: Question, caps: Sequence[Cap]) -> None:
        call = record_question(self._journal, question, self._record)
        self._journal.commit()
        for cap in caps:
            cap.calls -= 1
        messages, expected = question.prompt.messages, self._expected(question)
        request = Request(messages.system, messages.user, DECISION_SCHEMA)
        most = max(expected, self._cost(question, self._model.config.max_tokens))
        log.debug("Asking about %s for %s", question.symbol, question.book)
        self._flying[in_background(lambda: self._call(call, request))] = _Flight(
            index, expected, most
        )

    def _collect(self, answers: dict[int, Answer], caps: Sequence[Cap], tick: Tick) -> None:
        for future in wait(self._flying, return_when=FIRST_COMPLETED).done:
            flight, answer = self._flying.pop(future), future.result()
            record_answer(self._journal, answer)
            answers[flight.index] = answer
            timed_out = answer.decision.fault == "timeout"
            self._timeouts_in_a_row = self._timeouts_in_a_row + 1 if timed_out else 0
            if answer.cost is not None:
                self._dearest = max(answer.cost, self._dearest or answer.cost)
            if answer.reply or timed_out:
                for cap in caps:
                    cap.cost -= flight.expected if answer.cost is None else answer.cost
            tick()
        self._journal.commit()

    def _cost_of(self, reply: Reply) -> Decimal | None:
        price = self._price
        if price and reply.input_tokens is not None and reply.output_tokens is not None:
            return price.of(reply.input_tokens, reply.output_tokens)
        return Decimal(0) if price and not price.input and not price.output else None

    def _call(self, call: int, request: Request) -> Answer:
        started = time.monotonic()
        seconds = self._model.config.timeout_seconds
        try:
            reply = _storable(within(seconds + _GRACE_SECONDS, lambda: self._model.ask(request)))
        except TimeoutError:
            reason = f"The model did not answer within {seconds:g} seconds."
            answer = Answer(call, Decision.faulted("timeout", reason))
        except Exception as error:
            reason = f"The model call failed: {describe(error)}"
            answer = Answer(call, Decision.faulted("service_error", reason))
        else:
            cost = self._cost_of(reply)
            answer = Answer(call, parse_decision(reply.text, reply.stop_reason), reply, cost)
        return replace(answer, seconds=round(time.monotonic() - started, 3))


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
