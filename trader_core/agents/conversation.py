"""One decision of an agent, between the agent's threads and the one thread that drives it.

Only the driver may touch the journal, the gateway or a section. So the agent's side puts each
request into a queue and waits, and the driver serves it.
"""

import ctypes
import math
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from threading import Event, Lock, Thread
from typing import Any, NoReturn, TypeVar

from trader_core.api.decision import Decision
from trader_core.api.errors import ServiceError
from trader_core.api.model import Reply
from trader_core.api.secrets import describe, redact
from trader_core.api.strategy import ModelStrategy
from trader_core.common.json_text import digest
from trader_core.common.own_data import CallsOnly, on_behalf_of
from trader_core.config.setup import stopped
from trader_core.journal.calls import Question
from trader_core.prompt.reply import MAX_REPLY_CHARS, abnormal_end
from trader_core.prompt.template import Messages

T = TypeVar("T")

_SECONDS_TO_UNWIND = 1
_PAUSE_SECONDS = 0.05  # Slows an agent that asks on and on after its end.


@dataclass(frozen=True, slots=True)
class Agent:
    """A book's strategy that has an `advise` of its own, with what bounds it."""

    strategy: ModelStrategy
    models: Mapping[str, str]
    """The provider's id of each model that it may ask, by its table's name. Its own is first."""
    timeout_seconds: float
    """How long it may work between two calls."""

    @property
    def own_model(self) -> str:
        """The name of the book's own [models] table."""
        return next(iter(self.models))


@dataclass(slots=True, eq=False)
class WantedCall:
    """A model call that an agent is waiting for."""

    model: str
    messages: Messages
    schema: Mapping[str, Any]
    repeat: int
    """How often the conversation has asked the very same before, as one that takes a vote does."""
    reply: Future[Reply] = field(default_factory=Future)


class _Stopped(BaseException):
    """Unwinds the thread of an agent that is out of time. `except Exception` does not catch it."""


class Conversation:
    """An agent at work on one question. Its first failure is its result."""

    def __init__(self, agent: Agent, question: Question, wake: Event, *, is_live: bool) -> None:
        """`wake` is set whenever there is something for the driver to do."""
        self.agent, self.question, self.is_live = agent, question, is_live
        self.wanted: deque[WantedCall] = deque()
        """The calls that the driver has yet to take."""
        self.fault: Decision | None = None
        self.text: str | None = None
        """What the agent has returned."""
        self.on_close: list[Callable[[], None]] = []
        self._wake = wake
        self._jobs: deque[tuple[Callable[[], Any], Future[Any]]] = deque()
        self._asked = Counter[str]()
        self._awaited: set[Future[Any]] = set()
        self._waits = 0
        self._deadline = math.inf
        self._has_returned = self._is_closed = False
        self._lock = Lock()
        self._thread: Thread | None = None

    # The agent's side.

    def call(self, model: str, messages: Messages, schema: Mapping[str, Any]) -> Reply:
        """Return a model's reply, once it is stored. Raise `ServiceError` if there is none."""
        most = self.agent.strategy.config.max_calls
        identity = digest([model, messages.prompt_hash, schema])
        with self._lock:
            wanted = WantedCall(model, messages, schema, self._asked[identity])
            self._asked[identity] += 1
            is_too_many = self._asked.total() > most
        if is_too_many:
            self.abort(
                "too_many_calls",
                f"It wanted more than {most} calls for one decision. If that is no loop, raise "
                f"max_calls in [books.{self.question.book}].",
            )
        reply = self._wait_for(wanted.reply, lambda: self.wanted.append(wanted))
        if reply.stop_reason != "end_turn" and not asks_for_tools(reply):
            fault = abnormal_end(reply.stop_reason)
            self.abort(str(fault.fault), fault.reason)
        if not (reply.text.strip() or reply.tool_calls):
            self.abort("empty_reply", "The reply was empty.")
        return reply

    def have_done(self, work: Callable[[], T]) -> T:
        """Have the driver run `work`, and return its result once the journal is committed."""
        done = Future[T]()
        return self._wait_for(done, lambda: self._jobs.append((work, done)))

    def abort(self, code: str, reason: str) -> NoReturn:
        """End the conversation with a fault, and raise that for the agent."""
        self.fail(Decision.faulted(code, reason))
        raise ServiceError(reason)

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Stop the agent's clock during the block, and give it its full time afterwards."""
        with self._lock:
            self._waits += 1
        try:
            yield
        finally:
            with self._lock:
                if not self.fault:  # First, since `has_ended` reads these without the lock.
                    self._deadline = time.monotonic() + self.agent.timeout_seconds
                self._waits -= 1

    def require_open(self) -> None:
        """Raise `ServiceError` if the conversation has failed or ended."""
        if self.fault or self._has_returned or self._is_closed:
            time.sleep(_PAUSE_SECONDS)
            raise ServiceError(self.fault.reason if self.fault else "This decision is over.")

    def _wait_for(self, future: Future[T], enqueue: Callable[[], None]) -> T:
        """Put a request into its queue, and return what the driver makes of it."""
        with self._lock:
            if is_open := not (self.fault or self._has_returned or self._is_closed):
                self._awaited.add(future)
                enqueue()
        if not is_open:
            self.require_open()
        self._wake.set()
        with self.waiting():
            return future.result()

    def _work(self, advise: Callable[[], object]) -> None:
        """Run the agent, and keep what it returns or raises."""
        kind = type(self.agent.strategy)
        with suppress(_Stopped):
            try:
                text = on_behalf_of(CallsOnly(kind) if self.is_live else kind, advise)
                if not isinstance(text, str):
                    raise TypeError(f"it returned {type(text).__name__}, not the reply's text")
                self.text = storable_text(text)[: MAX_REPLY_CHARS + 1]
            except BaseException as error:
                self.fail(Decision.faulted("strategy_error", f"advise: {describe(error)}"))
            self._has_returned = True
            self._wake.set()

    # The driver's side.

    def start(self, advise: Callable[[], object]) -> None:
        """Start the agent on a thread of its own."""
        self._deadline = time.monotonic() + self.agent.timeout_seconds
        self._thread = Thread(target=self._work, args=[advise], daemon=True)
        on_behalf_of(None, self._thread.start)

    def run_jobs(self) -> list[tuple[Future[Any], Any]]:
        """Run the work that the agent waits for, and return each result for `hand_over`."""
        results = []
        while self._jobs and not self.fault:
            work, done = self._jobs.popleft()
            results.append((done, work()))
        return results

    def hand_over(self, future: Future[T], result: T) -> None:
        """Give the agent a result that it is waiting for, unless the conversation has failed."""
        with self._lock:
            if future in self._awaited:
                self._awaited.remove(future)
                future.set_result(result)

    def fail(self, fault: Decision) -> None:
        """Keep the first fault, and raise it wherever the agent waits. Any thread may call this."""
        with self._lock:
            if not (self.fault or self._is_closed):
                self.fault = fault
                self._deadline = time.monotonic() + _SECONDS_TO_UNWIND
                self._release(fault.reason)
        self._wake.set()

    def has_ended(self) -> bool:
        """Tell whether the agent has returned, or is out of time, which is then its fault."""
        if self._has_returned:
            return True
        if (self._waits and not self.fault) or time.monotonic() < self._deadline:
            return False
        cause = TimeoutError(f"no answer within {self.agent.timeout_seconds:g} seconds")
        reason = stopped(self.agent.strategy.stamp(), cause, self.question.book)
        self.fail(Decision.faulted("strategy_error", reason))
        return True

    def close(self) -> None:
        """Refuse all further requests, and stop the agent's thread if it is still running."""
        with self._lock:
            self._is_closed = True
            self._release("This decision is over.")
        for work in self.on_close:
            work()
        if self._thread and not self._has_returned:  # A busy loop would slow all that follows.
            thread = ctypes.c_ulong(self._thread.ident or 0)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(_Stopped))

    def _release(self, reason: str) -> None:
        """Raise an error wherever the agent waits. The lock must be held."""
        while self._awaited:
            self._awaited.pop().set_exception(ServiceError(reason))


def asks_for_tools(reply: Reply) -> bool:
    """Tell whether a reply has ended in order to have tools called. Some servers say `end_turn`."""
    return bool(reply.tool_calls) and reply.stop_reason in ("tool_use", "end_turn")


def storable_text(text: str) -> str:
    """Return text without any known secret, and with lone surrogates replaced."""
    return redact(text).encode(errors="replace").decode()
