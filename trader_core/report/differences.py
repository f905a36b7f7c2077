"""Where the books differ and why, laid out in tables."""

from collections.abc import Iterator
from itertools import groupby

from trader_core.analysis.confidence import HORIZON
from trader_core.analysis.prices import HORIZONS
from trader_core.api import fmt
from trader_core.report.tables import Report, TextTable, share

AGAINST_NOISE = {
    True: "more than noise",
    False: "within the noise",
    None: "cannot be told from noise",
}
_BOOKS_IN_EVERY_PAIR = 5  # With more, only the pairs with the reference are listed.
LATER = [f"{horizon} day{'s' * (horizon > 1)}" for horizon in HORIZONS]


def coverage(report: Report) -> TextTable:
    """Sections that every prompt had share one row for each book."""
    rows = []
    for book, group in groupby(report["coverage"], key=lambda row: row["book"]):
        sections = list(group)
        patchy = [row for row in sections if row["available"] < row["prompts"]]
        rows += [
            [book, r["section"], fmt.count(r["prompts"]), _floored(r["available"] / r["prompts"])]
            for r in patchy
        ]
        if whole := [row for row in sections if row not in patchy]:
            names = ", ".join(row["section"] for row in whole)
            rows.append([book, names, fmt.count(max(row["prompts"] for row in whole)), "100%"])
    caption = 'In the other prompts, the section read "not available".'
    return TextTable(
        "What the prompts had", ["Book", "Section", "Prompts", "Available"], rows, 2, caption
    )


def _floored(fraction: float) -> str:
    """Only all of them may read 100%."""
    return f"{int(fraction * 100)}%" if fraction >= 0.01 or not fraction else "under 1%"


def later(row: Report) -> list[str]:
    """A mean comes with the number of outcomes that it is of."""
    return [
        "pending"
        if horizon in row["pending"]
        else fmt.percent(row["later"][str(horizon)], decimals=2)
        + (f" ({row['scored'][str(horizon)]:,})" if "scored" in row else "")
        for horizon in HORIZONS
    ]


def versus(report: Report) -> str:
    less = f"less {report['benchmark']['symbol']}'s" if report["benchmark"] else "with no benchmark"
    return f"{later_returns_start(report['from_the_close_until'])}, {less}"


def later_returns_start(from_the_close_until: str | None) -> str:
    old = f" (up to {from_the_close_until} from the close: the journal has no opens of those days)"
    return "from the next open" + old * bool(from_the_close_until)


def all_tables(report: Report) -> Iterator[TextTable]:
    against, mean = report["against"], f"Mean return {versus(report)}, and of how many."
    yield coverage(report)
    yield TextTable(
        "Agreement on the position to have",
        ["Books", "Decisions", "Agreement", "Either traded", "Agreement when either traded"],
        [
            [
                " and ".join(pair["books"]),
                fmt.count(pair["decisions"]),
                share(pair["agreed"]),
                fmt.count(pair["either_acted"]),
                share(pair["agreed_when_either_acted"]),
            ]
            for pair in report["agreement"]
            if len(report["books"]) <= _BOOKS_IN_EVERY_PAIR or against in pair["books"]
        ],
    )
    yield TextTable(
        f"When a shadow and {against} took different sides",
        ["Shadow", "Times", *LATER],
        [
            [row["book"], fmt.count(row["count"]), *later(row)]
            for row in report["disagreement_scores"]
        ],
        caption=f"{mean} Positive: the shadow's side did better.",
    )
    yield TextTable(
        f"Symbols that made the gap to {against}",
        ["Shadow", "Largest parts of the difference in total return"],
        [
            [
                row["book"],
                ", ".join(
                    f"{s['symbol']} {fmt.percent(s['gap'], decimals=2)}" for s in row["symbols"][:5]
                ),
            ]
            for row in report["gap_by_symbol"]
            if row["symbols"]
        ],
        labels=2,
    )
    yield TextTable(
        "What the limits and guards changed",
        ["Book", "Cause", "Times", *LATER],
        [[r["book"], _cause(r), fmt.count(r["count"]), *later(r)] for r in report["blocked"]],
        labels=2,
        caption=f"{mean} Positive: what was blocked, shrunk or sold would have paid."
        + " A raised stop is scored where it fired."
        * any(row["change"] == "raised" for row in report["blocked"]),
    )
    for book in report["confidence"]:
        yield TextTable(
            f"Confidence of {book['book']}",
            ["Confidence", "Buys and sells", "Right", f"{HORIZON} days"],
            [
                [
                    b["confidence"],
                    fmt.count(b["count"]),
                    share(b["right"]),
                    fmt.percent(b["later"], decimals=2),
                ]
                for b in book["bands"]
            ],
            caption=book["sentence"],
        )


def _cause(row: Report) -> str:
    return f"{row['cause']}" if row["change"] == "blocked" else f"{row['cause']}, {row['change']}"


def fresh_disagreements(report: Report, count: int) -> list[Report]:
    """Leave out the days on which both books said hold, one in and one out."""
    rows = report["disagreements"]
    return [row for row in rows if (row["action"], row["against_action"]) != ("hold", "hold")][
        :count
    ]


def recent_disagreements(report: Report, count: int) -> TextTable:
    rows = [
        [r["date"], r["symbol"], f"{r['book']}: {side(r)}", side(r, "against_"), *later(r)]
        for r in fresh_disagreements(report, count)
    ]
    header = ["Date", "Symbol", "Shadow", report["against"], *LATER]
    ids = [
        list(filter(None, [row["decision"], row["against_decision"]]))
        for row in fresh_disagreements(report, count)
    ]
    caption = f"The symbol's return {versus(report)}."
    return TextTable("Latest disagreements", header, rows, 4, caption, ids)


def side(row: Report, prefix: str = "") -> str:
    action = row[f"{prefix}action"]
    return f"stay {row[f'{prefix}wanted']}" if action == "hold" else str(action)


def latest_replay(report: Report) -> TextTable:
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
    header = ["Asked again", "Finding", "Decisions", "Changed position", "Changed by chance"]
    caption = f"Decisions of {found.get('from')} to {found.get('to')}."
    caption += " It was cut short." * bool(found.get("unfinished"))
    return TextTable("The latest replay", header, rows, 2, caption)
