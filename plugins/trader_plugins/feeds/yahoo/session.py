"""The HTTP session under yfinance. It tells a failure from a symbol that Yahoo does not cover."""

import json
import threading
import time
from collections import defaultdict
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

from curl_cffi import requests
from curl_cffi.requests import Response
from curl_cffi.requests.exceptions import RequestException, Timeout

from trader_core import NoCoverage
from trader_plugins.http import Body, Outage, Refusal, Service, TooManyRequests
from trader_plugins.http.proxy import is_local, naming, proxy_for

_CONSENT_HOST = "consent.yahoo.com"
_COOKIE_HOST = "fc.yahoo.com"
_CRUMB_PATH = "/getcrumb"
_HANDSHAKE_HOSTS = (_COOKIE_HOST, "guce.yahoo.com", _CONSENT_HOST)
_HANDSHAKE_PAUSE_IN_RETRIES = 10
_STALE = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)


class _CrumbRenewal(threading.local):
    """Whether this thread's attempt may still get a new crumb, which is Yahoo's access token.

    The default serves a thread that uses yfinance by itself, and so shares this session.
    """

    may_renew_crumb = True


class YahooSession(requests.Session[Response]):
    """Paces and times every request, and raises before yfinance sees a failure.

    yfinance would call a 500 "possibly delisted", take an error for "no news", and memoise it.
    """

    def __init__(self, service: Service) -> None:
        super().__init__(impersonate="chrome")
        self._service = service
        self._renewal = _CrumbRenewal()
        self._seconds_spent: defaultdict[str, float] = defaultdict(float)
        """On each address of the handshake, since it last gave a cookie or a crumb."""
        self._handshake_hangs = False
        self._cookie: Response | None = None
        self._handshake_limit: tuple[str, float] | None = None
        """The message and the end of the last 429 in the handshake, until a crumb is given."""

    def begin_attempt(self) -> None:
        """Allow this thread's next attempt to renew the crumb once."""
        self._renewal.may_renew_crumb = True

    def request(self, method: Any, url: str, *args: Any, **options: Any) -> Response:
        """Send one of yfinance's requests, to `base_url` if that is set."""
        parts = urlsplit(url)
        if base_url := self._service.settings.base_url:
            url = base_url + parts._replace(scheme="", netloc="").geturl()
        if parts.hostname in _HANDSHAKE_HOSTS or parts.path.endswith(_CRUMB_PATH):
            return self._handshake(f"{parts.hostname}{parts.path}", method, url, options)
        return self._fetch(method, url, options)

    def _handshake(self, address: str, method: Any, url: str, options: dict[str, Any]) -> Response:
        """Ask for the cookie or the crumb. After one of curl's errors, yfinance goes on without it.

        yfinance asks for the cookie before every request, and starts over while it has no crumb,
        one thread at a time. So the cookie is kept, and an address that has wasted a timeout is
        not asked again in this run. A 429 only pauses the handshake: bars need no crumb, so
        nothing waits for it here.
        """
        is_cookie = address == _COOKIE_HOST
        is_crumb = address.endswith(_CRUMB_PATH)
        if is_cookie and (kept := self._cookie) is not None:
            return kept
        if not is_crumb:
            self._cookie = None  # yfinance empties the jar after it has tried the consent page.
        timeout = self._service.settings.timeout_seconds
        if self._handshake_hangs or self._seconds_spent[address] >= timeout:
            raise Timeout("the handshake has had its time")
        started = time.monotonic()
        if limit := self._handshake_limit:
            message, end = limit
            if started < end:
                raise RequestException(message)
        try:
            response = self._send(method, url, options, timeout)
        except Timeout:
            self._handshake_hangs = True
            self._seconds_spent[address] = timeout
            raise
        finally:
            seconds = time.monotonic() - started
            self._seconds_spent[address] += seconds
        try:
            Outage.check_status(self._service.name, response.status_code, _headers(response))
        except TooManyRequests as refusal:
            self._seconds_spent[address] -= seconds
            usual = _HANDSHAKE_PAUSE_IN_RETRIES * self._service.settings.retry_seconds
            pause = refusal.retry_after or usual
            self._handshake_limit = str(refusal), time.monotonic() + pause
            raise RequestException(str(refusal)) from None
        except Outage as outage:  # yfinance would keep the error page as its crumb.
            raise RequestException(str(outage)) from None
        if is_cookie:
            self._cookie = response
        if is_crumb:
            self._handshake_limit = None
        if is_cookie or is_crumb:
            self._seconds_spent[address] = 0
        return response

    def _fetch(self, method: Any, url: str, options: dict[str, Any]) -> Response:
        """Send a request for data, within the rate limit. Raise unless the reply is usable."""
        name = self._service.name
        self._service.rate_limit.wait()
        with naming(proxy_for(url)):
            try:
                response = self._send(method, url, options, self._service.request_seconds)
            except Timeout:
                raise Outage.timeout(name) from None
            except RequestException:
                raise Outage.unreachable(name) from None
            if not self._yfinance_recovers_from(response):
                if response.status_code in _STALE and (limit := self._handshake_limit):
                    message, end = limit
                    raise TooManyRequests(message, max(end - time.monotonic(), 0))
                _check_reply(name, response.status_code, _headers(response), response.text)
        return response

    def _send(self, method: Any, url: str, options: dict[str, Any], seconds: float) -> Response:
        """Send one request, through a proxy if one applies, and read its whole reply.

        curl's timeout covers the whole request, so this needs no `Deadline`.
        """
        body = Body()
        options = {**options, "timeout": seconds, "content_callback": body.add}
        if is_local(url):
            options["proxies"] = {"all": ""}
        elif not self.proxies and (proxy := proxy_for(url)):
            options["proxies"] = {"all": proxy}
        response: Response = super().request(method, url, **options)
        response.content = bytes(body)
        return response

    def _yfinance_recovers_from(self, response: Response) -> bool:
        """Tell whether yfinance handles this itself, as it does a consent form or old crumb."""
        is_stale = response.status_code in _STALE
        if is_stale:
            self._cookie = None
        if is_stale and self._renewal.may_renew_crumb:
            self._renewal.may_renew_crumb = False
            self._handshake_hangs = False  # Yahoo is up, so its other way to a crumb may work.
            return True
        return urlsplit(response.url).hostname == _CONSENT_HOST


def _headers(response: Response) -> dict[str, str]:
    """Return a response's headers as a plain dict of text."""
    return {name: value or "" for name, value in response.headers.items()}


def _check_reply(service: str, status: int, headers: Mapping[str, str], text: str) -> None:
    """Raise unless the reply carries data."""
    Outage.check_status(service, status, headers)
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        raise Outage(str(Refusal(service, status)))  # The next attempt may get a good crumb.
    try:
        body = json.loads(text)
    except ValueError:
        body = None
    if _says_no_coverage(body):
        raise NoCoverage(f"{service} has nothing on this symbol")
    if status >= HTTPStatus.BAD_REQUEST:
        raise Refusal(service, status)
    if body is None:
        raise Outage.unreadable(service)
    if not _carries_data(body):
        raise Outage(f"{service} answered with an error")


def _says_no_coverage(body: Any) -> bool:
    """Tell whether Yahoo's own error says that it has nothing on the symbol.

    A bare 404 does not count: it may be a proxy's, or an address that has moved.
    """
    match body:
        case {"chart": {"error": error}} | {"quoteSummary": {"error": error}} if error:
            before_listing = "Data doesn't exist" in str(error.get("description"))
            return error.get("code") == "Not Found" or before_listing
    return False


def _carries_data(body: Any) -> bool:
    """Tell whether a JSON reply has a result, and not only an error."""
    match body:
        case {"data": {"lightyearList": {"main": {"edges": [_, *_]}}}}:
            return True  # GraphQL lists an error for each story that it could not serve.
        case {"data": dict()}:
            return not body.get("errors")
        case dict() if len(body) == 1:
            (envelope,) = body.values()
            return isinstance(envelope, dict) and isinstance(envelope.get("result"), list)
    return False
