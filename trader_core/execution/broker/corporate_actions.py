"""The splits and dividends that the broker knows of, announced ones too."""

from collections.abc import Collection
from datetime import date

from trader_core.api.broker import Broker
from trader_core.api.secrets import describe
from trader_core.books.session import LATE_NOTICE, ExDate
from trader_core.execution.broker.order_store import OrderStore


class CorporateActions:
    """They are kept in the journal: an outage must not raise a stop that was lowered for one."""

    def __init__(self, broker: Broker, store: OrderStore, since: date, until: date) -> None:
        self._broker, self._store = broker, store
        self.since, self._until = since - LATE_NOTICE, until
        self._asked: set[str] = set()

    @property
    def known(self) -> dict[tuple[str, date], ExDate]:
        known: dict[tuple[str, date], ExDate] = {}
        for action in self._store.account.actions:
            key = action.symbol, action.ex_date
            same_day = known.get(key, ExDate())
            known[key] = ExDate(same_day.split * action.split, same_day.dividend + action.dividend)
        return {key: ex for key, ex in known.items() if key[1] >= self.since}

    def fetch(self, symbols: Collection[str]) -> None:
        if not (new := set(symbols) - self._asked):
            return
        self._asked |= new
        try:
            fetched = self._broker.corporate_actions(sorted(new), self.since, self._until)
        except Exception as error:
            message = (
                "New splits and dividends are unknown, "
                f"so no stop allows for one: {describe(error)}"
            )
            self._store.fault("broker_error", message)
            return
        state = self._store.account
        kept = (a for a in state.actions if a.symbol not in new and a.ex_date >= self.since)
        state.actions = [*kept, *fetched]
