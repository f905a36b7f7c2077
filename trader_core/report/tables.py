"""The table of text that all reports use, and those of a comparison's skill and returns.

`report` is what `trader compare --json` prints. A baseline is what the books are shown beside: the
benchmark, or buying and holding the symbols.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from trader_core.analysis.verdict import FIRST_DAY
from trader_core.api import fmt
from trader_core.report.amounts import amount, bill
from trader_core.report.sentences import score, short_listing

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
_AMOUNTS = {"trading_costs": amount, "model_cost": bill}
"""The measures that are money, which are shown with their currency."""
_BOUNDS = {"model_cost": "at least", "net_return": "at most"}
"""What these measures become if some calls may have been billed for an unknown amount."""
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_FIRST_MEASURES = [key for key in MEASURES if key not in ("alpha", "beta")]
SKILL_COLUMNS = {f"skill_{key}": key for key in ("score", "low", "high", "days", "verdict")}
CSV_COLUMNS = [
    *("name", "live", "stand_in", "from", "to", *_FIRST_MEASURES, "verdict"),
    *("alpha", "beta", *SKILL_COLUMNS, "unchecked", "unpriced_calls", "unmeasured_calls"),
]


@dataclass(frozen=True, slots=True)
class ReportTable:
    """A titled table of plain text, for the terminal and the page alike."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    labels: int = 1
    """How many leading columns are text. The rest are figures."""
    caption: str = ""
    decisions: Sequence[Sequence[int]] = ()
    """For each row, the ids of the decisions behind it, which the page can open."""


def book_label(
    name: str, live: bool, stand_in: bool, unchecked: bool = False, unverified: bool = False
) -> str:
    """Return a book's name with its roles, such as "claude (live, stand-in)".

    `stand_in` means that its model only imitates one, and `unchecked` that a plugin of it has read
    data by itself. `unverified` is for signals that were made elsewhere.
    """
    applies = {"live": live, "stand-in": stand_in, "unchecked": unchecked, "unverified": unverified}
    roles = ", ".join(role for role in applies if applies[role])
    return f"{name} ({roles})" if roles else name


def label(book: Report) -> str:
    """Return the name and roles of a book in the report."""
    return book_label(
        book["name"], book["live"], book["stand_in"], book["unchecked"], book["unverified"]
    )


def scored_books(report: Report) -> list[Report]:
    """Return all in the report that can have a skill score: its books, and then its forecasts."""
    return [*report["books"], *report["forecasts"]]


def csv_records(report: Report) -> Iterator[Report]:
    """Yield a record with the `CSV_COLUMNS` for each book and baseline."""
    window = {"from": report["from"], "to": report["to"]}
    for book in report["books"]:
        yield {**book, **window, "from": book["since"], **skill_columns(book)}
    for name, baseline in baselines(report):
        yield {"name": name, **baseline, **window}


def baselines(report: Report) -> Iterator[tuple[str, Report]]:
    """Yield the label and measures of the benchmark and of holding the symbols, where known."""
    if benchmark := report["benchmark"]:
        yield f"{benchmark['symbol']} (benchmark)", benchmark
    if held := report["equal_weight"]:
        yield holding_label(held["symbols"]), held


def holding_label(symbols: int) -> str:
    """Return the name of the baseline that buys and holds this many symbols."""
    return f"Holding all {symbols:,}" if symbols > 1 else "Holding the one"


def skill_columns(book: Report) -> Report:
    """Return a book's skill_score, skill_low, skill_high, skill_days and skill_verdict.

    What it lacks is None.
    """
    return {name: (book["skill"] or {}).get(key) for name, key in SKILL_COLUMNS.items()}


def skill(report: Report) -> ReportTable:
    """Return the table of the books that have a skill score, with its interval and verdict."""
    rows = [
        [
            label(book),
            found["verdict"],
            score(found["score"]),
            interval_cell(found),
            fmt.count(found["days"]),
            fmt.count(found["symbols"]),
        ]
        for book in scored_books(report)
        if (found := book["skill"]) and found["verdict"]
    ]
    caption = (
        "The score is the daily correlation of a book's outlooks with the next returns: 0 is "
        "guessing. Its true value very likely lies in the interval."
    )
    for book in report["books"]:
        first = book["skill"]["from"] if book["skill"] else None
        if first and first < book["since"]:
            caption += f" That of {book['name']} is since {first}."
    return ReportTable(
        "", ["Book", "Verdict", "Score", "Interval", "Days", "Symbols"], rows, 2, caption
    )


def forecasts(report: Report) -> ReportTable:
    """Return the table of each forecast's outlooks, faults and cost. Its caption has the causes."""
    rows = []
    causes = []
    for one in report["forecasts"]:
        counts = map(fmt.count, (one["outlooks"], one["faulted"]))
        rows.append(
            [label(one), one["since"], *counts, _measure_cell("model_cost", one, report["unit"])]
        )
        by_cause = [
            f"{code.replace('_', ' ')} {count:,}" for code, count in one["faults_by_code"].items()
        ]
        if by_cause:
            causes.append(f"Faults of {one['name']}: {', '.join(by_cause)}.")
    return ReportTable(
        f"Forecasts, to {report['to']}",
        ["Forecast", "Since", "Outlooks", "Faulted", "Model cost"],
        rows,
        labels=2,
        caption=" ".join(["A forecast holds nothing, so it has no returns.", *causes]),
    )


def interval_cell(skill: Report) -> str:
    """Return a skill score's interval, or the day from which it will have one."""
    if skill["low"] is None:
        return f"from day {FIRST_DAY}"
    return f"{score(skill['low'])} to {score(skill['high'])}"


def detectable(report: Report) -> ReportTable:
    """Return the table of the smallest skill that could get a verdict in 6 and in 12 months.

    It has a row for each book and pair that is still undecided, with its yearly model cost.
    """
    books = [(b["name"], b["skill"], "yearly_cost") for b in scored_books(report) if b["skill"]]
    pairs = [
        (f"{pair['book']} against {pair['against']}", pair, "extra_yearly_cost")
        for pair in report["skill_pairs"]
    ]
    rows = [
        [
            name,
            *(fmt.number(least, 3) for least in found["detectable"].values()),
            bill(found[cost], report["unit"]),
        ]
        for name, found, cost in [*books, *pairs]
        if found["detectable"] and found["verdict"] in (None, "undecided")
    ]
    return ReportTable(
        "The smallest score that these symbols can show",
        ["Undecided", "In 6 months", "In 12 months", "Model cost a year"],
        rows,
        caption="A smaller score would likely still be undecided by then. The months count from "
        "the book's start or, once it is six months old, from now. For two books, the cost is how "
        "much more the first one pays.",
    )


def decided_first(findings: Iterable[Report]) -> list[Report]:
    """Sort records so that those whose verdict is "undecided" come last."""
    return sorted(findings, key=lambda finding: finding["verdict"] == "undecided")


def verdicts_on_returns(report: Report) -> list[str]:
    """Return the sentence of each decided verdict on returns, and one for all the undecided."""
    shadows = [book for book in report["books"] if book["gap"]]
    sentences = [book["gap"]["sentence"] for book in shadows if book["verdict"] != "undecided"]
    if undecided := [book["name"] for book in shadows if book["verdict"] == "undecided"]:
        verb = "is" if len(undecided) == 1 else "are"
        sentences.append(
            f"{short_listing(undecided)} {verb} undecided against {report['against']}: so far, "
            "luck could explain the gap. Returns alone take years to tell."
        )
    return sentences


def answers(report: Report) -> list[tuple[str, str | None]]:
    """Return the sentences on each pair of books with what to do next, and then those on twins.

    Two books that are set up alike come only as twins.
    """
    twins = [{twin["book"], twin["of"]} for twin in report["twins"]]
    pairs = [
        p for p in report["skill_pairs"] if p["days"] and {p["book"], p["against"]} not in twins
    ]
    return [
        *((pair["sentence"], pair["next_step"]) for pair in decided_first(pairs)),
        *((twin["sentence"], None) for twin in report["twins"]),
    ]


def _measure_cell(key: str, values: Report, unit: str | None) -> str:
    """Format one measure of a book or a baseline. It is blank where the measure does not apply."""
    if key not in values:
        return ""
    text = _AMOUNTS[key](values[key], unit) if key in _AMOUNTS else MEASURES[key][1](values[key])
    is_partial = values.get("unpriced_calls") or values.get("unmeasured_calls")
    if key in _BOUNDS and values[key] is not None and is_partial:
        return f"{_BOUNDS[key]} {amount(0, unit) if text.startswith('under') else text}"
    return text


def measures(report: Report) -> ReportTable:
    """Return the table with a row for each measure, and a column for each book and baseline."""
    columns = [*((label(book), book) for book in report["books"]), *baselines(report)]
    rows = [
        [title, *(_measure_cell(key, values, report["unit"]) for _, values in columns)]
        for key, (title, _) in MEASURES.items()
    ]
    if any(book["since"] != report["from"] for book in report["books"]):
        rows.insert(0, ["Since", *(values.get("since", report["from"]) for _, values in columns)])
    return ReportTable(_returns_title(report), ["", *(name for name, _ in columns)], rows)


def by_book(
    report: Report, keys: Sequence[str], books: Sequence[Report] | None = None
) -> ReportTable:
    """Return a table of the measures in `keys`, with a row for each book and baseline.

    It has all the report's books, unless `books` chooses some.
    """
    books = books or report["books"]
    named = [*((label(book), book) for book in books), *baselines(report)]
    rows = [
        [name, *(_measure_cell(key, values, report["unit"]) for key in keys)]
        for name, values in named
    ]
    late = [f"{b['name']} {b['since']}" for b in books if b["since"] != report["from"]]
    caption = f"Since a later day: {', '.join(late)}." if late else ""
    return ReportTable(
        _returns_title(report), ["Book", *(MEASURES[k][0] for k in keys)], rows, 1, caption
    )


def _returns_title(report: Report) -> str:
    """Return a title such as "Returns in EUR, 2024-01-02 to 2024-12-31". Dollars go unnamed."""
    unit = "" if report["currency"] in (None, "USD") else f" in {report['currency']}"
    return f"Returns{unit}, {report['from']} to {report['to']}"


def leading(report: Report, count: int) -> list[Report]:
    """Return the reference and the books with the best returns: `count` in all, in report order."""
    best = sorted(report["books"][1:], key=lambda book: -(book["total_return"] or 0))[: count - 1]
    names = {report["against"], *(book["name"] for book in best)}
    return [book for book in report["books"] if book["name"] in names]


def monthly(report: Report, book: str) -> ReportTable:
    """Return the table of a book's returns, with a row a year and a column a month."""
    by_month = report["monthly"][book]
    rows = [
        [year, *(_month_cell(by_month.get(f"{year}-{number:02}")) for number in range(1, 13))]
        for year in dict.fromkeys(month[:4] for month in by_month)
    ]
    return ReportTable("", ["Year", *_MONTHS], rows)


def _month_cell(change: float | None) -> str:
    """Format a month's return as a percentage. None gives an empty cell."""
    return "" if change is None else fmt.percent(change)


def cautions(report: Report) -> list[str]:
    """Return the sentences that qualify the report: on what models may remember, then its notes.

    Books that share a caution about their model share its line.
    """
    models = defaultdict(list)
    for book in scored_books(report):
        remembered_to = (book["skill"] or {}).get("remembered_to")
        for one in book["hindsight"]:
            sentence = one["sentence"]
            if remembered_to:
                sentence += f" It was found to remember up to {remembered_to}."
            models[sentence].append(book["name"])
    return [*(f"{', '.join(names)}: {text}" for text, names in models.items()), *report["notes"]]


def segments(report: Report) -> Iterator[ReportTable]:
    """Yield the table of each book's segments, but only if some book has more than one."""
    books = {segment["book"] for segment in report["segments"]}
    if len(report["segments"]) > len(books):
        rows = [
            [s["book"], s["from"], s["to"], s["changed"], fmt.percent(s["total_return"])]
            for s in report["segments"]
        ]
        yield ReportTable(
            "Segments", ["Book", "From", "To", "What changed", "Return"], rows, labels=4
        )
