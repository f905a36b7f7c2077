"""A strategy or a guard that hangs costs only its own book, however and wherever it hangs."""

import re
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from support.scripts import BUY, fills
from trader_core import Guard, Strategy, within
from trader_core.testing import Scratch, flat_bars

needs_the_alarm = pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="there is no alarm")


@pytest.fixture
def over():
    """It is set when the test ends, which frees any thread that was abandoned."""
    event = threading.Event()
    yield event
    event.set()


def strategy(work, called="mine"):
    class Mine(Strategy):
        name, version = called, "1"

        def decide(self, moment):
            work(moment)
            return BUY

    return Mine


def guard(work):
    class Check(Guard):
        name, version = "check", "1"

        def review(self, moment, decision):
            work()
            return decision

    return Check


def configure(trader, *plugins, seconds=0.5, more="", symbols="A"):
    trader.bars.update({symbol: flat_bars(3) for symbol in symbols})
    trader.install(*plugins)
    trader.configure(f'{more}\n[books.a]\nstrategy = "mine"\ntimeout_seconds = {seconds}')


def on_a_thread(work):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


anywhere = pytest.mark.parametrize(
    "call", [lambda work: work(), on_a_thread], ids=["main", "other"]
)


def spins_in_two_handlers(over):
    caught = []
    while not over.is_set():
        try:
            while not over.is_set():
                try:
                    while not over.is_set():
                        pass
                except BaseException as error:
                    caught.append(error)
        except BaseException as error:
            caught.append(error)


def sleeps_and_suppresses(over):
    while not over.is_set():
        with suppress(BaseException):
            over.wait()


def raises_something_else(over):
    try:
        over.wait()
    except BaseException:
        raise ValueError("no luck") from None


def waits_with_a_longer_limit(over):
    within(600, over.wait)


@anywhere
@pytest.mark.parametrize(
    "hang",
    [
        spins_in_two_handlers,
        sleeps_and_suppresses,
        raises_something_else,
        waits_with_a_longer_limit,
    ],
)
def test_a_hang_is_named_and_the_next_book_decides(trader, over, call, hang):
    def hang_if_it_is_this_book(moment):
        hang(over)

    def free_the_core(moment):
        over.set()

    plugins = strategy(hang_if_it_is_this_book), strategy(free_the_core, "next")
    configure(trader, *plugins, more='live = "a"\n[books.b]\nstrategy = "next"')
    [problem] = call(trader.run).problems
    assert (problem.code, problem.book) == ("book_failed", "a")
    assert "mine@1 was stopped: no answer within 0.5 seconds" in problem.message
    assert [(d["book"], d["action"]) for d in trader.decisions()] == [("b", "buy")]


@needs_the_alarm
def test_a_regular_expression_that_holds_the_interpreter_is_stopped(trader):
    configure(trader, strategy(lambda moment: re.match("(a+)+b", "a" * 64)))
    assert [problem.code for problem in trader.run().problems] == ["book_failed"]
    assert signal.getitimer(signal.ITIMER_REAL) == (0, 0)


@anywhere
def test_the_limit_is_for_one_call(trader, call):
    configure(trader, strategy(lambda moment: time.sleep(0.25)), seconds=2, symbols="ABCDEFGHIJKL")
    assert call(trader.run).problems == []


@anywhere
def test_a_guard_that_hangs_when_the_strategy_asks_it_takes_the_blame(trader, over, call):
    plugins = strategy(lambda moment: moment.permissions), guard(over.wait)
    configure(trader, *plugins, seconds=1, more="[guards.check]")
    [problem] = call(trader.run).problems
    assert problem.code == "guard_failed"
    assert "check@1 was stopped" in problem.message


@anywhere
def test_asking_the_guards_again_and_again_hides_no_hang(trader, over, call):
    def keep_asking(moment):
        while not over.wait(0.05):
            assert moment.permissions

    configure(trader, strategy(keep_asking), guard(int), seconds=1, more="[guards.check]")
    assert [problem.code for problem in call(trader.run).problems] == ["book_failed"]


def test_a_guards_own_timeout_is_an_error_and_no_hang(trader, over):
    plugins = strategy(bool), guard(lambda: within(0.01, over.wait))
    configure(trader, *plugins, seconds=60, more="[guards.check]")
    [problem] = trader.run().problems
    assert "check@1 failed: no answer within 0.01 seconds" in problem.message


def test_progress_on_another_thread_hides_no_hang(trader, over, tmp_path_factory):
    busy, has_begun = Scratch(tmp_path_factory.mktemp("busy")), threading.Event()

    def keep_busy(moment):
        has_begun.set()
        while not over.wait(0.02):
            assert moment.permissions

    def hang(moment):
        has_begun.wait()
        over.wait()

    configure(busy, strategy(keep_busy), guard(int), seconds=600, more="[guards.check]")
    configure(trader, strategy(hang))
    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(busy.run)
        try:
            assert has_begun.wait(120)
            problems = trader.run().problems
        finally:
            over.set()
    assert [problem.code for problem in problems] == ["book_failed"]
    assert other.result().problems == []


@needs_the_alarm
def test_a_strategy_can_use_the_sqlite_connection_that_it_made_at_its_start(trader):
    class Mine(Strategy):
        name, version = "mine", "1"

        def __init__(self, config):
            super().__init__(config)
            self.db = sqlite3.connect(":memory:")

        def decide(self, moment):
            assert threading.current_thread() is threading.main_thread()
            return BUY._replace(reason=self.db.execute("SELECT 'Stored.'").fetchone()[0])

    configure(trader, Mine, seconds=60)
    assert trader.backtest() == []
    assert [side for _, side, _, _ in fills(trader)] == ["buy"]


@needs_the_alarm
def test_a_program_keeps_its_own_alarm(trader, over):
    def own_handler(number, frame):
        raise AssertionError("it rang early")

    configure(trader, strategy(lambda moment: over.wait()))
    before = signal.signal(signal.SIGALRM, own_handler)
    try:
        signal.alarm(3600)
        assert [problem.code for problem in trader.run().problems] == ["book_failed"]
        assert signal.getsignal(signal.SIGALRM) is own_handler
    finally:
        seconds_left = signal.alarm(0)
        signal.signal(signal.SIGALRM, before)
    assert seconds_left > 0


def test_abandoned_work_does_not_keep_the_process_alive():
    script = (
        "import threading, trader_core\n"
        "try: trader_core.within(0.01, threading.Event().wait)\n"
        "except TimeoutError as error: print(error)"
    )
    said = subprocess.check_output([sys.executable, "-c", script], text=True, timeout=120)
    assert said == "no answer within 0.01 seconds\n"
