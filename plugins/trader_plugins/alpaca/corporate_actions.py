"""Splits and cash dividends, by ex-date."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import date, timedelta
from typing import Any

from trader_core import CorporateAction
from trader_plugins.alpaca.connection import Connection
from trader_plugins.alpaca.symbols import (
    from_alpaca,
    is_invalid_symbol,
    is_us_symbol,
    to_alpaca,
)
from trader_plugins.http import Refusal

# Alpaca selects by the day it processes an action, which for a dividend is weeks after the ex-date.
_PROCESSING_MARGIN = timedelta(days=90)


def corporate_actions(
    data: Connection, symbols: Sequence[str], start: date, end: date
) -> list[CorporateAction]:
    """Return one action for each symbol and ex-date from `start` to `end`."""
    listed = [symbol for symbol in symbols if is_us_symbol(symbol)]
    if not listed:  # With no symbols, Alpaca would list the whole market.
        return []
    try:
        actions = data.call("corporate actions", lambda: _fetch(data, listed, start, end))
    except Refusal as refusal:
        if not is_invalid_symbol(refusal):
            raise
        if len(listed) == 1:
            return []
        # One invalid symbol fails the whole request.
        return [action for one in listed for action in corporate_actions(data, [one], start, end)]
    return [action for action in actions if start <= action.ex_date <= end]


def _fetch(data: Connection, symbols: list[str], start: date, end: date) -> list[CorporateAction]:
    from trader_plugins.alpaca import sdk

    kind = sdk.CorporateActionsType
    request = sdk.CorporateActionsRequest(
        symbols=[to_alpaca(symbol) for symbol in symbols],
        types=[kind.FORWARD_SPLIT, kind.REVERSE_SPLIT, kind.CASH_DIVIDEND],
        start=start - _PROCESSING_MARGIN,
        end=end + _PROCESSING_MARGIN,
        limit=None,  # The default cuts the list off at 1,000.
    )
    reply: Any = data.client(sdk.CorporateActionsClient).get_corporate_actions(request)
    return _merged(reply)


def _merged(reply: Mapping[str, Any]) -> list[CorporateAction]:
    splits, dividends = defaultdict(list), defaultdict(list)
    for split in [*reply.get("forward_splits", []), *reply.get("reverse_splits", [])]:
        splits[_key(split)].append(split["new_rate"] / split["old_rate"])
    for dividend in reply.get("cash_dividends", []):
        dividends[_key(dividend)].append(dividend["rate"])
    return [
        CorporateAction(*key, math.prod(splits[key], start=1.0), math.fsum(dividends[key]))
        for key in sorted(splits.keys() | dividends.keys())
    ]


def _key(action: Mapping[str, Any]) -> tuple[str, date]:
    return from_alpaca(action["symbol"]), date.fromisoformat(action["ex_date"])
