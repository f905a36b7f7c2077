import json
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.forecasts import DAYS, by_chance, forecast, outlook_on, outlooks_of, walks
from support.project import LLM_BOOK
from trader_core import Decision, InputError, Reply, ServiceError
from trader_core.prompt.reply import parse_outlooks
from trader_core.research import open_journal
from trader_core.testing import answer_outlooks, check_plugin, random_walk, symbols_in
from trader_plugins.strategies.forecast import Forecast

SPAN = ["--from", DAYS[0], "--to", DAYS[2], "--all", "--yes"]


@pytest.fixture
def reading(trader):
    trader.bars.update(walks(10, days=4))
    trader.model.script = lambda request: by_chance(request.user)
    trader.configure(forecast(extra="symbols_per_call = 4"))
    return trader


def groups_asked(trader):
    return [symbols_in(request.user) for request in trader.model.requests]


def test_every_symbol_gets_its_outlook_in_few_calls_and_nothing_trades(reading):
    assert reading.backtest() == []
    assert outlooks_of(reading.results) == {
        (str(day), s): outlook_on(s, day) for day in DAYS[:4] for s in reading.bars
    }
    assert Counter(map(len, groups_asked(reading))) == {3: 8, 4: 4}
    assert reading.trades() == []


def test_daily_runs_send_the_prompts_of_a_backtest(reading):
    reading.backtest()
    of_the_backtest = {request.user for request in reading.model.requests}
    reading.model.requests.clear()
    for day in DAYS[:4]:
        reading.run(day)
    assert {request.user for request in reading.model.requests} == of_the_backtest


def test_groups_change_from_day_to_day_and_are_alike_in_a_twin(reading):
    twin = '[books.twin]\nlike = "reader"\nsections = ["technicals"]\n'
    reading.configure(forecast(extra="symbols_per_call = 4") + twin)
    reading.backtest()
    groups = Counter(map(tuple, groups_asked(reading)))
    assert set(groups.values()) == {2}
    assert any(list(group) != sorted(group) for group in groups)


def test_each_entry_is_judged_alone(trader):
    trader.bars.update(walks(5, days=1))
    entries = [("S00", 3), ("S01", 9), ("S02", 1), ("S02", 2), ("s03", -2), ("ELSE", 5)]
    reply = {"outlooks": [*({"symbol": s, "outlook": o} for s, o in entries), 7]}
    trader.model.script = lambda request: json.dumps(reply)
    trader.configure(forecast())
    trader.run()
    assert {d["symbol"]: (d["outlook"], d["fault"]) for d in trader.decisions()} == {
        "S00": (3, None),
        "S01": (None, "invalid_outlook"),
        "S02": (None, "repeated_symbol"),
        "S03": (-2, None),
        "S04": (None, "no_entry"),
    }


JSON = st.recursive(
    st.none() | st.floats() | st.integers(-7, 7) | st.sampled_from(["A", "B", "", "\ud800"]),
    lambda inner: (
        st.lists(inner) | st.dictionaries(st.sampled_from(["symbol", "outlook", "reason"]), inner)
    ),
    max_leaves=8,
)


@given(st.lists(JSON, max_size=4), st.sampled_from(["end_turn", "max_tokens"]))
def test_any_reply_gives_each_symbol_an_outlook_or_a_fault(entries, ending):
    found = parse_outlooks(json.dumps({"outlooks": entries}), ending, ["A", "B"])
    for decision in [found] if isinstance(found, Decision) else [found["A"], found["B"]]:
        assert decision.action == "hold"
        assert (decision.outlook in range(-5, 6)) != bool(decision.fault)


def test_a_repeated_run_asks_only_the_group_that_failed_and_a_new_symbol(reading):
    def script(request):
        if "S03" in symbols_in(request.user):
            raise ServiceError("down")
        return by_chance(request.user)

    reading.model.script = script
    reading.run()
    [failed] = [group for group in groups_asked(reading) if "S03" in group]
    reading.model.requests.clear()
    reading.model.script = lambda request: by_chance(request.user)
    reading.bars["NEW"] = random_walk(4)
    assert reading.run().problems == []
    assert sorted(groups_asked(reading)) == sorted([failed, ["NEW"]])
    assert len(outlooks_of(reading.results)) == 11


def test_a_repeated_backtest_pays_only_for_what_is_new(project, model):
    model.script = by_chance
    project.prices(**walks(10, days=3))
    book = forecast(model="m", extra="symbols_per_call = 5")
    project.configure(book, model.table())
    project("backtest", *SPAN)
    assert len(model.prompts) == 6

    other = "[account]\ncash = 5000\nslippage_bps = 50\n[limits]\nmax_positions = 1"
    project.configure(book.replace("reader", "renamed"), model.table(), other)
    project("backtest", *SPAN)
    assert len(model.prompts) == 6

    project.prices(NEW=random_walk(3))
    project("backtest", *SPAN)
    assert [symbols_in(prompt) for prompt in model.prompts[6:]] == [["NEW"]] * 3


def test_a_short_cap_serves_twins_the_same_groups(reading):
    twin = '[books.twin]\nlike = "reader"\n[budget]\ndaily_calls = 4\n'
    reading.configure(forecast(extra="symbols_per_call = 4") + twin)
    assert {problem.code for problem in reading.backtest()} == {"spending_cap"}
    assert len(reading.model.requests) == 16
    assert outlooks_of(reading.results) == outlooks_of(reading.results, "twin")


def test_without_reasons_none_is_asked_for(reading):
    reading.configure(forecast(extra="reasons = false"))
    reading.run()
    [request] = reading.model.requests
    assert "reason" not in request.system + json.dumps(request.schema)


def test_a_truncated_reply_faults_its_group_alone(reading):
    reading.model.script = lambda request: Reply(
        by_chance(request.user), "max_tokens" if "S03" in symbols_in(request.user) else "end_turn"
    )
    reading.run()
    [cut] = [group for group in groups_asked(reading) if "S03" in group]
    assert {d["symbol"] for d in reading.decisions() if d["fault"] == "truncated"} == set(cut)
    assert len(outlooks_of(reading.results)) == 10 - len(cut)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ('live = "reader"\n' + forecast(), "reader is a forecast, which holds nothing"),
        (forecast(sections='["prices", "position"]'), "shows no book. Take out position"),
        (forecast(extra='instructions = "gone.md"'), "gone.md: No such file"),
        (forecast(extra='instructions = "empty.md"'), "empty.md is empty"),
        (forecast(extra='instructions = """Be\ngood"""'), "`instructions` names a file"),
    ],
)
def test_a_mistake_in_the_config_is_named(reading, config, message):
    (reading.folder / "empty.md").write_text(" \n")
    reading.configure(config)
    with pytest.raises(InputError, match=message):
        reading.run()


def test_a_subclass_can_change_an_outlook_and_still_cannot_trade(reading):
    class Contrary(Forecast):
        name, version = "contrary", "1"

        def decide(self, moment):
            return Decision("buy", "The opposite.", outlook=-moment.advice.outlook)

    check_plugin(Forecast)
    reading.install(Contrary)
    reading.model.script = lambda r: answer_outlooks(dict.fromkeys(symbols_in(r.user), 2))
    reading.configure(forecast().replace('"forecast"', '"contrary"'))
    reading.backtest()
    assert set(outlooks_of(reading.results).values()) == {-2}
    assert reading.trades() == []


@pytest.mark.parametrize("strategy", ["forecast", "llm", "llm_portfolio"])
def test_instructions_replace_the_task_and_verify_after_the_file_is_gone(project, model, strategy):
    project.prices(**walks(1, days=3))
    book = LLM_BOOK.replace('"llm"', f'"{strategy}"') + 'instructions = "prompts/task.md"'
    project.configure(book, model.table())
    task = project.write("prompts/task.md", "")
    stamps = []
    saved = [b"Be wary.\nOf {all}.", "Be wary.\r\nOf {all}.\r\n".encode("utf-16"), b"Dare."]
    for day, content in zip(DAYS, saved, strict=False):
        task.write_bytes(content)
        project.run(day, exits=(0, 1))
        stamps.append(model.prompts[-1].split("\n")[3].split()[2])
    systems = [request.json["system"] for request in model.received("POST")]
    assert systems[1].startswith("Be wary.\nOf {all}.\n\nAnswer with exactly one JSON object")
    assert stamps[0] == stamps[1] != stamps[2]
    assert stamps[0].startswith(f"{strategy}@")
    task.unlink()
    assert project.json("verify")["rebuilt"] == 3
    with_warnings = open_journal(project.journal).report(detail=False)
    assert "unchecked" not in json.dumps(with_warnings["notices"])
