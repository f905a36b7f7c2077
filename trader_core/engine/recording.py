"""Records the prices that reports need, so that they need nothing but the journal."""

from collections.abc import Iterable, Iterator
from datetime import date

from trader_core.analysis.controls import LOOK_BACK, OPENS_CHECKED
from trader_core.engine.day import Turn
from trader_core.engine.market_data import CATCH_UP, MarketData
from trader_core.journal.days import DayPrices, History, Membership
from trader_core.journal.journal import Journal
from trader_core.market.snapshot import Snapshot


def recording_prices(turns: Iterable[Turn], data: MarketData, journal: Journal) -> Iterator[Turn]:
    """Yield the turns unchanged, first recording each one's prices, rates and universe."""
    snapshot = data.snapshot
    has_decided = False
    for turn in turns:
        if snapshot.rates.known:
            journal.rates.record(snapshot.rates, turn.sessions)
        for day in turn.sessions:
            at = snapshot.index[day]
            bars = snapshot.open[at], snapshot.close[at], snapshot.growth_on(day)
            is_latest = day == snapshot.days[-1]
            journal.days.record(day, DayPrices(snapshot.symbols, *bars), correcting=is_latest)
        if turn.market:
            _record_universe(data, journal, turn.market.day)
            if not has_decided:
                _record_histories(data, journal, turn.market.day)
            has_decided = True
        yield turn


def _record_universe(data: MarketData, journal: Journal, day: date) -> None:
    """Record the day's shared universe and, with a list of members, what reports need of that."""
    if not (dated := data.dated):
        journal.days.record_universe(day, data.universe)
        return
    named, excluded = dated.members.stays, dated.excluded(day)
    membership = Membership(
        has_leavers=dated.rules.listed.has_leavers_around(day),
        is_narrowed=bool(dated.rules.chosen),
        of_own_symbols={s: s not in excluded for s in sorted(dated.rules.own) if s in named},
        renamed={old: new for since, old, new in dated.renames if day - CATCH_UP <= since <= day},
    )
    journal.days.record_universe(day, list(data.universe_on(day)), membership)


def _record_histories(data: MarketData, journal: Journal, day: date) -> None:
    """Record the year of prices before this day, where the journal lacks them."""
    end = data.calendar.number[day]
    prices = data.snapshot.prices
    sessions = data.calendar.days[max(end - LOOK_BACK, 0) : end]
    wanted = [s for s in (*data.traded, journal.header.benchmark) if s and s in prices]
    if sessions and (lacking := journal.days.lacking_history(wanted, sessions[0])):
        past = Snapshot(sessions, lacking, prices)
        opens = past.open[-OPENS_CHECKED:]
        journal.days.record_histories(
            History(symbol, str(day), opens[:, at], past.close[:, at], past.growth[:, at])
            for symbol, at in past.column.items()
        )
