"""India's exchanges list block deals, bonds and warrants under a share's symbol, by series."""

import numpy as np

from trader_plugins.feeds.files.cells import Days, Indices, Mask, distinct
from trader_plugins.feeds.files.table import Table

_SHARE_SERIES = ("EQ", "BE", "BZ", "SM", "ST", "SZ", "RR", "IV", "")
"""Best first. A share moves between these, so each day has its own best."""
_OTHER = len(_SHARE_SERIES)


def series_ranks(table: Table) -> Indices:
    codes, rows = distinct(table.columns["series"])
    ranks = [
        _SHARE_SERIES.index(c) if c in _SHARE_SERIES else _OTHER for c in map(str.upper, codes)
    ]
    return np.array(ranks, dtype=np.intp)[rows]


def of_the_share(ranks: Indices, days: Days) -> Mask:
    """Tell which of one symbol's rows to keep. With no share's series among them, that is all."""
    if not (ranks < _SHARE_SERIES.index("")).any():
        return np.ones(len(ranks), dtype=bool)
    _, day_of_row = np.unique(days, return_inverse=True)
    best = np.full(len(ranks), _OTHER - 1)
    np.minimum.at(best, day_of_row, ranks)
    kept: Mask = ranks == best[day_of_row]
    return kept
