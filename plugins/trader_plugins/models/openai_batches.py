"""OpenAI's Batch API, for Chat Completions."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from typing import Any

from pydantic import BaseModel

from trader_core import (
    AccessDenied,
    Batch,
    BatchRejected,
    NoCoverage,
    RateLimited,
    Reply,
    Request,
    ServiceError,
)
from trader_plugins.http import Outage
from trader_plugins.models.batching import ListedBatch, Result, ServedBatches
from trader_plugins.models.failures import Rejected, failure, what_was_said
from trader_plugins.models.serving import SERVER

_ENDPOINT = "/v1/chat/completions"
_LABEL = "trader_label"
_ENDED = ("completed", "failed", "expired", "cancelled")
_QUEUE_IS_FULL = ("token_limit_exceeded", "request_limit_exceeded")


class _Counts(BaseModel):
    """How many requests a batch has, and how many have ended. All are 0 until it is validated."""

    total: int = 0
    completed: int = 0
    failed: int = 0


class _Errors(BaseModel):
    """Why a batch failed as a whole."""

    data: list[dict[str, Any]] | None = None


class _OpenAiBatch(ListedBatch):
    """A batch as OpenAI shows it."""

    status: str
    request_counts: _Counts | None = None
    metadata: dict[str, Any] | None = None
    errors: _Errors | None = None
    input_file_id: str | None = None
    output_file_id: str | None = None
    error_file_id: str | None = None

    @property
    def counts(self) -> _Counts:
        return self.request_counts or _Counts()

    @property
    def label(self) -> str:
        return str((self.metadata or {}).get(_LABEL, ""))

    def summary(self) -> Batch:
        """Return the batch, without counts as long as OpenAI has not counted its requests."""
        counts = self.counts
        return Batch(
            self.id,
            ended=self.status in _ENDED,
            requests=counts.total or None,
            done=counts.completed + counts.failed if counts.total else None,
            label=self.label,
            refusal=self.refusal(),
        )

    def refusal(self) -> ServiceError | None:
        """Return why the batch failed before it ran any request; None if it did not."""
        if self.status != "failed" or self.counts.completed or self.output_file_id:
            return None
        error = self.errors.data[0] if self.errors and self.errors.data else {}
        message = f"the server failed the batch: {what_was_said(error) or 'it gave no reason'}"
        if error.get("code") in _QUEUE_IS_FULL:
            return RateLimited(message)
        if isinstance(failure(HTTPStatus.BAD_REQUEST, error), AccessDenied):
            return AccessDenied(message)
        return ServiceError(message)


class OpenAiBatches(ServedBatches):
    """The batches of a server that speaks OpenAI's API. Each is made from an uploaded file."""

    shape = _OpenAiBatch
    cursor = "after"

    @property
    def _routes(self) -> Any:
        return self._client.batches.with_raw_response

    def submit(self, requests: Mapping[str, Request], label: str) -> Batch:
        """Upload the requests, and create a batch of them with the label in its metadata."""
        file = self._upload_requests(requests)
        send = partial(
            self._routes.create,
            input_file_id=file,
            endpoint=_ENDPOINT,
            completion_window="24h",
            metadata={_LABEL: label},
        )
        try:
            return self._create(send)
        except (AccessDenied, BatchRejected, RateLimited):
            self._delete(file)
            raise

    def status(self, batch: str) -> Batch:
        """Return the batch with this id. If it was refused, its uploaded file is deleted."""
        found = self._retrieve(_OpenAiBatch, batch)
        if found.refusal():
            self._delete_input(found)
        return found.summary()

    def results(self, batch: str) -> Iterator[Result]:
        """Yield the replies and then the errors, and at the end delete the uploaded file."""
        found = self._retrieve(_OpenAiBatch, batch)
        if found.status not in _ENDED:
            raise ServiceError(f"the batch {batch} has not ended")
        if found.output_file_id:
            yield from self._results_in(batch, found.output_file_id, found.counts.completed)
        elif found.counts.completed:
            raise Outage(f"the server names no file with the results of {batch}")
        if found.error_file_id:
            with suppress(NoCoverage):  # These requests were not billed, so nothing is lost.
                yield from self._results_in(batch, found.error_file_id, lines=0)
        self._delete_input(found)

    def _upload_requests(self, requests: Mapping[str, Request]) -> str:
        """Upload a file with a line for each request, and return its id."""
        content = b"".join(self._line(*entry) for entry in requests.items())
        create = self._client.files.with_raw_response.create
        send = partial(create, file=("trader.jsonl", content), purpose="batch")
        match self._upload(send, len(content)):
            case {"id": str(file)} if file:
                return file
        raise BatchRejected(
            "the server's answer to the upload names no file. "
            "If it offers no batches, set batch = false in the model's table."
        )

    def _line(self, custom_id: str, request: Request) -> bytes:
        """Return a request as a line of the uploaded file."""
        body = self._wire.body(request)
        line = {"custom_id": custom_id, "method": "POST", "url": _ENDPOINT, "body": body}
        return json.dumps(line, separators=(",", ":")).encode() + b"\n"

    def _results_in(self, batch: str, file: str, lines: int) -> Iterator[Result]:
        """Yield the results in one of a batch's files, which has at least that many lines."""
        for line in self._download(batch, partial(self._open, file), lines):
            outcome = self._outcome(line)
            if isinstance(outcome, Rejected):
                self._wire.learn(outcome)
            yield line["custom_id"], outcome

    def _open(self, file: str, timeout: float) -> Any:
        """Start the download of a file, and return the response for the caller to close."""
        content = self._client.files.with_streaming_response.content
        return content(file, extra_headers=self._headers, timeout=timeout).__enter__().http_response

    def _outcome(self, line: dict[str, Any]) -> Reply | Exception:
        """Return the reply or the error in one line of results."""
        match line:
            case {"response": {"status_code": HTTPStatus.OK, "body": body}}:
                return self._reply(body)
            case {"response": {"status_code": int(status), "body": body}} if body:
                return failure(status, body)
            case {"error": {"code": "batch_expired"}}:
                return Outage("the batch expired before this request ran")
            case {"error": {"code": "batch_cancelled"}}:
                return Outage("the batch was cancelled before this request ran")
            case {"error": error} if error:
                return self._reply({"error": error})
        return Outage.unreadable(SERVER)

    def _delete_input(self, ended: _OpenAiBatch) -> None:
        """Delete the uploaded file of a batch that has ended, unless another program made it."""
        if ended.label and ended.input_file_id:
            self._delete(ended.input_file_id)

    def _delete(self, file: str) -> None:
        """Try once to delete an uploaded file. If that fails, OpenAI deletes it after 30 days."""
        delete = self._client.files.with_raw_response.delete
        with suppress(ServiceError):
            self._server.fetch(partial(delete, file, extra_headers=self._headers), self._deadline())
