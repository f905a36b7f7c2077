"""Submits batches and collects them, so that no request is paid for twice and no reply is lost.

A batch is on record in the reply store before it is sent. If the answer to its creation is lost,
it is in doubt, and is looked for at the provider. Its requests are asked again only once it has
ended or has turned out not to exist.
"""

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from itertools import islice
from time import sleep
from typing import TypeVar

from trader_core.api.batches import Batch, Batches
from trader_core.api.decision import Decision
from trader_core.api.errors import AccessDenied, BatchRejected, InputError, NoCoverage, RateLimited
from trader_core.api.model import MAX_TIMEOUT_SECONDS, Reply
from trader_core.api.secrets import describe
from trader_core.common.deadlines import within
from trader_core.common.problems import FatalError
from trader_core.common.progress import Progress
from trader_core.config.setup import Endpoint, OpenModel
from trader_core.gateway.client import (
    as_one_call,
    failed_answer,
    is_worth_one_more_try,
    priced_answer,
    request_of,
)
from trader_core.journal.batches import ASKED_AGAIN, Submission, Submissions
from trader_core.journal.calls import Answer, Outcome, Question
from trader_core.journal.file import JournalLocked, locked
from trader_core.journal.replies import ReplyStore

log = logging.getLogger(__name__)
T = TypeVar("T")

_FIRST_PAUSE_SECONDS = 0.1
_CLOCKS_MAY_DIFFER_SECONDS = 3600
_RESULTS_KEPT_SECONDS = 29 * 86_400
_NO_RESULT = Decision.faulted("service_error", "The batch ended without a reply to this request.")


class BatchTrouble(Exception):
    """No more can be asked in batches for now. The message says why, and what to do."""


@dataclass(slots=True)
class Ended:
    """How a batch has ended."""

    submission: Submission
    answers: dict[int, Answer] = field(default_factory=dict)
    """By its row in the reply store, each request's reply or fault."""
    refusal: Exception | None = None
    """Why the provider has run none of its requests."""


class BatchDesk:
    """One command's dealings with the providers' batches, its own and those of earlier commands."""

    def __init__(self, store: ReplyStore, open_model: OpenModel) -> None:
        self.records = Submissions(store)
        self._store = store
        self._open_model = open_model
        self._endpoints: dict[int, Endpoint] = {}
        self._missing_since: dict[int, float] = {}
        """When each batch was first looked for and not found, on the monotonic clock."""
        self._ruled_out: set[tuple[int, str]] = set()
        """Each batch in doubt, by its row, with a provider's batch that has proved not to be it."""
        self.seen: dict[int, Batch] = {}
        """What the provider last said of each batch, by its row."""

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Keep other commands from submitting or collecting meanwhile, or raise `JournalLocked`."""
        with locked(self._store.path):
            yield

    def submit(
        self, endpoint: Endpoint, questions: Sequence[Question], configs: Mapping[str, str]
    ) -> tuple[Submission, list[int]]:
        """Record a batch and send it, once. Return it, and each question's row in the store.

        It has no id if it is in doubt. If it surely was not created, this raises `RateLimited` or
        `BatchTrouble`.
        """
        now = time.time()
        submission, rows = self.records.add(
            questions, endpoint.record, endpoint.table, configs, now
        )
        self._endpoints[submission.row] = endpoint
        requests = {
            submission.request_id(row): request_of(question.prompt)
            for row, question in zip(rows, questions, strict=True)
        }
        try:
            batch = self._call(submission, lambda b: b.submit(requests, submission.label).id)
        except (AccessDenied, BatchRejected, RateLimited) as error:
            self._close(submission, {}, failed_answer(error))
            if isinstance(error, RateLimited):
                raise
            raise BatchTrouble(
                f"[models.{endpoint.name}] took no batch: {describe(error)}"
            ) from None
        except Exception as error:
            log.warning("Looking for a batch whose creation got no answer: %s", describe(error))
            return submission, rows
        return self.records.confirm(submission, str(batch)), rows

    def wait_for(self, submissions: Sequence[Submission], progress: Progress) -> Iterator[Ended]:
        """Yield each of these batches as it ends, with its results stored.

        Raise `BatchTrouble` if its provider gives no answer for the model's `max_wait_seconds`.
        """
        waiting = {one.row for one in submissions}
        answered = dict.fromkeys(waiting, time.monotonic())
        shown = dict.fromkeys(waiting, 0)
        pause = _FIRST_PAUSE_SECONDS
        with progress("Waiting for batches", sum(one.requests for one in submissions)) as tick:
            while True:
                for one in [one for one in self.records.outstanding() if one.row in waiting]:
                    ended = self._look_with_patience(one, answered)
                    seen = self.seen.get(one.row)
                    done = one.requests if ended else min((seen and seen.done) or 0, one.requests)
                    for _ in range(shown[one.row], done):
                        tick()
                    shown[one.row] = max(done, shown[one.row])
                    if ended:
                        waiting.remove(one.row)
                        yield ended
                if not waiting:
                    return
                sleep(pause)
                longest = min(self._batches(row).poll_seconds for row in waiting)
                pause = min(pause * 1.3, longest)

    def collect_ended(self, warn: Callable[[str], object]) -> list[Ended]:
        """Store the results of each batch that has ended, without waiting for the others.

        `warn` is told of a batch that cannot be looked at. Nothing is done while another command
        is working on the batches.
        """
        found = []
        if self.records.outstanding():
            with suppress(JournalLocked), self.alone():
                for one in self.records.outstanding():
                    try:
                        found.append(self.look(one))
                    except FatalError:
                        raise
                    except Exception as error:
                        warn(self._unreachable(one, error))
        return [ended for ended in found if ended]

    def cancel(self, submission: Submission) -> None:
        """Ask the provider to end a batch early. It must not be in doubt."""
        self.records.mark_cancelled(submission)
        self._call(submission, lambda batches: batches.cancel(str(submission.batch)))

    def forget(self, submission: Submission) -> None:
        """Give a batch up, so that its questions are asked again."""
        self._close(submission, {})

    def look(self, submission: Submission) -> Ended | None:
        """Ask the provider about a batch. If it has ended, store its results and return them.

        One that cannot be collected is given up once it is older than providers keep results.
        """
        try:
            return self._look(submission)
        except Exception as error:
            age = time.time() - submission.created
            if isinstance(error, FatalError) or age < _RESULTS_KEPT_SECONDS:
                raise
            log.warning("A batch of a month ago is given up: %s", describe(error))
            return self._close(submission, {}, failed_answer(error))

    def _look(self, submission: Submission) -> Ended | None:
        """Do as `look` does, and raise whatever the provider does."""
        batch = self._status(submission) if submission.batch else self._find(submission)
        if batch is None:
            return self._close(submission, {}) if self._has_stayed_missing(submission) else None
        self._missing_since.pop(submission.row, None)
        self.seen[submission.row] = batch
        if not batch.ended:
            return None
        submission = submission._replace(batch=batch.id)
        if batch.refusal:
            ended = self._close(submission, {}, failed_answer(batch.refusal))
            return replace(ended, refusal=batch.refusal)
        results = self._call(submission, lambda batches: dict(batches.results(batch.id)))
        return self._close(submission, results)

    def _look_with_patience(self, one: Submission, answered: dict[int, float]) -> Ended | None:
        """Do as `look` does, and pass over errors until `max_wait_seconds` bring no answer.

        `answered` has the time of the last answer about each batch, and is kept up to date.
        """
        try:
            ended = self.look(one)
        except FatalError:
            raise
        except (AccessDenied, InputError) as error:
            raise BatchTrouble(self._unreachable(one, error)) from None
        except Exception as error:
            patience = self._endpoints[one.row].model.config.max_wait_seconds
            if time.monotonic() - answered[one.row] > patience:
                raise BatchTrouble(self._unreachable(one, error)) from None
            return None
        answered[one.row] = time.monotonic()
        return ended

    def _status(self, submission: Submission) -> Batch:
        """Return what the provider says of a batch whose id is known."""
        return self._call(submission, lambda batches: batches.status(str(submission.batch)))

    def _find(self, submission: Submission) -> Batch | None:
        """Look for a batch that is in doubt, and record its id once that is certain.

        Where the provider keeps no labels, any batch of that size may be it, and only its results
        tell. Until then such a batch is returned as running. None means that there is no such one.
        """
        since = datetime.fromtimestamp(submission.created - _CLOCKS_MAY_DIFFER_SECONDS, UTC)
        known = self.records.known_ids()
        running = None
        for listed in self._call(submission, lambda batches: list(batches.created_since(since))):
            if listed.id in known or (submission.row, listed.id) in self._ruled_out:
                continue
            is_it = listed.label == submission.label
            if listed.label is None and listed.requests in (None, submission.requests):
                batch = self._status(submission._replace(batch=listed.id))
                if not batch.ended:
                    running = batch
                    continue
                is_it = self._has(listed, submission)
            if is_it:
                return self._status(self.records.confirm(submission, listed.id))
            self._ruled_out.add((submission.row, listed.id))
        return running

    def _has(self, batch: Batch, submission: Submission) -> bool:
        """Tell whether an ended batch has this submission's requests, by its first result."""
        with suppress(NoCoverage):
            first = self._call(submission, lambda one: list(islice(one.results(batch.id), 1)))
            return any(name.startswith(submission.label) for name, _ in first)
        return False

    def _has_stayed_missing(self, submission: Submission) -> bool:
        """Tell whether a batch in doubt has been missing for so long that it cannot turn up.

        A service may finish creating one after its caller has given up, or has been killed. That
        is given half the model's timeout, unless the batch was sent hours ago.
        """
        since = self._missing_since.setdefault(submission.row, time.monotonic())
        allowed = self._endpoints[submission.row].model.config.timeout_seconds / 2
        is_old = time.time() - submission.created > 2 * MAX_TIMEOUT_SECONDS
        return bool(is_old or time.monotonic() - since > allowed)

    def _close(
        self,
        submission: Submission,
        results: Mapping[str, Reply | Exception],
        otherwise: Answer | None = None,
    ) -> Ended:
        """Store a batch's results. A request without one gets the fault `otherwise`."""
        otherwise = otherwise or Answer(fault=_NO_RESULT)
        ended, outcomes = Ended(submission), {}
        for row in self.records.rows_of(submission):
            result = results.get(submission.request_id(row))
            answer = otherwise if result is None else self._answer(submission, result)
            ended.answers[row], outcomes[row] = answer, Outcome.of(answer)
            if answer.reply and (earlier := self.records.earlier_try(row)):
                outcomes[row] = Outcome.of(as_one_call(earlier, answer))
            elif is_worth_one_more_try(answer):
                outcomes[row] = outcomes[row]._replace(fault=ASKED_AGAIN)
        self.records.close(submission, outcomes)
        return ended

    def _answer(self, submission: Submission, result: Reply | Exception) -> Answer:
        """Return one request's result as an answer, at the price of a batch."""
        if isinstance(result, Exception):
            return failed_answer(result)
        try:
            answer = priced_answer(result, self._endpoints[submission.row].price)
        except TypeError as error:
            return failed_answer(error)
        cost = answer.cost and answer.cost * self._batches(submission.row).price_factor
        return replace(answer, cost=cost, batch=submission.batch)

    def _call(self, submission: Submission, work: Callable[[Batches], T]) -> T:
        """Run `work` on the batches of a submission's model, which is built from its own table."""
        if submission.row not in self._endpoints:
            endpoint = self._open_model(submission.model, submission.table)
            if not endpoint.batches:
                raise InputError(f"{endpoint.model.stamp()} no longer offers batches.")
            self._endpoints[submission.row] = endpoint
        return within(MAX_TIMEOUT_SECONDS, lambda: work(self._batches(submission.row)))

    def _batches(self, row: int) -> Batches:
        """Return the batches of the model that has been built for this submission."""
        batches = self._endpoints[row].batches
        assert batches
        return batches

    def _unreachable(self, submission: Submission, error: Exception) -> str:
        """Return the message that a batch could not be looked at."""
        return (
            f"A batch of {submission.requests:,} requests to [models.{submission.model}] is still "
            f"out, and could not be collected: {describe(error).rstrip('.')}. If it is lost for "
            f"good, `trader batches --forget {submission.name}` lets its questions be asked again."
        )


def parts_of(questions: Iterable[Question], batches: Batches) -> Iterator[list[Question]]:
    """Split questions into lists that each fit into one batch."""
    part: list[Question] = []
    size = 0
    for question in questions:
        own = _bytes_of(question)
        if part and (len(part) >= batches.max_requests or size + own > batches.max_bytes):
            yield part
            part, size = [], 0
        part.append(question)
        size += own
    if part:
        yield part


def _bytes_of(question: Question) -> int:
    """Return about how many bytes a question's texts and schema take."""
    messages = question.prompt.messages
    texts = [messages.system, messages.user, question.prompt.schema]
    return sum(len(str(text).encode(errors="replace")) for text in texts)
