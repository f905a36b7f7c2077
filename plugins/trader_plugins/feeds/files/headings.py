"""Headings under their decoration: `1. open`, `开盘(Open)`, `AAPL.Open`, `('Open', 'AAPL')`."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from trader_plugins.feeds.files.schemas import OHLC, Schema, fold

_NUMBERING = re.compile(r"^\W*[xX]?\d{1,2}(?:[a-z]?[.)]|[ _:-])")
_BRACKETS_AND_OTHER_SCRIPTS = re.compile(r"[()\[\]]|[^\0-\u024f]")
_PAIR = re.compile(r"\('([^']*)', ?'([^']*)'\)")
"""How pandas writes a column of a MultiIndex."""
_JOINT = re.compile(r"[ _.:/|-]+")
_TICKER = re.compile(r"[A-Z0-9^][A-Z0-9.=&_-]*")
_LONGEST_HEADING = 80


def plain_headings(cells: Sequence[str], schema: Schema) -> tuple[list[str], Sequence[str]]:
    """Return the headings without decoration, and each one's symbol if they carry any."""
    found = set(map(schema.field_of, cells))

    def plain(cell: str) -> str:
        if schema.field_of(cell) or len(cell) > _LONGEST_HEADING:
            return cell
        readings = _NUMBERING.sub("", cell), _BRACKETS_AND_OTHER_SCRIPTS.sub("", cell)
        wanted = (text for text in readings if schema.field_of(text) not in {None, *found})
        return next(wanted, cell)

    headings = list(map(plain, cells))
    if schema.rates_in and "close" not in found and ("date" in found or "" in cells[:1]):
        rates = schema.rates_in(cells)
        if any(rates):
            return ["close" if rate else h for h, rate in zip(headings, rates, strict=True)], rates
    if "close" not in schema.headings or _has_prices(headings, schema):
        return headings, ()
    return _without_affixes(headings, schema)


def _has_prices(headings: Sequence[str], schema: Schema) -> bool:
    return set(map(schema.field_of, headings)).issuperset(OHLC)


def _without_affixes(headings: list[str], schema: Schema) -> tuple[list[str], Sequence[str]]:
    """Take off what an open, a high, a low and a close have in common. Several such are symbols."""
    by_affix: defaultdict[str, dict[int, str]] = defaultdict(dict)
    for column, heading in enumerate(headings):
        for name, affix in _halves(heading):
            if len(fold(name)) > 1 and schema.field_of(name):
                by_affix[affix][column] = name
    groups = {
        affix: names for affix, names in by_affix.items() if _has_prices([*names.values()], schema)
    }
    are_pairs = any(map(_PAIR.fullmatch, headings))
    if len(groups) > 1 and not are_pairs:
        groups = {affix: names for affix, names in groups.items() if _TICKER.fullmatch(affix)}
    plain, tickers = list(headings), [""] * len(headings)
    for affix, names in groups.items():
        for column, name in names.items():
            plain[column], tickers[column] = name, affix
    return plain, tickers if any(tickers) and (are_pairs or len(groups) > 1) else ()


def _halves(heading: str) -> Iterator[tuple[str, str]]:
    """Yield each way to cut a heading in two, in both orders."""
    if pair := _PAIR.fullmatch(heading):
        yield from ((pair[1], pair[2]), (pair[2], pair[1]))
    elif len(heading) <= _LONGEST_HEADING:
        for joint in _JOINT.finditer(heading):
            left, right = heading[: joint.start()], heading[joint.end() :]
            yield from ((left, right), (right, left))
