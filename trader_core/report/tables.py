"""A comparison, laid out in tables."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import groupby
from typing import Any

from trader_core.analysis.confidence import HORIZON
from trader_core.analysis.prices import HORIZONS
from trader_core.api import fmt
from trader_core.report.table import Table, book_label

Report = Mapping[str, Any]

share = partial(fmt.percent, signed=False, decimals=0)
MEASURES: dict[str, tuple[str, Callable[[Any], str]]] = {
    "total_return": ("Total return", fmt.percent),
    "annual_return": ("Annual return", fmt.percent),
    "volatility": ("Volatility", partial(fmt.percent, signed=False)),
    "sharpe": ("Sharpe", fmt.number),
    "sortino": ("Sortino", fmt.number),
    "max_drawdown": ("Deepest drawdown", partial(fmt.percent, signed=False)),
    "exposure": ("Exposure", share),
    "turnover": ("Turnover a year", partial(fmt.number, decimals=1)),
    "trades": ("Trades", fmt.count),
    "win_rate": ("Win rate", share),
    "trading_costs": ("Trading costs", fmt.number),
    "model_cost": ("Model cost", fmt.number),
    "net_return": ("Net of both", fmt.percent),
    "blocked": ("Blocked", fmt.count),
    "outranked": ("Outranked", fmt.count),
    "faulted": ("Faulted", fmt.count),
}
_BOOKS_IN_EVERY_PAIR = 5  # With more, only the pairs with the reference are listed.
CSV_COLUMNS = ["name", "live", "stand_in", "from", "to", *MEASURES, "verdict"]
LATER = [f"{horizon} day{'s' * (horizon > 1)}" for horizon in HORIZONS]


def label(book: Report) -> str:
    return book_label(book["name"], book["live"], book["stand_in"])


def csv_records(report: Report) -> Iterator[Report]:
    window = {"from": report["from"], "to": report["to"]}
    yield from ({**book, **window} for book in report["books"])
    if benchmark := report["benchmark"]:
        yield {"name": f"{benchmark['symbol']} (benchmark)", **benchmark, **window}


def measures(report: Report) -> Table:
    columns = [(label(book), book) for book in report["books"]]
    if benchmark := report["benchmark"]:
        columns.append((f"{benchmark['symbol']} (benchmark)", benchmark))
    rows = [
        [title, *(show(values[key]) if key in values else "" for _, values in columns)]
        for key, (title, show) in MEASURES.items()
    ]
    return Table(f"{report['from']} to {report['to']}", ["", *(name for name, _ in columns)], rows)


def cautions(report: Report) -> list[str]:
    models = [f"{b['name']}: {one['sentence']}" for b in report["books"] for one in b["hindsight"]]
    return [*models, *report["notes"]]


def segments(report: Report) -> Iterator[Table]:
    if len(report["segments"]) > len({segment["book"] for segment in report["segments"]}):
        rows = [
            [s["book"], s["from"], s["to"], s["changed"], fmt.percent(s["total_return"])]
            for s in report["segments"]
        ]
        yield Table("Segments", ["Book", "From", "To", "What changed", "Return"], rows, labels=4)


def coverage(report: Report) -> Table:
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
    return Table(
        "What the prompts had", ["Book", "Section", "Prompts", "Available"], rows, 2, caption
    )


def _floored(fraction: float) -> str:
    """Only all of them may read 100%."""
    return f"{int(fraction * 100)}%" if fraction >= 0.01 or not fraction else "under 1%"


def later(row: Report) -> list[str]:
    return [
        "pending"
        if horizon in row["pending"]
        else fmt.percent(row["later"][str(horizon)], decimals=2)
        for horizon in HORIZONS
    ]


def versus(report: Report) -> str:
    return f"less {report['benchmark']['symbol']}'s" if report["benchmark"] else "with no benchmark"


def differences(report: Report) -> Iterator[Table]:
    against = report["against"]
    yield coverage(report)
    yield Table(
        "Agreement",
        ["Books", "Decisions", "Agreed", "Either acted", "Agreed then"],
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
    yield Table(
        f"When a shadow and {against} took different sides",
        ["Shadow", "Times", *LATER],
        [
            [row["book"], fmt.count(row["count"]), *later(row)]
            for row in report["disagreement_scores"]
        ],
        caption=f"Mean later return, {versus(report)}. Positive: the shadow's side did better.",
    )
    yield Table(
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
    yield Table(
        "What the limits blocked",
        ["Book", "Cause", "Times", *LATER],
        [[r["book"], r["cause"], fmt.count(r["count"]), *later(r)] for r in report["blocked"]],
        labels=2,
        caption=f"Mean later return, {versus(report)}. Positive: the trade would have paid.",
    )
    for book in report["confidence"]:
        yield Table(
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


def recent_disagreements(report: Report, count: int) -> Table:
    rows = [
        [r["date"], r["symbol"], f"{r['book']}: {r['action']}", r["against_action"], *later(r)]
        for r in report["disagreements"][:count]
    ]
    header = ["Date", "Symbol", "Shadow", report["against"], *LATER]
    return Table(
        "Latest disagreements", header, rows, 4, f"The symbol's later return, {versus(report)}."
    )
