"""A comparison, laid out in tables."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import Any

from trader_core.analysis.confidence import HORIZON
from trader_core.analysis.prices import HORIZONS
from trader_core.analysis.verdict import FIRST_DAY
from trader_core.api import fmt
from trader_core.report.skill import score
from trader_core.report.table import Table, book_label

Report = Mapping[str, Any]

share = partial(fmt.percent, signed=False, decimals=0)
MEASURES: dict[str, tuple[str, Callable[[Any], str]]] = {
    "total_return": ("Total return", fmt.percent),
    "annual_return": ("Annual return", fmt.percent),
    "alpha": ("Alpha a year", fmt.percent),
    "beta": ("Beta", fmt.number),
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
    "net_return": ("Return after model cost", fmt.percent),
    "blocked": ("Blocked", fmt.count),
    "outranked": ("Outranked", fmt.count),
    "faulted": ("Faulted", fmt.count),
}
AGAINST_NOISE = {
    True: "more than noise",
    False: "within the noise",
    None: "cannot be told from noise",
}
_BOOKS_IN_EVERY_PAIR = 5  # With more, only the pairs with the reference are listed.
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_FIRST_MEASURES = [key for key in MEASURES if key not in ("alpha", "beta")]
SKILL_COLUMNS = {f"skill_{key}": key for key in ("score", "low", "high", "days", "verdict")}
CSV_COLUMNS = [
    *("name", "live", "stand_in", "from", "to", *_FIRST_MEASURES, "verdict"),
    *("alpha", "beta", *SKILL_COLUMNS, "unchecked"),
]
LATER = [f"{horizon} day{'s' * (horizon > 1)}" for horizon in HORIZONS]


def label(book: Report) -> str:
    return book_label(book["name"], book["live"], book["stand_in"], book["unchecked"])


def csv_records(report: Report) -> Iterator[Report]:
    window = {"from": report["from"], "to": report["to"]}
    for book in report["books"]:
        yield {**book, **window, "from": book["since"], **skill_columns(book)}
    for name, baseline in baselines(report):
        yield {"name": name, **baseline, **window}


def baselines(report: Report) -> Iterator[tuple[str, Report]]:
    """Yield what every book is shown beside, with its label."""
    if benchmark := report["benchmark"]:
        yield f"{benchmark['symbol']} (benchmark)", benchmark
    if held := report["equal_weight"]:
        yield holding_label(held["symbols"]), held


def holding_label(symbols: int) -> str:
    return f"Holding all {symbols:,}" if symbols > 1 else "Holding the one"


def skill_columns(book: Report) -> Report:
    return {name: (book["skill"] or {}).get(key) for name, key in SKILL_COLUMNS.items()}


def skill(report: Report) -> Table:
    rows = [
        [
            label(book),
            found["verdict"],
            score(found["score"]),
            f"from day {FIRST_DAY}"
            if found["low"] is None
            else f"{score(found['low'])} to {score(found['high'])}",
            fmt.count(found["days"]),
            fmt.count(found["symbols"]),
        ]
        for book in report["books"]
        if (found := book["skill"]) and found["verdict"]
    ]
    caption = "The score is the daily correlation of a book's outlooks with the next returns."
    for book in report["books"]:
        if book["skill"] and (first := book["skill"]["from"]) and first < book["since"]:
            caption += f" That of {book['name']} is since {first}."
    return Table("", ["Book", "Verdict", "Score", "Interval", "Days", "Symbols"], rows, 2, caption)


def detectable(report: Report) -> Table:
    """List what is still open: books, and then pairs."""
    books = [(b["name"], b["skill"], "yearly_cost") for b in report["books"] if b["skill"]]
    pairs = [
        (f"{pair['book']} against {pair['against']}", pair, "extra_yearly_cost")
        for pair in report["skill_pairs"]
    ]
    rows = [
        [
            name,
            *(fmt.number(least, 3) for least in found["detectable"].values()),
            fmt.number(found[cost]),
        ]
        for name, found, cost in [*books, *pairs]
        if found["detectable"] and found["verdict"] in (None, "undecided")
    ]
    return Table(
        "The smallest score that these symbols can show",
        ["Undecided", "In 6 months", "In 12 months", "Model cost a year"],
        rows,
        caption="Months count from the start or, past the first six, from now. "
        "A pair's cost is the first book's less the second's.",
    )


def decided_first(findings: Iterable[Report]) -> list[Report]:
    return sorted(findings, key=lambda finding: finding["verdict"] == "undecided")


def gaps(books: Sequence[Report]) -> list[Report]:
    return [book["gap"] for book in decided_first(books) if book["gap"]]


def skill_sentences(report: Report) -> list[str]:
    pairs = decided_first(pair for pair in report["skill_pairs"] if pair["days"])
    return [*(one["sentence"] for one in (*pairs, *report["twins"])), *report["skill_notes"]]


def measures(report: Report) -> Table:
    columns = [*((label(book), book) for book in report["books"]), *baselines(report)]
    rows = [
        [title, *(show(values[key]) if key in values else "" for _, values in columns)]
        for key, (title, show) in MEASURES.items()
    ]
    if any(book["since"] != report["from"] for book in report["books"]):
        rows.insert(0, ["Since", *(values.get("since", report["from"]) for _, values in columns)])
    return Table(_returns_title(report), ["", *(name for name, _ in columns)], rows)


def by_book(report: Report, keys: Sequence[str], books: Sequence[Report] | None = None) -> Table:
    """Lay some measures out with a row for each book and baseline."""
    named = [*((label(book), book) for book in books or report["books"]), *baselines(report)]
    rows = [
        [name, *(MEASURES[key][1](values[key]) if key in values else "" for key in keys)]
        for name, values in named
    ]
    late = [
        f"{b['name']} {b['since']}"
        for b in books or report["books"]
        if b["since"] != report["from"]
    ]
    caption = f"Since a later day: {', '.join(late)}." if late else ""
    return Table(
        _returns_title(report), ["Book", *(MEASURES[k][0] for k in keys)], rows, 1, caption
    )


def _returns_title(report: Report) -> str:
    unit = "" if report["currency"] in (None, "USD") else f" in {report['currency']}"
    return f"Returns{unit}, {report['from']} to {report['to']}"


def leading(report: Report, count: int) -> list[Report]:
    """Return the reference and the books with the best returns, in the report's order."""
    reference, *others = report["books"]
    best = sorted(others, key=lambda book: -(book["total_return"] or 0))[: count - 1]
    names = {book["name"] for book in (reference, *best)}
    return [book for book in report["books"] if book["name"] in names]


def monthly(report: Report, book: str) -> Table:
    by_month = report["monthly"][book]
    rows = [
        [year, *(_month(by_month.get(f"{year}-{number:02}")) for number in range(1, 13))]
        for year in dict.fromkeys(month[:4] for month in by_month)
    ]
    return Table("", ["Year", *_MONTHS], rows)


def _month(change: float | None) -> str:
    return "" if change is None else fmt.percent(change)


def latest_replay(report: Report) -> Table:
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
    return Table("The latest replay", header, rows, 2, caption)


def cautions(report: Report) -> list[str]:
    """Books that share a caution about their model share its line."""
    models = defaultdict(list)
    for book in report["books"]:
        for one in book["hindsight"]:
            models[one["sentence"]].append(book["name"])
    return [*(f"{', '.join(names)}: {text}" for text, names in models.items()), *report["notes"]]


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


def differences(report: Report) -> Iterator[Table]:
    against, mean = report["against"], f"Mean return {versus(report)}, and of how many."
    yield coverage(report)
    yield Table(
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
    yield Table(
        f"When a shadow and {against} took different sides",
        ["Shadow", "Times", *LATER],
        [
            [row["book"], fmt.count(row["count"]), *later(row)]
            for row in report["disagreement_scores"]
        ],
        caption=f"{mean} Positive: the shadow's side did better.",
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
        "What the limits and guards changed",
        ["Book", "Cause", "Times", *LATER],
        [[r["book"], _cause(r), fmt.count(r["count"]), *later(r)] for r in report["blocked"]],
        labels=2,
        caption=f"{mean} Positive: what was blocked, shrunk or sold would have paid."
        + " A raised stop is scored where it fired."
        * any(row["change"] == "raised" for row in report["blocked"]),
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


def _cause(row: Report) -> str:
    return f"{row['cause']}" if row["change"] == "blocked" else f"{row['cause']}, {row['change']}"


def fresh_disagreements(report: Report, count: int) -> list[Report]:
    """Leave out the days on which both books said hold, one in and one out."""
    rows = report["disagreements"]
    return [row for row in rows if (row["action"], row["against_action"]) != ("hold", "hold")][
        :count
    ]


def recent_disagreements(report: Report, count: int) -> Table:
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
    return Table("Latest disagreements", header, rows, 4, caption, ids)


def side(row: Report, prefix: str = "") -> str:
    action = row[f"{prefix}action"]
    return f"stay {row[f'{prefix}wanted']}" if action == "hold" else str(action)
