"""The HTTP session under yfinance."""

import math
import threading
import time
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

from curl_cffi import requests
from curl_cffi.requests import Response
from curl_cffi.requests.exceptions import RequestException, Timeout

from trader_plugins.feeds.yahoo.replies import check_reply
from trader_plugins.http import Outage, Service

_CONSENT_HOST = "consent.yahoo.com"
_COOKIE_HOSTS = ("fc.yahoo.com", "guce.yahoo.com", _CONSENT_HOST)
_HANDSHAKE_SHARE_OF_TIMEOUT = 1 / 3


class _Attempt(threading.local):
    """The defaults serve a thread that uses yfinance by itself, and so shares this session."""

    handshake_deadline = math.inf
    may_renew_crumb = True


class YahooSession(requests.Session[Response]):
    """Paces and times every request, and raises before yfinance sees a failure.

    yfinance would call a 500 "possibly delisted", take an error for "no news", and memoise it.
    """

    def __init__(self, service: Service) -> None:
        super().__init__(impersonate="chrome")
        self._service = service
        self._attempt = _Attempt()

    def begin_attempt(self) -> None:
        allowed = self._service.settings.timeout_seconds * _HANDSHAKE_SHARE_OF_TIMEOUT
        self._attempt.handshake_deadline = time.monotonic() + allowed
        self._attempt.may_renew_crumb = True

    def request(self, method: Any, url: str, *args: Any, **options: Any) -> Response:
        parts = urlsplit(url)
        if base_url := self._service.settings.base_url:
            url = base_url + parts._replace(scheme="", netloc="").geturl()
        if parts.hostname in _COOKIE_HOSTS or parts.path.endswith("/getcrumb"):
            return self._handshake(method, url, options)
        return self._fetch(method, url, options)

    def _handshake(self, method: Any, url: str, options: dict[str, Any]) -> Response:
        """Ask for the cookie or the crumb. After one of curl's errors, yfinance goes on without it.

        Threads queue for the handshake, so a timeout for each would add up: the wait counts too.
        """
        remaining = min(
            self._attempt.handshake_deadline - time.monotonic(),
            self._service.settings.timeout_seconds,
        )
        if remaining < 0.001:  # curl counts milliseconds, and takes 0 for no timeout.
            raise Timeout("no time is left for the handshake")
        response: Response = super().request(method, url, **{**options, "timeout": remaining})
        try:
            Outage.check_status(self._service.name, response.status_code)
        except Outage as outage:  # yfinance would keep the error page as its crumb.
            raise RequestException(str(outage)) from None
        return response

    def _fetch(self, method: Any, url: str, options: dict[str, Any]) -> Response:
        name = self._service.name
        options["timeout"] = self._service.settings.timeout_seconds
        self._service.rate_limit.wait()
        try:
            response: Response = super().request(method, url, **options)
        except Timeout:
            raise Outage.timeout(name) from None
        except RequestException:
            raise Outage.unreachable(name) from None
        if not self._yfinance_recovers_from(response):
            check_reply(name, response.status_code, response.text)
        return response

    def _yfinance_recovers_from(self, response: Response) -> bool:
        """Tell whether yfinance handles this itself, as it does a consent form or old crumb."""
        is_stale = response.status_code in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
        if is_stale and self._attempt.may_renew_crumb:
            self._attempt.may_renew_crumb = False
            return True
        return urlsplit(response.url).hostname == _CONSENT_HOST
