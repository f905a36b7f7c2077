"""Reads a Parquet file's columns as text, so that they meet the same checks as a CSV file's."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from trader_core import InputError
from trader_plugins.feeds.files.cells import MAX_BYTES, MAX_LINES, Cells, Indices
from trader_plugins.feeds.files.header import (
    FileHeader,
    checked_header,
    match_header,
    refuse_too_wide,
)
from trader_plugins.feeds.files.messages import quote
from trader_plugins.feeds.files.schemas import Schema

_SKIPPED_IF_NESTED = ("source", "url", "summary", "currency")
_LEAST_BYTES_PER_CELL = 4


def read_parquet(path: Path, schema: Schema) -> tuple[FileHeader, Indices, pa.Table, set[int]]:
    """Return the header, row numbers from 1, the used columns as text, and the numeric ones.

    A column is named by its position in the file. The set has the positions of those that were
    stored as numbers.
    """
    with _as_input_errors(path):
        with path.open("rb") as file:
            metadata = pq.read_metadata(file)
            if metadata.num_rows > MAX_LINES:
                raise InputError(f"{path} has more rows than the limit of {MAX_LINES:,}.")
            stored = metadata.schema.to_arrow_schema()
            header = _read_header(path, stored, schema)
            names = {n: stored.names[n] for columns in header.columns.values() for n in columns}
            leaves = _leaf_columns(path, metadata, set(names.values()))
            # As dictionaries, repeated texts take no room until their size has been checked.
            reader = pq.ParquetFile(file, metadata=metadata, read_dictionary=leaves)
            table = reader.read(list(names.values()), use_threads=False)
        _refuse_too_large(path, sum(_text_bytes(c) for cells in table for c in cells.chunks))
        periods = _period_columns(stored)
        texts = {str(n): _to_text(path, name, table[name], periods) for n, name in names.items()}
    numeric = {n for n, name in names.items() if _is_number(table[name].type)}
    return header, np.arange(len(table)) + 1, pa.table(texts), numeric


def top_of_parquet(path: Path, schema: Schema) -> tuple[FileHeader, str]:
    """Return the header, and the first cell in the column of symbols."""
    with _as_input_errors(path), path.open("rb") as file:
        reader = pq.ParquetFile(file)
        header = _read_header(path, reader.schema_arrow, schema)
        if "symbol" not in header.columns or not reader.metadata.num_rows:
            return header, ""
        name = reader.schema_arrow.names[header.columns["symbol"][0]]
        first_row = next(reader.iter_batches(1, columns=[name]))
        return header, str(first_row.column(0)[0].as_py())


@contextmanager
def _as_input_errors(path: Path) -> Iterator[None]:
    """Turn any failure to read the file into an `InputError` that names it."""
    try:
        yield
    except (pa.ArrowException, OSError, ValueError, LookupError) as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise InputError(f"{path} cannot be read as Parquet: {cause.rstrip('.')}.") from None


def _read_header(path: Path, stored: pa.Schema, schema: Schema) -> FileHeader:
    """Match the stored columns to the schema's fields. A pandas index can be the date."""
    refuse_too_wide(path, len(stored))
    header = match_header(stored.names, schema)
    columns = {
        field: at
        for field, at in header.columns.items()
        if field not in _SKIPPED_IF_NESTED or not pa.types.is_nested(stored.field(at[0]).type)
    }
    for column, field in enumerate(stored):
        if field.name.startswith("__index_level_") and pa.types.is_temporal(field.type):
            columns.setdefault(schema.date_field, [column])
    return checked_header(path, replace(header, columns=columns), schema)


def _leaf_columns(path: Path, metadata: pq.FileMetaData, names: Collection[str]) -> list[str]:
    """Return Parquet's paths to the values of the named columns, like `tags.list.element`.

    Raise `InputError` if they would unpack to more than the limit on size.
    """
    paths = (metadata.schema.column(n).path for n in range(metadata.num_columns))
    leaves = {
        n: leaf for n, leaf in enumerate(paths) if leaf in names or leaf.split(".")[0] in names
    }
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    chunks = (group.column(n) for group in groups for n in leaves)
    sizes = (max(c.total_uncompressed_size, c.num_values * _LEAST_BYTES_PER_CELL) for c in chunks)
    _refuse_too_large(path, sum(sizes))
    return list(leaves.values())


def _refuse_too_large(path: Path, size: int) -> None:
    """Raise `InputError` if a file's unpacked size, in bytes, is over `MAX_BYTES`."""
    if size > MAX_BYTES:
        raise InputError(f"{path} unpacks to more than the limit of {MAX_BYTES // 2**20} MB.")


def _text_bytes(cells: pa.Array) -> int:
    """Return the bytes that dictionary-encoded text will take once unpacked. 0 for other types."""
    if _is_list(cells.type):
        return _text_bytes(cells.flatten())
    if not pa.types.is_dictionary(cells.type) or _is_number(cells.type):
        return 0
    lengths = pc.binary_length(cells.dictionary.cast("string"))
    return pc.sum(lengths.take(cells.indices)).as_py() or 0


def _period_columns(stored: pa.Schema) -> dict[str, str]:
    """Return the type of each column of pandas periods, which are stored as bare integers."""
    described = (stored.pandas_metadata or {}).get("columns", ())
    types = {column["field_name"]: str(column["numpy_type"]) for column in described}
    return {name: kind for name, kind in types.items() if kind.startswith("period")}


def _is_list(kind: pa.DataType) -> bool:
    """Tell whether an Arrow type is a list or a large list."""
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind))


def _is_number(kind: pa.DataType) -> bool:
    """Tell whether an Arrow type holds integers, floats or decimals, dictionary-encoded or not."""
    if pa.types.is_dictionary(kind):
        kind = kind.value_type
    tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal
    return any(test(kind) for test in tests)


def _to_text(path: Path, name: str, cells: Cells, periods: Mapping[str, str]) -> Cells:
    """Convert a column to text. Lists are joined by commas, and nulls become blanks.

    `periods` has the type of each column of pandas periods, by name. Only daily ones can be read.
    """
    kind = cells.type
    if periods.get(name) == "period[D]":
        cells = cells.cast("int64").cast("int32").cast("date32")
    elif _is_list(kind) and not pa.types.is_nested(kind.value_type):
        cells = pc.binary_join(cells.cast(pa.list_(pa.string())), ",")
    elif name in periods or pa.types.is_nested(kind):
        raise InputError(
            f"{path}: the column {quote(name)} holds {periods.get(name, kind)}. "
            "Save it as text, numbers or dates."
        )
    elif pa.types.is_timestamp(kind) and kind.tz is None:
        days = cells.cast("date32")
        cells = days if days.cast(kind).equals(cells) else cells
    return cells.cast("string").fill_null("")
