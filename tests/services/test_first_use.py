"""What only a fresh process shows. All data here is made up."""

import os
import subprocess
import sys
from datetime import date

from support.http import Fault

SCRIPT = """
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime
from trader_core import AsOf
from trader_plugins.alpaca.broker import AlpacaBroker
from trader_plugins.alpaca.feed import AlpacaFeed
from trader_plugins.feeds.yahoo import YahooFeed

yahoo = YahooFeed(YahooFeed.Config(base_url=sys.argv[1]))
alpaca = AlpacaFeed(AlpacaFeed.Config(base_url=sys.argv[2]))
broker = AlpacaBroker(AlpacaBroker.Config(base_url=sys.argv[2]))
assert not {"yfinance", "curl_cffi", "alpaca", "requests", "pandas"} & set(sys.modules)

day = date(2024, 6, 3)
now = AsOf(day, datetime.now(UTC), live=True)
calls = [
    lambda: yahoo.bars("AAA", day).bars,
    lambda: alpaca.bars("AAA", day).bars,
    lambda: alpaca.news("AAA", now, 5),
    lambda: alpaca.screen("most_active", now),
    lambda: broker.positions(),
]
with ThreadPoolExecutor(10) as pool:
    print(*pool.map(lambda call: len(call()), calls * 2))
"""


def test_the_sdks_load_late_from_many_threads_write_no_files_and_log_nothing(
    yahoo, alpaca, tmp_path
):
    bars = {date(2024, 6, 3): (10, 12, 9, 11)}
    yahoo.add_chart("AAA", bars)
    yahoo.fail(Fault(429), on="getcrumb")
    alpaca.market.bars["AAA"] = bars
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT, yahoo.url, alpaca.url],
        env=os.environ | {"HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert (done.stdout, done.stderr) == ("1 1 0 0 0 1 1 0 0 0\n", "")
    assert list(tmp_path.iterdir()) == []
