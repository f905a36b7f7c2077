import pytest

from support.alpaca_server import KEYS
from support.alpaca_trades import AlpacaWithTrades
from support.floor import Floor, at
from trader_core.cli import interventions


@pytest.fixture
def floor(project, monkeypatch):
    for name, value in KEYS.items():
        monkeypatch.setenv(name, value)
    with AlpacaWithTrades(cash=10_000) as server:
        floor = Floor(project, server)
        floor.configure()
        monkeypatch.setattr(interventions, "utc_now", lambda: at(floor.day, 19))
        yield floor
