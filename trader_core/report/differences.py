"""Where the books differ and why, laid out in tables.

`report` is what `trader compare --json` prints. Later returns are those over the 1, 5 and 20
sessions after a decision, and each of those lengths is a horizon.
"""

from collections.abc import Iterator
from itertools import groupby

from trader_core.analysis.agreement import HORIZON
from trader_core.analysis.prices import HORIZONS
from trader_core.api import fmt
from trader_core.report.sentences import listing, plural
from trader_core.report.tables import Report, ReportTable, share

AGAINST_NOISE = {
    True: "more than noise",
    False: "within the noise",
    None: "not tested against noise",
}
_BOOKS_IN_EVERY_PAIR = 5  # With more, only the pairs with the reference are listed.
LATER = [f"{horizon} {plural('day', horizon)}" for horizon in HORIZONS]


def coverage(report: Report) -> ReportTable:
    """Return the table of how often each section was available in each book's prompts.

    The sections that every prompt had share one row.
    """
    rows = []
    for book, group in groupby(report["coverage"], key=lambda row: row["book"]):
        sections = list(group)
        patchy = [row for row in sections if row["available"] < row["prompts"]]
        rows += [
            [
                book,
                r["section"],
                fmt.count(r["prompts"]),
                _floored_percent(r["available"] / r["prompts"]),
            ]
            for r in patchy
        ]
        if whole := [row for row in sections if row not in patchy]:
            names = ", ".join(row["section"] for row in whole)
            rows.append([book, names, fmt.count(max(row["prompts"] for row in whole)), "100%"])
    caption = 'How often a section had data on a symbol. Otherwise the model read "not available".'
    return ReportTable(
        "What the prompts had", ["Book", "Section", "Asked", "Available"], rows, 2, caption
    )


def _floored_percent(fraction: float) -> str:
    """Format a fraction as a whole percentage, rounded down so that only all reads 100%."""
    return f"{int(fraction * 100)}%" if fraction >= 0.01 or not fraction else "under 1%"


def _later_return_cells(row: Report) -> list[str]:
    """Return a cell each for the return 1, 5 and 20 sessions later, or "pending" if too early.

    A mean return comes with the number of outcomes behind it.
    """
    cells = []
    for horizon in HORIZONS:
        if horizon in row["pending"]:
            cells.append("pending")
            continue
        cell = fmt.percent(row["later"][str(horizon)], decimals=2)
        if "scored" in row:
            cell += f" ({row['scored'][str(horizon)]:,})"
        cells.append(cell)
    return cells


def _later_returns_basis(report: Report) -> str:
    """Return a clause on how later returns are measured: from when, and less which benchmark."""
    less = f"less {report['benchmark']['symbol']}'s" if report["benchmark"] else "with no benchmark"
    return f"{later_returns_start(report['from_the_close_until'])}, {less}"


def later_returns_start(from_the_close_until: str | None) -> str:
    """Return the words "from the next open", which say where the return after a decision starts.

    Up to the day `from_the_close_until`, if given, the journal has no opens. The words then add
    that those returns start at the close.
    """
    if not from_the_close_until:
        return "from the next open"
    return (
        f"from the next open (up to {from_the_close_until} from the close: "
        "the journal has no opens of those days)"
    )


def all_tables(report: Report) -> Iterator[ReportTable]:
    """Yield the tables that sum up where the books differ, in the order in which they are shown."""
    yield coverage(report)
    yield _agreement_table(report)
    yield _disagreement_scores_table(report)
    yield _gap_by_symbol_table(report)
    yield _limits_and_guards_table(report)
    yield from map(_confidence_table, report["confidence"])


def _agreement_table(report: Report) -> ReportTable:
    """Return the table of how often each pair of books wanted the same position."""
    rows = [
        [
            " and ".join(pair["books"]),
            fmt.count(pair["decisions"]),
            share(pair["agreed"]),
            fmt.count(pair["either_acted"]),
            share(pair["agreed_when_either_acted"]),
        ]
        for pair in report["agreement"]
        if len(report["books"]) <= _BOOKS_IN_EVERY_PAIR or report["against"] in pair["books"]
    ]
    header = ["Books", "Decisions", "Agreement", "Either traded", "Agreement when either traded"]
    return ReportTable("Agreement on the position to have", header, rows)


def _disagreement_scores_table(report: Report) -> ReportTable:
    """Return the table of how each shadow's side did when it differed from the reference's."""
    rows = [
        [row["book"], fmt.count(row["count"]), *_later_return_cells(row)]
        for row in report["disagreement_scores"]
    ]
    title = f"When a shadow and {report['against']} took different sides"
    caption = f"{_mean_return_caption(report)} Positive: the shadow's side did better."
    return ReportTable(title, ["Shadow", "Times", *LATER], rows, caption=caption)


def _gap_by_symbol_table(report: Report) -> ReportTable:
    """Return the table of the five symbols that made most of each shadow's gap in return."""
    rows = []
    for row in report["gap_by_symbol"]:
        parts = [f"{s['symbol']} {fmt.percent(s['gap'], decimals=2)}" for s in row["symbols"][:5]]
        if parts:
            rows.append([row["book"], ", ".join(parts)])
    header = ["Shadow", "Largest parts of the difference in total return"]
    return ReportTable(f"Symbols that made the gap to {report['against']}", header, rows, labels=2)


def _limits_and_guards_table(report: Report) -> ReportTable:
    """Return the table of what each limit and guard changed, and of the returns that followed."""
    rows = [
        [r["book"], _cause_cell(r), fmt.count(r["count"]), *_later_return_cells(r)]
        for r in report["blocked"]
    ]
    caption = _mean_return_caption(report)
    caption += " Positive: what was blocked, shrunk or sold would have paid."
    if any(row["change"] == "raised" for row in report["blocked"]):
        caption += " A raised stop is scored where it fired."
    header = ["Book", "Cause", "Times", *LATER]
    return ReportTable(
        "What the limits and guards changed", header, rows, labels=2, caption=caption
    )


def _confidence_table(book: Report) -> ReportTable:
    """Return the table of how a book's buys and sells turned out, by their stated confidence."""
    rows = [
        [
            band["confidence"],
            fmt.count(band["count"]),
            share(band["right"]),
            fmt.percent(band["later"], decimals=2),
        ]
        for band in book["bands"]
    ]
    header = ["Confidence", "Buys and sells", "Right", f"{HORIZON} days"]
    return ReportTable(f"Confidence of {book['book']}", header, rows, caption=book["sentence"])


def _mean_return_caption(report: Report) -> str:
    """Return the caption that says how a table's mean returns are measured."""
    return f"Mean return {_later_returns_basis(report)}. The count is in brackets."


def _cause_cell(row: Report) -> str:
    """Return a row's limit or guard, with what it did, such as "raised", unless it blocked."""
    return f"{row['cause']}" if row["change"] == "blocked" else f"{row['cause']}, {row['change']}"


def recent_disagreements(report: Report, count: int) -> ReportTable:
    """Return the table of the latest `count` disagreements between a shadow and the reference.

    Days on which both books said hold, one in and one out, are left out. So are those of which no
    later return is known yet.
    """
    latest = [
        row
        for row in report["disagreements"]
        if (row["action"], row["against_action"]) != ("hold", "hold")
        and len(row["pending"]) < len(HORIZONS)
    ][:count]
    rows = [
        [
            r["date"],
            r["symbol"],
            f"{r['book']}: {_action_cell(r)}",
            _action_cell(r, "against_"),
            *_later_return_cells(r),
        ]
        for r in latest
    ]
    header = ["Date", "Symbol", "Shadow", report["against"], *LATER]
    ids = [list(filter(None, [row["decision"], row["against_decision"]])) for row in latest]
    caption = f"The symbol's return {_later_returns_basis(report)}."
    return ReportTable("Latest disagreements", header, rows, 4, caption, decisions=ids)


def _action_cell(row: Report, prefix: str = "") -> str:
    """Return what the shadow did in a disagreement, or with the prefix "against_" the reference.

    A hold reads "stay in" or "stay out".
    """
    action = row[f"{prefix}action"]
    return f"stay {row[f'{prefix}wanted']}" if action == "hold" else str(action)


def latest_replay(report: Report) -> ReportTable:
    """Return the table of the latest replay's findings. It has no rows if there was none."""
    found = report["latest_replay"] or {"effects": ()}
    rows = [
        [
            effect["change"],
            AGAINST_NOISE[effect["above_noise"]],
            fmt.count(effect["replayed"]),
            *(fmt.percent(effect[key], signed=False) for key in ("change_rate", "noise_floor")),
        ]
        for effect in found["effects"]
    ]
    header = ["Asked again", "Finding", "Decisions", "Changed", "Changed by chance"]
    whose = f"{listing(found['books'])}'s decisions" if found.get("books") else "Decisions"
    caption = f"{whose} of {found.get('from')} to {found.get('to')}."
    if models := found.get("models"):
        caption += f" Made by {listing(models['then'])}, and put to {listing(models['now'])}."
    if found.get("unfinished"):
        caption += " It was cut short."
    caption = " ".join([caption, *(found.get("answers") or ())])
    return ReportTable("The latest replay", header, rows, 2, caption)
