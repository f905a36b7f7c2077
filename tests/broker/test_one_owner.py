"""Lost journals, second configs, shared accounts, interruptions, and the way out."""

import os
import re
import shutil
import signal
from datetime import date, timedelta
from decimal import Decimal
from functools import partial

import pytest

from support.alpaca_account import Order
from support.floor import TIMETABLE, Floor, at, faults
from support.made_up_market import said
from support.project import Project
from trader_core import InputError
from trader_core.cli import interventions
from trader_core.journal.database import Database, Unavailable
from trader_core.testing import flat_bars

MON, TUE, WED, THU, FRI = (date(2024, 6, 3) + timedelta(days=n) for n in range(5))


@pytest.fixture
def holding(floor):
    floor.configure(["AAA", "BBB"])
    for day, action in ((MON, "buy"), (TUE, "hold")):
        floor.session(day, AAA=100, BBB=50)
        floor.plan(AAA=action)
        floor.run()
    shutil.copy(f"{floor.project.journal}-backup-{MON}", floor.project.folder / "monday.db")
    return floor


@pytest.fixture
def recover(floor):
    return partial(floor.project, "recover")


def writes(floor):
    return [request for request in floor.server.requests if request.method != "GET"]


def refused(floor, match):
    floor.server.requests.clear()
    with pytest.raises(InputError, match=match):
        floor.run()
    assert writes(floor) == []


@pytest.mark.parametrize("shared", ["false", "true"])
@pytest.mark.parametrize("loss", ["deleted", "emptied", "restored"])
def test_a_lost_journal_sends_nothing_until_it_is_recovered(holding, recover, loss, shared):
    holding.configure(["AAA", "BBB"], broker=f"shared = {shared}")
    journal = holding.project.journal
    holding.session(WED, AAA=100, BBB=50)
    holding.plan(AAA={"action": "sell", "size_pct": 30})
    holding.run()
    holding.session(THU, AAA=110, BBB=50)
    holding.plan(BBB="buy")
    holding.run()
    before = holding.book()

    journal.unlink()
    if loss == "emptied":
        journal.touch()
    elif loss == "restored":
        shutil.copy(f"{journal}-backup-{TUE}", journal)
    refused(holding, r"(?s)trader-\w+-2024-06-06-BBB-buy.*trader recover")
    assert "BBB" in recover(exits=2, input="n\n").output
    refused(holding, "recover")
    recover("--yes")
    assert writes(holding) == []
    after = holding.book()
    for key in ("cash", "equity", "positions"):
        assert after[key] == before[key]
    lost = {"decision": None, "reason": None}
    assert after["orders"] == [order | lost for order in before["orders"]]
    assert "knows every" in recover().stdout

    assert faults(holding.run()) == []
    assert writes(holding) == []
    holding.session(FRI, AAA=110, BBB=50)
    holding.plan(AAA="sell")
    assert faults(holding.run()) == []
    assert ([o.quantity for o in holding.orders("sell")], len(holding.orders("buy"))) == ([3, 7], 2)
    holding.assert_equal_to_the_broker()
    holding.project("compare")


def test_a_new_journal_may_follow_one_that_holds_nothing(holding):
    holding.session(WED, AAA=80, BBB=50)
    holding.project.journal.unlink()
    assert faults(holding.run()) == []


def test_a_second_config_cannot_take_the_first_ones_account(holding):
    first = (holding.project.folder / "trader.toml").read_text()
    holding.project.write("other.toml", first.replace('live = "main"', 'live = "twin"'))
    refusal = holding.project("run", "--config", "other.toml", exits=2).stderr
    assert "trader.toml" in refusal
    assert "journal =" in refusal
    assert holding.book()["name"] == "main"


def second_folder(floor, **options):
    other = Floor(Project(floor.project.folder / "second"), floor.server)
    other.configure(["BBB"], **options)
    other.day = floor.day
    other.plan(BBB="buy")
    return other


def test_two_folders_trade_one_account_only_if_it_is_shared(floor):
    limits = "stop_loss_pct = 10\nmax_positions = 1"
    floor.configure(limits=limits, cash=6000)
    floor.session(MON, AAA=100, BBB=50)
    floor.plan(AAA="buy")
    floor.run()
    refused(second_folder(floor, limits=limits), "shared = true")

    other = second_folder(floor, limits=limits, broker="shared = true")
    refused(other, re.escape(f"{floor.project.folder / 'trader.toml'}, which does not share"))
    assert "--tag" in other.project("recover", "--config", "second/trader.toml").stdout
    assert faults(floor.run()) == []
    floor.configure(limits=limits, cash=6000, broker="shared = true")
    assert faults(other.run()) == []
    floor.session(TUE, AAA=100, BBB=50)
    other.day = TUE
    assert faults(floor.run()) == faults(other.run()) == []
    assert floor.account.positions == {"AAA": 57, "BBB": 81}
    assert floor.account.cash > 0


def test_a_newcomer_needs_the_consent_of_a_folder_that_has_no_open_trades(floor):
    for day, action in ((MON, "buy"), (TUE, "sell"), (WED, "hold")):
        floor.session(day, AAA=100, BBB=50)
        floor.plan(AAA=action)
        floor.run()
    other = second_folder(floor, broker="shared = true")
    refused(other, "which does not share")
    other.project("recover", "--config", "second/trader.toml", "--yes")
    refused(other, "which does not share")
    floor.configure(broker="shared = true")
    assert faults(other.run()) == []
    assert floor.orders("buy")[-1].symbol == "BBB"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_waits_until_the_symbol_is_finished(holding, number):
    def stop(*_):
        raise KeyboardInterrupt

    def interrupt(request):
        if request.method == "DELETE":
            os.kill(os.getpid(), number)

    holding.server.fault = interrupt
    holding.plan(AAA="sell", BBB="buy")
    holding.session(WED, AAA=100, BBB=50)
    before = signal.signal(number, stop)
    try:
        with pytest.raises(KeyboardInterrupt):
            holding.run()
    finally:
        signal.signal(number, before)
    assert [(o.symbol, o.side, o.stop) for o in holding.account.open_orders()] == [
        ("AAA", "sell", None)
    ]


def test_a_full_disk_after_the_cancel_says_that_there_is_no_stop(holding, monkeypatch):
    def commit(database, commit=Database.commit):
        if holding.server.received("DELETE"):
            raise Unavailable("The journal cannot be used: database or disk is full.")
        commit(database)

    holding.plan(AAA="sell")
    holding.session(WED, AAA=100, BBB=50)
    with monkeypatch.context() as full:
        full.setattr(Database, "commit", commit)
        with pytest.raises(Exception, match=r"disk is full.*AAA has no stop") as raised:
            holding.run()
    assert not isinstance(raised.value, InputError)
    assert holding.book()["positions"][0]["stop"] is None
    assert "AAA has no stop" in holding.project("status").stdout
    assert faults(holding.run()) == []
    assert len(holding.orders("sell")) == 1


DEAF = """
from dataclasses import replace
from trader_core import hookimpl
from trader_plugins.alpaca.broker import AlpacaBroker

class Deaf(AlpacaBroker):
    name = "alpaca"

    def submit(self, request):
        return super().submit(replace(request, stop=None))

trader_brokers = hookimpl(lambda: [Deaf])
"""


def test_a_broker_that_ignores_stops_is_noticed_and_gets_no_more(floor):
    floor.project.write("deaf.py", DEAF)
    config = (floor.project.folder / "trader.toml").read_text()
    floor.project.write(
        "trader.toml", config.replace('"timetable.py"', '"timetable.py", "deaf.py"')
    )
    floor.evening(MON, "buy")
    assert "plain sale" in str(floor.evening(TUE).problems)
    assert faults(floor.morning(WED)) == ["unprotected"]
    assert (floor.account.positions, len(floor.orders("sell"))) == ({"AAA": 10}, 1)
    assert "stop" in floor.project("check", "alpaca", "--orders", exits=1).stdout


def test_sell_goes_past_the_limits_and_is_the_users_own(holding):
    holding.configure(["AAA", "BBB"], limits="stop_loss_pct = 10\nmin_hold_days = 30")
    assert "does not hold" in holding.project("sell", "BBB", exits=2).stderr
    holding.project("sell", exits=2)
    assert "AAA is at the broker" in holding.project("sell", "AAA").stdout
    assert len(holding.orders("sell")) == 1
    holding.project("sell", "AAA")
    assert faults(holding.morning(WED, BBB=50)) == faults(holding.tonight()) == []
    assert (holding.account.positions, len(holding.orders("sell"))) == ({}, 1)
    [sale] = (d for d in holding.project.json("decisions") if d["action"] == "sell")
    assert (sale["book"], sale["detail"], sale["outcome"]) == ("main", "by_user", "filled")
    assert holding.project.json("compare")["disagreements"][0]["against_action"] == "hold"
    assert holding.project.json("status")["halted"] is None


def test_sell_all_halts_and_also_sells_what_no_run_has_seen_yet(holding, monkeypatch):
    holding.session(WED, AAA=100, BBB=50)
    holding.plan(AAA={"action": "sell", "size_pct": 30}, BBB="buy")
    holding.run()
    holding.open(THU, AAA=100, BBB=50)
    monkeypatch.setattr(interventions, "utc_now", lambda: at(THU, 10))
    assert "Sold 20 BBB at 50.00" in holding.project("sell", "--all").stdout
    assert (holding.account.positions, holding.account.open_orders()) == ({}, [])
    assert holding.project.json("status")["halted"]
    holding.assert_equal_to_the_broker()


def test_sell_works_at_the_simulator(project):
    project.prices(AAA=flat_bars(5))
    project.write("timetable.py", TIMETABLE)
    project.write("plan.json", '{"AAA": {"action": "buy"}}')
    project.configure(
        'live = "main"\nplugins = ["timetable.py"]\n[books.main]\nstrategy = "timetable"'
    )
    project.run("2020-01-02", "2020-01-03")
    project("sell", "--all")
    project.run("2020-01-06", "2020-01-07")
    assert [(t["date"], t["side"]) for t in project.json("trades")] == [
        ("2020-01-03", "buy"),
        ("2020-01-06", "sell"),
    ]


def evening(floor, day, plan=None, **prices):
    floor.session(day, BBB=50, **prices)
    floor.plan(**plan or {})
    return floor.run()


def test_a_recovered_buy_has_its_own_stop_and_not_an_earlier_ones(holding, recover):
    evening(holding, WED, {"AAA": "buy"}, AAA=80)
    evening(holding, THU, AAA=80)
    shutil.copy(holding.project.folder / "monday.db", holding.project.journal)
    recover("--yes")
    assert faults(holding.morning(FRI, 80, BBB=50)) == []
    assert (holding.stops(), holding.orders("sell")) == ([(12, 72)], [])
    assert [trade["decision"] for trade in holding.project.json("trades")][-1] != 0


@pytest.mark.parametrize(
    ("kind", "terms", "shares", "prices"),
    [
        ("name_changes", {}, {"NEW": 10}, {"NEW": 100}),
        (
            "spin_offs",
            {"source_rate": 1, "new_rate": 1},
            {"AAA": 10, "NEW": 10},
            {"AAA": 95, "NEW": 5},
        ),
    ],
)
def test_recover_follows_a_holding_into_its_new_symbol(
    holding, recover, kind, terms, shares, prices
):
    holding.server.market.add_restructuring(kind, "AAA", WED, new_symbol="NEW", **terms)
    holding.account.end(holding.account.open_orders()[0])
    holding.account.positions = {symbol: Decimal(n) for symbol, n in shares.items()}
    evening(holding, WED, **prices)
    holding.project.journal.unlink()
    recover("--yes")
    assert faults(evening(holding, THU, **prices)) == []
    assert {symbol: holding.account.protected(symbol) for symbol in shares} == shares
    holding.assert_equal_to_the_broker()


@pytest.mark.parametrize("by_hand", [0, 50])
def test_a_new_journal_takes_back_every_buy_of_a_holding_and_no_closed_trade(
    holding, recover, by_hand
):
    evening(holding, WED, {"AAA": "sell"}, AAA=100)
    evening(holding, THU, AAA=100)
    holding.account.buy_by_hand("AAA", by_hand, 0)
    holding.run()
    evening(holding, FRI, {"AAA": {"action": "buy", "weight_pct": 20}}, AAA=100)
    evening(holding, date(2024, 6, 10), {"AAA": {"action": "buy", "weight_pct": 90}}, AAA=100)
    holding.server.latest_trades["AAA"] = None
    holding.morning(date(2024, 6, 11), BBB=50)
    holding.tonight()
    holding.project.journal.unlink()
    recover("--yes", exits=1 if by_hand else 0)
    if by_hand:
        holding.project("settle", "AAA")
    assert [trade["quantity"] for trade in holding.project.json("trades")] == ["20", "1", "69"]
    assert faults(holding.run()) == []
    assert (holding.held(), holding.stops()) == ({"AAA": 90}, [(90, 90)])


def test_a_recovered_buy_allows_for_a_dividend_once(holding, recover):
    holding.server.market.add_dividend("BBB", THU, 5)
    evening(holding, WED, {"BBB": "buy"}, AAA=100)
    holding.project.journal.unlink()
    recover("--yes")
    holding.session(THU, AAA=100, BBB=45)
    holding.run()
    assert holding.book()["positions"][1]["wanted_stop"] == "40.5000"


def test_a_lost_journal_is_noticed_after_a_split_and_with_no_stop(holding):
    holding.configure(["AAA", "BBB"], limits="stop_loss_pct = 0")
    holding.server.market.add_split("BBB", FRI, 4)
    evening(holding, WED, {"AAA": "sell", "BBB": "buy"}, AAA=100)
    evening(holding, THU, AAA=100)
    holding.plan(BBB={"action": "sell", "size_pct": 50})
    holding.session(FRI, AAA=100, BBB=12.5)
    holding.run()
    holding.session(FRI + timedelta(days=3), AAA=100, BBB=12.5)
    holding.project.journal.unlink()
    refused(holding, "recover")


def test_a_new_journal_names_the_old_ones_backup_and_keeps_it(holding, recover):
    journal = holding.project.journal
    kept = journal.with_name(f"trader.db-backup-{TUE}").read_bytes()
    journal.unlink()
    refused(holding, f"trader.db-backup-{TUE}")
    recover("--yes")
    for day in (WED, THU, FRI):
        evening(holding, day, AAA=100)
    assert journal.with_name(f"trader.db-backup-{TUE}-earlier").read_bytes() == kept


@pytest.mark.parametrize("backups", [True, False])
def test_a_shared_accounts_journal_can_be_recovered_in_another_place(holding, recover, backups):
    holding.configure(["AAA", "BBB"], broker="shared = true")
    config, journal = holding.project.folder / "trader.toml", holding.project.journal
    config.write_text('journal = "moved.db"\n' + config.read_text())
    if backups:
        shutil.copy(f"{journal}-backup-{TUE}", journal.with_name(f"moved.db-backup-{TUE}"))
        refused(holding, "recover")
        recover("--yes")
    else:
        [tag] = re.findall(r"--tag (trader-\w+)", said(holding.run(dry_run=True).problems))
        assert tag in recover().stdout
        recover("--yes", "--tag", tag)
    assert holding.held() == {"AAA": 10}


@pytest.mark.parametrize("what", ["AAA", "--all"])
def test_a_sale_that_is_refused_changes_nothing(holding, what):
    first = (holding.project.folder / "trader.toml").read_text()
    holding.project.write("other.toml", first.replace('live = "main"', 'live = "twin"'))
    holding.project("sell", what, "--config", "other.toml", exits=2)
    evening(holding, WED, AAA=100)
    assert (holding.orders("sell"), holding.project.json("status")["halted"]) == ([], None)


def test_another_journals_orders_do_not_block_the_way_out(holding):
    theirs = Order("trader-0123abcd-2024-06-04-BBB-buy-1", "BBB", "buy", Decimal(1), "day", TUE)
    holding.account.accept(theirs)
    assert faults(holding.run()) == ["unknown_orders"]
    holding.project("sell", "AAA")
    assert len(holding.orders("sell")) == 1


def test_halt_cancels_a_buy_that_waits_for_a_split(holding):
    holding.server.market.add_split("BBB", THU, 2)
    evening(holding, WED, {"BBB": "buy"}, AAA=100)
    assert "BBB are cancelled" in holding.project("halt").stdout
    assert holding.book()["orders"] == []
