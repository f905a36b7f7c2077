"""A table of the user's own, such as fundamentals: any columns, and when each row became known."""

import math
from datetime import date, datetime
from pathlib import Path
from typing import Any

import numpy as np

from trader_plugins.feeds.files.cells import matches
from trader_plugins.feeds.files.config import FilesConfig
from trader_plugins.feeds.files.context import UNDATED
from trader_plugins.feeds.files.dates import lacks_zone, read_times
from trader_plugins.feeds.files.left_out import LeftOut
from trader_plugins.feeds.files.numbers import numbers_among
from trader_plugins.feeds.files.reading import read_tables
from trader_plugins.feeds.files.schemas import OTHER, OWN_TABLE
from trader_plugins.feeds.files.symbols import rows_by_listed_symbol
from trader_plugins.feeds.files.table import Table


class OwnTable:
    """A cell is a float if it reads as a number, None if it is blank, and otherwise text."""

    def __init__(self, path: Path, config: FilesConfig) -> None:
        (table,) = read_tables(path, OWN_TABLE.preferring(config.columns))
        dated = ~matches(table.columns["known_at"], UNDATED)
        self._left_out = LeftOut(path)
        self._left_out.add(path, table.lines[~dated], "with no known_at")
        stamps, stamp_of_row = read_times(table, "known_at", config, dated)
        times = [stamp and _time_or_day(stamp, config) for stamp in stamps]
        columns = _values(table, config)

        symbols: list[list[dict[str, Any]]] = [[] for _ in table.lines]
        if has_symbols := "symbol" in table.columns:
            for symbol, rows in rows_by_listed_symbol(table, dated).items():
                for row in rows:
                    symbols[row].append({"symbol": symbol})
        self.rows = [
            {"known_at": times[stamp_of_row[row]], **about}
            | {name: values[row] for name, values in columns.items()}
            for row in np.flatnonzero(dated).tolist()
            for about in symbols[row] or [{"symbol": None} if has_symbols else {}]
        ]

    def warnings(self) -> list[str]:
        return self._left_out.warnings()


def _time_or_day(stamp: datetime, config: FilesConfig) -> date:
    if stamp.tzinfo:
        return stamp
    return stamp.replace(tzinfo=config.timezone) if lacks_zone(stamp) else stamp.date()


def _values(table: Table, config: FilesConfig) -> dict[str, list[float | str | None]]:
    fields = [field for field in table.columns if field.startswith(OTHER)]
    return {
        field.removeprefix(OTHER): [
            text if not usable else number if math.isfinite(number) else None
            for number, usable, text in zip(
                numbers.tolist(), are_numbers.tolist(), table.texts(field), strict=True
            )
        ]
        for field, (numbers, are_numbers) in numbers_among(table, fields, config.decimal).items()
    }
