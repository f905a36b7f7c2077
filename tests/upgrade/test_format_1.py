"""What the release of journal format 1 wrote still reads the same, and still runs."""

import sqlite3
import subprocess
import sys
from contextlib import closing
from copy import deepcopy
from pathlib import Path

import pytest

from support.floor import faults
from support.project import without_ids
from trader_core.research import Project


def as_in(old, new):
    """`new` without the keys that `old` lacks: a later release may add to a report."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: as_in(old[key], new[key]) for key in old if key in new}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [as_in(*pair) for pair in zip(old, new, strict=True)]
    return new


def to_nine_places(value):
    if isinstance(value, dict):
        return {key: to_nine_places(one) for key, one in value.items()}
    if isinstance(value, list):
        return list(map(to_nine_places, value))
    return pytest.approx(value, abs=1e-9) if isinstance(value, float) else value


def assert_reports_are_as_pinned(released, but=()):
    for command, old in released.reports.items():
        if not command.startswith(but):
            new = released.project.json(*command.split())
            if command == "status":
                new["missed_days"] = [d for d in new["missed_days"] if d <= str(released.day)]
            if command.startswith("compare"):
                old, new = comparable(released, command, old, new)
            assert as_in(old, new) == to_nine_places(old), command


def comparable(released, command, old, new):
    """Format 1's release cut the table to its newest segment, and compared words, not positions."""
    table = released.project.json(*command.split(), "--from", old["from"])
    for book, whole in zip(table["books"], new["books"], strict=True):
        book |= {"verdict": whole["verdict"], "gap": whole["gap"]}
    assert table["from_the_close_until"] > table["from"]
    changed = ("notes", "agreement", "disagreement_scores", "disagreements", "gap_by_symbol")
    old = {key: value for key, value in deepcopy(old).items() if key not in changed}
    for gap in filter(None, (book["gap"] for book in old["books"])):
        del gap["days_needed"], gap["sentence"]
    return old, table


def keep_llm_1(project):
    """Make the LLM books those of a strategy that the upgrade has not changed."""
    project.write("llm_1.py", Path(__file__).with_name("llm_1.py").read_text())
    config = (project.folder / "trader.toml").read_text()
    project.write("trader.toml", config.replace("plugins = [", 'plugins = ["llm_1.py", '))


def test_reports_read_it_without_changing_it(released):
    assert_reports_are_as_pinned(released, but="replay")
    for name, data in released.files.items():
        assert (released.project.folder / name).read_bytes() == data


def test_it_reads_the_same_after_a_command_has_written_to_it(released):
    [replay] = (command for command in released.reports if command.startswith("replay"))
    assert released.project.json(*replay.split())["new_calls"] == 0
    assert_reports_are_as_pinned(released)


def run_six_more_days(released, model):
    """Return the comparison, once the orders, stops and stored prompts have been checked."""
    project = released.project
    sent = len(released.account.orders)
    assert released.run().problems == []
    assert (len(released.account.orders), model.requests) == (sent, [])

    project("resume")
    for _ in range(6):
        released.next_session()
        assert faults(released.run()) == []
        for symbol, shares in released.account.positions.items():
            assert symbol == "ZZZ" or released.account.protected(symbol) == shares
    assert released.account.positions.pop("ZZZ") == 7  # The user's own shares.
    assert list(released.held()) == ["BBB"]  # The halt has cancelled the two open buys.
    released.assert_equal_to_the_broker()
    assert project.json("verify")["rebuilt"] == released.reports["verify"]["rebuilt"] + 36
    return project.json("compare")


def test_llm_2_starts_one_segment_for_each_llm_book_and_no_other(released, model):
    before, after = released.reports["compare"], run_six_more_days(released, model)
    old, new = ({(s["book"], s["from"]) for s in report["segments"]} for report in (before, after))
    assert old < new
    assert sorted(book for book, _ in new - old) == ["claude", "dice"]
    assert len({day for _, day in new - old}) == 1
    old_prompts = released.reports["verify"]["rebuilt"]
    assert released.project.json("verify")["rebuilt_in_part"] == old_prompts


def test_it_goes_on_running_with_its_orders_stops_and_verdicts(released, model):
    keep_llm_1(project := released.project)
    before, after = released.reports["compare"], run_six_more_days(released, model)
    starts = [[(s["book"], s["from"]) for s in report["segments"]] for report in (before, after)]
    assert starts[0] == starts[1]
    assert [book["gap"]["days"] - 6 for book in after["books"][1:]] == [
        book["gap"]["days"] for book in before["books"][1:]
    ]
    asked = [project.json("decisions", "--book", "claude", "--symbol", "AAA")[n] for n in (0, -1)]
    old, new = (project.json("why", decision["id"]) for decision in asked)
    assert (new["template_id"], new["model"].keys()) == (old["template_id"], old["model"].keys())


def test_its_backtests_paid_replies_are_not_asked_for_again(released):
    project, span = released.project, ("--from", "2024-03-14", "--to", "2024-04-04")
    project("backtest", *span)
    assert "up to 45 calls" in project("backtest", *span, "--book", "dice", exits=2).output
    keep_llm_1(project)
    project("backtest", *span, "--book", "dice", "--book", "cross")  # A new call would ask first.
    trades = "trades --journal backtest.db"
    assert without_ids(project.json(*trades.split())) == without_ids(released.reports[trades])


def dump(path):
    with closing(sqlite3.connect(path)) as db:
        return db.execute("PRAGMA user_version").fetchone(), list(db.iterdump())


def test_a_backup_is_made_before_the_migration(released):
    before = dump("trader.db")
    released.project("halt")
    [backup] = released.project.folder.glob("trader.db-backup-*")
    assert dump(backup) == before != dump("trader.db")


def test_a_migrated_journal_has_the_tables_of_a_new_one(released):
    def layout(path):
        with closing(sqlite3.connect(path)) as db:
            names = db.execute("SELECT type, name FROM sqlite_master ORDER BY name").fetchall()
            return [
                (name, db.execute(f"PRAGMA {kind}_info({name})").fetchall()) for kind, name in names
            ]

    released.project("halt")
    released.project("halt", "--journal", "new.db")
    assert layout("trader.db") == layout("new.db")


KILLED_AT_EACH_STEP = """
import os, shutil, sqlite3, sys
from itertools import count
from trader_core.cli import main
import trader_core.research

connect, steps = sqlite3.connect, count()

def step(statement):
    writes = statement.split()[0] not in ("SELECT", "--") and "checksum = " not in statement[:30]
    if writes and next(steps) == last:
        os._exit(9)

def watched(address, **options):
    db = connect(address, **options)
    if address != ":memory:":
        db.set_trace_callback(step)
    return db

sqlite3.connect = watched
for last in count():
    os.mkdir(f"killed/{last}")
    shutil.copy("trader.db", f"killed/{last}")
    if os.fork() == 0:
        main(["halt", "--journal", f"killed/{last}/trader.db"], standalone_mode=True)
    if os.wait()[1] == 0:
        break
"""


@pytest.mark.skipif(sys.platform == "win32", reason="it forks the process that it kills")
def test_it_survives_a_kill_at_each_step_of_the_migration(released):
    project = released.project
    (project.folder / "killed").mkdir()
    subprocess.run([sys.executable, "-c", KILLED_AT_EACH_STEP], check=True, capture_output=True)
    journals = list(project.folder.glob("killed/*/trader.db"))
    assert len(journals) > 40
    before = dump("trader.db")
    for journal in journals:
        assert (left := dump(journal))[0] == (2,) or left == before
    for journal in sorted(journals, key=lambda path: -int(path.parent.name))[::4]:
        project("halt", "--journal", journal)
        assert project.json("trades", "--journal", journal) == released.reports["trades"]
        assert [dump(backup) for backup in journal.parent.glob("*backup*")] == [before]


def test_those_replies_also_serve_a_backtest_in_python(released):
    keep_llm_1(released.project)
    results = Project.load().backtest("2024-03-14", "2024-04-04", books="dice")
    assert len(results.decisions()) == 45


@pytest.mark.parametrize(
    "damage",
    [
        "marks SET equity = '99158.p5' WHERE day = '2024-04-01'",
        "marks SET day = '2024-04-p1' WHERE day = '2024-04-01'",
        "days SET closes = substr(closes, 2) WHERE day = '2024-04-01'",
        "segments SET setup = replace(setup, 'limits', 'limhts')",
        "books SET state = substr(state, 2)",
        'tickets SET ticket = replace(ticket, \'"day":"2\', \'"day":"r\')',
    ],
)
def test_damage_in_it_is_named_and_not_migrated(released, damage):
    released.project.tamper(f"UPDATE {damage}")
    for command in ("compare", "halt"):
        assert "is damaged" in released.project(command, exits=2).stderr
    assert dump("trader.db")[0] == (1,)
    assert not list(released.project.folder.glob("*backup*"))
