"""A plugin that calls a service by itself: nobody measures its cost, and no check may spend it."""

import csv
import sys
from contextlib import closing
from datetime import UTC, datetime, time
from types import ModuleType

import pytest

from support.project import LLM_BOOK
from trader_core import research
from trader_core.testing import check_plugin, random_walk

BARS = random_walk(330)
SPAN = ("backtest", "--from", BARS.day(-3), "--to", BARS.day(-1))
SOURCE = """
import asyncio, concurrent.futures, ctypes.util, functools, subprocess, sys, threading
import anthropic, openai, requests
from trader_core import *

URL = "{url}"
ASK = dict(model="m", max_tokens=9, messages=[dict(role="user", content="own")])

def client(kind=openai.OpenAI):
    return kind(base_url=URL + "/v1", api_key="made-up")

def ask(client):
    return client.chat.completions.create(**ASK)

async def ask_async():
    async with client(openai.AsyncOpenAI) as one:
        await ask(one)

def catching(kind, work):
    try:
        work()
    except kind:
        pass

{top}

class Base:
    name, version = "mine", "1"

    def __init__(self, config=None):
        super().__init__(config)
        {start}

class Mine(Base, Strategy):
    def decide(self, moment):
        {call}
        return Decision("buy", "Made up.")

class MyGuard(Base, Guard):
    def review(self, moment, decision):
        {call}
        return decision

class MySection(Base, Section):
    samples = (dict(value=1),)

    def gather(self, moment):
        {call}
        return dict(value=1)

    def render(self, facts):
        return fmt.number(facts["value"])

{offer}
"""
KINDS = {
    "strategy": ("trader_strategies = hookimpl(lambda: [Mine])", 'strategy = "mine"'),
    "guard": (
        "trader_guards = hookimpl(lambda: [MyGuard])",
        'strategy = "buy_and_hold"\n[books.mine.guards.mine]',
    ),
    "section": (
        "trader_sections = hookimpl(lambda: [MySection])",
        'strategy = "llm"\nmodel = "m"\nsections = ["mine"]',
    ),
}
SHARED = {"top": "CLIENT = client()", "call": "ask(CLIENT)"}
WORKER = """
import queue
JOBS = queue.Queue()

def work():
    while True:
        job = JOBS.get()
        try:
            job.set_result(requests.post(URL, json=ASK))
        except Exception as error:
            job.set_exception(error)

def ask_the_worker():
    JOBS.put(job := concurrent.futures.Future())
    return job.result()

threading.Thread(target=work, daemon=True).start()
"""
WAYS = {
    "a client of its own": {"start": "self.client = client()", "call": "ask(self.client)"},
    "a client of the module": SHARED,
    "catches Exception": {**SHARED, "call": "catching(Exception, lambda: ask(CLIENT))"},
    "catches all": {**SHARED, "call": "catching(BaseException, lambda: ask(CLIENT))"},
    "within": {**SHARED, "call": "within(30, lambda: ask(CLIENT))"},
    "asyncio": {"call": "asyncio.run(ask_async())"},
    "anthropic": {
        "top": "CLIENT = anthropic.Anthropic(base_url=URL, api_key='made-up')",
        "call": "CLIENT.messages.create(**ASK)",
    },
    "requests": {"call": "requests.post(URL, json=ASK)"},
    "a pool of threads": {
        "top": "CLIENT, POOL = client(), concurrent.futures.ThreadPoolExecutor(1)",
        "call": "POOL.submit(ask, CLIENT).result()",
    },
    "a worker with a queue": {"top": WORKER, "call": "ask_the_worker()"},
    "a loop on a thread": {
        "top": "LOOP = asyncio.new_event_loop()\n"
        "threading.Thread(target=LOOP.run_forever, daemon=True).start()",
        "call": "asyncio.run_coroutine_threadsafe(ask_async(), LOOP).result()",
    },
    "a program": {
        "top": "import json\nBODY = json.dumps(ASK).encode()\n"
        "CODE = f'import urllib.request as r; r.urlopen({URL!r}, {BODY!r})'",
        "call": "subprocess.run([sys.executable, '-c', CODE])",
    },
}
pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")


def source_of(model, kind="strategy", top="", start="", call=""):
    return SOURCE.format(url=model.url, top=top, start=start, call=call, offer=KINDS[kind][0])


def install(project, model, kind="strategy", more="", **parts):
    project.prices(A=BARS)
    project.write("mine.py", source_of(model, kind, **parts))
    books = f'[books.rsi]\nstrategy = "rsi_revert"\n[books.mine]\n{KINDS[kind][1]}'
    prices = "input_price = 1000\noutput_price = 1000"
    table = model.table(provider="openai", model="local", extra=prices)
    project.configure('plugins = ["mine.py"]', table, books, more)


def own_requests(model):
    return model.prompts.count("own")


def costs(report):
    return {book["name"]: book["model_cost"] for book in report["books"]}


def notes_on_cost(report):
    return [note for note in report["notes"] if note.startswith("The model cost of mine")]


def row_of(text, label):
    return " ".join(next(line for line in text.splitlines() if label in line).split())


@pytest.mark.parametrize("way", WAYS)
def test_only_the_days_of_a_backtest_make_calls_and_their_cost_is_unknown(project, model, way):
    install(project, model, **WAYS[way])
    [row] = project.json("check", "mine")
    assert row["passed"] is None
    assert "not tested: mine@1 " in row["checks"][0]["detail"]
    assert "--allow-calls" in row["checks"][0]["detail"]
    assert own_requests(model) == 0

    report = project.json(*SPAN)
    assert own_requests(model) == 3
    assert [problem["code"] for problem in report["problems"]] == ["not_tested", "unchecked"]
    rsi, mine = report["books"]
    assert (float(rsi["model_cost"]), rsi["unmeasured_calls"]) == (0, False)
    assert (mine["model_cost"], mine["net_return"], mine["unchecked"]) == (None, None, True)
    assert len(notes_on_cost(report)) == 1


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("where", ["top", "start", "call"])
def test_check_sends_nothing_but_what_the_import_sends(project, model, kind, where):
    code = "CLIENT = client(); ask(CLIENT)" if where == "top" else "ask(CLIENT)"
    install(project, model, kind, **{**SHARED, where: code})
    [row] = project.json("check", "mine")
    assert row["passed"] is None
    assert "opens a connection" in row["checks"][0]["detail"]
    assert own_requests(model) == (1 if where == "top" else 0)


@pytest.mark.parametrize("name", ["Mine", "MyGuard", "MySection"])
def test_check_plugin_sends_nothing_on_a_connection_that_is_open(project, model, monkeypatch, name):
    module = ModuleType("notebook")
    monkeypatch.setitem(sys.modules, "notebook", module)
    module.__file__ = str(project.folder / "notebook.py")
    exec(source_of(model, **WAYS["catches Exception"]), vars(module))
    with closing(module.CLIENT):
        module.ask(module.CLIENT)
        [connection] = module.CLIENT._client._transport._pool.connections
        assert connection.is_idle()
        with pytest.warns(UserWarning, match="not tested") as warned:
            check_plugin(getattr(module, name))
        assert "allow_calls=True" in str(warned[0].message)
        assert own_requests(model) == 1
        module.ask(module.CLIENT)
        assert own_requests(model) == 2


def test_the_option_allows_the_calls(project, model):
    install(project, model, "section", **SHARED)
    assert project.json("check", "mine", "--allow-calls")[0]["passed"] is True
    assert own_requests(model) == 3


def test_a_sweep_makes_only_the_calls_of_its_days(project, model):
    install(project, model, **SHARED)
    project("sweep", "--book", "mine", "--grid", "limits.max_positions=1,2", *SPAN[1:])
    assert own_requests(model) == 2 * 3


@pytest.mark.parametrize("kind", ["strategy", "guard"])
@pytest.mark.parametrize("where", ["top", "start", "call"])
def test_a_live_day_has_no_cost_and_is_not_unchecked(project, model, clock, kind, where):
    install(project, model, kind, **{where: "ask(client())"})
    for row in (-2, -1):
        clock.now = datetime.combine(BARS.day(row), time(23), UTC)
        assert "unchecked" not in project("run").output
    report = project.json("compare", "--html", "page.html")
    assert (costs(report)["mine"], float(costs(report)["rsi"])) == (None, 0)
    assert not any(book["unchecked"] for book in report["books"])
    [note] = notes_on_cost(report)
    assert "mine@1 opens a connection" in note
    assert note in (project.folder / "page.html").read_text()
    assert row_of(project("compare", "--detail").stdout, "Model cost  ").endswith("0.00 n/a")
    _, mine, *_ = csv.DictReader(project("compare", "--csv").stdout.splitlines())
    assert (mine["model_cost"], mine["net_return"], mine["unmeasured_calls"]) == ("", "", "true")
    assert research.open_journal(project.journal).report()["books"][1]["model_cost"] is None


def test_a_measured_cost_stands_as_a_lower_bound(project, model):
    install(project, model, "section", more=LLM_BOOK, **SHARED)
    project.run(BARS.day(-2), BARS.day(-1))
    report = project.json("compare")
    assert float(costs(report)["mine"]) > 0
    assert [book["name"] for book in report["books"] if book["unmeasured_calls"]] == ["mine"]
    [note] = notes_on_cost(report)
    assert "lower bound" in note
    assert row_of(project("compare", "--detail").stdout, "Model cost  ").count("at least") == 1


def test_two_strategies_that_share_a_connection_are_both_seen(project, model):
    install(project, model, more='[books.heir]\nstrategy = "heir"', **SHARED)
    heir = "class Heir(Mine): name = 'heir'\ntrader_strategies = hookimpl(lambda: [Mine, Heir])"
    project.write("mine.py", source_of(model, **SHARED) + heir)
    project.run(BARS.day(-1))
    assert [name for name, cost in costs(project.json("compare")).items() if cost] == ["rsi"]


@pytest.mark.parametrize(
    "call",
    [
        "open('prices/A.csv').close()",
        "asyncio.run(asyncio.to_thread(int))",
        "find_library('c')",
    ],
)
def test_a_file_a_thread_or_a_look_at_the_system_costs_nothing(project, model, call):
    top = "find_library = functools.cache(ctypes.util.find_library)"
    install(project, model, top=top, call=call)
    report = project.json(*SPAN)
    assert float(costs(report)["mine"]) == 0
    assert "not_tested" not in [problem["code"] for problem in report["problems"]]


def test_a_later_segment_without_calls_has_a_cost_again(project, model):
    install(project, model, **SHARED)
    project.run(BARS.day(-3))
    project.write("mine.py", source_of(model).replace('"mine", "1"', '"mine", "2"'))
    project.run(BARS.day(-2), BARS.day(-1))
    assert float(costs(project.json("compare"))["mine"]) == 0
    assert costs(project.json("compare", "--pool"))["mine"] is None


def test_an_older_journals_notice_of_a_connection_counts(project, model):
    install(project, model, **SHARED)
    project(*SPAN)
    project.tamper("DELETE FROM notices WHERE kind != 'unchecked'", journal="backtest.db")
    report = project.json("compare", "--journal", "backtest.db", "--from", BARS.day(-2))
    assert costs(report)["mine"] is None
    assert "mine@1 opens a connection" in notes_on_cost(report)[0]


def test_a_feeds_requests_on_its_modules_thread_are_not_the_strategys(project, model):
    feed = """
class MyFeed(Feed):
    name, version = "my_feed", "1"

    def news(self, symbol, as_of, limit):
        ask_the_worker()
        return []

trader_feeds = hookimpl(lambda: [MyFeed])
"""
    config = '[data]\nbars = "files"\nnews = "my_feed"\n[feeds.files]\nbars = "prices"'
    install(project, model, top=WORKER + feed, call="moment.feeds.news()", more=config)
    report = project.json(*SPAN)
    assert (report["problems"], float(costs(report)["mine"])) == ([], 0)


def test_a_guard_is_checked_although_another_one_calls_out(project, model):
    install(project, model, "guard", start="ask(client())")
    project.configure(
        'plugins = ["mine.py"]\n[books.mine]\nstrategy = "buy_and_hold"',
        "[books.mine.guards.mine]\n[books.mine.guards.take_profit]\npct = 5",
    )
    assert project.json("check", "take_profit")[0]["passed"] is True
