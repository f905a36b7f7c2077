"""Puts a command's symbols on one clock, and finds the rates that value them in one currency."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date
from itertools import groupby
from typing import NamedTuple

from trader_core.api.bars import Bars
from trader_core.api.errors import InputError
from trader_core.api.symbols import canonical_symbol
from trader_core.books.book import Book
from trader_core.books.rates import Rates
from trader_core.common.notices import Notice
from trader_core.config.setup import MarketSetup, Setup
from trader_core.journal.journal import Journal
from trader_core.market.abroad import on_the_clock
from trader_core.market.calendar import calendar_of
from trader_core.market.currencies import pairs_for, rates_of
from trader_core.market.loading import Loaded
from trader_core.market.prices import Prices
from trader_core.market.sessions import same_exchange


class Markets(NamedTuple):
    prices: Mapping[str, Prices]
    currency: str | None
    """The account's."""
    rates: Rates
    gaps: list[Notice]
    """One for each stretch of sessions on which a currency has no rate."""


def join_markets(
    setup: MarketSetup, loaded: Loaded, sessions: Sequence[date], journal: Journal | None = None
) -> Markets:
    """What the journal has recorded holds, since its books were valued by that."""
    recorded, window = journal.rates.load() if journal else Rates(), loaded.window
    of_the_feed = {symbol: recorded.currencies.get(symbol) for symbol in loaded.failures}
    of_the_feed |= {symbol: prices.currency for symbol, prices in loaded.prices.items()}
    venues = setup.exchanges.venues(of_the_feed)
    account = setup.exchanges.account_currency({s: venues[s] for s in loaded.prices})
    account = account or (journal.header.currency if journal else None)

    prices, span = dict(loaded.prices), (window.start, window.last)
    for symbol, one in loaded.prices.items():
        name = str(venues[symbol].calendar)
        if name != setup.calendar and len(one.bars) and not same_exchange(name, setup.calendar):
            own, clock = (calendar_of(n, *span) for n in (name, setup.calendar))
            prices[symbol] = on_the_clock(one, own, clock, span)
    if account is None:
        return Markets(prices, None, Rates(), [])

    def load(pair: str) -> Bars | None:
        feed = setup.feed
        if feed.supplies("symbols") and pair not in map(canonical_symbol, feed.symbols()):
            return None
        found = setup.loader.load([pair], replace(window, held=()))
        found.refuse_bad_input([pair])
        return found.prices[pair].bars if found.prices else None

    unvalued = set(setup.watched).difference(setup.exchanges.traded, [setup.benchmark])
    currencies = {
        symbol: currency
        for symbol, (_, currency) in venues.items()
        if currency and currency != account and symbol not in unvalued
    }
    needed = {*currencies.values(), *(["USD"] if setup.bills_in_dollars else [])} - {account}
    known = {currency: rates_of(currency, account, sessions, load) for currency in sorted(needed)}
    rates = Rates(currencies, known, account).beneath(recorded)
    only_compared = {setup.benchmark}.difference(setup.exchanges.traded)
    traded = {
        currencies[symbol] for symbol in currencies.keys() & loaded.prices.keys() - only_compared
    }
    told_until = ((journal and journal.days.span()) or [date.min])[-1]
    untold = [day for day in sessions if day > told_until] or sessions[-1:]
    return Markets(prices, account, rates, _gaps(rates, sorted(traded), account, untold))


def _gaps(
    rates: Rates, currencies: Sequence[str], account: str, sessions: Sequence[date]
) -> list[Notice]:
    gaps = []
    for currency in currencies:
        for has_one, stretch in groupby(sessions, rates.known[currency].__contains__):
            days = list(stretch)
            if not has_one:
                when = f"from {days[0]} to {days[-1]}" if days[1:] else f"on {days[0]}"
                text = (
                    f"There is no rate for {currency} {when}: the feed lacks recent bars of "
                    f"{' or '.join(pairs_for(currency, account))}. That blocks entries in "
                    f"{currency}, and holdings stand at the last rate."
                )
                gaps.append(Notice(days[0], "no_rate", text, pairs_for(currency, account)[0]))
    return gaps


def refuse_another_currency(
    setup: Setup, journal: Journal, books: Mapping[str, Book], markets: Markets
) -> None:
    """A book's cash is in one currency for good, and a broker's book is in one market."""
    was, now = journal.header.currency, markets.currency
    if books and was and now != was:
        raise InputError(
            f"The books of {journal.path} are in {was}, and this config is in {now}. Set "
            f'currency = "{was}" in [account], or name another journal.'
        )
    for name, book in books.items():
        for symbol in [*book.positions, *book.buys]:
            if book.rates.currencies.get(symbol) != markets.rates.currencies.get(symbol):
                old, new = (r.currencies.get(symbol, now) for r in (book.rates, markets.rates))
                raise InputError(
                    f"{name} has bought {symbol} in {old}, and it is now priced in {new}. Give "
                    "its currency in [universe.markets], or name another journal."
                )
    live = next((book for book in setup.books if book.name == setup.live), None)
    for symbol in (live.universe or setup.market.symbols) if live and setup.broker else ():
        prices = markets.prices.get(symbol)
        if symbol in markets.rates.currencies or (prices and prices.abroad):
            raise InputError(
                f"{symbol} has another currency or calendar than the account. Only the simulator "
                f"can trade that, so give {setup.live} a universe without it."
            )
