"""Works out the backtest that judges a config's forecasts, its cost, and what it can detect."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import date, timedelta
from decimal import Decimal

from trader_core.analysis.multiplicity import expected_tests
from trader_core.analysis.power import sessions_for_a_verdict
from trader_core.analysis.scoring import FEWEST_SYMBOLS
from trader_core.analysis.tries import ASKS_A_MODEL, tried_before_new
from trader_core.api.errors import InputError
from trader_core.common.json_text import digest
from trader_core.config.build import Builder
from trader_core.config.setup import BookSetup, Endpoint, ModelBookSetup
from trader_core.journal.journal import Journal
from trader_core.market.calendar import Calendar, calendar_of
from trader_core.report.power import about, can_show_a_good_score, describe_backtest
from trader_core.report.running_cost import daily_estimates, model_books, twin_estimate
from trader_core.tools.doctor.checks import NOT_YET, CheckWarning, build_books
from trader_core.tools.doctor.cost import fits_the_budget
from trader_core.tools.doctor.data import DataChecks


class ForecastBacktest:
    """The backtest of all forecasts, and the books that trade on them, since the models' cut-off.

    `check` leaves its arguments for `trader backtest` in `arguments`, if there are enough days.
    """

    def __init__(self, builder: Builder, data: DataChecks) -> None:
        self._builder, self._data = builder, data
        self.arguments: list[str] = []

    def check(self, journal: Journal) -> str:
        """Say which days the backtest covers, what it costs and what it can show.

        Warn if it would likely miss a good score, or if `[budget]` would leave symbols unasked.
        """
        builder = self._builder
        books = build_books(builder, self._book_names())
        latest = _with_the_latest_cutoff(books)
        if latest is None:
            return "only stand-ins are asked, so any days will do, at no cost"
        days = self._days_after(latest)
        self.arguments = ["--from", str(days[0]), "--to", str(days[-1])]
        if len(books) == len(builder.book_names):
            self.arguments.append("--all")
        else:
            self.arguments += [word for book in books for word in ("--book", book.name)]

        symbols = max(len(builder.universe_of(book.name)) for book in model_books(books))
        finding = (
            f"{len(days):,} sessions, from {days[0]} to {days[-1]}, lie after {_cutoff(latest)}. "
            f"{self._describe_cost(books, days, journal)}"
        )
        if not fits_the_budget(builder, daily_estimates(builder, books, journal)):
            raise CheckWarning(f"{finding} Raise [budget] first, or some symbols go unasked.")
        tests = len(expected_tests(books))
        has_sectors = bool(builder.tables.universe.sectors)
        tried = tried_before_new(builder.tries_file, [ASKS_A_MODEL], str(days[0]), str(days[-1]))
        finding += f" {describe_backtest(symbols, len(days), tests, has_sectors, tried)}"
        if not can_show_a_good_score(symbols, len(days), tried.tests(tests), has_sectors):
            raise CheckWarning(finding)
        return finding

    def _book_names(self) -> list[str]:
        """Return the forecasts, the books that read them, and whatever else those read."""
        builder = self._builder
        wanted: set[str] = set()
        for name in builder.book_names:
            with suppress(InputError):  # That book's own check has said why.
                if any(map(builder.is_a_forecast, together := builder.with_sources([name]))):
                    wanted.update(together)
        return [n for n in builder.book_names if n in wanted or builder.is_a_forecast(n)]

    def _days_after(self, book: ModelBookSetup) -> list[date]:
        """Return the closed sessions after its model's cut-off. Warn if they are too few."""
        if self._data.span is None:
            raise CheckWarning(NOT_YET)
        first, last = self._data.span
        cutoff = book.latest_endpoint and book.latest_endpoint.model.knowledge_cutoff()
        assert cutoff
        days = []
        if cutoff < last:
            first = max(first, cutoff + timedelta(days=1))
            days = self._calendar(first, last).between(first, last)
        if len(days) < (needed := sessions_for_a_verdict()):
            raise CheckWarning(
                f"Too few days: up to {last}, {len(days)} session(s) with prices lie after "
                f"{_cutoff(book)}, and a verdict takes at least {needed}. Choose a model with an "
                "earlier cut-off, or gather days with `trader run`."
            )
        return days

    def _describe_cost(
        self, books: Sequence[BookSetup], days: Sequence[date], journal: Journal
    ) -> str:
        """Return sentences on the cost of the backtest, and on that of a run of the same books."""
        calendar = self._calendar(days[0], days[-1])
        asking = model_books(books)
        estimates = daily_estimates(self._builder, asking, journal)
        calls, cost, price = 0, Decimal(0), "at full price"
        for book, day in zip(asking, estimates, strict=True):
            due = sum(book.is_due(session, calendar) for session in days)
            if book.is_a_forecast:
                day = day.at_batch_price(book.endpoint)
            if day.in_batches:
                price = "in batches"
            calls += due * day.calls
            cost += due * (day.cost or 0)
        for book, endpoint, due in self._blind_twins(asking, days, calendar):
            day = twin_estimate(self._builder, book, endpoint).at_batch_price(endpoint)
            calls += due * day.calls
            cost += due * (day.cost or 0)
        each_run = estimates.cost_for(1)
        takes = f"With the memory test, backtesting them takes {calls:,} calls"
        if each_run is None:
            return f"{takes}, whose price is not known."
        return (
            f"{takes}, for {about(cost)} {price}, and more if the model thinks at length. "
            f"A day's run costs {about(each_run)}."
        )

    def _blind_twins(
        self, books: Sequence[ModelBookSetup], days: Sequence[date], calendar: Calendar
    ) -> Iterable[tuple[ModelBookSetup, Endpoint, int]]:
        """Return a book and the model of each blind twin, and on how many days it is asked."""
        twins = {}
        for book in books:
            symbols = self._builder.universe_of(book.name)
            if len(symbols) < FEWEST_SYMBOLS:
                continue
            for model in book.real_endpoints:
                twin = digest([model.identity, book.blind_template(model).id, book.weekly, symbols])
                twins[twin] = book, model, sum(book.is_due(day, calendar) for day in days)
        return twins.values()

    def _calendar(self, first: date, last: date) -> Calendar:
        return calendar_of(self._builder.tables.universe.calendar, first, last)


def _with_the_latest_cutoff(books: Sequence[BookSetup]) -> ModelBookSetup | None:
    """Return the book whose model knows the most; None with only stand-ins. Warn if unknown."""
    dated = []
    for book in books:
        if not (isinstance(book, ModelBookSetup) and (endpoint := book.latest_endpoint)):
            continue
        cutoff = endpoint.model.knowledge_cutoff()
        if cutoff is None:
            raise CheckWarning(
                f"The knowledge cut-off of {endpoint.model.config.model} is not known, so it may "
                f"remember any past day. Set knowledge_cutoff in [models.{endpoint.name}]."
            )
        dated.append((cutoff, book))
    return max(dated, key=lambda pair: pair[0])[1] if dated else None


def _cutoff(book: ModelBookSetup) -> str:
    """Return a phrase such as "the knowledge cut-off of claude-haiku-5-5 (2026-06-30)"."""
    model = (book.latest_endpoint or book.endpoint).model
    return f"the knowledge cut-off of {model.config.model} ({model.knowledge_cutoff()})"
