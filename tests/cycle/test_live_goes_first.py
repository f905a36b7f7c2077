"""Nothing that a shadow does holds up the live book's orders."""

import threading
import time

import pytest

from trader_core import Guard, ModelStrategy, Section, Study
from trader_core.testing import answer, flat_bars

PATIENCE = 25
CONFIG = """
live = "llm"
[budget]
daily_calls = {cap}
[models.scripted]
provider = "scripted"
[models.other]
provider = "scripted"
[books.llm]
strategy = "llm"
model = "scripted"
sections = ["prices"]
[books.shadow]
strategy = "slow"
model = "other"
sections = ["slow_block", "limits"]
guards = {{ slow_guard = {{}} }}
[sections.slow_block]
timeout_seconds = 60
"""


def run_with_a_slow(trader, part, cap):
    """Return whether the live orders were placed while that part of the shadow was still busy.

    The live model is slow enough for the core to start on the shadow meanwhile.
    """
    asked, begun, placed = threading.Event(), threading.Event(), []

    def dawdle(where):
        if where == part and asked.is_set() and not begun.is_set():
            begun.set()
            give_up = time.monotonic() + PATIENCE
            while not trader.decisions("llm") and time.monotonic() < give_up:
                time.sleep(0.05)
            placed.append("pending" in [d["outcome"] for d in trader.decisions("llm")])

    class Slow(ModelStrategy):
        name, version = "slow", "1"

        def instructions(self):
            dawdle("instructions")
            return "The shadow asks."

        def study(self, bars):
            dawdle("study")
            return Study({})

    class SlowBlock(Section):
        name, version, samples = "slow_block", "1", ({},)

        def gather(self, context):
            dawdle("gather")
            return {}

        def render(self, facts):
            dawdle("render")
            return "Here."

    class SlowGuard(Guard):
        name, version = "slow_guard", "1"

        def review(self, moment, decision):
            dawdle("guard")
            return decision

    def script(request):
        if request.system != "The shadow asks.":
            asked.set()
            begun.wait(10)
        return answer("buy")

    trader.bars.update({symbol: flat_bars(2) for symbol in "ABCDE"})
    trader.model.script = script
    trader.install(Slow, SlowBlock, SlowGuard)
    trader.configure(CONFIG.format(cap=cap))
    trader.run()
    return placed == [True]


def served(trader, book):
    return [d["symbol"] for d in trader.decisions(book) if not d["fault"]]


@pytest.mark.parametrize("part", ["gather", "render", "study", "instructions", "guard"])
def test_the_live_orders_do_not_wait_for_a_shadow_with_another_model(trader, part):
    assert run_with_a_slow(trader, part, cap=300)
    assert served(trader, "llm") == served(trader, "shadow") == list("ABCDE")
    assert len(trader.model.requests) == 10
    assert "Here." in trader.why(trader.decisions("shadow")[0]["id"])["user"]


def test_the_daily_cap_stays_fair_meanwhile(trader):
    assert run_with_a_slow(trader, "gather", cap=7)
    assert served(trader, "llm") == served(trader, "shadow") == list("ABC")
    assert len(trader.model.requests) == 6
