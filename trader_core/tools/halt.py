"""`trader halt` and `trader resume`. They take no lock, so that they work during a run."""

from datetime import datetime
from pathlib import Path

from trader_core.api.errors import InputError
from trader_core.journal.file import reading, writing


def set_halted(path: Path, since: datetime | None, *, may_create: bool) -> list[str]:
    """Return the symbols whose buys are at the broker already."""
    with reading(path, missing_ok=may_create) as journal:
        if journal.header.kind == "backtest":
            raise InputError(f"{path} holds a backtest, which cannot be halted or resumed.")
    with writing(path) as journal:
        journal.halt(since)
        journal.commit()
        return [o.symbol for o in journal.broker.open_orders() if o.kind == "buy" and o.order_id]
