"""What the batches of Anthropic and OpenAI have in common."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from http import HTTPStatus
from typing import Any, NamedTuple, TypeVar

from pydantic import AwareDatetime, BaseModel, Field, ValidationError

from trader_core import (
    AccessDenied,
    Batch,
    Batches,
    BatchRejected,
    NoCoverage,
    RateLimited,
    Reply,
    Request,
    ServiceError,
)
from trader_plugins.http import Deadline, NoAnswer, Outage
from trader_plugins.models.downloads import read_results
from trader_plugins.models.failures import Rejected, raise_if_error
from trader_plugins.models.serving import SERVER, Send, Server

PAGE_SIZE = 100
_SLOWEST_UPLOAD = 100_000  # Bytes a second.
_CONNECT_SECONDS = 10
_NO_SUCH_ROUTE = (404, 405, 501)
_MOVED = (301, 307, 308)
_MAY_HAVE_TAKEN_EFFECT = (408, 409, 499)  # Gateways send these when their upstream is slow.

Shape = TypeVar("Shape", bound=BaseModel)
Result = tuple[str, Reply | Exception]


class Format(NamedTuple):
    """How a model writes its requests and reads its replies, which is the same as in `ask`."""

    body: Callable[[Request], dict[str, Any]]
    read: Callable[[Any], Reply]
    learn: Callable[[Rejected], object] = lambda error: None
    """Is shown each rejected request's error, which may tell how to write the next `body`."""


class ListedBatch(BaseModel):
    """The part of a batch's JSON that is alike at both providers."""

    id: str = Field(min_length=1)
    created_at: AwareDatetime

    def summary(self) -> Batch:
        """Return what the core is told of this batch."""
        raise NotImplementedError


class _Page(BaseModel):
    """One page of a list of batches, newest first."""

    data: list[Any]
    has_more: bool | None = None


class ServedBatches(Batches):
    """Batches that are reached through an SDK. A subclass gives `submit` and `results`."""

    shape: type[ListedBatch]
    cursor: str
    """The argument of the SDK's `list` that names the last batch of the page before."""

    def __init__(
        self, server: Server, client: Any, headers: Mapping[str, Any], wire: Format
    ) -> None:
        self._server, self._client, self._headers, self._wire = server, client, headers, wire

    @property
    def _routes(self) -> Any:
        """The SDK's batches, `with_raw_response`."""
        raise NotImplementedError

    def created_since(self, time: datetime) -> list[Batch]:
        """Return the batches since that time, which is rounded down as OpenAI's times are."""
        since = time.replace(microsecond=0).timestamp()
        found: dict[str, Batch] = {}
        after: dict[str, str] = {}
        while True:
            page = parse(_Page, self._read(partial(self._routes.list, limit=PAGE_SIZE, **after)))
            for entry in page.data:
                listed = parse(self.shape, entry)
                if listed.created_at.timestamp() < since:
                    return list(found.values())
                if listed.id in found:
                    raise ServiceError("the server's list of batches repeats itself")
                found[listed.id] = listed.summary()
                after = {self.cursor: listed.id}
            if not page.data or page.has_more is False:
                return list(found.values())

    def status(self, batch: str) -> Batch:
        """Return the batch with this id, or raise `NoCoverage`."""
        return self._retrieve(self.shape, batch).summary()

    def cancel(self, batch: str) -> None:
        """Ask for a batch to end early. It is no error if it has ended already."""
        try:
            self._read(partial(self._routes.cancel, batch))
        except ServiceError:
            if not self.status(batch).ended:
                raise

    def _retrieve(self, shape: type[Shape], batch: str) -> Shape:
        """Return a batch's JSON in that shape, or raise `NoCoverage`."""
        with _if_not_found(f"the server knows no batch {batch}"):
            return parse(shape, self._read(partial(self._routes.retrieve, batch)))

    def _read(self, send: Send) -> Any:
        """Return the JSON of a request that is safe to repeat, with retries after an outage."""
        deadline = self._deadline()
        send = partial(send, extra_headers=self._headers)
        with _as_timeout():
            return self._server.with_retries(partial(self._server.fetch, send, deadline), deadline)

    def _upload(self, send: Send, size: int) -> Any:
        """Return the JSON of an upload of `size` bytes that comes before a batch is created."""
        deadline = self._deadline(size)
        send = partial(send, extra_headers=self._headers)
        attempt = partial(self._server.fetch, send, deadline, self._explain_upload)
        try:
            return self._server.with_retries(attempt, deadline)
        except (AccessDenied, BatchRejected, RateLimited):
            raise
        except ServiceError as error:
            raise BatchRejected(f"the batch's file could not be uploaded: {error}") from None

    def _create(self, send: Send, size: int = 0) -> Batch:
        """Send the request of `size` bytes that creates a batch, exactly once."""
        import httpx2

        def send_once(timeout: float) -> Any:
            # Connecting must time out first, since only that shows that nothing was sent.
            limits = httpx2.Timeout(timeout, connect=min(timeout / 2, _CONNECT_SECONDS))
            return send(timeout=limits, extra_headers=self._headers)

        with _as_timeout():
            response = self._server.call(send_once, self._deadline(size), self._explain_creation)
        try:  # An error that comes with HTTP 200 leaves it open whether the batch exists.
            return self.shape.model_validate_json(response.http_response.content).summary()
        except ValidationError:
            raise Outage.unreadable(SERVER) from None

    def _explain_upload(self, error: Any) -> ServiceError:
        """Return our error for an SDK's, with advice if the server has no such route."""
        explained = self._server.explain(error)
        if getattr(error, "status_code", None) in _NO_SUCH_ROUTE:
            return BatchRejected(
                f"the server offers no batches ({explained}). "
                "Set batch = false in the model's table."
            )
        return explained

    def _explain_creation(self, error: Any) -> ServiceError:
        """Return our error for an SDK's. Its type tells whether the batch may exist."""
        explained = self._explain_upload(error)
        if not _surely_had_no_effect(error):
            return explained if isinstance(explained, Outage) else Outage(str(explained))
        if isinstance(explained, AccessDenied | BatchRejected | RateLimited):
            return explained
        return BatchRejected(f"the batch was not created: {explained}")

    def _download(self, batch: str, open_file: Send, lines: int) -> Iterator[dict[str, Any]]:
        """Yield the JSON of each line in a file of results, which has at least that many lines.

        `open_file` returns a response whose body has not been read.
        """
        deadline = self._deadline()
        attempt = partial(self._server.call, open_file, deadline)
        with _as_timeout(), _if_not_found(f"the server no longer keeps the results of {batch}"):
            response = self._server.with_retries(attempt, deadline)
            yield from read_results(self._server, response, lines)

    def _reply(self, body: Any) -> Reply | Exception:
        """Return the reply in a response's JSON, or the error that `ask` would raise for it."""
        try:
            raise_if_error(body)
            return self._wire.read(body)
        except ServiceError as error:
            return error

    def _deadline(self, size: int = 0) -> Deadline:
        """Return the deadline of a request that starts now, and sends `size` bytes."""
        return Deadline(SERVER, self._server.settings.timeout_seconds + size / _SLOWEST_UPLOAD)


def parse(shape: type[Shape], body: Any) -> Shape:
    """Return a response's JSON in that shape, or raise `Outage` if it has another."""
    try:
        return shape.model_validate(body)
    except ValidationError:
        raise Outage.unreadable(SERVER) from None


def _surely_had_no_effect(error: Any) -> bool:
    """Tell whether an SDK's exception shows that the request was turned down, or never sent."""
    import httpx2

    status = getattr(error, "status_code", None)
    if status is None:
        unsent = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)
        return isinstance(error.__cause__, unsent)
    if status in _MAY_HAVE_TAKEN_EFFECT:
        return False
    is_refusal = HTTPStatus.BAD_REQUEST <= status < HTTPStatus.INTERNAL_SERVER_ERROR
    return is_refusal or status in _MOVED or status in _NO_SUCH_ROUTE


@contextmanager
def _as_timeout() -> Iterator[None]:
    """Raise a missed deadline as `TimeoutError`, as `ask` does."""
    try:
        yield
    except NoAnswer as error:
        raise TimeoutError(str(error)) from None


@contextmanager
def _if_not_found(message: str) -> Iterator[None]:
    """Raise a 404 or a 410 as `NoCoverage` with this message."""
    try:
        yield
    except Rejected as error:
        if error.status in (HTTPStatus.NOT_FOUND, HTTPStatus.GONE):
            raise NoCoverage(message) from None
        raise
