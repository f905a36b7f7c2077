"""Asks questions before their turn: in batches where the model has them, and else side by side.

The replies go to the reply store. The gateway finds them there when each question's turn comes, so
that all else is as it would be had they been asked one by one.
"""

import logging
import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack
from decimal import Decimal
from functools import cache
from itertools import islice

from trader_core.api.decision import Decision
from trader_core.api.errors import RateLimited
from trader_core.api.secrets import describe
from trader_core.common.progress import Progress
from trader_core.config.setup import Endpoint
from trader_core.gateway.batches import BatchDesk, BatchTrouble, Ended, parts_of
from trader_core.gateway.budget import most_cost_of
from trader_core.gateway.gateway import Gateway
from trader_core.journal.calls import Answer, Question

log = logging.getLogger(__name__)

Plan = Callable[[], Iterable[tuple[Endpoint, Question]]]
"""Yields the questions that have no reply and may be asked now, those needed first coming first.

It is called again after each round, as the replies so far may leave room for more.
"""
_Identity = tuple[str, str, str]
"""A request's model, book and prompt hash. Questions that agree in these share one reply."""

_Wave = dict[_Identity, tuple[Endpoint, Decimal]]
"""Requests for batches, each with its model and the most that it can cost."""

_TRIES = 3
_SHORT_WAVES = 3
"""How many waves --max-cost may cut short, if it is too low for all the requests in any case."""
_QUESTIONS_AT_HAND = 400
_RATE_LIMIT_PAUSE_SECONDS = 5


class AheadOfTurn:
    """Gets the replies to all the questions of a plan, round by round."""

    def __init__(
        self,
        gateway: Gateway,
        desk: BatchDesk,
        plan: Plan,
        progress: Progress,
        require_consent: Callable[[], None] = lambda: None,
    ) -> None:
        """`require_consent` is called before anything new is sent, and raises to refuse.

        It is called again if an earlier command's batch ends without some of its replies.
        """
        self._gateway = gateway
        self._desk = desk
        self._plan = plan
        self._progress = progress
        self._require_consent = cache(require_consent)
        self._failures: dict[_Identity, list[Answer]] = defaultdict(list)
        self._sent: dict[int, tuple[_Identity, Decimal]] = {}
        """By its row in the store, each request that this command has sent, with its most cost."""
        self._models: dict[int, Endpoint] = {}
        """By its row, the model of each batch that this command has sent."""
        self._queue_size: dict[Endpoint, float] = defaultdict(lambda: math.inf)
        """The most requests that each model's provider takes at once, as far as that is known."""
        self._given_up: set[Endpoint] = set()
        self._paid: list[Decimal] = []
        """What each reply in this command's batches has taken off --max-cost."""
        self._short_waves = 0
        self._cancelled_before: Collection[int] = ()
        self._lock: Callable[[], None] = lambda: None
        """Keeps other commands from the batches, from its first call until `ask` ends."""

    def ask(self, endpoints: Collection[Endpoint]) -> None:
        """Ask these models until the plan has no more, or the gateway is told why it must stop."""
        if next(iter(self._plan()), None) is None:
            return
        self._cancelled_before = {s.row for s in self._desk.records.outstanding() if s.cancelled}
        try:
            with ExitStack() as stack:
                self._lock = cache(lambda: stack.enter_context(self._desk.alone()))
                if any(one.uses_batches for one in endpoints):
                    self._lock()
                while not self._gateway.no_more and self._round():
                    pass
        except BatchTrouble as trouble:
            reason = f"{str(trouble).rstrip('.')}. Repeat the command to go on from here."
            self._gateway.no_more = Decision.faulted("batch_stopped", reason)

    def _round(self) -> bool:
        """Make the direct calls or else submit a wave of batches, and wait. False if none is left.

        A question that is in an earlier command's batch is waited for, whatever its model uses now.
        """
        direct: Counter[Endpoint] = Counter()
        batched: _Wave = {}
        awaited: set[int] = set()
        has_given_up = False
        for endpoint, question in self._plan():
            identity = _identity(endpoint, question)
            if submission := self._gateway.submission_of(endpoint, question):
                awaited.add(submission)
            elif len(self._failures.get(identity, ())) >= _TRIES:
                self._gateway.fail_ahead(endpoint, question, self._failures[identity][-1])
                has_given_up = True
            elif endpoint.uses_batches:
                batched[identity] = endpoint, most_cost_of(endpoint, question) * endpoint.discount
            elif endpoint not in self._given_up:
                direct[endpoint] += 1

        if direct:
            self._require_consent()
            self._ask_directly(direct)
            return True
        if batched:
            self._require_consent()
            awaited |= self._submit(self._wave(batched))
        if awaited:
            self._wait(awaited)
        return bool(batched or awaited or has_given_up)

    def _ask_directly(self, counts: Counter[Endpoint]) -> None:
        """Make the plan's calls to these models, as many at once as each takes."""
        gateway = self._gateway
        unsent = (
            (endpoint, question)
            for endpoint, question in self._plan()
            if endpoint in counts and not gateway.submission_of(endpoint, question)
        )
        label = f"Asking {', '.join(endpoint.name for endpoint in counts)}"
        with self._progress(label, counts.total()) as tick:
            while not gateway.no_more and (some := list(islice(unsent, _QUESTIONS_AT_HAND))):
                for endpoint in counts.keys() - self._given_up:
                    questions = [question for one, question in some if one is endpoint]
                    if not gateway.ask_ahead(endpoint, questions, tick):
                        self._given_up.add(endpoint)

    def _wave(self, wanted: _Wave) -> _Wave:
        """Return the first of these requests that fit each model's queue, and --max-cost.

        If that leaves none worth a wait, the gateway is stopped.
        """
        cap = self._gateway.total_cap
        wave: _Wave = {}
        counts: Counter[Endpoint] = Counter()
        reserved = Decimal(0)
        for identity, (endpoint, most) in wanted.items():
            if counts[endpoint] >= self._queue_size[endpoint]:
                continue
            reserved += most
            if cap and not cap.can_pay(reserved):
                # Each wave is smaller than the last and may take hours, so a hopeless tail is cut.
                self._short_waves += 1
                likely = len(wanted) * sum(self._paid, Decimal(0)) / max(len(self._paid), 1)
                if not wave or (self._short_waves > _SHORT_WAVES and not cap.can_pay(likely)):
                    self._gateway.no_more = cap.refusal
                    return {}
                break
            wave[identity] = endpoint, most
            counts[endpoint] += 1
        return wave

    def _submit(self, wave: _Wave) -> set[int]:
        """Submit a wave's requests, in as many batches as they take, and return those batches."""
        submitted = set()
        for endpoint in dict.fromkeys(endpoint for endpoint, _ in wave.values()):
            assert endpoint.batches
            accepted = 0
            for part in parts_of(self._questions_of(endpoint, set(wave)), endpoint.batches):
                try:
                    submitted.add(self._submit_part(endpoint, part, wave))
                except RateLimited as refusal:
                    self._shorten_queue(endpoint, accepted, len(part), refusal)
                    break
                accepted += len(part)
        return submitted

    def _questions_of(self, endpoint: Endpoint, left: set[_Identity]) -> Iterator[Question]:
        """Yield the plan's questions to a model that are in `left`, each once."""
        for model, question in self._plan():
            if model is endpoint and (identity := _identity(model, question)) in left:
                left.remove(identity)
                yield question

    def _submit_part(
        self,
        endpoint: Endpoint,
        questions: Sequence[Question],
        wave: _Wave,
    ) -> int:
        """Submit one batch and return its row. A rate limit is waited on for `max_wait_seconds`."""
        give_up_at = time.monotonic() + endpoint.model.config.max_wait_seconds
        while True:
            try:
                submission, rows = self._desk.submit(endpoint, questions, self._gateway.configs)
                break
            except RateLimited as refusal:
                pause = refusal.retry_after or _RATE_LIMIT_PAUSE_SECONDS
                if time.monotonic() + pause > give_up_at:
                    raise
                time.sleep(pause)
        for row, question in zip(rows, questions, strict=True):
            identity = _identity(endpoint, question)
            self._sent[row] = identity, wave[identity][1]
        self._models[submission.row] = endpoint
        return submission.row

    def _wait(self, rows: Collection[int]) -> None:
        """Wait for these batches, and take account of how each has ended."""
        self._lock()
        out = [one for one in self._desk.records.outstanding() if one.row in rows]
        earlier = sum(one.requests for one in out if one.row not in self._models)
        if earlier:
            _tell(f"An earlier command has {_requests(earlier)} out. They are not sent again.")
        total = _requests(sum(one.requests for one in out))
        _tell(f"Waiting for {total} in batches. Most take under an hour, and Ctrl-C loses none.")
        try:
            ended = list(self._desk.wait_for(out, self._progress))
        except KeyboardInterrupt:
            _tell("The batches go on, and the same command collects them. See `trader batches`.")
            raise
        if failed := sum(not a.reply for one in ended for a in one.answers.values()):
            _tell(f"No reply came to {_requests(failed)}.")
        for one in ended:
            self._charge(one)
        for one in ended:
            row = one.submission.row
            if row not in self._cancelled_before and self._desk.records.is_cancelled(
                one.submission
            ):
                raise BatchTrouble("Stopped, since a batch was cancelled")
            if row in self._models:
                self._learn_from(one, ended)
            elif any(answer.fault for answer in one.answers.values()):
                self._require_consent.cache_clear()

    def _charge(self, ended: Ended) -> None:
        """Take what this command's requests in a batch have cost off --max-cost."""
        if cap := self._gateway.total_cap:
            for row, answer in ended.answers.items():
                if answer.reply and row in self._sent:
                    self._paid.append(self._sent[row][1] if answer.cost is None else answer.cost)
                    cap.pay(self._paid[-1])

    def _learn_from(self, ended: Ended, wave: Sequence[Ended]) -> None:
        """Count a failed try for each request of this command's batch that has got no reply.

        A batch that found the queue full is no try, and makes later waves smaller.
        """
        endpoint = self._models[ended.submission.row]
        if isinstance(ended.refusal, RateLimited):
            ran = [one.submission for one in wave if not one.refusal]
            accepted = sum(one.requests for one in ran if self._models.get(one.row) is endpoint)
            self._shorten_queue(endpoint, accepted, ended.submission.requests, ended.refusal)
            return
        for row, answer in ended.answers.items():
            if answer.fault and (answer.denied or ended.refusal):
                raise BatchTrouble(f"[models.{endpoint.name}] ran no batch. {answer.fault.reason}")
            if answer.fault:
                self._failures[self._sent[row][0]].append(answer)

    def _shorten_queue(
        self, endpoint: Endpoint, accepted: int, refused: int, cause: RateLimited
    ) -> None:
        """Make later waves as large as was `accepted`, or half the `refused` batch if more."""
        size = max(accepted, refused // 2)
        if not size:
            raise BatchTrouble(f"[models.{endpoint.name}] took no batch: {describe(cause)}")
        self._queue_size[endpoint] = min(size, self._queue_size[endpoint])


def _tell(message: str) -> None:
    """Tell the user how the wait is going. A command prints it without a time or a level."""
    log.warning(message, extra={"is_plain": True})


def _requests(count: int) -> str:
    return "1 request" if count == 1 else f"{count:,} requests"


def _identity(endpoint: Endpoint, question: Question) -> _Identity:
    return endpoint.name, question.book, question.prompt.messages.prompt_hash
