"""Kills, two runs at once, dry runs, halts and broken shadows."""

import gzip
import threading
from pathlib import Path

import pytest

from support.http import Fault
from support.project import LLM_BOOK, RULE_BOOKS, STAND_IN, assert_books_equal_their_events
from trader_core.testing import answer, flat_bars

DAYS = [str(day) for day in flat_bars(10).dates]


@pytest.fixture
def buying(project, model):
    model.script = lambda user: answer("buy")
    project.prices(**{symbol: flat_bars(10) for symbol in "ABCD"})
    project.configure('live = "llm"', model.table(extra="concurrency = 1"), LLM_BOOK, RULE_BOOKS)
    return project


def test_a_killed_run_is_finished_by_the_next_and_both_are_on_record(buying, model):
    process = buying.spawn("run", "--as-of", DAYS[0])
    model.fault = lambda request: Fault(then=process.kill) if len(model.requests) == 3 else None
    process.communicate()
    buying.run(DAYS[0], DAYS[1])

    assert [prompt[8] for prompt in model.prompts[:5]] == ["A", "B", "C", "C", "D"]
    of_c = buying.json("decisions", "--book", "llm", "--symbol", "C", "--to", DAYS[0])
    assert [(d["fault"], d["retried"], d["outcome"]) for d in of_c] == [
        ("interrupted", True, "faulted"),
        (None, False, "filled"),
    ]
    assert len(buying.json("trades")) == 4
    assert buying.json("verify")["mismatched"] == 0
    assert_books_equal_their_events(buying.journal)


def test_a_second_run_at_once_is_refused_while_reports_and_halt_still_work(buying, model):
    asked, release = threading.Event(), threading.Event()
    model.script = lambda user: asked.set() or (release.wait(60) and answer("hold"))
    first = buying.spawn("run", "--as-of", DAYS[0])
    try:
        assert asked.wait(60)
        assert "Another trader command" in buying.run(DAYS[0], exits=2).stderr
        buying("halt")
        assert buying.json("status")["halted"]
    finally:
        release.set()
        first.communicate()
    assert first.returncode == 0
    assert len(buying.json("decisions", "--book", "llm")) == 4


def test_a_dry_run_shows_the_orders_and_writes_only_its_replies(buying):
    def files():
        return {path: data for path, data in buying.files().items() if path.name != "replies.db"}

    for day in DAYS[:2]:
        before = files()
        cycle = buying.json("run", "--as-of", day, "--dry-run")
        assert files() == before
        assert cycle == {**buying.json("run", "--as-of", day), "dry_run": True}


def test_halt_blocks_entries_until_resume(buying, model):
    buying("halt")
    buying.run(DAYS[0])
    assert "Buying: blocked (entries are suspended)" in model.prompts[0]
    assert {d["detail"] for d in buying.json("decisions", "--book", "llm")} == {"halted"}
    buying("resume")
    buying.run(DAYS[1], DAYS[2])
    assert len(buying.json("trades")) == 4


def test_status_shows_positions_stops_and_missed_days(buying):
    buying.write("trader.toml", Path("trader.toml").read_text() + "[limits]\nstop_loss_pct = 10")
    buying.run(DAYS[0], DAYS[3])
    status = buying.json("status")
    assert status["last_run"]["day"] == DAYS[3]
    assert status["missed_days"] == DAYS[1:3]
    assert [position["stop"] for position in status["books"][0]["positions"]] == ["90.0000"] * 4
    assert "90.00" in buying("status").stdout


def test_a_shadow_that_loses_its_key_is_marked_and_live_goes_on(project, model, monkeypatch):
    project.prices(A=flat_bars(10))
    project.configure(
        'live = "rsi"', model.table(extra='api_key_env = "SHADOW_KEY"'), LLM_BOOK, RULE_BOOKS
    )
    monkeypatch.setenv("SHADOW_KEY", "made-up-key")
    project.run(DAYS[0])
    monkeypatch.delenv("SHADOW_KEY")
    assert "llm: " in project.run(DAYS[1], exits=1).stderr
    assert {d["book"] for d in project.json("decisions", "--from", DAYS[1])} == {
        "rsi",
        "bollinger",
        "turtle",
    }
    assert "llm did not decide on 1 day on" in " ".join(project.json("compare")["notes"])


def test_the_journal_of_format_1_opens_whole(project):
    """format_1.db.gz holds three days of made-up bars, and is never written again."""
    project.journal.write_bytes(
        gzip.decompress(Path(__file__).with_name("format_1.db.gz").read_bytes())
    )
    project.prices(A=flat_bars(10))
    project.configure('live = "llm"', STAND_IN, LLM_BOOK, RULE_BOOKS)
    assert [(t["book"], t["date"], t["quantity"]) for t in project.json("trades")] == [
        ("llm", DAYS[1], "100")
    ]
    assert len(project.json("decisions")) == 12
    assert project.json("why", "1")["reply"] == answer("buy")
    assert project.json("verify")["mismatched"] == 0
    project.run(DAYS[3])
    assert project.json("compare", "--pool")["from"] == DAYS[0]
    assert_books_equal_their_events(project.journal)
