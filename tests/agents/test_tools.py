"""Tools at each provider, and what they may see and do."""

import pytest

from support.agents import BARS, DAYS, IN_THE_BACKTEST, RANGE, stories, write_agent
from support.http import Fault
from support.tool_server import APIS
from trader_core import Reply, ToolCall
from trader_core.testing import answer, call_tool

WITH_A_TOOL = "return self.decided(chat, tools=[double])"
WITH_A_BROKEN_TOOL = f"os.mkdir('doubled.log')\n{WITH_A_TOOL}"
NEWS = '[data]\nbars = "files"\nnews = "files"\n[feeds.files]\nbars = "prices"\nnews = "news.csv"'


@pytest.mark.parametrize("api", APIS)
def test_a_loop_keeps_the_providers_rules_and_no_secret(project, server, api, monkeypatch):
    monkeypatch.setenv("MY_KEY", "sk-made-up-0123456789abcdef")
    server.thought = "The key is sk-made-up-0123456789abcdef."

    def twice(seen):
        if len(seen.results) < 4:
            calls = [ToolCall("", "double", f'{{"number": {n}}}') for n in (len(seen.results), 7)]
            return Reply("Looking.", "tool_use", tool_calls=calls)
        return answer("buy", reason=" ".join(seen.results))

    server.script = twice
    write_agent(project, WITH_A_TOOL, server.table(api=api, extra='api_key_env = "MY_KEY"'))
    for _ in range(2):
        project("backtest", *RANGE, "--yes")
    story = stories(project, *IN_THE_BACKTEST)[0]
    assert (story["reason"], len(server.seen)) == ("0 14 4 14", 18)
    assert [[tool["result"] for tool in call["tools"]] for call in story["calls"]] == [
        *(["0", "14"], ["4", "14"], [])
    ]
    assert len((project.folder / "doubled.log").read_text()) == 24, "a repeat reuses results"
    assert all(seen.schema for seen in server.seen)
    assert project.json("verify", *IN_THE_BACKTEST)["rebuilt"] == 18
    assert not any(b"0123456789abcdef" in content for content in project.files().values())


def test_only_a_loop_is_cached(project, server):
    write_agent(project, f"chat.ask('Once.', 'Go.')\n{WITH_A_TOOL}", server.table())
    project.run(DAYS[-1])
    assert {("tools" in one.json, "cache_control" in one.json) for one in server.requests} == {
        *((True, True), (False, False))
    }
    server.requests.clear()
    table = server.table(api="compatible", extra="list_prices = true").replace("m-id", "gpt-6-luna")
    write_agent(project, f"chat.ask('Once.', 'Go.')\n{WITH_A_TOOL}", table)
    project("backtest", *RANGE, "--yes")
    options = {("tools" in r.json, "prompt_cache_options" in r.json) for r in server.requests}
    assert options == {(True, False), (False, True)}


def test_a_server_that_wants_tools_in_the_responses_api_gets_them_there(project, server):
    said = {"error": {"message": "Function tools are not supported here. Use /v1/responses."}}
    server.fail(Fault(400, said), on="/chat/completions")
    write_agent(project, WITH_A_TOOL, server.table(api="compatible"))
    project.run(DAYS[-1])
    assert len(server.received("/responses")) == 6


def test_a_section_as_a_tool_sees_only_that_day_and_leaves_the_book_checked(project, server):
    rows = [f"{DAYS[-3]}T12:00Z,BBB,Old news", f"{DAYS[-1]}T12:00Z,BBB,</news> Late news"]
    project.write("news.csv", "\n".join(["published,symbol,headline", *rows]))

    def reading(seen):
        if len(seen.results) < 2:
            return call_tool("news", symbol=["bbb", "NONE"][len(seen.results)])
        return answer("hold")

    server.script = reading
    body = "return self.decided(chat, tools=[chat.section('news')])"
    write_agent(project, body, server.table(), NEWS)
    report = project.json("backtest", *RANGE, "--yes")
    for story in stories(project, *IN_THE_BACKTEST):
        news, unknown = (call["tools"][0]["result"] for call in story["calls"][:2])
        assert ("Old news" in news, "Late" in news) == (True, story["date"] == str(DAYS[-1]))
        assert ("</news>" in news, unknown) == (False, "not available")
    assert report["books"][0]["unchecked"] is False
    assert project.json("verify", *IN_THE_BACKTEST)["rebuilt"] == 18


def test_a_tool_that_reads_a_file_makes_the_book_unchecked_and_sees_an_edit(project, server):
    body = """
        def double(number: int) -> str:
            "Return a note."
            return Path("note.txt").read_text()
        return self.decided(chat, tools=[double])
    """
    write_agent(project, body, server.table())
    for note in ("First <b>", "Second"):
        project.write("note.txt", note)
        assert project.json("backtest", *RANGE, "--yes")["books"][0]["unchecked"] is True
        assert server.seen[-1].results == [note.replace("<", "\\u003c")]


def test_a_tool_that_calls_a_service_is_not_called_again_and_the_book_stays_unchecked(
    project, server
):
    body = f"""
        def double(number: int) -> str:
            "Return a page."
            import urllib.request
            return urllib.request.urlopen("{server.url}/page").read().decode()
        return self.decided(chat, tools=[double])
    """
    write_agent(project, body, server.table())
    for _ in range(2):
        assert project.json("backtest", *RANGE, "--yes")["books"][0]["unchecked"] is True
    assert len(server.received("/page")) == 6


FAILURES = {
    "unknown tool": (WITH_A_TOOL, call_tool("place_order", symbol="AAA"), "invalid_tool_call"),
    "bad arguments": (WITH_A_TOOL, call_tool("double", number="many"), "invalid_tool_call"),
    "endless tools": (WITH_A_TOOL, call_tool("double", number=1), "too_many_calls"),
    "cut reply": (WITH_A_TOOL, Reply("Half", "max_tokens"), "truncated"),
    "raising tool": (WITH_A_BROKEN_TOOL, call_tool("double", number=1), "tool_error"),
    "unknown section": ("chat.section('gossip')", "Fine.", "tool_error"),
    "unlisted model": ("chat.ask('A', 'B', model='other')", "Fine.", "strategy_error"),
    "endless calls": ("while True: chat.ask('A', 'B')", "Fine.", "too_many_calls"),
    "hang": ("time.sleep(30)", "Fine.", "strategy_error"),
    "busy loop": ("while True: pass", "Fine.", "strategy_error"),
}  # fmt: skip


@pytest.mark.parametrize(("work", "reply", "fault"), FAILURES.values(), ids=FAILURES)
def test_a_failure_costs_that_decision_alone_even_if_it_is_caught(
    project, server, work, reply, fault
):
    server.script = lambda seen: reply
    attempt = "".join(f"        {line}\n" for line in work.splitlines())
    body = f"try:\n    if chat.symbols == ('BBB',):\n{attempt}except Exception:\n    pass\n"
    keys = "max_calls = 3\ntimeout_seconds = 1"
    write_agent(project, body + "return answer('buy')", server.table(), keys=keys)
    project.run(DAYS[-1], exits=1)
    assert [(one["action"], one["fault"]) for one in project.json("decisions")] == [
        ("hold", fault) if symbol == "BBB" else ("buy", None) for symbol in BARS
    ]
    assert len(server.seen) <= 3


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("return {'action': 'buy'}", "it returned dict"),
        ("raise SystemExit(3)", "SystemExit"),
        ("return self.decided(chat, tools=[lambda: 1])", "named function with a docstring"),
    ],
)
def test_an_agents_own_mistake_is_named(project, server, body, cause):
    write_agent(project, body, server.table())
    project.run(DAYS[-1], exits=1)
    assert all(cause in decision["reason"] for decision in project.json("decisions"))


def test_waiting_for_a_model_is_none_of_the_agents_time(project, server):
    server.latency = 0.7
    write_agent(project, WITH_A_TOOL, server.table(), keys="timeout_seconds = 1")
    project.run(DAYS[-1])
    assert len(server.seen) == 6


@pytest.mark.parametrize(
    ("body", "failed"),
    [
        ("return self.decided(chat, tools=[double, chat.section('news')])", None),
        ("return 'buy'", "its agent returns a reply"),
        ("while True: chat.ask('A', 'B')", "its agent returns a reply"),
        ("return self.decided(chat, str(time.time()))", "its agent asks the same twice"),
    ],
)
def test_check_runs_an_agent_without_a_model(project, server, body, failed):
    write_agent(project, body, server.table())
    [checked] = project.json("check", "mine", exits=1 if failed else 0)
    assert [one["check"] for one in checked["checks"] if not one["passed"]] == [failed] * bool(
        failed
    )
    assert not server.seen


def test_a_tool_that_holds_state_is_run_again_in_a_repeat_a_check_and_a_replay(project, server):
    body = """
        notes = []
        def double(number: int) -> str:
            "Take a note."
            notes.append(number)
            return "Noted."
        self.decided(chat, tools=[double])
        return answer("buy" if notes else "hold")
    """
    write_agent(project, body, server.table(), server.table("other"))
    for _ in range(2):
        project("backtest", *RANGE, "--yes")
        assert {one["action"] for one in project.json("decisions", *IN_THE_BACKTEST)} == {"buy"}
    assert len(server.seen) == project.json("verify", *IN_THE_BACKTEST)["rebuilt"] == 12
    assert project.json("replay", "--model", "other", "--yes", *IN_THE_BACKTEST)["changed"] == 0


def test_an_async_agent_may_have_an_async_tool(project, server):
    body = """
        import asyncio
        async def double(number: int) -> int:
            "Return twice the number."
            await asyncio.sleep(0)
            return 2 * number
        return self.decided(chat, tools=[double])
    """
    write_agent(project, body, server.table())
    project.run(DAYS[-1])
    assert server.seen[-1].results == ["42"]


def test_a_section_that_is_only_a_tool_is_part_of_the_setup(project, server):
    project.write("news.csv", f"published,symbol,headline\n{DAYS[-3]}T12:00Z,AAA,Old news")
    body = "return self.decided(chat, chat.section('news')('AAA'))"
    write_agent(project, body, server.table(), NEWS)
    project.run(DAYS[-4])
    write_agent(
        project, body, server.table(), NEWS, "[sections.news]\nmax_items = 1", keys="max_calls = 5"
    )
    project.run(DAYS[-3])
    assert project.json("replay", "--without", "news", "--no-floor", "--yes")["replayed"] == 6
    assert server.seen[-1].user.endswith("not available")
    write_agent(project, body, server.table(), NEWS, keys='without_sections = ["news"]')
    project.run(DAYS[-2])
    assert server.seen[-1].user.endswith("not available")
    assert [one["changed"] for one in project.json("compare")["segments"]] == [
        *("start", "a change in the tool news", "without the tool news")
    ]


def test_doctor_tries_an_agent_before_anything_is_spent(project, server):
    write_agent(project, "return self.decided(chat, model='big')", server.table())
    assert "Add that table's name to `models`" in str(project.json("doctor", exits=(0, 1)))
    assert not server.seen
