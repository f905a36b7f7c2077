"""Failures in words that name no symbol or address, so that one cause reads the same each time."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Self

from trader_core import RateLimited, ServiceError


class Outage(ServiceError):
    """No usable answer came. Asking again may help."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after
        """The seconds that the service has asked to be left alone for."""

    @staticmethod
    def timeout(service: str) -> "NoAnswer":
        """Return the error for a service that did not answer in time."""
        return NoAnswer(f"{service} did not answer in time")

    @classmethod
    def unreachable(cls, service: str) -> Self:
        """Return the error for a service to which no connection could be made."""
        return cls(f"{service} could not be reached")

    @classmethod
    def unreadable(cls, service: str) -> Self:
        """Return the error for a response that makes no sense."""
        return cls(f"{service} sent a reply that could not be read")

    @classmethod
    def check_status(cls, service: str, status: int, headers: Mapping[str, str]) -> None:
        """Raise for an HTTP status after which asking again may help: 408, 429 or any 5xx."""
        if status == HTTPStatus.TOO_MANY_REQUESTS:
            message = f"{service} is limiting requests (HTTP {status})"
            raise TooManyRequests.from_headers(message, headers)
        if status == HTTPStatus.REQUEST_TIMEOUT or status >= HTTPStatus.INTERNAL_SERVER_ERROR:
            raise cls(f"{service} failed (HTTP {status})")


class NoAnswer(Outage):
    """The deadline passed. The request may have taken effect all the same."""


class TooManyRequests(Outage, RateLimited):
    """The service has answered with HTTP 429."""


class Refusal(ServiceError):
    """The service answered no. Asking again would not help."""

    def __init__(self, service: str, status: int, reason: str = "", code: int | None = None):
        message = f"{service} refused the request (HTTP {status})"
        super().__init__(f"{message}: {reason}" if reason else message)
        self.status = status
        self.reason = reason
        self.code = code
