"""The exchange rates by which the books were valued."""

from collections import defaultdict
from collections.abc import Collection
from datetime import date
from decimal import Decimal

from trader_core.books.rates import Rates
from trader_core.journal.database import Database


class RateRecords:
    def __init__(self, database: Database) -> None:
        self._db = database

    def load(self) -> Rates:
        known: dict[str, dict[date, Decimal]] = defaultdict(dict)
        for currency, day, rate in self._db.rows("SELECT currency, day, rate FROM rates"):
            known[currency][date.fromisoformat(day)] = Decimal(rate)
        return Rates(self._db.setting("currencies") or {}, dict(known))

    def record(self, rates: Rates, days: Collection[date]) -> None:
        """Record the rates of these days. The symbols of earlier days keep their currencies."""
        if rates.currencies:
            earlier = self._db.setting("currencies") or {}
            self._db.put_settings(currencies={**earlier, **rates.currencies})
        rows = [
            {"currency": currency, "day": str(day), "rate": str(by_day[day])}
            for currency, by_day in rates.known.items()
            for day in days
            if day in by_day
        ]
        self._db.put("rates", rows, key="currency, day")
