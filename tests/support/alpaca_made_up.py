"""Fills a loopback Alpaca with made-up bars, corporate actions and news for many symbols.

To serve 500 symbols until Ctrl-C, with `tests` on PYTHONPATH:

    python -m support.alpaca_made_up 500 2024-01-02 2024-07-02 --stories 600
"""

import argparse
import json
import random
import threading
from collections import Counter
from contextlib import suppress
from datetime import UTC, date, timedelta
from itertools import accumulate

from support.alpaca_server import KEYS, AlpacaServer
from support.alpaca_wire import at
from support.http import limited
from trader_core.market.calendar import calendar_of


def made_up_symbols(count):
    return [f"S{number:03}" for number in range(count)]


def add_bars(market, symbols, first, last, seed=0):
    """Random walks on each session. Every second symbol pays dividends, and every 50th splits."""
    days = calendar_of("XNYS", first, last).between(first, last)
    for number, symbol in enumerate(symbols):
        draw = random.Random(f"{seed} {symbol}")
        close = draw.uniform(20, 400)
        split_day = draw.choice(days[1:]) if number % 50 == 1 else None
        for index, day in enumerate(days):
            if day == split_day:
                market.add_split(symbol, day, 2)
                close /= 2
            elif number % 2 == 0 and index and index % 63 == number % 63:
                market.add_dividend(symbol, day, round(close / 200, 2))
            opened = close * draw.gauss(1, 0.005)
            close = opened * draw.gauss(1, 0.015)
            prices = opened, max(opened, close) * 1.005, min(opened, close) * 0.995, close
            market.bars[symbol][day] = (*(round(p, 2) for p in prices), draw.randint(10**5, 10**7))


def add_news(market, symbols, first, last, per_day, seed=0):
    """`per_day` stories on every day, weekends too. The first symbols get the most.

    A fifth are about several symbols, and a tenth are edited within two days.
    """
    draw = random.Random(seed)
    weights = list(accumulate(1 / (rank + 3) for rank in range(len(symbols))))
    for offset in range((last - first).days + 1):
        midnight = at(first + timedelta(days=offset), 0).astimezone(UTC)
        for number in range(per_day):
            about = draw.choices(symbols, cum_weights=weights, k=draw.choice([1] * 8 + [2, 4]))
            published = midnight + timedelta(minutes=draw.randrange(24 * 60))
            delay = timedelta(minutes=draw.randrange(48 * 60) if draw.random() < 0.1 else 0)
            title = f"Made-up story {offset}-{number} on {about[0]}"
            summary = f"This made-up summary says a little more about {', '.join(about)}."
            market.add_news(sorted(set(about)), published, title, published + delay, summary)


def fill(market, symbols, first, last, stories_per_day=300):
    """All that a backtest from `first` to `last` needs, with 800 days of bars before it."""
    add_bars(market, symbols, first - timedelta(days=800), last)
    add_news(market, symbols, first - timedelta(days=120), last, stories_per_day)


def main():
    parser = argparse.ArgumentParser(description="Serve made-up data as Alpaca would.")
    parser.add_argument("symbols", help="a number of made-up symbols, or a list such as AAPL,MSFT")
    parser.add_argument("first", type=date.fromisoformat)
    parser.add_argument("last", type=date.fromisoformat)
    parser.add_argument("--stories", type=int, default=300, help="how many a day")
    parser.add_argument("--limited", action="store_true", help="allow 200 requests a minute")
    asked = parser.parse_args()
    is_count = asked.symbols.isdigit()
    symbols = made_up_symbols(int(asked.symbols)) if is_count else asked.symbols.split(",")
    with AlpacaServer() as server:
        fill(server.market, [*symbols, "SPY"], asked.first, asked.last, asked.stories)
        settings = server.settings
        if asked.limited:
            server.fault = limited(200, says_until=True)
            settings = {"base_url": server.url}
        print(*(f"# In .env: {name}={key}" for name, key in KEYS.items()), sep="\n")
        print(f"[universe]\nsymbols = {json.dumps(symbols)}\n[feeds.alpaca]")
        print(*(f"{k} = {json.dumps(v)}" for k, v in settings.items()), sep="\n", flush=True)
        with suppress(KeyboardInterrupt):
            threading.Event().wait()
        print(f"# Requests: {dict(Counter(request.path for request in server.requests))}")


if __name__ == "__main__":
    main()
