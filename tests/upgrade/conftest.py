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

FORMATS = sorted(int(path.name[7:]) for path in Path(__file__).parent.glob("format_*"))


class Released(Floor):
    """A folder and a loopback Alpaca, as the release of a journal format left them."""

    def __init__(self, journal_format, project, server, model):
        super().__init__(project, server)
        self.format = journal_format
        pinned = Path(__file__).with_name(f"format_{journal_format}")
        packed = {path.stem: gzip.decompress(path.read_bytes()) for path in pinned.glob("*.gz")}
        for plugin in pinned.glob("*.py"):
            shutil.copy(plugin, project.folder)
        self.databases = {name: data for name, data in packed.items() if name.endswith(".db")}
        for name, data in self.databases.items():
            (project.folder / name).write_bytes(data)
        for name, text in json.loads(packed.get("files.json", "{}")).items():
            project.write(name, text)
        for path in pinned.glob("*.toml"):
            config = Template(path.read_text())
            project.write(path.name, config.substitute(alpaca=server.url, anthropic=model.url))
        self.reports = json.loads(packed["reports.json"])
        saved = json.loads(packed["alpaca.json"])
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
        paid = saved.get("dividends_paid", ())
        account.dividends_paid = [(symbol, date.fromisoformat(day)) for symbol, day in paid]
        readers = {
            **dict.fromkeys(["quantity", "stop", "filled", "average_price", "commission"], Decimal),
            "submitted": date.fromisoformat,
            "filled_at": datetime.fromisoformat,
            **dict.fromkeys(["parent", "replaces"], account.orders.get),
        }
        for fields in saved["orders"]:
            order = Order(**{k: v and readers.get(k, str)(v) for k, v in fields.items()})
            account.orders[order.client_id] = order
            if order.parent:
                order.parent.leg = order
            if order.replaces:
                order.replaces.replaced_by = order


@pytest.fixture(params=FORMATS, ids="format_{}".format)
def journal_format(request):
    """A test about one format parametrizes this."""
    return request.param


@pytest.fixture
def released(journal_format, project, model, monkeypatch):
    for name, value in KEYS.items():
        monkeypatch.setenv(name, value)
    with AlpacaServer() as server:
        yield Released(journal_format, project, server, model)
