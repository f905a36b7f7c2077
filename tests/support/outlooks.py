"""Books that give the outlooks which a test has laid out in a table."""

import csv
import importlib
import sys
from unittest import mock

import numpy as np

from support.real_data import DATA
from trader_core import Decision, Strategy, Study


def reference():
    """An independent implementation of the skill score, in plain loops."""
    with mock.patch.multiple(sys, path=[str(DATA.parent), *sys.path], dont_write_bytecode=True):
        return importlib.import_module("score_reference")


def sectors_of(symbols):
    """Return the sector of each of these real stocks, or None."""
    with (DATA / "sp500.csv").open(encoding="utf-8") as file:
        listed = {row[0].replace(".", "-"): row[2] for row in csv.reader(file)}
    return [listed.get(symbol) for symbol in symbols]


def wide_market():
    """Return the days, and the opens and the closes of 100 real stocks and of SPY."""
    import pandas as pd

    frames = {f.stem: pd.read_csv(f, index_col="Date") for f in sorted(DATA.glob("wide/*.csv"))}
    table = pd.concat(frames, axis=1).sort_index().loc[frames["SPY"].index]
    return table.index.tolist(), *(table.xs(part, axis=1, level=1) for part in ("Open", "Close"))


def telling(name, days, symbols, outlooks):
    """Return a strategy that holds, with these outlooks. It faults where one is infinite."""
    row = {str(day): number for number, day in enumerate(days)}
    column = {symbol: number for number, symbol in enumerate(symbols)}

    class Telling(Strategy):
        version = "1"

        def decide(self, moment):
            outlook = outlooks[row[str(moment.day)], column[moment.symbol]]
            if np.isinf(outlook):
                raise RuntimeError("As planned.")
            return Decision("hold", "As planned.", outlook=outlook)

    Telling.name = name
    return Telling


class Reversal(Strategy):
    """Gives its outlook as a column of its study, and is never asked to decide."""

    name, version = "reversal", "1"

    def study(self, bars):
        never = np.zeros(len(bars), dtype=bool)
        return Study({"outlook": bars.open / bars.close}, never, never)


def skills(report):
    return {book["name"]: book["skill"] for book in report["books"]}
