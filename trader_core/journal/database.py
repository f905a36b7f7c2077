"""A SQLite connection whose failures are messages, with the helpers that all queries use."""

import hashlib
import sqlite3
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import date
from decimal import Decimal
from itertools import chain
from types import NoneType
from typing import Any, NamedTuple

from trader_core.common.json_text import dump, load
from trader_core.common.problems import FatalError

IsoDay = str
"""A day as 2025-03-14. Reports read days by the million, so they stay text."""

NULL = float("nan")
"""SQLite stores it as NULL, and Python binds it far faster than None."""

_VALUES_PER_STATEMENT = 999
_LARGE_TEXT_BYTES = 32_000  # Past this, the best compression takes several times as long.
_USES_OF_A_SAMPLE = 200
_SAMPLES_AT_HAND = 100
_SYSTEM_FAILURES = {
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_LOCKED,
    sqlite3.SQLITE_PERM,
    sqlite3.SQLITE_PROTOCOL,
    sqlite3.SQLITE_READONLY,
}


class Unavailable(FatalError):
    """The system cannot read or write the file now: the disk is full, say, or it is locked."""


class Damaged(FatalError):
    """The file is not as it was written."""


class Packed(NamedTuple):
    """A value as the table `texts` has it: the SHA-256 of its JSON, and that JSON compressed."""

    digest: bytes
    body: bytes


class Sample(NamedTuple):
    """A stored text against which similar ones are compressed, and how many have been."""

    id: int
    data: bytes
    uses: int


def pack(value: object) -> Packed:
    """Prepare a value for `Database.keep_packed`."""
    return _pack(dump(value).encode())


def _pack(data: bytes) -> Packed:
    level = 9 if len(data) < _LARGE_TEXT_BYTES else 2
    return Packed(hashlib.sha256(data).digest(), zlib.compress(data, level))


class Database:
    """A SQLite connection that raises `Unavailable` or `Damaged` in place of SQLite's errors."""

    def __init__(self, address: str, name: str, remedy: Callable[[], str] = str) -> None:
        """Open the SQLite URI `address`. `name` starts each message; `remedy` follows damage."""
        self.name, self._remedy = name, remedy
        self._samples: dict[int, bytes] = {}
        try:
            self.connection = sqlite3.connect(
                address, timeout=30, uri=True, check_same_thread=False
            )
        except sqlite3.Error as error:
            raise self.explain(error) from error

    def close(self) -> None:
        self.connection.close()

    def damaged(self, cause: object) -> Damaged:
        """Return the error that says that this database is damaged, why, and what to do."""
        return Damaged(f"{self.name} is damaged: {cause}. {self._remedy()}".strip())

    def explain(self, error: Exception) -> Exception:
        """Return the error to raise in place of one of SQLite's."""
        if isinstance(error, sqlite3.ProgrammingError | sqlite3.IntegrityError):
            return error
        if getattr(error, "sqlite_errorcode", 0) & 0xFF in _SYSTEM_FAILURES:
            return Unavailable(f"{self.name} cannot be used: {error}.")
        return self.damaged(ascii(str(error))[1:-1][:100])

    def execute(self, sql: str, *parameters: object) -> sqlite3.Cursor:
        """Run one statement. SQLite's errors become `Damaged` or `Unavailable`."""
        try:
            return self.connection.execute(sql, parameters)
        except (sqlite3.Error, UnicodeDecodeError) as error:
            raise self.explain(error) from error

    def execute_all(self, script: str) -> None:
        """Run several statements. Unlike `executescript`, this commits nothing by itself."""
        for statement in filter(str.strip, script.split(";\n")):
            self.execute(statement)

    def commit(self) -> None:
        """Commit the open transaction, if there is one."""
        if self.connection.in_transaction:
            self.execute("COMMIT")

    def each(self, sql: str, *parameters: object) -> Iterator[Any]:
        """Yield a query's rows without holding all of them in memory."""
        cursor = self.execute(sql, *parameters)
        try:
            while rows := cursor.fetchmany(256):
                yield from rows
        except sqlite3.Error as error:
            raise self.explain(error) from error

    def rows(self, sql: str, *parameters: object) -> list[Any]:
        """Return all rows of a query."""
        try:
            return self.execute(sql, *parameters).fetchall()
        except sqlite3.Error as error:
            raise self.explain(error) from error

    def value(self, sql: str, *parameters: object) -> Any:
        """Return the first column of the first row, or None if there is no row."""
        rows = self.rows(sql, *parameters)
        return rows[0][0] if rows else None

    def columns(self, table: str) -> list[str]:
        """Return the names of a table's columns; none if there is no such table."""
        return [name for (name,) in self.rows("SELECT name FROM pragma_table_info(?)", table)]

    def records(
        self, table: str, where: str = "", *parameters: object, schema: str = "main"
    ) -> Iterator[dict[str, Any]]:
        """Yield a table's rows as dicts. `where` is any SQL to follow the table's name.

        `schema` names an attached database to read in place of the main one.
        """
        names = self.columns(table)
        for row in self.each(f"SELECT * FROM {schema}.{table} {where}", *parameters):
            yield dict(zip(names, row, strict=True))

    def insert(self, table: str, **columns: object) -> int:
        """Insert one row, without a checksum, and return its id."""
        sql = f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({placeholders(columns)})"
        return self.execute(sql, *columns.values()).lastrowid or 0

    def update(self, table: str, row: int, **columns: object) -> None:
        """Set these columns in the row whose id is `row`."""
        sql = f"UPDATE {table} SET {' = ?, '.join(columns)} = ? WHERE id = ?"
        self.execute(sql, *columns.values(), row)

    def insert_many(
        self, table: str, columns: Sequence[str], values: Sequence[object], then: str = ""
    ) -> None:
        """Insert rows, given end to end in one flat list. `then` is SQL to end each statement.

        This takes a third of executemany's time.
        """
        width = len(columns)
        row = f"({placeholders(columns)})"
        into = f"{table} ({', '.join(columns)})"
        start = 0
        while start < len(values):
            # A power of two, so that SQLite's few compiled statements serve again.
            count = (
                2 ** (min(len(values) - start, _VALUES_PER_STATEMENT) // width).bit_length() // 2
            )
            part = values[start : start + count * width]
            start += len(part)
            rows = ", ".join([row] * (len(part) // width))
            self.execute(f"INSERT INTO {into} VALUES {rows} {then}", *part)

    def insert_columns(self, table: str, columns: Mapping[str, Sequence[object]]) -> None:
        """Insert rows that are given by column. Decimals and dates are stored as text.

        A column that has only None is left out, since binding values is most of the work.
        """
        kept = {}
        for name, column in columns.items():
            kinds = set(map(type, column))
            if kinds == {NoneType}:
                continue
            if kinds == {date}:
                column = list(map({day: str(day) for day in set(column)}.__getitem__, column))
            elif Decimal in kinds:
                column = [NULL if value is None else str(value) for value in column]
            elif NoneType in kinds:
                column = [NULL if value is None else value for value in column]
            kept[name] = column
        if kept:
            rows = zip(*kept.values(), strict=True)
            self.insert_many(table, list(kept), list(chain.from_iterable(rows)))

    def put(self, table: str, records: Sequence[Mapping[str, object]], key: str = "") -> None:
        """Write rows, each with its checksum, replacing any that agree in the columns `key`.

        `key` is a list in SQL, such as "book, day". Without it, the rows are only added.
        """
        if not records:
            return
        columns = [*records[0], "checksum"]
        values: list[object] = []
        for record in records:
            values += record.values()
            values.append(checksum(record))
        changes = ", ".join(f"{column} = excluded.{column}" for column in columns)
        upsert = f"ON CONFLICT ({key}) DO UPDATE SET {changes}" if key else ""
        self.insert_many(table, columns, values, upsert)

    def setting(self, key: str) -> Any:
        """Return the value that `put_settings` has stored under this key, or None."""
        text = self.value("SELECT value FROM meta WHERE key = ?", key)
        return None if text is None else load(text)

    def put_settings(self, **values: object) -> None:
        """Store each value as JSON in the meta table, under its keyword."""
        self.put("meta", [{"key": k, "value": dump(v)} for k, v in values.items()], key="key")

    def keep(self, value: object) -> int:
        """Store a value as compressed JSON, unless it is there already, and return its id."""
        data = dump(value).encode()
        return self._id_of(hashlib.sha256(data).digest()) or self.keep_packed(_pack(data))

    def keep_packed(self, text: Packed) -> int:
        """Store a value that `pack` has prepared, unless it is there already, and return its id."""
        return self._id_of(text.digest) or self.insert("texts", **text._asdict())

    def keep_like(self, value: object, sample: Sample | None) -> tuple[int, Sample | None]:
        """Store a value as `keep` does, but only as far as it differs from a similar one.

        Return its id, and the sample to pass with the next such value. The first takes None.
        """
        text = dump(value)
        data = text.encode()
        digest = hashlib.sha256(data).digest()
        if known := self._id_of(digest):
            return known, sample
        if len(data) >= _LARGE_TEXT_BYTES:
            return self.keep_packed(_pack(data)), sample
        if not sample or sample.uses >= _USES_OF_A_SAMPLE:
            sample = Sample(self.keep(text), data, 0)
        packer = zlib.compressobj(zdict=sample.data)
        body = packer.compress(data) + packer.flush()
        text_id = self.insert("texts", digest=digest, body=body, sample=sample.id)
        return text_id, sample._replace(uses=sample.uses + 1)

    def find(self, value: object) -> int | None:
        """Return the id of a JSON value, if it is stored."""
        return self._id_of(hashlib.sha256(dump(value).encode()).digest())

    def kept(self, text_id: int) -> Any:
        """Return a stored JSON value. Raise `Damaged` unless it is the one that was stored."""
        try:
            # Not by name, since a migration reads texts before they have a `sample`.
            [(_, digest, body, *sample)] = self.rows("SELECT * FROM texts WHERE id = ?", text_id)
            preset = self._sample(sample[0], text_id) if any(sample) else b""
            unpacker = zlib.decompressobj(zdict=preset)
            data = unpacker.decompress(body)
        except (ValueError, TypeError, AttributeError, zlib.error):
            digest, data = None, b""
        if hashlib.sha256(data).digest() != digest:
            raise self.damaged(f"stored text {text_id} has been altered")
        return load(data.decode())

    def _sample(self, sample: int, of_text: int) -> bytes:
        """Return the preset dictionary of a text. It was stored earlier, and serves many."""
        if sample >= of_text:
            raise ValueError("a sample is stored before its texts")
        if sample not in self._samples:
            if len(self._samples) >= _SAMPLES_AT_HAND:
                self._samples.clear()
            self._samples[sample] = self.kept(sample).encode()
        return self._samples[sample]

    def copy_to(self, target: "Database") -> None:
        """Make `target` a copy of this database, as it was last committed."""
        try:
            self.connection.backup(target.connection)
        except sqlite3.Error as error:
            failure = target.explain(error)
            if isinstance(failure, Unavailable):
                raise failure from error
            raise self.explain(error) from error

    def _id_of(self, digest: bytes) -> int | None:
        """Return the id of the stored text with this SHA-256, or None."""
        known: int | None = self.value("SELECT id FROM texts WHERE digest = ?", digest)
        return known


def placeholders(values: Iterable[object]) -> str:
    """Return "?, ?, ?", with a question mark for each value."""
    return ", ".join("?" for _ in values)


def checksum(record: Mapping[str, object]) -> int:
    """Return the CRC-32 of a row's names and values.

    It depends neither on the order of the columns nor on null ones, so that a table can grow.
    """
    parts = []
    for name, value in record.items():
        if type(value) is str:
            parts.append(name + value)
        elif isinstance(value, bytes):
            parts.append(f"{name}{zlib.crc32(value)}")
        elif isinstance(value, (int, float)) and name != "checksum":
            parts.append(f"{name}{value + 0.0}")
    parts.sort()
    return zlib.crc32("\0".join(parts).encode())
