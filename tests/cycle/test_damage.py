"""Damaged journals, full disks, read-only folders and killed backtests."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
import threading
import time

import pytest

from support.floor import at, run_at
from support.project import LLM_BOOK, RULE_BOOKS, STAND_IN, Project
from trader_core.testing import answer, random_walk

BARS = {symbol: random_walk(70, seed=seed) for seed, symbol in enumerate("AB")}
DAYS = [str(day) for day in BARS["A"].dates[-10:]]
REPORTS = [["status"], ["compare"], ["trades"], ["export", "positions"]]


@pytest.fixture
def running(project):
    project.prices(**BARS)
    project.configure('live = "llm"\n[limits]\nstop_loss_pct = 5', STAND_IN, LLM_BOOK, RULE_BOOKS)
    project.run(*DAYS[:5])
    return project


@pytest.mark.parametrize("missing", [1, 100, 16_384, 100_000])
def test_a_journal_that_lacks_its_end_names_the_backup_which_then_runs(running, missing):
    trades = running.json("trades")
    running.journal.write_bytes(running.journal.read_bytes()[:-missing])
    for command in [*REPORTS, ["run", "--as-of", DAYS[5]], ["why", 1], ["halt"]]:
        message = running(*command, exits=2).stderr
        assert "is damaged" in message
        assert f"trader.db-backup-{DAYS[4]}" in message
    assert "is damaged" in str(running.json("doctor", exits=1)["checks"])
    shutil.copy(f"trader.db-backup-{DAYS[4]}", running.journal)
    assert running.json("trades") == trades
    running.run(DAYS[5])


def test_the_last_three_days_have_a_backup(running):
    assert sorted(path.name[-10:] for path in running.folder.glob("*backup*")) == DAYS[2:5]


def write_the_same_journal(project):
    """Leave the bytes of a journal that depend on nothing but the versions of the libraries."""
    project.prices(**BARS)
    limits = "[limits]\nstop_loss_pct = 5\n[guards.trailing_stop]\npct = 4"
    project.configure('live = "llm"', limits, STAND_IN, LLM_BOOK, RULE_BOOKS)
    for day in BARS["A"].dates[-10:-5].tolist():
        run_at(project.folder, at(day, 18))
    project.tamper("UPDATE calls SET seconds = 0.25")
    project.tamper("VACUUM INTO 'same.db'")  # Replies fill their rows in the order of arrival.
    data = (project.folder / "same.db").replace(project.journal).read_bytes()
    assert all(money(project))
    return data


def money(project):
    """Return each table of money, or None where the command says that the journal is damaged."""
    tables = []
    for kind in ("trades", "positions", "equity"):
        result = project("export", kind, "--json", exits=(0, 2))
        if result.exit_code:
            assert (result.stderr.count("Error:"), "damaged" in result.stderr) == (1, True)
            tables.append(None)
        else:
            tables.append([row | {"decision": None} for row in json.loads(result.stdout)])
    return tables


def assert_a_message_or_the_same_money(project, sound, where):
    """Return whether the damage was noticed. A traceback fails the test too."""
    found = money(project)
    assert [table or then for table, then in zip(found, sound, strict=True)] == sound, where
    assert [] not in found, where
    project("compare", exits=(0, 2))
    return None in found


def test_the_journal_whose_bits_are_flipped_is_always_the_same(tmp_path, monkeypatch):
    journals = []
    for name in ("one", "other"):
        (folder := tmp_path / name).mkdir()
        monkeypatch.chdir(folder)
        journals.append(write_the_same_journal(Project(folder)))
    assert journals[0] == journals[1]


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.long) for n in range(1, 8))]
)
def test_a_flipped_bit_is_a_message_or_changes_no_money(project, seed):
    data, rng = write_the_same_journal(project), random.Random(seed)
    sound, noticed = money(project), 0
    for place in rng.sample([place for place, byte in enumerate(data) if byte], 150):
        flipped = bytes([data[place] ^ 1 << rng.randrange(8)])
        project.journal.write_bytes(data[:place] + flipped + data[place + 1 :])
        noticed += assert_a_message_or_the_same_money(project, sound, place)
    assert 20 < noticed < 130


@pytest.mark.parametrize("table", ["runs", "events", "decisions", "calls", "code", "guard_changes"])
def test_a_garbled_text_in_any_column_is_a_message_or_changes_no_money(project, table):
    """These tables have no checksums, and flipped bits would seldom hit each of their columns."""
    data, sound = write_the_same_journal(project), money(project)
    columns = project.tamper("SELECT name FROM pragma_table_info(?) WHERE type = 'TEXT'", table)
    for (column,) in columns:
        project.journal.write_bytes(data)
        last = f"SELECT max(rowid) FROM {table} WHERE {column} NOTNULL"
        project.tamper(
            f"UPDATE {table} SET {column} = 'p' || substr({column}, 2) WHERE rowid = ({last})"
        )
        assert_a_message_or_the_same_money(project, sound, column)
        project("status", exits=(0, 2))
    assert len(columns) > 2


@pytest.mark.parametrize(
    "damage",
    [
        "runs SET finished = replace(finished, 'T', 'U')",
        "runs SET finished = replace(finished, '+00', '+0p') WHERE id = 1",
        "runs SET problems = '[' WHERE id = 1",
        "calls SET day = replace(day, '-', '/')",
        "decisions SET stop = replace(stop, '.', ',')",
        "events SET kind = 'bux' WHERE kind = 'buy'",
        "events SET fee = fee || ' '",
    ],
)
def test_a_value_that_is_not_as_it_is_written_is_named(running, damage):
    running.tamper(f"UPDATE {damage}")
    for command in (["compare"], ["status"], ["run", "--as-of", DAYS[5]]):
        assert "is damaged" in running(*command, exits=2).stderr


@pytest.mark.parametrize("key", ["equity", "cash"])
def test_one_altered_digit_of_money_is_noticed(running, key):
    amount = running.json("status")["books"][0][key].encode()
    altered = amount[:2] + bytes([amount[2] ^ 1]) + amount[3:]
    running.journal.write_bytes(running.journal.read_bytes().replace(amount, altered))
    assert "is damaged" in running.run(DAYS[5], exits=2).stderr


def kill_a_run(project):
    """Leave a commit in the write-ahead log."""
    script = (
        "import os, sqlite3; db = sqlite3.connect('trader.db'); db.execute('VACUUM'); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    (project.folder / "trader.db-shm").unlink()


@pytest.mark.parametrize("killed", [False, True])
def test_reports_work_on_a_full_disk(running, killed):
    expected = [running(*command, "--json").stdout for command in REPORTS[:2]]
    if killed:
        kill_a_run(running)
    processes = [running.spawn(*command, "--json", largest_file=0) for command in REPORTS[:2]]
    assert [process.communicate() for process in processes] == [(text, "") for text in expected]


@pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux's permissions")
@pytest.mark.parametrize("killed", [False, True])
def test_reports_work_in_a_read_only_folder(running, killed):
    as_a_user = ["setpriv", "--bounding-set=-dac_override"] * (os.geteuid() == 0)
    if as_a_user and not shutil.which("setpriv"):
        pytest.skip("root may write anywhere, and there is no setpriv to give that up")
    expected = [running(*command, "--json").stdout for command in REPORTS[:2]]
    if killed:
        kill_a_run(running)
    for path in [*running.folder.glob("trader.db*"), running.folder]:
        path.chmod(0o555)
    try:
        before = running.files()
        for command, text in zip(REPORTS, expected, strict=False):
            words = [*as_a_user, sys.executable, "-m", "trader_core", *command, "--json"]
            result = subprocess.run(words, capture_output=True, text=True)
            assert (result.stdout, result.stderr) == (text, "")
        assert running.files() == before
    finally:
        running.folder.chmod(0o755)


def test_halt_works_at_once_during_a_dry_run(project, model):
    project.prices(**BARS)
    project.configure(model.table(), LLM_BOOK)
    project.run(DAYS[0])
    asked, release = threading.Event(), threading.Event()
    model.script = lambda user: asked.set() or (release.wait(60) and answer("hold"))
    dry_run = project.spawn("run", "--as-of", DAYS[1], "--dry-run")
    try:
        assert asked.wait(60)
        project("halt")
    finally:
        release.set()
        dry_run.communicate()
    assert (dry_run.returncode, bool(project.json("status")["halted"])) == (0, True)


STALLS = """
import os, time
from pathlib import Path
from trader_core import Decision, Strategy, hookimpl

class Stalls(Strategy):
    name, version = "stalls", "1"

    def decide(self, moment):
        if len(moment.book.curve) < 2:  # The checks before the backtest.
            return Decision("hold", "")
        Path("draft").write_text(str(os.getpid()))
        Path("draft").rename("stalled")
        time.sleep(120)

@hookimpl
def trader_strategies():
    return [Stalls]
"""
LARGE = ("backtest", "--from", "2020-01-01", "--to", "2024-12-31")


@pytest.fixture
def large(project, monkeypatch, tmp_path_factory):
    """A finished backtest, too large for SQLite to keep in memory."""
    project.prices(**{f"S{number}": random_walk(1250, seed=number) for number in range(170)})
    project.write("stalls.py", STALLS)
    project.configure('plugins = ["stalls.py"]', RULE_BOOKS, '[books.stalls]\nstrategy = "stalls"')
    project(*LARGE, "--book", "rsi")
    project.temporary = tmp_path_factory.mktemp("temporary")
    monkeypatch.setenv("TMPDIR", str(project.temporary))
    return project


@pytest.mark.parametrize("books", [["--book", "turtle"], ["--book", "rsi", "--book", "turtle"]])
def test_a_full_folder_is_named_and_the_old_results_stay(large, books):
    before = large.files()
    process = large.spawn(*LARGE, *books, largest_file=1_000_000, with_workers=True)
    message = process.communicate()[1]
    assert message.startswith(f"Error: The temporary folder {large.temporary} ")
    assert (process.returncode, large.files(), list(large.temporary.iterdir())) == (2, before, [])


@pytest.mark.skipif(sys.platform == "win32", reason="it has no SIGKILL")
@pytest.mark.parametrize("victim", ["the command", "a book's process"])
def test_a_killed_backtest_leaves_the_old_results_and_nothing_else(large, victim):
    before, stalled = large.files(), large.folder / "stalled"
    process = large.spawn(*LARGE, "--book", "turtle", "--book", "stalls", with_workers=True)
    while not stalled.exists() and process.poll() is None:
        time.sleep(0.02)
    os.kill(process.pid if victim == "the command" else int(stalled.read_text()), signal.SIGKILL)
    message = process.communicate(timeout=55)[1]
    assert victim == "the command" or (process.returncode, "stalls died" in message) == (2, True)
    stalled.unlink()
    assert (large.files(), list(large.temporary.iterdir())) == (before, [])
    large(*LARGE, "--book", "rsi")
