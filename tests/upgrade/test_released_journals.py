"""What the release of each journal format wrote still reads the same, and still runs."""

import sqlite3
import subprocess
import sys
from contextlib import closing
from copy import deepcopy
from pathlib import Path

import pytest

from support.floor import faults
from support.project import assert_books_equal_their_events, without_ids
from trader_core.journal.migrations import FORMAT
from trader_core.research import Project

of_format_1 = pytest.mark.parametrize("journal_format", [1], ids="format_{}".format)
of_format_2 = pytest.mark.parametrize("journal_format", [2], ids="format_{}".format)

PROMPTS_A_DAY = {1: 6, 2: 7}
BACKTESTS = {
    1: ("2024-03-14", "2024-04-04", ["dice", "cross"]),
    2: ("2024-03-14", "2024-03-28", ["dice", "manager", "cross", "abroad"]),
}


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
            old, new = (up_to_the_last_run(command, report) for report in (old, new))
            if command.startswith("compare") and released.format == 1:
                old, new = comparable(released, command, old, new)
            if "skill_notes" in old:
                old, new = map(without_the_symbols_needed, (old, new))
            if command.startswith("compare"):
                old, new = map(without_what_is_now_told_otherwise, (old, new))
            if command == "compare --config pence.toml":
                old = as_corrected_since(old)
            assert as_in(old, new) == to_nine_places(old), command


def up_to_the_last_run(command, report):
    """Leave out what the time since then has brought: missed days, and a run that is overdue."""
    if command.startswith("status"):
        last = report["last_run"]["day"]
        report = report | {"missed_days": [day for day in report["missed_days"] if day <= last]}
    if "alerts" in report:  # Earlier missed days are notes now.
        since = ("missed_days", "overdue")
        return report | {"alerts": [a for a in report["alerts"] if a["code"] not in since]}
    return report


def without_the_symbols_needed(report):
    """Leave out the last note on skill, whose figures go by the release's own score."""
    assert "a year" in report["skill_notes"][-1]
    return report | {"skill_notes": report["skill_notes"][:-1]}


def without_what_is_now_told_otherwise(report):
    """Leave out `last_acted`, the alerts' advice, and a portfolio's count of prompts."""
    report = deepcopy(report)
    (report.get("standing") or {}).pop("last_acted", None)
    for alert in report.get("alerts", ()):
        del alert["text"]
    for row in report.get("coverage", ()):
        if row["book"] == "manager":
            row["available"] /= row.pop("prompts")
    if "notes" in report:
        began = "This journal began as a backtest. "
        report["notes"] = [note.removeprefix(began) for note in report["notes"]]
    return report


def as_corrected_since(report):
    """Format 2's release kept an ended symbol's proceeds as cash in the baseline."""
    return report | {"equal_weight": {"symbols": report["equal_weight"]["symbols"]}}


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


def keep_its_strategies(released):
    """Make the LLM books those of a strategy that the upgrade has not changed."""
    if released.format == 1:
        project = released.project
        project.write("llm_1.py", Path(__file__).with_name("llm_1.py").read_text())
        config = (project.folder / "trader.toml").read_text()
        project.write("trader.toml", config.replace("plugins = [", 'plugins = ["llm_1.py", '))


def segments(report):
    return [(segment["book"], segment["from"]) for segment in report["segments"]]


def test_reports_read_it_without_changing_it(released):
    assert_reports_are_as_pinned(released, but="replay")
    for name, data in released.databases.items():
        assert (released.project.folder / name).read_bytes() == data


def test_it_reads_the_same_after_a_command_has_written_to_it(released):
    [replay] = (command for command in released.reports if command.startswith("replay"))
    assert released.project.json(*replay.split())["new_calls"] == 0
    assert dump("trader.db")[0] == FORMAT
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
    released.assert_equal_to_the_broker()
    prompts = released.reports["verify"]["rebuilt"] + 6 * PROMPTS_A_DAY[released.format]
    assert project.json("verify")["rebuilt"] == prompts
    return project.json("compare")


@of_format_1
def test_llm_2_starts_one_segment_for_each_llm_book_and_no_other(released, model):
    before, after = released.reports["compare"], run_six_more_days(released, model)
    assert list(released.held()) == ["BBB"]  # The halt has cancelled the two open buys.
    old, new = set(segments(before)), set(segments(after))
    assert old < new
    assert sorted(book for book, _ in new - old) == ["claude", "dice"]
    assert len({day for _, day in new - old}) == 1
    old_prompts = released.reports["verify"]["rebuilt"]
    assert released.project.json("verify")["rebuilt_in_part"] == old_prompts


def test_it_goes_on_running_with_its_orders_stops_and_verdicts(released, model):
    project = released.project
    keep_its_strategies(released)
    before, after = released.reports["compare"], run_six_more_days(released, model)
    assert segments(after) == segments(before)
    assert [book["gap"]["days"] - 6 for book in after["books"][1:]] == [
        book["gap"]["days"] for book in before["books"][1:]
    ]
    asked = [project.json("decisions", "--book", "claude", "--symbol", "AAA")[n] for n in (0, -1)]
    old, new = (project.json("why", decision["id"]) for decision in asked)
    assert (new["template_id"], new["model"].keys()) == (old["template_id"], old["model"].keys())


@of_format_2
def test_its_open_orders_fill_and_its_standing_targets_are_met(released, model):
    project, last = released.project, str(released.day)
    books = released.reports["status"]["books"]
    orders = {(b["name"], o["symbol"], o["side"]) for b in books for o in b["orders"]}
    run_six_more_days(released, model)
    fills = [fill for fill in project.json("trades") if fill["date"] > last]
    at_once = [fill for fill in fills if fill["date"] == "2024-05-13"]
    assert len(orders) == 5
    assert orders <= {(fill["book"], fill["symbol"], fill["side"]) for fill in at_once}
    # The minimum hold has kept this sale from becoming an order.
    sales = [f for f in fills if (f["book"], f["symbol"], f["side"]) == ("abroad", "AAA", "sell")]
    assert [(sale["date"], sale["quantity"]) for sale in sales] == [("2024-05-15", "249")]


@of_format_2
def test_a_journal_in_pence_goes_on_in_pence(released):
    project, config = released.project, ("--config", "pence.toml")
    before = released.reports["status --config pence.toml"]
    for day in ("2024-03-18", "2024-03-19"):
        project("run", "--as-of", day, *config)
    after = project.json("status", *config)
    assert after["currency"] == before["currency"] == "GBp"
    for then, now in zip(before["books"], after["books"], strict=True):
        assert float(now["equity"]) == pytest.approx(float(then["equity"]), rel=0.05)
    [sale] = project.json("trades", "--from", "2024-03-18", "--to", "2024-03-18", *config)
    assert (sale["symbol"], sale["side"], sale["quantity"]) == ("GGG.L", "sell", "63")
    events = project.json("export", "events", "--symbol", "JJJ.L", *config)
    assert [event["kind"] for event in events] == ["buy", "delisting"]
    pinned = released.reports["compare --config pence.toml"]
    assert segments(project.json("compare", *config)) == segments(pinned)
    assert_books_equal_their_events(project.folder / "pence.db")


@of_format_1
def test_llm_2_would_ask_again(released):
    project, span = released.project, ("--from", "2024-03-14", "--to", "2024-04-04")
    project("backtest", *span)
    assert "up to 45 calls" in project("backtest", *span, "--book", "dice", exits=2).output


def test_its_backtests_paid_replies_are_not_asked_for_again(released):
    project, (first, last, books) = released.project, BACKTESTS[released.format]
    backtest = "backtest", "--from", first, "--to", last
    if "replies.db" in released.databases:
        (project.folder / "backtest.db").unlink()  # It has the replies too.
    project(*backtest)
    keep_its_strategies(released)
    project(*backtest, *(f"--book={book}" for book in books))  # A new call would ask first.
    trades = "trades --journal backtest.db"
    now, then = without_ids(project.json(*trades.split())), without_ids(released.reports[trades])
    assert as_in(then, now) == then


def test_those_replies_also_serve_a_renamed_book(released):
    keep_its_strategies(released)
    config = released.project.folder / "trader.toml"
    config.write_text(config.read_text().replace("[books.dice", "[books.renamed"))
    first, last, _ = BACKTESTS[released.format]
    results = Project.load().backtest(first, last, books="renamed")
    pinned = released.reports["decisions --journal backtest.db"]
    assert len(results.decisions()) == sum(decision["book"] == "dice" for decision in pinned) > 30


def test_those_replies_also_serve_a_backtest_in_python(released):
    keep_its_strategies(released)
    first, last, _ = BACKTESTS[released.format]
    results = Project.load().backtest(first, last, books="dice")
    pinned = released.reports["decisions --journal backtest.db"]
    assert len(results.decisions()) == sum(decision["book"] == "dice" for decision in pinned) > 30


def dump(path):
    with closing(sqlite3.connect(path)) as db:
        return db.execute("PRAGMA user_version").fetchone()[0], list(db.iterdump())


def test_a_backup_is_made_before_a_migration_and_not_otherwise(released):
    before = dump("trader.db")
    released.project("halt")
    backups = [dump(backup) for backup in released.project.folder.glob("trader.db-backup-*")]
    assert backups == ([before] if released.format < FORMAT else [])
    assert dump("trader.db")[0] == FORMAT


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
for last in count(int(sys.argv[1]), 8):
    os.mkdir(f"killed/{last}")
    shutil.copy("trader.db", f"killed/{last}")
    if os.fork() == 0:
        main(["halt", "--journal", f"killed/{last}/trader.db"], standalone_mode=True)
    if os.wait()[1] == 0:
        break
"""


@pytest.mark.skipif(sys.platform == "win32", reason="it forks the process that it kills")
@pytest.mark.parametrize(
    "first", [0, *(pytest.param(step, marks=pytest.mark.long) for step in range(1, 8))]
)
def test_it_survives_a_kill_at_each_step_of_the_migration(released, first):
    """Each case takes every eighth step."""
    project = released.project
    (project.folder / "killed").mkdir()
    script = [sys.executable, "-c", KILLED_AT_EACH_STEP, str(first)]
    subprocess.run(script, check=True, capture_output=True)
    journals = list(project.folder.glob("killed/*/trader.db"))
    assert len(journals) > 5
    before, trades = dump("trader.db"), released.reports["trades"]
    backups = [before] if released.format < FORMAT else []
    for journal in journals:
        assert (left := dump(journal))[0] == FORMAT or left == before
        project("halt", "--journal", journal)
        assert as_in(trades, project.json("trades", "--journal", journal)) == trades
        assert [dump(backup) for backup in journal.parent.glob("*backup*")] == backups


@pytest.mark.parametrize(
    ("journal_format", "damage"),
    [
        (1, "marks SET equity = '99158.p5' WHERE day = '2024-04-01'"),
        (1, "marks SET day = '2024-04-p1' WHERE day = '2024-04-01'"),
        (1, "days SET closes = substr(closes, 2) WHERE day = '2024-04-01'"),
        (1, "segments SET setup = replace(setup, 'limits', 'limhts')"),
        (1, "books SET state = substr(state, 2)"),
        (1, 'tickets SET ticket = replace(ticket, \'"day":"2\', \'"day":"r\')'),
        # These still read as numbers, so a migration must not give them a new checksum.
        (2, "marks SET equity = '31000.00' WHERE day = '2024-04-10'"),
        (2, "orders SET quantity = '1' || quantity"),
        (2, "positions SET stop = '1.0000'"),
        (2, "targets SET weight_pct = 40"),
        (2, "rates SET rate = '1.2'"),
        (2, "broker_orders SET quantity = '1' || quantity"),
        (2, "segments SET setup = replace(setup, 'limits', 'limhts')"),
    ],
)
def test_damage_in_it_is_named_and_not_migrated(released, damage):
    released.project.tamper(f"UPDATE {damage}")
    for command in ("compare", "halt"):
        assert "is damaged" in released.project(command, exits=2).stderr
    assert dump("trader.db")[0] == released.format
    assert not list(released.project.folder.glob("*backup*"))
