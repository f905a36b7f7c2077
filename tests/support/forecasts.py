"""Made-up forecasts, and the books that trade on them."""

import random

from support.model_server import day_of
from trader_core.testing import answer_outlooks, flat_bars, random_walk, symbols_in

DAYS = flat_bars(300).dates.tolist()
FRIDAYS = [day for day in DAYS if day.weekday() == 4]


def forecast(name="reader", model="scripted", extra="", sections='["prices"]'):
    keys = f'strategy = "forecast"\nmodel = "{model}"\nsections = {sections}'
    return f"[books.{name}]\n{keys}\n{extra}\n"


def top_ranked(name="top", outlooks='["reader"]', top=2, extra=""):
    return f'[books.{name}]\nstrategy = "top_ranked"\noutlooks = {outlooks}\ntop = {top}\n{extra}\n'


def walks(symbols, days=30):
    return {f"S{number:02}": random_walk(days, seed=number) for number in range(symbols)}


def outlook_on(symbol, day):
    return random.Random(f"{symbol} {day}").randint(-5, 5)


def by_chance(user):
    """A reply whose outlooks depend on the symbol and the day alone."""
    return answer_outlooks({s: outlook_on(s, day_of(user)) for s in symbols_in(user)})


def outlooks_of(results, book="reader"):
    records = results.records("outlooks", books=[book])
    return {(one["date"], one["symbol"]): one["outlook"] for one in records}
