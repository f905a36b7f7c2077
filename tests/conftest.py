import os
import socket
import webbrowser

import pytest
from hypothesis import HealthCheck, settings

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


@pytest.fixture
def model():
    with ModelServer() as server:
        yield server
