"""Keep curl, which Python's socket guards cannot see, on the loopback interface."""

from urllib.parse import urlsplit

import pytest


def guard_curl(monkeypatch):
    """Fail the test before curl is given any other address."""
    from curl_cffi import Curl, CurlOpt

    setopt = Curl.setopt

    def guarded(curl, option, value):
        if option == CurlOpt.URL:
            require_loopback(value.decode() if isinstance(value, bytes) else value)
        return setopt(curl, option, value)

    monkeypatch.setattr(Curl, "setopt", guarded)


def require_loopback(url):
    # pytest.fail raises a BaseException, which no `except Exception` in an SDK swallows.
    if urlsplit(url).hostname not in ("127.0.0.1", "localhost"):
        pytest.fail(f"curl was about to leave the machine: {url}")
