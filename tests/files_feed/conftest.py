from datetime import date

import pytest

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
