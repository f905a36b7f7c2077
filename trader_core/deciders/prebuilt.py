"""Keeps the questions that were built before their day in a temporary file, until that day."""

import pickle
import tempfile
import weakref
import zlib
from dataclasses import replace
from datetime import date
from typing import IO, NamedTuple

from pydantic_core import from_json, to_json

from trader_core.api.decision import Decision
from trader_core.api.section import Facts
from trader_core.journal.calls import Question


class Built(NamedTuple):
    """A book's questions of one day, and a faulted HOLD for each symbol that can have none."""

    questions: list[Question]
    faults: dict[str, Decision]


_Place = tuple[int, int]
"""Where some bytes start in the file, and how many they are."""


class Prebuilt:
    """Each forecast's questions by day. The file has no name, and goes with the process.

    The facts behind the prompts take most of the room, and are needed only once. So they lie apart.
    """

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._places: dict[tuple[str, date], tuple[_Place, _Place]] = {}

    def put(self, book: str, day: date, built: Built) -> None:
        """Store a book's questions of a day."""
        facts = to_json([question.prompt.inputs for question in built.questions])
        bare = [_with(one, {"symbols": one.subjects}) for one in built.questions]
        rest = pickle.dumps(Built(bare, built.faults))
        self._places[book, day] = self._write(rest), self._write(facts)

    def get(self, book: str, day: date) -> Built | None:
        """Return a book's questions of a day as they were stored, or None."""
        if not (bare := self.without_facts(book, day)):
            return None
        facts = from_json(self._read(self._places[book, day][1]))
        return Built(list(map(_with, bare.questions, facts)), bare.faults)

    def without_facts(self, book: str, day: date) -> Built | None:
        """Return them with prompts that can be sent, but whose inputs name only their symbols."""
        if (book, day) not in self._places:
            return None
        built: Built = pickle.loads(self._read(self._places[book, day][0]))
        return built

    def _write(self, data: bytes) -> _Place:
        """Append the bytes to the file, compressed, and return where they are."""
        if self._file is None:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        return self._file.seek(0, 2), self._file.write(zlib.compress(data, 1))

    def _read(self, place: _Place) -> bytes:
        """Return the bytes that `_write` has put there."""
        assert self._file
        start, size = place
        self._file.seek(start)
        return zlib.decompress(self._file.read(size))


def _with(question: Question, inputs: Facts) -> Question:
    """Return the question with other inputs in its prompt."""
    return replace(question, prompt=replace(question.prompt, inputs=inputs))
