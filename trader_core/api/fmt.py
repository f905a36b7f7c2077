"""The formatter for prompts and reports: None, NaN and infinity all print as n/a."""

import html
import json
import math
import re
import unicodedata
from decimal import Decimal
from html.entities import html5

ABSENT = "n/a"
_TO_JSON = json.JSONEncoder(ensure_ascii=False).encode

Number = float | Decimal | str | None
"""A Decimal arrives as a string once facts have passed through JSON."""

_ENTITY = re.compile(r"&(?:amp;)*(#[0-9]{1,7};?|#[xX][0-9a-fA-F]{1,6};?|[A-Za-z][A-Za-z0-9]*;?)")
# Unicode's default-ignorable code points, which take no room on a page.
_INVISIBLE = re.compile(
    r"[\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u202a-\u202e"
    r"\u2060-\u206f\u3164\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufff8\U0001bca0-\U0001bca3"
    r"\U0001d173-\U0001d17a\U000e0000-\U000e0fff]"
)


def measured(value: Number) -> float | None:
    """Return the value as a finite float; None if it is absent, NaN or infinite."""
    if value is None or value == ABSENT:
        return None
    known = float(value)
    return known if math.isfinite(known) else None


def number(value: Number, decimals: int = 2) -> str:
    """Format a number with that many decimals: 1234.5 as 1234.50."""
    known = measured(value)
    return ABSENT if known is None else f"{known:z.{decimals}f}"


def count(value: Number) -> str:
    """Format a number as a whole one with separators: 1234.6 as 1,235."""
    known = measured(value)
    return ABSENT if known is None else f"{known:z,.0f}"


def price(value: Number) -> str:
    """Format a price with two decimals, or four if it is under 1."""
    if type(value) is float and 1 <= value < math.inf:  # Fast: a backtest calls it very often.
        return f"{value:.2f}"
    known = measured(value)
    if known is None:
        return ABSENT
    return format(known, ".4f" if 0 < known < 1 else "z.2f")


def percent(fraction: Number, *, signed: bool = True, decimals: int = 1) -> str:
    """Format a fraction as a percent: 0.031 as +3.1%."""
    known = measured(fraction)
    sign = "+" if signed else ""
    return ABSENT if known is None else f"{known:{sign}z.{decimals}%}"


def text(value: object) -> str:
    """Format a value of your own, such as a date or a name. For untrusted text, use `quote`."""
    absent = value is None or (isinstance(value, float) and not math.isfinite(value))
    return ABSENT if absent else str(value)


def readable(value: str) -> str:
    """Return text as a reader sees it: HTML entities decoded, and invisible characters removed."""
    if "&" in value:
        value = _ENTITY.sub(_decode_entity, value)
    return value if value.isascii() else unicodedata.normalize("NFC", _INVISIBLE.sub("", value))


def _decode_entity(found: re.Match[str]) -> str:
    """Return the character of a matched HTML entity, or the entity if its name is unknown.

    Only whole names count: `html.unescape` would find `&not` in "cash&notes".
    """
    name = found[1]
    return html.unescape(f"&{name}") if name[0] == "#" else html5.get(name, f"&{name}")


def printable(value: str) -> str:
    """Replace each control or invisible character by a space, but keep the line breaks."""
    if value.replace("\n", "").isprintable():
        return value
    return "".join(char if char.isprintable() or char == "\n" else " " for char in value)


def one_line(value: str, limit: int | None = None) -> str:
    """Return text without line breaks, terminal escapes or invisible characters, cut to `limit`."""
    line = " ".join(printable(value).split())
    return line if limit is None or len(line) <= limit else line[: limit - 3] + "..."


def quote(value: str | None, limit: int = 200) -> str:
    """Return untrusted text as one quoted line that can neither close a block nor open one."""
    if value is None:
        return ABSENT
    quoted = _TO_JSON(one_line(value, limit))
    return quoted.replace("<", r"\u003c").replace(">", r"\u003e")
