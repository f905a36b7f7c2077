import json
import random
import signal
import sys
import threading
from collections import Counter
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import SecretStr

from support.batch_server import CREATION_FAULTS, PROVIDERS, BatchServer
from support.forecasts import DAYS, by_chance, forecast, outlook_on, outlooks_of, top_ranked, walks
from support.model_server import day_of
from support.project import LLM_BOOK, without_ids
from trader_core import Batch, Batches, InputError, Model, Reply
from trader_core.journal.database import Database
from trader_core.journal.file import locked
from trader_core.prompt.groups import groups_of
from trader_core.research import Project, open_journal
from trader_core.testing import answer, symbols_in
from trader_plugins.models.anthropic import AnthropicModel

LAST = 5
SPAN = ["--from", DAYS[0], "--to", DAYS[LAST]]
BACKTEST = ["backtest", *SPAN, "--all", "--yes"]
CALLS = 2 * (LAST + 1)
PRICES = "input_price = 100\noutput_price = 100\nmax_tokens = 400\n"
TWIN = '[books.twin]\nlike = "reader"\n'


@pytest.fixture
def server():
    with BatchServer(by_chance) as server:
        yield server


@pytest.fixture
def configure(project, server):
    project.prices(**walks(6, days=LAST + 1))

    def configure(*more, provider="anthropic", batch=True, keys="", name="reader", size=3):
        keys = f"{PRICES}batch = {str(batch).lower()}\n{keys}"
        book = forecast(name, model="m", extra=f"symbols_per_call = {size}")
        project.configure(book, server.table(provider=provider, extra=keys), *more)

    configure()
    return configure


def results(project):
    return open_journal(project.folder / "backtest.db")


def is_whole(project, book="reader"):
    wanted = {(str(d), s): outlook_on(s, d) for d in DAYS[: LAST + 1] for s in walks(6, days=1)}
    return outlooks_of(results(project), book) == wanted


def bill(server):
    """The dollars that the provider has charged."""
    shares = {True: Decimal("0.5"), False: 1}
    tokens = ((b.input_tokens + b.output_tokens) * shares[bool(b.batch)] for b in server.billed)
    return sum(tokens) / Decimal(10_000)


def recorded_cost(project):
    costs = project.tamper("SELECT cost FROM calls", journal=project.folder / "backtest.db")
    return sum(Decimal(cost) for (cost,) in costs if cost)


def estimate_of(project):
    shown = []
    with pytest.raises(InputError, match="Not confirmed"):
        Project.load().backtest(DAYS[0], DAYS[LAST], books="reader", confirm=shown.append)
    return shown[0]


def leave_running(project, server, *command):
    """Start a command, and leave it as soon as it waits."""

    def leave(seconds):
        raise KeyboardInterrupt

    server.hold()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("trader_core.gateway.batches.sleep", leave)
        project(*(command or BACKTEST), exits=1)


@pytest.mark.parametrize("provider", PROVIDERS)
def test_all_days_go_in_one_batch_at_half_price_and_a_repeat_asks_nothing(
    project, server, configure, provider
):
    configure(provider=provider, batch=False)
    [direct] = estimate_of(project)
    configure(provider=provider)
    [batched] = estimate_of(project)
    assert (batched.calls, batched.cost) == (CALLS, direct.cost / 2)
    assert server.requests == []

    server.polls = 2
    assert f"up to {CALLS} calls" in project(*BACKTEST).stderr
    assert [len(batch.requests) for batch in server.batches] == [CALLS]
    assert server.prompts == []
    assert is_whole(project)
    assert recorded_cost(project) == bill(server)
    assert project.json("verify", "--journal", "backtest.db")["rebuilt"] == CALLS

    asked = len(server.requests)
    configure(top_ranked(), "[account]\ncash = 7000\nslippage_bps = 30", provider=provider)
    project("backtest", *SPAN, "--book", "top")
    assert len(server.requests) == asked


def test_a_run_never_uses_a_batch(project, server, configure):
    project.run(DAYS[0])
    assert (len(server.prompts), server.batches) == (2, [])


def test_without_batches_the_days_are_asked_side_by_side(project, configure):
    together = threading.Barrier(6, timeout=50)

    class Waiting(Model):
        name, version = "waiting", "1"

        def ask(self, request):
            together.wait()
            return Reply(by_chance(request.user))

    project.configure(forecast(model="m"), '[models.m]\nprovider = "waiting"\nmodel = "x"')
    loaded = Project.load(plugins=[Waiting])
    loaded.backtest(DAYS[0], DAYS[LAST], books="reader", confirm=bool, journal="backtest.db")
    assert is_whole(project)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_command_leaves_the_batch_running(project, server, configure, stop):
    server.hold()
    waiting = threading.Event()
    server.on_poll = lambda batch: waiting.set()
    # In a shell's background job Ctrl-C is ignored, and a child would inherit that.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    process = project.spawn(*BACKTEST)
    signal.signal(signal.SIGINT, before)
    assert waiting.wait(120)
    assert "Another trader command" in project(*BACKTEST, "--journal", "b.db", exits=2).stderr
    process.send_signal(stop)
    said = process.communicate(timeout=120)[1]
    assert f"\nWaiting for {CALLS} requests in batches." in said
    assert ("the same command collects them" in said) == (stop == signal.SIGINT)

    assert f"Running: {CALLS} requests to m, for reader" in project("batches").stdout
    [listed] = project.json("batches")["batches"]
    assert (listed["books"], listed["requests"], listed["state"]) == (["reader"], CALLS, "running")
    server.release()
    project("backtest", *SPAN, "--all")
    assert is_whole(project)
    assert len(server.creations) == 1
    assert "No batch is out" in project("batches").stdout


def test_a_batch_is_waited_for_whatever_the_config_has_become(project, server, configure):
    leave_running(project, server)
    server.batches[0].polls_left = 3
    configure(batch=False, name="renamed")
    project("backtest", *SPAN, "--all")
    assert is_whole(project, "renamed")
    assert len(server.billed) == CALLS


def test_any_later_command_that_asks_collects_a_batch(project, server, configure, model):
    leave_running(project, server)
    server.release()
    project.configure(LLM_BOOK, model.table())
    project.run(DAYS[0])
    server.forget(server.batches[0])
    configure()
    project("backtest", *SPAN, "--all")
    assert is_whole(project)


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_cancelled_batch_keeps_what_it_has_answered(project, server, configure, provider):
    configure(provider=provider)
    leave_running(project, server)
    first = project.json("batches", "--cancel")
    server.release()
    assert first["collected"] + project.json("batches")["collected"] == CALLS // 2
    project(*BACKTEST)
    assert is_whole(project)
    assert len(server.billed) == CALLS


def test_a_request_that_keeps_failing_is_a_fault_after_three_tries(project, server, configure):
    server.fate = lambda prompt: "errored" if day_of(prompt) == str(DAYS[2]) else "succeeded"
    problems = project.json(*BACKTEST, exits=1)["problems"]
    assert [problem["code"] for problem in problems] == ["service_error"]
    assert [len(batch.requests) for batch in server.batches] == [CALLS, 2, 2]
    assert {day for day, _ in outlooks_of(results(project))} == {
        str(day) for day in DAYS[: LAST + 1] if day != DAYS[2]
    }
    server.fate = lambda prompt: "succeeded"
    project(*BACKTEST)
    assert is_whole(project)


def test_a_reply_that_missed_the_schema_is_asked_once_more(project, server, configure):
    asked = Counter()

    def script(user):
        asked[user] += 1
        return Reply("", "schema_enforcement_failed") if asked[user] == 1 else by_chance(user)

    server.script = script
    project(*BACKTEST)
    assert is_whole(project)
    assert set(asked.values()) == {2}
    assert recorded_cost(project) == bill(server)


@pytest.mark.parametrize("batch", [True, False])
def test_max_cost_holds_and_a_repeat_goes_on(project, server, configure, batch):
    configure(batch=batch)
    limit = Decimal("0.1" if batch else "0.2")
    assert "Stopped at --max-cost" in project(*BACKTEST, "--max-cost", limit, exits=1).stderr
    assert limit / 3 < bill(server) <= limit
    assert len({day for day, _ in outlooks_of(results(project))}) >= len(server.billed) // 2
    project(*BACKTEST)
    assert is_whole(project)
    assert len(server.billed) == CALLS


@pytest.mark.parametrize("budget", ["daily_calls = 3", "daily_cost = 0.115"])
def test_the_daily_cap_gives_the_same_outlooks_with_batches_and_without(
    project, server, configure, budget
):
    found = []
    for batch in (True, False):
        configure(TWIN, f"[budget]\n{budget}", batch=batch, size=2)
        server.billed.clear()
        project(*BACKTEST, "--fresh", exits=1)
        outlooks = [outlooks_of(results(project), book) for book in ("reader", "twin")]
        assert sum(map(len, outlooks)) == 2 * len(server.billed)
        found.append(outlooks)
    assert found[0] == found[1]
    assert 0 < len(server.billed) < 3 * CALLS


@pytest.mark.parametrize(("how", "said"), [("400", "made-up refusal"), ("401", "x-api-key")])
def test_a_refused_batch_stops_the_backtest(project, server, configure, how, said):
    server.fail_creation(how)
    assert said in project(*BACKTEST, exits=1).stderr
    assert (server.billed, len(server.creations)) == ([], 1)
    project(*BACKTEST)
    assert is_whole(project)


def test_a_provider_that_stops_answering_ends_the_wait_and_loses_nothing(
    project, server, configure
):
    configure(keys="max_wait_seconds = 0.2\nretries = 0")
    leave_running(project, server)
    server.fault = lambda request: CREATION_FAULTS["500 before"]
    assert "could not be collected" in project(*BACKTEST, exits=1).stderr
    server.fault = lambda request: None
    server.release()
    project(*BACKTEST)
    assert is_whole(project)
    assert len(server.creations) == 1


def test_a_full_queue_makes_the_waves_smaller(project, server, configure, monkeypatch):
    configure(provider="openai")
    monkeypatch.setattr(Batches, "max_requests", CALLS - 1)
    server.queue_tokens = 1500
    project(*BACKTEST)
    assert is_whole(project)
    assert len(server.billed) == CALLS
    assert any(batch.failure for batch in server.batches)
    assert len(server.batches) < CALLS / 2


def test_a_replay_goes_through_a_batch_and_survives_ctrl_c(project, server, configure):
    server.script = lambda user: answer("hold")
    other = server.table("other", extra=f"{PRICES}batch = true")
    project.configure(LLM_BOOK, server.table(), other)
    project.run(DAYS[0])
    replay = ["replay", "--model", "other", "--no-floor", "--yes"]
    leave_running(project, server, *replay)
    server.batches[0].polls_left = 3
    project(*replay)
    assert Counter(bool(one.batch) for one in server.billed) == {False: 6, True: 6}


def test_a_model_without_batches_is_refused_and_any_plugin_can_offer_them(project, configure):
    kept = {}

    class Plain(Model):
        name, version = "plain", "1"

    class AtOnce(Batches):
        def submit(self, requests, label):
            kept[label] = requests
            return Batch(label, ended=True)

        def status(self, batch):
            return Batch(batch, ended=True)

        def results(self, batch):
            return [(name, Reply(by_chance(one.user))) for name, one in kept[batch].items()]

    class Batched(Model):
        name, version = "batched", "1"

        def batches(self):
            return AtOnce()

    def backtest(provider):
        table = f'[models.m]\nprovider = "{provider}"\nmodel = "x"\nbatch = true'
        project.configure(forecast(model="m"), table)
        loaded = Project.load(plugins=[Plain, Batched])
        return loaded.backtest(DAYS[0], DAYS[1], books="reader", confirm=lambda estimates: True)

    with pytest.raises(InputError, match="plain@1 offers no batches"):
        backtest("plain")
    assert len(outlooks_of(backtest("batched"))) == 12


def test_what_an_earlier_batch_left_unanswered_needs_consent_again(project, server, configure):
    leave_running(project, server)
    server.fate = lambda prompt: "expired"
    server.batches[0].polls_left = 3
    assert "Not confirmed" in project("backtest", *SPAN, "--all", input="n\n", exits=2).stderr
    assert (len(server.creations), server.billed) == (1, [])


def test_a_replay_needs_consent_for_what_its_batch_left_unanswered(project, server, configure):
    server.script = lambda user: answer("hold")
    other = server.table("other", extra=f"{PRICES}batch = true")
    project.configure(LLM_BOOK, server.table(), other)
    project.run(DAYS[0])
    replay = ["replay", "--model", "other", "--no-floor"]
    leave_running(project, server, *replay, "--yes")
    server.fate = lambda prompt: "expired"
    server.batches[0].polls_left = 3
    project.configure(LLM_BOOK, server.table(), other.replace("true", "false"))
    assert "up to 6 calls" in project(*replay, input="n\n", exits=2).stderr
    assert len(server.billed) == 6


def test_a_replay_under_max_cost_leaves_money_for_both_models(project, server, configure):
    server.script = lambda user: answer("hold")
    other = server.table("other", extra=f"{PRICES}batch = true")
    project.configure(LLM_BOOK, server.table(extra=PRICES), other)
    project.run(*DAYS[:3])
    server.billed.clear()
    project("replay", "--model", "other", "--yes", "--max-cost", "0.8", exits=1)
    counts = Counter(bool(one.batch) for one in server.billed)
    assert min(counts[True], counts[False]) >= 3
    assert bill(server) <= Decimal("0.8")


def test_a_key_goes_to_no_host_but_its_own(project, server, configure, model, monkeypatch):
    keyed = 'api_key_env = "LLM_KEY"'
    monkeypatch.setenv("LLM_KEY", "made-up-key-of-the-first-host")
    configure(keys=keyed)
    leave_running(project, server)
    server.release()
    monkeypatch.setenv("LLM_KEY", "made-up-key-of-another-host")
    project.configure(LLM_BOOK, model.table(extra=keyed))
    before = len(server.requests)
    assert "It needs the key that [models.m] had" in project.run(DAYS[0]).stderr
    assert len(server.requests) == before

    monkeypatch.setenv("RENAMED_KEY", "made-up-key-of-the-first-host")
    configure(keys='api_key_env = "RENAMED_KEY"')
    assert project.json("batches")["collected"] == CALLS
    assert all("key-of-the-first-host" in str(one.headers) for one in server.requests)


def test_a_plugins_secret_is_not_stored_with_its_batch(project, server, configure):
    class Private(AnthropicModel):
        name = "private"

        class Config(AnthropicModel.Config):
            tokens: dict[str, SecretStr]

    def backtest(extra=""):
        keys = f'batch = true\ntokens = {{ auth = "made-up-nested" }}\n{extra}'
        project.configure(forecast(model="m"), server.table(provider="private", extra=keys))
        loaded = Project.load(plugins=[Private])
        return loaded.backtest(DAYS[0], DAYS[1], books="reader", confirm=bool)

    server.hold()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("trader_core.gateway.batches.sleep", sys.exit)
        with pytest.raises(SystemExit):
            backtest()
    assert b"made-up-nested" not in (project.folder / "replies.db").read_bytes()
    server.release()
    assert len(outlooks_of(backtest("timeout_seconds = 9"))) == 12
    assert len(server.billed) == 2


@pytest.mark.parametrize("lose", ["forget", "forget_results"])
def test_a_batch_that_is_not_found_is_asked_again_only_when_the_user_says(
    project, server, configure, lose
):
    configure(keys="max_wait_seconds = 0.1")
    leave_running(project, server)
    server.release()
    getattr(server, lose)(server.batches[0])
    assert "trader batches --forget" in project(*BACKTEST, exits=1).stderr
    assert len(server.creations) == 1
    assert project.json("batches", "--forget", server.batches[0].id)["batches"] == []
    project(*BACKTEST)
    assert is_whole(project)


def test_a_running_batch_cannot_be_forgotten(project, server, configure):
    leave_running(project, server)
    assert "is running" in project("batches", "--forget", server.batches[0].id, exits=2).stderr
    assert "No batch 'other' is out" in project("batches", "--forget", "other", exits=2).stderr


def test_a_weekly_forecast_asks_once_more_after_a_useless_reply_with_consent(
    project, server, configure
):
    server.script = lambda user: '{"outlooks": []}'
    book = forecast(model="m", extra='schedule = "weekly"')
    project.configure(book, server.table(extra="batch = true"))
    agreed = []
    Project.load().backtest(
        DAYS[0], DAYS[LAST], books="reader", confirm=lambda e: not agreed.extend(e), warn=False
    )
    assert [day_of(one.prompt) for one in server.billed] == [str(DAYS[1]), str(DAYS[2])]
    assert [estimate.calls for estimate in agreed] == [1, 1]


def test_a_hopeless_max_cost_makes_few_waves(project, server, configure):
    configure(size=1)
    project(*BACKTEST, "--max-cost", "0.1", exits=1)
    assert len(server.batches) == 3


def test_cancelling_stops_the_command_that_waits(project, server, configure, monkeypatch):
    server.hold()

    def cancel(seconds):
        if not server.batches[0].is_cancelled:
            assert project.spawn("batches", "--cancel").communicate()[0].startswith("Batches canc")

    monkeypatch.setattr("trader_core.gateway.batches.sleep", cancel)
    problems = project.json(*BACKTEST, exits=1)["problems"]
    assert {one["code"] for one in problems} == {"batch_stopped"}
    assert (len(server.creations), len(server.billed)) == (1, CALLS // 2)


def test_a_backtest_with_nothing_to_ask_waits_for_no_other_command(project, configure):
    project(*BACKTEST)
    with locked(project.folder / "replies.db"):
        project(*BACKTEST)


@given(st.integers(1, 70), st.integers(1, 9), st.randoms())
def test_a_day_that_was_asked_in_part_goes_on_with_the_same_groups(count, size, chance):
    symbols = [f"S{number}" for number in range(count)]
    groups = groups_of(symbols, DAYS[0], size)
    stored = chance.sample(groups, chance.randint(0, len(groups)))
    assert sorted(groups_of(symbols, DAYS[0], size, stored)) == sorted(groups)
    assert sorted(sum(groups, ())) == sorted(symbols)
    assert max(map(len, groups)) <= size


class Killed(BaseException):
    """Ends a command at once. What it has not committed is lost, as after a real kill."""


QUICK = (0, 1, 2, 15)  # The last is killed while the store is being created.
SEEDS = [s if s in QUICK else pytest.param(s, marks=pytest.mark.long) for s in range(46)]


@pytest.mark.parametrize("seed", SEEDS)
def test_whatever_happens_each_request_is_billed_once_and_the_outlooks_are_the_same(
    project, server, configure, monkeypatch, seed
):
    chance = random.Random(seed)
    provider = PROVIDERS[seed % 2]
    books = [TWIN, top_ranked(extra='rebalance = "daily"')]
    configure(*books, provider=provider, keys="timeout_seconds = 1")
    monkeypatch.setattr(Batches, "max_requests", chance.choice([9, 100]))
    monkeypatch.setattr(Batches, "poll_seconds", 0.02)
    server.fate = lambda prompt: chance.choices(["succeeded", "expired", "errored"], [6, 1, 1])[0]
    server.add_foreign(provider, requests=2 * CALLS)
    commit, steps_left = Database.commit, [0]

    def commit_or_die(database):
        def step():
            if is_of_the_store:
                steps_left[0] -= 1
                if steps_left[0] == 0:
                    raise Killed

        is_of_the_store = "reply store" in database.name
        step()
        commit(database)
        step()

    monkeypatch.setattr(Database, "commit", commit_or_die)
    for _ in range(3):
        steps_left[0] = chance.randint(1, 10)
        server.polls, server.cut_downloads = chance.randint(0, 2), chance.randint(0, 1)
        server.fail_creation(chance.choice(["hangs", "drops", "500", "drops before", "500 before"]))
        try:
            project(*BACKTEST, exits=(0, 1))
        except Killed:
            continue
    steps_left[0] = 0
    server.fate = lambda prompt: "succeeded"
    project(*BACKTEST)

    assert set(Counter(one.prompt for one in server.billed).values()) == {2}
    assert len(server.billed) == 2 * CALLS
    assert project.json("batches")["batches"] == []
    assert recorded_cost(project) == bill(server)

    def outcome(journal):
        outlooks = [outlooks_of(journal, book) for book in ("reader", "twin")]
        return outlooks, without_ids(journal.records("trades"))

    in_batches = outcome(results(project))
    configure(*books, provider=provider, batch=False)
    project(*BACKTEST, "--fresh")
    assert outcome(results(project)) == in_batches
    project.run(*DAYS[: LAST + 1])
    assert outcome(open_journal(project.journal)) == in_batches


def test_an_outlook_from_a_batch_costs_under_a_third_of_a_decision(project, server):
    """It counts all that is sent and received, with four characters to a token."""
    reason = "It trades above its 50-day average, with no clear catalyst."
    project.prices(**walks(20, days=260))
    sections = '["prices", "news", "analyst", "technicals", "benchmark", "earnings"]'
    books = forecast(model="m", sections=sections), f"{LLM_BOOK}sections = {sections}"
    project.configure(*books, server.table(extra="batch = true"), '[universe]\nbenchmark = "S00"')
    server.script = lambda user: (
        by_chance(user).replace("Scripted.", reason)
        if len(symbols_in(user)) > 1
        else answer("hold", reason=f"{reason} {reason}", size_pct=None, outlook=1)
    )
    project("backtest", "--from", DAYS[259], "--to", DAYS[259], "--all", "--yes")
    dollars = Counter()
    for one in server.billed:
        tokens = (len(json.dumps(one.body)) + 5 * len(server.script(one.prompt))) / 4
        dollars["forecast" if one.batch else "llm"] += tokens / 2 if one.batch else tokens
    assert len(server.billed) == 21
    assert 0 < dollars["forecast"] < dollars["llm"] / 3
