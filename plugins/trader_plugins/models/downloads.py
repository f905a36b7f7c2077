"""Reads a batch's results as they arrive, one line of JSON for each request."""

import json
import logging
import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Any

from trader_core import ServiceError
from trader_plugins.http import Outage
from trader_plugins.http.limits import MAX_RESPONSE_BYTES
from trader_plugins.models.serving import SERVER, Server

log = logging.getLogger(__name__)

_SLOWEST_DOWNLOAD = 10_000  # Bytes a second.
_MAX_FILE_BYTES = 4 * 2**30
_CUT = "the download of the batch's results was cut short"


def read_results(server: Server, response: Any, expected: int) -> Iterator[dict[str, Any]]:
    """Yield the JSON of each line that has a `custom_id`, and close the response.

    A line that cannot be read is left out. `Outage` is raised at the end if the file is not whole:
    it stops inside a line, has fewer lines than `expected`, or has none that can be read.
    """
    read = unreadable = 0
    with closing(response), server.naming_the_proxy():
        for line in _lines(_chunks(server, response)):
            if result := _result_in(line):
                read += 1
                yield result
            elif line.strip():
                if not line.endswith(b"\n"):
                    raise Outage(_CUT)
                unreadable += 1
    if unreadable and not read:
        raise Outage.unreadable(SERVER)
    if read + unreadable < expected:
        raise Outage(f"{_CUT}: it has {read + unreadable:,} of {expected:,} lines")
    if unreadable:
        log.warning("A batch's results have lines that cannot be read: %d.", unreadable)


def _result_in(line: bytes) -> dict[str, Any] | None:
    """Return a line's JSON; None unless it is an object with a `custom_id`."""
    try:
        result = json.loads(line)
    except (ValueError, RecursionError):
        return None
    has_id = isinstance(result, dict) and isinstance(result.get("custom_id"), str)
    return result if has_id else None


def _lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Yield each line with its line feed. Of one longer than a response may be, only the start."""
    line = bytearray()
    for chunk in chunks:
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            line += end[: MAX_RESPONSE_BYTES - len(line)]
            yield bytes(line) + b"\n"
            line.clear()
        line += rest[: MAX_RESPONSE_BYTES - len(line)]
    yield bytes(line)


def _chunks(server: Server, response: Any) -> Iterator[bytes]:
    """Yield a response's body, unless it falls a timeout behind the slowest download allowed.

    Only the wait for the server counts, and not the time that the caller takes over each chunk.
    """
    import httpx2

    size, waited = 0, 0.0
    waiting_since = time.monotonic()
    try:
        for chunk in response.iter_bytes():
            size += len(chunk)
            waited += time.monotonic() - waiting_since
            if waited > server.settings.timeout_seconds + size / _SLOWEST_DOWNLOAD:
                raise Outage.timeout(SERVER)
            if size > _MAX_FILE_BYTES:
                raise ServiceError(f"the results are larger than {_MAX_FILE_BYTES >> 30} GB")
            yield chunk
            waiting_since = time.monotonic()
    except (httpx2.TimeoutException, server.sdk.APITimeoutError):
        raise Outage.timeout(SERVER) from None
    except (httpx2.HTTPError, server.sdk.APIConnectionError):
        raise Outage(_CUT) from None
