"""The books side by side: which of them, over which days, and how each did.

The reference is the book that the others are measured against: the one that the user names, or else
the live one, or else the first that still runs. The window is the days from `first` to `last`.
A forecast holds nothing, so it is kept apart from the books whose returns are compared.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from functools import cached_property
from itertools import compress, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trader_core.analysis import metrics
from trader_core.analysis.members import MemberCoverage, coverage_of, holding_members
from trader_core.analysis.memory import Memory
from trader_core.analysis.pairs import Pair
from trader_core.analysis.performance import Performance
from trader_core.analysis.prices import RecordedPrices
from trader_core.api.bars import Series
from trader_core.api.errors import InputError, suggest
from trader_core.journal.database import IsoDay
from trader_core.journal.journal import Journal


@dataclass(frozen=True, slots=True)
class Scope:
    """What the user has asked to compare: which books, against which, and over which days."""

    books: Sequence[str] = ()
    against: str | None = None
    first: date | None = None
    last: date | None = None
    pool: bool = False
    """Judge each book over all its segments, and not only over the last."""


class Comparison:
    """The books that are compared, the days that they are compared over, and their measures.

    `books` are those that trade, with the reference for returns first. `forecasts` are the others.
    """

    def __init__(self, journal: Journal, scope: Scope) -> None:
        self.journal = journal
        self.scope = scope
        self.all_books = Performance.load_all(journal)
        self.memory = Memory(journal)
        self.shown: list[Performance] = []
        """The books and the forecasts, the reference first. It is empty if the journal is."""
        self.books: list[Performance] = []
        self.forecasts: list[Performance] = []
        self.pairs: list[Pair] = []
        self.first = self.last = ""
        self.since: dict[str, IsoDay] = {}
        """The first day of each book's column in the table, and of each forecast's figures."""
        self.unchanged_since: dict[str, IsoDay] = {}
        """The first day of each book's last segment or, with `pool`, of the book."""
        self.shadows = 1
        """How many books share the verdicts' error rate."""
        for name in filter(None, [*scope.books, scope.against]):
            if name not in self.all_books:
                hint = suggest(name, self.all_books)
                raise InputError(f"{journal.path} has no book {name!r}. {hint}")
        if self.all_books:
            self._choose_books_and_days()

    @cached_property
    def prices(self) -> RecordedPrices:
        """The journal's prices, read on first use."""
        return RecordedPrices(self.journal)

    @cached_property
    def benchmark(self) -> tuple[list[IsoDay], Series] | None:
        """Return the compared days on which the benchmark has a bar, and the returns between them.

        None means that there is no benchmark. Both are empty if it has no price on the first day,
        or if the journal did not ask for its bars on every day.
        """
        symbol = self.journal.header.benchmark
        if not self.books or not symbol:
            return None
        prices = RecordedPrices(self.journal, [symbol])
        start, end = prices.row[self.first], prices.row[self.last]
        if not prices.priced_on(self.first)[0] or not prices.followed(
            symbol, self.first, self.last
        ):
            return [], np.array([])
        growth = prices.account_growth[:, 0]
        later = [row for row in range(start + 1, end + 1) if not np.isnan(growth[row])]
        return [prices.days[row] for row in [start, *later]], growth[later] - 1

    @cached_property
    def equal_weight(self) -> tuple[list[IsoDay], Series, int] | None:
        """Return how buying equal parts of the reference book's universe, and holding, would do.

        The result is the days, the returns between them, and the number of symbols. Symbols whose
        bars the journal did not ask for on every day are left out. None means that none is left.
        """
        if not self.books:
            return None
        prices = self.prices
        start, end = prices.row[self.first], prices.row[self.last]
        if self.member_coverage:
            held = holding_members(prices, self.universe_of(self.books[0]), self.first, self.last)
            return (prices.days[start : end + 1], *held) if held else None
        universe = self.universe_of(self.books[0])[: end + 1]
        decided = np.flatnonzero(universe.any(axis=1))
        if not len(decided):
            return None
        latest = max(int(decided.searchsorted(start, "right")) - 1, 0)
        chosen = universe[decided[latest]]
        for symbols in self.journal.days.symbol_lists(self.first, self.last):
            chosen = chosen & prices.columns_of(symbols)
        held = prices.holding(chosen, self.first, self.last)
        return (prices.days[start : end + 1], *held) if held else None

    @cached_property
    def member_coverage(self) -> MemberCoverage | None:
        """How far prices covered the members on these days; None without a list of members."""
        return coverage_of(self.prices, self.first, self.last) if self.shown else None

    def universe_of(self, book: Performance) -> NDArray[np.bool_]:
        """Return a table, by day and symbol, of what the book could buy on each day of decision."""
        prices = self.prices
        members = prices.in_universe
        if any(segment.setup.get("universe") for segment in book.segments):
            members = members.copy()
            decided = np.asarray(members.any(axis=1, keepdims=True))
            for segment in book.segments:
                rows = slice(prices.row[segment.first], None)
                own = segment.setup.get("universe")
                is_own = decided[rows] & prices.columns_of(own or ())
                members[rows] = is_own & ~prices.excluded[rows] if own else prices.in_universe[rows]
        return members

    @property
    def earliest(self) -> IsoDay:
        """The first day that any figure covers. A skill score may reach back before `first`."""
        unchanged = min(self.unchanged_since[book.name] for book in self.shown)
        return min(self.first, max(unchanged, str(self.scope.first or "")))

    def sources_of(self, book: Performance, day: IsoDay) -> list[Performance]:
        """Return the books whose outlooks this one read on that day, but not those behind them."""
        names = book.sources_on(day)
        sources = [other for other in self.all_books.values() if other.name in names]
        behind = {name for source in sources for name in source.sources_on(day)}
        return [source for source in sources if source.name not in behind]

    def yearly_model_cost(self, book: Performance) -> Decimal | None:
        """Return what a year of the book's and its sources' model calls would cost, if known."""
        payers = {book.name, *book.sources_on(self.last)}
        costs = [self._yearly_own_cost(b) for name, b in self.all_books.items() if name in payers]
        return None if None in costs else sum(filter(None, costs), Decimal(0))

    def _yearly_own_cost(self, book: Performance) -> Decimal | None:
        """Return what a year of the book's own model calls would cost; None if that is unknown.

        It goes by the days on which the book decided, so that missed ones do not make it look
        cheap. Nor does a day on which a weekly book only made up for a failed call.
        """
        first = self.unchanged_since[book.name]
        days = np.array(self.prices.days)
        due = book.is_due(self.prices.days)
        decided = self.prices.in_universe.any(axis=1) & due
        decided |= np.isin(days, [used.day for used in book.usage])
        for before, used in pairwise(book.usage):
            row = self.prices.row.get(used.day)
            if row is not None and not due[row] and self._had_faults(book, before.day):
                decided[row] = False
        count = int((decided & (days >= first) & (days <= self.last)).sum())
        cost = book.model_cost(first, self.last, own=True)
        setup = book.setup_on(self.last)
        if not cost:
            return cost if count or not setup.get("model") else None
        sessions = max(count, 1) * (5 if setup.get("schedule") else 1)
        return cost * metrics.TRADING_DAYS / sessions

    def _had_faults(self, book: Performance, day: IsoDay) -> bool:
        """Tell whether any of the book's decisions of that day is a fault."""
        _, faults = self.journal.decisions.count_on(book.name, date.fromisoformat(day))
        return faults > 0

    def forecast_measures(self, forecast: Performance) -> dict[str, Any]:
        """Return a forecast's counts of outlooks and of faults, and the cost of its calls."""
        window = self.since[forecast.name], self.last
        rows = slice(self.prices.row[window[0]], self.prices.row[self.last] + 1)
        given = self.journal.outlooks.table(
            forecast.name, self.prices.days[rows], self.prices.column
        )
        faults = self.journal.decisions.count_by_fault(forecast.name, *window)
        return {
            "outlooks": int(np.count_nonzero(~np.isnan(given))),
            "faulted": sum(faults.values()),
            "faults_by_code": faults,
            **_model_costs(forecast, *window),
        }

    def measures(self, book: Performance) -> dict[str, Any]:
        """Return a book's measures by name: returns, risk, trades, costs and failed decisions.

        They cover its days from `since` to `last`. What cannot be measured yet is None.
        """
        window = first, last = self.since[book.name], self.last
        returns, net = book.returns(*window), book.net_returns(*window)
        fills = self.journal.events.fill_totals(book.name, first, last)
        thwarted = self.journal.decisions.count_thwarted(book.name, first, last)
        alpha, beta = self._alpha_and_beta(book)
        turnover = None
        if len(returns) >= metrics.FEWEST_DAYS_TO_ANNUALISE:
            years = len(returns) / metrics.TRADING_DAYS
            turnover = fills.traded / 2 / book.equity[book.rows(first, last)].mean() / years
        return {
            **metrics.of_returns(returns),
            "alpha": alpha,
            "beta": beta,
            "exposure": book.exposure(*window),
            "turnover": turnover,
            "trades": fills.fills,
            "win_rate": fills.won / fills.closed if fills.closed else None,
            "trading_costs": fills.costs,
            **_model_costs(book, *window),
            "net_return": None if net is None else metrics.total_return(net),
            **{
                outcome: thwarted.get(outcome, 0) for outcome in ("blocked", "outranked", "faulted")
            },
        }

    def absences(self) -> dict[str, list[IsoDay]]:
        """Return, by book, the days on which it should have decided and did not, though others did.

        Backtested days do not count.
        """
        header = self.journal.header
        if header.kind == "backtest":
            return {}
        days = self.prices.days
        decisions = self.journal.decisions
        absent = {}
        decided = {name: decisions.days_of(name, with_faults=True) for name in self.all_books}
        busy = {d for d in set().union(*decided.values()) if d > (header.began_as_backtest or "")}
        for book in self.shown:
            missed = busy.intersection(compress(days, book.is_due(days))) - decided[book.name]
            absent[book.name] = sorted(d for d in missed if self.since[book.name] <= d <= self.last)
        return absent

    def _alpha_and_beta(self, book: Performance) -> tuple[float | None, float | None]:
        """Return a book's alpha and beta against the benchmark, over the days that both have."""
        window = self.since[book.name], self.last
        own_days = book.days[book.rows(*window)]
        if not self.benchmark:
            return None, None
        days = sorted({*own_days} & {*self.benchmark[0]})
        if not days:
            return None, None
        return metrics.alpha_and_beta(
            metrics.between(days, own_days, book.returns(*window)),
            metrics.between(days, *self.benchmark),
        )

    def _choose_books_and_days(self) -> None:
        """Set the books, the days to compare them over, and each shadow's `Pair`, by the scope."""
        scope = self.scope
        everyone = self.all_books
        first_running = max(everyone, key=lambda name: everyone[name].days[-1])
        reference = everyone[scope.against or self.journal.header.live or first_running]
        low, high = str(scope.first or date.min), str(scope.last or date.max)
        days = reference.days[reference.rows(low, high)]
        if not days:
            span = f"{reference.days[0]} to {reference.days[-1]}"
            raise InputError(f"{reference.name} has no days in that range. It runs from {span}.")
        others = [book for book in everyone.values() if book is not reference]
        running = [book for book in others if book.days[0] <= days[-1] <= book.days[-1]]
        chosen = [book for book in others if book.name in scope.books] if scope.books else running
        self.shown = [reference, *chosen]

        common = sorted(set(days).intersection(*(book.days for book in chosen)))
        if not common:
            raise InputError("These books have no day in common. Name fewer, or other dates.")
        self.last = last = common[-1]
        self.forecasts = [book for book in self.shown if book.is_a_forecast(last)]
        self.books = [book for book in self.shown if book not in self.forecasts]
        if reference in self.forecasts:
            self.books.sort(key=lambda book: book.name != self.journal.header.live)
        trading = [book for book in (reference, *running) if not book.is_a_forecast(last)]
        self.shadows = max(len(trading) - 1, len(self.books) - 1, 1)

        for name, book in everyone.items():
            self.unchanged_since[name] = book.days[0] if scope.pool else book.comparable_since(last)
        self._choose_first_days()
        for book in self.books[1:]:
            both = book, self.books[0]
            first = max(low, *(self.unchanged_since[one.name] for one in both))
            self.pairs.append(Pair.between(*both, first, last, self.shadows, self.memory))

    def _choose_first_days(self) -> None:
        """Set `first` and `since`. A forecast's figures cover the days that its score does."""
        scope = self.scope
        starts = {}
        for book in self.shown:
            start = str(scope.first or self.unchanged_since[book.name])
            starts[book.name] = book.days[book.rows(start, self.last)]
        self.since = {book.name: starts[book.name][0] for book in self.forecasts}
        if not self.books:
            self.first = min(self.since.values())
            return
        own = starts[self.books[0].name]
        longest = max((starts[book.name] for book in self.books), key=len)
        is_too_young = len(own) <= metrics.FEWEST_DAYS_TO_ANNUALISE < len(longest)
        self.first = (longest if is_too_young or scope.pool else own)[0]
        for book in self.books:
            self.since[book.name] = next(day for day in starts[book.name] if day >= self.first)


def _model_costs(book: Performance, first: IsoDay, last: IsoDay) -> dict[str, Any]:
    """Return the cost of the calls behind a book and of its own, and what those leave out."""
    return {
        "model_cost": book.model_cost(first, last),
        "own_model_cost": book.model_cost(first, last, own=True),
        "unpriced_calls": book.unpriced_calls(first, last),
        "unmeasured_calls": bool(book.unmeasured_calls(first, last)),
    }


def section_coverage(comparison: Comparison) -> Iterator[dict[str, Any]]:
    """Yield, for each book and section, on how many symbols it was asked for, and had data.

    Prompts from journal format 1 do not say, and are left out.
    """
    for book in comparison.shown:
        prompts, available = Counter[str](), Counter[str]()
        for used in book.usage:
            if comparison.since[book.name] <= used.day <= comparison.last:
                prompts.update(used.prompts)
                available.update(used.available)
        for name, count in prompts.items():
            yield {
                "book": book.name,
                "section": name,
                "prompts": count,
                "available": available[name],
            }


def real_slippage(comparison: Comparison) -> dict[str, Any] | None:
    """Return what the live book's real fills cost, against what the simulator would have charged.

    The record has both costs in basis points (`real_bps`, `simulated_bps`), and what the real fills
    saved, in money (`difference`) and as a return (`return_effect`). These four are None if nothing
    could be measured. It also has the `book`, and counts its `fills` and those `measured`. None
    means that the comparison has no live book at a real broker.
    """
    journal, last = comparison.journal, comparison.last
    live = next((book for book in comparison.books if book.name == journal.header.live), None)
    if live is None or journal.header.broker == "sim":
        return None
    first = comparison.since[live.name]
    at_broker_since = max(first, journal.header.at_broker_since or "")
    totals = journal.events.slippage(live.name, at_broker_since, last)
    costs = live.setup_on(last).get("costs")
    counts = {"book": live.name, "fills": totals.fills, "measured": totals.measured}
    if not totals.measured or not costs:
        return counts | dict.fromkeys(["real_bps", "simulated_bps", "difference", "return_effect"])
    real = totals.costs / totals.traded
    simulated = sum(costs)
    saved = (simulated - real) * totals.traded
    return counts | {
        "real_bps": real * 10_000,
        "simulated_bps": simulated * 10_000,
        "difference": f"{saved:z.2f}",
        "return_effect": saved / float(live.equity[live.rows(first, last)][0]),
    }
