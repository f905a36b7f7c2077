"""What trader reads and writes beside the journal: text, the cache, pages, CSV and .gitignore."""

import csv
import gzip
import io
import pickle
import random
import re
import shutil
import struct
import subprocess
import sys
import tracemalloc
from datetime import date

import numpy as np
import pytest

from support.http import Fault
from support.project import LLM_BOOK, RULE_BOOKS
from trader_core import read_text
from trader_core.market.cache import BarCache, Window
from trader_core.testing import answer, flat_bars, random_walk
from trader_plugins.feeds.files import FilesFeed

DAYS = [str(day) for day in flat_bars(10).dates]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("text", ["AT&T\u2122", "Nestl\u00e9\u2019s \u20ac5", "\u00a3", "a\n", ""])
def test_short_text_reads_as_it_was_written(tmp_path, caplog, text, encoding):
    (tmp_path / "short").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "short", 100) == text
    assert not caplog.records


@pytest.mark.parametrize(
    "key",
    [
        " . ".join("a" * 20_000),
        "\t.\t".join(["'a'"] * 20_000),
        ".".join([f'"{"a" * 45}"'] * 20_000),
        ".".join([r'"a\"b"'] * 20_000),
        "[" + " . ".join("a" * 20_000) + "]\nb",
    ],
    ids=["spaces", "tabs", "long parts", "escapes", "table"],
)
def test_a_config_key_of_endless_parts_is_refused_however_it_is_spelt(project, key):
    project.write("trader.toml", f"{key} = 1")
    assert "nested too deeply" in project("run", exits=2).stderr


@pytest.mark.parametrize("provider", ["anthropic", "openai"])
@pytest.mark.parametrize(("status", "zipped"), [(200, False), (200, True), (500, False)])
def test_reading_a_huge_reply_stops_at_a_cap(project, model, provider, status, zipped):
    project.prices(A=flat_bars(10))
    project.configure(model.table(provider=provider), LLM_BOOK)
    project.run(DAYS[0])
    body = b" " * 60_000_000
    headers = (("Content-Encoding", "gzip"),) * zipped
    model.fail(Fault(status, gzip.compress(body, 1) if zipped else body, headers=headers))
    tracemalloc.start()
    try:
        assert "larger than" in project.run(DAYS[1], exits=1).stderr
        assert tracemalloc.get_traced_memory()[1] < len(body) / 2
    finally:
        tracemalloc.stop()
    assert len(model.requests) == 2


def zeroed(data, close):
    head = data.index(b"\n") + 1
    return data[:head] + bytes(len(data) - head)


@pytest.mark.parametrize(
    "damage",
    [
        zeroed,
        lambda data, close: bytes(len(data)),
        lambda data, close: data.replace(struct.pack("d", close), struct.pack("d", close * 1.01)),
        lambda data, close: data.replace(b'"dividends": {}', b'"dividends": {"2020-01-07": 1}'),
        lambda data, close: data[:-48],
        lambda data, close: b"",
        lambda data, close: data.replace(b"<f8", b">f8"),
        lambda data, close: data.replace(b"[D]", b"[W]"),
        lambda data, close: pickle.dumps(close),
    ],
)
def test_a_damaged_cache_file_is_rebuilt(project, damage):
    bars = random_walk(10)
    project.prices(A=bars)
    project.configure('[models.m]\nprovider = "stand_in"', LLM_BOOK)
    project.run(DAYS[0])
    before = project.json("prompt", "A", "--as-of", DAYS[5])
    [cached] = project.folder.rglob("symbol-*.npy")
    sound = cached.read_bytes()
    cached.write_bytes(damage(sound, bars.close[5]))
    assert cached.read_bytes() != sound
    assert project.json("prompt", "A", "--as-of", DAYS[5]) == before
    project.run(DAYS[5])
    assert cached.read_bytes() == sound


def test_no_damage_to_a_cache_file_gives_other_bars(project):
    bars = random_walk(10)
    project.prices(A=bars)
    feed = FilesFeed(FilesFeed.Config(bars=project.folder / "prices"))
    cache, window = BarCache(feed, project.folder, writable=True), Window(*[date.min] * 3)

    def load():
        history = cache.history("A", window)
        return history.bars.dates.tolist(), np.array(history.bars.columns()).tolist(), history.basis

    expected = load()
    [cached] = project.folder.rglob("symbol-*.npy")
    sound, draw = cached.read_bytes(), random.Random(0)
    for at in [*range(sound.index(b"\n") + 1), *draw.sample(range(len(sound)), 30)]:
        flipped = bytearray(sound)
        flipped[at] ^= 1 << draw.randrange(8)
        cached.write_bytes(sound[:at] if at % 8 == 7 else flipped)
        assert load() == expected


def test_numpy_can_map_a_cache_file_into_memory(project):
    bars = random_walk(10)
    project.prices(A=bars)
    project.configure(RULE_BOOKS)
    project.run(DAYS[0])
    [cached] = project.folder.rglob("symbol-*.npy")
    record = np.load(cached, mmap_mode="r")
    assert record["dates"].tolist() == bars.dates.tolist()
    assert np.allclose(record["columns"], bars.columns())
    assert record["columns"].ctypes.data % 8 == record["dates"].ctypes.data % 8 == 0


def test_cache_files_of_earlier_versions_are_deleted(project):
    cache = project.folder / ".trader-cache"
    for name in ("old/symbol-A.bars", "old/symbol-B.bars-draft7", "x/symbol-A.bars", "x/notes"):
        (cache / name).parent.mkdir(parents=True, exist_ok=True)
        (cache / name).write_text("old")
    project.prices(A=flat_bars(10))
    project.configure(RULE_BOOKS)
    project.run(DAYS[0])
    assert {path.name for path in cache.glob("*/*")} == {"symbol-A.npy", "notes"}
    assert not (cache / "old").exists()


def test_no_cache_file_has_a_name_that_windows_reserves(project):
    symbols = ["CON", "PRN", "AUX", "NUL.L", "COM1"]
    rows = [f"{symbol},{DAYS[0]},9,9,9,9,1" for symbol in symbols]
    project.write("prices", "\n".join(["Symbol,Date,Open,High,Low,Close,Volume", *rows]))
    project.configure('[universe.markets]\n"NUL.L" = { currency = "USD" }', RULE_BOOKS)
    project.run(DAYS[0])
    stems = [path.name.split(".")[0].upper() for path in project.folder.rglob("symbol-*.npy")]
    assert len(stems) == len(symbols)
    assert not any(re.fullmatch(r"CON|PRN|AUX|NUL|COM\d|LPT\d", stem) for stem in stems)


def test_csv_is_utf_8_with_quoted_text_whatever_the_locale(project, model, monkeypatch):
    reason = "ok;=1+1;\u65e5\u672c"
    model.script = lambda user: answer("hold", reason=reason)
    project.prices(A=flat_bars(10))
    project.configure(model.table(), LLM_BOOK)
    project.run(DAYS[0])
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    command = [sys.executable, "-m", "trader_core", "decisions", "--csv"]
    text = subprocess.run(command, capture_output=True, check=True).stdout.decode()
    assert f',"{reason}",' in text
    assert [row["reason"] for row in csv.DictReader(io.StringIO(text))] == [reason]


def test_a_page_that_cannot_be_finished_leaves_the_old_one(project):
    project.prices(A=random_walk(10))
    project.configure(RULE_BOOKS)
    project.run(*DAYS[:3])
    project("compare", "--html", "report.html")
    before = project.files()
    process = project.spawn("compare", "--html", "report.html", largest_file=40_000)
    assert "report.html: File too large" in process.communicate()[1]
    assert (process.returncode, project.files()) == (2, before)


@pytest.mark.skipif(not shutil.which("git"), reason="there is no git on the PATH")
@pytest.mark.parametrize("existing", ["build/", "build/\r\n.env\r\n!.env\r\n"])
def test_init_adds_its_files_to_a_gitignore_that_exists(project, existing):
    subprocess.run(["git", "init", "--quiet"], check=True)
    (project.folder / ".gitignore").write_bytes(existing.encode())
    project("init")
    private = [".env", "build/x", ".trader-cache/x", "trader.db", "trader.db-wal", "trader.db.lock"]
    command = ["git", "check-ignore", *private, "trader.toml", "uv.lock"]
    assert subprocess.run(command, capture_output=True, text=True).stdout.split() == private
