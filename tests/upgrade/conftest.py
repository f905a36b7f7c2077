import gzip
import json
import shutil
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from string import Template

import pytest

from support.alpaca_account import Order
from support.alpaca_server import KEYS, AlpacaServer
from support.floor import Floor

PINNED = Path(__file__).with_name("format_1")


def unpacked(name):
    return gzip.decompress((PINNED / f"{name}.gz").read_bytes())


class Released(Floor):
    """A folder and a loopback Alpaca, as the release of journal format 1 left them."""

    def __init__(self, project, server, model):
        super().__init__(project, server)
        for plugin in PINNED.glob("*.py"):
            shutil.copy(plugin, project.folder)
        self.files = {name: unpacked(name) for name in ("trader.db", "backtest.db")}
        for name, data in self.files.items():
            (project.folder / name).write_bytes(data)
        config = Template((PINNED / "trader.toml").read_text())
        project.write("trader.toml", config.substitute(alpaca=server.url, anthropic=model.url))
        self.reports = json.loads(unpacked("reports.json"))
        saved = json.loads(unpacked("alpaca.json"))
        self.day = date.fromisoformat(saved["account"]["today"])
        self._restore_market(saved)
        self._restore_account(saved["account"])

    def next_session(self):
        day, bars = self._coming.pop(0)
        self.session(day, **{symbol: tuple(bar) for symbol, bar in bars.items()})

    def _restore_market(self, saved):
        sessions = [(date.fromisoformat(day), bars) for day, bars in saved["sessions"].items()]
        self._coming = [(day, bars) for day, bars in sessions if day > self.day]
        for day, bars in sessions[: -len(self._coming)]:
            self.server.trade_session(day, bars)
        for symbol, day, ratio in saved["splits"]:
            self.server.market.add_split(symbol, date.fromisoformat(day), ratio)
        for symbol, day, rate in saved["dividends"]:
            self.server.market.add_dividend(symbol, date.fromisoformat(day), rate)

    def _restore_account(self, saved):
        account = self.account
        account.cash = Decimal(saved["cash"])
        account.positions = {symbol: Decimal(n) for symbol, n in saved["positions"].items()}
        readers = {
            **dict.fromkeys(["quantity", "stop", "filled", "average_price", "commission"], Decimal),
            "submitted": date.fromisoformat,
            "filled_at": datetime.fromisoformat,
            "parent": account.orders.get,
        }
        for fields in saved["orders"]:
            order = Order(**{k: v and readers.get(k, str)(v) for k, v in fields.items()})
            account.orders[order.client_id] = order
            if order.parent:
                order.parent.leg = order


@pytest.fixture
def released(project, model, monkeypatch):
    for name, value in KEYS.items():
        monkeypatch.setenv(name, value)
    with AlpacaServer() as server:
        yield Released(project, server, model)
