"""The splits and dividends that the broker knows of, announced ones too."""

from collections.abc import Collection
from datetime import date, timedelta

from trader_core.api.broker import Broker
from trader_core.api.secrets import describe
from trader_core.books.session import ExDate
from trader_core.running.broker.ledger import Ledger

LATE_NOTICE = timedelta(days=30)


class Actions:
    def __init__(self, broker: Broker, ledger: Ledger, since: date, until: date) -> None:
        self._broker, self._ledger = broker, ledger
        self.since, self._until = since - LATE_NOTICE, until
        self._asked: set[str] = set()
        self.known: dict[tuple[str, date], ExDate] = {}

    def fetch(self, symbols: Collection[str]) -> None:
        if not (new := sorted(set(symbols) - self._asked)):
            return
        self._asked.update(new)
        try:
            actions = self._broker.corporate_actions(new, self.since, self._until)
        except Exception as error:
            message = (
                f"Splits and dividends are unknown, so no stop allows for one: {describe(error)}"
            )
            self._ledger.fault("broker_error", message)
            return
        for action in actions:
            key = action.symbol, action.ex_date
            same_day = self.known.get(key, ExDate())
            self.known[key] = ExDate(
                same_day.split * action.split, same_day.dividend + action.dividend
            )
