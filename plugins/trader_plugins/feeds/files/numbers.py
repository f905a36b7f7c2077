"""Reads numbers as people write them: 1,234.5, 1.234,5, $12, 80.22M, n/a."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trader_core import Series
from trader_plugins.feeds.files.cells import (
    Cells,
    Mask,
    TextTable,
    filter_cells,
    map_distinct,
    matches,
    substitute,
    to_numpy,
)
from trader_plugins.feeds.files.config import DecimalMark
from trader_plugins.feeds.files.messages import FaultyLines, refuse_lines, setting_advice

_BLANK = r"(?i)^[\s\pZ]*(|nan|null|none|na|#?n/a|\p{Pd}+|\.)[\s\pZ]*$"
_ACCOUNTANTS_DASH = r"^[\s\pZ]*\p{Sc}[\s\pZ]*-[\s\pZ]*$"
_CURRENCY = r"(?i:(US|HK|[ACR])?\p{Sc}|USD|EUR|GB[PX]|CHF|JPY|CAD|AUD|SEK|NOK|DKK|PLN|INR|kr\.?|zł)"
_PADDING = rf"^([\s\pZ]|{_CURRENCY})+|([\s\pZ]|{_CURRENCY})+$"
_SCALES = {"K": "e3", "M|Mio": "e6", "B|Mrd": "e9", "T": "e12"}
_SPACER = r"\pZ'\x{2019}"
_GROUPING = {".": f"[,{_SPACER}]", ",": f"[.{_SPACER}]"}
_FITS: dict[DecimalMark, int] = {".": 1, ",": 2}
"""The bit that a cell's form has if it is a number under that decimal mark."""
_TEXT = 0
_EMPTY = 4
_INFINITE = r"(?i)^\s*[+-]?inf(inity)?\s*$"
_CELLS_SAMPLED = 1000


def read_numbers(
    table: TextTable, fields: Iterable[str], decimal: DecimalMark | None
) -> dict[str, Series]:
    """Read as numbers those of `fields` that the table has. A blank is NaN, and text is refused."""
    columns = {field: table.columns[field] for field in fields if field in table.columns}
    stored = {field: _read_plain(columns.pop(field)) for field in table.numeric & columns.keys()}
    numbers = None
    if table.separator == "," and decimal != ",":
        with suppress(pa.ArrowInvalid):
            numbers = {field: _read_plain(cells) for field, cells in columns.items()}
    if numbers is None:
        numbers = _read_formatted(table, columns, decimal)
    numbers |= dict(sorted(stored.items()))
    faulty = FaultyLines(table.path)
    for field, values in numbers.items():
        faulty.add(table.faults(field, np.isinf(values), "is not finite"), "Correct or clear it.")
    faulty.raise_any()
    return numbers


def read_signed_numbers(table: TextTable, field: str, decimal: DecimalMark | None) -> Series:
    """Read a column as `read_numbers` does, but with any way to write a minus, and infinity."""
    cells = table.columns[field]
    if field in table.numeric or (table.separator == "," and decimal != ","):
        with suppress(pa.ArrowInvalid):
            return _read_plain(cells)
    is_infinite = matches(cells, _INFINITE)
    cells = _with_plain_minus(substitute(cells, _INFINITE, ""))
    return np.where(is_infinite, np.inf, _read_formatted(table, {field: cells}, decimal)[field])


def is_mostly_text(cells: Cells) -> bool:
    """Tell whether most of a column's first cells that are not blank are no numbers."""
    return _is_mostly_text(_classify_cells(cells[:_CELLS_SAMPLED]))


def _is_mostly_text(forms: NDArray[np.uint8]) -> bool:
    return bool(2 * (forms == _TEXT).sum() > (forms != _EMPTY).sum())


class MixedColumn(NamedTuple):
    """A column that may hold numbers, text and blanks."""

    numbers: Series | None
    """NaN where a cell is no number. None if the whole column is text."""
    is_text: Mask


def read_mixed_columns(
    table: TextTable, fields: Iterable[str], decimal: DecimalMark | None
) -> Iterator[tuple[str, MixedColumn]]:
    """Yield each field with its numbers, and which of its cells are text.

    All of a column that is mostly text is text, since 3M may be a name. A column that does not show
    its decimal mark takes that of the others.
    """
    forms = {
        field: map_distinct(table.columns[field], _classify_cells, "uint8") for field in fields
    }
    texts = {f for f, form in forms.items() if _is_mostly_text(form)}
    written = [field for field in forms if field not in texts | table.numeric]
    leads = {f: (forms[f] == _FITS["."]).sum() - (forms[f] == _FITS[","]).sum() for f in written}
    marks = {field: own for field, lead in leads.items() if (own := _mark_for_lead(lead))}
    usual = _usual_mark(table, set(marks.values()), decimal)
    if usual is None:
        undecided = ((f, _with_plain_minus(table.columns[f])) for f in written if f not in marks)
        usual = _any_mark_if_unambiguous(table, undecided)
    for field in list(forms):
        form = forms.pop(field)
        if field in texts:
            yield field, MixedColumn(None, form != _EMPTY)
            continue
        mark: DecimalMark = marks.get(field, usual) if field in written else "."
        is_number = (form & _FITS[mark]).astype(bool)
        numbers = np.full(len(form), np.nan)
        cells = filter_cells(table.columns[field], is_number)
        numbers[is_number] = map_distinct(cells, partial(_signed_numbers, mark=mark), "float64")
        yield field, MixedColumn(numbers, ~is_number & (form != _EMPTY))


def _usual_mark(
    table: TextTable, shown: set[DecimalMark], decimal: DecimalMark | None
) -> DecimalMark | None:
    """Return the decimal mark for columns that show none, or None if nothing settles it.

    It is the only one `shown` by other columns, or else the setting. With none shown, a
    comma-separated file has points.
    """
    if len(shown) == 1:
        return next(iter(shown))
    if decimal:
        return decimal
    return "." if not shown and table.separator == "," else None


def _classify_cells(cells: Cells) -> NDArray[np.uint8]:
    """Return a code for each cell that says under which decimal marks it is a number.

    It is 1 for a point, 2 for a comma, 3 for either, `_EMPTY` for a blank and `_TEXT` for the rest.
    """
    bare = _with_plain_minus(cells)
    fits = sum(matches(bare, _number_pattern(mark)) * bit for mark, bit in _FITS.items())
    is_blank = matches(cells, rf"{_BLANK}|{_ACCOUNTANTS_DASH}")
    is_code = matches(bare, r"^0\d|\dE\d{3}$|^nan$")  # Without its unit, USD would be blank.
    return np.select([is_blank, is_code], [_EMPTY, _TEXT], fits).astype(np.uint8)


def _signed_numbers(cells: Cells, mark: DecimalMark) -> Series:
    """Convert cells to floats, whichever way they write a negative number."""
    return _to_numbers(_with_plain_minus(cells), mark)


def _with_plain_minus(cells: Cells) -> Cells:
    """Rewrite (1.5), 1.5- and a typographic minus as -1.5, and strip units."""
    if matches(cells, r"^-?[\d.,]*$").all():
        return cells
    cells = substitute(pc.utf8_normalize(cells, "NFKC"), _PADDING, "")
    cells = substitute(cells, r"^(?:\((.+)\)|(.*\d)-)$", r"-\1\2")
    return _without_units(substitute(cells, r"^[-\x{2212}\x{2013}]\p{Sc}?", "-"))


def _to_numbers(cells: Cells, mark: DecimalMark) -> Series:
    """Convert cells without units to floats, given their decimal mark."""
    bare = substitute(cells, _GROUPING[mark], "")
    return to_numpy(pc.replace_substring(bare, mark, "."), "float64")


def _read_plain(cells: Cells) -> Series:
    """Convert cells like 1234.5 or $12 to floats, quickly. Raise `ArrowInvalid` for other forms."""
    if len(cells) and cells[0].as_py().startswith((" ", "$")):
        cells = pc.ascii_trim(cells, " $")
    try:
        return to_numpy(cells, "float64")
    except pa.ArrowInvalid:
        return to_numpy(substitute(cells, _BLANK, "nan"), "float64")


def _read_formatted(
    table: TextTable, columns: Mapping[str, Cells], decimal: DecimalMark | None
) -> dict[str, Series]:
    """Read columns with units, thousands or decimal commas, under one decimal mark for all."""
    bare = {field: _without_units(cells) for field, cells in columns.items()}
    mark = _majority_mark(bare.values()) or decimal or _any_mark_if_unambiguous(table, bare.items())
    faulty = FaultyLines(table.path)
    for field, cells in bare.items():
        faulty.add(
            table.faults(field, ~matches(cells, _number_pattern(mark)), "is not a number"),
            f"Write it like 1234{mark}5, as in the rest of the file, or clear the cell.",
        )
    faulty.raise_any()
    return {field: _to_numbers(cells, mark) for field, cells in bare.items()}


def _without_units(cells: Cells) -> Cells:
    """Strip spaces and currencies, write a blank as nan, and write K, M, B or T as an exponent."""
    cells = substitute(substitute(cells, _PADDING, ""), _BLANK, "nan")
    if matches(cells, r"(?i)[KMBTod.]$").any():
        # As an exponent, 80.22M is exactly 80,220,000. As a product it would not be.
        for suffix, exponent in _SCALES.items():
            cells = substitute(cells, rf"(?i)\pZ?({suffix})\.?$", exponent)
    return cells


def _number_pattern(mark: DecimalMark) -> str:
    """Return a regular expression for a number with this decimal mark."""
    group = _GROUPING[mark]
    whole = rf"(\d+|[1-9]\d{{0,2}}({group}\d{{2,3}})*{group}\d{{3}})"
    return rf"^(nan|[+-]?({whole}([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d{{1,3}})?)$"


def _majority_mark(columns: Iterable[Cells]) -> DecimalMark | None:
    """Return the decimal mark under which more of the cells are numbers. None on a tie."""
    lead = 0
    for cells in columns:
        lead += int(matches(cells, _number_pattern(".")).sum())
        lead -= int(matches(cells, _number_pattern(",")).sum())
    return _mark_for_lead(lead)


def _mark_for_lead(lead: int) -> DecimalMark | None:
    """Return "." if `lead` is positive, "," if it is negative, and None if it is 0.

    `lead` is how many more cells are numbers with a decimal point than with a decimal comma.
    """
    if lead == 0:
        return None
    return "." if lead > 0 else ","


def _any_mark_if_unambiguous(table: TextTable, columns: Iterable[tuple[str, Cells]]) -> DecimalMark:
    """Return a point as the decimal mark. Raise if a cell, like 1,234, depends on the choice."""
    advice = setting_advice('decimal = "." or decimal = ","')
    for field, cells in columns:
        doubtful = matches(cells, r"^[+-]?[1-9]\d{0,2}[.,]\d{3}([eE]|$)")
        faults = table.faults(field, doubtful, "may have decimals or thousands")
        refuse_lines(table.path, faults, f"To say which is the decimal mark, {advice}.")
    return "."
