"""`trader halt` and `trader resume`. They take no lock, so that they work during a run."""

from datetime import datetime
from pathlib import Path

from trader_core.api.errors import InputError
from trader_core.execution.broker.order_store import open_tickets
from trader_core.journal.store import require_journal, writing


def set_halted(path: Path, since: datetime | None, *, may_create: bool) -> list[str]:
    """Returns the symbols whose buys are at the broker already."""
    if not may_create:
        require_journal(path)
    with writing(path) as journal:
        if journal.get("kind") == "backtest":
            raise InputError(f"{path} holds a backtest, which cannot be halted or resumed.")
        journal.set("halted", since)
        journal.commit()
        return [t.symbol for t in open_tickets(journal) if t.kind == "buy" and t.order_id]
