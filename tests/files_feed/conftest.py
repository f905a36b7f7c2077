from datetime import date

import pytest

from trader_core.research import Project
from trader_plugins.feeds.files import FilesFeed


@pytest.fixture
def save(tmp_path):
    def save(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.fixture
def feed():
    return lambda **settings: FilesFeed(FilesFeed.Config(**settings))


@pytest.fixture
def read(save, feed):
    """The history in one price file."""
    return lambda content, **settings: feed(bars=save("ACME.csv", content), **settings).bars(
        "ACME", date.min
    )


@pytest.fixture
def trade_on(save, tmp_path):
    """Backtest on one price file, whose prices the core then checks."""

    def trade_on(content):
        settings = {
            "data": {"bars": "files"},
            "feeds": {"files": {"bars": str(save("ACME.csv", content))}},
            "books": {"rsi": {"strategy": "rsi_revert"}},
        }
        return Project(settings, folder=tmp_path).backtest("2024-01-01", "2024-12-31")

    return trade_on
