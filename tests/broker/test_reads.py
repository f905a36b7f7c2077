"""The core repeats a read that fails at once, and not one that has kept it waiting."""

from datetime import date
from types import SimpleNamespace

import pytest

from support.alpaca_server import Fault
from support.floor import faults
from trader_core.execution.broker import reads


@pytest.mark.parametrize(("seconds_each", "requests"), [(0, 9), (8, 3)])
def test_a_slow_failure_gets_only_the_plugins_own_retries(
    floor, monkeypatch, seconds_each, requests
):
    def asked():
        return len(floor.server.received("/v2/account"))

    clock = SimpleNamespace(monotonic=lambda: asked() * seconds_each, sleep=lambda seconds: None)
    monkeypatch.setattr(reads, "time", clock)
    floor.server.fail(Fault(503), on="/v2/account")
    assert "broker_error" in faults(floor.evening(date(2024, 6, 3)))
    assert asked() == requests
