"""A user's folder, worked on through the command line."""

import json
import sqlite3
import subprocess
import sys
from collections import defaultdict
from contextlib import closing
from decimal import Decimal
from textwrap import dedent

import pytest
from click.testing import CliRunner

from trader_core.cli import main
from trader_core.research import open_journal

FILES = '[data]\nbars = "files"\n\n[feeds.files]\nbars = "prices"\n'
RULE_BOOKS = """
[books.rsi]
strategy = "rsi_revert"
[books.bollinger]
strategy = "bollinger_revert"
[books.turtle]
strategy = "turtle"
"""
LLM_BOOK = '[books.llm]\nstrategy = "llm"\nmodel = "m"\n'
STAND_IN = '[models.m]\nprovider = "stand_in"\n'
_LIMITED = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({0}, {0}))"
_WITH_WORKERS = """
from trader_core.engine import processes
processes._BARS_WORTH_A_PROCESS, processes.cores = 0, lambda: 2
"""


class Project:
    def __init__(self, folder):
        self.folder = folder
        self.journal = folder / "trader.db"

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(dedent(text), encoding="utf-8")
        return path

    def configure(self, *parts):
        """The files feed on `prices`, unless the parts name another."""
        text = "\n".join(map(dedent, parts))
        self.write("trader.toml", text if "[data]" in text else f"{text}\n{FILES}")

    def prices(self, **bars_by_symbol):
        for symbol, bars in bars_by_symbol.items():
            rows = zip(bars.dates, *(column.tolist() for column in bars.columns()), strict=True)
            lines = ["Date,Open,High,Low,Close,Volume", *(",".join(map(str, row)) for row in rows)]
            self.write(f"prices/{symbol}.csv", "\n".join(lines) + "\n")

    def __call__(self, *arguments, exits=0, input=None):
        result = CliRunner().invoke(main, [*map(str, arguments)], input, catch_exceptions=False)
        assert result.exit_code in (exits if isinstance(exits, tuple) else [exits]), result.output
        return result

    def json(self, *arguments, exits=0):
        return json.loads(self(*arguments, "--json", exits=exits).stdout)

    def run(self, *days, exits=0):
        return [self("run", "--as-of", day, exits=exits) for day in days][-1]

    def spawn(self, *arguments, largest_file=None, with_workers=False):
        """With `largest_file`, a write past that many bytes fails, as on a full disk."""
        command = [sys.executable, "-m", "trader_core", *map(str, arguments)]
        prelude = _WITH_WORKERS if with_workers else ""
        if largest_file is not None:
            pytest.importorskip("resource", reason="this system cannot limit a file's size")
            prelude += _LIMITED.format(largest_file)
        if prelude:
            command[1:3] = ["-c", f"from trader_core.cli import main\n{prelude}\nmain()"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, cwd=self.folder, text=True, **pipes)

    def files(self):
        return {path: path.read_bytes() for path in self.folder.rglob("*") if path.is_file()}

    def tamper(self, statement, *values, journal=None):
        """Edit the journal behind trader's back, or read what is needed to do that."""
        with closing(sqlite3.connect(journal or self.journal)) as db, db:
            return db.execute(statement, values).fetchall()


def without_ids(records):
    """Records in an order and a form that do not depend on how they came to be written."""
    kept = [{k: v for k, v in r.items() if k not in ("id", "decision")} for r in records]
    return sorted(kept, key=lambda record: (record["date"], record["book"], record["symbol"]))


def assert_books_equal_their_events(path):
    results = open_journal(path)
    for book in results.status()["books"]:
        cash, held = Decimal(0), defaultdict(Decimal)
        for event in results.records("events", books=book["name"]):
            cash += Decimal(event["cash"])
            held[event["symbol"]] += Decimal(event["shares"])
        assert cash == Decimal(book["cash"])
        assert {symbol: shares for symbol, shares in held.items() if shares} == {
            position["symbol"]: Decimal(position["quantity"]) for position in book["positions"]
        }


def prompt_hashes(path):
    """By book, day and symbol, for each decision that a model was asked about."""
    results = open_journal(path)
    asking = [book["name"] for book in results.report(detail=False)["books"] if book["hindsight"]]
    stories = (results.why(d["id"]) for d in results.records("decisions", books=asking or None))
    return {(s["book"], s["date"], s["symbol"]): s["prompt_hash"] for s in stories if s["user"]}


def event_kinds(path, *books):
    return [event["kind"] for event in open_journal(path).records("events", books=books or None)]
