"""Whatever an agent does, the caps hold, a kill loses one call, and a failure buys nothing."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.agents import BARS, DAYS, RANGE, write_agent
from support.http import Fault
from support.project import Project as Folder
from trader_core import Model, ModelSettings, Price, Reply, ServiceError
from trader_core.research import Project
from trader_core.testing import answer, call_tool
from trader_plugins.strategies.llm import LlmStrategy

STEPS = ["ask", "judge", "fan out", "tool", "loop", "raise", "fail", "cut"]
FAILING = {"loop", "raise", "fail", "cut"}
COSTS = {"m": Decimal("0.01"), "judge": Decimal("0.05")}
plans = st.fixed_dictionaries({s: st.lists(st.sampled_from(STEPS), max_size=4) for s in BARS})


def look_up() -> str:
    """Return a fact."""
    return "A fact."


def project_of(folder, plan, billed, **budget):
    """The agent takes each symbol's steps, hides every error that it can, and then buys."""

    class Billing(Model):
        name, version, Config, takes_tools = "billing", "1", ModelSettings, True

        def ask(self, request):
            if request.system == "fail":
                raise ServiceError("Made up.")
            billed.append(COSTS[self.config.model])
            reply = call_tool("look_up") if request.tools and not request.later else Reply("Fine.")
            ending = "max_tokens" if request.system == "cut" else reply.stop_reason
            return Reply(reply.text, ending, 0, 1000, tool_calls=reply.tool_calls)

        def price(self):
            return Price(Decimal(0), COSTS[self.config.model] * 1000)

    class Wilful(LlmStrategy):
        name, version = "wilful", "1"

        def advise(self, chat):
            for step in plan[chat.symbols[0]]:
                if step == "raise":
                    raise RuntimeError
                with suppress(Exception), ThreadPoolExecutor() as pool:
                    list(
                        pool.map(lambda n: chat.ask("part", n), "abc" if step == "fan out" else "")
                    )
                    model, tools = "judge" if step == "judge" else "m", [look_up] * (step == "tool")
                    while chat.ask(step, chat.prompt, model=model, tools=tools) and step == "loop":
                        pass
            return answer("buy")

    Folder(folder).prices(**BARS)
    book = {"strategy": "wilful", "model": "m", "models": ["judge"], "sections": ["prices"]}
    config = {
        "data": {"bars": "files"},
        "feeds": {"files": {"bars": "prices"}},
        "models": {n: {"provider": "billing", "model": n, "max_tokens": 1000} for n in COSTS},
        "books": {"mine": {**book, "max_calls": 16}},
        "budget": budget,
    }
    return Project(config, folder=folder, plugins=[Billing, Wilful])


@settings(max_examples=25)
@given(plan=plans, calls=st.integers(0, 70), cents=st.integers(0, 30) | st.just(5000))
def test_a_runs_caps_hold_and_a_failure_opens_nothing(tmp_path_factory, plan, calls, cents):
    billed, dollars = [], Decimal(cents) / 100
    folder = tmp_path_factory.mktemp("run")
    project = project_of(folder, plan, billed, daily_calls=calls, daily_cost=dollars)
    for _ in range(2):
        project.run(DAYS[-1])
    assert len(billed) <= calls
    assert sum(billed) <= dollars + max(COSTS.values())
    for decision in project.results().records("decisions"):
        has_failed = bool(FAILING & set(plan[decision["symbol"]]))
        assert (decision["action"] == "buy") == (decision["fault"] is None)
        assert bool(decision["fault"]) == has_failed or decision["fault"] == "spending_cap"


@settings(max_examples=12)
@given(plan=plans, cents=st.integers(6, 30))
def test_max_cost_holds_and_a_resumed_backtest_pays_nothing_twice(tmp_path_factory, plan, cents):
    def backtest(folder, billed, **options):
        project = project_of(folder, plan, billed)
        return project.backtest(
            *DAYS[-2:], books="mine", confirm=lambda _: True, warn=False, **options
        )

    at_once, in_parts, folder = [], [], tmp_path_factory.mktemp("parts")
    whole = backtest(tmp_path_factory.mktemp("whole"), at_once)
    resumed, dollars = None, Decimal(cents) / 100
    while resumed is None or resumed.unfinished:
        before = sum(in_parts)
        resumed = backtest(folder, in_parts, max_cost=dollars)
        assert sum(in_parts) - before <= dollars + max(COSTS.values())
    assert sum(in_parts) == sum(at_once)
    assert resumed.equity().equals(whole.equity())


@pytest.mark.parametrize(
    "fatal", [2, 5, *(pytest.param(n, marks=pytest.mark.long) for n in (1, 3, 4, 6))]
)
@pytest.mark.parametrize("command", [("run", "--as-of", DAYS[-1]), ("backtest", *RANGE, "--yes")])
def test_a_kill_at_any_call_loses_only_that_call(project, server, command, fatal):
    write_agent(
        project, "return self.decided(chat, tools=[double])", server.table(extra="concurrency = 1")
    )
    server.fault = lambda _: (
        Fault(then=lambda: doomed.kill()) if len(server.requests) == fatal else None
    )
    with project.spawn(*command) as doomed:
        doomed.communicate()
    assert doomed.returncode < 0
    project(*command)
    calls = 6 if command[0] == "run" else 12
    assert (len(server.requests), len(server.seen)) == (calls + 1, calls)
    assert len((project.folder / "doubled.log").read_text()) == calls / 2


def test_a_short_cap_serves_the_same_symbols_in_an_agents_book_and_in_a_plain_one(project, server):
    books = [f'[books.{name}]\nstrategy = "{name}"\nmodel = "m"' for name in ("llm", "debate")]
    server.script = lambda seen: answer("hold")
    project.configure("[budget]\ndaily_calls = 9", server.table(), *books)
    project("backtest", "--from", DAYS[-4], "--to", DAYS[-1], "--all", "--yes", exits=1)
    decisions = project.json("decisions", "--journal", "backtest.db", "--from", DAYS[-3])
    served = Counter((one["date"], one["symbol"]) for one in decisions if not one["fault"])
    assert list(served.values()) == [2] * 6
