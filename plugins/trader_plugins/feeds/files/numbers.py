"""Numbers as people write them: 1,234.5, 1.234,5, $12, 80.22M, n/a."""

from collections.abc import Iterable, Mapping
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trader_core import Series
from trader_plugins.feeds.files.cells import Cells, Mask, matches, substitute, to_numpy
from trader_plugins.feeds.files.config import DecimalMark
from trader_plugins.feeds.files.problems import FaultyLines, refuse_any, setting
from trader_plugins.feeds.files.table import Table

_BLANK = r"(?i)^[\s\pZ]*(|nan|null|none|na|#?n/a|\p{Pd}+)[\s\pZ]*$"
_CURRENCY = r"(?i:(US|HK|[ACR])?\p{Sc}|USD|EUR|GB[PX]|CHF|JPY|CAD|AUD|SEK|NOK|DKK|PLN|INR|kr\.?|zł)"
_PADDING = rf"^([\s\pZ]|{_CURRENCY})+|([\s\pZ]|{_CURRENCY})+$"
_SCALES = {"K": "e3", "M|Mio": "e6", "B|Mrd": "e9", "T": "e12"}
_SPACER = r"\pZ'\x{2019}"
_GROUPING = {".": f"[,{_SPACER}]", ",": f"[.{_SPACER}]"}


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


def numbers_among(
    table: Table, fields: Iterable[str], decimal: DecimalMark | None
) -> dict[str, tuple[Series, Mask]]:
    """Return each field's numbers, and which cells are blank or a number. The rest are text.

    So is all of a column that is mostly text, since 3M is then a name.
    """
    bare = {field: _with_plain_minus(table.columns[field]) for field in fields}
    texts = {field for field, cells in bare.items() if _is_mostly_text(cells)}
    written = {f: cells for f, cells in bare.items() if f not in texts | table.numeric}
    marks = {field: own for field, cells in written.items() if (own := _shown_mark([cells]))}
    by_default: DecimalMark | None = decimal or ("." if table.separator == "," else None)
    shown = set[DecimalMark | None](marks.values()) or {by_default}
    usual = (shown.pop() if len(shown) == 1 else decimal) or _immaterial_mark(
        table, {field: cells for field, cells in written.items() if field not in marks}
    )
    found = {}
    for field, cells in bare.items():
        mark: DecimalMark = marks.get(field, usual) if field in written else "."
        usable = matches(cells, "^nan$") if field in texts else _are_numbers(cells, mark)
        found[field] = _to_numbers(pc.if_else(pa.array(usable), cells, "nan"), mark), usable
    return found


def _are_numbers(cells: Cells, mark: DecimalMark) -> Mask:
    return matches(cells, _number(mark)) & ~matches(cells, r"^0\d|\dE\d{3}$")


def _is_mostly_text(cells: Cells) -> bool:
    are_text = ~(_are_numbers(cells, ".") | _are_numbers(cells, ","))
    return bool(2 * are_text.sum() > (~matches(cells, "^nan$")).sum())


def _with_plain_minus(cells: Cells) -> Cells:
    """Read the negative numbers of accounts and of typesetters: (1.5), 1.5- and a long minus."""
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
    mark = _shown_mark(bare.values()) or decimal or _immaterial_mark(table, bare)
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
    lead = sum(
        int(matches(cells, _number(".")).sum()) - int(matches(cells, _number(",")).sum())
        for cells in columns
    )
    return "." if lead > 0 else "," if lead < 0 else None


def _immaterial_mark(table: Table, columns: Mapping[str, Cells]) -> DecimalMark:
    """Return any mark, provided that no cell's value depends on it."""
    advice = setting('decimal = "." or decimal = ","')
    for field, cells in columns.items():
        doubtful = matches(cells, r"^[+-]?[1-9]\d{0,2}[.,]\d{3}([eE]|$)")
        faults = table.faults(field, doubtful, "may have decimals or thousands")
        refuse_any(table.path, faults, f"To say which is the decimal mark, {advice}.")
    return "."
