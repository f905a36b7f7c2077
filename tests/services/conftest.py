import pytest

from support.alpaca_server import KEYS, AlpacaServer
from support.yahoo_server import YahooServer
from trader_plugins.alpaca.broker import AlpacaBroker
from trader_plugins.alpaca.feed import AlpacaFeed
from trader_plugins.feeds.yahoo import YahooFeed


@pytest.fixture(autouse=True)
def _made_up_keys(monkeypatch):
    for name, value in KEYS.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def yahoo():
    with YahooServer() as server:
        yield server


@pytest.fixture
def alpaca():
    with AlpacaServer() as server:
        yield server


def _factory(plugin, server):
    return lambda **settings: plugin(plugin.Config(**server.settings | settings))


@pytest.fixture
def yahoo_feed(yahoo):
    return _factory(YahooFeed, yahoo)


@pytest.fixture
def alpaca_feed(alpaca):
    return _factory(AlpacaFeed, alpaca)


@pytest.fixture
def make_broker(alpaca):
    return _factory(AlpacaBroker, alpaca)


@pytest.fixture
def broker(make_broker):
    return make_broker()
