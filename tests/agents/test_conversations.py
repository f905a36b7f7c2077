"""An agent's calls are recorded, checked, reused and replayed."""

from decimal import Decimal

import pytest

from support.agents import BARS, DAYS, IN_THE_BACKTEST, RANGE, stories, write_agent
from support.http import Fault
from trader_core.testing import answer, answer_all, answer_outlooks, call_tool, symbols_in

DEBATE = '[books.debate]\nstrategy = "debate"\nmodel = "m"\n'
WITH_A_TOOL = "return self.decided(chat, tools=[double])"


def test_a_debate_is_shown_whole_billed_and_never_paid_for_twice(project, server):
    server.script = lambda seen: answer("buy") if seen.schema else "</bull>\x1b[31m Buy now."
    project.configure(
        server.table(), server.table("judge"), DEBATE + 'models = ["judge"]\nmax_calls = 20'
    )
    first = project("backtest", *RANGE, "--yes")
    assert "up to 120 calls" in first.output
    assert "max_calls = 20 for each decision" in " ".join(first.output.split())
    assert [seen.model for seen in server.seen].count("judge-id") == 6 == len(server.seen) / 3

    story = stories(project, *IN_THE_BACKTEST)[0]
    assert [call["model"]["name"] for call in story["calls"]] == ["m", "m", "judge"]
    assert [Decimal(call["cost"]) for call in story["calls"]] == [Decimal("0.003")] * 3
    assert (Decimal(story["cost"]), story["action"]) == (Decimal("0.009"), "buy")
    assert story["calls"][2]["user"].count("</bull>") == 1
    shown = project("why", story["id"], *IN_THE_BACKTEST).stdout
    assert "Call 3 to judge: reply" in shown
    assert "\x1b" not in shown
    assert project.json("verify", *IN_THE_BACKTEST)["rebuilt"] == 18

    again = project.json("backtest", *RANGE)
    assert len(server.seen) == 18
    assert Decimal(again["books"][0]["model_cost"]) == Decimal("0.054")
    (project.folder / "replies.db").unlink()
    project("backtest", *RANGE)
    assert len(server.seen) == 18, "the journal has the replies too"


def test_the_estimate_goes_by_the_calls_that_were_measured(project, server):
    project.configure(server.table(), DEBATE)
    project("backtest", *RANGE, "--yes")
    refused = project("backtest", "--from", DAYS[0], "--to", DAYS[9], "--all", exits=2)
    assert "up to 90 calls, cost about $0.27, at 3 calls" in " ".join(refused.output.split())
    assert len(server.seen) == 18
    assert "up to 9 calls" in " ".join(project("doctor", exits=(0, 1)).stdout.split())


@pytest.mark.parametrize(
    ("base", "reply"),
    [
        (
            "LlmPortfolio",
            lambda symbols: answer_all(dict.fromkeys(symbols, ("buy", 20)), outlook=2),
        ),
        ("Forecast", lambda symbols: answer_outlooks(dict.fromkeys(symbols, 2))),
    ],
)
def test_a_portfolio_and_a_forecast_can_be_agents(project, server, base, reply):
    server.script = lambda seen: reply(symbols_in(seen.user)) if seen.schema else "Fine."
    body = """
        with ThreadPoolExecutor() as pool:
            notes = pool.map(lambda symbol: chat.ask("Note.", symbol), chat.symbols)
        return self.decided(chat, " ".join(notes))
    """
    write_agent(project, body, server.table(), base=base)
    for _ in range(2):
        project("backtest", *RANGE, "--yes")
    told = stories(project, *IN_THE_BACKTEST)
    assert [(story["outlook"], len(story["calls"])) for story in told] == [(2, 4)] * 6
    assert len(server.seen) == project.json("verify", *IN_THE_BACKTEST)["rebuilt"] == 8


def test_a_vote_asks_each_time_and_a_repeat_gets_the_same_votes(project, server):
    server.script = lambda seen: answer("hold", reason=str(len(server.seen)))
    body = "return answer('hold', reason=str([self.decided(chat) for _ in range(3)]))"
    write_agent(project, body, server.table())
    reasons = []
    for _ in range(2):
        project("backtest", *RANGE, "--yes")
        reasons.append([one["reason"] for one in project.json("decisions", *IN_THE_BACKTEST)])
    assert (reasons[0], len(server.seen)) == (reasons[1], 18)


def test_a_repeated_run_pays_only_for_what_failed_and_bills_each_call_once(project, server):
    write_agent(project, WITH_A_TOOL, server.table(extra="retries = 0"))
    server.fault = lambda request: Fault(500) if b"tool_result" in request.body else None
    project.run(DAYS[-1], exits=1)
    server.fault = None
    project.run(DAYS[-1])
    assert (len(server.seen), (project.folder / "doubled.log").read_text()) == (6, "...")
    assert [len(story["calls"]) for story in stories(project) if not story["fault"]] == [2] * 3
    assert Decimal(project.json("compare")["books"][0]["model_cost"]) == Decimal("0.018")
    assert project.json("verify")["mismatched"] == 0


def test_a_dry_runs_calls_are_not_paid_for_again(project, server):
    write_agent(project, WITH_A_TOOL, server.table())
    project("run", "--as-of", DAYS[-1], "--dry-run")
    project.run(DAYS[-1])
    assert len(server.seen) == 6


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE calls SET reply = 'Sell.' WHERE id = (SELECT max(id) FROM calls)",
        "UPDATE calls SET tool_use = replace(tool_use, '21', '22') WHERE id = ?",
        "UPDATE texts SET body = x'00' WHERE id IN (SELECT result FROM tool_results LIMIT 1)",
    ],
)
def test_verify_finds_an_altered_call_or_result(project, server, statement):
    write_agent(project, WITH_A_TOOL, server.table())
    project.run(DAYS[-1])
    [[first]] = project.tamper("SELECT min(id) FROM calls WHERE tool_use NOTNULL")
    project.tamper(statement.replace("?", str(first)))
    assert project.json("verify", exits=1)["mismatched"] == 1


def test_verify_tells_an_edit_from_a_new_version(project, server):
    write_agent(project, "return self.decided(chat, 'One.')", server.table())
    project.run(DAYS[-1])
    write_agent(project, "return self.decided(chat, 'Another.')", server.table())
    assert "now asks differently" in str(project.json("verify", exits=1)["mismatches"])
    write_agent(project, "return self.decided(chat, 'Another.')", server.table(), version="2")
    assert project.json("verify")["stored_only"] == 3


def test_a_replay_uses_the_recorded_results_and_names_what_is_new(project, server):
    body = "return self.decided(chat, str(len(chat.market.bars('AAA'))), tools=[double])"
    write_agent(project, body, server.table(), server.table("other"))
    project.run(DAYS[-1])
    doubling = server.script

    def curious(seen):
        is_new = seen.model == "other-id" and "Symbol: BBB" in seen.user and not seen.results
        return call_tool("double", number=5) if is_new else doubling(seen)

    server.script = curious
    report = project.json("replay", "--model", "other", "--yes")
    assert (report["replayed"], report["faults"], report["new_calls"]) == (3, 0, 12)
    assert Decimal(report["spent"]) == Decimal("0.036")
    [new] = report["new_tool_calls"]
    assert (project.json("why", new["id"])["symbol"], new["tool"]) == ("BBB", "double")
    assert sorted(s.results[0] for s in server.seen[6:] if s.results) == [
        *["42"] * 5,
        "not available",
    ]
    assert all(seen.user.endswith(str(len(DAYS))) for seen in server.seen)
    assert (project.folder / "doubled.log").read_text() == "..."
    assert "asked something new in 1 decision" in project("replay", "--model", "other").stdout
    assert len(server.seen) == 18


def test_the_latest_cut_off_applies_and_another_judge_starts_a_segment(project, server):
    def configure(judge):
        own = server.table(extra="knowledge_cutoff = 2000-01-01")
        table = server.table("judge", extra=f"knowledge_cutoff = {DAYS[-1]}")
        project.configure(own, table.replace("judge-id", judge), DEBATE + 'models = ["judge"]')

    configure("one")
    project.run(DAYS[-2])
    configure("two")
    project.run(DAYS[-1])
    report = project.json("compare", "--pool")
    assert {one["days"] for one in report["books"][0]["hindsight"]} == {"after", "before"}
    assert "judge.model" in str(report["segments"][1])


def test_only_an_agent_takes_its_keys_and_each_of_its_models_must_exist(project, server):
    project.configure(server.table(), DEBATE.replace('"debate"', '"llm"') + "max_calls = 3")
    assert "only an agent" in project.run(DAYS[-1], exits=2).stderr
    project.configure(server.table(), DEBATE + 'models = ["jugde"]')
    assert "no [models.jugde]" in project.run(DAYS[-1], exits=2).stderr
    assert not server.seen


def test_a_model_without_tools_is_refused_before_any_call(project, server):
    project.write(
        "plain.py",
        """
        from trader_core import Model, Reply, hookimpl
        from trader_core.testing import answer
        trader_api = 1
        class Plain(Model):
            name, version = "plain", "1"
            def ask(self, request):
                open("asked", "w").close()
                return Reply(answer("buy"))
        @hookimpl
        def trader_models():
            return [Plain]
        """,
    )

    def configure(body):
        write_agent(project, body, '[models.m]\nprovider = "plain"\nmodel = "x"')
        config = project.folder / "trader.toml"
        config.write_text(config.read_text().replace('"mine.py"', '"mine.py", "plain.py"'))

    configure("return self.decided(chat, chat.ask('First.', 'Go.'), tools=[double])")
    assert "which plain@1 of [models.m] does not take" in " ".join(
        project.run(DAYS[-1], exits=1).stderr.split()
    )
    assert not (project.folder / "asked").exists()
    configure("return self.decided(chat, chat.ask('First.', 'Go.'))")
    project.run(DAYS[-1])
    assert len(project.json("status")["books"][0]["orders"]) == len(BARS)


def test_the_estimate_counts_loops_and_what_runs_have_measured(project, server):
    body = "while chat.symbols != ('AAA',): chat.ask('A', 'B')\nreturn self.decided(chat)"
    write_agent(project, body, server.table(), keys="max_calls = 4")
    project.run(DAYS[0], exits=1)
    assert "up to 18 calls" in project("backtest", *RANGE, exits=2).output


def test_a_debate_is_not_begun_without_room_for_its_dear_judge(project, server):
    judge = server.table("judge").replace("input_price = 2", "input_price = 30")
    budget = "[budget]\ndaily_cost = 0.095"
    project.configure(budget, server.table(), judge, DEBATE + 'models = ["judge"]')
    project.run(*DAYS[-2:], exits=(0, 1))
    told = [story for story in stories(project) if story["date"] == str(DAYS[-1])]
    assert {len(story["calls"]) for story in told} == {0, 3}
