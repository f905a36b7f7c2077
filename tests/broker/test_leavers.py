"""Buys of a symbol that leaves the list of members, at the loopback broker."""

from datetime import date

import pytest

from support.floor import faults

MON, TUE = date(2024, 3, 4), date(2024, 3, 5)


@pytest.mark.parametrize("is_known_in_time", [True, False])
def test_no_buy_of_a_leaver_fills_at_a_broker(floor, is_known_in_time):
    def leaves_on(day):
        rows = f"AAA,2020-01-02,{day}\nBBB,2020-01-02,"
        floor.project.write("members.csv", f"ticker,start_date,end_date\n{rows}")

    floor.configure(("AAA", "BBB"))
    config = (floor.project.folder / "trader.toml").read_text()
    floor.project.configure(config.replace("[universe]", '[universe]\nmembers = "members.csv"'))
    leaves_on(TUE if is_known_in_time else "")
    floor.session(MON, AAA=100, BBB=100)
    floor.plan(AAA="buy", BBB="buy")
    floor.run()
    assert len(floor.orders("buy")) == (1 if is_known_in_time else 2)
    leaves_on(TUE)
    assert faults(floor.run()) == []
    floor.session(TUE, AAA=100, BBB=100)
    floor.plan()
    assert faults(floor.run()) == []
    assert floor.held().keys() == {"BBB"}
    floor.assert_equal_to_the_broker()
