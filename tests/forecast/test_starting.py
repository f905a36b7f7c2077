"""`init --forecast`, and what `doctor` says of forecasts and the books that trade on them."""

import csv
import re
import shlex
import tomllib
from collections import Counter
from datetime import UTC, date, datetime
from pathlib import Path

import pytest

from support.alpaca_server import KEYS, AlpacaServer
from support.forecasts import DAYS, by_chance, forecast, top_ranked, walks
from trader_core.testing import flat_bars

STAND_IN = '[models.m]\nprovider = "stand_in"\n'
READER = forecast(model="m")


def doctor(project, *arguments, exits=0):
    """Return each check's status and detail by its name, and the backtest to run."""
    report = project.json("doctor", *arguments, exits=exits)
    checks = {one["check"]: (one["status"], one["detail"]) for one in report["checks"]}
    return checks, report["backtest"]


def dollars(text):
    return [float(amount) for amount in re.findall(r"\$([\d.]*\d)", text)]


def test_init_writes_the_index_with_its_credit_and_a_simulated_broker(project):
    project("init", "--forecast")
    text = Path("trader.toml").read_text()
    config = tomllib.loads(text)
    assert config["universe"]["members"] == config["universe"]["sectors"] == "sp500.csv"
    assert config["broker"] == {"name": "sim"}
    assert "August 2026, from Wikipedia" in text
    rows = list(csv.DictReader(Path("sp500.csv").read_text().splitlines()))
    assert len({row["Symbol"] for row in rows}) == len(rows) == 503
    assert len({row["Sector"] for row in rows}) == 11
    assert max(date.fromisoformat(row["Date added"]) for row in rows) < date(2026, 9, 1)


def test_init_overwrites_nothing_and_shares_its_own_list(project):
    project.write("mine/sp500.csv", "my own")
    project.write("mine/.env", "MINE=1")
    for name in ("a", "b"):
        said = project("init", "--forecast", "--config", f"mine/{name}.toml").stdout
        assert f"`trader doctor --config mine/{name}.toml`" in " ".join(said.split())
        assert 'members = "sp500-2.csv"' in Path(f"mine/{name}.toml").read_text()
    kept = {path: path.read_bytes() for path in Path("mine").iterdir()}
    assert (kept[Path("mine/sp500.csv")], kept[Path("mine/.env")]) == (b"my own", b"MINE=1")
    refused = project("init", "--forecast", "--config", "mine/a.toml", exits=2)
    assert "exists already" in refused.stderr
    assert kept == {path: path.read_bytes() for path in Path("mine").iterdir()}


def test_init_refuses_wide_beside_forecast(project):
    assert "Leave --wide out" in project("init", "--forecast", "--wide", exits=2).stderr
    assert list(project.folder.iterdir()) == []


def test_doctor_passes_the_whole_index_in_few_requests(project, model, clock, monkeypatch):
    for name, value in KEYS.items():
        monkeypatch.setenv(name, value)
    clock.now = datetime(2027, 1, 2, 12, tzinfo=UTC)
    project("init", "--forecast")
    symbols = [line.split(",")[0] for line in Path("sp500.csv").read_text().splitlines()[1:]]
    with AlpacaServer() as alpaca:
        for symbol in {*symbols, "SPY"} - {"ZTS"}:
            price = 9_000 if symbol == "NVR" else 100
            alpaca.market.bars[symbol][date(2026, 12, 31)] = (price,) * 4
        text = Path("trader.toml").read_text()
        text = text.replace("batch = true", f'base_url = "{model.url}"\nbatch = true')
        project.configure(text, f'[feeds.alpaca]\nbase_url = "{alpaca.url}"')
        checks, backtest = doctor(project)
        assert len(alpaca.requests) < 30
    assert [name for name, (status, _) in checks.items() if status != "ok"] == ["members"]
    assert checks["members"][1].startswith("ZTS: 1 of 503 members has no prices")
    assert backtest == "trader backtest --from 2026-07-01 --to 2026-12-31 --all"
    assert checks["daily cost"][1].count("up to 26 calls") == 2
    detail = checks["backtest"][1]
    assert detail.startswith("128 sessions")
    assert f"{128 * (26 * 2 + 11):,} calls" in detail
    total, each_run = dollars(detail)
    assert 1 < total / (each_run * 128 / 2) < 1.2  # The blind twin adds a little.
    assert model.received("POST") == []


def test_a_feed_that_takes_a_request_for_each_symbol_is_asked_about_a_sample(project):
    project.write(
        "slow.py",
        """
        from trader_core import Feed, History, hookimpl
        from trader_core.testing import flat_bars

        def note(kind):
            with open("asked.txt", "a") as file:
                file.write(f"{kind} ")

        class Slow(Feed):
            name, version, remote = "slow", "1", True

            def bars(self, symbol, start):
                note("bars")
                return History(flat_bars(3), "adjusted")

            def sector(self, symbol):
                note("sector")
                return "Made-up"

        @hookimpl
        def trader_feeds():
            return [Slow]
        """,
    )
    project.configure(
        'plugins = ["slow.py"]\n[data]\nbars = "slow"\n[books.rsi]\nstrategy = "rsi_revert"',
        f'[universe]\nsectors = "slow"\nsymbols = {[f"S{n}" for n in range(500)]}',
    )
    checks, _ = doctor(project)
    assert Counter(Path("asked.txt").read_text().split()) == {"bars": 30, "sector": 30}
    assert "30 symbols (a sample of the 500)" in checks["bars"][1]
    assert checks["sectors"] == ("ok", "all 30 sampled symbols have one")


@pytest.fixture
def market(project, clock):
    """Sixteen symbols, on the evening of their 60th day."""
    project.prices(**walks(16, days=60))
    clock.now = datetime.combine(DAYS[59], datetime.max.time(), UTC)
    return project


def test_the_printed_backtest_runs_the_right_books_at_about_the_cost_that_was_named(market, model):
    model.script = by_chance
    market.configure(
        model.table(extra=f"knowledge_cutoff = {DAYS[20]}"),
        model.table("later", extra=f"knowledge_cutoff = {DAYS[30]}"),
        forecast(model="m", extra="symbols_per_call = 8"),
        forecast("weekly", "later", 'schedule = "weekly"'),
        top_ranked(outlooks='["reader", "rsi"]'),
        '[books.rsi]\nstrategy = "rsi_revert"\n[books.llm]\nstrategy = "llm"\nmodel = "m"',
    )
    Path("trader.toml").rename("my own.toml")
    checks, backtest = doctor(market, "--config", "my own.toml")
    books = "--book reader --book weekly --book top --book rsi --config 'my own.toml'"
    assert backtest == f"trader backtest --from {DAYS[31]} --to {DAYS[59]} {books}"
    assert market("doctor", "--config", "my own.toml").stdout.endswith(f"Next\n  {backtest}\n")
    said = market(*shlex.split(backtest)[1:], "--yes").stderr
    status, detail = checks["backtest"]
    assert (status, "at full price" in detail) == ("warning", True)
    assert f"takes {len(model.prompts)} calls" in detail
    [estimated] = dollars(re.search("Total: .*", said)[0])
    assert dollars(detail)[0] == pytest.approx(estimated, rel=0.25)
    assert "would likely miss a good score" in detail


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ({"model": "unknown"}, "cut-off of unknown is not known.* Set knowledge_cutoff in"),
        ({"extra": f"knowledge_cutoff = {DAYS[50]}"}, "Too few days: .* 9 session.* at least 22"),
        ({"extra": "knowledge_cutoff = 9999-12-31"}, "Too few days: .* 0 session"),
    ],
)
def test_no_backtest_is_advised_that_cannot_give_a_verdict(market, model, table, words):
    market.configure(model.table(**table), READER)
    checks, backtest = doctor(market)
    assert (checks["backtest"][0], backtest) == ("warning", None)
    assert re.search(words, checks["backtest"][1])


def test_the_backtest_keeps_to_the_days_that_the_files_have(market, model, clock):
    clock.now = None
    market.configure(model.table(extra="knowledge_cutoff = 1990-01-01"), READER)
    assert doctor(market)[1] == f"trader backtest --from {DAYS[0]} --to {DAYS[59]} --all"


@pytest.mark.parametrize(
    ("budget", "words"),
    [
        ("daily_calls = 3", "would go unasked"),
        ("daily_cost = 0.001", "would go unasked"),
        ("daily_cost = 0.1", "cannot send all in one batch"),
    ],
)
def test_a_budget_that_is_short_is_named_with_one_that_fits(market, model, budget, words):
    parts = model.table(extra="batch = true"), forecast(model="m", extra="symbols_per_call = 4")
    market.configure(*parts, f"[budget]\n{budget}")
    status, detail = doctor(market)[0]["daily cost"]
    assert (status, words in detail) == ("warning", True)
    market.configure(*parts, f"[budget]\n{detail.partition('Set at least ')[2]}")
    checks, _ = doctor(market)
    assert (checks["daily cost"][0], checks["skill"][0]) == ("ok", "ok")


@pytest.mark.parametrize(
    ("parts", "check", "status", "words"),
    [
        ([top_ranked(outlooks='"raeder"')], "book top", "failed", "no book 'raeder'"),
        (
            [top_ranked(outlooks='"other"'), top_ranked("other", '"top"')],
            "book top",
            "failed",
            "top reads other reads top",
        ),
        ([top_ranked(), "[limits]\nmax_positions = 1"], "book top", "failed", "max_positions"),
        (
            [top_ranked(), top_ranked("other", '"top"')],
            "book other",
            "warning",
            "top seems to give no outlooks",
        ),
        (
            [top_ranked(), '[broker]\nname = "alpaca"\n[limits]\nstop_loss_pct = 10'],
            "broker",
            "failed",
            "a stand-in is not a model",
        ),
    ],
)
def test_sources_are_checked(market, parts, check, status, words):
    market.configure('live = "top"', STAND_IN, READER, *parts)
    found, detail = doctor(market, exits=int(status == "failed"))[0][check]
    assert (found, words in detail) == (status, True)


@pytest.mark.parametrize(("provider", "status"), [("plain", "failed"), ("stand_in", "warning")])
def test_batches_at_a_provider_without_any_are_named(market, provider, status):
    market.write(
        "plain.py",
        """
        from trader_core import Model, hookimpl

        class Plain(Model):
            name, version = "plain", "1"

            def ask(self, request):
                raise AssertionError("doctor asks no model")

        @hookimpl
        def trader_models():
            return [Plain]
        """,
    )
    table = f'[models.m]\nprovider = "{provider}"\nmodel = "any"\nbatch = true'
    market.configure('plugins = ["plain.py"]', table, READER)
    found, detail = doctor(market, exits=int(status == "failed"))[0]["model m"]
    assert (found, "offers no batches" in detail) == (status, True)


@pytest.mark.parametrize(
    ("setting", "binds", "fits", "rebalance"),
    [
        ("[limits]\nmax_position_pct", 24, 25, "weekly"),
        ("[limits]\nweekly_trades", 7, 8, "weekly"),
        ("[limits]\nweekly_trades", 8, 40, "daily"),
        ("[limits]\nmin_hold_days", 5, 3, "weekly"),
        ("[limits]\nmin_hold_days", 1, 0, "daily"),
        ("[limits]\ncooldown_days", 25, 10, "monthly"),
        ("[guards.sector_cap]\npct", 49, 50, "weekly"),
        ("[account]\ncash", 399, 400, "weekly"),
    ],
)
def test_a_limit_that_would_bind_is_named(project, setting, binds, fits, rebalance):
    project.prices(**dict.fromkeys("ABCDE", flat_bars(3)))
    sectors = '[universe]\nsectors = { A = "x", B = "x", C = "y", D = "y", E = "z" }'
    book = top_ranked(top=4, extra=f'rebalance = "{rebalance}"')
    project.configure(sectors, STAND_IN, READER, book, f"{setting} = {binds}")
    status, detail = doctor(project)[0]["limits of top"]
    assert status == "warning"
    assert re.search(r"\w+(?=\]\npct)|\w+$", setting)[0] in detail
    project.configure(sectors, STAND_IN, READER, book, f"{setting} = {fits}")
    assert doctor(project)[0]["limits of top"] == ("ok", "none binds on 4 positions of 25% each")


def test_only_books_with_outlooks_count_as_tests(market):
    def skill(*books):
        market.configure(STAND_IN, READER, *books)
        return doctor(market)[0]["skill"]

    alone, beside_a_rule = skill(), skill('[books.rsi]\nstrategy = "rsi_revert"')
    assert alone != beside_a_rule
    assert skill(top_ranked(), '[books.all]\nstrategy = "buy_and_hold"') == alone
    twin = forecast("twin", "m")
    assert skill(twin, top_ranked()) == beside_a_rule
    blend = top_ranked(outlooks='["reader", "twin"]')
    assert skill(twin, blend) == skill(twin, forecast("third", "m"))
