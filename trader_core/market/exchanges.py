"""Each symbol's calendar and currency: by the config, by its feed, or by its suffix."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from trader_core.api.errors import InputError


class Venue(NamedTuple):
    calendar: str | None = None
    currency: str | None = None


_NEW_YORK = Venue("XNYS", "USD")
_US_INDICES = ("^DJI", "^GSPC", "^IXIC", "^NDX", "^RUT", "^VIX")
_BY_SUFFIX = {
    suffix: Venue(calendar, currency)
    for currency, calendars in {
        "EUR": {
            "AS": "XAMS", "BR": "XBRU", "DE": "XETR", "F": "XFRA", "HE": "XHEL", "IR": "XDUB",
            "LS": "XLIS", "MC": "XMAD", "MI": "XMIL", "PA": "XPAR", "VI": "XWBO",
        },
        "GBp": {"L": "XLON"}, "CHF": {"SW": "XSWX"}, "DKK": {"CO": "XCSE"}, "NOK": {"OL": "XOSL"},
        "SEK": {"ST": "XSTO"}, "PLN": {"WA": "XWAR"}, "CAD": {"TO": "XTSE", "V": "XTSE"},
        "MXN": {"MX": "XMEX"}, "BRL": {"SA": "BVMF"}, "JPY": {"T": "XTKS"}, "HKD": {"HK": "XHKG"},
        "CNY": {"SS": "XSHG", "SZ": "XSHG"}, "KRW": {"KS": "XKRX"}, "TWD": {"TW": "XTAI"},
        "SGD": {"SI": "XSES"}, "INR": {"NS": "XBOM", "BO": "XBOM"}, "AUD": {"AX": "XASX"},
        "NZD": {"NZ": "XNZE"}, "ZAc": {"JO": "XJSE"}, "ILA": {"TA": "XTAE"},
    }.items()
    for suffix, calendar in calendars.items()
}  # fmt: skip


@dataclass(frozen=True, slots=True)
class Exchanges:
    clock: str
    traded: Collection[str] = ()
    currency: str | None = None
    """The account's, if the config names it."""
    given: Mapping[str, Venue] = field(default_factory=dict)

    def venues(self, of_the_feed: Mapping[str, str | None]) -> dict[str, Venue]:
        """Take each symbol with the currency that its feed gives. A calendar is never None.

        A symbol without a suffix is American, unless nothing points to more than one market.
        """
        has_suffixes = any(map(_by_suffix, self.traded))
        venues = {}
        for symbol, currency in of_the_feed.items():
            given, usual = self.given.get(symbol, Venue()), _by_suffix(symbol) or Venue()
            several = (
                self.currency
                or self.given
                or (has_suffixes and (currency or symbol in self.traded))
            )
            is_bare = not set(symbol) & set(".^=") or symbol in _US_INDICES
            if several and is_bare and (given.currency or currency or "USD") == "USD":
                usual = _NEW_YORK
            elif several and symbol.endswith("=X"):
                usual = Venue("24/5")
            venues[symbol] = Venue(
                given.calendar or usual.calendar or self.clock,
                given.currency or currency or usual.currency,
            )
        return venues

    def account_currency(self, venues: Mapping[str, Venue]) -> str | None:
        """Return the config's, or else the one in which all traded symbols are priced."""
        by_currency: dict[str | None, list[str]] = {}
        for symbol in sorted(venues.keys() & {*self.traded}):
            by_currency.setdefault(venues[symbol].currency, []).append(symbol)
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


def _by_suffix(symbol: str) -> Venue | None:
    return _BY_SUFFIX.get(symbol.partition(".")[2].rpartition(".")[2])
