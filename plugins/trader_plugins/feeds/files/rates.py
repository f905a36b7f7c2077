"""Which exchange rate a name or a heading means. EURUSD=X is dollars per euro."""

import re
from collections.abc import Sequence

from trader_core import InputError

_CURRENCIES = """
    EUR GBP AUD NZD USD CAD CHF AED ARS BGN BRL CLP CNH CNY CZK DKK EGP HKD HRK HUF IDR ILS INR ISK
    KRW KWD LKR MXN MYR NOK PHP PKR PLN QAR RON RUB SAR SEK SGD THB TRY TWD VND ZAR JPY
""".split()  # noqa: SIM905
"""The market names a pair in this order."""
_MAJORS = _CURRENCIES[: _CURRENCIES.index("CHF") + 1]
_ANY = "|".join(_CURRENCIES)
_PAIR = rf"(?P<base>{_ANY})(?P<joint>[ _/.-]?(?:to|per)?[ _-]?)(?P<quote>{_ANY})(?:[=_]X)?"
_YAHOO = r"(?P<yahoo>[A-Z]{3}|[A-Z]{6})=X"
_FRED = r"DEX(?P<fred>[A-Z]{4})"
_ECB_SERIES = r"EXR\.D\.(?P<per_euro>[A-Z]{3})\.EUR\.SP00\.A"
_RATE = re.compile(rf"(?<![a-z])(?:{_YAHOO}|{_FRED}|{_ECB_SERIES}|{_PAIR})(?![a-z])", re.IGNORECASE)
_FRED_CURRENCIES = {
    "AL": "AUD", "BZ": "BRL", "CA": "CAD", "CH": "CNY", "DN": "DKK", "EU": "EUR", "HK": "HKD",
    "IN": "INR", "JP": "JPY", "KO": "KRW", "MA": "MYR", "MX": "MXN", "NO": "NOK", "NZ": "NZD",
    "SD": "SEK", "SF": "ZAR", "SI": "SGD", "SL": "LKR", "SZ": "CHF", "TA": "TWD", "TH": "THB",
    "UK": "GBP", "US": "USD",
}  # fmt: skip
_ECB_NAME = re.compile(r"eurofxref|(?<![a-z])ecb(?![a-z])", re.IGNORECASE)
_ONLY_AT_THE_ECB = {"CYP", "EEK", "LTL", "SIT"}
"""Its history keeps a column for each currency that the euro has replaced since."""
_RATES_NAME = re.compile(rf"FX|FOREX|RATES?|ECB|FRED|{_ANY}")


class UnclearRateError(InputError):
    """Raised for a heading that leaves open which way round its rate is."""


def is_rate(symbol: str) -> bool:
    """Tell whether a symbol names an exchange rate, such as EURUSD=X."""
    return symbol.endswith("=X")


def canonical_rate(symbol: str) -> str:
    """Return USDJPY=X for JPY=X, USD/JPY or DEXJPUS, and any other symbol as it is."""
    return _rate_symbol(_RATE.fullmatch(symbol.strip())) or symbol


def split_off_rate(stem: str, has_bars: bool) -> tuple[str | None, str]:
    """Return the rate in a file's name, or None, and the rest of the name.

    A file of bars named NOK_USD may be Nokia's. So if it `has_bars`, two separate currencies are a
    rate only in the market's order, like EUR_USD, or in a name from Investing.com.
    """
    found = _RATE.search(stem)
    if has_bars and found and len(found["joint"] or "") == 1 and "Historical Data" not in stem:
        base, quote = (_CURRENCIES.index(found[part].upper()) for part in ("base", "quote"))
        if _CURRENCIES[base] not in _MAJORS or base > quote:
            return None, stem
    return _rate_symbol(found), _RATE.sub(" ", stem, count=1)


def may_name_rates(stem: str) -> bool:
    """Tell whether a name that looks like a symbol, such as FX or JPY, may be a file of rates."""
    return bool(_RATES_NAME.fullmatch(stem))


def _rate_symbol(found: re.Match[str] | None) -> str | None:
    """Return a symbol like EURUSD=X for a match of `_RATE`. None if it is absent or unclear."""
    if not found:
        return None
    part = {name: text.upper() for name, text in found.groupdict("").items()}
    if pair := part["yahoo"]:
        return f"USD{pair}=X" if len(pair) == len("JPY") else f"{pair}=X"
    if countries := part["fred"]:
        quote, base = _FRED_CURRENCIES.get(countries[:2]), _FRED_CURRENCIES.get(countries[2:])
        return f"{base}{quote}=X" if base and quote else None
    if part["per_euro"]:
        return f"EUR{part['per_euro']}=X"
    base, quote = part["base"], part["quote"]
    # USD/EUR is euros per dollar to a dealer, and dollars per euro to everyone else.
    if part["joint"] == "/" and _CURRENCIES.index(base) > _CURRENCIES.index(quote):
        return None
    return f"{quote}{base}=X" if "PER" in part["joint"] else f"{base}{quote}=X"


def rates_in_headings(
    headings: Sequence[str], stem: str, named: str | None, rates_per: str | None
) -> list[str]:
    """Return the exchange rate in each column, such as EURUSD=X, or a blank if it has none.

    A heading that leaves open which way round its rate is comes back in capitals. `stem` is the
    file's name, and `named` the rate that it is named for. `rates_per` is the currency that bare
    codes are quoted against: with "EUR", the heading USD gives EURUSD=X.
    """
    codes = [heading.strip().upper() for heading in headings]
    if _ECB_NAME.search(stem) or (_ONLY_AT_THE_ECB.issubset(codes) and "EUR" not in codes):
        rates_per = "EUR"

    def rate(code: str) -> str:
        """Return one heading's rate, a blank, or the heading itself if it is unclear."""
        if code not in _CURRENCIES:
            found = _RATE.search(code) if "EXR." in code else _RATE.fullmatch(code)
            if symbol := _rate_symbol(found):
                return symbol
            return code if found and found["base"] else ""
        if named and named[3:6] == code:
            return named
        if code == rates_per:
            return ""
        return f"{rates_per}{code}=X" if rates_per else code

    return list(map(rate, codes))


def refuse_unclear_rates(where: str, rates: Sequence[str]) -> None:
    """Raise if `rates_in_headings` left a heading unresolved, and say how to write it."""
    for heading in (rate for rate in rates if rate and not is_rate(rate)):
        one, _, other = heading.partition("/")
        advice = ""
        if not other:
            other = "EUR" if one == "USD" else "USD"
            advice = (
                f" If every column is so much per {other}, "
                f'set rates_per = "{other}" under [feeds.files].'
            )
        raise UnclearRateError(
            f"{where}: the heading {heading} does not say which way round its rate is. Head it "
            f"like {other}{one} for {one} per {other}, or {one}{other} for the inverse.{advice}"
        )
