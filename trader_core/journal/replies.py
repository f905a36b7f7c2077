"""The reply store: a file beside the config in which paid replies outlive any journal."""

from collections.abc import Callable, Mapping
from datetime import date
from pathlib import Path
from typing import Any, Self

from trader_core.common.json_text import digest
from trader_core.common.problems import FatalError
from trader_core.journal.calls import IS_BILLED, Answer, ModelRecord, Outcome, Question
from trader_core.journal.database import Database, IsoDay
from trader_core.journal.journal import Journal
from trader_core.prompt.template import ALL_SYMBOLS

_APPLICATION_ID = int.from_bytes(b"TRRP")
_SCHEMA = f"""
CREATE TABLE replies (
    id INTEGER PRIMARY KEY,
    shelf TEXT NOT NULL,  -- What it was asked for. Nothing reads another's shelf.
    book TEXT NOT NULL,
    model TEXT NOT NULL,  -- A hash of the settings that can change an answer.
    schema TEXT NOT NULL,  -- A hash too.
    prompt_hash TEXT NOT NULL,
    day TEXT NOT NULL,
    symbol TEXT NOT NULL,
    reply TEXT,
    stop_reason TEXT,
    reply_check INTEGER,
    fault TEXT,
    input_tokens INTEGER,
    output_tokens INTEGER,
    cost TEXT,
    seconds REAL
);
-- A backtest with --fresh that has not finished. It reuses only the rows after its start.
CREATE TABLE fresh (work TEXT PRIMARY KEY, after INTEGER NOT NULL);
CREATE INDEX replies_by_prompt ON replies (prompt_hash);
CREATE INDEX replies_by_day ON replies (shelf, day);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = 1;
"""
_DESCRIPTIVE = ("name", "stand_in", "knowledge_cutoff")


class ReplyStore:
    """One shelf of the store. The file is created only when there is a reply to keep.

    A stand-in's answers are not kept: they cost nothing, and a test may change its script.
    """

    def __init__(
        self,
        path: Path,
        shelf: str,
        *,
        reuse: bool = True,
        keep: bool = True,
        on_error: Callable[[str], None] | None = None,
    ) -> None:
        """With `on_error`, a store that cannot be read is reported there and counts as empty."""
        self._path, self._shelf, self._reuse, self._keep = path, shelf, reuse, keep
        self._on_error = on_error
        self._open: Database | None = None
        self._fresh_work: str | None = None
        self._after = 0
        """Only rows after this one are reused."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._open:
            self._open.close()

    def answer_to(self, question: Question, model: ModelRecord) -> Answer | None:
        if not self._reuse or model["stand_in"]:
            return None
        outcome = self._newest(self._key(question, model))
        return outcome and outcome.answer(None, question.symbol)

    def add(self, question: Question, model: ModelRecord) -> int | None:
        """Note a call before it is made, and return its row if its reply will be kept."""
        if not self._keep or model["stand_in"]:
            return None
        place = {"day": str(question.day), "symbol": question.symbol}
        if self._fresh_work:
            sql = "INSERT OR IGNORE INTO fresh VALUES (?, ?)"
            self._database().execute(sql, self._fresh_work, self._after)
        row = self._database().insert("replies", **self._key(question, model), **place)
        self._database().commit()
        return row

    def finish(self, row: int, answer: Answer) -> None:
        self._database().update("replies", row, **Outcome.of(answer)._asdict())
        self._database().commit()

    def start_fresh(self, work: str) -> None:
        """Reuse only what this piece of work has got since it began, until `end_fresh`."""
        begun = self._rows("SELECT after FROM fresh WHERE work = ?", work)
        rows = begun or self._rows("SELECT max(id) FROM replies") or [(0,)]
        self._fresh_work, self._after = work, rows[0][0] or 0

    def end_fresh(self) -> None:
        if self._fresh_work and self._open:
            self._open.execute("DELETE FROM fresh WHERE work = ?", self._fresh_work)
            self._open.commit()

    def rescue(self, journal: Journal) -> None:
        """Take in the replies that a backtest's journal has and the store lacks."""
        for call in journal.calls.with_reply():
            model = journal.calls.model(call)
            if model["stand_in"] or not call.outcome.intact:
                continue
            schema = journal.calls.schema(call)
            key = _key(call.purpose, call.purpose, call.book, model, schema, call.prompt_hash)
            if not self._newest(key):
                place = {"day": call.day, "symbol": call.symbol}
                self._database().insert("replies", **key, **place, **call.outcome._asdict())
        if self._open:
            self._open.commit()

    def rename_book(self, old: str, new: str) -> None:
        """This holds for every shelf."""
        if self._rows("SELECT 1 FROM replies WHERE book = ? LIMIT 1", old):
            db = self._database()
            db.execute("UPDATE replies SET book = ? WHERE book = ?", new, old)
            db.commit()

    def billed_on(self, day: date) -> list[str | None]:
        """Return the cost of each call on this shelf for a day; None where it is unknown."""
        sql = f"SELECT cost FROM replies WHERE shelf = ? AND day = ? AND {IS_BILLED}"
        return [cost for (cost,) in self._rows(sql, self._shelf, str(day))]

    def answered(self, book: str, model: ModelRecord) -> set[tuple[IsoDay, str]]:
        """Return the days and symbols on which a reply, to whatever prompt, could be reused."""
        rows = self._rows(
            "SELECT day, symbol FROM replies"
            " WHERE shelf = ? AND book = ? AND model = ? AND reply IS NOT NULL AND id > ?",
            *(self._shelf, book, _model_hash(model), self._after),
        )
        return set(rows) if self._reuse else set()

    def mean_output_tokens(self, model: ModelRecord) -> float | None:
        """Return the mean length of this model's last 500 replies."""
        rows = self._rows(
            "SELECT avg(output_tokens) FROM"
            " (SELECT output_tokens FROM replies WHERE model = ? AND symbol != ?"
            " ORDER BY id DESC LIMIT 500)",
            *(_model_hash(model), ALL_SYMBOLS),
        )
        return rows[0][0] if rows else None

    def _key(self, question: Question, model: ModelRecord) -> dict[str, str]:
        prompt = question.prompt
        hashed = prompt.messages.prompt_hash
        return _key(self._shelf, question.purpose, question.book, model, prompt.schema, hashed)

    def _newest(self, key: Mapping[str, str]) -> Outcome | None:
        rows = self._rows(
            f"SELECT {', '.join(Outcome._fields)} FROM replies INDEXED BY replies_by_prompt"
            f" WHERE {' = ? AND '.join(key)} = ? AND reply IS NOT NULL AND id > ?"
            " ORDER BY id DESC",
            *(*key.values(), self._after),
        )
        return next((one for one in map(Outcome._make, rows) if one.intact), None)

    def _rows(self, sql: str, *parameters: object) -> list[Any]:
        exists = self._open or self._path.is_file()
        try:
            return self._database().rows(sql, *parameters) if exists else []
        except FatalError as error:
            if self._on_error is None:
                raise
            self._on_error(str(error))
            return []

    def _database(self) -> Database:
        if self._open is None:
            remedy = "Move it away, and its replies will be asked for again."
            db = Database(
                self._path.resolve().as_uri(), f"The reply store {self._path}", lambda: remedy
            )
            self._open = db
            if not db.value("SELECT count(*) FROM sqlite_master"):
                db.execute("PRAGMA journal_mode = WAL")
                db.execute("BEGIN IMMEDIATE")
                if not db.value("SELECT count(*) FROM sqlite_master"):
                    db.execute_all(_SCHEMA)
                db.commit()
            if db.value("PRAGMA application_id") != _APPLICATION_ID:
                raise db.damaged("it is a database of another kind")
            db.execute("PRAGMA synchronous = NORMAL")
        return self._open


def _key(
    shelf: str, purpose: str, book: str, model: ModelRecord, schema: object, prompt_hash: str
) -> dict[str, str]:
    """Two books never share a reply, so that a twin shows the model's noise.

    Nor do two [models] tables in a replay, where one of them may be measuring that noise.
    """
    return {
        "shelf": f"{shelf} by {model['name']}" if purpose == "replay" else shelf,
        "book": book,
        "model": _model_hash(model),
        "schema": digest(schema),
        "prompt_hash": prompt_hash,
    }


def _model_hash(model: ModelRecord) -> str:
    return digest({key: value for key, value in model.items() if key not in _DESCRIPTIVE})
