"""An open journal, with its typed queries by subject."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from datetime import date, datetime
from pathlib import Path
from typing import Any, Literal

from trader_core.journal.books import Books, RateRecords
from trader_core.journal.broker import BrokerRecords
from trader_core.journal.calls import Calls
from trader_core.journal.conversations import Conversations
from trader_core.journal.database import Database, IsoDay
from trader_core.journal.days import Days
from trader_core.journal.decisions import Decisions
from trader_core.journal.events import Events
from trader_core.journal.guard_changes import GuardRecords
from trader_core.journal.handovers import Handovers
from trader_core.journal.hindsight import Hindsight
from trader_core.journal.notices import Notices
from trader_core.journal.outlooks import Outlooks
from trader_core.journal.runs import Runs
from trader_core.market.exchanges import Exchanges
from trader_core.market.sessions import same_exchange
from trader_core.market.timetable import Timetable


@dataclass(frozen=True, slots=True)
class Header:
    """The facts about a journal as a whole. All are None until the first book opens."""

    kind: Literal["run", "backtest"] | None = None
    broker: str | None = None
    live: str | None = None
    """The book that has the account."""
    benchmark: str | None = None
    calendar: str | None = None
    began_as_backtest: IsoDay | None = None
    """In a journal of runs that goes on from a backtest, as the demo's does, its last day."""
    unfinished: bool | None = None
    """True in a backtest that has not reached its last day."""
    cash: str | None = None
    """`account.cash` as it was when the books began."""
    symbols: Sequence[str] | None = None
    """The fixed part of the universe at the last run. Empty if that was all of a list's members."""
    books: Sequence[str] | None = None
    """The books that the config had at the last run."""
    at_broker_since: IsoDay | None = None
    """The day on which the live book moved from the simulator to a real broker."""
    config: str | None = None
    """The config file whose journal it is, relative to the journal's folder."""
    made_up: bool | None = None
    """The config says that its data is made up."""
    currency: str | None = None
    """The account's. None where neither the config nor the symbols say."""
    abroad: Mapping[str, str] | None = None
    """The calendar of each symbol that does not trade on the clock's. None in formats 1 and 2."""
    rehearsal: bool | None = None
    """True while all of its days were run with `--as-of`. Commands then act at its last close."""

    @property
    def unit(self) -> str | None:
        """The account's currency. If none is named, that is USD in New York and else unknown."""
        return self.currency or ("USD" if same_exchange(self.calendar or "XNYS", "XNYS") else None)


class Journal:
    """An open journal. Each attribute, such as `books`, has the queries on one subject.

    Nothing that is written lasts, or is seen by another command, until `commit`.
    """

    def __init__(self, database: Database, path: Path) -> None:
        self.database, self.path = database, path
        self.books = Books(database)
        self.broker = BrokerRecords(database)
        self.calls = Calls(database)
        self.conversations = Conversations(database)
        self.days = Days(database)
        self.decisions = Decisions(database)
        self.events = Events(database)
        self.guards = GuardRecords(database)
        self.handovers = Handovers(database)
        self.hindsight = Hindsight(database)
        self.notices = Notices(database)
        self.outlooks = Outlooks(database)
        self.rates = RateRecords(database)
        self.runs = Runs(database)
        self._header = Header(**{f.name: database.setting(f.name) for f in fields(Header)})

    @property
    def header(self) -> Header:
        """What the journal records about itself, such as its kind, broker and live book."""
        return self._header

    @header.setter
    def header(self, header: Header) -> None:
        """Store a new header, if it differs."""
        if header != self._header:
            self._header = header
            self.database.put_settings(**asdict(header))

    @property
    def size(self) -> int:
        """The books times the days times the symbols, by which a report's time grows."""
        return len(self.books.names()) * len(self.days.all()) * len(self.days.symbols())

    @property
    def halted_since(self) -> str | None:
        """When trading was halted, or None. It is read anew, since `halt` may come during a run."""
        since: str | None = self.database.setting("halted")
        return since

    @property
    def selling_all(self) -> bool:
        """Whether trading is halted with the order to sell every holding."""
        return bool(self.halted_since and self.database.setting("selling_all"))

    @property
    def latest_replay(self) -> dict[str, Any] | None:
        """The findings of the last replay, or None if there has been none."""
        findings: dict[str, Any] | None = self.database.setting("replay")
        return findings

    def record_replay(self, findings: Mapping[str, Any]) -> None:
        """Store a replay's findings in place of the last one's."""
        self.database.put_settings(replay=findings)

    def halt(self, since: datetime | None, *, selling_all: bool = False) -> None:
        """Record that trading is halted `since` that time or, with None, that it goes on again.

        With `selling_all`, each run sells all that the live book holds, until the halt ends.
        """
        selling_all = since is not None and (selling_all or self.selling_all)
        self.database.put_settings(halted=since, selling_all=selling_all)

    def timetable(self, last: date) -> Timetable:
        """Return the hours of the journal's markets, from its first day to `last`."""
        first = (self.days.span() or [last])[0]
        return Timetable(str(self.header.calendar), self.calendars_abroad(), min(first, last), last)

    def calendars_abroad(self) -> Mapping[str, str]:
        """Return the calendar of each of the journal's symbols that is not on its main calendar.

        Until a run has recorded those, they follow from the symbols' suffixes.
        """
        header = self.header
        if header.abroad is not None or not header.currency:
            return header.abroad or {}
        currencies = self.rates.load().currencies
        symbols = self.days.symbols()
        exchanges = Exchanges(str(header.calendar), symbols)
        if currencies:
            exchanges = Exchanges(exchanges.clock, symbols, header.currency)
        venues = exchanges.venues({s: currencies.get(s, header.currency) for s in symbols})
        return exchanges.abroad(venues)

    def commit(self) -> None:
        """Write the prices that wait in memory, and make all changes last."""
        self.days.flush()
        self.database.commit()
