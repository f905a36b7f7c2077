"""The `files` feed: bars, news, analyst ratings and earnings dates from the user's own files.

`feed` hands each call to the reader for that kind of data. Start there.

Prices:
    prices       finds a symbol's files, with `catalog`, and caches what many symbols share
    price_rows   reads them into each symbol's rows
    history      checks those, and makes a `History`, with splits and dividends from `adjustments`

Other data:
    context      analyst ratings and earnings dates
    news         headlines, and which moments they cover
    own_table    any table with a known_at column
    signals      scores for the `signals` strategy, from a table that `signal_layouts` makes

From a file to values, for all of them:
    reading      opens a file, with `delimited` or `parquet`, as a `TextTable` of `cells`
    header       finds the header, and matches it to the fields in `schemas`
    numbers, dates, symbols
                 parse one column each
    names, rates
                 find the symbol or exchange rate in a file's name or a heading

`config` has the settings, and `messages` words the errors and warnings. Listing symbols must stay
quick, so `prices`, `catalog` and what they import load Arrow only when they parse a file.
"""

from trader_core import Feed, hookimpl
from trader_plugins.feeds.files.feed import FilesFeed

__all__ = ["FilesFeed"]


@hookimpl
def trader_feeds() -> list[type[Feed]]:
    """Register this module's feeds with the core."""
    return [FilesFeed]
