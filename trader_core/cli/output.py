"""Prints results. Text from feeds, models and users stays text in a terminal and a spreadsheet."""

import io
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice, zip_longest
from typing import TYPE_CHECKING, TextIO

import click
from rich import box
from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.table import Table
from rich.text import Text

from trader_core.api.cycle import Problem
from trader_core.api.errors import InputError
from trader_core.api.fmt import one_line, printable
from trader_core.common.json_text import dump
from trader_core.common.progress import Tick

if TYPE_CHECKING:
    from rich.progress import Progress

    from trader_core.report.tables import ReportTable

_MOST_PROBLEMS = 20
_MOST_ROWS_WRAPPED = 200
_SMALL_TABLE = 39
_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_WORD = re.compile(r"\w[\w.-]*", re.ASCII)


class Output:
    """Prints a command's results to a stream, as text, tables, JSON or CSV."""

    def __init__(self, stream: TextIO) -> None:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
        self._stream = stream
        self._console = Console(file=stream, markup=False, highlight=False, emoji=False)
        self._bar: Progress | None = None

    def json(self, value: object) -> None:
        """Print a value as JSON that is laid out for reading."""
        print(dump(value, for_people=True), file=self._stream, flush=True)

    def csv(self, columns: Sequence[str], records: Iterable[Mapping[str, object]]) -> None:
        """Print these columns of the records as CSV, in UTF-8 whatever the locale."""
        if isinstance(self._stream, io.TextIOWrapper):
            self._stream.reconfigure(encoding="utf-8", errors="replace")
        records = iter(records)
        records = chain(list(islice(records, 1)), records)  # An error then leaves nothing printed.
        print(",".join(columns), file=self._stream)
        self._stream.writelines(
            ",".join([_csv_field(record.get(column)) for column in columns]) + "\n"
            for record in records
        )
        self._stream.flush()

    def raw(self, text: str = "") -> None:
        """Print without wrapping, for what may be copied."""
        print(printable(text), file=self._stream, flush=True)

    def say(self, text: str = "", style: str = "") -> None:
        """Print text wrapped to the terminal's width, in one of rich's styles such as "bold"."""
        lines = Text(printable(text)).wrap(self._console, self._console.width)
        for line in lines:
            self._console.print(Text(line.plain.rstrip(), style))

    def heading(self, text: str) -> None:
        """Print a blank line, and then the text in bold."""
        self.say()
        self.say(text, "bold")

    def items(self, texts: Iterable[str]) -> None:
        """Print each text as an item of a bulleted list."""
        for text in texts:
            wrapped = Text(printable(text)).wrap(self._console, self._console.width - 2)
            self.say("- " + "\n  ".join(line.plain.rstrip() for line in wrapped))

    def table(self, table: "ReportTable") -> None:
        """Print a table with its title and caption, or nothing if it has no rows."""
        if not table.rows:
            return
        if table.title:
            self.heading(table.title)
        if len(table.rows) <= _MOST_ROWS_WRAPPED:
            self._print_wrapped(table)
        else:
            self._print_unwrapped(table)
        if table.caption:
            self.say(table.caption, "dim")

    def side_by_side(self, tables: Sequence["ReportTable"]) -> None:
        """Print small tables under their titles, without headers, in as many columns as fit."""
        if not tables:
            return
        rows = [row for table in tables for row in table.rows]
        widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
        widths[0] = _SMALL_TABLE - sum(widths[1:]) - len(widths)

        def lines_of(table: "ReportTable") -> Iterator[Text]:
            yield Text(table.title, "bold")
            for label, *figures in table.rows:
                name = set_cell_size(one_line(label, widths[0]), widths[0])
                yield Text(" ".join(["", name, *map(str.rjust, figures, widths[1:])]))

        count = max((self._console.width + 2) // (_SMALL_TABLE + 2), 1)
        columns: list[list[Text]] = [[] for _ in range(count)]
        for table in tables:
            min(columns, key=len).extend(lines_of(table))
        self.say()
        for line in zip_longest(*columns, fillvalue=Text()):
            joined = Text().join(cell + " " * (_SMALL_TABLE + 2 - cell.cell_len) for cell in line)
            joined.rstrip()
            self._console.print(joined, soft_wrap=True)

    def _print_unwrapped(self, table: "ReportTable") -> None:
        """Print a table with each row on one line, however long.

        Wrapping thousands of rows would take many seconds.
        """
        columns = []
        for index, cells in enumerate(zip(table.header, *table.rows, strict=True)):
            texts = list(map(one_line, cells))
            sizes = list(map(cell_len, texts))
            width = max(sizes)
            pad = str.ljust if index < table.labels else str.rjust
            columns.append([pad(t, len(t) + width - n) for t, n in zip(texts, sizes, strict=True)])
        head, *lines = ("  ".join(row).rstrip() for row in zip(*columns, strict=True))
        print(head, "-" * cell_len(head), *lines, sep="\n", file=self._stream, flush=True)

    def _print_wrapped(self, table: "ReportTable") -> None:
        """Print a table with its cells wrapped to fit the terminal."""
        grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        grid.show_header = any(table.header)
        for index, title in enumerate(table.header):
            cells = [title, *(row[index] for row in table.rows)]
            longest_word = max((len(word) for cell in cells for word in cell.split()), default=0)
            grid.add_column(
                printable(title),
                justify="left" if index < table.labels else "right",
                overflow="fold",
                no_wrap=longest_word == max(map(len, cells)) <= 20,
            )
        for row in table.rows:
            grid.add_row(*map(printable, row))
        self._console.print(grid)

    @contextmanager
    def progress(self, label: str, steps: int) -> Iterator[Tick]:
        """Show a progress bar if standard error is a terminal. Yield a function to advance it."""
        if not steps or not sys.stderr.isatty():
            yield lambda: None
            return
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
            self._bar = bar
            try:
                yield partial(bar.advance, bar.add_task(label, total=steps))
            finally:
                self._bar = None

    def confirm_spending(self, estimates: object, *, yes: bool) -> bool:
        """Show the estimated cost, and return True if the user agrees, or else raise.

        With `yes` the user is not asked. A progress bar waits meanwhile.
        """
        if self._bar:
            self._bar.stop()
        click.echo(estimates, err=True)
        try:
            agreed = yes or click.confirm("Go ahead?", err=True)
        except click.Abort:
            click.echo(err=True)
            agreed = False
        if not agreed:
            raise InputError(
                "Not confirmed, so no more calls were made. --yes goes ahead without asking."
            )
        if self._bar:
            self._bar.start()
        return True


def print_problems(problems: Sequence[Problem], all_in: str = "trader status --json") -> bool:
    """Print the first problems on standard error, and return True if there is any fault.

    `all_in` is the command or option that lists those which are left out.
    """
    for problem in problems[:_MOST_PROBLEMS]:
        label = click.style("Fault:", "red") if problem.fault else click.style("Warning:", "yellow")
        click.echo(f"{label} {printable(str(problem))}", err=True)
    more = len(problems) - _MOST_PROBLEMS
    if more > 0:
        click.echo(f"... and {more} more. `{all_in}` lists them all.", err=True)
    return any(problem.fault for problem in problems)


def _csv_field(value: object) -> str:
    """Return a value as a CSV field. Any text but a word or a number is quoted.

    Text that a spreadsheet would run as a formula gets a leading apostrophe.
    """
    if not isinstance(value, str):
        return "" if value is None else str(value).lower()
    if _WORD.fullmatch(value) or _NUMBER.fullmatch(value):
        return value
    text = one_line(value).replace('"', '""')
    return f'"\'{text}"' if text.startswith(("=", "+", "-", "@")) else f'"{text}"'
