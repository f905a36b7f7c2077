"""Reads and writes the files in which bars are cached.

Each symbol has one `.npy` file. Its single record holds the five `columns` (open, high, low, close
and volume), the `dates`, all other `details` as JSON, and a `checksum`.
"""

import io
import json
import zlib
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import date
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from trader_core.api.actions import CorporateAction
from trader_core.api.bars import Bars, History
from trader_core.common.files import replacing
from trader_core.market.adjustment import Recovered

_FORMAT = 5
BY_DATE = ("splits", "dividends", "warnings", "flaws")
"""The fields of a `History` that map a day to a value."""

_Fields = dict[str, NDArray[Any]]


@dataclass(frozen=True, slots=True)
class CachedHistory:
    """One symbol's history, with what is needed to tell whether it is still current."""

    history: History
    start: date
    """The first day that the feed was asked for."""
    revision: str | None = None
    """A local feed's token for the state of its files; None for a remote feed."""
    fetched: float = 0
    """When a remote feed was last asked, in Unix seconds."""
    fetched_whole: float = 0
    """When it was last asked for all days from `start`."""
    reread: date = date.min
    """The last day of the latest fetch that covered the warm-up, and not only the newest bars."""
    until: date = date.min
    """The last day that a remote feed has answered for, whether or not it had a bar."""
    no_coverage: str | None = None
    """The feed's reason, if it has nothing on the symbol."""


def read_entry(path: Path, symbol: str) -> CachedHistory:
    """Return what a symbol's file holds. Raise if it is absent, damaged or outdated."""
    fields = _read_fields(path)
    if fields.pop("checksum").item() != _checksum(symbol, fields):
        raise ValueError("the checksum differs")
    return _from_fields(fields)


def write_entry(path: Path, symbol: str, entry: CachedHistory) -> None:
    """Replace a symbol's file."""
    fields = _to_fields(entry)
    fields["checksum"] = np.array(_checksum(symbol, fields), np.uint32)
    path.parent.mkdir(parents=True, exist_ok=True)
    _write_fields(path, fields)


def delete_old_formats(cache_folder: Path) -> None:
    """Delete the `.bars` files of earlier versions, and each folder that this leaves empty."""
    with suppress(OSError):
        old_files = list(cache_folder.glob("*/symbol-*.bars*"))
        for path in old_files:
            path.unlink(missing_ok=True)
        for folder in {path.parent for path in old_files}:
            if not any(folder.iterdir()):
                folder.rmdir()


def _write_fields(path: Path, fields: _Fields) -> None:
    """Save the arrays as one record in numpy's format, which `np.load` can map into memory."""
    layout = [(name, array.dtype, array.shape) for name, array in fields.items()]
    with replacing(path) as draft, draft.open("wb") as file:
        np.save(file, np.array(tuple(fields.values()), layout), allow_pickle=False)


def _read_fields(path: Path) -> _Fields:
    """Read each field of a saved record into an array of its own.

    `np.load` gives them one buffer, which would hold on to the dates that most symbols share.
    """
    with path.open("rb") as file:
        layout = _parse_header(file.readline())
        return {
            name: np.ndarray(field.shape, field.base, file.read(field.itemsize))
            for name, field in layout
        }


@lru_cache(maxsize=16)
def _parse_header(line: bytes) -> list[tuple[str, np.dtype[Any]]]:
    """Return the name and type of each field, given a file's first line.

    Numpy takes longer to parse that line than the bars take to read, and most files have the same.
    """
    header = io.BytesIO(line)
    npy.read_magic(header)
    _, _, record = npy.read_array_header_1_0(header)
    return [(name, record[name]) for name in record.names or ()]


def _to_fields(entry: CachedHistory) -> _Fields:
    """Return the arrays that store an entry: `columns`, `dates` and `details`.

    The bars come first, so that their bytes are aligned in the file.
    """
    history = entry.history
    details = {
        "start": entry.start,
        "revision": entry.revision,
        "fetched": entry.fetched,
        "fetched_whole": entry.fetched_whole,
        "reread": entry.reread,
        "until": entry.until,
        "no_coverage": entry.no_coverage,
        "basis": history.basis,
        "recovered": isinstance(history, Recovered),
        **{k: {str(day): v for day, v in getattr(history, k).items()} for k in BY_DATE},
        "actions": list(map(asdict, history.actions)),
        "lists_splits": history.lists_splits,
        "lists_splits_from": history.lists_splits_from,
        "currency": history.currency,
    }
    text = json.dumps(details, default=str).encode()
    width = 2 ** len(text).bit_length()  # Rounded up, so that files share their header.
    return {
        "columns": np.array(history.bars.columns()),
        "dates": history.bars.dates,
        "details": np.array(text, f"S{width}"),
    }


def _from_fields(fields: _Fields) -> CachedHistory:
    """Return the entry that `_to_fields` stored."""
    details = json.loads(fields["details"].item())
    by_date: dict[str, Any] = {
        kind: {date.fromisoformat(day): value for day, value in details[kind].items()}
        for kind in BY_DATE
    }
    history_class = Recovered if details["recovered"] else History
    history = history_class(
        Bars(fields["dates"], *fields["columns"]),
        details["basis"],
        lists_splits=details["lists_splits"],
        lists_splits_from=date.fromisoformat(details["lists_splits_from"]),
        currency=details["currency"],
        actions=[
            CorporateAction(**{**action, "ex_date": date.fromisoformat(action["ex_date"])})
            for action in details["actions"]
        ],
        **by_date,
    )
    return CachedHistory(
        history,
        start=date.fromisoformat(details["start"]),
        revision=details["revision"],
        fetched=details["fetched"],
        fetched_whole=details["fetched_whole"],
        reread=date.fromisoformat(details["reread"]),
        until=date.fromisoformat(details["until"]),
        no_coverage=details["no_coverage"],
    )


def _checksum(symbol: str, fields: _Fields) -> int:
    """Return a CRC of the format's number, the symbol, and each array's type, shape and bytes.

    Without type and shape, a damaged header could make sound bytes read as other numbers.
    """
    layout = [(name, array.dtype.str, array.shape) for name, array in fields.items()]
    checksum = zlib.crc32(f"{_FORMAT} {symbol} {layout}".encode())
    for array in fields.values():
        checksum = zlib.crc32(array, checksum)  # type: ignore[arg-type]
    return checksum
