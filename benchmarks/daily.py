"""One day's run with a model, and the time to start."""

import json
import os
import shutil
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import date
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

from made_up import write_prices
from measuring import TRADER, Result, medians, seconds
from trader_core.journal.file import writing

SYMBOLS, AT_ONCE, DECISIONS = 100, 8, 100_000
CONFIG = """
live = "llm"
[universe]
benchmark = "S0000"
[data]
bars = "files"
news = "made_up_news"
[feeds.files]
bars = "prices"
[limits]
stop_loss_pct = 10
[books.llm]
strategy = "llm"
model = "m"
[models.m]
concurrency = 8
"""


def configure(folder: Path, model: str) -> None:
    plugin = Path(__file__).resolve().with_name("made_up_news.py")
    (folder / "trader.toml").write_text(f"plugins = ['{plugin}']\n{CONFIG}{model}")


class _OneSecondModel(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        time.sleep(1)
        text = json.dumps({"action": "hold", "confidence": 0.5, "reason": "Scripted."})
        body = json.dumps({"content": [{"type": "text", "text": text}], "stop_reason": "end_turn"})
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def _serving() -> Iterator[str]:
    ThreadingHTTPServer.request_queue_size = 64
    with ThreadingHTTPServer(("127.0.0.1", 0), _OneSecondModel) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def _first_run(folder: Path, day: date) -> float:
    (folder / "empty.db").unlink(missing_ok=True)
    return seconds(folder, TRADER, "run", "--as-of", day, "--journal", "empty.db")


def slow_model(folder: Path, options: Namespace) -> Iterator[Result]:
    days = write_prices(folder, SYMBOLS, 500)
    with _serving() as url:
        configure(folder, f'provider = "anthropic"\nmodel = "scripted"\nbase_url = "{url}"')
        [taken] = medians(options.repeats, [partial(_first_run, folder, days[-1])])
    ideal = -(-SYMBOLS // AT_ONCE)
    yield Result("100 symbols, a 1 s model, 8 at once", taken, ideal, "s", 1.4)


def large_journal(folder: Path, options: Namespace) -> Iterator[Result]:
    """The stand-in answers at once, so that nothing hides the journal's share of the time."""
    days = write_prices(folder, SYMBOLS, 300 + DECISIONS // SYMBOLS + 1)
    configure(folder, 'provider = "stand_in"')
    if not (folder / "backtest.db").exists():
        seconds(folder, TRADER, "backtest", "--from", days[300], "--to", days[-2], "--book", "llm")
    with writing(folder / "backtest.db") as journal:
        journal.header = replace(journal.header, kind="run")
        journal.commit()
        decisions = len(journal.decisions.by_call())

    def next_run() -> float:
        shutil.copy(folder / "backtest.db", folder / "trader.db")
        os.sync()
        return seconds(folder, TRADER, "run", "--as-of", days[-1])

    next_run()  # It makes the week's backup, which the other runs of the week do not.
    full, empty = medians(options.repeats, [next_run, partial(_first_run, folder, days[-1])])
    label = f"`run` after {decisions:,} decisions, against none"
    yield Result(label, full, empty, "s", 1.2)
    size = (folder / "backtest.db").stat().st_size / decisions / 1024
    yield Result("Stored for each", size, 4, "KB", 1)


def help_time(folder: Path, options: Namespace) -> Iterator[Result]:
    folder.mkdir(parents=True, exist_ok=True)
    imports = partial(
        seconds, folder, sys.executable, "-c", "import numpy, pydantic, click, pluggy"
    )
    ours, theirs = medians(
        5 * options.repeats, [partial(seconds, folder, TRADER, "--help"), imports]
    )
    yield Result("`trader --help`, against four imports", ours, theirs, "s", 2)
