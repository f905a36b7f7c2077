"""Makes the calls to one model, at the pace that its service accepts."""

import logging
import math
import random
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from decimal import Decimal

from trader_core.api.decision import Decision
from trader_core.api.errors import AccessDenied, RateLimited
from trader_core.api.fmt import one_line
from trader_core.api.model import Price, Reply, Request, ToolCall
from trader_core.api.secrets import describe, redact, redact_parts
from trader_core.common.deadlines import DeadlinePassed, in_background, within
from trader_core.config.setup import Endpoint
from trader_core.journal.calls import Answer
from trader_core.prompt.reply import MAX_REPLY_CHARS
from trader_core.prompt.template import Prompt

log = logging.getLogger(__name__)

TIMEOUTS_BEFORE_GIVING_UP = 3
_GRACE_SECONDS = 1  # Lets a plugin's own timeout, which knows more, come first.
_WORTH_ONE_MORE_TRY = "schema_enforcement_failed"
_FIRST_GAP_SECONDS, _LONGEST_GAP_SECONDS, _NO_GAP_SECONDS = 0.25, 15.0, 0.02
_WIDE_GAP_SECONDS = 1
_LONGEST_NAME = 500
_chance = random.Random()


class ModelClient:
    """Calls one model, each call on a thread, and notices when that model is down."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.settings = endpoint.model.config
        self.timeouts_in_a_row = 0
        self._pace = Pace(self.settings.max_wait_seconds)
        self._last_reply = -math.inf
        self._has_warned = False

    @property
    def given_up(self) -> Decision | None:
        """The fault for further questions, once too many calls in a row have run out of time."""
        if self.timeouts_in_a_row < TIMEOUTS_BEFORE_GIVING_UP:
            return None
        if self._pace.has_run_out:
            reason = "Not asked: the model's service kept turning calls away. Run again later."
            return Decision.faulted("service_error", reason)
        return Decision.faulted("timeout", "Not asked: the model timed out again and again.")

    @property
    def is_struggling(self) -> bool:
        """Whether its last call ran out of time, or its calls are being spaced out."""
        return self.timeouts_in_a_row > 0 or self._pace.is_slowed

    def start(self, prompt: Prompt) -> Future[Answer]:
        """Start a call. Whatever goes wrong with it is a fault in its answer."""
        request = request_of(prompt)
        return in_background(lambda: self._call(request))

    def count(self, answer: Answer) -> None:
        """Add an ended call to `timeouts_in_a_row` if it timed out, or else reset that to 0.

        Retries that took half the timeout while no other call was answered count as a timeout,
        and so does a wait for a rate limit that was given up.
        """
        waited = min(answer.seconds or 0, time.monotonic() - self._last_reply)
        in_vain = not answer.reply and (
            waited >= self.settings.timeout_seconds / 2 or self._pace.has_run_out
        )
        if in_vain or answer.fault_code == "timeout":
            self.timeouts_in_a_row += 1
        else:
            self.timeouts_in_a_row = 0

    def _call(self, request: Request) -> Answer:
        """Ask, and ask once more if the provider could not keep the reply to the schema."""
        first = self._ask_in_turn(request)
        if not is_worth_one_more_try(first):
            return first
        second = self._ask_in_turn(request)
        if second.reply:
            return as_one_call(first, second)
        if second.denied or second.fault_code == "timeout":
            return replace(second, cost=first.cost)
        return first

    def _ask_in_turn(self, request: Request) -> Answer:
        """Ask when the pace allows it, and again after each refusal for a rate limit."""
        self._pace.wait_for_turn(was_refused=False)  # If waiting has run out, it is tried once.
        while True:
            sent = time.monotonic()
            try:
                with self._pace.in_flight():
                    answer = self._ask_once(request)
            except RateLimited as refusal:
                self._log_refusal(refusal)
                may_wait = self._pace.slow_down(sent, refusal.retry_after)
                if not (may_wait and self._pace.wait_for_turn(was_refused=True)):
                    return Answer(fault=self._waited_out(refusal))
            else:
                return replace(answer, seconds=round(time.monotonic() - sent, 3))

    def _ask_once(self, request: Request) -> Answer:
        """Send the request under the model's timeout. Any error but `RateLimited` is a fault."""
        model, seconds = self.endpoint.model, self.settings.timeout_seconds
        try:
            reply = within(seconds + _GRACE_SECONDS, lambda: model.ask(request))
            answer = priced_answer(reply, self.endpoint.price)
        except RateLimited:
            raise
        except TimeoutError as error:
            said = "" if isinstance(error, DeadlinePassed) else redact_parts(str(error))
            detail = f" ({one_line(said, 200)})" if said else ""
            reason = f"The model did not answer within {seconds:g} seconds{detail}."
            cost = Decimal(0) if _is_free(self.endpoint.price) else None
            return Answer(fault=Decision.faulted("timeout", reason), cost=cost)
        except Exception as error:
            return failed_answer(error)
        self._last_reply = time.monotonic()
        self._pace.speed_up()
        return answer

    def _log_refusal(self, refusal: RateLimited) -> None:
        """Warn, once, that calls wait for a rate limit, so that the command does not look hung."""
        level = logging.DEBUG if self._has_warned else logging.WARNING
        self._has_warned = True
        log.log(level, "Slowing down for [models.%s]: %s", self.endpoint.name, describe(refusal))

    def _waited_out(self, refusal: RateLimited) -> Decision:
        """Return the faulted HOLD of a call that the rate limit never let through."""
        reason = (
            f"The model call failed: {describe(refusal).rstrip('.')}. The service would take no "
            f"call within {self.settings.max_wait_seconds:g} seconds. Run again later, or raise "
            f"max_wait_seconds in [models.{self.endpoint.name}]."
        )
        return Decision.faulted("service_error", reason)


class Pace:
    """Spaces out the calls to a service whose rate limit is not known beforehand.

    There is no gap at first. Each round of refusals doubles it, and each reply narrows it.
    Waiting ends once `max_wait_seconds` would pass with refusals and no reply at all.
    A call that is still in flight may yet bring one, so it is waited for first.
    """

    def __init__(self, max_wait_seconds: float) -> None:
        self._max_wait_seconds = max_wait_seconds
        self._gap = 0.0
        self._next_turn = -math.inf
        self._last_widened = -math.inf
        self._give_up_at = math.inf
        self.has_run_out = False
        """Whether waiting has been given up since the last reply."""
        self._calls_in_flight = 0
        self._state = threading.Condition()
        self._front_of_the_queue = threading.Lock()

    @property
    def is_slowed(self) -> bool:
        """Whether it keeps a gap between calls."""
        return self._gap > 0

    @contextmanager
    def in_flight(self) -> Iterator[None]:
        """Count a call as on its way to the service while the block runs."""
        with self._state:
            self._calls_in_flight += 1
        try:
            yield
        finally:
            with self._state:
                self._calls_in_flight -= 1
                self._state.notify_all()

    def wait_for_turn(self, *, was_refused: bool) -> bool:
        """Wait until a call may be sent. Return False instead if that would take too long."""
        with self._front_of_the_queue, self._state:
            while True:
                now = time.monotonic()
                if max(now, self._next_turn) <= self._give_up_at:
                    if now >= self._next_turn:
                        self._next_turn = now + _jittered(self._gap)
                        return True
                    self._state.wait(self._next_turn - now)
                elif was_refused and self._calls_in_flight:
                    self._state.wait()
                else:
                    self.has_run_out = True
                    return False

    def slow_down(self, sent: float, retry_after: float | None) -> bool:
        """Hold all calls back after a refusal. Return False if it asks for too long a wait.

        `sent` is the monotonic time at which the refused call went out.
        """
        with self._state:
            now = time.monotonic()
            self._give_up_at = min(self._give_up_at, now + self._max_wait_seconds)
            if sent >= self._last_widened:  # Calls that were sent at the old pace tell nothing new.
                self._gap = min(max(2 * self._gap, _FIRST_GAP_SECONDS), _LONGEST_GAP_SECONDS)
                self._last_widened = now
            pause = max(_jittered(self._gap), retry_after or 0)
            if (retry_after or 0) > self._max_wait_seconds:
                self.has_run_out = True
                return False
            self._next_turn = max(self._next_turn, now + pause)
            return True

    def speed_up(self) -> None:
        """After a reply, narrow the gap between calls, and restart the `max_wait_seconds`."""
        with self._state:
            # A wide gap may be left from an outage, and would slow the whole day down.
            self._gap *= 0.5 if self._gap > _WIDE_GAP_SECONDS else 0.9
            if self._gap < _NO_GAP_SECONDS:
                self._gap = 0
            self._give_up_at = math.inf
            self.has_run_out = False


def request_of(prompt: Prompt) -> Request:
    """Return what a model's plugin is given for a prompt."""
    sent = prompt.messages
    return Request(sent.system, sent.user, prompt.schema, sent.later, sent.tools, sent.tool_choice)


def priced_answer(reply: Reply, price: Price | None) -> Answer:
    """Return a plugin's reply as it is stored, with its cost. Raise `TypeError` if it is none."""
    reply = _storable(reply)
    return Answer(reply, cost=_cost_of(reply, price))


def failed_answer(error: Exception) -> Answer:
    """Return the answer of a call that the service has turned down with this error."""
    fault = Decision.faulted("service_error", f"The model call failed: {describe(error)}")
    return Answer(fault=fault, denied=isinstance(error, AccessDenied))


def is_worth_one_more_try(answer: Answer) -> bool:
    """Tell whether the provider could not keep the reply to the schema, as it may next time."""
    return answer.reply is not None and answer.reply.stop_reason == _WORTH_ONE_MORE_TRY


def _jittered(seconds: float) -> float:
    """Lengthen a pause by up to a quarter, so that clients do not come back in step."""
    return seconds * _chance.uniform(1, 1.25)


def _is_free(price: Price | None) -> bool:
    return price is not None and not price.input and not price.output


def _cost_of(reply: Reply, price: Price | None) -> Decimal | None:
    """Return the dollars that a reply cost; None if its price or its tokens are not known."""
    if price is None or reply.input_tokens is None or reply.output_tokens is None:
        return Decimal(0) if _is_free(price) else None
    return price.of(
        reply.input_tokens,
        reply.output_tokens,
        cached_tokens=reply.cached_tokens or 0,
        cache_write_tokens=reply.cache_write_tokens or 0,
    )


def as_one_call(first: Answer, second: Answer) -> Answer:
    """Return the second of two replies, with the tokens, the cost and the time of both."""
    assert first.reply
    assert second.reply

    def total(earlier: int | None, later: int | None) -> int | None:
        return None if later is None else later + (earlier or 0)

    reply = replace(
        second.reply,
        input_tokens=total(first.reply.input_tokens, second.reply.input_tokens),
        output_tokens=total(first.reply.output_tokens, second.reply.output_tokens),
        cached_tokens=total(first.reply.cached_tokens, second.reply.cached_tokens),
        cache_write_tokens=total(first.reply.cache_write_tokens, second.reply.cache_write_tokens),
    )
    cost = None if first.cost is None or second.cost is None else first.cost + second.cost
    seconds = round((first.seconds or 0) + (second.seconds or 0), 3)
    return replace(second, reply=reply, cost=cost, seconds=None if second.batch else seconds)


def _storable(reply: Reply) -> Reply:
    """Return a plugin's reply without secrets, cut to size, and with only believable counts."""
    if not isinstance(reply, Reply) or not isinstance(reply.text, str):
        raise TypeError("ask must return a Reply whose text is a string")

    def text(value: str, limit: int) -> str:
        return redact(value)[:limit].encode(errors="replace").decode()

    def count(value: object) -> int | None:
        return value if type(value) is int and 0 <= value < 10**9 else None

    tool_calls = tuple(
        ToolCall(
            id=text(call.id, _LONGEST_NAME),
            name=text(call.name, _LONGEST_NAME),
            arguments=text(call.arguments, MAX_REPLY_CHARS),
        )
        for call in reply.tool_calls
    )
    if not isinstance(reply.native, str | None):
        raise TypeError("a Reply's native must be a string")
    return Reply(
        text(reply.text, MAX_REPLY_CHARS + 1),
        text(str(reply.stop_reason), 80),
        input_tokens=count(reply.input_tokens),
        output_tokens=count(reply.output_tokens),
        cached_tokens=count(reply.cached_tokens),
        cache_write_tokens=count(reply.cache_write_tokens),
        tool_calls=tool_calls,
        native=reply.native if tool_calls else None,  # It must go back as it came.
    )
