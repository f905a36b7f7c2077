"""Finds the symbol in a cell, and the symbol, rate, day or kind of data in a file's name."""

import re
import unicodedata

from trader_core import canonical_symbol
from trader_plugins.feeds.files.rates import canonical_rate, is_rate, may_name_rates, split_off_rate

_VENDOR_NAMES = (
    re.compile(r"[A-Z]+(?:_DLY)?_(.+), 1?[DWM0-9].*"),  # TradingView: NASDAQ_AAPL, 1D
    re.compile(r"(.+?)(?:[_.]us(?:_[dwm])?|_d)(?: \(\d+\))?"),  # Stooq: aapl_us_d, aapl.us
    re.compile(r"(.*[A-Z])1440"),  # MetaTrader, which counts a day in minutes: EURUSD1440
)
_FILLER = re.compile(
    r"""(?<![a-z0-9])(
        historical(data|prices|quotes)?|history|data|prices?|quotes?|stocks?|bars|daily|adjusted
        |ohlcv?|export|download|copy|yahoo|yfinance|nasdaq|nyse|csv|\d{1,2}(d|y|wk|mo)
    )(?![a-z0-9])""",
    re.IGNORECASE | re.VERBOSE,
)
_RATE_FILLER = re.compile(
    r"fx|forex|exchange|rates?|close|ecb|fred|oanda|idc|to|d1|\d\d?|(19|20)\d\d(\d{4})?",
    re.IGNORECASE,
)
# A share class, an exchange or a quote currency is part of the word: BRK-B is neither BRK nor B.
_WORD = re.compile(
    r"""(?<![A-Za-z0-9&=])(?:
        \^?[A-Z0-9&=]{1,16} (?:[.-][A-Z]|_[AB]|\.[A-Z]{2}|-USD|-EUR)?
        | \^?[a-z0-9&=]{1,16} (?:[.-][a-z]|_[ab]|\.[a-z]{2}|-usd|-eur)?
        | [A-Za-z0-9&=]{1,16} (?:[.-][A-Za-z])?
    )(?![A-Za-z0-9&=])""",
    re.VERBOSE,
)
_KINDS = {
    kind: re.compile(rf"(?<![a-z0-9])({words})(?![a-z0-9])", re.IGNORECASE)
    for kind, words in {
        "news": "news|headlines?|articles?|stories",
        "analyst": "analysts?|ratings?|recommendations?|targets?",
        "earnings": "earnings?",
    }.items()
}
_CONTEXT_FILLER = re.compile(
    r"(?<![a-z0-9])(dates|calendar|finviz|finnhub|benzinga|alpaca|polygon)(?![a-z0-9])",
    re.IGNORECASE,
)
_BARE_SYMBOL = re.compile(r"\^?[A-Z0-9][A-Z0-9&=]{0,11}([.-][A-Z]{1,4}){0,2}")
_PLAIN_SYMBOL = re.compile(r"\^?[A-Z]{1,5}([.-][A-Z]{1,4}){0,2}|\d+\.[A-Z]{1,2}")
_DECORATION = re.compile(r"^(\$|(NASDAQ|NYSE|AMEX): ?)|\.(US)?$", re.IGNORECASE)
_DAY = re.compile(
    r"""(?<!\d)(?:
        (?:19|20)\d\d ([_.-]?) [01]\d \1 [0-3]\d
        | [0-3]\d ([_.-]?) (?:[0-3]\d|[a-z]{3}) \2 (?:19|20)\d\d
    )(?!\d)""",
    re.IGNORECASE | re.VERBOSE,
)
_SHORT_DAY = re.compile(r"(?<!\d)(\d\d)(0[1-9]|1[0-2])(\d\d)(?!\d)")


def parse_symbol(text: str) -> str | None:
    """Return the symbol in aapl, $AAPL, NASDAQ:AAPL, Stooq's AAPL.US or EUR/USD, or else None."""
    text = _DECORATION.sub("", unicodedata.normalize("NFKC", text).strip())
    try:
        return canonical_symbol(canonical_rate(text) if "/" in text else text)
    except ValueError:
        return None


def is_plain_symbol(stem: str) -> bool:
    """Tell whether a name such as AAPL or MC.PA can be trusted without a look inside the file."""
    return bool(_PLAIN_SYMBOL.fullmatch(stem)) and not (may_name_rates(stem) or rate_in_name(stem))


def day_in_name(stem: str) -> str | None:
    """Return the one date in a file's name, as text to parse. None if it has none or several."""
    days = [found[0] for found in _DAY.finditer(stem)]
    if not days:
        days = ["-".join(parts) for parts in _SHORT_DAY.findall(stem)]
    if len(days) != 1:
        return None
    year_last = r"^(\d\d)(\d\d)((?:19|20)\d\d)$"
    return re.sub(year_last, r"\1-\2-\3", days[0]).replace("_", "-")


def comparable_spelling(symbol: str) -> str:
    """Return a symbol in one spelling for comparison: BRK.B, brk_b and BRK-B all give BRK-B."""
    return re.sub(r"[._]", "-", symbol.upper())


def symbol_candidates(stem: str) -> list[str]:
    """Return the words of a name that could be its symbol."""
    if _BARE_SYMBOL.fullmatch(stem) and not _FILLER.search(stem, pos=1):
        return [stem.removesuffix(".US")]
    bare = _FILLER.sub(" ", _without_vendor(stem))
    words = [word for word in _WORD.findall(bare) if word[0] not in "&="]
    return [word for word in words if not word.isdigit()] or words


def _without_vendor(stem: str) -> str:
    """Strip a name of what TradingView, Stooq or MetaTrader write around the symbol."""
    for pattern in _VENDOR_NAMES:
        if found := pattern.fullmatch(stem):
            return found[1]
    return stem


def rate_in_name(stem: str, *, has_bars: bool = False) -> str | None:
    """Return the exchange rate that a file is named for, such as EURUSD=X, or None.

    The rest of the name may hold only dates and words such as "daily", so SAP_EURUSD is no rate. If
    the file `has_bars`, a name like NOK_USD is no rate either, as it may be Nokia's.
    """
    rate, rest = split_off_rate(_without_vendor(stem), has_bars)
    words = re.findall(r"[^\W_]+", _FILLER.sub(" ", rest))
    return rate if all(map(_RATE_FILLER.fullmatch, words)) else None


def symbol_in_name(stem: str, *, has_bars: bool = False) -> str | None:
    """Return the symbol that a file is named for, or None if that is unclear.

    It is the name's exchange rate, its only word that could be a symbol, or else the only such word
    in capitals. If the file `has_bars`, a name like NOK_USD is not taken for a rate.
    """
    if rate := rate_in_name(stem, has_bars=has_bars):
        return rate
    words = symbol_candidates(stem)
    if len(words) > 1:
        words = [word for word in words if word.isupper()]
    if len(words) != 1 or (canonical_rate(words[0]) != words[0] and not is_rate(words[0])):
        return None  # sap_EURUSD is neither a rate nor a share called EURUSD.
    return canonical_symbol(words[0].replace("_", "-"))


def kind_in_name(stem: str) -> str:
    """Return the kind of data that a file is named for: "news" for AAPL_headlines, or "bars"."""
    return next((kind for kind, words in _KINDS.items() if words.search(stem)), "bars")


def context_symbol(stem: str) -> str | None:
    """Return the symbol in the name of a news, analyst or earnings file, or None."""
    for words in (*_KINDS.values(), _CONTEXT_FILLER):
        stem = words.sub(" ", stem)
    symbol = symbol_in_name(stem.strip(" _.-"))
    is_year_or_count = symbol and re.fullmatch(r"(19|20)\d\d\d*|\d{1,3}", symbol)
    return None if is_year_or_count else symbol
