"""Whatever keeps a journal from buying, it still sells and protects what is safely its own."""

import shutil
from datetime import date, timedelta
from decimal import Decimal

import pytest

from support.alpaca_account import Order
from support.floor import Floor, at, faults
from support.project import Project
from trader_core import InputError

MON, TUE, WED, THU, FRI = (date(2024, 6, 3) + timedelta(days=n) for n in range(5))
SYMBOLS = ["AAA", "BBB", "CCC"]
GUARD = "[guards.take_profit]\npct = 20"


def evening(floor, day, price=100, others=50, **plan):
    floor.session(day, AAA=price, BBB=others, CCC=others)
    floor.plan(**plan)
    return floor.run()


@pytest.fixture
def holding(floor):
    floor.configure(SYMBOLS, more=GUARD)
    evening(floor, MON, AAA="buy")
    evening(floor, TUE)
    return floor


def join_from_another_machine(floor, monkeypatch, symbol):
    other = Floor(Project(floor.project.folder / "second"), floor.server)
    other.configure([symbol], broker="shared = true")
    other.plan(**{symbol: "buy"})
    with monkeypatch.context() as machine:
        machine.setattr(
            "trader_core.execution.broker.ownership.user_cache_path",
            lambda name: other.project.folder / name,
        )
        assert faults(other.run(at(floor.day, 18))) == []


def restore_a_backup_that_lacks_a_buy(floor):
    evening(floor, WED, BBB="buy")
    shutil.copy(f"{floor.project.journal}-backup-{TUE}", floor.project.journal)


@pytest.fixture(params=["second config", "restored backup"])
def barred(holding, monkeypatch, request):
    """It holds 10 AAA, and the account has a buy of BBB that it does not know."""
    if request.param == "second config":
        evening(holding, WED)
        join_from_another_machine(holding, monkeypatch, "BBB")
    else:
        restore_a_backup_that_lacks_a_buy(holding)
    return holding


@pytest.mark.parametrize(("price", "plan"), [(100, {"AAA": "sell"}), (130, {})])
def test_its_strategy_and_its_guards_sell_and_nothing_is_bought(barred, price, plan):
    assert faults(evening(barred, THU, price, CCC="buy", **plan)) == ["unknown_orders"]
    barred.session(FRI, AAA=price, BBB=50, CCC=50)
    [buy] = barred.orders("buy")[1:]
    assert (barred.account.positions, barred.stops()) == ({"BBB": buy.filled}, [(buy.filled, 45)])
    blocked = barred.project.json("decisions", "--book", "main", "--symbol", "CCC")[-1]
    assert (blocked["outcome"], blocked["detail"]) == ("blocked", "unknown_orders")


def test_its_stop_is_put_back_and_raised(barred):
    barred.account.end(barred.account.open_orders("AAA")[0])
    assert faults(barred.morning(THU, BBB=50, CCC=50)) == ["unknown_orders"]
    assert barred.account.protected("AAA") == 10
    barred.tonight({"action": "hold", "stop": 95})
    assert [order.stop for order in barred.account.open_orders("AAA")] == [95]


def test_its_user_can_sell(barred):
    assert "AAA is at the broker" in barred.project("sell", "AAA").stdout


def test_the_bar_on_entries_does_not_lapse_with_time(holding, monkeypatch):
    join_from_another_machine(holding, monkeypatch, "BBB")
    evening(holding, WED)
    holding.account.end(holding.account.open_orders("BBB")[0])
    for day in (THU, date(2024, 6, 12), date(2024, 6, 13)):
        assert faults(evening(holding, day, CCC="buy")) == ["unknown_orders"]
    holding.configure(SYMBOLS, more=GUARD, broker="shared = true")
    assert faults(evening(holding, date(2024, 6, 14), CCC="buy")) == []
    assert holding.orders("buy")[-1].symbol == "CCC"


def test_a_sale_spares_the_other_configs_shares_of_the_same_symbol(holding):
    holding.account.buy_by_hand("AAA", 7, 100)
    theirs = Order("trader-0123abcd-2024-06-04-AAA-stop-2", "AAA", "sell", Decimal(7), "gtc", TUE)
    theirs.stop = Decimal(80)
    holding.account.accept(theirs)
    evening(holding, WED, AAA="sell")
    evening(holding, THU)
    assert (holding.account.positions["AAA"], holding.account.protected("AAA")) == (7, 7)


def test_a_holding_that_another_journal_is_selling_is_not_sold_twice(holding):
    holding.account.end(holding.account.open_orders()[0])
    holding.session(WED, AAA=100, BBB=50, CCC=50)
    theirs = Order("trader-0123abcd-2024-06-05-AAA-sell-9", "AAA", "sell", Decimal(10), "day", WED)
    holding.account.accept(theirs)
    holding.plan(AAA="sell")
    holding.server.requests.clear()
    assert faults(holding.run()) == ["unknown_orders", "contested"]
    assert {request.method for request in holding.server.requests} == {"GET"}


def test_a_restored_journal_records_no_false_worth_and_is_whole_once_recovered(holding):
    restore_a_backup_that_lacks_a_buy(holding)
    evening(holding, THU)
    evening(holding, FRI, others=60, AAA="sell")
    evening(holding, date(2024, 6, 10), others=60)
    with pytest.raises(InputError, match="trader recover"):
        holding.run()
    holding.project("recover", "--yes")
    assert faults(evening(holding, date(2024, 6, 11), others=60)) == []
    holding.assert_equal_to_the_broker()
    marks = holding.project.json("export", "equity", "--book", "main")
    assert [(mark["date"][5:], float(mark["equity"])) for mark in marks] == [
        *(("06-03", 10_000), ("06-04", 10_000), ("06-10", 10_200), ("06-11", 10_200))
    ]
    holding.project("compare")


def test_a_mistake_in_a_new_shadow_does_not_keep_a_guard_from_selling(holding):
    holding.configure(SYMBOLS, more=f'{GUARD}\n[books.new]\nstrategy = "rsi_revert"\nperiodd = 3')
    cycle = evening(holding, WED, 130)
    assert (faults(cycle), "periodd" in str(cycle.problems)) == (["book_failed"], True)
    assert [order.quantity for order in holding.orders("sell")] == [10]


def test_a_deposit_into_a_restored_journal_waits_and_stops_no_run(holding):
    restore_a_backup_that_lacks_a_buy(holding)
    holding.project("deposit", 1000)
    assert faults(evening(holding, THU)) == ["unknown_orders"]
    assert [move["amount"] for move in holding.book()["transfers"]] == ["1000"]
