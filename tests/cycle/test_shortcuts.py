"""What is done in bulk or kept for later gives what the plain way gives."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.project import RULE_BOOKS
from support.sweeps import FIRST, LAST, project_on, walks
from trader_core import Decision, History, Section, Settings, Strategy, Study
from trader_core.indicators import bollinger, highest, lowest, ratio
from trader_core.testing import random_walk

DAYS = 420


class Remembering(Strategy):
    """Its outlook is a sum over all the bars that it has been shown."""

    name, version = "remembering", "1"

    class Config(Settings):
        bars_back: int = 300

    @property
    def warmup(self):
        return self.config.bars_back

    def study(self, bars):
        whole = bars.open + 2 * bars.high + 3 * bars.low + 4 * bars.close + bars.volume / 1e6
        never = np.zeros(len(bars), bool)
        return Study({"outlook": np.cumsum(whole)}, entries=never, exits=never)


@settings(max_examples=12)
@given(
    st.dictionaries(
        st.integers(1, DAYS - 1), st.sampled_from([0.1, 0.37, "split"]), min_size=1, max_size=12
    )
)
def test_each_day_sees_the_bars_as_they_were_adjusted_then(tmp_path_factory, events):
    bars = random_walk(DAYS)
    splits = {row: 1.1 for row, event in events.items() if event == "split"}
    dividends = {row: event for row, event in events.items() if event != "split"}
    dated = ({bars.day(row): value for row, value in one.items()} for one in (splits, dividends))
    market = {"A": History(bars, "as_traded", *dated)}
    book, folder = {"strategy": "remembering"}, tmp_path_factory.mktemp("project")
    results = project_on(market, folder, book, plugins=[Remembering]).backtest(FIRST, LAST)

    def seen_on(row):
        start = max(max((at for at in events if at <= row), default=0) - 300, 0)
        prices, volume = np.array(bars.columns()[:4]), bars.volume.copy()
        for at in (at for at in events if at <= row):
            prices[:, :at] *= 1 / splits.get(at, 1) - dividends.get(at, 0) / bars.close[at - 1]
            volume[:at] *= splits.get(at, 1)
        return ([1, 2, 3, 4] @ prices + volume / 1e6)[start : row + 1].sum()

    expected = [seen_on(row) for row in range(DAYS)]
    assert results.outlooks()["outlook"].tolist() == pytest.approx(expected, rel=1e-9)


@given(st.lists(st.sampled_from([0.01, 0.1, 0.3, 7.7, 1e5]), min_size=1, max_size=5), st.booleans())
def test_flat_prices_have_no_band_whatever_came_before(levels, late):
    close = np.concatenate([[np.nan] * late, random_walk(50).close, np.repeat(levels, 25)])
    band = bollinger(close, 20)
    flat = highest(close, 20) == lowest(close, 20)
    assert flat.sum() >= 6
    assert ((band.upper == band.lower) == flat).all()
    assert np.isnan(ratio(close, band.upper - band.lower)[flat]).all()


def test_a_long_table_has_a_line_for_each_row_and_no_escape(project):
    project.prices(**walks(0, 12, 400))
    project.configure(RULE_BOOKS)
    project("backtest", "--from", FIRST, "--to", LAST)
    reason = "Wide \u4e2d, \x1b[31mred\x7f and\nbroken"
    project.tamper("UPDATE decisions SET reason = ?", reason, journal="backtest.db")
    listing = ("decisions", "--journal", "backtest.db", "--last", 250)
    head, _, *lines = project(*listing).stdout.splitlines()
    printed = project(*listing, "--json").stdout
    assert len(lines) == 250
    assert [int(line.split()[0]) for line in lines] == [one["id"] for one in json.loads(printed)]
    assert {line[head.index("Reason") :] for line in lines} == {"Wide \u4e2d, [31mred and broken"}
    assert printed.replace("\n", "").isprintable()
    assert printed.isascii()
    assert json.loads(printed)[0]["reason"] == reason


@pytest.mark.skipif(sys.platform != "linux", reason="only there does XDG name the cache folder")
def test_the_kept_calendar_is_the_librarys_and_damage_is_mended(tmp_path):
    script = (
        "import sys; from trader_core.testing import flat_bars;"
        "print(flat_bars(600).dates.tolist(), 'exchange_calendars' in sys.modules)"
    )

    def days(folder=tmp_path):
        variables = {**os.environ, "XDG_CACHE_HOME": str(folder)}
        said = subprocess.check_output([sys.executable, "-c", script], env=variables, text=True)
        return said.rsplit(maxsplit=1)

    built, was_imported = days()
    assert (was_imported, days()) == ("True", [built, "False"])
    [file] = Path(tmp_path, "trader").iterdir()
    data = bytearray(file.read_bytes())
    data[len(data) // 4] ^= 1
    file.write_bytes(data)
    assert days() == days(folder=file) == [built, "True"]


def test_a_slow_section_is_gathered_for_several_symbols_at_once(trader):
    meeting = threading.Barrier(4, timeout=25)

    class Meeting(Section):
        name, version, samples = "meeting", "1", ({"met": True},)

        def gather(self, context):
            return {"met": meeting.wait() >= 0}

        def render(self, facts):
            return f"Met: {facts['met']}"

    trader.bars.update(walks(0, 4, 30))
    trader.install(Meeting)
    trader.configure('[books.llm]\nstrategy = "llm"\nmodel = "scripted"\nsections = ["meeting"]')
    trader.run()
    assert ["Met: True" in trader.why(d["id"])["user"] for d in trader.decisions()] == [True] * 4


@pytest.mark.skipif(not hasattr(signal, "alarm"), reason="this system has no alarm")
def test_a_strategy_that_cancels_the_alarm_is_still_stopped_when_it_hangs(trader):
    class Meddling(Strategy):
        name, version = "meddling", "1"

        def decide(self, moment):
            if len(moment.book.curve) == 5:
                signal.alarm(0)
            if len(moment.book.curve) == 9:
                time.sleep(60)
            return Decision("hold", "Waiting.")

    trader.bars["A"] = random_walk(20)
    trader.install(Meddling)
    trader.configure('[books.main]\nstrategy = "meddling"\ntimeout_seconds = 3')
    assert ["was stopped" in problem.message for problem in trader.backtest()] == [True]


def test_reading_the_kept_calendar_is_not_held_against_a_plugin(project):
    subprocess.run([sys.executable, "-c", "import trader_core.testing as t; t.flat_bars()"])
    [checked] = json.loads(project.spawn("check", "turtle", "--json").communicate()[0])
    assert checked["passed"] is True


def test_a_study_gets_the_strategys_attributes_wherever_they_are_kept(trader):
    class Slotted(Strategy):
        __slots__ = ("__level", "never_set")
        name, version = "slotted", "1"

        def __init__(self, config):
            super().__init__(config)
            self.__level, self.step = 7, 2

        def __getstate__(self):
            raise TypeError("it cannot be pickled")

        def study(self, bars):
            self.__level += self.step
            return Study({"level": np.full(len(bars), self.__level)})

        def decide(self, moment):
            return Decision("buy", f"{moment['level']} and {self.__level}")

    trader.bars["A"] = random_walk(5)
    trader.install(Slotted)
    trader.configure('[books.main]\nstrategy = "slotted"')
    assert trader.run().problems == []
    assert [decision["reason"] for decision in trader.decisions()] == ["9.0 and 7"]
