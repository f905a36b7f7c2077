"""Anthropic's Message Batches."""

import json
from collections.abc import Iterator, Mapping
from functools import partial
from http import HTTPStatus
from typing import Any
from urllib.parse import quote

from pydantic import BaseModel

from trader_core import Batch, NoCoverage, Reply, Request, ServiceError
from trader_plugins.http import Outage
from trader_plugins.models.batching import ListedBatch, Result, ServedBatches
from trader_plugins.models.failures import failure
from trader_plugins.models.serving import DOWNLOAD, SERVER

# A request's error in a batch has only the type, without the status that a direct call gets.
_STATUS_BY_TYPE = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "timeout_error": 504,
    "overloaded_error": 529,
}


class _Counts(BaseModel):
    """How many of a batch's requests are in each state."""

    processing: int
    succeeded: int
    errored: int
    canceled: int
    expired: int

    @property
    def ended(self) -> int:
        return self.succeeded + self.errored + self.canceled + self.expired


class _MessageBatch(ListedBatch):
    """A batch as Anthropic shows it."""

    processing_status: str
    request_counts: _Counts
    archived_at: str | None = None

    def summary(self) -> Batch:
        """Return the batch, with no progress until it ends, since the counts show none."""
        ended, counts = self.processing_status == "ended", self.request_counts
        requests = counts.processing + counts.ended
        return Batch(self.id, ended, requests, done=counts.ended if ended else None)


class AnthropicBatches(ServedBatches):
    """The batches of a server that speaks the Messages API."""

    shape = _MessageBatch
    cursor = "after_id"

    @property
    def _routes(self) -> Any:
        return self._client.messages.batches.with_raw_response

    def submit(self, requests: Mapping[str, Request], label: str) -> Batch:
        """Create a batch. Anthropic keeps no label."""
        entries = [
            {"custom_id": custom_id, "params": self._wire.body(request)}
            for custom_id, request in requests.items()
        ]
        size = sum(len(json.dumps(entry)) for entry in entries)
        return self._create(partial(self._routes.create, requests=entries), size)

    def results(self, batch: str) -> Iterator[Result]:
        """Yield each request's id with its reply or its error, as the download proceeds."""
        found = self._retrieve(_MessageBatch, batch)
        if not found.summary().ended:
            raise ServiceError(f"the batch {batch} has not ended")
        if found.archived_at:
            raise NoCoverage(f"the server no longer keeps the results of {batch}")
        open_file = partial(self._open_results, batch)
        for line in self._download(batch, open_file, found.request_counts.ended):
            yield line["custom_id"], self._outcome(line.get("result"))

    def _open_results(self, batch: str, timeout: float) -> Any:
        """Start the download of a batch's results from the configured server.

        The SDK's own method would send the key to whichever host `results_url` names.
        """
        import httpx2

        path = f"/v1/messages/batches/{quote(batch, safe='')}/results"
        options = {"headers": {**DOWNLOAD, **self._headers}, "timeout": timeout}
        return self._client.get(path, cast_to=httpx2.Response, options=options, stream=True)

    def _outcome(self, result: Any) -> Reply | Exception:
        """Return the reply or the error in one request's `result`."""
        match result:
            case {"type": "succeeded", "message": message}:
                return self._reply(message)
            case {"type": "errored", "error": {"error": {"type": str(kind)}} as body}:
                status = _STATUS_BY_TYPE.get(kind, HTTPStatus.INTERNAL_SERVER_ERROR.value)
                return failure(status, body)
            case {"type": "expired"}:
                return Outage("the batch expired before this request ran")
            case {"type": "canceled"}:
                return Outage("the batch was cancelled before this request ran")
        return Outage.unreadable(SERVER)
