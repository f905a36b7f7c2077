"""Backtests on a loopback Alpaca: fetched by range, cached, and alike. All data here is made up."""

import json
import random
from collections import Counter
from datetime import UTC, date, datetime, timedelta

import pytest

from support.alpaca_made_up import add_bars, add_news, fill, made_up_symbols
from support.floor import at, faults, run_at
from support.http import Fault
from support.project import LLM_BOOK, STAND_IN, prompt_hashes
from trader_core import AsOf, NoCoverage
from trader_core.market.cache import BarCache, Window
from trader_core.market.news_cache import NewsCache, PastRange
from trader_core.testing import make_bars
from trader_plugins.alpaca.feed import AlpacaFeed

DAYS = make_bars([1] * 30, start=date(2024, 10, 1)).dates.tolist()
SYMBOLS = made_up_symbols(4)
READER = STAND_IN + LLM_BOOK + 'sections = ["prices", "news"]\n'
RULE = '[books.rsi]\nstrategy = "rsi_revert"\n'
NEWS_GUARD = """
from trader_core import Guard, hookimpl

class Reads(Guard):
    name, version, uses = "reads", "1", ("news",)

    def review(self, moment, decision):
        moment.feeds.news()
        return decision

trader_guards = hookimpl(lambda: [Reads])
"""
HOUR = timedelta(hours=1)
NOW = datetime(2025, 1, 1, tzinfo=UTC)


def flat(price, days=DAYS):
    return dict.fromkeys(days, (price, price, price, price))


def configure(project, alpaca, symbols, books=READER, universe="", feed="alpaca", **settings):
    keys = "".join(f"{k} = {json.dumps(v)}\n" for k, v in (alpaca.settings | settings).items())
    project.configure(
        'plugins = ["mine.py"]' if (project.folder / "mine.py").exists() else "",
        f"[universe]\nsymbols = {json.dumps(symbols)}" if symbols else "[universe]",
        f'{universe}\n[data]\nbars = "{feed}"\nnews = ["{feed}"]\n[feeds.{feed}]\n{keys}',
        books,
    )


def backtest(project, alpaca, first=DAYS[10], last=DAYS[14], exits=0):
    """Return the output, and leave this backtest's requests alone in the server's log."""
    alpaca.requests.clear()
    return project("backtest", "--all", "--yes", "--from", first, "--to", last, exits=exits).output


def prompts(project):
    return prompt_hashes(project.folder / "backtest.db")


def asked_about(alpaca, on=""):
    return {symbol for r in alpaca.received(on) for symbol in r.query["symbols"].split(",")}


@pytest.fixture
def stocked(project, alpaca):
    add_bars(alpaca.market, SYMBOLS, DAYS[0] - timedelta(days=500), DAYS[-1])
    add_news(alpaca.market, SYMBOLS, DAYS[0], DAYS[-1], per_day=20)
    configure(project, alpaca, SYMBOLS)


def close(day):
    return AsOf(day, at(day, 16), live=False)


def news_cache(feed, folder, first=DAYS[10], last=DAYS[20], now=NOW):
    return NewsCache(feed, PastRange(at(first, 16), at(last, 16), now, folder))


def answer(source, symbol, day, limit):
    try:
        return list(source.news(symbol, close(day), limit))
    except NoCoverage as error:
        return str(error)


@pytest.mark.parametrize("selected_by", ["updated_at", "created_at"])
@pytest.mark.parametrize("seed", range(4))
def test_the_cache_answers_as_the_feed_does_whatever_was_fetched_before(
    alpaca, alpaca_feed, tmp_path, monkeypatch, seed, selected_by
):
    monkeypatch.setattr("trader_core.market.news_cache._SYMBOL_DAYS_WORTH_A_THREAD", 15)
    draw, market, feed = random.Random(seed), alpaca.market, alpaca_feed()
    market.news_selected_by, market.page_size = selected_by, draw.choice([4, 11])
    market.invalid, market.names_the_invalid = {"WRONG"}, seed % 2
    market.add_news("RARE", at(date(2016, 1, 4), 9), "Q&amp;amp;A")
    for number in range(120):  # Many share their time, with each other and with a close.
        published = at(draw.choice(DAYS[:16]), draw.choice([9, 16]))
        edited = published + draw.choice([0, 0, 0, 7, 24, 200]) * HOUR
        about = sorted({*draw.choices(["A", "BRK-B", "C", "RARE"], [9, 4, 2, 0.3], k=2)})
        market.add_news(about, published, f"Story {number}", edited)
    symbols = ["A", "BRK-B", "C", "RARE", "QUIET", "WRONG", "MC.PA"]
    for _ in range(4):
        first, last = sorted(draw.choices(range(16), k=2))
        chosen, limit = draw.sample(symbols, 5), draw.choice([2, 6])
        news_cache(feed, tmp_path, DAYS[first], DAYS[last]).fetch(chosen, limit)
        alpaca.requests.clear()
        cache = news_cache(feed, tmp_path, DAYS[first], DAYS[last])
        cache.fetch(chosen, limit)
        days = {DAYS[first], DAYS[last], draw.choice(DAYS[first : last + 1])}
        cached = {(s, day): answer(cache, s, day, limit) for s in chosen for day in days}
        assert alpaca.requests == []
        assert cached == {key: answer(feed, *key, limit) for key in cached}


def test_a_later_edit_changes_no_cached_day_and_the_story_shows_once(alpaca, alpaca_feed, tmp_path):
    feed = alpaca_feed()
    story = alpaca.market.add_news("A", at(DAYS[10], 9), "As first told")
    news_cache(feed, tmp_path, last=DAYS[11]).fetch(["A"], 5)
    alpaca.market.edit_news(story, at(DAYS[13], 9), "With hindsight")
    cache = news_cache(feed, tmp_path)
    titles = [[one.title for one in answer(cache, "A", day, 5)] for day in DAYS[11:14]]
    assert titles == [["As first told"], ["As first told"], ["With hindsight"]]


def test_the_last_hour_is_fetched_again(alpaca, alpaca_feed, tmp_path):
    feed, day = alpaca_feed(), DAYS[20]
    assert answer(news_cache(feed, tmp_path, now=at(day, 16, 20)), "A", day, 5) == []
    alpaca.market.add_news("A", at(day, 15, 59), "Late to arrive")
    assert len(answer(news_cache(feed, tmp_path, now=at(day, 18)), "A", day, 5)) == 1


def test_a_day_before_the_archive_has_no_coverage(alpaca_feed, tmp_path):
    cache = news_cache(alpaca_feed(), tmp_path, date(2014, 12, 30), date(2015, 1, 5))
    assert answer(cache, "A", date(2014, 12, 30), 5) == "Alpaca's news begins in 2015"
    assert answer(cache, "A", date(2015, 1, 5), 5) == []


def test_stories_out_of_order_are_refused(alpaca, alpaca_feed, tmp_path):
    alpaca.market.page_size = 2
    add_news(alpaca.market, ["A"], DAYS[10], DAYS[12], per_day=2)
    feed = alpaca_feed()
    pages = list(feed.stories(["A"], NOW))
    feed.stories = lambda symbols, until: reversed(pages)
    with pytest.raises(ValueError, match="do not come newest first"):
        news_cache(feed, tmp_path).fetch(["A"], 20)


@pytest.mark.usefixtures("stocked")
def test_a_backtests_prompts_are_those_of_runs(project, alpaca):
    backtest(project, alpaca, last=DAYS[11])
    project.run(*DAYS[10:12])
    assert len(prompts(project)) == 8
    assert prompts(project) == prompt_hashes(project.journal)


@pytest.mark.usefixtures("stocked")
def test_a_repeat_fetches_nothing(project, alpaca, clock):
    alpaca.market.invalid = {"WRONG"}
    alpaca.market.bars["QUIET"] = flat(50)
    alpaca.market.bars["GONE"] = flat(50, DAYS[:12])
    alpaca.market.bars["LATER"] = flat(50, DAYS[20:])
    alpaca.market.bars["FLAWED"] = flat(50) | {DAYS[11]: (50, 40, 60, 50)}
    alpaca.market.bars["OLD"] = flat(50, [date(2023, 1, 3)])
    symbols = [*SYMBOLS, "QUIET", "GONE", "OLD", "LATER", "FLAWED", "NONE", "WRONG"]
    configure(project, alpaca, symbols)
    clock.now = at(DAYS[16], 12)
    output = backtest(project, alpaca, exits=1)
    assert "Alpaca has no bars for this symbol" in output
    assert "OLD: alpaca has no bars: there are none after 2023-01-03" in output
    assert (len(alpaca.received("/bars")), len(alpaca.received("corporate"))) == (2, 2)
    clock.now += 20 * HOUR
    assert backtest(project, alpaca, exits=1) == output
    assert alpaca.requests == []
    more = "[limits]\nmax_positions = 2\n[account]\ncash = 5000\n"
    configure(project, alpaca, symbols, READER + RULE + more, requests_per_minute=150)
    backtest(project, alpaca, DAYS[11], DAYS[13], exits=1)
    assert alpaca.requests == []


def baseline(project):
    return project.json("compare", "--journal", "backtest.db")["equal_weight"]["total_return"]


@pytest.mark.parametrize(
    "faulty",
    [
        {day: bar for day, bar in flat(50).items() if day != DAYS[12]},
        flat(50, DAYS[:12]),
        flat(50) | {DAYS[11]: (50, 40, 60, 50)},
        flat(100, DAYS[:12]) | flat(50, DAYS[12:]),
        {},
    ],
    ids=["gap", "early end", "flaw", "jump", "no bars"],
)
def test_doubtful_bars_are_fetched_again_after_a_day(project, alpaca, clock, faulty):
    alpaca.market.bars.update(SOUND=flat(10), X=faulty)
    configure(project, alpaca, ["SOUND", "X"], RULE)
    clock.now = NOW
    project("backtest", "--from", DAYS[10], "--to", DAYS[14], exits=0 if faulty else 1)
    alpaca.market.bars["X"] = flat(50) | flat(55, DAYS[14:])
    clock.now += 25 * HOUR
    backtest(project, alpaca)
    assert asked_about(alpaca) == {"X"}
    assert baseline(project) == pytest.approx(0.05)
    clock.now += 900 * HOUR
    backtest(project, alpaca)
    assert alpaca.requests == []


def test_recent_days_are_fetched_once_more_for_actions_that_are_listed_late(project, alpaca, clock):
    alpaca.market.bars["X"] = flat(50)
    configure(project, alpaca, ["X"], RULE)
    clock.now = at(DAYS[16], 12)
    backtest(project, alpaca)
    alpaca.market.add_dividend("X", DAYS[13], 1)
    clock.now = at(DAYS[25], 12)
    backtest(project, alpaca)
    assert alpaca.requests == []

    clock.now = NOW
    alpaca.fault = lambda request: Fault(500)
    backtest(project, alpaca, last=DAYS[13])
    assert baseline(project) == 0
    alpaca.fault = None
    backtest(project, alpaca, last=DAYS[13])
    assert baseline(project) == pytest.approx(0.02)
    clock.now += 900 * HOUR
    backtest(project, alpaca)
    assert alpaca.requests == []


@pytest.mark.usefixtures("stocked")
def test_a_days_prompts_do_not_depend_on_the_first_day(project, alpaca):
    book = LLM_BOOK.replace('strategy = "llm"', 'strategy = "forecast"')
    configure(project, alpaca, SYMBOLS[:2], STAND_IN + book)
    backtest(project, alpaca, DAYS[0], DAYS[20])
    of_all_days = prompts(project)
    backtest(project, alpaca, DAYS[20], DAYS[20])
    assert len(prompts(project)) == 2
    assert prompts(project).items() <= of_all_days.items()


@pytest.mark.usefixtures("stocked")
def test_more_symbols_or_days_fetch_only_what_is_lacking(project, alpaca):
    backtest(project, alpaca, DAYS[8], DAYS[20])
    at_once, pages = prompts(project), len(alpaca.received("news"))
    for path in project.folder.glob(".trader-cache/**/symbol-*"):
        path.unlink()
    configure(project, alpaca, SYMBOLS[:3])
    backtest(project, alpaca)
    configure(project, alpaca, SYMBOLS)
    backtest(project, alpaca)
    assert asked_about(alpaca) == {SYMBOLS[3]}
    backtest(project, alpaca, DAYS[8], DAYS[20])
    [later] = alpaca.received("/bars")
    assert later.query["start"] > "2024-10"
    assert len(alpaca.received("news")) < pages
    assert prompts(project) == at_once


def test_an_earlier_start_fetches_only_the_earlier_bars(alpaca, alpaca_feed, tmp_path):
    add_bars(alpaca.market, ["A"], date(2020, 1, 2), DAYS[-1])
    feed = alpaca_feed()

    def load(folder, first):
        window = Window(first - timedelta(days=400), first, DAYS[-1], is_past=True)
        history = BarCache(feed, tmp_path / folder, writable=True).history("A", window)
        return history.bars.close.tolist(), history.dividends

    at_once = load("at once", date(2022, 6, 1))
    load("in steps", DAYS[0])
    alpaca.requests.clear()
    assert load("in steps", date(2022, 6, 1)) == at_once
    [earlier] = alpaca.received("/bars")
    assert earlier.query["end"] < "2022-08"


@pytest.mark.usefixtures("stocked")
def test_a_failure_stops_before_any_model_is_asked_and_keeps_what_came(project, alpaca, model):
    alpaca.market.page_size = 20
    configure(project, alpaca, SYMBOLS, model.table() + LLM_BOOK + 'sections = ["news"]')
    project.write(".env", "ANTHROPIC_API_KEY=made-up-anthropic-key")
    alpaca.fault = lambda request: Fault(500) if len(alpaca.received("news")) > 3 else None
    output = backtest(project, alpaca, exits=2)
    assert "Fetching the news from alpaca failed: Alpaca failed (HTTP 500). No model" in output
    assert model.prompts == []
    first_end = alpaca.received("news")[0].query["end"]
    alpaca.fault = None
    backtest(project, alpaca)
    assert all(request.query["end"] < first_end for request in alpaca.requests)
    assert len(model.prompts) == 20


@pytest.mark.usefixtures("stocked")
def test_a_kill_keeps_the_bars_and_every_page(project, alpaca):
    def kill_at_the_third_page(request):
        return Fault(then=process.kill) if len(alpaca.received("news")) == 3 else None

    alpaca.fault = kill_at_the_third_page
    process = project.spawn("backtest", "--all", "--from", DAYS[10], "--to", DAYS[20])
    process.communicate()
    alpaca.fault = None
    backtest(project, alpaca, last=DAYS[20])
    resumed, hashes = len(alpaca.requests), prompts(project)
    for path in project.folder.glob(".trader-cache/*/news/*"):
        path.unlink()
    backtest(project, alpaca, last=DAYS[20])
    assert (len(alpaca.requests), prompts(project)) == (resumed + 2, hashes)


@pytest.mark.parametrize("damage", [lambda b: b[:-9], lambda b: b[:99] + b"?" + b[100:], bytearray])
def test_a_damaged_file_is_fetched_again(alpaca, alpaca_feed, tmp_path, damage):
    add_news(alpaca.market, ["A", "B"], DAYS[0], DAYS[20], per_day=4)
    feed = alpaca_feed()
    news_cache(feed, tmp_path).fetch(["A", "B"], 20)
    [path] = tmp_path.rglob("symbol-A.json.gz")
    sound = path.read_bytes()
    path.write_bytes(damage(sound))
    is_damaged = path.read_bytes() != sound
    alpaca.requests.clear()
    cache = news_cache(feed, tmp_path)
    cache.fetch(["A", "B"], 20)
    assert asked_about(alpaca) == ({"A"} if is_damaged else set())
    assert answer(cache, "A", DAYS[15], 20) == answer(feed, "A", DAYS[15], 20)


@pytest.mark.usefixtures("stocked")
def test_only_books_that_read_news_fetch_it(project, alpaca):
    configure(project, alpaca, SYMBOLS, RULE + STAND_IN + LLM_BOOK + 'sections = ["prices"]')
    backtest(project, alpaca)
    assert alpaca.received("news") == []
    configure(project, alpaca, SYMBOLS, RULE + READER + 'universe = { symbols = ["S002"] }')
    backtest(project, alpaca)
    assert asked_about(alpaca) == {"S002"}
    project.write("mine.py", NEWS_GUARD)
    configure(project, alpaca, SYMBOLS, RULE + "guards = { reads = {} }")
    backtest(project, alpaca)
    assert asked_about(alpaca) == {"S000", "S001", "S003"}


@pytest.mark.usefixtures("stocked")
def test_a_subclass_that_overrides_bars_and_news_is_asked_through_them(project, alpaca):
    project.write(
        "mine.py",
        """
        from trader_core import Headline, hookimpl
        from trader_plugins.alpaca.feed import AlpacaFeed

        class Mine(AlpacaFeed):
            name = "mine"

            def bars(self, symbol, start):
                return super().bars("S003", start)

            def news(self, symbol, as_of, limit):
                return [Headline("My own", as_of.time)]

        trader_feeds = hookimpl(lambda: [Mine])
        """,
    )
    configure(project, alpaca, ["OTHER"], feed="mine")
    backtest(project, alpaca)
    assert "My own" in project.json("why", 1, "--journal", "backtest.db")["user"]
    assert asked_about(alpaca) == {"S003"}


def test_the_feed_passes_its_checks(project, alpaca):
    today = datetime.now(UTC).date()
    add_bars(alpaca.market, ["AAPL"], today - timedelta(days=60), today - timedelta(days=3))
    add_news(alpaca.market, ["AAPL"], today - timedelta(days=60), today, per_day=3)
    configure(project, alpaca, ["AAPL"])
    output = json.dumps(project.json("check", "alpaca"))
    assert "histories are the same as bars" in output
    assert "stories are in order" in output


def test_a_daily_run_asks_for_many_symbols_at_once_and_one_failure_costs_one(project, alpaca):
    symbols = made_up_symbols(120)
    add_bars(alpaca.market, symbols, DAYS[0], DAYS[-1])
    configure(project, alpaca, symbols, RULE)
    for day in DAYS[20:22]:
        alpaca.requests.clear()
        assert faults(run_at(project.folder, at(day, 18))) == []
        assert len(alpaca.requests) <= 6  # Two for each hundred, and two for those that are held.
    configure(project, alpaca, symbols[:5], RULE)
    alpaca.fault = lambda request: Fault(500) if "S003" in request.query["symbols"] else None
    problems = run_at(project.folder, at(DAYS[22], 18)).problems
    assert [p.symbols for p in problems if p.code == "fetch_failed"] == [("S003",)]


def with_two_owners(market, ending):
    """X is a company at 50 that pays 1 and ends on day 12, and then one at 7 that pays 0.1."""
    market.add_dividend("X", DAYS[5], 1)
    if ending == "merger":
        market.add_former_owner("X", DAYS[17], flat(50, DAYS[:12]))
        market.add_restructuring("cash_mergers", "X", DAYS[12], rate=51)
    else:
        market.add_former_owner("X", DAYS[11], flat(50))
        market.add_restructuring("name_changes", "X", DAYS[12], new_symbol="Y")
        market.add_former_owner("Y", DAYS[-1], flat(50))
        market.bars["Y"] = flat(900)
    market.bars["X"] = flat(7, DAYS[:25])
    market.add_restructuring("name_changes", "NEW", DAYS[18], new_symbol="X")
    market.add_dividend("NEW", DAYS[7], 0.1)
    market.add_dividend("X", DAYS[20], 0.1)
    market.add_restructuring("cash_mergers", "X", DAYS[25], rate=8)


@pytest.mark.parametrize(("ending", "payout"), [("merger", 51), ("rename", 0)])
def test_two_companies_of_one_ticker_never_mix(alpaca, alpaca_feed, tmp_path, ending, payout):
    with_two_owners(alpaca.market, ending)
    cache = BarCache(alpaca_feed(), tmp_path, writable=True)

    def seen(**named_on):
        window = Window(DAYS[0], DAYS[0], DAYS[-1], named_on=named_on, is_past=True)
        history = cache.history("X", window)
        endings = [(action.ex_date, action.payout) for action in history.actions]
        return {*history.bars.close}, history.dividends, endings

    for _ in range(2):
        alpaca.requests.clear()
        assert seen(X=DAYS[6]) == ({50}, {DAYS[5]: 1}, [(DAYS[12], payout)])
        assert seen() == ({7}, {DAYS[7]: 0.1, DAYS[20]: 0.1}, [(DAYS[25], 8)])
    assert alpaca.requests == []


def test_a_later_owners_merger_does_not_end_a_company_that_left_unlisted(alpaca, alpaca_feed):
    alpaca.market.add_former_owner("X", DAYS[9], flat(50, DAYS[:5]))
    alpaca.market.bars["X"] = flat(7, DAYS[10:25])
    alpaca.market.add_restructuring("cash_mergers", "X", DAYS[25], rate=8)
    history = alpaca_feed().histories(["X"], DAYS[0], None, {"X": DAYS[2]})["X"]
    assert (len(history.bars), history.actions) == (5, [])


def test_symbols_of_one_day_share_a_request(alpaca, alpaca_feed):
    named_on = {"A": DAYS[1], "B": DAYS[1], "C": DAYS[2]}
    alpaca_feed().histories(["A", "B", "C", "D", "E"], DAYS[0], None, named_on)
    asked = {r.query["symbols"]: r.query.get("asof") for r in alpaca.received("/bars")}
    assert asked == {"A,B": str(DAYS[1]), "C": str(DAYS[2]), "D,E": None}
    assert len(alpaca.received("corporate")) == 1


@pytest.mark.parametrize(("ending", "equity"), [("merger", 104_000), ("rename", 102_000)])
def test_a_past_member_is_traded_and_not_the_tickers_next_owner(project, alpaca, ending, equity):
    with_two_owners(alpaca.market, ending)
    alpaca.market.bars["STAYS"] = flat(10)
    stays = f"X,2020-01-02,{DAYS[12]}\nSTAYS,{DAYS[15]},\n"
    project.write("members.csv", f"ticker,start_date,end_date\n{stays}")
    book = '[account]\nslippage_bps = 0\n[books.a]\nstrategy = "buy_and_hold"'
    configure(project, alpaca, [], book, 'members = "members.csv"')
    backtest(project, alpaca, DAYS[0], DAYS[14])
    [book] = project.json("status", "--journal", "backtest.db")["books"]
    assert float(book["equity"]) == pytest.approx(equity, rel=0.002)
    backtest(project, alpaca, DAYS[0], DAYS[14])
    assert alpaca.requests == []


@pytest.mark.long
def test_500_symbols_and_126_days_take_under_15_minutes_of_requests(project, alpaca):
    symbols, first, last = made_up_symbols(500), date(2024, 1, 2), date(2024, 7, 2)
    fill(alpaca.market, symbols, first, last, stories_per_day=600)
    project.write("mine.py", NEWS_GUARD)
    configure(project, alpaca, symbols, RULE + "guards = { reads = {} }")
    backtest(project, alpaca, first, last)
    print(Counter(request.path for request in alpaca.requests))
    per_minute = AlpacaFeed.Config().requests_per_minute
    assert 183 * 600 / 50 * 0.99 < len(alpaca.requests) < 15 * per_minute
    backtest(project, alpaca, first, last)
    assert alpaca.requests == []
