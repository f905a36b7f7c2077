"""The HTTP session under alpaca-py."""

from collections.abc import Iterator
from functools import partial
from http import HTTPStatus
from typing import Any

import requests
from requests.adapters import HTTPAdapter
from urllib3 import exceptions as urllib3_errors

from trader_core import redact_parts
from trader_plugins.http import Deadline, Outage, Refusal, Service
from trader_plugins.http.proxy import naming, proxy_for

_CHUNK_BYTES = 2**16

_CONNECTIONS = 64  # With fewer than there are threads, urllib3 logs a warning for each.


class AlpacaSession(requests.Session):
    """Adds the deadline that the SDK lacks, and raises before the SDK sees a failure.

    Left to itself, the SDK answers a 429 or a 504 by sending the request again, even an order.
    """

    def __init__(self, service: Service) -> None:
        super().__init__()
        for scheme in ("http://", "https://"):
            self.mount(scheme, HTTPAdapter(pool_maxsize=_CONNECTIONS))
        self._service = service

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        """Send one request, within the rate limit and the deadline. Raise unless it succeeds."""
        name = self._service.name
        proxy = proxy_for(str(request.url))
        self._service.rate_limit.wait()
        deadline = Deadline(name, self._service.request_seconds)
        options |= {"proxies": {"all": proxy} if proxy else {}, "stream": True}
        options["timeout"] = deadline.seconds_left
        with naming(proxy):
            response = deadline.run(partial(self._send_and_read, request, deadline, options))
            Outage.check_status(name, response.status_code, response.headers)
            if response.status_code >= HTTPStatus.MULTIPLE_CHOICES:
                raise self._refusal(response)
        return response

    def get_redirect_target(self, resp: object) -> None:
        """Follow no redirect. Even to prepare for one, requests would read the response whole."""

    def _send_and_read(
        self, request: requests.PreparedRequest, deadline: Deadline, options: dict[str, Any]
    ) -> requests.Response:
        """Send a request and read its whole reply. A network error becomes an `Outage`."""
        if isinstance(request.body, bytes):
            request.body = _DeadlineBody(request.body, deadline)  # type: ignore[assignment]
        try:
            with super().send(request, **options) as response:
                arrived = partial(response.raw.read1, _CHUNK_BYTES, decode_content=True)
                response._content = deadline.read(iter(arrived, b""))
        except (requests.Timeout, urllib3_errors.TimeoutError):
            raise Outage.timeout(self._service.name) from None
        except (requests.RequestException, urllib3_errors.HTTPError):
            raise Outage.unreachable(self._service.name) from None
        return response

    def _refusal(self, response: requests.Response) -> Refusal:
        """Return the error for a refused request, with Alpaca's reason and code if it gave them."""
        name = self._service.name
        status = response.status_code
        if status == HTTPStatus.UNAUTHORIZED:
            return Refusal(name, status, "check APCA_API_KEY_ID and APCA_API_SECRET_KEY")
        try:
            body = response.json()
            reason = str(body["message"])
        except (KeyError, TypeError, ValueError):
            return Refusal(name, status)
        return Refusal(name, status, redact_parts(reason), body.get("code"))


class _DeadlineBody:
    """A request's body, which is withheld if connecting took until the deadline.

    By then the caller may have looked the order up, and found that it does not exist.
    """

    def __init__(self, body: bytes, deadline: Deadline) -> None:
        self._body = body
        self._deadline = deadline

    def __iter__(self) -> Iterator[bytes]:
        self._deadline.check()
        yield self._body
