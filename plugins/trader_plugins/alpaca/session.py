"""The HTTP session under alpaca-py."""

from collections.abc import Sequence
from http import HTTPStatus
from typing import Any

import requests

from trader_plugins.http import Outage, Refusal, Service


class AlpacaSession(requests.Session):
    """Adds the timeout that the SDK lacks, and raises before the SDK sees a failure.

    Left to itself, the SDK answers a 429 or a 504 by sending the request again, even an order.
    """

    def __init__(self, service: Service, keys: Sequence[str]) -> None:
        super().__init__()
        self._service = service
        self._keys = keys

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        name = self._service.name
        options["timeout"] = self._service.settings.timeout_seconds
        self._service.rate_limit.wait()
        try:
            response = super().send(request, **options)
        except requests.Timeout:
            raise Outage.timeout(name) from None
        except requests.RequestException:
            raise Outage.unreachable(name) from None
        Outage.check_status(name, response.status_code)
        if response.status_code >= HTTPStatus.MULTIPLE_CHOICES:
            raise self._refusal(response)
        return response

    def _refusal(self, response: requests.Response) -> Refusal:
        name, status = self._service.name, response.status_code
        if status == HTTPStatus.UNAUTHORIZED:
            return Refusal(name, status, "check APCA_API_KEY_ID and APCA_API_SECRET_KEY")
        try:
            body = response.json()
            reason = str(body["message"])
        except (KeyError, TypeError, ValueError):
            return Refusal(name, status)
        for key in self._keys:
            reason = reason.replace(key, "[redacted]")
        return Refusal(name, status, reason, body.get("code"))
