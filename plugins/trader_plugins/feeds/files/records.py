"""CSV lines as rows of cells, also where a program wrote quotes as plain text."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path

from trader_core import InputError
from trader_plugins.feeds.files.header import Header
from trader_plugins.feeds.files.problems import place
from trader_plugins.feeds.files.table import MAX_BYTES


class _Lines(Iterator[str]):
    """Lines that can be put back."""

    def __init__(self, lines: Iterable[str]) -> None:
        self._lines = iter(lines)
        self._again: deque[str] = deque()
        self.taken: list[str] = []

    def __next__(self) -> str:
        line = self._again.popleft() if self._again else next(self._lines).rstrip(" \r\n") + "\n"
        self.taken.append(line)
        return line

    def keep_only_the_first(self) -> str:
        self._again.extendleft(reversed(self.taken[1:]))
        del self.taken[1:]
        return self.taken[0]


def read_records(
    path: Path, body: Iterable[str], header: Header
) -> Iterator[tuple[int, list[str]]]:
    """Yield each row under the header, with the line that it starts on."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_BYTES))
    lines, line = _Lines(body), header.last_line + 1
    reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=True, strict=True)
    while True:
        try:
            row = next(reader)
            if len(lines.taken) > 1 and _are_whole_rows(lines.taken, header):
                row = _split_as_written(lines.keep_only_the_first(), header.separator)[0]
        except StopIteration:
            return
        except csv.Error as error:
            row, quotes_pair_up = _split_as_written(lines.keep_only_the_first(), header.separator)
            # Text holds commas often and tabs hardly ever, so only a tab surely ends a cell.
            if not quotes_pair_up and header.separator != "\t":
                raise InputError(
                    f"{place(path, line)}: this row is not valid CSV ({error}). Check that its "
                    'quotes are closed, and that a quote inside quotes is written twice: "".'
                ) from None
        yield line, row
        line += len(lines.taken)
        lines.taken.clear()


def _are_whole_rows(lines: Iterable[str], header: Header) -> bool:
    """Tell whether two stray quotes have joined rows of a tab-separated file into one."""
    tabs = max(1, len(header.headings) - 1)
    return header.separator == "\t" and all(line.count("\t") >= tabs for line in lines)


def _split_as_written(line: str, separator: str) -> tuple[list[str], bool]:
    """Return one line's cells, and whether the quotes pair up in those that are taken as text."""
    end = re.escape(separator)
    cell = re.compile(rf' *(?:"((?:[^"]++|"")*+)"|([^{end}]*)){end}')
    found = cell.findall(line.removesuffix("\n") + separator)
    cells = [text or quoted.replace('""', '"') for quoted, text in found]
    return cells, all(text.count('"') % 2 == 0 for _, text in found)
