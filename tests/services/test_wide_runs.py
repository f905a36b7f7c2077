"""Whole runs against rate limits, on a loopback Yahoo and Alpaca. All data here is made up."""

import json
import re
import time
from datetime import date

import pytest

from support.floor import at, faults, run_at
from support.http import Fault, limited, refusing
from support.project import LLM_BOOK, STAND_IN
from trader_core.research import open_journal
from trader_core.testing import make_bars

DAYS = make_bars([1] * 40, start=date(2024, 10, 1)).dates.tolist()
FETCHED = ("news", "analyst", "earnings")


def stock(yahoo, alpaca, symbols):
    bars = dict.fromkeys(DAYS, (100, 101, 99, 100, 1e6))
    for symbol in symbols:
        yahoo.add_chart(symbol, bars)
        yahoo.add_ratings(symbol, (1, 2, 3, 0, 0))
        yahoo.add_earnings(symbol, date(2025, 1, 30))
        yahoo.add_news(symbol, at(DAYS[-1], 9), f"Made-up news of {symbol}")
        alpaca.market.bars[symbol] = bars
        alpaca.market.add_news(symbol, at(DAYS[-1], 10), f"More made-up news of {symbol}")


def feeds(yahoo, alpaca, settings=""):
    return "".join(
        f'\n[feeds.{name}]\nbase_url = "{server.url}"\n{settings}\n'
        for name, server in (("yahoo", yahoo), ("alpaca", alpaca))
    )


def configure(project, yahoo, alpaca, count, *, bars="yahoo", settings="", more=""):
    symbols = [f"S{number:03}" for number in range(count)]
    stock(yahoo, alpaca, symbols)
    project.configure(
        f"[universe]\nsymbols = {json.dumps(symbols)}\n[budget]\ndaily_calls = {count}",
        f'[data]\nbars = "{bars}"\nnews = ["yahoo", "alpaca"]',
        'analyst = "yahoo"\nearnings = "yahoo"',
        feeds(yahoo, alpaca, settings) + STAND_IN + LLM_BOOK + more,
    )
    return symbols


def served(project, book="llm", day=DAYS[-1]):
    """The symbols whose prompts had every fetched section, from every feed."""
    results = open_journal(project.journal)
    whole = []
    for decision in results.records("decisions", books=[book]):
        sections = results.why(decision["id"])["inputs"]["sections"]
        has_all = all("facts" in sections[name] for name in FETCHED)
        if decision["date"] == str(day) and has_all and sections["news"]["facts"]["complete"]:
            whole.append(decision["symbol"])
    return sorted(whole)


def timed_run(project, yahoo, alpaca):
    started = time.monotonic()
    cycle = run_at(project.folder, at(DAYS[-1], 18))
    asked = f"{len(yahoo.requests)} requests to Yahoo and {len(alpaca.requests)} to Alpaca"
    print(f"{time.monotonic() - started:.0f} seconds, {asked}")
    return cycle


@pytest.fixture
def like_the_real_ones(yahoo, alpaca):
    """Yahoo states no limit, so it gets the one that the feed keeps to."""
    yahoo.latency = alpaca.latency = 0.25
    yahoo.fault, alpaca.fault = limited(300), limited(200, says_until=True)


@pytest.mark.long
@pytest.mark.usefixtures("like_the_real_ones")
def test_the_wide_starter_config_loses_no_section(project, yahoo, alpaca, model):
    project("init", "--wide")
    config = (project.folder / "trader.toml").read_text()
    symbols = re.findall(r'"([A-Z-]+)",', config)
    stock(yahoo, alpaca, [*symbols, "SPY"])
    config = config.replace('news = ["yahoo"]  ', 'news = ["yahoo", "alpaca"]')
    config = config.replace('"anthropic"', f'"anthropic"\nbase_url = "{model.url}"')
    project.write("trader.toml", config + feeds(yahoo, alpaca))
    project.write(".env", "ANTHROPIC_API_KEY=made-up-anthropic-key")
    assert faults(timed_run(project, yahoo, alpaca)) == []
    assert (len(symbols), served(project, "claude")) == (100, symbols)


@pytest.mark.long
@pytest.mark.usefixtures("like_the_real_ones")
@pytest.mark.parametrize("bars", ["yahoo", "alpaca"])
def test_500_symbols_lose_no_section(project, yahoo, alpaca, bars):
    symbols = configure(project, yahoo, alpaca, 500, bars=bars)
    assert faults(timed_run(project, yahoo, alpaca)) == []
    assert served(project) == symbols


@pytest.mark.long
@pytest.mark.parametrize(
    ("fault", "code"), [(Fault(hang=True), "in time"), (Fault(429), "limiting requests")]
)
@pytest.mark.parametrize("bars_are_cached", [False, True])
def test_a_run_ends_though_no_service_answers(project, yahoo, alpaca, fault, code, bars_are_cached):
    configure(project, yahoo, alpaca, 100)
    for server in (yahoo, alpaca):
        server.fault = lambda request: (
            None if bars_are_cached and "/chart/" in request.path else fault
        )
    assert code in str(timed_run(project, yahoo, alpaca).problems)
    assert len(project.json("decisions")) == (100 if bars_are_cached else 0)


def test_sections_wait_past_their_deadline_for_our_own_limit(project, yahoo, alpaca, monkeypatch):
    """Eight symbols take 32 requests. The 21st waits for a minute, which is cut to 6 seconds."""
    sleep, waits = time.sleep, []

    def sleep_less(seconds):
        waits.append(seconds)
        sleep(min(seconds, 6))

    monkeypatch.setattr(time, "sleep", sleep_less)
    deadlines = "".join(f"[sections.{name}]\ntimeout_seconds = 5\n" for name in FETCHED)
    symbols = configure(
        project, yahoo, alpaca, 8, settings="requests_per_minute = 20", more=deadlines
    )
    assert faults(run_at(project.folder, at(DAYS[-1], 18))) == []
    assert max(waits) > 6
    assert served(project) == symbols


@pytest.mark.parametrize("bars", ["yahoo", "alpaca"])
def test_a_run_waits_for_a_429_to_end(project, yahoo, alpaca, bars):
    symbols = configure(project, yahoo, alpaca, 12, bars=bars, settings="retry_seconds = 0")
    yahoo.fault, alpaca.fault = refusing(1, after=20), refusing(1, after=5, says_until=True)
    assert faults(run_at(project.folder, at(DAYS[-1], 18))) == []
    assert served(project) == symbols


def test_who_goes_without_news_changes_by_the_day_and_not_with_the_alphabet(project, yahoo, alpaca):
    symbols = configure(project, yahoo, alpaca, 40, settings="rate_limit_seconds = 0")
    lucky = []
    for day in DAYS[-2:]:
        alpaca.fault = refusing(3600, after=15)
        run_at(project.folder, at(day, 18))
        lucky.append(set(served(project, day=day)))
    assert [len(day) for day in lucky] == [15, 15]
    assert all(day.intersection(symbols[-10:]) and set(symbols[:10]) - day for day in lucky)
    assert lucky[0] != lucky[1]


def test_who_goes_without_bars_does_not_depend_on_the_alphabet(project, yahoo, alpaca):
    symbols = configure(project, yahoo, alpaca, 40, settings="rate_limit_seconds = 0")
    yahoo.fault = refusing(3600, after=15, on="/chart/")
    run_at(project.folder, at(DAYS[-1], 18))
    decided = {decision["symbol"] for decision in project.json("decisions")}
    assert len(decided) == 15
    assert decided.intersection(symbols[-10:])
    assert set(symbols[:10]) - decided
