"""`trader daemon` keeps the exchange's hours, whatever the machine's clock does."""

import signal
import subprocess
import sys
from datetime import UTC, date, datetime, timedelta

import pytest

from support.alpaca_account import NEW_YORK
from support.floor import at
from trader_core.tools.daemon import Daemon, Schedule

AT_A_BROKER = Schedule("XNYS", timedelta(minutes=20), after_open=True)


def runs(start, end, *, schedule=AT_A_BROKER, faults=lambda number: False, jumps=()):
    """Return New York's time of each run. At the first time of each jump, it becomes the second."""
    now, made, jumps = start.astimezone(UTC), [], list(jumps)

    def sleep(seconds):
        nonlocal now
        now += timedelta(seconds=seconds)
        if jumps and now >= jumps[0][0]:
            now = jumps.pop(0)[1].astimezone(UTC)
        if now >= end:
            raise KeyboardInterrupt

    def run():
        made.append(f"{now.astimezone(NEW_YORK):%m-%d %H:%M}")
        return faults(len(made))

    Daemon(lambda: schedule, run, lambda text: None, lambda: now, sleep).serve()
    return made


def test_it_runs_after_each_open_and_close_and_knows_holidays_and_half_days():
    assert runs(at(date(2024, 7, 3), 8), at(date(2024, 7, 8), 10)) == [
        *("07-03 08:00", "07-03 09:35", "07-03 13:25"),
        *("07-05 09:35", "07-05 16:25", "07-08 09:35"),
    ]


def test_it_follows_the_change_to_summer_time():
    made = runs(at(date(2024, 3, 8), 15), at(date(2024, 3, 11), 17))
    assert made[1:] == ["03-08 16:25", "03-11 09:35", "03-11 16:25"]


def test_the_simulator_needs_no_run_after_the_open():
    simulated = Schedule("XNYS", timedelta(), after_open=False)
    made = runs(at(date(2024, 6, 3), 8), at(date(2024, 6, 4), 12), schedule=simulated)
    assert made == ["06-03 08:00", "06-03 16:05"]


@pytest.mark.parametrize(
    ("failing", "repeats"), [(1, ["17:05"]), (99, ["17:05", "17:20", "18:20", "20:20"])]
)
def test_a_run_with_faults_is_repeated_a_few_times(failing, repeats):
    made = runs(at(date(2024, 6, 3), 17), at(date(2024, 6, 4), 9), faults=lambda n: n <= failing)
    assert made == [f"06-03 {time}" for time in ("17:00", *repeats)]


def test_a_run_that_raises_is_repeated():
    def faults(number):
        if number == 1:
            raise OSError("made-up failure")

    assert len(runs(at(date(2024, 6, 3), 17), at(date(2024, 6, 4), 9), faults=faults)) == 2


def test_after_a_sleep_it_catches_up_with_one_run():
    asleep = at(date(2024, 6, 3), 12), at(date(2024, 6, 6), 11)
    made = runs(at(date(2024, 6, 3), 11), at(date(2024, 6, 6), 17), jumps=[asleep])
    assert made == ["06-03 11:00", "06-06 11:00", "06-06 16:25"]


def test_a_clock_that_is_set_back_misses_no_run():
    wrong = at(date(2025, 6, 3), 11)
    made = runs(wrong, at(date(2024, 6, 4), 10), jumps=[(wrong, at(date(2024, 6, 3), 12))])
    assert made[-2:] == ["06-03 16:25", "06-04 09:35"]


def test_it_reads_the_config_anew_for_each_run(floor, monkeypatch):
    floor.session(date(2024, 6, 3), AAA=100)
    config, now = floor.project.folder / "trader.toml", at(date(2024, 6, 3), 18)
    sound, edits = config.read_text(), []

    def sleep(seconds):
        nonlocal now
        now += timedelta(minutes=6)
        if not edits:
            floor.session(date(2024, 6, 4), AAA=100)
            now = at(date(2024, 6, 4), 18)
            edits.append(config.write_text("not toml"))
        elif len(edits) == 1:
            edits.append(config.write_text(sound + '\n[books.third]\nstrategy = "timetable"\n'))
        else:
            raise KeyboardInterrupt

    monkeypatch.setattr("trader_core.cli.trading.utc_now", lambda: now)
    monkeypatch.setattr("trader_core.tools.daemon.Daemon.__init__.__defaults__", (sleep,))
    said = floor.project("daemon").stdout
    assert said.index("Error:") < said.index("third") < said.index("Stopped.")


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGTERM to handle")
def test_sigterm_stops_it_cleanly(floor):
    floor.session(datetime.now(UTC).date() - timedelta(days=10), AAA=100)
    command = [sys.executable, "-m", "trader_core", "daemon"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, cwd=floor.project.folder, **pipes) as daemon:
        assert any(line.startswith("Next run") for line in daemon.stdout)
        daemon.send_signal(signal.SIGTERM)
        assert (daemon.stdout.read().splitlines()[-1], daemon.wait(30)) == ("Stopped.", 0)


def test_it_needs_consent_to_trade_real_money(floor):
    floor.configure(broker="paper = false")
    assert "--real-money" in floor.project("daemon", exits=2).stderr


def test_a_run_is_tried_even_if_the_schedule_cannot_be_read_so_that_it_notifies():
    schedules, tried = iter([AT_A_BROKER]), []

    def stop(seconds):
        raise KeyboardInterrupt

    now = at(date(2024, 6, 3), 17)
    Daemon(schedules.__next__, lambda: tried.append(now), print, lambda: now, stop).serve()
    assert tried == [now]
