"""What a journal holds, as DataFrames or as the records that the commands print."""

import json
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import chain, islice
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from trader_core.analysis.comparison import Scope
from trader_core.analysis.segments import forecasts_in
from trader_core.api.cycle import Problem
from trader_core.api.errors import InputError, suggest
from trader_core.common.clock import utc_now
from trader_core.common.json_text import dump
from trader_core.journal.decisions import Filter
from trader_core.journal.drafts import Draft
from trader_core.journal.file import reading, require_journal
from trader_core.journal.journal import Journal
from trader_core.report.health import unfinished_note
from trader_core.report.records import RECORDS, Kind, Row, check_filter
from trader_core.report.sheet import sheet_of
from trader_core.report.status import status
from trader_core.report.stories import explain_decision
from trader_core.research import frames
from trader_core.research.arguments import (
    Day,
    Names,
    check_page_path,
    parse_count,
    parse_names,
    parse_path,
    parse_span,
    parse_symbols,
)
from trader_core.research.publishing import build_report
from trader_core.research.sheets import SkillSheet

if TYPE_CHECKING:
    from pandas import DataFrame


class BookFilter(TypedDict, total=False):
    """The keyword arguments that choose books and days. What is left out matches everything."""

    books: Names | None
    first: Day | None
    last: Day | None


class RowFilter(BookFilter, total=False):
    """The keyword arguments that choose books, days and symbols."""

    symbols: Names | None


class Results:
    """A journal of runs or of a backtest. Each call reads it as it is then, and changes nothing.

    In a DataFrame, money is a float, a day is a datetime, and what is unknown is missing.
    """

    def __init__(
        self, read: Callable[[], AbstractContextManager[Journal]], path: Path | None
    ) -> None:
        self._read = read
        self.path = path and path.absolute()
        """The journal's file; None for a backtest that was not saved."""

    def __repr__(self) -> str:
        with self._read() as journal:
            span = journal.days.span()
        text = f"Results of {', '.join(self.books) or 'no books'}"
        if span:
            text += f" from {span[0]} to {span[1]}"
        if self.unfinished:
            text += ", unfinished"
        if faults := sum(problem.fault for problem in self.problems):
            text += f", {faults} fault(s)"
        return f"<{text}>"

    @property
    def books(self) -> list[str]:
        """The names of all books in the journal."""
        with self._read() as journal:
            return journal.books.names()

    def equity(self, **window: Unpack[BookFilter]) -> "DataFrame":
        """Return the worth at each close, with a row for each day and a column for each book.

        A forecast holds nothing, and has no column.
        """
        return self._by_book("equity", _parse_filter(BookFilter, window))

    def returns(self, **window: Unpack[BookFilter]) -> "DataFrame":
        """Return each day's return after trading costs, laid out like `equity`.

        Value that was moved into a book is no return, and a book's first day has none.
        """
        return self._by_book("return", _parse_filter(BookFilter, window))

    def positions(self, **selection: Unpack[RowFilter]) -> "DataFrame":
        """Return a row for each book, day and symbol held, valued at its last close."""
        return self._frame("positions", **selection)

    def trades(self, **selection: Unpack[RowFilter]) -> "DataFrame":
        """Return a row for each fill."""
        return self._frame("trades", **selection)

    def round_trips(self, **selection: Unpack[RowFilter]) -> "DataFrame":
        """Return a row for each position that was closed in these days."""
        return self._frame("round-trips", **selection)

    def decisions(self, **selection: Unpack[RowFilter]) -> "DataFrame":
        """Return a row for each recorded decision, with what became of it."""
        return self._frame("decisions", **selection)

    def outlooks(self, **selection: Unpack[RowFilter]) -> "DataFrame":
        """Return a row for each outlook, whether from a decision or from a strategy's `study`."""
        return self._frame("outlooks", **selection)

    def events(self, **selection: Unpack[RowFilter]) -> "DataFrame":
        """Return a row for each change of a book. Summed, they give its cash and its shares."""
        return self._frame("events", **selection)

    def compare(
        self, *, against: str | None = None, pool: bool = False, **window: Unpack[BookFilter]
    ) -> "DataFrame":
        """Return the table of `trader compare`: a row for each book, the benchmark, and holding.

        `against` names the book that the others are measured against, by default the live one. With
        `pool`, a book is judged over all its segments, and not only the last. The `attrs` hold
        `from`, `to`, `against`, `forecasts`, `skill_pairs`, and the `notes` that qualify it.
        """
        return frames.comparison(self.report(against=against, pool=pool, detail=False, **window))

    def report(
        self,
        *,
        against: str | None = None,
        pool: bool = False,
        detail: bool = True,
        skill: bool = True,
        html: str | PathLike[str] | None = None,
        **window: Unpack[BookFilter],
    ) -> dict[str, Any]:
        """Return what `trader compare --json` prints and, with `html`, write its page there.

        Without `detail` or `html` it leaves out where the books differ, and without `skill` their
        skill. Those are the slow parts. `against` and `pool` are as for `compare`.
        """
        wanted = _parse_filter(BookFilter, window)
        page = None if html is None else check_page_path(html)
        scope = Scope(wanted.books, against, wanted.first, wanted.last, pool)
        with self._read() as journal:
            return build_report(journal, scope, page, detail=detail, skill=skill)

    def skill(
        self,
        book: str | None = None,
        *,
        first: Day | None = None,
        last: Day | None = None,
        pool: bool = False,
    ) -> SkillSheet:
        """Return the sheet of where a book's skill is: by default, the reference's.

        A book that trades on one other's outlooks gets the sheet of that source.
        """
        scope = Scope((), None, *parse_span(first, last), pool)
        with self._read() as journal:
            return SkillSheet([sheet_of(journal, book, scope)])

    def records(
        self, kind: Kind, *, latest: int | None = None, **selection: Unpack[RowFilter]
    ) -> Iterator[dict[str, Any]]:
        """Yield the records of one `kind`, such as "trades", or only the `latest` so many.

        They are as a command's JSON has them, so money is exact decimal text and not a float.
        """
        if kind not in RECORDS:
            raise InputError(f"There are no records of {kind!r}. {suggest(str(kind), RECORDS)}")
        wanted = _parse_filter(BookFilter if kind == "equity" else RowFilter, selection)
        rows = self._rows(kind, wanted, None if latest is None else parse_count("latest", latest))
        first = list(islice(rows, 1))  # A mistake is raised now, and not on first use.
        return map(RECORDS[kind].record, chain(first, rows))

    def why(self, decision: int) -> dict[str, Any]:
        """Return one decision, from its inputs to its fills, as `trader why --json` does."""
        with self._read() as journal:
            return explain_decision(journal, parse_count("A decision's id", decision))

    def status(self) -> dict[str, Any]:
        """Return positions, stops, open orders and missed days, as `trader status --json` does."""
        with self._read() as journal:
            return dict(json.loads(dump(status(journal, utc_now()))))

    @property
    def problems(self) -> list[Problem]:
        """The faults and warnings of the backtest, or of the last run."""
        with self._read() as journal:
            run = journal.runs.last()
        return list(run.problems) if run else []

    @property
    def size(self) -> int:
        """The books times the days times the symbols, by which a report's time grows."""
        with self._read() as journal:
            return journal.size

    @property
    def unfinished(self) -> str | None:
        """For a backtest that was cut short, a sentence that says how far it got."""
        with self._read() as journal:
            return unfinished_note(journal)

    def _rows(self, kind: Kind, wanted: Filter, latest: int | None = None) -> Iterator[Row]:
        """Yield the journal's rows of one kind that match the filter, or the `latest` of them."""
        with self._read() as journal:
            check_filter(journal, wanted)
            if kind in ("equity", "events"):
                rows = _rows_without_forecasts(journal, kind, wanted)
            else:
                rows = RECORDS[kind].rows(journal, wanted, latest)
            yield from deque(rows, latest) if latest else rows

    def _frame(self, kind: Kind, **selection: Unpack[RowFilter]) -> "DataFrame":
        """Return the journal's rows of one kind that match the filter, as a DataFrame."""
        return frames.from_rows(
            RECORDS[kind].columns, self._rows(kind, _parse_filter(RowFilter, selection))
        )

    def _by_book(self, column: str, wanted: Filter) -> "DataFrame":
        """Return "equity" or "return" with a row for each day and a column for each book.

        A return needs the day before, so all days are read and the wanted ones are chosen last.
        """
        marks = frames.from_rows(
            RECORDS["equity"].columns, self._rows("equity", Filter(wanted.books))
        )
        before = marks.groupby("book")["equity"].shift()
        before = before.where(before > 0)  # A gain on nothing, or on a debt, is no return.
        marks["return"] = (marks["equity"] - marks["transfer"]) / before - 1
        return frames.by_book(marks, column, wanted.first, wanted.last)


def open_journal(path: str | PathLike[str] = "trader.db") -> Results:
    """Open a journal for reading. It needs no config and no plugin."""
    file = parse_path(path)
    require_journal(file)
    return Results(partial(reading, file.absolute()), file)


def backtest_results(draft: Draft) -> Results:
    """Return the results in `draft`, the open journal that a backtest has just written.

    They stay the same even if another backtest replaces its file.
    """
    return Results(partial(_left_open, draft), draft.path if draft.published else None)


def _rows_without_forecasts(journal: Journal, kind: Kind, wanted: Filter) -> Iterable[Row]:
    """Return the matching rows of the books that trade. Refuse a choice of only forecasts."""
    forecasts = forecasts_in(journal, always=True)
    if wanted.books and set(wanted.books) <= set(forecasts):
        raise InputError(
            f"{wanted.books[0]} is a forecast, which holds nothing, so it has no {kind}. "
            "Ask for its outlooks, or name a book that trades."
        )
    return (row for row in RECORDS[kind].rows(journal, wanted, None) if row[0] not in forecasts)


def _left_open(journal: Journal) -> AbstractContextManager[Journal]:
    """Return a context manager that gives an open journal, and does not close it."""
    return nullcontext(journal)


def _parse_filter(allowed: type, given: Mapping[str, Any]) -> Filter:
    """Turn keyword arguments into a journal filter. Refuse any that are not keys of `allowed`."""
    known = allowed.__annotations__
    unknown = [name for name in given if name not in known]
    if unknown:
        raise InputError(f"{unknown[0]!r} does not choose rows here. {suggest(unknown[0], known)}")
    books = parse_names("books", given.get("books"))
    symbols = parse_symbols(given.get("symbols"))
    first, last = parse_span(given.get("first"), given.get("last"))
    return Filter(books, symbols, first, last)
