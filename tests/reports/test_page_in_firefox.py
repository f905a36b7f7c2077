"""The page in Firefox, driven by Mozilla's Marionette, with no way to the network."""

import shutil
import socket

import pytest

from trader_core.testing import answer, random_walk

OFFLINE = {"network.dns.disabled": True, "network.connectivity-service.enabled": False}


@pytest.fixture
def firefox(tmp_path):
    driver = pytest.importorskip("marionette_driver", reason="marionette_driver is not installed")
    if not (program := shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.skip("there is no firefox on the PATH")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    browser = driver.marionette.Marionette(
        port=port,
        bin=program,
        headless=True,
        prefs=OFFLINE,
        gecko_log=str(tmp_path / "firefox.log"),
    )
    try:
        browser.start_session()
        browser.timeout.implicit = 60
        yield browser
    finally:
        browser.cleanup()


def test_the_charts_are_drawn_and_a_mark_opens_its_decision(trader, firefox, tmp_path):
    trader.bars["A"] = random_walk(30)
    trader.model.script = lambda request: answer("buy", reason="It looks cheap.")
    trader.configure('[books.llm]\nstrategy = "llm"\nmodel = "scripted"')
    trader.backtest()
    trader.results.report(html=tmp_path / "page.html")

    firefox.navigate((tmp_path / "page.html").as_uri())
    firefox.find_element("css selector", "body[data-ready]")
    assert len(firefox.find_elements("css selector", "#curves .scatterlayer .trace")) == 4
    mark = firefox.find_element("css selector", "#prices .point")
    firefox.execute_script("arguments[0].scrollIntoView({block: 'center'})", [mark])
    firefox.actions.sequence("pointer", "mouse", {"pointerType": "mouse"}).click(mark).perform()
    story = firefox.find_element("css selector", "dialog[open]").text
    assert "Decision 1: llm on A" in story
    assert "It looks cheap." in story
