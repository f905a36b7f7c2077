"""Turns a file of signals, however it is laid out, into a table with one score in each row.

That table has the fields `date`, `symbol` and `score`, and may have `strategy`, and an export's
`until` and `hindsight`. A long file has a column of symbols, and a wide one a column for each.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from trader_core import InputError
from trader_plugins.feeds.files.cells import TextTable, repeated_text
from trader_plugins.feeds.files.dates import parse_timestamp
from trader_plugins.feeds.files.messages import quote, setting_advice
from trader_plugins.feeds.files.names import context_symbol
from trader_plugins.feeds.files.numbers import is_mostly_text
from trader_plugins.feeds.files.reading import read_tables
from trader_plugins.feeds.files.schemas import BARS, OTHER, Schema, fold_heading

_HEADINGS = {
    "date": f"knownat {BARS.headings['date']} asof asofdate signaldate",
    "symbol": f"{BARS.headings['symbol']} asset instrument security code tscode sid",
    "score": "score outlook factor signal prediction pred predicted ypred yhat",
    "strategy": "strategy book model variable",
    "until": "until",
    "hindsight": "hindsight",
}
_UNNAMED = re.compile(r"|index|unnamed\d+|(index)?level\d")
"""Folded, what pandas writes above an index that has no name."""
_TICKER = re.compile(r"(?!DATE)[A-Z]{1,4}")
_WIDE_FROM = 9


@dataclass(frozen=True)
class _SignalSchema(Schema):
    """The columns of a file of signals, in which a symbol such as DAY is no heading of a field."""

    chosen: Sequence[str] = ()
    """The headings that the user has named."""

    def match(self, cells: Sequence[str]) -> dict[str, list[int]]:
        """Return the columns of each field. An unnamed index is the date, and then the symbol."""
        if cells[1:] and cells[0] and not any(cells[1:]):  # It is a title above the header.
            return {}
        is_wide = len(cells) >= _WIDE_FROM
        headings = [
            "?" if is_wide and _TICKER.fullmatch(cell) and cell not in self.chosen else cell
            for cell in cells
        ]
        found = Schema(self.headings, ()).match(headings)
        used = {column for columns in found.values() for column in columns}
        rest = [at for at in range(len(cells)) if at not in used]
        others = [at for at in rest if not _is_unnamed(cells[at])]
        unnamed = [at for at in rest if _is_unnamed(cells[at]) and (at < 2 or cells[at])]
        is_long = len(unnamed) > 1 or "score" in found or len(others) == 1
        lacking = [field for field in ("date", "symbol")[: 1 + is_long] if field not in found]
        if found or others:
            found |= {field: [at] for field, at in zip(lacking, unnamed, strict=False)}
        taken = {column for columns in found.values() for column in columns}
        has_symbols_across = is_wide and "symbol" not in found
        if has_symbols_across:  # Then "day" and "INDEX" are symbols too.
            others = [
                at for at in rest if at in others or (cells[at] and at not in taken and at > 1)
            ]
        for at in others:
            if has_symbols_across or self.field_of(headings[at]) != "date":
                found.setdefault(OTHER + cells[at], []).append(at)
        return found


def read_scores(
    path: Path, columns: Mapping[str, str], day: str | None, warnings: set[str]
) -> TextTable:
    """Read a file as a table with one score in each row.

    `columns` has the user's own headings by field, and `day` is the date in the file's name, if it
    has one. A sentence on any numbers that are passed over is added to `warnings`.
    """
    chosen = {("date" if field == "known_at" else field): text for field, text in columns.items()}
    schema = _SignalSchema(_HEADINGS, () if day else ("date",), chosen=tuple(chosen.values()))
    (table,) = read_tables(path, schema.preferring(chosen))
    for field, heading in chosen.items():
        if fold_heading(table.headings.get(field, "")) != fold_heading(heading):
            raise InputError(f"{path} has no column {quote(heading)}, which `columns` names.")
    table = _with_dates(_with_the_index_sorted_out(table), day)
    others = [field for field in table.columns if field.startswith(OTHER)]
    if "symbol" not in table.columns:
        if "score" not in table.columns and _are_symbols(table, others):
            return _stacked(table, others, "symbol")
        table = _with_the_symbol_in_its_name(table, path)
    numbers = [field for field in others if not is_mostly_text(table.columns[field])]
    names = ", ".join(quote(table.headings[field]) for field in numbers)
    if "score" in table.columns:
        if numbers and "score" not in chosen:
            warnings.add(
                f"The scores are those under {quote(table.headings['score'])}, not {names}."
            )
        return _stacked(table, ["score"], None)
    if not numbers or (len(numbers) > 1 and "strategy" in table.columns):
        finding = f"may have its scores under any of {names}" if numbers else "has no scores"
        advice = setting_advice('columns.score = "ITS HEADING"')
        raise InputError(f"{path} {finding}. Head their column `score`, or {advice}.")
    return _stacked(table, numbers, "strategy" if len(numbers) > 1 else None)


def _is_unnamed(heading: str) -> bool:
    return bool(_UNNAMED.fullmatch(fold_heading(heading)))


def _with_the_index_sorted_out(table: TextTable) -> TextTable:
    """Take a column without a name for the symbols, if it does not hold the dates after all."""
    if "date" not in table.columns or not _is_unnamed(table.headings["date"]):
        return table
    first = table[:1].texts("date")
    if not first or any(parse_timestamp(first[0], order) for order in ("dmy", "mdy", "ymd")):
        return table
    columns = dict(table.columns)
    index = columns.pop("date")
    if _is_unnamed(table.headings.get("symbol", "")):
        if "symbol" in columns:
            columns["date"] = columns["symbol"]
        columns["symbol"] = index
    return replace(table, columns=columns)


def _with_dates(table: TextTable, day: str | None) -> TextTable:
    """Give a table that has no dates the day in its file's name."""
    if "date" in table.columns:
        return table
    if not day:
        advice = setting_advice('columns.date = "ITS HEADING"')
        raise InputError(f"{table.path} has no column of dates. Head it `date`, or {advice}.")
    return table.with_column("date", repeated_text(day, len(table.lines)))


def _are_symbols(table: TextTable, fields: Sequence[str]) -> bool:
    """Tell whether these columns are each one symbol's scores. None of a few may hold text."""
    if len(fields) >= _WIDE_FROM:
        return True
    return len(fields) > 1 and not any(is_mostly_text(table.columns[field]) for field in fields)


def _with_the_symbol_in_its_name(table: TextTable, path: Path) -> TextTable:
    """Give a table that has no symbols the one that its file is named for, in capitals."""
    symbol = context_symbol(path.stem)
    if not symbol or symbol not in path.stem:
        advice = setting_advice('columns.symbol = "ITS HEADING"')
        raise InputError(f"{path} has no column of symbols. Head it `symbol`, or {advice}.")
    return table.with_column("symbol", repeated_text(symbol, len(table.lines)))


def _stacked(table: TextTable, fields: Sequence[str], headed: str | None) -> TextTable:
    """Put these columns below one another as `score`, with their headings in the field `headed`."""
    parts = {
        field: [cells] * len(fields)
        for field, cells in table.columns.items()
        if not field.startswith(OTHER)
    }
    parts["score"] = [table.columns[field] for field in fields]
    if headed:
        parts[headed] = [repeated_text(table.headings[field], len(table.lines)) for field in fields]
    columns = {
        field: pa.chunked_array([chunk for cells in some for chunk in cells.chunks], pa.string())
        for field, some in parts.items()
    }
    return replace(
        table,
        lines=np.tile(table.lines, len(fields)),
        columns=columns,
        headings={"date": table.headings.get("date", "")},
        numeric=frozenset(["score"] if table.numeric.issuperset(fields) else []),
    )
