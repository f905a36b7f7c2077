"""Alpaca's list of corporate actions. Each row is filed under the ticker of its day."""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from functools import partial
from typing import Any

from trader_core import CorporateAction
from trader_plugins.alpaca.connection import (
    Connection,
    from_alpaca,
    is_us_symbol,
    to_alpaca,
    without_invalid,
)

log = logging.getLogger(__name__)

# Alpaca selects by the day it processes an action, which for a dividend is weeks after the ex-date.
_PROCESSING_MARGIN = timedelta(days=90)
_SUBJECTS = {
    "forward_splits": "",
    "reverse_splits": "",
    "stock_dividends": "",
    "cash_dividends": "",
    "capital_gains_distributions": "",
    "spin_offs": "source_",
    "name_changes": "old_",
    "cash_mergers": "acquiree_",
    "stock_mergers": "acquiree_",
    "stock_and_cash_mergers": "acquiree_",
    "redemptions": "",
    "worthless_removals": "",
    "unit_splits": "old_",
    "reorganizations": "",
}
"""For each kind that is read, the prefix of the fields that name the company it happens to."""
_KEEP_THE_COMPANY = ("reverse_splits", "name_changes")
_ENDINGS = ("cash_mergers", "stock_mergers", "stock_and_cash_mergers", "redemptions")
_MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


@dataclass(frozen=True, slots=True)
class ListedAction:
    """One row of Alpaca's list of corporate actions, with the core's actions that it stands for."""

    kind: str
    ticker: str
    day: date
    cusips: frozenset[str]
    """The company's, before and after. Some replies have none."""
    actions: tuple[CorporateAction, ...]
    unbookable: str | None
    """If it has no `actions` though something happened, a sentence that says why."""
    ends: bool
    """The company gives up the ticker."""
    renamed_to: str | None
    labels: Mapping[str, object]
    """What it states that tells two payments of one amount apart. One payment can have two ids."""


def fetch_by_ticker(
    data: Connection, tickers: Sequence[str], start: date, end: date
) -> list[ListedAction]:
    """Return the rows that name these tickers, from `start` to `end` and some beyond."""
    if not tickers:  # With no symbols, Alpaca would list the whole market.
        return []
    return _fetch_rows(data, "symbols", [to_alpaca(ticker) for ticker in tickers], start, end)


def fetch_by_cusip(
    data: Connection, cusips: Sequence[str], start: date, end: date
) -> list[ListedAction]:
    """Return the rows that name these CUSIPs, under whatever ticker."""
    return _fetch_rows(data, "cusips", cusips, start, end) if cusips else []


def _fetch_rows(
    data: Connection, field: str, names: Sequence[str], start: date, end: date
) -> list[ListedAction]:
    """Fetch the rows whose `field`, "symbols" or "cusips", is among `names`.

    A name that Alpaca calls invalid is left out.
    """

    def fetch(valid: Sequence[str]) -> list[ListedAction]:
        from trader_plugins.alpaca import sdk

        query: dict[str, Any] = {field: list(valid)}
        request = sdk.CorporateActionsRequest(
            start=start - _PROCESSING_MARGIN,
            end=end + _PROCESSING_MARGIN,
            limit=None,  # The default cuts the list off at 1,000.
            **query,
        )
        reply: Any = data.client(sdk.CorporateActionsClient).get_corporate_actions(request)
        return list(_read_rows(reply))

    rows, _ = without_invalid(
        names, lambda valid: data.call("corporate actions", partial(fetch, valid))
    )
    return rows or []


def _read_rows(reply: Mapping[str, Any]) -> Iterator[ListedAction]:
    """Yield the rows that have a readable ticker and day, and log a warning for the others."""
    for kind in _SUBJECTS:
        for row in reply.get(kind, []):
            try:
                yield _read_row(kind, row)
            except _MALFORMED:
                message = "Alpaca lists a %s that cannot be read, so it is not booked: %.200r"
                log.warning(message, in_words(kind), row)


def _read_row(kind: str, row: Mapping[str, Any]) -> ListedAction:
    """Convert one row of Alpaca's JSON. If its terms cannot be booked, the result says why."""
    subject = _SUBJECTS[kind]
    ticker = from_alpaca(row[f"{subject}symbol"])
    day = date.fromisoformat(row.get("ex_date") or row.get("effective_date") or row["process_date"])
    try:
        actions = tuple(map(_checked_amounts, _actions_in_row(kind, row, ticker, day)))
        unbookable = _why_unbookable(kind, row, actions)
        ends = any(a.payout is not None for a in actions) or (kind in _ENDINGS and not actions)
    except _MALFORMED:
        actions = ()
        ends = False
        unbookable = (
            f"Alpaca lists a {in_words(kind)} whose terms cannot be read, so it is not booked."
        )
    fields = ("old_cusip", "new_cusip") if kind in _KEEP_THE_COMPANY else (f"{subject}cusip",)
    renames = (action.new_symbol for action in actions if kind in _KEEP_THE_COMPANY)
    return ListedAction(
        kind=kind,
        ticker=ticker,
        day=day,
        cusips=frozenset(filter(None, map(row.get, fields))),
        actions=() if unbookable else actions,
        unbookable=unbookable,
        ends=ends,
        renamed_to=next(filter(None, renames), None),
        labels=_labels(row),
    )


def _labels(row: Mapping[str, Any]) -> dict[str, object]:
    """Return the fields of a row that tell two payments of one amount apart."""
    stated = {
        name: row[name] for name in ("special", "sub_type") if row.get(name) not in (None, "")
    }
    # A gain that has no long-term rate is all short-term, so there a missing value says something.
    return stated | {"long_term_rate": row.get("long_term_rate") or 0}


def _checked_amounts(action: CorporateAction) -> CorporateAction:
    """Return the action. Raise if an amount is negative or not finite, or the split is 0."""
    amounts = action.split, action.dividend, action.new_shares, action.payout or 0
    if not action.split or not all(0 <= amount < math.inf for amount in amounts):
        raise ValueError(f"{action} has an impossible amount")
    return action


def in_words(kind: str) -> str:
    """Return a kind of action as a message names it: "cash merger" for cash_mergers."""
    return kind.removesuffix("s").replace("_", " ")


def _why_unbookable(
    kind: str, row: Mapping[str, Any], actions: Sequence[CorporateAction]
) -> str | None:
    """Return a sentence on why a row cannot be booked, or None if it can."""
    cash = sum(action.dividend * action.split + (action.payout or 0) for action in actions)
    if cash and (currency := (row.get("currency") or "USD").upper()) != "USD":
        return (
            f"Alpaca states a {in_words(kind)} of {cash:g} {currency}, but prices in USD, "
            "so it is not credited."
        )
    if not actions and kind != "name_changes":
        return (
            f"Alpaca lists a {in_words(kind)} with no terms, or into shares that it has no "
            "prices for, so it is not booked."
        )
    return None


def _actions_in_row(
    kind: str, row: Mapping[str, Any], ticker: str, day: date
) -> Iterator[CorporateAction]:
    """Yield the splits, dividends, spin-offs, mergers and renames that one row stands for."""
    new = _us_symbol(row.get("new_symbol"))
    match kind:
        case "forward_splits" | "reverse_splits":
            yield CorporateAction(ticker, day, row["new_rate"] / row["old_rate"])
        case "stock_dividends":  # Public replies have both 0.05 and 1.05 for a dividend of 5%.
            rate = row["rate"]
            yield CorporateAction(ticker, day, rate if rate > 1 else 1 + rate)
        case "cash_dividends":
            yield CorporateAction(ticker, day, dividend=row["rate"])
        case "capital_gains_distributions":
            if gains := (row.get("long_term_rate") or 0) + (row.get("short_term_rate") or 0):
                yield CorporateAction(ticker, day, dividend=round(gains, 10))
        case "spin_offs" if new:
            yield CorporateAction.spin_off(ticker, day, new, row["new_rate"] / row["source_rate"])
        case "cash_mergers" | "redemptions":
            yield CorporateAction.merger(ticker, day, float(row["rate"]))
        case "worthless_removals":
            yield CorporateAction.merger(ticker, day, row.get("rate") or 0)
        case "stock_mergers" | "stock_and_cash_mergers":
            shares = [(row["acquirer_symbol"], row["acquirer_rate"] / row["acquiree_rate"])]
            yield from _exchange_actions(ticker, day, row.get("cash_rate") or 0, shares)
        case "unit_splits":
            shares = [(row["new_symbol"], row["new_rate"] / row["old_rate"])]
            if _us_symbol(other := row.get("alternate_symbol")):
                shares.append((other, row["alternate_rate"] / row["old_rate"]))
            yield from _exchange_actions(ticker, day, 0, shares)
        case "reorganizations":
            moves = row.get("stock_movements") or []
            shares = [(move["symbol"], move["new_rate"] / move["source_rate"]) for move in moves]
            yield from _exchange_actions(ticker, day, row.get("cash_rate") or 0, shares)
    if kind in _KEEP_THE_COMPANY and new and new != ticker:
        yield CorporateAction.rename(ticker, day, new)


def _exchange_actions(
    ticker: str, day: date, cash: float, shares: Sequence[tuple[str, float]]
) -> Iterator[CorporateAction]:
    """Yield the actions that exchange each share for `cash` and `shares`, as (symbol, count).

    Shares under the same ticker are a split. There are no actions if any is not a US share, which
    could not be priced.
    """
    received = [(symbol, count) for name, count in shares if (symbol := _us_symbol(name))]
    if len(received) < len(shares) or not (cash or received):
        return
    others = [(symbol, count) for symbol, count in received if symbol != ticker]
    if kept := sum(count for symbol, count in received if symbol == ticker):
        yield CorporateAction(ticker, day, kept, cash / kept)
    elif others:
        yield CorporateAction.merger(ticker, day, cash, *others.pop(0))
    else:
        yield CorporateAction.merger(ticker, day, cash)
    for symbol, count in others:
        yield CorporateAction.spin_off(ticker, day, symbol, count / (kept or 1))


def _us_symbol(spelling: str | None) -> str | None:
    """Return one of Alpaca's symbols in the core's spelling, or None if it is no US share's."""
    symbol = from_alpaca(spelling or "")
    return symbol if is_us_symbol(symbol) else None
