"""Exchange rates in the layouts that their publishers use. The values are made up."""

import io
from datetime import date

import numpy as np
import pandas as pd
import pytest

from trader_core import InputError, NoCoverage
from trader_core.testing import flat_bars

SHARE = "Date,Open,High,Low,Close\n2024-01-16,5,5,5,5\n"
ECB = (
    "Date,USD,JPY,BGN,CYP,EEK,LTL,SIT,RUB,\n2024-01-16,1.25,160.5,1.9558,N/A,N/A,N/A,N/A,N/A,\n"
    "2024-01-15,N/A,160.1,1.9558,N/A,N/A,N/A,N/A,N/A,\n"
    "2024-01-12,1.2,160.0,1.9558,N/A,N/A,N/A,N/A,N/A,\n"
)


def column(header, blank=""):
    return f"{header}\n2024-01-12,1.2\n2024-01-15,{blank}\n2024-01-16,1.25\n"


INVESTING = (
    '\ufeff"Date","Price","Open","High","Low","Vol.","Change %"\n'
    '"01/16/2024","1.2500","1.2","1.1","1.3","","0.1%"\n"01/12/2024","1.2000","0","?","","",""\n'
)
YFINANCE = (
    "Price,Close,High,Low,Open,Volume\nTicker,JPY=X,JPY=X,JPY=X,JPY=X,JPY=X\nDate,,,,,\n"
    "2024-01-12,1.2,1,2,3,0\n2024-01-16,1.25,,,,0\n"
)
FILES = [
    ("eurofxref-hist.csv", ECB, "EURUSD=X"),
    ("rates.csv", ECB, "EURUSD=X"),
    ("ECB.csv", column("Date, USD"), "EURUSD=X"),
    ("data.csv", column("DATE,US dollar/Euro (EXR.D.USD.EUR.SP00.A)"), "EURUSD=X"),
    ("DEXUSEU.csv", column("observation_date,DEXUSEU"), "EURUSD=X"),
    ("DEXJPUS (1).csv", column("DATE,DEXJPUS", "."), "USDJPY=X"),
    ("DEXSZUS.csv", column("DATE,VALUE", "."), "USDCHF=X"),
    ("fredgraph.csv", column("observation_date,DEXUSUK"), "GBPUSD=X"),
    ("EUR_USD Historical Data.csv", INVESTING, "EURUSD=X"),
    ("USD_JPY Historical Data (2).csv", INVESTING, "USDJPY=X"),
    ("JPY=X.csv", column("Date,Close", "null"), "USDJPY=X"),
    ("JPY=X.csv", YFINANCE, "USDJPY=X"),
    ("yen.csv", YFINANCE, "USDJPY=X"),
    ("eurusd.csv", column("date,rate"), "EURUSD=X"),
    ("FX_EURUSD, 1D_3f2a.csv", column("time,close"), "EURUSD=X"),
    ("EURUSD1440.csv", column("Date,Close"), "EURUSD=X"),
    ("eur-usd exchange rates 2020-2024.csv", column("Date,Close"), "EURUSD=X"),
    ("NOK_USD.csv", column("Date,Close"), "NOKUSD=X"),
    ("NOK_USD Historical Data.csv", INVESTING, "NOKUSD=X"),
    ("EUR_USD.csv", INVESTING, "EURUSD=X"),
    ("eurusd_d.csv", column("Date,Close"), "EURUSD=X"),
    ("EURUSD=X.csv", column("Date,USD"), "EURUSD=X"),
    ("usd_per_eur.csv", column("Date,Value"), "EURUSD=X"),
    ("FX.csv", column(",EUR/USD"), "EURUSD=X"),
    ("USDEUR.csv", column("Date,EURUSD"), "EURUSD=X"),
    ("fx.csv", "date,symbol,rate\n2024-01-12,EUR/USD,1.2\n2024-01-16,EUR/USD,1.25\n", "EURUSD=X"),
]


def assert_is_the_rate(files, symbol):
    assert symbol in files.symbols()
    bars = files.bars(symbol, date.min).bars
    assert bars.dates.tolist() == [date(2024, 1, 12), date(2024, 1, 16)]
    assert [prices.tolist() for prices in bars.columns()[:4]] == [[1.2, 1.25]] * 4
    assert np.isnan(bars.volume).all()


@pytest.mark.parametrize(("name", "content", "symbol"), FILES, ids=[file[0] for file in FILES])
def test_a_rate_is_read_alone_and_beside_shares(save, feed, name, content, symbol):
    path = save(name, content)
    assert_is_the_rate(feed(bars=path), symbol)
    save("AAPL.csv", SHARE)
    files = feed(bars=path.parent)
    assert_is_the_rate(files, symbol)
    assert [one for one in files.symbols() if not one.endswith("=X")] == ["AAPL"]
    assert files.locate(symbol, date(2024, 1, 16)).startswith(f"{path}, line")


def test_rates_in_parquet(feed, tmp_path):
    frame = pd.read_csv(io.StringIO(ECB), index_col=0, parse_dates=True)
    frame.to_parquet(tmp_path / "eurofxref-hist.parquet")
    assert_is_the_rate(feed(bars=tmp_path), "EURUSD=X")


def test_each_currency_of_the_ecb_is_per_euro(save, feed):
    files = feed(bars=save("eurofxref-hist.csv", ECB).parent)
    assert files.bars("EURJPY=X", date.min).bars.close.tolist() == [160, 160.1, 160.5]
    with pytest.raises(NoCoverage):
        files.bars("EURRUB=X", date.min)


def test_a_rate_among_the_shares_of_one_file_is_its_close(save, feed):
    rows = "2024-01-12,JPY=X,,,,1.2,0\n2024-01-16,JPY=X,9,1,3,1.25,0\n2024-01-16,A,5,5,5,5,1\n"
    path = save("all.csv", "date,ticker,open,high,low,close,volume\n" + rows)
    for files in (feed(bars=path), feed(bars=path.parent)):
        assert files.symbols() == ["A", "USDJPY=X"]
        assert_is_the_rate(files, "USDJPY=X")


@pytest.mark.parametrize(
    ("name", "header"),
    [("rates.csv", "Date,USD"), ("EURUSD.csv", "Date,EUR"), ("fx.csv", "Date,USD/EUR")],
)
def test_an_unclear_direction_is_refused(save, feed, name, header):
    path = save(name, column(header))
    for files in (feed(bars=path), feed(bars=path.parent)):
        for ask in (files.symbols, lambda files=files: files.bars("EURUSD=X", date.min)):
            with pytest.raises(InputError, match=r"line 1: .* which way round.* EURUSD for"):
                ask()


def test_a_setting_or_a_symbols_file_settles_the_direction(save, feed):
    path = save("rates.csv", column("Date,USD"))
    assert_is_the_rate(feed(bars=path.parent, rates_per="EUR"), "EURUSD=X")
    assert_is_the_rate(feed(bars=path.parent, symbol_files={"GBPUSD=X": path}), "GBPUSD=X")


def test_no_setting_turns_a_rate_round(save, feed):
    path = save("DEXUSEU.csv", column("DATE,DEXUSEU"))
    with pytest.raises(InputError, match="no prices for USDEUR=X"):
        feed(bars=path.parent, symbol_files={"USDEUR=X": path}).bars("USDEUR=X", date.min)


def test_a_rates_own_file_goes_before_a_column_and_a_tie_is_refused(save, feed, tmp_path):
    save("eurofxref-hist.csv", ECB.replace("1.25", "9"))
    save("fredgraph.csv", column("DATE,DEXUSEU"))
    with pytest.raises(InputError, match=r"could be in .*eurofxref-hist.csv or .*fredgraph.csv"):
        feed(bars=tmp_path).bars("EURUSD=X", date.min)
    save("eurusd.csv", column("Date,Close"))
    assert_is_the_rate(feed(bars=tmp_path), "EURUSD=X")


@pytest.mark.parametrize(
    ("name", "symbol"), [("USD.csv", "USD"), ("DEXCOM.csv", "DEXCOM"), ("BTC-USD.csv", "BTC-USD")]
)
def test_a_share_is_not_taken_for_a_rate(save, feed, tmp_path, name, symbol):
    save(name, SHARE)
    save("EUR_USD Historical Data.csv", INVESTING)
    assert feed(bars=tmp_path).symbols() == sorted([symbol, "EURUSD=X"])
    assert feed(bars=tmp_path).bars(symbol, date.min).bars.close.tolist() == [5]


@pytest.mark.parametrize(
    ("name", "symbol", "rate"),
    [
        ("SAP_EURUSD.csv", "SAP", "EURUSD=X"),
        ("sap_EURUSD.csv", "SAP", "EURUSD=X"),
        ("sap_eur_usd.csv", "SAP", "EURUSD=X"),
        ("RELIANCE_INR_USD.csv", "RELIANCE", "INRUSD=X"),
        ("7203.T_JPY_to_USD.csv", "7203.T", "JPYUSD=X"),
        ("NOK_USD.csv", "NOK", "NOKUSD=X"),
        ("nok_sek_daily.csv", "NOK", "NOKSEK=X"),
        ("USD_EUR.csv", "USD", "USDEUR=X"),
    ],
)
def test_a_share_with_currencies_in_its_name_never_serves_as_a_rate(save, feed, name, symbol, rate):
    path = save(name, SHARE)
    save("AAPL_CAD.csv", SHARE)
    for files in (feed(bars=path), feed(bars=path.parent)):
        assert files.bars(symbol, date.min).bars.close.tolist() == [5]
        with pytest.raises(InputError, match=f"no file is named for {rate}"):
            files.bars(rate, date.min)
        with pytest.raises(InputError, match=f"does not say which symbol is in .*{name}"):
            files.symbols()


@pytest.mark.parametrize("symbols", ["", 'symbols = ["SPY"]'])
@pytest.mark.parametrize(
    ("name", "header", "rate"),
    [
        ("eurofxref-hist.csv", "Date,USD,", "1.25,"),
        ("DEXUSEU.csv", "observation_date,DEXUSEU", "1.25"),
        ("EUR=X.csv", "Date,Close", "0.8"),
        ("EUR_USD Historical Data.csv", "Date,Price,Open,High,Low", "1.25,1.3,1.1,1.2"),
    ],
)
def test_a_euro_book_buys_at_the_rate_in_its_folder(project, symbols, name, header, rate):
    bars = flat_bars(10, 500)
    project.prices(SPY=bars)
    project.write(f"prices/{name}", "\n".join([header, *(f"{day},{rate}" for day in bars.dates)]))
    project.configure(
        f'[universe]\n{symbols}\n[account]\ncurrency = "EUR"\nslippage_bps = 0',
        '[books.a]\nstrategy = "buy_and_hold"\n[limits]\nmax_positions = 1',
    )
    project.run(bars.day(5))
    [decision] = project.json("decisions")
    assert (decision["symbol"], decision["quantity"]) == ("SPY", "250")
