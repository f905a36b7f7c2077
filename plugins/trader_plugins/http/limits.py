"""How long a request may take, and how large its response may be."""

import time
from collections.abc import Callable, Iterable
from typing import TypeVar

from trader_core import ServiceError, within
from trader_plugins.http.errors import Outage

T = TypeVar("T")

MAX_RESPONSE_BYTES = 8 * 2**20


class Body(bytearray):
    """A response, counted after decompression so that a small download cannot fill the memory."""

    def add(self, chunk: bytes) -> int:
        """Append a chunk and return its length. Raise `ServiceError` past the limit on size."""
        if len(self) + len(chunk) > MAX_RESPONSE_BYTES:
            raise ServiceError(f"the response is larger than {MAX_RESPONSE_BYTES >> 20} MB")
        self.extend(chunk)
        return len(chunk)


class Deadline:
    """The end of a whole request. A socket's timeout starts again with each byte that arrives."""

    def __init__(self, service: str, seconds: float) -> None:
        self._service = service
        self.end = time.monotonic() + seconds

    @property
    def seconds_left(self) -> float:
        return max(self.end - time.monotonic(), 0.001)

    def check(self) -> None:
        """Raise `NoAnswer` if the deadline has passed."""
        if time.monotonic() >= self.end:
            raise Outage.timeout(self._service)

    def run(self, request: Callable[[], T]) -> T:
        """Return the result of `request`, or stop waiting for it and raise `NoAnswer`."""
        try:
            return within(self.seconds_left, request)
        except TimeoutError:
            raise Outage.timeout(self._service) from None

    def read(self, chunks: Iterable[bytes]) -> bytes:
        """Collect a response. This also ends a request that `run` has stopped waiting for."""
        body = Body()
        for chunk in chunks:
            self.check()
            body.add(chunk)
        return bytes(body)
