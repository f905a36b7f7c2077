"""An action at Alpaca belongs to a company, not to a ticker. Prices and CUSIPs are made up."""

import json
import random
from datetime import date

import pytest

from support.floor import Floor, faults
from trader_core import CorporateAction
from trader_core.testing import make_bars

DAYS = make_bars([1] * 120, start=date(2022, 1, 3)).dates.tolist()
LEFT, CAME = DAYS[20], DAYS[80]
"""The days on which a fund gave up the ticker META, and on which the company FB took it."""


def flat(price, days=DAYS):
    return dict.fromkeys(days, (price, price, price, price))


@pytest.fixture(params=["with CUSIPs", "without"])
def add(request, alpaca):
    def add(kind, symbol, day, **fields):
        if request.param == "without":
            fields = {name: value for name, value in fields.items() if "cusip" not in name}
        alpaca.market.add_restructuring(kind, symbol, day, **fields)

    return add


@pytest.fixture(params=["feed", "broker"])
def actions(request, alpaca_feed, broker):
    """A symbol's actions, as the feed or the broker lists them."""

    def of_the_feed(symbol):
        history = alpaca_feed().bars(symbol, DAYS[0])
        splits, dividends = history.splits, history.dividends
        plain = [
            CorporateAction(symbol, day, splits.get(day, 1), dividends.get(day, 0))
            for day in sorted({*splits, *dividends})
        ]
        return [*plain, *history.actions]

    if request.param == "feed":
        return of_the_feed
    return lambda symbol: broker.corporate_actions([symbol], DAYS[0], DAYS[-1])


def rename(add, old, day, new, cusip):
    add("name_changes", old, day, new_symbol=new, old_cusip=cusip, new_cusip=cusip)


def backtest(project, alpaca, symbol, days=DAYS):
    """The report on buying a symbol on the first day, and holding it."""
    settings = "".join(f"{key} = {json.dumps(value)}\n" for key, value in alpaca.settings.items())
    project.configure(
        f'[universe]\nsymbols = ["{symbol}"]\n[account]\nslippage_bps = 0',
        f'[data]\nbars = "alpaca"\n[feeds.alpaca]\n{settings}',
        '[books.a]\nstrategy = "buy_and_hold"',
    )
    return project.json("backtest", "--from", days[0], "--to", days[-1])


def total_return(project, alpaca, symbol):
    return backtest(project, alpaca, symbol)["books"][0]["total_return"]


@pytest.mark.parametrize("fund_bars", [DAYS, DAYS[20:], []], ids=["followed", "since", "none"])
@pytest.mark.parametrize("arrival_is_listed", [True, False])
def test_a_funds_rename_does_not_touch_the_tickers_next_owner(
    alpaca, add, actions, fund_bars, arrival_is_listed
):
    alpaca.market.bars |= {"META": flat(300), "METV": flat(12, fund_bars)}
    add("cash_dividends", "META", DAYS[5], rate=0.1, cusip="FUND")
    add("forward_splits", "META", DAYS[9], new_rate=2, old_rate=1, cusip="FUND")
    rename(add, "META", LEFT, "METV", "FUND")
    if arrival_is_listed:
        rename(add, "FB", CAME, "META", "META")
    add("cash_dividends", "META", DAYS[90], rate=0.5, cusip="META")
    assert actions("META") == [CorporateAction("META", DAYS[90], dividend=0.5)]


def test_a_flat_holding_stays_flat_through_both_renames_and_a_split(project, alpaca, add):
    alpaca.market.bars |= {"META": flat(300) | flat(200, DAYS[40:]), "METV": flat(12)}
    rename(add, "META", LEFT, "METV", "FUND")
    add("forward_splits", "FB", DAYS[40], new_rate=3, old_rate=2, cusip="META")
    rename(add, "FB", CAME, "META", "META")
    assert total_return(project, alpaca, "META") == pytest.approx(0, abs=1e-9)


def test_the_broker_looks_past_the_range_to_tell_whose_a_rename_is(add, broker):
    rename(add, "META", LEFT, "METV", "FUND")
    rename(add, "FB", DAYS[-1], "META", "META")
    assert broker.corporate_actions(["META"], DAYS[0], DAYS[25]) == []


def test_an_earlier_ticker_counts_only_while_the_company_had_it(alpaca, add, actions):
    alpaca.market.bars["NOW"] = flat(50)
    add("cash_dividends", "MID", DAYS[3], rate=9, cusip="BEFORE")
    add("cash_mergers", "MID", DAYS[6], rate=70, acquiree_cusip="BEFORE")
    add("cash_dividends", "OLD", DAYS[10], rate=0.1, cusip="OURS")
    rename(add, "OLD", DAYS[30], "MID", "OURS")
    add("cash_dividends", "MID", DAYS[40], rate=0.2, cusip="OURS")
    add("cash_dividends", "OLD", DAYS[50], rate=8, cusip="AFTER")
    rename(add, "MID", DAYS[60], "NOW", "OURS")
    add("forward_splits", "MID", DAYS[90], new_rate=5, old_rate=1, cusip="NEXT")
    assert actions("NOW") == [
        CorporateAction("NOW", DAYS[10], dividend=0.1),
        CorporateAction("NOW", DAYS[40], dividend=0.2),
    ]


@pytest.mark.parametrize("away_bars", [DAYS, DAYS[20:80], []], ids=["followed", "since", "none"])
@pytest.mark.parametrize("last_away", ["BBB", "CCC"])
def test_a_company_may_come_back_to_its_ticker(alpaca, add, actions, away_bars, last_away):
    prices = flat(50) | flat(30, DAYS[20:])
    alpaca.market.bars |= {"AAA": prices, "BBB": {day: prices[day] for day in away_bars}}
    rename(add, "AAA", LEFT, "BBB", "OURS")
    if last_away != "BBB":
        rename(add, "BBB", DAYS[60], last_away, "OURS")
    rename(add, last_away, CAME, "AAA", "OURS")
    paid = {DAYS[5]: "AAA", DAYS[40]: "BBB", DAYS[70]: last_away, DAYS[100]: "AAA"}
    for day, ticker in paid.items():
        add("cash_dividends", ticker, day, rate=1, cusip="OURS")
    assert actions("AAA") == [CorporateAction("AAA", day, dividend=1) for day in paid]


@pytest.mark.parametrize(
    ("held", "own_bars", "away_bars"),
    [("AAA", DAYS, DAYS), ("BBB", DAYS, DAYS), ("AAA", DAYS[:20] + DAYS[80:], DAYS[20:80])],
    ids=["its ticker", "the one between", "bars by ticker"],
)
def test_a_holding_keeps_its_value_there_and_back(project, alpaca, add, held, own_bars, away_bars):
    alpaca.market.bars |= {"AAA": flat(50, own_bars), "BBB": flat(50, away_bars)}
    rename(add, "AAA", LEFT, "BBB", "OURS")
    rename(add, "BBB", CAME, "AAA", "OURS")
    for ticker, day in (("AAA", DAYS[5]), ("BBB", DAYS[40]), ("AAA", DAYS[100])):
        add("cash_dividends", ticker, day, rate=0.5, cusip="OURS")
    assert total_return(project, alpaca, held) == pytest.approx(0.03, abs=1e-3)


@pytest.mark.parametrize("ended", [LEFT, DAYS[85], DAYS[-2]], ids=["before", "late", "just now"])
@pytest.mark.parametrize(
    ("kind", "fields"),
    [
        ("cash_mergers", {"rate": 12, "acquiree_cusip": "FUND"}),
        ("worthless_removals", {"cusip": "FUND"}),
        ("name_changes", {"new_symbol": "METV", "old_cusip": "FUND", "new_cusip": "FUND"}),
    ],
)
def test_a_gap_on_the_day_of_another_cusips_end_is_only_a_gap(alpaca, actions, ended, kind, fields):
    add = alpaca.market.add_restructuring
    alpaca.market.bars["META"] = flat(300) | flat(220, DAYS[DAYS.index(ended) :])
    add("cash_dividends", "FB", DAYS[5], rate=0.5, cusip="META")
    add(kind, "META", ended, **fields)
    rename(add, "FB", CAME, "META", "META")
    assert actions("META") == [CorporateAction("META", DAYS[5], dividend=0.5)]


def test_a_gap_does_not_pay_out_a_share_of_300_at_12(alpaca, add, actions):
    alpaca.market.bars["META"] = flat(300) | flat(220, DAYS[20:])
    add("cash_mergers", "META", LEFT, rate=12, acquiree_cusip="FUND")
    add("cash_dividends", "META", DAYS[90], rate=0.5, cusip="META")
    assert actions("META") == [CorporateAction("META", DAYS[90], dividend=0.5)]


@pytest.mark.parametrize("next_owner", [DAYS[20:], DAYS[80:]], ids=["at once", "later"])
def test_bars_that_begin_as_the_former_owners_keep_its_merger(alpaca, add, actions, next_owner):
    alpaca.market.bars["AAA"] = flat(12, DAYS[:20]) | flat(300, next_owner)
    add("cash_mergers", "AAA", LEFT, rate=12, acquiree_cusip="GONE")
    rename(add, "ELSE", next_owner[0], "AAA", "NEXT")
    assert actions("AAA") == [CorporateAction.merger("AAA", LEFT, 12)]


def test_two_companies_may_swap_tickers(alpaca, add, actions):
    alpaca.market.bars |= {"AAA": flat(50), "BBB": flat(51)}
    rename(add, "AAA", LEFT, "BBB", "ONE")
    rename(add, "BBB", LEFT, "AAA", "TWO")
    add("cash_dividends", "AAA", DAYS[5], rate=1, cusip="ONE")
    add("cash_dividends", "BBB", DAYS[6], rate=2, cusip="TWO")
    assert actions("AAA") == [CorporateAction("AAA", DAYS[6], dividend=2)]
    assert actions("BBB") == [CorporateAction("BBB", DAYS[5], dividend=1)]


@pytest.mark.parametrize("own_bars", [DAYS, DAYS[22:], DAYS[80:]], ids=["through", "soon", "later"])
@pytest.mark.parametrize(
    ("kind", "fields"),
    [
        ("cash_mergers", {"rate": 7, "acquiree_cusip": "GONE"}),
        ("worthless_removals", {"cusip": "GONE"}),
        ("name_changes", {"new_symbol": "ELSE", "old_cusip": "GONE", "new_cusip": "GONE"}),
    ],
)
def test_a_reused_ticker_brings_nothing_of_its_former_owner(
    alpaca, add, actions, own_bars, kind, fields
):
    alpaca.market.bars["AAA"] = flat(50, own_bars)
    add("cash_dividends", "AAA", DAYS[5], rate=1, cusip="GONE")
    add(kind, "AAA", LEFT, **fields)
    add("cash_dividends", "AAA", DAYS[90], rate=2, cusip="OURS")
    assert actions("AAA") == [CorporateAction("AAA", DAYS[90], dividend=2)]


def test_a_cusip_finds_what_a_missing_rename_hides_and_goes_before_the_day(alpaca, actions):
    add = alpaca.market.add_restructuring
    alpaca.market.bars["META"] = flat(300)
    rename(add, "META", LEFT, "METV", "FUND")
    add("cash_dividends", "META", DAYS[25], rate=9, cusip="FUND")
    add("cash_dividends", "FB", DAYS[40], rate=1, cusip="META")
    add("cash_dividends", "META", DAYS[90], rate=2, cusip="META")
    expected = [CorporateAction("META", DAYS[n], dividend=cash) for n, cash in ((40, 1), (90, 2))]
    assert actions("META") == expected
    rename(add, "FB", DAYS[38], "META", "META")
    assert actions("META") == expected


def test_a_merger_that_the_bars_contradict_is_named_and_costs_no_split(alpaca, alpaca_feed, add):
    alpaca.market.bars["AAA"] = flat(100) | flat(50, DAYS[9:])
    add("forward_splits", "AAA", DAYS[9], new_rate=2, old_rate=1, cusip="OURS")
    add("cash_mergers", "AAA", LEFT, rate=7, acquiree_cusip="OURS")
    add("cash_dividends", "AAA", DAYS[90], rate=2, cusip="OURS")
    history = alpaca_feed().bars("AAA", DAYS[0])
    assert (history.splits, history.dividends, history.actions) == ({DAYS[9]: 2}, {DAYS[90]: 2}, [])
    assert history.warnings == {
        LEFT: "Alpaca lists a cash merger, but the shares trade on, so it is not booked."
    }


@pytest.mark.parametrize("new_bars", [DAYS, DAYS[20:]], ids=["followed", "since"])
@pytest.mark.parametrize("next_owner", [[], DAYS[20:], DAYS[80:]], ids=["none", "at once", "later"])
def test_a_real_rename_is_followed(project, alpaca, add, new_bars, next_owner):
    alpaca.market.bars["OLD"] = flat(100, DAYS[:20]) | flat(7, next_owner)
    alpaca.market.bars["NEW"] = flat(100, new_bars) | flat(110, DAYS[50:])
    rename(add, "OLD", LEFT, "NEW", "OURS")
    assert total_return(project, alpaca, "OLD") == pytest.approx(0.1)


@pytest.mark.parametrize(("late_bars", "volume"), [(0, 1), (2, 1), (30, 0)])
def test_a_real_merger_is_followed_though_a_few_bars_come_after(
    alpaca, add, actions, late_bars, volume
):
    late = dict.fromkeys(DAYS[20 : 20 + late_bars], (50, 50, 50, 50, volume))
    alpaca.market.bars["AAA"] = flat(50, DAYS[:20]) | late
    add("cash_mergers", "AAA", LEFT, rate=50, acquiree_cusip="OURS")
    assert actions("AAA") == [CorporateAction.merger("AAA", LEFT, 50)]


def test_a_followed_rename_stands_once_another_company_has_the_ticker(project, alpaca):
    floor = Floor(project, alpaca)
    floor.configure(cash="10000\nslippage_bps = 0")
    floor.account.replaces = "legs_too"
    floor.evening(DAYS[1], "buy")
    floor.evening(DAYS[2])
    rename(alpaca.market.add_restructuring, "AAA", DAYS[3], "NEW", "OURS")
    floor.account.end(floor.account.open_orders()[0])
    floor.account.positions = {"NEW": floor.account.positions["AAA"]}
    floor.session(DAYS[3], NEW=100)
    floor.run()
    rename(alpaca.market.add_restructuring, "ELSE", DAYS[5], "AAA", "THEIRS")
    alpaca.market.bars |= {"AAA": flat(700, DAYS[:5]), "NEW": flat(100, DAYS[:5])}
    floor.session(DAYS[5], AAA=700, NEW=100)
    assert faults(floor.run()) == []
    books = project.json("status")["books"]
    assert [[held["symbol"] for held in book["positions"]] for book in books] == [["NEW"]] * 2
    assert {float(book["equity"]) for book in books} == {10_000}


@pytest.mark.parametrize("seed", range(12))
def test_each_company_gets_its_own_dividends_however_tickers_move(alpaca, add, broker, seed):
    """Four companies pass five tickers around. A ticker is free for a day before it is reused."""
    rng, tickers = random.Random(seed), ["AA", "BB", "CC", "DD", "EE"]
    paid = [{} for _ in range(4)]
    for day in DAYS[1:-5]:
        company = rng.randrange(4)
        if rng.random() < 0.1:
            rename(add, tickers[company], day, tickers[4], f"CUSIP{company}")
            tickers[company], tickers[4] = tickers[4], tickers[company]
        else:
            paid[company][day] = rate = rng.randrange(1, 99) / 100
            add("cash_dividends", tickers[company], day, rate=rate, cusip=f"CUSIP{company}")
    alpaca.market.bars |= {tickers[company]: flat(50 + company) for company in range(4)}
    expected = [
        CorporateAction(tickers[company], day, dividend=rate)
        for company in range(4)
        for day, rate in paid[company].items()
    ]
    expected.sort(key=lambda action: action.symbol)
    assert broker.corporate_actions(tickers[:4], DAYS[0], DAYS[-1]) == expected


def dividends(*labels):
    return [("cash_dividends", {"rate": 0.5, **label}) for label in labels]


@pytest.mark.parametrize(
    ("rows", "split", "cash"),
    [
        (dividends({"sub_type": "interest"}, {}), 1, 0.5),
        (dividends({"sub_type": ""}, {"sub_type": "interest"}, {"special": True}), 1, 0.5),
        (dividends({}, {"sub_type": "interest"}, {"sub_type": "return_of_capital"}), 1, 1),
        (dividends({"special": True}, {"sub_type": "interest"}, {"sub_type": "other"}), 1, 1),
        ([("cash_dividends", {"rate": 0.82})] * 2, 1, 0.82),
        ([("cash_dividends", {"rate": 0.5, "special": s}) for s in (True, False)], 1, 1),
        ([("forward_splits", {"new_rate": n, "old_rate": n / 2}) for n in (2, 200)], 2, 0),
        ([("capital_gains_distributions", {"long_term_rate": 1, "short_term_rate": 0.2})], 1, 1.2),
        (
            [
                ("capital_gains_distributions", {"short_term_rate": 0.2}),
                ("capital_gains_distributions", {"long_term_rate": 0.2}),
                ("cash_dividends", {"rate": 0.3, "currency": "USD"}),
            ],
            1,
            0.7,
        ),
        (
            [
                ("capital_gains_distributions", {"long_term_rate": 1.5}),
                ("cash_dividends", {"rate": 1.5, "currency": ""}),
            ],
            1,
            1.5,
        ),
    ],
)
def test_each_payment_counts_once(alpaca, actions, rows, split, cash):
    alpaca.market.bars["AAA"] = flat(50)
    for number, (kind, fields) in enumerate(rows):
        alpaca.market.add_restructuring(kind, "AAA", LEFT, id=str(number), **fields)
    assert actions("AAA") == [CorporateAction("AAA", LEFT, split, cash)]


def moves(**shares):
    return [{"symbol": name, "new_rate": n * 4, "source_rate": 4} for name, n in shares.items()]


@pytest.mark.parametrize(
    ("terms", "prices"),
    [
        ({"cash_rate": 100}, {}),
        ({"cash_rate": 20, "stock_movements": moves(NEW=2)}, {"NEW": 40}),
        ({"stock_movements": moves(NEW=2, TWO=0.5)}, {"NEW": 40, "TWO": 40}),
        ({"cash_rate": 10, "stock_movements": moves(AAA=2, NEW=1)}, {"AAA": 30, "NEW": 30}),
    ],
)
def test_a_reorganization_keeps_a_holdings_value(project, alpaca, terms, prices):
    alpaca.market.bars["AAA"] = flat(100, DAYS[:20])
    for symbol, price in prices.items():
        alpaca.market.bars[symbol] |= flat(price, DAYS[20:50]) | flat(price * 1.1, DAYS[50:])
    alpaca.market.add_restructuring("reorganizations", "AAA", LEFT, **terms)
    in_shares = 1 - terms.get("cash_rate", 0) / 100
    assert total_return(project, alpaca, "AAA") == pytest.approx(0.1 * in_shares)


@pytest.mark.parametrize("new_bars", [DAYS, DAYS[20:]], ids=["followed", "since"])
@pytest.mark.parametrize("also_a_name_change", [False, True])
def test_a_reverse_split_into_a_new_symbol(project, alpaca, add, new_bars, also_a_name_change):
    alpaca.market.bars["OLD"] = flat(10, DAYS[:20])
    alpaca.market.bars["NEW"] = flat(10, new_bars) | flat(100, DAYS[20:]) | flat(110, DAYS[50:])
    cusips = {"old_cusip": "ONE", "new_cusip": "TWO"}
    add("reverse_splits", "OLD", LEFT, new_rate=1, old_rate=10, new_symbol="NEW", **cusips)
    if also_a_name_change:
        add("name_changes", "OLD", LEFT, new_symbol="NEW", **cusips)
    assert total_return(project, alpaca, "OLD") == pytest.approx(0.1)


@pytest.mark.parametrize("new_bars", [DAYS[:4], DAYS[3:4]], ids=["followed", "since"])
def test_a_real_account_follows_a_reverse_split_into_a_new_symbol(project, alpaca, new_bars):
    floor = Floor(project, alpaca)
    floor.configure(["AAA", "BBB"], cash="10000\nslippage_bps = 0")
    for day, action in ((DAYS[1], "buy"), (DAYS[2], "hold")):
        floor.session(day, AAA=100, BBB=50)
        floor.plan(AAA=action)
        floor.run()
    terms = {"new_rate": 1, "old_rate": 5, "new_symbol": "NEW"}
    alpaca.market.add_restructuring("reverse_splits", "AAA", DAYS[3], **terms)
    floor.account.end(floor.account.open_orders()[0])
    floor.account.positions = {"NEW": floor.account.positions["AAA"] / 5}
    alpaca.market.bars["NEW"] = flat(100, new_bars)
    for day in DAYS[3:5]:
        floor.session(day, NEW=500, BBB=50)
        assert faults(floor.run()) == []
        assert {float(book["equity"]) for book in project.json("status")["books"]} == {10_000}
    assert floor.stops() == [(2, 450)]
    floor.assert_equal_to_the_broker()


@pytest.mark.parametrize(
    ("kind", "fields", "warning"),
    [
        ("cash_dividends", {"rate": 1, "currency": "CAD"}, "a cash dividend of 1 CAD, but"),
        ("capital_gains_distributions", {"long_term_rate": 2, "currency": "EUR"}, "of 2 EUR"),
        ("reorganizations", {}, "a reorganization with no terms"),
        ("reorganizations", {"stock_movements": [{}]}, "a reorganization whose terms cannot be"),
        ("spin_offs", {"new_symbol": "", "new_rate": 1, "source_rate": 1}, "a spin off"),
    ],
)
def test_what_cannot_be_booked_is_named(alpaca, alpaca_feed, broker, caplog, kind, fields, warning):
    alpaca.market.bars["AAA"] = flat(50)
    alpaca.market.add_restructuring(kind, "AAA", LEFT, **fields)
    history = alpaca_feed().bars("AAA", DAYS[0])
    assert (history.dividends, history.actions) == ({}, [])
    assert warning in history.warnings[LEFT]
    assert broker.corporate_actions(["AAA"], DAYS[0], LEFT) == []
    assert warning in caplog.text


@pytest.mark.parametrize(
    ("kind", "fields"),
    [
        ("reorganizations", {"stock_movements": [{"symbol": "NEW"}]}),
        ("reorganizations", {"stock_movements": "NEW"}),
        ("reorganizations", {"cash_rate": "much"}),
        ("reorganizations", {"cash_rate": 5, "effective_date": "soon"}),
        ("forward_splits", {"new_rate": 2, "old_rate": 0}),
        ("forward_splits", {"new_rate": 0, "old_rate": 1}),
        ("cash_dividends", {"rate": None}),
        ("cash_dividends", {"rate": -1}),
        ("cash_dividends", {"rate": 1, "currency": 7}),
        ("cash_mergers", {"rate": None}),
        ("redemptions", {}),
        ("name_changes", {"old_symbol": None, "new_symbol": "NEW"}),
    ],
    ids=str,
)
def test_a_malformed_row_costs_only_itself(alpaca, broker, caplog, kind, fields):
    alpaca.market.bars |= {"AAA": flat(50), "BBB": flat(50)}
    alpaca.market.add_restructuring(kind, "AAA", LEFT, **fields)
    alpaca.market.add_dividend("AAA", DAYS[5], 1)
    alpaca.market.add_dividend("BBB", DAYS[6], 2)
    assert broker.corporate_actions(["AAA", "BBB"], DAYS[0], LEFT) == [
        CorporateAction("AAA", DAYS[5], dividend=1),
        CorporateAction("BBB", DAYS[6], dividend=2),
    ]
    assert "cannot be read, so it is not booked" in caplog.text


@pytest.mark.parametrize(("year", "is_doubted"), [(2018, True), (2022, False)])
def test_before_2020_a_gap_may_be_a_split_that_is_not_listed(project, alpaca, year, is_doubted):
    days = make_bars([1] * 40, start=date(year, 3, 1)).dates.tolist()
    alpaca.market.bars["AAA"] = flat(90, days) | flat(60, days[20:])
    for _ in ("fetched", "cached"):
        report = backtest(project, alpaca, "AAA", days)
        assert ("unrecorded 3-for-2 split" in str(report)) == is_doubted
