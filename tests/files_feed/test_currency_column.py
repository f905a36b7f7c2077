"""A price file's column of currencies. The prices are made up."""

from datetime import date

import pandas as pd
import pytest

from trader_core import InputError


def priced_in(*currencies):
    rows = (f"2024-01-{15 + n},5,5,5,5,{cell}\n" for n, cell in enumerate(currencies))
    return "Date,Open,High,Low,Close,Currency\n" + "".join(rows)


@pytest.mark.parametrize(
    ("cells", "currency"),
    [
        (["USD", "", " usd"], "USD"),
        (["GBP", "gbp", "£"], "GBP"),
        (["GBp", "GBX", "GBx"], "GBp"),
        (["ZAc", "ZAC"], "ZAc"),
        (["", "NaN"], None),
        (["US Dollar", "$"], "USD"),
        (["Yen"], "JPY"),
        (["$"], None),
        (["USDT"], None),
        (["04.01.2024", "05.01.2024"], None),
    ],
)
def test_the_column_gives_the_currency(read, cells, currency):
    assert read(priced_in(*cells)).currency == currency


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["GBp", "GBp", "GBP"], "line 4: ACME is in GBP here, and in GBp before"),
        (["USD", "EUR"], "line 3: ACME is in EUR here, and in USD before"),
    ],
)
def test_several_currencies_are_refused(read, cells, message):
    with pytest.raises(InputError, match=message):
        read(priced_in(*cells))


def test_each_symbol_of_a_file_has_its_own(save, feed):
    rows = "A.L,2024-01-16,5,5,5,5,USD\nB.L,2024-01-16,5,5,5,5,GBX\nA.L,2024-01-16,5,5,5,5,USD\n"
    files = feed(bars=save("all.csv", "Symbol,Date,Open,High,Low,Close,Ccy\n" + rows))
    assert [files.bars(symbol, date.min).currency for symbol in ("A.L", "B.L")] == ["USD", "GBp"]


@pytest.mark.parametrize("save_as", ["csv", "parquet"])
def test_a_london_fund_in_dollars_is_not_taken_for_pence(project, save_as):
    days = pd.bdate_range("2024-01-16", "2024-02-09", name="Date")
    fund = pd.DataFrame(100.0, days, ["Open", "High", "Low", "Close"]).assign(Currency="USD")
    pounds = "".join(f"{day:%F},{1.25 + n / 150:.4f}\n" for n, day in enumerate(days))
    project.write("prices/GBPUSD=X.csv", "Date,Close\n" + pounds)
    getattr(fund, f"to_{save_as}")(project.folder / f"prices/FUND.L.{save_as}")
    project.configure(
        '[universe]\ncalendar = "XLON"\n[account]\ncurrency = "USD"\nslippage_bps = 0',
        '[books.a]\nstrategy = "fixed_weights"\nweights = { "FUND.L" = 90 }',
    )
    project.run("2024-01-17", "2024-01-18", "2024-02-09")  # The first run fills the cache.
    [book] = project.json("status")["books"]
    assert [position["quantity"] for position in book["positions"]] == ["900"]
    assert float(book["equity"]) == 100_000
