"""What every service shares: one deadline, a cap on size, and the way around or through a proxy."""

import gzip
import socket
import threading
import time
from datetime import date
from decimal import Decimal

import pytest

from support.http import DRIPS, Fault, LoopbackServer
from support.model_server import ModelServer
from support.project import RULE_BOOKS
from trader_core import Cycle, OrderRequest, Request, ServiceError
from trader_core.testing import flat_bars
from trader_plugins import notify
from trader_plugins.alpaca.broker import AlpacaBroker
from trader_plugins.alpaca.feed import AlpacaFeed
from trader_plugins.feeds.yahoo import YahooFeed
from trader_plugins.http.proxy import proxy_for
from trader_plugins.models.anthropic import AnthropicModel
from trader_plugins.models.openai import OpenAiModel

DAY = date(2024, 6, 3)


def plugin(kind, method, *arguments, **settings):
    def call(url, seconds=5):
        config = kind.Config(base_url=url, timeout_seconds=seconds, retries=0, **settings)
        return getattr(kind(config), method)(*arguments)

    return call


def send_notification(*urls, seconds=5):
    query = f"/?cto={seconds / 2}&rto={seconds / 2}"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRADER_NOTIFY_URLS", " ".join(f"json{url[4:]}{query}" for url in urls))
        notify.trader_cycle_finished(Cycle(DAY, False, [], [], []), notify.Config())


CAPPED = {
    "alpaca broker": plugin(AlpacaBroker, "account"),
    "alpaca feed": plugin(AlpacaFeed, "bars", "AAA", DAY),
    "yahoo": plugin(YahooFeed, "bars", "AAA", DAY),
    "anthropic": plugin(AnthropicModel, "ask", Request("s", "u", {}), model="m"),
    "openai": plugin(OpenAiModel, "ask", Request("s", "u", {}), model="m"),
}
SERVICES = {**CAPPED, "notify": send_notification}
every_service = pytest.mark.parametrize("call", SERVICES.values(), ids=SERVICES)


class Anything(LoopbackServer):
    def answer(self, request):
        return 200, {}


@pytest.fixture
def server():
    with Anything() as server:
        yield server


@pytest.fixture
def proxy(monkeypatch):
    with Anything() as proxy:
        proxy.fail(Fault(502))
        for name in ("http_proxy", "https_proxy", "all_proxy"):
            monkeypatch.setenv(name, proxy.url.replace("//", "//me:made-up-password@"))
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        yield proxy


@every_service
@pytest.mark.parametrize("drip", DRIPS.values(), ids=DRIPS)
def test_a_reply_that_drips_meets_the_deadline(server, call, drip):
    server.fail(drip)
    with pytest.raises((TimeoutError, ServiceError)) as raised:
        call(server.url, seconds=0.3)
    assert raised.type is TimeoutError or "in time" in str(raised.value)


@pytest.mark.parametrize("call", CAPPED.values(), ids=CAPPED)
def test_a_small_download_cannot_unpack_to_fill_the_memory(server, call):
    bomb = Fault(200, gzip.compress(b" " * 9 * 2**20), headers=(("Content-Encoding", "gzip"),))
    server.fail(bomb)
    with pytest.raises(ServiceError, match="larger than 8 MB"):
        call(server.url)


@every_service
@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_loopback_goes_direct(server, proxy, call, host):
    server.fail(Fault(500))
    with pytest.raises(ServiceError) as raised:
        call(server.url.replace("127.0.0.1", host))
    assert server.requests
    assert not proxy.requests
    assert "proxy" not in str(raised.value)


@every_service
@pytest.mark.parametrize("fault", [Fault(502), Fault(407), Fault(), Fault(hang=True)])
def test_any_other_failure_names_the_proxy(server, proxy, call, fault, monkeypatch):
    monkeypatch.setattr("trader_plugins.http.proxy.is_loopback", lambda host: False)
    proxy.fail(fault)
    with pytest.raises((TimeoutError, ServiceError), match=f"the proxy {proxy.url}") as raised:
        call(server.url, seconds=0.3 if fault.hang else 5)
    assert "password" not in str(raised.value)
    assert not server.requests


@pytest.mark.usefixtures("proxy")
@pytest.mark.parametrize(
    "host", ["127.8.9.1", "[::1]", "0.0.0.0", "LOCALHOST.", "a.localhost", "[::ffff:127.0.0.1]"]
)
def test_every_spelling_of_this_machine_has_no_proxy(host):
    assert proxy_for(f"http://{host}:11434/v1") is None


def test_an_order_is_not_sent_once_its_deadline_has_passed(alpaca, make_broker, monkeypatch):
    resolve, given_up, before = socket.getaddrinfo, threading.Event(), set(threading.enumerate())

    def slowly(*arguments):
        given_up.wait(10)
        return resolve(*arguments)

    monkeypatch.setattr(socket, "getaddrinfo", slowly)
    with pytest.raises(ServiceError, match="in time"):
        make_broker(timeout_seconds=0.1).submit(OrderRequest("late", "AAA", "buy", Decimal(1)))
    given_up.set()
    for thread in set(threading.enumerate()) - before:
        thread.join(5)
    time.sleep(0.1)
    assert alpaca.requests == []


def test_a_notification_that_hangs_holds_up_no_other(server):
    with ModelServer() as stuck:
        stuck.fail(DRIPS["body"])
        with pytest.raises(ServiceError, match="URL 1 did not answer in time"):
            send_notification(stuck.url, server.url, seconds=0.6)
    assert len(server.requests) == 1


def test_the_process_ends_though_its_notification_still_drips(project, server):
    server.fail(DRIPS["body"])
    project.prices(A=(bars := flat_bars(2)))
    project.configure(RULE_BOOKS, "[observers.notify]")
    project.write(".env", f"TRADER_NOTIFY_URLS=json{server.url[4:]}/?cto=0.2&rto=0.2")
    with project.spawn("run", "--as-of", bars.day(-1)) as process:
        try:
            assert "did not answer in time" in process.communicate(timeout=30)[1]
        finally:
            process.kill()
