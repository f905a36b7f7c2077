"""Numbers as people write them: 1,234.5, 1.234,5, $12, 80.22M, n/a."""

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
    Table,
    by_text,
    matches,
    only,
    substitute,
    to_numpy,
)
from trader_plugins.feeds.files.config import DecimalMark
from trader_plugins.feeds.files.messages import FaultyLines, refuse_any, setting

_BLANK = r"(?i)^[\s\pZ]*(|nan|null|none|na|#?n/a|\p{Pd}+|\.)[\s\pZ]*$"
_ACCOUNTANTS_DASH = r"^[\s\pZ]*\p{Sc}[\s\pZ]*-[\s\pZ]*$"
_CURRENCY = r"(?i:(US|HK|[ACR])?\p{Sc}|USD|EUR|GB[PX]|CHF|JPY|CAD|AUD|SEK|NOK|DKK|PLN|INR|kr\.?|zł)"
_PADDING = rf"^([\s\pZ]|{_CURRENCY})+|([\s\pZ]|{_CURRENCY})+$"
_SCALES = {"K": "e3", "M|Mio": "e6", "B|Mrd": "e9", "T": "e12"}
_SPACER = r"\pZ'\x{2019}"
_GROUPING = {".": f"[,{_SPACER}]", ",": f"[.{_SPACER}]"}
_FITS: dict[DecimalMark, int] = {".": 1, ",": 2}
_EMPTY = 4


def read_numbers(
    table: Table, fields: Iterable[str], decimal: DecimalMark | None
) -> dict[str, Series]:
    """Read those of `fields` that the table has. A blank cell is NaN."""
    columns = {field: table.columns[field] for field in fields if field in table.columns}
    stored = {field: _read_plain(columns.pop(field)) for field in table.numeric & columns.keys()}
    numbers = None
    if table.separator == "," and decimal != ",":
        with suppress(pa.ArrowInvalid):
            numbers = {field: _read_plain(cells) for field, cells in columns.items()}
    if numbers is None:
        numbers = _read_formatted(table, columns, decimal)
    numbers |= dict(sorted(stored.items()))
    problems = FaultyLines(table.path)
    for field, values in numbers.items():
        problems.add(table.faults(field, np.isinf(values), "is not finite"), "Correct or clear it.")
    problems.raise_any()
    return numbers


class Mixed(NamedTuple):
    """A column that may hold numbers, text and blanks."""

    numbers: Series | None
    """NaN where a cell is none. None if the column is text."""
    is_text: Mask


def numbers_among(
    table: Table, fields: Iterable[str], decimal: DecimalMark | None
) -> Iterator[tuple[str, Mixed]]:
    """Yield each field's numbers. All of a column that is mostly text is text: 3M is a name."""
    forms = {field: by_text(table.columns[field], _forms, "uint8") for field in fields}
    texts = {f for f, form in forms.items() if 2 * (form == 0).sum() > (form != _EMPTY).sum()}
    written = [field for field in forms if field not in texts | table.numeric]
    leads = {f: (forms[f] == _FITS["."]).sum() - (forms[f] == _FITS[","]).sum() for f in written}
    marks = {field: own for field, lead in leads.items() if (own := _leading_mark(lead))}
    by_default: DecimalMark | None = decimal or ("." if table.separator == "," else None)
    shown = set[DecimalMark | None](marks.values()) or {by_default}
    usual = (shown.pop() if len(shown) == 1 else decimal) or _immaterial_mark(
        table, ((f, _with_plain_minus(table.columns[f])) for f in written if f not in marks)
    )
    for field in list(forms):
        form = forms.pop(field)
        if field in texts:
            yield field, Mixed(None, form != _EMPTY)
            continue
        mark: DecimalMark = marks.get(field, usual) if field in written else "."
        is_number = (form & _FITS[mark]).astype(bool)
        numbers = np.full(len(form), np.nan)
        cells = only(table.columns[field], is_number)
        numbers[is_number] = by_text(cells, partial(_signed_numbers, mark=mark), "float64")
        yield field, Mixed(numbers, ~is_number & (form != _EMPTY))


def _forms(cells: Cells) -> NDArray[np.uint8]:
    """Tell for each cell under which marks it is a number, or that it is blank. 0 is text."""
    bare = _with_plain_minus(cells)
    fits = sum(matches(bare, _number(mark)) * bit for mark, bit in _FITS.items())
    is_blank = matches(cells, rf"{_BLANK}|{_ACCOUNTANTS_DASH}")
    is_code = matches(bare, r"^0\d|\dE\d{3}$|^nan$")  # Without its unit, USD would be blank.
    return np.select([is_blank, is_code], [_EMPTY, 0], fits).astype(np.uint8)


def _signed_numbers(cells: Cells, mark: DecimalMark) -> Series:
    return _to_numbers(_with_plain_minus(cells), mark)


def _with_plain_minus(cells: Cells) -> Cells:
    """Read the negative numbers of accounts and of typesetters: (1.5), 1.5- and a long minus."""
    if matches(cells, r"^-?[\d.,]*$").all():
        return cells
    cells = substitute(pc.utf8_normalize(cells, "NFKC"), _PADDING, "")
    cells = substitute(cells, r"^(?:\((.+)\)|(.*\d)-)$", r"-\1\2")
    return _without_units(substitute(cells, r"^[-\x{2212}\x{2013}]\p{Sc}?", "-"))


def _to_numbers(cells: Cells, mark: DecimalMark) -> Series:
    bare = substitute(cells, _GROUPING[mark], "")
    return to_numpy(pc.replace_substring(bare, mark, "."), "float64")


def _read_plain(cells: Cells) -> Series:
    if len(cells) and cells[0].as_py().startswith((" ", "$")):
        cells = pc.ascii_trim(cells, " $")
    try:
        return to_numpy(cells, "float64")
    except pa.ArrowInvalid:
        return to_numpy(substitute(cells, _BLANK, "nan"), "float64")


def _read_formatted(
    table: Table, columns: Mapping[str, Cells], decimal: DecimalMark | None
) -> dict[str, Series]:
    bare = {field: _without_units(cells) for field, cells in columns.items()}
    mark = _shown_mark(bare.values()) or decimal or _immaterial_mark(table, bare.items())
    problems = FaultyLines(table.path)
    for field, cells in bare.items():
        problems.add(
            table.faults(field, ~matches(cells, _number(mark)), "is not a number"),
            f"Write it like 1234{mark}5, as in the rest of the file, or clear the cell.",
        )
    problems.raise_any()
    return {field: _to_numbers(cells, mark) for field, cells in bare.items()}


def _without_units(cells: Cells) -> Cells:
    cells = substitute(substitute(cells, _PADDING, ""), _BLANK, "nan")
    if matches(cells, r"(?i)[KMBTod.]$").any():
        # As an exponent, 80.22M is exactly 80,220,000. As a product it would not be.
        for suffix, exponent in _SCALES.items():
            cells = substitute(cells, rf"(?i)\pZ?({suffix})\.?$", exponent)
    return cells


def _number(mark: DecimalMark) -> str:
    group = _GROUPING[mark]
    whole = rf"(\d+|[1-9]\d{{0,2}}({group}\d{{2,3}})*{group}\d{{3}})"
    return rf"^(nan|[+-]?({whole}([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d{{1,3}})?)$"


def _shown_mark(columns: Iterable[Cells]) -> DecimalMark | None:
    """Return the decimal mark under which more of the cells are numbers."""
    return _leading_mark(
        sum(
            int(matches(cells, _number(".")).sum()) - int(matches(cells, _number(",")).sum())
            for cells in columns
        )
    )


def _leading_mark(lead: int) -> DecimalMark | None:
    return "." if lead > 0 else "," if lead < 0 else None


def _immaterial_mark(table: Table, columns: Iterable[tuple[str, Cells]]) -> DecimalMark:
    """Return any mark, provided that no cell's value depends on it."""
    advice = setting('decimal = "." or decimal = ","')
    for field, cells in columns:
        doubtful = matches(cells, r"^[+-]?[1-9]\d{0,2}[.,]\d{3}([eE]|$)")
        faults = table.faults(field, doubtful, "may have decimals or thousands")
        refuse_any(table.path, faults, f"To say which is the decimal mark, {advice}.")
    return "."
