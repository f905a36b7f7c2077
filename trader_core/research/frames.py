"""Makes and takes DataFrames. pandas is imported only here and only on use, since that is slow."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from datetime import date
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from trader_core.api.bars import Series
from trader_core.api.errors import InputError
from trader_core.config.grid import Values, shown
from trader_core.report.records import ColumnType, Row
from trader_core.report.tables import MEASURES, SKILL_COLUMNS, baselines, cautions, skill_columns
from trader_core.research.arguments import parse_path

if TYPE_CHECKING:
    import pandas as pd
    from pandas import DataFrame, Index

    Table: TypeAlias = str | PathLike[str] | DataFrame | pd.Series[Any]
    """A file, a folder, or what would be in it."""

_DTYPES: Mapping[ColumnType, str] = {
    "text": "str",
    "date": "datetime64[us]",
    "number": "float64",
    "integer": "Int64",
    "flag": "bool",
}
_ROWS_AT_ONCE = 100_000
_REPORT_ATTRS = ("from", "to", "against", "forecasts", "skill_pairs")


def from_rows(columns: Mapping[str, ColumnType], rows: Iterable[Row]) -> "DataFrame":
    """Return the rows as a DataFrame with these columns and types.

    They are converted in batches, as a row of Python objects takes many times the memory.
    """
    import pandas as pd

    rows = iter(rows)
    parts: list[pd.DataFrame] = []
    dtypes = {name: _DTYPES[kind] for name, kind in columns.items()}
    while True:
        batch = list(islice(rows, _ROWS_AT_ONCE))
        if parts and not batch:  # With no rows at all, one empty part supplies the columns.
            return pd.concat(parts, ignore_index=True)
        parts.append(pd.DataFrame(batch, columns=list(columns), dtype=object).astype(dtypes))


def by_book(marks: "DataFrame", column: str, first: date | None, last: date | None) -> "DataFrame":
    """Return one column of `marks` with a row for each day in range and a column for each book.

    `marks` has a row for each book and day, with its equity and cash at the close.
    """
    table = marks.pivot(index="date", columns="book", values=column)
    table = table[(table.index >= str(first or date.min)) & (table.index <= str(last or date.max))]
    return table.reindex(columns=marks["book"].unique())


def from_settings(settings: Sequence[Mapping[str, Any]]) -> "DataFrame":
    """Return the `settings` of a sweep's report as rows of measures, indexed by their values."""
    columns: dict[str, ColumnType] = {key: "number" for key in settings[0] if key != "values"}
    columns["faulted"] = "flag"
    frame = from_rows(columns, (tuple(map(one.get, columns)) for one in settings))
    return frame.set_axis(_index_of([one["values"] for one in settings]))


def by_setting(days: Sequence[date], values: Sequence[Values], table: Series) -> "DataFrame":
    """Return a sweep's array as a row for each day and a column for each setting.

    `table` has a row for each setting, and `values` has each setting's values, which label it.
    """
    import pandas as pd

    index = pd.DatetimeIndex(list(days), name="date").as_unit("us")
    return pd.DataFrame(table.T, index, _index_of(values), copy=True)


def _index_of(settings: Sequence[Values]) -> "Index[Any]":
    """Return an index that labels each setting by its values, with a level for each key.

    A list or a table cannot be a label, so it becomes text.
    """
    import pandas as pd

    levels = [
        [one[key] if isinstance(one[key], Hashable) else shown(one[key]) for one in settings]
        for key in settings[0]
    ]
    index = pd.MultiIndex.from_arrays(levels, names=list(settings[0]))
    return index if len(levels) > 1 else index.get_level_values(0)


def comparison(report: Mapping[str, Any]) -> "DataFrame":
    """Return the report's measures and verdicts, with a row for each book.

    The benchmark and holding the symbols each get a row too, where they are known.
    """
    columns: dict[str, ColumnType] = {
        "book": "text",
        **dict.fromkeys(("live", "stand_in", "unchecked"), "flag"),
        **dict.fromkeys(MEASURES, "number"),
        "verdict": "text",
        **dict.fromkeys(("gap", "gap_low", "gap_high"), "number"),
        "since": "date",
        **dict.fromkeys(SKILL_COLUMNS, "number"),
        "skill_verdict": "text",
        "unpriced_calls": "integer",
        "unmeasured_calls": "flag",
    }
    records = []
    for book in report["books"]:
        gap = book["gap"] or {}
        bounds = {"gap": gap.get("annual"), "gap_low": gap.get("low"), "gap_high": gap.get("high")}
        records.append({**book, **bounds, **skill_columns(book), "book": book["name"]})
    records += ({**baseline, "book": name} for name, baseline in baselines(report))
    frame = from_rows(columns, (tuple(map(r.get, columns)) for r in records)).set_index("book")
    frame.attrs = {key: report[key] for key in _REPORT_ATTRS}
    frame.attrs["notes"] = cautions(report)
    return frame


def as_file(table: "Table", path: Path, tidy: Callable[["DataFrame"], "DataFrame"]) -> Path:
    """Return the path that was given, or else write a table to `path`, to be read like any file."""
    if isinstance(table, str | PathLike):
        return parse_path(table)
    import pandas as pd

    if isinstance(table, pd.Series):
        table = table.to_frame("score")
    if not isinstance(table, pd.DataFrame):
        raise InputError(f"Give a path, a DataFrame or a Series, not a {type(table).__name__}.")
    if table.columns.has_duplicates:
        twice = table.columns[table.columns.duplicated()][0]
        raise InputError(f"Two columns are named {twice!r}. Drop one.")
    tidy(table).to_parquet(path)
    return path


def of_signals(frame: "DataFrame") -> "DataFrame":
    """Return signals with their index as columns, and with text in place of any other objects."""
    if frame.columns.nlevels > 1:  # As after `unstack`, with the symbols in the last level.
        frame = frame.stack().dropna(how="all")  # type: ignore[assignment]
    is_a_count = frame.index.names == [None] and frame.index.dtype.kind == "i"
    is_repeated = any(name in frame.columns for name in frame.index.names)
    frame = frame.reset_index(drop=is_a_count or is_repeated).rename(columns=str)
    objects = frame.columns[frame.dtypes == "object"]
    return frame.astype(dict.fromkeys(objects, "string"))


def of_bars(frame: "DataFrame") -> "DataFrame":
    """Return a table of bars as it is, or as bars if it has one price for each day and symbol."""
    if frame.columns.nlevels > 1 or any("close" in str(name).lower() for name in frame.columns):
        return frame
    if frame.index.nlevels == 2 and len(frame.columns) == 1:  # As after `stack`.
        frame = frame.iloc[:, 0].unstack()
    if frame.index.nlevels > 1 or len(frame.select_dtypes("number").columns) < len(frame.columns):
        raise InputError(
            "Give the prices with a row for each day and a column for each symbol, as `pivot` "
            "does, or as bars with the columns date, symbol, open, high, low and close."
        )
    wide = frame.rename(columns=str).rename_axis(index="date", columns="symbol")
    bars = wide.melt(value_name="close", ignore_index=False).dropna()
    return bars.assign(open=bars["close"], high=bars["close"], low=bars["close"])
