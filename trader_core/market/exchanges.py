"""Finds each symbol's calendar and currency: from the config, its feed, or its suffix."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from trader_core.api.errors import InputError
from trader_core.market.currencies import is_rate, whole_unit
from trader_core.market.sessions import same_exchange


class Venue(NamedTuple):
    """The calendar on which a symbol trades and the currency of its prices. None means unknown."""

    calendar: str | None = None
    currency: str | None = None


_NEW_YORK = Venue("XNYS", "USD")
_US_INDICES = ("^DJI", "^GSPC", "^IXIC", "^NDX", "^RUT", "^VIX")
_BY_SUFFIX = {
    suffix: Venue(calendar, currency)
    for currency, calendars in {
        "EUR": {
            "AS": "XAMS", "AT": "ASEX", "BE": "XFRA", "BR": "XBRU", "DE": "XETR", "DU": "XDUS",
            "F": "XFRA", "HA": "XHAM", "HE": "XHEL", "HM": "XHAM", "IR": "XDUB", "LS": "XLIS",
            "MC": "XMAD", "MI": "XMIL", "MU": "XFRA", "PA": "XPAR", "RG": "XRIS", "SG": "XSTU",
            "TL": "XTAL", "VI": "XWBO", "VS": "XLIT",
        },
        "GBp": {"L": "XLON"}, "CHF": {"SW": "XSWX"}, "DKK": {"CO": "XCSE"}, "NOK": {"OL": "XOSL"},
        "SEK": {"ST": "XSTO"}, "ISK": {"IC": "XICE"}, "PLN": {"WA": "XWAR"}, "CZK": {"PR": "XPRA"},
        "HUF": {"BD": "XBUD"}, "RON": {"RO": "XBSE"}, "TRY": {"IS": "XIST"}, "RUB": {"ME": "XMOS"},
        "USD": {"IL": "XLON", "NYB": "XNYS", "US": "XNYS"},
        "CAD": {"CN": "XTSE", "NE": "XTSE", "TO": "XTSE", "V": "XTSE"},
        "MXN": {"MX": "XMEX"}, "BRL": {"SA": "BVMF"}, "ARS": {"BA": "XBUE"}, "CLP": {"SN": "XSGO"},
        "JPY": {"T": "XTKS"}, "HKD": {"HK": "XHKG"}, "CNY": {"SS": "XSHG", "SZ": "XSHG"},
        "KRW": {"KQ": "XKRX", "KS": "XKRX"}, "TWD": {"TW": "XTAI", "TWO": "XTAI"},
        "SGD": {"SI": "XSES"}, "MYR": {"KL": "XKLS"}, "THB": {"BK": "XBKK"}, "IDR": {"JK": "XIDX"},
        "PHP": {"PS": "XPHS"}, "INR": {"NS": "XBOM", "BO": "XBOM"}, "AUD": {"AX": "XASX"},
        "NZD": {"NZ": "XNZE"}, "ZAc": {"JO": "XJSE"}, "ILA": {"TA": "XTAE"}, "SAR": {"SR": "XSAU"},
    }.items()
    for suffix, calendar in calendars.items()
}  # fmt: skip


@dataclass(frozen=True, slots=True)
class Exchanges:
    """What the config says about the markets, from which each symbol's `Venue` follows."""

    clock: str
    """The name of the main calendar, on whose sessions the books decide."""
    traded: Collection[str] = ()
    currency: str | None = None
    """The account's, if the config names it."""
    given: Mapping[str, Venue] = field(default_factory=dict)
    """What [universe.markets] says, by symbol."""

    def venues(self, of_the_feed: Mapping[str, str | None]) -> dict[str, Venue]:
        """Return the calendar and currency of each symbol in `of_the_feed`.

        That maps each symbol to the currency that its feed reports, or None. A calendar is never
        None. A symbol without a suffix such as .PA counts as American only if something points to
        more than one market; otherwise it trades on the main calendar.
        """
        has_suffixes = any(map(_by_suffix, self.traded))
        venues = {}
        for symbol, currency in of_the_feed.items():
            given = self.given.get(symbol, Venue())
            usual = _by_suffix(symbol) or Venue()
            has_several_markets = (
                self.currency
                or self.given
                or (has_suffixes and (currency or symbol in self.traded))
            )
            is_bare = not set(symbol) & set(".^=") or symbol in _US_INDICES
            if has_several_markets and is_bare and (given.currency or currency or "USD") == "USD":
                usual = _NEW_YORK
            elif has_several_markets and is_rate(symbol):
                usual = Venue("24/5")
            venues[symbol] = Venue(
                given.calendar or usual.calendar or self.clock,
                given.currency or currency or usual.currency,
            )
        return venues

    def abroad(self, venues: Mapping[str, Venue]) -> dict[str, str]:
        """Return the calendar of each symbol that does not trade on the main calendar."""
        others = {str(venue.calendar) for venue in venues.values()} - {self.clock}
        others = {name for name in others if not same_exchange(name, self.clock)}
        return {s: str(venue.calendar) for s, venue in venues.items() if venue.calendar in others}

    def without_a_calendar(self, symbols: Collection[str], *, clock_is_named: bool) -> list[str]:
        """Return the symbols whose suffix is unknown, and whose calendar the config does not give.

        `clock_is_named` says that the config names the main calendar. That then covers a suffix
        which all traded symbols share.
        """
        suffixes = set(map(_suffix, self.traded))
        of_the_clock = suffixes if clock_is_named and len(suffixes) == 1 else set()
        return [
            symbol
            for symbol in symbols
            if _suffix(symbol) not in {"", *_BY_SUFFIX, *of_the_clock}
            and not self.given.get(symbol, Venue()).calendar
        ]

    def account_currency(self, venues: Mapping[str, Venue], *, in_hundredths: bool) -> str | None:
        """Return the currency that the config names, or else the one of all traded symbols.

        For prices in pence that is the pound, unless the account is to be kept `in_hundredths`.
        None means that no currency is known. Raise `InputError` if the config must say more.
        """
        by_currency: dict[str | None, list[str]] = {}
        for symbol in sorted(venues.keys() & {*self.traded}):
            unit = venues[symbol].currency
            unit = whole_unit(unit) if unit and not in_hundredths else unit
            by_currency.setdefault(unit, []).append(symbol)
        unknown = by_currency.pop(None, [])
        if self.currency and unknown:
            raise InputError(
                f"The currency of {unknown[0]} is not known. Add it to [universe.markets], as in "
                f'"{unknown[0]}" = {{ calendar = "{self.clock}", currency = "{self.currency}" }}.'
            )
        if not self.currency and len(by_currency) > 1:
            groups = "; ".join(f"{unit}: {', '.join(of[:5])}" for unit, of in by_currency.items())
            raise InputError(
                f"[universe] mixes currencies ({groups}). Name the account's, such as "
                'currency = "EUR" in [account], or correct a symbol\'s in [universe.markets].'
            )
        return self.currency or next(iter(by_currency), None)

    def currency_of(self, of_the_feed: Mapping[str, str | None]) -> str | None:
        """Return the currency that the symbols in `of_the_feed` share; None if they share none.

        That maps each symbol to the currency that its feed reports, or None. If no currency is
        known and the main calendar is New York's, it is USD.
        """
        units = {venue.currency for venue in self.venues(of_the_feed).values()}
        if units == {None} and same_exchange(self.clock, "XNYS"):
            return _NEW_YORK.currency
        return units.pop() if len(units) == 1 else None


def usual_calendar(symbols: Collection[str]) -> str:
    """Return the calendar that most of these symbols have by their suffix, or lack of one."""
    calendars = Counter((_by_suffix(symbol) or _NEW_YORK).calendar for symbol in symbols)
    return str(calendars.most_common(1)[0][0])


def _suffix(symbol: str) -> str:
    """Return what follows a symbol's last dot, such as PA in MC.PA; empty if it has no dot."""
    return symbol.partition(".")[2].rpartition(".")[2]


def _by_suffix(symbol: str) -> Venue | None:
    """Return the calendar and currency that a symbol's suffix stands for; None if it is unknown."""
    return _BY_SUFFIX.get(_suffix(symbol))
