"""A company's splits, dividends, spin-offs, mergers and renames, for the feed and the broker."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import date, datetime, timedelta
from functools import cache
from typing import NamedTuple

from trader_core import Bars, CorporateAction
from trader_plugins.alpaca.bars import daily_bars
from trader_plugins.alpaca.companies import NEARBY, Companies
from trader_plugins.alpaca.connection import NEW_YORK, Connection, is_us_symbol
from trader_plugins.alpaca.listings import ListedAction, fetch_by_cusip, fetch_by_ticker

log = logging.getLogger(__name__)

_WARNED_FOR = timedelta(days=7)


class CompanyActions(NamedTuple):
    """One company's corporate actions: those to book, and warnings for the rest."""

    booked: list[CorporateAction]
    warnings: dict[date, str]
    """What is listed and cannot be booked."""


def corporate_actions(
    data: Connection, symbols: Sequence[str], start: date, end: date
) -> list[CorporateAction]:
    """Return the actions of these symbols' companies from `start` to `end`."""
    found = actions_by_symbol(data, symbols, start, end, {}, {})
    for symbol, actions in found.items():
        for day, warning in actions.warnings.items():
            if day > end - _WARNED_FOR:
                log.warning("%s %s: %s", symbol, day, warning)
    booked = (action for symbol in sorted(found) for action in found[symbol].booked)
    return sorted(booked, key=lambda action: action.restructures)


def actions_by_symbol(
    data: Connection,
    symbols: Sequence[str],
    start: date,
    end: date,
    known: Mapping[str, Bars],
    named_on: Mapping[str, date],
) -> dict[str, CompanyActions]:
    """Return each company's actions from `start` to `end`, under the symbol asked for.

    A symbol means its present owner or, if it is in `named_on`, its owner on that day. `known` has
    bars that are already fetched, by symbol, so that they are not asked for again. This takes one
    request, and a few more for a ticker that has changed hands.
    """
    tickers = list(dict.fromkeys(filter(is_us_symbol, symbols)))
    # A rename after `end` still tells whose the earlier rows are.
    span = start, max(end, datetime.now(NEW_YORK).date())
    naming: dict[str | None, list[ListedAction]] = {ticker: [] for ticker in tickers}
    for row in fetch_by_ticker(data, tickers, *span):
        for ticker in {row.ticker, row.renamed_to} & naming.keys():
            naming[ticker].append(row)

    @cache
    def under(ticker: str) -> list[ListedAction]:
        return naming[ticker] if ticker in naming else fetch_by_ticker(data, [ticker], *span)

    @cache
    def bars_on(ticker: str, day: date | None) -> Bars:
        """Return the bars of the company that had the ticker on that day, or has it now."""
        return daily_bars(data, [ticker], start - NEARBY, named_on=day)[ticker]

    def rows_of(symbol: str) -> list[ListedAction]:
        """Return a company's rows, which do not depend on the other symbols asked for."""
        day = named_on.get(symbol)

        def bars(ticker: str) -> Bars:
            if ticker != symbol:
                return bars_on(ticker, None)
            return known[symbol] if symbol in known else bars_on(symbol, day)

        companies = Companies(under, lambda cusips: fetch_by_cusip(data, cusips, *span), bars)
        if day:
            companies = companies.as_named_on(symbol, day, bars_on)
        return [row for row in companies.rows_of(symbol) if start <= row.day <= end]

    return {ticker: _combine_rows(ticker, rows_of(ticker)) for ticker in tickers}


def _combine_rows(symbol: str, rows: Iterable[ListedAction]) -> CompanyActions:
    """Turn a company's rows into its actions, with one for each day's splits and payments.

    What is listed twice counts once.
    """
    by_day: defaultdict[date, list[ListedAction]] = defaultdict(list)
    for row in rows:
        by_day[row.day].append(row)
    actions = CompanyActions([], {})
    for day, listed in sorted(by_day.items()):
        each = [replace(action, symbol=symbol) for row in listed for action in row.actions]
        split = math.prod(dict.fromkeys(action.split for action in each), start=1.0)
        cash = _cash_per_share(listed)
        if split != 1 or cash:
            actions.booked.append(CorporateAction(symbol, day, split, cash))
        endings = [action for action in each if action.payout is not None]
        spin_offs = [action for action in each if action.new_symbol and action.payout is None]
        # A merger's terms say more than the name change that can be listed with it.
        endings.sort(key=lambda action: (action.payout, action.new_shares) == (0, 1))
        actions.booked.extend([*endings[:1], *dict.fromkeys(spin_offs)])
        if warnings := dict.fromkeys(row.unbookable for row in listed if row.unbookable):
            actions.warnings[day] = " ".join(warnings)
    return actions


def _cash_per_share(listed: Sequence[ListedAction]) -> float:
    """Return one day's cash per share. A payment that is listed as two kinds counts once."""
    labels: defaultdict[tuple[str, float], list[Mapping[str, object]]] = defaultdict(list)
    for row in listed:
        for action in row.actions:
            labels[row.kind, action.dividend].append(row.labels)
    by_kind: defaultdict[str, list[float]] = defaultdict(list)
    for (kind, cash), of_its_rows in labels.items():
        by_kind[kind].append(cash * _count_payments(of_its_rows))
    totals = {round(math.fsum(paid), 10) for paid in by_kind.values()}
    return round(math.fsum(totals), 10)


def _count_payments(rows: Sequence[Mapping[str, object]]) -> int:
    """Count the distinct payments among rows that list the same amount on the same day.

    Each row is given as its labels, such as `special` and `sub_type`. Rows whose labels agree are
    one payment, and a missing label agrees with any.
    """
    payments: list[dict[str, object]] = []
    for labels in sorted(rows, key=len, reverse=True):
        for payment in payments:
            if all(payment.get(name, value) == value for name, value in labels.items()):
                payment.update(labels)
                break
        else:
            payments.append(dict(labels))
    return len(payments)
