"""Splits, dividends, spin-offs, mergers and renames, by ex-date."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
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
    """Return these symbols' actions from `start` to `end`."""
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

    request = sdk.CorporateActionsRequest(
        symbols=[to_alpaca(symbol) for symbol in symbols],
        start=start - _PROCESSING_MARGIN,
        end=end + _PROCESSING_MARGIN,
        limit=None,  # The default cuts the list off at 1,000.
    )
    reply: Any = data.client(sdk.CorporateActionsClient).get_corporate_actions(request)
    # Alpaca also lists an action under the symbol that it brings.
    return [one for one in (*_merged(reply), *_restructurings(reply)) if one.symbol in symbols]


def _merged(reply: Mapping[str, Any]) -> list[CorporateAction]:
    splits, dividends = defaultdict(list), defaultdict(list)
    for split in [*reply.get("forward_splits", []), *reply.get("reverse_splits", [])]:
        splits[_key(split)].append(split["new_rate"] / split["old_rate"])
    for dividend in reply.get("stock_dividends", []):
        # Public replies have both 0.05 and 1.05 for a dividend of 5%.
        splits[_key(dividend)].append(dividend["rate"] + (dividend["rate"] <= 1))
    for unit in reply.get("unit_splits", []):
        if unit["old_symbol"] == unit["new_symbol"]:
            splits[_key(unit, "old_symbol")].append(unit["new_rate"] / unit["old_rate"])
    for dividend in reply.get("cash_dividends", []):
        dividends[_key(dividend)].append(dividend["rate"])
    return [
        CorporateAction(*key, math.prod(splits[key], start=1.0), math.fsum(dividends[key]))
        for key in sorted(splits.keys() | dividends.keys())
    ]


def _restructurings(reply: Mapping[str, Any]) -> Iterator[CorporateAction]:
    def listed(*kinds: str) -> list[Mapping[str, Any]]:
        return [action for kind in kinds for action in reply.get(kind, [])]

    for one in listed("spin_offs"):
        if new := _tradable(one["new_symbol"]):
            shares = one["new_rate"] / one["source_rate"]
            yield CorporateAction.spin_off(*_key(one, "source_symbol"), new, shares)
    for one in listed("name_changes"):
        if (new := _tradable(one["new_symbol"])) and one["new_symbol"] != one["old_symbol"]:
            yield CorporateAction.rename(*_key(one, "old_symbol"), new)
    for one in listed("cash_mergers"):
        yield CorporateAction.merger(*_key(one, "acquiree_symbol"), one["rate"])
    for one in listed("stock_mergers", "stock_and_cash_mergers"):
        key, each = _key(one, "acquiree_symbol"), one["acquiree_rate"]
        cash, shares = one.get("cash_rate", 0), one["acquirer_rate"] / each
        if (new := _tradable(one["acquirer_symbol"])) == key[0]:  # A new company, in the old name.
            yield CorporateAction(*key, shares, cash / shares)
        elif new:
            yield CorporateAction.merger(*key, cash, new, shares)
    for one in listed("redemptions", "worthless_removals"):
        yield CorporateAction.merger(*_key(one), one.get("rate", 0))
    for one in listed("unit_splits"):
        key, each = _key(one, "old_symbol"), one["old_rate"]
        same = one["old_symbol"] == one["new_symbol"]
        if not same and (new := _tradable(one["new_symbol"])):
            yield CorporateAction.merger(*key, 0, new, one["new_rate"] / each)
        if other := _tradable(one.get("alternate_symbol")):
            shares = one["alternate_rate"] / (one["new_rate"] if same else each)
            yield CorporateAction.spin_off(*key, other, shares)


def _tradable(spelling: str | None) -> str | None:
    symbol = from_alpaca(spelling or "")
    return symbol if is_us_symbol(symbol) else None


def _key(action: Mapping[str, Any], symbol: str = "symbol") -> tuple[str, date]:
    day = action.get("ex_date") or action.get("effective_date") or action["process_date"]
    return from_alpaca(action[symbol]), date.fromisoformat(day)
