"""`llm_portfolio`: one call a day, each entry of whose reply is judged alone."""

import json

import pytest

from support.http import Fault
from support.portfolios import allocate_as, both_ways, buy, sell, traded
from support.project import STAND_IN
from trader_core import PortfolioModelStrategy, Reply
from trader_core.testing import answer_all, flat_bars, random_walk

DAYS = flat_bars(10).dates.tolist()
BOOK = '[books.manager]\nstrategy = "llm_portfolio"\nmodel = "scripted"\n'
GOOD = '{"symbol": "A", "action": "buy", "weight_pct": 17, "confidence": 0.7, "reason": "Up."}'


@pytest.fixture
def manager(trader):
    trader.bars.update({symbol: flat_bars(6) for symbol in "ABC"})
    trader.configure(BOOK)
    return trader


def by_symbol(trader):
    return {d["symbol"]: d["fault"] or d["detail"] or d["outcome"] for d in trader.decisions()}


@pytest.mark.parametrize(
    ("entry", "fault"),
    [
        ('"weight_pct": "17%"', "invalid_weight"),
        ('"weight_pct": null', "invalid_weight"),
        ('"weight_pct": -1', "invalid_weight"),
        ('"weight_pct": true', "invalid_weight"),
        ('"weight_pct": 1e999', "invalid_weight"),
        ('"weight_pct": NaN', "invalid_json"),
        ('"weight_pct": 5, "weight_pct": 9', "repeated_key"),
        ('"weight_pct": 5}, {"symbol": " b ", "action": "hold"', "repeated_symbol"),
    ],
)
def test_a_malformed_entry_costs_only_its_symbol(manager, entry, fault):
    bad = f'{{"symbol": "B", "action": "buy", "confidence": 1, "reason": "", {entry}}}'
    manager.model.script = lambda _: f'{{"decisions": [{GOOD}, {bad}]}}'
    manager.run(DAYS[0])
    assert by_symbol(manager) == {"A": "pending", "B": fault, "C": "hold"}
    assert len(manager.model.requests) == 1


@pytest.mark.parametrize(
    ("reply", "fault"),
    [
        (Reply(f'{{"decisions": [{GOOD}]}}', "max_tokens"), "truncated"),
        (Reply(f'{{"decisions": [{GOOD}, {{"sym'), "invalid_json"),
        (Reply(GOOD), "invalid_json"),
        (Reply(f'{{"decisions": [], "decisions": [{GOOD}]}}'), "repeated_key"),
    ],
)
def test_a_reply_that_is_cut_off_or_of_another_form_trades_nothing(manager, reply, fault):
    manager.model.script = lambda _: reply
    manager.run(DAYS[0])
    manager.run(DAYS[0])
    assert by_symbol(manager) == dict.fromkeys("ABC", fault)
    assert len(manager.model.requests) == 1


def test_a_failed_call_is_asked_again_by_the_next_run_of_the_day(manager):
    manager.model.script = lambda _: 1 / 0
    assert {problem.code for problem in manager.run(DAYS[0]).problems} == {"service_error"}
    manager.model.script = lambda _: answer_all({"A": ("buy", 17)})
    manager.run(DAYS[0])
    assert by_symbol(manager) == {"A": "pending", "B": "hold", "C": "hold"}


def test_a_stranger_is_recorded_and_never_traded_or_fetched(project, model):
    project.prices(A=flat_bars(3), SECRET=flat_bars(3))
    entries = json.loads(answer_all({"SECRET": ("buy", 9), "GONE": ("sell", 0), "A": ("buy", 90)}))
    entries["decisions"] += [7, {"symbol": "<b>"}]
    model.script = lambda _: json.dumps(entries)
    book = BOOK.replace("scripted", "m")
    project.configure('[universe]\nsymbols = ["A"]', model.table(), book)
    project.write(".env", "ANTHROPIC_API_KEY=made-up")
    assert "names no symbol" in project.run(*DAYS[:2], exits=1).stderr
    first = {d["symbol"]: d for d in project.json("decisions", "--to", DAYS[0])}
    assert {s: d["detail"] for s, d in first.items()} == {
        "A": "cut_to_cap",
        "SECRET": "not_in_universe",
        "GONE": "not_in_universe",
    }
    assert (first["A"]["weight_pct"], first["A"]["quantity"]) == (90, "250")
    assert project.json("why", first["SECRET"]["id"])["reply"]
    assert project.json("compare")["books"][0]["trades"] == 1
    checks = {c["check"]: c["status"] for c in project.json("doctor", exits=(0, 1))["checks"]}
    assert checks["journal"] == "ok"


def test_the_prompt_shows_the_book_once_and_its_limits_as_they_are_enforced(manager):
    replies = iter([{"A": ("buy", 17), "B": ("hold", 40)}, {"A": ("sell", 0)}, {"A": ("buy", 20)}])
    manager.model.script = lambda _: answer_all(next(replies))
    manager.configure(f'{BOOK}extra_sections = ["market"]\n[limits]\nmin_hold_days = 3')
    for day in DAYS[:3]:
        manager.run(day)
    user = manager.model.requests[-1].user
    counts = [user.count(f"<{name}>") for name in ("portfolio", "limits", "market", "prices")]
    assert counts == [1, 1, 1, 3]
    assert "days to wait: 2). Buying: allowed. Selling: blocked (the minimum holding" in user
    assert "buy, confidence 0.90, to 17% of equity, filled at 100.00" in user
    assert '2020-01-02: hold, confidence 0.90: "Scripted."' in user
    assert traded(manager) == [(1, "A", 170)]


def test_a_sale_that_a_limit_holds_up_is_dropped_when_the_model_next_holds(manager):
    script = {"2020-01-02": {"A": ("buy", 17)}, "2020-01-03": {"A": ("sell", 0)}}
    manager.model.script = lambda r: answer_all(script.get(r.user.split("Today: ")[1][:10], {}))
    manager.configure(f"{BOOK}[limits]\nmin_hold_days = 2")
    for _ in both_ways(manager):
        assert traded(manager) == [(1, "A", 170)]


def test_it_is_one_call_under_the_daily_cap(manager):
    manager.model.script = lambda _: answer_all({})
    manager.configure(f'{BOOK}[books.twin]\nlike = "manager"\n[budget]\ndaily_calls = 1')
    cycle = manager.run(DAYS[0])
    assert [book.faults for book in cycle.books] == [0, 3]


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("max_tokens = 150", "Set max_tokens = 2210 in the model"),
        ("context_tokens = 6000", "Set context_tokens = "),
    ],
)
def test_too_many_symbols_are_refused_with_the_setting_that_they_need(project, key, message):
    project.prices(**{symbol: flat_bars(3) for symbol in "ABC"})
    project.configure(STAND_IN + key, BOOK.replace("scripted", "m"))
    assert message in " ".join(project.run(DAYS[0], exits=2).stderr.split())
    assert message in str(project.json("doctor", exits=(1, 2)))
    assert not project.journal.exists()


def test_it_is_verified_replayed_ablated_and_scored(project):
    walks = {f"S{seed}": random_walk(290, seed=seed) for seed in range(20)}
    project.prices(**walks)
    book = BOOK.replace("scripted", "m") + 'sections = ["limits", "position", "technicals"]'
    project.configure(STAND_IN, '[models.other]\nprovider = "stand_in"', book)
    days = walks["S0"].dates.tolist()[-6:]
    project.run(*days)
    assert project.json("verify")["rebuilt"] == 6
    assert project.json("compare")["books"][0]["skill"]["symbols"] == 20
    same = project.json("replay", "--model", "other")
    assert (same["replayed"], same["changed"], same["new_calls"]) == (120, 0, 12)
    effects = {
        row["section"]: row["changed"] for row in project.json("replay", "--ablate")["sections"]
    }
    assert effects["limits"] == 0 < effects["technicals"]
    assert project.json("replay")["changed"] == 0
    shown = project.json("prompt", "--as-of", days[-1])
    assert shown["user"].count("<technicals>") == 20


def test_an_unknown_counter_shows_as_blocked(project):
    project.prices(A=flat_bars(3))
    project.configure(STAND_IN, BOOK.replace("scripted", "m"))
    [line] = [
        row for row in project.json("prompt", "--sample")["user"].split("\n") if "UP-4" in row
    ]
    assert "Trading days held: n/a" in line
    assert "Selling: blocked" in line


@pytest.mark.parametrize("repeated", [False, True])
def test_a_kill_during_the_call_leaves_faulted_holds_that_a_repeat_retries(
    project, model, repeated
):
    project.prices(**{symbol: flat_bars(3) for symbol in "ABC"})
    project.configure(model.table(extra="retries = 0"), BOOK.replace("scripted", "m"))
    model.script = lambda _: answer_all({"A": ("buy", 17)})
    model.fail(Fault(400))
    project.run(DAYS[0], exits=1)
    process = project.spawn("run", "--as-of", DAYS[0])
    model.fail(Fault(then=process.kill))
    process.communicate()
    model.fault = None
    project.run(*DAYS[0 if repeated else 1 : 3])

    of_the_day = project.json("decisions", "--to", DAYS[0])
    killed = [decision for decision in of_the_day if decision["fault"] == "interrupted"]
    assert [(d["symbol"], d["action"], d["retried"]) for d in killed] == [
        (symbol, "hold", repeated) for symbol in "ABC"
    ]
    standing = [decision["outcome"] for decision in of_the_day if not decision["retried"]]
    assert standing == (["filled", "hold", "hold"] if repeated else ["faulted"] * 3)
    assert project.json("why", killed[0]["id"])["user"] == model.prompts[1]
    assert project.json("compare")["books"][0]["faulted"] == (0 if repeated else 3)
    assert project.json("verify")["mismatched"] == 0


def answer_in_turn(trader, *replies):
    """Run a day for each reply, and return what became of the last one's entries."""
    for day, reply in zip(DAYS, replies, strict=False):
        trader.model.script = lambda _, reply=reply: answer_all(reply)
        trader.run(day)
    last = [d for d in trader.decisions() if d["date"] == str(day) and d["symbol"] in reply]
    return {d["symbol"]: d["fault"] or d["detail"] or d["outcome"] for d in last}


@pytest.mark.parametrize(
    "weights", [[0.25] * 4, [0.33] * 3, [0.2, 0.15], [0.17], [0.4] * 4, [1.0]], ids=str
)
def test_fractions_in_place_of_percents_are_a_fault(manager, weights):
    manager.bars["D"] = flat_bars(6)
    reply = {symbol: ("buy", weight) for symbol, weight in zip("ABCD", weights, strict=False)}
    assert answer_in_turn(manager, reply, reply) == dict.fromkeys(reply, "invalid_weight")
    assert "read as fractions" in manager.decisions()[0]["reason"]
    assert manager.trades() == []


def test_a_fraction_sells_nothing_and_a_weight_of_zero_sells_all(manager):
    bought, sold = {"A": ("buy", 20), "B": ("buy", 20)}, {"A": ("sell", 0.1), "B": ("sell", 0)}
    assert answer_in_turn(manager, bought, sold) == {"A": "invalid_weight", "B": "pending"}


def buys(*weights, first=0):
    return {f"S{number}": ("buy", weight) for number, weight in enumerate(weights, first)}


def among(trader, symbols):
    trader.bars.update({f"S{number}": flat_bars(3) for number in range(symbols)})
    roomy = '[models.scripted]\nprovider = "scripted"\nmax_tokens = 40000'
    trader.configure(f'{BOOK}sections = ["position"]\n{roomy}')
    return trader


@pytest.mark.parametrize(
    ("symbols", "replies"),
    [
        (502, [buys(0.25, 0.25, 0.25, 0.2)]),
        (502, [buys(20, 0.3, first=8), buys(0.25, 0.25, 0.25, 0.25)]),
        (110, [buys(*[0.009] * 110)]),
        (9, [buys(20, 0.7, 0.7, first=4), buys(0.25, 0.25, 0.25, 0.2)]),
        (3, [buys(20), buys(1.0)]),
    ],
    ids=["short of 1", "beside a small holding", "many", "beside two", "all in what is held"],
)
def test_fractions_are_a_fault_in_any_universe(trader, symbols, replies):
    assert set(answer_in_turn(among(trader, symbols), *replies).values()) == {"invalid_weight"}


def test_selling_all_for_a_weight_of_1_reads_as_all_in(manager):
    results = answer_in_turn(manager, {"A": ("buy", 20)}, {"A": ("sell", 0), "B": ("buy", 1)})
    assert results == {"A": "pending", "B": "invalid_weight"}


@pytest.mark.parametrize(
    ("symbols", "replies"),
    [
        pytest.param(3, [buys(17, 0.5)], id="beside a large one"),
        pytest.param(3, [buys(1, 1)], id="one percent each"),
        pytest.param(3, [buys(20, 20), buys(1, first=2)], id="one percent beside large holdings"),
        pytest.param(3, [buys(20, 20), {"S0": ("sell", 1)}], id="a trim to one percent"),
        pytest.param(3, [buys(20, 20), {"S0": ("sell", 0.5)}], id="a trim to less than that"),
        pytest.param(9, [buys(*[0.9] * 8), buys(0.9, first=8)], id="among small holdings"),
        pytest.param(502, [buys(*[0.2] * 502)], id="many small ones"),
    ],
)
def test_a_small_weight_that_is_meant_is_traded(trader, symbols, replies):
    results = answer_in_turn(among(trader, symbols), *replies)
    assert set(results.values()) <= {"pending", "scaled_to_cash"}
    assert results.keys() == replies[-1].keys()


@pytest.mark.parametrize(
    ("entry", "result"),
    [
        (("sell", 100), "invalid_weight"),
        (("sell", 50), "invalid_weight"),
        (("buy", 5), "invalid_weight"),
        (("buy", 0), "invalid_weight"),
        (("sell", 20.4), "at_target"),
        (("buy", 19), "at_target"),
        (("sell", 5), "pending"),
        (("buy", 24), "pending"),
    ],
    ids=str,
)
def test_a_weight_on_the_wrong_side_of_the_holding_is_a_fault(manager, entry, result):
    results = answer_in_turn(manager, {"A": ("buy", 20)}, {"A": entry, "B": ("buy", 10)})
    assert results == {"A": result, "B": "pending"}
    [decision] = [d for d in manager.decisions()[3:] if d["symbol"] == "A"]
    assert ("20.0% is held" in decision["reason"]) == (result == "invalid_weight")


def test_a_replay_counts_such_weights_as_faults_too(project, model):
    project.prices(**{symbol: flat_bars(3) for symbol in "ABC"})
    project.configure(model.table(), BOOK.replace("scripted", "m"))
    for day, reply in zip(DAYS, [{"A": ("buy", 20)}, {"A": ("sell", 50)}], strict=False):
        model.script = lambda _, reply=reply: answer_all(reply)
        project.run(day, exits=(0, 1))
    model.script = lambda _: answer_all({"B": ("buy", 0.5), "C": ("buy", 0.5)})
    report = project.json("replay", "--without", "news", "--no-floor", "--yes", exits=(0, 1))
    assert (report["original_faults"], report["faults"]) == (1, 4)


def test_a_plugin_may_make_its_own_weights_of_the_advice(manager):
    class Scaled(PortfolioModelStrategy):
        name, version = "scaled", "1"

        def instructions(self):
            return "Give each weight as a fraction."

        def allocate(self, portfolio):
            wanted = {s: 100 * d.weight_pct for s, d in portfolio.advice.items() if d.weight_pct}
            return portfolio.rebalance(wanted, "As advised.")

    manager.install(Scaled)
    manager.configure(BOOK.replace("llm_portfolio", "scaled") + 'sections = ["prices"]')
    answer_in_turn(manager, {"A": ("buy", 0.25)}, {"A": ("buy", 0.1)}, {"A": ("buy", 0.1)})
    assert traded(manager) == [(1, "A", 250), (2, "A", -150)]


@pytest.mark.parametrize(
    ("plan", "results"),
    [
        (dict.fromkeys("BC", buy(0.5)), {"B": "invalid_weight", "C": "invalid_weight"}),
        ({"B": buy(0.5)}, {"B": "filled"}),
        ({"A": buy(5)}, {"A": "above_target"}),
        ({"A": sell(50)}, {"A": "below_target"}),
        ({"A": buy(20)}, {"A": "at_target"}),
    ],
)
def test_the_weights_of_a_plugins_code(manager, plan, results):
    """There a buy means "at least" and a sell "at most", so the wrong side is no fault."""
    allocate_as(manager, {0: {"A": buy(20)}, 1: plan})
    for _ in both_ways(manager):
        made = [d for d in manager.decisions() if d["date"] == str(DAYS[1]) and d["symbol"] in plan]
        assert {d["symbol"]: d["fault"] or d["detail"] or d["outcome"] for d in made} == results
