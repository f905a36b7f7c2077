import os
import socket
import webbrowser
from datetime import datetime
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from support.curl_guard import guard_curl
from support.model_server import ModelServer
from support.project import Project

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# Hypothesis also draws constants from whatever modules are loaded, so its examples would depend on
# which tests ran earlier. It has no setting for that.
providers._get_local_constants = lambda: providers._local_constants


def pytest_addoption(parser):
    parser.addoption(
        "--share",
        nargs=2,
        type=int,
        metavar=("K", "N"),
        help="Run the Kth of every N selected tests. K counts from 1.",
    )


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """A share takes its part of each test's cases, and N shares together take all."""
    if share := config.getoption("--share"):
        number, shares = share
        if not 1 <= number <= shares:
            raise pytest.UsageError(f"--share needs a K from 1 to {shares}, not {number}.")
        chosen = items[number - 1 :: shares]
        config.hook.pytest_deselected(items=list(set(items) - set(chosen)))
        items[:] = chosen


@pytest.fixture(autouse=True, scope="session")
def _own_cache_folder(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def _sealed(monkeypatch):
    """No real key, no leftovers of a .env file, and no way off the loopback interface."""
    saved = dict(os.environ)
    for name in saved:
        if name.startswith(("ANTHROPIC_", "OPENAI_", "APCA_")):
            del os.environ[name]
    os.environ["COLUMNS"] = "80"
    resolve = socket.getaddrinfo

    def guarded(host, *arguments, **options):
        if host not in ("127.0.0.1", "localhost"):
            pytest.fail(f"a connection was about to leave the machine: {host}")
        return resolve(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
    monkeypatch.setattr(webbrowser, "open", lambda url: False)
    guard_curl(monkeypatch)
    yield
    os.environ.clear()
    os.environ.update(saved)


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Project(tmp_path)


class Clock:
    """The present, as every command sees it. Set `now`."""

    now = None

    def read(self, zone):
        return self.now.astimezone(zone) if self.now else datetime.now(zone)


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr("trader_core.common.clock.datetime", SimpleNamespace(now=clock.read))
    return clock


@pytest.fixture
def model():
    with ModelServer() as server:
        yield server
