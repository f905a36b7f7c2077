"""Puts a command's symbols on one calendar, and finds the rates that value them in one currency."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import date, timedelta
from functools import cache
from itertools import groupby
from typing import NamedTuple

from trader_core.api.bars import Bars
from trader_core.api.errors import InputError
from trader_core.api.symbols import canonical_symbol
from trader_core.books.book import Book
from trader_core.books.rates import Rates
from trader_core.common.problems import Notice
from trader_core.config.setup import MarketSetup, Setup
from trader_core.journal.journal import Journal
from trader_core.market.abroad import align_to_clock
from trader_core.market.calendar import calendar_of
from trader_core.market.currencies import pairs_for, rates_of, whole_unit
from trader_core.market.exchanges import Venue
from trader_core.market.loading import Loaded
from trader_core.market.prices import Prices
from trader_core.market.timetable import Timetable

_RATES_BEFORE = timedelta(days=45)  # A rate's jump is judged by the moves of the month before.


class Markets(NamedTuple):
    """A command's prices on the main calendar, with the account's currency and exchange rates."""

    prices: Mapping[str, Prices]
    currency: str | None
    """The account's."""
    abroad: Mapping[str, str]
    """The calendar of each symbol that does not trade on the clock's."""
    rates: Rates
    rate_series: Mapping[str, Prices]
    """What those rates were taken from, by symbol."""
    gaps: list[Notice]
    """One for each stretch of sessions on which a currency has no rate."""


def join_markets(
    setup: MarketSetup, loaded: Loaded, sessions: Sequence[date], journal: Journal | None = None
) -> Markets:
    """Date the loaded prices by the main calendar, and load the exchange rates for these sessions.

    With a journal, the rates of its earlier days are read again too, as they may be corrected.
    """
    recorded = journal.rates.load() if journal else Rates()
    window = loaded.window
    of_the_feed = {symbol: recorded.currencies.get(symbol) for symbol in loaded.failures}
    of_the_feed |= {symbol: prices.currency for symbol, prices in loaded.prices.items()}
    venues = setup.exchanges.venues(of_the_feed)
    account = _account_currency(setup, {s: venues[s] for s in loaded.prices}, journal)

    prices = dict(loaded.prices)
    span = (window.start, window.last)
    abroad = setup.exchanges.abroad(venues)
    for symbol, name in abroad.items():
        if symbol in prices and len(prices[symbol].bars):
            own, clock = (calendar_of(n, *span) for n in (name, setup.calendar))
            prices[symbol] = align_to_clock(prices[symbol], own, clock, span)
    if account is None or not sessions:
        return Markets(prices, account, abroad, Rates(), {}, [])

    earlier = [date.fromisoformat(day) for day in journal.days.all()] if journal else []
    rated = [*(day for day in earlier if window.start <= day < sessions[0]), *sessions]
    series: dict[str, Prices] = {}

    @cache
    def load(pair: str) -> Bars | None:
        """Load a rate's bars, and keep them in `series`. Return None if the feed has none."""
        feed = setup.feed
        if feed.supplies("symbols") and pair not in map(canonical_symbol, feed.symbols()):
            return None
        needed = replace(window, start=rated[0] - _RATES_BEFORE, first=rated[0], held=[pair])
        found = setup.loader.load([pair], needed)
        found.refuse_bad_input([pair])
        series.update(found.prices)
        return found.prices[pair].bars if found.prices else None

    unvalued = set(setup.watched).difference(setup.exchanges.traded, [setup.benchmark])
    currencies = {
        symbol: currency
        for symbol, (_, currency) in venues.items()
        if currency and currency != account and symbol not in unvalued
    }
    needed = set(currencies.values())
    if setup.bills_in_dollars and account != "USD":
        needed.add("USD")
    known = {currency: rates_of(currency, account, rated, load) for currency in sorted(needed)}
    rates = Rates(currencies, known, account).over(recorded)
    only_compared = {setup.benchmark}.difference(setup.exchanges.traded)
    traded = {
        currencies[symbol] for symbol in currencies.keys() & loaded.prices.keys() - only_compared
    }
    new_sessions = [day for day in sessions if day > max(earlier, default=date.min)] or sessions[
        -1:
    ]
    gaps = _missing_rate_notices(rates, sorted(traded), account, new_sessions)
    return Markets(prices, account, abroad, rates, series, gaps)


def _account_currency(
    setup: MarketSetup, venues: Mapping[str, Venue], journal: Journal | None
) -> str | None:
    """Return the account's currency. A journal that began in pence goes on in them."""
    exchanges = setup.exchanges
    was = currency_of_books(setup, journal, {}) if journal else None
    found = exchanges.account_currency(venues, in_hundredths=setup.at_a_broker)
    if was and found and not exchanges.currency and whole_unit(was) == whole_unit(found):
        return was
    if journal and journal.header.currency and not found:
        traded = dict.fromkeys(venues.keys() & set(exchanges.traded))
        return exchanges.currency_of(traded) or journal.header.currency
    return found


def currency_of_books(
    setup: MarketSetup, journal: Journal, prices: Mapping[str, Prices]
) -> str | None:
    """Return the journal's currency or, where it has named none, that of the symbols it traded.

    `prices` supply the currency that the feed gives for each symbol.
    """
    last = journal.days.last_decided()
    if journal.header.currency or not last:
        return journal.header.currency
    day = journal.days.get(last)
    if not day:
        return journal.header.currency
    return replace(setup.exchanges, clock=str(journal.header.calendar)).currency_of(
        {
            symbol: prices[symbol].currency if symbol in prices else None
            for symbol in day.universe or ()
        }
    )


def _missing_rate_notices(
    rates: Rates, currencies: Sequence[str], account: str, sessions: Sequence[date]
) -> list[Notice]:
    """Return a notice for each run of sessions on which one of these currencies has no rate."""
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


def refuse_another_clock(journal: Journal, timetable: Timetable, symbols: Collection[str]) -> None:
    """Raise `InputError` if the config's calendars would move these symbols' bars by a day.

    `timetable` has the config's market hours, which are compared with those of the journal.
    """
    span = journal.days.span()
    if not span:
        return
    recorded = journal.timetable(span[1])
    for symbol in sorted(symbols):
        if recorded.names_of(symbol) == timetable.names_of(symbol):
            continue
        if recorded.closes_later(symbol, span[1]) != timetable.closes_later(symbol, span[1]):
            raise InputError(
                f"The books of {journal.path} have had {symbol} on the clock of "
                f"{journal.header.calendar}, and this config's calendars would move its bars by a "
                "day. Set them as they were in [universe], or name another journal."
            )


def refuse_another_currency(
    setup: Setup, journal: Journal, books: Mapping[str, Book], markets: Markets
) -> None:
    """Raise `InputError` if the currency of the account, or of a symbol that is held, has changed.

    Also if the live book at a broker could trade a symbol of another currency or calendar.
    """
    was, now = currency_of_books(setup.market, journal, markets.prices), markets.currency
    if books and was and now and now != was:
        raise InputError(
            f"The books of {journal.path} are in {was}, and this config is in {now}. Set "
            f'currency = "{was}" in [account], or name another journal.'
        )
    for name, book in books.items():
        for symbol in [*book.positions, *book.buys]:
            if book.rates.currencies.get(symbol) != markets.rates.currencies.get(symbol):
                old, new = (r.currencies.get(symbol, now) for r in (book.rates, markets.rates))
                raise InputError(
                    f"{name} has bought {symbol} in {old}, and it is now priced in {new}. If "
                    f"{old} is right, give that in [universe.markets]. If {new} is, this journal's "
                    "figures are wrong since that buy: name another journal, and start afresh."
                )
    live = next((book for book in setup.books if book.name == setup.live), None)
    if not (live and setup.broker):
        return
    for symbol in live.universe or setup.market.symbols:
        prices = markets.prices.get(symbol)
        if symbol in markets.rates.currencies or (prices and prices.abroad):
            raise InputError(
                f"{symbol} has another currency or calendar than the account. Only the simulator "
                f"can trade that, so give {setup.live} a universe without it."
            )
