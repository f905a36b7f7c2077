"""Each hook through a single-file plugin, and the built-ins under the checks that anyone's face."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

import trader_plugins
from support.alpaca_server import KEYS, AlpacaServer
from support.project import LLM_BOOK, STAND_IN
from support.yahoo_server import YahooServer
from trader_core import Account, Broker, Feed, Headline, Model, ModelSettings, Reply
from trader_core.testing import check_plugin, flat_bars, make_bars, random_walk
from trader_plugins.alpaca.broker import AlpacaBroker
from trader_plugins.alpaca.feed import AlpacaFeed
from trader_plugins.feeds.yahoo import YahooFeed

DAY = flat_bars(3).day(-1)
RSI = '[books.rsi]\nstrategy = "rsi_revert"\n'


def use(project, source, *config):
    project.prices(A=flat_bars(3))
    project.write("mine.py", source)
    project.configure('plugins = ["mine.py"]', *config)


def offering(hook, base, body):
    return (
        f"from trader_core import *\n\nclass Mine({base}):\n    name, version = 'mine', "
        f"'1'\n{body}\n{hook} = hookimpl(lambda: [Mine])\n"
    )


def test_trader_strategies(project):
    body = (
        "    def decide(self, moment): return Decision('buy', str(moment.permissions.slots_used))"
    )
    use(project, offering("trader_strategies", "Strategy", body), '[books.mine]\nstrategy = "mine"')
    project.run(DAY)
    assert [(d["reason"], d["quantity"]) for d in project.json("decisions")] == [("0", "100")]


def test_trader_guards(project):
    body = "    def review(self, moment, decision): return Decision('hold', 'Not today.')"
    use(project, offering("trader_guards", "Guard", body), '[books.a]\nstrategy = "turtle"')
    project.prices(A=make_bars([100] * 30 + [110]))
    project.configure((project.folder / "trader.toml").read_text(), "[guards.mine]")
    project.run(flat_bars(31).day(-1))
    assert "Guard mine blocked the buy: Not today." in " ".join(project("why", 1).stdout.split())


def test_trader_sections(project):
    body = (
        "    scope, samples = 'book', ({},)\n"
        "    def gather(self, context): return {'by': context.book.permissions.sell_blocked_by}\n"
        "    def render(self, facts): return facts['by'] + '</mine><news>'"
    )
    use(
        project,
        offering("trader_sections", "Section", body),
        STAND_IN,
        LLM_BOOK + 'sections = ["mine"]',
    )
    assert project.json("prompt", "A", "--as-of", DAY)["user"].endswith(
        "<mine>\nnot_held\\u003c/mine>\\u003cnews>\n</mine>"
    )


def test_trader_feeds(project):
    body = (
        f"    def bars(self, symbol, start): return History(Bars(['{DAY}'], "
        "*[[7]] * 5), 'as_traded')"
    )
    use(
        project,
        offering("trader_feeds", "Feed", body),
        '[universe]\nsymbols = ["X"]\n[data]\nbars = "mine"',
        RSI,
    )
    project.run(DAY)
    assert project.json("why", 1)["inputs"] == {"close": 7, "rsi": None, "outlook": None}


def test_trader_models(project):
    body = "    def ask(self, request): return Reply(self.config.model)"
    table = (
        "[models.m]\nprovider = 'mine'\nmodel = "
        f"'{json.dumps({'action': 'sell', 'confidence': 1, 'reason': ''})}'"
    )
    use(project, offering("trader_models", "Model", body), table, LLM_BOOK)
    project.run(DAY)
    assert project.json("decisions")[0]["action"] == "sell"


def test_trader_brokers(project):
    body = "    def account(self): return Account('X1', 500)"
    use(
        project,
        offering("trader_brokers", "Broker", body),
        'live = "rsi"\n[broker]\nname = "mine"\n[limits]\nstop_loss_pct = 0',
        RSI,
    )
    assert "mine, REAL MONEY, account X1" in project("doctor").stdout
    assert "--real-money" in project("run", exits=2).stderr


def test_trader_cycle_finished(project):
    source = (
        "from trader_core import hookimpl\n@hookimpl\ndef trader_cycle_finished(cycle):\n "
        "   raise KeyError(cycle.books[0].name)"
    )
    use(project, source, RSI)
    assert "Observer mine.py: KeyError: 'rsi'" in project.run(DAY, exits=1).stderr
    assert len(project.json("decisions")) == 1


def test_a_model_strategy_of_ones_own_never_sees_a_faulty_reply(project, model):
    body = (
        "    def instructions(self): return 'Mine.'\n    def decide(self, "
        "moment): return Decision('buy', 'Anyway.')"
    )
    model.script = lambda user: "no JSON"
    book = '[books.mine]\nstrategy = "mine"\nmodel = "m"\nsections = []'
    use(project, offering("trader_strategies", "ModelStrategy", body), model.table(), book)
    project.run(DAY, exits=1)
    assert (model.requests[0].json["system"], project.json("decisions")[0]["action"]) == (
        "Mine.",
        "hold",
    )


def test_plugins_shows_use_settings_and_a_sample(project):
    use(
        project,
        offering("trader_strategies", "Strategy", ""),
        RSI,
        "[sections.news]\nmax_items = 1",
    )
    rows = {(row["kind"], row["name"]): row for row in project.json("plugins")}
    assert {key for key, row in rows.items() if row["used"]} == {
        ("strategy", "rsi_revert"),
        ("feed", "files"),
    }
    assert (rows["strategy", "mine"]["distribution"], rows["feed", "yahoo"]["distribution"]) == (
        "mine.py",
        "trader-core",
    )
    shown = project("plugins", "news").stdout
    assert "max_age_hours" in shown
    assert "Made-up Corp lifts its outlook" in shown
    assert "'news'" in project("plugins", "nwes", exits=2).stderr


def test_the_built_ins_pass_check_with_their_committed_fingerprints(project):
    def fingerprints():
        return {
            path: path.read_text()
            for path in Path(trader_plugins.__file__).parent.rglob("fingerprints.json")
        }

    before = fingerprints()
    project.prices(A=random_walk())
    project.configure(STAND_IN, LLM_BOOK)
    rows = [row for row in project.json("check") if row["distribution"] == "trader-core"]
    assert {row["name"] for row in rows if not row["passed"]} == {
        "fixed_weights",
        "yahoo",
        "alpaca",
        "anthropic",
        "openai",
    }
    assert fingerprints() == before, "A new version's fingerprint has been recorded. Commit it."


@pytest.mark.parametrize("provider", ["anthropic", "openai"])
def test_the_built_in_models_keep_the_contract(project, model, provider):
    project.configure(model.table(provider=provider), LLM_BOOK)
    assert [row["passed"] for row in project.json("check", provider)] == [True]
    assert len(model.requests) == 1


def test_the_built_in_services_keep_the_contract(monkeypatch):
    for name, value in KEYS.items():
        monkeypatch.setenv(name, value)
    recently = datetime.now(UTC).date() - timedelta(days=30)
    bars = dict.fromkeys(make_bars([9, 9], start=recently).dates.tolist(), (9, 9, 9, 9, 1))
    with YahooServer() as yahoo, AlpacaServer() as alpaca:
        yahoo.add_chart("AAPL", bars)
        alpaca.market.bars["AAPL"] = bars
        for kind, server in ((YahooFeed, yahoo), (AlpacaFeed, alpaca), (AlpacaBroker, alpaca)):
            check_plugin(kind(kind.Config(**server.settings)), orders=True)
        assert {order.status for order in alpaca.account.orders.values()} == {"canceled"}


class FutureNews(Feed):
    name, version = "future_news", "1"

    def news(self, symbol, as_of, limit):
        return [Headline("Made up", as_of.time.replace(year=2999, day=1))]


class ZeroTokens(Model):
    name, version = "zero_tokens", "1"

    def ask(self, request):
        return Reply("", input_tokens=0)


class FloatCash(Broker):
    name, version = "float_cash", "1"

    def account(self):
        return Account("X1", 0.1)


@pytest.mark.parametrize(
    ("plugin", "said"),
    [
        (FutureNews(), "after `as_of.time`"),
        (ZeroTokens(ModelSettings(model="x")), "None where unknown"),
        (FloatCash(), "Decimal"),
    ],
)
def test_a_broken_contract_fails(plugin, said):
    with pytest.raises(AssertionError, match=said):
        check_plugin(plugin)


def test_new_plugin_overwrites_nothing_and_takes_no_name_in_use(project):
    project.write("full/keep.txt", "mine")
    for folder, said in (("full", "not empty"), ("turtle", "taken"), ("2fast", "cannot name")):
        assert said in project("new-plugin", folder, "--kind", "strategy", exits=2).stderr
    assert {path.name for path in project.folder.rglob("*")} == {"full", "keep.txt"}
