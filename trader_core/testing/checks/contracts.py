"""What the core relies on from feeds, models and brokers. These checks really call them."""

import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from trader_core.api.bars import History
from trader_core.api.broker import Account, Broker, OrderRejected, OrderRequest
from trader_core.api.decision import DECISION_SCHEMA
from trader_core.api.errors import InputError, NoCoverage, ServiceError
from trader_core.api.feed import Feed, Headline, Ratings, Story
from trader_core.api.model import Model, Price, Reply, Request
from trader_core.api.section import Context
from trader_core.api.symbols import canonical_symbol
from trader_core.config.registry import Registry
from trader_core.deciders.vetting.scenario import Scenario
from trader_core.market.adjustment import as_traded, tidy
from trader_core.market.screening import Screening
from trader_core.testing.builders import close_of
from trader_core.testing.checks.results import Check, CheckFailed, NotTested, require

_UNKNOWN_SYMBOL = "ZZZZZ"
_LONG_AGO = 40 * 365
_PAGES_CHECKED = 5
_FEED_METHODS = ("bars", "news", "analyst", "earnings", "screen", "sector", "table")


@dataclass(frozen=True, slots=True)
class CheckOptions:
    """The options of a plugin's checks, and the data to try it on."""

    symbol: str | None = None
    orders: bool = False
    seconds: float = 20
    kinds: tuple[str, ...] = _FEED_METHODS
    """What a feed is asked for."""
    contexts: Callable[[], Iterable[Context]] = tuple
    """The user's own data, for a section that finds nothing in made-up data."""
    scenarios: Callable[[], list[Scenario]] = list
    """The user's own data, for a strategy or a guard."""
    tables: Mapping[str, Sequence[Mapping[str, Any]]] | None = None
    """Rows for a strategy or a guard that reads a table."""
    allow_calls: bool = False
    """Whether a strategy, a guard or a section may open connections and start programs."""
    registry: Registry | None = None
    """The plugins among which an agent finds its sections; by default the installed ones."""


def feed_checks(feed: Feed, options: CheckOptions) -> Iterator[Check]:
    """Yield a check for each kind of data that the feed supplies."""

    def symbol() -> str:
        """Return the symbol to ask about: the one given, or the feed's first, or AAPL."""
        listed = feed.symbols() if feed.supplies("symbols") and not options.symbol else []
        return options.symbol or canonical_symbol(next(iter(listed), "AAPL"))

    def run_if_covered(check: Callable[[Feed, str], None]) -> None:
        """Run a check, which counts as not tested if the feed has nothing for the symbol."""
        try:
            check(feed, symbol())
        except NoCoverage:
            raise NotTested(f"it has none for {symbol()}") from None
        except InputError as error:
            if options.kinds != _FEED_METHODS:  # The config relies on it.
                raise CheckFailed(str(error)) from None
            raise NotTested(str(error)) from None

    advice = f"Override at least one of {', '.join(_FEED_METHODS)}."
    yield "supplies something", partial(require, any(map(feed.supplies, _FEED_METHODS)), advice)
    for method, name, check in (
        ("bars", "bars are sound, and the same from any thread", _check_bars),
        ("bars", "an unknown symbol has no coverage", _check_unknown_symbol),
        ("news", "news has time zones and no future", _check_news),
        ("analyst", "ratings are not from the future", _check_ratings),
        ("earnings", "earnings are dates", _check_earnings),
        ("sector", "a sector is a name", _check_sector),
        ("screen", "a screen lists symbols", _check_screen),
    ):
        if feed.supplies(method) and method in options.kinds:
            yield name, partial(run_if_covered, check)
    for method, name, check in (
        ("bars", "histories are the same as bars", _check_histories),
        ("news", "stories are in order, and the same as news", _check_stories),
    ):
        if feed.supplies_in_bulk(method) and method in options.kinds:
            yield name, partial(run_if_covered, check)


def _days_ago(days: int) -> date:
    """Return the date that many days before today, in UTC."""
    return datetime.now(UTC).date() - timedelta(days=days)


def _has_bars(feed: Feed, symbol: str, start: date) -> bool:
    """Tell whether the feed returns any bars for the symbol, when asked from `start` on."""
    with suppress(NoCoverage, AttributeError):
        return len(feed.bars(symbol, start).bars) > 0
    return False


def _check_bars(feed: Feed, symbol: str) -> None:
    """Fail unless the feed's bars are sound, and the same from two threads at once."""
    start = _days_ago(400 if _has_bars(feed, symbol, _days_ago(400)) else _LONG_AGO)
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(feed.bars, [symbol] * 2, [start] * 2)
    require(
        isinstance(first, History), f"`bars` returned {type(first).__name__}. Return a History."
    )
    bases = ("as_traded", "split_adjusted", "adjusted")
    require(first.basis in bases, f"The basis is {first.basis!r}. Use one of {', '.join(bases)}.")
    require(len(first.bars), "`bars` returned no rows. Raise NoCoverage when there are none.")
    screening = Screening(symbol, correctable=True)
    prices, again = (screening.prices(as_traded(tidy(h)), _days_ago(2)) for h in (first, second))
    if screening.refusals:
        day, fault, _ = screening.refusals[0]
        raise CheckFailed(f"{symbol} {day}: {fault}. Is the basis really {first.basis!r}?")
    same = np.array_equal(prices.bars.close, again.bars.close)
    require(same, "Two calls gave different closes. Share no unguarded state between threads.")


def _check_unknown_symbol(feed: Feed, symbol: str) -> None:
    """Fail if the feed returns bars for a symbol that does not exist."""
    with suppress(NoCoverage, InputError):
        feed.bars(_UNKNOWN_SYMBOL, _days_ago(30))
        raise CheckFailed(
            f"It returned bars for {_UNKNOWN_SYMBOL}. Raise NoCoverage for what it lacks."
        )


def _check_news(feed: Feed, symbol: str) -> None:
    """Fail unless the headlines keep to the limit, have time zones and are not from the future."""
    as_of = close_of(_days_ago(30))
    headlines = feed.news(symbol, as_of, 3)
    if not headlines:
        raise NoCoverage
    require(all(isinstance(item, Headline) for item in headlines), "Return a list of Headline.")
    require(len(headlines) <= 3, "It returned more than `limit` headlines. Keep the latest.")
    for stamp in (item.published for item in headlines if item.published):
        require(stamp.tzinfo, "A headline's time has no zone. Give it one, such as datetime.UTC.")
        require(stamp <= as_of.time, "A headline is from after `as_of.time`. Leave those out.")


def _check_histories(feed: Feed, symbol: str) -> None:
    """Fail unless `histories` gives what `bars` does, also beside a symbol that does not exist."""
    start = _days_ago(400 if _has_bars(feed, symbol, _days_ago(400)) else _LONG_AGO)
    alone = feed.bars(symbol, start)
    found = feed.histories([symbol, _UNKNOWN_SYMBOL], start, None, {})
    require(
        isinstance(found.get(_UNKNOWN_SYMBOL), NoCoverage),
        f"Return a NoCoverage for a symbol that it lacks, such as {_UNKNOWN_SYMBOL}.",
    )

    def contents(history: History) -> tuple[object, ...]:
        history = as_traded(tidy(history))
        closes = history.bars.until(_days_ago(2)).close.tolist()
        return closes, history.splits, history.dividends, history.actions

    together = found.get(symbol)
    same = isinstance(together, History) and contents(together) == contents(alone)
    require(same, f"`histories` and `bars` differ for {symbol}. Return the same History from both.")


def _check_stories(feed: Feed, symbol: str) -> None:
    """Fail unless the pages of `stories` go back in time, and begin with what `news` gives."""
    as_of = close_of(_days_ago(30))
    headlines = feed.news(symbol, as_of, 3)
    if not headlines:
        raise NoCoverage
    stories: list[Story] = []
    until = as_of.time
    for page in islice(feed.stories([symbol], until), _PAGES_CHECKED):
        own = page.get(symbol, ())
        if isinstance(own, NoCoverage):
            raise CheckFailed(f"`stories` has no coverage of {symbol}, but `news` has.")
        require(all(isinstance(story, Story) for story in own), "Yield lists of Story, by symbol.")
        require(all(story.updated.tzinfo for story in own), "Give `updated` a time zone.")
        in_order = all(story.updated <= until for story in own)
        require(in_order, "A story is later than `until` or an earlier page. Go back in time.")
        until = min((story.updated for story in own), default=until)
        stories += sorted(own, key=lambda story: story.updated, reverse=True)
    same = {story.headline for story in stories[:3]} == set(headlines)
    require(same, "The latest `stories` are not what `news` returns. A backtest would differ.")


def _check_ratings(feed: Feed, symbol: str) -> None:
    """Fail unless the feed returns `Ratings` that are not from the future."""
    as_of = close_of(_days_ago(30))
    ratings = feed.analyst(symbol, as_of)
    require(isinstance(ratings, Ratings), "Return Ratings, or raise NoCoverage.")
    require(
        ratings.day <= as_of.day, "They are from after `as_of`. With no archive, raise NoCoverage."
    )


def _check_earnings(feed: Feed, symbol: str) -> None:
    """Fail unless the feed's `earnings` returns dates."""
    days = feed.earnings(symbol, close_of(_days_ago(30)))
    require(all(type(day) is date for day in days), "Return a list of dates, not times or text.")


def _check_sector(feed: Feed, symbol: str) -> None:
    """Fail unless the feed's `sector` returns a name."""
    sector = feed.sector(symbol)
    require(isinstance(sector, str) and sector, "Return the sector's name, or raise NoCoverage.")


def _check_screen(feed: Feed, symbol: str) -> None:
    """Fail unless the feed's `screen` returns a list of symbols."""
    symbols = feed.screen("most_active", close_of(_days_ago(30)))
    listed = not isinstance(symbols, str) and all(isinstance(one, str) for one in symbols)
    require(listed, "Return a list of symbols.")


def model_checks(model: Model) -> Iterator[Check]:
    """Yield the checks of a model's reply, price and cut-off. They make one call."""

    def check_reply() -> None:
        """Ask the model once, and fail unless it returns a well-formed `Reply`."""
        system = "Answer with one JSON object that has an action, a confidence and a reason."
        reply = model.ask(Request(system, "This is a test. Hold.", DECISION_SCHEMA))
        require(
            isinstance(reply, Reply) and isinstance(reply.text, str), "Return a Reply with text."
        )
        counts = (reply.input_tokens, reply.output_tokens)
        sound = all(count is None or (type(count) is int and count > 0) for count in counts)
        require(sound, f"Its token counts are {counts}. Give whole numbers, or None where unknown.")
        require(reply.stop_reason != "stop", 'Report a normal end as stop_reason "end_turn".')

    def check_price_and_cutoff() -> None:
        require(isinstance(model.price(), Price | None), "`price` must return a Price or None.")
        require(
            isinstance(model.knowledge_cutoff(), date | None), "The cut-off must be a date or None."
        )

    yield "answers with a Reply", check_reply
    yield "price and cut-off are known or None", check_price_and_cutoff


def broker_checks(broker: Broker, options: CheckOptions) -> Iterator[Check]:
    """Yield the checks of a broker's reads and, if `options.orders`, of its orders."""

    def check_reads() -> None:
        """Fail unless the account, positions and corporate actions can be read, and are sound."""
        account = broker.account()
        sound = isinstance(account, Account) and account.id and isinstance(account.cash, Decimal)
        require(sound, "`account` must return an Account with an id, and its cash as a Decimal.")
        for symbol, shares in broker.positions().items():
            require(
                symbol == canonical_symbol(symbol), f"Spell {symbol} as `canonical_symbol` does."
            )
            require(isinstance(shares, Decimal), "`positions` must count shares as Decimals.")
        broker.corporate_actions([options.symbol or "AAPL"], _days_ago(30), _days_ago(0))

    def check_unknown_order() -> None:
        require(
            broker.find(f"check-{uuid.uuid4()}") is None,
            "`find` must return None for an unknown id.",
        )

    yield "reports its account, positions and actions", check_reads
    yield "an unknown order is None", check_unknown_order
    if options.orders:
        yield (
            "an order is placed once, found and cancelled",
            partial(_check_orders, broker, options.symbol or "AAPL"),
        )
        yield "a stop is sent as a stop", partial(_check_stops, broker, options.symbol or "AAPL")


def _check_stops(broker: Broker, symbol: str) -> None:
    """Send a buy and a sale with a stop, and fail if the broker drops a stop in silence.

    The stop is at one cent, so it cannot fire. A broker may refuse it.
    """
    require(not broker.real_money, "This account is real money. Check orders on a paper one.")
    for side in ("buy", "sell"):
        request = OrderRequest(f"check-{uuid.uuid4()}", symbol, side, Decimal(1), Decimal("0.01"))
        with suppress(OrderRejected):
            placed = broker.submit(request)
            try:
                found = broker.find(request.client_id) or placed
            finally:
                broker.cancel(placed.id)
            echo = found.leg if side == "buy" else found
            place = "its `leg`" if side == "buy" else "its `stop`"
            advice = f"Send `request.stop` with a {side}, and report it in {place}."
            require(echo and echo.stop == request.stop, f"The stop was dropped. {advice}")


def _check_orders(broker: Broker, symbol: str) -> None:
    """Place a buy of one share. Fail unless it can be found, is not doubled, and ends on cancel."""
    require(not broker.real_money, "This account is real money. Check orders on a paper one.")
    request = OrderRequest(f"check-{uuid.uuid4()}", symbol, "buy", Decimal(1))
    placed = broker.submit(request)
    try:
        found = broker.find(request.client_id)
        require(
            found and found.id == placed.id, "`find` must return the order sent under a client id."
        )
        with suppress(ServiceError):
            again = broker.submit(request)
            require(again.id == placed.id, "A repeated client id made a second order. Refuse it.")
    finally:
        broker.cancel(placed.id)
    for _ in range(20):
        if (status := broker.find(request.client_id)) and status.final:
            return
        time.sleep(broker.poll_seconds)
    raise CheckFailed(
        "A cancelled order never became final. Report `final` once nothing more can fill."
    )
