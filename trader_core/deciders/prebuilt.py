"""Keeps the questions that were built before their day in a temporary file, until that day."""

import os
import pickle
import tempfile
import weakref
from datetime import date
from typing import IO, NamedTuple

from trader_core.api.decision import Decision
from trader_core.journal.calls import Question


class Built(NamedTuple):
    """A book's questions of one day, and a faulted HOLD for each symbol that can have none."""

    questions: list[Question]
    faults: dict[str, Decision]


class Prebuilt:
    """Each forecast's questions by day. The file has no name, and goes with the process."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._starts: dict[tuple[str, date], int] = {}

    def put(self, book: str, day: date, built: Built) -> None:
        """Store a book's questions of a day."""
        if self._file is None:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        self._starts[book, day] = self._file.seek(0, os.SEEK_END)
        questions = [question.with_packed_inputs() for question in built.questions]
        pickle.dump(Built(questions, built.faults), self._file)

    def get(self, book: str, day: date) -> Built | None:
        """Return a book's questions of a day, with their inputs packed; None if there are none."""
        if self._file is None or (book, day) not in self._starts:
            return None
        self._file.seek(self._starts[book, day])
        built: Built = pickle.load(self._file)
        return built
