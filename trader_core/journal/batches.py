"""The batches in the reply store, each with the rows that wait for its replies."""

import json
import uuid
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from trader_core.common.json_text import dump
from trader_core.journal.calls import Answer, ModelRecord, Outcome, Question
from trader_core.journal.replies import ReplyStore

ASKED_AGAIN = "asked_again"
"""The fault of a row whose reply was paid for, and is so useless that it gets one more try."""


class Submission(NamedTuple):
    """A batch that has been sent, or was about to be, and whose results are not stored yet."""

    row: int
    label: str
    """A random text that starts the id of each of its requests."""
    model: str
    """The name of its [models] table."""
    table: Mapping[str, Any]
    """That table as it was then, without any secret."""
    created: float
    """The Unix time just before it was sent."""
    requests: int
    batch: str | None
    """The provider's id; None while it is in doubt whether the provider has it."""
    cancelled: bool

    @property
    def name(self) -> str:
        """What the user calls it: the provider's id or, while that is not known, its label."""
        return self.batch or self.label

    def request_id(self, reply_row: int) -> str:
        """Return the id that the provider is given for the request in this row of the replies."""
        return f"{self.label}-{reply_row}"


class Submissions:
    """Records each batch before it is sent, and then its results. Every step is committed."""

    def __init__(self, store: ReplyStore) -> None:
        self._store = store

    def add(
        self,
        questions: Sequence[Question],
        model: ModelRecord,
        table: Mapping[str, Any],
        configs: Mapping[str, str],
        now: float,
    ) -> tuple[Submission, list[int]]:
        """Record that a batch is about to be sent. Return it, and each question's row."""
        db = self._store.database()
        db.execute("PRAGMA synchronous = FULL")  # Lost in a power cut, it would be paid twice.
        columns = {"label": uuid.uuid4().hex, "model": model["name"], "config": dump(table)}
        row = db.insert("batches", **columns, created=now, requests=len(questions))
        rows = [self._store.insert(one, model, configs.get(one.book), row) for one in questions]
        db.commit()
        return next(one for one in self.outstanding() if one.row == row), rows

    def outstanding(self) -> list[Submission]:
        """Return the batches whose results are not stored yet, oldest first."""
        rows = self._store.rows(
            "SELECT id, label, model, config, created, requests, batch, cancelled FROM batches"
            " WHERE NOT closed ORDER BY id"
        )
        return [Submission._make((*row[:3], json.loads(row[3]), *row[4:])) for row in rows]

    def known_ids(self) -> set[str]:
        """Return the provider's id of every batch on record."""
        return {one for (one,) in self._store.rows("SELECT batch FROM batches WHERE batch NOTNULL")}

    def rows_of(self, submission: Submission) -> list[int]:
        """Return the rows of the replies that a batch is to fill."""
        sql = "SELECT id FROM replies WHERE submission = ? ORDER BY id"
        return [row for (row,) in self._store.rows(sql, submission.row)]

    def contents(self, submission: Submission) -> tuple[list[str], str | None, str | None]:
        """Return the books that a batch asks for, and the first and last day that it is about."""
        sql = "SELECT book, min(day), max(day) FROM replies WHERE submission = ? GROUP BY book"
        rows = self._store.rows(sql, submission.row)
        first = min((row[1] for row in rows), default=None)
        return [row[0] for row in rows], first, max((row[2] for row in rows), default=None)

    def confirm(self, submission: Submission, batch: str) -> Submission:
        """Record the id that the provider has given a batch, and return the batch with it."""
        self._set(submission, batch=batch)
        return submission._replace(batch=batch)

    def mark_cancelled(self, submission: Submission) -> None:
        """Record that the user has cancelled a batch, so that its waiting command asks no more."""
        self._set(submission, cancelled=True)

    def is_cancelled(self, submission: Submission) -> bool:
        """Tell whether the user has cancelled a batch by now."""
        return bool(
            self._store.rows("SELECT cancelled FROM batches WHERE id = ?", submission.row)[0][0]
        )

    def earlier_try(self, row: int) -> Answer | None:
        """Return the reply that was set aside when this row's question was last asked, if any."""
        rows = self._store.rows(
            f"SELECT {', '.join(f'e.{column}' for column in Outcome._fields)} FROM replies r"
            " JOIN replies e USING (prompt_hash, scope, model, schema, book)"
            " WHERE r.id = ? AND e.id < r.id AND e.reply NOTNULL ORDER BY e.id DESC LIMIT 1",
            row,
        )
        last = Outcome._make(rows[0]) if rows else None
        return last.answer() if last and last.fault == ASKED_AGAIN else None

    def close(self, submission: Submission, outcomes: Mapping[int, Outcome]) -> None:
        """Store how each of a batch's rows has ended, and that it is no longer out."""
        db = self._store.database()
        for row, outcome in outcomes.items():
            db.update("replies", row, **outcome._asdict())
        self._set(submission, closed=True)

    def _set(self, submission: Submission, **columns: object) -> None:
        """Change these columns of a batch's row, and commit."""
        self._store.database().update("batches", submission.row, **columns)
        self._store.database().commit()
