"""The one step that `run` and `backtest` share."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from datetime import date
from itertools import count

from trader_core.books.limits import Gate
from trader_core.books.sizing import step
from trader_core.common.problems import Problems
from trader_core.deciders.llm.decider import Advisers
from trader_core.deciders.rules import Desk
from trader_core.execution.simulated import Costs, Simulator
from trader_core.journal.calls import Answer
from trader_core.journal.days import Day, Days
from trader_core.journal.decisions import mark_retried, settled_symbols
from trader_core.journal.store import Journal
from trader_core.market.calendar import Calendar
from trader_core.market.snapshot import Snapshot


class Runner:
    def __init__(
        self,
        journal: Journal,
        calendar: Calendar,
        snapshot: Snapshot,
        universe: Sequence[str],
        costs: Costs,
        advisers: Advisers,
        problems: Problems,
        *,
        thorough: bool,
    ) -> None:
        """`thorough` records every HOLD with its readings, and allows for a day being repeated."""
        self._journal = journal
        self._calendar = calendar
        self._snapshot = snapshot
        self._costs = costs
        self._advisers, self._problems, self._thorough = advisers, problems, thorough
        self._universe, self._in_universe = universe, frozenset(universe)
        self.days = Days(journal)
        self._ids: Iterator[int] = count((journal.value("SELECT max(id) FROM decisions") or 0) + 1)
        self._segment_begun: set[str] = set()

    @contextmanager
    def simulating(self, desks: Sequence[Desk]) -> Iterator[Callable[[date], None]]:
        """Yields a function that takes these books through a session at the simulator."""
        snapshot = self._snapshot
        simulated = [(desk, Simulator(desk.book, snapshot.column, self._costs)) for desk in desks]

        def advance(day: date) -> None:
            session = snapshot.session(day)
            for desk, simulator in simulated:
                simulator.trade(session)
                if desk.book.mark is None or day >= desk.book.mark.day:
                    desk.recorder.mark(simulator.watch.mark(day))

        for desk, simulator in simulated:
            desk.watch = simulator.watch
        try:
            yield advance
        finally:
            for desk, simulator in simulated:
                simulator.watch.store()
                desk.watch = None

    def record_prices(self, day: date) -> None:
        snapshot, index = self._snapshot, self._snapshot.index[day]
        self.days.record(day, Day(snapshot.symbols, snapshot.close[index], snapshot.growth[index]))

    def record_universe(self, day: date) -> None:
        self.days.record_universe(day, self._universe)

    def gate(self, desk: Desk, day: date, closed: str | None = None) -> Gate:
        assert desk.plan
        return Gate(desk.plan.limits, day, self._calendar.number, self._in_universe, closed)

    def decide(self, desk: Desk, gate: Gate, later: Sequence[Desk]) -> None:
        """One book's decisions and orders. `later` are the books that have yet to decide."""
        assert desk.plan
        flagged, unflagged = desk.flagged(self._snapshot, gate), None
        if self._thorough:
            flagged, unflagged = self._still_open(desk, gate.day, flagged)
        answers: dict[str, Answer] = {}
        if desk.plan.endpoint:
            spare = sum(len(d.book.positions) for d in later if d.plan and d.plan.endpoint)
            answers = self._advisers.answers(desk, gate, list(filter(desk.can_ask, flagged)), spare)
        proposals = desk.propose(self._snapshot, gate, flagged, answers, self._ids, unflagged)
        step(desk.book, gate, proposals)

        if self._thorough:
            mark_retried(self._journal, desk.name, gate.day, {p.symbol for p in proposals})
        if desk.name not in self._segment_begun and (proposals or not self._thorough):
            desk.recorder.begin_segment(gate.day, desk.setup(self._costs))
            self._segment_begun.add(desk.name)
        desk.recorder.decided(gate.day, proposals)
        for proposal in proposals:
            if fault := proposal.decision.fault:
                self._problems.fault(fault, proposal.decision.reason, desk.name, proposal.symbol)

    def _still_open(
        self, desk: Desk, day: date, flagged: list[str]
    ) -> tuple[list[str], Collection[str]]:
        """The flagged symbols and the others that have a bar and no decision that stands."""
        settled = settled_symbols(self._journal, desk.name, day)
        others = (self._in_universe | desk.book.positions.keys()) - settled - set(flagged)
        with_bar = [
            symbol for symbol in sorted(others) if self._snapshot.row(symbol, day) is not None
        ]
        return [symbol for symbol in flagged if symbol not in settled], dict.fromkeys(with_bar)


def flag_unpriced(desks: Sequence[Desk], day: date, problems: Problems) -> None:
    holders: dict[tuple[str, date], list[str]] = {}
    for desk in desks:
        for symbol, position in desk.book.positions.items():
            if position.priced_on < day:
                holders.setdefault((symbol, position.priced_on), []).append(desk.name)
    for (symbol, since), names in holders.items():
        message = f"Held by {', '.join(names)}, and valued at its last price, which is of {since}."
        problems.fault("stale_position", message, symbol=symbol)
