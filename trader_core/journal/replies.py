"""The reply store: a file beside the config in which paid replies outlive any journal."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple, Self

from trader_core.api.errors import InputError
from trader_core.common.json_text import digest
from trader_core.common.problems import FatalError
from trader_core.journal.calls import (
    HAS_ONE_SUBJECT,
    IS_UNPRICED,
    MAY_BE_BILLED,
    OF_AN_AGENT,
    Answer,
    Bill,
    ModelRecord,
    Outcome,
    Question,
)
from trader_core.journal.conversations import (
    CONVERSATIONS_MEASURED,
    CallSize,
    DecisionSize,
    Measured,
    ToolResult,
)
from trader_core.journal.database import Database, IsoDay, Unavailable
from trader_core.journal.file import has_old_format, reading
from trader_core.journal.journal import Journal

_APPLICATION_ID = int.from_bytes(b"TRRP")
_FIRST_FORMAT = f"""
CREATE TABLE replies (
    id INTEGER PRIMARY KEY,
    shelf TEXT NOT NULL,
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
"""
_SECOND_FORMAT = """
-- What the call was made for, such as a backtest. No reply is reused in another scope.
ALTER TABLE replies RENAME shelf TO scope;
-- Its symbols, with spaces. They are not known of the first format's calls about a portfolio.
ALTER TABLE replies RENAME symbol TO subjects;
UPDATE replies SET subjects = '' WHERE subjects = '*';
-- A hash of the book's tables in the config, when it last used the reply.
ALTER TABLE replies ADD config TEXT;
ALTER TABLE replies ADD cached_tokens INTEGER;
ALTER TABLE replies ADD cache_write_tokens INTEGER;
-- For a forecast, its symbols_per_call.
ALTER TABLE replies ADD group_size INTEGER;
-- A row is committed before its batch is sent.
CREATE TABLE batches (
    id INTEGER PRIMARY KEY,
    label TEXT NOT NULL,  -- Random. It starts the id of each request.
    model TEXT NOT NULL,  -- The name of its [models] table,
    config TEXT NOT NULL,  -- and that table, as JSON.
    created REAL NOT NULL,  -- A Unix time.
    requests INTEGER NOT NULL,
    batch TEXT,  -- The provider's id. Null while it is in doubt, or if it was never created.
    cancelled INTEGER NOT NULL DEFAULT 0,
    closed INTEGER NOT NULL DEFAULT 0  -- Its rows in replies have their outcomes.
);
ALTER TABLE replies ADD submission INTEGER REFERENCES batches;
ALTER TABLE replies ADD batch TEXT;
CREATE INDEX replies_by_submission ON replies (submission) WHERE submission NOTNULL;
"""
_THIRD_FORMAT = """
ALTER TABLE replies ADD tool_use TEXT;
-- What an agent's tools gave. `after` is the last row of replies at that time.
CREATE TABLE tool_results (
    scope TEXT NOT NULL, key TEXT NOT NULL, after INTEGER NOT NULL, result TEXT NOT NULL);
CREATE INDEX tool_results_by_key ON tool_results (key);
-- The size, as JSON, of each decision of an agent that was paid for.
CREATE TABLE conversations (id INTEGER PRIMARY KEY, template_id TEXT NOT NULL, size TEXT NOT NULL);
"""
_STEPS = (_FIRST_FORMAT, _SECOND_FORMAT, _THIRD_FORMAT)
_IS_USABLE = "reply NOTNULL AND fault ISNULL"
_DESCRIPTIVE = ("name", "stand_in", "knowledge_cutoff")
"""The keys of a model's record that cannot change what it answers."""


class StoredReply(NamedTuple):
    """A reply in the store, and the book that has it."""

    row: int
    book: str
    config: str | None
    """The hash of that book's tables in the config when it last used it, if that is known."""
    outcome: Outcome


class ReplyStore:
    """The stored replies of one scope: what they were asked for, such as "backtest".

    No reply is reused in another scope. The file is created only when there is a reply to keep. The
    answers of a stand-in, which only imitates a model, are not kept: they cost nothing, and a test
    may change its script.
    """

    def __init__(
        self,
        path: Path,
        scope: str,
        *,
        reuse: bool = True,
        keep: bool = True,
        on_error: Callable[[str], None] | None = None,
    ) -> None:
        """With `on_error`, a store that cannot be read is reported there and counts as empty."""
        self.path = path
        self._scope = scope
        self._reuse = reuse
        self._keep = keep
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

    def replies_to(self, question: Question, model: ModelRecord) -> list[StoredReply]:
        """Return each book's newest reply to this very prompt, in the order of first asking."""
        if not self._reuse or model["stand_in"]:
            return []
        return self._find(self._key_of(question, model))

    def add(self, question: Question, model: ModelRecord, config: str | None) -> int | None:
        """Note a call before it is made, and return its row; None if its reply will not be kept.

        `config` is the hash of the book's tables in the config.
        """
        if not self._keep or model["stand_in"]:
            return None
        row = self.insert(question, model, config)
        self.database().commit()
        return row

    def insert(
        self, question: Question, model: ModelRecord, config: str | None, batch: int | None = None
    ) -> int:
        """Add a question's row without committing it. `batch` is the row of any that it is in."""
        db = self.database()
        if self._fresh_work:
            db.execute("INSERT OR IGNORE INTO fresh VALUES (?, ?)", self._fresh_work, self._after)
        return db.insert(
            "replies",
            **self._key_of(question, model),
            book=question.book,
            config=config,
            day=str(question.day),
            subjects=" ".join(question.subjects),
            group_size=question.group_size,
            submission=batch,
        )

    def awaited(self, question: Question, model: ModelRecord) -> list[tuple[int, StoredReply]]:
        """Return each reply to this very prompt that is still to come, after its batch's row."""
        key = self._key_of(question, model)
        rows = self.rows(
            "SELECT submission, id, book, config FROM replies INDEXED BY replies_by_prompt"
            f" WHERE {' = ? AND '.join(key)} = ? AND id > ?"
            " AND submission IN (SELECT id FROM batches WHERE NOT closed)",
            *(*key.values(), self._after),
        )
        return [(row[0], StoredReply(row[1], row[2], row[3], Outcome())) for row in rows]

    def finish(self, row: int, answer: Answer) -> None:
        """Store the answer in the row that `add` returned, and commit it."""
        self.database().update("replies", row, **Outcome.of(answer)._asdict())
        self.database().commit()

    def assign(self, reply: StoredReply, book: str, config: str | None) -> None:
        """Record that a reply now belongs to `book`. `config` is the hash of its settings."""
        if (reply.book, reply.config) != (book, config):
            with suppress(Unavailable):  # A store that cannot be written still serves its replies.
                self.database().update("replies", reply.row, book=book, config=config)
                self.database().commit()

    def start_fresh(self, work: str) -> None:
        """Ignore the replies stored before now, as `--fresh` asks, until `end_fresh`.

        `work` names the backtest. If one of that name was cut short, its replies are still reused.
        """
        begun = self.rows("SELECT after FROM fresh WHERE work = ?", work)
        rows = begun or self.rows("SELECT max(id) FROM replies") or [(0,)]
        self._fresh_work, self._after = work, rows[0][0] or 0

    def end_fresh(self) -> None:
        """Mark the work of `start_fresh` as finished, so that a repeat asks everything again."""
        if self._fresh_work and self._open:
            self._open.execute("DELETE FROM fresh WHERE work = ?", self._fresh_work)
            self._open.commit()

    def copy_from(self, journal: Journal) -> None:
        """Take in the replies that a backtest's journal has and the store lacks."""
        for call in journal.calls.with_reply():
            model = journal.calls.model(call)
            if model["stand_in"] or not call.outcome.intact:
                continue
            schema = journal.calls.schema(call)
            key = _key(call.purpose, model, schema, call.stored_as)
            if not any(
                stored.book == call.book or stored.outcome == call.outcome
                for stored in self._find(key)
            ):
                place = {"book": call.book, "day": call.day, "subjects": call.subjects}
                self.database().insert("replies", **key, **place, **call.outcome._asdict())
        if self._open:
            self._open.commit()

    def copy_from_an_older_release(self, backtest: Path) -> None:
        """Take in the replies of a backtest in an older format, which may be their only copy."""
        with suppress(InputError):
            if has_old_format(backtest):
                with reading(backtest) as journal:
                    if journal.header.kind == "backtest":
                        self.copy_from(journal)

    def rename_book(self, old: str, new: str) -> None:
        """Give a book's replies, in every scope, to its new name."""
        if self.rows("SELECT 1 FROM replies WHERE book = ? LIMIT 1", old):
            db = self.database()
            db.execute("UPDATE replies SET book = ? WHERE book = ?", new, old)
            db.commit()

    def billed_on(self, day: date) -> list[Bill]:
        """Return the bill of each call in this scope for a day."""
        where = f"scope = ? AND day = ? AND {MAY_BE_BILLED}"
        sql = f"SELECT book, cost, {IS_UNPRICED} FROM replies WHERE {where}"
        return list(map(Bill._make, self.rows(sql, self._scope, str(day))))

    def answered(self, book: str, model: ModelRecord) -> set[tuple[IsoDay, tuple[str, ...]]]:
        """Return the day and the symbols of each of the book's replies that could be reused."""
        if not self._reuse:
            return set()
        rows = self.rows(
            "SELECT day, subjects FROM replies"
            f" WHERE scope = ? AND book = ? AND model = ? AND {_IS_USABLE} AND id > ?",
            *(self._scope, book, _model_hash(model), self._after),
        )
        return {(day, tuple(subjects.split())) for day, subjects in rows}

    def groups_on(self, day: date, size: int) -> dict[str, list[tuple[str, ...]]]:
        """Return, by book, the groups of at most `size` symbols that forecasts of a day were in."""
        sql = "SELECT book, subjects FROM replies WHERE scope = ? AND day = ? AND group_size = ?"
        groups: dict[str, list[tuple[str, ...]]] = {}
        for book, subjects in self.rows(f"{sql} ORDER BY id", self._scope, str(day), size):
            groups.setdefault(book, []).append(tuple(subjects.split()))
        return groups

    def mean_output_tokens(self, model: ModelRecord) -> float | None:
        """Return the mean tokens of this model's last 500 replies about one symbol."""
        rows = self.rows(
            "SELECT avg(output_tokens) FROM (SELECT output_tokens FROM replies"
            f" WHERE model = ? AND {HAS_ONE_SUBJECT} AND group_size ISNULL"
            f" AND prompt_hash NOT GLOB '{OF_AN_AGENT}*'"
            " ORDER BY id DESC LIMIT 500)",
            _model_hash(model),
        )
        return rows[0][0] if rows else None

    def tokens_per_outlook(self, model: ModelRecord, schema: object) -> float | None:
        """Return the mean output tokens for each symbol, in this model's last 500 forecasts."""
        symbols = "length(subjects) - length(replace(subjects, ' ', '')) + 1"
        rows = self.rows(
            f"SELECT total(output_tokens) / sum({symbols}) FROM (SELECT * FROM replies"
            " WHERE model = ? AND schema = ? AND output_tokens NOTNULL ORDER BY id DESC LIMIT 500)",
            *(_model_hash(model), digest(schema)),
        )
        return rows[0][0] if rows else None

    def add_tool_result(self, result: ToolResult) -> None:
        """Keep what an agent's tool gave, if replies are kept, and commit it."""
        if self._keep:
            self.database().execute(
                "INSERT INTO tool_results SELECT ?, ?, coalesce(max(id), 0), ? FROM replies",
                *(self._scope, result.key, json.dumps(result)),
            )
            self.database().commit()

    def tool_result(self, key: str) -> ToolResult | None:
        """Return the newest tool result with this key that may be reused, or None."""
        rows = self._reuse and self.rows(
            "SELECT result FROM tool_results WHERE key = ? AND scope = ? AND after > ?"
            " ORDER BY rowid DESC LIMIT 1",
            *(key, self._scope, self._after),
        )
        return ToolResult(*json.loads(rows[0][0])) if rows else None

    def add_conversation(self, template_id: str, size: DecisionSize) -> None:
        """Keep the size of an agent's decision for later estimates, if the store can be written."""
        with suppress(FatalError):
            self.database().insert("conversations", template_id=template_id, size=json.dumps(size))
            self.database().commit()

    def measured(self, template_id: str) -> Measured:
        """Return the latest decisions that an agent of this template has paid for."""
        sql = "SELECT size FROM conversations WHERE template_id = ? ORDER BY id DESC LIMIT ?"
        sizes = (
            json.loads(size) for (size,) in self.rows(sql, template_id, CONVERSATIONS_MEASURED)
        )
        return [
            DecisionSize(n, list(map(CallSize._make, calls)), whole) for n, calls, whole in sizes
        ]

    def _key_of(self, question: Question, model: ModelRecord) -> dict[str, str]:
        """Return the columns to find its replies by: scope, model, schema and prompt_hash."""
        return _key(self._scope, model, question.prompt.schema, question.stored_as)

    def _find(self, key: Mapping[str, str]) -> list[StoredReply]:
        """Return each book's newest intact reply among the rows that have these columns."""
        rows = self.rows(
            f"SELECT id, book, config, {', '.join(Outcome._fields)}"
            " FROM replies INDEXED BY replies_by_prompt"
            f" WHERE {' = ? AND '.join(key)} = ? AND {_IS_USABLE} AND id > ? ORDER BY id",
            *(*key.values(), self._after),
        )
        replies = [StoredReply(row[0], row[1], row[2], Outcome._make(row[3:])) for row in rows]
        return list({one.book: one for one in replies if one.outcome.intact}.values())

    def rows(self, sql: str, *parameters: object) -> list[Any]:
        """Run a query. A store that does not exist has no rows, and is not created."""
        if not self._open and not self.path.is_file():
            return []
        try:
            return self.database().rows(sql, *parameters)
        except FatalError as error:
            if self._on_error is None:
                raise
            self._on_error(str(error))
            return []

    def database(self) -> Database:
        """Return the open store. On first use, create it or bring it to the current format."""
        if self._open is None:
            remedy = "Move it away, and its replies will be asked for again."
            name = f"The reply store {self.path}"
            db = Database(self.path.resolve().as_uri(), name, lambda: remedy)
            try:
                _upgrade(db)
            except BaseException:  # Also Ctrl-C, or the open transaction would keep it locked.
                db.close()
                raise
            self._open = db
        return self._open


def dry_run_scope(journal: Path) -> str:
    """Return the scope in which the dry runs of a journal leave their replies for its runs."""
    return f"dry run of {journal.name}"


def _upgrade(db: Database) -> None:
    """Bring a new or an older store to the current format, in one transaction."""
    is_new = not db.value("SELECT count(*) FROM sqlite_master")
    if is_new:
        db.execute("PRAGMA journal_mode = WAL")
    elif db.value("PRAGMA application_id") != _APPLICATION_ID:
        raise db.damaged("it is a database of another kind")
    found = db.value("PRAGMA user_version")
    if found > len(_STEPS):
        raise FatalError(f"{db.name} was written by a later release. Upgrade trader.")
    if found < len(_STEPS):
        db.execute("BEGIN IMMEDIATE")
        # Another process may have done it while this one waited for the lock.
        for step in _STEPS[db.value("PRAGMA user_version") :]:
            db.execute_all(step)
        db.execute(f"PRAGMA user_version = {len(_STEPS)}")
        db.commit()
    db.execute("PRAGMA synchronous = NORMAL")


def _key(scope: str, model: ModelRecord, schema: object, prompt_hash: str) -> dict[str, str]:
    """Return the columns to find a reply by: its scope, and hashes of model, schema and prompt.

    In a replay each [models] table has a scope of its own, as one may be measuring the noise.
    """
    return {
        "scope": f"{scope} by {model['name']}" if scope == "replay" else scope,
        "model": _model_hash(model),
        "schema": digest(schema),
        "prompt_hash": prompt_hash,
    }


def _model_hash(model: ModelRecord) -> str:
    """Return a hash of the model's settings that can change what it answers."""
    return digest({key: value for key, value in model.items() if key not in _DESCRIPTIVE})
