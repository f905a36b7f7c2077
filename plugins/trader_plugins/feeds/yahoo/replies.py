"""Tell "Yahoo has nothing on this" from "Yahoo failed"."""

import json
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from trader_core import NoCoverage
from trader_plugins.http import Outage, Refusal


def check_reply(service: str, status: int, headers: Mapping[str, str], text: str) -> None:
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
    """Trust only Yahoo's own words: a bare 404 may be a proxy's, or an address that has moved."""
    match body:
        case {"chart": {"error": error}} | {"quoteSummary": {"error": error}} if error:
            before_listing = "Data doesn't exist" in str(error.get("description"))
            return error.get("code") == "Not Found" or before_listing
    return False


def _carries_data(body: Any) -> bool:
    match body:
        case {"data": {"lightyearList": {"main": {"edges": [_, *_]}}}}:
            return True  # GraphQL lists an error for each story that it could not serve.
        case {"data": dict()}:
            return not body.get("errors")
        case dict() if len(body) == 1:
            (envelope,) = body.values()
            return isinstance(envelope, dict) and isinstance(envelope.get("result"), list)
    return False
