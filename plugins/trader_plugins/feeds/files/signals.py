"""Reads signals: a file or a folder of scores that were made elsewhere."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, time
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from trader_core import InputError, Scores, Series, Signals, fmt
from trader_plugins.feeds.files.cells import (
    Days,
    Indices,
    Mask,
    TextTable,
    distinct,
    map_distinct,
    matches,
)
from trader_plugins.feeds.files.config import FilesConfig
from trader_plugins.feeds.files.dates import (
    UNDATED,
    lacks_zone,
    read_days,
    read_zoned_timestamps,
    to_days,
)
from trader_plugins.feeds.files.messages import (
    UNDER_THE_FEED,
    JoinedFiles,
    LeftOutRows,
    describe_line,
    is_parquet,
    quote,
    refuse_lines,
    require_exists,
)
from trader_plugins.feeds.files.names import parse_symbol
from trader_plugins.feeds.files.numbers import read_signed_numbers
from trader_plugins.feeds.files.reading import days_in_names, is_blank, join_tables
from trader_plugins.feeds.files.schemas import fold_heading
from trader_plugins.feeds.files.signal_layouts import read_scores

_ZIPLINE_ASSET = re.compile(r"Equity\(\d+ \[(.+)\]\)")
_LABEL = re.compile(r"(\w+) to (\d{4}-\d\d-\d\d)")
"""An export's `hindsight`, such as "cutoff to 2024-06-28"."""
_EARLIER_SETUP = "earlier_setup"
_PARTITION = re.compile(r"\w+=(\d{4}-?\d\d-?\d\d)(%20.*| .*)?")
"""The name of a folder of partitioned Parquet, such as "date=2024-01-02"."""
_LONGEST_NAME = 200
_FILES_NAMED = 5


def read_signals(path: Path, columns: Mapping[str, str], config: FilesConfig) -> dict[str, Signals]:
    """Return the signals of each strategy in a file or a folder, by name. An only one's is empty.

    `columns` has the user's own headings by field.
    """
    try:
        warnings: set[str] = set()
        rows = _Rows(path, config, has_times="known_at" in columns)
        for table in _tables_in(path, columns, warnings):
            rows.add(table)
        return rows.by_strategy(sorted(warnings))
    except InputError as error:
        raise InputError(str(error).replace(UNDER_THE_FEED, "for the signals")) from None


def _tables_in(path: Path, columns: Mapping[str, str], warnings: set[str]) -> list[TextTable]:
    """Read the files, and return one table of scores for each layout among them."""
    files = _files_in(path, warnings)
    source = JoinedFiles(tuple(files))
    days = days_in_names(files) | _days_of_partitions(files)
    by_layout = defaultdict(list)
    for number, file in enumerate(files):
        if len(files) == 1 or not is_blank(file):
            table = read_scores(file, columns, days.get(file), warnings)
            layout = table.separator, table.numeric, table.headings["date"], *sorted(table.columns)
            by_layout[layout].append(replace(table, lines=table.lines + source.offset(number)))
    return [join_tables(source, tables) for tables in by_layout.values()]


def _files_in(path: Path, warnings: set[str]) -> list[Path]:
    """Return the file at `path`, or else the CSV and Parquet files in and below that folder.

    A sentence that names any other files is added to `warnings`.
    """
    require_exists(path)
    if path.suffix.lower() in (".pkl", ".pickle"):
        raise InputError(
            f"{path} is a pickle, and reading one can run any code. If you trust it, convert it: "
            f"pandas.read_pickle({path.name!r}).to_csv('signals.csv')."
        )
    if not path.is_dir():
        return [path]
    visible = [
        file
        for file in sorted(path.rglob("*"))
        if file.is_file() and all(part[0] not in ".~_" for part in file.relative_to(path).parts)
    ]
    texts = [file for file in visible if file.suffix.lower() == ".txt"]
    tables = [f for f in visible if f.suffix.lower() in (".csv", ".tsv") or is_parquet(f)]
    files = sorted([*tables, *days_in_names(texts)]) if tables else texts
    if not files:
        raise InputError(f"{path} holds no CSV or Parquet file.")
    if others := sorted(set(visible).difference(files)):
        names = ", ".join(quote(file.name) for file in others[:_FILES_NAMED])
        more = f" and {len(others) - _FILES_NAMED:,} more" if others[_FILES_NAMED:] else ""
        warnings.add(f"Passed over what is neither plain CSV nor Parquet: {names}{more}.")
    return files


def _days_of_partitions(files: Sequence[Path]) -> dict[Path, str]:
    """Return the date of each file whose folder is named for one, as in "date=2024-01-02"."""
    return {f: found[1] for f in files if (found := _PARTITION.fullmatch(f.parent.name))}


class _Numbering:
    """Gives each distinct name in some columns a number, in the order in which they come."""

    def __init__(self, clean: Callable[[str], str]) -> None:
        self._clean = clean
        self.numbers: dict[str, int] = {}

    def of(self, table: TextTable, name: str) -> Indices:
        """Return the number of each row's cell in a column. Without the column, all are blank."""
        texts, rows = [""], np.zeros(len(table.lines), np.intp)
        if name in table.columns:
            texts, rows = distinct(table.columns[name])
        numbers = [self.numbers.setdefault(self._clean(text), len(self.numbers)) for text in texts]
        return np.array(numbers, np.intp)[rows]


@dataclass(slots=True)
class _Exported:
    """What an export says about one book's outlooks, beside their values."""

    until: dict[date, date] = field(default_factory=dict)
    hindsight: list[tuple[date, date, str]] = field(default_factory=list)


class _Rows:
    """Gathers the scores of all tables, and then sorts them by strategy and symbol."""

    def __init__(self, path: Path, config: FilesConfig, *, has_times: bool) -> None:
        self._path, self._config, self._has_times = path, config, has_times
        self._left_out = LeftOutRows(path)
        self._strategies = _Numbering(lambda text: fmt.one_line(text, _LONGEST_NAME))
        self._symbols = _Numbering(_symbol_in)
        self._exported: dict[int, _Exported] = defaultdict(_Exported)
        self._parts: list[tuple[Indices, Indices, Indices, Days, Days, Series]] = []
        """For each table, its rows' lines, strategies, symbols, days, times and scores."""

    def add(self, table: TextTable) -> None:
        """Take in a table's rows that have a score. Those that cannot be used are counted."""
        self._source = table.path
        scores = read_signed_numbers(table, "score", self._config.decimal)
        strategies = self._strategies.of(table, "strategy")
        symbols = self._symbols.of(table, "symbol")
        is_undated = map_distinct(table.columns["date"], partial(matches, pattern=UNDATED), "bool")
        flaws = {
            "with an infinite score": np.isinf(scores),
            "with no date": is_undated,
            "with no symbol": symbols == self._symbols.numbers.get("", -1),
        }
        if "hindsight" in table.columns:
            flaws["of an earlier setup"] = matches(table.columns["hindsight"], _EARLIER_SETUP)
        kept = ~np.isnan(scores)
        for reason, has_it in flaws.items():
            self._left_out.add(table.path, table.lines[kept & has_it], reason)
            kept &= ~has_it
        if self._has_times or fold_heading(table.headings["date"]) == "knownat":
            days, known = _read_times(table, self._config, kept)
        else:
            days = known = read_days(table, "date", self._config, kept)
        self._add_what_an_export_says(table, strategies, days, kept)
        lines, days, known = table.lines[kept], days[kept], known[kept]
        self._parts.append((lines, strategies[kept], symbols[kept], days, known, scores[kept]))

    def _add_what_an_export_says(
        self, table: TextTable, strategies: Indices, days: Days, kept: Mask
    ) -> None:
        """Note each strategy's `until` and `hindsight`, if the table has the latter."""
        if "hindsight" not in table.columns:
            return
        labels, label_of = distinct(table.columns["hindsight"])
        ends = read_days(table, "until", self._config, kept) if "until" in table.columns else days
        for strategy in np.unique(strategies[kept]).tolist():
            own, exported = kept & (strategies == strategy), self._exported[strategy]
            dates, firsts = np.unique(days[own], return_index=True)
            exported.until |= zip(dates.tolist(), ends[own][firsts].tolist(), strict=True)
            for at, label in enumerate(labels):
                if label and (rows := own & (label_of == at)).any():
                    exported.hindsight.append(_stretch(label, days[rows], ends[rows]))

    def by_strategy(self, warnings: Sequence[str]) -> dict[str, Signals]:
        """Return each strategy's signals. Refuse two scores for one symbol and day."""
        if not any(len(lines) for lines, *_ in self._parts):
            raise InputError(f"{self._path} has no scores. {' '.join(self._left_out.warnings())}")
        if len({known.dtype for *_, known, _ in self._parts}) > 1:
            raise InputError(f"Some files in {self._path} have dates, and some known_at. Use one.")
        columns = list(map(np.concatenate, zip(*self._parts, strict=True)))
        self._parts.clear()
        symbols = list(self._symbols.numbers)
        lines, strategy, symbol, days, known, scores = columns
        owners = strategy * len(symbols) + symbol
        order = self._without_repeats(owners, days, scores, lines, symbols)
        starts = np.flatnonzero(np.diff(owners[order], prepend=-1))
        found: dict[int, dict[str, Scores]] = defaultdict(dict)
        for rows in np.split(order, starts[1:]):
            found[strategy.item(rows[0])][symbols[symbol[rows[0]]]] = Scores(
                known[rows], scores[rows]
            )
        warnings = [*warnings, *self._left_out.warnings()]
        return {
            name: Signals(
                found[at], warnings, self._exported[at].until, self._exported[at].hindsight
            )
            for name, at in self._strategies.numbers.items()
            if at in found
        }

    def _without_repeats(
        self, owners: Indices, days: Days, scores: Series, lines: Indices, symbols: Sequence[str]
    ) -> Indices:
        """Return the rows by owner and day, less exact repeats. Refuse a second, other score.

        An owner is a number for a strategy and a symbol.
        """
        offsets = (days - days.min()).astype(np.int64)
        keys = owners * (offsets.max() + 1) + offsets
        order = keys.argsort(kind="stable")
        repeats = np.flatnonzero(np.diff(keys[order]) == 0)

        def clashes() -> Iterator[tuple[int, str]]:
            differ = repeats[scores[order[repeats]] != scores[order[repeats + 1]]]
            for first, second in zip(order[differ], order[differ + 1], strict=True):
                symbol = quote(symbols[owners[first] % len(symbols)])
                other = describe_line(self._source, lines.item(first))
                yield lines.item(second), f"{symbol} has another score for {days[first]} in {other}"

        remedy = "Keep one for each symbol and day. Give several strategies a column `strategy`."
        refuse_lines(self._source, clashes(), remedy)
        return np.delete(order, repeats + 1)


def _symbol_in(cell: str) -> str:
    """Return the symbol in a cell, as zipline prints it too. Text that is none stays as it is."""
    if asset := _ZIPLINE_ASSET.fullmatch(cell):
        cell = asset[1]
    return parse_symbol(cell) or fmt.one_line(cell, _LONGEST_NAME)


def _read_times(
    table: TextTable, config: FilesConfig, needed: Mask
) -> tuple[Days, NDArray[np.datetime64]]:
    """Return each row's day as it is written, and its time in UTC. A bare date ends its day."""

    def in_utc(stamp: datetime) -> datetime:
        if not (stamp.tzinfo or lacks_zone(stamp)):
            stamp = datetime.combine(stamp, time.max)
        zoned = stamp.replace(tzinfo=stamp.tzinfo or config.timezone or UTC)
        return zoned.astimezone(UTC).replace(tzinfo=None)

    stamps, rows = read_zoned_timestamps(table, "date", config, needed)
    times = np.array([stamp and in_utc(stamp) for stamp in stamps], "datetime64[us]")
    return to_days(stamps)[rows], times[rows]


def _stretch(label: str, days: Days, ends: Days) -> tuple[date, date, str]:
    """Return the first day, the last day and the word of a label that these rows have."""
    first, last = days.min().item(), ends.max().item()
    if found := _LABEL.fullmatch(label):
        with suppress(ValueError):
            return first, date.fromisoformat(found[2]), found[1]
    return first, last, label
